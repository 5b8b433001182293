from pathlib import Path

import click

from ltdsl.cli.common import chosen, data_option, outcome_option, spec_argument
from ltdsl.data.input_files import Given
from ltdsl.study import load


@click.command()
@spec_argument
@click.option(
    "--person", metavar="ID", help="Show this person's dated records, the cuts, and the source of each value."
)
@data_option
@outcome_option
def explain(spec: Path, person: str | None, data: Given, outcome: str | None) -> None:
    """Show the timeline, each fit's history and terms, and the Polars plan."""
    if person is None and data:
        raise click.UsageError("--data is read only with --person")
    study = load(spec)
    study = chosen(study, study.outcomes, outcome)
    click.echo(study.explain() if person is None else study.explain_person(person, data))

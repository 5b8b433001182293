from pathlib import Path

import click

from ltdsl.cli.common import data_option, spec_argument
from ltdsl.data.input_files import Given
from ltdsl.study import load


@click.command()
@spec_argument
@click.option(
    "--person", metavar="ID", help="Show this person's dated records, the cuts, and the source of each value."
)
@data_option
def explain(spec: Path, person: str | None, data: Given) -> None:
    """Show the timeline, each fit's history and terms, and the Polars plan."""
    if person is None and data:
        raise click.UsageError("--data is read only with --person")
    study = load(spec)
    click.echo(study.explain() if person is None else study.explain_person(person, data))

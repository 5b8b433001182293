import json
from pathlib import Path

import click

from ltdsl.cli.common import data_option, echo_diagnostics, spec_argument
from ltdsl.data.input_files import Given
from ltdsl.diagnostics import DataError, SpecError
from ltdsl.study import load


@click.command()
@spec_argument
@data_option
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
def audit(spec: Path, data: Given, form: str, strict: bool) -> None:
    """Hold the data against the timeline, and list each decision's predictors."""
    try:
        checked = load(spec).audit(data)
        found = checked.diagnostics
    except (SpecError, DataError) as error:
        if form == "text":
            raise
        found = [diagnostic for diagnostic in error.diagnostics if diagnostic.severity == "error"]
    if form == "json":
        click.echo(json.dumps([diagnostic.as_json() for diagnostic in found], indent=2))
    else:
        click.echo(checked.predictor_text() + "\n")
        echo_diagnostics(found, err=False)
        click.echo(checked.verdict())
    if any(diagnostic.severity == "error" or (strict and diagnostic.severity == "warning") for diagnostic in found):
        raise click.exceptions.Exit(1)

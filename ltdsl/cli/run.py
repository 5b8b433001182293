from pathlib import Path

import click

from ltdsl.cli.common import data_option, echo_diagnostics, spec_argument
from ltdsl.compiler.findings import Findings
from ltdsl.compiler.settings import read_settings
from ltdsl.lint.check import parse_settings
from ltdsl.study import Given, load


def _settings(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    settings = {name.strip(): value for name, _, value in (setting.partition("=") for setting in given)}
    findings = Findings()
    with findings.collect():
        read_settings(parse_settings(settings), findings)
    for wrong in findings:
        raise click.BadParameter(f"{wrong.message}; {wrong.hint}".rstrip("; "))
    return settings


@click.command()
@spec_argument
@data_option
@click.option(
    "--set", "settings", multiple=True, metavar="NAME=VALUE", callback=_settings, help="Override a `set` line."
)
@click.option("--format", "form", type=click.Choice(["table", "json", "csv"]), default="table", show_default=True)
def run(spec: Path, data: Given, settings: dict[str, str], form: str) -> None:
    """Estimate what the spec asks for."""
    study = load(spec, settings)
    # Lint's notes are advice on the spec, and stay with `ltdsl lint`.
    echo_diagnostics((found for found in study.diagnostics if found.severity == "warning"), err=True)
    result = study.run(data)
    echo_diagnostics(result.diagnostics[len(study.diagnostics) :], err=True)
    if form == "json":
        click.echo(result.to_json())
    elif form == "csv":
        from ltdsl.data.write import as_csv

        click.echo(as_csv(result.estimates).write_csv(), nl=False)
    else:
        from ltdsl.report.terminal import as_text

        click.echo(as_text(result, warnings=False))

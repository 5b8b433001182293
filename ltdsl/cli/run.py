from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import Any

import click

from ltdsl.cli.common import data_option, echo_diagnostics, force_option, spec_argument
from ltdsl.compiler.findings import Findings
from ltdsl.compiler.settings import as_statements, read_settings
from ltdsl.data.input_files import Given
from ltdsl.diagnostics import DataError, Diagnostic
from ltdsl.study import load


def _settings(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    settings = {name.strip(): value for name, _, value in (setting.partition("=") for setting in given)}
    findings = Findings()
    with findings.collect():
        read_settings(as_statements(settings), findings)
    for wrong in findings:
        raise click.BadParameter(f"{wrong.message}; {wrong.hint}".rstrip("; "))
    return settings


def _check_outputs(report: Path | None, folder: Path | None, inputs: list[Path], force: bool, suppress: int) -> None:
    """Before the run, which may be long."""
    from ltdsl.report import require_extra

    require_extra()
    from ltdsl.report.export import check_folder, check_report

    if report:
        check_report(report, inputs, force)
        if not report.parent.is_dir() and report.parent != folder:
            raise click.BadParameter(f"there is no folder {report.parent}", param_hint="--report")
    if folder:
        check_folder(folder, inputs, force, suppress)


def _cluster(scheduler: str | None) -> AbstractContextManager[Any]:
    if scheduler is None:
        return nullcontext()
    from ltdsl.util.extras import extra

    extra("distributed", "dask", "`--scheduler`")
    from ltdsl.executors.cluster import connect

    client = connect(scheduler)
    if not client.nthreads():
        click.echo("The scheduler has no workers yet: the run will wait for one.", err=True)
    return closing(client)


@click.command()
@spec_argument
@data_option
@click.option(
    "--set", "settings", multiple=True, metavar="NAME=VALUE", callback=_settings, help="Override a `set` line."
)
@click.option("--format", "form", type=click.Choice(["table", "json", "csv"]), default="table", show_default=True)
@click.option("--report", type=click.Path(dir_okay=False, path_type=Path), help="Write a report to this .html file.")
@click.option(
    "--output", type=click.Path(file_okay=False, path_type=Path), help="Write every table and figure into this folder."
)
@click.option("--suppress", type=click.IntRange(0), default=0, metavar="N", help="Hide counts below N in those files.")
@force_option
@click.option("--scheduler", metavar="ADDRESS", help="Run folds and bootstrap replicates on this Dask cluster.")
def run(
    spec: Path,
    data: Given,
    settings: dict[str, str],
    form: str,
    scheduler: str | None,
    report: Path | None,
    output: Path | None,
    suppress: int,
    force: bool,
) -> None:
    """Estimate what the spec asks for."""
    if suppress and not (report or output):
        raise click.UsageError("--suppress applies to --report and --output; give one of them.")
    study = load(spec, settings)
    study._check_runnable()
    if report or output:
        _check_outputs(report, output, study._origin(data).paths, force, suppress)
    # Lint's notes are advice on the spec, and stay with `ltdsl lint`.
    echo_diagnostics((found for found in study.diagnostics if found.severity == "warning"), err=True)
    with _cluster(scheduler) as executor:
        result = study.run(data, executor=executor)
    echo_diagnostics(result.diagnostics[len(study.diagnostics) :], err=True)
    if form == "json":
        click.echo(result.to_json())
    elif form == "csv":
        from ltdsl.data.write import as_csv

        click.echo(as_csv(result.estimates).write_csv(), nl=False)
    else:
        from ltdsl.report.terminal import as_text

        click.echo(as_text(result, warnings=False))
    concerns = result.assess.warnings if report or output else result.assess.quick_warnings
    click.echo("\n" * bool(concerns), nl=False, err=True)
    echo_diagnostics((found._replace(span=None) for found in concerns), err=True)
    failures: list[Diagnostic] = []  # one output's is no reason to lose the other
    for path, write in ((output, result.write), (report, result.report)):
        try:
            if path:
                write(path, suppress=suppress, force=force)
                click.echo(f"Wrote {path}", err=True)
        except DataError as error:
            failures += error.diagnostics
    if failures:
        raise DataError(*failures)

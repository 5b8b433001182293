from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import Any

import click

from ltdsl.cli.common import chosen, data_option, outcome_option, spec_argument
from ltdsl.cli.outputs import NEW_FILE, Outputs, echo_lint, output_options
from ltdsl.compiler.findings import Findings
from ltdsl.compiler.settings import as_statements, read_settings
from ltdsl.data.input_files import Given
from ltdsl.diagnostics import DataError
from ltdsl.study import check_runnable, input_files, load
from ltdsl.syntax.files import read_source


def _settings(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    settings = {name.strip(): value for name, _, value in (setting.partition("=") for setting in given)}
    findings = Findings()
    with findings.collect():
        read_settings(as_statements(settings), findings)
    for wrong in findings:
        raise click.BadParameter(f"{wrong.message}; {wrong.hint}".rstrip("; "))
    return settings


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
@outcome_option
@output_options
@click.option("--save", type=NEW_FILE, help="Keep the result in this .ltr file. It holds person-level values.")
@click.option("--scheduler", metavar="ADDRESS", help="Run folds and bootstrap replicates on this Dask cluster.")
def run(
    spec: Path, data: Given, settings: dict[str, str], outcome: str | None, scheduler: str | None, **options: Any
) -> None:
    """Estimate what the spec asks for."""
    study, outputs = load(spec, settings), Outputs(**options)
    study = chosen(study, study.outcomes, outcome)
    check_runnable(study)
    outputs.check(input_files(study, data).paths)
    echo_lint(study.diagnostics)
    with _cluster(scheduler) as executor:
        try:
            result = study.run(data, executor=executor)
        except DataError as error:
            if not outputs.suppress:
                raise
            from ltdsl.results.disclosure import disclosed_error

            raise disclosed_error(error, read_source(spec).text, outputs.suppress) from None
    outputs.give(result)

"""What the commands share."""

from collections.abc import Iterable
from pathlib import Path

import click

from ltdsl.diagnostics import Diagnostic
from ltdsl.study import Given

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
spec_argument = click.argument("spec", type=FILE)


def _tables(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Given:
    given = Given()
    for value in values:
        name, _, path = value.partition("=")
        key = name if path and name.replace(".", "_").isidentifier() and not Path(value).exists() else None
        if key in given:
            raise click.BadParameter(
                f"{f'`{key}`' if key else 'the table'} is given twice; name a dated one, as in labs=FILE"
            )
        given[key] = FILE.convert(path if key else value, option, context)
    return given


data_option = click.option(
    "--data",
    multiple=True,
    metavar="[NAME=]FILE",
    callback=_tables,
    help="The table, in place of the one that the spec names; with a name, a table of dated records.",
)

_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}


def echo_diagnostics(diagnostics: Iterable[Diagnostic], err: bool) -> None:
    for found in diagnostics:
        head, rest = str(found).split(":", 1)
        click.echo(click.style(head, fg=_COLOURS[found.severity], bold=True) + f":{rest}\n", err=err)

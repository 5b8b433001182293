"""What the commands share."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeVar

import click

from ltdsl.data.input_files import Given
from ltdsl.diagnostics import Diagnostic, listing, printable
from ltdsl.util.paths import is_parted

T = TypeVar("T")
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
spec_argument = click.argument("spec", type=FILE)


def table_path(value: str, option: click.Parameter | None, context: click.Context | None) -> Path:
    """A file, a folder or a pattern."""
    return Path(value if is_parted(Path(value)) else str(FILE.convert(value, option, context)))


def _tables(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Given:
    given = Given()
    for value in values:
        name, _, path = value.partition("=")
        key = name if path and name.replace(".", "_").isidentifier() and not Path(value).exists() else None
        if key in given:
            raise click.BadParameter(
                f"{f'`{key}`' if key else 'the table'} is given twice; name a dated one, as in labs=FILE"
            )
        given[key] = table_path(path if key else value, option, context)
    return given


data_option = click.option(
    "--data",
    multiple=True,
    metavar="[NAME=]FILE",
    callback=_tables,
    help="The table, in place of the one that the spec names; with a name, a table of dated records.",
)

outcome_option = click.option("--outcome", metavar="NAME", help="Of several outcomes, this one alone.")


def chosen(whole: T, outcomes: Mapping[str, T], name: str | None) -> T:
    """A study or a result, or else that of the outcome that `--outcome` names."""
    if name is not None and name not in outcomes:
        raise click.BadParameter(f"the outcomes are {listing(list(outcomes), 12)}", param_hint="--outcome")
    return whole if name is None else outcomes[name]


force_option = click.option("--force", is_flag=True, help="Replace files that ltdsl did not write, but never an input.")

_MOST_ALIKE = 10
_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}


def echo_diagnostics(diagnostics: Iterable[Diagnostic], err: bool) -> None:
    """Warnings or notes with one code and one remedy are shown once in full, and then in a line each."""
    alike: dict[object, list[Diagnostic]] = {}
    for number, found in enumerate(diagnostics):
        key = found.code, found.severity, found.hint, found.span and found.span.source
        alike.setdefault(number if found.severity == "error" else key, []).append(found)
    for first, *others in alike.values():
        head, rest = str(first).split(":", 1)
        for found in others[:_MOST_ALIKE]:
            where = f", line {found.span.line}" if found.span else ""
            rest += f"\n   = also{where}: {printable(found.message)}"
        if len(others) > _MOST_ALIKE:
            rest += f"\n   = and {len(others) - _MOST_ALIKE:,} more like it"
        click.echo(click.style(head, fg=_COLOURS[first.severity], bold=True) + f":{rest}\n", err=err)

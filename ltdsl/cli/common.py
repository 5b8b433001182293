"""What the commands share."""

from collections.abc import Iterable
from pathlib import Path

import click

from ltdsl.diagnostics import Diagnostic

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
spec_argument = click.argument("spec", type=FILE)
data_option = click.option("--data", type=FILE, help="The table, in place of the one that the spec names.")

_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}


def echo_diagnostics(diagnostics: Iterable[Diagnostic], err: bool) -> None:
    for found in diagnostics:
        head, rest = str(found).split(":", 1)
        click.echo(click.style(head, fg=_COLOURS[found.severity], bold=True) + f":{rest}\n", err=err)

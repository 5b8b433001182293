"""The result as text."""

from __future__ import annotations

from io import StringIO
from textwrap import fill
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ltdsl.diagnostics import printable
from ltdsl.report.summary import footnotes, overview, tables
from ltdsl.report.table import Cells

if TYPE_CHECKING:
    from ltdsl.result import Result

_WIDTH = 112


def as_text(result: Result, warnings: bool = True) -> str:
    heading = [result._program.title] if result._program.title else []
    prose = [fill(printable(line), _WIDTH, break_on_hyphens=False) for line in (*heading, *overview(result))]
    sections = ["\n".join(prose), *map(table_text, tables(result))]
    found = [*result.diagnostics, *result.assess.quick_warnings] if warnings else []
    said = [f"warning[{d.code}]: {printable(d.message)}" for d in found if d.severity == "warning"]
    return "\n\n".join(sections + ["\n".join(lines) for lines in (footnotes(result), said) if lines])


def table_text(cells: Cells) -> str:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, name in enumerate(cells.header):
        table.add_column(Text(name), justify="left" if number < cells.labels else "right", no_wrap=True)
    for row in cells.rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    # Wider than any table, so that no number is ever cut to fit a terminal.
    text = StringIO()
    Console(file=text, width=10_000, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

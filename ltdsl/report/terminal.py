"""The result as text, and as JSON."""

from __future__ import annotations

import json
from io import StringIO
from textwrap import fill

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ltdsl.diagnostics import printable
from ltdsl.report.summary import footnotes, overview, suppression, tables
from ltdsl.report.table import TextTable
from ltdsl.results.disclosure import COUNTS, SMALL, count_text, disclosed
from ltdsl.results.record import Record

_WIDTH = 112


def for_terminal(result: Record, suppress: int) -> Record:
    """Unless counts are suppressed, the analyst sees whom a warning names."""
    return disclosed(result, suppress) if suppress else result


def as_text(result: Record, warnings: bool = True) -> str:
    heading = [result.study.title] if result.study.title else []
    prose = [
        fill(printable(line), _WIDTH, break_on_hyphens=False)
        for line in (*heading, *overview(result), *suppression(result.threshold))
    ]
    sections = ["\n".join(prose), *map(table_text, tables(result))]
    found = result.diagnostics if warnings else []
    said = [f"warning[{d.code}]: {printable(d.message)}" for d in found if d.severity == "warning"]
    return "\n\n".join(sections + ["\n".join(lines) for lines in (footnotes(result), said) if lines])


def as_json(result: Record) -> str:
    study = result.study

    def rows(name: str) -> list[dict[str, object]]:
        table = result.stacked(name)
        counts = table.select(COUNTS).columns
        return [row | {count: spelled(row[count]) for count in counts} for row in table.to_dicts()]

    def spelled(count: int | None) -> int | str | None:
        return count_text(count, result.threshold) if count == SMALL else count

    document = {
        "study": study.title,
        "people": rows("sample")[0]["people"],
        "outcomes": [
            {"name": name, "control": own.study.is_control, "people": spelled(own["sample"]["people"][0])}
            for name, own in result.by_outcome.items()
        ],
        "estimates": rows("estimates"),
        "followers": rows("followers"),
        "folds": max(study.folds),
        "ensembles": rows("ensembles"),
        "bootstrap": study.bootstrap,
        "flow": rows("exclusions"),
        "diagnostics": [found.as_json() for found in result.diagnostics],
    }
    return json.dumps(document, indent=2, allow_nan=False)


def table_text(cells: TextTable) -> str:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, name in enumerate(cells.header):
        table.add_column(Text(name), justify="left" if number < cells.labels else "right", no_wrap=True)
    for row in cells.rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    # Wider than any table, so that no number is ever cut to fit a terminal.
    text = StringIO()
    Console(file=text, width=10_000, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

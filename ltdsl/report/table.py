"""A table of text, which the terminal, the notebook and the report each show in their own way."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ltdsl.diagnostics import literal

NamedRow = dict[str, Any]
NO_NUMBER = "–"


class TextTable(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    labels: int  # how many columns hold words; the rest hold numbers
    title: str = ""
    more: int = 0  # rows that are left out
    indented: frozenset[int] = frozenset()  # rows


def joined(rows: Iterable[tuple[NamedRow, NamedRow]], title: str = "", last: tuple[str, ...] = ()) -> TextTable:
    """From each row's labels and its numbers. Equal labels make one row, and a column of None is left out."""
    merged: dict[tuple[tuple[str, Any], ...], NamedRow] = {}
    for labels, numbers in rows:
        merged.setdefault(tuple(labels.items()), {}).update(numbers)
    # Kept apart, since the user names the time, and may call it `p`.
    left, right = list(map(dict, merged)), list(merged.values())
    words, others = _filled(left), sorted(_filled(right), key=lambda name: name in last)
    cells = [[*map(a.get, words), *map(b.get, others)] for a, b in zip(left, right, strict=True)]
    texts = [["" if cell is None else literal(cell) for cell in row] for row in cells]
    return TextTable([*words, *others], texts, len(words), title)


def compact(table: TextTable) -> TextTable:
    """Of many columns of words, those that say one thing throughout go into the title."""
    same = [at for at in range(table.labels) if len({row[at] for row in table.rows}) == 1]
    if table.labels < 3 or not same or len(table.rows) < 2:
        return table
    kept = [at for at in range(len(table.header)) if at not in same]
    title = " ".join(f"{table.header[at]}: {table.rows[0][at]}." for at in same if table.rows[0][at])
    header, *rows = ([row[at] for at in kept] for row in (table.header, *table.rows))
    return table._replace(header=header, rows=rows, labels=table.labels - len(same), title=title)


def percent(share: float, threshold: int) -> str:
    """Suppression leaves two digits."""
    return f"{100 * share:.3g}%" if threshold else f"{share:.1%}"


def _filled(rows: list[NamedRow]) -> list[str]:
    names = dict.fromkeys(name for row in rows for name in row)
    return [name for name in names if any(row.get(name) is not None for row in rows)]

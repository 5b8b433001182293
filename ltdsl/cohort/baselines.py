"""In long data, a baseline column is the same on all of a person's rows."""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np
import polars as pl

from ltdsl.compiler.findings import spelled
from ltdsl.compiler.sources import ColumnRead
from ltdsl.data.binding import Binding
from ltdsl.data.errors import who
from ltdsl.data.people import People
from ltdsl.data.types import plain_series
from ltdsl.diagnostics import DataError, Diagnostic, literal
from ltdsl.util.arrays import Integers
from ltdsl.util.threads import blocks, parallel_map

_AT_ONCE = 2**18  # rows


def differing_rows(binding: Binding, people: People) -> list[tuple[ColumnRead, Integers]]:
    """For each baseline column, the rows that differ from their person's first."""
    readings = {binding.names[r.column]: r for r in binding.program.sources.readings if r.column.row is None}
    if not binding.program.layout.long:
        return []
    continues = pl.Series(people.person[1:] == people.person[:-1])
    is_grouped = len(people.person) - continues.sum() == len(people.ids)

    def of_column(name: str) -> Integers:
        column = binding.frame.column(name)
        if is_grouped and not _changes_within(column, continues):
            return np.empty(0, int)
        first, person = column[pl.Series(people.first_row)], pl.Series(people.person)
        differs = [column[piece].ne_missing(first[person[piece]]) for piece in blocks(len(column), _AT_ONCE)]
        return pl.concat(differs).arg_true().to_numpy()

    found = parallel_map(of_column, list(readings), worthwhile=len(people.person) > 50_000)
    return [(reading, rows) for reading, rows in zip(readings.values(), found, strict=True) if len(rows)]


def _changes_within(column: pl.Series, continues: pl.Series) -> bool:
    """Where each person's rows stand together, comparing neighbours clears a sound column sooner."""
    chunks = column.get_chunks()  # comparing across them would copy the column
    chunks = chunks if len(column) > 1_000 * len(chunks) else [column]
    for chunk, start in zip(chunks, accumulate(map(len, chunks), initial=0), strict=False):
        changes = chunk.slice(1).ne_missing(chunk.head(-1))
        if (changes & continues.slice(start, len(changes))).any():
            return True
        if start and len(chunk) and continues[start - 1] and column[start - 1] != chunk[0]:
            return True
    return False


def check_baselines(
    binding: Binding, people: People, last_index: Integers, differing: list[tuple[ColumnRead, Integers]]
) -> None:
    if errors := [error for found in differing for error in _varying(binding, people, last_index, *found)]:
        raise DataError(*errors)


def _varying(
    binding: Binding, people: People, last_index: Integers, reading: ColumnRead, rows: Integers
) -> Iterator[Diagnostic]:
    """Of the rows that differ from their person's first, only those in follow-up that hold a value count."""
    name, timeline = binding.names[reading.column], binding.program.timeline
    column = plain_series(binding.frame.column(name))
    values, first = column.gather(rows), column.gather(people.first_row[people.person[rows]])
    differs = np.zeros(len(column) + 1, bool)  # the last entry is for -1, no row
    differs[rows] = (values.ne_missing(first) & values.is_not_null()).to_numpy()
    varies = differs[people.rows] & (np.arange(len(timeline.times)) <= last_index[:, None])
    if varies.any():
        when = timeline.when([int(varies.any(axis=0).argmax())], ", first at ")
        ids = people.ids.gather(np.flatnonzero(varies.any(axis=1)))
        message = f"the baseline column `{name}` varies within {who(ids)}{when}"
        hint = "if it changes over time, `measure` it in the block; its first value is then "
        hint += f"`{name}[{literal(timeline.times[0])}]`"
        starts = (variable.item.initially for variable in timeline.variables.values())
        if any(start and start.span == reading.span for start in starts):
            hint = f"to read it on the first time's row alone, write `measure {spelled(name)}` above the block"
        yield Diagnostic("baseline-varies", message, reading.span, hint)

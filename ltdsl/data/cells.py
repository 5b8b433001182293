"""The table cut into one series for each column and time, with the people in a chosen order."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np
import polars as pl

from ltdsl.compiler.sources import SourceColumn
from ltdsl.compiler.timeline import EXITS
from ltdsl.data.binding import Binding
from ltdsl.data.people import People
from ltdsl.data.types import plain_series
from ltdsl.util.arrays import Integers
from ltdsl.util.threads import parallel_map


class Cells:
    """At each time, only the first `counts[index]` people are kept."""

    def __init__(self, binding: Binding, people: People, order: Integers | None, counts: Sequence[int]) -> None:
        self.binding, self.people = binding, people
        self.order = order  # None is everyone, by id
        self.counts = counts
        self._starts = [0, *accumulate(counts)]
        self._cut: dict[tuple[str, bool], pl.Series] = {}

    @cached_property
    def ids(self) -> pl.Series:
        return self.people.ids if self.order is None else self.people.ids.gather(self.order)

    @cached_property
    def first_index(self) -> Integers:
        """The time at which each person's data begin. Only in nested trials can that be late."""
        program, rows = self.binding.program, self.people.rows
        if not program.timeline.openings:
            return np.zeros(len(self.ids), np.int16)
        seen = np.zeros((len(self.ids), len(program.timeline.times) + 1), bool)
        seen[:, -1] = True
        if program.layout.long:
            seen[:, :-1] = (rows >= 0)[slice(None) if self.order is None else self.order]
        for node, column, *_ in () if program.layout.long else program.sources.readings:
            if node.variable.repeated and node.role not in EXITS and self.binding.names[column] != column.fallback:
                seen[:, node.index] |= self.read(column).is_not_null().to_numpy()
        return np.asarray(seen.argmax(axis=1), np.int16)

    @cached_property
    def _first_rows(self) -> pl.Series:
        first = self.people.first_row
        return pl.Series((first if self.order is None else first[self.order]).astype(np.uint32))

    @cached_property
    def _rows(self) -> pl.Series:
        """Every time's rows, end to end; null where there is none."""
        rows = self.people.rows if self.order is None else self.people.rows.take(self.order, axis=0)
        stacked = np.concatenate([rows[:count, index] for index, count in enumerate(self.counts)])
        if stacked.min(initial=0) >= 0:
            return pl.Series(stacked.view(np.uint32))
        return pl.Series(stacked).cast(pl.UInt32, strict=False)

    def before_first(self, index: int, people: int) -> tuple[pl.Series, pl.Series]:
        """Whether a time lies before each of the first people's data, and whether it is the last that does."""
        return pl.Series(self.first_index[:people] > index), pl.Series(self.first_index[:people] == index + 1)

    @cached_property
    def latest_start(self) -> int:
        return int(self.first_index.max(initial=0))

    def _at(self, stacked: pl.Series, index: int) -> pl.Series:
        return stacked.slice(self._starts[index], self.counts[index])

    def present(self, index: int) -> pl.Series:
        return self._at(self._rows, index).is_not_null()

    def read(self, column: SourceColumn) -> pl.Series:
        series = self._column((self.binding.names[column], column.row is not None))
        return series if column.row is None else self._at(series, column.row)

    def load(self, columns: Iterable[SourceColumn]) -> None:
        """Cut these columns now, on every core."""
        keys = list({(self.binding.names[column], column.row is not None): None for column in columns})
        if any(repeated for _, repeated in keys):
            self._rows  # noqa: B018  (built once, before the threads need it)
        parallel_map(self._column, keys, worthwhile=len(self.people.ids) > 5_000)

    def _column(self, key: tuple[str, bool]) -> pl.Series:
        if key not in self._cut:
            name, repeated = key
            whole = self.binding.frame.column(name)
            series = whole.rechunk()[self._rows] if repeated else whole[self._first_rows].rechunk()
            self._cut[key] = plain_series(series)
        return self._cut[key]

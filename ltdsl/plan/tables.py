"""The user's table as one row a person, lazily, with a column for each of its columns at each time."""

import polars as pl

from ltdsl.compiler.values import Value
from ltdsl.data.binding import Binding
from ltdsl.data.frame import column
from ltdsl.data.types import time_tolerance
from ltdsl.plan.expressions import Translator

PERSON = "#person"
_INDEX, _PRESENT = "#index", "#present"


def by_person(translator: Translator, reads: list[Value]) -> pl.LazyFrame:
    return (_from_long if translator.program.layout.long else _from_wide)(translator, reads)


def _from_wide(translator: Translator, reads: list[Value]) -> pl.LazyFrame:
    binding, frame = translator.binding, translator.binding.frame
    columns = (frame.plain(binding.names[read.leaf]).alias(translator.name(read)) for read in reads)
    return frame.lazy().select(frame.ids(binding.id).alias(PERSON), *columns)


def _from_long(translator: Translator, reads: list[Value]) -> pl.LazyFrame:
    """Give everyone a row at every grid time, so that lags follow the grid and never the row order."""
    binding, frame, times = translator.binding, translator.binding.frame, len(translator.program.timeline.times)
    columns = [read.leaf for read in reads if read.op == "read"]
    names = list({binding.names[source]: None for source in columns})
    baselines = {binding.names[source]: f"#first {binding.names[source]}" for source in columns if source.row is None}
    repeated = {binding.names[source]: None for source in columns if source.row is not None}
    rows = frame.lazy().select(frame.ids(binding.id).alias(PERSON), _index(binding), *map(frame.plain, names))

    first_row = pl.col(_INDEX).fill_null(times).arg_min()
    people = rows.group_by(PERSON).agg(column(name).get(first_row).alias(first) for name, first in baselines.items())
    # Rows may be repeated after a person's exit.
    visits = rows.group_by(PERSON, _INDEX).agg(pl.len().alias(_PRESENT), *(column(name).first() for name in repeated))
    complete = (
        people.join(pl.LazyFrame({_INDEX: range(times)}, {_INDEX: pl.Int32}), how="cross")
        .join(visits, on=[PERSON, _INDEX], how="left")
        .sort(PERSON, _INDEX)
    )

    def cut(read: Value) -> pl.Expr:
        if read.op == "present":
            return pl.col(_PRESENT).gather_every(times, read.leaf).is_not_null()
        name = binding.names[read.leaf]
        return column(baselines[name] if read.leaf.row is None else name).gather_every(times, read.leaf.row or 0)

    return complete.select(
        pl.col(PERSON).gather_every(times), *(cut(read).alias(translator.name(read)) for read in reads)
    )


def _index(binding: Binding) -> pl.Expr:
    """A row's index on the grid, or null."""
    assert binding.time
    times = binding.program.timeline.times
    time, grid = binding.frame.plain(binding.time).cast(pl.Float64), pl.lit(pl.Series(times, dtype=pl.Float64))
    tolerance = time_tolerance(times)
    index = grid.search_sorted(time - tolerance).clip(0, len(times) - 1).cast(pl.Int32)
    return pl.when((grid.gather(index) - time).abs() <= tolerance).then(index).alias(_INDEX)

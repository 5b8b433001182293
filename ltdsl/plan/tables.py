"""The user's table as one row a person, lazily, with a column for each of its columns at each time."""

from itertools import pairwise

import polars as pl

from ltdsl.compiler.values import Value
from ltdsl.data.binding import Binding, column
from ltdsl.plan.expressions import Translator

PERSON = "#person"
FAULT = "#fault"  # the index of the first time at which a person's rows are wrong
_INDEX, _STRAY, _COUNT = "#index", "#stray", "#count"


def by_person(translator: Translator, reads: list[Value]) -> pl.LazyFrame:
    return (_from_long if translator.program.layout.long else _from_wide)(translator, reads)


def _person(binding: Binding) -> pl.Expr:
    assert binding.id
    return binding.conformed(binding.id) if binding.is_text(binding.id) else column(binding.id)


def _from_wide(translator: Translator, reads: list[Value]) -> pl.LazyFrame:
    binding = translator.binding
    person = _person(binding) if binding.id else pl.int_range(1, pl.len() + 1)
    fault = pl.when(person.is_duplicated() | person.is_null()).then(0)
    columns = (binding.conformed(binding.names[read.leaf]).alias(translator.name(read)) for read in reads)
    return binding.frame.lazy().select(person.alias(PERSON), fault.alias(FAULT), *columns)


def _from_long(translator: Translator, reads: list[Value]) -> pl.LazyFrame:
    """Give everyone a row at every grid time, so that lags follow the grid and never the row order."""
    binding, times = translator.binding, len(translator.program.timeline.times)
    columns = [read.leaf for read in reads if read.op == "read"]
    names = list({binding.names[one]: None for one in columns})
    baselines = {binding.names[one]: f"#first {binding.names[one]}" for one in columns if one.row is None}
    rows = binding.frame.lazy().select(
        _person(binding).alias(PERSON), *_places(binding), *map(binding.conformed, names)
    )

    first_row = pl.col(_INDEX).fill_null(times).arg_min()
    people = rows.group_by(PERSON).agg(
        pl.col(_STRAY).min(), *(column(name).get(first_row).alias(first) for name, first in baselines.items())
    )
    visits = rows.group_by(PERSON, _INDEX).agg(pl.len().alias(_COUNT), *(column(name).first() for name in names))
    complete = (
        people.join(pl.LazyFrame({_INDEX: range(times)}, {_INDEX: pl.Int32}), how="cross")
        .join(visits, on=[PERSON, _INDEX], how="left")
        .sort(PERSON, _INDEX)
    )
    wrong = pl.any_horizontal(
        pl.col(PERSON).is_null(),
        pl.col(_COUNT) > 1,
        pl.col(_STRAY) == pl.col(_INDEX),
        *(column(name).is_not_null() & column(name).ne_missing(column(first)) for name, first in baselines.items()),
    )
    fault = pl.when(wrong).then(_INDEX).min().over(PERSON)

    def cut(read: Value) -> pl.Expr:
        if read.op == "present":
            return pl.col(_COUNT).gather_every(times, read.leaf).is_not_null()
        name = binding.names[read.leaf]
        return column(baselines[name] if read.leaf.row is None else name).gather_every(times, read.leaf.row or 0)

    return complete.with_columns(fault.alias(FAULT)).select(
        pl.col(PERSON, FAULT).gather_every(times), *(cut(read).alias(translator.name(read)) for read in reads)
    )


def _places(binding: Binding) -> tuple[pl.Expr, pl.Expr]:
    """A row's index on the grid; or, for a row between two times, the later one's."""
    assert binding.time
    times = binding.program.timeline.times
    time, grid = column(binding.time).cast(pl.Float64).fill_nan(None), pl.lit(pl.Series(times, dtype=pl.Float64))
    # Times such as 0.1 may be stored in single precision.
    tolerance = 1e-6 * min([1.0, *(later - earlier for earlier, later in pairwise(times))])
    index = grid.search_sorted(time - tolerance).clip(0, len(times) - 1).cast(pl.Int32)
    on_grid = (grid.gather(index) - time).abs() <= tolerance
    stray = pl.when(time.is_null()).then(0).when(~on_grid & time.is_between(times[0], times[-1])).then(index)
    return pl.when(on_grid).then(index).alias(_INDEX), stray.alias(_STRAY)

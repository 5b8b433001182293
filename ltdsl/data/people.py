"""Find each person's rows: one in wide data, one for each time in long data."""

from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from ltdsl.data.binding import Binding
from ltdsl.data.errors import refuse, who
from ltdsl.data.types import plain_series, time_tolerance
from ltdsl.diagnostics import counted, listing
from ltdsl.util.arrays import Floats, Integers
from ltdsl.util.threads import both

_OUTSIDE, _BETWEEN = -1, -2


class Strays(NamedTuple):
    """Rows that do not fit the grid. They matter only while their person is followed."""

    person: Integers
    at: Integers  # the index of the grid time at or before the row's
    time: pl.Series


class People(NamedTuple):
    """Everyone in the table, in the order of their ids."""

    ids: pl.Series
    first_row: Integers  # (people,)
    rows: Integers  # (people, times), -1 where there is none; no times in wide data
    person: Integers  # (rows,): whose each row of the table is
    repeated: Strays | None = None
    between: Strays | None = None


def find_people(binding: Binding) -> People:
    frame, layout = binding.frame, binding.program.layout
    any_column = frame.column(binding.id or frame.schema.names()[0])
    if any_column.is_empty():
        raise refuse("empty", f"{frame.name} has no rows", layout.span, "check the file, or the filter that made it")
    if layout.id is None:
        row = np.arange(len(any_column))
        return People(pl.Series("row", row + 1), row, np.empty((len(row), 0), np.int32), row)
    assert binding.id
    key = _key(binding, binding.id)
    if binding.time:
        time, grid = _key(binding, binding.time), np.array(binding.program.timeline.times)
        numbered, index = both(partial(_number, key), partial(_grid_index, time, grid), len(key) > 50_000)
        return _long(*numbered, time, grid, index)
    ids, person = _number(key)
    if len(ids) < len(person):
        twice = ids.filter(np.bincount(person) > 1)
        hint = "wide data have one row a person; for one row a visit, write `data long by id, visit`"
        raise refuse("duplicate-row", f"there is more than one row for {who(twice)}", layout.id.span, hint)
    return People(ids, np.argsort(person), np.empty((len(ids), 0), np.int32), person)


def _key(binding: Binding, name: str) -> pl.Series:
    key = binding.frame.column(name)
    if key.dtype.is_float() or binding.frame.is_text(name) or name == binding.time:
        key = plain_series(key)
    if key.has_nulls():
        rows = listing((key.is_null().arg_true() + 1).to_list(), 5, quote="")
        message = f"`{name}` is missing in {counted(key.null_count(), 'row', 'rows')} (row {rows})"
        raise refuse("missing-value", message, binding.program.layout.span, "fill it in, or remove those rows")
    return key


def _number(key: pl.Series) -> tuple[pl.Series, Integers]:
    """The distinct ids in order, and each row's place among them."""
    if key.is_sorted():
        lengths, ids = key.rle().struct.unnest()
        return ids.rename(key.name), np.repeat(np.arange(len(ids), dtype=np.uint32), lengths.to_numpy())
    if key.dtype == pl.String:
        # Hashes are numbered several times sooner than text. Should two ids share one, the text decides.
        hashes, person = _number(key.hash())
        row = np.empty(len(hashes), np.uint32)
        row[person] = np.arange(len(person), dtype=np.uint32)
        if (ids := key[pl.Series(row)])[pl.Series(person)].equals(key):
            return ids.sort(), (ids.rank("ordinal") - 1).to_numpy().take(person)
    ids = key.unique().sort()
    return ids, key.replace_strict(ids, pl.int_range(len(ids), dtype=pl.UInt32, eager=True)).to_numpy()


def _long(ids: pl.Series, everyone: Integers, time: pl.Series, grid: Floats, index: Integers) -> People:
    person = everyone
    row: Integers = np.arange(len(person), dtype=np.int32)
    first_row = np.empty(len(ids), np.int32)
    between = None
    if index.min() < 0:
        first_row[person] = row  # for those with no row on the grid
        off = np.flatnonzero(index == _BETWEEN)
        between = Strays(person[off], np.searchsorted(grid, time.gather(off).to_numpy()) - 1, time.gather(off))
        row, person, index = (array[index >= 0] for array in (row, person, index))

    rows = np.full((len(ids), len(grid)), -1, np.int32)
    cell = np.multiply(person, len(grid), dtype=np.intp)
    cell += index
    rows.reshape(-1)[cell] = row
    repeated = None
    if np.count_nonzero(rows >= 0) < len(row):
        lost = rows.reshape(-1)[cell] != row
        repeated = Strays(person[lost], index[lost], time.gather(row[lost]))
    late = np.flatnonzero(rows[:, 0] < 0)
    earliest = rows[late, (rows[late] >= 0).argmax(axis=1)]
    unplaced = first_row[late]
    first_row = rows[:, 0].copy()
    first_row[late] = np.where(earliest >= 0, earliest, unplaced)
    return People(ids, first_row, rows, everyone, repeated, between)


def _grid_index(time: pl.Series, grid: np.ndarray) -> Integers:
    def place(times: np.ndarray) -> Integers:
        tolerance = time_tolerance(tuple(grid))
        index = np.searchsorted(grid, times - tolerance).clip(max=len(grid) - 1).astype(np.int16)
        outside = (times < grid[0]) | (times > grid[-1])
        return np.where(
            np.abs(grid[index] - times) <= tolerance, index, np.where(outside, _OUTSIDE, _BETWEEN).astype(np.int16)
        )

    times: np.ndarray = time.to_numpy() if time.dtype.is_integer() else time.cast(pl.Float64).to_numpy()
    if time.dtype.is_integer() and (low := int(times.min())) + len(times) > (high := int(times.max())):
        # Few distinct times: place each once.
        offsets: Integers = np.subtract(times, low, dtype=np.intp)
        return place(np.arange(low, high + 1)).take(offsets)
    return place(times)

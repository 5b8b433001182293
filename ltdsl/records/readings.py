"""Each reading of records at each cut, by as-of joins on sorted keys. No record is repeated for each period.

The rows are sorted by person and cut, and so are the records by person and date. A join may land on
a neighbouring person's record, whose key then lies outside the window.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import polars as pl

from ltdsl.compiler.dated import model as m
from ltdsl.plan.expressions import divided
from ltdsl.records.calendar import NEVER, ROOM, UNITS, Calendar, date_of

KEY, VALUE, END, ORIGIN = pl.col("#key"), pl.col("#value"), pl.col("#end"), pl.col("#origin")
FROM, TO = pl.col("#from"), pl.col("#to")
LookBack = tuple[m.Length | None, m.Length | None]  # its length, and how long before the cut it ends
SPELL_START, SPELL_REACH = pl.col("spell start") - ORIGIN, pl.col("spell #key") - ORIGIN
_NO_DATE = pl.lit(None, pl.Int64)
_RUNNING = {"sum": "rolling_sum_by", "mean": "rolling_sum_by", "min": "rolling_min_by", "max": "rolling_max_by"}
_JOINING = {"sum": pl.sum_horizontal, "mean": pl.sum_horizontal, "min": pl.min_horizontal, "max": pl.max_horizontal}


class Found(NamedTuple):
    rows: pl.LazyFrame
    value: pl.Expr
    earliest: pl.Expr  # the dates of the records that gave the value, or null
    latest: pl.Expr
    changes: pl.Expr = _NO_DATE  # the first date after the cut on which the value can change


def window_of(reading: m.Reading) -> LookBack:
    source = reading.date if isinstance(reading, m.Since) else reading
    return (source.within, source.before) if isinstance(source, m.Aggregate) else (None, None)


class CutReader(NamedTuple):
    calendar: Calendar
    selected: Callable[[m.Aggregate | m.Covered], pl.LazyFrame]  # sorted: #key, and #value or #end
    date: Callable[[m.Date], pl.Expr]
    cut: pl.Expr
    sees_its_day: bool
    traced: bool = False  # whether more than the value is wanted

    @property
    def through(self) -> pl.Expr:
        """The last date that counts."""
        return self.cut if self.sees_its_day else self.cut - 1

    def windowed(self, rows: pl.LazyFrame, window: LookBack) -> pl.LazyFrame:
        """The rows, with the first and the last key of a window. Many readings may share it."""
        within, before = window
        end = self.calendar.back(self.cut, before) if before else self.cut
        start = self.calendar.back(end, within) if within else -NEVER
        return rows.with_columns(
            (ORIGIN + start).alias("#from"), (ORIGIN + (end - 1 if before else self.through)).alias("#to")
        )

    def read(self, rows: pl.LazyFrame, reading: m.Reading) -> Found:
        """`rows` have the reading's window."""
        if isinstance(reading, m.Happened):
            date = self.date(reading.date)
            past = pl.when(date <= self.through).then(date)
            return Found(rows, past.is_not_null(), past, past, pl.when(past.is_null()).then(date))
        if isinstance(reading, m.Since):
            inner = reading.date if isinstance(reading.date, m.Aggregate) else m.Happened(reading.date)
            found = self.read(rows, inner)
            unit = UNITS.get(reading.function.removesuffix("s_since")) if reading.function != "year" else None
            value = divided(self.cut - found.latest, unit) if unit else self.calendar.year(found.latest)
            return found._replace(value=value, changes=_NO_DATE)
        if isinstance(reading, m.Covered):
            if reading.throughout:
                return self._throughout(rows, self.selected(reading), reading.gap, reading.throughout)
            return self._covered(rows, self.selected(reading), reading.gap)
        found = self._aggregate(rows, reading)
        return self._with_changes(found, reading) if self.traced else found

    def _covered(self, rows: pl.LazyFrame, records: pl.LazyFrame, gap: m.Length) -> Found:
        # A record of the cut's own day may not count, so it must not lengthen the spell before it.
        rows = with_spell(rows, spells(self.calendar, records, gap, self.sees_its_day), self.cut)
        start, end = SPELL_START, SPELL_REACH
        covered = (start <= self.through).fill_null(False)
        changes = pl.when(covered).then(end).when(start <= NEVER).then(start)
        return Found(rows, covered, pl.when(covered).then(start), pl.when(covered).then(self.through), changes)

    def _throughout(self, rows: pl.LazyFrame, records: pl.LazyFrame, gap: m.Length, span: m.Length) -> Found:
        start = pl.col("start")
        since = start - date_of(start) + self.calendar.reaching(date_of(start), span)
        long = spells(self.calendar, records, gap).with_columns(since=since)
        rows, since = (
            with_spell(rows, long.filter(pl.col("since") + self.sees_its_day <= KEY), self.through),
            pl.col("spell since") - ORIGIN,
        )
        covered = (since <= self.cut).fill_null(False)
        changes = pl.when(covered).then(SPELL_REACH).when(since <= NEVER).then(since)
        return Found(rows, covered, pl.when(covered).then(SPELL_START), pl.when(covered).then(self.through), changes)

    def _aggregate(self, rows: pl.LazyFrame, reading: m.Aggregate) -> Found:
        function, within, calendar = reading.function, reading.within, self.calendar
        records = self.selected(reading)
        if function in ("count", "mean"):
            records = records.with_row_index("place")
        if function in _RUNNING:
            records = self._running(records, function, within)
        sides = [function] if function in ("first", "last") else ["first", "last"]
        sides = ["last"] if function in ("any", "none") and not self.traced else sides
        for side in sides:
            at = FROM if side == "first" else TO
            rows = _nearest(rows, records, at, "forward" if side == "first" else "backward", side)
        oldest, newest = (pl.col(f"{side} #key") for side in (sides[0], sides[-1]))
        some = (oldest <= TO if function == "first" else newest >= FROM).fill_null(False)
        earliest, latest = (pl.when(some).then(key - ORIGIN) for key in (oldest, newest))
        count = pl.when(some).then(pl.col("last place").cast(pl.Int32) - pl.col("first place") + 1).otherwise(0)

        if function in ("any", "none", "count"):
            value = {"any": some, "none": ~some, "count": count.cast(pl.Int32)}[function]
        elif function in ("first", "last"):
            value = pl.when(some).then(pl.col(f"{function} #value")) if reading.value else latest
            value = value.fill_null(False) if reading.ties == "tied" else value
        else:
            pieces = [pl.when(some).then(pl.col("last so far"))]
            if within:
                opening = calendar.block(FROM - ORIGIN, within)
                pieces = [
                    pl.when(some & (pl.col("last block") > opening)).then(pl.col("last so far")),
                    pl.when(some & (pl.col("first block") == opening)).then(pl.col("first to come")),
                ]
            value = _JOINING[function](pieces)
            value = pl.when(some).then(divided(value, count)) if function == "mean" else value
        return Found(rows, value, earliest, latest)

    def _running(self, records: pl.LazyFrame, function: str, within: m.Length | None) -> pl.LazyFrame:
        """Cut time into blocks as long as the window: any window is then the end of one and the start of the next."""
        block = self.calendar.block(date_of(KEY), within) if within else pl.lit(0)
        records = records.with_columns(block=block)
        # Blocks lie further apart than this rolling window reaches, so it restarts at each. `over` is far slower.
        place = ((KEY // ROOM) * ROOM + pl.col("block")).rle_id().cast(pl.Int64) * 2**33 + pl.int_range(pl.len())
        records, place = records.with_columns(place.alias("#place")), pl.col("#place")
        running = {"so far": getattr(VALUE, _RUNNING[function])(place, f"{2**32}i")}
        if within:
            running["to come"] = getattr(VALUE.reverse(), _RUNNING[function])(-place.reverse(), f"{2**32}i").reverse()
        return records.with_columns(**running).drop("#place", "#value")

    def _with_changes(self, found: Found, reading: m.Aggregate) -> Found:
        calendar, before = self.calendar, reading.before

        def leaving(date: pl.Expr) -> pl.Expr:
            if reading.within is None:
                return pl.lit(NEVER, pl.Int64)
            return calendar.reaching(calendar.reaching(date + calendar.step, reading.within), before or m.NO_TIME)

        date = date_of(KEY)
        enters = KEY - date + calendar.reaching(date + calendar.step, before) if before else KEY
        records = self.selected(reading).select(enters, leaving(date).alias("#end"))
        if reading.function in ("any", "none"):
            cover = self._covered(found.rows, records, m.NO_TIME)
            return found._replace(rows=cover.rows, changes=cover.changes)
        rows = _nearest(found.rows, records.select(KEY), ORIGIN + self.cut + 1, "forward", "next")
        entering = pl.col("next #key") - ORIGIN
        return found._replace(rows=rows, changes=pl.min_horizontal(entering, leaving(found.earliest), NEVER))


def stockpiled(calendar: Calendar, records: pl.LazyFrame, most: m.Length) -> pl.LazyFrame:
    """Each supply starts when the one before it ends, but not before its own date, nor more than `most` after."""
    date = date_of(KEY)
    supplied = (END - date).cum_sum()
    earlier = supplied.shift(fill_value=0)
    # Less all that was supplied earlier, each start is the one before, clipped to its own bounds.
    bounds = pl.struct(low=KEY - earlier, high=KEY - date + calendar.shift(date, most) - earlier)
    end = bounds.map_batches(_running_clip, pl.Int64) + supplied - (KEY - date)
    return records.filter(date <= END).sort(KEY, END).select(KEY, end.alias("#end"))


def _running_clip(bounds: pl.Series) -> pl.Series:
    """Two clips make one, so each pass doubles the records that a row has taken in, until none has any room left."""
    low, high = bounds.struct.unnest()
    high, reach = pl.concat([low[:1], high[1:]]), 1
    while (low != high).any():
        low, high = (side.shift(reach).fill_null(side).clip(low, high) for side in (low, high))
        reach *= 2
    return low


def spells(calendar: Calendar, records: pl.LazyFrame, gap: m.Length, joins_touching: bool = True) -> pl.LazyFrame:
    """Supplies that overlap or touch, each lengthened by the gap, make one spell. They do not add up.

    A spell's key is the first that it leaves uncovered, and its `end` is that without the gap.
    """
    origin, reach = KEY - date_of(KEY), pl.col("#reach")
    ends = origin + calendar.shift(END, gap)
    starts = (reach.shift() < KEY if joins_touching else reach.shift() <= KEY).fill_null(True)
    return (
        records.filter(ends > KEY)
        .with_columns(ends.cum_max().alias("#reach"), (origin + END).cum_max().alias("end"))
        .with_columns(starts.alias("#starts"))
        .with_columns(pl.when("#starts").then(KEY).forward_fill().alias("start"))
        .filter(pl.col("#starts").shift(-1, fill_value=True))
        .select(reach.alias("#key"), "start", "end")
    )


def with_spell(rows: pl.LazyFrame, spells: pl.LazyFrame, date: pl.Expr) -> pl.LazyFrame:
    """The rows, with the spell that holds a date, or else the next."""
    return _nearest(rows, spells, ORIGIN + date + 1, "forward", "spell")


def _nearest(
    rows: pl.LazyFrame, records: pl.LazyFrame, key: pl.Expr, strategy: Literal["forward", "backward"], prefix: str
) -> pl.LazyFrame:
    """The rows, with the columns of the record nearest to each one's key, under a prefix."""
    records = records.select(pl.all().name.prefix(f"{prefix} "))
    rows = rows.with_columns(key.alias("#at"))
    return rows.join_asof(records, left_on="#at", right_on=f"{prefix} #key", strategy=strategy, check_sortedness=False)


def first_date(rows: pl.LazyFrame, records: pl.LazyFrame, since: pl.Expr, name: str) -> pl.LazyFrame:
    """The rows, with the date of each person's first record from a date on."""
    date = pl.col("first #key") - ORIGIN
    rows = _nearest(rows, records.select(KEY), ORIGIN + since, "forward", "first")
    return rows.with_columns(pl.when(date <= NEVER).then(date).alias(name)).drop("#at", "first #key")

"""Every date is a whole number of ticks, so that ties are exact and one number can hold a person and a date."""

import datetime
from typing import NamedTuple

import polars as pl

from ltdsl.compiler.dated.model import Length
from ltdsl.diagnostics import literal

DAY = 4096
MONTH = 124_672  # where dates are numbers: a twelfth of 365.25 days
UNITS = {"day": DAY, "week": 7 * DAY, "month": MONTH, "year": 12 * MONTH}
LATEST = 4_000_000 * DAY  # of the data's dates, either side of 0
NEVER = 7_000_000 * DAY

# A key is `origin + date`. Keys sort by person and then by date, so an as-of join needs no groups.
ROOM = 2**36
_EPOCH = datetime.date(1970, 1, 1)


def origin_of(person: pl.Expr) -> pl.Expr:
    return person.cast(pl.Int64) * ROOM + ROOM // 2


def person_of(key: pl.Expr) -> pl.Expr:
    return (key // ROOM).cast(pl.UInt32)


def date_of(key: pl.Expr) -> pl.Expr:
    return key % ROOM - ROOM // 2


def from_dates(dates: pl.Expr) -> pl.Expr:
    return (dates.cast(pl.Int32).cast(pl.Int64) * DAY).clip(-LATEST, LATEST)


def _as_dates(ticks: pl.Expr) -> pl.Expr:
    return (ticks // DAY).cast(pl.Int32).cast(pl.Date)


class Calendar(NamedTuple):
    unit: str | None  # of dates that are plain numbers; None for calendar dates

    @property
    def step(self) -> int:
        """From one date to the next."""
        return 1 if self.unit else DAY

    def from_numbers(self, numbers: pl.Expr) -> pl.Expr:
        ticks = numbers.cast(pl.Float64).fill_nan(None) * UNITS[self.unit or "day"]
        return ticks.clip(-LATEST, LATEST).round().cast(pl.Int64)

    def constant(self, date: float | datetime.date) -> pl.Expr:
        return from_dates(pl.lit(date)) if isinstance(date, datetime.date) else self.from_numbers(pl.lit(date))

    def _width(self, length: Length) -> int | None:
        """None for calendar months, which differ in length."""
        return length.days * DAY + length.months * MONTH if self.unit or not length.months else None

    def shift(self, date: pl.Expr, length: Length) -> pl.Expr:
        """A month on from 31 January is the last day of February."""
        if (width := self._width(length)) is not None:
            return (date + width).clip(-NEVER, NEVER)
        return from_dates(_as_dates(date).dt.offset_by(f"{length.months}mo"))

    def back(self, date: pl.Expr, length: Length) -> pl.Expr:
        return self.shift(date, length.times(-1))

    def reaching(self, date: pl.Expr, length: Length) -> pl.Expr:
        """The first date from which going `back` by the length falls on this one or later."""
        later = self.shift(date, length)
        return later if self._width(length) is not None else later + (self.back(later, length) < date) * DAY

    def block(self, date: pl.Expr, length: Length) -> pl.Expr:
        """Numbers the stretches of this length, so that a date less the length is in the one before."""
        if (width := self._width(length)) is not None:
            return date // width
        return (_as_dates(date).dt.year().cast(pl.Int64) * 12 + _as_dates(date).dt.month() - 1) // length.months

    def end_of(self, date: pl.Expr) -> pl.Expr:
        """A whole day lasts until the next begins. Any other date is an instant."""
        return date + (date % DAY == 0).cast(pl.Int64) * DAY if self.unit in (None, "day") else date

    def last_day(self, end: pl.Expr) -> pl.Expr:
        """The date whose `end_of` this is."""
        return end - (end % DAY == 0).cast(pl.Int64) * DAY if self.unit in (None, "day") else end

    def year(self, date: pl.Expr) -> pl.Expr:
        return date // UNITS["year"] if self.unit else _as_dates(date).dt.year()

    def show(self, date: int) -> str:
        if self.unit:
            return literal(round(date / UNITS[self.unit], 3))
        return str(pl.select(_as_dates(pl.lit(date, pl.Int64)).cast(pl.String)).item())

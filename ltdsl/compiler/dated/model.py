"""What is to be cut from the dated tables. Parts that say the same are equal, and are computed once."""

from __future__ import annotations

import datetime
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ltdsl.compiler.values import Value
from ltdsl.diagnostics import Span
from ltdsl.syntax import nodes as n

HAS_ZERO, FOLLOWED = "has a time zero", "is followed at time zero"
LATE = ".late"  # ends the name of a dated censoring line's twin, which follows the period's events


class Length(NamedTuple):
    """One of the two is 0."""

    days: int = 0
    months: int = 0

    def times(self, factor: int) -> Length:
        return Length(self.days * factor, self.months * factor)

    @property
    def in_days(self) -> float:
        return self.days + self.months * 365.25 / 12


@dataclass(frozen=True)
class Selection:
    """A table's records that meet a condition. A value's leaves are `field`s, which hold a column's name."""

    table: n.Table
    condition: Value


# Dates, one for each person. Each is known on the day itself, without a look at any later day.


@dataclass(frozen=True)
class ColumnDate:
    name: str


@dataclass(frozen=True)
class FixedDate:
    value: float | datetime.date


@dataclass(frozen=True)
class TimeZero:
    pass


@dataclass(frozen=True)
class FirstRecord:
    selection: Selection
    after_zero: bool


@dataclass(frozen=True)
class Later:
    date: Date
    length: Length


@dataclass(frozen=True)
class Extreme:
    """The earliest of those that happen, or the day by which all have."""

    latest: bool
    dates: tuple[Date, ...]


@dataclass(frozen=True)
class Provided:
    """A date that counts only for people who meet a condition on their own columns."""

    date: Date
    condition: Value


Date = ColumnDate | FixedDate | TimeZero | FirstRecord | Later | Extreme | Provided


def parts(date: Date) -> Iterator[Date]:
    """The date, after those that it is made from."""
    inner = date.dates if isinstance(date, Extreme) else [date.date] if isinstance(date, Later | Provided) else []
    for one in inner:
        yield from parts(one)
    yield date


# Readings, one for each person and cut.


@dataclass(frozen=True)
class Aggregate:
    function: str  # `none` is true where no record is selected
    selection: Selection
    value: Value | None  # None is the record's date
    within: Length | None


@dataclass(frozen=True)
class Covered:
    selection: Selection
    gap: Length


@dataclass(frozen=True)
class Happened:
    date: Date


@dataclass(frozen=True)
class Since:
    """The time from a date to the cut, or the date's calendar year; missing until the date has come."""

    date: Date | Aggregate
    function: str


Reading = Aggregate | Covered | Happened | Since


def selections(reading: Reading) -> list[Selection]:
    """The records that a reading looks at."""
    source = reading.date if isinstance(reading, Happened | Since) else reading
    if isinstance(source, Aggregate | Covered):
        return [source.selection]
    return [part.selection for part in parts(source) if isinstance(part, FirstRecord)]


@dataclass(frozen=True)
class Cut:
    """`state` is the opening day with all that happens on it. The others see only earlier days."""

    at: Literal["opening", "state", "close"]
    once: bool = False  # in the first period alone: at time zero
    before: tuple[Derived, ...] = ()  # a covariate is cut before any of these decisions changes


@dataclass(frozen=True, eq=False)
class Derived:
    """A column of the person-time table."""

    name: str
    reading: Reading
    cut: Cut
    owner: str  # the variable or criterion that reads it
    span: Span
    periods: int | None = None  # a decision that is taken only in the first ones


@dataclass(frozen=True, eq=False)
class Exit:
    name: str  # the variable's
    role: str
    date: Date
    span: Span
    column: str
    late: str | None = None  # the column of a censoring line's twin


@dataclass(eq=False)
class Records:
    clock: n.Clock
    every: Length
    zero: Date
    id: n.Name | None  # in the people's table
    tables: dict[str, n.Table]
    derived: list[Derived] = field(default_factory=list)
    decisions: list[Derived] = field(default_factory=list)  # those of `derived` that `decide` lines read
    exits: list[Exit] = field(default_factory=list)  # a tie goes to the first
    dates: dict[Date, Span] = field(default_factory=dict)  # every part of every date
    selections: dict[Selection, Span] = field(default_factory=dict)
    fields: dict[tuple[n.Table | None, str], Span] = field(default_factory=dict)  # None is the people's table

    @property
    def columns(self) -> list[str]:
        """The columns that the cutting makes."""
        exits = [name for one in self.exits for name in (one.column, one.late) if name]
        return [HAS_ZERO, FOLLOWED, *(one.name for one in self.derived), *exits]

    @property
    def date_columns(self) -> dict[str, Span]:
        return {date.name: span for date, span in self.dates.items() if isinstance(date, ColumnDate)}

    def sees_its_day(self, derived: Derived) -> bool:
        """Whether what is dated on the very day of the cut counts."""
        if derived.cut.at != "opening":
            return derived.cut.at == "state"
        reading = derived.reading
        source = reading.date if isinstance(reading, Happened | Since) else reading
        if isinstance(source, Aggregate | Covered | FirstRecord) and source.selection.table.same_day:
            return True
        return isinstance(reading, Since) and source in (self.zero, TimeZero())

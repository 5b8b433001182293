"""What is to be cut from the dated tables. Parts that say the same are equal, and are computed once."""

from __future__ import annotations

import datetime
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from ltdsl.compiler.dated.codes import CodeList
from ltdsl.compiler.values import Value, leaves
from ltdsl.diagnostics import Span, counted
from ltdsl.syntax import nodes as n

HAS_ZERO, FOLLOWED = "has a time zero", "is followed at time zero"
LATE = ".late"  # ends the name of a dated censoring line's twin, which follows the period's events
TIES = ("mean", "min", "max", "order")  # what `first` and `last` may make of one day's records


class Length(NamedTuple):
    """One of the two is 0."""

    days: int = 0
    months: int = 0

    def times(self, factor: int) -> Length:
        return Length(self.days * factor, self.months * factor)

    def __str__(self) -> str:
        if self.months:
            return (
                counted(self.months, "month", "months")
                if self.months % 12
                else counted(self.months // 12, "year", "years")
            )
        return counted(self.days, "day", "days")

    @property
    def in_days(self) -> float:
        return self.days + self.months * 365.25 / 12


NO_TIME = Length()


@dataclass(frozen=True)
class Selection:
    """A table's records that meet a condition. A value's leaves are `field`s, which hold a column's name."""

    table: n.TableLine
    condition: Value


# Dates, one for each person. Each but `EndOf` is known on the day itself, without a look at any later day.


@dataclass(frozen=True)
class ColumnDate:
    name: str
    parts: tuple[tuple[str | None, float | None], ...] = ()  # year, month and day: a column, and what stands in for it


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
    takes_zero: bool = False  # and on its day too, but for the record that makes it


@dataclass(frozen=True)
class FirstEligible(FirstRecord):
    """Each record's date is tried as time zero. Whoever is never eligible keeps the first, and is left out by it."""

    meaning = "the first such day on which every criterion holds; the flow counts the others by their first try"


@dataclass(frozen=True)
class Supply:
    """The days that records cover."""

    selection: Selection
    gap: Length = NO_TIME
    stockpile: Length | None = None  # the longest that a refill waits for the supply before it to end


@dataclass(frozen=True)
class Lapse(Supply):
    meaning = "the first day after time zero on which cover has run out"


@dataclass(frozen=True)
class EndOf(Supply):
    """It alone looks ahead, by its gap, so it can only censor."""

    meaning = "the last day of the spell that holds time zero, which is known only once any gap has passed"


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


Date = ColumnDate | FixedDate | TimeZero | FirstRecord | Lapse | EndOf | Later | Extreme | Provided


def parts(date: Date) -> Iterator[Date]:
    """The date, after those that it is made from."""
    inner = date.dates if isinstance(date, Extreme) else [date.date] if isinstance(date, Later | Provided) else []
    for part in inner:
        yield from parts(part)
    yield date


# Readings, one for each person and cut.


@dataclass(frozen=True)
class Aggregate:
    function: str  # `none` is true where no record is selected
    selection: Selection
    value: Value | None  # None is the record's date
    within: Length | None
    ties: str | None = None  # one of TIES; or `tied`, which asks whether that day's records disagree
    before: Length | None = None  # how long before the cut the window ends


@dataclass(frozen=True)
class Covered(Supply):
    throughout: Length | None = None  # on every day that `within` would see


@dataclass(frozen=True)
class Happened:
    date: Date


@dataclass(frozen=True)
class Since:
    """The time from a date to the cut, or the date's calendar year; missing until the date has come."""

    date: Date | Aggregate
    function: str


Reading = Aggregate | Covered | Happened | Since


def _in_words(reading: Reading) -> str:
    words = []
    if isinstance(reading, Covered) and reading.throughout:
        gaps = f", but for gaps of up to {reading.gap}" * (reading.gap != NO_TIME)
        words.append(f"whether there is cover on every day for {reading.throughout} up to the cut{gaps}")
    if isinstance(reading, Covered) and reading.stockpile:
        words.append(f"cover in which an early refill waits, at most {reading.stockpile}, for the supply before it")
    if isinstance(reading, Aggregate) and reading.before:
        words.append(f"read from a window that ends {reading.before} before the cut, without that day")
    if isinstance(reading, Aggregate) and reading.ties == "tied":
        words.append("whether the records of that day disagree")
    return "; ".join(words)


def selections(reading: Reading) -> list[Selection]:
    """The records that a reading looks at."""
    source = reading.date if isinstance(reading, Happened | Since) else reading
    if isinstance(source, Aggregate | Covered):
        return [source.selection]
    return [part.selection for part in parts(source) if isinstance(part, FirstRecord | Supply)]


def dated_by(reading: Reading) -> list[Selection | ColumnDate]:
    """What can change a reading on the very day on which it is dated."""
    source = reading.date if isinstance(reading, Happened | Since) else reading
    if isinstance(source, Aggregate) and source.before:
        return []
    if isinstance(source, Aggregate | Covered | FirstRecord):
        return [source.selection]
    if isinstance(source, Extreme | Provided):
        dates = source.dates if isinstance(source, Extreme) else [source.date]
        return [inner for date in dates for inner in dated_by(Happened(date))]
    return [source] if isinstance(source, ColumnDate) else []


def is_state(reading: Reading) -> bool:
    """Whether it is true or false, and the day on which it changes is known exactly."""
    return isinstance(reading, Covered | Happened) or getattr(reading, "function", "") in ("any", "none")


def same_records(table: n.TableLine, other: n.TableLine) -> bool:
    """Two `table` lines may name one file."""
    alike = (table.path, table.dated.name) == (other.path, other.dated.name)
    return table is other or (alike and table.path is not None)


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
    written: n.Expression | None = None  # the call, or the date after `on`
    comparison: n.Operation | None = None  # with constants, where the line uses it for nothing else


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
    tables: dict[str, n.TableLine]
    data: n.Data
    lines: tuple[n.Statement, ...]  # all that decide how the records are cut and checked
    stated: list[n.Assume] = field(default_factory=list)
    derived: list[Derived] = field(default_factory=list)
    decisions: list[Derived] = field(default_factory=list)  # those of `derived` that `decide` lines read
    judged: list[Derived] = field(default_factory=list)  # and those that `censor` lines without a date read
    outcomes: list[Derived] = field(default_factory=list)  # and those that an `outcome` line reads
    exits: list[Exit] = field(default_factory=list)  # a tie goes to the first
    dates: dict[Date, Span] = field(default_factory=dict)  # every part of every date
    selections: dict[Selection, Span] = field(default_factory=dict)
    fields: dict[tuple[n.TableLine | None, str], Span] = field(default_factory=dict)  # None is the people's table
    numbers: dict[Hashable, int] = field(default_factory=dict)

    def number(self, part: Hashable) -> int:
        """For the name of its column, which is the same for every outcome."""
        return self.numbers.setdefault(part, len(self.numbers))

    def joined(self, others: Iterable[Records]) -> Records:
        """With all that the other outcomes read."""
        whole = replace(self, derived=[*self.derived], exits=[*self.exits], outcomes=[*self.outcomes])
        for other in others:
            known = {(derived.name, derived.reading) for derived in whole.derived}
            whole.derived += [derived for derived in other.derived if (derived.name, derived.reading) not in known]
            whole.exits += [exit for exit in other.exits if exit.role == "event"]
            whole.outcomes += other.outcomes
            whole.dates, whole.fields = other.dates | whole.dates, other.fields | whole.fields
            whole.selections = other.selections | whole.selections
        return whole

    @property
    def columns(self) -> list[str]:
        """The columns that the cutting makes."""
        exits = [name for exit in self.exits for name in (exit.column, exit.late) if name]
        return [HAS_ZERO, FOLLOWED, *(derived.name for derived in self.derived), *exits]

    @property
    def code_lists(self) -> list[CodeList]:
        """Those that some line reads, itself or through another, in the spec's order."""
        values = [part.condition for part in (*self.selections, *self.dates) if isinstance(part, Selection | Provided)]
        used = {part for leaf in leaves(Value("all", tuple(values)), "codes") for part in leaf.leaf.nested}
        return sorted(used, key=lambda listed: listed.line.span.start)

    @property
    def date_columns(self) -> dict[str, Span]:
        return {date.name: span for date, span in self.dates.items() if isinstance(date, ColumnDate)}

    def sees_its_day(self, derived: Derived) -> bool:
        """Whether what is dated on the very day of the cut counts."""
        if derived.cut.at != "opening":
            return derived.cut.at == "state"
        reading, sources = derived.reading, dated_by(derived.reading)
        if isinstance(reading, Since) and reading.date in (self.zero, TimeZero()):
            return True
        return {self.same_day(source) for source in sources} == {"before"}

    def same_day(self, source: Selection | ColumnDate) -> str | None:
        """Whether it comes `before` or `after` a decision of its day, if that is known."""
        if isinstance(source, Selection):
            return source.table.same_day
        decides = any(source in dated_by(decision.reading) for decision in self.decisions)
        return "after" if decides else self.data.same_day

    def own(self, table: n.TableLine, *readings: Reading) -> list[Selection]:
        """The records of a table that make these readings, through any `table` line for its file."""
        made = (selection for reading in readings for selection in selections(reading))
        return list({Selection(table, own.condition): None for own in made if same_records(table, own.table)})

    def precedes(self, derived: Derived) -> list[Derived]:
        """The decisions on whose day a covariate is cut."""
        if derived.cut.at != "opening":
            return []
        return self.decisions if derived.cut.once else list(derived.cut.before)

    @property
    def onsets(self) -> Iterator[tuple[Derived, str, Date]]:
        """The day on which an `outcome` line first holds, and on which a decision's first later record comes."""
        for outcome in self.outcomes:
            if isinstance(reading := outcome.reading, Happened):
                yield outcome, "event", reading.date
            elif isinstance(reading, Aggregate) and reading.function in ("any", "none", "count", "sum"):
                yield outcome, "event", FirstRecord(reading.selection, after_zero=True)
        for decision in self.decisions:
            for selection in selections(decision.reading) if not (decision.cut.once or decision.periods) else ():
                yield decision, "decide", FirstRecord(selection, after_zero=True)

    @property
    def of_outcome(self) -> list[Selection]:
        """The records that make an event, or an `outcome` line hold."""
        dates = [exit.date for exit in self.exits if exit.role == "event"]
        dates += [date for _, role, date in self.onsets if role == "event"]
        return list({part.selection: None for date in dates for part in parts(date) if isinstance(part, FirstRecord)})

    @property
    def meanings(self) -> Iterator[tuple[str, str]]:
        """The forms that are not plain, as written and in words."""
        for date, span in self.dates.items():
            if isinstance(date, FirstEligible | Lapse | EndOf):
                yield span.one_line, date.meaning
        for reading, span in {derived.reading: derived.span for derived in self.derived}.items():
            if words := _in_words(reading):
                yield span.one_line, words
        for name, table in self.tables.items():
            if table.lasting and table.otherwise:
                yield f"{name}.{table.lasting.span.text}", f"{table.otherwise.span.text} where it is missing"

    def is_dated(self, name: str) -> bool:
        """Whether a variable is one of the exits, or its twin."""
        return any(name in (exit.name, exit.name + LATE) for exit in self.exits)

    def assumes(self, name: str, claim: str) -> bool:
        return any((line.name.name, line.claim) == (name, claim) for line in self.stated)

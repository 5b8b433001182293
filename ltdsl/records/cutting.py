"""The plan that cuts the records: the people's dates, their periods, the decisions, then the covariates."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

import polars as pl

from ltdsl.compiler.dated import model as m
from ltdsl.compiler.dated.reader import length
from ltdsl.data.frame import column
from ltdsl.data.types import time_type
from ltdsl.records.calendar import NEVER, date_of, person_of
from ltdsl.records.criteria import failing, read_by_criteria
from ltdsl.records.draws import uniform
from ltdsl.records.matching import (
    DATE,
    ID,
    PERSON,
    condition_name,
    flag_name,
    matched_records,
    numbered_people,
    value_name,
)
from ltdsl.records.readings import (
    END,
    KEY,
    ORIGIN,
    SPELL_REACH,
    SPELL_START,
    VALUE,
    CutReader,
    Found,
    first_date,
    spells,
    stockpiled,
    window_of,
    with_spell,
)
from ltdsl.records.tables import Tables
from ltdsl.syntax import nodes as n

ZERO, EXIT, CAUSE = pl.col("#zero"), pl.col("#exit"), pl.col("#cause")
PERIOD, OPENS, CLOSES = pl.col("#period"), pl.col("#opens"), pl.col("#closes")
_OF_ONE_DAY = {"mean": VALUE.mean(), "min": VALUE.min(), "max": VALUE.max(), "tied": VALUE.n_unique() > 1}


class Cutting:
    """With `eager`, each step is computed at once. Without, it gives only types, and `rows` waits to be collected."""

    def __init__(self, tables: Tables, eager: bool) -> None:
        self.tables, self.records, self.calendar = tables, tables.records, tables.calendar
        self.eager, self.times = eager, tables.program.timeline.times
        self._seed = tables.program.settings.seed
        self._numbers = {derived: number for number, derived in enumerate(self.records.derived)}
        self._matched: dict[n.TableLine, pl.LazyFrame] = {}
        self._sorted: dict[n.TableLine, pl.LazyFrame] = {}

    @cached_property
    def numbered(self) -> pl.LazyFrame:
        return self._shared(numbered_people(self.tables))

    def _shared(self, plan: pl.LazyFrame) -> pl.LazyFrame:
        return plan.collect(engine="in-memory").lazy() if self.eager else pl.LazyFrame(schema=plan.collect_schema())

    # Records

    def matched(self, table: n.TableLine) -> pl.LazyFrame:
        """Every record's key, which is null without a person or a date, and what the study reads of it."""
        if table not in self._matched:
            rows = matched_records(self.tables, table, self.numbered).with_columns((ORIGIN + DATE).alias("#key"))
            self._matched[table] = self._shared(rows.drop("#id", "#date", "#origin"))
        return self._matched[table]

    def flag(self, selection: m.Selection) -> pl.Expr:
        return pl.col(flag_name(self.records, selection))

    def any_of(self, selections: Iterable[m.Selection]) -> pl.Expr:
        return pl.any_horizontal(False, *map(self.flag, selections))

    def sorted(self, table: n.TableLine) -> pl.LazyFrame:
        """The records that some line reads. Those of one day keep the table's order."""
        if table not in self._sorted:
            wanted = self.any_of(selection for selection in self.records.selections if selection.table is table)
            rows = self.matched(table).filter(wanted & KEY.is_not_null())
            self._sorted[table] = self._shared(rows.sort("#key", maintain_order=True))
        return self._sorted[table]

    def end(self, table: n.TableLine) -> pl.Expr:
        """The first date that a record no longer covers. One without a length covers its own day."""
        date, ends = date_of(KEY), [self.calendar.end_of(pl.col("#until"))] * bool(table.until)
        for span in filter(None, (table.lasting, table.otherwise)):
            if isinstance(span, n.Duration):
                ends.append(self.calendar.shift(date, length(span)))
            else:
                ends.append(date + pl.col("#lasting"))
        return pl.coalesce(ends) if ends else self.calendar.end_of(date)

    def selected(self, reading: m.Aggregate | m.Supply | m.FirstRecord) -> pl.LazyFrame:
        rows = self.sorted(reading.selection.table).filter(self.flag(reading.selection))
        if isinstance(reading, m.Supply):
            rows = rows.select(KEY, self.end(reading.selection.table).alias("#end"))
            return stockpiled(self.calendar, rows, reading.stockpile) if reading.stockpile else rows
        if isinstance(reading, m.FirstRecord) or not reading.value:
            return rows.select(KEY)
        name = value_name(self.records, reading) + " text" * self.tables.gives_text(reading)
        rows = rows.select(KEY, pl.col(name).alias("#value"))
        if reading.ties in _OF_ONE_DAY:
            return rows.group_by(KEY, maintain_order=True).agg(_OF_ONE_DAY[reading.ties])
        return rows

    def others_than_zero(self, selection: m.Selection) -> pl.LazyFrame:
        """Those of its records that are not of the kind that makes time zero."""
        own = self.any_of(self.records.own(selection.table, m.Happened(self.records.zero)))
        return self.sorted(selection.table).filter(self.flag(selection) & ~own).select(KEY)

    # People

    def _date_name(self, date: m.Date) -> str:
        return f"#date {list(self.records.dates).index(date)}"

    def date(self, date: m.Date) -> pl.Expr:
        return pl.col(self._date_name(date))

    def _with_dates(self, people: pl.LazyFrame, dates: Iterable[m.Date]) -> pl.LazyFrame:
        for date in dates:
            name = self._date_name(date)
            if isinstance(date, m.FirstEligible):
                day = pl.coalesce(pl.col(name).filter(pl.col("#fails").is_null()).min(), pl.col(name).min())
                chosen = self.tries(date).group_by(PERSON).agg(day)
                people = people.join(chosen, on="#person", how="left", maintain_order="left")
            elif isinstance(date, m.FirstRecord):
                people = first_date(people, self.selected(date), ZERO + 1 if date.after_zero else pl.lit(-NEVER), name)
                if date.takes_zero:
                    people = first_date(people, self.others_than_zero(date.selection), ZERO, "#other")
                    people = people.with_columns(pl.min_horizontal(name, "#other").alias(name)).drop("#other")
            elif isinstance(date, m.Lapse | m.EndOf):
                people = self._with_spell_end(people, date, name)
            else:
                people = people.with_columns(self._plain_date(date).alias(name))
        return people

    def _with_spell_end(self, people: pl.LazyFrame, date: m.Lapse | m.EndOf, name: str) -> pl.LazyFrame:
        calendar, table, records, start = self.calendar, date.selection.table, self.selected(date), ZERO
        if isinstance(date, m.EndOf):  # whoever has no spell then has left before time zero
            records, last = records.filter(date_of(KEY) < END), calendar.last_day(pl.col("spell end") - ORIGIN)
            day = pl.when(SPELL_START <= ZERO).then(last).otherwise(ZERO - calendar.step)
        elif table.lasting or table.until:
            day = pl.when(SPELL_REACH <= NEVER).then(SPELL_REACH)
        else:  # a silence is counted from time zero at the earliest
            start = calendar.shift(calendar.end_of(ZERO), date.gap)
            day = pl.when(start >= SPELL_START).then(SPELL_REACH).otherwise(start)
        kept = pl.selectors.by_name(people.collect_schema().names())
        return with_spell(people, spells(calendar, records, date.gap), start).select(kept, day.alias(name))

    def _plain_date(self, date: m.Date) -> pl.Expr:
        match date:
            case m.ColumnDate(name):
                return pl.col(f"#column {name}#")
            case m.FixedDate(value):
                return self.calendar.constant(value)
            case m.Later(sooner, span):
                return self.calendar.shift(self.date(sooner), span)
            case m.Extreme(False, dates):
                return pl.min_horizontal(map(self.date, dates))
            case m.Extreme(True, dates):
                all_happen = pl.all_horizontal(self.date(part).is_not_null() for part in dates)
                return pl.when(all_happen).then(pl.max_horizontal(map(self.date, dates)))
            case m.Provided(inner):
                return pl.when(pl.col(condition_name(self.records, date))).then(self.date(inner))
        return ZERO

    @cached_property
    def people(self) -> pl.LazyFrame:
        """One row a person: every date, the exit and its cause, and what is cut at time zero."""
        people = self._from_zero(self._with_dates(self.numbered, dict.fromkeys(m.parts(self.records.zero))))
        return self.with_readings(people, filter(self.is_baseline, self.records.derived), ZERO)

    def tries(self, zero: m.FirstEligible) -> pl.LazyFrame:
        """A row for each day that may be time zero, and the first criterion that it #fails, if any."""
        records, name = self.records, self._date_name(zero)
        days = self.selected(zero).filter(KEY.ne_missing(KEY.shift()))
        days = days.select(person_of(KEY).alias("#person"), date_of(KEY).alias(name))
        tries = self._from_zero(days.join(self.numbered, on="#person", maintain_order="left"))
        asked = read_by_criteria(self.tables.program)
        tries = self.with_readings(tries, (derived for derived in records.derived if derived.name in asked), ZERO)
        read = (value.alias(name) for name, value in self._values(tries).items() if name in asked)
        fails = failing(self.tables, tries.select(read), self.eager)
        return pl.concat([tries.select(PERSON, name), fails], how="horizontal")

    def _from_zero(self, people: pl.LazyFrame) -> pl.LazyFrame:
        """With the other dates, and the exit and its cause."""
        records, first, zero = self.records, set(m.parts(self.records.zero)), self.date(self.records.zero)
        people = people.with_columns(zero.fill_null(0).alias("#zero"), zero.is_not_null().alias(m.HAS_ZERO))
        people = self._with_dates(people, (date for date in records.dates if date not in first))

        dates, never = [self.date(exit.date) for exit in records.exits], pl.lit(None, pl.Int64)
        gone = [date < ZERO for date, exit in zip(dates, records.exits, strict=True) if exit.role != "event"]
        people = people.with_columns(
            pl.min_horizontal(*dates, never).alias("#exit"),
            pl.any_horizontal(*gone, False).fill_null(False).not_().alias(m.FOLLOWED),
        )
        causes = (pl.when(date == EXIT).then(number) for number, date in enumerate(dates))
        return people.with_columns(pl.coalesce(*causes, -1).cast(pl.Int16).alias("#cause"))

    def is_baseline(self, derived: m.Derived) -> bool:
        return derived.cut.once and derived.cut.at != "close"

    # Periods

    def of(self, derived: m.Derived, part: str = "value") -> pl.Expr:
        """A reading's `value`; for a decision, also its `earliest` record, and the date when it next `changes`."""
        return pl.col(f"#{part} of {self._numbers[derived]}")

    def cut_of(self, derived: m.Derived) -> pl.Expr:
        if self.is_baseline(derived):
            return ZERO
        if derived.cut.before:
            return pl.col(f"#cut before {[self._numbers[decision] for decision in derived.cut.before]}")
        return CLOSES if derived.cut.at == "close" else OPENS

    def found(self, rows: pl.LazyFrame, derived: m.Derived, cut: pl.Expr, sees_its_day: bool | None = None) -> Found:
        """One reading again, with the records that gave it."""
        sees_its_day = self.records.sees_its_day(derived) if sees_its_day is None else sees_its_day
        reader = CutReader(self.calendar, self.selected, self.date, cut, sees_its_day, traced=True)
        return reader.read(reader.windowed(rows, window_of(derived.reading)), derived.reading)

    def with_readings(self, rows: pl.LazyFrame, readings: Iterable[m.Derived], cut: pl.Expr) -> pl.LazyFrame:
        """Each is read from the few columns that it needs, so that the time grows only as their number does."""
        watched, alike = {*self.records.decisions, *self.records.judged}, defaultdict(list)
        for derived in readings:
            alike[self.records.sees_its_day(derived), window_of(derived.reading)].append(derived)
        parts = [rows := self._shared(rows)]
        for (sees_its_day, window), group in alike.items():
            reader = CutReader(self.calendar, self.selected, self.date, pl.col("#cut"), sees_its_day)
            read = {getattr(derived.reading, "date", None) for derived in group}
            dates = [date for date in self.records.dates if date in read]
            narrow = rows.select(ORIGIN, cut.alias("#cut"), *map(self.date, dates))
            narrow = self._shared(reader.windowed(narrow, window))
            for derived in group:
                found = reader._replace(traced=derived in watched).read(narrow, derived.reading)
                made = found.rows.select(value=found.value, earliest=found.earliest, changes=found.changes)
                made = made if derived in watched else made.select("value")
                named = pl.all().name.prefix("#").name.suffix(f" of {self._numbers[derived]}")
                parts.append(self._shared(made.select(named)))
        return self._shared(pl.concat(parts, how="horizontal"))

    @property
    def _last_listed(self) -> pl.Expr:
        """The exit. Someone last seen on a period's last day was seen for all of it: where an `outcome` line closes
        that period, they are censored when the next opens."""
        variables = self.tables.program.timeline.variables
        if not any(variables[outcome.owner].repeated for outcome in self.records.outcomes):
            return EXIT
        censors = [number for number, exit in enumerate(self.records.exits) if exit.role == "censor"]
        return pl.when(CAUSE.is_in(censors)).then(self.calendar.end_of(EXIT)).otherwise(EXIT)

    def _periods(self) -> pl.LazyFrame:
        """A row for each period that opens while the person is followed, and always the first."""
        count = len(self.times)
        # Each opening is counted from time zero, so that a short month shifts none of the later ones.
        edges = [self.calendar.shift(ZERO, self.records.every.times(k)).alias(f"#edge {k}") for k in range(count + 1)]
        names = [edge.meta.output_name() for edge in edges]
        last = pl.when(m.HAS_ZERO).then(self._last_listed.fill_null(NEVER)).otherwise(ZERO).clip(ZERO)
        periods = (
            self.people.select(PERSON, last.alias("#last"), *edges)
            .select(
                PERSON, "#last", pl.concat_arr(names[:-1]).alias("#opens"), pl.concat_arr(names[1:]).alias("#closes")
            )
            .explode("#opens", "#closes")
            .with_columns((pl.int_range(pl.len()) % count).cast(pl.Int16).alias("#period"))
            .filter(pl.col("#last") >= OPENS)
        )
        return periods.drop("#last").join(self.people, on="#person", maintain_order="left")

    def taken_up(self, decisions: Iterable[m.Derived]) -> pl.Expr:
        """The day, since the last opening, on which the first of these decisions changed; null if none did."""
        days = []
        for decision in decisions:
            changed = self.of(decision).ne_missing(self.of(decision).shift())
            changed &= PERIOD.is_between(1, (decision.periods or len(self.times)) - 1)
            day = self.of(decision, "changes").shift().fill_null(OPENS).clip(OPENS.shift() + self.calendar.step, OPENS)
            days.append(pl.when(changed).then(day))
        return pl.min_horizontal(*days, pl.lit(None, pl.Int64))

    def _with_cut(self, rows: pl.LazyFrame, decisions: tuple[m.Derived, ...], name: str) -> pl.LazyFrame:
        """Covariates are cut where the decision changed. So that this does not reveal the change, those who
        kept their state are cut as far before the opening as someone drawn from those who left that state."""
        states = [self.of(d).shift().cast(pl.Int8).fill_null(0) for d in decisions if m.is_state(d.reading)]
        stratum = PERIOD.cast(pl.Int64)
        for state in states:
            stratum = 2 * stratum + state
        rows = rows.with_columns(
            (OPENS - self.taken_up(decisions)).alias("#own"),
            stratum.alias("#stratum"),
            uniform(PERSON.cast(pl.Int64) * 2**16 + PERIOD + 1, self._seed).alias("#draw"),
            pl.when(PERIOD > 0).then(OPENS.shift() + self.calendar.step).otherwise(OPENS).alias("#soonest"),
        )
        own = pl.col("#own")
        drawn = own.drop_nulls().sort().gather((pl.col("#draw") * own.count()).cast(pl.UInt32), null_on_oob=True)
        offset = pl.coalesce(own, drawn.over("#stratum"), 0)
        cut = pl.max_horizontal(OPENS - offset, "#soonest")
        return rows.with_columns(cut.alias(name)).drop("#own", "#stratum", "#draw", "#soonest")

    @cached_property
    def rows(self) -> pl.LazyFrame:
        """One row for each person and period, with every reading and how it came about."""
        rows, by_cut = self._periods(), defaultdict(list)
        for derived in self.records.derived:
            if not self.is_baseline(derived):
                by_cut[derived.cut].append(derived)
        for cut in sorted(by_cut, key=lambda cut: len(cut.before)):  # the decisions first
            day = self.cut_of(by_cut[cut][0])
            if cut.before:
                rows = self._with_cut(rows, cut.before, day.meta.output_name())
            rows = self.with_readings(rows, by_cut[cut], day)
        if self.eager:
            return rows
        return pl.defer(lambda: Cutting(self.tables, eager=True).rows.collect(), schema=rows.collect_schema())

    def leaves_by(self, exit: m.Exit) -> pl.Expr:
        return (self.records.exits.index(exit) == CAUSE) & (self._last_listed < CLOSES)

    def _exits(self) -> dict[str, pl.Expr]:
        """Someone censored after a share of a period has that chance of counting as event-free through it,
        and is censored at its close. Otherwise they are censored at its opening."""
        observed = (self.calendar.end_of(EXIT) - OPENS) / (CLOSES - OPENS)
        late = uniform(PERSON.cast(pl.Int64) * 2**16, self._seed) < observed
        seen_to_the_end = (observed >= 1) & (len(self.times) - 1 == PERIOD)
        columns: dict[str, pl.Expr] = {}
        for exit in self.records.exits:
            leaves = self.leaves_by(exit)
            if exit.role == "censor":
                leaves &= ~seen_to_the_end
            columns |= {exit.column: leaves & ~late, exit.late: leaves & late} if exit.late else {exit.column: leaves}
        return columns

    def columns(self) -> list[pl.Expr]:
        """The person-time table, from `rows`."""
        layout = self.tables.program.layout
        assert layout.id and layout.time
        times = pl.Series(self.times).cast(time_type(self.times))
        columns = {layout.id.name: ID, layout.time.name: pl.lit(times).gather(PERIOD)}
        columns |= {name: value for name, value in self._values(self.rows).items() if name not in columns}
        columns |= {name: flag.fill_null(False).cast(pl.Int8) for name, flag in self._exits().items()}
        return [expression.alias(name) for name, expression in columns.items()]

    def _values(self, rows: pl.LazyFrame) -> dict[str, pl.Expr]:
        """The people's own columns, and the readings that these rows hold."""
        schema = rows.collect_schema()
        values = {name: column(f"#carried {name}#") for name in self.tables.carried}
        values |= {name: pl.col(name).cast(pl.Int8) for name in (m.HAS_ZERO, m.FOLLOWED)}
        for derived in self.records.derived:
            if dtype := schema.get((value := self.of(derived)).meta.output_name()):
                values[derived.name] = value.cast(pl.Int8) if dtype == pl.Boolean else value
        return values

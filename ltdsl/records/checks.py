"""Count and name whatever in the dated tables is left out, or cannot be right."""

import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import polars as pl

from ltdsl.compiler.dated import model as m
from ltdsl.data.comparisons import field_tests
from ltdsl.data.errors import refuse, who
from ltdsl.data.frame import column
from ltdsl.data.levels import unmatched
from ltdsl.diagnostics import Diagnostic, Severity, Span, counted, listing
from ltdsl.records.calendar import ROOM, date_of
from ltdsl.records.cutting import EXIT, ZERO, Cutting
from ltdsl.records.matching import DATE, ID, PERSON, condition_name, matched_records
from ltdsl.records.readings import KEY, ORIGIN, VALUE
from ltdsl.records.rows import Source, demands_on, id_of
from ltdsl.records.tables import Tables
from ltdsl.syntax import nodes as n

_DEATH = re.compile(r"dea(th|d)|died|dth|mortal", re.IGNORECASE)


class Finding(NamedTuple):
    """Something that matters only for people who turn out to be eligible."""

    code: str
    severity: Severity
    message: str  # with {who} and {records} to be filled
    span: Span
    hint: str
    counts: pl.DataFrame  # #person, and their number of records: `len`

    def among(self, ids: pl.Series, eligible: pl.Series | None = None) -> Iterator[Diagnostic]:
        counts = self.counts if eligible is None else self.counts.filter(eligible.gather(self.counts["#person"]))
        if len(counts):
            message = self.message.replace("{records}", counted(int(counts["len"].sum()), "record", "records"))
            message = message.replace("{who}", who(ids.gather(counts["#person"])))
            yield Diagnostic(self.code, message, self.span, self.hint, self.severity)


def by_person(rows: pl.LazyFrame, condition: pl.Expr, person: pl.Expr = PERSON) -> pl.DataFrame:
    return rows.filter(condition).group_by(person.alias("#person")).len().collect()


def people_ids(cutting: Cutting) -> pl.Series:
    """Each person's id, after checking that there is one row for each."""
    layout, name = cutting.tables.program.layout, cutting.tables.frames[None].name
    assert layout.id
    ids = cutting.numbered.select(ID).collect().to_series().alias(layout.id.name)
    if ids.is_empty():
        raise refuse("empty", f"{name} has no rows", layout.span, "check the file, or the filter that made it")
    if ids.has_nulls() or (ids.dtype.is_float() and ids.is_nan().any()):
        raise refuse("missing-value", f"`{ids.name}` is missing in {name}", layout.id.span, "fill it in")
    if len(twice := ids.filter(ids == ids.shift()).unique()):
        rows = cutting.numbered.filter(ID.is_in(twice.implode())).group_by(ID).n_unique().collect()
        names = [one.split(" ", 1)[1][:-1] for one in rows.columns if one.endswith("#") and (rows[one] > 1).any()]
        message = f"the rows of {who(twice)} in {name} differ in {listing(names) or 'what a `when` reads'}"
        hint = "read a column that changes through a `table` line, which may name the same file"
        raise refuse("duplicate-row", message, layout.id.span, hint)
    return ids


def left_out_records(cutting: Cutting, table: n.Table) -> Iterator[Diagnostic]:
    """Records without a person or a date. A second pass names them, and is made only if there are any."""
    frame, records = cutting.tables.frames[table], cutting.records
    lost, total = cutting.matched(table).select(KEY.null_count(), pl.len()).collect().row(0)
    if not total:
        hint = "check the file, or the filter that made it"
        yield Diagnostic("empty", f"{frame.name} has no rows", table.name.span, hint, "warning")
    if not lost:
        return
    rows = matched_records(cutting.tables, table, cutting.numbered)
    selections = {
        part.selection for one in records.exits for part in m.parts(one.date) if isinstance(part, m.FirstRecord)
    }
    ends = pl.any_horizontal(False, *(cutting.flag(one) for one in selections if one.table is table))
    kind = pl.when(ORIGIN.is_null()).then(0).when(ends).then(2).otherwise(1).alias("kind")
    counts = rows.filter(ORIGIN.is_null() | DATE.is_null()).group_by(kind, ID).len().collect()
    for (number,), some in sorted(counts.partition_by("kind", as_dict=True).items()):
        count, ids = int(some["len"].sum()), some["#id"].alias(table.id.name)
        subject, people = f"{counted(count, 'record', 'records')} in {frame.name}", who(ids.drop_nulls())
        if number == 0:
            whose = ["no id"] * ids.has_nulls() + [f"the ids of {people} not in the people's table"] * bool(ids.count())
            hint = "they are left out; check that both tables spell their ids alike"
            severity: Severity = "error" if count == total else "warning"
            yield Diagnostic("unmatched-record", f"{subject}: {', or '.join(whose)}", table.id.span, hint, severity)
        else:
            hint = "they are left out; fill in their dates to count them"
            if number == 2:
                date = f"{table.name.name}.{table.dated.name}"
                hint = f"they would end follow-up: fill in their dates, or add `and not missing({date})` to the `where`"
            message = f"`{table.dated.name}` is missing in {subject}, of {people}"
            yield Diagnostic("missing-date", message, table.dated.span, hint, "error" if number == 2 else "warning")


def unmatched_text(cutting: Cutting, source: Source) -> Iterator[Diagnostic]:
    tables = cutting.tables
    frame = tables.frames[source]

    def holders(name: str, values: pl.Series) -> pl.Series:
        holds = frame.plain(name).is_in(values.implode())
        return frame.lazy().select(tables.ids(source).filter(holds).unique().drop_nulls()).collect().to_series()

    for name, tests in field_tests(demands_on(cutting.records, source)).items():
        if (source, name) not in tables.dates:
            held = frame.lazy().select(column(name).unique()).collect().to_series()
            yield from unmatched(name, held, tests, cutting.records.fields[source, name], partial(holders, name))


def rounded_ids(tables: Tables, source: Source) -> Iterator[Diagnostic]:
    """Beyond its precision, a floating-point id can be a neighbour's."""
    key, frame = id_of(tables.records, source), tables.frames[source]
    if key and tables.records.tables and (dtype := frame.schema[key.name]).is_float():
        exact = 2 ** (53 if dtype == pl.Float64 else 24)
        if frame.lazy().select(column(key.name).abs().max() >= float(exact)).collect().item():
            message = f"`{key.name}` in {frame.name} is stored as {dtype}, which rounds ids beyond {exact:,}"
            yield Diagnostic("wrong-type", message, key.span, "export the ids again, as integers or text")


def left_out_people(cutting: Cutting) -> Iterator[Finding]:
    people, records = cutting.people, cutting.records
    hint = "they are left out, and counted in the flow of people"
    absent = by_person(people, ~pl.col(m.HAS_ZERO))
    yield Finding("no-time-zero", "warning", "there is no time zero for {who}", records.clock.zero.span, hint, absent)
    for one in records.exits:
        if one.role != "event":
            gone = by_person(people, pl.col(m.HAS_ZERO) & (cutting.date(one.date) < ZERO))
            message = f"`{one.name}` is dated before time zero for {{who}}"
            yield Finding("before-time-zero", "warning", message, one.span, hint, gone)


def wrong_dates(cutting: Cutting) -> Iterator[Finding]:
    people, records, date = cutting.people, cutting.records, cutting.date
    end = cutting.calendar.shift(ZERO, records.every.times(len(cutting.times)))
    for one in records.exits:
        if one.role == "event":
            hint = "leave them out with `include when not happened(DATE)`"
            if has_first := any(isinstance(part, m.FirstRecord) for part in m.parts(one.date)):
                hint += ", or count only later records with `next(…)` in place of `first(…)`"
            message = f"the outcome `{one.name}` is dated before time zero for {{who}}"
            yield Finding(
                "before-time-zero", "error", message, one.span, hint, by_person(people, date(one.date) < ZERO)
            )
            message = f"the outcome `{one.name}` is on the very day of time zero for {{who}}, and counts"
            hint = "if that record is the reason for their entry, write `next(…)` in place of `first(…)`"
            if not has_first:
                hint = "check those dates; if the outcome is the reason for their entry, take them out of the table"
            at_once = by_person(people, date(one.date) == ZERO)
            yield Finding("same-day", "warning", message, one.span, hint, at_once)
        if one.role == "censor" and isinstance(one.date, m.ColumnDate):
            message = f"`{one.date.name}` is missing for {{who}}, so this line never censors them"
            absent = by_person(people, date(one.date).is_null())
            yield Finding(
                "missing-date", "note", message, one.span, "fill it in, unless they are still followed", absent
            )

    warned = set()
    for provided, span in records.dates.items():
        if not isinstance(provided, m.Provided):
            continue
        holds, day = pl.col(condition_name(records, provided)), date(provided.date)
        unknown = by_person(people, holds.is_null() & (day < end))
        hint = "fill in its columns, or give a missing value a meaning with `coalesce`"
        yield Finding("missing-value", "error", "this condition cannot be judged for {who}", span, hint, unknown)
        if isinstance(provided.date, m.ColumnDate):
            name = provided.date.name
            message, hint = f"this holds for {{who}}, but `{name}` is missing", "fill in the date"
            yield Finding("missing-date", "error", message, span, hint, by_person(people, holds & day.is_null()))
            if name not in warned and any(one.date == provided for one in records.exits):
                warned.add(name)
                message = f"no line ends follow-up on `{name}` for {{who}}, so they count as event-free after it"
                hint = f"if they were last seen then, add `censor lost on {name}`; an event of that day comes first"
                beyond = by_person(people, day < pl.min_horizontal(EXIT, end))
                yield Finding("open-follow-up", "warning", message, span, hint, beyond)


def wrong_records(cutting: Cutting, table: n.Table) -> Iterator[Finding]:
    records, name, person = cutting.records, cutting.tables.frames[table].name, KEY // ROOM
    rows = cutting.matched(table).filter(KEY.is_not_null())
    for one in records.exits:
        is_death = _DEATH.search(one.span.text)
        if one.role == "competing" or is_death:
            dates = cutting.people.select(cutting.date(one.date)).collect().to_series()
            later = by_person(rows, date_of(KEY) > pl.lit(dates).gather(person), person)
            message = f"{name} has {{records}} dated after `{one.name}`, of {{who}}"
            hint = "they are not used; after a death, either the record's date or the death's is wrong"
            yield Finding("record-after-death", "warning" if is_death else "note", message, one.span, hint, later)

    readings = {one.reading: one.span for one in records.derived if isinstance(one.reading, m.Aggregate | m.Covered)}
    for reading, span in readings.items():
        if reading.selection.table is not table:
            continue
        if isinstance(reading, m.Covered) and isinstance(table.lasting, n.Name):
            wrong = by_person(rows, cutting.flag(reading.selection) & (pl.col("#lasting") < 0).fill_null(True), person)
            column_name = f"{table.name.name}.{table.lasting.name}"
            message = f"`{column_name}` is missing or negative in {{records}}, of {{who}}"
            hint = f"correct them, or leave them out by adding `and {column_name} >= 0` to the condition"
            yield Finding("missing-value", "error", message, span, hint, wrong)
        elif isinstance(reading, m.Aggregate) and reading.value and reading.function in ("first", "last"):
            rivals = by_person(cutting.selected(reading), (KEY.shift() == KEY) & (VALUE.shift() != VALUE), person)
            message = "another value has the same date as {records}, of {who}"
            hint = f"the {reading.function} of them in the table's order counts; `mean` and `max` do not depend on it"
            yield Finding("same-day", "note", message, span, hint, rivals)

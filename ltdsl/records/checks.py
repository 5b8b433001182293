"""Count and name whatever in the dated tables is left out, or cannot be right."""

import re
from collections.abc import Iterator
from functools import partial

import polars as pl

from ltdsl.compiler.dated import model as m
from ltdsl.compiler.findings import spelled
from ltdsl.compiler.values import leaves
from ltdsl.data.comparisons import field_tests
from ltdsl.data.errors import is_few, refuse, who
from ltdsl.data.frame import column
from ltdsl.data.levels import unmatched
from ltdsl.diagnostics import Diagnostic, Severity, Span, counted, listing
from ltdsl.records.calendar import DAY, ROOM, UNITS, date_of
from ltdsl.records.cutting import EXIT, ZERO, Cutting
from ltdsl.records.findings import Finding, by_person, could_be_eligible, everyone
from ltdsl.records.matching import DATE, ID, PERSON, condition_name, matched_records, undecided_name
from ltdsl.records.readings import KEY, ORIGIN
from ltdsl.records.rows import InputTable, demands_on, id_of
from ltdsl.records.tables import Tables
from ltdsl.syntax import nodes as n

_DEATH = re.compile(r"dea(th|d)|died|dth|mortal", re.IGNORECASE)
_EPOCHS = ("1904-01-01", "1960-01-01", "1970-01-01")  # day 0 of old workbooks, of SAS and Stata, and of R


def is_death(exit: m.Exit) -> bool:
    return bool(_DEATH.search(exit.span.text))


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
        names = [c.split(" ", 1)[1][:-1] for c in rows.columns if c.endswith("#") and (rows[c] > 1).any()]
        message = f"the rows of {who(twice)} in {name} differ in {listing(names) or 'what a `when` reads'}"
        hint = "read a column that changes through a `table` line, which may name the same file"
        raise refuse("duplicate-row", message, layout.id.span, hint)
    return ids


def left_out_records(cutting: Cutting, table: n.TableLine) -> Iterator[Diagnostic]:
    """Records without a person or a date. A second pass names them, and is made only if there are any."""
    frame, records = cutting.tables.frames[table], cutting.records
    lost, total = cutting.matched(table).select(KEY.null_count(), pl.len()).collect().row(0)
    if not total:
        hint = "check the file, or the filter that made it"
        yield Diagnostic("empty", f"{frame.name} has no rows", table.name.span, hint, "warning")
    if not lost:
        return
    rows = matched_records(cutting.tables, table, cutting.numbered)
    if len(ids := rows.filter(ORIGIN.is_null()).select(ID.alias(table.id.name)).collect().to_series()):
        yield _unmatched(cutting, table, ids, total)
    rows, date = rows.filter(ORIGIN.is_not_null()), f"{table.name.name}.{table.dated.name}"
    read = [selection for selection in records.selections if selection.table is table]
    ending = [selection for exit in records.exits for selection in m.selections(m.Happened(exit.date))]
    if len(undated := rows.filter(DATE.is_null() & cutting.any_of(read)).collect()):
        message = f"`{table.dated.name}` is missing in {counted(len(undated), 'record', 'records')} in {frame.name}, "
        message += f"of {who(undated['#id'].alias(table.id.name).unique())}"
        dated = cutting.matched(table).filter(KEY.is_not_null())
        for selection in read:
            count, others = (
                part.select(cutting.flag(selection).sum()).collect().item() for part in (undated.lazy(), dated)
            )
            if count and (selection in ending or not is_few(count, count + others)):
                hint = f"fill in their dates, or leave them out by adding `and not missing({date})` to the condition"
                yield Diagnostic("missing-date", message, records.selections[selection], hint)
                return
        hint = "they are left out; fill in their dates to count them"
        yield Diagnostic("missing-date", message, table.dated.span, hint, "warning")


def _unmatched(cutting: Cutting, table: n.TableLine, ids: pl.Series, total: int) -> Diagnostic:
    """`ids` has one for each record without a person."""

    def plain(ids: pl.Series) -> pl.Series:
        return ids.cast(pl.String).str.to_lowercase().str.replace_all(r"^[\s0]+|\.0+$|\s", "")

    everyones = cutting.numbered.select(ID).collect().to_series()
    ids, people = cutting.tables.frames[table].keys or (ids, everyones)
    known = ids.drop_nulls()
    whose = ["no id"] * ids.has_nulls() + [f"the ids of {who(known.unique())} not in the people's table"] * bool(
        len(known)
    )
    message = f"{counted(len(ids), 'record', 'records')} in {cutting.tables.frames[table].name}: {', or '.join(whose)}"
    alike = int(plain(people).is_in(plain(known.unique()).implode()).sum())
    if alike:
        message += f"; {alike:,} of its ids differ from these only in leading zeros, spaces or case"
    severity: Severity = "error" if len(ids) == total or not is_few(alike, len(people)) else "warning"
    with_records = cutting.matched(table).select((KEY // ROOM).drop_nulls().n_unique()).collect().item()
    if severity == "warning" and not ids.has_nulls() and is_few(len(everyones) - with_records, len(everyones)):
        severity = "note"  # hardly anyone lacks records, so these are other people's
    hint = "they are left out; " * (severity != "error") + "check that both tables spell their ids alike"
    return Diagnostic("unmatched-record", message, table.id.span, hint, severity)


def undecided_outcomes(cutting: Cutting) -> Iterator[Finding]:
    """Records in someone's follow-up that might be outcomes, were their codes known."""
    records = cutting.records
    close = cutting.calendar.shift(ZERO, records.every.times(len(cutting.times)))
    for selection in records.of_outcome:
        rows = cutting.matched(selection.table).filter(undecided_name(records, selection)).select(KEY).collect()
        if rows.is_empty():
            continue
        days = rows.lazy().select((KEY // ROOM).cast(pl.UInt32).alias("#person"), date_of(KEY).alias("#day"))
        is_followed = pl.col("#day").is_between(ZERO, pl.min_horizontal(EXIT, close), "left")
        counts = by_person(days.join(cutting.people, on="#person"), is_followed)
        names = sorted({field.leaf for field in leaves(selection.condition, "field")})
        message = (
            "a missing value leaves it open whether {records} in the follow-up of {who} would count as the outcome"
        )
        known = " and ".join(f"not missing({spelled(selection.table.name.name)}.{spelled(name)})" for name in names)
        hint = f"fill them in; or, if they are no outcomes, add `and {known}` to the condition"
        if leaves(selection.condition, "or") and len(names) > 1:
            hint = "fill them in; or, if they are no outcomes, write `coalesce(CONDITION, 0)` for the condition"
        span = records.selections[selection]
        yield Finding("missing-value", "error", message, span, hint, counts, "warning", may_be_events=True)


def outcomes_without_id(cutting: Cutting) -> Iterator[tuple[int, Diagnostic]]:
    """Their number, and the error that is due unless the events far outnumber them."""
    for selection in cutting.records.of_outcome:
        table, flag = selection.table, cutting.flag(selection)
        if not cutting.matched(table).select((flag & KEY.is_null()).any()).collect().item():
            continue
        rows, frame = matched_records(cutting.tables, table, cutting.numbered), cutting.tables.frames[table]
        count = rows.select((flag & ID.is_null()).sum()).collect().item()
        count = min(count, frame.keys[0].null_count()) if frame.keys else count  # the others are of unknown clusters
        if count > 1:
            message = f"{counted(count, 'record', 'records')} of the outcome in {frame.name} have no `{table.id.name}`"
            key = f"{spelled(table.name.name)}.{spelled(table.id.name)}"
            hint = f"fill in their ids; or, if they are of nobody in the study, add `and not missing({key})`"
            yield count, Diagnostic("unmatched-record", message, cutting.records.selections[selection], hint)


def dates_as_lengths(cutting: Cutting, table: n.TableLine) -> Iterator[Diagnostic]:
    """End dates that are plain numbers pass for lengths, but are far too long, or grow with the start."""
    if not isinstance(table.lasting, n.Name):
        return
    start, length = date_of(KEY).cast(pl.Float64), pl.col("#lasting").cast(pl.Float64)
    rows = cutting.matched(table).select(start, length).drop_nulls()
    start, slope = KEY, pl.cov(KEY, length) / KEY.var()
    error = ((length.var() / start.var() - slope**2).clip(0) / (pl.len() - 2)).sqrt()
    # On the calendar, such a date counts days from 1900, 1960 or 1970.
    is_late = (length >= start).mean() > 0.99 if cutting.calendar.unit else length.median() > 20 * UNITS["year"]
    grows = (pl.len() >= 20) & is_late & ((slope - 1).abs() < 0.5) & (slope > 5 * error)
    if rows.select(grows | (length.median() > 400_000 * DAY)).collect().item():
        name, file = table.lasting.name, cutting.tables.frames[table].name
        message = f"`{name}` in {file} holds end dates, where `lasting` needs a length"
        yield Diagnostic("wrong-date", message, table.lasting.span, f"write `until {spelled(name)}`")


def unmatched_text(cutting: Cutting, source: InputTable) -> Iterator[Diagnostic]:
    tables = cutting.tables
    frame = tables.frames[source]

    def holders(name: str, values: pl.Series) -> pl.Series:
        holds = frame.plain(name).is_in(values.implode())
        return frame.lazy().select(tables.ids(source).filter(holds).unique().drop_nulls()).collect().to_series()

    for name, tests in field_tests(demands_on(cutting.records, source)).items():
        if (source, name) not in tables.dates:
            held = frame.lazy().select(column(name).unique()).collect().to_series()
            yield from unmatched(name, held, tests, cutting.records.fields[source, name], partial(holders, name))


def rounded_ids(tables: Tables, source: InputTable) -> Iterator[Diagnostic]:
    """Beyond its precision, a floating-point id can be a neighbour's."""
    key, frame = id_of(tables.records, source), tables.frames[source]
    if key and tables.records.tables and (dtype := frame.schema[key.name]).is_float():
        exact = 2 ** (53 if dtype == pl.Float64 else 24)
        if frame.lazy().select(column(key.name).abs().max() >= float(exact)).collect().item():
            message = f"`{key.name}` in {frame.name} is stored as {dtype}, which rounds ids beyond {exact:,}"
            yield Diagnostic("wrong-type", message, key.span, "export the ids again, as integers or text")


def placeholder_dates(cutting: Cutting) -> Iterator[Finding]:
    """Databases and spreadsheets write their earliest date for none. It would read as having happened long ago."""
    records, calendar = cutting.records, cutting.calendar
    leaving = {part for exit in records.exits for part in m.parts(exit.date)}
    for date, span in records.dates.items():
        if isinstance(date, m.ColumnDate) and (date in leaving or not calendar.unit):
            name, rows, day, person = date.name, cutting.people, cutting.date(date), PERSON
        elif isinstance(date, m.FirstRecord) and date in leaving and not calendar.unit:
            name, rows, day, person = date.selection.table.dated.name, cutting.selected(date), date_of(KEY), KEY // ROOM
        else:
            continue
        first, second = rows.select(day.min(), day.filter(day > day.min()).min().alias("#")).collect().row(0)
        if second is None:
            continue
        shown = calendar.show(first)
        if calendar.unit:
            is_placeholder = second >= 0 and re.fullmatch(r"-(1|9+)", shown)
        else:
            is_placeholder = second - first > 5 * UNITS["year"] and (shown <= "1900-01-01" or shown in _EPOCHS)
        if is_placeholder and len(counts := by_person(rows, day == first, person)) > 1:
            message = f"`{name}` is {shown} for {{who}}, which seems to stand for no date"
            hint, concerns = "make those missing in the table", partial(could_be_eligible, [m.FOLLOWED])
            yield Finding("wrong-date", "error", message, span, hint, counts, "warning", concerns)


def left_out_people(cutting: Cutting) -> Iterator[Finding]:
    people, records = cutting.people, cutting.records
    hint, span = "they are left out, and counted in the flow of people", records.clock.zero.span
    absent = by_person(people, ~pl.col(m.HAS_ZERO))
    # Where a record makes time zero, having one is a criterion like any other.
    severity: Severity = "note" if m.selections(m.Happened(records.zero)) else "warning"
    yield Finding("no-time-zero", severity, "there is no time zero for {who}", span, hint, absent, "note", everyone)
    for exit in records.exits:
        if exit.role != "event":
            gone = by_person(people, pl.col(m.HAS_ZERO) & (cutting.date(exit.date) < ZERO))
            message = f"`{exit.name}` is dated before time zero for {{who}}"
            severity = "note" if isinstance(exit.date, m.EndOf) else "warning"  # being enrolled is a criterion too
            yield Finding("before-time-zero", severity, message, exit.span, hint, gone, "note", everyone)


def wrong_dates(cutting: Cutting) -> Iterator[Finding]:
    people, records, date = cutting.people, cutting.records, cutting.date
    end = cutting.calendar.shift(ZERO, records.every.times(len(cutting.times)))
    treatments = {selection.table for decision in records.decisions for selection in m.selections(decision.reading)}
    for exit in records.exits:
        if exit.role == "event":
            hint = "leave them out with `include when not happened(DATE)`"
            if any(isinstance(part, m.FirstRecord) for part in m.parts(exit.date)):
                hint += ", or count only later records with `next(…)` in place of `first(…)`"
            message = f"the outcome `{exit.name}` is dated before time zero for {{who}}"
            yield Finding(
                "before-time-zero", "error", message, exit.span, hint, by_person(people, date(exit.date) < ZERO)
            )
        if exit.role == "censor" and isinstance(exit.date, m.ColumnDate):
            message = f"`{exit.date.name}` is missing for {{who}}, so this line never censors them"
            hint, absent = "fill it in, unless they are still followed", by_person(people, date(exit.date).is_null())
            yield Finding("missing-date", "note", message, exit.span, hint, absent)
        if exit.role == "censor" and isinstance(exit.date, m.Lapse) and exit.date.selection.table not in treatments:
            message = "nothing covers {who} from time zero on, so their cover never lapses, and they are never censored"
            hint = "leave them out with `include when covered(…)`, or write `end_of` in place of `lapse`"
            never = by_person(people, date(exit.date).is_null())
            yield Finding("open-follow-up", "error", message, exit.span, hint, never, "warning")

    outcome = cutting.tables.program.timeline.outcome.name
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
            ends = any(exit.date == provided for exit in records.exits) and not records.assumes(outcome, "complete")
            if ends and name not in warned:
                warned.add(name)
                message = f"no line ends follow-up on `{name}` for {{who}}, so they count as event-free after it"
                hint = f"if they were last seen then, add `censor lost on {spelled(name)}`; "
                hint += f"if they were still followed, write `assume {spelled(outcome)} complete`"
                beyond = by_person(
                    people, holds.not_() & (day < EXIT).fill_null(True) & (cutting.calendar.end_of(day) < end)
                )
                yield Finding("open-follow-up", "error", message, span, hint, beyond, "warning")


def after_death(cutting: Cutting, table: n.TableLine) -> Iterator[Finding]:
    records, name, person = cutting.records, cutting.tables.frames[table].name, KEY // ROOM
    rows = cutting.matched(table).filter(KEY.is_not_null())
    # An end of enrolment may well lie after a death.
    readings = [derived.reading for derived in records.derived if derived not in records.judged]
    readings += [m.Happened(exit.date) for exit in records.exits if exit.role != "censor"]
    is_of_care = any(read.table is table for reading in readings for read in m.selections(reading))
    for exit in records.exits if is_of_care else ():
        if exit.role == "competing" or is_death(exit):
            dates = cutting.people.select(cutting.date(exit.date)).collect().to_series()
            later = by_person(rows, date_of(KEY) > pl.lit(dates).gather(person), person)
            message = f"{name} has {{records}} dated after `{exit.name}`, of {{who}}"
            hint = "they are not used; after a death, either the record's date or the death's is wrong"
            severity: Severity = "warning" if is_death(exit) else "note"
            yield Finding("record-after-death", severity, message, exit.span, hint, later, "note")


def wrong_lengths(cutting: Cutting, table: n.TableLine) -> Iterator[Finding]:
    records, end, start = cutting.records, cutting.end(table), date_of(KEY)
    readers: list[tuple[object, Span, str]] = [(d.reading, d.span, d.owner) for d in records.derived]
    readers += [(date, span, m.FOLLOWED) for date, span in records.dates.items()]
    covers = [(r.selection, span, by) for r, span, by in readers if isinstance(r, m.Covered | m.Lapse | m.EndOf)]
    for selection, span in {selection: span for selection, span, _ in covers if selection.table is table}.items():
        own = cutting.sorted(table).filter(cutting.flag(selection))
        faults: list[tuple[str, str, str, pl.Expr, Severity | None]] = []
        if isinstance(table.lasting, n.Name):
            length = f"{table.name.name}.{table.lasting.name}"
            hint = f"say how long those last, as in `lasting {spelled(table.lasting.name)} else 30 days`"
            faults.append(("missing-value", f"`{length}` is missing", hint, end.is_null(), None))
            hint = f"correct them; if they are no supplies, add `and coalesce({length}, 0) >= 0` to the condition"
            negative = (end < start) & (pl.col("#until").is_null() if table.until else True)
            faults.append(("missing-value", f"`{length}` is negative", hint, negative, None))
        if table.until:
            last, hint = f"`{table.name.name}.{table.until.name}`", "they cover nothing: correct them"
            faults.append(("wrong-date", f"{last} is before the start", hint, pl.col("#until") < start, "warning"))
            if not table.lasting:
                hint = "say how long those last, with `lasting 30 days`, or `lasting 100 years` if they have not ended"
                faults.append(("missing-date", f"{last} is missing", hint, end.is_null(), None))
        concerns = partial(could_be_eligible, [by for other, _, by in covers if other == selection])
        for code, said, hint, wrong, if_few in faults:
            counts = by_person(own, wrong, KEY // ROOM)
            yield Finding(code, "error", f"{said} in {{records}}, of {{who}}", span, hint, counts, if_few, concerns)

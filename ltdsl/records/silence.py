"""Follow-up in which no outcome could have been recorded would count as free of it. Its own rate gives that away."""

from collections.abc import Iterator
from dataclasses import replace
from math import log1p, sqrt
from typing import NamedTuple

import polars as pl

from ltdsl.compiler.dated import model as m
from ltdsl.compiler.findings import spelled
from ltdsl.compiler.program import Program
from ltdsl.compiler.values import leaves
from ltdsl.data.binding import Placed
from ltdsl.data.errors import is_few, who
from ltdsl.diagnostics import Diagnostic, Severity, Span
from ltdsl.records.calendar import DAY, LATEST, NEVER, UNITS, Calendar, date_of
from ltdsl.records.cutting import CAUSE, CLOSES, EXIT, OPENS, PERIOD, ZERO, Cutting
from ltdsl.records.matching import PERSON
from ltdsl.records.readings import END, KEY
from ltdsl.syntax import nodes as n

_DUE = 10  # outcomes; by chance, so many stay away about once in 20,000
_STRAY = 0.01  # of a table's records, which may be misdated
_SEASONS = 360 * DAY  # no season explains so long a silence
_SOON = 31 * DAY
_EVENT = pl.col("#event")


class _Happening(NamedTuple):
    """The outcome, a competing event, or the first record of a treatment after time zero."""

    name: str
    span: Span
    role: str  # event, competing or decide
    dates: pl.Series  # each person's, or null
    source: str | None  # the table that holds them
    extent: dict[float, int]  # quantiles of the dates of all its records


class Cover(NamedTuple):
    """What a `censor` line without a date reads."""

    name: str  # the line's
    derived: m.Derived
    date: str  # of its change, as a spec would write it
    lapses: pl.DataFrame  # #person, #period, and #from when until #closes it has changed, unheeded


class Silences:
    def __init__(self, cutting: Cutting) -> None:
        records, self.calendar = cutting.records, cutting.calendar
        self.people = cutting.people.select(PERSON, ZERO, EXIT, CAUSE).collect()
        dated = [(e.name, e.span, e.role, e.date) for e in records.exits if e.role != "censor"]
        dated += [(d.owner, d.span, role, onset) for d, role, onset in records.onsets]
        recorded = m.ColumnDate | m.FirstRecord | m.Provided | m.Extreme
        self.series = [
            _series(cutting, name, span, role, date)
            for name, span, role, date in dated
            if all(isinstance(part, recorded) for part in m.parts(date)) and not records.assumes(name, "complete")
        ]
        self.covers = list(_covers(cutting))

    def found(self, ids: pl.Series, placed: Placed) -> Iterator[Diagnostic]:
        # A treatment's records matter only until the last opening.
        lags = {series.role == "decide" for series in self.series}
        spans = {lag: self._followed(placed, lag) for lag in lags}
        for series in self.series:
            followed = spans[series.role == "decide"]
            date = pl.lit(series.dates).gather(PERSON)
            event = pl.when(date.is_between(ZERO, END, closed="left")).then(date)
            end = pl.min_horizontal(END, pl.max_horizontal(self.calendar.end_of(event), event + 1))
            at_risk = followed.with_columns(event.alias("#event"), end.alias("#end"))
            if series.role == "event":
                yield from _just_too_late(series, at_risk, ids, placed.program)
            if at_risk["#event"].count():
                ends = list(_silent_ends(series, at_risk, placed.program, self.calendar))
                yield from ends or _silent_middle(series, at_risk, self.calendar)
                for cover in self.covers if series.role == "event" else ():
                    yield from _unheeded(cover, series, at_risk, ids, placed.program)

    def _followed(self, placed: Placed, lag: int) -> pl.DataFrame:
        """The eligible, each with the #end of their time at risk and its number of #periods, up to the last horizon."""
        program = placed.program
        assert program.records
        nodes, is_dated = program.timeline.nodes, program.records.is_dated
        horizons = [node.index for contrast in program.contrasts for node in contrast.horizons]
        last = max(horizons) if horizons and not program.msms else len(program.timeline.times) - 1
        periods, at_risk = [], 0
        for node in nodes:  # whoever leaves there has been at risk in this many
            at_risk = node.index + 1 if is_dated(node.name) or node.role == "outcome" else max(at_risk, node.index)
            periods.append(min(at_risk, last + 1))
        people = self.people.with_columns(pl.Series("#periods", [*periods, last + 1]).gather(placed.exit))
        exit, every = pl.max_horizontal(self.calendar.end_of(EXIT), EXIT + 1), program.records.every
        return pl.concat(
            alike.with_columns(
                pl.min_horizontal(exit, self.calendar.shift(ZERO, every.times(count - lag))).alias("#end")
            )
            for (count,), alike in people.filter(placed.eligible).partition_by("#periods", as_dict=True).items()
        )


def _judged(program: Program) -> Iterator[tuple[str, m.Derived]]:
    """What each `censor` line without a date reads, itself or through a `measure`."""
    assert program.records
    records, definitions = program.records, program.sources.definitions
    yield from ((derived.owner, derived) for derived in records.judged)
    for name, variable in program.timeline.variables.items():
        nodes = list(variable.nodes) if variable.role == "censor" and not records.is_dated(name) else []
        for node in nodes:  # it grows with the measures' definitions
            read = (cell.leaf for cell in leaves(definitions[node.position], "cell"))
            nodes += [cell for cell in read if cell.role == "measure" and cell not in nodes]
        measures = {node.name for node in nodes} - {name}
        yield from ((name, d) for d in records.derived if d.owner in measures and not d.cut.once)


def _covers(cutting: Cutting) -> Iterator[Cover]:
    """A count, or the time since a date, changes when the state that it stands for does."""
    for name, derived in _judged(cutting.tables.program):
        reading, inside = derived.reading, derived.span.one_line.partition("(")[2][:-1]
        if derived.written and derived.written.span != derived.span and isinstance(reading, m.Happened):
            inside = derived.written.span.one_line  # after `on`
        if isinstance(reading, m.Aggregate) and reading.function in ("count", "sum"):
            reading = replace(reading, function="any", value=None)
        elif isinstance(reading, m.Since) and not isinstance(reading.date, m.Aggregate):
            reading = m.Happened(reading.date)
        elif isinstance(reading, m.Since) and isinstance(last := reading.date, m.Aggregate) and derived.comparison:
            unit, limit = UNITS.get(reading.function.removesuffix("s_since")), derived.comparison.operands[1]
            if unit and last.function == "last" and isinstance(limit, n.Constant) and isinstance(limit.value, float):
                gap = m.Length(days=int(min(max(limit.value * unit, 0), LATEST) / DAY))
                reading = replace(last, function="any", within=gap)
                inside = f"{inside.partition('(')[2][:-1].partition(' within ')[0]} within {gap}"
        if m.is_state(reading):
            found = cutting.found(cutting.rows, replace(derived, reading=reading), cutting.cut_of(derived))
            assert found.changes is not None
            lapses = found.rows.select(PERSON, PERIOD, CLOSES, found.changes.clip(OPENS).alias("#from"))
            date = inside if isinstance(reading, m.Happened) else f"lapse({inside.replace(' within ', ', gap = ')})"
            yield Cover(name, derived, date, lapses.filter(pl.col("#from") < CLOSES).collect())


def _of_treatment(records: m.Records, reading: m.Reading) -> bool:
    treatments = {read.table for decision in records.decisions for read in m.selections(decision.reading)}
    return any(read.table in treatments for read in m.selections(reading))


def _series(cutting: Cutting, name: str, span: Span, role: str, date: m.Date) -> _Happening:
    dates = cutting.people.select(cutting.date(date)).collect().to_series()
    tables = {selection.table for selection in m.selections(m.Happened(date))}
    if len(tables) != 1:
        return _Happening(name, span, role, dates, None, {})
    table, shares = tables.pop(), (0, _STRAY, 1 - _STRAY, 1)
    days = cutting.matched(table).select(date_of(KEY).drop_nulls()).collect().to_series()
    sample = days.gather_every(1 + len(days) // 100_000)
    inner = (sample.quantile(share, "nearest") for share in shares[1:3])
    extent = {share: int(day or 0) for share, day in zip(shares, (days.min(), *inner, days.max()), strict=True)}  # type: ignore[arg-type]
    return _Happening(name, span, role, dates, cutting.tables.frames[table].name, extent)


def _silent_ends(
    series: _Happening, at_risk: pl.DataFrame, program: Program, calendar: Calendar
) -> Iterator[Diagnostic]:
    """Follow-up from before the first record, or after the last. A few strays do not break a silence."""
    assert program.records
    events, period = at_risk["#event"].drop_nulls(), program.records.every.in_days * DAY
    for shares, is_late in (((1, 1 - _STRAY), True), ((0, _STRAY), False)):
        own = {share: int(events.quantile(share, "nearest") or 0) for share in shares}
        edges = [((max if is_late else min)(own[s], series.extent.get(s, own[s])), True) for s in shares]
        # Where the table goes on, its codes may have changed, or the outcome may have its seasons.
        is_long = False
        if series.source and series.role != "decide":
            edge, extent = own[shares[0]], series.extent[shares[0]]
            silent = END.max().clip(None, extent) - edge if is_late else edge - ZERO.min().clip(extent)
            is_long = at_risk.select(silent).item() >= _SEASONS
            edges.insert(0 if is_long else 2, (edge, False))
        for edge, stops in edges:
            strays = int((events > edge if is_late else events < edge).sum())
            due = _due(at_risk, *((-NEVER, edge + 1) if is_late else (edge, NEVER)), period)
            if due < _DUE * (1 + strays) or is_few(due, len(events)):
                continue
            side, day = "after" if is_late else "before", calendar.show(edge)
            is_last = edge == series.extent.get(shares[0])
            subject = f"{series.source} has" if series.source and stops and is_last else f"`{series.name}` has"
            message = (
                f"{subject} {'hardly any' if strays else 'no'} records {side} {day}, but follow-up runs {side} it: "
            )
            message += f"at its own rate, {due:,.0f} or more `{series.name}` were due in that time"
            day = day if calendar.unit else f'"{day}"'
            hint = f"end follow-up where the data end, as with `censor data_end on {day}` in the block"
            if not is_late:
                hint = f"keep to those who enter after the data begin, as with `include when happened({day})`"
            severity: Severity = "error" if (stops or is_long) and _has_rate(at_risk) else "warning"
            yield Diagnostic("silence", message, series.span, _or_complete(hint, series), severity)
            break


def _silent_middle(series: _Happening, at_risk: pl.DataFrame, calendar: Calendar) -> Iterator[Diagnostic]:
    """One stretch without outcomes, as when a year's file is lacking. Seasons and rounded dates give several."""
    days = at_risk["#event"].drop_nulls().unique().sort()
    gaps = days.diff().drop_nulls()
    if series.role == "decide" or len(days) < 3 * _DUE or (longest := gaps.top_k(2).sort())[1] < 3 * longest[0]:
        return
    place = int(gaps.arg_max() or 0)
    start, stop = days[place] + 1, days[place + 1]
    due = _due(at_risk, start, stop, None)
    if due >= _DUE + log1p(len(days)) and not is_few(due, at_risk["#event"].count()):  # any gap might be the longest
        since, until = calendar.show(start - 1), calendar.show(stop)
        message = f"`{series.name}` has no records between {since} and {until}, but follow-up runs through that time: "
        message += f"at its own rate, {due:,.0f} or more were due"
        day = since if calendar.unit else f'"{since}"'
        hint = _or_complete(f"supply them, or end follow-up there with `censor data_end on {day}`", series)
        severity: Severity = "error" if longest[1] >= _SEASONS and _has_rate(at_risk) else "warning"
        yield Diagnostic("silence", message, series.span, hint, severity)


def _has_rate(at_risk: pl.DataFrame) -> bool:
    """Whether the outcomes fall on more than a few set days after entry."""
    return bool(at_risk.select((_EVENT - ZERO).drop_nulls().n_unique()).item() >= 5)


def _just_too_late(series: _Happening, at_risk: pl.DataFrame, ids: pl.Series, program: Program) -> Iterator[Diagnostic]:
    """Outcomes that heap up just after a censoring, as where a death ends the cover on the day before it."""
    assert program.records
    records, date = program.records, pl.lit(series.dates).gather(PERSON)
    time, events = at_risk.select((END - ZERO).cast(pl.Float64).sum(), _EVENT.count()).row(0)
    for number, exit in enumerate(records.exits):
        is_planned = isinstance(exit.date, m.FixedDate) or _of_treatment(records, m.Happened(exit.date))
        if exit.role != "censor" or is_planned or records.assumes(exit.name, "independent"):
            continue
        # Those who leave at once are left aside, as the hazard may be far higher then.
        left = at_risk.filter(number == CAUSE, END > EXIT, EXIT > ZERO + _SOON)
        soon = left.filter(date.is_between(EXIT, EXIT + _SOON, "right"))["#person"]
        due = len(left) * _SOON * events / max(time, 1)
        if len(soon) >= _DUE + 3 * due and not is_few(len(soon) - due, events):
            message = f"`{series.name}` comes within a month after `{exit.name}` for {who(ids.gather(soon))}, "
            message += f"where {due:,.0f} were due. They would not count, so the risk would be too low"
            hint = f"if the outcome is what ends their follow-up, add `+ 31 days` to the date of `{exit.name}`, "
            hint += "or as long as outcomes go on being recorded; "
            hint += f"if not, write `assume {spelled(exit.name)} independent`"
            yield Diagnostic("same-row", message, exit.span, hint)


def _or_complete(hint: str, series: _Happening) -> str:
    return f"{hint}; if nothing is missing, write `assume {spelled(series.name)} complete`"


def _due(at_risk: pl.DataFrame, start: int, stop: int, period: float | None) -> float:
    """How many outcomes were due outside these dates, at the least; without a `period`, between them.

    As in the log-rank test, each outcome is held against everyone at risk as long after their own time zero. The sum
    is minus the log of the chance that all fell among those then within the dates.
    """
    if period and not at_risk.select(((start > ZERO) | (stop < END)).any()).item():
        return 0.0
    times = at_risk.select(
        length=END - ZERO,
        enters=(start - ZERO).clip(0),
        leaves=END.clip(upper_bound=stop) - ZERO,
        event=pl.when(_EVENT.is_between(start, stop, closed="left") == bool(period)).then(_EVENT - ZERO),
    )
    events, seen = times["event"].drop_nulls().sort(), times.filter(pl.col("enters") < pl.col("leaves"))

    def passed(moments: pl.Series) -> pl.Series:
        return moments.sort().search_sorted(events, "right").cast(pl.Int64)

    within, everyone = passed(seen["enters"]) - passed(seen["leaves"]), len(times) - passed(times["length"])
    due = _total((everyone / (within if period else everyone - within)).log())
    is_relative = not at_risk["#zero"].ne(0).any()  # days since entry say nothing of when the data end
    if not period or stop == NEVER or is_relative or events.n_unique() < 3 * _DUE:
        return due
    # Where all enter at once, nobody shows the later rate. The latest serves, unless it was tapering off.
    recent, overall = (_total(seen["leaves"] - since) for since in (events[-_DUE - 1], 0))
    later = times["length"] - times["leaves"].clip(events[-1])
    if recent and (later >= period).any() and _DUE / recent > len(events) / overall / 2:
        due += _DUE * log1p(_total(later) / recent)
    return due


def _total(amounts: pl.Series) -> float:
    return float(amounts.clip(0).cast(pl.Float64).sum())


def _unheeded(
    cover: Cover, series: _Happening, at_risk: pl.DataFrame, ids: pl.Series, program: Program
) -> Iterator[Diagnostic]:
    """Between the end of cover and the next opening, someone still counts as followed."""
    start, stop = pl.col("#from"), pl.min_horizontal(CLOSES, END)
    lapses = cover.lapses.join(at_risk, on="#person").filter(pl.col("#periods") > PERIOD, start < stop)
    time, seen = lapses.select((stop - start).cast(pl.Float64).sum(), _EVENT.is_between(start, stop, "none").sum()).row(
        0
    )
    everyones, events = at_risk.select((END - ZERO).cast(pl.Float64).sum(), _EVENT.count()).row(0)
    due = (events - seen) * time / max(everyones - time, 1)
    goes_on = lapses.select((pl.lit(series.dates).gather(PERSON) > start).any()).item()  # then, or at any later time
    is_clear = 2 * seen < due and due - seen > 3.3 * sqrt(due)
    if is_few(due - seen, events) or not (is_clear or (not seen and due >= (_DUE / 2 if goes_on else 1))):
        return
    assert program.records
    derived, reading, name = cover.derived, cover.derived.reading, spelled(cover.name)
    # A treatment's end, or a long silence, need not end the records. So chance must be ruled out.
    is_enrolment = isinstance(reading, m.Covered | m.Happened) and not _of_treatment(program.records, reading)
    severity: Severity = "error" if is_clear or (not goes_on and (is_enrolment or 2 * due >= _DUE)) else "warning"
    message = f"`{cover.name}` is judged only when each period opens, so {who(ids.gather(lapses['#person'].unique()))} "
    message += (
        f"count as followed for the rest of a period: {due:,.0f} `{series.name}` were due then, and {seen:,} came"
    )
    hint = _or_complete(f"censor on the day itself, with `censor {name} on {cover.date}`", series)
    yield Diagnostic("silence", message, derived.span, hint, severity)

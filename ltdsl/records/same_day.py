"""Things of one day whose order the dates do not give, where a value depends on it."""

from collections.abc import Iterator
from functools import cache, partial

import polars as pl

from ltdsl.compiler.dated import model as m
from ltdsl.compiler.dated.own_records import reveals
from ltdsl.compiler.findings import spelled
from ltdsl.compiler.operators import ON_CONSTANTS
from ltdsl.compiler.timeline import COVARIATES
from ltdsl.compiler.values import leaves
from ltdsl.diagnostics import Span, listing
from ltdsl.records.calendar import person_of
from ltdsl.records.checks import is_death
from ltdsl.records.criteria import read_by_criteria
from ltdsl.records.cutting import PERIOD, ZERO, Cutting
from ltdsl.records.findings import Finding, by_person, could_be_eligible
from ltdsl.records.matching import PERSON
from ltdsl.records.readings import KEY, ORIGIN, VALUE, first_date
from ltdsl.syntax import nodes as n

_MOST_TIED = 0.05  # of a covariate's values: two tests that fall on one day by chance are about as good as each other


def traces(cutting: Cutting) -> dict[str, pl.Expr]:
    """What these checks need of the cutting's rows."""
    return {
        _day_name(cutting, before): ORIGIN + pl.when(PERIOD == 0).then(ZERO).otherwise(cutting.taken_up(before))
        for before in {derived.cut.before for derived in _unordered(cutting.records)}
    }


def _day_name(cutting: Cutting, before: tuple[m.Derived, ...]) -> str:
    return f"#decided {[cutting.records.derived.index(decision) for decision in before]}"


def _unordered(records: m.Records) -> list[m.Derived]:
    """The covariates and criteria that are cut on the day of a decision or of time zero, and leave that day out."""
    opening = [derived for derived in records.derived if derived.cut.at == "opening"]
    return [d for d in opening if (d.cut.once or d.cut.before) and not records.sees_its_day(d)]


def _as_used(value: pl.Expr, derived: m.Derived, is_text: bool) -> pl.Expr:
    """Where a line only compares a reading with constants, values that compare alike are as good as equal."""
    test = derived.comparison
    constants = [part.value for part in test.operands if isinstance(part, n.Constant)] if test else []
    if not test or any(isinstance(constant, str) != is_text for constant in constants):
        return value
    if test.operator == "starts with":
        return pl.any_horizontal(value.str.starts_with(str(prefix)) for prefix in constants)
    compare = ON_CONSTANTS["==" if test.operator == "in" else test.operator]
    return pl.any_horizontal(compare(value, constant) for constant in constants)


def _on_tied_days(cutting: Cutting, derived: m.Derived) -> pl.DataFrame | None:
    """For each value that is read, whether it comes from such a day. None where no day's records disagree."""
    reading = derived.reading
    if (
        not (isinstance(reading, m.Aggregate) and reading.value and reading.function in ("first", "last"))
        or reading.ties
    ):
        return None
    value = _as_used(VALUE, derived, cutting.tables.gives_text(reading))
    disagree = (KEY.shift() == KEY) & (value.shift() != value)
    if not len(days := cutting.selected(reading).filter(disagree).select(KEY).collect().to_series()):
        return None
    periods = derived.periods or len(cutting.times)
    rows = cutting.people if cutting.is_baseline(derived) else cutting.rows.filter(periods > PERIOD)
    found = cutting.found(rows, derived, cutting.cut_of(derived))
    return found.rows.select(PERSON, tied=(ORIGIN + found.latest).is_in(days.implode())).collect()


def conflicting_records(cutting: Cutting) -> Iterator[Finding]:
    """`first` or `last` lands on a day whose records disagree."""
    variables = cutting.tables.program.timeline.variables
    for derived in cutting.records.derived:
        if (values := _on_tied_days(cutting, derived)) is None:
            continue
        call, variable = derived.span.one_line, variables.get(derived.owner)
        message = f"`{derived.owner}` depends on the order of records of one day that disagree, for {{who}}"
        hint = "say which counts, by ending the call with `, ties = mean`, `min`, `max` or `order`, the table's own"
        if cutting.is_baseline(derived) or derived in cutting.records.decisions:
            hint = f"leave out those at time zero with `include when not tied({call})`; or {hint}"
        counts, concerns = by_person(values.lazy(), pl.col("tied")), partial(could_be_eligible, [derived.owner])
        found = Finding("same-day", "error", message, derived.span, hint, counts, "warning", concerns)
        is_covariate = variable and variable.role in COVARIATES
        if is_covariate and (values.select(pl.mean("tied")).item() or 0) <= _MOST_TIED:
            found = found._replace(severity="note", if_few=None)
        yield found


def both_drugs(cutting: Cutting) -> Iterator[Finding]:
    """Time zero is the first record of either drug, but the decisions read only one, and someone has both that day."""
    records, zero, people = cutting.records, cutting.records.zero, cutting.people
    if cutting.tables.program.timeline.openings or getattr(zero, "latest", False):
        return
    readings, starts = [decision.reading for decision in records.decisions], m.dated_by(m.Happened(zero))
    decided = [source for reading in readings for source in m.dated_by(reading)]

    def on_day_zero(source: m.Selection | m.ColumnDate, chosen: pl.Expr) -> pl.Series:
        if isinstance(source, m.ColumnDate):
            return people.select(((cutting.date(source) == ZERO) & chosen).fill_null(False)).collect().to_series()
        days = cutting.sorted(source.table).filter(cutting.flag(source) & chosen).select(KEY).collect().to_series()
        return people.select((ORIGIN + ZERO).is_in(days.implode())).collect().to_series()

    def is_read(source: m.Selection | m.ColumnDate, *by: m.Reading) -> pl.Expr:
        if isinstance(source, m.ColumnDate):
            return pl.lit(any(source in m.dated_by(reading) for reading in by))
        return cutting.any_of(records.own(source.table, *by))

    for decision in records.decisions:
        reading, name = decision.reading, spelled(decision.owner)
        own = [source for source in starts if _shares_records(source, reading)]
        if not own or all(source in decided for source in starts) or records.assumes(decision.owner, "assigned"):
            continue
        if not (m.is_state(reading) or getattr(reading, "function", "") == "count"):
            continue
        treated = pl.any_horizontal(on_day_zero(source, is_read(source, reading)) for source in own)
        other = pl.any_horizontal(on_day_zero(source, ~is_read(source, *readings)) for source in starts)
        counts, hint = by_person(people, treated & other), "leave them out with an `include` line"
        if isinstance(zero, m.FirstRecord):
            selection = m.selections(reading)[0]
            names_drugs = set(leaves(zero.selection.condition, "field")) & set(leaves(selection.condition, "field"))
            # Where any record makes time zero and most of the treated have others too, those are no second drug.
            if not names_drugs and 2 * len(counts) > len(by_person(people, treated)):
                continue
            hint = "leave them out with `include when not tied(…)` around this line's condition"
        message = f"time zero is made both by a record that `{decision.owner}` reads and by one that it does not, "
        message += "as when two drugs start on one day, for {who}"
        hint += f"; or give each drug a decision; or, if `{decision.owner}` is right for them, "
        hint += f"write `assume {name} assigned`"
        yield Finding("same-day", "error", message, decision.span, hint, counts, "warning")


def _shares_records(source: m.Selection | m.ColumnDate, reading: m.Reading) -> bool:
    read = m.dated_by(reading)
    if isinstance(source, m.ColumnDate):
        return source in read
    return any(isinstance(own, m.Selection) and m.same_records(source.table, own.table) for own in read)


def decision_day(cutting: Cutting, traced: pl.LazyFrame) -> Iterator[Finding]:
    """A covariate would be different if what is dated on the day of the decision came before it."""
    records, people = cutting.records, cutting.people
    zero = m.Happened(records.zero)
    tried = read_by_criteria(cutting.tables.program) if isinstance(records.zero, m.FirstEligible) else set()

    @cache
    def on_those_days(table: n.TableLine | None, before: tuple[m.Derived, ...], is_tried: bool) -> pl.LazyFrame:
        days = traced.select(PERSON, PERIOD, pl.col(_day_name(cutting, before)).alias("#key")).drop_nulls()
        if is_tried:
            days = pl.concat([days, _earlier_tries(cutting)])
        return (cutting.sorted(table).join(days, on="#key") if table else days).collect().lazy()

    found: dict[n.TableLine | None, list[tuple[str, pl.DataFrame]]] = {}
    for derived in sorted(_unordered(records), key=lambda derived: derived.span.start):
        for source in (source for source in m.dated_by(derived.reading) if not records.same_day(source)):
            if isinstance(source, m.ColumnDate):
                table, dates = None, people.select(ORIGIN + cutting.date(source)).collect().to_series()
                tied, makes_zero = pl.lit(dates).gather(PERSON) == KEY, pl.lit(source in m.dated_by(zero))
            else:
                table, makes_zero = source.table, cutting.any_of(records.own(source.table, zero))
                deciding = records.own(table, *(decision.reading for decision in records.precedes(derived)))
                tied = cutting.flag(source) & ~cutting.any_of(own for own in deciding if reveals(derived.reading, own))
            # A record that is itself the decision, or time zero, is no tie.
            days = on_those_days(table, derived.cut.before, derived.name in tried)
            days = days.filter(tied & ~(makes_zero & (PERIOD == 0)))
            rows = days.select(PERSON, KEY.alias("#day")).unique().join(people, on="#person").sort("#day").collect()
            if len(rows) and len(changed := _changed_by_its_day(cutting, derived, rows.lazy())):
                found.setdefault(table, []).append((derived.owner, changed))

    for table, changes in found.items():
        owners = list({owner: None for owner, _ in changes})
        what = f"a record of `{table.name.name}`" if table else "a date of the people's table"
        message = f"{what} on the day of a decision or of time zero would change {listing(owners)}, for {{who}}"
        hint = "add `same_day before` to this line if it was known by then, or else `same_day after`"
        counts = by_person(pl.concat(changed for _, changed in changes).lazy())
        span, concerns = table.name.span if table else records.data.span, partial(could_be_eligible, owners)
        yield Finding("same-day", "error", message, span, hint, counts, "warning", concerns)


def _earlier_tries(cutting: Cutting) -> pl.LazyFrame:
    """The days that were passed over for time zero, as first periods."""
    assert isinstance(cutting.records.zero, m.FirstEligible)
    days = cutting.selected(cutting.records.zero).unique().with_columns(person_of(KEY).alias("#person"))
    days = days.join(cutting.people, on="#person").filter(KEY < ORIGIN + ZERO)
    return days.select(PERSON, pl.lit(0, pl.Int16).alias("#period"), KEY)


def _changed_by_its_day(cutting: Cutting, derived: m.Derived, rows: pl.LazyFrame) -> pl.DataFrame:
    values = []
    for sees_its_day in (False, True):
        read = cutting.found(rows, derived, pl.col("#day") - ORIGIN, sees_its_day)
        values.append(read.rows.select(PERSON, read.value.alias("#value")).collect())
    is_text = values[0].schema["#value"] == pl.String
    without, with_it = (frame.select(_as_used(VALUE, derived, is_text)).to_series() for frame in values)
    return values[0].filter(without.ne_missing(with_it)).select(PERSON)


def passed_over(cutting: Cutting) -> Iterator[Finding]:
    """`next` passes over the day of time zero, on which someone may have left, or taken up a treatment."""
    records = cutting.records
    lines: list[tuple[str, m.Date, Span, bool]] = [
        (exit.name, exit.date, exit.span, exit.role == "event")
        for exit in records.exits
        if exit.role != "event" or is_death(exit)
    ]
    lines += [(d.owner, d.reading.date, d.span, False) for d in records.decisions if isinstance(d.reading, m.Happened)]
    for name, date, span, is_outcome in lines:
        for part in m.parts(date):
            if not (isinstance(part, m.FirstRecord) and part.after_zero):
                continue
            table = part.selection.table
            if table.same_day and not is_outcome:
                continue
            people = first_date(cutting.people, cutting.others_than_zero(part.selection), ZERO, "#passed")
            message = f"`{name}` would fall on the day of time zero for {{who}}, but `next` passes over that day"
            hint = f"add `same_day after` to the line for `{spelled(table.name.name)}` if those records count, "
            hint += "or else `same_day before`"
            hint = "nobody dies twice: write `first(…)`" if is_outcome else hint
            counts = by_person(people, pl.col("#passed") == ZERO)
            yield Finding("same-day", "error", message, span, hint, counts, "warning")


def outcomes_at_once(cutting: Cutting) -> Iterator[Finding]:
    """More outcomes on the day of time zero than a day's share may be the reason for those people's entry."""
    records, calendar = cutting.records, cutting.calendar
    for exit in (exit for exit in records.exits if exit.role == "event"):
        sources, date = m.dated_by(m.Happened(exit.date)), cutting.date(exit.date)
        if {records.same_day(source) for source in sources} == {"after"}:
            continue
        counts = by_person(cutting.people, date == ZERO)
        soon = date.is_between(ZERO, calendar.shift(ZERO, m.Length(days=30)), closed="right")
        daily = cutting.people.select(soon.sum()).collect().item() / 30
        message = f"the outcome `{exit.name}` is on the very day of time zero for {{who}}, and counts"
        if any(isinstance(source, m.Selection) for source in sources):
            hint = "if that record is the reason for their entry, write `next(…)` in place of `first(…)`; "
            hint += "if it came after, add `same_day after` to its `table` line"
        else:
            hint = "if it came after, add `same_day after` to the `data` line; "
            hint += "if not, add `same_day before`, and leave them out with `include when not happened(DATE)`"
        found = Finding("same-day", "error", message, exit.span, hint, counts, "warning")
        yield found if len(counts) > 2 + 4 * daily else found._replace(severity="note", if_few=None)

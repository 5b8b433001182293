"""What the dates say about the periods: ties with a decision, earlier treatment, and periods that are too long."""

from collections.abc import Iterator

import polars as pl

from ltdsl.compiler.dated import model as m
from ltdsl.diagnostics import Diagnostic, counted
from ltdsl.records.calendar import ROOM
from ltdsl.records.checks import Finding, by_person
from ltdsl.records.cutting import EXIT, PERIOD, ZERO, Cutting, is_state
from ltdsl.records.matching import PERSON
from ltdsl.records.readings import KEY, ORIGIN

_MOST_MISCOUNTED = 0.04  # of the outcomes: in simulations, an effect then shrinks by about a tenth


def traces(cutting: Cutting) -> list[pl.Expr]:
    """What these checks need of the cutting's rows."""
    records = cutting.records
    repeated = [one for one in records.decisions if not cutting.is_baseline(one)]
    outcome = pl.any_horizontal(False, *(cutting.leaves_by(one) for one in records.exits if one.role == "event"))
    changed = [
        (cutting.of(one, "changes") <= EXIT) & ((one.periods or len(cutting.times) + 1) > PERIOD + 1)
        for one in repeated
    ]
    day = pl.when(PERIOD == 0).then(ZERO).otherwise(cutting.taken_up(repeated))
    columns = [
        PERSON,
        (ORIGIN + day).alias("#decided"),
        outcome.alias("#outcome"),
        (outcome & pl.any_horizontal(False, *changed)).alias("#changed"),
    ]
    for number, one in enumerate(filter(is_state, records.decisions)):
        columns.append(((PERIOD == 0) & (cutting.of(one, "earliest") < ZERO)).alias(f"#prevalent {number}"))
    return columns


def prevalent_users(cutting: Cutting, traced: pl.LazyFrame) -> Iterator[Finding]:
    for number, one in enumerate(filter(is_state, cutting.records.decisions)):
        message = f"`{one.owner}` was taken up before time zero by {{who}}, so their baseline is measured after it"
        hint = "keep to new users with an `include` line, or adjust for the earlier treatment"
        earlier = by_person(traced, pl.col(f"#prevalent {number}"))
        yield Finding("prevalent-user", "warning", message, one.span, hint, earlier)


def same_day_ties(cutting: Cutting, traced: pl.LazyFrame) -> Iterator[Finding]:
    records = cutting.records
    days = traced.select(pl.col("#decided").alias("#key")).drop_nulls()
    # A record that is itself the decision, or time zero, is no tie.
    own = [one.selection for one in m.parts(records.zero) if isinstance(one, m.FirstRecord)]
    own += [selection for one in records.decisions for selection in m.selections(one.reading)]
    read = [selection for one in records.derived if one.cut.at == "opening" for selection in m.selections(one.reading)]
    for table in dict.fromkeys(one.table for one in read if not one.table.same_day):
        measured, decided = (
            pl.any_horizontal(False, *(cutting.flag(one) for one in dict.fromkeys(some) if one.table is table))
            for some in (read, own)
        )
        tied = cutting.sorted(table).filter(measured & ~decided).select(KEY).join(days, on="#key", how="semi")
        message = f"`{table.name.name}` has {{records}} on the day of a decision or time zero, of {{who}}"
        hint = "they count as later than it; if they were known when it was taken, add `same_day before` to this line"
        yield Finding("same-day", "note", message, table.name.span, hint, by_person(tied, pl.lit(True), KEY // ROOM))


def long_periods(records: m.Records, outcomes: pl.DataFrame, eligible: pl.Series) -> Iterator[Diagnostic]:
    """An outcome that follows a change of treatment within its period counts under the treatment before."""
    changed = outcomes.filter(eligible.gather(outcomes["#person"]))["#changed"].fill_null(False)
    if count := int(changed.sum()):
        share = count / len(changed)
        message = (
            f"{counted(count)} changed treatment and then had the outcome within one period: "
            f"{share:.1%} of the outcomes count under the treatment before"
        )
        if share > _MOST_MISCOUNTED:
            hint = "use a shorter period, and more of them: this share, and the bias, shrink with it"
            yield Diagnostic("long-period", message, records.clock.every.span, hint, "warning")
        else:
            yield Diagnostic("long-period", message, records.clock.every.span, "", "note")

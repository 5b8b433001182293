"""What the dates say about the periods: earlier treatment, and periods that are too long."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from ltdsl.compiler.dated import model as m
from ltdsl.compiler.findings import spelled
from ltdsl.data.binding import Placed
from ltdsl.diagnostics import Diagnostic, counted
from ltdsl.records.cutting import EXIT, PERIOD, ZERO, Cutting
from ltdsl.records.findings import Finding, by_person

_MOST_MISCOUNTED = 0.04  # of the outcomes: in simulations, an effect then shrinks by about a tenth


def traces(cutting: Cutting) -> dict[str, pl.Expr]:
    """What these checks need of the cutting's rows."""
    records = cutting.records
    outcome = pl.any_horizontal(False, *(cutting.leaves_by(exit) for exit in records.exits if exit.role == "event"))
    changed = [
        (cutting.of(decision, "changes") <= EXIT) & ((decision.periods or len(cutting.times) + 1) > PERIOD + 1)
        for decision in records.decisions
        if not cutting.is_baseline(decision)
    ]
    columns = {"#outcome": outcome, "#changed": outcome & pl.any_horizontal(False, *changed)}
    for number, decision in enumerate(records.decisions):
        columns[f"#prevalent {number}"] = (PERIOD == 0) & (cutting.of(decision, "earliest") < ZERO)
    return columns


def prevalent_users(cutting: Cutting, traced: pl.LazyFrame) -> Iterator[Finding]:
    records = cutting.records
    for number, decision in enumerate(records.decisions):
        if records.assumes(decision.owner, "prevalent"):
            continue
        message = f"`{decision.owner}` was taken up before time zero by {{who}}, so their baseline is measured after it"
        hint = f"keep to new users, with `include when not {_earlier_use(decision)}`; "
        hint += f"if earlier users are meant to be in the study, write `assume {spelled(decision.owner)} prevalent`"
        earlier = by_person(traced, pl.col(f"#prevalent {number}"))
        found = Finding("prevalent-user", "error", message, decision.span, hint, earlier, "warning")
        if not cutting.tables.program.timeline.openings:
            yield found if m.is_state(decision.reading) else found._replace(concerns=partial(_treated, decision.owner))
            continue
        yield found._replace(concerns=_in_first_period)
        message = f"`{decision.owner}` was already being taken, when they entered a trial, by {{who}}"
        everyone, concerns = by_person(traced, PERIOD == 0), partial(_treated_before_a_trial, decision.owner)
        yield Finding("prevalent-user", "error", message, decision.span, hint, everyone, "warning", concerns)


def _in_first_period(placed: Placed) -> pl.Series:
    return placed.entered[0] & (placed.program.timeline.openings[0].index == 0)


def _treated_before_a_trial(name: str, placed: Placed) -> pl.Series:
    program, treated = placed.program, placed.eligible & False
    for opening, entered in zip(program.timeline.openings, placed.entered, strict=True):
        if node := program.timeline.variables[name].latest(opening.index - 1):
            before = placed.series(program.values.cell(node)).cast(pl.Float64, strict=False)
            treated |= entered & (before != 0).fill_null(False)
    return treated


def _earlier_use(decision: m.Derived) -> str:
    if isinstance(decision.reading, m.Happened) and decision.written:
        date = decision.written.span.one_line
        return date if date.startswith("happened(") else f"happened({date})"
    return "any(… within 1 year)"


def _treated(name: str, placed: Placed) -> pl.Series:
    """An earlier record of a dose of 0 is no treatment."""
    program = placed.program
    first = placed.series(program.values.cell(program.timeline.variables[name].nodes[0]))
    return placed.eligible & (first.cast(pl.Float64, strict=False) != 0).fill_null(True)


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

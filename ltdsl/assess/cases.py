"""Pick the worst rows of an assessment, and name them in a concern."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from ltdsl.compiler.program import Fit, Program
from ltdsl.diagnostics import Diagnostic, Severity, Span, counted, listing
from ltdsl.results.record import HISTORY

FALSE_ALARMS = 0.01  # the chance that a test fires without cause
IMBALANCE = 0.1  # in standard deviations
MISFIT = 0.05  # a mean residual, as a share of the range of the predictions
Case = dict[str, Any]  # a row of a table


def beyond_chance(table: pl.DataFrame) -> pl.Expr:
    return pl.col("p_value") < FALSE_ALARMS / max(table.height, 1)


def worst_first(table: pl.DataFrame, holds: pl.Expr, badness: pl.Expr) -> list[Case]:
    return table.filter(holds).sort(badness.abs(), descending=True, nulls_last=True, maintain_order=True).to_dicts()


def where(program: Program, case: Case) -> str:
    """Only an estimate has a `reference`. Its time is a period's end, and a model's is the period."""
    timeline, time = program.timeline, case.get("time")
    if timeline.openings and time is not None:
        when = f" after {counted(round(time), 'period', 'periods')}"
        return when + (f" (subgroup {case['subgroup']})" if case["subgroup"] else "")
    when = "" if time is None else timeline.when([timeline.times.index(time)])
    if when and timeline.period and "reference" in case:
        when = f" {timeline.by} {timeline.horizon(case['time'])}"
    return when + (f" (subgroup {case['subgroup']})" if case["subgroup"] else "")


def also(cases: Sequence[Case], key: str = "regime", joiner: str = "under") -> str:
    others = [name for name in dict.fromkeys(case[key] for case in cases) if name != cases[0][key]]
    return f"; also {joiner} {listing(others, 3)}" if others else ""


def estimand(case: Case) -> str:
    if case["term"]:
        return f"the coefficient of `{case['term']}`"
    return f"`{case['regime']}` vs `{case['reference']}`" if case["reference"] else f"`{case['regime']}`"


def value(program: Program, case: Case, name: str) -> str:
    """One of an estimate's numbers, in the units of the report."""
    if program.timeline.outcome.kind != "binary" or case["term"]:
        return f"{case[name]:.3g}"
    return f"{100 * case[name]:.1f}{' points' if case['reference'] else '%'}"


def estimate_span(program: Program, case: Case) -> Span:
    return program.msms[0].statement.span if case["term"] else program.regimes[case["regime"]].span


def fit_of(program: Program, model: str) -> Fit:
    """A model is named by its response, as in `art`, `drug = none` or `dose > 20`."""
    fits = [*program.denominator_at.values(), *reversed(program.regressions)]
    return next(fit for fit in fits if f"{model} = ".startswith((f"{fit.variable.name} = ", f"{fit.variable.name} > ")))


def concern(code: str, message: str, span: Span | None, hint: str, severity: Severity = "warning") -> Diagnostic:
    return Diagnostic(code, message, span, hint, severity)


def of_regime(program: Program, cases: Sequence[Case], code: str, message: str, hint: str) -> Diagnostic:
    """`message` is about the first case, and may say `<under>` for its regime and time."""
    name, when = cases[0]["regime"], where(program, cases[0])
    if name in program.regimes:
        return concern(
            code, message.replace("<under>", f"under `{name}`{when}", 1) + also(cases), program.regimes[name].span, hint
        )
    under = f"in the MSM{when}" + f", among those with `{name}`," * (name != HISTORY)
    span = next(msm.statement.span for msm in program.msms if not msm.over)
    return concern(code, message.replace("<under>", under, 1) + also(cases, joiner="for"), span, hint)

"""Regimes' estimates and their contrasts, as rows; and what every estimand gives back."""

from collections.abc import Iterator, Mapping, Sequence
from math import nan
from typing import NamedTuple

import numpy as np

from ltdsl.compiler.program import Contrast, Program, Regime
from ltdsl.compiler.timeline import Node
from ltdsl.diagnostics import Diagnostic
from ltdsl.engine.context import Context
from ltdsl.engine.estimators.clever_covariate import clever_covariate_tmle
from ltdsl.engine.findings import Log, Note
from ltdsl.engine.inference.estimate import Estimate, Estimates
from ltdsl.engine.inference.rows import RATIOS, Row, bounds_of, label_of, row_of, sides_of, with_interval
from ltdsl.engine.nuisance.batches import Batch, Support, caution, support_of
from ltdsl.util.arrays import Floats

_MOST_CORRELATION = 0.5  # of two risks that rest on few events
_SCALES = {"difference": lambda mean: mean, "ratio": Estimate.log, "odds_ratio": Estimate.logit}
_CONTRASTS = {"rate": ("difference", "ratio"), "hazard": ("ratio",)}

Pair = tuple[Regime, Regime | None]  # a regime, and its reference if it has one


class Answer(NamedTuple):
    rows: dict[Row, Estimate | None]  # a ratio's estimate is its logarithm
    influence: dict[Row, Floats]  # the curves to show, by a row without its numbers
    findings: Log
    batches: Sequence[Batch] = ()  # the regimes whose followers and weights are to be shown
    effective_units: Mapping[Row, float] = {}  # the people or clusters that an MSM's term rests on
    trial_terms: Mapping[Regime, Floats] = {}  # in nested trials: each person-trial's part in the last horizon's mean


def pairs_at(contrasts: Sequence[Contrast], horizon: Node) -> list[Pair]:
    return list({(asked.regime, asked.reference): None for asked in contrasts if horizon in asked.horizons})


def compare(
    program: Program,
    label: Row,
    estimates: Mapping[Regime, Estimate],
    pairs: Sequence[Pair],
    support: Mapping[Regime, Support] | None = None,
    top: float | None = None,
) -> Iterator[tuple[Row, Estimate]]:
    """At one horizon: each regime's row, and then the contrasts. A measure other than the mean lies in 0..`top`."""
    has_ratios = label.measure == "mean" and program.timeline.outcome.kind == "binary"
    contrasts = _CONTRASTS.get(label.measure, ("difference", *RATIOS * has_ratios))
    means: dict[Row, Row] = {}

    def finished(row: Row, estimate: Estimate, parts: Mapping[Regime, Estimate]) -> tuple[Row, Estimate]:
        value, variance, own = estimate.value, estimate.variance, [part.variance for part in parts.values()]
        supports = [support[regime] for regime in parts] if support else []
        if top and not sum(own) > 1e-24:  # without an event by then, there is nothing to measure the uncertainty by
            variance = nan
        if label.measure in _CONTRASTS and not all(support.has_interval for support in supports):
            variance = nan
        elif len(supports) == 2:
            value, variance = _cautious(value, variance, own, supports, program.settings.variance == "robust")
        row = row._replace(caution=None if row.method == "gcomp" else caution(supports))
        bounds = (-top if row.reference else 0.0, top) if top else bounds_of(program, row)
        sides = sides_of(row, means, (0.0, top) if top else bounds_of(program, label))
        done = with_interval(row, value, variance, program.settings.level, bounds, estimate.df, sides)
        return means.setdefault(label_of(row), done), estimate

    for regime in dict.fromkeys(regime for pair in pairs for regime in pair if regime):
        yield finished(label._replace(regime=regime.name), estimates[regime], {regime: estimates[regime]})
    for regime, reference in ((regime, reference) for regime, reference in pairs if reference):
        for measure in contrasts:
            a, b = _SCALES[measure](estimates[regime]), _SCALES[measure](estimates[reference])
            name = measure if label.measure == "mean" else f"{label.measure}_{measure}"
            row = label._replace(measure=name, regime=regime.name, reference=reference.name)
            yield finished(row, a - b, {regime: a, reference: b})


def _cautious(
    value: float, variance: float, parts: Sequence[float], supports: Sequence[Support], is_robust: bool
) -> tuple[float, float]:
    """A contrast and its variance, given the `parts` of that variance that each regime would have alone."""
    if cancels := max(variance, value**2) < 1e-10 * sum(parts):
        value = variance = 0.0  # rounding must not pass for an effect
    have_parted = len({(support.followers, support.people, support.units) for support in supports}) > 1
    if is_robust and have_parted and (cancels or any(support.has_few_events for support in supports)):
        # A few events that both regimes share would cancel, and hide how little is known of the rest.
        variance = max(variance, sum(parts) - 2 * _MOST_CORRELATION * (parts[0] * parts[1]) ** 0.5)
    return value, variance


def mean_rows(
    context: Context, contrasts: Sequence[Contrast], batches: Sequence[Batch], method: str, means: Estimates
) -> Answer:
    """What the `estimate` lines ask for, from the means (horizons, regimes)."""
    support, horizons, answer = support_of(batches), batches[0].horizons, Answer({}, {}, [])
    time_of = context.program.timeline.time_of
    if context.program.timeline.outcome.role == "event":
        means, notes = levelled(context, batches, method, means, contrasts)
        answer.findings.extend(notes)
    shown = [(h, horizon) for h, horizon in enumerate(horizons) if pairs_at(contrasts, horizon)]
    for h, horizon in shown:
        label, theirs = Row(method, "mean", time=time_of(horizon)), {r: own[horizon] for r, own in support.items()}
        estimates = {regime: means[h, r] for r, regime in enumerate(support)}
        answer.rows.update(compare(context.program, label, estimates, pairs_at(contrasts, horizon), theirs))
    for r, regime in enumerate(support if means.influence is not None else ()):
        for h, horizon in ((h, horizon) for h, horizon in shown if np.isfinite(means.values[h, r])):
            answer.influence[Row(method, "mean", regime.name, time=time_of(horizon))] = means[h, r].influence
    return answer


def levelled(
    context: Context, batches: Sequence[Batch], method: str, risks: Estimates, contrasts: Sequence[Contrast] | None
) -> tuple[Estimates, list[Note]]:
    """With `curve = monotone`, the nearest risk curves that never fall: over the horizons asked for, or over all."""
    values, horizons, notes = risks.values.copy(), batches[0].horizons, []
    for regime, curve in zip(support_of(batches), values.T, strict=True):
        asked = (
            {node for own in contrasts or () if regime in own[:2] for node in own.horizons} if contrasts else horizons
        )
        points = [h for h, horizon in enumerate(horizons) if horizon in asked and np.isfinite(curve[h])]
        falls = np.flatnonzero(np.diff(before := curve[points]) < -1e-12)
        if len(falls) and context.settings.curve != "monotone":
            message = f"the {method} risk under `{regime.name}` is lower than before<when>, by chance"
            note = Diagnostic("curve-falls", message, regime.span, "`set curve = monotone` levels it", "note")
            notes.append(Note(note, [horizons[points[fall + 1]] for fall in falls]))
        elif len(falls):
            from scipy.optimize import isotonic_regression

            curve[points] = isotonic_regression(before).x
            if moved := [horizons[h] for h, was in zip(points, before, strict=True) if abs(curve[h] - was) > 1e-12]:
                message = f"the {method} risk under `{regime.name}` fell over time, and was levelled<when>"
                notes.append(Note(Diagnostic("curve-levelled", message, regime.span, severity="note"), moved))
    return Estimates(values, risks.influence, risks.df, risks.sample, risks.max_df), notes


def clever_covariate_rows(context: Context, contrasts: Sequence[Contrast], batches: Sequence[Batch]) -> Answer:
    """Each mean or difference that is asked for is targeted by itself."""
    answer = Answer({}, {}, [])
    for regime, reference, horizon in {(*own[:2], node): None for own in contrasts for node in own.horizons}:
        measure, time = "difference" if reference else "mean", context.program.timeline.time_of(horizon)
        row = Row("tmle", measure, regime.name, reference.name if reference else None, time=time)
        supports = [support_of(batches)[own][horizon] for own in (regime, reference) if own]
        if all(support.has_estimate for support in supports):
            estimate, *_, findings = clever_covariate_tmle(context, batches, regime, reference, horizon)
            answer.rows[row_of(context.program, row._replace(caution=caution(supports)), estimate)] = estimate
            answer.influence[label_of(row)] = estimate.influence
            answer.findings.extend(findings)
        else:
            answer.rows[row] = None
    return answer

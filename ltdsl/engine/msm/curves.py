"""The risk curves that a model of the hazard implies, standardised to everyone's baseline."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from ltdsl.compiler.interventions import Intervention, whole_intervention
from ltdsl.compiler.program import Msm, Regime
from ltdsl.compiler.timeline import Variable
from ltdsl.diagnostics import Diagnostic
from ltdsl.engine.context import Context
from ltdsl.engine.inference.rows import Row, bounds_of, compared, with_interval
from ltdsl.engine.inference.variance import covariance
from ltdsl.engine.interface import Block
from ltdsl.engine.msm.history import HistoryFit
from ltdsl.engine.msm.working import (
    AT_LIMIT,
    TOO_FEW,
    Estimated,
    Working,
    block,
    label_of_msm,
    treatment_labels,
    without_interval,
)
from ltdsl.learners.links import expit
from ltdsl.util.arrays import Floats, Rows

_AMPLE = 100


class _Curve(NamedTuple):
    risk: Floats  # (horizons,)
    influence: Floats  # (horizons, people)
    gradient: Floats  # (horizons, kept), in the coefficients of the outcome's hazard


def curve_rows(
    context: Context,
    msm: Msm,
    regimes: Sequence[Regime],
    fits: Mapping[Variable, HistoryFit],
    coefficients: Sequence[Estimated],
) -> Iterator[Estimated]:
    """`fits` holds the hazard of the outcome and of each competing event."""
    program, timeline = context.program, context.program.timeline
    curves = {regime: _curve(context, msm, fits, regime) for regime in regimes}
    asked = dict.fromkeys((contrast.regime, contrast.reference) for contrast in program.contrasts)
    pairs = [
        (regime, reference) for regime, reference in asked if regime in curves and reference and reference in curves
    ]
    if not pairs and len(curves) == 2:
        pairs = [(regimes[0], regimes[1])]
    # Where every coefficient rests on many people, it saves time to give all the risks the least of theirs.
    least_df = min((found.row.df or inf for found in coefficients), default=inf)
    fewest = min(least_df, *(found.units or inf for found in coefficients))
    ample = np.full(len(timeline.outcome.nodes), inf), np.full(len(timeline.outcome.nodes), least_df)
    support = {
        regime: ample if fewest > _AMPLE else fits[timeline.outcome].support(context, curve.gradient)
        for regime, curve in curves.items()
    }

    def finished(row: Row, estimate: float, influence: Floats, h: int, *sides: Regime) -> Estimated:
        variance, df = covariance(influence[None], context.sample).item(), min(support[side][1][h] for side in sides)
        row = with_interval(row, estimate, variance, program.settings.level, bounds_of(program, row), df)
        if row.se is not None and (few := [side for side in sides if support[side][0][h] <= TOO_FEW]):
            row = without_interval(context, msm, row, few[0].name, [timeline.outcome.nodes[h]])
        return Estimated(row, influence)

    for h, horizon in enumerate(timeline.outcome.nodes):
        blank = Row("msm", "mean", term=label_of_msm(context, msm), time=timeline.time_of(horizon))
        for regime, curve in curves.items():
            yield finished(blank._replace(regime=regime.name), curve.risk[h], curve.influence[h], h, regime)
        for regime, reference in pairs:
            a, b = curves[regime], curves[reference]
            for measure in ("difference", "ratio", "odds_ratio"):
                estimate, slope_a, slope_b = compared(measure, a.risk[h], b.risk[h])
                row = blank._replace(measure=measure, regime=regime.name, reference=reference.name)
                yield finished(row, estimate, slope_a * a.influence[h] + slope_b * b.influence[h], h, regime, reference)


def _curve(context: Context, msm: Msm, fits: Mapping[Variable, HistoryFit], regime: Regime) -> _Curve:
    """Each person's risk, time by time, carrying along its slope in all the coefficients."""
    program, sample, outcome = context.program, context.sample, context.program.timeline.outcome
    mass = np.ones(sample.rows) if sample.fit_weights is None else sample.fit_weights
    people: Rows = slice(0, sample.rows) if mass.all() else np.flatnonzero(mass)
    intervention, shares = whole_intervention(program, regime), mass[people] / mass.sum()
    ends = np.cumsum([len(fit.model.kept) for fit in fits.values()])
    coefficients = np.concatenate([fit.influence for fit in fits.values()])
    free, risk = np.ones(len(shares)), np.zeros(len(shares))
    log_free_slope, risk_slope = np.zeros((ends[-1], len(shares))), np.zeros(ends[-1])
    times, first = len(outcome.nodes), len(fits[outcome].model.kept)
    curve = _Curve(np.full(times, np.nan), np.full((times, sample.rows), np.nan), np.zeros((times, first)))
    for h, horizon in enumerate(outcome.nodes):
        if not sample.followed[horizon.position]:  # the model has seen nobody from here on
            break
        for response, end in sorted(zip(fits, ends, strict=True), key=lambda pair: pair[0].nodes[0]):
            model, node = fits[response].model, response.nodes[h]
            if node > outcome.nodes[-1] or not sample.followed[node.position]:  # no outcome comes after it
                continue
            if (x := _columns(context, msm, model, block(msm, response, None, horizon, people), intervention)) is None:
                message = f"the MSM has not seen the treatment that `{regime.name}` gives, so its curve stops<when>"
                hint = "nobody's history tells its effect from that of the other terms: use fewer, or merge levels"
                note = Diagnostic("aliased-decision", message, msm.statement.span, hint, "warning")
                context.notes.add(note, [horizon])
                return curve
            hazard, own = expit(model.beta @ x), slice(end - len(x), end)
            if response is outcome:
                risk += (struck := free * hazard)
                risk_slope += log_free_slope @ (struck * shares)
                risk_slope[own] += x @ (struck * (1 - hazard) * shares)
            free *= 1 - hazard
            log_free_slope[own] -= x * hazard
        curve.risk[h], curve.influence[h] = risk @ shares, risk_slope @ coefficients
        curve.gradient[h] = risk_slope[:first]
        curve.influence[h, people] += (risk - curve.risk[h]) * (1 if sample.weight is None else sample.weight[people])
        if fits[outcome].model.is_separated and min(curve.risk[h], 1 - curve.risk[h]) < AT_LIMIT:
            curve.risk[h], curve.influence[h] = round(curve.risk[h]), np.nan
    return curve


def _columns(context: Context, msm: Msm, model: Working, rows: Block, intervention: Intervention) -> Floats | None:
    """(kept, people); None where the prediction for the regime's treatment would be arbitrary."""
    x, unseen = model.design.at(rows, intervention)
    if not model.basis.spans(x) or (unseen and unseen & treatment_labels(context.program, msm)):
        return None
    if unseen:
        message = "the MSM predicts for a level of <names> that is not among its rows, as for the first level"
        note = Diagnostic("unseen-level", message, msm.statement.span, "merge rare levels", "warning")
        context.notes.add(note, names=sorted(unseen))
    return model.basis.mixing @ x

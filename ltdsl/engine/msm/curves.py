"""The risk curves that a model of the hazard implies, standardised to everyone's baseline."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ltdsl.compiler.interventions import Intervention, whole_intervention
from ltdsl.compiler.program import Msm, Regime
from ltdsl.compiler.timeline import Variable
from ltdsl.diagnostics import Diagnostic
from ltdsl.engine.context import Context
from ltdsl.engine.inference.rows import RATIOS, Row, bounds_of, compared, with_interval
from ltdsl.engine.inference.variance import covariance
from ltdsl.engine.interface import Block
from ltdsl.engine.msm.history import HistoryFit
from ltdsl.engine.msm.working import AT_LIMIT, Working, block, label_of_msm, treatment_labels
from ltdsl.learners.links import expit
from ltdsl.util.arrays import Floats, Rows


class _Curve(NamedTuple):
    risk: Floats  # (horizons,)
    influence: Floats  # (horizons, people)


def curve_rows(
    context: Context, msm: Msm, regimes: Sequence[Regime], fits: Mapping[Variable, HistoryFit]
) -> Iterator[tuple[Row, Floats]]:
    """`fits` holds the hazard of the outcome and of each competing event."""
    program, timeline = context.program, context.program.timeline
    curves = {regime: _curve(context, msm, fits, regime) for regime in regimes}
    freedom = min(fit.freedom.min() for fit in fits.values())
    pairs = list(
        {(one.regime, one.reference): None for one in program.contrasts if {one.regime, one.reference} <= set(curves)}
    )
    if not pairs and len(curves) == 2:
        pairs = [(regimes[0], regimes[1])]

    def finished(row: Row, estimate: float, curve: Floats) -> tuple[Row, Floats]:
        variance = covariance(curve[None], context.sample).item()
        return with_interval(row, estimate, variance, program.settings.level, bounds_of(program, row), freedom), curve

    for h, horizon in enumerate(timeline.outcome.nodes):
        blank = Row("msm", "mean", term=label_of_msm(context, msm), time=timeline.time_of(horizon))
        for regime, (risk, influence) in curves.items():
            yield finished(blank._replace(regime=regime.name), risk[h], influence[h])
        for regime, reference in pairs:
            assert reference
            a, b = curves[regime], curves[reference]
            for measure in ("difference", *RATIOS):
                estimate, slope_a, slope_b = compared(measure, a.risk[h], b.risk[h])
                row = blank._replace(measure=measure, regime=regime.name, reference=reference.name)
                yield finished(row, estimate, slope_a * a.influence[h] + slope_b * b.influence[h])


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
    curve = _Curve(np.full(len(outcome.nodes), np.nan), np.full((len(outcome.nodes), sample.rows), np.nan))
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
        curve.influence[h, people] += (risk - curve.risk[h]) * (1 if sample.weight is None else sample.weight[people])
        if fits[outcome].model.is_separated and min(curve.risk[h], 1 - curve.risk[h]) < AT_LIMIT:
            curve.risk[h], curve.influence[h] = round(curve.risk[h]), np.nan
    return curve


def _columns(context: Context, msm: Msm, model: Working, rows: Block, intervention: Intervention) -> Floats | None:
    """(kept, people); None where the prediction for the regime's treatment would be arbitrary."""
    x, unseen = model.design.at(rows, intervention)
    if not model.can_predict(x) or (unseen and unseen & treatment_labels(context.program, msm)):
        return None
    if unseen:
        message = "the MSM predicts for a level of <names> that is not among its rows, as for the first level"
        note = Diagnostic("unseen-level", message, msm.statement.span, "merge rare levels", "warning")
        context.notes.add(note, names=sorted(unseen))
    return x[model.kept]

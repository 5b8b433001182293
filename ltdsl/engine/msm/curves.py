"""The risk curves that a model of the hazard implies, standardised to everyone's baseline."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ltdsl.arrays import Floats
from ltdsl.compiler.program import Msm, Regime
from ltdsl.compiler.timeline import Variable
from ltdsl.compiler.worlds import whole_world
from ltdsl.diagnostics import Diagnostic
from ltdsl.engine.context import Context
from ltdsl.engine.contrasts import RATIOS, Row, bounds_of, compared, with_interval
from ltdsl.engine.msm.history import HistoryFit
from ltdsl.engine.msm.working import block, label_of_msm
from ltdsl.engine.variance import covariance
from ltdsl.learners.links import expit

_AT_LIMIT = 1e-6  # a separated fit's risk this near 0 or 1 stands for that limit, and has no interval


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
    world, everyone = whole_world(program, regime), slice(0, sample.rows)
    ends = np.cumsum([len(fit.model.kept) for fit in fits.values()])
    coefficients = np.concatenate([fit.influence for fit in fits.values()])
    free, risk = np.ones(sample.rows), np.zeros(sample.rows)
    log_free_slope, risk_slope = np.zeros((ends[-1], sample.rows)), np.zeros(ends[-1])
    curve = _Curve(np.full(len(outcome.nodes), np.nan), np.full((len(outcome.nodes), sample.rows), np.nan))
    for h, horizon in enumerate(outcome.nodes):
        if not sample.followed[horizon.position]:  # the model has seen nobody from here on
            break
        for response, end in sorted(zip(fits, ends, strict=True), key=lambda pair: pair[0].nodes[0]):
            model, node = fits[response].model, response.nodes[h]
            if node > outcome.nodes[-1] or not sample.followed[node.position]:  # no outcome comes after it
                continue
            x = model.design.at(block(msm, response, None, horizon, everyone), world)
            if not model.can_predict(x if sample.fit_weights is None else x[:, sample.fit_weights > 0]):
                message = (
                    f"the MSM cannot tell the effect of a term that `{regime.name}` changes, so its curve stops<when>"
                )
                hint = "nobody's history separates that term from the others: remove it"
                context.notes.add(
                    Diagnostic("aliased-decision", message, msm.statement.span, hint, "warning"), [horizon]
                )
                return curve
            x = x[model.kept]
            hazard, own = expit(model.beta @ x), slice(end - len(x), end)
            if response is outcome:
                risk += (struck := free * hazard)
                risk_slope += sample.mean(log_free_slope * struck)
                risk_slope[own] += sample.mean(x * (struck * (1 - hazard)))
            free *= 1 - hazard
            log_free_slope[own] -= x * hazard
        curve.risk[h] = sample.mean(risk)
        curve.influence[h] = (risk - curve.risk[h]) * (1 if sample.weight is None else sample.weight)
        curve.influence[h] += risk_slope @ coefficients
        if not fits[outcome].model.is_finite and min(curve.risk[h], 1 - curve.risk[h]) < _AT_LIMIT:
            curve.risk[h], curve.influence[h] = round(curve.risk[h]), np.nan
    return curve

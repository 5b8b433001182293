"""One method's mean under every regime at every horizon, with its influence curves."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ltdsl.compiler.program import Regime
from ltdsl.diagnostics import Diagnostic
from ltdsl.engine.estimators.backward import BackwardPass, Batch
from ltdsl.engine.estimators.ipw import IPW_PRIOR_FREEDOM, ipw, ipw_moments
from ltdsl.engine.inference.robust import PRIOR_FREEDOM, most_freedom, steady
from ltdsl.engine.inference.rows import rising
from ltdsl.engine.inference.variance import Means, check_mean_zero
from ltdsl.engine.outcomes import scale_of
from ltdsl.engine.predictions import Targeting
from ltdsl.engine.step_watcher import StepWatcher
from ltdsl.util.arrays import Floats
from ltdsl.util.threads import parallel_map

if TYPE_CHECKING:
    from ltdsl.engine.analysis import Analysis


def estimate_means(analysis: Analysis, method: str) -> Means:
    outcome = analysis.context.program.timeline.outcome
    parts = [means_of_batch(analysis, batch, method)[0] for batch in analysis.batches]
    values = np.concatenate([part.values for part in parts], axis=1)
    freedom = np.concatenate([part.freedom for part in parts], axis=1)
    if outcome.kind == "binary":
        values[values < 1e-12] = 0  # what is left of a certain prediction
        values[values > 1 - 1e-12] = 1
    scale, influence = scale_of(outcome), None
    values = scale.low + scale.width * values
    if curves := [part.influence for part in parts if part.influence is not None]:
        influence = curves[0] if len(curves) == 1 else np.concatenate(curves, axis=1)
        if scale.width != 1:
            influence *= scale.width

    for r, regime in enumerate(analysis.regimes):
        for h, behind in enumerate(analysis.support[regime]):
            if not behind.has_estimate:
                values[h, r] = np.nan
            if not behind.has_interval or influence is None:
                freedom[h, r] = np.nan
        if outcome.role == "event":
            _make_rising(analysis, method, regime, values[:, r])
    return Means(values, influence, freedom, parts[0].ceiling)


def has_untargeted_terms(batch: Batch, method: str) -> bool:
    """Whether some terms of the influence curve join the estimate, instead of being solved for."""
    return method == "sdr" or (method == "tmle" and any(x.odds for r in batch.regimes for x in r.stochastic.values()))


def means_of_batch(
    analysis: Analysis, batch: Batch, method: str, joint: Targeting | None = None
) -> tuple[Means, Floats | None]:
    """On the scale on which the outcome is modelled; with `joint` targeting, everyone's last Q* too."""
    context, sample = analysis.context, analysis.context.sample
    is_robust = context.program.settings.variance == "robust" and method != "gcomp"
    watcher = StepWatcher(context, batch) if is_robust and method != "ipw" else None
    if method == "ipw":
        values, influence, plug_in = ipw(context, batch)
    else:
        values, influence, plug_in = BackwardPass(context, batch, method, [watcher] if watcher else [], joint).run()
    freedom = np.full(values.shape, np.inf)
    predicted = plug_in + values[..., None] if joint and plug_in is not None else None
    if influence is None:
        return Means(values, None, freedom), predicted
    # Rescaling leaves a mean of zero only in terms that were targeted.
    if not (joint or (watcher and has_untargeted_terms(batch, method))):
        check_mean_zero(influence, sample)
    if not is_robust:
        return Means(values, influence, freedom), predicted

    # Without an outcome model, only a risk has a variance that its mean implies.
    borrows = method != "ipw" or context.program.timeline.outcome.kind == "binary"
    prior = IPW_PRIOR_FREEDOM if method == "ipw" else PRIOR_FREEDOM

    def rescale(r: int) -> None:
        regime = batch.regimes[r]
        moments = watcher.moments[regime] if watcher else ipw_moments(context, batch, r, values[:, r])
        leanings = [behind.leaning for behind in analysis.support[regime]]
        own = None if plug_in is None else plug_in[:, r]
        freedom[:, r] = steady(influence[:, r], own, moments, leanings, sample, prior, borrows)

    parallel_map(rescale, range(len(batch.regimes)), worthwhile=influence.size > 100_000)
    ceiling = most_freedom(sample)
    return Means(values, influence, np.minimum(freedom, ceiling), ceiling), predicted


def _make_rising(analysis: Analysis, method: str, regime: Regime, curve: Floats) -> None:
    asked = {h for one in analysis.contrasts if regime in (one.regime, one.reference) for h in one.horizons}
    points = [h for h, horizon in enumerate(analysis.horizons) if horizon in asked and np.isfinite(curve[h])]
    projected = rising(curve[points])
    if moved := [
        analysis.horizons[h] for h, value in zip(points, projected, strict=True) if abs(value - curve[h]) > 1e-12
    ]:
        message = f"the {method} risk under `{regime.name}` fell over time, and was levelled<when>"
        analysis.context.notes.add(Diagnostic("curve-levelled", message, regime.span, severity="note"), moved)
    curve[points] = projected

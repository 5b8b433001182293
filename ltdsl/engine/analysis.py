"""Run a study's estimators on one cohort."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ltdsl.arrays import Floats
from ltdsl.compiler.program import Contrast, Regime
from ltdsl.compiler.timeline import Node
from ltdsl.diagnostics import Diagnostic
from ltdsl.engine.backward import BackwardPass, Batch
from ltdsl.engine.context import Context
from ltdsl.engine.contrasts import Row, comparisons, rising, with_interval
from ltdsl.engine.covariate import clever_covariate_tmle
from ltdsl.engine.denominators import Probabilities, fit_denominators
from ltdsl.engine.ipw import ipw
from ltdsl.engine.outcomes import outcomes, scale_of
from ltdsl.engine.support import Support, support
from ltdsl.engine.variance import check_mean_zero, covariance
from ltdsl.engine.weights import Weights, follow_all, nodes_to_fit


@dataclass
class Analysis:
    context: Context
    contrasts: Sequence[Contrast]
    regimes: list[Regime]
    horizons: list[Node]
    probabilities: Probabilities
    weights: dict[Regime, Weights]
    batches: list[Batch]
    support: dict[Regime, list[Support]]  # at each horizon
    rows: list[Row] = field(default_factory=list)
    influence: dict[Row, Floats] = field(default_factory=dict)  # by a row without its numbers: (people,)


def analyse(context: Context, contrasts: Sequence[Contrast], probabilities: Probabilities | None = None) -> Analysis:
    """Given `probabilities`, it fits no denominator."""
    analysis = _prepare(context, contrasts, probabilities)
    settings = context.program.settings
    for method in settings.methods:
        if method == "tmle" and settings.targeting == "covariate":
            analysis.rows += _clever_covariate_rows(analysis)
        else:
            analysis.rows += _rows(analysis, method, *_estimate(analysis, method))
    return analysis


def _prepare(context: Context, contrasts: Sequence[Contrast], probabilities: Probabilities | None) -> Analysis:
    """Fit the denominators, and follow each regime."""
    program = context.program
    regimes = list({regime: None for one in contrasts for regime in (one.regime, one.reference) if regime})
    horizons = sorted({horizon for contrast in contrasts for horizon in contrast.horizons})
    steps = {r: tuple(step for step in program.steps[r] if step.start < horizons[-1].position) for r in regimes}
    needed = {node for regime in regimes for node in nodes_to_fit(program, regime, steps[regime])}
    if probabilities is None:
        probabilities = fit_denominators(context, program.denominators, needed)
    weights = follow_all(context, steps, probabilities)

    y = outcomes(context, horizons)
    groups = [[regime for regime in regimes if steps[regime] == cut] for cut in dict.fromkeys(steps.values())]
    batches = [Batch(group, [weights[regime] for regime in group], horizons, y, probabilities) for group in groups]
    behind = {regime: support(context, regime, weights[regime], horizons, y) for regime in regimes}
    in_batches = [regime for group in groups for regime in group]
    return Analysis(context, contrasts, in_batches, horizons, probabilities, weights, batches, behind)


def _estimate(analysis: Analysis, method: str) -> tuple[Floats, Floats]:
    """The means (horizons, regimes) and their covariances, on the outcome's scale; NaN where there is none."""
    context, timeline = analysis.context, analysis.context.program.timeline
    parts = [ipw(context, b) if method == "ipw" else BackwardPass(context, b, method).run() for b in analysis.batches]
    scale = scale_of(timeline.outcome)
    means = np.concatenate([part.values for part in parts], axis=1)
    if timeline.outcome.kind == "binary":
        means[means < 1e-12] = 0  # what is left of a certain prediction
        means[means > 1 - 1e-12] = 1
    means = scale.low + scale.width * means
    covariances = np.full((*means.shape, means.shape[1]), np.nan)
    if curves := [part.influence for part in parts if part.influence is not None]:
        influence = curves[0] if len(curves) == 1 else np.concatenate(curves, axis=1)
        check_mean_zero(influence, context.sample)
        if scale.width != 1:
            influence *= scale.width
        covariances = np.array([covariance(at_horizon, context.sample) for at_horizon in influence])

    for r, regime in enumerate(analysis.regimes):
        for h, behind in enumerate(analysis.support[regime]):
            if not behind.has_estimate:
                means[h, r] = np.nan
            elif curves:
                key = Row(method, "mean", regime.name, time=timeline.time_of(analysis.horizons[h]))
                analysis.influence[key] = influence[h, r]
            if not behind.has_interval:
                covariances[h, r, r] = np.nan
        if timeline.outcome.role == "event":
            _make_rising(analysis, method, regime, means[:, r])
    return means, covariances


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


def _rows(analysis: Analysis, method: str, means: Floats, covariances: Floats) -> list[Row]:
    program = analysis.context.program
    outcome, level = program.timeline.outcome, program.settings.level
    bounds = (0.0, 1.0) if outcome.kind == "binary" else outcome.bounds
    rows: dict[Row, None] = {}
    for h, horizon in enumerate(analysis.horizons):
        asked = [contrast for contrast in analysis.contrasts if horizon in contrast.horizons]
        blank = Row(method, "mean", time=program.timeline.time_of(horizon))
        for regime in {regime: None for one in asked for regime in (one.regime, one.reference) if regime}:
            r = analysis.regimes.index(regime)
            rows[
                with_interval(blank._replace(regime=regime.name), means[h, r], covariances[h, r, r], level, bounds)
            ] = None
        for regime, reference in ((one.regime, one.reference) for one in asked if one.reference):
            pair = [analysis.regimes.index(regime), analysis.regimes.index(reference)]
            row = blank._replace(regime=regime.name, reference=reference.name)
            rows |= dict.fromkeys(
                comparisons(row, means[h, pair], covariances[h][np.ix_(pair, pair)], level, outcome.kind == "binary")
            )
    return list(rows)


def _clever_covariate_rows(analysis: Analysis) -> Iterator[Row]:
    context, program = analysis.context, analysis.context.program
    scale = scale_of(program.timeline.outcome)
    for regime, reference, horizon in {
        (c.regime, c.reference, h): None for c in analysis.contrasts for h in c.horizons
    }:
        signs = {regime: 1} | ({reference: -1} if reference else {})
        measure = "difference" if reference else "mean"
        row = Row(
            "tmle", measure, regime.name, reference.name if reference else None, time=program.timeline.time_of(horizon)
        )
        behind = [analysis.support[one][analysis.horizons.index(horizon)] for one in signs]
        if not all(one.has_estimate for one in behind):
            yield row
            continue
        estimate, influence = clever_covariate_tmle(context, analysis.weights, signs, horizon)
        check_mean_zero(influence, context.sample)
        analysis.influence[row] = influence = influence * scale.width
        variance = covariance(influence[None], context.sample).item() if all(b.has_interval for b in behind) else np.nan
        yield with_interval(
            row, scale.low * sum(signs.values()) + scale.width * estimate, variance, program.settings.level
        )

"""Run a study's estimators on one cohort."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ltdsl.compiler.program import Contrast, Regime
from ltdsl.compiler.timeline import Node
from ltdsl.engine.context import Context
from ltdsl.engine.estimands.means import estimate_means
from ltdsl.engine.estimators.backward import Batch
from ltdsl.engine.inference.rows import Row
from ltdsl.engine.inference.support import Support, support
from ltdsl.engine.inference.variance import Means
from ltdsl.engine.msm.weights import HistoryWeights
from ltdsl.engine.nuisance.denominators import Probabilities, fit_denominators
from ltdsl.engine.nuisance.weights import Weights, follow_all, nodes_to_fit
from ltdsl.engine.outcomes import outcomes
from ltdsl.engine.rows import clever_covariate_rows, mean_rows
from ltdsl.util.arrays import Floats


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
    means: dict[str, Means] = field(default_factory=dict)  # by method
    slopes: dict[Row, dict[tuple[int, int], float]] = field(default_factory=dict)  # of a row, in those means
    history: HistoryWeights | None = None  # of the first MSM of the observed history
    effective_units: dict[Row, float] = field(default_factory=dict)  # people or clusters behind an MSM's term


def analyse(context: Context, contrasts: Sequence[Contrast], probabilities: Probabilities | None = None) -> Analysis:
    """It fits no denominator whose `probabilities` are given."""
    analysis = prepare(context, contrasts, probabilities)
    settings = context.program.settings
    for method in settings.methods:
        if method == "tmle" and settings.targeting == "covariate":
            analysis.rows += clever_covariate_rows(analysis)
        else:
            analysis.means[method] = estimate_means(analysis, method)
            analysis.rows += mean_rows(analysis, method)
            _keep_curves(analysis, method)
    return analysis


def _keep_curves(analysis: Analysis, method: str) -> None:
    means, timeline = analysis.means[method], analysis.context.program.timeline
    if means.influence is not None:
        for r, h in np.argwhere(np.isfinite(means.values.T)).tolist():
            label = Row(method, "mean", analysis.regimes[r].name, time=timeline.time_of(analysis.horizons[h]))
            analysis.influence[label] = means.influence[h, r]


def prepare(context: Context, contrasts: Sequence[Contrast], probabilities: Probabilities | None) -> Analysis:
    """Fit the denominators that are not given, and follow each regime."""
    program = context.program
    regimes = list({regime: None for one in contrasts for regime in (one.regime, one.reference) if regime})
    horizons = sorted({horizon for contrast in contrasts for horizon in contrast.horizons})
    steps = {r: tuple(step for step in program.steps[r] if step.start < horizons[-1].position) for r in regimes}
    needed = {node for regime in regimes for node in nodes_to_fit(program, regime, steps[regime])}
    probabilities = {} if probabilities is None else probabilities
    probabilities |= fit_denominators(context, program.denominators, needed - set(probabilities))
    weights = follow_all(context, steps, probabilities)

    y = outcomes(context, horizons)
    groups = [[regime for regime in regimes if steps[regime] == cut] for cut in dict.fromkeys(steps.values())]
    batches = [Batch(group, [weights[regime] for regime in group], horizons, y, probabilities) for group in groups]
    behind = {regime: support(context, regime, weights[regime], horizons, y) for regime in regimes}
    in_batches = [regime for group in groups for regime in group]
    return Analysis(context, contrasts, in_batches, horizons, probabilities, weights, batches, behind)

"""A weighted model of the observed treatment history (Robins, Hernán and Brumback, Epidemiology 2000)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ltdsl.compiler.timeline import Node, Variable
from ltdsl.engine.context import Context
from ltdsl.engine.estimands.msm.weights import HistoryWeights
from ltdsl.engine.estimands.msm.working import Working, block, effective_units, fit_working
from ltdsl.engine.estimators.orthonormal import unidentified
from ltdsl.util.arrays import Flags, Floats, Numbers


class HistoryFit(NamedTuple):
    model: Working
    influence: Floats  # (kept, people)
    weights: list[Floats]  # at each time, those of the first so many people, with their sampling weights
    unidentified: set[int]  # the columns whose coefficient a bootstrap replicate cannot give

    def support(self, context: Context, gradients: Floats) -> tuple[Floats, Floats]:
        """For combinations of the coefficients: the units that each rests on, and its degrees of freedom."""
        sample, units = context.sample, np.full(len(gradients), np.inf)
        if not context.resampled:
            units = effective_units(self.model, gradients, [np.sign(weight) for weight in self.weights], sample)
        if context.settings.variance != "robust":
            return units, np.full(len(gradients), np.inf)
        return units, (effective_units(self.model, gradients, self.weights, sample) - 1).clip(1, sample.max_df)


def fit_history(context: Context, weights: HistoryWeights, response: Variable) -> HistoryFit | None:
    """Of the outcome, or of a competing event's hazard on the same terms. None where nobody is left."""
    msm, sample, followed = weights.msm, context.sample, context.sample.followed
    horizons = context.program.timeline.outcome.nodes
    nodes = [node for node in response.nodes if node <= horizons[-1]]  # follow-up ends with the last outcome
    counted = _counted(context, nodes)
    if msm.hazard:
        sizes = [followed[node.position] for node in nodes]
        ys: list[Numbers] = [
            np.arange(size) >= followed[node.position + 1] for node, size in zip(nodes, sizes, strict=True)
        ]
    else:
        # Whoever had an event stays in; people are ordered by their exit, so they come among the censored.
        sizes = [int(np.flatnonzero(flags).max(initial=-1)) + 1 for flags in counted]
        ys = [y[:size] for y, size in zip(context.outcomes(response, nodes), sizes, strict=True)]
    own = np.concatenate([weights.before[node][:size] for node, size in zip(nodes, sizes, strict=True)])
    if not own.any():
        return None

    def stacked(values: Floats | None) -> Floats | float:
        return 1.0 if values is None else np.concatenate([values[:size] for size in sizes])

    blocks = [
        block(msm, response, None, horizon, slice(0, size))
        for horizon, size in zip(horizons, sizes, strict=False)
        if size
    ]
    load, y = own * stacked(sample.fit_weights), np.concatenate(ys).astype(float)
    rows = np.concatenate([flags[:size] for flags, size in zip(counted, sizes, strict=True)])
    design = context.study.design(blocks, None if rows.all() else np.flatnonzero(rows))
    model = fit_working(design, y, load, context.family.link)

    # The sandwich, which takes the weights as known. A person's rows add up, and so do a cluster's people.
    own = own * stacked(sample.weight)
    pull = model.bread @ model.z * own  # of one person's residual on the coefficients
    influence = sample.people * _by_person(pull * (y - model.mean), sizes, sample.rows)
    if context.settings.variance == "robust":
        leverage = _by_person(np.einsum("ki,ki->i", pull, model.z)[None] * model.slope, sizes, sample.rows)
        influence /= np.sqrt(1 - leverage.clip(max=0.9))
    return HistoryFit(model, influence, np.split(own, np.cumsum(sizes)[:-1]), unidentified(design, rows, load > 0))


def _counted(context: Context, nodes: Sequence[Node]) -> list[Flags]:
    """(people,) at each node: who has a weight in the study itself, and has not been censored."""
    sample = context.study.sample
    lost_at = np.full(sample.rows, np.inf)
    for node in context.program.timeline.where("censor"):
        lost_at[sample.leaving(node)] = node.position
    lost_at[sample.mass == 0] = -1
    return [lost_at > node.position for node in nodes]


def _by_person(terms: Floats, sizes: Sequence[int], people: int) -> Floats:
    """Sum (curves, rows) over stacked blocks, each of which holds the first so many people."""
    total, start = np.zeros((len(terms), people)), 0
    for size in sizes:
        total[:, :size] += terms[:, start : start + size]
        start += size
    return total

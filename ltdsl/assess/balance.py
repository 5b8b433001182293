"""How well the weights make those who follow a regime, or take a decision, stand for everyone who could."""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

import numpy as np

from ltdsl.assess.covariates import Covariate, standardised
from ltdsl.assess.evidence import Evidence
from ltdsl.assess.groups import between_clusters, head_count, p_value
from ltdsl.assess.probabilities import chance_above, dose_cut, free, level_name
from ltdsl.compiler.msms import weighted_nodes
from ltdsl.compiler.program import Step
from ltdsl.compiler.timeline import Node
from ltdsl.engine.msm.weights import HistoryWeights, running_products
from ltdsl.engine.nuisance.denominators import levels, observed, of_each_level
from ltdsl.util.arrays import Floats, Numbers, Rows, count


class Balance(NamedTuple):
    regime: str  # or, in an MSM of the observed history, the decision that they took
    time: float | None
    step: str
    covariate: str
    followers: int
    before: float  # the followers' mean less that of those they stand for, in standard deviations
    after: float
    se: float  # of `after`, by chance alone
    p_value: float


def balance(evidence: Evidence) -> Iterator[Balance]:
    yield from _of_regimes(evidence)
    if evidence.analysis.history:
        yield from _of_history(evidence, evidence.analysis.history)


def _of_regimes(evidence: Evidence) -> Iterator[Balance]:
    """Followers must stand for everyone in what is known at baseline, and at each step for all who arrive there."""
    covariates, everyone = evidence.covariates, slice(0, evidence.sample.rows)
    for number, (regime, by_step) in enumerate(evidence.analysis.weights.items()):
        if not number:
            fixed = _Compared(
                evidence, [one for one in covariates.at(next(iter(by_step))) if one.is_baseline], everyone
            )
        for step, after in evidence.cumulative(regime):
            yield from fixed.rows(regime.name, step, 1.0, after)
    for regime, step, people, before, after in evidence.stages():
        changing = [one for one in covariates.at(step) if not one.is_baseline]
        yield from _Compared(evidence, changing, people).rows(regime.name, step, before, after)


def _of_history(evidence: Evidence, history: HistoryWeights) -> Iterator[Balance]:
    """Those who took a decision stand for all who had the choice, each counted by the numerator's chance of it."""
    analysis, nodes = evidence.analysis, weighted_nodes(evidence.program, history.msm)
    for node, *weights in running_products(analysis.context, nodes, analysis.probabilities, history.numerators):
        fit = evidence.covariates.models[node]
        if not count(people := free(evidence, fit)):
            continue
        cap, step = history.caps[min(end for end in history.caps if end > node)], Step((node,), fit)
        before, after = (np.minimum(weight[people], cap) for weight in weights)
        compared = _Compared(evidence, evidence.covariates.at(step), people)
        for name, took, chance in _sides(evidence, node, people, history.numerators.get(node)):
            yield from compared.rows(name, step, before, after * took, chance)


def _sides(
    evidence: Evidence, node: Node, people: Rows, numerator: Floats | None
) -> Iterator[tuple[str, Numbers, Floats | float]]:
    """What people can do at a node, who did it, and its probability by the numerator."""
    context = evidence.analysis.context
    taken = observed(context, node)[people]
    if node.variable.kind == "continuous":
        assert numerator is not None
        chance = chance_above(numerator[:, people], cut := dose_cut(evidence, node.variable))
        yield f"{node.name} > {cut:g}", taken > cut, chance
        yield f"{node.name} ≤ {cut:g}", taken <= cut, 1 - chance
        return
    for k, level in enumerate([0] if node.role == "censor" else levels(context, node.variable)):
        chance_of_level = 1.0 if numerator is None else of_each_level(numerator[..., people])[k]
        yield level_name(evidence, node, level), taken == level, chance_of_level


class _Compared:
    """Some people's covariates, standardised."""

    def __init__(self, evidence: Evidence, covariates: list[Covariate], people: Rows) -> None:
        self._evidence, self._counting = evidence, evidence.counting(people)
        self._covariates, self._x = standardised(covariates, people, self._counting.mass)

    def rows(
        self, name: str, step: Step, before: Floats | float, after: Floats, chance: Floats | float = 1.0
    ) -> Iterator[Balance]:
        """From the weights before and after a step. Nothing, where nobody follows."""
        counting, x, follows = self._counting, self._x, after > 0
        if not follows.any():
            return
        mass = counting.mass
        crude, weighted, everyone, target = (
            mass * w / (mass * w).sum() for w in (follows, after, chance, before * chance)
        )
        gap = weighted - target
        squares = gap**2 / np.maximum(counting.heads, 1)
        variance, freedom = np.maximum(np.einsum("ij,ij,j->i", x, x, squares), squares.sum()), inf
        if counting.cluster is not None:
            clustered, freedom = between_clusters(counting.by_cluster(x * gap), counting.by_cluster(weighted[None])[0])
            variance = np.maximum(variance, clustered)
        keys, followers = (name, *self._evidence.when(step)), head_count(counting.heads, follows)
        numbers = np.array([x @ (crude - everyone), x @ gap, np.sqrt(variance)]).T.tolist()
        for covariate, (unweighted, left, se) in zip(self._covariates, numbers, strict=True):
            yield Balance(*keys, covariate.name, followers, unweighted, left, se, p_value(left, se, freedom))

"""How well the weights make those who follow a regime, or take a decision, stand for everyone who could."""

from collections.abc import Iterator
from math import inf, sqrt
from typing import NamedTuple

import numpy as np

from ltdsl.assess.covariates import Covariate, SmallestGroup, standardised
from ltdsl.assess.evidence import Evidence
from ltdsl.assess.groups import between_clusters, head_count, p_value
from ltdsl.assess.probabilities import chance_above, dose_cut, free, level_name
from ltdsl.compiler.msms import weighted_nodes
from ltdsl.compiler.program import Step
from ltdsl.compiler.timeline import Node
from ltdsl.engine.estimands.msm.weights import HistoryWeights, running_products
from ltdsl.engine.nuisance.denominators import of_each_level
from ltdsl.util.arrays import Floats, Numbers, Rows, count


class Balance(NamedTuple):
    regime: str  # or, in an MSM of the observed history, the decision that they took
    against: str | None
    time: float | None
    step: str
    covariate: str
    followers: int
    before: float  # the standardised difference between the two arms
    after: float
    from_target: float  # the weighted followers' mean less that of those they stand for, in standard deviations
    se: float  # of `from_target`, by chance alone
    p_value: float
    p_square: float  # the same test of the covariate's square
    fewest: int


class _Arm(NamedTuple):
    """One covariate among some followers, in standard deviations from the mean of those they stand for."""

    followers: int
    share: float  # of all who could have followed
    crude: float
    variance: float  # unweighted
    weighted: float
    se: float
    p_value: float
    p_square: float
    fewest: int


_Arms = dict[tuple[str, float | None, str, str], _Arm]  # by name, time, step and covariate


def balance(evidence: Evidence) -> Iterator[Balance]:
    yield from _of_regimes(evidence)
    if evidence.analysis.history:
        yield from _of_history(evidence, evidence.analysis.history)


def _differences(arms: _Arms, partners: dict[str, str]) -> Iterator[Balance]:
    """The difference in means over the pooled unweighted SD."""
    for (name, *place), arm in arms.items():
        against = partners.get(name)
        if other := arms.get((against, *place)):  # type: ignore[arg-type]
            sd = sqrt(pooled) if (pooled := (arm.variance + other.variance) / 2) > 1e-12 else 1.0
            before, after = (arm.crude - other.crude) / sd, (arm.weighted - other.weighted) / sd
        else:
            # The rest stand in for a second arm. A handful, such as the censored, would give only noise.
            against, rest = None, max(1 - arm.share, 0.5)
            before, after = arm.crude / rest, arm.weighted / rest
        tests = arm.weighted, arm.se, arm.p_value, arm.p_square, min(arm.fewest, (other or arm).fewest)
        yield Balance._make((name, against, *place, arm.followers, before, after, *tests))


def _of_regimes(evidence: Evidence) -> Iterator[Balance]:
    """Followers stand for the target population in what is known at baseline, and at each step for all who arrive."""
    covariates, everyone = evidence.covariates, slice(0, evidence.sample.rows)
    arms: _Arms = {}
    for number, (regime, by_step) in enumerate(evidence.analysis.weights.items()):
        if not number:
            fixed = _Compared(evidence, [c for c in covariates.at(next(iter(by_step))) if c.is_baseline], everyone)
        for step, after in evidence.cumulative(regime):
            arms |= fixed.arms(regime.name, step, 1.0, after, evidence.sample.members)
    for regime, step, people, before, after, counted in evidence.stages():
        changing = [covariate for covariate in covariates.at(step) if not covariate.is_baseline]
        arms |= _Compared(evidence, changing, people).arms(regime.name, step, before, after, counted)
    pairs = [
        (asked.regime.name, asked.reference.name) for asked in evidence.analysis.request.contrasts if asked.reference
    ]
    names = [regime.name for regime in evidence.analysis.weights]
    # A regime's first reference, or else the first regime that is compared with it.
    partners = _mutual(names) | {second: first for first, second in pairs[::-1]} | dict(pairs[::-1])
    return _differences(arms, partners)


def _mutual(names: list[str]) -> dict[str, str]:
    return dict(zip(names, names[::-1], strict=True)) if len(names) == 2 else {}


def _of_history(evidence: Evidence, history: HistoryWeights) -> Iterator[Balance]:
    """Those who took a decision stand for all who had the choice, each counted by the numerator's chance of it."""
    analysis, nodes = evidence.analysis, weighted_nodes(evidence.program, history.msm)
    for node, *weights in running_products(analysis.context, nodes, analysis.probabilities, history.numerators):
        fit = evidence.covariates.models[node]
        if not count(people := free(evidence, fit)):
            continue
        cap, step = history.caps[min(end for end in history.caps if end > node)], Step((node,), fit)
        before, after = (np.minimum(weight[people], cap) for weight in weights)
        compared, names = _Compared(evidence, evidence.covariates.at(step), people), []
        arms: _Arms = {}
        for name, took, chance in _sides(evidence, node, people, history.numerators.get(node)):
            arms |= compared.arms(name, step, before, after * took, chance)
            names.append(name)
        yield from _differences(arms, dict.fromkeys(names[1:], names[0]) | _mutual(names[:2]))


def _sides(
    evidence: Evidence, node: Node, people: Rows, numerator: Floats | None
) -> Iterator[tuple[str, Numbers, Floats | float]]:
    """What people can do at a node, who did it, and its probability by the numerator."""
    context = evidence.analysis.context
    taken = context.observed(node)[people]
    if node.variable.kind == "continuous":
        assert numerator is not None
        chance = chance_above(numerator[:, people], cut := dose_cut(evidence, node.variable))
        yield f"{node.name} > {cut:g}", taken > cut, chance
        yield f"{node.name} ≤ {cut:g}", taken <= cut, 1 - chance
        return
    for k, level in enumerate([0] if node.role == "censor" else context.levels(node.variable)):
        chance_of_level = 1.0 if numerator is None else of_each_level(numerator[..., people])[k]
        yield level_name(evidence, node, level), taken == level, chance_of_level


class _Compared:
    """Some people's covariates, standardised."""

    def __init__(self, evidence: Evidence, covariates: list[Covariate], people: Rows) -> None:
        self._evidence, self._counting = evidence, evidence.counting(people)
        self._covariates, self._x = standardised(covariates, people, self._counting.mass)
        self._fewest = SmallestGroup(self._x, self._counting.heads)

    def arms(self, name: str, step: Step, before: Floats | float, after: Floats, chance: Floats | float = 1.0) -> _Arms:
        """From the weights before and after a step. Nothing, where nobody follows."""
        counting, x, follows = self._counting, self._x, after > 0
        if not follows.any():
            return {}
        mass, squares = counting.mass, x * x
        crude, weighted, everyone, target = (
            mass * w / (mass * w).sum() for w in (follows, after, chance, before * chance)
        )
        gap, means = weighted - target, x @ crude
        noise = gap**2 / np.maximum(counting.heads, 1)
        variance, df = np.maximum(squares @ noise, noise.sum()), inf
        if counting.cluster is not None:
            clustered, df = between_clusters(counting.by_cluster(x * gap), counting.by_cluster(weighted[None])[0])
            variance = np.maximum(variance, clustered)
        spread = squares @ crude - means**2
        squares -= 1
        square_se = np.sqrt(np.einsum("ij,ij,j->i", squares, squares, noise))
        columns = [means - x @ everyone, spread, x @ gap, np.sqrt(variance), squares @ gap, square_se]
        numbers = zip(self._covariates, np.array(columns).T.tolist(), self._fewest(follows), strict=True)
        size = head_count(counting.heads, follows), float(mass @ follows / mass.sum())
        return {
            (name, *self._evidence.when(step), covariate.name): _Arm._make(
                (*size, *moments, left, se, p_value(left, se, df), p_value(square, its_se, df), fewest)
            )
            for covariate, (*moments, left, se, square, its_se), fewest in numbers
        }

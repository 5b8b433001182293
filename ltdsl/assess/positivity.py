"""Who can hardly follow a regime, and what sets them apart."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ltdsl.assess.covariates import Covariate, SmallestGroup, matrix, standardised
from ltdsl.assess.evidence import Evidence
from ltdsl.assess.groups import cuts, head_count
from ltdsl.assess.probabilities import free
from ltdsl.compiler.msms import weighted_nodes
from ltdsl.compiler.program import Regime
from ltdsl.compiler.timeline import Node
from ltdsl.engine.estimands.msm.weights import HistoryWeights
from ltdsl.engine.nuisance.denominators import Probabilities, of_each_level
from ltdsl.engine.nuisance.draws import Rule
from ltdsl.engine.nuisance.population import chance_of_membership
from ltdsl.engine.sample import Population
from ltdsl.results.record import HISTORY
from ltdsl.util.arrays import Flags, Floats, Rows, count

UNLIKELY = 0.025
_SMALLEST_PATTERN = 20
_PAIRED = 12  # the conditions under which fewest follow are also tried in pairs
_SHOWN = 3


class PositivityCount(NamedTuple):
    regime: str
    time: float | None
    model: str
    people: int  # who had followed the regime until this decision
    unlikely: int  # to take the regime's decision; where it has several, per unit of its own chance of one
    lowest: float


def positivity(evidence: Evidence) -> Iterator[PositivityCount]:
    yield from _of_regimes(evidence)
    if evidence.analysis.history:
        yield from _of_history(evidence, evidence.analysis.history)


def _of_regimes(evidence: Evidence) -> Iterator[PositivityCount]:
    context, fitted = evidence.analysis.context, evidence.analysis.probabilities
    for regime, step, people, *_ in evidence.stages():
        for node in (node for node in step.nodes if node in regime.rules and node.variable.kind != "continuous"):
            if len(people := people[people < evidence.sample.followed[node.position]]):
                wanted = Rule(context, regime, node, fitted).chances(people)
                needed = needing(evidence.sample.population, regime, node, people, fitted)
                yield _chances(evidence, regime.name, node, people, wanted, needed)
                taken = np.equal.outer(context.levels(node.variable), context.observed(node)[people])
                people = people[(wanted * taken).sum(axis=0) > 0]


def _of_history(evidence: Evidence, history: HistoryWeights) -> Iterator[PositivityCount]:
    """Whoever has a choice needs a chance of each decision that the numerator gives; without one, of every one."""
    context = evidence.analysis.context
    for node in weighted_nodes(evidence.program, history.msm):
        is_discrete = node.role == "decide" and node.variable.kind != "continuous"
        if is_discrete and count(people := free(evidence, evidence.covariates.models[node])):
            if node in history.numerators:
                wanted = of_each_level(history.numerators[node][..., people])
            else:
                wanted = np.isin(context.levels(node.variable), context.observed(node)[people])[:, None].astype(float)
            yield _chances(evidence, HISTORY, node, people, wanted)


def needing(
    population: Population | None, regime: Regime, node: Node, people: Rows, fitted: Probabilities
) -> Floats | float:
    """These people's chance of being in the target population, if this is its first decision."""
    return chance_of_membership(population, regime, fitted)[people] if population and node is population.decision else 1


def chances_of(evidence: Evidence, node: Node, people: Rows, wanted: Floats, needed: Floats | float = 1.0) -> Floats:
    """1 over the largest weight that is at all likely to be needed.

    `wanted` is (levels, people): the chance that each is given each level. `needed` is that of being a member.
    """
    own = of_each_level(evidence.analysis.probabilities[node][..., people])
    chances = np.divide(own, wanted * needed, np.ones(own.shape), where=(wanted > UNLIKELY) * needed > 0)
    return np.asarray(chances.min(axis=0))


def _chances(
    evidence: Evidence, name: str, node: Node, people: Rows, wanted: Floats, needed: Floats | float = 1.0
) -> PositivityCount:
    chance, heads = chances_of(evidence, node, people, wanted, needed), evidence.heads[people]
    counts = round(heads.sum()), head_count(heads, chance < UNLIKELY)
    return PositivityCount(name, evidence.timeline.time_of(node), node.name, *counts, chance.min())


class Driver(NamedTuple):
    regime: str
    time: float | None
    step: str
    covariate: str
    people: int  # the twentieth of the followers whose weight grows most at this step
    growth: float  # their mean factor, over that of all followers
    difference: float  # their mean less that of all followers, in standard deviations
    fewest: int


def drivers(evidence: Evidence) -> Iterator[Driver]:
    for regime, step, people, before, after, _ in evidence.stages():
        follows = after > 0
        if not follows.any():
            continue
        people, growth = people[follows], after[follows] / before[follows]
        top = (growth >= cuts(growth, [0.95], evidence.heads[people])[0] * (1 - 1e-9)) & (growth > growth.min() * 1.001)
        if top.any():
            mass, size = evidence.mass[people], head_count(evidence.heads[people], top)
            covariates, x = standardised(evidence.covariates.at(step), people, mass)
            shares = mass * top / (mass @ top)
            relative = float(growth @ shares / np.average(growth, weights=mass))
            smallest = SmallestGroup(x, evidence.heads[people])(top)
            for covariate, difference, fewest in zip(covariates, (x @ shares).tolist(), smallest, strict=True):
                yield Driver(regime.name, *evidence.when(step), covariate.name, size, relative, difference, fewest)


class Pattern(NamedTuple):
    regime: str
    time: float | None
    step: str
    pattern: str
    people: int  # who arrive at the step with this history, having followed the regime
    followers: int
    expected: float  # at the rate of all who arrive


def sparse_patterns(evidence: Evidence) -> Iterator[Pattern]:
    """Histories of one or two conditions under which hardly anyone goes on following."""
    for regime, step, people, _, after, _ in evidence.stages():
        heads = evidence.heads[people]
        kept = heads * (after > 0)
        covariates = evidence.covariates.at(step)
        conditions = dict(_conditions(covariates, matrix(covariates, people, evidence.mass[people]), heads))
        if not conditions or not kept.any():
            continue
        names, holds = list(conditions), np.array(list(conditions.values()), np.float32)  # (conditions, people)
        size, following = (holds @ np.array([heads, kept], np.float32).T).T
        rarest = np.argsort(np.where(size >= _SMALLEST_PATTERN, following / np.maximum(size, 1), 2), kind="stable")[
            :_PAIRED
        ]
        some = holds[rarest].astype(float)
        size, following = (some * heads) @ some.T, (some * kept) @ some.T
        expected = size * kept.sum() / heads.sum()
        # Far below what chance would give, too, since a rare regime has few followers with any history.
        sparse = (size >= _SMALLEST_PATTERN) & (following < UNLIKELY * size) & (following < expected / 4 - 2)
        alone = sparse.diagonal()
        sparse &= np.eye(len(alone), dtype=bool) | np.triu(~alone[:, None] & ~alone)
        for i, j in sorted(np.argwhere(sparse).tolist(), key=lambda pair: -size[pair[0], pair[1]])[:_SHOWN]:
            pattern = " and ".join(dict.fromkeys(names[rarest[k]] for k in (i, j)))
            counts = round(size[i, j]), round(following[i, j])
            yield Pattern(regime.name, *evidence.when(step), pattern, *counts, expected[i, j])


def _conditions(covariates: list[Covariate], x: Floats, heads: Floats) -> Iterator[tuple[str, Flags]]:
    for covariate, values in zip(covariates, x, strict=True):
        name = covariate.name
        if not covariate.is_binary:
            # Rounded, so that a cut is nobody's own value.
            low, lower, higher, high = (float(f"{cut:.2g}") for cut in cuts(values, [0.1, 0.25, 0.75, 0.9], heads))
            yield from ((f"{name} ≤ {cut:g}", values <= cut) for cut in (low, lower))
            yield from ((f"{name} ≥ {cut:g}", values >= cut) for cut in (higher, high))
        elif "=" in name:
            yield name, values == 1
            yield name.replace("=", "≠", 1), values == 0
        else:
            yield from ((f"{name}={side}", values == side) for side in (0, 1))

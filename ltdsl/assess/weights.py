"""The weights of each regime's followers, and those of an MSM of the observed history."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from ltdsl.assess.evidence import Evidence
from ltdsl.assess.groups import quantiles
from ltdsl.assess.probabilities import free
from ltdsl.compiler.msms import weighted_nodes
from ltdsl.compiler.timeline import Node
from ltdsl.engine.estimands.msm.weights import HistoryWeights, running_products
from ltdsl.engine.inference.variance import variances
from ltdsl.engine.nuisance.batches import FEW
from ltdsl.results.record import HISTORY
from ltdsl.util.arrays import Flags, Floats, Integers


class Health(NamedTuple):
    regime: str
    time: float | None
    step: str
    followers: int
    effective: float  # Kish's effective sample size
    mean: float  # over everyone: 1, where the followers can stand for them all
    mean_se: float
    truncated: float  # the share of the followers
    truncated_weight: float  # their share of the weight


class WeightSummary(NamedTuple):
    regime: str
    time: float | None
    step: str
    followers: int
    effective: float
    mean: float
    mean_se: float
    truncated: float
    truncated_weight: float
    min: float
    p25: float
    median: float
    p75: float
    p99: float
    max: float


class _Weighed(NamedTuple):
    keys: tuple[str, float | None, str]
    people: Integers  # whose weight is not 0
    weight: Floats  # theirs
    capped: Flags
    mean: float
    mean_se: float


def _of_regimes(evidence: Evidence, steps: slice) -> Iterator[_Weighed]:
    for regime in evidence.analysis.weights:
        pairs = zip(evidence.cumulative(regime, steps), evidence.cumulative(regime, steps, marked=True), strict=True)
        for (step, everyone), (_, marked) in pairs:
            if len(people := np.flatnonzero(everyone > 0)):
                keys = regime.name, *evidence.when(step)
                yield _Weighed(keys, people, everyone[people], np.isinf(marked[people]), *_mean(evidence, everyone))


def _mean(evidence: Evidence, weight: Floats) -> tuple[float, float]:
    """For each member of the target population, with its standard error."""
    sample, share = evidence.sample, evidence.sample.population_share
    mean = float(sample.mean(weight)) / share
    return mean, np.sqrt(variances(sample.weighted(weight - mean * sample.members)[None] / share, sample)).item()


def _of_history(evidence: Evidence) -> Iterator[_Weighed]:
    """Of the model's rows at each horizon."""
    if history := evidence.analysis.history:
        for horizon in evidence.timeline.outcome.nodes:
            if len(people := history.rows(evidence.sample, horizon)):
                weight, keys = (
                    history.before[horizon][people],
                    (HISTORY, evidence.timeline.time_of(horizon), horizon.name),
                )
                mean = float(np.average(weight, weights=evidence.mass[people]))
                yield _Weighed(keys, people, weight, weight == history.caps[horizon], mean, np.nan)


def _health(evidence: Evidence, weighed: _Weighed) -> Health:
    heads, load = evidence.heads[weighed.people], weighed.weight * evidence.sampling[weighed.people]
    shares, followers = load / (load @ heads), heads.sum()  # each person's, of all the weight
    truncated = float(heads @ weighed.capped / followers), float(heads @ (shares * weighed.capped))
    return Health(
        *weighed.keys, round(followers), 1 / float(heads @ shares**2), weighed.mean, weighed.mean_se, *truncated
    )


def final_weights(evidence: Evidence) -> Iterator[Health]:
    """A regime's at the last step alone, which costs next to nothing. Each `mean` should be 1, an MSM's too."""
    if evidence.has_weights:
        yield from (_health(evidence, weighed) for weighed in _of_regimes(evidence, slice(-1, None)))
        if history := evidence.analysis.history:
            # An MSM rests on its rows of every time, so any may be too uneven. Its mean is judged once, and
            # not at a time whose few people would make it low by chance.
            ends, sample = evidence.timeline.outcome.nodes, evidence.sample
            judged = next((end for end in ends[::-1] if sample.head_count(history.rows(sample, end)) >= FEW), ends[0])
            mean, se = _mean(evidence, _standardised(evidence, history, judged))
            for weighed in _of_history(evidence):
                is_judged = weighed.keys[1] == evidence.timeline.time_of(judged)
                yield _health(evidence, weighed._replace(mean=mean, mean_se=se if is_judged else np.inf))


def _standardised(evidence: Evidence, history: HistoryWeights, horizon: Node) -> Floats:
    """Everyone's weight at a horizon, not truncated, with numerators that make its mean 1 under right denominators.

    Censoring then has none, and a decision without one gives each of its choices the same chance.
    """
    context, weight = evidence.analysis.context, np.ones(evidence.sample.rows)
    nodes = [node for node in weighted_nodes(evidence.program, history.msm) if node < horizon]
    numerators = {node: fitted for node, fitted in history.numerators.items() if node.role == "decide"}
    choices, models = weight.copy(), evidence.program.denominator_at
    for node, _, after in running_products(context, nodes, evidence.analysis.probabilities, numerators):
        weight = after
        if node.role == "decide" and node not in numerators:
            people = free(evidence, models[node])
            choices[people] *= len(np.unique(context.observed(node)[people]))
    return np.minimum(weight / choices, 1e100)


def weights(evidence: Evidence) -> Iterator[WeightSummary]:
    for weighed in chain(_of_regimes(evidence, slice(None)), _of_history(evidence)):
        spread = quantiles(weighed.weight, [0, 0.25, 0.5, 0.75, 0.99, 1], evidence.heads[weighed.people])
        yield WeightSummary(*_health(evidence, weighed), *spread)


class Following(NamedTuple):
    regime: str
    time: float | None
    following: int  # through this time's decisions and censoring, and free of any earlier event
    events: int | None  # until this time, while following


def following(evidence: Evidence) -> Iterator[Following]:
    analysis = evidence.part.analysis
    for regime, by_step in analysis.weights.items():
        for horizon, support in analysis.support[regime].items():
            last = [followers for step, followers in by_step.items() if step.start < horizon.position][-1]
            people = evidence.sample.head_count(last.people)
            yield Following(regime.name, evidence.timeline.time_of(horizon), people, support.events)

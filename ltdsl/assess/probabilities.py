"""The denominators' fitted probabilities: their spread, overlap, extremes and calibration."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ltdsl.arrays import Floats, Numbers, Rows, indices
from ltdsl.assess.evidence import Evidence
from ltdsl.assess.groups import Comparison, head_count, quantiles, read_groups
from ltdsl.compiler.program import Fit
from ltdsl.compiler.timeline import Node
from ltdsl.engine.denominators import choosing, levels, observed, of_each_level

EXTREME = 0.01
SURPRISING = 0.001
_BINS = 40


class Choice(NamedTuple):
    """A yes or no at one node, among those for whom it is not `known`."""

    model: str
    fit: Fit
    people: Rows
    taken: Numbers
    probability: Floats


def free(evidence: Evidence, fit: Fit) -> Rows:
    """Those who count, and for whom a node is a choice."""
    people = choosing(evidence.analysis.context, fit)
    return people if evidence.mass.all() else indices(people)[evidence.mass[people] > 0]


def choices(evidence: Evidence) -> Iterator[Choice]:
    """A category gives one for each level. A continuous decision has no probabilities."""
    context, fitted = evidence.analysis.context, evidence.analysis.probabilities
    for fit in (fit for pool in evidence.program.denominators for fit in pool if fit.node in fitted):
        people, variable = free(evidence, fit), fit.variable
        if not len(taken := observed(context, fit.node)[people]) or variable.kind == "continuous":
            continue
        if variable.kind != "category":
            yield Choice(variable.name, fit, people, taken, fitted[fit.node][people])
            continue
        for level, probability in zip(levels(context, variable), fitted[fit.node], strict=True):
            name = f"{variable.name} = {evidence.cohort.level(evidence.program.values.cell(fit.node), level)}"
            yield Choice(name, fit, people, (taken == level).view(np.int8), probability[people])


def chance_of(evidence: Evidence, node: Node, decision: Numbers, people: Rows) -> Floats:
    """Of a discrete decision."""
    each = of_each_level(evidence.analysis.probabilities[node][..., people])
    return np.asarray((each * np.equal.outer(levels(evidence.analysis.context, node.variable), decision)).sum(axis=0))


class Spread(NamedTuple):
    model: str
    time: float | None
    taken: bool
    people: int
    min: float
    p05: float
    p25: float
    median: float
    p75: float
    p95: float
    max: float
    outside: int  # of the range of those who did otherwise


def spread(evidence: Evidence) -> Iterator[Spread]:
    for model, fit, people, taken, probability in choices(evidence):
        for side in (False, True):
            members = taken == side
            own, other, heads = probability[members], probability[~members], evidence.heads[people][members]
            if len(own):
                outside = heads[(own < other.min(initial=1) - 1e-9) | (own > other.max(initial=0) + 1e-9)].sum()
                low, a, b, c, d, e, high = quantiles(own, [0, 0.05, 0.25, 0.5, 0.75, 0.95, 1], heads)
                time = evidence.timeline.time_of(fit.node)
                yield Spread(model, time, side, round(heads.sum()), low, a, b, c, d, e, high, round(outside))


class Bin(NamedTuple):
    model: str
    taken: bool
    low: float
    high: float
    people: int


def overlap(evidence: Evidence) -> Iterator[Bin]:
    for model, (taken, probability, heads, _) in _stacked(evidence).items():
        top = next(top for top in (0.05, 0.1, 0.25, 0.5, 1) if probability.max() <= top)
        place = np.minimum(probability * (_BINS / top), _BINS - 1).astype(int) + _BINS * taken.astype(int)
        for number, people in enumerate(np.bincount(place, heads, 2 * _BINS).tolist()):
            side, step = divmod(number, _BINS)
            yield Bin(model, bool(side), top * step / _BINS, top * (step + 1) / _BINS, round(people))


class Implausible(NamedTuple):
    model: str
    time: float | None
    people: int
    near_zero: int
    near_one: int
    surprises: int  # did what the model all but ruled out
    expected_surprises: float


def implausible(evidence: Evidence) -> Iterator[Implausible]:
    for model, fit, people, taken, probability in choices(evidence):
        heads, lesser = evidence.heads[people], np.minimum(probability, 1 - probability)
        kinds = (probability < EXTREME, probability > 1 - EXTREME, np.abs(taken - probability) > 1 - SURPRISING)
        low, high, surprises = (head_count(heads, kind) for kind in kinds)
        expected = float(heads @ (lesser * (lesser < SURPRISING)))
        yield Implausible(
            model, evidence.timeline.time_of(fit.node), round(heads.sum()), low, high, surprises, expected
        )


class Calibration(NamedTuple):
    model: str
    group: int
    people: int
    predicted: float
    observed: float
    se: float


def calibration(evidence: Evidence) -> Iterator[Calibration]:
    for model, (taken, probability, heads, sampling) in _stacked(evidence).items():
        comparison = Comparison(taken, probability, probability * (1 - probability), heads, sampling)
        for one in read_groups(comparison.totals(probability, 10)):
            yield Calibration(model, one.group, one.people, one.predicted, one.observed, one.se)


def _stacked(evidence: Evidence) -> dict[str, list[Numbers]]:
    """For each model, over all its times: what was taken, its probability, heads and sampling weights."""
    pieces = defaultdict(list)
    for model, _, people, taken, probability in choices(evidence):
        pieces[model].append((taken, probability, evidence.heads[people], evidence.sampling[people]))
    return {model: list(map(np.concatenate, zip(*times, strict=True))) for model, times in pieces.items()}

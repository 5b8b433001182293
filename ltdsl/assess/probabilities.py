"""The denominators' fitted probabilities: their spread, overlap, extremes and calibration."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import floor, log10
from typing import NamedTuple

import numpy as np

from ltdsl.assess.description import cause_of
from ltdsl.assess.evidence import Evidence
from ltdsl.assess.groups import GroupComparison, cuts, head_count, quantiles, read_groups
from ltdsl.compiler.program import Fit
from ltdsl.compiler.timeline import Node, Variable
from ltdsl.engine.nuisance.denominators import choosing
from ltdsl.util.arrays import Floats, Numbers, Rows, count, indices

EXTREME = 0.01
SURPRISING = 0.001
_BINS = 40


class Choice(NamedTuple):
    """A yes or no at one node, among those for whom it is not `known`; or an amount, with its fitted mean."""

    model: str
    fit: Fit
    people: Rows
    taken: Numbers
    probability: Floats


def free(evidence: Evidence, fit: Fit) -> Rows:
    """Those who count, and for whom a node is a choice."""
    people = choosing(evidence.analysis.context, fit)
    return people if evidence.mass.all() else indices(people)[evidence.mass[people] > 0]


def level_name(evidence: Evidence, node: Node, level: float) -> str:
    label = (
        evidence.cohort.level(evidence.program.values.cell(node), level) if node.variable.kind == "category" else level
    )
    return f"{node.name} = {label}"


def choices(evidence: Evidence) -> Iterator[Choice]:
    """Of the discrete decisions, and censoring. A category gives one for each level."""
    context, fitted = evidence.analysis.context, evidence.analysis.probabilities
    for node, fit in evidence.covariates.models.items():
        if node not in fitted or fit.variable.kind == "continuous" or not count(people := free(evidence, fit)):
            continue
        taken = context.observed(node)[people]
        if fit.variable.kind != "category":
            yield Choice(node.name, fit, people, taken, fitted[node][people])
            continue
        for level, probability in zip(context.levels(fit.variable), fitted[node], strict=True):
            yield Choice(
                level_name(evidence, node, level), fit, people, (taken == level).view(np.int8), probability[people]
            )


def doses(evidence: Evidence) -> Iterator[Choice]:
    for node, (mean, _) in evidence.doses.items():
        if count(people := free(evidence, fit := evidence.covariates.models[node])):
            yield Choice(node.name, fit, people, evidence.analysis.context.observed(node)[people], mean[people])


def dose_cut(evidence: Evidence, variable: Variable) -> float:
    """About the median, over all times."""
    own = [(dose.taken, evidence.heads[dose.people]) for dose in doses(evidence) if dose.fit.variable is variable]
    taken, heads = map(np.concatenate, zip(*own, strict=True))
    low, middle, high = cuts(taken, [0.01, 0.5, 0.99], heads).tolist()
    return float(round(middle, 1 - floor(log10(high - low))) if high > low else middle) + 0.0


def chance_above(normal: Floats, cut: float) -> Floats:
    """From each person's mean and standard deviation."""
    from scipy.special import ndtr

    return np.asarray(ndtr((normal[0] - cut) / np.maximum(normal[1], 1e-150)))


def _yes_or_no(evidence: Evidence, weighing: bool = False) -> Iterator[Choice]:
    """With each continuous decision as high or low. `weighing` keeps only the models that the weights come from."""
    twins: dict[tuple[str, int], list[Choice]] = defaultdict(list)
    for choice in choices(evidence):
        twins[cause_of(evidence.program, choice.model), choice.fit.node.index].append(choice)
    for (cause, _), own in twins.items():
        yield (
            own[0]
            if len(own) == 1
            else Choice(cause, own[0].fit, *_stacked(c._replace(model=cause) for c in own)[cause])
        )
    shown = [dose for dose in doses(evidence) if not weighing or dose.fit.node in evidence.analysis.probabilities]
    middles = {variable: dose_cut(evidence, variable) for variable in {dose.fit.variable for dose in shown}}
    for name, fit, people, taken, _ in shown:
        chance = chance_above(evidence.doses[fit.node][:, people], cut := middles[fit.variable])
        yield Choice(f"{name} > {cut:g}", fit, people, (taken > cut).view(np.int8), chance)


class ProbabilityQuantiles(NamedTuple):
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


def spread(evidence: Evidence) -> Iterator[ProbabilityQuantiles]:
    for model, fit, people, taken, probability in _yes_or_no(evidence):
        for side in (False, True):
            members = taken == side
            own, other, heads = probability[members], probability[~members], evidence.heads[people][members]
            if len(own):
                outside = heads[(own < other.min(initial=1) - 1e-9) | (own > other.max(initial=0) + 1e-9)].sum()
                low, a, b, c, d, e, high = quantiles(own, [0, 0.05, 0.25, 0.5, 0.75, 0.95, 1], heads)
                time = evidence.timeline.time_of(fit.node)
                yield ProbabilityQuantiles(
                    model, time, side, round(heads.sum()), low, a, b, c, d, e, high, round(outside)
                )


class Bin(NamedTuple):
    model: str
    taken: bool
    low: float
    high: float
    people: int


def overlap(evidence: Evidence) -> Iterator[Bin]:
    for model, (people, taken, probability) in _stacked(_yes_or_no(evidence)).items():
        heads = evidence.heads[people]
        # No one person decides the range. The last bin holds whoever lies beyond it.
        reach = min(2 * cuts(probability, [0.95], heads)[0], 1)
        top = next(top for top in (0.05, 0.1, 0.25, 0.5, 1) if reach <= top)
        place = np.minimum(probability * (_BINS / top), _BINS - 1).astype(int) + _BINS * taken.astype(int)
        for number, size in enumerate(np.bincount(place, heads, 2 * _BINS).tolist()):
            side, step = divmod(number, _BINS)
            yield Bin(
                model, bool(side), top * step / _BINS, top * (step + 1) / _BINS if step < _BINS - 1 else 1, round(size)
            )


class Implausible(NamedTuple):
    model: str
    time: float | None
    people: int
    near_zero: int
    near_one: int
    surprises: int  # did what the model all but ruled out
    expected_surprises: float


def implausible(evidence: Evidence) -> Iterator[Implausible]:
    for model, fit, people, taken, probability in _yes_or_no(evidence, weighing=True):
        heads, lesser = evidence.heads[people], np.minimum(probability, 1 - probability)
        kinds = (probability < EXTREME, probability > 1 - EXTREME, np.abs(taken - probability) > 1 - SURPRISING)
        low, high, surprises = (head_count(heads, kind) for kind in kinds)
        expected = float(heads @ (lesser * (lesser < SURPRISING)))
        yield Implausible(
            model, evidence.timeline.time_of(fit.node), round(heads.sum()), low, high, surprises, expected
        )


class DenominatorCalibration(NamedTuple):
    model: str
    group: int
    people: int
    predicted: float
    observed: float
    se: float
    p_value: float


def calibration(evidence: Evidence) -> Iterator[DenominatorCalibration]:
    for model, (people, taken, probability) in _stacked(_yes_or_no(evidence, weighing=True)).items():
        comparison = GroupComparison(taken, probability, probability * (1 - probability), evidence.counting(people))
        for group in read_groups(comparison.totals(probability, 10)):
            yield DenominatorCalibration(
                model, group.group, group.people, group.predicted, group.observed, group.se, group.p_value
            )


def _stacked(every: Iterable[Choice]) -> dict[str, list[Numbers]]:
    """For each model, over all its times: the people, what they did, and its probability."""
    pieces = defaultdict(list)
    for model, _, people, taken, probability in every:
        pieces[model].append((indices(people), taken, probability))
    return {model: list(map(np.concatenate, zip(*times, strict=True))) for model, times in pieces.items()}

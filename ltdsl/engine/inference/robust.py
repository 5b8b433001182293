"""The robust variance: rescale the residual part of each influence curve. docs/inference.md derives it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ltdsl.engine.inference.variance import unit_count, variances
from ltdsl.engine.interface import Sample
from ltdsl.engine.noise import TINY, Noise
from ltdsl.util.arrays import Floats, Integers

PRIOR_FREEDOM = 15  # what the modelled variance counts for, against the followers' own squared residuals


def head_counts(sample: Sample, people: Integers) -> Floats:
    """How many people each row stands for. Whoever has no weight is not in the study."""
    counts = np.ones(len(people)) if sample.frequency is None else sample.frequency[people]
    return counts if sample.weight is None else counts * (sample.weight[people] > 0)


def loads_of(sample: Sample, people: Integers, inverse: Floats) -> Floats:
    """W: these people's 1 / G, times their sampling weight."""
    return inverse if sample.weight is None else inverse * sample.weight[people]


def load_sums(load: Floats, pull: Floats, v: Floats, counts: Floats) -> Floats:
    """(4, horizons), which add up over blocks of people. The first is Σ pull × v.

    Residuals enter the curve times `load` (people,). A person's leverage on ε is in proportion to `pull × v`.
    """
    square = load * load
    weights = counts * np.array([pull, square, square * pull, pull * pull])
    return np.concatenate([weights[:2] @ v.T, weights[2:] @ (v * v).T])


class Moments:
    """What is expected of Σ (W e)², for one regime. Each is (horizons,), and adds up over steps."""

    def __init__(self, horizons: int) -> None:
        self._sums = np.zeros((4, horizons))
        # `expected` is with the true errors e; `shrunk` with residuals, which the fits have pulled in.
        self.expected, self.shrunk, self.squares, self.fourths = self._sums

    def add(self, later: slice, sums: Floats, noise: Noise, followers: float, kept: float = 1.0) -> None:
        """One step, from its `load_sums`. Its regression keeps a share `kept` of the variance in the residuals."""
        total, own, cubed, leverages = sums
        total = total + TINY
        dispersion = noise.dispersion * (followers / max(followers - 1, 1))
        self.expected[later] += dispersion * own / kept
        self.shrunk[later] += dispersion * np.maximum(own - (2 * cubed - own * leverages / total) / total, 0)
        self.squares[later] += noise.squares
        self.fourths[later] += noise.fourths

    def scale(self, later: slice, factor: Floats) -> None:
        """Follow the curves, as they are multiplied by a factor."""
        square = factor * factor
        self._sums[:, later] *= square
        self.fourths[later] *= square


class Units(NamedTuple):
    """How a regime's weight is shared among the independent units."""

    effective: float  # Kish's number of equal units
    shrinkage: float  # what is left of their squared residuals, about their own weighted mean


def units_of(weight: Floats, sample: Sample, clustered: bool = True) -> Units:
    """From each person's weight, without their sampling weight."""
    load, counts = weight if sample.weight is None else weight * sample.weight, sample.frequency
    if clustered and sample.cluster is not None:
        load, counts = np.asarray(np.bincount(sample.cluster, load if counts is None else load * counts), float), None
    counted = load if counts is None else load * counts
    if not (total := counted.sum()):
        return Units(0, 1)
    share = load / total
    second, third = counted @ share / total, (counted * share) @ share / total
    return Units(float(1 / second), float(max(1 - 2 * third / second + second, 1e-6)))


def most_freedom(sample: Sample) -> float:
    return max(units_of(np.ones(sample.rows), sample).effective - 1, 1)


class Leaning(NamedTuple):
    """One regime's final weights at one horizon, by person and by unit. Without clusters the two are the same."""

    people: Units
    units: Units


def leaning(weight: Floats, sample: Sample) -> Leaning:
    people = units_of(weight, sample, clustered=False)
    return Leaning(people, people if sample.cluster is None else units_of(weight, sample))


def steady(
    curves: Floats,
    plug_in: Floats | None,
    moments: Moments,
    leanings: Sequence[Leaning],
    sample: Sample,
    prior: float = PRIOR_FREEDOM,
    borrows: bool = True,
) -> Floats:
    """Rescale one regime's curves (horizons, people) in place, and return their degrees of freedom.

    `plug_in` is the part of them that is no residual, `Q* − ψ`, before its sampling weight. Unless it
    `borrows`, the modelled variance serves only to undo the fits' pull.
    """
    expected = moments.expected
    own_freedom = 2 * moments.squares**2 / (moments.fourths + 1e-12 * moments.squares**2 + TINY)
    trust = prior / (prior + own_freedom) * borrows
    unshrink = expected / np.maximum(moments.shrunk, 1e-6 * expected + TINY)
    counted_later = 1 - 1 / unit_count(sample)  # `covariance` undoes the shrinkage of equal units
    # Clusters pull their residuals in further than people do.
    by_unit = counted_later * np.array([people.shrinkage / units.shrinkage for people, units in leanings])
    everyone = np.sqrt(counted_later / units_of(np.ones(sample.rows), sample).shrinkage)
    freedom = np.minimum(own_freedom + prior, [max(one.units.effective - 1, 1) for one in leanings])

    at_once = max(1, 2**16 // sample.rows)
    for some in (slice(first, first + at_once) for first in range(0, len(curves), at_once)):
        residuals = curves[some]
        fixed = 0.0 if plug_in is None else _centred(plug_in[some], sample)
        residuals -= fixed
        # `sdr` and `odds` put the mean of their residuals in the estimate.
        drift = residuals.sum(axis=1) if sample.frequency is None else residuals @ sample.frequency
        residuals -= (drift / sample.people)[:, None] * (1 if sample.weight is None else sample.weight)
        seen = np.vecdot(residuals if sample.frequency is None else residuals * sample.frequency, residuals)
        wanted = (1 - trust[some]) * unshrink[some] * seen + trust[some] * expected[some]
        has_residuals = (seen > 1e-24 * wanted) & (wanted > 0)
        residuals *= np.sqrt(np.divide(wanted * by_unit[some], seen, np.ones(len(seen)), where=has_residuals))[:, None]
        uncertain = variances(residuals, sample)
        residuals += everyone * fixed
        # The plug-in's variance rests on everyone, so it adds to the variance and hardly to its wobble.
        freedom[some] *= np.clip(variances(curves[some], sample) / (uncertain + 1e-150), 1, 1e6) ** 2
    return np.asarray(freedom)


def _centred(values: Floats, sample: Sample) -> Floats:
    centred = values - sample.mean(values)[:, None]
    return centred if sample.weight is None else centred * sample.weight

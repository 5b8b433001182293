"""The robust variance: rescale the residual part of each influence curve. docs/inference.md derives it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ltdsl.arrays import Floats, Integers
from ltdsl.engine.interface import Sample
from ltdsl.engine.variance import variances

PRIOR_FREEDOM = 10  # what the working variance counts for, against the followers' own squared residuals
_TINY = 1e-300


class Noise(NamedTuple):
    """The working model of a residual e with variance function v. Each is (horizons,)."""

    dispersion: Floats  # Var(e) / v
    wildness: Floats  # Var(e²) / v


def noise_sums(residual: Floats, v: Floats, counts: Floats) -> Floats:
    """(4, horizons), from (horizons, people). They add up over blocks of people."""
    squares = residual * residual
    return np.array([v @ counts, (v * v) @ counts, squares @ counts, (squares * squares) @ counts])


def noise_of(sums: Floats) -> Noise:
    v, v_squared, squares, fourths = sums
    dispersion = squares / (v + _TINY)
    return Noise(dispersion, np.maximum(fourths - dispersion**2 * v_squared, 0) / (v + _TINY))


def head_counts(sample: Sample, people: Integers) -> Floats:
    """How many people each row stands for. Whoever has no weight is not in the study."""
    counts = np.ones(len(people)) if sample.frequency is None else sample.frequency[people]
    return counts if sample.weight is None else counts * (sample.weight[people] > 0)


def load_sums(load: Floats, pull: Floats, v: Floats, counts: Floats) -> Floats:
    """(5, horizons), which add up over blocks of people. The first is Σ pull × v.

    Residuals enter the curve times `load` (people,). A person's leverage on ε is in proportion to `pull × v`.
    """
    square = load * load
    linear = (counts * np.array([pull, square, square * square])) @ v.T
    return np.concatenate([linear, (counts * np.array([square * pull, pull * pull])) @ (v * v).T])


class Moments:
    """What the working model expects of Σ (load × e)², for one regime. Each is (horizons,), and adds up over steps."""

    def __init__(self, horizons: int) -> None:
        self.expected = np.zeros(horizons)  # with the true errors e
        self.shrunk = np.zeros(horizons)  # with residuals, which the fits have pulled in
        self.wobble = np.zeros(horizons)  # the variance of the sum

    def add(self, later: slice, sums: Floats, noise: Noise, kept: float = 1.0) -> None:
        """One step, from its `load_sums`. Its regression keeps a share `kept` of the variance in the residuals."""
        total, own, fourth, cubed, leverages = sums
        total = total + _TINY
        self.expected[later] += noise.dispersion * own / kept
        self.shrunk[later] += noise.dispersion * np.maximum(own - (2 * cubed - own * leverages / total) / total, 0)
        self.wobble[later] += noise.wildness * fourth / kept**2

    def scale(self, later: slice, factor: Floats) -> None:
        """Follow the curves, as they are multiplied by a factor."""
        self.expected[later] *= factor**2
        self.shrunk[later] *= factor**2
        self.wobble[later] *= factor**4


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
    is_risk: bool,
) -> Floats:
    """Rescale one regime's curves (horizons, people) in place, and return their degrees of freedom.

    `plug_in` is the part of them that is no residual, `Q* − ψ`, before its sampling weight.
    """
    expected = moments.expected
    own_freedom = 2 * expected**2 / (moments.wobble + 1e-12 * expected**2 + _TINY)
    # Only a risk has a variance that its mean implies, and so a working variance worth trusting.
    trust = PRIOR_FREEDOM / (PRIOR_FREEDOM + own_freedom) * is_risk
    unshrink = expected / np.maximum(moments.shrunk, 1e-6 * expected + _TINY)
    count = sample.people if sample.cluster is None else np.count_nonzero(np.bincount(sample.cluster, sample.frequency))
    counted_later = (count - 1) / count  # `covariance` undoes the shrinkage of equal units
    # Clusters pull their residuals in further than people do.
    by_unit = counted_later * np.array([people.shrinkage / units.shrinkage for people, units in leanings])
    everyone = np.sqrt(counted_later / units_of(np.ones(sample.rows), sample).shrinkage)
    freedom = np.minimum(own_freedom + PRIOR_FREEDOM, [max(one.units.effective - 1, 1) for one in leanings])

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

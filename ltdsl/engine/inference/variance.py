"""The covariance of estimates, from their influence curves. Clusters, weights and frequencies share this path."""

from collections.abc import Sequence
from math import inf, isnan, nan
from typing import NamedTuple

import numpy as np

from ltdsl.engine.interface import Sample
from ltdsl.util.arrays import Floats


class Means(NamedTuple):
    """One method's mean under each regime, on the outcome's scale. The robust variance is already in the curves."""

    values: Floats  # (horizons, regimes); NaN where there is no estimate
    influence: Floats | None  # (horizons, regimes, people)
    freedom: Floats  # (horizons, regimes): of each variance; inf for a normal interval, NaN for none
    ceiling: float = inf  # on the degrees of freedom of any combination


class Spread(NamedTuple):
    variance: Floats  # (combinations,); NaN where there is no interval
    freedom: Floats  # (combinations,)


def combine(means: Means, slopes: Floats, sample: Sample) -> Spread:
    """The uncertainty of linear combinations of the means, given as (combinations, horizons, regimes)."""
    if means.influence is None:
        return Spread(np.full(len(slopes), nan), np.full(len(slopes), nan))
    found = variances(np.tensordot(slopes, means.influence), sample)
    sizes = np.abs(slopes) * np.sqrt([variances(at_horizon, sample) for at_horizon in means.influence])
    # One regime's horizons rest on the same people, so they count as one part.
    parts = sizes.sum(axis=1)
    with np.errstate(all="ignore"):
        freedoms = np.where(parts > 0, parts / np.where(slopes != 0, sizes / means.freedom, 0).sum(axis=1), inf)
    freedom = np.array([pooled_freedom(*one, means.ceiling) for one in zip(parts**2, freedoms, strict=True)])
    lacking = ((slopes != 0) & np.isnan(means.freedom)).any(axis=(1, 2))
    freedom[lacking] = found[lacking] = nan
    return Spread(found, freedom)


def pooled_freedom(parts: Sequence[float], freedoms: Sequence[float], ceiling: float) -> float:
    """Welch and Satterthwaite's degrees of freedom for a sum of variances."""
    wobble = sum(part**2 / freedom for part, freedom in zip(parts, freedoms, strict=True))
    return nan if isnan(wobble) else min(sum(parts) ** 2 / wobble if wobble else inf, ceiling)


def unit_count(sample: Sample) -> float:
    """The people, or the clusters that hold any."""
    return (
        sample.people
        if sample.cluster is None
        else int(np.count_nonzero(np.bincount(sample.cluster, sample.frequency)))
    )


def unit_totals(influence: Floats, sample: Sample) -> tuple[Floats, Floats | None]:
    """The curves (curves, people) as independent units: their values, and how many units each stands for."""
    if sample.cluster is None:
        return influence, sample.frequency
    counted = influence if sample.frequency is None else influence * sample.frequency
    totals = np.array([np.bincount(sample.cluster, curve) for curve in counted])
    totals = totals[:, np.bincount(sample.cluster, sample.frequency) > 0]
    return totals * (totals.shape[1] / sample.people), None


def covariance(influence: Floats, sample: Sample) -> Floats:
    """(curves, curves); NaN with fewer than two units. An influence curve's mean is zero."""
    totals, counted, divisor = _summands(influence, sample)
    return counted @ totals.T / divisor


def variances(influence: Floats, sample: Sample) -> Floats:
    """The diagonal of `covariance`."""
    totals, counted, divisor = _summands(influence, sample)
    return np.asarray(np.vecdot(counted, totals) / divisor)


def _summands(influence: Floats, sample: Sample) -> tuple[Floats, Floats, float]:
    totals, repeats = unit_totals(influence, sample)
    units = totals.shape[1] if repeats is None else repeats.sum()
    return totals, totals if repeats is None else totals * repeats, units * (units - 1) if units > 1 else nan


def check_mean_zero(influence: Floats, sample: Sample, tolerance: float = 1e-7) -> None:
    """Every estimator solves its own estimating equation. If one has not, its number is wrong."""
    curves = influence.reshape(-1, sample.rows)
    mean = curves.mean(axis=1) if sample.frequency is None else curves @ sample.frequency / sample.people
    spread = np.sqrt(np.einsum("ij,ij->i", curves, curves) / sample.rows)
    if not (np.abs(mean) <= tolerance * spread + 1e-9).all():
        raise ArithmeticError(f"an influence curve's mean is {np.abs(mean).max():.3g}, not zero")

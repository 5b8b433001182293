"""The covariance of estimates, from their influence curves. Clusters, weights and frequencies share this path."""

from collections.abc import Sequence
from math import inf, isnan, nan

import numpy as np

from ltdsl.engine.sample import Sample
from ltdsl.util.arrays import Floats, Numbers


def covariance(influence: Floats, sample: Sample) -> Floats:
    """(curves, curves); NaN with fewer than two units. An influence curve's mean is zero."""
    totals, counted, divisor = _summands(influence, sample)
    return counted @ totals.T / divisor


def variances(influence: Floats, sample: Sample) -> Floats:
    """The diagonal of `covariance`."""
    totals, counted, divisor = _summands(influence, sample)
    return np.asarray(np.vecdot(counted, totals) / divisor)


def _summands(influence: Floats, sample: Sample) -> tuple[Floats, Floats, float]:
    totals, repeats = sample.by_unit(influence)
    units = totals.shape[1] if repeats is None else repeats.sum()
    return totals, totals if repeats is None else totals * repeats, units * (units - 1) if units > 1 else nan


def satterthwaite(parts: Sequence[float], dfs: Sequence[float]) -> float:
    """The degrees of freedom of a sum of variances (Satterthwaite 1946; Welch 1947)."""
    wobble = sum(part**2 / df for part, df in zip(parts, dfs, strict=True))
    return nan if isnan(wobble) else sum(parts) ** 2 / wobble if wobble else inf


def check_mean_zero(influence: Floats, sample: Sample, level: Numbers, tolerance: float = 1e-7) -> None:
    """Every estimator solves its own estimating equation. If one has not, its number is wrong.

    `level` holds outcomes or their means, with whose distance from 0 the rounding grows.
    """
    curves = influence.reshape(-1, sample.rows)
    mean = curves.mean(axis=1) if sample.frequency is None else curves @ sample.frequency / sample.people
    size = np.sqrt(np.einsum("ij,ij->i", curves, curves) / sample.rows)
    rounding = 1e-9 + 1e-12 * np.abs(np.nan_to_num(level)).max()
    if not (np.abs(mean) <= tolerance * size + rounding).all():
        raise ArithmeticError(f"an influence curve's mean is {np.abs(mean).max():.3g}, not zero")

"""The covariance of estimates, from their influence curves. Clusters, weights and frequencies share this path."""

import numpy as np

from ltdsl.arrays import Floats
from ltdsl.engine.interface import Sample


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
    totals, repeats = unit_totals(influence, sample)
    units = totals.shape[1] if repeats is None else repeats.sum()
    products: Floats = (totals if repeats is None else totals * repeats) @ totals.T
    return products / (units * (units - 1)) if units > 1 else products * np.nan


def check_mean_zero(influence: Floats, sample: Sample) -> None:
    """Every estimator solves its own estimating equation. If one has not, its number is wrong."""
    curves = influence.reshape(-1, sample.rows)
    mean = curves.mean(axis=1) if sample.frequency is None else curves @ sample.frequency / sample.people
    spread = np.sqrt(np.einsum("ij,ij->i", curves, curves) / sample.rows)
    if not (np.abs(mean) <= 1e-7 * spread + 1e-9).all():
        raise ArithmeticError(f"an influence curve's mean is {np.abs(mean).max():.3g}, not zero")

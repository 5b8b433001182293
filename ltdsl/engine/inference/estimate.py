"""An estimate with its influence curve and its degrees of freedom. Arithmetic on it is the delta method."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import inf, isnan, log, nan

import numpy as np

from ltdsl.engine.inference.variance import covariance, satterthwaite, variances
from ltdsl.engine.sample import Sample
from ltdsl.util.arrays import Floats

_MOST_COVARIED = 200  # estimates whose whole covariance is worked out at once


@dataclass(frozen=True, eq=False)
class Estimates:
    """What one estimator gives, such as means as (horizons, regimes). Indexing it gives an `Estimate`."""

    values: Floats  # NaN where there is no estimate
    influence: Floats | None  # with people on a further axis. The robust variance is already in the curves
    df: Floats  # of each variance; inf for a normal interval, NaN for none
    sample: Sample
    max_df: float = inf  # of any function of them
    is_one_model: bool = False  # then a function of several has the least of their degrees of freedom

    @staticmethod
    def of(values: Floats, influence: Floats | None, sample: Sample) -> Estimates:
        """With normal intervals, if any."""
        return Estimates(values, influence, np.full(values.shape, nan if influence is None else inf), sample)

    @staticmethod
    def side_by_side(parts: Sequence[Estimates]) -> Estimates:
        """Several batches' means."""
        if len(parts) == 1:
            return parts[0]
        curves = [part.influence for part in parts if part.influence is not None]
        values, df = np.hstack([part.values for part in parts]), np.hstack([part.df for part in parts])
        return Estimates(values, np.hstack(curves) if curves else None, df, parts[0].sample, parts[0].max_df)

    def __getitem__(self, index: int | tuple[int, int]) -> Estimate:
        place = index if isinstance(index, int) else index[0] * self.values.shape[1] + index[1]
        return Estimate(self.values.item(place), self, {place: 1.0})

    @cached_property
    def curves(self) -> Floats:
        assert self.influence is not None
        return self.influence.reshape(-1, self.sample.rows)

    @cached_property
    def covariance(self) -> Floats | None:
        return covariance(self.curves, self.sample) if self.values.size <= _MOST_COVARIED else None

    @cached_property
    def se(self) -> Floats:
        return np.sqrt(variances(self.curves, self.sample) if self.covariance is None else self.covariance.diagonal())


@dataclass(frozen=True, eq=False)
class Estimate:
    """A function of one estimator's estimates. Its curve is kept as a gradient, so arithmetic reads no person."""

    value: float
    source: Estimates
    gradient: dict[int, float]  # in the source's values, flattened

    def __add__(self, other: Estimate | float) -> Estimate:
        if not isinstance(other, Estimate):
            return Estimate(self.value + other, self.source, self.gradient)
        assert other.source is self.source
        summed = {place: self.gradient.get(place, 0) + slope for place, slope in other.gradient.items()}
        return Estimate(self.value + other.value, self.source, self.gradient | summed)

    def __mul__(self, factor: Estimate | float) -> Estimate:
        if not isinstance(factor, Estimate):
            return self._chained(self.value * factor, factor)
        return self * factor.value + factor._chained(0, self.value)

    def __truediv__(self, divisor: Estimate) -> Estimate:
        return self * divisor._chained(1 / divisor.value, -1 / divisor.value**2)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Estimate) -> Estimate:
        return self + other * -1

    def __rsub__(self, other: float) -> Estimate:
        return self * -1 + other

    def log(self) -> Estimate:
        return self._chained(log(self.value), 1 / self.value) if self.value > 0 else self * nan

    def logit(self) -> Estimate:
        return self.log() - (1 - self).log()

    def _chained(self, value: float, derivative: float) -> Estimate:
        return Estimate(value, self.source, {place: derivative * slope for place, slope in self.gradient.items()})

    @property
    def influence(self) -> Floats:
        """(people,)"""
        curves = self.source.curves
        terms = (curves[at] if slope == 1 else slope * curves[at] for at, slope in self.gradient.items())
        return np.asarray(reduce(np.add, terms))

    @cached_property
    def variance(self) -> float:
        return nan if self.source.influence is None else covariance_of([self]).item()

    @property
    def df(self) -> float:
        """Satterthwaite's, across regimes. One regime's horizons rest on the same people, so they count as one part."""
        source = self.source
        if any(isnan(source.df.item(place)) for place in self.gradient):
            return nan
        if source.is_one_model:
            return min(float(source.df.item(place)) for place in self.gradient)
        sizes, doubts = defaultdict[int, float](float), defaultdict[int, float](float)
        for place, slope in self.gradient.items():
            regime, size = place % source.values.shape[-1], abs(slope) * source.se.item(place)
            sizes[regime] += size
            doubts[regime] += size / source.df.item(place)
        dfs = [size / doubts[regime] if doubts[regime] else inf for regime, size in sizes.items()]
        return min(satterthwaite([size**2 for size in sizes.values()], dfs), source.max_df)


def covariance_of(estimates: Sequence[Estimate]) -> Floats:
    source = estimates[0].source
    if source.covariance is None or any(estimate.source is not source for estimate in estimates):
        return covariance(np.array([estimate.influence for estimate in estimates]), source.sample)
    places = list({place for estimate in estimates for place in estimate.gradient})
    jacobian = np.array([[estimate.gradient.get(place, 0) for place in places] for estimate in estimates])
    return np.asarray(jacobian @ source.covariance.take(places, 0).take(places, 1) @ jacobian.T)

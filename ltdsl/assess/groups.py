"""Observed against predicted values in groups of people, and how far chance alone could part them."""

from collections.abc import Iterator, Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from ltdsl.engine.inference import student
from ltdsl.util import arrays
from ltdsl.util.arrays import Floats, Integers, Numbers

_ENOUGH_FOR_CUTS = 5_000
_SUMS = 7  # in a comparison's totals, before those of the clusters


class Counting(NamedTuple):
    """How some rows count. The arrays are (rows,)."""

    heads: Floats  # the people that each stands for
    sampling: Floats
    cluster: Integers | None
    clusters: int  # in the whole study

    @property
    def mass(self) -> Floats:
        return self.heads * self.sampling

    def by_cluster(self, terms: Floats) -> Floats:
        """From (sums, rows) to (sums, clusters)."""
        assert self.cluster is not None
        sums = [np.bincount(self.cluster, row, self.clusters) for row in terms]
        return np.array(sums, float).reshape(-1, self.clusters)


def head_count(heads: Floats, chosen: Numbers) -> int:
    """How many people the chosen rows stand for."""
    return round(float(heads @ chosen))


def quantiles(values: Numbers, shares: Sequence[float], heads: Floats) -> list[float]:
    """As if each row were written out `heads` times."""
    return list(arrays.quantiles(values, np.array(shares), None if (heads == 1).all() else heads).tolist())


def cuts(values: Numbers, shares: Sequence[float], heads: Floats) -> Numbers:
    """Rough quantiles, which are enough to form groups: those of some thousands of people, evenly spaced."""
    stride = max(1, int(heads.sum()) // _ENOUGH_FOR_CUTS)
    if (heads == 1).all():
        some = np.sort(values[::stride])
    else:
        ends = np.cumsum(heads)
        some = np.sort(values[np.searchsorted(ends, np.arange(0, ends[-1], stride), "right")])
    return some[[int(share * (len(some) - 1)) for share in shares]]


def _ranked(values: Numbers, groups: int, heads: Floats) -> Integers:
    """Each value's group, from 0. Equal values share one, so a group may be empty."""
    rank = np.zeros(len(values), np.int8)
    lowest, highest = values.min(), values.max()
    for cut in cuts(values, [i / groups for i in range(1, groups)], heads):
        rounding = 1e-12 * abs(float(cut))  # by which equal predictions may differ
        # Nobody is above the highest value, so where many hold it the cut falls just below.
        is_top = lowest < cut - rounding and highest <= cut + rounding
        rank += values >= cut - rounding if is_top else values > cut + rounding
    return rank.astype(np.intp)


def between_clusters(sums: Floats, masses: Floats) -> tuple[Floats, float]:
    """The variance of totals of (…, clusters) sums, and its degrees of freedom. `masses` are the clusters' sizes."""
    shares = masses / masses.sum()
    effective = float(1 / (shares @ shares))
    df = max(effective - 1, 0.1)  # one cluster tells next to nothing
    centred = sums - sums.sum(axis=-1, keepdims=True) * shares
    return np.asarray((centred * centred).sum(axis=-1) * effective / df), df


def p_value(gap: float, se: float, df: float) -> float:
    return student.p_value(gap / se, df) if se else 1.0


class Group(NamedTuple):
    group: int
    people: int
    value: float  # the mean of what they are grouped by
    predicted: float
    observed: float
    se: float  # of observed − predicted
    p_value: float


class GroupComparison:
    """Observed against predicted values, ready to be added up by any grouping."""

    def __init__(self, observed: Numbers, predicted: Floats, spread: Floats, counting: Counting) -> None:
        """`spread` is each person's variance, if the model is right."""
        self._counting, self._mass, self._residual = counting, counting.mass, observed - predicted
        mass, squared = self._mass, self._mass * counting.sampling
        self._terms = [counting.heads, mass, mass * predicted, mass * observed]
        self._terms += [squared * spread, squared * self._residual**2]

    def totals(self, values: Numbers, groups: int) -> Floats:
        """(sums, groups), and then each cluster's residual and mass. The totals of several steps can be added."""
        heads, _, cluster, clusters = self._counting
        rank = _ranked(values, groups, heads)
        sums = [np.bincount(rank, term, groups) for term in (*self._terms, self._mass * values)]
        if cluster is not None:
            cell = cluster.astype(np.intp) * groups + rank
            sums += [np.bincount(cell, term, clusters * groups) for term in (self._mass * self._residual, self._mass)]
        return np.concatenate(sums, dtype=float).reshape(-1, groups)


def read_groups(totals: Floats) -> Iterator[Group]:
    for number, column in enumerate(totals.T, 1):
        people, mass, predicted, observed, expected, seen, value = column[:_SUMS].tolist()
        if mass:
            clustered, df = between_clusters(*column[_SUMS:].reshape(2, -1)) if len(column) > _SUMS else (0, inf)
            # With few events any one of these variances can be far too small.
            se = max(expected, seen, float(clustered)) ** 0.5 / mass
            p = p_value((observed - predicted) / mass, se, df)
            yield Group(number, round(people), value / mass, predicted / mass, observed / mass, se, p)

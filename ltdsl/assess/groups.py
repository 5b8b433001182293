"""Observed against predicted values in groups of people."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ltdsl import arrays
from ltdsl.arrays import Floats, Integers, Numbers

_ENOUGH_FOR_CUTS = 5_000


def head_count(heads: Floats, chosen: Numbers) -> int:
    """How many people the chosen rows stand for."""
    return round(float(heads @ chosen))


def quantiles(values: Numbers, shares: Sequence[float], heads: Floats) -> list[float]:
    """As if each row were written out `heads` times."""
    return list(arrays.quantiles(values, np.array(shares), None if (heads == 1).all() else heads).tolist())


def cuts(values: Numbers, shares: Sequence[float]) -> Numbers:
    """Rough quantiles, which are enough to form groups."""
    some = np.sort(values[:: max(1, len(values) // _ENOUGH_FOR_CUTS)])
    return some[[int(share * (len(some) - 1)) for share in shares]]


def ranked(values: Numbers, groups: int) -> Integers:
    """Each value's group, from 0. Equal values share one, so a group may be empty."""
    rank = np.zeros(len(values), np.int8)
    for cut in cuts(values, [i / groups for i in range(1, groups)]):
        rank += values > cut
    return rank.astype(np.intp)


class Group(NamedTuple):
    group: int
    people: int
    value: float  # the mean of what they are grouped by
    predicted: float
    observed: float
    se: float  # of observed − predicted


class Comparison:
    """Observed against predicted values, ready to be added up by any grouping."""

    def __init__(self, observed: Numbers, predicted: Floats, spread: Floats, heads: Floats, sampling: Floats) -> None:
        """`spread` is each person's variance, if the model is right."""
        self._mass = mass = heads * sampling
        squared = mass * sampling
        residual = observed - predicted
        self._terms = [heads, mass, mass * predicted, mass * observed, squared * spread, squared * residual**2]

    def totals(self, values: Numbers, groups: int) -> Floats:
        """(7, groups). The totals of several steps can be added."""
        rank = ranked(values, groups)
        return np.array([np.bincount(rank, term, groups) for term in (*self._terms, self._mass * values)])


def read_groups(totals: Floats) -> Iterator[Group]:
    for number, (people, mass, predicted, observed, expected, seen, value) in enumerate(totals.T.tolist(), 1):
        if mass:
            # With few events either variance alone can be far too small.
            se = max(expected, seen) ** 0.5 / mass
            yield Group(number, round(people), value / mass, predicted / mass, observed / mass, se)

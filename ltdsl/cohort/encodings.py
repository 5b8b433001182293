"""Encodings that learn from a fit's own rows: levels, knots and scaling."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Protocol

import numpy as np

from ltdsl.arrays import Floats, Numbers, quantiles


class Encoding(Protocol):
    @property
    def suffixes(self) -> Sequence[str]:
        """One for each column."""

    def column(self, x: Numbers, which: int) -> Numbers: ...


class Levels:
    """An indicator for each level. The first is the reference, which most terms leave out."""

    def __init__(self, x: Numbers, name: Callable[[float], str], is_text: bool) -> None:
        levels = _distinct(x)
        self._name = name
        self._is_text = is_text
        self._levels = levels

    def __len__(self) -> int:
        return len(self._levels)

    @cached_property
    def _named(self) -> list[tuple[str, float]]:
        named = [(self._name(level), level) for level in self._levels]
        return sorted(named) if self._is_text else named

    @cached_property
    def suffixes(self) -> list[str]:
        return [f"[{name}]" for name, _ in self._named]

    def column(self, x: Numbers, which: int) -> Numbers:
        return np.equal(x, self._named[which][1])

    def unseen(self, x: Numbers) -> Numbers:
        others = list(set(_distinct(x)) - set(self._levels))
        return np.isin(x, others) if others else np.zeros(len(x), bool)


def _distinct(x: Numbers) -> list[float]:
    """The values that occur, in order."""
    if x.dtype.kind != "i" or len(x) < 1_000:
        return sorted(set(x.tolist())) if len(x) < 1_000 else list(np.unique(x).tolist())
    low, high = int(x.min()), int(x.max())
    # Codes are few and dense, so the first rows usually show every one that there can be.
    if len(first := set(x[:200].tolist())) == high - low + 1:
        return sorted(first)
    return list((np.flatnonzero(np.bincount(x)) if low >= 0 and high < 2**16 else np.unique(x)).tolist())


class Polynomial:
    """Powers of the standardised value, each centred: the same model as R's `poly`."""

    def __init__(self, x: Numbers, degree: int, frequency: Floats | None) -> None:
        self.suffixes = [f"[{power}]" for power in range(1, degree + 1)]
        x = x.astype(float)
        self._centre = np.average(x, weights=frequency)
        self._scale = np.sqrt(np.average((x - self._centre) ** 2, weights=frequency)) if np.ptp(x) else np.inf
        self._means = [np.average(self._power(x, which), weights=frequency) for which in range(degree)]

    def _power(self, x: Numbers, which: int) -> Floats:
        standard: Floats = (x - self._centre) / self._scale
        power = standard
        for _ in range(which):
            power = power * standard
        return power

    def column(self, x: Numbers, which: int) -> Numbers:
        return np.subtract(self._power(x, which), self._means[which])


class NaturalSpline:
    """A natural cubic spline with knots at quantiles: the same model as R's `ns`.

    The basis is that of Hastie, Tibshirani and Friedman (2009), section 5.2.1. Knots that
    coincide count once.
    """

    def __init__(self, x: Numbers, degrees: int, frequency: Floats | None) -> None:
        knots = np.unique(quantiles(x.astype(float), np.linspace(0, 1, degrees + 1), frequency))
        self._start, self._width = knots[0], knots[-1] - knots[0] or 1.0
        self._knots = (knots - self._start) / self._width
        self.suffixes = [f"[{which}]" for which in range(1, max(2, len(knots)))]

    def column(self, x: Numbers, which: int) -> Numbers:
        unit: Floats = (x - self._start) / self._width
        if which == 0:
            return unit
        beyond = _positive_cube(unit - 1)
        left, right = ((_positive_cube(unit - knot) - beyond) / (1 - knot) for knot in self._knots[[which - 1, -2]])
        return np.asarray(left - right)


def _positive_cube(x: Floats) -> Floats:
    x = np.maximum(x, 0, out=x)
    return x * x * x

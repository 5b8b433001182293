"""Encodings that learn from a fit's own rows: levels, knots and scaling."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Protocol

import numpy as np

from ltdsl.util.arrays import Floats, Numbers, quantiles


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
    """A natural cubic spline with knots at quantiles, in the basis of R's `ns`. Knots that coincide count once.

    Truncated powers would be simpler, but are collinear to rounding where a skewed covariate crowds the knots.
    """

    def __init__(self, x: Numbers, degrees: int, frequency: Floats | None) -> None:
        knots = np.unique(quantiles(x.astype(float), np.linspace(0, 1, degrees + 1), frequency))
        self._start, self._width = knots[0], knots[-1] - knots[0] or 1.0
        self._knots = (knots - self._start) / self._width if len(knots) > 1 else np.array([0.0, 1.0])
        self._origins, self._cubics = np.r_[0, self._knots], _natural_cubics(self._knots)
        self.suffixes = [f"[{which}]" for which in range(1, len(self._knots))]

    def column(self, x: Numbers, which: int) -> Numbers:
        unit: Floats = np.subtract(x, self._start, dtype=float) / self._width
        piece = (unit >= self._knots[:, None]).sum(axis=0, dtype=np.int16).astype(np.intp)
        unit -= self._origins.take(piece)
        highest, *lower = self._cubics[which]
        result: Floats = highest.take(piece)
        for coefficients in lower:
            result *= unit
            result += coefficients.take(piece)
        return result


def _natural_cubics(knots: Floats) -> Floats:
    """(columns, powers 3 to 0, pieces): before the first knot, and then in the distance from each knot."""
    padded, gaps = np.r_[[knots[0]] * 3, knots, [knots[-1]] * 3][:, None], np.diff(knots)[:, None]
    # Differentiate the cubic B-splines, less the first, twice. That gives their curvatures at the knots.
    slopes = 3 * np.diff(np.eye(len(knots) + 2)[:, 1:], axis=0) / (padded[4:-1] - padded[1:-4])
    curvatures = 2 * np.diff(slopes, axis=0) / (padded[4:-2] - padded[2:-4])
    natural = np.linalg.qr(curvatures[[0, -1]].T, mode="complete")[0][:, 2:]  # those with none at either end
    curvatures = curvatures @ natural
    curvatures[[0, -1]] = 0

    cubics = np.zeros((4, len(knots) + 1, len(gaps)))
    cube, square, slope, value = cubics
    left, right = curvatures[:-1], curvatures[1:]
    cube[1:-1], square[1:], slope[:] = (right - left) / (6 * gaps), curvatures / 2, slopes[0] @ natural
    slope[2:] += np.cumsum(gaps * (left + right) / 2, axis=0)
    value[2:] = np.cumsum(gaps * slope[1:-1] + gaps**2 * (2 * left + right) / 6, axis=0)
    return cubics.transpose(2, 0, 1).copy()

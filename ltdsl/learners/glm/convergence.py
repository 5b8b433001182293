"""How far a logistic regression is from its answer, by two measures.

A short step usually means that the fit has arrived. But one wild value can fill a column's Hessian, and keep the
steps short while every other row is still fitted badly. So the gradient must be small too, on typical rows' scale.
"""

from functools import cached_property
from math import sqrt
from typing import NamedTuple

import numpy as np

from ltdsl.learners.glm.basis import SAMPLE_ROWS, Basis
from ltdsl.learners.matrix import Matrix
from ltdsl.util.arrays import Flags, Floats

_ROWS = 32
_WILD = 3  # at each end of those rows
_BALANCED = 2e-5
_NEAR_LIMIT = 15  # log odds


class _Typical(NamedTuple):
    """Of the design's own columns, since mixing spreads a wild value over them all."""

    unmixing: Floats | None
    middles: Floats
    spreads: Floats
    is_indicator: Flags


class ConvergenceCheck:
    def __init__(self, design: Matrix, basis: Basis, levels: int = 1) -> None:
        """A multinomial fit has the coefficients of several levels, end to end."""
        self._design, self._basis = design, basis
        self.moments = basis.moments if levels == 1 else np.asarray(np.kron(np.identity(levels), basis.moments))
        self.sees_every_row = basis.x.shape[1] <= SAMPLE_ROWS

    def sizes(self, steps: Floats) -> list[float]:
        """The root mean square of the change that each step makes in η."""
        return [sqrt(abs(square)) for square in np.vecdot(steps.dot(self.moments), steps).tolist()]

    def is_balanced(self, gradient: Floats, variance: float) -> bool:
        """Whether no column asks for more than a tiny change in a typical row's η. `variance` is Σ w μ (1 − μ)."""
        unmixing, middles, spreads, _ = self._typical
        own = gradient.reshape(-1, len(middles))
        own = own if unmixing is None else own @ unmixing.T
        return bool((abs(own - own[:, :1] * middles) <= _BALANCED * max(1, variance) * spreads).all())

    def may_be_separated(self, beta: Floats) -> Flags:
        """The responses in which some level is all but certain."""
        own = beta if self._basis.mixing is None else beta @ self._basis.mixing
        return np.asarray(((abs(own) > _NEAR_LIMIT) & self._typical.is_indicator)[:, 1:].any(axis=1))

    @cached_property
    def _typical(self) -> _Typical:
        x, mixing, unmixing = self._design, self._basis.mixing, None
        some = np.asarray(x.on(slice(0, None, max(1, x.shape[1] // _ROWS))))[self._basis.kept]
        squares = self._basis.moments.diagonal()
        if mixing is not None:
            unmixing = np.asarray(np.linalg.inv(mixing))
            squares = np.square(unmixing).sum(axis=1)
        some, wild, scales = np.sort(some), min(_WILD, some.shape[1] // 4), np.sqrt(squares)
        spreads = some[:, -1 - wild] - some[:, wild]
        # A column that is mostly one value, to rounding, is taken for an indicator.
        is_indicator = abs(spreads * (spreads - 1)) < 1e-9
        spreads = np.where(spreads > 1e-15 * scales, spreads, np.minimum(1, scales))
        return _Typical(unmixing, some[:, some.shape[1] // 2], spreads, is_indicator)

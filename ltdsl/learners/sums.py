"""The sums over people that a logistic regression needs, taken over blocks of rows on every core."""

from math import ceil
from typing import Any

import numpy as np

from ltdsl.arrays import Flags, Floats, Integers, Numbers
from ltdsl.threads import blocks, spread

_Block = tuple[Numbers, Numbers, Numbers | None]  # x (columns, rows), y (responses, rows), weights (rows,)
_BLOCK_ENTRIES = 2**17  # so that a block stays in the cache between the passes over it


class Sums:
    def __init__(self, x: Floats, y: Numbers, weights: Floats | None) -> None:
        self._whole: _Block = (x, y, weights)
        self._pieces = blocks(x.shape[1], max(1_024, 4 * len(x), _BLOCK_ENTRIES // (len(y) + len(x) // 8)))
        self._blocks: dict[tuple[int, type], _Block] = {}

    def _block(self, piece: int, responses: Integers, precision: type[np.floating[Any]]) -> _Block:
        if (piece, precision) not in self._blocks:
            x, y, weights = (None if array is None else array[..., self._pieces[piece]] for array in self._whole)
            assert x is not None and y is not None
            if precision is np.float32:
                x, y, weights = (
                    x.astype(precision),
                    y.astype(precision),
                    None if weights is None else weights.astype(precision),
                )
            self._blocks[piece, precision] = x, y, weights
        x, y, weights = self._blocks[piece, precision]
        return x, y if len(responses) == len(y) else y[responses], weights

    def gradient(
        self, responses: Integers, beta: Floats, precision: type[np.floating[Any]], shared_hessian: Flags, exact: bool
    ) -> tuple[Floats, Floats, Floats]:
        """Each response's gradient; one Hessian for those flagged, and the multiple of it that suits each."""
        negated = (-beta).astype(precision)
        columns, people = self._whole[0].shape
        # A sample of the rows steers almost as well as all of them.
        share = 1.0 if exact else min(1.0, max(16_000, 400 * columns) / people)
        flagged = slice(None) if shared_hessian.all() else shared_hessian

        def of_block(piece: int) -> tuple[Numbers, Numbers | float, Numbers | float]:
            x, y, weights = self._block(piece, responses, precision)
            hessian, scales = 0.0, 0.0
            with np.errstate(all="ignore"):
                mu = _expit_of_negated(product(negated, x))
                if shared_hessian.any():
                    variance = 1 - mu[flagged]
                    variance *= mu[flagged]
                    if weights is not None:
                        variance *= weights
                    scales = variance.sum(axis=1)
                    rows = ceil(share * x.shape[1])
                    scaled = x[:, :rows] * np.sqrt(variance[:, :rows].sum(axis=0) * (x.shape[1] / rows))
                    hessian = np.dot(scaled, scaled.T)
                return _gradient(x, y, weights, mu), hessian, scales

        gradient, hessian, scales = _added(spread(of_block, range(len(self._pieces))))
        return gradient, hessian, scales / scales.sum()

    def everything(self, responses: Integers, beta: Floats) -> tuple[Floats, Floats, Floats]:
        """Each response's own gradient, Hessian and loss, in double precision."""

        def of_block(piece: int) -> tuple[Numbers, Numbers, Numbers]:
            x, y, weights = self._block(piece, responses, np.float64)
            eta = beta @ x
            # Written so that nothing overflows or cancels, however large η is.
            tail = np.exp(-np.abs(eta))
            loss = np.log1p(tail) + eta * ((eta > 0) - y)
            larger = 1 / (1 + tail)  # of μ and 1 − μ
            smaller = tail * larger
            variance = smaller * larger if weights is None else smaller * larger * weights
            # A few responses at a time, to bound the memory.
            hessians = [(x * some[:, None]) @ x.T for some in _few_at_a_time(variance, x.size)]
            return (
                _gradient(x, y, weights, np.where(eta > 0, larger, smaller)),
                hessians[0] if len(hessians) == 1 else np.concatenate(hessians),
                loss.sum(axis=1) if weights is None else loss @ weights,
            )

        return _added(spread(of_block, range(len(self._pieces))))


def product(coefficients: Numbers, x: Numbers, out: Numbers | None = None) -> Numbers:
    """`coefficients @ x`. For a few rows, BLAS is quicker when it takes them one by one."""
    out = np.empty((len(coefficients), x.shape[1]), x.dtype) if out is None else out
    # For a small result, only `dot` lets other threads run. But it would copy a block that is a view.
    multiply = np.dot if x.flags.forc and out.flags.c_contiguous else np.matmul
    for rows, result in zip(coefficients, out, strict=True) if len(out) <= 3 else [(coefficients, out)]:
        multiply(rows, x, out=result)
    return out


def _few_at_a_time(variance: Numbers, entries: int) -> list[Numbers]:
    few = max(1, 2 * _BLOCK_ENTRIES // entries)
    return [variance[first : first + few] for first in range(0, len(variance), few)]


def _expit_of_negated(negated: Numbers) -> Numbers:
    np.exp(negated, out=negated)
    negated += 1
    return np.divide(1, negated, out=negated)


def _gradient(x: Numbers, y: Numbers, weights: Numbers | None, mu: Numbers) -> Numbers:
    residual = np.subtract(y, mu, out=mu)
    if weights is not None:
        residual *= weights
    return product(residual, x.T)


def _added(parts: list[Any]) -> tuple[Floats, Floats, Floats]:
    first, second, third = (
        np.asarray(part[0], float) if len(part) == 1 else np.add.reduce(part, dtype=float)
        for part in zip(*parts, strict=True)
    )
    return first, second, third

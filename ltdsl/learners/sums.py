"""The sums over people that a logistic regression needs, taken over blocks of rows on every core."""

from math import ceil
from typing import Any, NamedTuple

import numpy as np

from ltdsl.arrays import Flags, Floats, Integers, Numbers
from ltdsl.threads import blocks, spread

_BLOCK_ENTRIES = 2**17  # so that a block stays in the cache between the passes over it


class _Block(NamedTuple):
    x: Numbers  # (columns, rows)
    y: Numbers  # (responses, rows)
    weights: Numbers | None  # (rows,)

    def responses(self, chosen: Integers) -> Numbers:
        is_run = chosen[-1] - chosen[0] + 1 == len(chosen)
        return self.y[chosen[0] : chosen[-1] + 1] if is_run else self.y[chosen]


class Sums:
    def __init__(self, x: Floats, y: Numbers, weights: Floats | None) -> None:
        self.columns, self.people = x.shape
        self.is_quick = x.size < 2**23 and len(x) < 64  # a pass takes milliseconds, and so does a Hessian
        pieces = blocks(self.people, rows_per_block(len(x), len(y) // (1 + self.is_quick)))
        self._double = [_Block(x[:, rows], y[:, rows], None if weights is None else weights[rows]) for rows in pieces]
        self._single: list[_Block] = []

    def prepare_single_precision(self) -> None:
        def narrowed(block: _Block) -> _Block:
            x, y, weights = block
            with np.errstate(over="ignore"):
                return _Block(x.astype("f4"), y.astype("f4"), None if weights is None else weights.astype("f4"))

        self._single = spread(narrowed, self._double)

    def gradient(
        self, responses: Integers, beta: Floats, precision: type[np.floating[Any]], shared_hessian: Flags, exact: bool
    ) -> tuple[Floats, Floats, Floats]:
        """Each response's gradient; one Hessian for those flagged, and the multiple of it that suits each."""
        negated = (-beta).astype(precision)
        # A sample of the rows steers almost as well as all of them.
        share = 1.0 if exact else min(1.0, max(12_000, 150 * self.columns) / self.people)
        flagged = (slice(None) if shared_hessian.all() else shared_hessian) if shared_hessian.any() else None

        def of_block(block: _Block) -> tuple[Numbers, Numbers | float, Numbers | float]:
            hessian, scales = 0.0, 0.0
            with np.errstate(all="ignore"):
                mu = _expit_of_negated(product(negated, block.x))
                if flagged is not None:
                    rows = ceil(share * mu.shape[1])
                    variance = mu[flagged, :rows] * (1 - mu[flagged, :rows])
                    variance *= mu.shape[1] / rows * (1 if block.weights is None else block.weights[:rows])
                    scaled = block.x[:, :rows] * np.sqrt(variance.sum(axis=0))
                    hessian, scales = np.dot(scaled, scaled.T), variance.sum(axis=1)
                return product(_weighted_residual(block, responses, mu), block.x.T), hessian, scales

        gradient, hessian, scales = _added(spread(of_block, self._single if precision is np.float32 else self._double))
        return gradient, hessian, scales / scales.sum()

    def everything(self, responses: Integers, beta: Floats) -> tuple[Floats, Floats, Floats]:
        """Each response's own gradient, Hessian and loss, in double precision."""

        def of_block(block: _Block) -> tuple[Numbers, Numbers, Numbers]:
            x, y, weights = block.x, block.responses(responses), block.weights
            eta = beta @ x
            softplus = np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta)))  # log(1 + exp η), without overflow
            mu, loss = np.exp(eta - softplus), softplus - y * eta
            variance, residual = mu - mu * mu, y - mu
            if weights is not None:
                variance, residual, loss = variance * weights, residual * weights, loss * weights
            few = max(1, 2 * _BLOCK_ENTRIES // x.size)  # responses at a time, to bound the memory
            if len(beta) <= few:
                hessians = (x * variance[:, None]) @ x.T
            else:
                hessians = np.concatenate([(x * variance[i : i + few, None]) @ x.T for i in range(0, len(beta), few)])
            return residual @ x.T, hessians, np.add.reduce(loss, axis=1)

        return of_block(self._double[0]) if len(self._double) == 1 else _added(spread(of_block, self._double))


def rows_per_block(columns: int, responses: int) -> int:
    return max(1_024, 4 * columns, _BLOCK_ENTRIES // (max(1, responses) + columns // 8))


def product(coefficients: Numbers, x: Numbers, out: Numbers | None = None) -> Numbers:
    """`coefficients @ x`. For a few rows, BLAS is quicker when it takes them one by one."""
    out = np.empty((len(coefficients), x.shape[1]), x.dtype) if out is None else out
    # For a small result, only `dot` lets other threads run. But it would copy a block that is a view.
    multiply = np.dot if x.flags.forc and out.flags.c_contiguous else np.matmul
    for rows, result in zip(coefficients, out, strict=True) if len(out) <= 3 else [(coefficients, out)]:
        multiply(rows, x, out=result)
    return out


def _expit_of_negated(negated: Numbers) -> Numbers:
    np.exp(negated, out=negated)
    negated += 1
    return np.divide(1, negated, out=negated)


def _weighted_residual(block: _Block, responses: Integers, mu: Numbers) -> Numbers:
    residual = np.subtract(block.responses(responses), mu, out=mu)
    if block.weights is not None:
        residual *= block.weights
    return residual


def _added(parts: list[Any]) -> tuple[Floats, Floats, Floats]:
    first, second, third = (np.add.reduce(part, dtype=float) for part in zip(*parts, strict=True))
    return first, second, third

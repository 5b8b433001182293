"""The sums over people that a logistic regression needs, taken over blocks of rows on every core."""

from math import ceil
from typing import Any, NamedTuple

import numpy as np

from ltdsl.arrays import Flags, Floats, Integers, Numbers
from ltdsl.learners.links import softplus
from ltdsl.learners.matrix import Matrix, sparse_columns
from ltdsl.threads import blocks, spread

_BLOCK_ENTRIES = 2**18  # so that a block stays in the cache between the passes over it


class _Block(NamedTuple):
    x: Matrix
    y: Numbers  # (responses, rows)
    weights: Numbers | None  # (rows,)

    def responses(self, chosen: Integers) -> Numbers:
        is_run = chosen[-1] - chosen[0] + 1 == len(chosen)
        return self.y[chosen[0] : chosen[-1] + 1] if is_run else self.y[chosen]


class Sums:
    def __init__(self, x: Floats, y: Numbers, weights: Floats | None) -> None:
        apart = sparse_columns(x)
        dense, self.people = len(x) - (0 if apart is None else int(apart.sum())), x.shape[1]
        self.is_quick = x.size < 2**23 and len(x) < 64  # a pass takes milliseconds, and so does a Hessian
        # A sample of the rows steers almost as well as all of them, unless some columns are rare.
        self._share = min(1.0, max(12_000, 150 * len(x)) / self.people) if apart is None else 1.0

        def cut(rows: slice) -> _Block:
            return _Block(Matrix.of(x[:, rows], apart), y[:, rows], None if weights is None else weights[rows])

        pieces = blocks(self.people, rows_per_block(dense, len(y) // (1 + self.is_quick)))
        self._double, self._single = spread(cut, pieces, worthwhile=apart is not None), list[_Block]()

    def prepare_single_precision(self) -> None:
        def narrowed(block: _Block) -> _Block:
            x, y, weights = block
            with np.errstate(over="ignore"):
                return _Block(x.single(), y.astype("f4"), None if weights is None else weights.astype("f4"))

        self._single = spread(narrowed, self._double)

    def gradient(
        self, responses: Integers, beta: Floats, precision: type[np.floating[Any]], shared_hessian: Flags
    ) -> tuple[Floats, Floats, Floats]:
        """Each response's gradient; one Hessian for those flagged, and the multiple of it that suits each."""
        negated = (-beta).astype(precision)
        flagged = (slice(None) if shared_hessian.all() else shared_hessian) if shared_hessian.any() else None

        def of_block(block: _Block) -> tuple[Numbers, Numbers, Numbers]:
            hessian = scales = np.ones(1)  # unused, unless some are flagged
            with np.errstate(all="ignore"):
                mu = _expit_of_negated(block.x.combined(negated))
                if flagged is not None:
                    rows = ceil(self._share * mu.shape[1])
                    variance = mu[flagged, :rows] * (1 - mu[flagged, :rows])
                    variance *= mu.shape[1] / rows * (1 if block.weights is None else block.weights[:rows])
                    hessian, scales = block.x.gram(variance.sum(axis=0)), variance.sum(axis=1)
                return block.x.projected(_weighted_residual(block, responses, mu)), hessian, scales

        gradient, hessian, scales = _added(spread(of_block, self._single if precision is np.float32 else self._double))
        return gradient, hessian, scales / scales.sum()

    def everything(self, responses: Integers, beta: Floats) -> tuple[Floats, Floats, Floats]:
        """Each response's own gradient, Hessian and loss, in double precision."""

        def of_block(block: _Block) -> tuple[Numbers, Numbers, Numbers]:
            x, y, weights = block.x, block.responses(responses), block.weights
            # A small fit costs what its calls cost, so it takes all its responses in each.
            is_small = x.sparse is None and len(beta) * x.dense.size <= _BLOCK_ENTRIES
            eta = beta @ x.dense if is_small else x.combined(beta)
            normaliser = softplus(eta)
            mu, loss = np.exp(eta - normaliser), normaliser - y * eta
            variance, residual = mu - mu * mu, y - mu
            if weights is not None:
                variance, residual, loss = variance * weights, residual * weights, loss * weights
            if is_small:
                return residual @ x.dense.T, (x.dense * variance[:, None]) @ x.dense.T, np.add.reduce(loss, axis=1)
            return x.projected(residual), np.array([x.gram(one) for one in variance]), loss.sum(axis=1)

        return of_block(self._double[0]) if len(self._double) == 1 else _added(spread(of_block, self._double))

    def loss(self, beta: Floats) -> Floats:
        total = np.zeros(len(beta))
        for x, y, weights in self._double:
            eta = x.combined(beta)
            total += ((softplus(eta) - y * eta) * (1 if weights is None else weights)).sum(axis=1)
        return total


def rows_per_block(columns: int, responses: int) -> int:
    return max(1_024, 4 * columns, _BLOCK_ENTRIES // (max(1, responses) + columns // 8))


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

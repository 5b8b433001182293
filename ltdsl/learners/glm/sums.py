"""The sums over people that a logistic regression needs, taken over blocks of rows on every core."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from ltdsl.learners.glm.penalty import Penalty
from ltdsl.learners.links import expit_of_negated, softplus
from ltdsl.learners.matrix import Matrix, sampled
from ltdsl.util.arrays import Floats, Numbers
from ltdsl.util.threads import blocks, parallel_map

_BLOCK_ENTRIES = 2**19  # so that a block stays in the cache between the passes over it
_NONE = np.zeros(0)

Parts = TypeVar("Parts", bound=tuple[Numbers, ...])


class Piece(NamedTuple):
    """A block of rows."""

    x: Matrix
    y: Numbers  # (responses, rows)
    weights: Numbers | None  # (rows,)

    def responses(self, chosen: list[int]) -> Numbers:
        is_run = chosen[-1] - chosen[0] + 1 == len(chosen)
        return self.y[chosen[0] : chosen[-1] + 1] if is_run else self.y[chosen]

    def weighted(self, values: Numbers) -> Numbers:
        return values if self.weights is None else np.multiply(values, self.weights, out=values)


class Sums:
    def __init__(self, x: Matrix, y: Numbers, weights: Floats | None, penalty: Penalty | None = None) -> None:
        self.penalty = penalty
        columns, self.people = x.shape
        self.is_quick = x.dense.size < 2**23  # a pass takes milliseconds, and so does a Hessian
        # A sample of the rows steers almost as well as all of them, though sparse columns need a larger one.
        # A Hessian on the share 14 / (columns + 45) costs about as much as a gradient.
        enough = max(4_000, columns * (50 if x.sparse is None else 150))
        self._share = max(enough / self.people, 14 / (columns + 45))
        self._x, self._rows = x, blocks(self.people, rows_per_block(len(x.dense), len(y) // (1 + self.is_quick)))
        self._double = [
            Piece(x.on(rows), y[:, rows], None if weights is None else weights[rows]) for rows in self._rows
        ]
        self._single: list[Piece] = []

    def prepare_single_precision(self) -> None:
        x = self._x.single()

        def narrowed(number: int) -> Piece:
            _, y, weights = self._double[number]
            return Piece(x.on(self._rows[number]), y.astype("f4"), None if weights is None else weights.astype("f4"))

        self._single = parallel_map(narrowed, range(len(self._rows)))

    def gradient(self, responses: list[int], beta: Floats, is_single: bool) -> Floats:
        """(responses, columns)."""
        pieces, beta = (self._single, beta.astype("f4")) if is_single else (self._double, beta)
        return _added(lambda piece: self._terms(piece, responses, beta, [])[:1], pieces)[0]

    def gradient_and_hessian(
        self, responses: list[int], beta: Floats, sharing: list[int]
    ) -> tuple[Floats, Floats, Floats]:
        """In single precision: the gradients, one Hessian for those `sharing`, and the multiple that suits each."""

        def of_piece(piece: Piece) -> tuple[Numbers, Numbers, Numbers]:
            gradient, variance = self._terms(piece, responses, beta.astype("f4"), sharing)
            variance *= piece.y.shape[1] / variance[0].size
            if piece.weights is not None:
                variance *= sampled(piece.weights, self._share)
            scales = variance.reshape(len(sharing), -1).sum(axis=1)
            return gradient, piece.x.gram(variance.sum(axis=0), self._share), scales

        gradient, hessian, scales = _added(of_piece, self._single)
        return gradient, hessian, scales / scales.sum()

    def _terms(self, piece: Piece, responses: list[int], beta: Numbers, sharing: list[int]) -> tuple[Numbers, Numbers]:
        """The gradients Σ w x (y − μ); and for those `sharing`, μ (1 − μ) on the sampled rows."""
        mu = expit_of_negated(piece.x.combined(-beta))
        variance = self._variance(mu, sharing)
        return piece.x.projected(piece.weighted(np.subtract(piece.responses(responses), mu, out=mu))), variance

    def _variance(self, mu: Numbers, sharing: list[int]) -> Numbers:
        if not sharing:
            return _NONE
        some: Numbers = sampled(mu, self._share)[sharing]
        some *= 1 - some
        return some

    def everything(self, responses: list[int], beta: Floats) -> tuple[Floats, Floats, Floats]:
        """Each response's own gradient, Hessian and loss, in double precision."""
        sums = _added(partial(_everything, responses, beta), self._double)
        return self.penalty.added_to(sums, responses, beta) if self.penalty else sums

    def gram(self) -> Floats:
        return _added(lambda piece: (piece.x.gram(piece.weights),), self._double)[0]

    def loss(self, beta: Floats) -> Floats:
        def of_piece(piece: Piece) -> tuple[Floats]:
            eta = piece.x.combined(beta)
            return (piece.weighted(softplus(eta) - piece.y * eta).sum(axis=1),)

        loss = _added(of_piece, self._double)[0]
        return loss + np.vecdot(self.penalty.gradient(slice(None), beta), beta) / 2 if self.penalty else loss


def _everything(responses: list[int], beta: Floats, piece: Piece) -> tuple[Floats, Floats, Floats]:
    x, y = piece.x, piece.responses(responses)
    # A small fit costs what its calls cost, so it takes all its responses in each.
    is_small = x.sparse is None and len(beta) * x.dense.size <= _BLOCK_ENTRIES // 2
    eta = beta.dot(x.dense) if is_small else x.combined(beta)
    normaliser = softplus(eta)
    mu, loss = np.exp(eta - normaliser), np.add.reduce(piece.weighted(normaliser - y * eta), axis=1)
    variance, residual = piece.weighted(mu - mu * mu), piece.weighted(y - mu)
    if is_small:
        return residual.dot(x.dense.T), (x.dense * variance[:, None]) @ x.dense.T, loss
    return x.projected(residual), np.array([x.gram(row) for row in variance]), loss


def rows_per_block(columns: int, responses: int) -> int:
    return max(1_024, 4 * columns, _BLOCK_ENTRIES // (max(1, responses) + columns // 8))


def _added(of_piece: Callable[[Piece], Parts], pieces: list[Piece]) -> Parts:
    """Each of the sums, over all the pieces."""
    if len(pieces) == 1:
        return of_piece(pieces[0])
    # Each thread has its own error state.
    parts = zip(*parallel_map(np.errstate(all="ignore")(of_piece), pieces), strict=True)
    return tuple(np.add.reduce(part, dtype=float) for part in parts)  # type: ignore[return-value]

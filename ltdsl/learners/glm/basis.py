"""Find a design's independent columns, and make nearly collinear ones safe to solve with."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ltdsl.learners.matrix import Matrix
from ltdsl.util.arrays import Floats
from ltdsl.util.threads import blocks, parallel_map

SAMPLE_ROWS = 1_000
_SOUND = 1e-2  # a column keeps this share of its length after the earlier ones are projected out
_TELLING = 1e-5  # the least share that a Gram matrix can tell from rounding
_ALIASED = 1e-8


class Basis(NamedTuple):
    x: Matrix  # (independent columns, rows)
    kept: list[int]  # which of the design's columns they stand for
    mixing: Floats | None  # x is `mixing @ design[kept]`; None where that was not needed
    moments: Floats  # `x @ x.T / rows`, perhaps on a sample of the rows


def independent_basis(design: Floats | Matrix, may_sample: bool = True) -> Basis:
    """As in R, a column that earlier ones explain is left out."""
    x = Matrix.of(design)
    columns, rows = x.shape
    # Columns that are independent on some rows are independent on all. Sparse ones need more rows to show it.
    enough = max(SAMPLE_ROWS, columns * (6 if x.sparse is None else 50))
    # But a mixing that suits the first rows of a sorted table can make the others collinear.
    # In a pooled design the first rows are all of one time, so rows from all along it are tried next.
    for some in (slice(0, enough), slice(0, rows, rows // enough or 1)) if may_sample and enough < rows else ():
        sample = x.on(some)
        if basis := _by_gram(x, sample.gram() / sample.shape[1], may_mix=False):
            return basis
    if basis := _by_gram(x, _moments(x), may_mix=True):
        return basis

    # A Gram matrix has lost half the digits, so decide on a QR factor.
    whole = np.asarray(x)
    factors = parallel_map(lambda piece: np.linalg.qr(whole[:, piece].T, mode="r"), _pieces(x))
    kept, triangle = _drop_aliased(np.asarray(np.linalg.qr(np.vstack(factors), mode="r")))
    mixing = np.linalg.inv(triangle).T * np.sqrt(rows)
    mixed = Matrix(mixing @ whole[kept])
    return Basis(mixed, kept, mixing, _moments(mixed))


def _pieces(x: Matrix) -> list[slice]:
    return blocks(x.shape[1], max(8_192, 4 * x.shape[0]))


def _moments(x: Matrix) -> Floats:
    pieces = _pieces(x)
    gram: Floats = (
        x.gram() if len(pieces) < 2 else np.sum(parallel_map(lambda piece: x.on(piece).gram(), pieces), axis=0)
    )
    return gram / x.shape[1]


def _by_gram(x: Matrix, moments: Floats, may_mix: bool) -> Basis | None:
    """From the moments of some or all of the rows. None where they leave any doubt."""
    with suppress(np.linalg.LinAlgError):
        if (np.linalg.cholesky(moments).diagonal() > _SOUND * np.sqrt(moments.diagonal())).all():
            return Basis(x, list(range(len(moments))), None, moments)

    rests, shares = _orthogonalised(moments)
    kept, doubtful = np.flatnonzero(shares > _TELLING).tolist(), np.flatnonzero(~(shares > _TELLING))
    is_sound = (shares[kept] > _SOUND).all()
    if not (is_sound or may_mix):
        return None
    for column in doubtful:
        rest, whole = x.combined(np.array([rests[column], np.arange(len(moments)) == column]))
        if not rest @ rest <= _ALIASED**2 * (whole @ whole):
            return None
    if is_sound:
        return Basis(x.keeping(kept), kept, None, moments[np.ix_(kept, kept)])
    mixing = rests[kept] / (shares * np.sqrt(moments.diagonal()))[kept, None]
    mixed = Matrix(x.combined(mixing))
    # Near dependences compound, and may have made rounding look like a column.
    moments = _moments(mixed)
    return Basis(mixed, kept, mixing[:, kept], moments) if np.allclose(moments, np.eye(len(kept)), atol=1e-3) else None


def _orthogonalised(moments: Floats) -> tuple[Floats, Floats]:
    """What is left of each column after the earlier telling ones, as a combination; and its share of the length."""
    rests, left, shares = np.eye(len(moments)), moments.copy(), np.zeros(len(moments))
    for column, square in enumerate(moments.diagonal()):
        if left[column, column] > _TELLING**2 * square:
            shares[column], later = np.sqrt(left[column, column] / square), slice(column + 1, None)
            slopes = left[later, column, None] / left[column, column]
            rests[later] -= slopes * rests[column]
            left[later] -= slopes * left[column]
    return rests, shares


def _drop_aliased(factor: Floats) -> tuple[list[int], Floats]:
    """Gram-Schmidt on the columns of a QR factor: those that it keeps, and their own triangle."""
    kept: list[int] = []
    directions = np.zeros((len(factor), len(factor)))
    for number, column in enumerate(factor.T):
        found, rest = directions[: len(kept)], column
        for _ in range(2):  # the second pass removes the rounding of the first
            rest = rest - (found @ rest) @ found
        if len(kept) < len(factor) and (length := np.linalg.norm(rest)) > _ALIASED * np.linalg.norm(column):
            directions[len(kept)] = rest / length
            kept.append(number)
    return kept, np.triu(directions[: len(kept)] @ factor[:, kept])

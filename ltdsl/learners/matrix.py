"""A design, with the three products that a regression needs.

A category of many levels, or a host of rare flags, is nearly all zeros, and would make each product many times the
work. Such columns are held apart, as a sparse matrix.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ltdsl.util.arrays import Flags, Floats, Numbers, Rows
from ltdsl.util.threads import blocks, parallel_map

if TYPE_CHECKING:
    from scipy.sparse import csc_array

_RUNS = 8
_FEW = 3  # responses, which BLAS multiplies sooner one by one


@dataclass(slots=True)
class Matrix:
    dense: Numbers  # (columns, rows)
    sparse: csc_array | None = None  # (all columns, rows), and empty in the dense ones
    is_dense: Flags | None = None  # (all columns,)
    whole: Matrix | None = None  # of which these are the leading columns
    _single: Matrix | None = None

    @classmethod
    def of(cls, x: Floats | Matrix) -> Matrix:
        return x if isinstance(x, Matrix) else cls(x)

    @classmethod
    def beside(cls, dense: Floats, is_dense: Flags, others: Iterable[Numbers]) -> Matrix:
        """From the dense columns, and each of the others in turn."""
        from scipy.sparse import csr_array

        index: Any = np.int32 if len(is_dense) * dense.shape[1] < 2**31 else np.int64
        held = [(rows := np.flatnonzero(column != 0).astype(index), column[rows]) for column in others]
        counts = np.zeros(len(is_dense) + 1, np.int64)
        counts[1:][~is_dense] = [len(rows) for rows, _ in held]
        rows, values = (np.concatenate(part) for part in zip(*held, strict=True))
        sparse = csr_array((cast(Any, values), rows, np.cumsum(counts, dtype=index)), (len(is_dense), dense.shape[1]))
        return cls(dense, sparse.tocsc().astype(float, copy=False), is_dense)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.dense if self.is_dense is None else self.is_dense), self.dense.shape[1]

    def __array__(self, dtype: None = None, copy: bool | None = None) -> Floats:
        """Every column written out, as `np.asarray` gives it."""
        if self.sparse is None:
            return np.array(self.dense, copy=copy)
        whole: Floats = self.sparse.toarray(order="C")
        whole[self.is_dense] = self.dense
        return whole

    def on(self, rows: Rows) -> Matrix:
        dense = self.dense[:, rows] if isinstance(rows, slice) else self.dense.take(rows, axis=1)
        if dense.shape == self.dense.shape:
            return self
        return Matrix(dense, None if self.sparse is None else cast(Any, self.sparse)[:, rows], self.is_dense)

    def keeping(self, columns: list[int]) -> Matrix:
        if self.sparse is None or self.is_dense is None:
            return Matrix(self.dense[columns])
        kept = np.isin(np.flatnonzero(self.is_dense), columns)
        return Matrix(self.dense[kept], self.sparse[columns], self.is_dense[columns])

    def leading(self, columns: int) -> Matrix:
        """The first columns, as a view."""
        if self.sparse is None or self.is_dense is None:
            return Matrix(self.dense[:columns], whole=self)
        is_dense = self.is_dense[:columns]
        return Matrix(self.dense[: is_dense.sum()], cast(Any, self.sparse)[:columns], is_dense, whole=self)

    def single(self) -> Matrix:
        """In single precision. The copy is made once, and serves the `leading` columns too."""
        if self.whole is not None:
            return self.whole.single().leading(self.shape[0])
        if self._single is None:
            dense = np.empty(self.dense.shape, "f4")

            def narrow(columns: slice) -> None:
                with np.errstate(over="ignore"):
                    dense[columns] = self.dense[columns]

            parallel_map(narrow, blocks(len(dense), 1 + 2**20 // self.dense.shape[1]))
            sparse = None if self.sparse is None else cast(Any, self.sparse).astype("f4")
            self._single = Matrix(dense, sparse, self.is_dense)
        return self._single

    def combined(self, beta: Numbers, out: Numbers | None = None) -> Numbers:
        """`beta @ x`."""
        if self.sparse is None:
            return _combined(beta, self.dense, out)
        eta = _combined(beta[:, self.is_dense], self.dense, out)
        eta += (self.sparse.T @ beta.T).T
        return eta

    def projected(self, residuals: Numbers) -> Numbers:
        """`residuals @ x.T`."""
        if self.sparse is None:
            return _projected(residuals, self.dense)
        sums = np.asarray(self.sparse @ residuals.T).T
        sums[:, self.is_dense] = _projected(residuals, self.dense)
        return sums

    def squares(self, weights: Floats) -> Floats:
        """The diagonal of `gram`."""
        dense: Floats = np.einsum("ij,ij,j->i", self.dense, self.dense, weights)
        if self.sparse is None:
            return dense
        sums = np.asarray(self.sparse.multiply(self.sparse) @ weights)
        sums[self.is_dense] = dense
        return sums

    def gram(self, weights: Numbers | None = None, share: float = 1.0) -> Numbers:
        """`(x * weights) @ x.T`, over the rows that are `sampled` at this share, which the weights are for."""
        root = None if weights is None else np.sqrt(weights)
        # As a matrix times its own transpose, which BLAS does in half the time.
        dense = self.dense if root is None else (sampled(self.dense, share) * root).reshape(len(self.dense), -1)
        within: Numbers = np.dot(dense, dense.T) if dense.flags.forc else dense @ dense.T
        if self.sparse is None or self.is_dense is None:
            return within
        rows = sampled(np.arange(self.shape[1]), share).ravel()
        sparse = self.sparse.copy() if share >= 1 else cast(Any, self.sparse)[:, rows]
        if root is not None:
            sparse.data *= np.repeat(root.ravel(), np.diff(sparse.indptr))
        gram, across = np.asarray((sparse @ sparse.T).toarray()), sparse @ dense.T
        gram[:, self.is_dense], gram[self.is_dense] = across, across.T
        gram[np.ix_(self.is_dense, self.is_dense)] = within
        return gram


def sampled(values: Numbers, share: float) -> Numbers:
    """A view of about this share of the last axis, as (runs, rows) from all along it, since tables are often sorted."""
    if share >= 1:
        return values
    *others, rows = values.shape
    runs = values[..., : rows - rows % _RUNS].reshape(*others, _RUNS, -1)
    return runs[..., : ceil(share * runs.shape[-1])]


def _combined(beta: Numbers, x: Numbers, out: Numbers | None) -> Numbers:
    out = np.empty((len(beta), x.shape[1]), x.dtype) if out is None else out
    if len(beta) > _FEW:
        return np.matmul(beta, x, out=out)
    return np.matvec(x.T, beta, out=out)


def _projected(residuals: Numbers, x: Numbers) -> Numbers:
    if x.shape[1] < 2_000 or (x.flags.c_contiguous and not 1 < len(residuals) <= _FEW):
        return np.asarray(residuals.dot(x.T))
    # `dot` would copy a view, and `matmul` lets other threads run only for over 500 results. So sum in parts.
    parts = 1 + 500 // (len(residuals) * len(x))
    end = x.shape[1] - x.shape[1] % parts
    left, right = (array[:, :end].reshape(len(array), parts, -1).swapaxes(0, 1) for array in (residuals, x))
    sums = left @ right.mT if len(residuals) > _FEW else np.matvec(right[:, None], left)
    return np.asarray(sums.sum(axis=0) + residuals[:, end:] @ x[:, end:].T)

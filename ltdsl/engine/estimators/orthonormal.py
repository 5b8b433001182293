"""A working model's columns, made orthonormal.

Powers of a calendar year are so nearly collinear that Σ x x′ keeps none of their digits. So the fit, its errors
and its targeting all work on orthonormal columns, and only the reported coefficients are taken back to the terms.
"""

from typing import NamedTuple

import numpy as np

from ltdsl.engine.interface import DesignLike
from ltdsl.util.arrays import Flags, Floats
from ltdsl.util.threads import blocks

_ROUNDING = 1e-12  # what rounding may leave of a sum of columns that is 0, as a share of their lengths


class Orthonormal(NamedTuple):
    kept: list[int]  # as in R, a column that earlier ones explain is left out
    mixing: Floats  # (kept, columns): the rows of `mixing @ x` are orthogonal, each with mean square 1
    relations: Floats  # (aliased, columns): the combinations of columns that are 0
    sizes: Floats  # (columns,): their root mean squares

    def spans(self, x: Floats) -> bool:
        """Whether other rows (columns, rows) keep the relations. If not, a prediction for them is arbitrary."""
        if not len(self.relations):
            return True
        rounding = np.outer(np.abs(self.relations) @ self.sizes, np.linalg.norm(self.mixing @ x, axis=0))
        return bool((np.abs(self.relations @ x) <= 100 * _ROUNDING * rounding).all())

    def to_terms(self, design: DesignLike) -> Floats:
        """(kept, kept): takes coefficients on the orthonormal columns to those of the terms as they are written."""
        matrix = self.mixing.T.copy()
        matrix[0] -= design.centres @ self.mixing.T
        return matrix[self.kept]


def orthonormal(x: Floats) -> Orthonormal:
    """Gram-Schmidt on the triangle of the QR factorisation of (columns, rows)."""
    columns, rows = x.shape
    triangles = [np.linalg.qr(x[:, some].T, mode="r") for some in blocks(rows, max(2_048, 4 * columns))]
    triangle = np.linalg.qr(np.vstack(triangles), mode="r") / np.sqrt(rows)
    sizes, combinations, directions = np.linalg.norm(triangle, axis=0), np.eye(columns), np.zeros(triangle.T.shape)
    kept: list[int] = []
    for column, rest in enumerate(triangle.T):
        for _ in range(2):  # the second pass removes the rounding of the first
            shares = directions[kept] @ rest
            rest = rest - shares @ directions[kept]
            combinations[column] -= shares @ combinations[kept]
        if (length := np.linalg.norm(rest)) > _ROUNDING * np.abs(combinations[column]) @ sizes:
            directions[column] = rest / length
            combinations[column] /= length
            kept.append(column)
    return Orthonormal(kept, combinations[kept], np.delete(combinations, kept, axis=0), sizes)


def identified(design: DesignLike, basis: Orthonormal, rows: Flags) -> list[int]:
    """The columns whose coefficient is settled by the predictions for these rows alone."""
    z, to_terms = basis.mixing @ design.matrix[:, rows], basis.to_terms(design)
    # Moving the coefficients in a direction of length 0 changes no prediction there.
    lengths, directions = np.linalg.eigh(z @ z.T / len(rows))
    moved = np.linalg.norm(to_terms @ directions[:, lengths < 1e-10], axis=1)
    return np.array(basis.kept)[moved <= 1e-6 * np.linalg.norm(to_terms, axis=1)].tolist()  # type: ignore[no-any-return]


def unidentified(design: DesignLike, rows: Flags, some: Flags) -> set[int]:
    """The columns with a coefficient on these rows, which would lack one or mean another on only some of them."""
    if (some == rows).all():
        return set()
    basis = orthonormal(design.matrix[:, rows])
    return set(basis.kept) - set(identified(design, basis, some))

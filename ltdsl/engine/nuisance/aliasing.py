"""Whether a fit that left out aliased columns can still predict under a regime.

It can if the regime keeps the relation that made them aliased, as it does for `a + sum(a[..t])` at the first time.
"""

from weakref import WeakKeyDictionary

import numpy as np

from ltdsl.engine.interface import DesignLike
from ltdsl.learners.interface import Change
from ltdsl.util.arrays import Floats, Rows

_TOLERANCE = 1e-6
_found: WeakKeyDictionary[DesignLike, Floats] = WeakKeyDictionary()  # regimes share a design


def unidentified_columns(design: DesignLike, fitted: Rows, aliased: list[int], change: Change) -> list[str]:
    """The changed columns whose effect the fitted rows do not tell."""
    if design not in _found:
        _found[design] = relations_of(design.matrix[:, fitted], aliased)
    unidentified: dict[str, None] = {}
    for relation in _found[design][_found[design][:, change.columns].any(axis=1)]:
        involved = [(column, values) for column, values in zip(*change, strict=True) if relation[column]]
        shift = np.sum([relation[column] * (values - design.matrix[column]) for column, values in involved], axis=0)
        terms = relation[relation != 0, None] * design.matrix[relation != 0]
        tolerance = _TOLERANCE * max(np.abs(terms).max(), np.abs(shift).max())
        if ((np.abs(shift) > tolerance) & (np.abs(terms.sum(axis=0) + shift) > tolerance)).any():
            unidentified |= dict.fromkeys(design.columns[column] for column, _ in involved)
    return list(unidentified)


def relations_of(x: Floats, aliased: list[int]) -> Floats:
    """(aliased, columns): for each aliased column, the combination of columns that is 0 on these rows."""
    relations = np.eye(len(x))[aliased]
    varying = [number for number, column in enumerate(aliased) if x[column].any()]  # a constant column is 0
    if varying:
        gram, kept = x @ x.T, np.setdiff1d(np.arange(len(x)), aliased)
        lengths = np.sqrt(gram.diagonal())
        columns = np.array(aliased)[varying]
        cosines = gram[kept] / lengths[kept, None] / np.where(lengths > 0, lengths, 1)
        shares = np.linalg.lstsq(cosines[:, kept], cosines[:, columns])[0].T
        shares[np.abs(shares) < _TOLERANCE] = 0
        relations[np.ix_(np.array(varying), kept)] = -shares * lengths[columns, None] / lengths[kept]
    return relations

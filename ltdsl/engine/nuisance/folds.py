"""Which people each fit may learn from. Without cross-fitting, one fold holds everyone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ltdsl.util.arrays import Flags, Floats, Rows


class Fold(NamedTuple):
    held_out: Flags | None = None  # (people,)


def held_out(folds: Sequence[Fold], by_fold: Sequence[Floats], people: Rows) -> Floats:
    """Each person's values from the fold that did not learn from them. People are on the last axis."""
    if len(folds) == 1:
        return _select(by_fold[0], people)
    merged = _select(by_fold[0], people).copy()
    for fold, values in zip(folds[1:], by_fold[1:], strict=True):
        assert fold.held_out is not None
        np.copyto(merged, _select(values, people), where=fold.held_out[people])
    return merged


def _select(values: Floats, people: Rows) -> Floats:
    if isinstance(people, slice):
        return values[..., people]
    if values.flags.c_contiguous:
        return values.take(people, axis=-1)
    return np.array([_select(row, people) for row in values])  # `take` would first copy everyone's

"""What the engine asks of a learner. Every array has the people on its last axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from ltdsl.arrays import Flags, Floats, Numbers
from ltdsl.learners.links import Link


class Training(NamedTuple):
    """Several responses on one design."""

    x: Floats  # (columns, rows): the intercept, then columns less their centres
    y: Numbers  # (responses, rows); within [0, 1] for the logit link
    weights: Floats | None  # (rows,), all positive
    link: Link
    columns: Sequence[str]
    centres: Floats


class Change(NamedTuple):
    """Other values for some of a design's columns."""

    columns: list[int]
    values: Floats  # (changed columns, rows)


class Start(NamedTuple):
    """A neighbouring fit, which may make this one quicker but never changes it."""

    model: Model
    responses: list[int]  # for each response, the most alike of the neighbour's


class Summary(NamedTuple):
    """What a fit says about itself."""

    columns: Sequence[str]
    coefficients: Floats | None  # (responses, columns), on the columns' own scale; NaN where aliased
    constant: Flags  # (responses,)
    separated: Flags  # (responses,)
    aliased: list[int]  # columns


class Model(Protocol):
    @property
    def summary(self) -> Summary: ...

    def predict(self, x: Floats, responses: slice = ..., change: Change | None = None) -> Floats:
        """(responses, rows), on the link's scale."""


class Learner(Protocol):
    def fit(self, training: Training, start: Start | None = None) -> Model: ...

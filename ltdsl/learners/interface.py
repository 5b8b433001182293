"""What the engine asks of a learner. Every array has the people on its last axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from ltdsl.learners.links import Link
from ltdsl.learners.matrix import Matrix
from ltdsl.util.arrays import Flags, Floats, Integers, Numbers


class Prior(NamedTuple):
    """A Gaussian prior with mean 0 on the logit scale. Each array is (columns,)."""

    sd: Floats  # over two standard deviations of the column
    groups: Integers  # the same for columns that are made of the same data


class Training(NamedTuple):
    """Several responses on one design."""

    x: Floats | Matrix  # (columns, rows): the intercept, then columns less their centres
    y: Numbers  # (responses, rows); within [0, 1] for the logit link
    weights: Floats | None  # (rows,), all positive
    link: Link
    columns: Sequence[str]
    centres: Floats
    units: Integers | None = None  # (rows,): each row's person or cluster, which validation keeps whole
    seed: int = 0
    prior: Callable[[], Prior] | None = None  # for a GLM, which asks for it only where events are few


class Change(NamedTuple):
    """Other values for some of a design's columns."""

    columns: list[int]
    values: Sequence[Floats]  # (rows,) for each


class Start(NamedTuple):
    """A neighbouring fit, which may make this one quicker but never changes it."""

    model: Model
    responses: list[int]  # for each response, the most alike of the neighbour's


class Blend(NamedTuple):
    """How an ensemble weighs its members."""

    members: Sequence[str]
    weights: Floats  # (responses, members)
    risks: Floats  # (responses, members + 1): cross-validated, and last the ensemble's own


class Summary(NamedTuple):
    """What a fit says about itself."""

    columns: Sequence[str]
    coefficients: Floats | None  # (responses, columns), on the columns' own scale; NaN where aliased
    constant: Flags  # (responses,)
    separated: Flags  # (responses,)
    aliased: list[int]  # columns
    blend: Blend | None = None
    remarks: tuple[str, ...] = ()  # warnings, each to follow "the model for `y` "
    shrunk: bool = False  # whether the coefficients rest much on a prior


class LearnerError(Exception):
    """A learner cannot fit these rows. The message says why."""

    hint = "change its options, or use another learner"


class NoConvergenceError(LearnerError):
    hint = "look for a wild value, such as a code for missing, and take the log of a very skewed covariate"


class Model(Protocol):
    @property
    def summary(self) -> Summary: ...

    def predict(self, x: Floats | Matrix, responses: slice = ..., change: Change | None = None) -> Floats:
        """(responses, rows), on the link's scale."""


class Learner(Protocol):
    def fit(self, training: Training, start: Start | None = None) -> Model: ...

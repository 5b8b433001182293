"""What the engine asks of the data. People are ordered so that every risk set is a prefix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ltdsl.compiler.interventions import Intervention
from ltdsl.compiler.program import Fit, Named
from ltdsl.compiler.terms import Term
from ltdsl.compiler.values import Value
from ltdsl.learners.interface import Change
from ltdsl.learners.matrix import Matrix
from ltdsl.util.arrays import Floats, Integers, Numbers, Rows


class Sample(NamedTuple):
    """Who is in the study, and how much each counts. The arrays are (people,); None is all alike."""

    followed: Sequence[int]  # how many are still followed, just before each position
    frequency: Floats | None  # the number of people that a row stands for
    weight: Floats | None  # sampling weights, with mean 1
    cluster: Integers | None  # from 0

    @property
    def rows(self) -> int:
        return self.followed[0]

    @property
    def people(self) -> float:
        return self.rows if self.frequency is None else float(self.frequency.sum())

    @property
    def fit_weights(self) -> Floats | None:
        if self.frequency is None or self.weight is None:
            return self.weight if self.frequency is None else self.frequency
        return self.frequency * self.weight

    def head_count(self, rows: Integers) -> int:
        return len(rows) if self.frequency is None else int(self.frequency[rows].sum())

    def mean(self, values: Floats) -> Floats:
        """Over the last axis."""
        weights = self.fit_weights
        return np.asarray(values.mean(axis=-1) if weights is None else values @ weights / weights.sum())


class Block(NamedTuple):
    """Some people's rows of a design, at one node. A pooled design stacks several."""

    fit: Fit
    rows: Rows

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.fit.terms

    @property
    def now(self) -> int:
        return self.fit.node.index

    @property
    def subject(self) -> str:
        return f"the model for `{self.fit.variable.name}`"


class Design(Protocol):
    columns: list[str]
    x: Matrix  # (columns, rows): the intercept, then the columns less their centres
    centres: Floats
    unseen: set[str]

    @property
    def matrix(self) -> Floats:
        """`x`, with its sparse columns written out."""

    def leading(self, block: Block) -> Design: ...

    def under(self, intervention: Intervention) -> Change: ...

    def at(self, block: Block, intervention: Intervention) -> tuple[Floats, set[str]]:
        """The columns for other rows, at the node of one of its blocks; and the categories with a new level there."""


class Cohort(Protocol):
    @property
    def sample(self) -> Sample: ...

    def array(self, value: Value) -> tuple[Numbers, bool]:
        """A value for everyone who has it, NaN where missing; and whether none is."""

    def numbers(self, named: Named, rows: Rows, needed_by: str) -> Numbers:
        """A value that these people must all have."""

    def design(self, blocks: Sequence[Block], fitted: Rows | None = None) -> Design:
        """Encodings are learned on the design's `fitted` rows, by default all."""

    def is_text(self, value: Value) -> bool: ...

    def level(self, value: Value, number: float) -> str: ...

    def who(self, people: Integers) -> str: ...

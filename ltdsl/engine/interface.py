"""What the engine asks of the data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from ltdsl.compiler.interventions import Intervention
from ltdsl.compiler.program import Fit, Named
from ltdsl.compiler.terms import Term
from ltdsl.compiler.values import Value
from ltdsl.engine.sample import Sample
from ltdsl.learners.interface import Change, Prior, Summary
from ltdsl.learners.matrix import Matrix
from ltdsl.util.arrays import Flags, Floats, Integers, Numbers, Rows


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


class DesignLike(Protocol):
    columns: list[str]
    x: Matrix  # (columns, rows): the intercept, then the columns less their centres
    centres: Floats
    unseen: set[str]

    @property
    def matrix(self) -> Floats:
        """`x`, with its sparse columns written out."""

    def leading(self, block: Block) -> DesignLike: ...

    def reported(self, summary: Summary, fitted: Rows) -> Summary:
        """With the coefficients of the terms as they are written."""

    def prior(self, is_weak: bool) -> Prior: ...

    def under(self, intervention: Intervention | Sequence[Intervention]) -> Change: ...

    def release(self, columns: bool = False) -> None:
        """Free what only `under` reads and, if asked, the columns too. `on` needs neither."""

    def on(self, blocks: Sequence[Block]) -> DesignLike:
        """The same columns for other rows, whose terms have the same names."""

    def at(self, block: Block, intervention: Intervention) -> tuple[Floats, set[str]]:
        """The columns for other rows, at the node of one of its blocks; and the categories with a new level there."""


class CohortLike(Protocol):
    @property
    def sample(self) -> Sample: ...

    @property
    def entered(self) -> Flags:
        """(openings, people): who is in each nested trial."""

    def at_risk(self, position: int) -> Rows:
        """Those followed just before a position, less any who have not yet entered a nested trial."""

    def array(self, value: Value) -> tuple[Numbers, bool]:
        """A value for everyone who has it, NaN where missing; and whether none is."""

    def numbers(self, named: Named, rows: Rows, needed_by: str) -> Numbers:
        """A value that these people must all have."""

    def design(self, blocks: Sequence[Block], fitted: Rows | None = None) -> DesignLike:
        """Encodings are learned on the design's `fitted` rows, by default all."""

    def is_text(self, value: Value) -> bool: ...

    def level(self, value: Value, number: float) -> str: ...

    def who(self, people: Integers) -> str: ...

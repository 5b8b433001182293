"""What every part of one analysis shares."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol, TypeVar

from ltdsl.compiler.program import Fit, Program
from ltdsl.compiler.timeline import Variable
from ltdsl.engine.interface import Cohort, Sample
from ltdsl.engine.notes import Notes
from ltdsl.engine.nuisance.cache import Memory
from ltdsl.engine.nuisance.folds import Fold
from ltdsl.learners.interface import Summary
from ltdsl.util.arrays import Integers, Numbers

T = TypeVar("T")
R = TypeVar("R")

# Called with what is being done, how much of it is done, and how much there is.
Progress = Callable[[str, int, int], None]


class Response(NamedTuple):
    """Which of a batch's regressions this is. A denominator has no method or horizon."""

    method: str | None = None
    regime: str | None = None
    horizon: float | None = None
    level: str | None = None  # of a categorical decision


class Fitted(NamedTuple):
    """The record of one fit."""

    fit: Fit
    stratum: str | None
    fold: int
    rows: int
    responses: Sequence[Response]
    summary: Summary


class Workers(Protocol):
    def map(self, work: Callable[[Context, T], R], items: Sequence[T]) -> Iterator[R]:
        """`work(context, item)` for each item in turn, done wherever the workers are."""


@dataclass
class Context:
    program: Program
    cohort: Cohort
    sample: Sample
    notes: Notes
    progress: Progress
    folds: Sequence[Fold] = (Fold(),)
    fitted: list[Fitted] = field(default_factory=list)
    unit: Integers | None = None  # (people,): each one's cluster, or their own number; set where chance plays a part
    workers: Workers | None = None
    memory: Memory | None = None  # shared by a study and its variants
    levels: dict[Variable, Numbers] = field(default_factory=dict)  # of the categorical decisions, once found
    resampled: Cohort | None = None  # in a bootstrap replicate: the cohort that it was drawn from

    @property
    def study(self) -> Cohort:
        """Its levels, knots and scaling say what an MSM's coefficients mean, so every replicate keeps them."""
        return self.resampled or self.cohort

    def branch(self, shows_progress: bool) -> Context:
        """A context with records of its own, for a thread, so that their order never depends on timing."""
        progress = self.progress if shows_progress else lambda doing, done, total: None
        return replace(self, notes=Notes(self.program.timeline), fitted=[], progress=progress)

    def merge(self, branches: Sequence[Context]) -> None:
        self.fitted += sorted((one for branch in branches for one in branch.fitted), key=lambda one: one.fit.node)
        for branch in branches:
            self.notes.extend(branch.notes)

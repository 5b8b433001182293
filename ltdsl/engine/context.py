"""What an analysis is given: the study, the data and the means to fit them. Nothing is written to it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from ltdsl.compiler.program import Program
from ltdsl.compiler.settings import Settings
from ltdsl.compiler.timeline import Node, Variable
from ltdsl.diagnostics import DataError, Diagnostic
from ltdsl.engine.family import Family, family_of
from ltdsl.engine.interface import CohortLike
from ltdsl.engine.nuisance.cache import FitCache
from ltdsl.engine.sample import Sample
from ltdsl.util import limits
from ltdsl.util.arrays import Flags, Floats, Integers, Numbers, Rows

T = TypeVar("T")
R = TypeVar("R")

# Called with what is being done, how much of it is done, and how much there is.
Progress = Callable[[str, int, int], None]


def no_progress(doing: str, done: int, total: int) -> None:
    pass


class Workers(Protocol):
    def map(self, work: Callable[[Context, T], R], items: Sequence[T]) -> Iterator[R]:
        """`work(context, item)` for each item in turn, done wherever the workers are."""


class StudyClusters(NamedTuple):
    of_person: Integers  # (people,): as the whole study numbers them
    present: Flags  # (the study's clusters,): those that hold anyone


@dataclass(frozen=True)
class Context:
    program: Program
    cohort: CohortLike
    progress: Progress = no_progress
    folds: Sequence[Flags | None] = (None,)  # whom each holds out. Without cross-fitting, one fold holds out nobody
    unit: Integers | None = None  # (people,): each one's cluster, or their own number; set where chance plays a part
    workers: Workers | None = None
    cache: FitCache | None = None  # shared by a study and its variants
    resampled: CohortLike | None = None  # in a bootstrap replicate: the cohort that it was drawn from
    study_clusters: StudyClusters | None = None  # in a subgroup, where some clusters span several

    @property
    def sample(self) -> Sample:
        return self.cohort.sample

    @property
    def settings(self) -> Settings:
        return self.program.settings

    @property
    def family(self) -> Family:
        return family_of(self.program.timeline.outcome)

    @property
    def study(self) -> CohortLike:
        """Its levels, knots and scaling say what an MSM's coefficients mean, so every replicate keeps them."""
        return self.resampled or self.cohort

    def with_settings(self, **settings: Any) -> Context:
        return replace(self, program=replace(self.program, settings=self.settings._replace(**settings)))

    def observed(self, node: Node) -> Numbers:
        """A node's value, for those followed just before it."""
        if node.role != "censor":
            return self.cohort.array(self.program.values.cell(node))[0]
        lost = np.zeros(self.sample.followed[node.position], np.int8)
        lost[self.sample.leaving(node)] = 1
        return lost

    def outcomes(self, outcome: Variable, horizons: Sequence[Node]) -> Numbers:
        """(horizons, people), as modelled. An event's is 1 from then on, and 0 after any other event.

        The entry of someone who is censored, or enters later, is never read: they are in no fit, and their weight is 0.
        """
        family = family_of(outcome)
        y = np.zeros((len(horizons), self.sample.rows), np.int8 if family.is_risk else float)
        if outcome.role == "outcome":
            for row, values in zip(y, map(self.observed, horizons), strict=True):
                row[: len(values)] = np.nan_to_num((values.astype(float) - family.low) / family.width)
        else:
            for node in outcome.nodes:
                y[sum(horizon < node for horizon in horizons) :, self.sample.leaving(node)] = 1
        return y

    def levels(self, decision: Variable) -> Numbers:
        """The values that a discrete decision takes at any time, rising."""
        if decision.kind != "category":
            return np.array([0, 1])
        if decision not in self._levels:
            last = self.program.timeline.outcome.nodes[-1]
            found = np.unique(np.concatenate([np.unique(self.observed(n)) for n in decision.nodes if n < last]))
            found = found[found == found]  # whoever enters late has no earlier decision
            if len(found) > (most := limits.DECISION_LEVELS):
                message = f"`{decision.name}` has {len(found):,} levels, and a decision at most {most}"
                raise DataError(Diagnostic("limit", message, decision.span, "merge levels, or declare it `continuous`"))
            self._levels[decision] = found
        return self._levels[decision]

    @cached_property
    def _levels(self) -> dict[Variable, Numbers]:
        return {}

    def held_out(self, by_fold: Sequence[Floats], people: Rows = slice(None)) -> Floats:
        """Each person's values from the fold that did not learn from them. People are on the last axis."""
        if len(self.folds) == 1:
            return _select(by_fold[0], people)
        merged = _select(by_fold[0], people).copy()
        for unseen, values in zip(self.folds[1:], by_fold[1:], strict=True):
            assert unseen is not None
            np.copyto(merged, _select(values, people), where=unseen[people])
        return merged


def _select(values: Floats, people: Rows) -> Floats:
    if isinstance(people, slice):
        return values[..., people]
    if values.flags.c_contiguous:
        return values.take(people, axis=-1)
    return np.array([_select(row, people) for row in values])  # `take` would first copy everyone's

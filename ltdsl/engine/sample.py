"""Who is in the study, how much each counts, and the sums over them. Every risk set is a prefix of the people."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ltdsl.compiler.timeline import Node
from ltdsl.util.arrays import Flags, Floats, Integers, Rows


class EffectiveSize(NamedTuple):
    """How some weights are shared among people, or among clusters."""

    effective: float  # Kish's number of equal units
    shrinkage: float  # what is left of their squared residuals, about their own weighted mean


class Population(NamedTuple):
    """Those of the sample whom an estimate is about. Every fit still uses everyone."""

    decision: Node  # the first, which alone may bear on who they are
    start: int  # the position from which the regimes act on them. Whoever left before it is not one of them
    members: Flags  # (people,)
    by_decision: Flags | None  # (levels, people followed at `start`): who would be one, by the decision taken there
    by_trial: tuple[Population, ...] = ()  # in nested trials; `members` are then in that of any trial


class Sample(NamedTuple):
    """The arrays are (people,); None is all alike."""

    followed: Sequence[int]  # how many are still followed, just before each position
    frequency: Floats | None  # the number of people that a row stands for
    weight: Floats | None  # sampling weights, with mean 1
    cluster: Integers | None  # from 0
    population: Population | None = None  # the target; None is everyone

    @property
    def rows(self) -> int:
        return self.followed[0]

    @property
    def people(self) -> float:
        return self.rows if self.frequency is None else float(self.frequency.sum())

    @property
    def units(self) -> float:
        """How many are independent: the people, or the clusters that hold any."""
        return self.people if self.cluster is None else int(np.count_nonzero(np.bincount(self.cluster, self.frequency)))

    @property
    def fit_weights(self) -> Floats | None:
        if self.frequency is None or self.weight is None:
            return self.weight if self.frequency is None else self.frequency
        return self.frequency * self.weight

    @property
    def mass(self) -> Floats:
        """`fit_weights`, written out."""
        return np.ones(self.rows) if (weights := self.fit_weights) is None else weights

    def leaving(self, node: Node) -> slice:
        """Those whose follow-up ends at a node."""
        return slice(self.followed[node.position + 1], self.followed[node.position])

    def among(self, people: Integers) -> Sample:
        theirs: list[Any] = [None if values is None else values[people] for values in self[1:4]]
        return Sample([len(people)], *theirs)

    def head_count(self, people: Integers) -> int:
        return len(people) if self.frequency is None else int(self.frequency[people].sum())

    def heads(self, people: Integers) -> Floats:
        """How many people each row stands for. Whoever has no weight is not in the study."""
        counts = np.ones(len(people)) if self.frequency is None else self.frequency[people]
        return counts if self.weight is None else counts * (self.weight[people] > 0)

    def weighted(self, values: Floats, people: Rows = slice(None)) -> Floats:
        """Times these people's sampling weights."""
        return values if self.weight is None else values * self.weight[people]

    def mean(self, values: Floats) -> Floats:
        """Over the last axis."""
        weights = self.fit_weights
        return np.asarray(values.mean(axis=-1) if weights is None else values @ weights / weights.sum())

    @property
    def members(self) -> Floats:
        """1 for those in the target population, and 0 for the rest."""
        return np.ones(self.rows) if self.population is None else self.population.members.astype(float)

    @property
    def population_share(self) -> float:
        return 1.0 if self.population is None else float(self.mean(self.members))

    def population_mean(self, values: Floats) -> Floats:
        """Over the last axis, in the target population."""
        return self.mean(values if self.population is None else values * (self.members / self.population_share))

    def subtract_from_members(self, values: Floats, means: Floats) -> None:
        """In place: S (value − mean), where S is 1 in the target population. People are on the last axis."""
        values -= means[..., None]
        if self.population is not None:
            values *= self.population.members

    def centre(self, curves: Floats) -> None:
        """Take their means from curves (curves, people) that hold the sampling weights, in place."""
        totals = curves.sum(axis=1) if self.frequency is None else curves @ self.frequency
        curves -= self.weighted(totals[:, None] / self.people)

    def by_unit(self, curves: Floats) -> tuple[Floats, Floats | None]:
        """Curves (curves, people) as those of the independent units, and how many units each stands for."""
        if self.cluster is None:
            return curves, self.frequency
        counted = curves if self.frequency is None else curves * self.frequency
        totals = np.array([np.bincount(self.cluster, curve) for curve in counted])
        totals = totals[:, np.bincount(self.cluster, self.frequency) > 0]
        return totals * (totals.shape[1] / self.people), None

    def effective_size(self, weight: Floats, clustered: bool = True) -> EffectiveSize:
        """From each person's weight, without their sampling weight."""
        load, counts = self.weighted(weight), self.frequency
        if clustered and self.cluster is not None:
            load, counts = np.asarray(np.bincount(self.cluster, load if counts is None else load * counts), float), None
        counted = load if counts is None else load * counts
        if not (total := counted.sum()):
            return EffectiveSize(0, 1)
        share = load / total
        second, third = counted @ share / total, (counted * share) @ share / total
        return EffectiveSize(float(1 / second), float(max(1 - 2 * third / second + second, 1e-6)))

    @property
    def max_df(self) -> float:
        return max(self.effective_size(self.members).effective - 1, 1)

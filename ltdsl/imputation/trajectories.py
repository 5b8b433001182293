"""A variable at all its times, as the columns that an imputation model reads."""

from __future__ import annotations

from copy import copy
from functools import cached_property

import numpy as np

from ltdsl.compiler.timeline import Node, Variable, bits
from ltdsl.engine.context import Context
from ltdsl.util.arrays import Floats, Integers, Numbers

_MOST_LEVELS = 50  # of a predictor; the rarer ones count as one


class Coding:
    """Indicators of levels, or a standardised number. Where a value is missing, its columns are 0."""

    def __init__(self, values: Floats, is_category: bool, by_rank: bool = False, flags_gaps: bool = True) -> None:
        recorded = np.sort(values[np.isfinite(values)])
        self.levels, counts = np.unique(recorded, return_counts=True)
        self.is_discrete = is_category or len(self.levels) <= 2
        self._shown = self.levels[np.argsort(-counts, kind="stable")[1:_MOST_LEVELS]]
        self._has_gaps = flags_gaps and len(recorded) < len(values)
        self._scores = None
        if not self.is_discrete:
            self._centre, self._scale = recorded.mean(), recorded.std()
        if by_rank and not self.is_discrete:
            from scipy.special import ndtri

            # Normal scores keep a skewed variable's few large values from deciding its regression.
            self._scores = ndtri((np.cumsum(counts) - counts / 2) / len(recorded))

    def columns(self, values: Floats) -> Floats:
        """(columns, people)"""
        if self.is_discrete:
            columns = (values == self._shown[:, None]).astype(float)
        elif self._scores is None:
            columns = (values[None] - self._centre) / self._scale
        else:
            rising, columns = np.argsort(values), np.empty((1, len(values)))  # searching in order is far quicker
            columns[0, rising] = np.interp(values[rising], self.levels, self._scores)
        columns[:, gaps := ~np.isfinite(values)] = 0
        return np.vstack([columns, gaps]) if self._has_gaps else columns


class Trajectory:
    """Its columns are 0 for whoever is no longer followed."""

    def __init__(self, context: Context, variable: Variable, entry: Integers) -> None:
        program, cohort, followed = context.program, context.cohort, context.sample.followed
        self.variable, self._followed = variable, followed
        self.nodes = [node for node in variable.nodes if node <= program.timeline.outcome.nodes[-1]]
        read = [program.resolver.value_at(node) for node in self.nodes]
        self.values = [
            padded(cohort.array(value)[0], followed[node.position])
            for node, value in zip(self.nodes, read, strict=True)
        ]
        self.text = next(filter(cohort.is_text, read), None)  # a value that can name its levels
        is_category, is_imputed = bool(self.text) or variable.kind == "category", variable.item.imputed
        self.coding = Coding(np.concatenate(self.values), is_category, by_rank=is_imputed, flags_gaps=not is_imputed)
        self.recorded, self.gaps = dict[Node, Integers](), dict[Node, Integers]()
        for node, values in zip(self.nodes, self.values, strict=True) if is_imputed else ():
            has_begun = entry[: len(values)] * variable.repeated <= node.index
            self.recorded[node] = np.flatnonzero(has_begun & ~np.isnan(values))
            self.gaps[node] = np.flatnonzero(has_begun & np.isnan(values))
        width = len(self.coding.columns(np.zeros(0)))
        self.columns: Floats = np.zeros((len(self.nodes), width, followed[0]), "f4")
        for columns, values in zip(self.columns, self.values, strict=True):
            columns[:, : len(values)] = self.coding.columns(values)

    def copied(self) -> Trajectory:
        """For one chain to fill."""
        other = copy(self)
        other.values, other.columns = [values.copy() for values in self.values], self.columns.copy()
        return other

    def fill(self, node: Node, people: Integers, values: Floats) -> None:
        number = self.nodes.index(node)
        self.values[number][people] = values
        self.columns[number][:, people] = self.coding.columns(values)

    def share_missing(self, *nodes: Node) -> float:
        """At these nodes, or at all."""
        gaps, recorded = (sum(len(own[node]) for node in nodes or self.nodes) for own in (self.gaps, self.recorded))
        return gaps / max(1, gaps + recorded)

    def bits(self, first: int, end: int) -> int:
        return bits(self.nodes[first:end])

    @cached_property
    def seen(self) -> Integers:
        """(people,): at how many of its nodes each is followed."""
        followed = np.array([self._followed[node.position] for node in self.nodes])
        return np.searchsorted(-followed, -np.arange(self._followed[0]))


def padded(values: Numbers, people: int) -> Floats:
    """The first people's values, and NaN for those who have none."""
    return np.concatenate([values[:people], np.full(max(0, people - len(values)), np.nan)], dtype=float)

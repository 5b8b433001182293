"""The eligible people: their arrays, the designs that are made from those, and their subgroups."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ltdsl.cohort.arrays import CohortArrays
from ltdsl.cohort.design import Design
from ltdsl.compiler.program import Named
from ltdsl.data.errors import refuse
from ltdsl.engine.context import StudyClusters
from ltdsl.engine.interface import Block
from ltdsl.util import limits
from ltdsl.util.arrays import Integers, Numbers, Rows, count


class Cohort(CohortArrays):
    def design(self, blocks: Sequence[Block], fitted: Rows | None = None) -> Design:
        return Design(self, blocks, slice(0, sum(count(block.rows) for block in blocks)) if fitted is None else fitted)

    def _split(self, by: Sequence[Named]) -> tuple[Numbers, Integers]:
        levels = np.stack([self.numbers(named, slice(0, self.followed[0]), "`estimate … by`") for named in by])
        combinations, group = np.unique(levels, axis=1, return_inverse=True)
        if combinations.shape[1] > limits.SUBGROUPS:
            message = f"`by` makes {combinations.shape[1]:,} subgroups, and at most {limits.SUBGROUPS} are allowed"
            raise refuse("limit", message, by[0].span, "cut it into levels, as in `by age >= 65`")
        return combinations, group.ravel()

    def clusters_spanning(self, by: Sequence[Named]) -> StudyClusters | None:
        """If any cluster has people in two subgroups. People are in the order of the table, as `order` counts them."""
        if not by or (cluster := self.sample.cluster) is None:
            return None
        if len(np.unique(cluster * limits.SUBGROUPS + self._split(by)[1])) == cluster.max() + 1:
            return None
        of_person = np.zeros(len(self.follow_up.eligible), int)
        of_person[self.order] = cluster
        return StudyClusters(of_person, np.bincount(cluster, self.sample.frequency) > 0)

    def subgroups(self, by: Sequence[Named]) -> Iterator[tuple[str, Cohort]]:
        """Each combination of levels that occurs, as a cohort of its own."""
        combinations, group = self._split(by)
        for number, combination in enumerate(combinations.T):
            name = ", ".join(f"{v.name}={self.level(v.value, x)}" for v, x in zip(by, combination, strict=True))
            members = np.flatnonzero(group == number)
            if self.sample.head_count(members):  # rows with a frequency of 0 stand for nobody
                yield (
                    name,
                    Cohort(self.columns.translator, self.columns.cells.people, self.follow_up, self.order[members]),
                )

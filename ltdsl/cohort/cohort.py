"""The eligible people: their arrays, the designs that are made from those, and their subgroups."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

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

    def _at_openings(self, named: Named, needed_by: str) -> Numbers:
        """For each person-trial, trial by trial."""
        each = zip(named.value.operands, map(np.flatnonzero, self.entered), strict=True)
        return np.concatenate([self.numbers(named._replace(value=value), rows, needed_by) for value, rows in each])

    def _split(self, by: Sequence[Named]) -> tuple[Numbers, Integers]:
        """Of the people or, in nested trials, the person-trials."""
        read = self._at_openings if self.follow_up.enrolment else partial(self.numbers, rows=slice(0, self.followed[0]))
        levels = np.stack([read(named, needed_by="`estimate … by`") for named in by])
        combinations, group = np.unique(levels, axis=1, return_inverse=True)
        if combinations.shape[1] > limits.SUBGROUPS:
            message = f"`by` makes {combinations.shape[1]:,} subgroups, and at most {limits.SUBGROUPS} are allowed"
            raise refuse("limit", message, by[0].span, "cut it into levels, as in `by age >= 65`")
        return combinations, group.ravel()

    def clusters_spanning(self, by: Sequence[Named]) -> StudyClusters | None:
        """If any cluster has people in two subgroups. People are in the order of the table, as `order` counts them."""
        cluster, nested = self.sample.cluster, self.follow_up.enrolment
        if not by or (cluster is None and not nested):
            return None
        cluster = np.arange(self.sample.rows) if cluster is None else cluster  # a person is a cluster of their trials
        of_each = cluster[np.nonzero(self.entered)[1]] if nested else cluster
        if len(np.unique(of_each * limits.SUBGROUPS + self._split(by)[1])) == cluster.max() + 1:
            return None
        of_person = np.zeros(len(self.follow_up.eligible), int)
        of_person[self.order] = cluster
        return StudyClusters(of_person, np.bincount(cluster, self.sample.frequency) > 0)

    def subgroups(self, by: Sequence[Named]) -> Iterator[tuple[str, Cohort]]:
        """Each combination of levels that occurs, as a cohort of its own."""
        combinations, group = self._split(by)
        for number, combination in enumerate(combinations.T):
            enrolment = self.follow_up.enrolment
            name = ", ".join(
                f"{named.name}={self.level(named.value.operands[-1] if enrolment else named.value, level)}"
                for named, level in zip(by, combination, strict=True)
            )
            members, follow_up = np.flatnonzero(group == number), self.follow_up
            if enrolment:  # a subgroup is of person-trials, so a person can be in several
                trial, person = (places[members] for places in np.nonzero(self.entered))
                members, entered = np.unique(person), np.zeros_like(enrolment.entered)
                entered[trial, self.order[person]] = True
                follow_up = follow_up._replace(enrolment=enrolment._replace(entered=entered))
            if self.sample.head_count(members):  # rows with a frequency of 0 stand for nobody
                yield (
                    name,
                    Cohort(self.columns.translator, self.columns.cells.people, follow_up, self.order[members]),
                )

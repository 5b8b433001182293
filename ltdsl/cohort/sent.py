"""A cohort for another process: the arrays that have been computed, without ids.

A worker never calls Polars, whose threads do not survive the fork that starts most process pools.
"""

from __future__ import annotations

from collections.abc import Collection
from copy import copy
from typing import NoReturn

from ltdsl.cohort.cohort import Cohort
from ltdsl.compiler.values import Value
from ltdsl.plan.expressions import CompletedTable
from ltdsl.util.arrays import Numbers


class NotSentError(Exception):
    """The work needs something that stayed at home, such as the ids for a message. It is done there instead."""


class SentCohort(Cohort):
    def __init__(self, cohort: Cohort, only: Collection[Value] | None = None) -> None:
        self.program, self.followed, self.sample = cohort.program, cohort.followed, cohort.sample
        self._arrays = {
            value: cohort.array(value) for value in (cohort._arrays if only is None else only) if not value.is_constant
        }
        if self.program.timeline.openings and only is None:
            self.entered = cohort.entered
        self._codes = dict(cohort._codes)
        self._texts = {value: cohort.is_text(value) for value in self._arrays}
        self._numbers = {value: cohort.is_number(value) for value in self._arrays}

    @staticmethod
    def changes(cohort: Cohort, completion: CompletedTable) -> SentCohort:
        """Those of a cohort's arrays that other imputed values bear on."""
        imputed = cohort.program.timeline.imputed
        return SentCohort(cohort.completed(completion), [value for value in cohort._arrays if value.inputs & imputed])

    def updated(self, changes: SentCohort) -> SentCohort:
        other = copy(self)
        other._arrays, other._codes = self._arrays | changes._arrays, changes._codes
        other._texts, other._numbers = self._texts | changes._texts, self._numbers | changes._numbers
        return other

    def array(self, value: Value) -> tuple[Numbers, bool]:
        if value.is_constant:
            return self._compute(value)
        if value not in self._arrays:
            raise NotSentError
        return self._arrays[value]

    def is_text(self, value: Value) -> bool:
        self.array(value)
        return self._texts.get(value, bool(value.text))

    def is_number(self, value: Value) -> bool:
        self.array(value)
        return self._numbers.get(value, value.text is False)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("__") else NotSentError(name)

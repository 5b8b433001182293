"""The eligible people, longest followed first, and their values as arrays."""

import threading
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from ltdsl.cohort.follow_up import FollowUp
from ltdsl.cohort.missing import unusable
from ltdsl.compiler.program import Named
from ltdsl.compiler.values import Value
from ltdsl.data.cells import Cells
from ltdsl.data.errors import examples, refuse, who
from ltdsl.data.people import People
from ltdsl.diagnostics import Span, literal
from ltdsl.engine.sample import Sample
from ltdsl.plan.columns import Columns
from ltdsl.plan.expressions import CompletedTable, Translator
from ltdsl.util import limits
from ltdsl.util.arrays import Flags, Floats, Integers, Numbers, Rows, indices


class CohortArrays:
    def __init__(self, translator: Translator, people: People, follow_up: FollowUp, order: Integers) -> None:
        self.program, self.follow_up = translator.program, follow_up
        timeline = self.program.timeline
        leaving = np.bincount(follow_up.exit[order], minlength=len(timeline.nodes) + 1)
        self.followed: list[int] = np.cumsum(leaving[::-1])[::-1].tolist()  # just before each position
        starts = {node.index: self.followed[node.position] for node in reversed(timeline.nodes)}
        counts = [starts.get(index, 0) for index in range(len(timeline.times))]
        self.order = order
        self.columns = Columns(translator, Cells(translator.binding, people, order, counts), self.followed)
        self._arrays: dict[Value, tuple[Numbers, bool]] = {}
        self._codes: dict[str, int] = {}
        self._lock = threading.Lock()

    def completed(self, completion: CompletedTable) -> Self:
        """With these imputed values. It shares the cut table, and the arrays that they do not bear on."""
        other, imputed = copy(self), self.program.timeline.imputed
        translator = Translator(self.columns.translator.binding, completion)
        other.columns = Columns(translator, self.columns.cells, self.followed)
        other._arrays = {value: array for value, array in self._arrays.copy().items() if not value.inputs & imputed}
        return other

    @property
    def ids(self) -> pl.Series:
        return self.columns.cells.ids

    @cached_property
    def entered(self) -> Flags:
        """(openings, people): who is in each nested trial."""
        assert self.follow_up.enrolment
        return self.follow_up.enrolment.entered.take(self.order, axis=1)

    @property
    def trial_counts(self) -> Integers:
        """(people,): how many of the trials that are analysed each is in."""
        return np.asarray(self.entered[: len(self.program.analysed_openings)].sum(axis=0))

    @cached_property
    def _entry(self) -> Integers:
        positions = np.array([node.position for node in self.program.timeline.openings], np.int32)
        return np.asarray(positions[self.entered.argmax(axis=0)])

    def at_risk(self, position: int) -> Rows:
        """Those followed just before a position. In nested trials, follow-up begins with a person's first trial."""
        is_nested = self.program.timeline.openings
        if not is_nested or (has_begun := self._entry[: self.followed[position]] <= position).all():
            return slice(0, self.followed[position])
        return np.flatnonzero(has_begun)

    def who(self, people: Integers) -> str:
        return who(self.ids.gather(people))

    def is_text(self, value: Value) -> bool:
        return bool(self.columns.translator.is_text(value))

    def is_number(self, value: Value) -> bool:
        """A value that is always missing is neither this nor text."""
        return self.columns.translator.is_text(value) is False

    def level(self, value: Value, number: float) -> str:
        """What one of a value's numbers stands for."""
        return list(self._codes)[int(number)] if self.is_text(value) else literal(float(number))

    def array(self, value: Value) -> tuple[Numbers, bool]:
        """A value for everyone who has it, and whether all of it is there and `is_on_scale`.

        Missing is NaN. Text is a code, the same in every value of the cohort.
        """
        if value not in self._arrays:
            with self._lock:
                self._arrays[value] = self._compute(value)
        return self._arrays[value]

    def _compute(self, value: Value) -> tuple[Numbers, bool]:
        if value.is_constant:
            constant = self._code(value.leaf) if value.text else np.nan if value.leaf is None else value.leaf
            return np.broadcast_to(constant, self.followed[0]), value.leaf is not None
        series = self.columns.series(value)
        if series.dtype == pl.String:
            levels = series.unique().drop_nulls().sort()
            series = series.replace_strict(levels, list(map(self._code, levels)), return_dtype=pl.Int32)
        if series.has_nulls():
            return series.cast(pl.Float64).to_numpy(), False
        array = series.to_numpy()
        if array.dtype.kind != "f":
            return array.view(np.int8) if array.dtype == bool else array, True
        return array, value.op == "cell" or is_on_scale(array)  # cells have been checked

    def _code(self, text: str) -> int:
        return self._codes.setdefault(text, len(self._codes))

    def numbers(self, named: Named, rows: Rows, needed_by: str) -> Numbers:
        """A value that these people must all have."""
        array, finite = self.array(named.value)
        if isinstance(rows, slice) and rows.stop > len(array):
            left = self.who(np.arange(len(array), rows.stop))
            message = f"{needed_by} needs `{named.name}` for everyone, but follow-up ends before it is known for {left}"
            raise refuse("missing-value", message, named.span, "use a value from before anyone can leave the study")
        numbers = array[rows]
        if not finite and not (usable := np.isfinite(numbers)).all():
            raise self.unusable(named.value, indices(rows)[~usable], named.name, needed_by, named.span)
        return numbers

    def unusable(self, value: Value, people: Integers, what: str, needed_by: str, span: Span) -> Exception:
        return unusable(self.columns, value, people, what, needed_by, span)

    @cached_property
    def sample(self) -> Sample:
        units, everyone = self.program.units, slice(0, self.followed[0])
        frequency, weight = (self._amounts(role) if role in units else None for role in ("frequency", "weight"))
        if weight is not None:
            total = np.average(weight, weights=frequency)
            if total == 0:
                raise refuse("empty", "everyone's weight is 0", units["weight"].span)
            weight = weight / total
        cluster = None
        if "cluster" in units:
            cluster = np.unique(self.numbers(units["cluster"], everyone, "`cluster`"), return_inverse=True)[1]
        return Sample(self.followed, frequency, weight, cluster)

    def _amounts(self, role: str) -> Floats:
        unit = self.program.units[role]
        amounts = self.numbers(unit, slice(0, self.followed[0]), f"`{role}`").astype(float)
        wrong = (amounts < 0) | (role == "frequency") * (amounts % 1 != 0) | self.is_text(unit.value)
        if wrong.any():
            wanted = "a whole number of people" if role == "frequency" else "a number, 0 or more"
            found = examples(self.columns.series(unit.value).filter(wrong))
            message = f"`{unit.name}` must be {wanted}, but is {found} for {self.who(np.flatnonzero(wrong))}"
            raise refuse(
                "wrong-value", message, unit.span, "correct the values; a share or a survey weight is a `weight`"
            )
        if not amounts.any():
            raise refuse("empty", f"everyone's `{unit.name}` is 0", unit.span, "correct the values")
        return amounts


def is_on_scale(numbers: Numbers) -> bool:
    """Whether they are finite, and their squares neither overflow nor vanish."""
    largest = np.abs(numbers).max(initial=0)
    return bool(largest == 0 or 1 / limits.MAGNITUDE <= largest <= limits.MAGNITUDE)

"""One factor of a design: its value down all the design's rows, and the encoding learned from it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from ltdsl.cohort.arrays import CohortArrays, is_on_scale
from ltdsl.cohort.encodings import Encoding, Levels, NaturalSpline, Polynomial
from ltdsl.compiler.interventions import Intervention
from ltdsl.compiler.terms import Factor
from ltdsl.data.errors import refuse
from ltdsl.engine.interface import Block
from ltdsl.util import limits
from ltdsl.util.arrays import Flags, Numbers, Rows, constant, count, indices, quantiles

FILLED, CENTRED = 1, 2  # a number's other columns: with its `fill` where it is void; and that, less the fill


class Input:
    __slots__ = ("encoding", "factors", "fill", "label", "nodes", "numbers", "void")

    numbers: Numbers
    void: Flags | None  # where the value is flagged or reaches before the first time: its columns are 0

    def __init__(
        self, label: str, factors: dict[int, Factor], encoding: Encoding | None = None, fill: float = 0
    ) -> None:
        self.label = label
        self.factors = factors  # by block; a block without one has no history for it
        self.encoding = encoding  # None leaves a number as it is
        self.fill = fill  # the median, of a covariate that can be void
        self.nodes = 0  # those that it reads, as bits

    def read(self, cohort: CohortArrays, blocks: Sequence[Block], under: Sequence[Intervention] = ()) -> Input:
        """As observed, or under an intervention for each block."""
        if len(blocks) == 1 and self.factors:
            self.numbers, self.void = _read(cohort, self.factors[0], blocks[0], under[0] if under else None)
            return self
        pieces = [
            _read(cohort, self.factors[number], block, under[number] if under else None)
            if number in self.factors
            else (np.zeros(count(block.rows), np.int8), np.ones(count(block.rows), bool))
            for number, block in enumerate(blocks)
        ]
        same = {numbers[0] if numbers.strides == (0,) else None for numbers, _ in pieces if len(numbers)}
        if under and len(same) == 1 and (value := same.pop()) is not None:  # a static regime's is held once
            self.numbers, self.void = constant(value, sum(len(numbers) for numbers, _ in pieces)), None
            return self
        self.numbers, self.void = np.concatenate([numbers for numbers, _ in pieces]), None
        if any(void is not None for _, void in pieces):
            self.void = np.concatenate([np.zeros(len(x), bool) if void is None else void for x, void in pieces])
        return self

    def learn(self, cohort: CohortArrays, blocks: Sequence[Block], fitted: Rows) -> None:
        for factor in self.factors.values():
            if is_text := cohort.is_text(factor.value):  # at a time when it is missing for everyone, it has no type
                break
        is_plain = not (factor.encoding or is_text)
        if is_plain and not self._needs_fill(cohort, blocks):
            return
        span = blocks[0].fit.span
        if is_text and any(cohort.is_number(other.value) for other in self.factors.values()):
            message = f"`{self.label}` is text at some times, and a number at others"
            raise refuse("wrong-type", message, span, "give it one type, in its `initially` value too")
        seen = fitted if self.void is None else indices(fitted)[~self.void[fitted]]
        frequency = cohort.sample.frequency
        if frequency is not None:
            frequency = np.concatenate([frequency[block.rows] for block in blocks])
            seen = indices(seen)[frequency[seen] > 0]
            frequency = frequency[seen]
        if not count(seen):
            return
        if is_plain:
            self.fill = float(quantiles(self.numbers[seen].astype(float), np.array([0.5]), frequency)[0])
            return
        if factor.encoding in ("poly", "ns"):
            if is_text:
                raise refuse("wrong-type", f"`{self.label}` needs numbers, but `{factor.name}` holds text", span)
            curve = Polynomial if factor.encoding == "poly" else NaturalSpline
            self.encoding = curve(self.numbers[seen], factor.degree, frequency)
            return
        self.encoding = levels = Levels(self.numbers[seen], partial(cohort.level, factor.value), is_text)
        people = count(seen) if frequency is None else frequency.sum()
        if len(levels) > min(limits.LEVELS, max(limits.LEVELS_ALWAYS_ALLOWED, people / 2)):
            message = f"`{self.label}` is a category with {len(levels):,} levels among {people:,.0f} people"
            raise refuse(
                "limit", message, span, "is it an id, or a number stored as text? Leave it out, or merge its levels"
            )

    def _needs_fill(self, cohort: CohortArrays, blocks: Sequence[Block]) -> bool:
        """A decision from before the first time needs none, as 0 is no treatment."""
        if blocks[0].fit.as_written:
            return False
        if len(self.factors) < len(blocks):
            return any(node.role != "decide" for node in cohort.program.timeline.members(self.nodes))
        return any(factor.gap for factor in self.factors.values())

    def has_unseen_level(self, first_row: int = 0) -> bool:
        """Whether some row has a level that the fit has not."""
        if not isinstance(self.encoding, Levels) or first_row == len(self.numbers):
            return False
        unseen = self.encoding.unseen(self.numbers[first_row:])
        return bool((unseen if self.void is None else unseen & ~self.void[first_row:]).any())

    def column(self, which: int) -> Numbers:
        if self.encoding is None and not which:
            return self.numbers
        if self.encoding is None:
            filled = self.numbers if self.void is None else np.where(self.void, self.fill, self.numbers)
            return filled if which == FILLED else np.subtract(filled, self.fill, dtype=float)
        encoded = self.encoding.column(self.numbers, which)
        return encoded if self.void is None else np.where(self.void, 0, encoded)


def _read(
    cohort: CohortArrays, factor: Factor, block: Block, intervention: Intervention | None
) -> tuple[Numbers, Flags | None]:
    value = intervention.of(factor.value) if intervention else factor.value
    array, finite = cohort.array(value)
    rows = block.rows
    if not isinstance(rows, slice) and len(rows) and rows[-1] >= len(array):
        rows = rows[rows < len(array)]
    numbers, void = array[rows], None
    if not finite:
        if factor.gap:
            void = cohort.array(intervention.of(factor.gap) if intervention else factor.gap)[0][rows] == 1
            numbers = np.where(void, 0, numbers)
        if not (usable := np.isfinite(numbers)).all():
            people = indices(block.rows)[np.flatnonzero(~usable)]
            raise cohort.unusable(value, people, factor.column(block.now), block.subject, block.fit.span)
        if not is_on_scale(numbers):
            scale = f"{1 / limits.MAGNITUDE:g} to {limits.MAGNITUDE:g}"
            message = f"`{factor.column(block.now)}` in {block.subject} is not on a scale from {scale}"
            raise refuse("wrong-value", message, block.fit.span, "rescale it, or what it is computed from")
    if lacking := count(block.rows) - len(numbers):
        # Those censored before the step's decision have none. They are in no fit, and a regime sets it.
        numbers = np.append(numbers, np.full(lacking, numbers[-1] if len(numbers) else 0, numbers.dtype))
        void = None if void is None else np.append(void, np.zeros(lacking, bool))
    return numbers, void

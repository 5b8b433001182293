"""One fit's design matrix, as observed and under a regime."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ltdsl import limits
from ltdsl.arrays import Flags, Floats, Numbers, Rows, count, indices
from ltdsl.cohort.encodings import Encoding, Levels, NaturalSpline, Plain, Polynomial
from ltdsl.cohort.room import check_room
from ltdsl.compiler.terms import Factor
from ltdsl.compiler.values import ABSENT
from ltdsl.compiler.worlds import World
from ltdsl.data.errors import refuse
from ltdsl.engine.interface import Block
from ltdsl.learners.interface import Change
from ltdsl.threads import spread

if TYPE_CHECKING:
    from ltdsl.cohort.cohort import Cohort


class _Stacked(NamedTuple):
    """A factor's value down all the blocks."""

    numbers: Numbers
    void: Flags | None  # where it is flagged or reaches before the first time: its columns are 0


class _Column(NamedTuple):
    name: str
    parts: tuple[tuple[str, int], ...]  # a product of factors: each one's label, and which of its columns


class Design:
    """`matrix` is (columns, rows), with the intercept first. `centres` have been taken from it."""

    def __init__(self, cohort: Cohort, blocks: Sequence[Block], fitted: Rows) -> None:
        self._cohort, self._blocks, self._fitted = cohort, blocks, fitted
        self._fit = blocks[0].fit
        self.rows = sum(count(block.rows) for block in blocks)
        self.unseen: set[str] = set()  # categories with a level that needs a prediction but is not in the fit
        self._factors: dict[str, dict[int, Factor]] = {}  # by label, then block
        terms: dict[frozenset[str], tuple[str, ...]] = {}
        for number, block in enumerate(blocks):
            for term in block.terms:
                labels = tuple(factor.label(block.now) for factor in term)
                if all(factor.value is not ABSENT for factor in term):
                    terms.setdefault(frozenset(labels), labels)
                    for label, factor in zip(labels, term, strict=True):
                        self._factors.setdefault(label, {})[number] = factor

        self._observed = {label: self._stack(label, None) for label in self._factors}
        self._encodings = {label: self._learn(label) for label in self._factors}
        self._plan = self._plan_columns(terms)
        absences = self._absences(terms) if len(blocks) > 1 else {}
        self.columns = ["(Intercept)", *(column.name for column in self._plan), *absences]
        self.matrix: Floats = np.empty((len(self.columns), self.rows))
        self.centres: Floats = np.zeros(len(self.columns))
        self.matrix[0] = 1
        for number, absent in enumerate(absences.values(), 1 + len(self._plan)):
            self.matrix[number] = absent
        self._first_fitted = indices(fitted)[:5] if not isinstance(fitted, slice) else slice(0, min(5, fitted.stop))
        spread(self._fill, range(len(self._plan)), worthwhile=self.rows > 20_000)

    def _stack(self, label: str, world: World | None) -> _Stacked:
        pieces, voids = [], []
        void: Flags | None
        for number, block in enumerate(self._blocks):
            factor = self._factors[label].get(number)
            if factor is None:
                numbers, void = np.zeros(count(block.rows)), np.ones(count(block.rows), bool)
            else:
                numbers, void = self._read(factor, block, world)
            pieces.append(numbers)
            voids.append(void)
        if len(pieces) == 1:
            return _Stacked(pieces[0], voids[0])
        if all(void is None for void in voids):
            return _Stacked(np.concatenate(pieces), None)
        filled = [
            np.zeros(len(piece), bool) if void is None else void for piece, void in zip(pieces, voids, strict=True)
        ]
        return _Stacked(np.concatenate(pieces), np.concatenate(filled))

    def _read(self, factor: Factor, block: Block, world: World | None) -> tuple[Numbers, Flags | None]:
        value, gap = (part and world.of(part) if world else part for part in (factor.value, factor.gap))
        assert value
        array, finite = self._cohort.array(value)
        numbers = array[block.rows]
        void = None if gap is None or finite else self._cohort.array(gap)[0][block.rows] == 1
        if void is not None:
            numbers = np.where(void, 0, numbers)
        if not finite and not (usable := np.isfinite(numbers)).all():
            people = indices(block.rows)[np.flatnonzero(~usable)]
            raise self._cohort.unusable(value, people, factor.column(block.now), block.subject, self._fit.span)
        if len(numbers) < count(block.rows):
            # Those censored before the step's decision have none. They are in no fit, and a regime sets it.
            padding = (0, count(block.rows) - len(numbers))
            numbers, void = np.pad(numbers, padding, "edge"), None if void is None else np.pad(void, padding)
        return numbers, void

    def _learn(self, label: str) -> Encoding:
        factor = next(iter(self._factors[label].values()))
        is_text = self._cohort.is_text(factor.value)
        if not (factor.encoding or is_text):
            return Plain()
        numbers, void = self._observed[label]
        seen = self._fitted if void is None else indices(self._fitted)[~void[self._fitted]]
        frequency = self._cohort.sample.frequency
        if frequency is not None:
            frequency = np.concatenate([frequency[block.rows] for block in self._blocks])
            seen = indices(seen)[frequency[seen] > 0]
            frequency = frequency[seen]
        if not count(seen):
            return Plain()
        if factor.encoding in ("poly", "ns"):
            if is_text:
                raise refuse("wrong-type", f"`{label}` needs numbers, but `{factor.name}` holds text", self._fit.span)
            return (Polynomial if factor.encoding == "poly" else NaturalSpline)(numbers[seen], factor.degree, frequency)
        levels = Levels(numbers[seen], partial(self._cohort.level, factor.value), is_text)
        if len(levels) > min(limits.FIT_COLUMNS, max(limits.LEVELS_ALWAYS_ALLOWED, self._people(seen, frequency) / 2)):
            message = (
                f"`{label}` is a category with {len(levels):,} levels among {self._people(seen, frequency):,.0f} people"
            )
            hint = "is it an id, or a number stored as text? Leave it out, or merge its levels"
            raise refuse("limit", message, self._fit.span, hint)
        self._note_unseen(label, levels, self._observed[label], self._fitted)
        return levels

    def _people(self, rows: Rows, frequency: Floats | None) -> float:
        return count(rows) if frequency is None else float(frequency.sum())

    def _note_unseen(self, label: str, levels: Levels, stacked: _Stacked, known: Rows = slice(0, 0)) -> None:
        rest = slice(known.stop, None) if isinstance(known, slice) else slice(None)
        unseen = levels.unseen(stacked.numbers[rest])
        if (unseen if stacked.void is None else unseen & ~stacked.void[rest]).any():
            self.unseen.add(label)

    def _plan_columns(self, terms: dict[frozenset[str], tuple[str, ...]]) -> list[_Column]:
        choices = {labels: [self._used(label, labels, terms) for label in labels] for labels in terms.values()}
        widths = {":".join(labels): prod(map(len, used)) for labels, used in choices.items()}
        check_room(widths, self.rows, self._blocks[0].subject, self._fit.span)
        return [
            _Column(":".join(name for name, _ in chosen), tuple(part for _, part in chosen))
            for used in choices.values()
            for chosen in product(*used)
        ]

    def _used(
        self, label: str, term: tuple[str, ...], terms: dict[frozenset[str], tuple[str, ...]]
    ) -> list[tuple[str, tuple[str, int]]]:
        """A factor's columns in a term. As in R, the reference level is left out where the model holds its margin."""
        encoding = self._encodings[label]
        skip = isinstance(encoding, Levels) and (len(term) == 1 or frozenset(term) - {label} in terms)
        # A lone level stays, as a constant column, so that it is reported like any other.
        skip = skip and len(encoding.suffixes) > 1
        return [(label + suffix, (label, which)) for which, suffix in enumerate(encoding.suffixes)][skip:]

    def _absences(self, terms: dict[frozenset[str], tuple[str, ...]]) -> dict[str, Flags]:
        """In a pooled fit, an indicator for each set of times at which a term has no history."""
        patterns: dict[tuple[bool, ...], str] = {}
        for labels in terms.values():
            absent = tuple(any(b not in self._factors[label] for label in labels) for b in range(len(self._blocks)))
            patterns.setdefault(absent, f"absent({':'.join(labels)})")
        sizes = [count(block.rows) for block in self._blocks]
        return {name: np.repeat(absent, sizes) for absent, name in patterns.items() if any(absent)}

    def _parts(self, column: _Column, values: dict[str, _Stacked]) -> Iterator[Numbers]:
        for label, which in column.parts:
            numbers, void = values[label]
            encoded = self._encodings[label].column(numbers, which)
            yield encoded if void is None else np.where(void, 0, encoded)

    def _product(self, column: _Column, values: dict[str, _Stacked]) -> Numbers:
        result, *others = self._parts(column, values)
        for other in others:
            result = np.multiply(result, other, dtype=float)
        return result

    def _fill(self, number: int) -> None:
        numbers = self._product(self._plan[number], self._observed)
        # Any typical value keeps rounding small, and this one makes a constant column exactly 0.
        typical = sorted(numbers[self._first_fitted].tolist())
        self.centres[number + 1] = centre = float(typical[len(typical) // 2])
        np.subtract(numbers, centre, out=self.matrix[number + 1], dtype=float)

    def under(self, world: World) -> Change:
        """The columns that differ in a world where decisions are set, with the fit's own encodings."""
        changed = {}
        for label, factors in self._factors.items():
            if any(factor.value.inputs & world.nodes for factor in factors.values()):
                changed[label] = self._stack(label, world)
                if isinstance(levels := self._encodings[label], Levels):
                    self._note_unseen(label, levels, changed[label])
        numbers = [i for i, column in enumerate(self._plan, 1) if any(label in changed for label, _ in column.parts)]
        matrix, values = np.empty((len(numbers), self.rows)), self._observed | changed
        for row, number in zip(matrix, numbers, strict=True):
            np.subtract(self._product(self._plan[number - 1], values), self.centres[number], out=row, dtype=float)
        return Change(numbers, matrix)

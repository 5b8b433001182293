"""Keep a covariate's origin, and the 0 that stands where it has no value, from the learners.

A 0 among calendar years is a wild value to any fit that standardises or penalises its columns. So a learner sees
the median there, and the covariate less its median in an interaction. A column is recoded only where that adds
other columns of the design to it, so the model is the same, and its coefficients are reported as it is written.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import product
from math import prod

import numpy as np

from ltdsl.cohort.encodings import Levels
from ltdsl.cohort.inputs import CENTRED, FILLED, Input
from ltdsl.engine.nuisance.aliasing import relations_of
from ltdsl.learners.matrix import Matrix
from ltdsl.util.arrays import Floats, Rows

_MOST_FILLS = 4  # in one product, which expands to 4ⁿ

Column = tuple[tuple[Input, int], ...]  # a product: each factor, and which of its columns
Recoding = dict[int, dict[int, float]]  # each recoded column, as a sum of the columns as written


def recode(plan: list[Column], absences: Sequence[tuple[bool, ...]], blocks: int) -> tuple[list[Column], Recoding]:
    """The columns for the learners. The intercept comes before the plan, and the indicators of absence after it."""
    if not any(factor.fill for column in plan for factor, _ in column):
        return plan, {}
    written, recoded, recoding = _Written(plan, absences, blocks), list(plan), {}
    for number, column in enumerate(plan):
        if not 0 < sum(bool(factor.fill) for factor, _ in column) <= _MOST_FILLS:
            continue
        for coding in (CENTRED, FILLED) if len(column) > 1 else (FILLED,) * (column[0][0].void is not None):
            if (found := written.expand(column, coding)) is not None:
                recoded[number] = tuple((factor, coding if factor.fill else which) for factor, which in column)
                recoding[number + 1] = found
                break
    return recoded, recoding


def as_written(coefficients: Floats, recoding: Recoding, x: Matrix, centres: Floats, fitted: Rows) -> Floats:
    """From coefficients (responses, columns) of the recoded columns `x`, with NaN where aliased."""

    def decoded(recoded: Floats) -> Floats:
        found = recoded.copy()
        for column, shares in recoding.items():
            found[:, column] -= recoded[:, column]
            found[:, list(shares)] += recoded[:, column, None] * list(shares.values())
        return found

    absent = np.isnan(coefficients)
    found, aliased = decoded(np.where(absent, 0, coefficients)), np.flatnonzero(absent.all(axis=0))
    if (moved := np.abs(found[:, aliased])).any():
        # As where two covariates are missing together: the indicator that stays stands for both.
        relations = relations_of(np.asarray(x.on(fitted)), aliased.tolist())
        relations[:, 0] -= relations @ centres
        relations = decoded(relations)
        found -= np.linalg.lstsq(relations[:, aliased].T, found[:, aliased].T)[0].T @ relations
        absent[:, aliased] = np.abs(found[:, aliased]) <= 1e-9 * moved.max()
    return np.where(absent, np.nan, found)


class _Written:
    """Write a product of factors as a sum of the design's columns."""

    def __init__(self, plan: list[Column], absences: Sequence[tuple[bool, ...]], blocks: int) -> None:
        self._blocks = frozenset(range(blocks))
        self._columns = {_identity(column): number for number, column in enumerate([(), *plan])}
        self._inputs = {_meaning(factor): factor for column in plan for factor, _ in column}
        self._absences = {
            frozenset(block for block in self._blocks if not absent[block]): number
            for number, absent in enumerate(absences, 1 + len(plan))
        }

    def expand(self, column: Column, coding: int) -> dict[int, float] | None:
        """None where the model lacks a column that this coding would add."""
        choices: list[list[tuple[float, Column, frozenset[int]]]] = []  # a multiple, its factors, and its blocks
        for factor, which in column:
            choices.append([(1, ((factor, which),), self._blocks)])
            if not factor.fill:
                continue
            if gaps := frozenset((block, (at.gap, "", 0)) for block, at in factor.factors.items() if at.gap):
                if gaps not in self._inputs:
                    return None
                choices[-1].append((factor.fill, ((self._inputs[gaps], 0),), self._blocks))
            if coding == CENTRED or len(factor.factors) < len(self._blocks):
                choices[-1].append((-factor.fill, (), frozenset(factor.factors)))
                choices[-1] += [(factor.fill, (), self._blocks)] * (coding == FILLED)
        return _sum(
            (prod(multiples), self._find(sum(factors, ()), frozenset.intersection(*blocks)))
            for multiples, factors, blocks in (zip(*chosen, strict=True) for chosen in product(*choices))
        )

    def _find(self, column: Column, blocks: frozenset[int]) -> dict[int, float] | None:
        """The product in these blocks, and 0 in the others."""
        if not blocks >= self._blocks.intersection(*(factor.factors for factor, _ in column)):
            return {0: 1, self._absences[blocks]: -1} if not column and blocks in self._absences else None
        if (number := self._columns.get(_identity(column))) is not None:
            return {number: 1}
        for place, (factor, which) in enumerate(column):
            if isinstance(factor.encoding, Levels) and which == 0 and factor.void is None:
                rest = column[:place] + column[place + 1 :]  # a reference level is the whole less the other levels
                others = [(-1, (*rest, (factor, level))) for level in range(1, len(factor.encoding))]
                return _sum((sign, self._find(part, blocks)) for sign, part in [(1, rest), *others])
        return None


def _meaning(factor: Input) -> Hashable:
    return frozenset((block, at.meaning) for block, at in factor.factors.items())


def _identity(column: Column) -> Hashable:
    return frozenset(Counter((_meaning(factor), which) for factor, which in column).items())


def _sum(parts: Iterable[tuple[float, dict[int, float] | None]]) -> dict[int, float] | None:
    total: dict[int, float] = defaultdict(float)
    for multiple, part in parts:
        if part is None:
            return None
        for column, share in part.items():
            total[column] += multiple * share
    return total

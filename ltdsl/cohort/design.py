"""One fit's design matrix, as observed and under a regime."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from itertools import chain, compress, product, takewhile
from math import prod

import numpy as np

from ltdsl.cohort.arrays import CohortArrays
from ltdsl.cohort.encodings import Levels
from ltdsl.cohort.fills import Column, as_written, recode
from ltdsl.cohort.inputs import Input
from ltdsl.cohort.prior import prior_of
from ltdsl.compiler.interventions import Intervention
from ltdsl.compiler.timeline import before
from ltdsl.compiler.values import ABSENT
from ltdsl.engine.interface import Block
from ltdsl.learners.interface import Change, Prior, Summary
from ltdsl.learners.matrix import Matrix
from ltdsl.util.arrays import Floats, Numbers, Rows, constant, count
from ltdsl.util.memory import check_memory
from ltdsl.util.threads import blocks as split
from ltdsl.util.threads import parallel_map

_MANY_LEVELS, _MANY_ROWS = 32, 2_000  # from which a category's columns are held sparse
_MANY_FLAGS, _RARE = 64, 0.1

_Term = tuple[Input, ...]


class Design:
    """`x` is (columns, rows), with the intercept first. `centres` have been taken from it."""

    def __init__(self, cohort: CohortArrays, blocks: Sequence[Block], fitted: Rows) -> None:
        self._cohort, self._blocks = cohort, blocks
        self.rows = sum(count(block.rows) for block in blocks)
        self._inputs, terms = _gather(blocks)
        for factor in self._inputs:
            factor.read(cohort, blocks)
            factor.learn(cohort, blocks, fitted)
        # Categories with a level that needs a prediction, but is not in the fit.
        unfitted = fitted.stop if isinstance(fitted, slice) else 0
        self.unseen = {
            factor.label for factor in self._inputs if factor.encoding is not None and factor.has_unseen_level(unfitted)
        }

        names, plan = _plan(terms, self.rows, blocks[0])
        absences = _absences(terms, blocks) if len(blocks) > 1 else {}
        self._lacking = list(absences.values())
        self._absences = [_absent(term, blocks) for term in self._lacking]
        self._plan, self._recoding = recode(plan, self._absences, len(blocks))
        self.columns = ["(Intercept)", *names, *absences]
        first_fitted = slice(0, min(5, fitted.stop)) if isinstance(fitted, slice) else fitted[:5]
        is_sparse = _held_sparse(self._plan) if self.rows >= _MANY_ROWS else []
        if not any(is_sparse):
            dense, self.centres = self._written_out(self._plan, first_fitted)
            self.x = Matrix(dense)
            return
        is_dense = ~np.array([False, *is_sparse, *[False] * len(absences)])
        self.centres = np.zeros(len(self.columns))
        dense, self.centres[is_dense] = self._written_out(list(compress(self._plan, is_dense[1:])), first_fitted)
        self.x = Matrix.beside(dense, is_dense, map(_product, compress(self._plan, is_sparse)))

    @cached_property
    def matrix(self) -> Floats:
        return np.asarray(self.x)

    def prior(self, is_weak: bool) -> Prior:
        return prior_of(self._cohort.program.timeline, self._plan, len(self._absences), is_weak)

    def reported(self, summary: Summary, fitted: Rows) -> Summary:
        """With the coefficients of the terms as they are written, where a flagged value is 0."""
        if summary.coefficients is None or not self._recoding:
            return summary
        coefficients = as_written(summary.coefficients, self._recoding, self.x, self.centres, fitted)
        return summary._replace(coefficients=coefficients)

    def _written_out(self, plan: list[Column], first_fitted: Rows) -> tuple[Floats, Floats]:
        """The intercept, these columns less their centres, and the indicators of absence; and the centres."""
        matrix = np.empty((1 + len(plan) + len(self._absences), self.rows))
        centres = np.zeros(len(matrix))
        matrix[0] = 1
        for number, absent in enumerate(self._absences, 1 + len(plan)):
            matrix[number] = np.repeat(absent, [count(block.rows) for block in self._blocks])

        def fill(some: slice) -> None:
            columns = matrix[1:][some]
            np.concatenate([_product(column) for column in plan[some]], out=columns.reshape(-1))
            # Any typical value keeps rounding small, and 0 often is one. This makes a constant column exactly 0.
            first = np.sort(columns[:, first_fitted])
            for number in ((first[:, 0] > 0) | (first[:, -1] < 0)).nonzero()[0].tolist():
                centres[1 + some.start + number] = centre = first[number, first.shape[1] // 2]
                columns[number] -= centre

        parallel_map(fill, split(len(plan), 1 + 2**19 // self.rows))
        return matrix, centres

    def leading(self, block: Block) -> Design:
        """The design of a block of the same rows, which has the first of these terms. It shares their columns.

        Each of the other terms must read something that is known only from the block's node on.
        """
        later, part = ~before(block.fit.node.position), copy(self)
        part._blocks, part._inputs = [block], [factor for factor in self._inputs if not factor.nodes & later]
        part._plan = list(takewhile(lambda column: not any(factor.nodes & later for factor, _ in column), self._plan))
        columns = 1 + len(part._plan)
        part.columns, part.centres, part.x = self.columns[:columns], self.centres[:columns], self.x.leading(columns)
        part._recoding = {number: shares for number, shares in self._recoding.items() if number < columns}
        part.unseen = self.unseen & {factor.label for factor in part._inputs}
        return part

    def release(self, columns: bool = False) -> None:
        """Free what only `under` reads and, if asked, the columns too. `on` needs neither."""
        for factor in self._inputs:
            factor.numbers, factor.void = np.empty(0), None
        if columns:
            self.x, self._blocks = Matrix(np.empty((0, 0)), is_dense=self.x.is_dense), []
            vars(self).pop("matrix", None)

    def on(self, blocks: Sequence[Block]) -> Design:
        """The same columns for other rows, whose terms have the same names."""
        found, other, inputs = {factor.label: factor for factor in _gather(blocks)[0]}, copy(self), {}
        for factor in self._inputs:
            inputs[factor] = own = found.get(factor.label) or Input(factor.label, {})
            own.encoding, own.fill = factor.encoding, factor.fill
            own.read(self._cohort, blocks)
        other._blocks, other._inputs, other.rows = blocks, list(inputs.values()), sum(count(b.rows) for b in blocks)
        other._plan = [tuple((inputs[factor], which) for factor, which in column) for column in self._plan]
        other._absences = [_absent(tuple(map(inputs.__getitem__, term)), blocks) for term in self._lacking]
        other.unseen = {factor.label for factor in other._inputs if factor.has_unseen_level()}
        vars(other).pop("matrix", None)
        sizes = [count(block.rows) for block in blocks]
        is_dense = np.ones(len(self.columns), bool) if self.x.is_dense is None else self.x.is_dense
        dense, products = np.empty((is_dense.sum(), other.rows)), map(_product, compress(other._plan, is_dense[1:]))
        columns = chain([np.ones(1)], products, (np.repeat(absent, sizes) for absent in other._absences))
        for row, column, centre in zip(dense, columns, self.centres[is_dense], strict=True):
            np.subtract(column, centre, out=row)
        sparse = map(_product, compress(other._plan, ~is_dense[1:]))
        other.x = Matrix(dense) if is_dense.all() else Matrix.beside(dense, is_dense, sparse)
        return other

    def under(self, intervention: Intervention | Sequence[Intervention]) -> Change:
        """The columns that differ under an intervention, or one for each block, with the fit's own encodings."""
        each = [intervention] * len(self._blocks) if isinstance(intervention, Intervention) else intervention
        changed = {
            factor: Input(factor.label, factor.factors, factor.encoding, factor.fill).read(
                self._cohort, self._blocks, each
            )
            for factor in self._inputs
            if any(own.value.inputs & each[number].nodes for number, own in factor.factors.items())
        }
        self.unseen |= {factor.label for factor in changed.values() if factor.has_unseen_level()}
        columns = {
            number: tuple((changed.get(factor, factor), which) for factor, which in column)
            for number, column in enumerate(self._plan, 1)
            if column[0][0] in changed or (len(column) > 1 and any(factor in changed for factor, _ in column))
        }
        values = []
        for number, column in columns.items():
            # A static regime gives everyone one value, which is kept as one.
            plain = [factor.numbers for factor, which in column if factor.encoding is None and not which]
            same = [float(numbers[0]) for numbers in plain if numbers.strides == (0,)]
            if len(same) == len(column):
                values.append(constant(prod(same) - self.centres[number], self.rows))
            else:
                values.append(np.subtract(_product(column), self.centres[number], dtype=float))
        return Change(list(columns), values)

    def at(self, block: Block, intervention: Intervention) -> tuple[Floats, set[str]]:
        """The centred columns for other rows, at the node of one of its blocks, under an intervention."""
        number = [own.fit.node for own in self._blocks].index(block.fit.node)
        inputs = {
            factor: Input(factor.label, {0: factor.factors[number]}, factor.encoding, factor.fill).read(
                self._cohort, [block], [intervention]
            )
            for factor in self._inputs
            if number in factor.factors
        }
        matrix = np.zeros((len(self.columns), count(block.rows)))
        matrix[0], matrix[1 + len(self._plan) :] = 1, np.reshape([absent[number] for absent in self._absences], (-1, 1))
        for row, column in zip(matrix[1:], self._plan, strict=False):
            if all(factor in inputs for factor, _ in column):
                row[:] = _product(tuple((inputs[factor], which) for factor, which in column))
        return matrix - self.centres[:, None], {factor.label for factor in inputs.values() if factor.has_unseen_level()}


def _gather(blocks: Sequence[Block]) -> tuple[list[Input], dict[frozenset[Input], _Term]]:
    """The factors and the terms, matched across the blocks by their labels."""
    inputs: dict[str, Input] = {}
    terms: dict[frozenset[Input], _Term] = {}
    for number, block in enumerate(blocks):
        now = block.now
        for term in block.terms:
            if term[0].value is ABSENT or (len(term) > 1 and ABSENT in [factor.value for factor in term]):
                continue
            members = []
            for factor in term:
                if (member := inputs.get(label := factor.label(now))) is None:
                    member = inputs[label] = Input(label, {})
                member.factors[number] = factor
                member.nodes |= factor.value.inputs
                members.append(member)
            terms.setdefault(frozenset(members), tuple(members))
    return list(inputs.values()), terms


def _plan(terms: dict[frozenset[Input], _Term], rows: int, first: Block) -> tuple[list[str], list[Column]]:
    """The columns' names, and what each is the product of."""

    def choices(factor: Input, term: _Term) -> list[tuple[str, tuple[Input, int]]]:
        suffixes = ("",) if factor.encoding is None else factor.encoding.suffixes
        # As in R, the reference level is left out where the model holds the term's margin.
        # A lone level stays, as a constant column, so that it is reported like any other.
        has_reference = isinstance(factor.encoding, Levels) and len(suffixes) > 1
        skip = has_reference and (len(term) == 1 or frozenset(term) - {factor} in terms)
        return [(factor.label + suffixes[which], (factor, which)) for which in range(skip, len(suffixes))]

    crossed = {
        t: [choices(factor, t) for factor in t] for t in terms.values() if len(t) > 1 or t[0].encoding is not None
    }
    widths = {":".join(factor.label for factor in term): prod(map(len, each)) for term, each in crossed.items()}
    check_memory(widths, len(terms) - len(crossed), rows, first.subject, first.fit.span)
    names: list[str] = []
    plan: list[Column] = []
    for term in terms.values():
        if term not in crossed:
            names.append(term[0].label)
            plan.append(((term[0], 0),))
            continue
        for chosen in product(*crossed[term]):
            names.append(":".join([name for name, _ in chosen]))
            plan.append(tuple([part for _, part in chosen]))
    return names, plan


def _absences(terms: dict[frozenset[Input], _Term], blocks: Sequence[Block]) -> dict[str, _Term]:
    """In a pooled fit, an indicator for each set of times at which a term has no history."""
    patterns: dict[tuple[bool, ...], _Term] = {}
    for term in terms.values():
        patterns.setdefault(_absent(term, blocks), term)
    return {f"absent({':'.join(f.label for f in term)})": term for absent, term in patterns.items() if any(absent)}


def _absent(term: _Term, blocks: Sequence[Block]) -> tuple[bool, ...]:
    return tuple(any(number not in factor.factors for factor in term) for number in range(len(blocks)))


def _held_sparse(plan: list[Column]) -> list[bool]:
    """The columns of a category with many levels, and rare flags where there are many, as from code lists."""
    flags = sum(column[0][0].numbers.itemsize == 1 for column in plan)
    rare = [flags > _MANY_FLAGS and _is_rare_flag(column) for column in plan]
    are_many = sum(rare) > _MANY_FLAGS
    return [
        (is_rare and are_many) or any(_has_many_levels(factor) for factor, _ in column)
        for column, is_rare in zip(plan, rare, strict=True)
    ]


def _has_many_levels(factor: Input) -> bool:
    return isinstance(factor.encoding, Levels) and len(factor.encoding) > _MANY_LEVELS


def _is_rare_flag(column: Column) -> bool:
    (factor, which), *others = column
    is_plain = not (others or which) and factor.encoding is None and factor.numbers.itemsize == 1
    return is_plain and int(np.count_nonzero(factor.numbers)) < _RARE * len(factor.numbers)


def _product(column: Column) -> Numbers:
    result = column[0][0].column(column[0][1])
    for factor, which in column[1:]:
        result = np.multiply(result, factor.column(which), dtype=float)
    return result

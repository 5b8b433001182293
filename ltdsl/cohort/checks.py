"""Refuse data that contradict the spec. Only what stands within a person's follow-up counts."""

from math import ceil, floor

import numpy as np
import polars as pl

from ltdsl.cohort.missing import source_of
from ltdsl.compiler.findings import spelled
from ltdsl.compiler.timeline import Node
from ltdsl.data.binding import Binding
from ltdsl.data.comparisons import column_tests
from ltdsl.data.errors import examples, refuse, who
from ltdsl.data.people import People
from ltdsl.diagnostics import DataError, Diagnostic, literal
from ltdsl.plan.columns import Columns
from ltdsl.util import limits
from ltdsl.util.arrays import Flags, Integers

_CODES = (-99, *(sign * (10**digits - 1) for sign in (-1, 1) for digits in range(3, 10)))


def check_kind(columns: Columns, node: Node, among: Flags | None = None) -> None:
    """Every value that is there is finite, and within its variable's type."""
    variable = node.variable
    series = columns.series(columns.translator.program.values.cell(node))
    if series.dtype == pl.String:
        if variable.kind is None:
            _check_not_numbers(columns, node, series)
        if variable.kind in (None, "category"):
            return
        wrong, wanted = series.is_not_null(), "numbers"
    else:
        low, high = variable.bounds or ((0, 1) if variable.kind == "binary" else (-np.inf, np.inf))
        if series.null_count() == len(series) or _plainly_within(series, variable.kind, low, high):
            return
        numbers = series.cast(pl.Float64)
        within = numbers.is_in([0.0, 1.0]) if variable.kind == "binary" else numbers.is_between(low, high)
        wrong = ~(within & numbers.is_finite())
        wanted = f"numbers in {literal(low)}..{literal(high)}" if variable.bounds else "finite numbers"
        if not wrong.any():  # a square would overflow or vanish, and the term be taken for a constant
            sizes = numbers.abs()
            wrong = sizes > limits.MAGNITUDE if (sizes >= 1 / limits.MAGNITUDE).any() else sizes > 0
            wanted = f"numbers on a scale from {1 / limits.MAGNITUDE:g} to {limits.MAGNITUDE:g}"
    people = wrong.fill_null(False).to_numpy() & (True if among is None else among)
    if people.any():
        hint = "correct the values, or make them missing"
        if variable.kind == "binary":
            wanted = "0 or 1"
            hint = f"define it from the column, as in `{variable.role} {node.name} = column == …`"
            hint += ", or give it another type" * (variable.role in ("decide", "outcome", "measure", "baseline"))
        ids = columns.cells.ids.head(len(series)).filter(people)
        message = (
            f"{source_of(columns, node)} must hold {wanted}, but has {examples(series.filter(people))} for {who(ids)}"
        )
        raise refuse("wrong-value", message, variable.span, hint)


def _plainly_within(series: pl.Series, kind: str | None, low: float, high: float) -> bool:
    if series.dtype.is_integer():
        return bool(low == -np.inf or (low <= series.min() and series.max() <= high))  # type: ignore[operator]
    return low == -np.inf and 1 / limits.MAGNITUDE < abs(float(series.sum())) < limits.MAGNITUDE


def _check_not_numbers(columns: Columns, node: Node, series: pl.Series) -> None:
    """One stray word must not turn a column of numbers into a category."""
    if node.variable.implied or series.head(200).cast(pl.Float64, strict=False).null_count() == len(series.head(200)):
        return
    words = (series.is_not_null() & series.cast(pl.Float64, strict=False).is_null()).to_numpy()
    if 2 * words.sum() < series.count():
        stray = f", but {examples(series.filter(words))} for {who(columns.cells.ids.head(len(series)).filter(words))}"
        message = f"{source_of(columns, node)} holds numbers{stray if words.any() else ' stored as text'}"
        hint = f"make the column numeric or, if these are levels, declare `{node.name}: category`"
        raise refuse("wrong-type", message, node.variable.span, hint)


def _check_no_code(columns: Columns, node: Node) -> None:
    """A number such as -999, far from all the others, stands for a missing value."""
    program, variable = columns.translator.program, node.variable
    series = columns.series(program.values.cell(node))
    if variable.kind in ("binary", "category") or variable.bounds or not series.dtype.is_numeric():
        return
    extremes = series.min(), series.max()
    for code in (code for code in _CODES if code in extremes):
        others, is_code = series.filter(series != code).cast(pl.Float64).drop_nans().unique().sort(), series == code
        if is_code.sum() < 2 or len(others) < 3 or any(("==", code) in own for own in column_tests(program).values()):
            continue
        if min(abs(code - others[0]), abs(code - others[-1])) > 3 * (others[-1] - others[0]):
            ids, ends = columns.cells.ids.head(len(series)).filter(is_code), sorted((code, others[0], others[-1]))
            message = f"{source_of(columns, node)} is {code} for {who(ids)}, far from all its other values"
            hint = "if that stands for missing, make it so in the table; if it is a value, declare its range, as in "
            hint += f"`{spelled(node.name)}: continuous in {floor(ends[0])}..{ceil(ends[-1])}`"
            raise refuse("wrong-value", message, variable.span, hint)


def _check_one_type(columns: Columns, node: Node, firsts: dict[str, Node]) -> None:
    """A variable is text at all its times, or at none. `firsts` keeps each one's first node that has a type."""
    is_text, cell = columns.translator.is_text, columns.translator.program.values.cell
    if is_text(cell(node)) is not None and is_text(cell(node)) != is_text(cell(firsts.setdefault(node.name, node))):
        numbers, text = sorted((firsts[node.name], node), key=lambda other: bool(is_text(cell(other))))
        message = f"{source_of(columns, text)} holds text, but {source_of(columns, numbers)} holds numbers"
        raise refuse("wrong-type", message, node.variable.span, "give its columns one type")


def check_kinds(columns: Columns, nodes: list[Node]) -> None:
    """Raises one error for each variable that has wrong values."""
    errors: dict[str, Diagnostic] = {}
    firsts: dict[str, Node] = {}
    for node in nodes:
        try:
            if node.name not in errors:
                check_kind(columns, node)
                _check_one_type(columns, node, firsts)
                _check_no_code(columns, node)
        except DataError as error:
            errors[node.name] = error.diagnostics[0]
    if errors:
        raise DataError(*errors.values())


def check_rows(binding: Binding, people: People, last_index: Integers) -> None:
    """`last_index` is the last time at which each person is followed; -1 for the ineligible."""
    span = binding.program.layout.span
    for strays, code in ((people.repeated, "duplicate-row"), (people.between, "off-grid")):
        if strays is None:
            continue
        # Which of two first rows is read could decide eligibility, so those matter for everyone.
        limit = np.maximum(last_index, 0) if code == "duplicate-row" else last_index - 1
        if (matters := strays.at <= limit[strays.person]).any():
            ids = who(people.ids.gather(np.unique(strays.person[matters])))
            times = f"`{binding.time}` = {examples(strays.time.filter(matters).sort()).replace('`', '')}"
            if code == "duplicate-row":
                raise refuse(
                    code,
                    f"there is more than one row at {times} for {ids}",
                    span,
                    "keep one row for each person and time",
                )
            raise refuse(
                code,
                f"rows at {times} lie between the grid's times, for {ids}",
                span,
                "add these times to the `each` line, or move the rows onto the grid",
            )

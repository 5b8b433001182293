"""A covariate must not read the very record that makes the decision after it."""

import math
from collections.abc import Iterator
from typing import Any

from ltdsl.compiler.dated import model as m
from ltdsl.compiler.operators import COMPARISONS, ON_CONSTANTS
from ltdsl.compiler.values import Value, leaves
from ltdsl.diagnostics import Diagnostic, Label

BEFORE_THE_DAY = "write `same_day after` on its `table` line, or end this window a day sooner, with `before 0 days`"
_LOGIC = ("and", "or", "not")
_TESTS = (*COMPARISONS, "starts with")


def own_record_leaks(records: m.Records) -> Iterator[Diagnostic]:
    for covariate in filter(records.sees_its_day, records.derived):
        for decision in records.precedes(covariate):
            if any(reveals(covariate.reading, own) for own in m.selections(decision.reading)):
                message = f"`{covariate.owner}` can read the record of the same day that makes `{decision.owner}`"
                related = (Label(decision.span, "decided here"),)
                code = "same-day" if is_washout(covariate) else "look-ahead"
                yield Diagnostic(code, message, covariate.span, BEFORE_THE_DAY, related=related)


def is_washout(derived: m.Derived) -> bool:
    return derived.cut.once and getattr(derived.reading, "function", "") in ("any", "none")


def reveals(reading: m.Reading, own: m.Selection) -> bool:
    """Whether a covariate's records can hold a decision's, and so tell of it.

    A visit's row may hold a test beside the treatment, in other columns. A supply, which has a length, is the
    treatment through and through, and a count or a sum grows by the record whatever its column.
    """
    if not m.dated_by(reading):
        return False
    always = own.table.lasting or own.table.until or getattr(reading, "function", "") in ("count", "sum")
    for read in m.selections(reading):
        if m.same_records(read.table, own.table) and not _exclusive(read.condition, own.condition):
            ours, theirs = _conjuncts(read.condition), _conjuncts(own.condition)
            measured, deciding = _fields(ours - theirs), _fields(theirs - ours)
            if always or not measured or not deciding or measured & deciding:
                return True
    return False


def _fields(conditions: set[Value]) -> set[Value]:
    return {field for condition in conditions for field in leaves(condition, "field")}


def _conjuncts(condition: Value) -> set[Value]:
    return (
        {part for inner in condition.operands for part in _conjuncts(inner)} if condition.op == "and" else {condition}
    )


def _exclusive(first: Value, second: Value) -> bool:
    """Whether no record can meet both: for some column or test, one of them fails whatever its value."""
    both = Value("and", (first, second))
    cases: dict[Value, list[Any]] = {}
    for test in _atoms(both):
        if codes := _written_codes(test):
            cases.setdefault(test.operands[0], []).extend(v for code in codes for v in _around(code.removesuffix("*")))
            continue
        subject = test.operands[0] if _is_comparison(test) else test
        cases.setdefault(subject, []).extend(_around(test.operands[1].leaf) if subject is not test else [False, True])
    return any(
        len(set(map(type, values))) == 1 and all(_holds(both, subject, value) is False for value in values)
        for subject, values in cases.items()
    )


def _atoms(condition: Value) -> list[Value]:
    return [atom for part in condition.operands for atom in _atoms(part)] if condition.op in _LOGIC else [condition]


def _is_comparison(test: Value) -> bool:
    return test.op in _TESTS and test.operands[1].is_constant and test.operands[1].leaf is not None


def _written_codes(test: Value) -> list[str] | None:
    return test.operands[1].leaf.written if test.op == "listed" else None


def _around(constant: float | str) -> list[float] | list[str]:
    """Values that between them meet and fail every comparison with a constant."""
    if isinstance(constant, str):
        return ["", constant, constant + "\0"]
    return [math.nextafter(constant, -math.inf), constant, math.nextafter(constant, math.inf)]


def _holds(condition: Value, subject: Value, value: Any) -> bool | None:
    """In three-valued logic, where only the subject's value is known."""
    if condition is subject:
        return bool(value)
    if _is_comparison(condition) and condition.operands[0] is subject:
        return bool(ON_CONSTANTS[condition.op](value, condition.operands[1].leaf))
    if _written_codes(condition) and condition.operands[0] is subject:
        return bool(condition.operands[1].leaf.holds(value))
    if condition.op not in _LOGIC:
        return None
    found = {_holds(part, subject, value) for part in condition.operands}
    if condition.op == "not":
        return None if None in found else False in found
    decisive = condition.op == "or"
    return decisive if decisive in found else None if None in found else not decisive

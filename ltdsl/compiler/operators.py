"""The language's operators and functions: what each takes, and its value on constants."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
CONDITIONS = (*COMPARISONS, "and", "or", "not", "in", "starts with", "listed")
SUMMARIES = ("sum", "mean", "min", "max", "first", "last", "any", "all", "count")
SINCE = ("since", "since_last")
ENCODINGS = ("factor", "poly", "ns")
CHANCE = ("bernoulli", "odds")
OF_RECORDS = ("covered", "lapse", "end_of", "tied", "happened", "days_since", "months_since", "years_since", "year")
# The fewest and the most arguments.
FUNCTIONS = {
    **dict.fromkeys(("log", "exp", "sqrt", "abs", "missing", "I", *SINCE), (1, 1)),
    **dict.fromkeys((*SUMMARIES, *CHANCE), (1, 1)),
    **dict.fromkeys(("min", "max", "coalesce"), (1, math.inf)),
}

# These skip missing values and take any number of them. `carry` is `last`, for a `carried` variable.
FOLDS = ("sum", "lowest", "highest", "first", "last", "carry", "any", "all")
# These have a value even where an operand is missing.
TOLERANT = (*FOLDS, "missing", "if", "and", "or")
# These can be undefined for values that are present.
PARTIAL = ("/", "^", "log", "sqrt")
# These give one of their operands, which may be text.
_CHOOSING = ("first", "last", "carry", "if")

ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    "+": lambda *terms: sum(terms),
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": math.pow,
    "negate": operator.neg,
    "not": operator.not_,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "starts with": str.startswith,
    "log": math.log,
    "exp": math.exp,
    "sqrt": math.sqrt,
    "abs": abs,
    "min": min,
    "max": max,
    "and": lambda *terms: all(terms),
    "or": lambda *terms: any(terms),
    "sum": lambda *terms: sum(terms),
    "lowest": lambda *terms: min(terms, default=None),
    "highest": lambda *terms: max(terms, default=None),
    "first": lambda *terms: terms[0] if terms else None,
    "last": lambda *terms: terms[-1] if terms else None,
    "carry": lambda *terms: terms[-1] if terms else None,
    "any": lambda *terms: any(terms),
    "all": lambda *terms: all(terms),
}


def gives_text(op: str, operands: Sequence[bool | None]) -> bool | None:
    """Whether the result is text, given that of each operand. None is "not known yet".

    Raises TypeError where text and numbers meet.
    """
    if op in ("missing", "listed"):
        return False
    if op == "starts with":
        if False in operands:
            raise TypeError("`starts with` compares text, not numbers")
        return False
    alike = operands[op == "if" :] if op in (*_CHOOSING, "==", "!=", "in") else ()
    if True in alike and False in alike:
        raise TypeError("text and numbers are mixed")
    if True in operands[: len(operands) - len(alike)]:
        raise TypeError("text stands where a number is needed")
    return next((text for text in alike if text is not None), None) if op in _CHOOSING else False

"""The one translation of values into Polars.

`Expressions` knows the operators. `Translator` gives them the timeline's values, from a table with one row a person
and one column for each of the table's columns at each time.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import NamedTuple

import polars as pl

from ltdsl.compiler.operators import gives_text
from ltdsl.compiler.timeline import Node
from ltdsl.compiler.values import Value, leaves
from ltdsl.data.binding import Binding
from ltdsl.data.errors import refuse
from ltdsl.diagnostics import listing, literal
from ltdsl.util.arrays import Integers, Numbers


def divided(numerator: pl.Expr, denominator: pl.Expr | float) -> pl.Expr:
    """Polars multiplies by a constant's reciprocal, which puts 49 / 49 below 1. So this makes a column of it."""
    return numerator / (numerator.is_nan().cast(pl.Float64) + denominator)


_ARITHMETIC: dict[str, Callable[..., pl.Expr]] = {
    "+": lambda *terms: reduce(operator.add, terms) if len(terms) < 8 else pl.sum_horizontal(terms, ignore_nulls=False),
    "-": operator.sub,
    "*": operator.mul,
    "/": divided,
    "^": operator.pow,
    "negate": operator.neg,
    "log": pl.Expr.log,
    "exp": pl.Expr.exp,
    "sqrt": pl.Expr.sqrt,
    "abs": pl.Expr.abs,
    "min": lambda *terms: _unless_missing(terms, pl.min_horizontal(terms)),
    "max": lambda *terms: _unless_missing(terms, pl.max_horizontal(terms)),
    "sum": pl.sum_horizontal,
    "lowest": lambda *terms: _unless_undefined(terms, pl.min_horizontal(terms)),
    "highest": lambda *terms: _unless_undefined(terms, pl.max_horizontal(terms)),
}
_LOGIC: dict[str, Callable[..., pl.Expr]] = {
    "not": operator.invert,
    "and": pl.all_horizontal,
    "or": pl.any_horizontal,
    "any": lambda *terms: pl.any_horizontal(term.fill_null(False) for term in terms),
    "all": lambda *terms: pl.all_horizontal(term.fill_null(True) for term in terms),
}
_COMPARISONS: dict[str, Callable[..., pl.Expr]] = {
    "==": pl.Expr.eq,
    "!=": pl.Expr.ne,
    "<": pl.Expr.lt,
    "<=": pl.Expr.le,
    ">": pl.Expr.gt,
    ">=": pl.Expr.ge,
    "starts with": lambda text, prefix: text.str.starts_with(prefix),
}
_BOOLEAN = (*_LOGIC, *_COMPARISONS, "missing", "present", "listed")
STORED = ("cell", "read", "present", "imputed")


class Imputed(NamedTuple):
    """What is drawn for one node's gaps."""

    people: Integers  # among everyone in the table
    values: Numbers  # or text


CompletedTable = Mapping[Node, Imputed]


def _unless_missing(terms: Iterable[pl.Expr], result: pl.Expr) -> pl.Expr:
    return pl.when(pl.all_horizontal(term.is_not_nan() for term in terms)).then(result)


def _unless_undefined(terms: Iterable[pl.Expr], result: pl.Expr) -> pl.Expr:
    # Polars' minimum skips NaN, which would hide the likes of log(-1).
    return pl.when(pl.any_horizontal(term.is_nan() for term in terms)).then(float("nan")).otherwise(result)


class Expressions(ABC):
    """The operators, on leaves that a subclass finds in its table."""

    def __init__(self) -> None:
        self._text: dict[Value, bool | None] = {}

    @abstractmethod
    def operand(self, value: Value) -> pl.Expr:
        """The column that holds a value, or else its expression."""

    @abstractmethod
    def _leaf_is_text(self, value: Value) -> bool | None: ...

    @abstractmethod
    def _mismatch(self, value: Value, error: TypeError) -> Exception:
        """The error that names the columns behind a mix of text and numbers."""

    def body(self, value: Value) -> Value:
        """What a value is computed from."""
        return value

    def is_text(self, value: Value) -> bool | None:
        """None for a value that is always missing."""
        if value not in self._text:
            try:
                parts = [self.is_text(part) for part in value.operands]
                self._text[value] = gives_text(value.op, parts) if parts else self._leaf_is_text(value)
            except TypeError as error:
                raise self._mismatch(value, error) from None
        return self._text[value]

    def is_boolean(self, value: Value) -> bool:
        return value.op in _BOOLEAN

    def expression(self, value: Value) -> pl.Expr:
        """A value, from its operands."""
        self.is_text(value)
        if (body := self.body(value)) is not value:
            return self.operand(body).cast(pl.Int8) if body.op in _BOOLEAN else self.operand(body)
        op, operands = value.op, value.operands
        if op in _ARITHMETIC:
            return _ARITHMETIC[op](*map(self._number, operands))
        if op in _LOGIC:
            return _LOGIC[op](*map(self.truth, operands))
        if op in _COMPARISONS:
            if op == "starts with" or any(map(self.is_text, operands)):
                return _COMPARISONS[op](*(self.operand(part).cast(pl.String) for part in operands))
            return _COMPARISONS[op](*map(self._comparable, operands))
        if op == "missing":
            return self._comparable(operands[0]).is_null()
        if op in ("first", "last", "carry", "if"):
            dtype = pl.String if self.is_text(value) else pl.Float64
            choices = [self.operand(part).cast(dtype) for part in operands[op == "if" :]]
            if op != "if":
                return pl.coalesce(choices if op == "first" else choices[::-1])
            condition = self.truth(operands[0])  # a missing condition takes neither branch
            return pl.when(condition).then(choices[0]).when(~condition).then(choices[1])
        return pl.lit(value.leaf if value.is_constant else None)

    def _number(self, value: Value) -> pl.Expr:
        # Arithmetic on the user's own narrow integers would overflow.
        return self.operand(value).cast(pl.Float64)

    def _comparable(self, value: Value) -> pl.Expr:
        if self.is_text(value):
            return self.operand(value)
        # Polars takes NaN to be larger than every number. Only what is computed can be NaN.
        return self._number(value).fill_nan(None) if self.body(value).operands else self._number(value)

    def truth(self, value: Value) -> pl.Expr:
        return self.operand(value) if value.op in _BOOLEAN else self._comparable(value) != 0


class Translator(Expressions):
    def __init__(self, binding: Binding, completion: CompletedTable | None = None) -> None:
        super().__init__()
        self.binding, self.program, self.completion = binding, binding.program, completion or {}
        self._names: dict[Value, str] = {}

    def name(self, value: Value) -> str:
        """The column that holds a stored value."""
        if value not in self._names:
            timeline = self.program.timeline
            if value.op == "cell":
                name = timeline.label(value.leaf)
            elif value.op == "read":
                row = value.leaf.row
                name = self.binding.names[value.leaf] + ("" if row is None else f"@{literal(timeline.times[row])}")
            else:
                name = value.op
            self._names[value] = f"{name}#{len(self._names)}"
        return self._names[value]

    def body(self, value: Value) -> Value:
        return self.program.sources.definitions[value.leaf.position] if value.op == "cell" else value

    def needs(self, value: Value) -> list[Value]:
        """The stored values that a value's expression reads."""
        found: dict[Value, None] = {}
        waiting = [self.body(value)] if value.op == "cell" else list(value.operands)
        while waiting:
            part = waiting.pop()
            if part.op in STORED or part.is_materialised:
                found[part] = None
            else:
                waiting += part.operands
        return list(found)

    def in_order(self, values: Iterable[Value], done: Callable[[Value], bool]) -> list[Value]:
        """The values that are not done, each after those that it needs."""
        ordered: dict[Value, None] = {}
        waiting = [(value, False) for value in values]
        while waiting:
            value, ready = waiting.pop()
            if ready:
                ordered[value] = None
            elif value not in ordered and not done(value):
                waiting += [(value, True), *((needed, False) for needed in self.needs(value))]
        return list(ordered)

    def operand(self, value: Value) -> pl.Expr:
        return pl.col(self.name(value)) if value.op in STORED or value.is_materialised else self.expression(value)

    def _leaf_is_text(self, value: Value) -> bool | None:
        if value.op == "read":
            name, frame = self.binding.names[value.leaf], self.binding.frame
            return None if frame.schema[name] == pl.Null else frame.is_text(name)
        if value.op == "imputed" and value.leaf in self.completion:
            return self.completion[value.leaf].values.dtype.kind == "U"
        return self.is_text(self.body(value)) if value.op == "cell" else value.text

    def _mismatch(self, value: Value, error: TypeError) -> Exception:
        reads = {read.leaf for cell in [value, *leaves(value, "cell")] for read in leaves(self.body(cell), "read")}
        readings = [reading for reading in self.program.sources.readings if reading.column in reads]
        names = list({self.binding.names[reading.column]: None for reading in readings})
        text = [name for name in names if self.binding.frame.is_text(name)]
        holds = f"{listing(text)} holds text" if text else f"{listing(names)} holds numbers"
        hint = 'compare text with text, as in `status == "dead"`, and numbers with numbers'
        return refuse("wrong-type", f"{error}: the column {holds}", readings[0].span if readings else None, hint)

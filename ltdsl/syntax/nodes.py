"""The syntax tree. Nodes compare by identity, so each can key what is learned about it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import FrozenInstanceError, dataclass, replace
from typing import Any, TypeVar, dataclass_transform

from ltdsl.diagnostics import Span


@dataclass_transform(frozen_default=True, eq_default=False)
class Syntax:
    """A frozen dataclass. All share these methods, as generating each class's own slows every start by 15 ms."""

    def __init_subclass__(cls) -> None:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` would work one out
        dataclass(init=False, eq=False, repr=False)(cls)

    def __init__(self, *values: object, **named: object) -> None:
        self.__dict__.update(zip(self.__match_args__, values, strict=False), **named)  # type: ignore[attr-defined]

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"cannot assign to field {name!r}")


S = TypeVar("S", bound=Syntax)


def changed(node: S, **changes: Any) -> S:
    return replace(node, **changes)  # type: ignore[type-var]


class Located(Syntax):
    span: Span


def walk(part: object) -> Iterator[Located]:
    """Every node within a node or a tuple of them, each before its own parts."""
    waiting = [part]
    while waiting:
        part = waiting.pop()
        if isinstance(part, Located):
            yield part
            waiting += reversed(vars(part).values())
        elif type(part) is tuple:
            waiting += reversed(part)


# Expressions and formulas


class Constant(Located):
    value: float | str


class Duration(Located):
    """`3 months`."""

    amount: float
    unit: str  # day, week, month or year


class Name(Located):
    name: str

    def is_word(self, *words: str) -> bool:
        """Whether it is one of these, and not in backticks."""
        return self.name in words and self.span.text == self.name


class NameRange(Located):
    """`lab{1..35}`."""

    names: tuple[Name, ...]


class Subscript(Located):
    name: Name
    at: Expression


class Window(Located):
    name: Name
    start: Expression | None
    end: Expression | None


class Within(Located):
    """The days whose records count: a span that ends at the cut, or another span `before` it."""

    length: Duration | None
    before: Duration | None


class Call(Located):
    function: Name
    arguments: tuple[Expression, ...]
    keywords: tuple[tuple[Name, Expression], ...]
    where: Expression | None = None
    within: Within | None = None


class Operation(Located):
    """An operator, `if`, `in`, `starts with` or `listed` (`x in NAME`). A chain, as `a + b + c`, is one operation."""

    operator: str
    operands: tuple[Expression, ...]


class Terms(Located):
    """Formulas joined by R's operators: `operators[i]` stands before `operands[i + 1]`."""

    operators: tuple[str, ...]
    operands: tuple[Formula, ...]


class Stretch(Located):
    start: float
    end: float
    step: float | None


class Times(Located):
    parts: tuple[Constant | Stretch, ...]


Reference = Name | Subscript | Window
Expression = Constant | Duration | Reference | Call | Operation
Formula = Expression | NameRange | Terms


def operands(expression: Expression) -> tuple[Expression, ...]:
    if isinstance(expression, Call):
        return expression.arguments
    return expression.operands if isinstance(expression, Operation) else ()


def references(expression: Expression) -> Iterator[Reference]:
    if isinstance(expression, Reference):
        yield expression
    for operand in operands(expression):
        yield from references(operand)


def name_of(reference: Reference) -> Name:
    return reference if isinstance(reference, Name) else reference.name


# Statements


class Statement(Located):
    pass


class Title(Statement):
    text: str


class Data(Statement):
    path: str | None
    long: bool
    keys: tuple[Name, ...]
    same_day: str | None = None  # as for a table, of its columns of dates


class TableLine(Statement):
    name: Name
    path: str | None
    id: Name
    dated: Name
    lasting: Name | Duration | None = None
    otherwise: Duration | None = None  # where that is missing
    until: Name | None = None
    same_day: str | None = None  # whether its records come `before` or `after` a decision of the same day


class Code(Located):
    text: str  # as written, even if it is a number


class CodeFile(Located):
    path: str
    column: Name
    key: Name | None  # only the rows where this column has this value
    value: Code | None


class Descendants(Located):
    concepts: tuple[Code, ...]


CodeSource = Code | CodeFile | Descendants | Name


class CodesLine(Statement):
    name: Name
    included: tuple[CodeSource, ...]
    excepted: tuple[CodeSource, ...]
    ignores_dots: bool


class Vocabulary(Statement):
    path: str


class Clock(Statement):
    every: Duration
    zero: Expression
    unit: str | None  # of dates that are plain numbers


class Unit(Statement):
    role: str  # cluster, weight or frequency
    name: Name


class Kind(Located):
    name: Name
    bounds: tuple[float, float] | None


class Item(Located):
    """One variable of a timeline line, or a range or group of them."""

    names: tuple[Name, ...]
    kind: Kind | None = None
    definition: Expression | None = None
    carried: bool = False
    flagged: bool = False
    imputed: bool = False
    initially: Name | Constant | None = None
    dated: Name | None = None
    on: Expression | None = None


class Line(Statement):
    role: str
    items: tuple[Item, ...]
    at: Times | None


class Each(Statement):
    name: Name
    times: Times
    statements: tuple[Statement, ...]


class TrialsLine(Statement):
    at: Times


class Include(Statement):
    label: str | None
    condition: Expression
    outcomes: tuple[Name, ...] = ()  # after `for`; none is all


class Control(Statement):
    names: tuple[Name, ...]


class GroupLine(Statement):
    name: Name
    members: tuple[Name, ...]


class FeatureLine(Statement):
    name: Name
    expression: Expression


class ModelLine(Statement):
    name: Name
    formula: Formula
    pooled: bool = False
    after: Name | None = None
    at: Times | None = None
    by: tuple[Expression, ...] = ()
    using: Name | Call | None = None


class LearnerLine(Statement):
    name: Name
    definition: Name | Call


class Known(Statement):
    name: Name
    value: Expression
    condition: Expression


class Assume(Statement):
    name: Name
    ignored: tuple[Reference, ...]
    reason: str | None
    claim: str = "ignores"  # or what settles a doubt about the data, such as `prevalent` or `complete`


class RegimeLine(Statement):
    name: Name
    parameters: tuple[tuple[Name, Times], ...]
    rules: tuple[tuple[Name, Expression | None], ...]


class EstimateLine(Statement):
    regimes: tuple[Name | Call, ...]
    references: tuple[Name | Call, ...]
    at: Times | None = None
    after: Times | None = None  # periods since a trial opened
    by: tuple[Expression, ...] = ()
    among: Expression | None = None
    outcomes: tuple[Name, ...] = ()


class MsmLine(Statement):
    response: Name | Call
    formula: Formula
    over: tuple[Name | Call, ...]


class NumeratorLine(Statement):
    name: Name
    formula: Formula
    pooled: bool = False
    by: tuple[Expression, ...] = ()


class Variant(Statement):
    name: str
    statements: tuple[Statement, ...]


class LabelLine(Statement):
    name: Name
    text: str | None
    levels: tuple[tuple[Constant, Constant], ...]  # each with its words


class Setting(Statement):
    name: Name
    values: tuple[Name | Constant, ...]

"""Turn Lark's parse tree into nodes: one builder for each rule of the grammar."""

import math
import re
from dataclasses import replace
from typing import Any, NamedTuple

from lark import Token, Tree

from ltdsl.diagnostics import Diagnostic, Source, Span, SpecError
from ltdsl.syntax import nodes as n
from ltdsl.util import limits

_CHAINED = ("+", "and", "or")
_OF_RECORDS = ("on", "where", "lasting", "otherwise", "until")
_NESTS = n.Operation | n.Call | n.Subscript | n.Window | n.Each | n.Variant
_FORMULA_LEVEL = {"+": 0, "-": 0, "*": 1, ":": 2, "^": 3}


class Clause(NamedTuple):
    """An optional part of a statement, under the name of its field."""

    span: Span
    field: str
    value: Any


class _Chain:
    """`a + b + c`, while it may still grow. Copying it at each link would take quadratic time."""

    def __init__(self, span: Span, rule: str, first: Any) -> None:
        self.span, self.rule = span, rule
        self.operators: list[str] = []
        self.operands = [first]

    def continues(self, rule: str, operator: str) -> bool:
        if rule == self.rule == "terms":
            return _FORMULA_LEVEL[operator] == _FORMULA_LEVEL[self.operators[0]]
        return operator == self.operators[0] and operator in _CHAINED

    def node(self) -> n.Formula:
        if self.rule == "terms":
            return n.Terms(self.span, tuple(self.operators), tuple(self.operands))
        return n.Operation(self.span, self.operators[0], tuple(self.operands))


def build(tree: Tree[Token], source: Source) -> tuple[n.Statement, ...]:
    """Build bottom-up without recursion, as a long formula is a deep tree. What comes out is shallow."""
    built: dict[int, Any] = {}
    depths: dict[int, int] = {}
    names = 0
    node: Any
    for branch in tree.iter_subtrees():
        children = [built.pop(id(child)) if isinstance(child, Tree) else child for child in branch.children]
        below = [depths.get(id(child), 0) for child in branch.children]
        span = Span(source, getattr(branch.meta, "start_pos", 0), getattr(branch.meta, "end_pos", 0))
        if branch.data in ("binary", "terms"):
            node = _linked(span, branch.data, *children)
            below[0] -= node is children[0]
        elif branch.data in _BUILDERS:
            node = _BUILDERS[branch.data](span, *map(_closed, children))
        else:  # a plain list
            node = tuple(map(_closed, children))
        built[id(branch)] = node
        depths[id(branch)] = max(below, default=0) + isinstance(node, _Chain | _NESTS)
        names += len(node.names) if isinstance(node, n.NameRange) else 0
        if depths[id(branch)] > limits.NESTING:
            message = f"brackets and operators nest more than {limits.NESTING} deep"
            raise _too_large(message, span, "simplify it; in a long sum, write `+ -x` for `- x`")
        if names > limits.SPEC_WORDS:
            message = f"a spec's ranges stand for at most {limits.SPEC_WORDS:,} names"
            raise _too_large(message, span, "name the range once, with `group`")
    statements: tuple[n.Statement, ...] = built[id(tree)]
    return statements


def _linked(span: Span, rule: str, left: Any, operator: Token, right: Any) -> _Chain:
    chain = left if isinstance(left, _Chain) and left.continues(rule, operator) else _Chain(span, rule, _closed(left))
    chain.span = span
    chain.operators.append(str(operator))
    chain.operands.append(_closed(right))
    return chain


def _closed(part: Any) -> Any:
    return part.node() if isinstance(part, _Chain) else part


def _too_large(message: str, span: Span, hint: str) -> SpecError:
    return SpecError(Diagnostic("limit", message, span, hint))


def _fields(clauses: tuple[Clause, ...]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for clause in clauses:
        if clause.field in fields:
            raise SpecError(Diagnostic("syntax", "this clause is given twice", clause.span, "keep one"))
        fields[clause.field] = clause.value
    return fields


def _formula_and_fields(parts: tuple[Any, ...]) -> dict[str, Any]:
    (formula,) = (part for part in parts if not isinstance(part, Clause))
    return {"formula": formula, **_fields(tuple(part for part in parts if isinstance(part, Clause)))}


def _spread(*parts: Any) -> tuple[Any, ...]:
    return tuple(name for part in parts for name in (part.names if isinstance(part, n.NameRange) else [part]))


def _text(constant: n.Constant | None) -> str | None:
    return str(constant.value) if constant else None


def _path(constant: n.Constant | None) -> str | None:
    """With slashes, which every system takes, so that a spec written on Windows runs elsewhere."""
    return str(constant.value).replace("\\", "/") if constant else None


def _number(span: Span, digits: str, sign: int = 1) -> n.Constant:
    if not math.isfinite(float(digits)):
        raise SpecError(Diagnostic("syntax", "this number is too large", span, "rescale the variable"))
    return n.Constant(span, sign * float(digits))


def _name(span: Span, token: Token) -> n.Name:
    name = token.strip("`")
    if len(name) > limits.NAME_CHARACTERS:
        raise _too_large(f"a name holds at most {limits.NAME_CHARACTERS} characters", span, "rename the column")
    return n.Name(span, name)


def _name_range(span: Span, token: Token) -> n.NameRange:
    stem, first, last, suffix = re.split(r"\{|\.\.(?=[0-9])|\}", _name(span, token).name)
    if max(len(first), len(last)) > 9 or not 0 <= int(last) - int(first) < limits.NAMES:
        message = f"a range must rise, and stand for at most {limits.NAMES:,} names"
        raise _too_large(message, span, "write it as in `lab{1..35}`")
    numbers = range(int(first), int(last) + 1)
    return n.NameRange(span, tuple(n.Name(span, f"{stem}{i:0{len(first)}}{suffix}") for i in numbers))


def _membership(span: Span, item: n.Expression, negated: Token | None, choices: Any) -> n.Operation:
    is_list = isinstance(choices, n.Name)
    among = n.Operation(span, "listed", (item, choices)) if is_list else n.Operation(span, "in", (item, *choices))
    return n.Operation(span, "not", (among,)) if negated else among


def _code_file(
    span: Span, path: n.Constant, column: n.Name, key: n.Name | None, test: Token | None, value: n.Code | None
) -> n.CodeFile:
    if test not in (None, "=="):
        raise SpecError(
            Diagnostic("syntax", "a file's rows are chosen by `==`", span, "leave others out with `except`")
        )
    return n.CodeFile(span, _path(path) or "", column, key, value)


def _descendants(span: Span, function: n.Name, *concepts: n.Code) -> n.Descendants:
    if function.name != "descendants":
        hint = "a code list's only function is `descendants`"
        raise SpecError(Diagnostic("syntax", f"unexpected `{function.name}`", function.span, hint, fix="descendants"))
    return n.Descendants(span, concepts)


def _call(span: Span, function: n.Name, *arguments: Any) -> n.Call:
    clauses = tuple(argument for argument in arguments if isinstance(argument, Clause))
    keywords = tuple(argument for argument in arguments if isinstance(argument, tuple) and argument not in clauses)
    return n.Call(span, function, tuple(a for a in arguments if not isinstance(a, tuple)), keywords, **_fields(clauses))


def _prefixed(span: Span, item: n.Expression, prefixes: Any) -> n.Operation:
    return n.Operation(span, "starts with", (item, *(prefixes if isinstance(prefixes, tuple) else [prefixes])))


def _assume(span: Span, name: n.Name, claim: Any, reason: n.Constant | None) -> n.Assume:
    if isinstance(claim, Token):
        return n.Assume(span, name, (), _text(reason), str(claim))
    return n.Assume(span, name, claim, _text(reason))


def _time_unit(token: Token) -> str:
    return token.removesuffix("s")


_BUILDERS: dict[str, Any] = {
    "name": _name,
    "name_range": _name_range,
    "names": lambda span, *names: _spread(*names),
    "ignored": lambda span, *names: _spread(*names),
    "text": lambda span, token: n.Constant(span, token[1:-1]),
    "number": _number,
    "signed": lambda span, minus, digits: _number(span, digits, -1 if minus else 1),
    "percent": lambda span, digits: n.Constant(span, f"{digits}%"),
    "subscript": n.Subscript,
    "window": n.Window,
    "call": _call,
    "eligible": lambda span, call: replace(call, span=span, function=n.Name(span, "first eligible")),
    "bracketed": lambda span, inner: inner,
    "unary": lambda span, operator, x: n.Operation(span, "not" if operator == "not" else "negate", (x,)),
    "conditional": lambda span, *parts: n.Operation(span, "if", parts),
    **dict.fromkeys(("membership", "listed"), _membership),
    "prefixed": _prefixed,
    "duration": lambda span, digits, unit: n.Duration(span, float(_number(span, digits).value), _time_unit(unit)),
    "times": lambda span, *parts: n.Times(span, parts),
    "choices": lambda span, *parts: n.Times(span, parts),
    "stretch": lambda span, start, end, step: n.Stretch(span, start.value, end.value, step and step.value),
    # Clauses
    "kind": lambda span, name, low, high: Clause(span, "kind", n.Kind(span, name, low and (low.value, high.value))),
    **{flag: lambda span, flag=flag: Clause(span, flag, True) for flag in ("carried", "flagged", "imputed", "pooled")},
    "same_day": lambda span, order: Clause(span, "same_day", str(order)),
    "within": lambda span, length, _, before: Clause(span, "within", n.Within(span, length, before)),
    "earlier": lambda span, _, before: Clause(span, "within", n.Within(span, None, before)),
    "periods": lambda span, _, times: Clause(span, "after", times),
    "after": lambda span, _, name: Clause(span, "after", name),
    **{
        field: lambda span, value, field=field: Clause(span, field, value)
        for field in ("definition", "initially", "dated", "at", "by", "among", "using", *_OF_RECORDS)
    },
    # Statements
    "title": lambda span, text: n.Title(span, text.value),
    "data": lambda span, path, layout, keys, *clauses: n.Data(
        span, _path(path), layout == "long", keys or (), **_fields(clauses)
    ),
    "table": lambda span, name, path, key, *clauses: n.TableLine(span, name, _path(path), key, **_fields(clauses)),
    "codes": lambda span, name, included, excepted, dots: n.CodesLine(span, name, included, excepted or (), bool(dots)),
    "code": lambda span, token: n.Code(span, token[1:-1].strip() if token.type == "TEXT" else str(token)),
    "code_file": _code_file,
    "descendants": _descendants,
    "vocabulary": lambda span, path: n.Vocabulary(span, _path(path) or ""),
    "clock": lambda span, every, zero, unit: n.Clock(span, every, zero, unit and _time_unit(unit)),
    "unit": lambda span, role, name: n.Unit(span, str(role), name),
    "item": lambda span, names, *clauses: n.Item(span, _spread(names), **_fields(clauses)),
    "line": lambda span, role, items, at: n.Line(span, str(role), items, at),
    "each": n.Each,
    "trials": n.TrialsLine,
    "outcomes": lambda span, names: Clause(span, "outcomes", names),
    "include": lambda span, label, *parts: n.Include(span, _text(label), parts[-1], **_fields(parts[:-1])),
    "control": n.Control,
    "group": n.GroupLine,
    "feature": n.FeatureLine,
    "model": lambda span, name, *parts: n.ModelLine(span, name, **_formula_and_fields(parts)),
    "learner": n.LearnerLine,
    "known": n.Known,
    "assume": _assume,
    "regime": lambda span, name, parameters, rules: n.RegimeLine(span, name, parameters or (), rules),
    "estimate": lambda span, regimes, against, *clauses: n.EstimateLine(
        span, regimes, against or (), **_fields(clauses)
    ),
    "msm": lambda span, response, formula, over: n.MsmLine(span, response, formula, over or ()),
    "numerator": lambda span, name, *parts: n.NumeratorLine(span, name, **_formula_and_fields(parts)),
    "variant": lambda span, name, statements: n.Variant(span, name.value, statements),
    "label": lambda span, name, text, levels=(): n.LabelLine(span, name, _text(text), levels),
    "setting": n.Setting,
}

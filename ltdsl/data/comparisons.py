"""Where a spec compares a column with levels or codes, and what hangs on each comparison."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from ltdsl.compiler.program import Program
from ltdsl.compiler.regimes import as_comparisons
from ltdsl.compiler.values import Value, leaves
from ltdsl.diagnostics import Source, Span
from ltdsl.syntax import nodes as n
from ltdsl.syntax.parser import parse

Test = tuple[str, str | float]  # `==` or `starts with`, and the level that it is given


def _level_tests(values: Iterable[Value]) -> Iterator[tuple[Value, Test]]:
    """Each value that is compared with a level."""
    for test in leaves(Value("all", tuple(dict.fromkeys(values))), "==", "!=", "starts with"):
        levels = [part.leaf for part in test.operands if part.is_constant and part.leaf is not None]
        op = test.op.replace("!=", "==")
        yield from ((part, (op, level)) for part in test.operands if not part.is_constant for level in levels)


def _column_behind(program: Program, value: Value) -> str | None:
    """The name of the column whose own values these are, as the spec writes it."""
    while value.op != "read":
        given = [operand for operand in value.operands if not operand.is_constant]
        if value.op in ("carry", "first", "last") and given:
            value = given[-1]
        elif value.op == "cell":
            value = program.sources.definitions[value.leaf.position]
        else:
            return None
    return str(value.leaf.name)


def column_tests(program: Program) -> defaultdict[str, dict[Test, None]]:
    """What each column is compared with, by its name as written."""
    tests: defaultdict[str, dict[Test, None]] = defaultdict(dict)
    for value, test in _level_tests(used_values(program)):
        if name := _column_behind(program, value):
            tests[name][test] = None
    return tests


def field_tests(demands: Iterable[tuple[Value, object]]) -> defaultdict[str, dict[Test, None]]:
    """The same for values that are computed within one row of a table."""
    tests: defaultdict[str, dict[Test, None]] = defaultdict(dict)
    for value, test in _level_tests(value for value, _ in demands):
        if value.op == "field":
            tests[value.leaf][test] = None
    return tests


def used_values(program: Program) -> list[Value]:
    values = [*program.sources.definitions, *(criterion.value for criterion in program.eligibility)]
    rules = [(node, rule.value) for regime in program.regimes.values() for node, rule in regime.rules.items()]
    values += [value for node, rule in rules for value in as_comparisons(program.values, node, rule)]
    values += [named.value for contrast in program.contrasts for named in (*contrast.by, contrast.among) if named]
    fits = [*program.denominator_at.values(), *program.regressions]
    values += [factor.value for fit in fits for term in fit.terms for factor in term]
    return values + [certainty.condition.value for fit in fits for certainty in fit.known]


class Comparison(NamedTuple):
    """All the levels with which one line compares one name."""

    subject: str
    levels: dict[Test, Span]
    role: str = ""  # of a timeline line
    guards: bool = False  # it only sets odd values aside, as in `if bmi == 999 then 25 else bmi`
    is_alone: bool = True  # nothing else can make the line hold
    is_negated: bool = False  # as by `!=`


@lru_cache(maxsize=1)
def comparisons(source: Source) -> list[Comparison]:
    """From the text, since compiled values have no place in it."""
    found: list[Comparison] = []
    for part in n.walk(parse(source)[0]):
        if isinstance(part, n.Line):
            found += [test for item in part.items for test in _within(item.definition or item.on, item, part.role)]
        elif isinstance(part, n.Statement) and not isinstance(part, n.Each | n.Variant):
            found += _within(part, part, "include" if isinstance(part, n.Include) else "")
    return found


def _within(present: object, line: n.Located, role: str) -> Iterator[Comparison]:
    parts = list(n.walk(line if present else ()))
    operations = [part for part in parts if isinstance(part, n.Operation)]
    levels: dict[str, dict[Test, Span]] = defaultdict(dict)
    compared: set[n.Located] = set(getattr(line, "names", ()))
    denied = {part.operands[0] for part in operations if part.operator == "not"}
    negated: set[str] = set()
    for test in (part for part in operations if part.operator in ("==", "!=", "in", "starts with")):
        subjects = [operand for operand in test.operands if _level(operand) is None]
        if len(subjects) == 1:
            subject = subjects[0]
            name = n.name_of(subject).name if isinstance(subject, n.Reference) else subject.span.text
            compared.update(n.walk(subject))
            negated |= {name} if (test.operator == "!=") != (test in denied) else set()
            op = test.operator if test.operator == "starts with" else "=="
            levels[name] |= {(op, level): x.span for x in test.operands if (level := _level(x)) is not None}
    otherwise_used = {part.name for part in parts if isinstance(part, n.Name) and part not in compared}
    excludes = role == "include" and any(part.operator in ("!=", "not") for part in operations)
    choices = any(part.operator == "or" for part in operations) and len(levels) > 1
    choices |= any(isinstance(part, n.Call) and part.function.name == "min" for part in parts)
    for name, own in levels.items():
        yield Comparison(name, own, role, excludes or name in otherwise_used, not choices, name in negated)


def _level(expression: n.Expression) -> str | float | None:
    match expression:
        case n.Constant(value=level):
            return level
        case n.Operation(operands=[n.Constant(value=float(number))], operator="-" | "negate"):
            return -number
    return None

"""What a spec does with each column, which decides how its values are read."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ltdsl.compiler.program import Program
from ltdsl.compiler.values import Value
from ltdsl.data.text import Use

_CHOOSING = ("first", "last", "carry", "if")  # these give one of their operands
_TAKING_EITHER = (*_CHOOSING, "==", "!=", "missing")


class Uses(NamedTuple):
    """Columns, by their names as written."""

    text: set[str]  # compared with text, or set to it
    number: set[str]  # in arithmetic, as a condition, or compared with a number


def find_uses(program: Program) -> Uses:
    uses = Uses(set(), set())
    for one in (program, *program.variants.values()):
        demands = list(_demands(one))
        uses.text.update(_columns_behind(one, (value for value, text in demands if text)))
        uses.number.update(_columns_behind(one, (value for value, text in demands if not text)))
    return uses


def _demands(program: Program) -> Iterator[tuple[Value, bool]]:
    """Values whose type the data decide, with whether the spec needs them to be text."""
    for value in program.values:
        if value.operands:
            alike = value.operands[value.op == "if" :]
            if value.op == "if":
                yield value.operands[0], False
            types = {operand.text for operand in alike}
            if None in types and (len(types) > 1 or value.op not in _TAKING_EITHER):
                yield from ((operand, True in types) for operand in alike)
    yield from ((criterion.value, False) for criterion in program.eligibility)
    for regime in program.regimes.values():
        for node, rule in regime.rules.items():
            if node.variable.kind != "category":
                yield rule.value, False
            elif rule.value.text is not None:
                yield program.values.cell(node), rule.value.text
    for node, definition in zip(program.timeline.nodes, program.sources.definitions, strict=True):
        if node.variable.kind in ("binary", "continuous") and definition.op != "read":
            yield definition, False


def _columns_behind(program: Program, values: Iterable[Value]) -> Iterator[str]:
    waiting, seen = list(values), set[Value]()
    while waiting:
        value = waiting.pop()
        if value.text is None and value not in seen:
            seen.add(value)
            if value.op == "read":
                yield value.leaf.name
            elif value.op in ("cell", "natural"):
                waiting.append(program.sources.definitions[value.leaf.position])
            elif value.op in _CHOOSING:
                waiting += value.operands[value.op == "if" :]


def wanted_columns(program: Program) -> dict[str, Use]:
    """Every name under which the table may hold something that the spec reads."""
    text = find_uses(program).text
    cluster = program.units["cluster"].name if "cluster" in program.units else None
    wanted: dict[str, Use] = {}
    for node, column, *_ in (*program.sources.dates, *program.sources.readings):
        use: Use = "levels" if node.variable.kind == "category" else "any"
        use = "text" if column.name in text else "levels" if node.name == cluster else use
        for name in filter(None, (*column.candidates, column.fallback)):
            if wanted.get(name, "any") == "any":
                wanted[name] = use
    if program.layout.time:
        wanted[program.layout.time.name] = "any"
    if program.layout.id:
        wanted[program.layout.id.name] = "id"
    return wanted

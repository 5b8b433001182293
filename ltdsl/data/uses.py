"""What a spec does with each column, which decides how its values are read."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import Flag, auto

from ltdsl.compiler.operators import ON_CONSTANTS
from ltdsl.compiler.program import Program
from ltdsl.compiler.values import Value, leaves
from ltdsl.data.text import Use

_CHOOSING = ("first", "last", "carry", "if")  # these give one of their operands
_LOGIC = ("not", "and", "or", "any", "all")


class Need(Flag):
    NOTHING = 0
    TEXT = auto()  # compared with text, or set to it
    CONDITION = auto()
    CODE = auto()  # equal to a number, or not
    AMOUNT = auto()  # in arithmetic, or above or below a number
    NUMBER = CONDITION | CODE | AMOUNT


Needs = defaultdict[str, Need]  # by each column's name as written
Demand = tuple[Value, Need]


def find_needs(program: Program) -> Needs:
    needs: Needs = defaultdict(lambda: Need.NOTHING)
    for study in program.with_variants:
        for name, need in _columns_behind([*_of_operands(study.values), *_of_lines(study)], study.sources.definitions):
            needs[name] |= need
    return needs


def columns_with_gaps(program: Program) -> set[str]:
    """Those of which the spec asks whether they are missing, or whose gaps it fills."""
    asking = ("missing", "carry", "first", "last")
    demands = [(operand, Need.NOTHING) for value in program.values if value.op in asking for operand in value.operands]
    return {name for name, _ in _columns_behind(demands, program.sources.definitions)}


def needs_of_fields(demands: Sequence[Demand]) -> Needs:
    """The same for values that are computed within one row of a table."""
    parts = leaves(Value("all", tuple(value for value, _ in demands)), *ON_CONSTANTS, "if")[1:]
    needs: Needs = defaultdict(lambda: Need.NOTHING)
    for name, need in _columns_behind([*demands, *_of_operands(parts)], []):
        needs[name] |= need
    return needs


def _of_operands(values: Iterable[Value]) -> Iterator[Demand]:
    for value in values:
        if not value.operands or value.op == "missing":
            continue
        alike = value.operands[value.op == "if" :]
        if value.op == "if":
            yield value.operands[0], Need.CONDITION
        types = {operand.text for operand in alike}
        takes_either = value.op in (*_CHOOSING, "==", "!=")
        if None in types and (len(types) > 1 or not takes_either):
            need = Need.CONDITION if value.op in _LOGIC else Need.CODE if value.op in ("==", "!=") else Need.AMOUNT
            yield from ((operand, Need.TEXT if True in types else need) for operand in alike)


def _of_lines(program: Program) -> Iterator[Demand]:
    by_kind = {"binary": Need.CONDITION, "continuous": Need.AMOUNT}
    yield from ((criterion.value, Need.CONDITION) for criterion in program.eligibility)
    for fit in program.denominator_at.values():
        yield from ((known.condition.value, Need.CONDITION) for known in fit.known)
    for regime in program.regimes.values():
        for node, rule in regime.rules.items():
            if node.variable.kind in by_kind:
                yield rule.value, by_kind[node.variable.kind]
            elif rule.value.text is not None:
                yield program.values.cell(node), Need.TEXT if rule.value.text else Need.CODE
    for node, definition in zip(program.timeline.nodes, program.sources.definitions, strict=True):
        if node.variable.kind in by_kind and definition.op != "read":
            yield definition, by_kind[node.variable.kind]


def _columns_behind(demands: list[Demand], definitions: Sequence[Value]) -> Iterator[tuple[str, Need]]:
    """A demand on a value whose type the data decide falls on the columns that it can come from."""
    seen: set[Demand] = set()
    while demands:
        value, need = demand = demands.pop()
        if value.text is None and demand not in seen:
            seen.add(demand)
            if value.op in ("read", "field"):
                yield value.leaf if value.op == "field" else value.leaf.name, need
            elif value.op in ("cell", "natural"):
                demands.append((definitions[value.leaf.position], need))
            elif value.op in _CHOOSING:
                demands += [(operand, need) for operand in value.operands[value.op == "if" :]]


def wanted_columns(program: Program) -> dict[str, Use]:
    """Every name under which the table may hold something that the spec reads."""
    needs, studies = [find_needs(outcome) for outcome in program.by_outcome.values()], program.studies
    clusters = {study.units["cluster"].name for study in studies if "cluster" in study.units}
    wanted: dict[str, Use] = {}
    dates = {read.column for study in studies for read in study.sources.dates}
    for node, column, *_ in (read for study in studies for read in (*study.sources.dates, *study.sources.readings)):
        use: Use = "levels" if node.variable.kind == "category" or node.name in clusters else "any"
        use = "date" if column in dates else use
        use = "text" if any(Need.TEXT in own[column.name] for own in needs) else use
        for name in filter(None, (*column.candidates, column.fallback)):
            if wanted.get(name, "any") == "any":
                wanted[name] = use
    if program.layout.time:
        wanted[program.layout.time.name] = "any"
    if program.layout.id:
        wanted[program.layout.id.name] = "id"
    return wanted

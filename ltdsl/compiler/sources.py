"""Where each node's value comes from: the table's columns, and when each of those is known."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from functools import partial
from itertools import groupby
from typing import NamedTuple

from ltdsl.compiler.availability import Availability, Leak, Site
from ltdsl.compiler.findings import duplicate, refuse
from ltdsl.compiler.operators import PARTIAL
from ltdsl.compiler.resolver import Resolver
from ltdsl.compiler.timeline import COVARIATES, EXITS, OUTCOMES, Node, Timeline, Variable
from ltdsl.compiler.values import Value, leaves
from ltdsl.compiler.windows import Scope
from ltdsl.diagnostics import Label, Span, literal
from ltdsl.syntax import nodes as n


class SourceColumn(NamedTuple):
    """A column of the user's table, as one line reads it."""

    name: str  # as written
    candidates: tuple[str, ...]  # exactly one of these must exist
    row: int | None  # in long data, the index of the row's time; None for one value a person
    fallback: str | None = None  # in wide data, a column without times, for a definition or a line of one time


class ColumnRead(NamedTuple):
    node: Node
    column: SourceColumn
    span: Span
    only_if_missing: bool  # read through `missing(…)` alone


class Sources(NamedTuple):
    definitions: list[Value]  # for each node
    readings: list[ColumnRead]
    dates: list[ColumnRead]  # the columns that `dated` names


def read_sources(availability: Availability, long: bool) -> Sources:
    resolver = availability.resolver
    sources = Sources([], [], [])
    for node in resolver.timeline.nodes:
        item, spans = node.variable.item, dict[Value, Span]()
        scope = Scope(node.index, True, column=partial(_read, resolver, long, node, node.variable, spans))
        expression = item.definition or n.Name(node.variable.span, node.name)
        value = availability.read(expression, scope, Site.before(f"the definition of `{node.name}`", node))
        sources.definitions.append(value)
        direct = _read_directly(value)
        sources.readings.extend(
            ColumnRead(node, read.leaf, spans[read], read not in direct) for read in leaves(value, "read")
        )
        if item.dated:
            dates = _column(resolver.timeline, long, node, item.dated)
            sources.dates.append(ColumnRead(node, dates, item.dated.span, False))
    _check_sharing(availability, sources, long)
    return sources


def _read_directly(value: Value) -> set[Value]:
    """The columns of which a definition sees more than whether they are missing."""
    if value.op == "missing" and not leaves(value, "if", *PARTIAL):
        return set()
    parts = [
        set(leaves(operand, "read")) if operand.is_materialised else _read_directly(operand)
        for operand in value.operands
    ]
    return {value}.union(*parts)


def _read(
    resolver: Resolver, long: bool, node: Node, owner: Variable, spans: dict[Value, Span], name: n.Name
) -> Value | None:
    """A bare name in `owner`'s definition is a column, unless the spec derives that name from other columns."""
    values, timeline = resolver.values, resolver.timeline
    other = timeline.variables.get(name.name)
    if name.name in resolver.features and not other:
        return None
    if other and other is not owner and recodes(other.name, other.item) and not _censors_gap(owner, name):
        if {other.role, owner.role} <= {*COVARIATES} and other.nodes[0] < owner.nodes[0]:
            message = f"`{name.name}` is both a column and the variable that is made from it"
            raise refuse("duplicate", message, name.span, "rename the variable", Label(other.span, "made here"))
    elif other and other is not owner and other.item.definition:
        if node.role != "censor" or owner is not node.variable or other.nodes[0] < owner.nodes[0]:
            return None
        # `censor lost when missing(y)` reads the columns from which a later `y` is made.
        value = resolver.resolve(
            other.item.definition, Scope(node.index, column=partial(_read, resolver, long, node, other, {}))
        )
        spans.update(dict.fromkeys(leaves(value, "read"), name.span))
        return value
    if name.name == "last_row" and owner.item.definition:
        return _last_row(resolver, long, node, name)
    read = values.leaf("read", _column(timeline, long, node, name))
    spans.setdefault(read, name.span)
    return read


def recodes(name: str, item: n.Item) -> bool:
    """Whether it is computed from the column of its own name, as in `event death when death == 1`."""
    definition = item.definition
    parts = () if isinstance(definition, n.Name | None) else n.references(definition)
    return any(isinstance(part, n.Name) and part.name == name for part in parts)


def _censors_gap(owner: Variable, name: n.Name) -> bool:
    """Whether this is the `y` of `censor lost when missing(y)`, which means the variable."""
    calls = (part for part in n.walk(owner.item.definition) if isinstance(part, n.Call))
    return owner.role == "censor" and any(call.function.name == "missing" and name in call.arguments for call in calls)


def _last_row(resolver: Resolver, long: bool, node: Node, name: n.Name) -> Value:
    following = resolver.timeline.nodes[node.position + 1 : node.position + 2]
    is_last = not any(other.variable.repeated and other.index == node.index for other in following)
    if not (long and node.role == "censor" and node.variable.repeated and is_last):
        message = "`last_row` belongs on a `censor` line that ends the block, with long data"
        raise refuse("timeline", message, name.span, "whether another row follows is known only then")
    if node.index + 1 == len(resolver.timeline.times):
        return resolver.values.zero
    return resolver.values.apply("not", resolver.values.leaf("present", node.index + 1, False))


def _column(timeline: Timeline, long: bool, node: Node, name: n.Name) -> SourceColumn:
    written, variable = name.name, node.variable
    if pattern := re.search(rf"\{{\s*{re.escape(timeline.clock)}\s*(?:([+-])\s*([0-9]{{1,9}})\s*)?\}}", written):
        if long or not variable.repeated:
            message = "a pattern names the columns of a repeated variable in wide data"
            raise refuse("timeline", message, name.span, "name the column itself")
        shift = int(pattern[1] + pattern[2]) if pattern[1] else 0
        if shift > 0 and variable.role not in (*EXITS, *OUTCOMES):
            hint = "only an outcome, event or censoring line may read a column that is numbered higher"
            raise refuse("look-ahead", f"`{variable.name}` is read from a later time's column", name.span, hint)
        number = literal(round(timeline.times[node.index] + shift, 12))
        return SourceColumn(written, (written.replace(pattern[0], number),), None)
    if long:
        return SourceColumn(written, (written,), None if variable.role == "baseline" else node.index)
    if not variable.repeated:
        return SourceColumn(written, (written,), None)
    time = literal(timeline.times[node.index])
    computed = not isinstance(variable.item.definition, n.Name | None)
    candidates = (f"{written}_{time}", f"{written}.{time}", f"{written}{time}")
    return SourceColumn(written, candidates, None, written if computed or len(variable.nodes) == 1 else None)


def early_readers(
    timeline: Timeline, readers: Mapping[Hashable, list[ColumnRead]]
) -> Iterator[tuple[ColumnRead, ColumnRead]]:
    """A column is known only from the last line that reads it: each earlier reader, with that one.

    Neighbouring covariates may share a column, as may neighbouring exits, and `missing(y)` with `y`.
    The same lines may read it again at every time, as they do a column of survival times.
    """
    kinds = ["covariate" if x.role in COVARIATES else "exit" if x.role in EXITS else x for x in timeline.nodes]
    run = [number for number, (_, members) in enumerate(groupby(kinds)) for _ in members]
    for readings in (readings for readings in readers.values() if len(readings) > 1):
        later: dict[Variable, ColumnRead] = {}  # each variable's last reading, the latest first
        found = []
        backwards = sorted(readings, key=lambda reading: reading.node.position, reverse=True)
        for here, members in groupby(backwards, lambda reading: run[reading.node.position]):
            together = list(members)
            variables = {reading.node.variable for reading in together}
            last = next((reading for variable, reading in later.items() if variable not in variables), None)
            for reading in together:
                later.setdefault(reading.node.variable, reading)
                censors_gap = reading.only_if_missing and reading.node.role == "censor"
                if last and not (censors_gap and here == run[last.node.position - 1]):
                    found.append((reading, last))
        yield from reversed(found)


def _check_sharing(availability: Availability, sources: Sources, long: bool) -> None:
    timeline = availability.resolver.timeline
    readers: dict[Hashable, list[ColumnRead]] = defaultdict(list)
    rows: dict[str, set[int | None]] = defaultdict(set)
    for reading in sources.readings:
        rows[reading.column.candidates[0]].add(reading.column.row)
    for reading in sources.readings:
        name, row = reading.column.candidates[0], reading.column.row
        for shared in rows[name] if long and row is None else [row]:  # a baseline stands on every row
            readers[name, shared].append(reading)

    leaking = set()
    for early, last in early_readers(timeline, readers):
        leaking.add(early.span)
        site = Site.before(
            f"the {'column' if early.node.variable.implied else 'line for'} `{early.node.name}`", early.node
        )
        advice = "a column is known only from the last line that reads it"
        if early.node.name == early.column.name and last.node.variable.item.definition:
            declared = f"write `{early.node.name}[{timeline.clock}]`"
            if not early.node.variable.repeated:
                declared = f"name it by a feature, as in `feature x = {early.node.name}`"
            advice += f"; to use the declared variable there, {declared}"
        chain = (n.Name(early.span, early.column.name),)
        availability.add(Leak(site, early.span, chain, last.node, [early.node.index], advice))
    for readings in readers.values():
        bound = [r for r in readings if sources.definitions[r.node.position].op == "read" and r.span not in leaking]
        if len({reading.node for reading in bound}) > 1:
            what = f"the column `{bound[0].column.candidates[0]}`"
            availability.resolver.findings.add(duplicate(what, bound[-1].span, bound[0].span, "bind it once"))

"""An event that stands on the row of a censoring, or of a competing event, whose line comes first."""

from collections import defaultdict
from collections.abc import Iterator
from math import sqrt

import numpy as np
import polars as pl

from ltdsl.cohort.follow_up import FollowUp
from ltdsl.compiler.findings import spelled
from ltdsl.compiler.timeline import EXITS, Node, Variable
from ltdsl.data.errors import is_few, who
from ltdsl.diagnostics import Diagnostic, Label, Severity
from ltdsl.plan.columns import Columns
from ltdsl.util.arrays import Floats, Integers

ExitPairs = list[tuple[Node, Node]]  # at each time, the exit that comes first and the event that it hides

_CHANCE = 3.1  # standard errors: once in a thousand, on one side


def check_same_row(columns: Columns, follow_up: FollowUp) -> Iterator[Diagnostic]:
    """`columns` covers everyone in the table. Dated records have their dates to tell the order."""
    program = columns.translator.program
    if program.records:
        return
    heads = follow_up.eligible.astype(float)
    if frequency := program.units.get("frequency"):
        heads *= columns.series(frequency.value).cast(pl.Float64, strict=False).fill_null(0).to_numpy()
    for pairs in _pairs(columns).values():
        first, later = pairs[0][0].variable, pairs[0][1].variable
        hidden = np.zeros(len(heads), bool)
        for exit, event in pairs:
            left = np.flatnonzero(follow_up.exit == exit.position)
            hidden[left] = _flags(columns, event, left) == 1
        if not (count := heads[hidden].sum()) or _order_tells(columns, follow_up, pairs, heads, count):
            continue
        events = count + heads[np.isin(follow_up.exit, [node.position for node in later.nodes])].sum()
        is_recorded_anyway = False
        if later.role == "outcome":
            exit, outcome = pairs[0]
            flags = _flags(columns, outcome)
            events += heads[(flags == 1) & (follow_up.exit > outcome.position)].sum()
            is_recorded_anyway = exit.role == "censor" and bool((flags[follow_up.exit == exit.position] == 0).any())
        severity: Severity = "warning" if is_recorded_anyway or is_few(count, events) else "error"
        message = f"`{first.name}` and `{later.name}` are both 1 at one time for "
        message += f"{who(columns.cells.ids.filter(hidden & (heads > 0)))}. The line for `{first.name}` comes first, "
        message += f"so {count:,.0f} of the {events:,.0f} recorded `{later.name}` would not count"
        related = (Label(later.span, "recorded, but not counted"),)
        yield Diagnostic("same-row", message, first.span, _hint(columns, *pairs[0]), severity, related=related)


def _pairs(columns: Columns) -> dict[tuple[Variable, Variable], ExitPairs]:
    program = columns.translator.program
    timeline = program.timeline
    decisions = sum(1 << node.position for node in timeline.where("decide"))
    at_time: dict[int, list[Node]] = defaultdict(list)
    pairs: dict[tuple[Variable, Variable], ExitPairs] = defaultdict(list)
    for node in timeline.nodes[: timeline.outcome.nodes[-1].position + 1]:
        is_final = node.role == "outcome" and node.variable.kind == "binary" and len(node.variable.nodes) == 1
        for exit in at_time[node.index] if is_final or node.role in ("event", "competing") else ():
            if exit.role != node.role:
                pairs[exit.variable, node.variable].append((exit, node))
        if node.role in ("decide", "event") and not node.variable.repeated:
            at_time.clear()  # without a block, these lines part the times
        # Censoring for what was decided, as in a per-protocol analysis, comes before the event by design.
        if node.role in ("censor", "competing") and not program.sources.definitions[node.position].inputs & decisions:
            at_time[node.index].append(node)
    return pairs


def _flags(columns: Columns, node: Node, people: Integers | None = None) -> Floats:
    """NaN where it is missing."""
    series = columns.series(columns.translator.program.values.cell(node))
    return (series if people is None else series.gather(people)).cast(pl.Float64, strict=False).to_numpy()


def _order_tells(columns: Columns, follow_up: FollowUp, pairs: ExitPairs, heads: Floats, hidden: float) -> bool:
    """Whether the event goes on being recorded after the censoring, and is no commoner on its row than it is then.

    An outcome that is recorded once has no later time, so there the others' rate serves.
    """
    if pairs[0][0].role != "censor":
        return False
    nodes = pairs[0][1].variable.nodes
    on_row = compared = events = 0.0
    for exit, event in pairs:
        left = np.flatnonzero(follow_up.exit == exit.position)
        own = _flags(columns, event, left)
        on_row += heads[left][own == own].sum()
        if event.role == "outcome":
            others = np.flatnonzero(follow_up.exit > event.position)
            afterwards = [event]
        else:
            others, afterwards = left[own == 0], [node for node in nodes if node > event][:3]
        for node in afterwards:
            flags = _flags(columns, node, others)
            compared += heads[others][flags == flags].sum()
            events += heads[others][flags == 1].sum()
            others = others[flags == 0]
    if not events or hidden == on_row:
        return False
    rate = (hidden + events) / (on_row + compared)
    return bool(hidden / on_row - events / compared < _CHANCE * sqrt(rate * (1 - rate) * (1 / on_row + 1 / compared)))


def _hint(columns: Columns, exit: Node, event: Node) -> str:
    timeline = columns.translator.program.timeline
    first, later, happens = spelled(exit.name), spelled(event.name), _condition(event)
    if exit.variable.repeated and not event.variable.repeated:
        counts = f"make `{exit.name}` 0 for those whose `{event.name}` is known"
    elif event.role == "outcome":
        counts = f"put `event {later} when coalesce({happens}, 0)` above this line, in place of the `outcome` line"
    elif all(node.role in EXITS for node in timeline.nodes[exit.position : event.position]):
        counts = f"write `{exit.role} {first} when {_condition(exit)} and not coalesce({happens}, 0)`"
    else:
        counts = f"move this line below the line for `{later}`"
    if not exit.variable.repeated:
        first = f"({_condition(exit)})" if exit.variable.item.definition else first
    else:
        first = f"{first}[{timeline.clock}]" if event.variable.repeated else timeline.label(exit)
    ignored = f"{event.role.replace('outcome', 'event')} {later} when {happens} and not {first}"
    return f"if they should count, {counts}; if `{exit.name}` did come first, write `{ignored}`"


def _condition(node: Node) -> str:
    definition = node.variable.item.definition
    if definition is None:
        return spelled(node.name)
    text = definition.span.one_line
    return f"({text})" if " or " in text or text.startswith("if ") else text

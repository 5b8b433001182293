"""In long or wide data, follow-up in which no event could have been recorded would count as free of it."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import polars as pl

from ltdsl.cohort.follow_up import FollowUp
from ltdsl.cohort.outcomes import heads_of
from ltdsl.compiler.findings import spelled
from ltdsl.compiler.timeline import Node
from ltdsl.compiler.values import Value, leaves
from ltdsl.data.errors import is_few, who
from ltdsl.diagnostics import Diagnostic, Severity, literal
from ltdsl.plan.columns import Columns
from ltdsl.util.arrays import Floats

_DUE = 10  # events; by chance, so many stay away about once in 20,000


def check_silence(columns: Columns, follow_up: FollowUp) -> Iterator[Diagnostic]:
    """`columns` covers everyone in the table. Dated records have checks of their own."""
    program = columns.translator.program
    event = program.timeline.outcome
    if program.records or event.role != "event" or program.claims:
        return
    asked = [node for contrast in program.contrasts for node in contrast.horizons]
    count = event.nodes.index(max(asked)) + 1 if asked and not program.msms else len(event.nodes)
    heads = heads_of(columns) * follow_up.eligible
    for found in _open_ends(columns, follow_up, heads, count) or _silent_end(columns, follow_up, heads, count):
        yield found._replace(hint=f"{found.hint}; if nothing is missing, write `assume {spelled(event.name)} complete`")


def _silent_end(columns: Columns, follow_up: FollowUp, heads: Floats, count: int) -> list[Diagnostic]:
    """What is due after the last event comes from the lowest hazard until then, and goes on falling if that was."""
    timeline = columns.translator.program.timeline
    event, nodes = timeline.outcome, timeline.outcome.nodes[:count]
    events = np.bincount(follow_up.exit, heads, len(timeline.nodes) + 1)[[node.position for node in nodes]]
    if events[-1] or not events.any():
        return []
    entered = columns.cells.first_index
    at_risk = np.array([heads @ ((follow_up.exit >= node.position) & (entered <= node.index)) for node in nodes])
    seen = int(np.flatnonzero(events)[-1]) + 1
    hazards, widths = events[:seen] / np.maximum(at_risk[:seen], 1), np.diff([timeline.times[x.index] for x in nodes])
    fall = min(1, hazards[-1] / hazards[-2]) if seen > 1 and hazards[-2] else 1
    due = hazards.min() * widths.min() / widths.max() * (at_risk[seen:] @ fall ** np.arange(1, count - seen + 1))
    if due < _DUE or is_few(due, events.sum()):
        return []
    last = nodes[seen - 1]
    message = f"nobody has `{event.name}` later than{timeline.at(last).removeprefix(' at')}, but follow-up runs on: "
    message += f"at its own rate, {due:,.0f} or more were due in that time"
    hint = f"if the data end there, so must the `estimate` line, with `at {literal(timeline.times[last.index])}`; "
    hint += "if later times use another code, add it"
    if seen == 1 and columns.translator.program.layout.long:
        hint = "if each of a person's rows holds their final status, say when it came, as in "
        hint += f"`event {spelled(event.name)} when status == 1 and months <= {timeline.clock}`"
    return [Diagnostic("silence", message, event.span, hint)]


def _open_ends(columns: Columns, follow_up: FollowUp, heads: Floats, count: int) -> list[Diagnostic]:
    """In `event died when status == 1 and months <= t`, the others' follow-up ends at their `months` too."""
    program = columns.translator.program
    event, clock = program.timeline.outcome, program.timeline.clock
    is_free = (heads > 0) & ~np.isin(follow_up.exit, [node.position for node in event.nodes])
    passed: dict[str, tuple[Floats, Floats]] = {}  # each person's time, and the last that they outstay
    bounds = [] if program.layout.long else [_bounds(columns, node) for node in event.nodes[:count]]
    for (now, then), later in zip(pairwise(bounds), event.nodes[1:], strict=False):
        for name, (column, bound) in now.items():
            if name in then and then[name][1] > bound:
                if name not in passed:
                    own = columns.series(column).cast(pl.Float64, strict=False).to_numpy()
                    passed[name] = own, np.full(len(own), -np.inf)
                passed[name][1][is_free & (follow_up.exit >= later.position)] = bound
    found = []
    for name, (own, bound_of) in passed.items():
        # One value for them all is a code for "never".
        if len(np.unique(own[beyond := own <= bound_of])) > 1:
            severity: Severity = "warning" if is_few(heads[beyond].sum(), heads.sum()) else "error"
            message = f"no line ends follow-up at `{name}` for {who(columns.cells.ids.filter(beyond))}, "
            message += "so they count as event-free after it"
            hint = f"if they were last seen then, end the block with `censor lost when {spelled(name)} <= {clock}`"
            found.append(Diagnostic("open-follow-up", message, event.span, hint, severity))
    return found


def _bounds(columns: Columns, event: Node) -> dict[str, tuple[Value, float]]:
    """The columns that must not exceed a number at this time, by their names in the table; and that number."""
    condition, names = columns.translator.program.sources.definitions[event.position], columns.translator.binding.names
    tests = [test.operands for test in leaves(condition, "<", "<=", "==")]
    tests += [test.operands[::-1] for test in leaves(condition, ">", ">=", "==")]
    return {
        names[column.leaf]: (column, bound.leaf)
        for column, bound in tests
        if column.op == "read" and isinstance(bound.leaf, float)
    }

"""The columns behind each decision's model, and when each became known."""

from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from ltdsl.compiler.program import Fit, Program
from ltdsl.compiler.terms import inputs_of
from ltdsl.compiler.timeline import Node, Timeline, Variable, before, runs_of, union
from ltdsl.data.binding import Binding
from ltdsl.data.types import time_type
from ltdsl.diagnostics import printable


def _inputs(fit: Fit) -> int:
    return union([inputs_of(fit.terms), *(by.value.inputs for by in fit.by), *(line.inputs for line in fit.known)])


def inputs_at(program: Program, decision: Node) -> int:
    """The nodes that anything at a decision reads: its model, a rule, eligibility, or its step's regression."""
    inputs = 0
    for study in program.with_variants:
        node = study.timeline.nodes[min(decision.position, len(study.timeline.nodes) - 1)]
        fits = [fit for pool in (*study.denominators, *study.numerators) for fit in pool if fit.node == node]
        fits += [step.regression for steps in set(study.steps.values()) for step in steps if node in step.nodes]
        rules = [regime.rules[node] for regime in study.regimes.values() if node in regime.rules]
        inputs |= union(map(_inputs, fits)) | union(named.value.inputs for named in (*rules, *study.eligibility))
    return inputs & before(decision.position)


def _fits(program: Program) -> list[Fit]:
    return sorted(program.denominator_at.values(), key=lambda fit: fit.node.position)


def predictor_table(binding: Binding) -> pl.DataFrame:
    """A row for each decision or censoring line, time, and value that its model reads."""
    timeline = binding.program.timeline
    about = {
        node: (node.name, ", ".join(binding.columns_of([node])), timeline.time_of(node), node.variable.span.line)
        for node in timeline.nodes
    }
    rows = [
        (fit.node.name, timeline.time_of(fit.node), *about[node])
        for fit in _fits(binding.program)
        for node in sorted(timeline.members(_inputs(fit)))
    ]
    schema = {"decision": str, "time": float, "predictor": str, "column": str, "known_at": float, "line": int}
    table = pl.DataFrame(rows, schema=schema, orient="row")
    return table.cast(dict.fromkeys(("time", "known_at"), time_type(timeline.times)))


def predictor_text(binding: Binding) -> str:
    """The same in brief: a line for each predictor of each decision."""
    timeline = binding.program.timeline
    reads: dict[Variable, dict[Variable, dict[Node, list[Node]]]] = defaultdict(dict)
    for fit in _fits(binding.program):
        own = reads[fit.variable]
        for node in sorted(timeline.members(_inputs(fit))):
            own.setdefault(node.variable, {}).setdefault(fit.node, []).append(node)
    sections = []
    for decision, predictors in reads.items():
        rows = [("predictor", "column", "known")]
        for variable in sorted(predictors, key=lambda variable: variable.nodes[0]):
            columns = binding.columns_of(sorted({node for nodes in predictors[variable].values() for node in nodes}))
            shown = ", ".join(columns if len(columns) < 4 else [columns[0], "…", columns[-1]])
            name = _times_read(timeline, variable, predictors[variable])
            dated = f", dated by `{variable.item.dated.name}`" if variable.item.dated else ""
            rows.append((name, shown, f"{_known(timeline, variable, decision)}{dated} (line {variable.span.line})"))
        first, second = (max(len(row[side]) for row in rows) for side in (0, 1))
        lines = [printable(f"  {name:<{first}}  {column:<{second}}  {known}") for name, column, known in rows]
        title = f"Predictors of `{printable(decision.name)}`{timeline.at(*decision.nodes)}"
        sections.append("\n".join([title, *(lines if predictors else ["  none"])]))
    return "\n\n".join(sections)


def _times_read(timeline: Timeline, variable: Variable, reads: dict[Node, list[Node]]) -> str:
    """Such as `cd4[t-1..t]` or `cd4[..t]`: the last fit's reach, and any time that only an earlier fit reads."""
    if not variable.repeated:
        return variable.name
    if len(times := {node for nodes in reads.values() for node in nodes}) < len(reads) and len(times) == 1:
        return timeline.label(times.pop())
    lags = sorted({node.index - fit.index for fit, nodes in reads.items() for node in nodes})
    return ", ".join(f"{variable.name}[{window}]" for window in _windows(timeline.clock, lags, max(reads).index))


def _windows(clock: str, lags: list[int], latest: int) -> Iterator[str]:
    for ends in runs_of(lags):
        start, end = (f"{clock}{lag:+}".removesuffix("+0") for lag in ends)
        yield end if start == end else f"{start * (ends[0] > -latest or latest < 2)}..{end}"


def _known(timeline: Timeline, variable: Variable, decision: Variable) -> str:
    if variable.repeated:
        order = "before" if variable.span.start < decision.span.start else "after"
        return "at its own time" + f", {order} that time's `{decision.name}`" * (variable is not decision)
    if variable.role == "decide":
        return "when decided"
    earlier = [node for node in timeline.where("decide") if node < variable.nodes[0]]
    return f"after `{earlier[-1].name}`" if earlier else "at baseline"

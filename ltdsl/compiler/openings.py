"""The `trials` line: where each nested trial opens, and how far it is followed."""

from ltdsl.compiler.findings import refuse
from ltdsl.compiler.grid import indices_of, listed
from ltdsl.compiler.spec import Spec
from ltdsl.compiler.timeline import COVARIATES, Node, Timeline
from ltdsl.diagnostics import Label, literal
from ltdsl.syntax import nodes as n


def read_openings(spec: Spec, timeline: Timeline) -> tuple[Node, ...]:
    """Each trial's first decision. Raises SpecError where the periods are not alike, as the trials then are not."""
    if (line := spec.single(n.TrialsLine, "trials")) is None:
        return ()
    if not timeline.has_block:
        raise refuse("trials", "nested trials need a grid of times", line.span, "add an `each` block")
    for variable in timeline.variables.values():
        if variable.role not in COVARIATES and len(variable.nodes) < len(timeline.times):
            message = f"`{variable.name}` does not happen at every time, so the trials would differ in kind"
            hint = "put the line in the `each` block, without `at`; `after` then says when the outcome is read"
            raise refuse("trials", message, variable.span, hint, Label(line.span, "the trials"))
    decisions, last = timeline.first_decision.variable.nodes, timeline.outcome.nodes[-1]
    openings = tuple(decisions[index] for index in indices_of(timeline.times, line.at))
    if openings[-1] > last:
        message = f"no outcome follows the decision{timeline.at(openings[-1])}"
        raise refuse("trials", message, line.at.span, "end the trials one time sooner")
    return openings


def horizons_after(timeline: Timeline, line: n.EstimateLine) -> tuple[Node, ...]:
    """The horizon after h periods goes by the outcome's h-th node. By default, all that the last trial reaches."""
    if not timeline.openings:
        assert line.after
        hint = "write `at` and times of the grid, or add a line such as `trials at 0..23`"
        raise refuse("trials", "`after` counts periods from the opening of a nested trial", line.after.span, hint)
    if line.at:
        hint = "count periods from the opening, as in `after 6, 12`"
        raise refuse("trials", "each trial reaches a time of the grid at another stage", line.at.span, hint)
    nodes = timeline.outcome.nodes
    if not line.after:
        return tuple(nodes[: len(timeline.outcomes_of(timeline.openings[-1]))])
    most = len(timeline.outcomes_of(timeline.openings[0]))
    periods = sorted(set(map(float, listed(line.after))))
    if wrong := [count for count in periods if count not in range(1, most + 1)]:
        hint = f"`after` counts whole periods, and the first trial has 1 to {most}"
        raise refuse("trials", f"no trial has a horizon after {literal(wrong[0])} periods", line.after.span, hint)
    return tuple(nodes[int(count) - 1] for count in periods)


def reads_trial(part: object) -> bool:
    """Whether some syntax holds `trial` or `elapsed`."""
    return any(isinstance(name, n.Name) and name.is_word("trial", "elapsed") for name in n.walk(part))

"""Values as they would be under a regime: the same expressions, over replaced decisions."""

from __future__ import annotations

from ltdsl.compiler.program import Program, Regime, Step
from ltdsl.compiler.stochastic import StochasticRule
from ltdsl.compiler.timeline import INTERVENTIONS, Node
from ltdsl.compiler.values import Value, Values


class Intervention:
    """Some decisions set, in the order of the timeline."""

    def __init__(self, values: Values) -> None:
        self._values = values
        self._set: dict[Node, Value] = {}
        self._replaced: dict[Value, Value] = {}
        self.nodes = 0  # those that are set

    def set(self, node: Node, value: Value) -> None:
        self._set[node] = self._replaced[self._values.cell(node)] = value
        self.nodes |= 1 << node.position

    def follow(self, regime: Regime, *nodes: Node) -> Intervention:
        """Remove the censoring, and set each decision that the history alone decides by the regime's rule."""
        for node in filter(regime.is_fixed, nodes):
            self.set(node, self._values.zero if node.role == "censor" else self.of(regime.rules[node].value))
        return self

    def of(self, value: Value) -> Value:
        """The value under this intervention. It must read no node that is set later."""
        return self._values.substitute(value, self._replaced, self.nodes)

    def before(self, position: int) -> Intervention:
        """A new intervention, with only what this one sets before a position."""
        earlier = Intervention(self._values)
        for node, value in self._set.items():
            if node.position < position:
                earlier.set(node, value)
        return earlier


def whole_intervention(program: Program, regime: Regime) -> Intervention:
    """The regime, followed from the start."""
    return Intervention(program.values).follow(regime, *program.timeline.where(*INTERVENTIONS))


def step_interventions(program: Program, regime: Regime) -> dict[Step, Intervention]:
    """For each step, the intervention under which its outcome regression predicts for followers.

    A decision that is drawn, or set from `natural`, stays as observed in it.
    """
    steps = program.steps[regime]
    if program.settings.past == "regime":
        return dict.fromkeys(steps, whole_intervention(program, regime))
    return {step: Intervention(program.values).follow(regime, *step.nodes) for step in steps}


def branch_interventions(
    program: Program, regime: Regime, step: Step, intervention: Intervention, natural: Value | None = None
) -> tuple[StochasticRule, list[Intervention]]:
    """The stochastic rule that opens a step, read under the step's intervention, and an intervention a branch.

    Only the decision at hand is drawn or shifted. The history behind it keeps its earlier ones as observed.
    """
    first, *others = step.nodes
    rule = regime.stochastic[first].given(program.values, first, natural).mapped(intervention.before(step.start).of)
    interventions = [intervention.before(step.start) for _ in rule.branches]
    for branch, drawn in zip(rule.branches, interventions, strict=True):
        drawn.set(first, branch.decision)
        drawn.follow(regime, *others)
    return rule, interventions

"""Values as they would be under a regime: the same expressions, over replaced decisions."""

from ltdsl.compiler.program import Program, Regime, Step
from ltdsl.compiler.timeline import INTERVENTIONS, Node
from ltdsl.compiler.values import Value, Values


class World:
    """Some decisions set, in the order of the timeline."""

    def __init__(self, values: Values) -> None:
        self._values = values
        self._replaced: dict[Value, Value] = {}
        self.nodes = 0  # those that are set

    def set(self, node: Node, value: Value) -> None:
        self._replaced[self._values.cell(node)] = value
        self.nodes |= 1 << node.position

    def follow(self, regime: Regime, node: Node) -> None:
        """Remove the censoring, or set the decision by the regime's rule."""
        if node.role == "censor":
            self.set(node, self._values.zero)
        elif node in regime.rules:
            self.set(node, self.of(regime.rules[node].value))

    def of(self, value: Value) -> Value:
        """The value in this world. It must read no node that is set later."""
        return self._values.substitute(value, self._replaced, self.nodes)


def step_worlds(program: Program, regime: Regime) -> dict[Step, World]:
    """For each step, the world in which its outcome regression predicts."""
    steps = program.steps[regime]
    if program.settings.past == "regime":
        whole = World(program.values)
        for node in program.timeline.where(*INTERVENTIONS):
            whole.follow(regime, node)
        return dict.fromkeys(steps, whole)
    worlds = {step: World(program.values) for step in steps}
    for step, world in worlds.items():
        for node in step.nodes:
            world.follow(regime, node)
    return worlds

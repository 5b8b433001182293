"""What an `msm` line needs from the timeline: the nodes that it weights, and the regimes that it speaks of."""

from ltdsl.compiler.interventions import whole_intervention
from ltdsl.compiler.program import Msm, Named, Program, Regime
from ltdsl.compiler.terms import inputs_of
from ltdsl.compiler.timeline import EXITS, INTERVENTIONS, Node, before


def weighted_nodes(program: Program, msm: Msm) -> list[Node]:
    """All censoring, and the decisions that the model or a numerator names. Others take their natural course."""
    timeline = program.timeline
    stabilised = {pool[0].variable for pool in program.numerators}
    named = {*timeline.variables_in(msm.inputs), *stabilised}
    nodes = [node for node in timeline.where(*INTERVENTIONS) if node < timeline.outcome.nodes[-1]]
    # In a model of the risk, a survivor's weight must not grow with decisions that those who had an event never face.
    exits = [] if msm.hazard else timeline.where("event", "competing")
    return [
        node
        for node in nodes
        if node.role == "censor" or node.variable in (stabilised if exits and node > exits[0] else named)
    ]


def not_from_the_start(program: Program, msm: Msm, regime: Regime) -> int:
    """The nodes that the terms read under a regime, and that not everyone has."""
    timeline, intervention = program.timeline, whole_intervention(program, regime)
    start = min(timeline.where(*INTERVENTIONS, *EXITS)).position
    inputs = 0
    for horizon in timeline.outcome.nodes:
        for term in msm.terms[regime if msm.over else None, horizon]:
            for factor in term:
                inputs |= intervention.of(factor.value).inputs
    return inputs & ~before(start)


def curve_regimes(program: Program, msm: Msm) -> list[Regime]:
    """The regimes that fix a hazard model's terms. A spec without any gets `always` and `never`."""
    timeline = program.timeline
    times = [node.index for node in timeline.outcome.nodes]
    competing = {node.variable for node in timeline.where("competing")}
    if not msm.hazard or any([node.index for node in event.nodes] != times for event in competing):
        return []
    # A competing hazard takes the outcome's terms, so they must be known by then.
    for event in competing:
        for node, horizon in zip(event.nodes, timeline.outcome.nodes, strict=True):
            if inputs_of(msm.terms[None, horizon]) >> node.position:
                return []
    held = timeline.variables_in(msm.inputs)
    regimes, decisions = list(program.regimes.values()), [n for n in timeline.where("decide") if n.variable in held]
    if not regimes and decisions and all(node.variable.kind == "binary" for node in decisions):
        for name, value in (("always", program.values.one), ("never", program.values.zero)):
            rules = dict.fromkeys(decisions, Named(name, value, msm.statement.response))
            regimes.append(Regime(name, name, (), rules, msm.statement.span))
    # The model says nothing of a regime that sets some other decision.
    identified = [regime for regime in regimes if all(node.variable in held for node in regime.rules)]
    return [regime for regime in identified if not not_from_the_start(program, msm, regime)]

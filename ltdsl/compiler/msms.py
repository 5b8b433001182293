"""What an `msm` line needs from the timeline: the nodes that it weights, and the regimes that it speaks of."""

from dataclasses import replace

from ltdsl.compiler.interventions import whole_intervention
from ltdsl.compiler.program import Denominator, Fit, Msm, Named, Program, Regime
from ltdsl.compiler.terms import inputs_of, term_label
from ltdsl.compiler.timeline import EXITS, INTERVENTIONS, Node, before, bits


def weighted_at(program: Program, msm: Msm) -> dict[Node, list[Node]]:
    """For each horizon, the nodes that its rows are weighted for. All other decisions take their natural course.

    They are the censoring lines before it, and each decision up to the last of it that the model holds by then.
    A decision that is not in the model is weighted if it has a numerator, up to the last of any other.
    """
    timeline, nodes = program.timeline, program.timeline.where(*INTERVENTIONS)
    decisions = timeline.decisions
    outside = {pool[0].variable for pool in program.numerators} - {*timeline.variables_in(msm.inputs)}
    held, found = 0, {}
    for horizon in timeline.outcome.nodes:
        held |= inputs_of(msm.terms[None, horizon]) & decisions
        found[horizon] = [
            node
            for node in nodes
            if node < horizon
            and (
                node.role == "censor"
                or (held if node.variable in outside else held & node.variable.bits) >> node.position
            )
        ]
    return found


def weighted_nodes(program: Program, msm: Msm) -> list[Node]:
    """At any horizon."""
    return weighted_at(program, msm)[program.timeline.outcome.nodes[-1]]


def numerators_of(program: Program, msm: Msm) -> tuple[list[Denominator], list[tuple[Fit, str]]]:
    """Those of the weighted nodes, and the terms and strata that are taken out of them.

    A numerator must not read a decision that takes its natural course, or the weights keep the selection by it.
    """
    decisions = program.timeline.decisions
    natural: dict[Node, int] = {}  # at the first horizon that weights each node
    for nodes in weighted_at(program, msm).values():
        natural = dict.fromkeys(nodes, decisions & ~bits(nodes)) | natural
    removed: list[tuple[Fit, str]] = []

    def restricted(fit: Fit) -> Fit:
        terms = tuple(term for term in fit.terms if not inputs_of((term,)) & natural[fit.node])
        by = tuple(named for named in fit.by if not named.value.inputs & natural[fit.node])
        removed.extend((fit, term_label(term, fit.node.index)) for term in fit.terms if term not in terms)
        removed.extend((fit, named.name) for named in fit.by if named not in by)
        return replace(fit, terms=terms, by=by)

    pools = [tuple(restricted(fit) for fit in pool if fit.node in natural) for pool in program.numerators]
    return [pool for pool in pools if pool], removed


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
    """The regimes that set just what a hazard model weights. A spec without any gets `always` and `never`."""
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
    regimes = list(program.regimes.values())
    weighted = {node for node in weighted_nodes(program, msm) if node.role == "decide"}
    held = timeline.variables_in(msm.inputs)
    decisions = [node for node in timeline.where("decide") if node < timeline.outcome.nodes[-1]]
    if not regimes and weighted and all(node.variable.kind == "binary" for node in weighted):
        for name, value in (("always", program.values.one), ("never", program.values.zero)):
            rule = Named(name, value, msm.statement.response)
            rules = {node: rule for node in decisions if node.variable in held}
            regimes.append(Regime(name, name, (), rules, msm.statement.span))
    return [
        regime
        for regime in regimes
        if all(regime.is_fixed(node) if node in weighted else node not in regime.rules for node in decisions)
        and not not_from_the_start(program, msm, regime)
    ]

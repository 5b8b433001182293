"""A regime's course through every nested trial, from which step on the trials share their work, and their MSM."""

from collections.abc import Sequence
from itertools import takewhile

from ltdsl.compiler.availability import Site
from ltdsl.compiler.findings import refuse
from ltdsl.compiler.formulas import Formulas
from ltdsl.compiler.program import Contrast, Course, Fit, Move, Msm, Program, Regime
from ltdsl.compiler.steps import Steps
from ltdsl.compiler.terms import inputs_of
from ltdsl.compiler.timeline import INTERVENTIONS, Node, before, bits, union
from ltdsl.compiler.windows import Scope
from ltdsl.syntax import nodes as n


def read_courses(steps: Steps, regimes: Sequence[Regime], contrasts: Sequence[Contrast]) -> dict[Regime, Course]:
    """In the trials that reach the last horizon of any `estimate` line."""
    timeline = steps.timeline
    periods = max((contrast.horizons[-1].index + 1 for contrast in contrasts), default=1)
    ends = {own: timeline.outcomes_of(own)[periods - 1 : periods] for own in timeline.openings}
    courses = {}
    for regime in regimes:
        moves = {}
        for opening, end in ((opening, end[0]) for opening, end in ends.items() if end):
            rules = regime.in_trial.get(opening, regime)
            moves[opening] = [Move(step, rules) for step in steps.of(rules, opening, end)]
        _check_alike(regime, moves)
        stages = [list(stage) for stage in zip(*moves.values(), strict=False)]
        settled = _settled(steps, list(moves), stages)
        courses[regime] = Course(tuple(moves), stages, settled, _pooled_from(steps, stages, settled))
    return courses


def _check_alike(regime: Regime, moves: dict[Node, list[Move]]) -> None:
    if len({tuple(move.step.lines for move in own) for own in moves.values()}) > 1:
        message = f"under `{regime.name}`, the trials do not all have the same steps"
        hint = "let a rule set a decision in all trials or in none, and put a line with `at` before the first decision"
        raise refuse("trials", message, regime.span, hint)


def _settled(steps: Steps, openings: list[Node], stages: list[list[Move]]) -> int:
    """The first stage from which a decision is ruled alike, whichever trial it falls in."""
    resolver, rules = steps.models.formulas.resolver, dict[int, object]()
    for number in reversed(range(len(stages))):
        for opening, move in zip(openings, stages[number], strict=True):
            if rules.setdefault(move.step.start, move.rules) != move.rules:
                return number + 1
            for node in move.step.nodes if opening.index else ():
                if rule := move.regime.rules.get(node):  # trials that do not overlap would agree on anything
                    scope = Scope(node.index, True, None, None, move.regime.parameters, node, trial=opening.index - 1)
                    if resolver.resolve(rule.expression, scope) is not rule.value:
                        return number + 1
    return 0


def _pooled_from(steps: Steps, stages: list[list[Move]], settled: int) -> int:
    """The first stage whose outcome regression is the same in every trial. It depends on the later rules alone."""
    lines = {move.step.regression.statement for stage in stages for move in stage}
    if steps.reads_trial or not all(isinstance(line, n.ModelLine) and line.pooled for line in lines):
        return len(stages)
    if not settled:
        return 0
    later = {stage[0].step.lines for stage in stages[settled:]}
    return settled - (not later or stages[settled - 1][0].step.lines in later)


def read_trial_msm(formulas: Formulas, line: n.MsmLine) -> Msm:
    """Its terms in each period of each trial. Those that hold only the opening's values go on past the grid's end."""
    timeline = formulas.resolver.timeline
    in_trial: dict[Node, list[Fit]] = {}
    msm = Msm(line, isinstance(line.response, n.Call), (), {}, in_trial)
    advice = "an MSM may use the trial's decisions, and what is known at its opening, as in `x[trial]`"
    periods, goes_on = len(timeline.outcomes_of(timeline.openings[0])), True
    for opening in timeline.openings:
        horizons, fits = timeline.outcomes_of(opening), in_trial.setdefault(opening, [])
        beyond = range(len(timeline.times), horizons[0].index + periods)
        for horizon in (*horizons, *(Node(len(timeline.nodes), timeline.outcome, index) for index in beyond)):
            if horizon.index in beyond and not goes_on:
                break
            allowed = (before(opening.position) | timeline.decisions) & before(horizon.position)
            site = Site("the MSM", opening, -1 if horizon.index in beyond else allowed, advice)
            terms = formulas.terms(line.formula, Scope(horizon.index, trial=opening.index), site, pooled=True)
            if horizon.index in beyond and inputs_of(terms) >> horizons[0].position:
                goes_on = False
            else:
                fits.append(
                    Fit(timeline.outcome, horizon, terms, msm.as_model(timeline.outcome), pooled=True, as_written=True)
                )
    msm.terms.update({(None, fit.node): fit.terms for fit in msm.in_trial[timeline.openings[0]]})
    return msm


def weighted_in(program: Program, msm: Msm, opening: Node) -> list[list[Node]]:
    """For each period of a trial, the nodes that join its weight: censoring, and each decision up to the last held."""
    timeline, held, found = program.timeline, 0, list[list[Node]]()
    waiting = [node for node in timeline.where(*INTERVENTIONS) if node >= opening]
    for fit in msm.in_trial[opening][: len(timeline.outcomes_of(opening))]:
        held |= inputs_of(fit.terms)
        due = takewhile(fit.node.__gt__, waiting)
        found.append([node for node in due if node.role == "censor" or (held & node.variable.bits) >> node.position])
        waiting = [node for node in waiting if node not in found[-1]]
    return found


def numerator_inputs(program: Program, msm: Msm, opening: Node) -> int:
    """The decisions that a trial's numerators read, but which the MSM neither holds nor weights."""
    numerators = {fit.node: fit for pool in program.numerators for fit in pool}
    known = unknown = 0
    for fit, nodes in zip(msm.in_trial[opening], weighted_in(program, msm, opening), strict=False):
        known |= inputs_of(fit.terms) | bits(nodes)
        for own in (numerators[node] for node in nodes if node in numerators):
            unknown |= (inputs_of(own.terms) | union(by.value.inputs for by in own.by)) & ~known
    return unknown & program.timeline.decisions


def curve_regimes(program: Program, msm: Msm) -> list[Regime]:
    """Those that fix just the decisions that an intention-to-treat model holds."""
    timeline, regimes = program.timeline, list(program.regimes.values())
    if timeline.where("competing") or len(set(map(len, msm.in_trial.values()))) > 1:
        return []
    for opening in timeline.openings:
        first, *later = ([node for node in own if node.role == "decide"] for own in weighted_in(program, msm, opening))
        rules = {regime: regime.in_trial.get(opening, regime) for regime in regimes if first and not any(later)}
        regimes = [
            regime
            for regime, own in rules.items()
            if {node for node in own.rules if node >= opening} == {*first} and all(map(own.is_fixed, first))
        ]
    return regimes

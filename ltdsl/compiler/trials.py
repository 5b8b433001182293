"""A regime's course through every nested trial, and from which step on the trials can share their work."""

from collections.abc import Sequence

from ltdsl.compiler.findings import refuse
from ltdsl.compiler.program import Contrast, Course, Move, Regime
from ltdsl.compiler.steps import Steps
from ltdsl.compiler.timeline import Node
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

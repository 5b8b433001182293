"""Find where a regime asks its followers for a decision that the data do not hold."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ltdsl.compiler.program import Fit, Regime
from ltdsl.compiler.timeline import Node, Variable
from ltdsl.diagnostics import DataError, Diagnostic, Label, Severity, counted
from ltdsl.engine.context import Context
from ltdsl.engine.findings import Note
from ltdsl.engine.nuisance.denominators import known_decisions, of_each_level
from ltdsl.engine.nuisance.draws import Draw, Rule
from ltdsl.util.arrays import Flags, Integers, Rows, count, indices

_IMPOSSIBLE = 1e-6  # a separated fit's probabilities are this close to their limits
_HEAP = 10  # people moved onto one value, for each who took it
_HANDFUL = 0.01  # of the people. Any shift upwards takes whoever had the largest dose beyond it

_TROUBLES = {
    "unseen": (
        "a level that nobody took",
        "the data say nothing about that level: correct the rule, or let it keep `natural` there",
    ),
    "impossible": (
        "a value that nobody with their history took",
        "the estimate rests on the outcome model there: let the rule keep `natural` for such people",
    ),
    "beyond": (
        "a value beyond the range that was observed",
        "the estimate extrapolates there: bound the shift, as in `if natural + 1 <= 10 then natural + 1 else natural`",
    ),
    "heaped": (
        "one value that few or none took",
        "no weights can stand for that, so the estimate and its interval rest on the outcome model: "
        "shift those people instead, or round the decision to a `category`",
    ),
}


class PositivityCheck:
    """Checks one regime, node by node, and then says each thing once."""

    def __init__(self, context: Context, regime: Regime) -> None:
        self._context, self._regime = context, regime
        self._found: dict[tuple[Variable, str], dict[Node, Integers]] = defaultdict(dict)

    def check(self, rule: Rule, model: Fit, followers: Rows) -> None:
        _check_known(rule, model, followers)
        _check_levels(rule, followers)
        for trouble, flags in _troubles(rule, followers) if count(followers) else ():
            if flags.any():
                self._found[rule.node.variable, trouble][rule.node] = indices(followers)[flags]

    def notes(self) -> Iterator[Note]:
        context, regime = self._context, self._regime
        for (variable, trouble), by_node in self._found.items():
            what, hint = _TROUBLES[trouble]
            people = context.sample.head_count(np.unique(np.concatenate(list(by_node.values()))))
            is_slight = trouble == "beyond" and people < _HANDFUL * context.sample.people
            severity: Severity = "note" if is_slight else "warning"
            message = f"`{regime.name}` sets `{variable.name}` to {what}, for {counted(people)}<when>"
            span = regime.rules[next(iter(by_node))].span
            yield Note(Diagnostic("outside-support", message, span, "" if is_slight else hint, severity), [*by_node])


def _check_known(rule: Rule, model: Fit, followers: Rows) -> None:
    context = rule.context
    for certainty in model.known:
        covered, certain = known_decisions(context, certainty.condition, certainty.decision, followers)
        against = np.any([_leaves(draw, certain, 0) for draw in rule.draws(covered)], axis=0)
        if against.any():
            when, who = context.program.timeline.at(rule.node), context.cohort.who(covered[against])
            message = f"the regime `{rule.regime.name}` contradicts the `known` line{when}, for {who} who follow it"
            hint = "nobody could follow this regime: make its rule respect the `known` line"
            related = (Label(certainty.span, "not a choice, by this line"),)
            span = rule.regime.rules[rule.node].span
            raise DataError(Diagnostic("known-contradicted", message, span, hint, related=related))


def _check_levels(rule: Rule, followers: Rows) -> None:
    """The outcome model would predict for a level that the data never hold as for its first level."""
    context, node = rule.context, rule.node
    if node.variable.kind != "category" or not count(followers):
        return
    taken = context.levels(node.variable)
    given = np.array([~np.isin(draw.decision, taken) * draw.probability for draw in rule.draws(followers)]).sum(axis=0)
    people = context.sample.head_count(indices(followers)[given > 1e-3])
    # A regime that gives everyone that level is left with no followers, and so with no estimate.
    if people >= _HANDFUL * context.sample.people and given.min() < 1 - 1e-3:
        when = context.program.timeline.at(node)
        message = (
            f"`{rule.regime.name}` sets `{node.name}` to a level that nobody ever took, for {counted(people)}{when}"
        )
        raise DataError(Diagnostic("outside-support", message, rule.regime.rules[node].span, _TROUBLES["unseen"][1]))


def _leaves(draw: Draw, decision: object, least: float) -> Flags:
    """Who may be given another decision than this one."""
    return np.asarray((draw.decision != decision) & (draw.probability > least))


def _troubles(rule: Rule, followers: Rows) -> Iterator[tuple[str, Flags]]:
    context, node = rule.context, rule.node
    kind, fitted = node.variable.kind, rule.probabilities.get(node)
    if kind == "binary" and (fitted is None or _IMPOSSIBLE < fitted.min() <= fitted.max() < 1 - _IMPOSSIBLE):
        return
    everyone, draws = context.observed(node), rule.draws(followers)
    if (weights := context.sample.fit_weights) is not None:
        everyone = everyone[weights[: len(everyone)] > 0]
    moved = [_leaves(draw, context.observed(node)[followers], 1e-3) for draw in draws]
    if kind == "continuous":
        given = draws[0].decision
        yield "beyond", (given < everyone.min()) | (given > everyone.max())
        targets, arrivals = np.unique(given[moved[0]][:1_000], return_counts=True)  # enough to find a heap
        if len(targets):
            heaped = moved[0] & (given == (commonest := targets[arrivals.argmax()]))
            arrive = context.sample.head_count(indices(followers)[heaped])
            took = context.sample.head_count(np.flatnonzero(context.observed(node) == commonest))
            yield "heaped", heaped & (arrive > _HEAP * max(1, took))
        return
    unseen, impossible = np.zeros((2, count(followers)), bool)
    for draw, moving in zip(draws, moved, strict=True):
        unseen |= moving & ~np.isin(draw.decision, everyone) if kind == "category" else False
        if fitted is not None:
            for level, chance in zip(context.levels(node.variable), of_each_level(fitted[..., followers]), strict=True):
                impossible |= moving & (draw.decision == level) & (chance < _IMPOSSIBLE)
    yield "unseen", unseen
    yield "impossible", impossible & ~unseen

"""A rule that reads `natural` or draws at random, written out as the decisions that it can give."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from itertools import product, zip_longest
from math import prod
from typing import NamedTuple

from ltdsl.compiler.findings import refuse
from ltdsl.compiler.timeline import Node
from ltdsl.compiler.values import Value, Values, leaves
from ltdsl.diagnostics import Span
from ltdsl.util import limits


class Branch(NamedTuple):
    """One way for a rule's draws to fall. Its values may read `natural`, but draw nothing."""

    probability: Value  # of its `bernoulli` draws
    decision: Value
    tilt: int | None = None  # how the draw of `odds` falls, if there is one


class StochasticRule(NamedTuple):
    branches: tuple[Branch, ...]
    odds: Value | None  # the δ of `odds(δ)`

    @property
    def reads_natural(self) -> bool:
        return any(branch.probability.is_stochastic or branch.decision.is_stochastic for branch in self.branches)

    def mapped(self, change: Callable[[Value], Value]) -> StochasticRule:
        branches = (Branch(change(p), change(decision), tilt) for p, decision, tilt in self.branches)
        return StochasticRule(tuple(branches), self.odds and change(self.odds))

    def given(self, values: Values, node: Node, natural: Value | None = None) -> StochasticRule:
        """For someone with this natural decision; by default, the one that they were seen to take."""
        replaced = {values.natural(node): natural or values.cell(node)}
        return self.mapped(lambda value: values.substitute(value, replaced, 0))


def as_stochastic(values: Values, rule: Value, span: Span) -> StochasticRule:
    """Each `bernoulli` that is written is a draw of its own."""
    odds = _odds(values, rule, span)
    branches: list[Branch] = []
    for tilt in (1, 0) if odds else (None,):
        fallen = values.substitute(rule, dict.fromkeys(leaves(rule, "odds"), values.constant(tilt)), 0)
        branches += [branch._replace(tilt=tilt) for branch in _branches(values, fallen, span)]
    return StochasticRule(tuple(branches), odds)


def _odds(values: Values, value: Value, span: Span) -> Value | None:
    """The δ of the one `odds` that each person's history leads to."""
    if not value.is_stochastic:
        return None
    if value.op == "odds":
        (odds,) = value.operands
        if odds.is_stochastic or (odds.is_constant and odds.leaf is not None and odds.leaf <= 0):
            hint = "`odds(2)` doubles the odds of treatment, and `odds(0.5)` halves them"
            raise refuse("regime", "`odds` takes a positive number, which may depend on the history alone", span, hint)
        return odds
    found = [_odds(values, operand, span) for operand in value.operands]
    if value.op == "if" and not value.operands[0].is_stochastic and any(found):
        return values.apply("if", value.operands[0], *(odds or values.one for odds in found[1:]))
    if sum(odds is not None for odds in found) > 1:
        hint = "choose between them by the history, as in `odds(if sick then 3 else 2)`"
        raise refuse("regime", "this rule can draw from `odds` more than once", span, hint)
    return next((odds for odds in found if odds), None)


def _branches(values: Values, value: Value, span: Span) -> list[Branch]:
    if not (value.is_stochastic and leaves(value, "bernoulli")):
        return [Branch(values.one, value)]
    parts = [_branches(values, operand, span) for operand in value.operands]
    if prod(map(len, parts)) > limits.BRANCHES:
        message = f"this rule's draws can fall in more than {limits.BRANCHES} ways"
        raise refuse("limit", message, span, "work out the probability, and draw once with `bernoulli`")

    def times(*factors: Value) -> Value:
        kept = [factor for factor in factors if factor is not values.one] or [values.one]
        return reduce(lambda a, b: values.apply("*", a, b), kept)

    found: list[tuple[Value, Value]] = []
    if value.op == "bernoulli":
        for weight, p, _ in parts[0]:
            if p.is_constant and not 0 <= (p.leaf or 0) <= 1:
                raise refuse("regime", "`bernoulli` takes a probability, from 0 to 1", span, "write 30% as 0.3")
            found += [(times(weight, p), values.one), (times(weight, values.apply("-", values.one, p)), values.zero)]
    elif value.op == "if":
        # Pairing the two sides' branches leaves the side that is not taken unread, as it may be missing.
        for (weight, condition, _), (yes, no) in product(parts[0], zip_longest(parts[1], parts[2])):
            yes, no = yes or Branch(values.zero, parts[1][0].decision), no or Branch(values.zero, parts[2][0].decision)
            chosen = values.apply("if", condition, yes.probability, no.probability)
            found.append((times(weight, chosen), values.apply("if", condition, yes.decision, no.decision)))
    else:
        for fallen in product(*parts):
            try:
                result = values.apply(value.op, *(part.decision for part in fallen))
            except ArithmeticError:
                result = values.missing
            found.append((times(*(part.probability for part in fallen)), result))
    return [Branch(*branch) for branch in found if branch[0] is not values.zero]


def left_alone(values: Values, rule: Value) -> Value:
    """Whether the history alone shows that a rule gives `natural`."""
    if rule.op == "if" and not rule.operands[0].is_stochastic:
        return values.apply("if", rule.operands[0], *(left_alone(values, side) for side in rule.operands[1:]))
    return values.constant(rule.op == "natural")


def can_be_fixed(rule: Value) -> bool:
    """Whether, for some history, a rule gives the same decision whatever the natural one."""
    if rule.is_stochastic and rule.op == "if" and not rule.operands[0].is_stochastic:
        return any(map(can_be_fixed, rule.operands[1:]))
    return not rule.is_stochastic

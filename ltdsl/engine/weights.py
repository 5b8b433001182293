"""Follow a regime forwards: who keeps to it at each step, and with what weight."""

from collections.abc import Iterator, Sequence
from math import log, sqrt
from typing import NamedTuple

import numpy as np

from ltdsl.arrays import Floats, Integers, Numbers
from ltdsl.compiler.program import Fit, Regime, Step
from ltdsl.compiler.timeline import Node
from ltdsl.diagnostics import DataError, Diagnostic, Label
from ltdsl.engine.context import Context
from ltdsl.engine.denominators import Probabilities, known_decisions, observed


class Followers(NamedTuple):
    """Those who took the regime's decisions and stayed uncensored through a step."""

    people: Integers  # rising
    inverse: Floats  # 1 / G, after truncation


Weights = dict[Step, Followers]


def largest_weight(context: Context) -> float:
    """`1 / b`, where `b` is the bound on G."""
    bound, people = context.program.settings.truncate, context.sample.people
    if bound is None:
        bound = min(0.01, 5 / (sqrt(people) * log(max(people, 2))))
    assert isinstance(bound, float)
    return 1 / bound if bound else np.inf


def follow(context: Context, regime: Regime, steps: Sequence[Step], probabilities: Probabilities) -> Weights:
    """A node without a fitted probability adds nothing to G, as when only `gcomp` is asked for."""
    sample, cap = context.sample, largest_weight(context)
    models = {fit.node: fit for pool in context.program.denominators for fit in pool}
    people = np.arange(sample.rows) if sample.fit_weights is None else np.flatnonzero(sample.fit_weights)
    g = np.ones(len(people))
    weights: Weights = {}
    for step in steps:
        for node in step.nodes:
            still = np.searchsorted(people, sample.followed[node.position + 1])
            people, g = people[:still], g[:still]
            if node in regime.rules:
                decision = _decide(context, regime, models[node], people)
                keeping = np.flatnonzero(observed(context, node)[people] == decision)
                people, g = people[keeping], g[keeping]
            if node in probabilities and regime.is_fixed(node):
                probability = probabilities[node][people]
                g = g * (
                    1 - probability
                    if node.role == "censor"
                    else np.abs(1 - observed(context, node)[people] - probability)
                )
        weights[step] = Followers(people, np.minimum(1 / np.maximum(g, 1e-300), cap))
    return weights


def _decide(context: Context, regime: Regime, model: Fit, people: Integers) -> Numbers:
    """A follower's history is the one under the regime, so the rule reads it as observed."""
    node, cohort, subject = model.node, context.cohort, f"the regime `{regime.name}`"
    rule, when = regime.rules[node], context.program.timeline.at(node)
    if not rule.value.is_constant and node.variable.kind == "binary":
        everyone = cohort.array(rule.value)[0][: context.sample.followed[node.position]]
        if len(wrong := np.flatnonzero((everyone != 0) & (everyone != 1) & np.isfinite(everyone))):
            message = f"{subject} gives `{node.name}` a value other than 0 or 1{when}, for {cohort.who(wrong)}"
            raise DataError(Diagnostic("wrong-value", message, rule.span, "compare it with something, as in `x > 0`"))
    for certainty in model.known:
        covered, certain = known_decisions(context, certainty.condition, certainty.decision, people)
        if len(contrary := covered[cohort.numbers(rule, covered, subject) != certain]):
            message = f"{subject} contradicts the `known` line{when}, for {cohort.who(contrary)} who follow it"
            hint = "nobody could follow this regime: make its rule respect the `known` line"
            related = (Label(certainty.span, "not a choice, by this line"),)
            raise DataError(Diagnostic("known-contradicted", message, rule.span, hint, related=related))
    return cohort.numbers(rule, people, subject)


def at_horizons(context: Context, weights: Weights, horizons: Sequence[Node]) -> Iterator[Floats]:
    """For each horizon, everyone's `follower / G` at their last step before the outcome or an event.

    The same array is yielded each time, brought up to date.
    """
    sample = context.sample
    latest = np.ones(sample.rows) if sample.fit_weights is None else np.sign(sample.fit_weights)
    waiting = list(weights.items())[::-1]
    for horizon in horizons:
        while waiting and waiting[-1][0].start < horizon.position:
            step, followers = waiting.pop()
            latest[: sample.followed[step.start]] = 0
            latest[followers.people] = followers.inverse
        yield latest

"""Who leaves a regime at a step, and what weight they would have had by keeping to it."""

from typing import NamedTuple

import numpy as np

from ltdsl.compiler.program import Regime, Step
from ltdsl.compiler.timeline import Node
from ltdsl.engine.context import Context
from ltdsl.engine.nuisance.denominators import Probabilities, levels
from ltdsl.engine.nuisance.draws import LEAST_FITTED
from ltdsl.engine.nuisance.weights import Followers
from ltdsl.util.arrays import Floats, Integers

_HEAVIEST = 3  # times the heaviest follower. Without truncation, one leaver who could never follow would outweigh all


class Leavers(NamedTuple):
    """They followed up to the step and stayed uncensored in it, but took another decision."""

    people: Integers
    chance: Floats  # of the regime's decisions in the step
    inverse: Floats


def leavers_at(
    context: Context, regime: Regime, step: Step, gone: Followers, followers: Followers, fitted: Probabilities
) -> tuple[Floats | float, Leavers | None]:
    """The followers' own chance of the regime's decisions, and the leavers among those who are `gone` by its end.

    Where no leaver has a residual to lend, the followers stand for themselves alone, with a chance of 1.
    """
    people = gone.people[: gone.people.searchsorted(context.sample.followed[step.end])]
    if step.nodes[0] in regime.stochastic or context.program.settings.fit_on != "all" or not len(people):
        return 1.0, None
    both = np.concatenate([followers.people, people])
    chance, inverse = np.ones(len(both)), gone.inverse[: len(people)]
    for node in step.nodes:
        if node in fitted and node.role == "censor":
            inverse = inverse / np.maximum(1 - fitted[node][people], LEAST_FITTED)
        elif node in fitted and node in regime.rules:
            chance *= _chance(context, regime, node, fitted[node], both)
    own, theirs = chance[: -len(people)], chance[-len(people) :]
    cap = min(followers.cap, _HEAVIEST * followers.inverse.max())
    return own, Leavers(people, theirs, np.minimum(inverse / np.maximum(theirs, LEAST_FITTED), cap))


def _chance(context: Context, regime: Regime, node: Node, fitted: Floats, people: Integers) -> Floats:
    """Of the rule's decision, on each person's own history. It is 0 where the rule has no value for a leaver."""
    decision = context.cohort.array(regime.rules[node].value)[0][people]
    if node.variable.kind == "binary":
        return np.asarray(np.fmax(np.abs(1 - decision - fitted.take(people)), 0))
    return np.asarray((fitted[:, people] * (levels(context, node.variable)[:, None] == decision)).sum(axis=0))

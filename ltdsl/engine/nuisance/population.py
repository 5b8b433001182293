"""A target population, such as the treated: who is in it, and each person's chance π of being so.

With S for being in it, ψ = E[Q(d, H) | S = 1] at the first step. Its efficient influence curve is
[S (Q − ψ) + π Σ W (Z − Q)] / P(S = 1) (Hahn, Econometrica 1998, for one step). So every weight begins at π in place
of 1, and the last Z is averaged over the members.
"""

import numpy as np

from ltdsl.compiler.interventions import Intervention
from ltdsl.compiler.program import Named, Regime
from ltdsl.compiler.timeline import Node
from ltdsl.diagnostics import DataError, Diagnostic
from ltdsl.engine.context import Context
from ltdsl.engine.nuisance.denominators import Probabilities, of_each_level
from ltdsl.engine.sample import Population
from ltdsl.util.arrays import Flags, Floats, Rows


def population_of(context: Context, condition: Named) -> Population:
    """Those who meet the condition, of all who are still followed once it can be judged, or who enter a trial."""
    program, first = context.program, context.program.timeline.first_decision
    if not program.timeline.openings:
        start = min(condition.value.inputs.bit_length(), first.position)
        return _meeting(context, condition, first, start, slice(0, context.sample.followed[start]))
    each = zip(program.analysed_openings, condition.value.operands, context.cohort.entered, strict=False)
    by_trial = tuple(
        _meeting(context, condition._replace(value=value), opening, opening.position, np.flatnonzero(entered))
        for opening, value, entered in each
    )
    return Population(first, 0, np.any([own.members for own in by_trial], axis=0), None, by_trial)


def _meeting(context: Context, condition: Named, decision: Node, start: int, present: Rows) -> Population:
    cohort, values = context.cohort, context.program.values

    def holds(named: Named) -> Flags:
        numbers, flags = cohort.numbers(named, present, "`estimate … among`"), np.zeros(context.sample.rows, bool)
        if cohort.is_text(named.value) or not np.isin(numbers, (0, 1)).all():
            message = f"`among` needs a condition, but `{named.name}` is not always true or false"
            raise DataError(Diagnostic("wrong-type", message, named.span, "compare it with something, as in `x > 0`"))
        flags[present] = numbers
        return flags

    def had_they_taken(level: float) -> Flags:
        cell, taken = values.cell(decision), Intervention(values)
        taken.set(decision, values.constant(cohort.level(cell, level) if cohort.is_text(cell) else float(level)))
        return holds(condition._replace(value=taken.of(condition.value)))[: context.sample.followed[start]]

    members, by_decision = holds(condition), None
    if condition.value.inputs >> decision.position:
        by_decision = np.array([had_they_taken(level) for level in context.levels(decision.variable)])
    return Population(decision, start, members, by_decision)


def is_estimated(population: Population, regime: Regime) -> bool:
    """Whether π rests on a model. It is S itself where the regime changes no decision that S reads."""
    return population.by_decision is not None and population.decision in regime.rules


def chance_of_membership(population: Population, regime: Regime, probabilities: Probabilities) -> Floats:
    """(people,): π."""
    if population.by_decision is None or not is_estimated(population, regime):
        return population.members.astype(float)
    chance = population.by_decision.any(axis=0).astype(float)  # without a fit, only who can be a follower is asked
    if population.decision in probabilities:
        chance = np.where(population.by_decision, of_each_level(probabilities[population.decision]), 0).sum(axis=0)
    return np.pad(chance, (0, len(population.members) - len(chance)))

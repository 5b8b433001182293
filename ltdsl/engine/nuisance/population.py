"""A target population, such as the treated: who is in it, and each person's chance π of being so.

With S for being in it, ψ = E[Q(d, H) | S = 1] at the first step. Its efficient influence curve is
[S (Q − ψ) + π Σ W (Z − Q)] / P(S = 1) (Hahn, Econometrica 1998, for one step). So every weight begins at π in place
of 1, and the last Z is averaged over the members.
"""

import numpy as np

from ltdsl.compiler.interventions import Intervention
from ltdsl.compiler.program import Named, Regime
from ltdsl.diagnostics import DataError, Diagnostic
from ltdsl.engine.context import Context
from ltdsl.engine.nuisance.denominators import Probabilities, of_each_level
from ltdsl.engine.sample import Population
from ltdsl.util.arrays import Flags, Floats


def population_of(context: Context, condition: Named) -> Population:
    """Those who meet the condition, of all who are still followed once it can be judged."""
    cohort, values, first = context.cohort, context.program.values, context.program.timeline.first_decision
    known_from = condition.value.inputs.bit_length()
    start = min(known_from, first.position)
    present = slice(0, context.sample.followed[start])

    def holds(named: Named) -> Flags:
        numbers = cohort.numbers(named, present, "`estimate … among`")
        if cohort.is_text(named.value) or not np.isin(numbers, (0, 1)).all():
            message = f"`among` needs a condition, but `{named.name}` is not always true or false"
            raise DataError(Diagnostic("wrong-type", message, named.span, "compare it with something, as in `x > 0`"))
        return np.asarray(numbers == 1)

    def had_they_taken(level: float) -> Flags:
        cell, taken = values.cell(first), Intervention(values)
        taken.set(first, values.constant(cohort.level(cell, level) if cohort.is_text(cell) else float(level)))
        return holds(condition._replace(value=taken.of(condition.value)))

    members = np.pad(holds(condition), (0, context.sample.rows - present.stop))
    if known_from <= first.position:
        return Population(start, members, None)
    return Population(start, members, np.array([had_they_taken(level) for level in context.levels(first.variable)]))


def chance_of_membership(context: Context, regime: Regime, probabilities: Probabilities) -> Floats:
    """(people,): π. It is S itself where the regime changes no decision that S reads."""
    sample, first = context.sample, context.program.timeline.first_decision
    if sample.population is None or (by_decision := sample.population.by_decision) is None or first not in regime.rules:
        return sample.members
    chance = by_decision.any(axis=0).astype(float)  # without a fit, only who can be a follower is asked
    if first in probabilities:
        chance = (of_each_level(probabilities[first]) * by_decision).sum(axis=0)
    return np.pad(chance, (0, sample.rows - len(chance)))

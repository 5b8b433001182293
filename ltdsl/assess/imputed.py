"""What was imputed, beside what was recorded; and what the gaps cost each estimate."""

from collections.abc import Iterator
from math import isfinite, sqrt

import numpy as np

from ltdsl.assess.run import Run
from ltdsl.compiler.program import Program
from ltdsl.compiler.timeline import Variable
from ltdsl.diagnostics import listing, literal
from ltdsl.imputation.rubin import combined
from ltdsl.imputation.tables import Imputations
from ltdsl.util.arrays import Integers, Numbers


def imputation_in_words(program: Program) -> list[str]:
    if not (variables := program.timeline.variables_in(program.timeline.imputed)):
        return []
    outcome = "the outcome"
    if program.timeline.outcome.role == "event" and program.timeline.outcome.repeated:
        outcome += ", as its indicator and Nelson–Aalen cumulative hazard"
    still = ", where there is none to carry," * any(variable.item.carried for variable in variables)
    return [
        f"A missing value of {listing(variables, 12)}{still} is imputed {program.settings.imputations} times by "
        "chained equations, and the estimates are pooled by Rubin's rules. This takes it to be missing at random: "
        "given all that is recorded, a gap says nothing of the value behind it. No data can test this.",
        f"The imputation models read the other covariates, the later decisions and {outcome}. That is no "
        "look-ahead: they restore a value that existed at the time, with its links to what followed. Without those "
        "links it would not remove its confounding. No imputed value decides who is eligible, or feeds a rule.",
    ]


def missing_information(run: Run) -> Iterator[tuple[object, ...]]:
    for part in run.parts:
        for label, (_, own) in combined(part.pooled.rows).items() if part.pooled else ():
            if isfinite(own.variance):
                keys = label.method, label.measure, label.regime, label.reference, label.term, label.time
                spreads = sqrt(own.within), sqrt(own.between), sqrt(own.between / len(own.estimates))
                yield part.subgroup, *keys, *spreads, own.missing_information


def imputed(run: Run) -> Iterator[tuple[object, ...]]:
    """Over all times and, for the imputed values, all completed tables. Sampling weights play no part."""
    if pooled := run.parts[0].pooled:
        timeline = run.cohort.program.timeline
        for variable in timeline.variables_in(timeline.imputed):
            yield from _compared(pooled.imputations, variable)


def _compared(imputations: Imputations, variable: Variable) -> Iterator[tuple[object, ...]]:
    cohort, tables, program = imputations.cohort, imputations.tables, imputations.cohort.program
    if not (nodes := [node for node in variable.nodes if node in tables[0]]):
        return
    followed = [node for node in variable.nodes if node <= program.timeline.outcome.nodes[-1]]
    series = [
        cohort.columns.series(program.resolver.value_at(node)).head(cohort.followed[node.position]) for node in followed
    ]
    recorded = np.concatenate([own.drop_nulls().to_numpy() for own in series if own.count()])
    holders = np.concatenate([cohort.order[own.is_not_null().arg_true().to_numpy()] for own in series])
    drawn = np.concatenate([table[node].values for table in tables for node in nodes])
    lacking = np.concatenate([tables[0][node].people for node in nodes])
    levels = np.unique(recorded := recorded.astype(drawn.dtype.kind if drawn.dtype.kind == "U" else float))
    is_category = drawn.dtype.kind == "U" or variable.kind == "category" or len(levels) <= 2
    for source, values, people in (("recorded", recorded, holders), ("imputed", drawn, lacking)):
        repeats = len(values) // len(people)
        counts = _distinct(people), len(people)
        if is_category:
            for level in levels:
                name = literal(level.item())
                count = round(np.count_nonzero(values == level) / repeats)
                yield variable.name, name, source, *counts, count, *[None] * 5, _distinct(holders[recorded == level])
        else:
            yield (
                variable.name,
                None,
                source,
                *counts,
                None,
                *_summary(values),
                _distinct(holders[recorded != np.median(recorded)]),
            )


def _distinct(people: Integers) -> int:
    return len(np.unique(people))


def _summary(values: Numbers) -> tuple[float, ...]:
    return values.mean(), values.std(ddof=1), *np.quantile(values, [0.25, 0.5, 0.75])

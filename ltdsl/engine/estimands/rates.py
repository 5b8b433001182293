"""Rates and hazard ratios, from the risk curves. F is the outcome's risk, and S the chance of no event of any kind.

    rate            ∫ dF / ∫ S dt            the average hazard (Uno and Horiguchi, Stat. Med. 2023)
    hazard ratio    ∫ S₀ dF₁ / ∫ S₁ dF₀      the average hazard ratio (Kalbfleisch and Prentice, Biometrika 1981)

The data do not say when in its period an event comes, so S is the mean of its values at the period's two ends.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from operator import add, mul
from typing import NamedTuple

import numpy as np

from ltdsl.compiler.program import Contrast, Program
from ltdsl.engine.estimands.contrasts import compare, pairs_at
from ltdsl.engine.inference.estimate import Estimate, Estimates
from ltdsl.engine.inference.rows import Row, bounds_of
from ltdsl.engine.nuisance.batches import Batch, support_of


class _Curve(NamedTuple):
    """One regime's, with an item for each period."""

    events: list[Estimate]  # dF
    at_risk: list[Estimate]  # S


def rate_rows(
    program: Program,
    contrasts: Sequence[Contrast],
    batches: Sequence[Batch],
    method: str,
    outcome: Estimates,
    any_event: Estimates,
) -> Iterator[tuple[Row, Estimate]]:
    """The risks are (every time, regimes)."""
    timeline, wanted, support = program.timeline, program.settings.measures, support_of(batches)
    curves = dict(zip(support, _curves(outcome, any_event), strict=True))
    for periods, horizon in enumerate(batches[0].horizons, 1):
        pairs, theirs = pairs_at(contrasts, horizon), {regime: own[horizon] for regime, own in support.items()}
        label = Row(method, "rate", time=timeline.time_of(horizon))
        if "rate" in wanted and pairs:
            lengths = timeline.person_time[:periods]
            rates = {r: reduce(add, own.events[:periods]) / _dot(own.at_risk, lengths) for r, own in curves.items()}
            yield from compare(program, label, rates, pairs, theirs, (bounds_of(program, label) or (0, 0))[1])
        for a, b in ((a, b) for a, b in pairs if b and "hazard_ratio" in wanted):
            first = {x: _dot(curves[x].events[:periods], curves[y].at_risk) for x, y in ((a, b), (b, a))}
            *_, ratio = compare(program, label._replace(measure="hazard"), first, [(a, b)], theirs)
            yield ratio


def _dot(left: Sequence[Estimate], right: Sequence[Estimate | float]) -> Estimate:
    """As far as the shorter goes."""
    total: Estimate = reduce(add, map(mul, left, right))
    return total


def _curves(outcome: Estimates, any_event: Estimates) -> Iterator[_Curve]:
    (times, regimes), risks = outcome.values.shape, outcome
    if any_event is not outcome:  # arithmetic needs them in one place
        curves = [own.influence for own in (outcome, any_event) if own.influence is not None]
        values, df = np.vstack([outcome.values, any_event.values]), np.vstack([outcome.df, any_event.df])
        risks = replace(outcome, values=values, influence=np.vstack(curves) if curves else None, df=df)
    for r in range(regimes):
        own, either = (
            [risks[0, r] * 0, *(risks[first + h, r] for h in range(times))] for first in (0, len(risks.values) - times)
        )
        yield _Curve(
            [end - start for start, end in pairwise(own)], [1 - (start + end) * 0.5 for start, end in pairwise(either)]
        )

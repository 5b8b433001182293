"""Fit a denominator again with what it left out, and see how far its probabilities and the estimates move."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ltdsl.assess.evidence import Evidence
from ltdsl.assess.groups import quantiles
from ltdsl.assess.history import PUT_BACK, Histories, left_out
from ltdsl.assess.probabilities import free
from ltdsl.compiler.program import Denominator, Fit
from ltdsl.compiler.terms import Factor
from ltdsl.compiler.timeline import Node
from ltdsl.engine.inference.rows import label_of
from ltdsl.engine.nuisance.denominators import Probabilities, fit_denominators
from ltdsl.util.arrays import indices


class Refit(NamedTuple):
    model: str
    assumed: bool
    mean_change: float | None  # in a fitted probability
    p99_change: float | None
    measure: str
    regime: str | None
    reference: str | None
    term: str | None
    time: float | None
    estimate: float | None
    se: float | None
    restored: float | None  # the estimate, with the values put back


def full_history_refit(histories: Histories) -> Iterator[Refit]:
    evidence = histories.evidence
    for model, assumed, added in histories.strongest():
        pools = [tuple(_widened(evidence, pool, added)) for pool in evidence.program.denominators]
        # A shift's density ratios are not among these: they are fitted as its regime is followed.
        new, _ = fit_denominators(evidence.context(), pools, added.keys() & evidence.analysis.probabilities.keys())
        restored = {label_of(row): row.estimate for row in evidence.rerun(new, pools, variance="influence")}
        moved = _moved(evidence, new)
        for was in evidence.unchanged:
            names = was.measure, was.regime, was.reference, was.term, was.time
            yield Refit._make((model, assumed, *moved, *names, was.estimate, was.se, restored.get(label_of(was))))


def _moved(evidence: Evidence, new: Probabilities) -> tuple[float | None, float | None]:
    """The mean and the 99th percentile of the change in a probability, among those who have a choice."""
    pieces = []
    for node, fitted in new.items():
        people = indices(free(evidence, evidence.covariates.models[node]))
        if node.variable.kind != "continuous" and len(people):
            changes = np.abs(fitted - evidence.analysis.probabilities[node])[..., people]
            pieces += [(people, change) for change in np.atleast_2d(changes)]
    if not pieces:
        return None, None
    people, change = map(np.concatenate, zip(*pieces, strict=True))
    return float(np.average(change, weights=evidence.mass[people])), quantiles(change, [0.99], evidence.heads[people])[
        0
    ]


def _widened(evidence: Evidence, pool: Denominator, added: dict[Node, list[Factor]]) -> Iterator[Fit]:
    """A pooled fit has the same terms at every time, so it gets the lags that were chosen most often."""
    chosen = [factor.column(fit.node.index) for fit in pool for factor in added.get(fit.node, [])]
    common = sorted(dict.fromkeys(chosen), key=chosen.count, reverse=True)[:PUT_BACK]
    for fit in pool:
        terms = []
        for _, factor in left_out(evidence, fit) if common else ():
            if factor.column(fit.node.index) in common:
                if not evidence.cohort.array(factor.value)[1]:  # no model needed it, so it may be missing
                    factor = replace(factor, gap=evidence.program.values.apply("missing", factor.value))
                    terms.append((evidence.covariates.factors.indicator(factor),))
                terms.append((factor,))
        yield replace(fit, terms=(*fit.terms, *terms))

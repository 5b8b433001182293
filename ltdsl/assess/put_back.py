"""Fit a denominator again with what it left out, and see how far its probabilities and the estimates move."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ltdsl.assess.evidence import Evidence
from ltdsl.assess.history import PUT_BACK, Histories, left_out
from ltdsl.compiler.program import Denominator, Fit
from ltdsl.compiler.terms import Factor
from ltdsl.compiler.timeline import Node
from ltdsl.engine.denominators import fit_denominators


class PutBack(NamedTuple):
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


def put_back(histories: Histories) -> Iterator[PutBack]:
    evidence = histories.evidence
    old = evidence.analysis.probabilities
    tested = [score for tally in histories.tallies.values() for score in tally.scores]
    for variable, assumed in dict.fromkeys((score.fit.variable, score.subject.assumed) for score in tested):
        if variable is evidence.timeline.outcome or not (added := histories.strongest(variable.name, assumed)):
            continue
        pools = [tuple(_widened(evidence, pool, added)) for pool in evidence.program.denominators]
        new, moved = None, (np.nan, np.nan)
        if variable.kind != "continuous":  # whose density ratios are fitted as the regime is followed
            new = fit_denominators(evidence.context(), pools, added)
            change = np.concatenate([np.abs(new[node] - old[node]).ravel() for node in added])
            moved = float(change.mean()), float(np.quantile(change, 0.99))
        for was, now in zip(evidence.unchanged, evidence.rerun(new, pools, variance="influence"), strict=True):
            names = was.measure, was.regime, was.reference, was.term, was.time
            yield PutBack._make((variable.name, assumed, *moved, *names, was.estimate, was.se, now.estimate))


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

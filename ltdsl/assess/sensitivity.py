"""How the estimate depends on the method, on truncation, on single people and on unmeasured causes."""

from collections.abc import Iterator
from math import exp, sqrt
from typing import NamedTuple

import numpy as np

from ltdsl.assess.evidence import Evidence
from ltdsl.compiler.program import Regime
from ltdsl.compiler.settings import Percentile
from ltdsl.diagnostics import literal
from ltdsl.engine.family import family_of
from ltdsl.engine.inference.rows import Row, label_of
from ltdsl.engine.nuisance.weights import at_horizons, largest_weight
from ltdsl.util.threads import parallel_map

BOUNDS = (0.0, 0.005, 0.01, 0.025, 0.05)
_MOST_INFLUENTIAL = 5


class MethodEstimate(NamedTuple):
    method: str
    measure: str
    regime: str | None
    reference: str | None
    term: str | None
    time: float | None
    estimate: float | None
    se: float | None
    lower: float | None
    upper: float | None


def _estimate(row: Row) -> MethodEstimate:
    return MethodEstimate(*(getattr(row, name) for name in MethodEstimate._fields))


def methods(evidence: Evidence) -> Iterator[MethodEstimate]:
    asked = evidence.program.settings.methods
    rows = evidence.main_rows(evidence.part.assessed_rows)
    others = tuple(method for method in ("gcomp", "ipw", "tmle") if method not in asked)
    if others and evidence.analysis.weights:
        rows = list({label_of(row): row for row in (*evidence.rerun(methods=others), *rows)}.values())
    crude = {regime.name: _crude(evidence, regime) for regime, own in evidence.analysis.weights.items() if own}
    for row in {(row.regime, row.reference): row for row in rows if crude and not row.term}.values():
        value = crude[str(row.regime)][row.time] - (crude[row.reference][row.time] if row.reference else 0)
        yield MethodEstimate("crude", row.measure, row.regime, row.reference, None, row.time, value, None, None, None)
    order = ["gcomp", "ipw", *asked, "tmle"]
    yield from map(_estimate, sorted(rows, key=lambda row: order.index(row.method)))


def _crude(evidence: Evidence, regime: Regime) -> dict[float | None, float]:
    """The followers' outcome with no adjustment. For an event it is their Kaplan–Meier or Aalen–Johansen risk."""
    analysis, mass, scale = evidence.analysis, evidence.mass, family_of(evidence.timeline.outcome)
    alike, inverse = dict(analysis.weights[regime]), 1.0
    for _, step, people, _, after, _ in (stage for stage in evidence.stages() if stage.regime is regime):
        inverse *= mass[people].sum() / following if (following := mass[people] @ (after > 0)) else np.nan
        alike[step] = alike[step]._replace(ip_weight=np.full(len(alike[step].people), inverse))
    means = {}
    batch = next(batch for batch in analysis.batches if regime in batch.regimes)
    weights = at_horizons(analysis.context, alike, batch.horizons)
    for (horizon, support), weight, y in zip(batch.support[regime].items(), weights, batch.outcomes, strict=True):
        mean = np.average(y, weights=weight * mass) if support.has_estimate else np.nan
        means[evidence.timeline.time_of(horizon)] = float(scale.low + scale.width * mean)
    return means


class Truncation(NamedTuple):
    bound: float | None  # on the chance of following; 0 is none, and null the study's own where that is no one number
    as_run: bool
    method: str
    measure: str
    regime: str | None
    reference: str | None
    term: str | None
    time: float | None
    estimate: float | None
    se: float | None
    lower: float | None
    upper: float | None


def truncation(evidence: Evidence) -> Iterator[Truncation]:
    analysis, own = evidence.analysis, None
    asked = evidence.program.settings.truncate
    of_history = any(not msm.over for msm in analysis.request.msms) and not analysis.request.contrasts
    if of_history and asked is None:
        own = 0.0
    elif not isinstance(asked, Percentile):
        own = float(f"{1 / largest_weight(analysis.context):.12g}")
    every = [followers for weights in analysis.weights.values() for followers in weights.values()]
    largest = max((np.inf if len(kept.truncated) else kept.ip_weight.max(initial=0) for kept in every), default=np.inf)
    # Neither bound may be reached. `sdr` has further products to truncate.
    is_untouched = evidence.method != "sdr" and not of_history and np.isfinite(largest)
    bounds = sorted({*BOUNDS, own}, key=lambda bound: 1 if bound is None else bound)
    others = [bound for bound in bounds if bound != own and not (is_untouched and (bound or 0) * largest <= 1)]
    again = parallel_map(lambda bound: evidence.rerun(truncate=bound), others, evidence.is_worth_threads)
    for bound in bounds:
        for row in again[others.index(bound)] if bound in others else evidence.unchanged:
            yield Truncation(bound, bound == own, *_estimate(row))


class Influential(NamedTuple):
    method: str
    measure: str
    regime: str | None
    reference: str | None
    term: str | None
    time: float | None
    rank: int
    id: str
    shift: float  # in the estimate, about, if this person were left out
    shift_in_se: float
    variance_share: float


def influential(evidence: Evidence) -> Iterator[Influential]:
    analysis = evidence.part.analysis
    for row in evidence.main_rows(evidence.part.assessed_rows):
        if row.method != evidence.method or not row.se:
            continue
        curves = {(key.regime, key.reference): curve for key, curve in analysis.influence.items() if _alike(key, row)}
        curve = curves.get((row.regime, row.reference))
        if curve is None:
            curve = curves[row.regime, None] - curves[row.reference, None]
        squares = curve**2 * (evidence.heads > 0)
        total, counting = squares @ evidence.heads, evidence.counting(slice(0, len(curve)))
        if counting.cluster is not None:  # whose people may pull together
            total = max(total, np.square(counting.by_cluster(curve[None] * evidence.heads)).sum())
        for rank, person in enumerate(np.argsort(-squares, kind="stable")[:_MOST_INFLUENTIAL].tolist(), 1):
            shift, name = -curve[person] / evidence.sample.people, literal(evidence.cohort.ids[person])
            yield Influential(*_estimate(row)[:6], rank, name, shift, shift / row.se, squares[person] / total)


def _alike(a: Row, b: Row) -> bool:
    return (a.method, a.term, a.time) == (b.method, b.term, b.time) and a.measure in (b.measure, "mean")


class EValue(NamedTuple):
    method: str
    regime: str | None
    reference: str | None
    time: float | None
    ratio: float
    approximate: bool  # the ratio stands for a standardised difference
    e_value: float
    e_value_limit: float | None  # for the interval's limit that is nearer to no effect


def e_value(ratio: float) -> float:
    """VanderWeele and Ding (Annals of Internal Medicine 2017)."""
    away = max(ratio, 1 / ratio)
    return away + sqrt(away * (away - 1))


def e_values(evidence: Evidence) -> Iterator[EValue]:
    analysis = evidence.part.analysis
    compared = [row for row in analysis.rows if row.reference]
    approximate = evidence.timeline.outcome.kind != "binary"
    for row in compared:
        if row.measure != ("difference" if approximate else "ratio") or row.estimate is None:
            continue
        numbers = [x for x in (row.estimate, row.lower, row.upper) if x is not None]
        if approximate:
            horizon = next(
                node for node in evidence.timeline.outcome.nodes if evidence.timeline.time_of(node) == row.time
            )
            y = analysis.context.observed(horizon).astype(float)
            y, mass = np.nan_to_num(y), evidence.mass[: len(y)] * np.isfinite(y)  # some may not have entered yet
            if not mass.any() or not (sd := sqrt(np.average((y - np.average(y, weights=mass)) ** 2, weights=mass))):
                continue
            numbers = [exp(np.clip(0.91 * x / sd, -50, 50)) for x in numbers]
        ratio, *limits = numbers
        limit = e_value(min(max(1, limits[0]), limits[1])) if len(limits) == 2 else None
        yield EValue(row.method, row.regime, row.reference, row.time, ratio, approximate, e_value(ratio), limit)

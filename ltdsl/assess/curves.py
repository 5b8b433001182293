"""An event's risk from time zero, for a figure. It adds times to those that are reported, and changes none of them."""

from collections.abc import Iterator
from typing import NamedTuple

from ltdsl.assess.arms import closing, of_regime
from ltdsl.assess.evidence import Evidence
from ltdsl.assess.groups import head_count
from ltdsl.engine.analysis import Request, analyse
from ltdsl.engine.inference.rows import Row, label_of
from ltdsl.imputation.tables import pool

_MOST_TIMES = 24


class CurvePoint(NamedTuple):
    method: str
    measure: str
    regime: str
    reference: str | None
    time: float | None  # null at time zero
    estimate: float | None
    se: float | None
    lower: float | None
    upper: float | None
    at_risk: int | None  # in the regime's arm, when this time closes
    fewest: int | None


def curves(evidence: Evidence) -> Iterator[CurvePoint]:
    analysis, timeline, settings = evidence.part.analysis, evidence.timeline, evidence.program.settings
    contrasts, nodes = analysis.request.contrasts, timeline.outcome.nodes
    if not (contrasts and timeline.outcome.role == "event" and timeline.outcome.repeated):
        return
    method = min(settings.methods, key=lambda method: {"ipw": 1, "gcomp": 2}.get(method, 0))
    stride = -(-(nodes.index(max(asked.horizons[-1] for asked in contrasts)) + 1) // _MOST_TIMES)
    wider = [
        asked._replace(horizons=tuple(sorted({*asked.horizons, *(n for n in nodes[stride - 1 :: stride] if n < last)})))
        for asked in contrasts
        for last in asked.horizons[-1:]
    ]
    rows: dict[Row, Row] = {}
    if wider != list(contrasts):
        # Another learner would be fitted anew for every time. The weights are there already.
        is_quick = all(fit.learner.kind in ("glm", "mean") for fit in evidence.program.regressions)
        method = method if is_quick and settings.targeting != "covariate" else "ipw"
        fitted = (analysis if method == "gcomp" else evidence.analysis).probabilities
        analysis = analyse(evidence.context(methods=(method,), measures=()), Request(wider), fitted)
        if pooled := evidence.part.pooled:
            analysis = pool(analysis, pooled.imputations, None)[0]
        rows = {label_of(row): row for row in analysis.rows}
    rows |= {label_of(row): row for row in evidence.part.analysis.rows if row.method == method}

    at_risk, fewest = dict[tuple[str | None, float | None], int](), dict[tuple[str | None, float | None], int]()
    for regime, by_horizon in analysis.support.items():
        arm = of_regime(evidence, regime)
        entered = head_count(evidence.heads, arm.members)
        yield CurvePoint(method, "mean", regime.name, None, None, 0.0, None, 0.0, 0.0, entered, None)
        for horizon, support in by_horizon.items():
            key, events = (regime.name, timeline.time_of(horizon)), support.events or 0
            at_risk[key] = head_count(evidence.heads, arm.members & (arm.exit > closing(timeline, horizon)))
            fewest[key] = min((size for size in (events, support.followers - events) if size), default=0)
    for row in rows.values():
        if row.measure in ("mean", "difference", "ratio") and row.regime:
            few = min(fewest[name, row.time] for name in (row.regime, row.reference) if name)
            keys = method, row.measure, row.regime, row.reference, row.time
            people = None if row.reference else at_risk[row.regime, row.time]
            yield CurvePoint(*keys, row.estimate, row.se, row.lower, row.upper, people, few)

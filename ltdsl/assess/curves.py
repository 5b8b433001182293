"""An event's risk from time zero, for a figure. It adds times to those that are reported, and changes none of them."""

from collections.abc import Iterator
from typing import NamedTuple

from ltdsl.assess.arms import Entries, of_regime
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
        method = method if is_quick else "ipw"
        fitted = (analysis if method == "gcomp" else evidence.analysis).probabilities
        analysis = analyse(evidence.context(methods=(method,), measures=()), Request(wider), fitted)
        if pooled := evidence.part.pooled:
            analysis = pool(analysis, pooled.imputations, None)[0]
        rows = {label_of(row): row for row in analysis.rows}
    rows |= {label_of(row): row for row in evidence.part.analysis.rows if row.method == method}

    entries, sizes = Entries.of(evidence.cohort), dict[tuple[str | None, float | None], tuple[int, int | None]]()
    for regime, by_horizon in analysis.support.items():
        arm = of_regime(evidence, entries, regime)
        entered = head_count(entries.heads, arm.members), entries.fewest(arm.members)
        yield CurvePoint(method, "mean", regime.name, None, None, 0.0, None, 0.0, 0.0, *entered)
        for horizon, support in by_horizon.items():
            remain, events = arm.members & (arm.exit > entries.closing(horizon)), support.events or 0
            fewest = min(filter(None, (events, support.followers - events, entries.people(remain))), default=None)
            sizes[regime.name, timeline.time_of(horizon)] = head_count(entries.heads, remain), fewest
    for row in rows.values():
        if row.measure in ("mean", "difference", "ratio") and row.regime:
            few = min(
                filter(None, (sizes[name, row.time][1] for name in (row.regime, row.reference) if name)), default=None
            )
            keys = method, row.measure, row.regime, row.reference, row.time
            people = None if row.reference else sizes[row.regime, row.time][0]
            yield CurvePoint(*keys, row.estimate, row.se, row.lower, row.upper, people, few)

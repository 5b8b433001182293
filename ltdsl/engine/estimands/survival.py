"""More about an event than its risk: the restricted mean, the rate, the hazard ratio, and a competing event's risk."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple, Protocol

import numpy as np

from ltdsl.compiler.program import Contrast
from ltdsl.compiler.timeline import Variable
from ltdsl.engine.context import Context
from ltdsl.engine.estimands.contrasts import Answer, compare, levelled, pairs_at
from ltdsl.engine.estimands.rates import rate_rows
from ltdsl.engine.estimators.backward import estimate_means
from ltdsl.engine.findings import Fitted, Log, Note
from ltdsl.engine.inference.estimate import Estimate, Estimates
from ltdsl.engine.inference.rows import Row
from ltdsl.engine.nuisance.batches import Batch, batches_of, support_notes, support_of, weights_of


class Events(Protocol):
    """The same regimes, weights and regressions' terms serve each competing event."""

    def batches(self, outcome: Variable) -> list[Batch]: ...

    def means(self, outcome: Variable, method: str) -> tuple[Estimates, Log]: ...


class OtherEvents(NamedTuple):
    context: Context
    own: Sequence[Batch]  # of the study's outcome

    def batches(self, outcome: Variable) -> list[Batch]:
        first = self.own[0]
        return batches_of(self.context, weights_of(self.own), outcome, first.horizons, first.probabilities)

    def means(self, outcome: Variable, method: str) -> tuple[Estimates, Log]:
        return estimate_means(self.context, self.batches(outcome), method)


def survival_rows(
    context: Context,
    contrasts: Sequence[Contrast],
    batches: Sequence[Batch],
    risks: Mapping[str, Estimates],
    events: Events,
) -> Answer:
    """From each method's risks of the outcome. All but a competing risk need them at every earlier time too."""
    timeline, wanted, answer = context.program.timeline, context.settings.measures, Answer({}, {}, [])
    horizons, regimes = batches[0].horizons, range(len(support_of(batches)))
    competing = {event: events.batches(event) for event in {node.variable: 0 for node in timeline.where("competing")}}
    for event, own in competing.items() if "competing_risk" in wanted else ():
        notes = [note for note in support_notes(context, own) if note.diagnostic.code == "no-interval"]
        answer.findings.extend(_about(event, [note for note in notes if pairs_at(contrasts, note.nodes[0])]))

    def add(label: Row, own: Sequence[Batch], curves: Sequence[Sequence[Estimate]], tops: Sequence[float]) -> None:
        for h, (horizon, top) in enumerate(zip(horizons, tops, strict=True)):
            support = {regime: by_horizon[horizon] for regime, by_horizon in support_of(own).items()}
            estimates, pairs = (
                dict(zip(support, (curve[h] for curve in curves), strict=True)),
                pairs_at(contrasts, horizon),
            )
            row = label._replace(time=timeline.time_of(horizon))
            answer.rows.update(compare(context.program, row, estimates, pairs, support, top))

    for method, outcome in risks.items():
        others = {}
        for event, own in competing.items():
            means, findings = events.means(event, method)
            others[event], notes = levelled(
                context, own, method, means, None if context.settings.needs_whole_curve else contrasts
            )
            answer.findings.extend(_about(event, [*findings, *notes]))
        if context.settings.needs_whole_curve:
            outcome, notes = levelled(context, batches, method, outcome, None)
            answer.findings.extend(notes)
            any_event = _added([outcome, *others.values()])
        if {"rate", "hazard_ratio"} & set(wanted):
            own_risk = _added([outcome]) if others else any_event
            answer.rows.update(rate_rows(context.program, contrasts, batches, method, own_risk, any_event))
        if "restricted_mean" in wanted:  # Σ (1 − risk) × the period's length, over the periods up to each horizon
            lengths = timeline.period_lengths[: len(horizons)]
            areas = [list(accumulate((1 - any_event[h, r]) * span for h, span in enumerate(lengths))) for r in regimes]
            add(Row(method, "restricted_mean"), batches, areas, list(accumulate(lengths)))
        for event, means in others.items() if "competing_risk" in wanted else ():
            curves = [[means[h, r] for h in range(len(horizons))] for r in regimes]
            add(Row(method, "competing_risk", term=event.name), competing[event], curves, [1.0] * len(horizons))
    return answer


def _about(event: Variable, findings: Log) -> Iterator[Note | Fitted]:
    for found in findings:
        if isinstance(found, Fitted):
            yield found._replace(fit=replace(found.fit, variable=event))
        else:
            message = f"{found.diagnostic.message} (for the risk of `{event.name}`)"
            yield found._replace(diagnostic=found.diagnostic._replace(message=message))


def _added(risks: Sequence[Estimates]) -> Estimates:
    """The risk of any of the events. A time without events adds nothing to its variance, and takes no interval away."""
    curves = [own.influence for own in risks if own.influence is not None]
    df = np.fmin.reduce([own.df for own in risks])
    df = np.where(np.isnan(df), np.fmin.accumulate(df[::-1])[::-1], df)
    values = np.sum([own.values for own in risks], axis=0).clip(max=1)
    return replace(risks[0], values=values, influence=sum(curves[1:], curves[0]) if curves else None, df=df)

"""More about an event than its risk: the restricted mean survival time, and a competing event's own risk."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ltdsl.compiler.program import Contrast
from ltdsl.compiler.timeline import Node, Variable
from ltdsl.engine.analysis import Analysis, prepare
from ltdsl.engine.estimands.means import estimate_means
from ltdsl.engine.inference.rows import Row, with_interval
from ltdsl.engine.inference.support import caution, cautious_contrast, support
from ltdsl.engine.inference.variance import Means, combine
from ltdsl.engine.outcomes import cumulative
from ltdsl.util.arrays import Floats


def survival_rows(asked: Analysis) -> Iterator[Row]:
    program, timeline = asked.context.program, asked.context.program.timeline
    wanted, analysis = program.settings.measures, asked
    horizons = tuple(node for node in timeline.outcome.nodes if node <= asked.horizons[-1])
    if "restricted_mean" in wanted and any(one.horizons != horizons for one in asked.contrasts):
        # The area needs the risk at every earlier time.
        whole = [one._replace(horizons=horizons) for one in asked.contrasts]
        analysis = prepare(asked.context.branch(shows_progress=True), whole, asked.probabilities)
    rivals = {
        rival: _with_outcome(analysis, rival) for rival in {node.variable: None for node in timeline.where("competing")}
    }

    for method in program.settings.methods:
        risks = {rival: estimate_means(own, method) for rival, own in rivals.items()}
        if "restricted_mean" in wanted:
            means = analysis.means.get(method) or estimate_means(analysis, method)
            yield from _restricted_means(analysis, asked.contrasts, method, _added([means, *risks.values()]))
        for rival, means in risks.items() if "competing_risk" in wanted else ():
            blank, each_alone = Row(method, "competing_risk", term=rival.name), np.eye(len(analysis.horizons))
            yield from _combined(rivals[rival], asked.contrasts, blank, means, each_alone, np.zeros(len(each_alone)))
    for rival, own in rivals.items():
        own.context.notes.confine("no-followers", ())  # the outcome has the same followers, and has said so
        own.context.notes.confine("no-interval", asked.horizons if "competing_risk" in wanted else ())
        asked.context.notes.extend(own.context.notes, f" (for the risk of `{rival.name}`)")


def _with_outcome(analysis: Analysis, rival: Variable) -> Analysis:
    """The same regimes, weights and regressions' terms, for a competing event."""
    context = analysis.context.branch(shows_progress=True)
    y = cumulative(context, rival, analysis.horizons)
    behind = {
        regime: support(context, regime, weights, analysis.horizons, y) for regime, weights in analysis.weights.items()
    }
    batches = [batch._replace(outcomes=y) for batch in analysis.batches]
    return replace(analysis, context=context, batches=batches, support=behind, means={})


def _added(risks: Sequence[Means]) -> Means:
    """The risk of any of the events. A time without events adds nothing to its variance, and takes no interval away."""
    curves = [means.influence for means in risks if means.influence is not None]
    freedom = np.fmin.reduce([means.freedom for means in risks])
    first_seen = np.fmin.accumulate(freedom[::-1])[::-1]
    freedom = np.where(np.isnan(freedom), first_seen, freedom)
    values = np.sum([means.values for means in risks], axis=0).clip(max=1)
    return Means(values, np.sum(curves, axis=0) if curves else None, freedom, risks[0].ceiling)


def _restricted_means(analysis: Analysis, asked: Sequence[Contrast], method: str, risks: Means) -> Iterator[Row]:
    """Σ (1 − risk) × the period's length, over the periods up to each horizon."""
    lengths = _period_lengths(analysis)[: len(analysis.horizons)]
    spans = np.tril(np.tile(lengths, (len(lengths), 1)))
    yield from _combined(analysis, asked, Row(method, "restricted_mean"), risks, -spans, spans.sum(axis=1))


def _period_lengths(analysis: Analysis) -> Floats:
    """A period opens at its time, and lasts until the next. The last is as long as the one before it."""
    timeline = analysis.context.program.timeline
    gaps = np.diff(timeline.times)
    return np.append(gaps, gaps[-1] if len(gaps) else 1.0)[[node.index for node in timeline.outcome.nodes]]


def _combined(
    analysis: Analysis, asked: Sequence[Contrast], blank: Row, means: Means, slopes: Floats, constants: Floats
) -> Iterator[Row]:
    """At each horizon h, `constants[h] + slopes[h] · risks` under each regime, and its differences."""
    context, timeline = analysis.context, analysis.context.program.timeline
    is_robust = context.program.settings.variance == "robust"
    for h, horizon in enumerate(analysis.horizons):
        pairs = _pairs(analysis, asked, horizon)
        if not pairs:
            continue
        signs = np.zeros((len(pairs), len(analysis.regimes)))
        for into, pair in zip(signs, pairs, strict=True):
            into[list(pair)] = [1, -1][: len(pair)]
        weights = slopes[h][None, :, None] * signs[:, None]  # (rows, horizons, regimes)
        spread = combine(means, weights, context.sample)
        top = constants[h] or 1.0
        for k, pair in enumerate(pairs):
            estimate = constants[h] * signs[k].sum() + (weights[k] * means.values)[weights[k] != 0].sum()
            regimes = [analysis.regimes[r] for r in pair]
            row = blank._replace(regime=regimes[0].name, time=timeline.time_of(horizon))
            behind = [analysis.support[regime][h] for regime in regimes]
            parts = [spread.variance[pairs.index((r,))] for r in pair]
            # Without an event by then, there is nothing to measure the uncertainty by.
            variance = spread.variance[k] if sum(parts) > 1e-24 else np.nan
            if len(pair) == 2:
                row = row._replace(measure=f"{blank.measure}_difference", reference=regimes[1].name)
                estimate, variance = cautious_contrast(estimate, variance, parts, behind, is_robust)
            if blank.method != "gcomp":
                row = row._replace(caution=caution(behind))
            bounds = (-top if len(pair) == 2 else 0.0, top)
            yield with_interval(row, estimate, variance, context.program.settings.level, bounds, spread.freedom[k])


def _pairs(analysis: Analysis, asked: Sequence[Contrast], horizon: Node) -> list[tuple[int, ...]]:
    """The regimes' numbers: each alone, then each with its reference."""
    both = [
        tuple(analysis.regimes.index(r) for r in (one.regime, one.reference) if r)
        for one in asked
        if horizon in one.horizons
    ]
    return list(dict.fromkeys([*((r,) for pair in both for r in pair), *both]))

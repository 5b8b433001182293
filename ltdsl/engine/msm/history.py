"""A weighted model of the observed treatment history (Robins, Hernán and Brumback, Epidemiology 2000)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ltdsl.arrays import Flags, Floats, Numbers
from ltdsl.compiler.program import Msm
from ltdsl.compiler.timeline import Node, Variable
from ltdsl.diagnostics import Diagnostic
from ltdsl.engine.context import Context
from ltdsl.engine.denominators import Probabilities, levels, of_observed
from ltdsl.engine.msm.scope import weighted_nodes
from ltdsl.engine.msm.working import Working, block, by_person, fit_working, link_of
from ltdsl.engine.outcomes import outcomes
from ltdsl.engine.robust import most_freedom, units_of
from ltdsl.engine.support import MUCH_TRUNCATED
from ltdsl.engine.weights import cap_of


class HistoryWeights(NamedTuple):
    """Everyone's weight just before each of some nodes: 0 once censored, and as it last was after an event."""

    before: dict[Node, Floats]  # (people,), without the sampling weight
    truncated: float  # the share of the weights
    truncated_weight: float  # and of their sum


def history_weights(
    context: Context, msm: Msm, denominators: Probabilities, numerators: Probabilities, ends: Sequence[Node]
) -> HistoryWeights:
    """The product, over the weighted nodes so far, of the numerator's probability over the denominator's."""
    program, sample, followed = context.program, context.sample, context.sample.followed
    weight = np.ones(sample.rows) if sample.fit_weights is None else np.sign(sample.fit_weights)
    before, typical, usual = {}, {}, 1.0
    for node in sorted({*weighted_nodes(program, msm), *ends}):
        if node in ends:
            before[node], typical[node] = weight.copy(), usual
        elif at_risk := followed[node.position]:
            weight[:at_risk] /= np.maximum(of_observed(context, node, denominators), 1e-300)
            if node in numerators:
                weight[:at_risk] *= of_observed(context, node, numerators)
            elif node.role == "decide":
                usual *= len(levels(context, node.variable))
            if node.role == "censor":
                weight[followed[node.position + 1] : at_risk] = 0

    # One percentile serves all the times. The default bound grows with each decision, as unstabilised weights do.
    horizons = [node for node in ends if node.variable is program.timeline.outcome]
    people = [np.flatnonzero(before[node][: followed[node.position] if msm.hazard else None]) for node in horizons]
    stacked, who = (
        np.concatenate([before[n][rows] for n, rows in zip(horizons, people, strict=True)]),
        np.concatenate(people),
    )
    cap = cap_of(context, stacked, who)
    caps = {node: cap * (typical[node] if program.settings.truncate is None else 1) for node in ends}
    above: Flags = stacked > np.repeat([caps[node] for node in horizons], list(map(len, people)))
    for node, weights in before.items():
        np.minimum(weights, caps[node], out=weights)
    capped = np.concatenate([before[node][rows] for node, rows in zip(horizons, people, strict=True)])
    counts = np.ones(len(who)) if sample.frequency is None else sample.frequency[who]
    if not above.any():
        return HistoryWeights(before, 0.0, 0.0)
    found = HistoryWeights(before, counts @ above / counts.sum(), float((counts * capped) @ above / (counts @ capped)))
    if found.truncated_weight >= MUCH_TRUNCATED:
        message = (
            f"truncated weights hold {found.truncated_weight:.0%} of the MSM's weight, which leaves confounding in it"
        )
        hint = "stabilise them with `numerator` lines, or raise the bound with `set truncate`"
        context.notes.add(Diagnostic("msm-weights", message, msm.statement.span, hint, "warning"))
    return found


class HistoryFit(NamedTuple):
    model: Working
    influence: Floats  # (kept, people)
    freedom: Floats  # (kept,)


def fit_history(context: Context, msm: Msm, weights: HistoryWeights, response: Variable) -> HistoryFit | None:
    """Of the outcome, or of a competing event's hazard on the same terms. None where nobody is left."""
    sample, followed = context.sample, context.sample.followed
    horizons = context.program.timeline.outcome.nodes
    nodes = [node for node in response.nodes if node <= horizons[-1]]  # follow-up ends with the last outcome
    if msm.hazard:
        sizes = [followed[node.position] for node in nodes]
        ys: list[Numbers] = [
            np.arange(size) >= followed[node.position + 1] for node, size in zip(nodes, sizes, strict=True)
        ]
    else:
        # Whoever had an event stays in; people are ordered by their exit, so they come among the censored.
        sizes = [int(np.flatnonzero(weights.before[node]).max(initial=-1)) + 1 for node in nodes]
        ys = [y[:size] for y, size in zip(outcomes(context, nodes), sizes, strict=True)]
    own = np.concatenate([weights.before[node][:size] for node, size in zip(nodes, sizes, strict=True)])
    if not own.any():
        return None

    def stacked(values: Floats | None) -> Floats | float:
        return 1.0 if values is None else np.concatenate([values[:size] for size in sizes])

    blocks = [
        block(msm, response, None, horizon, slice(0, size))
        for horizon, size in zip(horizons, sizes, strict=False)
        if size
    ]
    load, y = own * stacked(sample.fit_weights), np.concatenate(ys).astype(float)
    design = context.cohort.design(blocks, None if load.all() else np.flatnonzero(load))
    model = fit_working(design, y, load, link_of(context))

    # The sandwich, which takes the weights as known. A person's rows add up, and so do a cluster's people.
    pull = model.bread @ model.x * (own * stacked(sample.weight))  # of one person's residual on the coefficients
    residual, freedom = y - model.mean, np.full(len(model.kept), np.inf)
    if context.program.settings.variance == "robust":
        leverage = np.einsum("ki,ki->i", pull, model.x) * model.slope
        residual /= np.sqrt(1 - leverage.clip(max=0.9))
        reach = np.sqrt(by_person((model.uncentring @ pull) ** 2 * model.slope, sizes, sample.rows)) / (
            1 if sample.weight is None else sample.weight + 1e-300
        )
        freedom = np.array([max(units_of(one, sample).effective - 1, 1) for one in reach]).clip(
            max=most_freedom(sample)
        )
    return HistoryFit(model, sample.people * by_person(pull * residual, sizes, sample.rows), freedom)

"""The weights of the observed history: the product of the numerator's probabilities over the denominator's."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ltdsl.compiler.msms import numerators_of, weighted_at
from ltdsl.compiler.program import Msm
from ltdsl.compiler.timeline import Node
from ltdsl.diagnostics import Diagnostic
from ltdsl.engine.context import Context
from ltdsl.engine.findings import Log, Note
from ltdsl.engine.nuisance.batches import MUCH_TRUNCATED
from ltdsl.engine.nuisance.denominators import Probabilities, fit_denominators, of_observed
from ltdsl.engine.nuisance.weights import cap_of
from ltdsl.engine.sample import Sample
from ltdsl.util.arrays import Floats, Integers


class HistoryWeights(NamedTuple):
    """A weight is 0 once its person is censored, and stays as it was after their event."""

    msm: Msm
    numerators: Probabilities
    before: dict[Node, Floats]  # (people,), at each horizon and competing event; without the sampling weight
    caps: dict[Node, float]  # where those were truncated
    truncated_weight: float  # the share of all the weight that truncated weights hold

    @property
    def at_horizons(self) -> dict[Node, Floats]:
        return {node: weights for node, weights in self.before.items() if node.role != "competing"}

    def rows(self, sample: Sample, horizon: Node) -> Integers:
        """Who is in the model at a horizon: the uncensored, and in a model of the hazard only those at risk."""
        return np.flatnonzero(self.before[horizon][: sample.followed[horizon.position] if self.msm.hazard else None])


def running_products(
    context: Context, nodes: Sequence[Node], denominators: Probabilities, numerators: Probabilities
) -> Iterator[tuple[Node, Floats, Floats]]:
    """Everyone's weight before and after each node, not truncated. Only decisions and censoring change it."""
    sample, followed = context.sample, context.sample.followed
    after = np.sign(sample.mass)
    for node in nodes:
        before, after = after, after.copy()
        if node.role in ("decide", "censor") and (at_risk := followed[node.position]):
            after[:at_risk] /= np.maximum(of_observed(context, node, denominators), 1e-300)
            if node in numerators:
                after[:at_risk] *= of_observed(context, node, numerators)
            if node.role == "censor":
                after[sample.leaving(node)] = 0
        yield node, before, after


def history_weights(
    context: Context, msm: Msm, denominators: Probabilities, ends: Sequence[Node]
) -> tuple[HistoryWeights, Log]:
    """Just before each of `ends`. A competing event has the terms, and so the decisions, of its time's outcome."""
    program, sample = context.program, context.sample
    numerators, findings = _numerators(context, msm)
    at_time = {horizon.index: nodes for horizon, nodes in weighted_at(program, msm).items()}
    censoring = program.timeline.where("censor")
    order: dict[Node, None] = {}  # a decision joins the product at the first end that weights it
    for end in sorted(ends):
        order |= dict.fromkeys([*(node for node in (*at_time[end.index], *censoring) if node < end), end])
    products = running_products(context, list(order), denominators, numerators)
    before = {node: weight for node, _, weight in products if node in ends}

    whole = HistoryWeights(msm, numerators, before, dict.fromkeys(before, np.inf), 0)
    if program.settings.truncate is None:  # no outcome model would make up for the confounding that a bound leaves
        return whole, findings
    # One percentile serves all the times.
    people = {node: whole.rows(sample, node) for node in program.timeline.outcome.nodes}
    stacked = np.concatenate([before[node][rows] for node, rows in people.items()])
    who = np.concatenate(list(people.values()))
    caps = dict.fromkeys(before, cap_of(context, stacked, who))
    truncated = {node: np.minimum(weight, caps[node]) for node, weight in before.items()}

    capped = np.concatenate([truncated[node][rows] for node, rows in people.items()])
    load = capped * sample.mass[who]
    held = float(load @ above / load.sum()) if (above := stacked > capped).any() else 0.0
    if held >= MUCH_TRUNCATED:
        message = f"truncated weights hold {held:.0%} of the MSM's weight, which leaves confounding in it"
        hint = "stabilise them with `numerator` lines, or remove `set truncate`"
        findings.append(Note(Diagnostic("msm-weights", message, msm.statement.span, hint, "warning")))
    return HistoryWeights(msm, numerators, truncated, caps, held), findings


def _numerators(context: Context, msm: Msm) -> tuple[Probabilities, Log]:
    pools, removed = numerators_of(context.program, msm)
    numerators, findings = fit_denominators(context, pools, {fit.node for pool in pools for fit in pool})
    for fit, term in removed:
        message = f"the numerator for `{fit.node.name}` leaves out <names><when>: it takes its natural course"
        hint = "the MSM holds only earlier decisions, and the weights would keep the selection by this one"
        findings.append(Note(Diagnostic("msm-weights", message, fit.span, hint, "note"), [fit.node], [term]))
    # In a model of the risk, those who had an event stay in, and would outweigh survivors whose weights shrank.
    exits = [] if msm.hazard else context.program.timeline.where("event", "competing")
    for node in [node for node in numerators if node.role == "censor" and exits and node > exits[0]]:
        del numerators[node]
        message = f"the numerator for `{node.name}` is not used<when>, as it would bias a model of the risk"
        findings.append(Note(Diagnostic("msm-weights", message, msm.statement.span, severity="note"), [node]))
    return numerators, findings

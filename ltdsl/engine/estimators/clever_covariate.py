"""The TMLE of one step, which targets a difference with one clever covariate H (van der Laan and Rubin 2006)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ltdsl.compiler.interventions import Intervention, step_interventions
from ltdsl.compiler.program import Regime, Step
from ltdsl.compiler.timeline import Node
from ltdsl.compiler.values import ABSENT
from ltdsl.engine.context import Context
from ltdsl.engine.estimators.fluctuation import fluctuate_along
from ltdsl.engine.family import mean_and_variance
from ltdsl.engine.findings import Log, Response
from ltdsl.engine.inference.estimate import Estimate, Estimates
from ltdsl.engine.inference.robust import robust_clever_covariate
from ltdsl.engine.inference.variance import check_mean_zero
from ltdsl.engine.interface import Block
from ltdsl.engine.nuisance.batches import Batch, support_of, weights_of
from ltdsl.engine.nuisance.denominators import choosing, known_decisions, split
from ltdsl.engine.nuisance.fitting import Task, findings_of, fit_folds, predict_held_out
from ltdsl.learners.links import CERTAIN, Link, expit
from ltdsl.util.arrays import Floats, Numbers, indices


class Targeted(NamedTuple):
    estimate: Estimate  # on the outcome's scale
    epsilon: float
    before: Floats  # H (Y − Q), for those at the step's start
    after: Floats  # H (Y − Q*)
    findings: Log


def clever_covariate_tmle(
    context: Context, batches: Sequence[Batch], regime: Regime, reference: Regime | None, horizon: Node
) -> Targeted:
    """A regime's mean, or its difference from a reference. Both must have followers."""
    program, sample, family, link = context.program, context.sample, context.family, context.family.link
    signs = {regime: 1} | ({reference: -1} if reference else {})
    (step,) = (step for step in program.steps[regime] if step.start < horizon.position)
    at_start, uncensored = slice(0, sample.followed[step.start]), slice(0, sample.followed[step.end])
    under = {r: step_interventions(program, r)[step] for r in signs}
    followers = {r: weights_of(batches)[r][step] for r in signs}
    y, findings = context.outcomes(program.timeline.outcome, [horizon])[0].astype(float), Log()

    # For everyone, as if they followed each regime: the weight that each regime would give them there, and so H.
    w: dict[Regime, dict[Regime, Floats]] = {}
    for r in signs:
        w[r], found = _weights_under(context, r, step, under[r], {other: followers[other].cap for other in signs})
        findings += found
    clever = {r: np.sum([sign * w[r][other] for other, sign in signs.items()], axis=0) for r in signs}

    initial: dict[Regime, Floats] = {}
    apart = context.settings.fit_on == "followers"
    for r in signs:
        rows = followers[r].people if apart else uncensored
        task = Task([Block(step.regression, at_start)], y[None, at_start], link, rows, [Response("tmle", r.name)])
        regressions = fit_folds(context, task)
        initial[r] = predict_held_out(context, regressions, under[r])[0]
        findings += findings_of(regressions)
        # Where two regimes agree H may be 0, and no ε could undo a difference between their two fits. So one serves.
        if apart and r is not regime and (agreed := w[regime][r] > 0).any():
            initial[regime][agreed] = predict_held_out(context, regressions, under[regime])[0][agreed]
    if link is Link.LOGIT:
        initial = {r: eta.clip(-CERTAIN, CERTAIN) for r, eta in initial.items()}

    h, offset = np.zeros((2, at_start.stop))  # as observed; H is 0 for those who follow neither
    for r, (people, *_) in followers.items():
        h[people], offset[people] = clever[r][people], initial[r][people]
    mass, epsilon = sample.mass[at_start], 0.0
    if (mass * h).any():  # ε is the shift of one more row, whose H is 1
        epsilon = fluctuate_along(link, offset, y[at_start], mass, np.append(h, 1)[None], indices(at_start))[-1]

    plug_in = sum(signs.values()) * y  # whoever had an event before the step keeps it under every regime
    plug_in[at_start] = sum(sign * link.inverse(initial[r] + epsilon * clever[r]) for r, sign in signs.items())
    psi, residual = sample.mean(plug_in[None]), y[at_start] - link.inverse(offset + epsilon * h)
    plug_in -= psi
    influence = sample.weighted(plug_in + np.pad(h * residual, (0, sample.rows - len(h))))
    check_mean_zero(influence, sample, y)

    def normaliser(at: float) -> float:
        """The estimate's slope in ε, over the slope of the equation that ε solves."""
        rise = sum(s * clever[r] * mean_and_variance(link, initial[r] + at * clever[r])[1] for r, s in signs.items())
        slope = mean_and_variance(link, offset + at * h)[1] @ (mass * h * h)
        return float(abs(rise @ mass / slope)) if slope else 0.0

    supports, df = [support_of(batches)[r][horizon] for r in signs], np.inf
    if context.settings.variance == "robust" and h.any() and regressions[0]:
        slopes = normaliser(0), normaliser(epsilon)
        df = robust_clever_covariate(context, influence, plug_in, h, residual, offset, slopes, regressions[0], supports)
    df = df if all(support.has_interval for support in supports) else np.nan
    value = family.low * sum(signs.values()) + family.width * psi
    estimate = Estimates(value, family.width * influence[None], np.array([df]), sample)[0]
    return Targeted(estimate, epsilon, h * (y[at_start] - link.inverse(offset)), h * residual, findings)


def _decision(context: Context, regime: Regime, node: Node, intervention: Intervention, rows: slice) -> Numbers:
    if node not in regime.rules:
        return np.zeros(rows.stop) if node.role == "censor" else context.observed(node)[rows]
    rule = regime.rules[node]
    return context.cohort.numbers(rule._replace(value=intervention.of(rule.value)), rows, f"the regime `{regime.name}`")


def _weights_under(
    context: Context, regime: Regime, step: Step, intervention: Intervention, caps: dict[Regime, float]
) -> tuple[dict[Regime, Floats], Log]:
    """Each regime's `follower / G` for everyone at the step's start, had they taken this one's decisions."""
    everyone = slice(0, context.sample.followed[step.start])
    follows, g = ({other: np.ones(everyone.stop) for other in caps} for _ in range(2))
    findings: Log = []
    for node in step.nodes:
        if setting := [other for other in caps if other.is_fixed(node)]:
            taken = _decision(context, regime, node, intervention, everyone)
            chance, found = _probability(context, node, intervention, taken)
            findings += found
            for other in setting:
                follows[other] *= _decision(context, other, node, intervention, everyone) == taken
                g[other] *= chance
    w = {other: follows[other] * np.minimum(1 / np.maximum(g[other], 1e-300), cap) for other, cap in caps.items()}
    return w, findings


def _probability(context: Context, node: Node, intervention: Intervention, taken: Numbers) -> tuple[Floats, Log]:
    """For everyone at the step's start: that of these values at the node, given their history as intervened on."""
    everyone = slice(0, len(taken))
    model = next(fit for pool in context.program.denominators for fit in pool if fit.node == node)
    by = [named for named in model.by if named.value is not ABSENT]
    strata = split(context, by, [named.value for named in by], Block(model, choosing(context, model)))
    y = np.zeros((1, everyone.stop))
    y[0, : context.sample.followed[node.position]] = context.observed(node)

    g, findings, values = np.full(everyone.stop, np.nan), Log(), [intervention.of(named.value) for named in by]
    for stratum, rows in split(context, by, values, Block(model, everyone)).items():
        task = Task([Block(model, everyone)], y, Link.LOGIT, strata.get(stratum, slice(0, 0)), stratum=stratum)
        if any(regressions := fit_folds(context, task)):
            g[rows] = expit(predict_held_out(context, regressions, intervention)[0][indices(rows)])
            findings += findings_of(regressions)
    for certainty in model.known:
        condition, decision = (
            named._replace(value=intervention.of(named.value)) for named in (certainty.condition, certainty.decision)
        )
        people, certain = known_decisions(context, condition, decision, everyone)
        g[people] = certain
    # Nobody was seen in a stratum without a fit, so its probability is 0.
    return np.nan_to_num(np.where(taken == 1, g, 1 - g)), findings

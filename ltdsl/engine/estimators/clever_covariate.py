"""The textbook TMLE of one step, which targets a difference with one clever covariate."""

from collections.abc import Callable

import numpy as np

from ltdsl.compiler.interventions import Intervention, step_interventions
from ltdsl.compiler.program import Fit, Regime, Step
from ltdsl.compiler.timeline import Node
from ltdsl.compiler.values import ABSENT
from ltdsl.engine.context import Context, Response
from ltdsl.engine.inference.robust import Leaning, Moments, head_counts, load_sums, most_freedom, steady
from ltdsl.engine.inference.variance import check_mean_zero, pooled_freedom
from ltdsl.engine.interface import Block
from ltdsl.engine.noise import noise_of, noise_sums, witnesses
from ltdsl.engine.nuisance.denominators import choosing, known_decisions, observed, split
from ltdsl.engine.nuisance.fitting import Task, fit_folds, predict_held_out
from ltdsl.engine.nuisance.weights import Weights
from ltdsl.engine.outcomes import outcomes, scale_of
from ltdsl.engine.step_watcher import MOST_TILT, kept_by, mean_and_variance
from ltdsl.learners.links import CERTAIN, Link, expit
from ltdsl.util.arrays import Floats, Numbers, indices


def clever_covariate_tmle(
    context: Context,
    weights: dict[Regime, Weights],
    signs: dict[Regime, int],
    horizon: Node,
    leanings: list[Leaning],
    watcher: Callable[[float, Floats, Floats], None] | None = None,
) -> tuple[float, Floats, float]:
    """The estimate of Σ sign × mean, its influence curve, and the degrees of freedom of its variance.

    A watcher is given ε, and H (Y − Q) before and after it.
    """
    program, sample = context.program, context.sample
    link = scale_of(program.timeline.outcome).link
    (step,) = (step for step in program.steps[next(iter(signs))] if step.start < horizon.position)
    at_start, uncensored = slice(0, sample.followed[step.start]), slice(0, sample.followed[step.end])
    interventions = {regime: step_interventions(program, regime)[step] for regime in signs}
    y = outcomes(context, [horizon])[0].astype(float)

    # For everyone, as if they followed each regime: the weight that each regime would give them there, and so H.
    caps = {regime: weights[regime][step].cap for regime in signs}
    inverse = {
        regime: _weights_under(context, regime, step, intervention, caps)
        for regime, intervention in interventions.items()
    }
    clever = {r: np.sum([sign * inverse[r][other] for other, sign in signs.items()], axis=0) for r in signs}

    initial: dict[Regime, Floats] = {}
    followers_only = program.settings.fit_on == "followers"
    for regime, intervention in interventions.items():
        rows = weights[regime][step].people if followers_only else uncensored
        task = Task([Block(step.regression, at_start)], y[None, at_start], link, rows, [Response("tmle", regime.name)])
        regressions = fit_folds(context, task)
        # Where two regimes agree H may be 0, and no ε could undo a difference between their two fits. So one serves.
        for earlier in initial if followers_only else ():
            if (agreed := inverse[earlier][regime] > 0).any():
                shared = predict_held_out(context.branch(shows_progress=False), regressions, interventions[earlier])[0]
                initial[earlier][agreed] = shared[agreed]
        initial[regime] = predict_held_out(context, regressions, intervention)[0]
    if link is Link.LOGIT:
        initial = {regime: eta.clip(-CERTAIN, CERTAIN) for regime, eta in initial.items()}

    h, offset = np.zeros((2, at_start.stop))  # as observed; H is 0 for those who follow neither
    for regime in signs:
        people = weights[regime][step].people
        h[people], offset[people] = clever[regime][people], initial[regime][people]
    epsilon = _slope(
        link, h, offset, y[at_start], np.ones(sample.rows) if sample.fit_weights is None else sample.fit_weights
    )

    influence = sum(signs.values()) * y  # whoever had an event before the step keeps it under every regime
    influence[at_start] = sum(sign * link.inverse(initial[r] + epsilon * clever[r]) for r, sign in signs.items())
    estimate = float(sample.mean(influence))
    regression = regressions[0]
    assert regression  # the caller has seen followers
    plug_in = influence - estimate
    residual = y[at_start] - link.inverse(offset + epsilon * h)
    if watcher:
        watcher(epsilon, h * (y[at_start] - link.inverse(offset)), h * residual)
    weight = np.ones(sample.rows) if sample.weight is None else sample.weight
    influence = weight * (plug_in + np.pad(h * residual, (0, sample.rows - len(h))))
    check_mean_zero(influence, sample)
    if program.settings.variance != "robust" or not len(people := np.flatnonzero(h)):
        return estimate, influence, np.inf

    counts, v = head_counts(sample, people), mean_and_variance(link, offset[None, people])[1]
    load, everyone = weight[people] * h[people], weight[at_start] * head_counts(sample, indices(at_start))

    def normaliser(at: float) -> float:
        """The estimate's slope in ε, over the slope of the equation that ε solves."""
        rise = sum(s * clever[r] * mean_and_variance(link, initial[r] + at * clever[r])[1] for r, s in signs.items())
        slope = mean_and_variance(link, (offset + at * h)[people])[1] @ (counts * load * h[people])
        return float(abs(rise @ everyone / slope)) if slope else 0.0

    # A heavy follower's v changes much along ε, so take the larger end, unless predictions there are nearly certain.
    factor = np.array([max(normaliser(0), min(normaliser(epsilon), MOST_TILT * normaliser(0)))])
    moments = Moments(1)
    is_risk = program.timeline.outcome.kind == "binary"
    noise = noise_of(noise_sums(residual[None, people], v, witnesses(counts, load)), None, is_risk)
    moments.add(
        slice(None), load_sums(load, load * h[people], v, counts), noise, counts.sum(), kept_by(context, regression)
    )
    moments.scale(slice(None), factor)
    influence[people] += (factor - 1) * load * residual[people]
    freedom = steady(influence[None], plug_in[None], moments, [_pooled(leanings)], sample, borrows=is_risk).item()
    return estimate, influence, min(freedom, most_freedom(sample))


def _pooled(leanings: list[Leaning]) -> Leaning:
    """The regime that rests on fewer units shrinks most; the two pool their degrees of freedom."""
    fewest = min(leanings, key=lambda one: one.units.effective)
    sizes = [one.units.effective for one in leanings]
    pooled = pooled_freedom([1 / size for size in sizes], [max(size - 1, 1) for size in sizes], np.inf)
    return fewest._replace(units=fewest.units._replace(effective=pooled + 1))


def _decision(context: Context, regime: Regime, node: Node, intervention: Intervention, rows: slice) -> Numbers:
    if node not in regime.rules:
        return np.zeros(rows.stop) if node.role == "censor" else observed(context, node)[rows]
    rule = regime.rules[node]
    return context.cohort.numbers(rule._replace(value=intervention.of(rule.value)), rows, f"the regime `{regime.name}`")


def _weights_under(
    context: Context, regime: Regime, step: Step, intervention: Intervention, caps: dict[Regime, float]
) -> dict[Regime, Floats]:
    """Each regime's `follower / G` for everyone at the step's start, had they taken this one's decisions."""
    everyone = slice(0, context.sample.followed[step.start])
    follows, g = ({other: np.ones(everyone.stop) for other in caps} for _ in range(2))
    for node in step.nodes:
        if setting := [other for other in caps if other.is_fixed(node)]:
            taken = _decision(context, regime, node, intervention, everyone)
            chance = _probability(context, node, intervention, taken)
            for other in setting:
                follows[other] *= _decision(context, other, node, intervention, everyone) == taken
                g[other] *= chance
    return {other: follows[other] * np.minimum(1 / np.maximum(g[other], 1e-300), cap) for other, cap in caps.items()}


def _probability(context: Context, node: Node, intervention: Intervention, taken: Numbers) -> Floats:
    """For everyone at the step's start: that of these values at the node, given their history in the intervention."""
    everyone = slice(0, len(taken))
    model: Fit = next(one for pool in context.program.denominators for one in pool if one.node == node)
    by = [named for named in model.by if named.value is not ABSENT]
    strata = split(context, by, [named.value for named in by], Block(model, choosing(context, model)))
    y = np.zeros((1, everyone.stop))
    y[0, : context.sample.followed[node.position]] = observed(context, node)

    one = np.full(everyone.stop, np.nan)
    for stratum, rows in split(
        context, by, [intervention.of(named.value) for named in by], Block(model, everyone)
    ).items():
        task = Task([Block(model, everyone)], y, Link.LOGIT, strata.get(stratum, slice(0, 0)), stratum=stratum)
        if any(regressions := fit_folds(context, task)):
            one[rows] = expit(predict_held_out(context, regressions, intervention)[0][indices(rows)])
    for certainty in model.known:
        condition, decision = (
            named._replace(value=intervention.of(named.value)) for named in (certainty.condition, certainty.decision)
        )
        people, certain = known_decisions(context, condition, decision, everyone)
        one[people] = certain
    # Nobody was seen in a stratum without a fit, so its probability is 0.
    return np.nan_to_num(np.where(taken == 1, one, 1 - one))


def _slope(link: Link, h: Floats, offset: Floats, y: Floats, weights: Floats) -> float:
    """The ε with Σ w H (Y − Q*) = 0, where link(Q*) = offset + ε H."""
    weighted = weights[: len(h)] * h
    if not weighted.any():
        return 0.0
    if link is Link.IDENTITY:
        return float(weighted @ (y - offset) / (weighted @ h))
    from scipy.optimize import brentq

    def score(epsilon: float) -> float:
        return float(weighted @ (y - expit(offset + epsilon * h)))

    limit = 4 * CERTAIN
    if score(limit) >= 0 or score(-limit) <= 0:
        return limit if score(limit) >= 0 else -limit
    return brentq(score, -limit, limit, xtol=1e-15)

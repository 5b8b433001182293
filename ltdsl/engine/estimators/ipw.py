"""Inverse probability weighting. Its variance takes the weights W as known."""

from dataclasses import replace

import numpy as np

from ltdsl.compiler.interventions import step_interventions
from ltdsl.compiler.program import Move, Regime, Step
from ltdsl.engine.context import Context
from ltdsl.engine.inference.dispersion import sums_of
from ltdsl.engine.inference.estimate import Estimates
from ltdsl.engine.inference.influence import Update
from ltdsl.engine.inference.robust import influence_curve, robust_one_step
from ltdsl.engine.inference.variance import check_mean_zero
from ltdsl.engine.interface import Block
from ltdsl.engine.nuisance.batches import Batch
from ltdsl.engine.nuisance.denominators import Probabilities, choosing, strata
from ltdsl.engine.nuisance.population import chance_of_membership, is_estimated
from ltdsl.engine.nuisance.regressions import Prediction
from ltdsl.engine.nuisance.weights import at_horizons, step_ratio
from ltdsl.engine.sample import Population
from ltdsl.util.arrays import Floats, indices


def ipw(context: Context, batch: Batch) -> Estimates:
    """Truncation trades variance for bias. So that the interval allows for both, it has the untruncated variance."""
    is_robust, has_events = context.settings.variance == "robust", context.program.timeline.where("event", "competing")
    # Without events the two give one estimate, and only the robust variance needs the steps.
    estimator = product_limit if context.settings.ipw == "product_limit" and (has_events or is_robust) else ratio
    if is_robust and any(len(step.truncated) for steps in batch.weights.values() for step in steps.values()):
        values = estimator(context.with_settings(variance="influence"), batch).values
        means = replace(estimator(context, batch.untruncated(context)), values=values)
    else:
        means = estimator(context, batch)
    sample = context.sample
    for r, regime in enumerate(batch.regimes):
        if sample.population and is_estimated(sample.population, regime):
            assert means.influence is not None
            curves = means.influence[:, r]
            curves += sample.weighted(population_term(context, sample.population, regime, batch.probabilities, curves))
    return means


def population_term(
    context: Context, population: Population, regime: Regime, probabilities: Probabilities, curves: Floats
) -> Floats:
    """What influence curves (horizons, people) gain from π being estimated, before its sampling weight.

    Without it, the treated would not count as a sample too (Reifeis and Hudgens, AJE 2022). It is (S − W) m, where W is
    the weight after the first decision, and m is the least-squares fit of Y − ψ on the terms of that decision's model.
    """
    sample, model, term = context.sample, context.program.denominator_at[population.decision], np.zeros(curves.shape)
    chance, counted = chance_of_membership(population, regime, probabilities), sample.heads(np.arange(sample.rows))
    move, people, gap = Move(Step((model.node,), model), regime), np.flatnonzero(chance), population.members * 1.0
    gap[people] -= step_ratio(context, move, probabilities, people, population=population)
    choosers = np.intersect1d(indices(choosing(context, model)), people, assume_unique=True)
    for (block,) in strata(context, [Block(model, choosers)]).values():
        x, rows = context.cohort.design([block]).matrix, block.rows
        x = x / np.sqrt(np.mean(x * x, axis=1, keepdims=True)).clip(1e-300)
        gram, moments = (x * (sample.mass * chance)[rows]) @ x.T, x @ (curves[:, rows] * counted[rows]).T
        term[:, rows] = np.linalg.lstsq(gram, moments, 1e-10)[0].T @ x * gap[rows]
    return term - sample.mean(term)[:, None]


def product_limit(context: Context, batch: Batch) -> Estimates:
    """The backward pass whose Q is the followers' weighted mean of Z.

    For an event it is the weighted Kaplan–Meier estimate (Robins and Finkelstein, Biometrics 2000) or, with competing
    events, Aalen and Johansen's.
    """
    context, sample, link = replace(context, folds=(None,)), context.sample, batch.family.link
    influence, z = influence_curve(context, batch, is_targeted=True), np.empty(batch.shape)
    z[:] = batch.outcomes[:, None]
    for r, regime in enumerate(batch.regimes):
        under = step_interventions(context.program, regime)
        for step in reversed(batch.steps):
            later, followers = batch.after(step), batch.weights[regime][step]
            if not len(followers.people):
                continue
            own, w = z[later, r, : sample.followed[step.start]], followers.ip_weight * sample.mass[followers.rows]
            mean = (own[:, followers.rows] @ w / w.sum())[:, None]
            initial = link.apply(mean.clip(0, 1) if batch.family.bounds else mean).repeat(own.shape[1], axis=1)
            q = Prediction(context, batch, step, regime, under[step], later, link, (), [initial], [own])
            influence.add_residuals(Update(q, np.zeros(len(mean)), own[:, followers.rows] - mean))
            own[:] = mean
    psi = sample.population_mean(z)
    sample.subtract_from_members(z, psi)
    return influence.finish(psi, z, may_have_mean=False)


def ratio(context: Context, batch: Batch) -> Estimates:
    """Σ W Y / Σ W, with each person's W at the horizon or at their event (Hájek 1971)."""
    sample, is_robust = context.sample, context.settings.variance == "robust"
    psi, influence, df = np.zeros(batch.shape[:2]), np.zeros(batch.shape), np.full(batch.shape[:2], np.inf)
    for r, regime in enumerate(batch.regimes):
        weights = at_horizons(context, batch.weights[regime], batch.horizons)
        for h, (w, y, support) in enumerate(zip(weights, batch.outcomes, batch.support[regime].values(), strict=True)):
            if not (mean_weight := sample.mean(w)):
                continue
            psi[h, r], w = sample.mean(w * y) / mean_weight, sample.weighted(w * sample.population_share / mean_weight)
            influence[h, r] = w * (y - psi[h, r])
            if is_robust and len(people := np.flatnonzero(w)):
                sums = sums_of(y[None, people] - psi[h, r], np.ones((1, len(people))), sample.heads(people), w[people])
                df[h, r] = robust_one_step(context, influence[h, r], np.zeros(sample.rows), sums, 1, [support])
    check_mean_zero(influence, sample, psi)
    return Estimates(psi, influence, df, sample, sample.max_df if is_robust else np.inf)

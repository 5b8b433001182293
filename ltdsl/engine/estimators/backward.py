"""Each regime's mean, by iterated conditional expectations (Bang and Robins, Biometrics 2005).

Z starts as the outcome Y. Then, from the last step to the first:

    fit       Q(A, H) = E[Z | A, H, uncensored], where A is the step's decision and H its history
    predict   Q(d, H), under the regime's decision d
    target    link(Q*) = link(Q) + ε, with the method's ε (van der Laan and Gruber, Int. J. Biostatistics 2012)
    Z ← Q*(d, H)

The estimate ψ is the mean of the last Z. Its influence curve is Z − ψ plus each step's W (Z − Q*), where W is 1 / G
for those who followed the regime through the step, and 0 for the others.

`backward_pass` is that loop. Its `method.target` finds ε: TMLE's is in tmle.py. For the effect in a target population,
such as the treated, see nuisance/population.py.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ltdsl.engine.context import Context
from ltdsl.engine.estimators.gcomp import GComputation
from ltdsl.engine.estimators.ipw import ipw
from ltdsl.engine.estimators.odds import propensity_term
from ltdsl.engine.estimators.sdr import Sdr
from ltdsl.engine.estimators.tmle import Tmle
from ltdsl.engine.findings import Log
from ltdsl.engine.inference.estimate import Estimates
from ltdsl.engine.inference.influence import Update
from ltdsl.engine.inference.robust import influence_curve
from ltdsl.engine.nuisance.batches import Batch, support_of
from ltdsl.engine.nuisance.regressions import OutcomeRegressions, Prediction
from ltdsl.util.arrays import Floats

METHODS = {method.name: method for method in (Tmle, GComputation, Sdr)}


class Pass(NamedTuple):
    means: Estimates  # (horizons, regimes), as the outcome is modelled. The curves are still to be divided by P(S = 1)
    plug_in: Floats  # the last Z − ψ: (horizons, regimes, people)
    findings: Log


def backward_pass(
    context: Context, batch: Batch, method: GComputation, watch: Callable[[Update], None] = lambda update: None
) -> Pass:
    """`watch` sees each step that has followers. It may be called from several threads, for different regimes."""
    regressions = OutcomeRegressions(context, batch, method.name)
    influence = influence_curve(context, batch, method.is_targeted) if method.has_influence else None
    # A step overwrites Z only for those still followed, so whoever had an event before it keeps their outcome.
    z = np.empty((len(context.folds), *batch.shape))
    z[:] = batch.outcomes[:, None]

    def target(predictions: list[Prediction]) -> None:
        for update in method.target(predictions):  # ε: see `Tmle.target`
            q, epsilon, residual = update
            if influence and residual.size:
                influence.add_residuals(update)  # W (Z − Q*)
                watch(update)
            gradient = q.update(epsilon, out=q.z)  # Z ← Q*(d, H)
            if influence and gradient is not None:  # the regime is `odds`, which rests on the fitted propensity
                influence.add_propensity_term(q, term := propensity_term(q, epsilon, gradient))
                method.carry(q, term)

    for step in reversed(batch.steps):
        for regressand in method.regressands(context, batch, step, z):
            fit = regressions.fit(regressand)
            regressions.predict(fit, z, then=target, together=method.is_joint)
            del fit  # hold one design at a time

    plug_in, sample = context.held_out(list(z)), context.sample
    psi = sample.population_mean(plug_in) + (influence.correction / sample.population_share if influence else 0)
    sample.subtract_from_members(plug_in, psi)
    means = influence.finish(psi, plug_in, method.is_joint) if influence else Estimates.of(psi, None, sample)
    return Pass(means, plug_in, regressions.findings)


def estimate_means(context: Context, batches: Sequence[Batch], method: str) -> tuple[Estimates, Log]:
    """(horizons, regimes), on the outcome's scale. They are NaN where the followers cannot support them."""
    parts: list[Estimates] = []
    findings: Log = []
    for batch in batches:
        if method == "ipw":
            parts.append(ipw(context, batch))
        else:
            done = backward_pass(context, batch, METHODS[method]())
            parts, findings = [*parts, done.means], findings + done.findings
    means, family = Estimates.side_by_side(parts), batches[0].family
    values, influence, df = family.unscaled(means.values), means.influence, means.df
    if influence is not None and (scale := family.width / context.sample.population_share) != 1:
        influence *= scale
    for r, by_horizon in enumerate(support_of(batches).values()):
        values[[not support.has_estimate for support in by_horizon.values()], r] = np.nan
        df[[not support.has_interval for support in by_horizon.values()], r] = np.nan
    return Estimates(values, influence, df, means.sample, means.max_df), findings

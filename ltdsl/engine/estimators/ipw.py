"""Inverse probability weighting, normalised: Σ W Y / Σ W (Hájek 1971). Its variance takes the weights as known."""

import numpy as np

from ltdsl.engine.context import Context
from ltdsl.engine.inference.estimate import Estimates
from ltdsl.engine.inference.robust import robust_ipw
from ltdsl.engine.inference.variance import check_mean_zero
from ltdsl.engine.nuisance.batches import Batch
from ltdsl.engine.nuisance.weights import at_horizons


def ipw(context: Context, batch: Batch) -> Estimates:
    sample = context.sample
    psi = np.zeros((len(batch.horizons), len(batch.regimes)))
    influence = np.zeros((*psi.shape, sample.rows))
    for r, weights in enumerate(batch.weights.values()):
        for h, w in enumerate(at_horizons(context, weights, batch.horizons)):
            if mean_weight := sample.mean(w):
                psi[h, r] = sample.mean(w * batch.outcomes[h]) / mean_weight
                influence[h, r] = sample.weighted(w * (batch.outcomes[h] - psi[h, r]) / mean_weight)
    check_mean_zero(influence, sample)
    if context.settings.variance == "robust":
        return robust_ipw(context, batch, psi, influence)
    return Estimates.of(psi, influence, sample)

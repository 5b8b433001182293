"""Inverse probability weighting, normalised: Σ W Y / Σ W."""

import numpy as np

from ltdsl.engine.backward import Batch, Estimates
from ltdsl.engine.context import Context
from ltdsl.engine.weights import at_horizons


def ipw(context: Context, batch: Batch) -> Estimates:
    sample = context.sample
    values = np.zeros((len(batch.horizons), len(batch.regimes)))
    influence = np.zeros((*values.shape, sample.rows))
    for r, weights in enumerate(batch.weights):
        for h, weight in enumerate(at_horizons(context, weights, batch.horizons)):
            if mean_weight := sample.mean(weight):
                values[h, r] = sample.mean(weight * batch.outcomes[h]) / mean_weight
                # This takes the weights as known.
                influence[h, r] = weight * (batch.outcomes[h] - values[h, r]) / mean_weight
    if sample.weight is not None:
        influence *= sample.weight
    return Estimates(values, influence)

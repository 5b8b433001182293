"""Inverse probability weighting, normalised: Σ W Y / Σ W."""

import numpy as np

from ltdsl.arrays import Floats
from ltdsl.engine.backward import Batch, Estimates
from ltdsl.engine.context import Context
from ltdsl.engine.robust import Moments, head_counts, noise_of, noise_sums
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


def ipw_moments(context: Context, batch: Batch, r: int, values: Floats) -> Moments:
    """For the robust variance: one step, whose outcome model is the constant ψ."""
    sample, moments = context.sample, Moments(len(batch.horizons))
    for h, weight in enumerate(at_horizons(context, batch.weights[r], batch.horizons)):
        if len(people := np.flatnonzero(weight > 0)):
            load = weight[people] * (1 if sample.weight is None else sample.weight[people])
            counts, v = head_counts(sample, people), np.ones((1, len(people)))
            load *= sample.people / (load @ counts)
            noise = noise_of(noise_sums(batch.outcomes[h, people][None] - values[h], v, counts))
            moments.add(slice(h, h + 1), load, v, counts, noise, load)
    return moments

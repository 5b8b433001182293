"""Inverse probability weighting, normalised: Σ W Y / Σ W."""

import numpy as np

from ltdsl.arrays import Floats
from ltdsl.engine.backward import Batch, Estimates
from ltdsl.engine.context import Context
from ltdsl.engine.robust import Moments, Noise, head_counts, load_sums, noise_of, noise_sums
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
            residual = batch.outcomes[h, people][None] - values[h]
            plain, weighted = (noise_of(noise_sums(residual, v, by)) for by in (counts, counts * load))
            # Heavy followers differ from light ones. Weighting by W² moves the dispersion twice as far as W does.
            rise = (weighted.dispersion / (plain.dispersion + 1e-300)) ** 2
            noise = Noise(plain.dispersion * rise, plain.wildness * rise**2)
            moments.add(slice(h, h + 1), load_sums(load, load, v, counts), noise)
    return moments

"""Inverse probability weighting, normalised: Σ W Y / Σ W."""

import numpy as np

from ltdsl.engine.context import Context
from ltdsl.engine.estimators.backward import Batch, Estimates
from ltdsl.engine.inference.robust import Moments, head_counts, load_sums, loads_of
from ltdsl.engine.noise import TINY, Noise
from ltdsl.engine.nuisance.weights import at_horizons
from ltdsl.util.arrays import Floats

IPW_PRIOR_FREEDOM = 10  # its modelled variance has no outcome model behind it, and counts for less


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
            counts, load = head_counts(sample, people), loads_of(sample, people, weight[people])
            load *= sample.people / (load @ counts)
            noise = _noise((batch.outcomes[h, people] - values[h]) ** 2, load, counts)
            moments.add(slice(h, h + 1), load_sums(load, load, np.ones((1, len(people))), counts), noise, counts.sum())
    return moments


def _noise(squares: Floats, load: Floats, counts: Floats) -> Noise:
    """Leavers' outcomes cannot stand in for the heavy followers', so the light followers' are carried over to them."""
    shares = counts / counts.sum()
    plain, weighted = shares @ squares, (counts * load) @ squares / (counts @ load)
    # Weighting by W² is taken to move the dispersion twice as far as weighting by W does.
    rise = (weighted / (plain + TINY)) ** 2
    wobble = shares @ (squares - plain) ** 2 * rise**2
    return Noise(*np.array([[plain * rise], [plain * rise * (counts @ load**2)], [wobble * (counts @ load**4)]]))

"""Longitudinal TMLE (van der Laan and Gruber, Int. J. Biostatistics 2012).

At each step, ε solves Σ W (Z − Q*) = 0 over the regime's followers: a regression of Z on an intercept, with the offset
link(Q) and the weights W = 1 / G. Each regime and horizon has its own.
"""

from collections.abc import Sequence

import numpy as np

from ltdsl.engine.estimators.fluctuation import fluctuate
from ltdsl.engine.estimators.gcomp import GComputation
from ltdsl.engine.inference.influence import Update
from ltdsl.engine.nuisance.regressions import Prediction
from ltdsl.util.threads import blocks

_CACHED = 2**16  # predictions that are targeted at once


class Tmle(GComputation):
    name = "tmle"
    has_influence = is_targeted = True

    def target(self, predictions: Sequence[Prediction]) -> list[Update]:
        return [_target(q) for q in predictions]


def _target(q: Prediction) -> Update:
    """The targeting step, for one regime: `q` holds its link(Q), its Z and its followers' weights W."""
    followers, w, horizons = q.followers.rows, q.followers.ip_weight, len(q.z[0])
    if (mass := q.context.sample.fit_weights) is not None:
        w = w * mass[followers]
    epsilon, residual = np.zeros(horizons), np.empty((horizons, len(w)))
    for some in blocks(horizons, 1 + _CACHED // len(w)) if len(w) else ():
        offset, z = q.held_out(followers, some)  # the followers' own; if cross-fitted, from their own fold
        epsilon[some], q_star = fluctuate(q.link, offset, z, w)
        np.subtract(z, q_star, out=residual[some])
    return Update(q, epsilon, residual)

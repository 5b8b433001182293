"""The efficient influence curve, as a backward pass gathers it: D = Σ W (Z − Q*) over the steps, plus Q* − ψ."""

from typing import NamedTuple

import numpy as np

from ltdsl.engine.context import Context
from ltdsl.engine.inference.estimate import Estimates
from ltdsl.engine.inference.variance import check_mean_zero
from ltdsl.engine.nuisance.batches import Batch
from ltdsl.engine.nuisance.regressions import Prediction
from ltdsl.engine.nuisance.weights import Followers
from ltdsl.util.arrays import Floats


class Update(NamedTuple):
    """One regime's targeting at one step: link(Q*) = link(Q) + ε."""

    q: Prediction
    epsilon: Floats  # (horizons,); or (horizons, people at the step's start), where it depends on their baseline
    residual: Floats  # Z − Q*: (horizons, followers)


class InfluenceCurve:
    def __init__(self, context: Context, batch: Batch, is_targeted: bool) -> None:
        self.context, self.batch, self.sample, self._is_targeted = context, batch, context.sample, is_targeted
        self.terms = np.zeros(batch.shape)
        # The mean of the terms that no ε brings to 0. It joins the estimate, as a one-step correction.
        self.correction = np.zeros(self.terms.shape[:2])

    def add_residuals(self, update: Update) -> None:
        self._add(update.q, update.q.followers, update.residual, self._is_targeted)

    def add_propensity_term(self, q: Prediction, by_fold: Floats) -> None:
        """It is weighted by the W of the step before."""
        people, ip_weight, *_ = self.batch.arriving(q.regime, q.step)
        still = np.searchsorted(people, by_fold.shape[-1])
        followers = Followers(people[:still], ip_weight[:still])
        self._add(q, followers, self.context.held_out(list(by_fold), followers.rows), is_targeted=False)

    def _add(self, q: Prediction, followers: Followers, terms: Floats, is_targeted: bool) -> None:
        r, people, w = self.batch.regimes.index(q.regime), followers.rows, followers.ip_weight
        for curve, term in zip(self.terms[q.horizons, r], terms, strict=True):
            if isinstance(people, slice):
                curve[people] += term * w
            else:
                np.add.at(curve, people, term * w)
        if not is_targeted:
            mass = self.sample.mass
            self.correction[q.horizons, r] += terms @ (w * mass[people] / mass.sum())

    def finish(self, psi: Floats, plug_in: Floats, may_have_mean: bool) -> Estimates:
        self.terms += plug_in
        if self.sample.weight is not None:
            self.terms *= self.sample.weight
        if not may_have_mean:
            check_mean_zero(self.terms, self.sample, psi)
        return Estimates.of(psi, self.terms, self.sample)

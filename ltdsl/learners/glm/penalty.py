"""The Gaussian prior on a regression's slopes, as the penalty ½ s βᵀPβ. docs/inference.md gives the reasons.

Each column is scaled by twice its standard deviation (Gelman and others, Ann. Appl. Stat. 2008). Columns made
of the same data are first made orthogonal, so that neither a number's origin nor a category's first level matters.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ltdsl.learners.glm.basis import Basis
from ltdsl.learners.interface import Prior, Training
from ltdsl.learners.links import Link
from ltdsl.learners.matrix import Matrix
from ltdsl.util.arrays import Floats, Numbers

ENOUGH_EVENTS = 20  # for each slope (Ogundimu, Altman and Collins, J. Clin. Epidemiol. 2016)
_FEW_EVENTS = 2  # for each slope. Below that, a fit without the prior is mostly noise


class Penalty(NamedTuple):
    root: Floats  # of P = root rootᵀ: (columns, columns). Between near copies of a column, P β is lost to rounding
    strength: Floats  # s: (responses,)
    matters: bool = False

    def gradient(self, responses: list[int] | slice, beta: Floats) -> Floats:
        return self.strength[responses, None] * (beta @ self.root @ self.root.T)

    def hessian(self, responses: list[int] | slice) -> Floats:
        return self.strength[responses, None, None] * (self.root @ self.root.T)

    def added_to(self, sums: tuple[Floats, ...], responses: list[int], beta: Floats) -> tuple[Floats, Floats, Floats]:
        """To the likelihood's gradient, Hessian and loss."""
        (gradient, hessian, loss), pull = sums, self.gradient(responses, beta)
        return gradient - pull, hessian + self.hessian(responses), loss + np.vecdot(pull, beta) / 2


def penalty_for(training: Training, basis: Basis) -> Penalty | None:
    """None without a prior, or where every response has enough events. Each response's mean is a probability.

    A fractional response is less noisy than a binary one by its dispersion φ, so its quasi-likelihood is the binomial
    one over φ (Wedderburn, Biometrika 1974). Least squares has slopes that are m (1 − m) times the logit's.
    """
    y, weights, slopes = training.y, training.weights, len(basis.kept) - 1
    if not (training.prior and slopes):
        return None
    people, enough = y.shape[1] if weights is None else weights.sum(), ENOUGH_EVENTS * slopes
    mean = (y.sum(axis=1, dtype=float) if weights is None else y @ weights) / people
    # A pseudo-outcome's mean may lie outside 0 to 1.
    m = np.maximum(np.minimum(mean, 1 - mean), 1e-100 if training.link is Link.LOGIT else 0.5 / (people + 1))
    if training.link is Link.LOGIT and people * m.min() >= enough:
        return None
    deviations = y - mean[:, None]
    variance = np.vecdot(deviations if weights is None else deviations * weights, deviations) / people
    dispersion = variance / (m * (1 - m)) + 1e-100
    events = people * m / dispersion
    used = 1 - np.minimum(events / enough, 1) ** 2  # of the prior's precision
    if not used.any():
        return None
    strength = dispersion * used / (1 if training.link is Link.LOGIT else m * (1 - m))
    root = _root(training.prior(), Matrix.of(training.x), basis, weights)
    return Penalty(root, strength, bool(events.min() < _FEW_EVENTS * slopes))


def _root(prior: Prior, design: Matrix, basis: Basis, weights: Floats | None) -> Floats:
    """For the basis's columns. P is 0 for the intercept."""
    kept, rows = np.array(basis.kept), design.shape[1]
    sd, groups = prior.sd[kept], prior.groups[kept]
    shares = np.full(rows, 1 / rows) if weights is None else weights / weights.sum()
    means = design.projected(shares[None])[0]
    root = np.diag(np.sqrt(np.maximum(design.squares(shares) - means**2, 0))[kept])  # of each group's covariance
    for group in np.flatnonzero(np.bincount(groups) > 1):
        members = np.flatnonzero(groups == group)
        members = members[np.argsort(-sd[members], kind="stable")]
        root[members[:, None], members] = _triangle(design, kept[members], means, shares, basis.mixing is None)
    root *= 2 / sd
    return np.asarray(root if basis.mixing is None else basis.mixing @ root)


def _triangle(design: Matrix, columns: Numbers, means: Floats, shares: Floats, is_sound: bool) -> Floats:
    """The Cholesky factor of these columns' covariance. Nearly collinear ones would lose it to rounding if squared."""
    rising = np.sort([0, *columns])  # with the intercept, so that some column is dense
    own, centre, order = design.keeping(rising.tolist()), means[rising], rising.searchsorted(columns)
    if is_sound:
        return np.asarray(np.linalg.cholesky((own.gram(shares) - np.outer(centre, centre))[order[:, None], order]))
    centred = (np.asarray(own) - centre[:, None])[order] * np.sqrt(shares)
    return np.asarray(np.linalg.qr(centred.T, mode="r")).T

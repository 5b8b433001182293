"""Target several regimes at once, along the terms of a working model."""

import numpy as np

from ltdsl.engine.msm.basis import orthonormal
from ltdsl.learners.links import CERTAIN, Link, softplus
from ltdsl.util.arrays import Floats, Integers


def target_along(link: Link, initial: Floats, response: Floats, weights: Floats, x: Floats, row: Integers) -> Floats:
    """ε·x for each row of `x` (terms, rows), where ε solves Σ W x (Z − Q*) = 0, where link(Q*) = link(Q) + ε·x.

    Each follower has a `row`. A term that earlier ones explain among them has no part in ε.
    """
    shares = weights / weights.sum()

    def by_row(values: Floats) -> Floats:
        return np.asarray(np.bincount(row, values, x.shape[1]))

    totals = by_row(shares)
    seen = np.flatnonzero(totals)
    every_row = orthonormal(x[:, seen] * np.sqrt(totals[seen] * len(seen))).mixing @ x
    x = every_row * (totals > 0)
    if link is Link.IDENTITY:
        return np.asarray(x @ by_row(shares * (response - initial)) @ every_row)

    def loss(epsilon: Floats) -> float:
        eta = initial + (epsilon @ x)[row]
        return float(shares @ (softplus(eta) - response * eta))

    # Q* = 1 / (1 + exp(−ε·x) × the odds against Q), so the search needs one exponential for each row alone.
    against, goal, epsilon = np.exp(-initial), by_row(shares * response), np.zeros(len(x))
    for _ in range(200):
        updated = 1 / (1 + against * np.exp(-(epsilon @ x).clip(-600, 600)).take(row))
        score = x @ (goal - by_row(weighted := shares * updated))
        if np.abs(score).max() < 1e-12:
            break
        step = np.linalg.solve((x * by_row(weighted * (1 - updated))) @ x.T + 1e-14 * np.eye(len(x)), score)
        step /= max(1, np.abs(step).max() / CERTAIN)
        # A Newton step that moves no logit by more than 1 always lowers the loss.
        while np.abs(step @ x).max() > 1 and loss(epsilon + step) > loss(epsilon):
            step /= 2
        epsilon += step
    return np.asarray(epsilon @ every_row)

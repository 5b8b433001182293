"""Target several regimes at once, along the terms of a working model."""

import numpy as np

from ltdsl.learners.links import CERTAIN, Link, softplus
from ltdsl.util.arrays import Floats, Integers


def target_along(link: Link, initial: Floats, response: Floats, weights: Floats, x: Floats, row: Integers) -> Floats:
    """The vector ε with Σ W x (Z − Q*) = 0, where link(Q*) = link(Q) + ε·x.

    Each follower has a `row` of `x`, which is (terms, rows). Directions that do not vary among them stay at 0.
    """
    shares = weights / weights.sum()

    def by_row(values: Floats) -> Floats:
        return np.asarray(np.bincount(row, values, x.shape[1]))

    gram = (x * (totals := by_row(shares))) @ x.T
    size = np.sqrt(gram.diagonal()) + (gram.diagonal() == 0)
    lengths, directions = np.linalg.eigh(gram / np.outer(size, size))
    varying = lengths > 1e-11 * lengths.max()
    whitening = (directions[:, varying] / np.sqrt(lengths[varying])).T / size
    x = whitening @ x * (totals > 0)
    if link is Link.IDENTITY:
        return np.asarray(x @ by_row(shares * (response - initial)) @ whitening)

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
    return np.asarray(epsilon @ whitening)

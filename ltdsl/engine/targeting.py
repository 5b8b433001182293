"""Find the ε with Σ W (Z − Q*) = 0, where link(Q*) = link(Q) + ε."""

import numpy as np

from ltdsl.arrays import Floats
from ltdsl.learners.links import CERTAIN, Link, expit, softplus

_BOUNDARY = 1e-13


def target(link: Link, initial: Floats, response: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """ε (responses,) and Q* (responses, followers), from link(Q) and Z of that shape."""
    shares = weights / weights.sum()
    goal = response @ shares
    if link is Link.IDENTITY:
        epsilon = goal - initial @ shares
        return epsilon, initial + epsilon[:, None]

    # Q* = 1 / (1 + exp(−ε) · odds against Q), so the search needs no further exponential.
    against = np.exp(-initial)
    # Where every follower's Z is 0, or 1, only an infinite ε solves the equation.
    side = (goal > 1 - _BOUNDARY).astype(float) - (goal < _BOUNDARY)
    epsilon, limit = 2 * CERTAIN * side, 2 * CERTAIN
    low, high = np.full(len(goal), -limit), np.full(len(goal), limit)
    updated = np.empty_like(against)
    for _ in range(200):
        np.multiply(against, np.exp(-epsilon)[:, None], out=updated)
        updated += 1
        np.reciprocal(updated, out=updated)
        mean = updated @ shares
        unsolved = (np.abs(goal - mean) > 1e-11 * np.minimum(goal, 1 - goal) + 1e-15) & (side == 0)
        if not unsolved.any():
            break
        # Newton's method on logit(mean), which is nearly linear in ε; bisection if it leaves the bracket.
        low, high = np.where(mean < goal, epsilon, low), np.where(mean > goal, epsilon, high)
        with np.errstate(all="ignore"):
            slope = (mean - np.einsum("ij,ij,j->i", updated, updated, shares)) / (mean * (1 - mean))
            newton = epsilon + np.log(goal * (1 - mean) / (mean * (1 - goal))) / slope
        epsilon = np.where(unsolved, np.where((low < newton) & (newton < high), newton, (low + high) / 2), epsilon)
    return epsilon, updated


def target_along(link: Link, initial: Floats, response: Floats, weights: Floats, x: Floats) -> Floats:
    """The vector ε with Σ W x (Z − Q*) = 0, where link(Q*) = link(Q) + ε·x. `x` is (terms, followers).

    Directions in which x does not vary among the followers stay at 0.
    """
    shares = weights / weights.sum()
    gram = (x * shares) @ x.T
    size = np.sqrt(gram.diagonal()) + (gram.diagonal() == 0)
    lengths, directions = np.linalg.eigh(gram / np.outer(size, size))
    varying = lengths > 1e-11 * lengths.max()
    whitening = (directions[:, varying] / np.sqrt(lengths[varying])).T / size
    x = whitening @ x
    if link is Link.IDENTITY:
        return np.asarray(x @ (shares * (response - initial)) @ whitening)

    epsilon, step, best = np.zeros(len(x)), np.zeros(len(x)), np.inf
    for _ in range(200):
        eta = initial + (epsilon + step) @ x
        updated = expit(eta)
        loss = shares @ (softplus(eta) - response * eta)
        if loss > best + 1e-14:
            step /= 2
            continue
        epsilon, best = epsilon + step, loss
        score = x @ (shares * (response - updated))
        if np.abs(score).max() < 1e-12:
            break
        step = np.linalg.solve((x * (shares * updated * (1 - updated))) @ x.T + 1e-14 * np.eye(len(x)), score)
        step /= max(1, np.abs(step).max() / CERTAIN)
    return np.asarray(epsilon @ whitening)

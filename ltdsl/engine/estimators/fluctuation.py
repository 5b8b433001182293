"""Every fluctuation: find the ε with Σ W x (Z − Q*) = 0, where link(Q*) = link(Q) + ε·x."""

from math import exp, log

import numpy as np

from ltdsl.engine.estimators.orthonormal import orthonormal
from ltdsl.learners.links import CERTAIN, Link, softplus
from ltdsl.util.arrays import Floats, Integers

_BOUNDARY = 1e-13


def fluctuate(link: Link, initial: Floats, response: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Where x is 1: ε (responses,) and Q* (responses, followers), from link(Q) and Z of that shape."""
    shares = weights / weights.sum()
    goal = response.dot(shares)
    if link is Link.IDENTITY:
        epsilon = goal - initial @ shares
        return epsilon, initial + epsilon[:, None]

    # Q* = 1 / (1 + exp(−ε) · odds against Q), so the search needs no further exponential.
    against = np.negative(initial)
    np.exp(against, out=against)
    searches = [_Bracket(mean) for mean in goal.tolist()]
    updated = np.empty_like(against)
    for steps_left in reversed(range(200)):
        np.multiply(against, np.array([[exp(-search.epsilon)] for search in searches]), out=updated)
        updated += 1
        np.divide(1.0, updated, out=updated)
        means = updated.dot(shares).tolist()
        unsolved = [r for r, search in enumerate(searches) if not search.is_solved_by(means[r])]
        if not (unsolved and steps_left):
            break
        squares = np.square(updated, out=updated).dot(shares).tolist()
        for r in unsolved:
            searches[r].advance(means[r], means[r] - squares[r])
    return np.array([search.epsilon for search in searches]), updated


class _Bracket:
    """For the ε at which the followers' weighted mean of Q* is the goal, that of Z."""

    def __init__(self, goal: float) -> None:
        self.goal, self.low, self.high = goal, -2 * CERTAIN, 2 * CERTAIN
        # Where every follower's Z is 0, or 1, only an infinite ε solves the equation.
        self.is_infinite = goal < _BOUNDARY or goal > 1 - _BOUNDARY
        self.epsilon = (self.low if goal < 0.5 else self.high) if self.is_infinite else 0.0

    def is_solved_by(self, mean: float) -> bool:
        return self.is_infinite or not abs(self.goal - mean) > 1e-11 * min(self.goal, 1 - self.goal) + 1e-15

    def advance(self, mean: float, slope: float) -> None:
        """Newton's method on logit(mean), which is nearly linear in ε; bisection if it leaves the bracket."""
        self.low, self.high = (self.epsilon, self.high) if mean < self.goal else (self.low, self.epsilon)
        if slope > 0 and 0 < mean < 1:
            self.epsilon += log(self.goal * (1 - mean) / (mean * (1 - self.goal))) * mean * (1 - mean) / slope
        if not self.low < self.epsilon < self.high:
            self.epsilon = (self.low + self.high) / 2


def fluctuate_along(link: Link, initial: Floats, response: Floats, weights: Floats, x: Floats, row: Integers) -> Floats:
    """ε·x for each row of `x` (terms, rows), which holds an MSM's terms or a clever covariate.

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

"""Multinomial logistic regression.

The coefficients maximise  Σ w (Σ_k y_k η_k − log Σ_k exp η_k),  η_k = β_k·x,  with the first level's β at 0.
"""

from __future__ import annotations

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from ltdsl.learners.glm.basis import Basis, independent_basis
from ltdsl.learners.glm.convergence import ConvergenceCheck
from ltdsl.learners.glm.newton import SEPARATED_GAIN, newton
from ltdsl.learners.glm.penalty import Penalty, penalty_for
from ltdsl.learners.glm.regression import LinearModel
from ltdsl.learners.interface import Change, Start, Summary, Training
from ltdsl.learners.links import logit
from ltdsl.learners.matrix import Matrix
from ltdsl.util.arrays import Floats, Numbers


class MultinomialModel(NamedTuple):
    linear: LinearModel  # of the levels that occur
    occurring: list[int]
    summary: Summary

    def predict(self, x: Floats | Matrix, responses: slice = slice(None), change: Change | None = None) -> Floats:
        """The log odds of each level against all the others."""
        probabilities = np.zeros((len(self.summary.constant), x.shape[1]))
        probabilities[self.occurring] = np.exp(_log_softmax(self.linear.predict(x, change=change)))
        return logit(probabilities[responses])


class Multinomial:
    """The responses are the levels' indicators: each row has one 1."""

    def fit(self, training: Training, start: Start | None = None) -> MultinomialModel:
        x, y = np.asarray(training.x), training.y
        occurring = np.flatnonzero(y.any(axis=1))
        beta, aliased, separated, penalty = np.zeros((len(occurring), len(x))), [], False, None
        if len(occurring) > 1:
            basis = independent_basis(x, may_sample=False)
            weights = np.ones(x.shape[1]) if training.weights is None else training.weights
            if penalty := penalty_for(training._replace(y=y[occurring]), basis):
                # Every two levels differ as a binary response's do, and the rarest decides the strength.
                between = 2 * (np.identity(len(occurring) - 1) - 1 / len(occurring))
                strength = penalty.strength.max(keepdims=True) / weights.mean()
                root = np.kron(np.linalg.cholesky(between), penalty.root)
                penalty = Penalty(np.asarray(root), strength, penalty.matters)
            solved, separated = _solve(Matrix(x), basis, y[occurring], weights / weights.mean(), penalty)
            beta[:, basis.kept] = solved if basis.mixing is None else solved @ basis.mixing
            aliased = sorted(set(range(len(x))) - set(basis.kept))
        coefficients = np.full((len(y), len(x)), np.nan)
        coefficients[occurring] = beta
        coefficients[occurring, 0] -= beta @ training.centres
        coefficients[:, aliased] = np.nan
        constant = np.full(len(y), len(occurring) == 1)
        shrunk, unbounded = bool(penalty and penalty.matters), np.full(len(y), separated and not penalty)
        summary = Summary(training.columns, coefficients, constant, unbounded, aliased, shrunk=shrunk)
        return MultinomialModel(LinearModel(beta, summary), occurring.tolist(), summary)


def _solve(design: Matrix, basis: Basis, y: Numbers, weights: Floats, penalty: Penalty | None) -> tuple[Floats, bool]:
    """The coefficients (levels, columns), and whether the levels are separated."""
    likelihood, totals = _Likelihood(basis.x.dense, y, weights, penalty), y @ weights
    beta = np.zeros((len(y), basis.x.shape[0]))
    beta[:, 0] = np.log(totals / totals[0])
    check, enough = ConvergenceCheck(design, basis, len(y) - 1), SEPARATED_GAIN / 10 * max(1e-4, weights.min())
    solved, separated = newton(likelihood, beta[1:].reshape(1, -1), check, enough)
    beta[1:] = solved.reshape(len(y) - 1, -1)
    return beta, bool(separated[0])


class _Likelihood:
    """As one response, with the coefficients of the later levels end to end."""

    def __init__(self, x: Floats, y: Numbers, weights: Floats, penalty: Penalty | None) -> None:
        self.x, self.y, self.weights, self.penalty, self.people = x, y, weights, penalty, len(weights)

    def everything(self, responses: list[int], beta: Floats) -> tuple[Floats, Floats, Floats]:
        logs = _log_softmax(np.r_[np.zeros(len(self.x)), beta[0]].reshape(len(self.y), -1) @ self.x)  # (levels, rows)
        p, loss = np.exp(logs[1:]), -np.einsum("ki,ki,i", self.y, logs, self.weights)
        gradient = ((self.y[1:] - p) * self.weights) @ self.x.T
        sums = gradient.reshape(1, -1), _hessian(self.x, p, self.weights)[None], np.array([loss])
        return self.penalty.added_to(sums, responses, beta) if self.penalty else sums

    def gram(self) -> Floats:
        return np.asarray(np.kron(np.identity(len(self.y) - 1), (self.x * self.weights) @ self.x.T))


def _hessian(x: Floats, p: Floats, weights: Floats) -> Floats:
    """The block of levels j and k is Σ w p_j (δ_jk − p_k) x xᵀ."""
    blocks = np.empty((len(p), len(x), len(p), len(x)))
    for j, k in combinations_with_replacement(range(len(p)), 2):
        blocks[j, :, k] = blocks[k, :, j] = (x * (weights * p[j] * ((j == k) - p[k]))) @ x.T
    return blocks.reshape(len(p) * len(x), -1)


def _log_softmax(eta: Floats) -> Floats:
    eta -= eta.max(axis=0)
    eta -= np.log(np.exp(eta).sum(axis=0))
    return eta

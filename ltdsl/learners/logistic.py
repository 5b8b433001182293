"""Logistic regression of many fractional responses on one design, by Newton's method.

Each response's coefficients maximise  Σ w (y η − log(1 + exp η)),  η = β·x,  so that the gradient
Σ w x (y − μ) is zero. That gradient, in double precision, decides the answer. The Hessian only
steers, so a large fit first gets close in single precision, and then reuses its last Hessian.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from ltdsl.arrays import Flags, Floats, Integers, Numbers
from ltdsl.learners.links import logit
from ltdsl.threads import blocks, spread

# A step's size is the root mean square of the change that it makes in η.
_CONVERGED = 1e-6  # after a full Newton step this small, the error is about its square
_ERROR = 1e-9
_CLOSE = 5e-3
_LARGE = 50_000  # entries in the design, from which single precision pays
_SEPARATED_GAIN = 1e-9  # what is left to gain bounds the distance of the probabilities from their limits
_MOST_STEPS = 200


class _Problem(NamedTuple):
    x: Numbers  # (columns, rows)
    y: Numbers  # (responses, rows)
    weights: Numbers | None  # (rows,)


class _Sums(NamedTuple):
    gradient: Floats  # (responses, columns)
    hessian: Floats  # (responses, columns, columns)
    loss: Floats  # (responses,)


def solve_logistic(
    x: Floats, y: Numbers, weights: Floats | None, moments: Floats, start: Floats | None
) -> tuple[Floats, Flags]:
    """The coefficients (responses, columns), and which responses are separated.

    The first row of `x` is the intercept, and its rows are independent.
    """
    problem = _Problem(x, y, None if weights is None else weights / weights.mean())
    beta = np.zeros((len(y), len(x)))
    unsolved = np.arange(len(y))
    if x.size >= _LARGE:
        if start is None:
            beta[:, 0] = logit(np.average(y, axis=1, weights=weights))
        with np.errstate(all="ignore"):
            beta, solved = _solve_quickly(problem, beta if start is None else start.copy(), moments)
        unsolved = np.flatnonzero(~solved)
    separated = np.zeros(len(y), bool)
    if len(unsolved):
        beta[unsolved], separated[unsolved] = _solve_surely(problem._replace(y=y[unsolved]), moments)
    return beta, separated


def _solve_quickly(problem: _Problem, beta: Floats, moments: Floats) -> tuple[Floats, Flags]:
    """Plain Newton steps, for the responses that behave. The others are left unsolved."""
    single = _Problem(*(None if array is None else array.astype(np.float32) for array in problem))  # type: ignore[arg-type]
    hessian = np.empty((*beta.shape, beta.shape[1]))
    size = np.full(len(beta), np.inf)
    active = np.arange(len(beta))
    for _ in range(10):
        sums = _sum_over_people(single, active, beta[active].astype(np.float32), hessian=True)
        hessian[active] = sums.hessian
        step = _newton_step(sums.hessian, sums.gradient)
        size[active] = _size(step, moments)
        beta[active] += step / np.maximum(1, size[active, None] / 2)
        if not len(active := np.flatnonzero((size > _CLOSE) & (size < 1e3))):
            break

    # With an old Hessian, each step shrinks the error by about the same ratio.
    solved = np.zeros(len(beta), bool)
    active = np.flatnonzero(size <= _CLOSE)
    while len(active):
        step = _newton_step(hessian[active], _sum_over_people(problem, active, beta[active]).gradient)
        beta[active] += step
        previous, size[active] = size[active], _size(step, moments)
        ratio = np.maximum(2 * size[active] / np.maximum(previous, 1e-5), 1e-4)
        solved[active] = size[active] * np.minimum(ratio, 1) < _ERROR
        active = active[~solved[active] & (size[active] < np.maximum(previous, 1e-4) / 4) & (ratio < 0.5)]
    return beta, solved


def _solve_surely(problem: _Problem, moments: Floats) -> tuple[Floats, Flags]:
    """Newton's method with step halving. Under separation it goes on until the probabilities are at their limits."""
    responses = len(problem.y)
    beta = np.zeros((responses, len(problem.x)))
    beta[:, 0] = logit(np.average(problem.y, axis=1, weights=problem.weights))
    step = np.zeros_like(beta)
    best = np.full(responses, np.inf)
    separated = np.ones(responses, bool)
    enough = _SEPARATED_GAIN * (1 if problem.weights is None else max(1e-4, problem.weights.min()))
    active = np.arange(responses)
    for _ in range(_MOST_STEPS):
        sums = _sum_over_people(problem, active, beta[active] + step[active], hessian=True, loss=True)
        better = sums.loss <= best[active] * (1 + 1e-12) + 1e-13
        step[active[~better]] /= 2
        moved = active[better]
        beta[moved] += step[moved]
        best[moved] = sums.loss[better]
        step[moved] = proposed = _newton_step(sums.hessian[better], sums.gradient[better])
        size, gain = _size(proposed, moments), (proposed * sums.gradient[better]).sum(axis=1)
        # A separated fit has nothing left to gain while its steps stay long.
        done = (size < _CONVERGED) | (gain < enough)
        separated[moved] = size > 100 * _CONVERGED
        beta[moved] += proposed * (done & ~separated[moved])[:, None]
        better[better] = done
        if not len(active := active[~better]):
            break
    return beta, separated


def _newton_step(hessian: Floats, gradient: Floats) -> Floats:
    # Under separation the Hessian is singular to rounding. This ridge is too weak to slow anything else.
    ridged = hessian.copy()
    diagonal = np.einsum("kii->ki", ridged)
    diagonal *= 1 + 1e-13
    diagonal += 1e-200
    return np.asarray(np.linalg.solve(ridged, gradient[..., None])[..., 0])


def _size(step: Floats, moments: Floats) -> Floats:
    return np.asarray(np.abs(((step @ moments) * step).sum(axis=1)) ** 0.5)


def _sum_over_people(
    problem: _Problem, responses: Integers, beta: Numbers, hessian: bool = False, loss: bool = False
) -> _Sums:
    x, y, weights = problem
    chosen = slice(None) if len(responses) == len(y) else responses
    negated = -beta

    def block_sums(rows: slice) -> tuple[Numbers, Numbers | float, Numbers | float]:
        block, observed = x[:, rows], y[chosen, rows]
        weight = None if weights is None else weights[rows]
        mu = negated @ block  # −η, until it is turned into μ in place
        losses: Numbers | float = 0.0
        if loss:
            each = np.logaddexp(0, mu) * observed + np.logaddexp(0, -mu) * (1 - observed)
            losses = each.sum(axis=1) if weight is None else each @ weight
        with np.errstate(over="ignore", invalid="ignore"):
            np.exp(mu, out=mu)
            mu += 1
            np.reciprocal(mu, out=mu)
            curvature: Numbers | float = 0.0
            if hessian:
                variance = 1 - mu
                variance *= mu
                curvature = _weighted_grams(block, variance if weight is None else variance * weight)
            residual = np.subtract(observed, mu, out=mu)
            if weight is not None:
                residual *= weight
            return residual @ block.T, curvature, losses

    # Blocks of about a megabyte stay in the cache between these passes.
    rows = max(1_024, 4 * len(x), 2**17 // (len(beta) + len(x) // 4))
    parts = spread(block_sums, blocks(x.shape[1], rows))
    if len(parts) == 1:
        return _Sums(*(np.asarray(part, float) for part in parts[0]))
    return _Sums(*(np.sum(part, axis=0, dtype=float) for part in zip(*parts, strict=True)))


def _weighted_grams(x: Numbers, weights: Numbers) -> Numbers:
    """`(x * w) @ x.T` for each row `w` of the weights."""
    columns = len(x)
    if 2 * len(weights) < columns:
        grams = np.empty((len(weights), columns, columns), x.dtype)
        for gram, root in zip(grams, np.sqrt(weights), strict=True):
            scaled = x * root
            np.matmul(scaled, scaled.T, out=gram)
        return grams
    # With many responses, form the products of columns once, and weigh them all in one matrix product.
    products = np.empty((columns * (columns + 1) // 2, x.shape[1]), x.dtype)
    for i in range(columns):
        np.multiply(x[: i + 1], x[i], out=products[i * (i + 1) // 2 :][: i + 1])
    return (weights @ products.T)[:, _triangle_index(columns)]


@cache
def _triangle_index(columns: int) -> Integers:
    i, j = np.indices((columns, columns))
    high = np.maximum(i, j)
    return np.asarray(high * (high + 1) // 2 + np.minimum(i, j))

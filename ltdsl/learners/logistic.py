"""Logistic regression of many fractional responses on one design.

Each response's coefficients maximise  Σ w (y η − log(1 + exp η)),  η = β·x,  so that the gradient
Σ w x (y − μ) is zero. That gradient, in double precision, decides the answer. The Hessian only
steers, so a large fit gets close in single precision, with one Hessian for all its responses.
"""

import numpy as np

from ltdsl.arrays import Flags, Floats, Numbers
from ltdsl.learners.links import logit
from ltdsl.learners.sums import Sums

_LARGE = 40_000  # entries in the design and the responses, from which single precision pays

# A step's size is the root mean square of the change that it makes in η.
_FAR = 0.2  # after a longer step, the Hessian is out of date
_CLOSE = 2e-6  # about as near as single precision gets
_ERROR = 2e-8
_CONVERGED = 1e-5  # after a full Newton step this short, the error is about its square
_SEPARATED_GAIN = 1e-8  # what is left to gain bounds the probabilities' distance from their limits


def solve_logistic(
    x: Floats, y: Numbers, weights: Floats | None, moments: Floats, start: Floats | None
) -> tuple[Floats, Flags]:
    """The coefficients (responses, columns), and which responses are separated.

    The rows of `x` are independent, and the first is the intercept. `moments` is about `x @ x.T / people`.
    """
    weights = None if weights is None else weights / weights.mean()
    beta, solved = np.empty((len(y), len(x))), np.zeros(len(y), bool)
    separated = np.zeros(len(y), bool)
    with np.errstate(all="ignore"):
        if x.size + y.size >= _LARGE:
            beta, solved = _quasi_newton(Sums(x, y, weights), _cold(x, y, weights) if start is None else start, moments)
        if not solved.all():
            rest = y[~solved]
            enough = _SEPARATED_GAIN * (1 if weights is None else max(1e-4, weights.min()))
            beta[~solved], separated[~solved] = _newton(
                Sums(x, rest, weights), _cold(x, rest, weights), moments, enough
            )
    return beta, separated


def _cold(x: Floats, y: Numbers, weights: Floats | None) -> Floats:
    beta = np.zeros((len(y), len(x)))
    beta[:, 0] = logit((y.sum(axis=1, dtype=float) if weights is None else y @ weights) / y.shape[1])
    return beta


def _quasi_newton(sums: Sums, start: Floats, moments: Floats) -> tuple[Floats, Flags]:
    """BFGS from a shared Hessian. It gives up on responses that do not converge briskly, as under separation."""
    beta, step, gradient = start.copy(), np.zeros_like(start), np.zeros_like(start)
    inverse = np.empty((*beta.shape, beta.shape[1]))  # of each response's Hessian
    size, solved = np.full(len(beta), np.inf), np.zeros(len(beta), bool)
    for precision, enough, most_steps in ((np.float32, _CLOSE, 16), (np.float64, _ERROR, 6)):
        active = np.flatnonzero(size < 1e-3) if precision is np.float64 else np.arange(len(beta))
        for turn in range(most_steps):
            if not len(active):
                break
            stale = size[active] > (_FAR if turn < 6 else 1e-3)
            current, hessian, scales = sums.gradient(active, beta[active], precision, stale, exact=turn >= 6)
            if turn:
                inverse[active] = _bfgs(inverse[active], step[active], gradient[active] - current)
            if stale.any():
                inverse[active[stale]] = _invert(hessian) / scales[:, None, None]
            gradient[active] = current
            proposed = np.matmul(inverse[active], current[..., None])[..., 0]
            length = _size(proposed, moments)
            # Each step shrinks the error by about the ratio of the last two, and rarely by more than 50.
            left = length * np.clip(length / size[active], 0.02, 1) if turn or precision is np.float64 else length
            size[active] = length
            step[active] = proposed / np.maximum(1, length[:, None] / 2)
            beta[active] += step[active]
            if precision is np.float64:
                left = np.minimum(left, length / 20)
                solved[active] = left < enough
            active = active[(left >= enough) & (length < 100)]
    return beta, solved


def _bfgs(inverse: Floats, step: Floats, change: Floats) -> Floats:
    """Correct each inverse Hessian, so that it maps the last change of the gradient to the last step."""
    curvature = (step * change).sum(axis=1, keepdims=True)
    mapped = np.matmul(inverse, change[..., None])[..., 0]
    rho = np.where(curvature > 0, 1 / curvature, 0)
    half = rho * (step * (1 + rho * (change * mapped).sum(axis=1, keepdims=True)) / 2 - mapped)
    inverse += np.stack([half, step], axis=2) @ np.stack([step, half], axis=1)
    return inverse


def _invert(hessian: Floats) -> Floats:
    try:
        return np.asarray(np.linalg.inv(hessian))
    except np.linalg.LinAlgError:
        return hessian * np.nan


def _newton(sums: Sums, beta: Floats, moments: Floats, enough: float) -> tuple[Floats, Flags]:
    """Newton's method with step halving. Under separation it goes on until the probabilities are at their limits."""
    found, separated = beta.copy(), np.ones(len(beta), bool)
    active = np.arange(len(beta))
    step, best, size = np.zeros_like(beta), np.full(len(beta), np.inf), np.full(len(beta), np.inf)
    for _ in range(200):
        gradient, hessian, loss = sums.everything(active, beta + step)
        better = loss <= best * (1 + 1e-12) + 1e-13
        # Under separation the Hessian is singular to rounding. This ridge is too weak to slow anything else.
        diagonal = hessian.reshape(len(beta), -1)[:, :: beta.shape[1] + 1]
        diagonal *= 1 + 1e-13
        diagonal += 1e-200
        proposed = np.asarray(np.linalg.solve(hessian, gradient[..., None])[..., 0])
        size = _size(proposed, moments)
        # A separated fit has nothing left to gain while its steps stay long.
        done = better & ((size < _CONVERGED) | ((proposed * gradient).sum(axis=1) < enough))
        if better.all():
            beta, step, best = beta + step, proposed, loss
        else:
            moved = better[:, None]
            beta, step, best = beta + step * moved, np.where(moved, proposed, step / 2), np.where(better, loss, best)
        if done.any():
            separated[active[done]] = long = size[done] > 1e-3
            found[active[done]] = beta[done] + step[done] * ~long[:, None]
            active, beta, step, best = active[~done], beta[~done], step[~done], best[~done]
            if not len(active):
                break
    found[active] = beta
    return found, separated


def _size(step: Floats, moments: Floats) -> Floats:
    return np.asarray(np.abs(((step @ moments) * step).sum(axis=1)) ** 0.5)

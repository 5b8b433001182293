"""Logistic regression of many fractional responses on one design.

Each response's coefficients maximise  Σ w (y η − log(1 + exp η)),  η = β·x,  so that the gradient
Σ w x (y − μ) is zero. That gradient, in double precision, decides the answer. The Hessian only
steers, so a large fit gets close in single precision, with one Hessian for all its responses.
"""

import numpy as np

from ltdsl.arrays import Flags, Floats, Integers, Numbers
from ltdsl.learners.links import logit
from ltdsl.learners.sums import Sums
from ltdsl.threads import spread

_LARGE = 30_000  # entries in the design and the responses, from which single precision pays

# A step's size is the root mean square of the change that it makes in η.
_FAR = 0.2  # after a longer step, the Hessian is out of date
_CLOSE = 2e-6  # about as near as single precision gets
_ERROR = 1e-7
_CONVERGED = 1e-5  # after a full Newton step this short, the error is about its square
_SEPARATED_GAIN = 1e-8  # what is left to gain bounds the probabilities' distance from their limits


def is_large(x: Floats, y: Numbers) -> bool:
    """Whether a fit gains from a starting point."""
    return x.size + y.size >= _LARGE


def solve_logistic(
    x: Floats, y: Numbers, weights: Floats | None, moments: Floats, start: Floats | None
) -> tuple[Floats, Flags]:
    """The coefficients (responses, columns), and which responses are separated.

    The rows of `x` are independent, and the first is the intercept. `moments` is about `x @ x.T / people`.
    """
    weights = None if weights is None else weights / weights.mean()
    beta, unsolved = np.empty((len(y), len(x))), np.ones(len(y), bool)
    separated = np.zeros(len(y), bool)
    with np.errstate(all="ignore"):
        if is_large(x, y):
            beta = _cold(x, y, weights) if start is None else start.copy()
            unsolved = solve_in_halves(Sums(x, y, weights), beta, moments)
        if unsolved.any():
            rest = y if unsolved.all() else y[unsolved]
            enough = _SEPARATED_GAIN * (1 if weights is None else max(1e-4, weights.min()))
            sums, begin = Sums(x, rest, weights), _cold(x, rest, weights)
            if is_large(x, y):  # go on from where the quick steps stopped, if they gained anything
                gained = sums.loss(beta[unsolved]) < sums.loss(begin)
                begin[gained] = beta[unsolved][gained]
            beta[unsolved], separated[unsolved] = _newton(sums, begin, moments, enough)
    return beta, separated


def _cold(x: Floats, y: Numbers, weights: Floats | None) -> Floats:
    beta = np.zeros((len(y), len(x)))
    beta[:, 0] = logit((y.sum(axis=1, dtype=float) if weights is None else y @ weights) / y.shape[1])
    return beta


def solve_in_halves(sums: Sums, beta: Floats, moments: Floats) -> Flags:
    """Improves `beta` in place, and flags the responses that are left unsolved."""
    # Threads that never wait for each other beat those that share each pass, unless the passes are long.
    half = len(beta) // 2 if len(beta) > 1 and sums.is_quick else 0
    groups = [group for group in np.split(np.arange(len(beta)), [half]) if len(group)]
    unsolved = np.ones(len(beta), bool)
    sums.prepare_single_precision()

    def solve(group: Integers) -> None:
        with np.errstate(all="ignore"):
            beta[group], unsolved[group] = _quasi_newton(sums, group, beta[group], moments)

    spread(solve, groups)
    return unsolved


def _quasi_newton(sums: Sums, responses: Integers, beta: Floats, moments: Floats) -> tuple[Floats, Flags]:
    """BFGS from a shared Hessian. It gives up on responses that do not converge briskly, as under separation."""
    step, gradient = np.zeros_like(beta), np.zeros_like(beta)
    inverse = np.empty((*beta.shape, beta.shape[1]))  # of each response's Hessian
    size, unsolved = np.full(len(beta), np.inf), np.ones(len(beta), bool)
    for precision, enough, most_steps in ((np.float32, _CLOSE, 16), (np.float64, _ERROR, 6)):
        active = np.flatnonzero(size < 1e-3) if precision is np.float64 else np.arange(len(beta))
        for turn in range(most_steps):
            if not len(active):
                break
            last = size[active]
            stale = last > _FAR
            now, hessian, scales = sums.gradient(responses[active], beta[active], precision, stale)
            steering = inverse[active]
            if turn and not stale.all():
                _bfgs(steering, step[active], gradient[active] - now)
            if stale.any():
                steering[stale] = _invert(hessian) / scales[:, None, None]
            proposed = (steering @ now[..., None])[..., 0]
            length = _size(proposed, moments)
            proposed /= np.maximum(1, length / 2)[:, None]
            inverse[active], gradient[active], step[active], size[active] = steering, now, proposed, length
            beta[active] += proposed
            # Each step shrinks the error by about the ratio of the last two, and rarely by more than 50.
            ratio = np.maximum(length / last, 0.02)
            left = length * np.minimum(ratio, 1 if precision is np.float32 else 0.1)
            if precision is np.float64:
                unsolved[active] = ~(left < enough)
            is_brisk = (length < 100) & ((turn < 5) | (ratio < 0.5))
            active = active[(left >= enough) & is_brisk]
    return beta, unsolved


def _bfgs(inverse: Floats, step: Floats, change: Floats) -> None:
    """Correct each inverse Hessian, so that it maps the last change of the gradient to the last step."""
    s, y = step[:, :, None], change[:, :, None]
    mapped = inverse @ y
    curvature = s.mT @ y
    rho = (curvature > 0) / np.maximum(curvature, 1e-300)
    half = rho * (s * (0.5 + 0.5 * rho * (y.mT @ mapped)) - mapped)
    inverse += np.concatenate([half, s], axis=2) @ np.concatenate([s, half], axis=2).mT


def _invert(hessian: Floats) -> Floats:
    try:
        return np.asarray(np.linalg.inv(hessian))
    except np.linalg.LinAlgError:
        return hessian * np.nan


def _newton(sums: Sums, beta: Floats, moments: Floats, enough: float) -> tuple[Floats, Flags]:
    """Newton's method with step halving. Under separation it goes on until the probabilities are at their limits."""
    found, separated = beta.copy(), np.zeros(len(beta), bool)
    active, step = np.arange(len(beta)), np.zeros_like(beta)
    best = last = np.full(len(beta), np.inf)
    spent = np.zeros(len(beta), bool)
    # Under separation the Hessian is singular to rounding. This ridge is too weak to slow anything else.
    stiffer, floor = 1 + 1e-14 * np.eye(len(moments)), np.diag(1e-40 * moments.diagonal())
    for _ in range(200):
        trial = beta + step
        gradient, hessian, loss = sums.everything(active, trial)
        proposed = np.asarray(np.linalg.solve(hessian * stiffer + floor, gradient[..., None])[..., 0])
        size, gain = _size(proposed, moments), np.vecdot(proposed, gradient)
        # Without a short step to end on, one more is taken after the gain has gone, and checked.
        done, spent = (size < _CONVERGED) | (spent & (gain < enough)), gain < enough
        # Steps that stay long with little left to gain are heading for a limit: go there in strides.
        stride = np.where((gain < 1) & (size > 0.6 * last) & ~spent, 5.0, 1.0)[:, None]
        better = loss <= best * (1 + 1e-12) + 1e-10
        if all(better.tolist()):
            beta, step, best, last = trial, proposed * stride, loss, size
        else:
            moved, done = better[:, None], done & better
            beta, step = np.where(moved, trial, beta), np.where(moved, proposed * stride, step / 2.5)
            best, last = np.where(better, loss, best), np.where(better, size, np.inf)
        if any(done.tolist()):
            # Along the last step, μ (1 − μ) averages gain / (people × size²).
            separated[active[done]] = at_limit = ((size > 1e-9) & (gain < 1e-7 * sums.people * size**2))[done]
            found[active[done]] = beta[done] + step[done] * ~at_limit[:, None]
            if all(done.tolist()):
                return found, separated
            active, beta, step, best, last, spent = (x[~done] for x in (active, beta, step, best, last, spent))
    found[active], separated[active] = beta, True
    return found, separated


def _size(step: Floats, moments: Floats) -> Floats:
    return np.asarray(np.sqrt(np.abs(np.vecdot(step @ moments, step))))

"""The lasso and ridge regression, with the penalty λ chosen by cross-validation.

On standardised columns, each minimises the mean of half the deviance plus λ Σ|β| or λ Σβ² / 2. Newton's
method reduces that to problems with one row for each column, whatever the number of people.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from sklearn.linear_model import lasso_path

from ltdsl.learners.links import Link, softplus
from ltdsl.learners.problem import Problem, Solution, quietly
from ltdsl.util.arrays import Floats

_PATH = 24  # penalties tried, from the strongest down
_PATIENCE = 4  # of them without a better risk
_ROUGH, _EXACT = 1e-3, 1e-9  # the last Newton step's relative gain, for a point on the path and for the answer


class _Penalty(NamedTuple):
    size: Callable[[Floats], float]
    # The β that minimises βᵀHβ / 2 − bᵀβ + λ size(β), from H, b, λ and a guess.
    minimise: Callable[[Floats, Floats, float, Floats], Floats]


def lasso(problem: Problem, penalty: float | None = None) -> Solution:
    return _fit(problem, _Penalty(lambda beta: np.abs(beta).sum(), _lasso_step), penalty)


def ridge(problem: Problem, penalty: float | None = None) -> Solution:
    return _fit(problem, _Penalty(lambda beta: float(beta @ beta) / 2, _ridge_step), penalty)


def _ridge_step(hessian: Floats, linear: Floats, strength: float, guess: Floats) -> Floats:
    return np.asarray(np.linalg.solve(hessian + strength * np.eye(len(linear)), linear))


def _lasso_step(hessian: Floats, linear: Floats, strength: float, guess: Floats) -> Floats:
    # With H = RᵀR this is a lasso of R⁻ᵀb on R.
    root = np.asfortranarray(np.linalg.cholesky(hessian).T)
    with quietly():  # unfinished sweeps are taken up by the next Newton step
        path = lasso_path(
            root,
            solve_triangular(root, linear, trans="T", check_finite=False),
            alphas=[strength / len(linear)],
            coef_init=guess.copy(),
            precompute=False,
            check_input=False,
            tol=1e-8,
            max_iter=100,
        )
    return np.asarray(path[1][:, 0])


def _fit(problem: Problem, penalty: _Penalty, strength: float | None) -> Solution:
    link, varying = problem.link, np.ptp(problem.x, axis=0) > 0
    x = problem.x[:, varying]
    centres = np.average(x, axis=0, weights=problem.weights)
    scales = np.sqrt(np.average((x - centres) ** 2, axis=0, weights=problem.weights))
    x = np.column_stack([np.ones(len(x)), (x - centres) / scales])
    standard = Problem(x, problem.y, problem.weights, link, problem.units, problem.seed)

    beta = np.append(link.apply(np.array([problem.mean])), np.zeros(len(scales)))
    validated = None
    if strength is None:
        strength, beta, validated = _cross_validate(standard, penalty, beta)
    beta = _newton(standard, penalty, strength, beta, _EXACT)

    coefficients = np.full(1 + len(varying), np.nan)
    coefficients[1:][varying] = beta[1:] / scales
    coefficients[0] = beta[0] - beta[1:] @ (centres / scales)
    own = np.nan_to_num(coefficients)
    return Solution(lambda x: link.inverse(own[0] + x @ own[1:]), validated, coefficients)


def _cross_validate(problem: Problem, penalty: _Penalty, start: Floats) -> tuple[float, Floats, Floats]:
    """The best penalty, coefficients close to its own, and its held-out predictions."""
    if penalty.minimise is _lasso_step:
        emptying = np.abs((problem.weights * (problem.y - problem.mean)) @ problem.x).max() / len(problem.y)
        # With more columns than rows, a weak penalty only interpolates.
        path = max(emptying, 1e-12) * np.geomspace(1, 1e-4 if len(problem.y) > len(start) else 1e-2, _PATH)
    else:
        curvature = problem.mean * (1 - problem.mean) if problem.link is Link.LOGIT else 1
        path = curvature * np.geomspace(30, 1e-5, _PATH)
    splits = problem.splits()
    parts, betas, seen = [problem.part(~split) for split in splits], [start] * len(splits), np.any(splits, axis=0)
    risks: list[float] = []
    for strength in path:
        betas = [_newton(part, penalty, strength, beta, _ROUGH) for part, beta in zip(parts, betas, strict=True)]
        predicted = np.zeros(len(seen))
        for split, beta in zip(splits, betas, strict=True):
            predicted[split] = problem.link.inverse(problem.x[split] @ beta)
        risks.append(problem.risk(predicted[seen], seen))
        if risks[-1] == min(risks):
            best = float(strength), np.mean(betas, axis=0), predicted
        elif len(risks) - np.argmin(risks) > _PATIENCE:
            break
    return best


def _newton(problem: Problem, penalty: _Penalty, strength: float, beta: Floats, tolerance: float) -> Floats:
    """The first column is the intercept, which has no penalty."""
    x, y, shares, is_probability = problem.x, problem.y, problem.weights / len(problem.y), problem.link is Link.LOGIT

    def objective(beta: Floats) -> float:
        eta = x @ beta
        losses = softplus(eta) - y * eta if is_probability else (y - eta) ** 2 / 2
        return float(losses @ shares) + strength * penalty.size(beta[1:])

    lowest = objective(beta)
    for _ in range(100):
        mu = problem.link.inverse(x @ beta)
        scaled = x * np.sqrt(shares * np.maximum(mu * (1 - mu), 1e-10) if is_probability else shares)[:, None]
        hessian = scaled.T @ scaled
        hessian += 1e-10 * hessian.trace() * np.eye(len(beta))  # aliased columns would leave it singular
        linear = hessian @ beta + (shares * (y - mu)) @ x
        # Solve for the intercept in terms of the slopes, and leave only them to the penalty.
        lean = hessian[0, 1:] / hessian[0, 0]
        slopes = penalty.minimise(
            hessian[1:, 1:] - np.outer(lean, hessian[0, 1:]), linear[1:] - lean * linear[0], strength, beta[1:]
        )
        step = np.append(linear[0] / hessian[0, 0] - lean @ slopes, slopes) - beta
        for _ in range(20):
            if (reached := objective(beta + step)) <= lowest * (1 + 1e-14):
                break
            step /= 2
        beta, gain, lowest = beta + step, lowest - reached, reached
        if gain <= tolerance * lowest:
            break
    return beta

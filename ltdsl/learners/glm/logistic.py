"""Logistic regression of many fractional responses on one design.

Each response's coefficients maximise  Σ w (y η − log(1 + exp η)),  η = β·x,  less any prior's penalty.
The gradient, in double precision, decides the answer, and the Hessian only steers.
"""

import numpy as np

from ltdsl.learners.glm.basis import Basis
from ltdsl.learners.glm.convergence import ConvergenceCheck
from ltdsl.learners.glm.newton import SEPARATED_GAIN, newton
from ltdsl.learners.glm.penalty import Penalty
from ltdsl.learners.glm.quasi_newton import quasi_newton
from ltdsl.learners.glm.sums import Sums
from ltdsl.learners.links import logit
from ltdsl.learners.matrix import Matrix
from ltdsl.util.arrays import Flags, Floats, Numbers

_LARGE = 30_000  # entries in the design and the responses, from which single precision pays


def is_large(x: Matrix, y: Numbers) -> bool:
    """Whether a fit gains from a starting point."""
    return x.dense.size + y.size >= _LARGE


def solve_logistic(
    design: Matrix, basis: Basis, y: Numbers, weights: Floats | None, penalty: Penalty | None, start: Floats | None
) -> tuple[Floats, Flags]:
    """The coefficients (responses, the basis's columns), and which responses are separated. The intercept is first."""
    x, check = basis.x, ConvergenceCheck(design, basis)
    if weights is not None:
        penalty = penalty and penalty._replace(strength=penalty.strength / weights.mean())
        weights = weights / weights.mean()
    enough = SEPARATED_GAIN * (1 if weights is None else max(1e-4, weights.min()))
    with np.errstate(all="ignore"):
        if not is_large(x, y):
            return newton(Sums(x, y.astype(float), weights, penalty), _cold(x, y, weights), check, enough)
        beta = _cold(x, y, weights) if start is None else start.copy()
        unsolved, separated = quasi_newton(Sums(x, y, weights, penalty), beta, check), np.zeros(len(y), bool)
        if unsolved.any():
            penalty = penalty and penalty._replace(strength=penalty.strength[unsolved])
            sums, begin = Sums(x, y[unsolved], weights, penalty), _cold(x, y[unsolved], weights)
            # Go on from where the quick steps stopped, if they gained anything.
            gained = sums.loss(beta[unsolved]) < sums.loss(begin)
            begin[gained] = beta[unsolved][gained]
            beta[unsolved], separated[unsolved] = newton(sums, begin, check, enough)
    return beta, separated


def _cold(x: Matrix, y: Numbers, weights: Floats | None) -> Floats:
    beta = np.zeros((len(y), x.shape[0]))
    beta[:, 0] = logit((y.sum(axis=1, dtype=float) if weights is None else y @ weights) / y.shape[1])
    return beta

"""Newton's method for logistic regressions on one design. It is for small fits, and for those that are hard."""

from dataclasses import dataclass
from functools import cached_property
from math import inf, log
from typing import NamedTuple, Protocol

import numpy as np

from ltdsl.learners.glm.convergence import ConvergenceCheck
from ltdsl.learners.interface import NoConvergenceError
from ltdsl.util.arrays import Flags, Floats

_CONVERGED = 1e-5  # after a full step this short, the error is about its square
_ROUNDING = 1e-20  # of the gain
_LEAP = 15  # log odds
_MOST_STEPS = 200
SEPARATED_GAIN = 1e-8  # what is left to gain bounds the probabilities' distance from their limits


class Likelihood(Protocol):
    people: int

    def everything(self, responses: list[int], beta: Floats) -> tuple[Floats, Floats, Floats]:
        """Each response's gradient, Hessian and loss."""

    def gram(self) -> Floats:
        """The Hessian, if every row had a curvature of 1."""


class _Shared:
    def __init__(self, sums: Likelihood, check: ConvergenceCheck, enough: float) -> None:
        self.sums, self.check, self.enough = sums, check, enough
        # Under separation the Hessian is singular to rounding. This ridge is too weak to slow anything else.
        identity = np.identity(len(check.moments))
        self._stiffer, self._floor = 1 + 1e-14 * identity, 1e-40 * check.moments * identity

    def solve(self, hessian: Floats, gradient: Floats) -> Floats:
        return np.asarray(np.linalg.solve(hessian * self._stiffer + self._floor, gradient[..., None])[..., 0])

    @cached_property
    def gram(self) -> Floats:
        return self.sums.gram()


class _Point(NamedTuple):
    beta: Floats
    loss: float
    gradient: Floats
    hessian: Floats
    step: Floats  # Newton's, from here
    size: float
    gain: float  # step · gradient


@dataclass(slots=True)
class _NewtonSearch:
    """One response's progress."""

    response: int
    shared: _Shared
    trial: Floats
    best: _Point | None = None
    size: float = inf  # of the last step
    retreats: int = 0  # from it
    damping: float = 0.0
    may_have_leapt: bool = False  # whether a step was long enough to take some row to its limit
    is_spent: bool = False  # whether the last step had little to gain
    is_separated: bool = True  # until it is seen to converge

    def advance(self, point: _Point) -> bool:
        """Given what was found at the trial, choose the next. False once the trial is the answer."""
        check, people, enough = self.shared.check, self.shared.sums.people, self.shared.enough
        step, size, gain = point[4:]
        # Without a short step to end on, one more is taken after the gain has gone, and checked.
        is_done = size < _CONVERGED or (self.is_spent and gain < enough)
        self.is_spent = gain < enough
        if self.best and not point.loss <= self.best.loss * (1 + 1e-12) + 1e-10:
            self._retreat(self.best, point.loss)
            return True
        is_sure = size < _CONVERGED and (check.sees_every_row or gain < _ROUNDING)
        if is_sure or (is_done and check.is_balanced(point.gradient, point.hessian[0, 0])):
            has_arrived = size < _CONVERGED and gain < 1e-6 * enough
            # Along the last step, μ (1 − μ) averages gain / (people × size²).
            is_level = not has_arrived and gain < 1e-7 * people * size * size
            self.is_separated = is_level or (self.may_have_leapt and self._is_flat(point))
            self.trial = self.trial if self.is_separated else self.trial + step
            return False
        if self.damping:
            self.damping /= 2 if self.retreats else 10
            step = self._damped(point)
            self.damping *= float(step @ point.gradient) < 0.9 * gain  # until it holds nothing back
        # Steps that keep their length are heading for a limit: go there in strides. Each unit divides the gain by e.
        elif gain > enough and (size > 0.6 * self.size if gain < 1 else abs(size / self.size - 1) < 0.15):
            step = min(5, log(gain / enough) + 1) * step
        self.may_have_leapt |= people * size * size > _LEAP**2 or not check.sees_every_row
        self.best, self.trial, self.size, self.retreats = point, self.trial + step, size, 0
        return True

    def _retreat(self, best: _Point, loss: float) -> None:
        step, self.size = self.trial - best.beta, inf
        self.retreats += 1
        if self.damping or self.retreats > 2:
            shorter = max(2, min(loss / (best.loss + 1), 1e50) ** 0.5)
            self.damping += shorter * abs(float(step @ best.gradient / (step @ self.shared.gram @ step)))
            self.trial = best.beta + self._damped(best)
        else:
            self.trial = best.beta + step / 2.5

    def _damped(self, point: _Point) -> Floats:
        """Rows that are all but certain have no curvature, so a step can throw them many powers of ten too far.

        Lending every row some (Levenberg and Marquardt) holds those back, and leaves the rest of the step as it was.
        """
        return self.shared.solve(point.hessian + self.damping * self.shared.gram, point.gradient)

    def _is_flat(self, point: _Point) -> bool:
        """Whether some direction has no curvature left. A step may leap so far towards a limit that none follows."""
        try:
            np.linalg.cholesky(point.hessian - 1e-12 * self.shared.sums.people * self.shared.check.moments)
        except np.linalg.LinAlgError:
            return True
        return False


def newton(
    sums: Likelihood, start: Floats, check: ConvergenceCheck, enough: float = SEPARATED_GAIN
) -> tuple[Floats, Flags]:
    """The coefficients, and which responses are separated: those go on until their probabilities reach a limit."""
    shared = _Shared(sums, check, enough)
    active = searches = [_NewtonSearch(response, shared, beta) for response, beta in enumerate(start)]
    for _ in range(_MOST_STEPS):
        trials = np.array([search.trial for search in active])
        gradient, hessian, losses = sums.everything([search.response for search in active], trials)
        steps = shared.solve(hessian, gradient)
        sizes, gains = check.sizes(steps), np.vecdot(steps, gradient).tolist()
        points = map(_Point, trials, losses.tolist(), gradient, hessian, steps, sizes, gains)
        active = [search for search, point in zip(active, points, strict=True) if search.advance(point)]
        if not active:
            break
    for search in active:
        best = search.best
        if not (best and (best.gain < enough or check.is_balanced(best.gradient, best.hessian[0, 0]))):
            raise NoConvergenceError(f"it does not converge in {_MOST_STEPS} steps")
        search.trial = best.beta
    return np.array([search.trial for search in searches]), np.array([search.is_separated for search in searches])

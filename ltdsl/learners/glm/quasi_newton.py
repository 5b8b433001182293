"""Broyden's method for large logistic regressions on one design.

It gets close in single precision, from one Hessian for all the responses. The gradient in double precision then
decides the answer. It gives up on responses that do not converge briskly, as under separation.
"""

from math import inf

import numpy as np

from ltdsl.learners.glm.convergence import ConvergenceCheck
from ltdsl.learners.glm.sums import Sums
from ltdsl.util.arrays import Flags, Floats
from ltdsl.util.threads import parallel_map

# These are sizes of steps: the root mean square of the change in η.
_FAR = 0.7  # after a longer step, the Hessian is out of date
_LONGEST = 2.0
_CLOSE = 2e-7  # about as near as single precision gets
_ERROR = 1e-7
_MOST_STEPS = 24


def quasi_newton(sums: Sums, beta: Floats, check: ConvergenceCheck) -> Flags:
    """Improves `beta` (responses, columns) in place, and flags the responses that are left unsolved."""
    # Threads that never wait for each other beat those that share each pass, unless the passes are long.
    half = len(beta) // 2 if sums.is_quick else 0
    groups = [group for group in (range(half), range(half, len(beta))) if group]
    unsolved = np.ones(len(beta), bool)
    sums.prepare_single_precision()

    def solve(group: range) -> None:
        search = _QuasiNewtonSearch(sums, group, beta[group.start : group.stop], check)
        with np.errstate(all="ignore"):
            search.descend(list(range(len(group))), is_single=True)
            near = [r for r, size in enumerate(search.size) if size < 1e-3]
            unsolved[[group[r] for r in search.descend(near, is_single=False)]] = False

    parallel_map(solve, groups)
    return unsolved | check.may_be_separated(beta)


class _QuasiNewtonSearch:
    def __init__(self, sums: Sums, responses: range, beta: Floats, check: ConvergenceCheck) -> None:
        self.sums, self.responses, self.beta, self.check = sums, responses, beta, check
        self.step, self.gradient = np.zeros((2, *beta.shape))  # the last of each
        self.inverse = np.zeros((*beta.shape, beta.shape[1]))  # of each response's Hessian
        self.variance = np.zeros(len(beta))  # Σ w μ (1 − μ), when it was taken
        self.size, self.rate = [inf] * len(beta), [0.0] * len(beta)

    def descend(self, active: list[int], is_single: bool) -> list[int]:
        """Step until each response arrives, or stalls. Returns those that arrived."""
        arrived: list[int] = []
        for turn in range(_MOST_STEPS):
            if not active:
                break
            going = []
            for r, size in zip(active, self._step(active, is_single, learns=turn > 0), strict=True):
                # Each step shrinks the error about as the last two did, and rarely by more than 50.
                ratio, self.size[r] = size / (self.size[r] or inf), size
                if is_single or turn:  # a change of precision makes a jump
                    self.rate[r] = min(max(ratio, (ratio + self.rate[r]) / 2, 0.02), 1)
                left = size * self.rate[r]
                is_near = (left * self.rate[r] < _ERROR or left < _CLOSE) if is_single else left < _ERROR
                if is_near and (is_single or self.check.is_balanced(self.gradient[r], self.variance[r])):
                    arrived.append(r)
                elif size < 100 and (turn < 5 or self.rate[r] < 0.7):
                    going.append(r)
            active = going
        return arrived

    def _step(self, active: list[int], is_single: bool, learns: bool) -> list[float]:
        """One step of each, and its size. The first in either precision has no like gradient to learn from."""
        is_all = len(active) == len(self.beta)
        beta, inverse = (self.beta, self.inverse) if is_all else (self.beta[active], self.inverse[active])
        if is_single:
            beta[:] = beta.astype(np.float32)  # step from where the gradient is really taken
        responses, penalty = [self.responses[r] for r in active], self.sums.penalty
        if stale := [place for place, r in enumerate(active) if self.size[r] > _FAR]:
            gradient, hessian, scales = self.sums.gradient_and_hessian(responses, beta, stale)
            if penalty:
                inverse[stale] = _invert(hessian * scales[:, None, None] + penalty.hessian(responses)[stale])
            else:
                inverse[stale] = _invert(hessian.astype(float)) / scales[:, None, None]
            self.variance[[active[place] for place in stale]] = hessian[0, 0] * scales
        else:
            gradient = self.sums.gradient(responses, beta, is_single)
        if penalty:
            gradient = gradient - penalty.gradient(responses, beta)
        step = np.matvec(inverse, gradient)
        if learns and len(stale) < len(active):
            last, before = (self.step, self.gradient) if is_all else (self.step[active], self.gradient[active])
            # Broyden's correction, after which each inverse maps the gradient's last change to the last step.
            along = last / np.vecdot(last, before - gradient)[:, None]
            if stale:
                along[stale] = 0
            inverse += step[:, :, None] * along[:, None]
            step = np.matvec(inverse, gradient)
        sizes = self.check.sizes(step)
        if not max(sizes) <= _LONGEST:
            step /= np.maximum(1, np.array(sizes) / _LONGEST)[:, None]
        beta += step
        if is_all:
            self.gradient, self.step = gradient.astype(float), step
        else:
            self.beta[active], self.inverse[active] = beta, inverse
            self.gradient[active], self.step[active] = gradient, step
        return sizes


def _invert(hessian: Floats) -> Floats:
    try:
        return np.asarray(np.linalg.inv(hessian))
    except np.linalg.LinAlgError:
        return hessian * np.nan

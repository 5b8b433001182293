"""One response on one design: what every learner but the batched GLM works on."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ltdsl.learners.interface import Blend, LearnerError
from ltdsl.learners.links import Link
from ltdsl.learners.splits import deal
from ltdsl.util.arrays import Flags, Floats, Integers

LEAST_PROBABILITY = 1e-6
_FOLDS = 5
_ENOUGH_ROWS, _ENOUGH_EVENTS = 20_000, 200  # to validate on
WARNINGS_LOCK = threading.Lock()  # the warnings filter is shared by all threads


@dataclass
class Problem:
    x: Floats  # (rows, columns), on their own scale and without the intercept
    y: Floats  # (rows,)
    weights: Floats  # (rows,), with mean 1
    link: Link
    units: Integers  # (rows,)
    seed: int

    @property
    def mean(self) -> float:
        return float(np.average(self.y, weights=self.weights))

    def part(self, rows: Flags) -> Problem:
        weights = self.weights[rows]
        return Problem(self.x[rows], self.y[rows], weights / weights.mean(), self.link, self.units[rows], self.seed)

    def splits(self) -> list[Flags]:
        """The rows that each validation fold holds out. A large problem needs only its first folds."""
        units = self.units if np.ptp(self.units) else np.arange(len(self.y))
        is_probability = self.link is Link.LOGIT
        rarer = self.y if self.mean < 0.5 else 1 - self.y
        fold = deal(units, [rarer == 1] if is_probability else [], _FOLDS, self.seed)
        splits = []
        for number in range(fold.max() + 1):
            splits.append(fold == number)
            seen = fold <= number
            if seen.sum() >= _ENOUGH_ROWS and (not is_probability or rarer[seen].sum() >= _ENOUGH_EVENTS):
                break
        return splits

    def risk(self, predicted: Floats, rows: Flags | slice = slice(None)) -> float:
        """The mean log loss of a probability, or else the mean squared error, of predictions for these rows."""
        y = self.y[rows]
        if self.link is Link.LOGIT:
            predicted = bounded(predicted, self.link)
            losses = -y * np.log(predicted) - (1 - y) * np.log1p(-predicted)
        else:
            losses = (y - predicted) ** 2
        return float(losses @ self.weights[rows] / self.weights[rows].sum())


Predictor = Callable[[Floats], Floats]  # from (rows, columns) to the mean response


class Solution(NamedTuple):
    predict: Predictor
    # Where the learner validated itself: the predictions for the rows of `splits()`, each made without its split.
    validated: Floats | None = None  # (rows,)
    coefficients: Floats | None = None  # (1 + columns,), NaN where aliased
    blend: Blend | None = None
    remarks: tuple[str, ...] = ()


Method = Callable[[Problem], Solution]


def solve(method: Method, problem: Problem) -> Solution:
    """A constant response, or constant columns, leave nothing for a method to learn."""
    return method(problem) if np.ptp(problem.y) and np.ptp(problem.x, axis=0).any() else mean(problem)


def mean(problem: Problem) -> Solution:
    return Solution(partial(_constant, problem.mean))


def _constant(value: float, x: Floats) -> Floats:
    return np.full(len(x), value)


def bounded(predicted: Floats, link: Link) -> Floats:
    """No learner is trusted with a probability of 0 or 1, which targeting could not move."""
    if not np.isfinite(predicted).all():
        raise LearnerError("it predicts values that are missing or infinite")
    return predicted.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY) if link is Link.LOGIT else predicted


@contextmanager
def quietly() -> Iterator[None]:
    """For a library's solver, whose convergence the caller checks itself."""
    with WARNINGS_LOCK, warnings.catch_warnings(action="ignore"):
        yield

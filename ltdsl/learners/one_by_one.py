"""Make a learner of a method that fits one response at a time."""

from typing import NamedTuple

import numpy as np

from ltdsl.learners.glm.regression import constant_responses
from ltdsl.learners.interface import Blend, Change, Start, Summary, Training
from ltdsl.learners.links import Link
from ltdsl.learners.matrix import Matrix
from ltdsl.learners.problem import Method, Predictor, Problem, Solution, bounded, mean, solve
from ltdsl.util.arrays import Floats
from ltdsl.util.threads import parallel_map


class Predictors(NamedTuple):
    predictors: list[Predictor]  # one for each response
    link: Link
    centres: Floats
    summary: Summary

    def predict(self, x: Floats | Matrix, responses: slice = slice(None), change: Change | None = None) -> Floats:
        table = _table(x, self.centres)
        for column, values in zip(*change, strict=True) if change else ():
            table[:, column - 1] = values + self.centres[column]
        means = [
            predict(table) if constant else bounded(predict(table), self.link)
            for predict, constant in zip(self.predictors[responses], self.summary.constant[responses], strict=True)
        ]
        return self.link.apply(np.array(means, float))


class OneByOne(NamedTuple):
    method: Method

    def fit(self, training: Training, start: Start | None = None) -> Predictors:
        x, y, link = _table(training.x, training.centres), training.y, training.link
        weights = np.ones(len(x)) if training.weights is None else training.weights / training.weights.mean()
        units = np.arange(len(x)) if training.units is None else training.units
        constant = constant_responses(y, link)

        def solution(response: int) -> Solution:
            problem = Problem(x, y[response].astype(float), weights, link, units, training.seed)
            return mean(problem) if constant[response] else solve(self.method, problem)

        # At the step before a horizon, every regime has the same response.
        seen: dict[bytes, int] = {}
        twins = [seen.setdefault(response.tobytes(), number) for number, response in enumerate(y)]
        solved = dict(zip(seen.values(), parallel_map(solution, list(seen.values())), strict=True))
        solutions = [solved[twin] for twin in twins]

        coefficients = _stacked([solution.coefficients for solution in solutions])
        unused = np.flatnonzero(np.ptp(x, axis=0) == 0) + 1
        if coefficients is not None:
            unused = np.flatnonzero(np.isnan(coefficients).all(axis=0))
        summary = Summary(
            training.columns,
            coefficients,
            constant,
            np.zeros(len(y), bool),
            [] if constant.all() else unused.tolist(),
            _blend([solution.blend for solution in solutions]),
            tuple({remark: None for solution in solutions for remark in solution.remarks}),
        )
        return Predictors([solution.predict for solution in solutions], link, training.centres, summary)


def _table(design: Floats | Matrix, centres: Floats) -> Floats:
    """(rows, columns), as libraries expect it."""
    return np.add(np.asarray(design)[1:].T, centres[1:], order="C")


def _stacked(rows: list[Floats | None]) -> Floats | None:
    """(responses, …), with NaN for a response that needed no fit."""
    like = next((row for row in rows if row is not None), None)
    return None if like is None else np.array([np.full_like(like, np.nan) if row is None else row for row in rows])


def _blend(blends: list[Blend | None]) -> Blend | None:
    weights = _stacked([blend.weights[0] if blend else None for blend in blends])
    risks = _stacked([blend.risks[0] if blend else None for blend in blends])
    if weights is None or risks is None:
        return None
    return Blend(next(blend.members for blend in blends if blend), weights, risks)

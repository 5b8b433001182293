"""The super learner: a weighted mean of its members, with the weights that have the least cross-validated risk."""

from collections.abc import Mapping

import numpy as np
from scipy.optimize import LinearConstraint, minimize

from ltdsl.learners.interface import Blend
from ltdsl.learners.links import Link
from ltdsl.learners.problem import Method, Problem, Solution, bounded, solve
from ltdsl.util.arrays import Flags, Floats

_NEGLIGIBLE = 1e-4


def ensemble(problem: Problem, members: Mapping[str, Method]) -> Solution:
    link, splits = problem.link, problem.splits()
    seen = np.any(splits, axis=0)
    solutions = [solve(method, problem) for method in members.values()]
    validated = np.array(  # (members, rows)
        [
            validate(method, problem, solution, splits)
            for method, solution in zip(members.values(), solutions, strict=True)
        ]
    )
    weights = _best_weights(problem, validated[:, seen], seen)
    blended = weights @ validated
    risks = [problem.risk(predicted[seen], seen) for predicted in (*validated, blended)]
    used = [(weight, solution) for weight, solution in zip(weights, solutions, strict=True) if weight]
    predictors = [(weight, solution.predict) for weight, solution in used]
    return Solution(
        lambda x: np.sum([weight * bounded(predict(x), link) for weight, predict in predictors], axis=0),
        blended,
        blend=Blend(list(members), weights[None], np.array([risks])),
        remarks=tuple(remark for _, solution in used for remark in solution.remarks),
    )


def validate(method: Method, problem: Problem, solution: Solution, splits: list[Flags]) -> Floats:
    """The predictions for the rows of the splits, each made without its split."""
    if solution.validated is not None:
        return bounded(solution.validated, problem.link)
    predicted = np.zeros(len(problem.y))
    for split in splits:
        predicted[split] = solve(method, problem.part(~split)).predict(problem.x[split])
    return bounded(predicted, problem.link)


def _best_weights(problem: Problem, validated: Floats, rows: Flags) -> Floats:
    """Non-negative, with sum 1. The risk is convex in them."""
    y, shares = problem.y[rows], problem.weights[rows] / problem.weights[rows].sum()
    even = np.full(len(validated), 1 / len(validated))
    unit = min(problem.risk(predicted, rows) for predicted in validated) or 1.0

    def risk_and_gradient(weights: Floats) -> tuple[float, Floats]:
        predicted = bounded(weights @ validated, problem.link)
        slope = (predicted - y) * (1 / (predicted * (1 - predicted)) if problem.link is Link.LOGIT else 2)
        # Moves keep the sum at 1, so only the members' differences from the blend count.
        return problem.risk(predicted, rows) / unit, (validated - predicted) @ (shares * slope) / unit

    found = minimize(
        risk_and_gradient,
        even,
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(even),
        constraints=LinearConstraint(np.ones((1, len(even))), 1, 1),
        options={"ftol": 1e-10, "maxiter": 200},
    ).x
    found = np.where(found > _NEGLIGIBLE, found, 0)
    # Should the search stall, no single member may do better than the blend.
    candidates = [*np.eye(len(even)), found / found.sum() if found.any() else even]
    return np.asarray(min(candidates, key=lambda weights: problem.risk(weights @ validated, rows)))

"""A GLM as one method among others: ours within an ensemble, and statsmodels' for the other links."""

import numpy as np

from ltdsl.learners.glm.basis import independent_basis
from ltdsl.learners.glm.regression import Glm
from ltdsl.learners.interface import LearnerError, Training
from ltdsl.learners.links import Link
from ltdsl.learners.problem import Problem, Solution, quietly
from ltdsl.util.arrays import Floats

_CLASSES = {
    "logit": "Logit",
    "probit": "Probit",
    "cloglog": "CLogLog",
    "loglog": "LogLog",
    "cauchit": "Cauchy",
    "log": "Log",
    "identity": "Identity",
}


def glm(problem: Problem, link: str | None = None) -> Solution:
    centres = np.append(0, problem.x[0])
    design = np.vstack([np.ones(len(problem.x)), problem.x.T]) - centres[:, None]  # (columns, rows)
    # A link for probabilities cannot fit a response without bounds, such as the pseudo-outcome of `sdr`.
    if link not in (None, problem.link.value) and (problem.link is Link.LOGIT or link == "log"):
        return _with_link(problem, design, centres, str(link))
    scale = problem.link
    model = Glm().fit(Training(design, problem.y[None], problem.weights, scale, [""] * len(design), centres))
    assert model.summary.coefficients is not None
    coefficients = model.summary.coefficients[0]
    beta = np.nan_to_num(coefficients)
    return Solution(lambda x: scale.inverse(beta[0] + x @ beta[1:]), coefficients=coefficients)


def _with_link(problem: Problem, design: Floats, centres: Floats, link: str) -> Solution:
    kept = independent_basis(design).kept
    scales = np.abs(design[kept]).max(axis=1)
    is_probability = problem.link is Link.LOGIT
    if link == "log" and problem.mean <= 0:
        raise LearnerError("the log link needs a response with a positive mean")
    with quietly(), np.errstate(all="ignore"):
        from statsmodels.genmod import families
        from statsmodels.genmod.generalized_linear_model import GLM

        function = getattr(families.links, _CLASSES[link])()
        family = (families.Binomial if is_probability else families.Gaussian)(function)
        start = np.append(function(problem.mean), np.zeros(len(kept) - 1))
        try:
            model = GLM(problem.y, design[kept].T / scales, family, var_weights=problem.weights)
            fitted = model.fit(start, maxiter=200, atol=1e-10, rtol=1e-12)
        except (ValueError, np.linalg.LinAlgError) as error:
            raise LearnerError(f"statsmodels finds no solution with the {link} link") from error
    if not fitted.converged:
        raise LearnerError(f"the {link} link does not converge in 200 steps")
    if is_probability and (np.abs(fitted.mu - 0.5) > 0.5 + 1e-6).any():
        raise LearnerError(f"the {link} link gives probabilities outside 0 to 1")
    remarks: tuple[str, ...] = ()
    if is_probability and (np.abs(fitted.mu - 0.5) > 0.5 - 1e-10).any():
        remarks = ("gives some people a probability of 0 or 1<when>: there may be too few events for its terms",)

    coefficients = np.full(len(design), np.nan)
    coefficients[kept] = fitted.params / scales
    coefficients[0] -= coefficients[kept] @ centres[kept]
    beta = np.nan_to_num(coefficients)

    def predict(x: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.asarray(function.inverse(beta[0] + x @ beta[1:]))

    return Solution(predict, coefficients=coefficients, remarks=remarks)

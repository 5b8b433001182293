"""Any scikit-learn classifier or regressor, as a method."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from ltdsl.arrays import Floats, Integers, Numbers
from ltdsl.learners.interface import LearnerError
from ltdsl.learners.links import Link
from ltdsl.learners.problem import WARNINGS_LOCK, Problem, Solution, mean


def estimator(problem: Problem, template: Any) -> Solution:
    y: Numbers
    x, y, weights = problem.x, problem.y, problem.weights
    is_classifier = hasattr(template, "predict_proba")
    if is_classifier and problem.link is not Link.LOGIT:
        raise LearnerError("a classifier cannot fit a response that may leave 0 to 1; give a regressor")
    if is_classifier:
        # A fraction y is a 1 with weight y, and a 0 with weight 1 − y.
        shares = np.column_stack([1 - y, y]) * weights[:, None]
        rows, labels = np.nonzero(shares > 0)
        x, y, weights = x[rows], labels, shares[rows, labels]

    keywords: dict[str, Floats] = {}
    remarks: tuple[str, ...] = ()
    is_weighted = not np.allclose(weights, 1, rtol=0, atol=1e-12)
    if is_weighted and (keyword := _weight_keyword(template)):
        keywords = {keyword: weights}
    elif is_weighted:
        drawn = _draw(weights, len(problem.y), problem.seed)
        x, y = x[drawn], y[drawn]
        remarks = (f"learns from rows drawn by their weights<when>, as {type(template).__name__} takes no weights",)
        if not np.ptp(y):
            return mean(problem)._replace(remarks=remarks)

    with _reported():
        model = clone(template)
        unseeded = [
            name for name, value in model.get_params().items() if name.endswith("random_state") and value is None
        ]
        model.set_params(**dict.fromkeys(unseeded, problem.seed % 2**31))
        model.fit(x, y, **keywords)

    def predict(x: Floats) -> Floats:
        with _reported():
            return np.asarray(model.predict_proba(x)[:, 1] if is_classifier else model.predict(x), float).reshape(
                len(x)
            )

    return Solution(predict, remarks=remarks)


def _weight_keyword(model: Any) -> str | None:
    """The argument of `fit` that carries weights to the final estimator."""
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        keyword = _weight_keyword(last)
        return keyword and f"{name}__{keyword}"
    if has_fit_parameter(model, "sample_weight"):
        return "sample_weight"
    # A search, such as GridSearchCV, passes its arguments on.
    return _weight_keyword(model.estimator) if hasattr(model, "estimator") and hasattr(model, "refit") else None


def _draw(weights: Floats, size: int, seed: int) -> Integers:
    """Systematic sampling: each row comes up its expected number of times, to within one."""
    edges = np.cumsum(weights)
    points = (np.arange(size) + np.random.default_rng(seed).random()) * edges[-1] / size
    return np.asarray(np.searchsorted(edges[:-1], points))


@contextmanager
def _reported() -> Iterator[None]:
    try:
        with WARNINGS_LOCK:  # scikit-learn swaps the warnings filter as it works
            yield
    except Exception as error:
        raise LearnerError(f"{type(error).__name__}: {' '.join(str(error).split())}") from error

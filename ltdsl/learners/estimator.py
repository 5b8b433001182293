"""Any scikit-learn classifier or regressor, as a method."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from ltdsl.learners.interface import LearnerError
from ltdsl.learners.links import Link
from ltdsl.learners.problem import WARNINGS_LOCK, Problem, Solution, mean
from ltdsl.util.arrays import Floats, Integers, Numbers

_REWEIGHING = ("class_weight", "is_unbalance")


def estimator(problem: Problem, template: Any) -> Solution:
    y: Numbers
    order = _shuffled(problem)
    x, y, weights = problem.x[order], problem.y[order], problem.weights[order]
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
    if any(name.endswith(_REWEIGHING) and value for name, value in template.get_params().items()):
        remarks = ("reweighs its classes<when>, so what it predicts are not probabilities",)
    is_weighted = not np.allclose(weights, 1, rtol=0, atol=1e-12)
    if is_weighted and (keyword := _weight_keyword(template)):
        keywords = {keyword: weights}
    elif is_weighted:
        drawn = _draw(weights, len(problem.y), problem.seed)
        x, y = x[drawn], y[drawn]
        name = type(template).__name__
        remarks += (f"learns from rows drawn by their weights<when>, as this {name} takes no weights throughout",)
        if not np.ptp(y):
            return mean(problem)._replace(remarks=remarks)

    with _reported():
        model = _own_copy(template, problem.seed % 2**31)
        model.fit(x, y, **keywords)

    def predict(x: Floats) -> Floats:
        with _reported():
            return np.asarray(model.predict_proba(x)[:, 1] if is_classifier else model.predict(x), float).reshape(
                len(x)
            )

    return Solution(predict, remarks=remarks)


def _shuffled(problem: Problem) -> Integers:
    """The rows, with their units in random order and each unit's together.

    They come sorted by follow-up, and an estimator's own validation takes them in runs without shuffling.
    """
    unit = np.unique(problem.units, return_inverse=True)[1]
    chance = np.random.default_rng(problem.seed)
    within = chance.random(len(unit))
    return np.lexsort([within, chance.permutation(unit.max() + 1)[unit]])


def _own_copy(template: Any, seed: int) -> Any:
    """Every part that has no seed, such as a step or a splitter, gets this one."""
    model = clone(template)
    for part in (model, *model.get_params().values()):
        if getattr(part, "random_state", seed) is None:
            part.random_state = seed
        # LightGBM has one count of threads for the whole process, and our own trees rely on its staying at 1.
        if type(part).__module__.startswith("lightgbm"):
            part.n_jobs = 1
    return model


def _weight_keyword(model: Any) -> str | None:
    """The argument of `fit` that carries weights to the final estimator."""
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        keyword = _weight_keyword(last)
        return keyword and f"{name}__{keyword}"
    # A wrapper, such as a search or a calibration, uses the weights throughout only if they have their usual name.
    # Any part that lacked them would take every fraction for a half.
    if (inner := getattr(model, "estimator", None)) is not None and _weight_keyword(inner) != "sample_weight":
        return None
    is_search = inner is not None and hasattr(model, "refit")  # it passes its arguments on
    return "sample_weight" if is_search or has_fit_parameter(model, "sample_weight") else None


def _draw(weights: Floats, size: int, seed: int) -> Integers:
    """One draw from each of `size` equal stretches of the weights, so a row comes up about as often as it should."""
    edges = np.cumsum(weights)
    points = (np.arange(size) + np.random.default_rng([seed, 1]).random(size)) * edges[-1] / size
    return np.asarray(np.searchsorted(edges[:-1], points))


@contextmanager
def _reported() -> Iterator[None]:
    try:
        with WARNINGS_LOCK:  # scikit-learn swaps the warnings filter as it works
            yield
    except Exception as error:
        raise LearnerError(f"{type(error).__name__}: {' '.join(str(error).split())}") from error

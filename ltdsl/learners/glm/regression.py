"""The default learner: logistic regression, or least squares."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ltdsl.learners.glm.basis import Basis, independent_basis
from ltdsl.learners.glm.logistic import is_large, solve_logistic
from ltdsl.learners.glm.penalty import Penalty, penalty_for
from ltdsl.learners.glm.sums import rows_per_block
from ltdsl.learners.interface import Change, NoConvergenceError, Start, Summary, Training
from ltdsl.learners.links import Link
from ltdsl.learners.matrix import Matrix
from ltdsl.util.arrays import Flags, Floats, Numbers
from ltdsl.util.threads import blocks, parallel_map


class LinearModel(NamedTuple):
    beta: Floats  # (responses, columns), on the centred design
    summary: Summary

    def predict(self, x: Floats | Matrix, responses: slice = slice(None), change: Change | None = None) -> Floats:
        beta, design = self.beta[responses], Matrix.of(x)
        eta = np.empty((len(beta), x.shape[1]))
        unchanged, varying = beta, []
        if change and change.columns:
            # What is the same for everyone joins the intercept.
            same = [values[0] if values.strides == (0,) else 0.0 for values in change.values]
            varying = [(beta[:, c, None], values) for c, values in zip(*change, strict=True) if values.strides != (0,)]
            unchanged = beta.copy()
            unchanged[:, 0] += beta[:, change.columns] @ same
            unchanged[:, change.columns] = 0

        def of_block(rows: slice) -> None:
            design.on(rows).combined(unchanged, out=eta[:, rows])
            for slope, values in varying:
                eta[:, rows] += slope * values[rows]

        parallel_map(of_block, blocks(x.shape[1], rows_per_block(len(design.dense), len(beta))))
        return eta


class Glm:
    def fit(self, training: Training, start: Start | None = None) -> LinearModel:
        x, (y, _, link, columns, centres) = Matrix.of(training.x), training[1:6]
        beta = np.zeros((len(y), len(columns)))
        constant = constant_responses(y, link)
        if constant.any():
            beta[constant, 0] = link.apply(y[constant, 0].astype(float))
        separated, shrunk = np.zeros(len(y), bool), False
        aliased: list[int] = []
        if not constant.all():
            varying = np.flatnonzero(~constant)
            theirs = training._replace(y=y[varying]) if constant.any() else training
            if link is Link.IDENTITY:
                basis, solved, penalty = _least_squares(x, theirs)
            else:
                guess = _guess(training, start) if is_large(x, theirs.y) else None
                basis, solved, penalty, separated[varying] = _logistic(
                    x, theirs, None if guess is None else guess[varying]
                )
            if penalty:
                separated[varying] &= penalty.strength == 0
                shrunk = penalty.matters
            beta[varying[:, None], basis.kept] = solved if basis.mixing is None else solved @ basis.mixing
            aliased = sorted(set(range(len(columns))) - set(basis.kept))
        coefficients = beta.copy()
        coefficients[:, 0] -= beta @ centres
        coefficients[:, aliased] = np.nan
        return LinearModel(beta, Summary(columns, coefficients, constant, separated, aliased, shrunk=shrunk))


def _least_squares(x: Matrix, training: Training) -> tuple[Basis, Floats, Penalty | None]:
    basis, y, weights = independent_basis(x, may_sample=False), training.y, training.weights
    if weights is None:
        gram, weighted = basis.moments * x.shape[1], y.astype(float, copy=False)
    else:
        gram, weighted = basis.x.gram(weights), y * weights
    if penalty := penalty_for(training, basis):
        gram = gram + penalty.hessian(slice(None))
        return basis, np.asarray(np.linalg.solve(gram, basis.x.projected(weighted)[..., None])[..., 0]), penalty
    return basis, np.asarray(np.linalg.solve(gram, basis.x.projected(weighted).T).T), None


def _logistic(x: Matrix, training: Training, guess: Floats | None) -> tuple[Basis, Floats, Penalty | None, Flags]:
    def solve(basis: Basis, guess: Floats | None) -> tuple[Basis, Floats, Penalty | None, Flags]:
        penalty = penalty_for(training, basis)
        solved, separated = solve_logistic(x, basis, training.y, training.weights, penalty, guess)
        return basis, solved, penalty, separated

    basis = independent_basis(x)
    if guess is not None:
        guess = guess[:, basis.kept]
        guess = guess if basis.mixing is None else np.asarray(guess @ np.linalg.inv(basis.mixing))
    try:
        return solve(basis, guess)
    except (NoConvergenceError, np.linalg.LinAlgError):
        # Wild values beyond the sample may have made the columns collinear.
        return solve(independent_basis(x, may_sample=False), None)


def constant_responses(y: Numbers, link: Link) -> Flags:
    """Probabilities that stand for certainty may differ by rounding."""
    tolerance = 1e-13 if link is Link.LOGIT else 0
    ends = zip(y, y[:, 0].tolist(), y[:, -1].tolist(), strict=True)
    return np.array(
        [abs(first - last) <= tolerance and row.max() <= row.min() + tolerance for row, first, last in ends]
    )


def _guess(training: Training, start: Start | None) -> Floats | None:
    """The neighbour's coefficients, matched by the columns' names."""
    if start is None or (neighbour := start.model.summary).coefficients is None:
        return None
    if (neighbour.separated | neighbour.constant).any():
        return None
    if not training.prior and len(training.y) == 1 and training.y.sum(dtype=float) < 10 * len(training.columns):
        return None  # with so few events for each column, the coefficients are mostly noise
    place = {name: number for number, name in enumerate(neighbour.columns)}
    if not set(place) <= set(training.columns) and len(training.columns) < len(place) * 0.8:
        return None
    matched = np.array([place.get(name, -1) for name in training.columns])
    guess: Floats = neighbour.coefficients[start.responses][:, matched]
    guess[(matched < 0) | np.isnan(guess)] = 0
    guess[:, 0] += guess @ training.centres
    return guess

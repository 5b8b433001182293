"""Tell a design's rows from the same rows with one column shifted. The log odds of being shifted are predicted."""

from typing import NamedTuple

import numpy as np

from ltdsl.learners.glm.basis import independent_basis
from ltdsl.learners.glm.convergence import ConvergenceCheck
from ltdsl.learners.glm.logistic import is_large
from ltdsl.learners.glm.quasi_newton import quasi_newton
from ltdsl.learners.glm.regression import Glm, LinearModel
from ltdsl.learners.glm.sums import Piece, Sums
from ltdsl.learners.interface import Learner, Model, Start, Summary, Training
from ltdsl.learners.links import expit, expit_of_negated
from ltdsl.learners.matrix import Matrix
from ltdsl.util.arrays import Floats, Numbers


class ShiftClassifier(NamedTuple):
    """Each response holds the amounts of one shift. Only a GLM takes several, which then share the design."""

    learner: Learner
    column: str

    def fit(self, training: Training, start: Start | None = None) -> Model:
        x, shifts, column = Matrix.of(training.x), training.y, training.columns.index(self.column)
        if not isinstance(self.learner, Glm):
            (shift,) = shifts
            return self.learner.fit(_stacked(training, column, shift))
        beta, unsolved = np.zeros((len(shifts), x.shape[0])), np.ones(len(shifts), bool)
        separated, aliased = np.zeros(len(shifts), bool), set[int]()
        if is_large(x, shifts) and (basis := independent_basis(x)).mixing is None and column in basis.kept:
            weights = None if training.weights is None else training.weights / training.weights.mean()
            solved = beta[:, basis.kept]
            unsolved = quasi_newton(
                _Pairs(basis.x, shifts, weights, basis.kept.index(column)), solved, ConvergenceCheck(x, basis)
            )
            beta[:, basis.kept], aliased = solved, set(range(x.shape[0])) - set(basis.kept)
        for r in np.flatnonzero(unsolved):
            model = self.learner.fit(_stacked(training, column, shifts[r]))
            beta[r], separated[r] = model.beta[0], model.summary.separated[0]
            aliased |= set(model.summary.aliased)
        coefficients = beta.copy()
        coefficients[:, 0] -= beta @ training.centres
        coefficients[:, sorted(aliased)] = np.nan
        constant = np.zeros(len(shifts), bool)
        return LinearModel(beta, Summary(training.columns, coefficients, constant, separated, sorted(aliased)))


def _stacked(training: Training, column: int, shift: Floats) -> Training:
    """The observed rows, with a response of 0, and then the shifted ones, with 1."""
    x = np.tile(np.asarray(training.x), 2)
    x[column, len(shift) :] += shift
    weights, units = (None if values is None else np.tile(values, 2) for values in (training.weights, training.units))
    return training._replace(x=x, y=np.repeat([[0.0, 1.0]], len(shift), axis=1), weights=weights, units=units)  # type: ignore[arg-type]


class _Pairs(Sums):
    """The logistic gradient of the stacked rows, without stacking them."""

    def __init__(self, x: Matrix, shifts: Numbers, weights: Floats | None, column: int) -> None:
        super().__init__(x, shifts, weights)
        self._column = column

    def _terms(self, piece: Piece, responses: list[int], beta: Numbers, sharing: list[int]) -> tuple[Numbers, Numbers]:
        shifts, eta = piece.responses(responses), piece.x.combined(beta)
        # The chance of the wrong label, for the shifted row and for the observed one.
        shifted, observed = expit_of_negated(eta + beta[:, self._column, None] * shifts), expit(eta, out=eta)
        # The Hessian only steers, so it may ignore the shift.
        variance = self._variance(shifted, sharing) + self._variance(observed, sharing)
        along = np.vecdot(piece.weighted(shifted), shifts)
        gradient = piece.x.projected(np.subtract(shifted, piece.weighted(observed), out=shifted))
        gradient[:, self._column] += along
        return gradient, variance

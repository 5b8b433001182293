"""Tell a design's rows from the same rows with one column shifted. The log odds of being shifted are predicted."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ltdsl.learners.glm.basis import independent_basis
from ltdsl.learners.glm.convergence import ConvergenceCheck
from ltdsl.learners.glm.logistic import is_large
from ltdsl.learners.glm.quasi_newton import quasi_newton
from ltdsl.learners.glm.regression import Glm, LinearModel
from ltdsl.learners.glm.sums import Piece, Sums
from ltdsl.learners.interface import Change, Learner, Model, Start, Summary, Training
from ltdsl.learners.links import Link, expit, expit_of_negated
from ltdsl.learners.matrix import Matrix
from ltdsl.util.arrays import Floats, Numbers

_LEAST_SHARE, _LEAST_PEOPLE = 0.02, 30  # in a piece of the dose's range
_NEAREST = 0.05  # of the people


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
        varies = np.ptp(shifts, axis=1) > 1e-5 * np.abs(shifts).max(axis=1)
        separated, aliased = np.zeros(len(shifts), bool), set[int]()
        if is_large(x, shifts) and (basis := independent_basis(x)).mixing is None and column in basis.kept:
            weights = None if training.weights is None else training.weights / training.weights.mean()
            solved = beta[:, basis.kept]
            unsolved = quasi_newton(
                _Pairs(basis.x, shifts, weights, basis.kept.index(column)), solved, ConvergenceCheck(x, basis)
            )
            beta[:, basis.kept], aliased = solved, set(range(x.shape[0])) - set(basis.kept)
        for r in np.flatnonzero(unsolved & ~varies):
            model = self.learner.fit(_stacked(training, column, shifts[r]))
            beta[r], separated[r] = model.beta[0], model.summary.separated[0]
            aliased |= set(model.summary.aliased)
        coefficients = beta.copy()
        coefficients[:, 0] -= beta @ training.centres
        coefficients[:, sorted(aliased)] = np.nan
        constant = np.zeros(len(shifts), bool)
        coefficients[varies], separated[varies] = np.nan, False  # a ratio of 0 is no fault of such a fit
        linear = LinearModel(beta, Summary(training.columns, coefficients, constant, separated, sorted(aliased)))
        return _Classifiers(
            linear, {r: _piecewise(training, column, shifts[r]) for r in np.flatnonzero(varies).tolist()}
        )


class _Classifiers(NamedTuple):
    linear: LinearModel  # of the constant shifts
    others: dict[int, Callable[[Floats], Floats]]

    @property
    def summary(self) -> Summary:
        return self.linear.summary

    def predict(self, x: Floats | Matrix, responses: slice = slice(None), change: Change | None = None) -> Floats:
        eta = self.linear.predict(x)
        for r, predict in self.others.items():
            eta[r] = predict(np.asarray(x))
        return eta[responses]


def _piecewise(training: Training, column: int, shift: Floats) -> Callable[[Floats], Floats]:
    """For a shift that varies, as by a factor or up to a threshold, whose log ratio is no straight line.

    Rescaling a normal dose makes it quadratic in the dose and its expected value. It jumps at the ends of the doses
    that are moved, and of those that they are moved to, so each piece between these ends has a line of its own.
    """
    x, weights = np.asarray(training.x), np.ones(len(shift)) if training.weights is None else training.weights
    dose, history, root = x[column], np.delete(x, column, axis=0), np.sqrt(weights)
    history = history / (sizes := np.abs(history).max(axis=1, keepdims=True).clip(1e-300))
    slopes = np.insert(np.linalg.lstsq((history * root).T, dose * root)[0] / sizes[:, 0], column, 0)
    moved, given = dose[shift != 0], (dose + shift)[shift != 0]
    ends = [end for doses in (moved, given) for end in (doses.max(), np.nextafter(doses.min(), -np.inf))]
    # Where a cap heaps people on one value, the nearest doses stand for them.
    ranks = np.average(dose <= given[0], weights=weights) + np.array([-_NEAREST, _NEAREST])
    if is_heaped := np.ptp(given) < 1e-6 * np.ptp(dose):
        ends += [*np.quantile(dose, ranks.clip(0, 1), weights=weights, method="inverted_cdf")]
    cuts: list[float] = []
    for end in ends:
        people = np.bincount(np.searchsorted(sorted([*cuts, end]), dose), weights, len(cuts) + 2)
        if people.min() >= max(_LEAST_PEOPLE, _LEAST_SHARE * people.sum()):
            cuts.append(end)

    def widened(rows: Floats) -> Floats:
        taken, expected = rows[column], slopes @ rows
        terms = (1, expected) if is_heaped else (1, expected, taken)  # a slope would single the heap out
        pieces = [(taken > cut) * term for cut in cuts for term in terms]
        return np.vstack([rows, taken * taken, taken * expected, expected * expected, *pieces])

    stacked = _stacked(training, column, shift)
    wide = widened(np.asarray(stacked.x))
    model = Glm().fit(Training(wide, stacked.y, stacked.weights, Link.LOGIT, [""] * len(wide), np.zeros(len(wide))))
    return lambda rows: model.predict(widened(rows))[0]


def _stacked(training: Training, column: int, shift: Floats) -> Training:
    """The observed rows, with a response of 0, and then the shifted ones, with 1."""
    x = np.tile(np.asarray(training.x), 2)
    x[column, len(shift) :] += shift
    weights, units = (None if values is None else np.tile(values, 2) for values in (training.weights, training.units))
    y = np.repeat([[0.0, 1.0]], len(shift), axis=1)
    return training._replace(x=x, y=y, weights=weights, units=units, prior=None)  # type: ignore[arg-type]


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

import numpy as np
import pytest
import statsmodels.api as sm

from ltdsl.learners.glm.regression import Glm
from ltdsl.learners.interface import Training
from ltdsl.learners.links import Link
from ltdsl.learners.shifts import ShiftClassifier


@pytest.mark.parametrize("rows", [200, 6_000])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_family_of_shifts_gets_the_coefficients_of_each_stacked_fit(rows, weighted):
    rng = np.random.default_rng(rows)
    lab, noise = rng.normal(size=(2, rows))
    dose, weights = lab + noise, rng.uniform(0.2, 3, rows) if weighted else None
    x = np.array([np.ones(rows), lab, np.zeros(rows), dose])
    shifts = np.array([np.full(rows, 0.1), np.full(rows, -2.5)])
    training = Training(x, shifts, weights, Link.LOGIT, ["(Intercept)", "lab", "constant", "dose"], np.zeros(4))
    summary = ShiftClassifier(Glm(), "dose").fit(training).summary
    assert summary.aliased == [2]
    for shift, coefficients in zip(shifts, summary.coefficients, strict=True):
        stacked = sm.add_constant(np.column_stack([np.tile(lab, 2), np.concatenate([dose, dose + shift])]))
        both = None if weights is None else np.tile(weights, 2)
        expected = sm.GLM(np.repeat([0, 1], rows), stacked, sm.families.Binomial(), var_weights=both).fit(tol=1e-12)
        assert coefficients[[0, 1, 3]] == pytest.approx(expected.params, abs=1e-6)

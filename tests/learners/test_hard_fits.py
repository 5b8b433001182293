"""Logistic fits on which a solver is tempted to stop early, or never to stop. The score must be zero."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import ltdsl
from ltdsl.learners.glm.multinomial import Multinomial
from ltdsl.learners.interface import Training
from ltdsl.learners.links import Link
from tests.learners.test_glm import draw, fit, oracle


@pytest.mark.parametrize("people", [3_000, 12_000])
@pytest.mark.parametrize("row", [0, -1])
@pytest.mark.parametrize("wild", [1e5, 1e7, 1e10])
def test_a_wild_value_that_agrees_with_the_trend_changes_nobody_else(people, row, wild):
    _, x, y = draw(people, intercept=-3)
    expected = oracle(np.delete(x, row, axis=1), np.delete(y, row)).fittedvalues
    x[4, row], y[row] = wild, 0
    assert_allclose(np.delete(fit(x, y)[1][0], row), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("scale", [1e18, 1e20, 1e30])
def test_a_column_whose_square_overflows_single_precision(scale):
    _, x, y = draw(8_000)
    expected = oracle(x, y).fittedvalues
    x[2] *= scale
    assert_allclose(fit(x, y)[1][0], expected, rtol=0, atol=2e-7)


def rare_levels(seed):
    """A rare outcome, and rare levels in which it is common."""
    rng = np.random.default_rng(seed)
    z, levels = rng.normal(size=(2, 4_000)), rng.random((4, 4_000)) < np.array([[4], [8], [8], [30]]) / 4_000
    y = rng.random(4_000) < expit(np.where(levels.any(axis=0), 0.5, -6 + 2 * z[0] + 3 * (z[1] > 0)))
    return np.vstack([z[0], z[1] > 0, levels]), y.astype(float), rng.lognormal(0, 1.5, 4_000)


@pytest.mark.parametrize("seed", range(17))
def test_steps_that_overshoot_in_rare_levels_come_back(seed):
    x, y, weights = rare_levels(seed)
    model, (fitted,) = fit(x, y, weights)
    assert_allclose(x @ (weights * (y - fitted)), 0, atol=1e-3)
    assert model.summary.separated[0] == any(level.any() and np.ptp(y[level == 1]) == 0 for level in x[2:])


@pytest.mark.parametrize("seed", [0, 4, 12, 16])
def test_they_come_back_for_a_decision_of_three_levels_too(seed):
    x, treated, weights = rare_levels(seed)
    x, level = np.vstack([np.ones(4_000), x]), treated * (1 + (np.random.default_rng(seed).random(4_000) < 0.5))
    y = np.equal.outer(np.arange(3), level).astype(float)
    model = Multinomial().fit(Training(x, y, weights, Link.LOGIT, list("abcdefg"), np.zeros(7)))
    assert_allclose(((y - expit(model.predict(x))) * weights) @ x.T, 0, atol=1e-3)


@pytest.mark.parametrize("people", [2_000, 12_000])
def test_separation_is_found_where_one_step_leaps_to_the_limit(people):
    _, x, y = draw(people, intercept=-6)
    x[1], y[:3] = np.arange(people) < 3, 1
    assert fit(x, y)[0].summary.separated.all()


@pytest.mark.parametrize("asked", ["estimate on", "msm y ~ a"])
def test_a_fit_that_does_not_converge_gives_no_number(monkeypatch, asked):
    monkeypatch.setattr("ltdsl.learners.glm.newton._MOST_STEPS", 1)
    table = pl.DataFrame({"a": [0, 1] * 20, "y": [0, 1, 0, 1, 1, 0, 0, 1] * 5})
    with pytest.raises(ltdsl.DataError, match="does not converge"):
        ltdsl.compile(f"decide a\noutcome y: binary\nregime on: a = 1\n{asked}").run(table)


@pytest.mark.parametrize("kind", ["binary", "continuous"])
@pytest.mark.parametrize("curve", ["poly(load, 2)", "ns(load, 4)"])
def test_a_curve_in_a_skewed_covariate_keeps_its_columns_however_the_rows_are_sorted(curve, kind):
    rng = np.random.default_rng(3)
    z, x = rng.normal(size=(2, 12_000))
    a, y = rng.logistic(size=(2, 12_000)) < 0.7 * z + 0.5 * x
    table = pl.DataFrame({"load": np.exp(9 + 2.5 * z), "x": x, "a": a * 1, "y": y * 1})
    models = f"model a ~ {curve} + x\nmodel y ~ {curve} + x + a"
    study = ltdsl.compile(f"baseline load, x\ndecide a\noutcome y: {kind}\n{models}\nregime on: a = 1\nestimate on")
    results = [study.run(rows) for rows in (table, table.sort("load"))]
    assert_allclose(*(one.estimates.select("estimate", "se") for one in results), rtol=0, atol=1e-7)
    assert not {found.code for one in results for found in one.diagnostics} & {"aliased-term", "separation"}

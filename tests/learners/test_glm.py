"""The GLM solver against statsmodels, on both sides of the size from which it uses single precision."""

import warnings

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

from ltdsl.learners.glm.basis import independent_basis
from ltdsl.learners.glm.regression import Glm
from ltdsl.learners.interface import Start, Training
from ltdsl.learners.links import Link

sizes = pytest.mark.parametrize("people", [800, 30_000])


def fit(covariates, y, weights=None, link=Link.LOGIT, start=None):
    """The model and its fitted means. The design is centred as the product centres it."""
    centres = np.r_[0, np.median(covariates[:, :5], axis=1)]
    x = np.vstack([np.ones(covariates.shape[1]), covariates]) - centres[:, None]
    names = [f"x{i}" for i in range(len(x))]
    model = Glm().fit(Training(x, np.atleast_2d(y), weights, link, names, centres), start)
    return model, link.inverse(model.predict(x))


def oracle(covariates, y, weights=None):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sm.GLM(y, sm.add_constant(covariates.T), sm.families.Binomial(), var_weights=weights).fit(tol=1e-12)


def draw(people, seed=0, intercept=-0.5, columns=5):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(columns, people))
    x[1] = x[1] > 0.8
    return rng, x, (rng.random(people) < expit(intercept + np.linspace(0.8, -0.5, columns) @ x)).astype(np.int8)


@sizes
def test_coefficients_match(people):
    _, x, y = draw(people)
    model, _ = fit(x, y)
    assert_allclose(model.summary.coefficients[0], oracle(x, y).params, rtol=0, atol=3e-7)
    assert not model.summary.separated.any()


@sizes
@pytest.mark.parametrize("scales", [[1e9, 1, 1e-9, 1e4, 1e-5], [1e30, 1e-30, 1, 1, 1]])
def test_scale_and_shift_change_no_probability(people, scales):
    _, x, y = draw(people)
    awkward = (x + np.array([0, 0, 0, 1e5, 2000])[:, None]) * np.array(scales)[:, None]
    assert_allclose(fit(awkward, y)[1][0], oracle(x, y).fittedvalues, rtol=0, atol=2e-7)


@sizes
@pytest.mark.parametrize("closeness", [1e-2, 1e-4, 1e-6])
def test_nearly_collinear_columns_are_all_kept(people, closeness):
    _, x, y = draw(people)
    nearly = x.copy()
    nearly[4] = x[0] + x[2] + closeness * x[4]
    model, fitted = fit(nearly, y)
    assert model.summary.aliased == []
    assert_allclose(fitted[0], oracle(x, y).fittedvalues, rtol=0, atol=2e-7)


@sizes
def test_the_later_of_aliased_columns_is_left_out(people):
    _, x, y = draw(people)
    model, fitted = fit(np.vstack([x[:2], 3 * x[0] - x[1], np.full(people, 0.1), x[2:]]), y)
    assert model.summary.aliased == [3, 4]
    assert_allclose(fitted[0], oracle(x, y).fittedvalues, rtol=0, atol=2e-7)


@pytest.mark.parametrize("order", ["random", "events last"])
def test_rare_outcome(order):
    _, x, y = draw(60_000, intercept=-8)
    rows = np.argsort(y, kind="stable") if order == "events last" else slice(None)
    model, _ = fit(x[:, rows], y[rows])
    assert 20 < y.sum() < 80
    assert_allclose(model.summary.coefficients[0], oracle(x, y).params, rtol=0, atol=1e-6)


def test_a_level_that_only_the_last_rows_have():
    _, x, y = draw(40_000)
    x[1], y[-6:] = np.arange(40_000) >= 39_994, [0, 1, 1, 0, 0, 0]
    assert_allclose(fit(x, y)[1][0], oracle(x, y).fittedvalues, rtol=0, atol=1e-6)


@sizes
def test_unlike_fractional_responses_with_weights_in_one_batch(people):
    rng, x, _ = draw(people)
    slopes = rng.normal(size=(7, 5)) * np.linspace(0.1, 1.5, 7)[:, None]
    y = expit(np.linspace(-5, 3, 7)[:, None] + slopes @ x + rng.normal(size=(7, people)))
    weights = rng.lognormal(0, 1, people)
    for response, fitted in zip(y, fit(x, y, weights)[1], strict=True):
        assert_allclose(fitted, oracle(x, response, weights).fittedvalues, rtol=0, atol=5e-7)


@sizes
def test_least_squares(people):
    rng, x, _ = draw(people)
    y, weights = 1e6 + x[0] + rng.normal(size=people), rng.lognormal(0, 1, people)
    expected = sm.WLS(y, sm.add_constant(x.T), weights).fit().params
    assert_allclose(fit(x, y, weights, Link.IDENTITY)[0].summary.coefficients[0], expected, rtol=0, atol=1e-7)


@sizes
@pytest.mark.parametrize("certain", [1, 40])
def test_quasi_separation_gives_the_limiting_probabilities(people, certain):
    _, x, y = draw(people)
    x[1], y[:certain] = np.arange(people) < certain, 1
    model, fitted = fit(x, y)
    assert model.summary.separated.all()
    assert_allclose(fitted[0, :certain], 1, rtol=0, atol=1e-6)
    rest = oracle(np.delete(x, 1, axis=0)[:, certain:], y[certain:])
    assert_allclose(fitted[0, certain:], rest.fittedvalues, rtol=0, atol=1e-6)


@sizes
def test_complete_separation_gives_the_responses_themselves(people):
    _, x, _ = draw(people)
    y = (x[0] + 0.5 * x[2] > 0.3).astype(np.int8)
    model, fitted = fit(x, y)
    assert model.summary.separated.all()
    assert_allclose(fitted[0], y, rtol=0, atol=1e-6)


def test_a_misleading_start_changes_nothing():
    _, x, y = draw(30_000)
    misleading, _ = fit(x, expit(-9 * x[0] + 6 * x[3] - 5))
    assert_allclose(fit(x, y, start=Start(misleading, [0]))[1][0], oracle(x, y).fittedvalues, rtol=0, atol=2e-7)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(4, 120), st.integers(2, 25), st.floats(-4, 2))
def test_the_score_is_zero_however_few_the_people(seed, people, columns, intercept):
    _, x, y = draw(people, seed, intercept, columns)
    _, fitted = fit(x, y)
    assert_allclose(np.r_[x @ (y - fitted[0]), (y - fitted[0]).sum()], 0, rtol=0, atol=1e-6)


@pytest.mark.parametrize("empty_level", [False, True])
def test_a_category_of_many_levels(empty_level):
    rng, x, y = draw(6_000)
    level = rng.integers(60, size=6_000)
    x = np.vstack([x[:2], np.equal.outer(np.arange(1, 60), level), x[2:]])
    others = level != 7 if empty_level else np.ones(6_000, bool)
    model, fitted = fit(x, y * others)
    assert model.summary.separated.tolist() == [empty_level]
    expected = oracle(x[x[:, others].any(axis=1)][:, others], y[others]).fittedvalues
    assert_allclose(fitted[0, others], expected, rtol=0, atol=5e-7)
    assert_allclose(fitted[0, ~others], 0, rtol=0, atol=1e-6)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 2**32 - 1))
def test_the_columns_left_out_are_those_that_earlier_ones_explain(seed):
    rng = np.random.default_rng(seed)
    rows, columns, expected = int(rng.choice([60, 3_000])), [], [0]
    columns.append(np.ones(rows))
    for number in range(1, 9):
        explained = rng.normal(size=number) * (rng.random(number) < 0.5) @ [c / (np.abs(c).max() or 1) for c in columns]
        own = rng.choice([0, 0, 1e-3, 1e-2, 1, 1]) * rng.normal(size=rows)
        own[: int(rng.choice([0, 0, rows // 2]))] = 0  # the first rows may not show it
        columns.append((explained + own) * 10.0 ** rng.integers(-4, 5))
        expected += [number] * bool(own.any())
    x = np.array(columns)
    basis = independent_basis(x)
    assert basis.kept == expected
    mixed = x[expected] if basis.mixing is None else basis.mixing @ x[expected]
    np.testing.assert_allclose(np.asarray(basis.x), mixed, atol=1e-8)

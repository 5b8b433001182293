"""Arithmetic on an estimate is the delta method; and what one line asks for never hides what another found."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ltdsl.engine.inference import estimate
from ltdsl.engine.inference.estimate import Estimates, covariance_of
from ltdsl.engine.sample import Sample
from tests.reference.shipped import TIMELINE, run

RISKS = st.floats(0.05, 0.95)


def means(a, b, df=(np.inf, np.inf)):
    curves = np.random.default_rng(0).normal(size=(1, 2, 50))
    curves -= curves.mean(axis=-1, keepdims=True)
    return Estimates(np.array([[a, b]]), curves, np.array([df]), Sample([50], None, None, None))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(RISKS, RISKS)
def test_a_functions_curve_is_its_numerical_derivative(a, b):
    def literal(a, b):
        return np.log(a / (1 - a)) - 2 * np.log(b) + 3 - a

    both = means(a, b)
    found = both[0, 0].logit() - 2 * both[0, 1].log() + (3 - both[0, 0])
    curve = literal(a + 1e-20j * both.influence[0, 0], b + 1e-20j * both.influence[0, 1]).imag * 1e20
    assert found.value == pytest.approx(literal(a, b))
    np.testing.assert_allclose(found.influence, curve, atol=1e-9)
    assert found.variance == pytest.approx(curve.var(ddof=1) / 50)


def test_a_difference_has_welchs_degrees_of_freedom_and_none_if_a_side_has_none():
    both = means(0.3, 0.2, df=(5, 20))
    u, v = both.influence[0].var(axis=1)
    assert (both[0, 0] - both[0, 1]).df == pytest.approx((u + v) ** 2 / (u**2 / 5 + v**2 / 20))
    lacking = means(0.3, 0.2, df=(5, np.nan))
    assert np.isnan((lacking[0, 0] - lacking[0, 1]).df) and lacking[0, 0].df == pytest.approx(5)


@pytest.mark.parametrize("most", [1, 200])
def test_the_covariance_is_that_of_the_curves_however_many_there_are(most, monkeypatch):
    monkeypatch.setattr(estimate, "_MOST_COVARIED", most)
    both = means(0.3, 0.2)
    a, b = both.influence[0]
    np.testing.assert_allclose(covariance_of([both[0, 0], both[0, 0] - both[0, 1]]), np.cov([a, a - b]) / 50)


def test_an_msms_regimes_keep_their_followers_and_warnings_beside_an_estimate_line():
    result = run("regime coin(p in 0.02, 0.98): art = bernoulli(p)\nmsm death ~ p + t over coin", truncate=0.4)
    assert set(result.followers["regime"]) == {"always", "never", "coin(0.02)", "coin(0.98)"}
    assert result.weights.filter(regime="coin(0.98)")["time"].n_unique() == 3
    assert any("coin(" in found.message for found in result.diagnostics if found.severity == "warning")


def test_coefficients_hold_every_fit_that_a_survival_measure_rests_on():
    timeline = TIMELINE.replace("censor  dropout", "competing dropout")
    fits = run(timeline=timeline, measures="restricted_mean").coefficients.drop_nulls("horizon")
    assert set(fits.select("model", "horizon").rows()) == {
        (name, t) for name in ("death", "dropout") for t in (1, 2, 3)
    }

"""The default prior, and the product-limit form of `ipw`."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit

import ltdsl
from tests.engine.test_inference import CURVE, VERSUS, cohort, row, run

POINT = "decide a\noutcome y: binary\nregime on: a = 1\nregime off: a = 0\nestimate on vs off\n"
HISTORY = "\n".join(line for line in CURVE.splitlines() if not line.startswith("model")) + "\n"


def coded(n, codes, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.random((codes, n)) < 0.1
    a = rng.random(n) < expit(x[0] - 0.2)
    columns = {f"x{j}": code for j, code in enumerate(x, 1)} | {"a": a, "y": rng.random(n) < expit(x[0] - 3.0 - a)}
    return pl.DataFrame(columns).cast(pl.Int8)


@pytest.mark.parametrize(("n", "codes"), [(300, 4), (400, 30), (2_500, 30)])
def test_the_coefficients_are_the_posterior_mode_that_the_manual_states(n, codes):
    data = coded(n, codes)
    x, y = data.drop("y").to_numpy().astype(float), data["y"].to_numpy()
    sd = np.append(np.full(codes, min(2.5, 7 / codes**0.5)), 2.5) / (2 * x.std(axis=0))
    precision = np.append(0, (1 - (y.sum() / (20 * (codes + 1))) ** 2) / sd**2)
    x = np.c_[np.ones(n), x]

    def loss(beta):
        eta = x @ beta
        value = (np.logaddexp(0, eta) - y * eta).sum() + precision @ beta**2 / 2
        return value, (expit(eta) - y) @ x + precision * beta

    wanted = minimize(loss, np.zeros(codes + 2), jac=True, options={"gtol": 1e-8}).x
    found = run(f"baseline x{{1..{codes}}}\n{POINT}", data).coefficients.filter(model="y", regime="on")
    assert_allclose(found["coefficient"], wanted, atol=1e-5)


def test_a_run_says_when_the_prior_matters_and_no_fit_separates():
    spec, data = f"baseline x{{1..30}}\n{POINT}", coded(400, 30)
    with_prior, without = ({found.code for found in run(spec, data, prior=p).diagnostics} for p in ("gaussian", "none"))
    assert with_prior & {"prior-matters", "separation"} == {"prior-matters"}
    assert without & {"prior-matters", "separation"} == {"separation"}


@pytest.mark.parametrize(("certain", "severity"), [(pl.col("a_1") == 1, "note"), (pl.col("w") > 0, "warning")])
def test_separation_by_a_decisions_own_past_is_a_note(certain, severity):
    data = cohort(2_000).with_columns(a_2=pl.max_horizontal("a_2", certain), high=(pl.col("w") > 0).cast(int))
    spec = CURVE.replace("baseline w", "baseline w, high").replace("a ~ w", "a ~ high + w") + "estimate always at 2"
    assert [found.severity for found in run(spec, data).diagnostics if found.code == "separation"] == [severity]


def test_with_plenty_of_events_it_changes_nothing():
    with_prior, without = (run(VERSUS, cohort(5_000), prior=prior) for prior in ("gaussian", "none"))
    assert_allclose(with_prior.estimates["estimate"], without.estimates["estimate"], atol=1e-9)
    assert "prior-matters" not in {found.code for found in with_prior.diagnostics}


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from(["tmle", "sdr", "ipw", "gcomp"]))
def test_a_horizons_row_is_the_same_whatever_else_is_asked_and_in_any_order_of_the_rows(seed, method):
    data, numbers = cohort(150, seed, intercept=-3.5), ["estimate", "se", "lower", "upper"]
    alone = run(HISTORY + "estimate always vs never at 2", data, methods=method).estimates
    among = run(HISTORY + "estimate always vs never", data.reverse(), methods=method).estimates.filter(time=2)
    assert_allclose(alone.select(numbers).to_numpy(), among.select(numbers).to_numpy(), rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("terms", ["year + I(year^2) + I(year^3) + a", "a * year", "a * group + ns(year, 3)"])
def test_neither_units_nor_an_origin_nor_the_first_level_matter(terms):
    rng, spec = np.random.default_rng(1), f"baseline year, group\n{POINT}model y ~ {terms}"
    data = coded(400, 1).with_columns(year=rng.integers(-10, 10, 400), group=rng.choice(["b", "c", "d"], 400))
    moved = data.with_columns(year=2010 + pl.col("year") * 2, group=pl.col("group").replace("d", "a"))
    assert row(run(spec, moved))["estimate"] == pytest.approx(row(run(spec, data))["estimate"], abs=1e-6)


def test_a_variant_without_the_prior_is_fitted_again():
    spec, data = f"baseline x{{1..4}}\n{POINT}", coded(300, 4)
    both = run(spec + 'variant "plain" { set prior = none }', data)
    assert row(both.variants["plain"])["estimate"] == pytest.approx(row(run(spec, data, prior="none"))["estimate"])
    assert both.estimates.filter(measure="difference")["estimate"].n_unique() == 2


def test_ipw_is_the_weighted_kaplan_meier_estimate():
    data = cohort(600)
    result = run(CURVE + "estimate always", data, methods="ipw")
    surviving, wanted, at_risk = 1.0, [], np.ones(len(data), bool)
    for t in (1, 2, 3):
        w, y = result.weights.filter(time=t)["weight"].to_numpy(), data[f"y_{t}"].to_numpy()
        surviving *= 1 - np.average(y[at_risk], weights=w[at_risk])
        wanted.append(1 - surviving)
        at_risk &= y == 0
    assert_allclose(result.estimates["estimate"], wanted)


def test_under_random_censoring_its_textbook_error_is_greenwoods():
    data = cohort(600)
    spec = CURVE.replace("model c ~ l", "model c ~ 1") + "regime seen: natural\nestimate seen at 3"
    found = run(spec, data, methods="ipw", variance="influence").estimates.row(0, named=True)
    surviving, greenwood, at_risk = 1.0, 0.0, np.ones(len(data), bool)
    for t in (1, 2, 3):
        at_risk &= data[f"c_{t}"].to_numpy() == 0
        n, events = at_risk.sum(), data[f"y_{t}"].to_numpy()[at_risk].sum()
        surviving, greenwood = surviving * (1 - events / n), greenwood + events / (n * (n - events))
        at_risk &= data[f"y_{t}"].to_numpy() == 0
    assert (found["estimate"], found["se"]) == pytest.approx(
        (1 - surviving, surviving * (greenwood * 600 / 599) ** 0.5)
    )


@pytest.mark.parametrize("learner", ["forest", "boosting", "lasso", "ensemble"])
def test_gcomp_is_refused_with_a_learner_that_shrinks_the_effect(learner):
    with pytest.raises(ltdsl.SpecError, match="only targeting restores it"):
        run(f"baseline x1\n{POINT}model y ~ x1 + a using {learner}", coded(50, 1), methods="gcomp")


def test_a_near_copy_of_a_column_is_fitted_as_a_less_near_one_is():
    for seed in range(6):
        rng, data = np.random.default_rng(seed), coded(300, 6, seed)
        age, noise = rng.normal(60, 10, (2, len(data)))
        near, nearer = (
            run(f"baseline age, copy, x{{1..6}}\n{POINT}", data.with_columns(age=age, copy=age + size * noise))
            for size in (1e-4, 1e-7)
        )
        assert_allclose(nearer.estimates["estimate"], near.estimates["estimate"], rtol=1e-3)

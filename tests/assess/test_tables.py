"""The assessments against direct calculation."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.special import expit
from statsmodels.duration.survfunc import SurvfuncRight

import ltdsl
from ltdsl.assess.sensitivity import e_value
from tests.reference.shipped import run_behind

SPECS = Path(__file__).parents[2] / "specs"
POINT = """
data wide by id
baseline x, b
decide a
outcome y: binary
model a ~ x + b
model y ~ x + b + a
regime treat: a = 1
regime leave: a = 0
estimate treat vs leave
set truncate = 0.1
set variance = influence
"""


def point_table(n=800):
    rng = np.random.default_rng(3)
    x, b = rng.normal(size=n), rng.integers(0, 2, n)
    a = rng.binomial(1, expit(1.5 * x + b - 0.5))
    return pl.DataFrame({"id": np.arange(n) + 100, "x": x, "b": b, "a": a, "y": rng.binomial(1, expit(x - a))})


@pytest.fixture(scope="module")
def point():
    table = point_table()
    x, b, a, y = (table[name].to_numpy() for name in "xbay")
    g = sm.Logit(a, sm.add_constant(np.c_[x, b])).fit(disp=0).predict()
    return ltdsl.compile(POINT).run(table), x, b, a, y, g, a / np.maximum(g, 0.1)


def test_nothing_is_computed_until_it_is_asked_for():
    result, untouched = (ltdsl.compile(POINT).run(point_table(100)) for _ in range(2))
    assert not result._record.tables._made
    repr(result)
    assert not {*result.assess.names(), "person_weights", "coefficients"} & set(result._record.tables._made)
    assert all(isinstance(getattr(result.assess, name), pl.DataFrame) for name in result.assess.names())
    assert result.coefficients.equals(untouched.coefficients)  # an assessment's fits stay out


def test_weights_and_balance(point):
    result, x, _, a, _, g, w = point
    row = result.assess.weights.filter(regime="treat").row(0, named=True)
    expected = {"followers": a.sum(), "effective": w.sum() ** 2 / (w @ w), "mean": w.mean(), "max": 10}
    expected |= {"median": np.median(w[a == 1]), "truncated": (g[a == 1] < 0.1).mean()}
    assert {name: row[name] for name in expected} == pytest.approx(expected)
    row = result.assess.balance.filter(regime="treat", covariate="x").row(0, named=True)
    pooled, untreated = np.sqrt((x[a == 1].var() + x[a == 0].var()) / 2), (1 - a) / np.maximum(1 - g, 0.1)
    assert row["against"] == "leave"
    assert row["before"] == pytest.approx((x[a == 1].mean() - x[a == 0].mean()) / pooled)
    assert row["after"] == pytest.approx((np.average(x, weights=w) - np.average(x, weights=untreated)) / pooled)
    assert row["from_target"] == pytest.approx((np.average(x, weights=w) - x.mean()) / x.std())


def test_a_lone_regime_is_balanced_against_the_rest():
    table = point_table()
    x, a = table["x"].to_numpy(), table["a"].to_numpy()
    balance = (
        ltdsl.compile(POINT.replace("treat vs leave", "leave" if a.mean() > 0.5 else "treat")).run(table).assess.balance
    )
    row = balance.filter(covariate="x").row(0, named=True)
    assert row["against"] is None
    assert abs(row["before"]) == pytest.approx((x[a == 1].mean() - x[a == 0].mean()) / x.std())


def test_probabilities(point):
    result, _, _, a, _, g, _ = point
    row = result.assess.probabilities.filter("taken").row(0, named=True)
    assert (row["p05"], row["max"]) == pytest.approx(np.quantile(g[a == 1], [0.05, 1]))
    assert row["outside"] == ((g[a == 1] > g[a == 0].max()) | (g[a == 1] < g[a == 0].min())).sum()
    assert result.assess.positivity["unlikely"].to_list() == [(g < 0.025).sum(), (g > 0.975).sum()]
    assert result.assess.implausible.select("near_zero", "near_one").row(0) == ((g < 0.01).sum(), (g > 0.99).sum())
    top, row = np.argsort(g)[-80:], result.assess.denominator_calibration.row(-1, named=True)
    assert (row["people"], row["predicted"], row["observed"]) == pytest.approx((80, g[top].mean(), a[top].mean()))


def test_targeting_and_the_outcome_regression(point):
    result, x, b, a, y, _, w = point
    fit = sm.Logit(y, sm.add_constant(np.c_[x, b, a])).fit(disp=0)
    eta = np.c_[np.ones(len(x)), x, b, np.ones(len(x))] @ fit.params
    epsilon = sm.GLM(
        y[a == 1], np.ones(a.sum()), sm.families.Binomial(), offset=eta[a == 1], var_weights=w[a == 1]
    ).fit()
    row = result.assess.targeting.filter(regime="treat").row(0, named=True)
    expected = epsilon.params[0], np.mean(w * (y - expit(eta))), 0
    assert (row["epsilon"], row["before"], row["after"]) == pytest.approx(expected, abs=1e-7)
    row = result.assess.predictions.filter(regime="treat").row(0, named=True)
    assert row["beyond_followers"] == ((eta < eta[a == 1].min()) | (eta > eta[a == 1].max())).sum()
    top = np.argsort(x)[-160:]
    row = result.assess.residuals.filter(regime="treat", feature="x").row(-1, named=True)
    assert row["residual"] == pytest.approx((y - fit.predict())[top].mean(), abs=1e-7)
    methods = dict(result.assess.methods.filter(regime="treat", measure="mean").select("method", "estimate").rows())
    expected = {"crude": y[a == 1].mean(), "gcomp": expit(eta).mean(), "ipw": np.average(y, weights=w)}
    assert methods == pytest.approx(expected | {"tmle": result.estimates["estimate"][0]})


def test_the_textbook_form_shows_its_own_epsilon(point):
    _, x, b, a, y, g, w = point
    eta = sm.Logit(y, sm.add_constant(np.c_[x, b, a])).fit(disp=0).fittedvalues
    clever = w - (1 - a) / np.maximum(1 - g, 0.1)
    row = ltdsl.compile(POINT, {"targeting": "covariate"}).run(point_table()).assess.targeting.row(0, named=True)
    expected = (
        sm.GLM(y, clever, sm.families.Binomial(), offset=eta).fit().params[0],
        np.mean(clever * (y - expit(eta))),
        0,
    )
    assert (row["epsilon"], row["before"], row["after"]) == pytest.approx(expected, abs=1e-7)


def test_each_bound_gives_what_a_run_with_it_gives(point):
    table = point[0].assess.truncation.filter(measure="difference")
    assert table.filter("as_run")["bound"].item() == 0.1
    for bound, estimate in table.select("bound", "estimate").rows():
        again = ltdsl.compile(POINT, {"truncate": bound}).run(point_table()).estimates.filter(measure="difference")
        assert estimate == pytest.approx(again["estimate"].item())


def test_leaving_out_the_most_influential_person_moves_the_estimate_about_as_said(point):
    row = point[0].assess.influential.filter(measure="difference").row(0, named=True)
    without = ltdsl.compile(POINT).run(point_table().filter(pl.col("id") != int(row["id"])))
    before, after = (result.estimates.filter(measure="difference")["estimate"].item() for result in (point[0], without))
    assert after - before == pytest.approx(row["shift"], rel=0.2)


def test_a_frequency_counts_as_that_many_rows():
    table = point_table(200).with_columns(n=pl.col("id") % 3)
    spec = POINT.replace("data wide by id", "include when x > -1").replace("a ~ x + b", "a ~ x")
    counted = ltdsl.compile(spec + "frequency n").run(table).assess
    written_out = ltdsl.compile(spec).run(table[np.repeat(np.arange(200), table["n"])]).assess
    for name in (
        "flow",
        "baseline",
        "weights",
        "balance",
        "probabilities",
        "targeting",
        "methods",
        "reduced_histories",
    ):
        assert_frame_equal(getattr(counted, name), getattr(written_out, name), rel_tol=1e-5, abs_tol=1e-7)


def test_the_crude_risk_is_kaplan_and_meiers_among_followers():
    result = ltdsl.load(SPECS / "survival.ltm").run()
    rows = pl.read_csv(SPECS.parent / "examples/cohort.csv").filter(
        pl.col("id").is_in(run_behind(result).cohort.ids.implode())
    )
    kept = (pl.col("art") == 1) & (pl.col("dropout") == 0)
    following = rows.sort("id", "visit").filter(kept.cum_min().over("id"))
    ends = following.group_by("id").agg(pl.col("visit").max(), pl.col("death").max())
    survival = SurvfuncRight(ends["visit"].to_numpy(), ends["death"].to_numpy()).surv_prob[-1]
    crude = result.assess.methods.filter(method="crude", measure="mean", regime="always")
    assert crude["estimate"].item() == pytest.approx(1 - survival)
    last = result.assess.following.filter(regime="always", time=6)
    assert last.select("following", "events").row(0) == ((ends["visit"] == 6).sum(), ends["death"].sum())
    assert result.assess.at_risk["at_risk"].to_list() == rows.group_by("visit").len().sort("visit")["len"].to_list()


def test_the_published_e_value():
    assert (e_value(3.9), e_value(1.8)) == pytest.approx((7.26, 3.0), abs=0.005)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.floats(0.01, 100))
def test_confounding_as_strong_as_the_e_value_just_explains_the_ratio(ratio):
    strength = e_value(ratio)
    assert strength**2 / (2 * strength - 1) == pytest.approx(max(ratio, 1 / ratio))

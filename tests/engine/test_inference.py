"""The robust variance, bands, p-values and cautions."""

import json
from statistics import NormalDist

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, logit

import ltdsl
from ltdsl.engine.estimators.backward import estimate_means
from ltdsl.engine.inference import bands, student
from tests.reference.shipped import run_behind

NUMBERS = ["estimate", "se", "lower", "upper", "p_value", "df", "band_lower", "band_upper"]
CURVE = """
baseline w
each t in 1..3 {
    measure l
    decide a
    censor c
    event y
}
model a ~ w + l + a[t-1]
model c ~ l
model y ~ w + l + a
regime always: a = 1
regime never: a = 0
"""
VERSUS = CURVE + "estimate always vs never\n"
POINT = """
baseline w, l_1
decide a_1
outcome z: continuous
regime always: a_1 = 1
regime never: a_1 = 0
estimate always vs never
"""
TWO_GROUPS = POINT.replace("baseline w, l_1", "")
STUDIES = {
    "tmle": VERSUS,
    "ipw": VERSUS + "set methods = ipw\n",
    "sdr": VERSUS + "set methods = sdr\n",
    "odds": CURVE + "regime nudged: a = odds(2)\nestimate nudged vs never\n",
    "continuous": POINT,
    "covariate": POINT + "set targeting = covariate\n",
}
every_estimator = pytest.mark.parametrize("spec", STUDIES.values(), ids=STUDIES)


def cohort(n=400, seed=0, confounding=0.8, intercept=-1.5):
    rng = np.random.default_rng(seed)
    site = rng.integers(12, size=n)
    w, level = rng.normal(size=n), rng.normal(size=12)[site]
    columns = {"w": w, "site": site, "own": np.arange(n), "k": rng.integers(4, size=n), "s": rng.lognormal(size=n)}
    treated = 0.5
    for t in (1, 2, 3):
        lab = 0.4 * w + rng.normal(size=n)
        treated = rng.binomial(1, expit(confounding * lab + 2 * treated - 1))
        event = rng.binomial(1, expit(intercept + 0.6 * lab - 0.4 * treated + level))
        lost = rng.binomial(1, 0.04, n)
        columns |= {f"l_{t}": lab, f"a_{t}": treated, f"c_{t}": lost, f"y_{t}": event * (1 - lost)}
    return pl.DataFrame(columns | {"z": w + level + rng.normal(size=n) * (1 + columns["a_1"])})


def run(spec, data, **given):
    return ltdsl.compile(spec, given).run(data)


def numbers(spec, data):
    return run(spec, data).estimates.select(NUMBERS).to_numpy()


def row(result, measure="difference"):
    return result.estimates.filter(measure=measure).row(-1, named=True)


@every_estimator
@pytest.mark.parametrize("units", ["", "weight s\ncluster site\n"])
def test_frequencies_equal_expanded_rows(spec, units):
    data = cohort(250)
    expanded = data[np.repeat(np.arange(len(data)), data["k"])]
    counted = numbers(spec + units + "frequency k", data)
    np.testing.assert_allclose(counted, numbers(spec + units, expanded), rtol=1e-5, atol=1e-9)


@every_estimator
def test_clusters_of_one_equal_weights_and_people_without_weight_change_nothing(spec):
    data, spec = cohort(), spec + "set truncate = 0.01\n"
    plain = numbers(spec, data)
    np.testing.assert_allclose(numbers(spec + "cluster own", data), plain, rtol=1e-6, atol=1e-9)
    padded = pl.concat([data.with_columns(s=7.0), cohort(50, 1).with_columns(s=0.0)])
    np.testing.assert_allclose(numbers(spec + "weight s", padded), plain, rtol=1e-5, atol=1e-9)


@every_estimator
def test_standard_errors_respond_to_weights_and_clusters(spec):
    data = cohort(1000)
    plain = row(run(spec, data))["se"]
    assert row(run(spec + "weight s", data))["se"] > 1.2 * plain
    # Four copies of a person are one person's worth of information, if they are declared a cluster.
    copies = pl.concat([data] * 4)
    assert row(run(spec, copies))["se"] == pytest.approx(plain / 2, rel=0.1)
    assert row(run(spec + "cluster own", copies))["se"] == pytest.approx(plain, rel=0.1)


def test_equal_treated_clusters_get_nearly_welchs_test_of_their_means():
    data = cohort(1200).with_columns(site=pl.col("own") % 8).with_columns(a_1=(pl.col("site") < 3).cast(int))
    means = data.group_by("site", "a_1").agg(pl.mean("z"))
    welch = stats.ttest_ind(*(means.filter(a_1=a)["z"] for a in (1, 0)), equal_var=False)
    found = row(run(TWO_GROUPS + "cluster site", data, methods="ipw", ipw="ratio"))
    assert (found["lower"], found["upper"]) == pytest.approx(tuple(welch.confidence_interval()), rel=0.005)


def test_a_large_weighted_clustered_study_gets_the_usual_sandwich():
    data = cohort(20_000).with_columns(site=pl.col("own") // 4 + 10_000 * pl.col("site") % 2)
    model = sm.WLS(data["z"].to_numpy(), sm.add_constant(data["a_1"].to_numpy()), data["s"].to_numpy())
    wanted = model.fit(cov_type="cluster", cov_kwds={"groups": data["site"].to_numpy()}).bse[1]
    assert row(run(TWO_GROUPS + "cluster site\nweight s", data))["se"] == pytest.approx(wanted, rel=2e-3)


@every_estimator
def test_it_tends_to_the_textbook_variance_and_moves_no_estimate(spec):
    data = cohort(20_000, confounding=0.3)
    robust, textbook = (run(spec, data, variance=variance).estimates for variance in ("robust", "influence"))
    assert robust["estimate"].equals(textbook["estimate"])
    np.testing.assert_allclose(robust["se"], textbook["se"], rtol=0.03)


def test_one_step_follows_the_derivation():
    """docs/inference.md, written out for a continuous outcome whose model lacks a square."""
    data = cohort(300, confounding=1.5).with_columns(z=pl.col("z") + pl.col("l_1") ** 2)
    a, z, x = data["a_1"].to_numpy(), data["z"].to_numpy(), sm.add_constant(data["w", "l_1"].to_numpy())
    g, fit = sm.Logit(a, x).fit(disp=0).predict(), sm.OLS(z, np.c_[x, a]).fit()
    follows, n = a == 1, len(a)
    weight = np.minimum(1 / g, 3 / g[follows].min())
    weight *= n / weight[follows].sum()
    squares, w = fit.resid**2, weight[follows]
    modelled = np.average(squares, weights=g * weight**2) * (w @ w) * n / (n - 3)
    df = 2 * (g * weight**2 @ squares) ** 2 / (g * weight**4 @ squares**2)
    terms = follows * weight * (fit.resid - np.average(fit.resid[follows], weights=w))
    terms *= np.sqrt((df * terms @ terms + 15 * modelled) / (df + 15) * (n - 1) / n / (terms @ terms))
    wanted = (terms + x @ fit.params[:3]).std(ddof=1) / np.sqrt(n)
    assert run(POINT, data, truncate=0, prior="none").estimates["se"][0] == pytest.approx(wanted, rel=1e-6)


def test_deviators_show_the_misfit_that_no_heavy_follower_was_drawn_to_show():
    data = cohort(2000, confounding=1.5).with_columns(z=pl.col("z") + 2 * pl.col("l_1") ** 2)
    unlucky = data.filter((pl.col("a_1") == 0) | (pl.col("l_1") > -1.5))
    robust, textbook = (run(POINT, unlucky, variance=name).estimates["se"][0] for name in ("robust", "influence"))
    assert robust > 1.3 * textbook


def test_a_category_of_two_levels_has_the_variance_of_a_binary_decision():
    category = VERSUS.replace("decide a", "decide a: category")
    np.testing.assert_allclose(numbers(category, cohort()), numbers(VERSUS, cohort()), rtol=1e-4)


def test_a_risks_interval_is_even_on_the_logit_scale():
    found = row(run(VERSUS, cohort(intercept=-3)), "mean")
    lower, centre, upper = logit([found[key] for key in ("lower", "estimate", "upper")])
    reach = stats.t.isf(0.025, found["df"]) * found["se"] / found["estimate"] / (1 - found["estimate"])
    assert (centre - lower, upper - centre) == pytest.approx((reach, reach), rel=1e-5)


def test_two_independent_risks_give_zou_and_donners_interval():
    result = run(TWO_GROUPS.replace("z: continuous", "y_1: binary"), cohort(intercept=-3), methods="ipw")
    (a, b), found = result.estimates.filter(measure="mean").to_dicts(), row(result)
    t = stats.t.isf(0.025, found["df"]) * np.array([-1, 1])
    (a_low, a_high), (b_low, b_high) = (
        expit(logit(p) + t * se / p / (1 - p)) - p for p, se in ((a["estimate"], a["se"]), (b["estimate"], b["se"]))
    )
    wanted = found["estimate"] + np.array([-np.hypot(a_low, b_high), np.hypot(a_high, b_low)])
    assert (found["lower"], found["upper"]) == pytest.approx(wanted, rel=1e-5)


def test_two_regimes_that_share_most_followers_get_a_nearly_even_interval():
    spec = CURVE + "regime nearly: a = t < 3 or l > -2\nestimate nearly vs always at 3"
    found = row(run(spec, cohort(3000, intercept=-3)))
    assert found["upper"] - found["lower"] == pytest.approx(2 * stats.t.isf(0.025, found["df"]) * found["se"], rel=0.05)


def test_truncated_ipw_has_the_error_of_the_untruncated_weights():
    free, truncated = (row(run(VERSUS, cohort(2000), methods="ipw", truncate=bound)) for bound in (0, 0.2))
    assert truncated["se"] == pytest.approx(free["se"])
    assert truncated["estimate"] != pytest.approx(free["estimate"], abs=1e-3)


def test_a_last_step_without_events_still_adds_to_the_variance():
    data = cohort(2000).with_columns(y_3=0, a_3=(pl.col("own") % 40 == 0).cast(int))
    second, third = run(CURVE + "estimate always at 2, 3\nassume y complete", data, methods="ipw").estimates.to_dicts()
    assert third["estimate"] == pytest.approx(second["estimate"])
    assert third["se"] > 1.2 * second["se"]


def test_truncated_weights_do_not_shrink_the_standard_error():
    """Halving every weight changes neither the estimate nor its error, but halves the textbook's residual terms."""
    data = cohort(1000, confounding=0)
    free, truncated = (row(run(TWO_GROUPS, data, truncate=bound)) for bound in (0, 0.99))
    assert truncated["se"] == pytest.approx(free["se"])
    assert row(run(TWO_GROUPS, data, truncate=0.99, variance="influence"))["se"] < 0.6 * free["se"]


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(15, 120), st.floats(0, 3), st.floats(-3.5, 1), st.sampled_from(list(STUDIES)))
def test_intervals_are_ordered_and_a_risks_lie_within_0_and_1(seed, n, confounding, intercept, name):
    estimates = run(STUDIES[name], cohort(n, seed, confounding, intercept)).estimates
    for one in estimates.drop_nulls("se").to_dicts():
        limits = [one[key] for key in ("band_lower", "lower", "estimate", "upper", "band_upper")]
        limits = [limit for limit in limits if limit is not None]
        assert limits == pytest.approx(sorted(limits))
        if one["measure"] == "mean" and one["time"]:
            assert 0 <= limits[0] <= limits[-1] <= 1


def test_one_cluster_of_followers_gives_no_interval():
    data = cohort().with_columns(a_1=(pl.col("site") == 0).cast(int))
    result = run(TWO_GROUPS + "cluster site", data)
    assert result.estimates["se"].is_null().to_list() == [True, False, True]
    assert any("one cluster holds all the weight" in found.message for found in result.diagnostics)


@pytest.mark.parametrize("freedom", [1, 3.5, 10, 12.7, 40, 1e6, np.inf])
def test_students_t_agrees_with_scipy(freedom):
    for z in (0.3, 1.96, 3, 4.5):
        wanted = stats.t.isf(stats.norm.sf(z), freedom)
        assert student.quantile(z, freedom) == pytest.approx(wanted, rel=1e-5)
        assert student.p_value(-wanted, freedom) == pytest.approx(2 * stats.norm.sf(z), rel=1e-4)
    tails = [student.p_value(t, freedom) for t in np.geomspace(1, 1e12, 200)]
    assert tails == sorted(tails, reverse=True)


@pytest.mark.parametrize("variance", ["robust", "influence"])
def test_a_p_value_is_the_level_at_which_the_interval_reaches_no_difference(variance):
    data = cohort()
    result = run(VERSUS, data, variance=variance)
    assert result.estimates.filter(measure="mean")["p_value"].is_null().all()
    for measure, null in {"difference": 0, "ratio": 1, "odds_ratio": 1}.items():
        edge = row(run(VERSUS, data, variance=variance, level=1 - row(result, measure)["p_value"]), measure)
        assert min(abs(edge["lower"] - null), abs(edge["upper"] - null)) < 1e-5


@pytest.mark.parametrize("units", ["", "cluster site\nweight s"])
def test_a_band_is_that_of_multiplying_each_units_curves(units):
    spec = CURVE + "regime stop(k in 1, 3): a = t <= k\nestimate stop vs never\n" + units
    data = cohort(600)
    result = run(spec, data, variance="influence")
    curves = result.influence.pivot(["regime", "time"], index=result.influence.columns[0], values="influence")
    by_regime = curves.to_numpy()[:, 1:].T.reshape(3, 3, -1)  # stop(1), never, stop(3)
    differences = (by_regime[[0, 2]] - by_regime[1]).reshape(6, -1)
    totals = np.array([np.bincount(data["site" if units else "own"], curve) for curve in differences])
    sums = totals @ np.random.default_rng(1).normal(size=(totals.shape[1], 10_000))
    wanted = np.quantile(np.abs(sums / np.linalg.norm(totals, axis=1)[:, None]).max(axis=0), 0.95)
    found = result.estimates.filter(measure="difference")
    np.testing.assert_allclose((found["band_upper"] - found["estimate"]) / found["se"], wanted, rtol=0.025)


def test_critical_values_lie_between_one_estimates_and_independent_ones():
    assert bands.critical_value(np.ones((5, 5)), 0.95, 1) == pytest.approx(NormalDist().inv_cdf(0.975), rel=0.02)
    assert bands.critical_value(np.eye(5), 0.95, 1) == pytest.approx(2.569, rel=0.02)


def test_bands_follow_the_seed_and_a_huge_one_is_no_narrower(monkeypatch):
    data = cohort()
    first, again, other = (run(VERSUS, data, seed=seed).estimates for seed in (1, 1, 2))
    assert first.equals(again)
    assert first["upper"].equals(other["upper"]) and not first["band_upper"].equals(other["band_upper"])
    assert run(CURVE + "estimate always vs never at 3", data).estimates["band_upper"].is_null().all()
    monkeypatch.setattr(bands, "MOST_DRAWN", 2)
    assert (run(VERSUS, data, seed=1).estimates["band_upper"] > first["band_upper"]).all()


def test_a_combination_of_means_is_treated_as_a_contrast_is():
    result = run(VERSUS + "cluster site", cohort())
    analysis = run_behind(result).parts[0].analysis
    means, _ = estimate_means(analysis.context, analysis.batches, "tmle")
    last, total = means[2, 0] - means[2, 1], sum(means[h, 0] - means[h, 1] for h in range(3))
    assert (last.variance**0.5, last.df) == pytest.approx((row(result)["se"], row(result)["df"]))
    assert row(result)["se"] < total.variance**0.5 < result.estimates.filter(measure="difference")["se"].sum()


@pytest.mark.parametrize(
    ("data", "truncate", "said"),
    [(cohort(1000), 0.01, None), (cohort(1000), 0.2, "truncation"), (cohort(50), 0, "few followers")],
)
def test_a_caution_stands_beside_the_number(data, truncate, said):
    result = run(CURVE + "estimate always vs never at 3", data, truncate=truncate)
    cautions = [one["caution"] for one in json.loads(result.to_json())["estimates"]]
    assert {one and one.split(", ")[0] for one in cautions} == {said}
    lines = [line for line in repr(result).splitlines() if line.startswith("tmle")]
    assert lines and all(said in line if said else "caution" not in repr(result) for line in lines)
    assert (f">{said}" in result._repr_html_()) == bool(said)


def test_effective_followers_and_truncated_weight_describe_the_weights():
    result = run(CURVE + "estimate always at 3", cohort(), truncate=0.1)
    weights, found = result.weights["weight"].to_numpy(), result.followers.row(0, named=True)
    assert found["effective"] == pytest.approx(weights.sum() ** 2 / (weights @ weights))
    assert found["truncated_weight"] == pytest.approx(weights[weights >= 10].sum() / weights.sum())


def test_many_early_events_do_not_hide_that_few_followers_are_left():
    data = cohort(3000).with_columns(a_3=(pl.col("own") % 60 == 0).cast(int))
    result = run(CURVE + "estimate always at 2, 3", data, truncate=0.1)
    assert result.followers["effective"].min() > 50
    assert ["few followers" in (said or "") for said in result.estimates["caution"]] == [False, True]


@pytest.mark.parametrize("variance", ["robust", "influence"])
def test_regimes_that_have_agreed_so_far_differ_by_nothing(variance):
    result = run(CURVE + "regime stop: a = t < 3\nestimate stop vs always", cohort(), variance=variance)
    found = result.estimates.filter(measure="difference").select("estimate", "se", "p_value").rows()
    assert found[:2] == [(0, 0, None)] * 2 and all(found[2])


def test_an_outcome_that_the_model_fits_exactly_leaves_the_plug_ins_variance():
    data = cohort().with_columns(z=pl.col("w") + pl.col("a_1"))
    assert row(run(POINT, data), "mean")["se"] == pytest.approx(data["w"].std() / len(data) ** 0.5)


@pytest.mark.parametrize("method", ["tmle", "ipw"])
def test_one_event_that_both_regimes_share_does_not_pin_their_ratio(method):
    data = cohort(1000).with_columns(y_1=0, y_2=0, y_3=0)
    first = data.filter(a_1=1, c_1=0)["own"][0]
    data = data.with_columns(y_1=(pl.col("own") == first).cast(int))
    found = row(run(CURVE + "regime stop: a = t < 3\nestimate stop vs always", data, methods=method), "ratio")
    assert found["caution"] == "few events"
    assert found["lower"] < 0.2 and found["upper"] > 5


def test_nor_the_difference_in_their_restricted_means():
    data = cohort(1000).with_columns(y_1=0, y_2=0, y_3=0)
    data = data.with_columns(y_1=(pl.col("own") == data.filter(a_1=1, c_1=0)["own"][0]).cast(int))
    spec = CURVE + "regime stop: a = t < 3\nestimate stop vs always\nset measures = restricted_mean"
    result = run(spec, data)
    assert row(result, "restricted_mean_difference")["se"] >= row(result, "restricted_mean")["se"]
    agreed = result.estimates.filter(measure="restricted_mean_difference", time=2)
    assert agreed.select("estimate", "se", "p_value").rows() == [(0, 0, None)]

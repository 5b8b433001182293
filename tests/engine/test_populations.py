"""`among`, contrasts between subgroups, and rates. tests/test_crossed.py holds them against enumerated truths too."""

import json

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from polars.testing import assert_frame_equal
from scipy import stats
from scipy.special import expit, logit

import ltdsl

REGIMES = "regime always: a = 1\nregime never: a = 0\n"
POINT = "baseline x, region\ndecide a\noutcome y\nmodel a ~ x\nmodel y ~ x + a\n" + REGIMES
TEXTBOOK = {"prior": "none", "variance": "influence", "truncate": 0}


def people(n=900):
    rng = np.random.default_rng(3)
    x, region = rng.normal(size=n), rng.integers(3, size=n)
    a = rng.random(n) < expit(x - 1)
    y = rng.random(n) < expit(1.5 * x + a * (region - 1.2))
    return pl.DataFrame({"x": x, "region": region, "a": a, "y": y, "site": rng.integers(30, size=n)})


PEOPLE = people().cast({pl.Boolean: pl.Int8})


def run(lines, table=PEOPLE, timeline=POINT, **settings):
    return ltdsl.compile(timeline + lines, settings).run(table, progress=False)


def logistic(y, x, **options):
    return sm.GLM(y, x, sm.families.Binomial(), **options).fit(tol=1e-12)


def test_the_treated_have_the_literal_tmle_and_the_sandwich_of_weighting():
    x, a, y = sm.add_constant(PEOPLE["x"].to_numpy()), PEOPLE["a"].to_numpy(), PEOPLE["y"].to_numpy()
    g, n = logistic(a, x).predict(), len(a)
    w, q = (1 - a) * g / (1 - g), logistic(y, np.c_[x, a]).predict(np.c_[x, 0 * a])
    q = expit(
        logit(q) + logistic(y[a == 0], np.ones(n - a.sum()), offset=logit(q[a == 0]), var_weights=w[a == 0]).params
    )
    tmle, ipw = q[a == 1].mean(), w @ y / w.sum()
    efficient = (a * (q - tmle) + w * (y - q)) / a.mean()
    through_g = (a - g) * (x @ np.linalg.solve((x.T * g * (1 - g)) @ x, x.T @ (w * (y - ipw))))
    sandwich = (w * (y - ipw) + through_g) / w.mean()

    found = run("estimate always, never among a == 1", methods="tmle, ipw", **TEXTBOOK).estimates
    assert found.filter(regime="always")["estimate"].to_list() == pytest.approx([y[a == 1].mean()] * 2)
    targeted, weighted = found.filter(regime="never").select("estimate", "se").rows()
    assert targeted == pytest.approx((tmle, efficient.std(ddof=1) / n**0.5), rel=1e-6)
    assert weighted[0] == pytest.approx(ipw, rel=1e-6)
    assert weighted[1] == pytest.approx(sandwich.std(ddof=1) / n**0.5, rel=0.05)  # another projection of one curve


def test_the_weights_balance_and_size_are_the_target_populations():
    result = run("estimate always vs never among a == 1", **TEXTBOOK)
    x, a = PEOPLE["x"].to_numpy(), PEOPLE["a"].to_numpy()
    g = logistic(a, sm.add_constant(x)).predict()
    odds = (1 - a) * g / (1 - g)
    assert result.weights.filter(regime="always")["weight"].to_numpy() == pytest.approx(a)
    assert result.weights.filter(regime="never")["weight"].to_numpy() == pytest.approx(odds, rel=1e-6)
    assert result.assess.weights["mean"].to_list() == pytest.approx([1, odds.sum() / a.sum()], rel=1e-6)
    gap = (odds @ x / odds.sum() - x[a == 1].mean()) / x.std()
    assert result.assess.balance.filter(covariate="x")["from_target"].to_list() == pytest.approx([0, gap], abs=1e-3)
    assert f"{a.sum()} people with a == 1" in str(result)


def test_those_whom_nobody_treats_are_no_concern_among_the_treated():
    table = PEOPLE.with_columns(a=pl.col("a") * (pl.col("region") > 0))
    known = "known a = 0 when region == 0\nestimate always vs never"
    with pytest.raises(ltdsl.DataError, match="contradicts the `known` line"):
        run(known, table)
    result = run(known + " among a == 1", table, methods="tmle, ipw")
    alone = run("estimate always vs never among a == 1", table.filter(pl.col("region") > 0), methods="ipw")
    assert result.estimates.filter(method="ipw")["estimate"].to_list() == pytest.approx(
        list(alone.estimates["estimate"])
    )
    assert result.assess.positivity.filter(regime="always")["unlikely"].item() == 0


@pytest.mark.parametrize(
    ("condition", "error", "words"),
    [
        ("y == 1", ltdsl.SpecError, "uses `y` before it is known"),
        ("a == 1\nset targeting = covariate", ltdsl.SpecError, "without `among`"),
        ("x > 100", ltdsl.DataError, "nobody who is eligible has `x > 100`"),
        ("region", ltdsl.DataError, "needs a condition"),
    ],
)
def test_a_population_that_cannot_be_had_is_refused(condition, error, words):
    with pytest.raises(error, match=words):
        run(f"estimate always vs never among {condition}")


def test_among_is_still_a_name():
    lines = "regime among: a = 1\nestimate among vs never\n    among among > 0"
    result = run(lines, PEOPLE.with_columns(among="x"), POINT.replace("x, region", "x, region, among"))
    assert result.estimates["subgroup"].unique().to_list() == ["among among > 0"]


@pytest.mark.parametrize("measure", ["difference", "ratio"])
def test_independent_subgroups_are_tested_by_cochrans_q(measure):
    found = run("estimate always vs never by region", **TEXTBOOK).estimates
    effects, se = found.filter(measure=measure).select("estimate", "se").to_numpy().T
    scale = np.log if measure == "ratio" else np.asarray
    q = np.sum((scale(effects) - np.average(scale(effects), weights=se**-2)) ** 2 / se**2)
    between = found.filter(measure=f"subgroup_{measure}")
    assert between.select("subgroup", "against").rows() == [("region=1", "region=0"), ("region=2", "region=0")]
    assert scale(between["estimate"].to_numpy()) == pytest.approx(scale(effects[1:]) - scale(effects[0]))
    assert between["se"].to_numpy() == pytest.approx(np.hypot(se[1:], se[0]))
    assert between["p_interaction"].to_list() == pytest.approx([stats.chi2.sf(q, 2)] * 2)


@pytest.mark.parametrize("settings", [{}, {"variance": "bootstrap", "bootstrap": 8, "methods": "gcomp"}])
def test_subgroups_that_mirror_each_other_in_every_cluster_have_opposite_errors(settings):
    table = pl.concat([PEOPLE.with_columns(region=0), PEOPLE.with_columns(region=1, y=1 - pl.col("y"))])
    found = run("cluster site\nestimate always vs never by region", table, prior="none", **settings).estimates
    between = found.filter(measure="subgroup_difference").row(0, named=True)
    assert between["se"] == pytest.approx(found.filter(measure="difference")["se"].sum(), rel=1e-6)
    assert between["p_interaction"] == pytest.approx(between["p_value"], abs=1e-6)


def test_a_small_subgroup_withholds_its_contrast_and_the_test_of_all(tmp_path):
    table = pl.concat(
        [
            PEOPLE,
            PEOPLE.filter(a=1).head(5).with_columns(region=pl.lit(3, pl.Int64)),
            PEOPLE.filter(a=0).head(5).with_columns(region=pl.lit(3, pl.Int64)),
        ]
    )
    result = run("estimate always vs never by region", table)
    result.save(tmp_path / "result.ltr")
    assert_frame_equal(ltdsl.Result.load(tmp_path / "result.ltr").estimates, result.estimates)
    assert result.estimates.filter(measure="subgroup_difference")["p_interaction"].count() == 3
    rows = [
        row for row in json.loads(result.to_json(suppress=11))["estimates"] if row["measure"] == "subgroup_difference"
    ]
    assert [(row["estimate"] is None, row["p_interaction"]) for row in rows] == [(False, None)] * 2 + [(True, None)]


def test_constant_hazards_are_the_rates_and_their_ratio_whatever_competes():
    """In continuous time, seen at the ends of eight periods of half a unit."""
    hazards, rows = {1: (0.03, 0.12), 0: (0.06, 0.02)}, []  # of the outcome, and of the competing event
    for a, (own, other) in hazards.items():
        free = np.exp(-(own + other) * np.arange(9) / 2)
        rows.append({"a": a, "share": free[-1], "end": 9, "cause": ""})
        for cause, hazard in (("y", own), ("d", other)):
            shares = -np.diff(free) * hazard / (own + other)
            rows += [{"a": a, "share": share, "end": end, "cause": cause} for end, share in enumerate(shares)]
    table = pl.DataFrame(rows).with_row_index("id").join(pl.DataFrame({"period": range(8)}), how="cross")
    ends = {cause: (pl.col("cause") == cause) & (pl.col("period") == pl.col("end")) for cause in "yd"}
    table = table.filter(pl.col("period") <= pl.col("end")).with_columns(visit=pl.col("period") / 2, **ends)
    timeline = "data long by id, visit\nweight share\neach t in 0..3.5 step 0.5 {\ndecide a\ncompeting d\nevent y\n}\n"
    lines = REGIMES + "model a ~ a[t-1]\nmodel y ~ a\nestimate always vs never at 3.5"
    found = run(lines, table, timeline, measures="rate, hazard_ratio", **TEXTBOOK).estimates
    assert found.filter(measure="rate")["estimate"].to_list() == pytest.approx([0.03, 0.06], rel=1e-3)
    for measure, truth in (("rate_difference", -0.03), ("rate_ratio", 0.5), ("hazard_ratio", 0.5)):
        assert found.filter(measure=measure)["estimate"].item() == pytest.approx(truth, rel=1e-3)


def test_a_regime_without_events_has_a_rate_of_zero_and_no_interval():
    table = PEOPLE.with_columns(y=pl.col("y") * (1 - pl.col("a")))
    timeline = POINT.replace("outcome", "event")
    found = run("estimate always vs never", table, timeline, measures="rate, hazard_ratio").estimates
    found = found.filter(pl.col("measure").str.contains("rate|hazard"), regime="always")
    assert found["se"].count() == 0
    assert found["estimate"].is_null().to_list() == [False, False, True, True]
    assert found["estimate"][0] == 0

"""Each ordinary trouble has a defined result, and is reported."""

import numpy as np
import polars as pl
import pytest

import ltdsl
from tests.reference.shipped import COHORT, REGIMES, TIMELINE, as_wide, changed, run

SMALL = "model art ~ cd4 + art[t-1]\nmodel dropout ~ cd4\n"
WIDE = TIMELINE.replace("long by id, visit", "wide by id")
POINT = "baseline x\ndecide art\noutcome y: continuous\n"


def said(result, code):
    return " ".join(found.message for found in result.diagnostics if found.code == code)


def risks(result, regime="never"):
    return result.estimates.filter(measure="mean", regime=regime)


def test_a_time_without_dropout_has_the_weights_of_no_censoring():
    table = COHORT.filter(pl.col("dropout").max().over("id") == 0)
    result = run(table=table, methods="ipw")
    assert "`dropout`" in said(result, "constant-response")
    without = run(table=table, timeline=TIMELINE.replace("censor  dropout", ""), methods="ipw")
    assert result.estimates["estimate"].to_list() == pytest.approx(without.estimates["estimate"].to_list(), abs=1e-9)


def test_before_any_event_the_risk_is_zero_without_an_interval_or_a_ratio():
    result = run(table=COHORT.filter(~((pl.col("death") == 1) & (pl.col("visit") == 1)).any().over("id")))
    assert risks(result).filter(time=1).select("estimate", "se", "lower", "upper").row(0) == (0, None, None, None)
    assert result.estimates.filter(time=1, measure="ratio")["estimate"].item() is None
    assert risks(result).filter(time=2)["se"].item() > 0
    assert "t = 1" in said(result, "no-interval")


@pytest.mark.parametrize("term", ["I(age * 0 + 1)", "I(2 * cd4 - 5)"])
def test_a_constant_or_aliased_column_is_left_out(term):
    result = run(f"{SMALL}model death ~ cd4 + art + {term}")
    assert term in said(result, "aliased-term")
    assert result.coefficients.filter(term=term)["coefficient"].is_null().all()
    without = run(f"{SMALL}model death ~ cd4 + art")
    assert result.estimates["estimate"].to_list() == pytest.approx(without.estimates["estimate"].to_list(), abs=1e-9)


def test_an_aliased_decision_is_a_warning_only_where_the_regime_breaks_the_relation():
    assert not said(run(f"{SMALL}model death ~ art + sum(art[..t])"), "aliased-decision")
    assert not said(run(f"{SMALL}model death ~ art + cd4", fit_on="followers"), "aliased-decision")
    never_switch = COHORT.with_columns(pl.col("art").first().over("id"))
    for terms in ("art + art[t-1]", "art[t-1] + art"):
        assert "t = 2..3" in said(run(f"{SMALL}model death ~ {terms}", never_switch), "aliased-decision")


def test_a_level_that_is_absent_at_one_time_has_no_column_there():
    table = changed("stage", "a", COHORT.with_columns(stage="region"), region="north", visit=2)
    table = changed("stage", "a", table, region="east")
    result = run("model art ~ stage", table, TIMELINE.replace("measure cd4,", "measure stage, cd4,"))
    terms = result.coefficients.filter(model="art", term="stage[north]")
    assert sorted(terms["time"]) == [1, 3]
    assert risks(result)["estimate"].null_count() == 0


def test_a_level_that_only_the_censored_have_is_reported():
    lost = COHORT.filter(dropout=1, visit=1)["id"][0]
    assert "`sex`" in said(run(table=changed("sex", "other", id=lost)), "unseen-level")


def test_separation_gives_the_limiting_probabilities():
    """Everyone with x = 1 is treated, and 3 in 10 of the others."""
    table = pl.DataFrame({"x": [1] * 50 + [0] * 50, "art": [1] * 65 + [0] * 35, "y": np.arange(100.0)})
    result = ltdsl.compile(POINT + REGIMES + "set truncate = 0").run(table)
    probabilities = 1 / result.weights.filter(regime="always")["weight"].head(65)
    assert probabilities.to_list() == pytest.approx([1] * 50 + [0.3] * 15, abs=1e-6)
    assert "`art`" in said(result, "separation")


@pytest.mark.parametrize("method", ["tmle", "ipw", "gcomp"])
def test_a_regime_that_nobody_follows_to_the_end_has_no_number_there(method):
    result = run(SMALL, changed("art", 0, visit=3), methods=method)
    assert risks(result, "always")["estimate"].is_null().to_list() == [False, False, True]
    assert result.estimates.filter(time=3, reference="never")["estimate"].is_null().all()
    assert risks(result)["estimate"].null_count() == 0
    assert "`always`" in said(result, "no-followers")


def test_a_time_at_which_everyone_is_lost():
    result = run(table=changed("dropout", 1, visit=2))
    assert risks(result)["estimate"].is_null().to_list() == [False, True, True]


def test_a_falling_curve_is_levelled_on_request_and_the_run_says_so():
    # Without events after the first time, the later risks differ from the first by noise alone.
    wide = as_wide(COHORT.filter(pl.col("death").filter(pl.col("visit") > 1).sum().over("id") == 0))
    free, levelled = (
        run("assume death complete", wide, WIDE, methods="ipw", ipw="ratio", **curve)
        for curve in ({}, {"curve": "monotone"})
    )
    assert not all(risks(free, regime)["estimate"].is_sorted() for regime in ("always", "never"))
    assert all(risks(levelled, regime)["estimate"].is_sorted() for regime in ("always", "never"))
    assert said(free, "curve-falls") and said(levelled, "curve-levelled")


@pytest.mark.parametrize("people", [1, 2, 3, 10])
def test_a_handful_of_people_gives_risks_or_nothing(people):
    result = run(table=COHORT.filter(pl.col("id") <= people), methods="tmle, ipw, gcomp")
    assert result.estimates.filter(measure="mean")["estimate"].drop_nulls().is_between(0, 1).all()
    assert "NaN" not in result.to_json() + repr(result)
    assert [found for found in result.diagnostics if found.severity == "warning"]


def test_truncation_caps_the_weights_and_is_counted():
    result = run(truncate=0.2)
    weights = result.weights.filter(pl.col("weight") > 0, regime="always", time=3)["weight"]
    (row,) = result.followers.filter(regime="always", time=3).to_dicts()
    assert weights.max() == pytest.approx(5)
    assert (row["followers"], row["truncated"]) == (len(weights), pytest.approx((weights > 5 - 1e-9).mean()))

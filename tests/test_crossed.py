"""A sample of studies that combine the features at random. benchmarks/crossed.py runs many more."""

import polars as pl
import pytest

import ltdsl
from tests.reference.crossing import cross
from tests.reference.shipped import COHORT, TIMELINE, run


@pytest.mark.parametrize("seed", range(20))
def test_it_gives_the_truth_or_a_listed_refusal(seed):
    assert cross(seed)


def test_a_hazard_model_gives_no_curve_for_a_decision_that_it_lacks():
    timeline = TIMELINE.replace("measure side_effect", "decide side_effect")
    lines = "regime both: art = 1, side_effect = 1\nmsm hazard(death) ~ art"
    assert set(run(lines, timeline=timeline).estimates.filter(method="msm")["regime"]) == {"always", "never"}


def test_measures_refuse_a_competing_event_that_follows_the_outcome_at_any_time():
    timeline = TIMELINE.replace("censor  dropout\n    event   death", "event death\ncompeting dropout at 1, 2")
    with pytest.raises(ltdsl.SpecError, match="would lag by one time"):
        run(timeline=timeline, measures="restricted_mean")


def test_a_hazard_model_gives_no_curve_for_a_treatment_that_nobody_took():
    result = run("msm hazard(death) ~ art", COHORT.with_columns(art=0))
    risks = result.estimates.filter(method="msm", measure="mean")
    assert risks.filter(regime="always")["estimate"].is_null().all()
    assert risks.filter(regime="never")["se"].is_not_null().all()
    assert "aliased-decision" in {found.code for found in result.diagnostics}


def test_a_hazard_of_zero_has_no_interval_and_no_ratio():
    untreated_death = (pl.col("death") == 1) & (pl.col("art") == 0)
    table = COHORT.with_columns(dropout=pl.when(untreated_death).then(1).otherwise("dropout"))
    implied = run("msm hazard(death) ~ art", table).estimates.filter(method="msm", time=3)
    assert implied.filter(regime="never").select("estimate", "se").row(0) == (0, None)
    assert implied.filter(measure="ratio")["estimate"].item() is None


def test_the_bootstrap_gives_no_interval_to_a_competing_event_that_nobody_had():
    timeline = TIMELINE.replace("event   death", "competing other\nevent death")
    settings = {"measures": "competing_risk", "methods": "ipw, gcomp", "variance": "bootstrap", "bootstrap": 3}
    estimates = run("", COHORT.with_columns(other=0), timeline, **settings).estimates
    assert estimates.filter(measure="competing_risk").select("estimate", "se").unique().rows() == [(0, None)]

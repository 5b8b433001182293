"""A sample of studies that combine the features at random. benchmarks/crossed.py runs many more."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import ltdsl
from tests.reference.crossing import cross, executors
from tests.reference.shipped import COHORT, TIMELINE, counted_and_written_out, run


@pytest.fixture(scope="module")
def pools():
    with executors() as pools:
        yield pools


@pytest.mark.parametrize("seed", [*range(10), 12, 1212])
def test_it_gives_the_truth_or_a_listed_refusal(seed, pools):
    assert cross(seed, pools)


@pytest.mark.parametrize("seed", [24, 26, 42])
def test_dated_records_give_the_truth_on_an_executor_too(seed, pools):
    checked = cross(seed, pools)
    assert checked["on dated records"]
    assert checked["estimates"]
    assert checked["on an executor"] == (seed != 26)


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
    table = COHORT.with_columns(
        dropout=pl.when(untreated_death).then(1).otherwise("dropout"), death=pl.when(~untreated_death).then("death")
    )
    implied = run("msm hazard(death) ~ art", table).estimates.filter(method="msm", time=3)
    assert implied.filter(regime="never").select("estimate", "se").row(0) == (0, None)
    assert implied.filter(measure="ratio")["estimate"].item() is None


def test_the_bootstrap_gives_no_interval_to_a_competing_event_that_nobody_had():
    timeline = TIMELINE.replace("event   death", "competing other\nevent death")
    settings = {"measures": "competing_risk", "methods": "ipw, gcomp", "variance": "bootstrap", "bootstrap": 3}
    estimates = run("", COHORT.with_columns(other=0), timeline, **settings).estimates
    assert estimates.filter(measure="competing_risk").select("estimate", "se").unique().rows() == [(0, None)]


EVERYTHING = """weight sampling
regime coin(p in 0.2, 0.8): art = bernoulli(p)
regime nudged: art = odds(2)
estimate nudged vs never at 3
model art ~ ns(cd4, 2) + art[t-1]
model dropout ~ art
model death ~ age + cd4 + art
numerator art ~ art[t-1]
msm hazard(death) ~ art + ns(age, 2)
msm death ~ p + t + sex over coin
set methods = tmle, ipw, sdr
set measures = restricted_mean
set truncate = 95%
"""


@pytest.mark.parametrize("units", ["", "cluster clinic\n"])
def test_a_frequency_is_its_people_written_out_in_every_robust_interval(units):
    table, copies = counted_and_written_out()
    written_out = run(EVERYTHING + units, copies).estimates
    counted = run(EVERYTHING + units + "frequency n", table).estimates
    assert_frame_equal(counted, written_out, rel_tol=1e-5, abs_tol=1e-7)


def test_a_numerator_may_not_read_a_decision_that_has_no_weight():
    timeline = TIMELINE.replace("measure side_effect", "decide side_effect")
    lines = "numerator art ~ side_effect[t-1]\nmsm hazard(death) ~ art"
    with pytest.raises(ltdsl.SpecError, match="the MSM lacks `side_effect`"):
        run(lines, timeline=timeline)
    assert run(lines + " + side_effect", timeline=timeline).estimates.height


def test_a_restricted_mean_takes_its_periods_from_the_grid():
    table, grid = COHORT.with_columns(pl.col("visit").replace(3, 10)), TIMELINE.replace("1..3", "1, 2, 10")

    def estimates(times):
        timeline = grid.replace("event   death", f"event death at {times}")
        return run("", table, timeline, measures="restricted_mean").estimates.filter(regime="never")

    *risks, _, area = estimates("1, 2")["estimate"]
    assert area == pytest.approx(1 * (1 - risks[0]) + 8 * (1 - risks[1]))
    for times in ("1, 10", "10"):
        with pytest.raises(ltdsl.SpecError, match="skips some times"):
            estimates(times)

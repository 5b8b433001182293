"""Arms, standardised differences and curves, against the rows themselves."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from polars import col
from polars.testing import assert_frame_equal

import ltdsl
from ltdsl.result import record_of
from ltdsl.results.disclosure import SMALL, disclosed

ROWS = pl.read_csv(Path(__file__).parents[2] / "examples/cohort.csv").sort("id", "visit")
SPEC = """data long by id, visit
baseline age, sex
each t in 1..6 {
    measure cd4
    decide  art
    censor  dropout
    event   death
}
model art     ~ baseline + cd4
model dropout ~ baseline + cd4 + art
model death   ~ baseline + cd4 + art
regime always: art = 1
regime never:  art = 0
set prior = none
"""


def run(estimate, rows=ROWS, more=""):
    return ltdsl.compile(f"{SPEC}{more}\nestimate always vs never {estimate}").run(rows)


@pytest.fixture(scope="module")
def result():
    return run("at 2, 5")


@pytest.mark.parametrize(("arm", "art"), [("always", 1), ("never", 0)])
def test_an_arm_is_followed_until_it_departs_or_the_last_horizon(result, arm, art):
    rows = ROWS.filter(col("art").first().over("id") == art, col("visit") <= 5)
    kept = rows.filter((col("art") == art).cum_min().over("id"))
    periods = kept.group_by("id").agg(((col("dropout") == 0) * (1 - col("death").fill_null(0) / 2)).sum())["dropout"]
    events, censored = kept.filter(dropout=0)["death"].sum(), kept["dropout"].sum()
    departed = rows.filter(col("art") != art)["id"].n_unique()
    completed = len(kept.filter(visit=5, dropout=0, death=0))
    flow = result.assess.arm_flow.filter(arm=arm)["people"].to_list()
    assert flow == [len(periods), departed, censored, events, completed]
    found = result.assess.arms.filter(arm=arm).select("people", "events", "person_time", "rate", "median_follow_up")
    assert found.row(0) == pytest.approx(
        (len(periods), events, periods.sum(), events / periods.sum(), periods.median())
    )
    at_risk = result.assess.curves.filter(regime=arm, measure="mean")["at_risk"].to_list()
    assert at_risk == [len(periods), *(len(kept.filter(visit=t, dropout=0, death=0)) for t in range(1, 6))]
    assert result.followers.filter(regime=arm, time=5).select("followers", "events").row(0) == (
        completed + events,
        events,
    )


@pytest.mark.parametrize("among", ["", "among art[1] == 1"])
def test_standardised_differences_before_and_after_weighting(among):
    first = ROWS.filter(visit=1)
    art, cd4 = first["art"].to_numpy() == 1, first["cd4"].to_numpy()
    chance = (
        sm.Logit(art, sm.add_constant(first.select("age", col("sex").rank("dense"), "cd4").to_numpy()))
        .fit(disp=0)
        .predict()
    )
    sd = np.sqrt((cd4[art].var() + cd4[~art].var()) / 2)
    target = chance if among else 1
    weighted = np.average(cd4, weights=target * art / chance) - np.average(cd4, weights=target * ~art / (1 - chance))
    found = (
        run(f"at 1 {among}").assess.baseline.filter(arm="always", variable="cd4[1]").select("before", "after").row(0)
    )
    assert found == pytest.approx(((cd4[art].mean() - cd4[~art].mean()) / sd, weighted / sd), abs=1e-5)


def test_the_curve_is_that_of_a_study_of_every_time_and_changes_no_estimate(result):
    before, columns = result.estimates.clone(), ["measure", "regime", "time", "estimate", "lower", "upper"]
    every = run("at 1..5").estimates.filter(col("measure") != "odds_ratio")
    assert_frame_equal(
        result.assess.curves.drop_nulls("time").select(columns), every.select(columns), check_row_order=False
    )
    assert_frame_equal(result.estimates, before, check_exact=True)
    assert result.assess.curves.join(before, columns).height == 8


def test_subgroups_are_put_together(result):
    split = run("at 2, 5 by sex").assess
    assert_frame_equal(split.arms, result.assess.arms)
    assert_frame_equal(split.arm_flow, result.assess.arm_flow)


def test_person_years_come_near_those_of_the_dates():
    rng, n = np.random.default_rng(0), 4000
    end, left = rng.exponential([[2000], [1000]], (2, n)).round() + 1
    people = pl.DataFrame({"started": [None, 0] * (n // 2), "end": end, "left": left})
    study = ltdsl.compile("""clock every 3 months from 0
    each t in 1..8 {
        decide drug on started
        censor lost on left
        event  died on end
    }
    regime never: drug = 0
    estimate never at 8""")
    assess = study.run(people).assess
    years = np.minimum(np.minimum(end, left)[::2] / 365.25, 2)
    assert assess.arms["person_time"].item() == pytest.approx(years.sum(), rel=0.01)
    assert assess.arm_flow.filter(stage="censor")["name"].to_list() == ["lost"]


def test_suppression_leaves_no_way_back_to_a_count(result):
    shown = disclosed(record_of(result), 11)
    for events, time, rate in shown["arms"].select("events", "person_time", "rate").rows():
        assert events % 5 == 0 and rate == pytest.approx(events / time, rel=0.05)
    # With a threshold above an arm's events, its rate and its curve go, and so does every contrast with it.
    arm, events = result.assess.arms.sort("events").select("arm", "events").row(0)
    shown = disclosed(record_of(result), events + 1)
    assert shown["arms"].filter(arm=arm).select("events", "rate").row(0) == (SMALL, None)
    theirs = (col("regime") == arm) | (col("reference") == arm)
    assert shown["curves"].drop_nulls("time").filter(theirs)["estimate"].count() == 0


def test_nested_trials_count_person_trials():
    spec = SPEC.replace("model art ", "trials at 1..3\nmodel art ") + "estimate always vs never after 3"
    result = ltdsl.compile(spec).run(ROWS)
    trials = pl.concat(
        ROWS.filter(col("visit").is_between(t, t + 2))
        .with_columns(trial=t)
        .filter(col("art").cum_min().over("id") == 1)
        for t in (1, 2, 3)
    )
    opened, seen = trials.filter(col("visit") == col("trial")), trials.filter(dropout=0)
    found = result.assess.arms.filter(arm="always").select("people", "events", "person_time").row(0)
    assert found == (len(opened), seen["death"].sum(), len(seen) - seen["death"].sum() / 2)
    curve = result.assess.curves.filter(regime="always", measure="mean")
    assert curve["at_risk"].to_list() == [
        len(opened),
        *(len(seen.filter(col("visit") == col("trial") + k, death=0)) for k in range(3)),
    ]
    assert result.assess.baseline.filter(arm="always", variable="cd4")["mean"].item() == pytest.approx(
        opened["cd4"].mean()
    )

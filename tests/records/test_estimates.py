"""Estimates from dated records, against known truths."""

import runpy
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import ltdsl

CLAIMS = Path(__file__).parents[2] / "examples" / "claims"
SPEC = """
data by id
clock every 1 year from 0, dates in years
baseline frail
each t in 1..3 {{
    decide treated on time_zero when arm at 1
    {lines}
}}
regime never: treated = 0
estimate never at 3
set methods = tmle, ipw, gcomp
"""
LINES = ["censor lost on left", "competing died on death", "event y on onset"]


@pytest.mark.parametrize("lines", [LINES, LINES[::-1]])
def test_censoring_within_periods_leaves_the_risk(lines):
    """A fifth of the frail are censored each year. Dropping those periods whole would add about 8% to the risk."""
    rng, n = np.random.default_rng(0), 80_000
    frail = rng.random(n) < 0.5
    onset, death, left = (rng.exponential(1 / rate, n) for rate in (0.05 + 0.15 * frail, 0.05, 0.05 + 0.18 * frail))
    end = np.minimum.reduce([onset, death, left])
    dates = {
        name: np.where(date == end, date, np.nan) for name, date in [("onset", onset), ("death", death), ("left", left)]
    }
    people = pl.DataFrame({"id": np.arange(n), "frail": frail, "arm": np.arange(n) % 100 == 0, **dates})
    study = ltdsl.compile(SPEC.format(lines="\n".join(lines)))
    truth = np.mean((onset < death) & (onset < 3))
    assert study.run(people).estimates["estimate"].to_list() == pytest.approx([truth] * 3, rel=0.02)


def test_a_day_of_censoring_is_observed():
    spec = """
    data by id
    clock every 10 days from 0
    each t in 1..2 {
        decide a on start
        censor c on left
        event  y on onset
    }
    """
    people = pl.DataFrame({"id": range(3000), "start": None, "left": [1, 9, 19] * 1000, "onset": None})
    rows = ltdsl.compile(spec).plan(people).collect().join(people, on="id")
    shares = rows.group_by("left").agg(pl.col("c", "c.late").sum() / 1000).sort("left").drop("left").rows()
    assert shares == [pytest.approx((0.8, 0.2), abs=0.04), (0, 1), (0, 0)]


def test_the_claims_example_is_what_its_script_makes():
    tables, _ = runpy.run_path(str(CLAIMS / "simulate.py"))["simulate"](4_000, seed=1)
    for name, table in tables.items():
        assert_frame_equal(pl.read_csv(CLAIMS / f"{name}.csv", schema=table.schema), table)


def test_the_new_user_study_finds_exactly_the_eligible_in_claims_and_in_omop(tmp_path):
    folder = CLAIMS.with_name("new-users")
    simulator = runpy.run_path(str(folder / "simulate.py"))
    tables, truth = simulator["simulate"](1_500, seed=2)
    for name, table in (tables | simulator["as_omop"](tables)).items():
        table.write_parquet(tmp_path / f"{name}.parquet")
    features, entered = [], 'baseline entered = days_since("2000-01-01"), '
    for name in ("study.ltm", "omop.ltm"):
        (tmp_path / name).write_text((folder / name).read_text().replace("baseline ", entered, 1))
        features.append(ltdsl.load(tmp_path / name).outcomes["cataract"].features())
    claims, omop = features
    eligible = truth.filter(pl.col("kind").is_in(["new", "returning"]), ~pl.col("operated"))
    expected = eligible.select("id", (pl.col("zero") - pl.date(2000, 1, 1)).dt.total_days())
    assert claims.filter(t=1).select("id", "entered").rows() == expected.rows()
    assert_frame_equal(claims.drop("sex"), omop.rename({"person_id": "id"}).drop("male"))

"""Simulated studies whose expected values come from a literal statsmodels version of the estimators."""

from pathlib import Path

import polars as pl
import pytest

import ltdsl

CASES = Path(__file__).parent / "cases"
KEY = ["method", "measure", "regime", "reference", "term", "time"]


@pytest.mark.parametrize("case", sorted({path.name for path in CASES.iterdir()}))
def test_case_gives_its_expected_values(case):
    estimates = ltdsl.load(CASES / case / "study.ltm").run().estimates
    got = {tuple(row[name] for name in KEY): row for row in estimates.to_dicts()}
    for want in pl.read_csv(CASES / case / "expected.csv").to_dicts():
        row = got[tuple(want[name] for name in KEY)]
        for field in ("estimate", "se"):
            if want[field] is not None:
                assert row[field] == pytest.approx(want[field], abs=want["tolerance"], rel=want["tolerance"])

"""Simulated studies whose expected values are made by tests/reference/expected.py."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import ltdsl
from tests.reference.expected import CASES, expected
from tests.reference.shipped import TEXTBOOK

KEY = ["method", "measure", "regime", "reference", "term", "time"]
each_case = pytest.mark.parametrize("case", sorted(path.name for path in CASES.iterdir()))


@each_case
def test_case_gives_its_expected_values(case):
    estimates = ltdsl.load(CASES / case / "study.ltm").with_settings(**TEXTBOOK).run().estimates
    got = {tuple(row[name] for name in KEY): row for row in estimates.to_dicts()}
    for want in pl.read_csv(CASES / case / "expected.csv").to_dicts():
        row = got[tuple(want[name] for name in KEY)]
        for field in ("estimate", "se"):
            if want[field] is not None:
                assert row[field] == pytest.approx(want[field], abs=want["tolerance"], rel=want["tolerance"])


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ModelWarning")  # at one horizon, `t` is aliased
@each_case
def test_the_reference_makes_the_stored_values(case):
    stored = pl.read_csv(CASES / case / "expected.csv")
    assert_frame_equal(expected(case), stored, check_dtypes=False, rel_tol=0, abs_tol=1e-7)

"""Every spec in specs/ runs, on data that examples/simulate.py makes."""

import runpy
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import ltdsl

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("path", sorted((ROOT / "specs").glob("*.ltm")), ids=lambda path: path.stem)
def test_spec_gives_every_estimate(path):
    estimates = ltdsl.load(path).run().estimates
    assert estimates.height > 0
    assert estimates["estimate"].null_count() == 0


def test_shipped_tables_are_what_the_script_makes(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["simulate.py", str(tmp_path)])
    runpy.run_path(str(ROOT / "examples" / "simulate.py"), run_name="__main__")
    made = list(tmp_path.iterdir())
    assert made
    for path in made:
        assert_frame_equal(pl.read_csv(path), pl.read_csv(ROOT / "examples" / path.name))

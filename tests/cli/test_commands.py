"""`lint`, `explain`, `features` and `run`: what they print, where, and their exit status."""

import json
from io import StringIO
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner
from polars.testing import assert_frame_equal

import ltdsl
from ltdsl.cli import main
from tests.reference.shipped import COHORT, REGIMES, TIMELINE, changed

SPEC = TIMELINE.replace("data long", 'data "cohort.csv" long') + REGIMES
COLUMNS = "method measure regime reference term time subgroup variant estimate se lower upper"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study").mkdir()
    COHORT.write_csv("study/cohort.csv", null_value="NA")
    Path("study/good.ltm").write_text(SPEC)
    Path("study/thin.ltm").write_text(SPEC + "model art ~ cd4\n")
    Path("study/leak.ltm").write_text(SPEC + "model art ~ history + side_effect\n")


def shell(command):
    return CliRunner().invoke(main, command.split(), catch_exceptions=False)


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("lint study/good.ltm study/thin.ltm", 0),
        ("lint --strict study/good.ltm", 0),
        ("lint --strict study/thin.ltm", 1),
        ("lint study/good.ltm study/leak.ltm", 1),
        ("explain study/leak.ltm", 1),
        ("run study/leak.ltm", 1),
        ("features study/leak.ltm -o out.csv", 1),
        ("lint", 2),
        ("run study/absent.ltm", 2),
        ("run study/good.ltm --set truncate=7", 2),
        ("run study/good.ltm --format xml", 2),
        ("features study/good.ltm", 2),
    ],
)
def test_exit_status(command, status):
    assert shell(command).exit_code == status
    assert not Path("out.csv").exists()


def test_lint_as_json():
    (found,) = json.loads(shell("lint --format json study/good.ltm study/leak.ltm").stdout)
    place = {"file": "study/leak.ltm", "line": 13, "column": 23, "code": "look-ahead", "severity": "error"}
    assert place.items() <= found.items()
    assert "side_effect" in found["message"]


def test_run_says_what_was_estimated_and_who_stands_behind_it():
    done = shell("run study/thin.ltm")
    assert all(word in done.stdout for word in ("cumulative risk of death", "followers", "truncated", "risk ratio"))
    assert "omitted-covariate" in done.stderr
    assert "omitted-covariate" not in done.stdout


def test_every_format_gives_the_numbers_of_python():
    COHORT.write_parquet("other.parquet")
    expected = ltdsl.compile(SPEC, {"methods": "tmle, ipw"}).run(COHORT).estimates
    assert expected.columns[:12] == COLUMNS.split()
    rows = json.loads(shell("run study/good.ltm --set methods=tmle,ipw --format json").stdout)["estimates"]
    assert_frame_equal(pl.DataFrame(rows, schema=expected.schema), expected)
    text = shell("run study/good.ltm --data other.parquet --set methods=tmle,ipw --format csv").stdout
    assert_frame_equal(pl.read_csv(StringIO(text), schema=expected.schema), expected)


@pytest.mark.parametrize("command", ["run", "features -o out.csv"])
def test_bad_data_print_an_error_and_no_result(command):
    changed("art", 2, id=2, visit=2).write_csv("bad.csv")
    done = shell(f"{command} study/good.ltm --data bad.csv")
    assert (done.exit_code, done.stdout) == (1, "")
    assert "error[wrong-value]" in done.stderr
    assert not Path("out.csv").exists()


def test_features_writes_the_plan_but_never_over_its_input():
    assert shell("features study/good.ltm -o out.parquet").exit_code == 0
    assert_frame_equal(pl.read_parquet("out.parquet"), ltdsl.compile(SPEC).plan(COHORT).collect())
    assert shell("features study/good.ltm -o study/cohort.csv").exit_code == 1
    assert_frame_equal(pl.read_csv("study/cohort.csv", null_values="NA"), COHORT)


def test_explain_needs_no_data():
    Path("study/cohort.csv").unlink()
    text = shell("explain study/thin.ltm").stdout
    assert "art at t = 2..3: age, sex, cd4[..t], viral_load[..t], art[..t-1], side_effect[..t-1]" in text
    assert "art at t = 1..3 ~ cd4" in text
    assert "death after dropout at t = 3 ~ age + sex + cd4[..t]" in text
    assert "Polars plan" in text
    assert text == shell("explain study/thin.ltm").stdout


def test_a_spec_in_a_notebook_keeps_its_text_as_text():
    html = ltdsl.compile('study "<script>"\n' + SPEC)._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html

"""A time is said as it is meant: in calendar words with a clock, and only of what it holds for."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import ltdsl
from ltdsl.assess.protocol import MEASURES
from ltdsl.compiler.settings import WORDS
from ltdsl.result import record_of


def dated(clock="3 months", grid="0..21 step 3", more="estimate never at 12"):
    return ltdsl.compile(f"""clock every {clock} from 0
    each t in {grid} {{
        decide drug on started
        event  died on end
    }}
    regime never: drug = 0
    {more}""")


@pytest.mark.parametrize(
    ("clock", "grid", "indices", "said"),
    [
        ("3 months", "0..21 step 3", [4], " at t = 12 (12 to 15 months)"),
        ("3 months", "1..8", [0, 1, 2, 7], " at t = 1..3, 8 (0 to 9, 21 to 24 months)"),
        ("1 year", "1..3", [0], " at t = 1 (0 to 1 year)"),
        ("2 weeks", "1..3", [2], " at t = 3 (4 to 6 weeks)"),
    ],
)
def test_a_message_gives_its_periods_in_the_clocks_unit(clock, grid, indices, said):
    assert dated(clock, grid, "estimate never")._program.timeline.when(indices) == said


def test_each_term_that_a_model_leaves_out_has_its_own_times():
    rng = np.random.default_rng(0)
    visit = np.tile([1, 2, 3], 200)
    early, late, also_late = rng.normal(size=(3, 600)) * [visit != 1, visit != 3, visit != 3]
    drug, y = rng.integers(2, size=(2, 600))
    table = pl.DataFrame({"id": np.repeat(range(200), 3), "visit": visit, "drug": drug, "y": y})
    study = ltdsl.compile("""data long by id, visit
    each t in 1..3 {
        measure early, late, also_late
        decide drug
        outcome y
    }
    model drug ~ early + late + also_late
    regime never: drug = 0
    estimate never
    set methods = ipw""")
    result = study.run(table.with_columns(early=early, late=late, also_late=also_late))
    said = [found.message.partition(":")[0] for found in result.diagnostics if found.code == "aliased-term"]
    assert said == [
        "the model for `drug` leaves out `early` at t = 1",
        "the model for `drug` leaves out `late` and `also_late` at t = 3",
    ]


def test_each_model_has_its_own_times():
    """Two strata of one line, and two lines, are constant at different times."""
    rng = np.random.default_rng(0)
    visit = np.tile([1, 2, 3], 400)
    site = np.repeat([0, 1], 600)
    drug, diet, y = rng.integers(2, size=(3, 1200)) * [visit != site + 1, visit != 3, visit > 0]
    table = pl.DataFrame({"id": np.repeat(range(400), 3), "visit": visit, "site": site, "drug": drug, "diet": diet})
    study = ltdsl.compile("""data long by id, visit
    baseline site
    each t in 1..3 {
        decide drug
        decide diet
        outcome y
    }
    model drug ~ 1 by site
    model diet ~ 1
    regime never: drug = 0, diet = 0
    estimate never
    set methods = ipw""")
    said = [d.message for d in study.run(table.with_columns(y=y)).diagnostics if d.code == "constant-response"]
    found = {re.search(r"(site=\d|diet).* at t = (\S+),", message).groups() for message in said}
    assert found == {("site=0", "1"), ("site=1", "2"), ("diet", "3")}


def test_an_estimate_is_of_the_end_of_its_period(tmp_path):
    """A quarter die in month 14, which `t = 12` includes."""
    people = pl.DataFrame({"started": [None] * 80 + [0] * 80, "end": [425, None, None, None] * 40})
    result = dated(more="estimate never at 9, 12\nset measures = restricted_mean").run(people)
    assert re.search(r"12 +15 months +never +0\.25", str(result))
    assert "restricted mean survival time, in months" in str(result)
    (axes,) = result.plot.risks().axes
    assert axes.get_xlabel() == "Months from time zero"
    assert axes.lines[0].get_xydata().round(3).tolist() == [[0, 0], [3, 0], [6, 0], [9, 0], [12, 0], [15, 25]]
    assert axes.lines[-1].get_xydata().round(3).tolist() == [[12, 0], [15, 25]]
    result.report(tmp_path / "report.html")
    assert "by 15 months would have been an estimated 25.0%" in (tmp_path / "report.html").read_text("utf-8")


def test_a_page_has_words_for_names_and_one_cause_of_censoring(tmp_path, monkeypatch):
    monkeypatch.setattr("ltdsl.report.page.inline_svg", lambda chart, _: chart.title)
    folder = Path(__file__).parents[2] / "examples/claims"
    labels = """label sex "Sex": "F" = "Female"
    label stroke "a first stroke"
    label always "<Statin> throughout"
    label uninsured "=end of insurance"
    """
    tables = {name: folder / f"{name}.csv" for name in ("labs", "dx", "rx")}
    result = ltdsl.compile((folder / "trial.ltm").read_text().partition("label")[0] + labels).run(
        folder / "people.csv", **tables
    )
    result.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8").partition('<section id="spec">')[0]
    assert "the risk of <code>a first stroke</code> by 24 months" in page
    assert "in the arm &lt;Statin&gt; throughout" in page and ">Female</td>" in page
    assert ".late" not in page and "t = " not in page and '<td class="w">=' not in page
    assert result.estimates["regime"][0] == "always"
    text, references = record_of(result).texts["methods"].values()
    assert re.findall(r"\[(\d+)\]", " ".join(text)) == [str(number + 1) for number in range(len(references))]
    assert "MOVER" in text[1] and "Gaussian prior" in text[1] and "product-limit" not in text[1]


def test_the_terminal_says_what_it_leaves_out_of_an_msms_curves():
    result = ltdsl.load(Path(__file__).parents[2] / "specs/msm-hazard.ltm").run()
    hidden = result.estimates.filter(pl.col("time") < pl.col("time").max(), method="msm")
    assert f"Not shown: {len(hidden)} rows of the MSM's curves" in repr(result)


def test_every_measure_has_its_words():
    assert set(MEASURES) == set(WORDS["measures"])

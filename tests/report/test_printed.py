"""What a run says in words: nothing untrue, and nothing many times over."""

import numpy as np
import polars as pl
import pytest

import ltdsl
from ltdsl.cli.common import echo_diagnostics
from ltdsl.diagnostics import Diagnostic
from ltdsl.draft.spec import draft
from ltdsl.report.summary import tables
from ltdsl.report.wording import answer, with_interval
from tests.reference.shipped import COHORT, TIMELINE, lint, run

SURVIVAL = "each t in 1..6 {\n decide a at 1\n event died when months <= t\n}\nmsm hazard(died) ~ a + t\n"
REGIMES = "regime on: a = 1\nregime off: a = 0\n"
# Ten die in each month, which leaves 14 at risk in the sixth.
PEOPLE = pl.DataFrame({"a": [0, 1] * 32, "months": [*np.repeat([1, 2, 3, 4, 5], 10), *[6] * 6, *[9] * 8]})


def printed_times(result):
    (table,) = (one for one in tables(result._record) if one.title == "Under each regime")
    return {row[table.header.index("t")] for row in table.rows if row[0] == "msm"}


def test_the_mean_weight_counts_people_not_rows():
    counts = pl.DataFrame({"a": [0, 0, 1, 1], "y": [1.0, 2, 1, 2], "n": [450, 450, 50, 50]})
    result = ltdsl.compile("frequency n\ndecide a\noutcome y: continuous\nmsm y ~ a").run(counts)
    assert "from 1.11 to 10, with mean 2." in str(result)
    assert "-0.0000" not in str(result)


@pytest.mark.parametrize(("lines", "times"), [("", {"6"}), (REGIMES + "estimate on vs off at 2, 4", {"2", "4"})])
def test_a_hazard_models_curves_are_printed_where_asked(lines, times):
    result = ltdsl.compile(SURVIVAL + lines).run(PEOPLE)
    assert printed_times(result) == times
    assert result.estimates.filter(method="msm")["time"].n_unique() == 6


def test_a_hazard_models_curves_are_cautioned_where_few_are_at_risk():
    result = ltdsl.compile(SURVIVAL).run(PEOPLE)
    assert set(result.estimates.filter(caution="few followers")["time"]) == {6}
    assert any("at risk at t = 6" in found.message for found in result.diagnostics)


def test_a_line_of_one_time_prefers_the_column_with_that_time():
    both = PEOPLE.with_columns(a_1=1 - pl.col("a"))
    assert ltdsl.compile(SURVIVAL).features(both).filter(t=1)["a"].to_list() == both["a_1"].to_list()


def test_the_answer_gives_the_regime_that_has_an_estimate():
    result = run(table=COHORT.with_columns(art=pl.when(visit=3).then(1).otherwise("art")))
    first, second = answer(result._record.study, result.estimates)
    assert "cannot be compared" in first
    assert second.startswith("Had everyone followed `always`")


def test_a_small_coefficient_keeps_two_decimals():
    row = {"measure": "coefficient", "estimate": -0.027, "se": 0.39, "lower": -0.815, "upper": 0.761}
    assert with_interval(ltdsl.compile(SURVIVAL).run(PEOPLE)._record.study, row).startswith("−0.03 ")


def test_a_time_may_be_named_like_a_column():
    spec = (SURVIVAL + REGIMES + "estimate on vs off at 2, 4").replace("each t", "each p").replace(" t\n", " p\n")
    compared = next(one for one in tables(ltdsl.compile(spec).run(PEOPLE)._record) if one.title == "Compared")
    assert compared.header.count("p") == 2


def test_an_msm_states_its_own_bound_and_scale():
    result = ltdsl.compile("decide a\noutcome months: continuous in 0..10\nmsm months ~ a").run(PEOPLE)
    assert "Weights are not truncated." in " ".join(str(result).split())
    assert "on the logit of the share of the range 0..10" in answer(result._record.study, result.estimates)[0]


def test_warnings_with_one_remedy_are_shown_once_in_full(capsys):
    alike = [Diagnostic("gap", name, None, "mend it", "warning") for name in ("first", "second")]
    errors = [one._replace(severity="error") for one in alike]
    echo_diagnostics([alike[0], *errors, alike[1]], err=False)
    said = capsys.readouterr().out
    assert said.startswith("warning[gap]: first\n   = hint: mend it\n   = also: second\n\n")
    assert said.count("error[gap]") == 2


def test_the_assume_line_of_a_hint_silences_its_warning():
    timeline = TIMELINE.replace("baseline age, sex", "baseline age, sex, x{1..12}")
    for lines, code in [("model art ~ 1\n", "omitted-covariate"), ("model death ~ art\n", "omitted-confounder")]:
        found = next(one for one in lint(lines, timeline) if one.code == code)
        assert code not in {one.code for one in lint(lines + found.hint.split("`")[1], timeline)}


def test_the_hint_for_an_initial_value_from_a_lagged_column_works():
    table = COHORT.with_columns(before=pl.col("cd4").shift(fill_value=500).over("id"))
    timeline = TIMELINE.replace("measure cd4,", "measure cd4 initially before,")
    with pytest.raises(ltdsl.DataError) as error:
        run(table=table, timeline=timeline)
    line = error.value.diagnostics[0].hint.split("`")[1]
    result = run("model art ~ cd4 + cd4[t-1]\n", table, timeline.replace("each", f"{line}\neach"))
    assert result.estimates["estimate"].null_count() == 0


def test_a_clock_that_leaves_nobody_out_says_nothing_of_it():
    spec = "clock every 1 day from 0\neach t in 1..3 {\n decide b on time_zero when a == 1\n event died on months\n}\n"
    assert "left out" not in str(ltdsl.compile(spec + "regime on: b = 1\nestimate on").run(PEOPLE))


def test_a_draft_of_dates_or_records_points_to_the_clock():
    assert "clock every" in draft(pl.DataFrame({"entry": ["2020-01-31", "2021-03-04"]}), "people.csv")
    assert "`table` line" in draft(pl.DataFrame({"id": [1, 1, 2], "code": ["x", "y", "x"]}), "dx.csv")

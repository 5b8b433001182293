"""Look-aheads that no reference in the statement spells out."""

import polars as pl
import pytest

import ltdsl
from ltdsl.compiler.terms import inputs_of
from tests.reference.shipped import COHORT, REGIMES, TIMELINE, lint, run

LATER = "cd4[..t] - viral_load[..t] - side_effect[..t]"


@pytest.mark.parametrize(
    ("template", "leak", "legal"),
    [
        ("msm hazard(death) ~ {}", "history(1)", f"history - {LATER}"),
        ("msm death ~ {} over always", "history(0)", "baseline"),
        ("numerator art ~ {}\nmsm hazard(death) ~ baseline + art", "history", f"history - {LATER}"),
    ],
)
def test_history_in_an_msm_or_a_numerator_is_checked(template, leak, legal):
    def errors(text):
        return [(one.code, one.span.text) for one in lint(template.format(text)) if one.severity == "error"]

    assert ("look-ahead", leak) in errors(leak)
    assert errors(legal) == []


@pytest.mark.parametrize("clause", ["", "carried"])
@pytest.mark.parametrize("term", ["side_effect", "mean(side_effect[..t])", "f"])
def test_nothing_falls_back_to_an_initial_value_that_is_not_yet_known(clause, term):
    timeline = TIMELINE.replace("side_effect", f"side_effect {clause} initially side_effect")
    study = ltdsl.compile(f"{timeline}{REGIMES}feature f = 2 * side_effect\nmodel death ~ art + {term}")
    for fit in study._program.regressions:
        assert inputs_of(fit.terms) >> fit.node.position <= 1


def test_history_does_not_drop_a_covariate_that_is_carried_from_the_future():
    found = lint("", TIMELINE.replace("cd4,", "cd4 carried initially death,"))
    assert {one.code for one in found} == {"look-ahead"}
    assert "`initially death`" in found[0].hint


def test_a_draw_is_not_repeated_for_each_choice_of_in():
    result = run("regime sure: art = bernoulli(0.5) in (0, 1)\nestimate sure")
    sure, always = (result.estimates.filter(regime=name, measure="mean")["estimate"] for name in ("sure", "always"))
    assert sure.to_list() == pytest.approx(always.to_list())


def test_since_within_a_window_is_read_at_each_time():
    table = ltdsl.compile(TIMELINE + "feature f = sum((cd4[..t] > -1) * since(age > 0))").features(COHORT)
    assert (table["f"] == table["visit"] * (table["visit"] - 1)).all()


@pytest.mark.parametrize("terms", ["cd4", "cd4 + cd4[t-1]"])
def test_a_declared_initial_value_is_an_earlier_value_of_its_variable(terms):
    timeline = TIMELINE.replace("age, sex", "age, screen").replace("cd4,", "cd4 initially screen,")
    (found,) = lint(f"model art ~ age + {terms} + viral_load + art[t-1] + side_effect[t-1]", timeline)
    assert found.code == "reduced-history" and "`screen`" in found.message


WIDE = pl.DataFrame({"x_1": [0, 1], "x_2": [1, 0], "a_1": [0, 1], "a_2": [0, 1], "months": [1, 2], "status": [0, 1]})


@pytest.mark.parametrize(
    "lines",
    [
        "measure x, z = 2 * x_2\ndecide a\nevent y when status == 1 and months <= t",
        "decide a\nevent x\ncensor c when x_2 == 1",
    ],
)
def test_a_definition_does_not_read_its_neighbours_last_column_at_every_time(lines):
    with pytest.raises(ltdsl.DataError, match=r"`x_2` is read for both `[zc]\[1\]` and `x\[2\]`"):
        ltdsl.compile(f"each t in 1..2 {{\n{lines}\n}}").features(WIDE)


def test_neighbouring_exits_share_a_column_of_survival_times():
    lines = "decide a\ncensor c when status == 0 and months <= t\nevent y when status == 1 and months <= t"
    table = ltdsl.compile(f"each t in 1..2 {{\n{lines}\n}}").features(WIDE)
    assert table.select("t", "c", "y").rows() == [(1, 1, None), (1, 0, 0), (2, 0, 1)]


def test_a_definition_does_not_read_its_own_last_column_at_every_time():
    def change(column):
        return ltdsl.compile(f"each t in 1..2 {{\nmeasure d = x - {column}\ndecide a\n}}\noutcome status").features(
            WIDE
        )

    assert change("x_1")["d"].to_list() == [0, 1, 0, -1]
    with pytest.raises(ltdsl.DataError, match=r"`x_2` is read for both `d\[1\]` and `d\[2\]`"):
        change("x_2")


@pytest.mark.parametrize("line", ["msm y ~ y[1] + a[t-1]", "msm y ~ x[1] + k over r"])
def test_an_msm_reads_nothing_from_after_the_outcomes_first_time(line):
    text = "each t in 1..3 {{\noutcome y {}\nmeasure x\ndecide a\n}}\nregime r(k in 0, 1): a = k\n" + line
    with pytest.raises(ltdsl.SpecError, match="look-ahead"):
        ltdsl.compile(text.format(""))
    ltdsl.compile(text.format("at 2..3").replace("y[1]", "x[1]"))


@pytest.mark.parametrize("after_the_event", [None, 0, 1])
def test_what_stands_after_an_event_does_not_decide_eligibility(after_the_event):
    text = "each t in 1..2 {\nmeasure x\ndecide a at 2\nevent y\n}\ninclude when x > 0\n"
    people = pl.DataFrame({"x_1": [1, 1], "y_1": [1, 0], "x_2": [after_the_event, 1], "a_2": [0, 0], "y_2": [0, 0]})
    with pytest.raises(ltdsl.DataError, match="follow-up ends before `x > 0` is known for 1 person"):
        ltdsl.compile(text).features(people)
    assert ltdsl.compile(text + "include when not any(y[..t-1])").features(people)["row"].to_list() == [2, 2]

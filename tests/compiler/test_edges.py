"""Values at the edges of the language, each small enough to work out by hand."""

import polars as pl
import pytest

import ltdsl
from ltdsl.compiler.terms import term_label
from ltdsl.diagnostics import Source
from ltdsl.lint.check import check
from tests.reference.shipped import COHORT, TIMELINE, lint

ONE = {"age": 70, "x_1": 9, "x_2": 1, "x_3": 2, "a_1": 1, "a_2": 0, "a_3": 1, "y_1": 0, "y_2": 0, "y_3": 0}
TREAT = "regime treat: a = 1\nestimate treat\n"


def study(lines="", block="measure x; decide a; event y", baseline="age"):
    return ltdsl.compile(f"baseline {baseline}\neach t in 1..3 {{\n{block}\n}}\n{lines}".replace("; ", "\n"))


def table(**changes):
    return pl.DataFrame([ONE | changes])


@pytest.mark.parametrize(
    ("expression", "values"),
    [
        ("any(high[..t])", [1, 1, 1]),
        ("sum(high[..t])", [1, 1, 1]),
        ("max(high[..t])", [None, 1, 1]),
        ("since(high)", [0, 1, 2]),
        ("since(x > 5 or x[t-1] > 50)", [0, 1, 2]),
        ("coalesce(high, 0)", [1, 0, 0]),
        ("coalesce(if x > 5 then 1 else x[t-1], 7)", [1, 9, 1]),
        ("coalesce(if x < 5 then 1 else x[t-1], 7)", [7, 1, 1]),
        ("if missing(high) then 7 else high", [7, 0, 0]),
        ("sum(x[..t] > x[..t-1])", [0, 0, 1]),
        ("coalesce(sqrt(x - 5) + 1, 0)", [3, 0, 0]),
        ("sum(coalesce(a[..t] / a[..t], 2) > 1)", [0, 1, 1]),
    ],
)
def test_what_is_passed_over(expression, values):
    lines = f"feature high = x > 5 or x[t-1] > 50; feature f = {expression}"
    assert study(lines).features(table())["f"].to_list() == values


def test_a_look_ahead_beside_a_lag_is_reported_once():
    lines = "feature f = side_effect or cd4[t-1] < 200\nmodel art ~ history + any(f[..t])"
    (found,) = lint(lines)
    assert (found.code, found.span.text, found.label) == ("look-ahead", "f[..t]", "not known yet, at t = 1..3")


def test_since_holds_no_open_window():
    with pytest.raises(ltdsl.SpecError, match="a window holds several values"):
        study("feature f = sum(x[..t] * since(x[..t] > 0))")


def test_a_recoded_name_is_still_its_column_on_the_next_line():
    block = "decide a; censor lost when y == 3; event y when y == 1; competing other when y == 2"
    assert study(block=block).features(table(y_2=2)).select("lost", "y", "other").rows() == [(0, 0, 0), (0, 0, 1)]
    with pytest.raises(ltdsl.SpecError, match="`age` is both a column and the variable"):
        study(baseline="age = age / 10, old = age > 65")
    assert study(baseline="decades = age / 10, old = decades > 6").features(table())["old"][0] == 1


def test_a_recoded_outcome_that_is_missing_is_censored():
    block = "decide a; censor lost when missing(y); outcome y = y + x > 5"
    assert study(block=block).features(table(x_2=None))["lost"].to_list() == [0, 1]


@pytest.mark.parametrize("name", ["labs", "baseline", "history"])
def test_a_parameter_in_an_msm_is_the_parameter(name):
    (msm,) = study(f"group labs = age; regime r({name} in 0, 1): a = {name}; msm y ~ {name} over r")._program.msms
    assert [[factor.value.leaf for (factor,) in terms] for terms in msm.terms.values()] == [[0], [1]] * 3


def test_a_draw_is_not_repeated_for_each_prefix():
    with pytest.raises(ltdsl.SpecError, match="a draw would be made again"):
        study('regime r: a = (if bernoulli(0.5) then "ab" else "cd") starts with ("a", "c")')


def test_a_rule_for_a_decision_after_the_outcome():
    (found,) = study("decide later; regime r: a = 1, later = 1").diagnostics
    assert (found.code, found.span.column) == ("no-effect", 26)


def test_an_initial_value_has_its_variables_type():
    with pytest.raises(ltdsl.SpecError, match="`a` is binary, so it cannot be 2"):
        study(block="decide a initially 2; event y")
    doses = study("feature f = sum(a[..t])", "decide a initially before; event y")
    assert doses.features(table(before="yes"))["f"].to_list() == [2, 2, 3]
    with pytest.raises(ltdsl.DataError, match="`before` must hold 0 or 1"):
        doses.features(table(before=2))


@pytest.mark.parametrize(("clause", "term"), [("initially 0", "x[t-1]"), ("", "I(if t > 1 then x else 0)")])
def test_a_pooled_term_is_not_both_text_and_numbers(clause, term):
    people = pl.concat([table(x_1="p", x_2="q", x_3="p", a_1=a) for a in (0, 1)])
    with pytest.raises(ltdsl.DataError, match="is text at some times, and a number at others"):
        study(f"{TREAT}model a pooled ~ {term}", f"measure x {clause}; decide a; event y").run(people)


@pytest.mark.parametrize("term", ["I(if age > 50 then cd4 else 0)", "I(cd4 < 0 or age > 50)"])
def test_a_flag_covers_only_its_own_variable(term):
    timeline = TIMELINE.replace("cd4,", "cd4 else flagged,")
    lines = f"regime r: art = 1\nestimate r at 1\nmodel art ~ {term}\nmodel dropout ~ 1\nmodel death ~ art"
    compiled = ltdsl.compile(timeline + lines)

    def without(name):
        return COHORT.with_columns(pl.when(pl.col("id") % 7 > 0).then(name).alias(name))

    assert f"flagged({term[2:-1]})" in compiled.run(without("cd4")).coefficients["term"]
    with pytest.raises(ltdsl.DataError, match="`age` is missing"):
        compiled.run(without("age"))


def test_a_pooled_summary_of_a_variable_that_starts_late_is_absent_until_then():
    timeline = TIMELINE.replace("measure side_effect", "measure side_effect at 2..3")
    lines = "regime r: art = 1\nestimate r\nmodel art pooled ~ max(side_effect[..t-1])"
    assert "absent(max(side_effect[..t-1]))" in ltdsl.compile(timeline + lines).run(COHORT).coefficients["term"]


def test_a_summary_of_a_variable_that_starts_late_costs_no_more_than_another(monkeypatch):
    monkeypatch.setattr("ltdsl.util.limits.COMPILE_STEPS", 20_000)
    lines = "model a ~ max(x[..t])\nmodel y ~ a"
    text = f"each t in 1..300 {{\nmeasure x at 300\ndecide a\n}}\noutcome y\n{lines}"
    fits = [fit for (fit,) in check(Source("study.ltm", text)).program.denominators]
    assert [len(fit.terms) for fit in fits] == [0] * 299 + [1]


def test_a_sum_of_terms_can_be_crossed_while_it_is_short():
    first, second, _ = (fit for (fit,) in study("model a ~ (x + a[..t-1])^2")._program.denominators)
    assert [term_label(term, 0) for term in first.terms] == ["x"]
    assert [term_label(term, 1) for term in second.terms] == ["x", "a[t-1]", "x:a[t-1]"]


def test_a_grid_through_zero_names_its_column():
    compiled = ltdsl.compile("each t in -0.9..0 step 0.3 {\ndecide a\n}\noutcome y")
    people = pl.DataFrame({"a_-0.9": [0], "a_-0.6": [0], "a_-0.3": [0], "a_0": [1], "y": [0]})
    assert compiled.features(people)["a"].to_list() == [0, 0, 0, 1]


@pytest.mark.parametrize("unit", ["weight", "cluster", "frequency"])
def test_a_variant_may_name_a_column_that_the_study_does_not(unit):
    people = COHORT.with_columns(extra=pl.col("id") % 40 + 1)
    lines = "regime r: art = 1\nestimate r at 2\n"
    varied = ltdsl.compile(f'{TIMELINE}{lines}variant "v" {{ {unit} extra }}').run(people).estimates
    alone = ltdsl.compile(f"{TIMELINE}{lines}{unit} extra").run(people).estimates
    assert varied.filter(variant="v")["se"].to_list() == pytest.approx(alone["se"].to_list())


@pytest.mark.parametrize(
    ("idle", "effective"),
    [
        ("include when not any(art[..t-1])", 'include when cd4 > 0\nvariant "all" { include when 1 }'),
        ("model art ~ history - side_effect", "model art ~ history - side_effect[..t]"),
        ("weight t", "weight age"),
    ],
)
def test_a_line_that_reads_or_removes_nothing(idle, effective):
    assert "no-effect" in {found.code for found in lint(idle)}
    assert "no-effect" not in {found.code for found in lint(effective)}

"""Sentences of docs/language.md that the random studies of tests/plan do not reach."""

import polars as pl
import pytest

import ltdsl
from tests.reference.shipped import COHORT, PAIN, REGIMES, TIMELINE, changed, lint, run


def terms(result, model="art", **where):
    return set(result.coefficients.filter(model=model, **where)["term"]) - {"(Intercept)"}


def plan(text, **columns):
    return ltdsl.compile(text).features(pl.DataFrame(columns))


def test_keywords_are_ordinary_names_and_others_go_in_backticks():
    text = "baseline weight, baseline_bp, âge.ans, `a b`\ndecide model\noutcome outcome\nfeature in = weight + `a b`"
    table = plan(text, **{name: [1] for name in ("weight", "baseline_bp", "âge.ans", "a b", "model", "outcome")})
    assert table["in"].to_list() == [2]


def test_a_statement_continues_over_operators_commas_and_brackets():
    text = "baseline a,\n b\ndecide d\noutcome y\nfeature f = a +  # one\n b\n * (2\n - 5)"
    assert plan(text, a=[1], b=[2], d=[0], y=[0])["f"].to_list() == [-5]


@pytest.mark.parametrize(
    ("expression", "value"),
    [("-x^2", -9), ("2^-1", 0.5), ("7 / 2", 3.5), ("x - 1 - 1", 1), ("not x in (1, 2) and x > 2", 1), ("max(x, 5)", 5)],
)
def test_operators(expression, value):
    assert plan(f"baseline x\ndecide d\noutcome y\nfeature f = {expression}", x=[3], d=[0], y=[0])["f"][0] == value


def test_wide_patterns():
    text = "each t in 1..2 {\nmeasure x = `X week {t-1}`, z\ndecide a\nevent y = `y{t+1}`\n}"
    columns = {"X week 0": [5], "X week 1": [6], "z.1": [7], "z.2": [8], "a1": [0], "a2": [1], "y2": [0], "y3": [1]}
    assert plan(text, **columns).select("t", "x", "z", "a", "y").rows() == [(1, 5, 7, 0, 0), (2, 6, 8, 1, 1)]


def test_a_column_without_times_serves_a_definition_at_every_time_or_at_none():
    text = "each t in 1..2 {\ndecide a = start <= t\n}\noutcome y"
    assert plan(text, start=[2], y=[0])["a"].to_list() == [0, 1]
    with pytest.raises(ltdsl.DataError, match="start_2"):
        plan(text, start=[2], start_1=[1], y=[0])


def test_lines_around_the_block_read_the_first_and_the_last_row():
    text = "data long by id, visit\ndecide a\neach t in 1..2 {\nmeasure x\n}\noutcome y"
    table = plan(text, id=[1, 1, 1], visit=[3, 2, 1], a=[0, 0, 1], x=[0, 0, 0], y=[0, 1, 0])
    assert table.select("visit", "a", "y").rows() == [(1, 1, None), (2, 1, 1)]


def test_counts_and_conditions_stay_whole_in_the_plan():
    lines = "feature doses = sum(art[..t])\nfeature low = if t > 1 then cd4 < 200 else 0\nfeature m = mean(cd4[..t])"
    schema = ltdsl.compile(TIMELINE + lines).plan(COHORT).collect_schema()
    assert [schema[name] for name in ("art[t-1]", "doses", "low", "m")] == [pl.Int64] * 3 + [pl.Float64]


def test_the_plan_computes_nothing_until_it_is_collected():
    def fail(table):
        raise RuntimeError("computed")

    lazy = ltdsl.compile(TIMELINE).plan(COHORT.lazy().map_batches(fail))
    assert isinstance(lazy, pl.LazyFrame)
    with pytest.raises(Exception, match="computed"):
        lazy.collect()


def test_a_window_has_no_time_before_the_first_though_its_expression_has_a_value_there():
    lines = "feature f = art or age > 0\nfeature n = sum(f[..t])\nfeature s = since(age > 0)"
    table = ltdsl.compile(TIMELINE + lines).features(COHORT)
    assert (table["n"] == table["visit"]).all()
    assert (table["s"] == table["visit"] - 1).all()


def test_a_pooled_term_without_history_is_zero_with_an_indicator():
    assert terms(run("model art pooled ~ mean(cd4[..t-1])")) == {"mean(cd4[..t-1])", "absent(mean(cd4[..t-1]))"}


def test_a_window_of_fixed_times_keeps_them_in_a_pooled_fit():
    result = run("model art at 1 ~ 1\nmodel art pooled at 2..3 ~ cd4[1..2]")
    assert terms(result) == {"cd4[1]", "cd4[2]"}


def test_missing_sees_the_gap_that_is_carried_over_and_flagged_only_what_is_left():
    table = changed("cd4", None, changed("cd4", None, viral_load=4.0, visit=1), side_effect=1, visit=2)
    timeline = TIMELINE.replace("measure cd4,", "measure cd4 carried else flagged,")
    result = run("model art ~ cd4 + missing(cd4)", table, timeline)
    assert terms(result, time=2) == {"cd4", "missing(cd4)", "flagged(cd4)"}
    assert result.coefficients.filter(model="art", time=2)["coefficient"].null_count() == 0


def test_the_constant_that_fills_a_flagged_value_changes_nothing():
    table, timeline = changed("cd4", None, viral_load=4.0), TIMELINE.replace("cd4,", "cd4 else flagged,")
    plain, shifted = (
        run("model death ~ art * cd4", table.with_columns(pl.col("cd4") + shift), timeline, methods="gcomp")
        for shift in (0, 1000)
    )
    assert plain.estimates["estimate"].to_list() == pytest.approx(shifted.estimates["estimate"].to_list(), abs=1e-6)


@pytest.mark.parametrize("picked", ["stage", "first(stage[..t])", "if t > 1 then stage[t-1] else stage"])
def test_a_feature_that_picks_a_numbered_level_is_a_category(picked):
    timeline = TIMELINE.replace("measure cd4,", "measure stage: category, cd4,")
    table = COHORT.with_columns(stage=pl.col("clinic") % 3)
    result = run(f"feature f = {picked}\nmodel art ~ f + I(stage * age)", table, timeline)
    assert terms(result, time=2) == {"f[1]", "f[2]", "I(stage * age)"}


def test_a_subgroup_does_not_report_that_its_own_variable_is_constant():
    study = ltdsl.compile(TIMELINE + REGIMES.replace("vs never", "vs never by sex"))
    assert [found for found in study.run(COHORT).diagnostics if found.code == "aliased-term"] == []


def test_subgroups_that_share_a_trouble_report_it_once():
    table = COHORT.filter(pl.col("dropout").max().over("id") == 0)
    study = ltdsl.compile(TIMELINE + REGIMES.replace("vs never", "vs never by sex"))
    (found,) = (found for found in study.run(table).diagnostics if found.code == "constant-response")
    assert "`sex=female` and `sex=male`" in found.message


@pytest.mark.parametrize(
    ("lines", "code"),
    [
        ("feature f = f[t-1] + 1", "cycle"),
        ("feature cd4 = 1", "duplicate"),
        ("feature f = cd4[..t]", "type"),
        ("feature f = age[t-1]", "type"),
        ("feature f = sum(cd4[t..t-1])", "grid"),
        ("feature f = cd4[2 * t]", "grid"),
        ('feature f = art + "x"', "type"),
        ("model cd4 ~ age", "model"),
        ("model death ~ art by sex", "model"),
        ("model art ~ cd4 - 1", "formula"),
        ("model art ~ cd4^2", "formula"),
        ("model art ~ 1\nmodel art ~ cd4", "duplicate"),
        ("regime r: cd4 = 500", "regime"),
        ("regime r: art = 2", "type"),
        ("regime r: art = cd4[t-1] < 200", "no-history"),
        ("regime r: art = mean(cd4[..t-1]) < 200", "no-history"),
        ("regime r(x in 1, 2): art = cd4 < x\nestimate r(3)", "unknown-name"),
        ("estimate always at 4", "grid"),
        ("estimate always vs always", "regime"),
        ("baseline late", "timeline"),
        ("set truncate = 2", "setting"),
    ],
)
def test_mistakes(lines, code):
    (error,) = (found for found in lint(lines) if found.severity == "error")
    assert (error.code, error.span.line) == (code, 13 + lines.count("\n"))


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_a_query_on_the_plan_gives_what_it_would_on_its_table(engine):
    text = "data wide by id\neach t in 1..3 {\nmeasure pain\ndecide drug\noutcome sleep: continuous\n}"
    for lazy in (ltdsl.compile(text).plan(PAIN), ltdsl.compile(TIMELINE).plan(COHORT)):
        table, time = lazy.collect(), lazy.collect_schema().names()[1]
        for query in (lambda q: q.select(pl.len()), lambda q: q.select(pl.nth(1)), lambda q: q.filter(id=2).head(2)):
            assert query(lazy).collect(engine=engine).equals(query(table))
        assert table.select("id", time).equals(table.select("id", time).sort("id", time))

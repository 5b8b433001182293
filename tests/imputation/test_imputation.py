"""Imputation against a known truth, and its pooling against separate runs on the completed tables."""

from concurrent.futures import Executor, Future

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.stats import t as student

import ltdsl
from ltdsl.cohort.assemble import assemble
from ltdsl.engine.context import no_progress
from ltdsl.imputation.draws import levels_drawn, matched
from ltdsl.imputation.tables import impute
from ltdsl.report import imputation
from ltdsl.report.cells import PageTables
from ltdsl.result import record_of
from ltdsl.results.disclosure import SMALL, disclosed

REGIMES = "regime always: a = 1\nregime never: a = 0\n"
POINT = f"baseline w, x else imputed\ndecide a\noutcome y\n{REGIMES}estimate always vs never\nset imputations = 3\n"
TIMELINE = f"""data long by id, t
baseline sex, x else imputed, kind else imputed
each t in 1..3 {{
    measure l carried else imputed, sick else imputed
    decide a
    competing d
    event y
}}
feature high = x > 0 and kind != "b"
{REGIMES}set imputations = 2
"""
STUDY = f"""{TIMELINE}model y ~ baseline + high + l + sick + a
set measures = restricted_mean, competing_risk, rate, hazard_ratio
estimate always vs never at 2, 3
estimate always vs never by sex
estimate always vs never among a[1] == 1
msm hazard(y) ~ t + a + x
"""


def point(kind="number", n=400):
    rng = np.random.default_rng(1)
    w = rng.normal(size=n)
    z = 0.4 * w + rng.normal(size=n)
    level = np.digitize(z, [-0.5, 0.6])
    x, effect = {
        "number": (np.exp(z / 3), 3 * np.exp(z / 3) - 3),
        "binary": (1 * (z > 0), 2.0 * (z > 0) - 1),
        "text": (np.array([*"bca"])[level], np.array([-1, 1.2, 0])[level]),
    }[kind]
    a = rng.logistic(size=n) < 0.7 * effect + 0.3 * w
    y = rng.logistic(size=n) < -1.2 + 0.8 * effect + 0.3 * w - 0.3 * a
    full = pl.DataFrame({"w": w, "x": x, "a": 1 * a, "y": 1 * y})
    gap = pl.Series(rng.logistic(size=n) < -0.55 + 0.6 * w - 0.6 * a + 0.7 * y)
    return full, full.with_columns(x=pl.when(~gap).then("x"))


def visits(n=500, seed=2):
    rng = np.random.default_rng(seed)
    x, lab, rows = rng.normal(size=n), rng.normal(size=n), []
    fixed = {"id": np.arange(n), "sex": rng.integers(2, size=n), "x": x, "kind": rng.choice([*"abc"], n)}
    gaps = {name: pl.Series(rng.random(n) < 0.3) for name in ("x", "kind")}
    for t in (1, 2, 3):
        lab = 0.8 * lab + rng.normal(0, 0.6, n)
        a, d = rng.logistic(size=n) < 0.5 * lab + 0.3 * x, rng.random(n) < 0.05
        y = ~d & (rng.logistic(size=n) < -2 + 0.7 * lab + 0.5 * x)
        now = {"t": t, "l": lab, "sick": 1 * (rng.logistic(size=n) < lab), "a": 1 * a, "d": 1 * d, "y": 1 * y}
        gaps |= {name: pl.Series(rng.random(n) < 0.35) for name in ("l", "sick")}
        row = pl.DataFrame(fixed | now).with_columns(true_l="l")
        rows.append(row.with_columns(pl.when(~gap).then(name).alias(name) for name, gap in gaps.items()))
    return pl.concat(rows)


def run(spec, table, executor=None, **settings):
    return ltdsl.compile(spec, settings).run(table, progress=False, executor=executor)


def completed_tables(spec, table):
    """Each as a user would have it, with the imputed values written into its gaps."""
    imputations = impute(assemble(ltdsl.compile(spec)._bind(table, {})), no_progress, None)
    for completion in imputations.tables:
        filled = table.sort("id", "t")
        for node, (people, values) in completion.items():
            drawn = pl.DataFrame({"id": people, node.name: values}).cast({node.name: table[node.name].dtype})
            keys = ["id", "t"] if node.variable.repeated else ["id"]
            filled = filled.update(drawn.with_columns(t=node.index + 1) if len(keys) > 1 else drawn, on=keys)
        yield filled


@pytest.fixture(scope="module")
def result():
    return run(STUDY, visits())


@pytest.mark.parametrize("kind", ["number", "binary", "text"])
def test_it_removes_the_bias_that_a_flag_leaves(kind):
    full, gappy = point(kind, 20_000)
    specs = (POINT, full), (POINT, gappy), (POINT.replace("imputed", "flagged"), gappy)
    whole, imputed, flagged = (run(*pair).estimates.filter(measure="difference")["estimate"][0] for pair in specs)
    assert abs(imputed - whole) < 0.005 < 0.02 < abs(flagged - whole)


def test_every_kind_of_row_is_rubins_rules_on_the_completed_tables(result):
    plain = STUDY.replace(" else imputed", "").replace("set imputations = 2", "")
    each = [run(plain, table).estimates for table in completed_tables(STUDY, visits())]
    own = ~result.estimates["measure"].str.starts_with("subgroup")
    pooled, each = result.estimates.filter(own), [table.filter(own) for table in each]
    assert {"mean", "ratio", "coefficient", "restricted_mean_difference", "competing_risk"} < {*pooled["measure"]}
    is_ratio = pooled["measure"].str.contains("ratio").to_numpy()

    def scaled(table, column):
        return np.where(is_ratio, np.log(table[column].abs().to_numpy()), table[column].to_numpy())

    estimates, m = np.array([scaled(table, "estimate") for table in each]), len(each)
    within = np.mean([table["se"].to_numpy() ** 2 for table in each], axis=0)
    between = (1 + 1 / m) * estimates.var(axis=0, ddof=1)
    complete, lost = 1 / np.mean([1 / table["df"].to_numpy() for table in each], axis=0), between / (within + between)
    df = 1 / (lost**2 / (m - 1) + (complete + 3) / (complete + 1) / complete / (1 - lost))
    np.testing.assert_allclose(scaled(pooled, "estimate"), estimates.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(pooled["se"], np.sqrt(within + between), rtol=1e-4)
    np.testing.assert_allclose(pooled["df"], df, rtol=1e-3)
    np.testing.assert_allclose(result.missing_information["lost"], lost, atol=1e-4)
    upper = estimates.mean(axis=0) + student.ppf(0.975, df) * np.sqrt(within + between)
    np.testing.assert_allclose(scaled(pooled, "upper")[is_ratio], upper[is_ratio], atol=1e-3)
    banded = pooled.drop_nulls("band_lower")
    assert len(banded) == each[0]["band_lower"].count() > 0
    assert (banded["band_lower"] <= banded["lower"]).all() and (banded["band_upper"] >= banded["upper"]).all()


def test_where_the_gaps_do_not_matter_the_intervals_are_those_of_complete_data():
    spec = (
        f"{TIMELINE}model a ~ sex\nmodel y ~ sex + a\nset measures = restricted_mean\nestimate always vs never at 2, 3"
    )
    plain = run(spec.replace("else imputed", "else flagged"), visits()).estimates
    assert_frame_equal(
        run(spec, visits()).estimates.drop("df", "p_value"), plain.drop("df", "p_value"), rel_tol=1e-3, abs_tol=1e-3
    )


def test_a_repeated_value_keeps_its_links_to_its_past_and_to_the_event():
    table = visits(12_000).drop("kind", "x")
    spec = (
        f"data long by id, t\neach t in 1..3 {{\nmeasure l else imputed\ndecide a\ncompeting d\nevent y\n}}\n{REGIMES}"
    )
    filled = next(completed_tables(spec + "set imputations = 2", table))
    ended = (pl.col("d") + pl.col("y")).cum_sum().shift(fill_value=0).over("id") > 0
    for cases in (0, 1):
        rows = filled.with_columns(gap=table.sort("id", "t")["l"].is_null(), lag=pl.col("l").shift().over("id"))
        rows = rows.with_columns(true_lag=pl.col("true_l").shift().over("id")).filter(~ended, "gap", y=cases)
        drawn = rows.select(pl.mean("l"), pl.std("l").alias("sd"), pl.corr("l", "lag").alias("r")).row(0)
        true = rows.select(pl.mean("true_l"), pl.std("true_l").alias("sd"), pl.corr("true_l", "true_lag").alias("r"))
        assert drawn == pytest.approx(true.row(0), abs=0.05)


@pytest.mark.parametrize("draw", [levels_drawn, lambda x, y, old, new, rng: y[matched(x, y, old, new, 0 * y, rng)]])
def test_the_parameters_are_drawn_too(draw):
    """The mean of very many imputations still varies as the recorded sample's mean does."""
    chance, y = np.random.default_rng(0), np.arange(3100.0) % 2
    x, recorded, wanted = np.ones((1, 3100)), np.arange(100), np.arange(100, 3100)
    means = [draw(x, y, recorded, wanted, chance).mean() for _ in range(200)]
    assert np.std(means) == pytest.approx(0.05, rel=0.2)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(10, 150), st.integers(0, 40), st.integers(2, 6), st.integers(0, 1000))
def test_any_design_gives_values_that_were_recorded(people, columns, levels, seed):
    """With more terms than people, copies among them, and one that separates the levels."""
    chance, recorded, wanted = np.random.default_rng(seed), np.arange(people), np.arange(people, people + 20)
    y, noise = chance.integers(levels, size=people + 20) * 1.0, chance.normal(size=(columns, people + 20))
    x = np.vstack([np.ones(len(y)), noise, noise[:2], y > 0])
    assert {*matched(x, y, recorded, wanted, y > 1, chance)} <= {*recorded}
    assert {*levels_drawn(x, y, recorded, wanted, chance)} <= {*y[recorded]}


class Elsewhere(Executor):
    """It is no thread pool, so all that it does is sent to it."""

    tasks = 0

    def submit(self, work, *arguments):
        self.tasks += 1
        (future := Future()).set_result(work(*arguments))
        return future


def test_it_depends_on_the_seed_and_not_on_the_rows_order_or_who_does_the_work(result, monkeypatch):
    assert_frame_equal(run(STUDY, visits().sample(fraction=1, shuffle=True, seed=1)).estimates, result.estimates)
    monkeypatch.setattr("ltdsl.executors.workers.NotSentError", FloatingPointError)  # nothing may be handed back
    assert_frame_equal(run(STUDY, visits(), executor := Elsewhere()).estimates, result.estimates)
    assert executor.tasks == 2 + 4
    gappy = point()[1]
    assert_frame_equal(run(POINT, gappy.reverse()).estimates, run(POINT, gappy).estimates)
    assert run(POINT, gappy, seed=1).estimates["estimate"][0] != run(POINT, gappy).estimates["estimate"][0]


def test_without_gaps_it_changes_nothing_and_missing_still_sees_them():
    full, gappy = point()
    result = run(POINT + 'variant "complete" {\ninclude "known" when not missing(x)\n}', gappy)
    plain = run(POINT.replace(" else imputed", ""), gappy.drop_nulls())
    assert_frame_equal(result.variants["complete"].estimates, plain.estimates)
    assert result.assess.baseline.filter(arm="everyone", variable="x")["missing"][0] == gappy["x"].null_count()
    assert run(POINT, full).imputed.is_empty()


def test_the_recorded_values_stand_beside_the_imputed_in_a_saved_result(tmp_path):
    gappy = point()[1]
    run(POINT, gappy).save(tmp_path / "result.ltr")
    recorded, imputed = ltdsl.Result.load(tmp_path / "result.ltr").imputed.iter_rows(named=True)
    assert (recorded["values"], imputed["values"]) == (gappy["x"].count(), gappy["x"].null_count())
    assert (recorded["mean"], recorded["sd"]) == pytest.approx((gappy["x"].mean(), gappy["x"].std()))


def test_a_few_peoples_values_are_suppressed():
    table = visits().with_columns(
        x=pl.when(pl.col("id") > 2).then(pl.col("x").fill_null(0)),
        kind=pl.when(pl.col("id") < 3).then(pl.lit("rare")).otherwise("kind"),
    )
    shown = disclosed(record_of(run(TIMELINE + "estimate always", table)), 10)["imputed"]
    assert shown.filter(variable="x", source="imputed").select("people", "values", "mean").row(0) == (SMALL, None, None)
    assert shown.filter(level="rare")["count"].to_list() == [None, None]
    assert (shown["count"].drop_nulls() % 5 == 0).all()


@pytest.mark.parametrize(
    "line",
    [
        "include when x > 0",
        "include when high",
        "regime above: a = l > 1",
        "regime above: a = bernoulli(if any(sick[..t]) then 0.5 else 0.1)",
        "known a = 0 when sick",
        "estimate always by kind",
        "estimate always among high",
        "weight x",
        "msm hazard(y) ~ a + ns(x, 3)",
        'variant "thin" {\ninclude "thin" when x < 0\n}',
    ],
)
def test_an_imputed_value_may_only_adjust_a_model(line):
    with pytest.raises(ltdsl.SpecError, match=r"error\[imputed\]: `\w+` is imputed, so it cannot"):
        ltdsl.compile(f"{TIMELINE}{line}")


@pytest.mark.parametrize("line", ["frequency n", "cluster n", "set variance = bootstrap"])
def test_what_imputation_does_not_allow_for_is_refused(line):
    with pytest.raises((ltdsl.SpecError, ltdsl.DataError), match=r"error\[imputed\]"):
        run(POINT + line, point()[1].with_columns(n=1))


def test_too_few_recorded_values_stop_the_run_and_a_gap_suggests_imputing():
    gappy = point()[1]
    with pytest.raises(ltdsl.DataError, match="`x` is recorded for 0 of 400 people"):
        run(POINT, gappy.with_columns(x=None))
    for name in ("a", "y"):
        with pytest.raises(ltdsl.DataError, match=rf"one level of `{name}`, only 0 of the \d+ values of `x`"):
            run(POINT, gappy.with_columns(x=pl.when(pl.col(name) == 0).then("x")))
    with pytest.raises(ltdsl.DataError, match=r"one level of `y`, only 0 of the \d+ values of `sick`"):
        run(TIMELINE + "estimate always", visits().with_columns(sick=pl.when(y=0).then("sick")))
    with pytest.raises(ltdsl.DataError, match="hint: declare `x else imputed` or `x else flagged`"):
        run(POINT.replace(" else imputed", ""), gappy)


def test_in_nested_trials_nothing_is_imputed_before_a_late_entry(monkeypatch):
    table = visits(600).filter((pl.col("t") > 1) | (pl.col("id") % 3 > 0)).drop("kind", "sick")
    spec = (
        "data long by id, t\nbaseline x else imputed\neach t in 1..3 {\nmeasure l else imputed\ndecide a\nevent y\n}\n"
    )
    spec += f"trials at 1..2\nmodel a ~ x + l\nmodel y ~ x + l + a\n{REGIMES}estimate always vs never after 2\n"
    monkeypatch.setattr("ltdsl.executors.workers.NotSentError", FloatingPointError)
    result = run(spec := spec + "set imputations = 2", table, Elsewhere())
    followed = table.filter(pl.col("y").cum_sum().shift(fill_value=0).over("id", order_by="t") == 0)
    assert result.imputed.filter(variable="l", source="imputed")["values"][0] == followed["l"].null_count()
    each = [
        run(spec.replace(" else imputed", ""), own).estimates["estimate"][2] for own in completed_tables(spec, table)
    ]
    assert result.estimates["estimate"][2] == pytest.approx(np.mean(each))


def test_the_curve_is_pooled_and_the_assessments_are_of_the_first_table():
    spec = f"{TIMELINE}model y ~ baseline + l + sick + a\nestimate always vs never at "
    last = run(spec + "3", table := visits(300))
    every = run(spec + "1..3", table).estimates.filter(measure="difference")["estimate"]
    assert last.assess.curves.filter(measure="difference")["estimate"].to_list() == pytest.approx(every, abs=1e-6)
    first = run((spec + "3").replace(" else imputed", ""), next(completed_tables(spec + "3", table)))
    assert_frame_equal(last.assess.methods, first.assess.methods, abs_tol=1e-6)
    assert_frame_equal(last.assess.balance, first.assess.balance, abs_tol=1e-6)


def test_the_report_gives_the_share_missing_and_a_rare_or_collinear_term_stops_no_chain():
    table = point("text")[1].with_columns(
        twin="w", x=pl.when(pl.int_range(400) == 0).then(pl.lit("rare")).otherwise("x")
    )
    result = run(POINT.replace("w,", "w, twin,"), table)
    rows = imputation.compared(PageTables(disclosed(record_of(result)))).rows
    assert rows[0][:2] == ["x", f"{table['x'].null_count()} ({table['x'].null_count() / 400:.1%})"]
    assert [row[0] for row in rows[1:]] == ["a", "b", "c", "rare"]
    assert "no look-ahead" in " ".join(ltdsl.compile(POINT).explain().split())

"""Each kind of leak is found at its declaration, in long and wide data, and its honest neighbours are left alone."""

import json
from datetime import date
from functools import cache

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import ltdsl
from ltdsl.audit.measures import discordance, misses, ranks
from ltdsl.cli import main

SPEC = """data long by id, visit
baseline age{baseline}
each t in 1..4 {{
    measure lab{measure}
    decide treat{decide}
    measure effect
    censor lost
    event died
}}
regime always: treat = 1
estimate always
"""


def spec(baseline="", measure="", decide=""):
    return SPEC.format(baseline=baseline, measure=measure, decide=decide)


@cache
def cohort(people=1500, seed=1):
    rng = np.random.default_rng(seed)

    def coin(logit):
        return (rng.random(people) < 1 / (1 + np.exp(-logit))).astype(int)

    fixed = pl.DataFrame({"id": range(people), "age": rng.normal(60, 9, people), "own": rng.normal(size=people)})
    lab, treat = rng.normal(size=people), coin(np.full(people, -1))
    rows, followed = [], np.ones(people, bool)
    for visit in range(1, 5):
        row = {"visit": visit, "earlier_lab": lab, "earlier_treat": treat, "noise": rng.normal(size=people)}
        lab = 0.8 * lab - 0.3 * treat + rng.normal(0, 0.6, people)
        treat, lost, died = coin(-3 + lab + 6 * treat), coin(-2.5 + 0.3 * lab), coin(-2.5 + lab)
        row |= {"lab": lab, "treat": treat, "effect": treat + rng.normal(size=people), "lost": lost}
        rows.append(fixed.with_columns(**row, died=died * (1 - lost)).filter(followed))
        followed = followed & (lost + died == 0)
    return pl.concat(rows).sort("id", "visit")


def alarms(text, table):
    return [found for found in ltdsl.compile(text).audit(table) if found.severity != "note"]


def planted(role, name, expression, wide, people=1500):
    table = cohort(people).with_columns(expression.over("id").alias(name))
    text = spec(**{role: f", {name} else flagged"})
    if wide:
        table = table.drop("own").pivot("visit", index=["id", "age", *[name] * (role == "baseline")])
        text = text.replace("long by id, visit", "wide by id")
    return alarms(text, table)


LAB, TREAT, DIED, LOST, NOISE, OWN = map(pl.col, ("lab", "treat", "died", "lost", "noise", "own"))
LEAKS = {
    "next value": ("measure", "x", LAB.shift(-1), "future-copy", "equals `lab[t+1]`"),
    "next value, filled": ("measure", "x", LAB.shift(-1).fill_null(LAB), "future-copy", "`lab[t+1]`"),
    "next value in other units": ("measure", "x", 3 * LAB.shift(-1) + 1, "future-copy", "reproduces `lab[t+1]`"),
    "next decision": ("measure", "x", TREAT.shift(-1), "future-copy", "equals `treat[t+1]`"),
    "next event": ("measure", "x", DIED.shift(-1).fill_null(0), "future-copy", "equals `died[t+1]`"),
    "value after the decision": ("measure", "x", pl.col("effect"), "future-copy", "equals `effect[t]`"),
    "lag is the decision": ("measure", "prev_treat", TREAT, "future-copy", "equals `treat[t]`"),
    "lag is the value": ("measure", "lab_lag", LAB, "wrong-lag", "equals `lab[t]`"),
    "lag is two back": ("measure", "lab_lag1", LAB.shift(2), "wrong-lag", "equals `lab[t-2]`"),
    "visits": ("baseline", "x", pl.len(), "false-baseline", "length of follow-up"),
    "days": ("baseline", "x", 90 * pl.len() - 20 * OWN.abs(), "false-baseline", "length of follow-up"),
    "ever treated": ("baseline", "x", TREAT.max(), "false-baseline", "whether `treat` is ever 1"),
    "ever died": ("baseline", "x", DIED.max(), "false-baseline", "whether `died` is ever 1"),
    "ever low": ("baseline", "x", LAB.min() < -1, "false-baseline", "lowest value of `lab`"),
    "ever treated, as a measure": ("measure", "x", TREAT.max(), "false-baseline", "whether `treat` is ever 1"),
    "a total that counts today": ("measure", "x", TREAT.cum_sum(), "future-copy", "equals `treat[t]`"),
    "last": ("baseline", "x", LAB.last(), "false-baseline", "last value of `lab`"),
    "total": ("baseline", "x", TREAT.sum(), "false-baseline", "total of `treat`"),
    "log of a mean": ("baseline", "x", (LAB.mean() + 9).log(), "false-baseline", "mean of `lab`"),
    "third value": ("baseline", "x", LAB.shift(-2).first().fill_null(0), "false-baseline", "equals `lab[3]`"),
    "missing in the dead": ("baseline", "x", pl.when(DIED.max() == 0).then(OWN), "false-baseline", "is missing"),
    "decision": ("measure", "x", TREAT + NOISE / 5, "too-predictive", "determines `treat`"),
    "event": ("measure", "x", (DIED + NOISE / 5).exp() ** 5, "too-predictive", "determines `died`"),
    "one time": ("measure", "x", NOISE + 9 * DIED * (pl.col("visit") == 3), "too-predictive", "`died` at t = 3"),
    "missing when lost": ("measure", "x", pl.when(LOST == 0).then(NOISE), "too-predictive", "determines `lost`"),
    "a level": (
        "measure",
        "x",
        pl.when(DIED == 1).then(pl.lit("icu")).when(NOISE > 0).then(pl.lit("home")).otherwise(pl.lit("ward")),
        "too-predictive",
        "is icu all but determines `died`",
    ),
}
PROVEN = {
    *("next value", "next value in other units", "next decision", "next event", "value after the decision"),
    *("lag is the decision", "ever treated", "ever died", "ever treated, as a measure", "last", "total"),
    *("third value", "missing in the dead", "a total that counts today"),
}
HONEST = {
    "a named lag": ("measure", "lab_lag", pl.col("earlier_lab")),
    "a named second lag": ("measure", "lab_lag2", LAB.shift(2)),
    "an unnamed lag": ("measure", "x", LAB.shift(1)),
    "the previous decision": ("measure", "x", pl.col("earlier_treat")),
    "treatment so far": ("measure", "x", TREAT.cum_sum() - TREAT),
    "age now": ("measure", "x", pl.col("age") + pl.col("visit")),
    "the first value": ("baseline", "x", LAB.first()),
    "treatment before entry": ("baseline", "x", pl.col("earlier_treat").first()),
}


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("kind", LEAKS)
def test_a_leak_is_found_at_its_declaration(kind, wide):
    role, name, expression, code, words = LEAKS[kind]
    (found,) = planted(role, name, expression, wide)
    assert (found.code, found.severity, found.span.text) == (code, "error" if kind in PROVEN else "warning", name)
    assert words in found.message and f"`{name}`" in found.message


def test_a_leak_that_nothing_reads_is_a_note():
    table = cohort().with_columns(x=TREAT.max().over("id"))
    study = ltdsl.compile(
        spec(baseline=", x") + "\n".join(f"model {y} ~ history - x" for y in ("treat", "lost", "died"))
    )
    assert [found.severity for found in study.audit(table) if found.code == "false-baseline"] == ["note"]


@pytest.mark.parametrize("people", [150, 1500])
@pytest.mark.parametrize("kind", HONEST)
def test_an_honest_column_is_left_alone(kind, people):
    assert planted(*HONEST[kind], wide=False, people=people) == []


def test_a_wide_column_that_was_overwritten_by_the_next():
    table = cohort().pivot("visit", index=["id", "age"]).with_columns(lab_2=pl.coalesce("lab_3", "lab_2"))
    (found,) = alarms(spec().replace("long by id, visit", "wide by id"), table)
    assert "`lab[2]` equals `lab[3]`" in found.message


def test_a_known_line_explains_a_decision():
    table = cohort().with_columns(x=TREAT)
    assert alarms(spec(measure=", x"), table)
    assert not alarms(spec(measure=", x") + "known treat = 1 when x", table)


def test_a_table_of_counts_is_weighed_by_them():
    table = pl.DataFrame({"n": [50, 60, 70, 80], "w": [0, 1, 0, 1], "a": [0, 0, 1, 1], "y": [0, 1, 0, 1]})
    (found,) = alarms("frequency n\nbaseline w\ndecide a\noutcome y: binary\nregime r: a = 1\nestimate r", table)
    assert "260 of 260" in found.message


DATED = spec(measure=" dated drawn", decide=" dated decided")


def dated(late_by):
    decided = pl.lit(date(2020, 1, 20)) + pl.duration(days=30 * pl.col("visit"))
    lag = pl.when(pl.col("id") == 777, pl.col("visit") == 1).then(late_by).otherwise(-3)
    return cohort().with_columns(decided=decided, drawn=decided + pl.duration(days=lag))


def test_one_late_value_among_everyone_stops_the_run():
    table = dated(1).with_columns(pl.col("drawn").dt.strftime("%d/%m/%Y"))
    for text, data in (
        (DATED, table),
        (DATED.replace("long by id, visit", "wide by id"), table.pivot("visit", index=["id", "age"])),
    ):
        with pytest.raises(ltdsl.DataError, match=r"1 value of `drawn(_1)?` at t = 1, for 1 person \(id 777\)"):
            ltdsl.compile(text).run(data)


def test_a_dated_spec_is_explained_without_data():
    assert "Polars plan" in ltdsl.compile(DATED).explain()


def test_leaks_in_a_study_without_a_grid():
    table = cohort().filter(pl.len().over("id") == 4).pivot("visit", index=["id", "age"])
    text = "baseline age, x\nmeasure lab_1\ndecide treat_1\nmeasure lab_2\ndecide treat_2\nmeasure lab_3\n"
    text += "decide treat_3\noutcome died_4: binary\nregime r: treat_1 = 1\nestimate r"
    assert alarms(text, table.with_columns(x=pl.col("own_1"))) == []
    ever, copy = alarms(text, table.with_columns(x=pl.max_horizontal("^treat_[123]$"), lab_2=pl.col("lab_3")))
    assert "whether `treat_1`, `treat_2` and `treat_3` is ever 1" in ever.message
    assert "`lab_2` equals `lab_3`" in copy.message


def test_the_same_day_is_not_after():
    table = dated(0).with_columns(pl.col("drawn").cast(pl.Datetime) + pl.duration(hours=15))
    assert alarms(DATED, table) == []


def test_a_late_value_that_the_decision_does_not_use_is_a_note():
    text = DATED + "model treat ~ lab[t-1]\nmodel died ~ treat + lab[t-1]"
    assert ("dated-late", "note") in [(found.code, found.severity) for found in ltdsl.compile(text).audit(dated(1))]
    assert [(found.code, found.severity) for found in alarms(text, dated(31))] == [("dated-late", "error")]


def test_a_start_date_that_is_repeated_is_not_each_decisions():
    on_treatment = (TREAT == 1) & (TREAT.shift() == 1)
    table = dated(-1).with_columns(decided=pl.when(~on_treatment.fill_null(False)).then("decided").over("id"))
    assert alarms(DATED, table.with_columns(pl.col("decided").forward_fill())) == []


def test_dates_that_cannot_be_checked_or_compared():
    assert "undated" in [found.code for found in ltdsl.compile(spec(measure=" dated drawn")).audit(dated(1))]
    assert [found.code for found in alarms(DATED, dated(1).with_columns(drawn=pl.col("visit")))] == ["wrong-date"]


def test_notes_count_what_is_ignored_and_filled():
    table = pl.DataFrame(
        [
            (1, 1, None, 0, 0),
            (1, 2, 5.0, 0, 0),
            (1, 3, None, 0, 0),
            (1, 4, None, 0, 1),
            (2, 1, 2.0, 1, 0),
            (2, 2, None, 0, 1),
        ],
        ["id", "visit", "lab", "lost", "died"],
        orient="row",
    ).with_columns(age=1, treat=1, effect=0)
    notes = "\n".join(found.message for found in ltdsl.compile(spec(measure=" carried else flagged")).audit(table))
    assert "lacks 3 of 5 values (60.0%), for 1 person (id 1): 2 carried from an earlier time and 1 flagged" in notes
    assert "1 row stands after the end of follow-up, for 1 person (id 2)" in notes


def test_predictors_are_the_columns_behind_the_features():
    audit = ltdsl.compile(spec() + "feature low = min(lab[t-1..t])\nmodel treat ~ age + low").audit(cohort())
    rows = audit.predictors.filter(decision="treat", time=3).select("column", "known_at", "line").rows()
    assert rows == [("age", None, 2), ("lab", 2, 4), ("lab", 3, 4)]
    assert "lab[t-1..t]" in str(audit)


def test_the_shell_and_a_run(tmp_path):
    (tmp_path / "s.ltm").write_text(spec(baseline=", x"))
    table = cohort(300).with_columns(x=LAB.last().over("id"))
    table.write_csv(tmp_path / "leak.csv")
    table.with_columns(age=LAB).write_csv(tmp_path / "varies.csv")

    def call(command, data, *more):
        return CliRunner().invoke(main, [command, str(tmp_path / "s.ltm"), "--data", str(tmp_path / data), *more])

    leak, varies = (call("audit", data, "--format", "json") for data in ("leak.csv", "varies.csv"))
    assert (leak.exit_code, varies.exit_code, call("audit", "leak.csv", "--strict").exit_code) == (1, 1, 1)
    first = json.loads(leak.stdout)[0]
    assert (first["line"], first["column"], first["code"]) == (2, 15, "false-baseline")
    assert json.loads(varies.stdout)[0]["code"] == "baseline-varies"
    run = call("run", "leak.csv")
    assert run.exit_code == 1 and "error[false-baseline]" in run.stderr


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=20))
def test_the_measures_against_their_definitions(rows):
    x, happened = map(np.array, zip(*rows, (0, False), (5, True), strict=True))
    errors = [np.mean(x[happened] <= cut) + np.mean(x[~happened] > cut) for cut in range(6)]
    missed, mistaken = misses(x.astype(float), happened)
    best = min(*errors, *(2 - error for error in errors))
    assert missed / happened.sum() + mistaken / (~happened).sum() == pytest.approx(best)
    assert discordance(ranks(x), ranks(x > 2)) == pytest.approx(0)
    assert discordance(ranks(x), ranks(np.exp(-x))) == pytest.approx(0)

"""Planted people: what is true of one of them must not be told from anything that is shared."""

import json
import re
from dataclasses import replace
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import ltdsl
from ltdsl.cli import main
from ltdsl.report.terminal import as_text
from ltdsl.result import record_of
from ltdsl.results.disclosure import SMALL, disclosed

SPEC = """data wide by id
baseline age, job, dose
decide drug
outcome ill: binary
model drug ~ 1
model ill ~ drug
regime always: drug = 1
regime never: drug = 0
estimate always vs never
estimate always vs never by job
msm ill ~ job + drug
"""


def people(drug=1, ill=1, job="mayor", count=309):
    """The first is planted: alone in their job, and in having a dose."""
    rng = np.random.default_rng(0)
    columns = {
        "id": [f"NHS{number:04}" for number in range(count)],
        "age": rng.integers(20, 70, count),
        "job": [job, *rng.choice(["clerk", "nurse"], count - 1)],
        "dose": [7.77, *[0.0] * (count - 1)],
        "drug": [drug, *rng.integers(0, 2, count - 1)],
        "ill": [ill, *rng.integers(0, 2, count - 1)],
    }
    return pl.DataFrame(columns)


@pytest.fixture(scope="module")
def planted():
    return [record_of(ltdsl.compile(SPEC).run(people(drug, ill))) for drug, ill in [(1, 1), (0, 0)]]


def about(word, record):
    """Every row and finding that names it."""
    rows = [(name, row) for name in record.tables for row in record[name].rows() if word in str(row)]
    findings = [str(found) for group in record.findings.values() for found in group]
    return rows + [text for text in findings if word in text.partition("\n")[0]]


@pytest.mark.parametrize("word", ["mayor", "dose"])
def test_what_names_a_planted_person_is_the_same_whatever_they_did(planted, word):
    def told(record):
        # An arm's size is rounded, and is no more about them than about anyone.
        return [(row[0], row[1][:3] + row[1][4:]) if row[0] == "baseline" else row for row in about(word, record)]

    assert told(disclosed(planted[0])) != told(disclosed(planted[1]))
    assert told(disclosed(planted[0], 11)) == told(disclosed(planted[1], 11))


def test_a_withheld_row_keeps_no_caution_and_the_rest_are_kept(planted):
    raw, shown = planted[0]["estimates"], disclosed(planted[0], 11)["estimates"]
    is_theirs = raw.select(pl.concat_str("subgroup", "term", ignore_nulls=True).str.contains("mayor")).to_series()
    assert raw.filter(is_theirs)["caution"].count()
    assert shown.filter(is_theirs).select(pl.selectors.float(), "caution").count().sum_horizontal().item() == 0
    moves = ((shown["estimate"] - raw["estimate"]) / raw["se"]).filter(~is_theirs)
    assert moves.null_count() == 0
    assert moves.abs().max() <= 0.25


def test_a_planted_reference_level_withholds_every_term_that_is_measured_from_it():
    table = people(job="actor").with_columns(y=pl.col("age") * 1.0)
    result = ltdsl.compile("baseline job\ndecide drug\noutcome y: continuous\nmsm y ~ job + drug").run(table)
    shown = disclosed(record_of(result), 11)
    for name in ("estimates", "truncation", "methods"):
        assert set(shown[name].drop_nulls("estimate")["term"]) == {"drug"}, name


def test_no_mean_or_share_gives_back_the_exact_count(planted):
    def denominator(value):
        return Fraction(value).limit_denominator(400).denominator

    exact = {309, *planted[0]["followers"].filter(pl.col("subgroup").is_null())["followers"]}
    assert denominator(planted[0]["baseline"].filter(variable="age")["mean"][0]) in (309, 103)
    shown = disclosed(planted[0], 11)
    for name in shown.tables:
        for column in shown[name].select(pl.selectors.float()):
            digits = [
                len(f"{abs(value):.15g}".partition("e")[0].replace(".", "").strip("0")) for value in column.drop_nulls()
            ]
            assert max(digits, default=0) <= 3, (name, column.name)
        assert not exact & {value for row in shown[name].rows() for value in row} - {*range(0, 400, 5)}, name


def test_a_fit_that_singles_them_out_does_not_say_which_way():
    def told(drug):
        spec = SPEC.replace("drug ~ 1", "drug ~ job").partition("estimate")[0] + "estimate always vs never"
        shown = disclosed(record_of(ltdsl.compile(spec).run(people(drug))), 11)
        small = [
            shown[name].select(pl.selectors.integer() == SMALL).rows()
            for name in ("implausible", "positivity", "overlap")
        ]
        return small, shown["denominator_calibration"]["group"].to_list(), list(map(str, shown.diagnostics))

    assert told(0) == told(1)


def test_a_cell_of_few_withholds_its_balance():
    """Nurses are many, but only three of them are treated."""
    nurse = pl.col("job") == "nurse"
    table = people(job="clerk").with_columns(drug=pl.when(nurse).then(nurse.cum_sum() <= 3).otherwise("drug"))
    record = record_of(ltdsl.compile(SPEC.partition("estimate")[0] + "estimate always vs never").run(table))
    assert "job=nurse" in record["balance"]["covariate"]
    assert set(disclosed(record, 11)["balance"]["covariate"]) == {"age"}


def test_a_risk_of_few_competing_events_is_withheld():
    table = people().with_columns(other=pl.int_range(pl.len()) == 0).with_columns(ill=pl.col("ill") * ~pl.col("other"))
    spec = "decide drug\ncompeting other\nevent ill\nregime always: drug = 1\nestimate always\n"
    shown = disclosed(record_of(ltdsl.compile(spec, {"measures": "competing_risk"}).run(table)), 11)
    assert shown["estimates"].select("measure", pl.col("estimate").is_null()).rows() == [
        ("mean", False),
        ("competing_risk", True),
    ]


def test_the_terminal_shows_no_more_digits_than_are_left(planted):
    shown = disclosed(planted[0], 11)
    assert SMALL in shown["followers"]["followers"]
    assert re.search(r"always +0\.\d\d +0\.\d\d +0\.\d\d to 0\.\d\d +1\d[05] ", as_text(shown))


@pytest.mark.parametrize("form", ["table", "json", "csv"])
def test_the_shell_prints_no_id_and_no_small_count(tmp_path, form):
    rows = people(job="clerk").join(pl.DataFrame({"visit": [1, 2, 3]}), how="cross")
    rows.remove(id="NHS0000", visit=2).write_csv(tmp_path / "data.csv")
    lines = "each t in 1..3 {\n decide drug\n outcome ill\n LOST}\nregime always: drug = 1\nestimate always\n"
    for lost, status in [("censor lost when last_row\n", 0), ("", 1)]:
        (spec := tmp_path / "study.ltm").write_text('data "data.csv" long by id, visit\n' + lines.replace("LOST", lost))
        plain, ran = (
            CliRunner().invoke(main, ["run", str(spec), "--format", form, *more]) for more in ([], ["--suppress=11"])
        )
        assert (ran.exit_code, "1 person (id NHS0000)" in plain.output) == (status, True)
        assert "<11 people" in ran.stderr
        assert not re.search(r"NHS|1 person|309|0\.\d{5}", ran.output)
        assert form != "json" or status or json.loads(ran.stdout)["people"] == 310


@settings(max_examples=20, derandomize=True, deadline=None)
@given(name=st.text(), count=st.integers(1, 10), value=st.floats(0, 1e9) | st.integers(0) | st.dates())
def test_any_id_value_and_small_count_leave_a_message(planted, name, count, value):
    said = "`age` is {} or `{}` at t = 1..3, 5 for {} people"
    found = ltdsl.Diagnostic("any", said.format(value, "Smith", count) + f" (id secret{name}secret)", hint=name)
    (shown,) = disclosed(replace(planted[0], findings={"data": [found]}), 11).findings["data"]
    assert shown.message == said.format("…", "…", "<11")
    assert shown.hint.startswith("`ltdsl audit`")


def test_a_histograms_range_does_not_show_that_one_person_is_extreme():
    def bins(age):
        table = people(count=3000).with_columns(age=pl.when(pl.int_range(pl.len()) == 0).then(age).otherwise("age"))
        table = table.with_columns(drug=(pl.int_range(pl.len()) % 1000 < pl.col("age") / 3).cast(int))
        spec = "baseline age\ndecide drug\noutcome ill\nregime never: drug = 0\nestimate never"
        return ltdsl.compile(spec).run(table).assess

    usual, extreme = bins(40), bins(200)
    assert extreme.probabilities["max"].max() > 0.25 > 5 * usual.probabilities["max"].max()
    assert extreme.overlap.select("low", "high").equals(usual.overlap.select("low", "high"))
    assert extreme.overlap["people"].sum() == 3000


@pytest.mark.parametrize(("drug", "age"), [(0, 5000), (1, 5000), (1, 250), (1, 69)])
def test_a_mean_and_an_sd_show_no_outlier_nor_their_arm(drug, age):
    table = people(drug).with_columns(age=pl.when(pl.col("id") == "NHS0000").then(age).otherwise("age"))
    record = record_of(ltdsl.compile(SPEC.partition("estimate")[0] + "estimate always vs never").run(table))
    shown = disclosed(record, 11)["baseline"].filter(variable="age")
    assert [shown[name].count() for name in ("mean", "sd")] == [3 * (age < 100)] * 2
    assert disclosed(record)["baseline"].filter(variable="age")["sd"].count() == 3

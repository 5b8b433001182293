"""The promise, and the plan against a literal reading."""

import datetime as dt
from collections import defaultdict

import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import ltdsl
from ltdsl.diagnostics import Source
from ltdsl.lint.check import check
from ltdsl.records import calendar
from ltdsl.records.cutting import Cutting
from ltdsl.records.tables import Tables
from tests.records.literal import CUT_EARLY, DAY, DRUG, ELIGIBLE, LEAVING, Person, frames, register, spec

OPTIONS = st.fixed_dictionaries(
    {
        "every": st.sampled_from(["1 month", "2 months", "30 days"]),
        "within": st.sampled_from(["1 month", "3 months", "1 year", "31 days", "1 days"]),
        "zero": st.sampled_from(["entry", 'first(dx.date where dx.code starts with "E1")', ELIGIBLE]),
        "drug": st.sampled_from(list(DRUG)),
        "stockpile": st.sampled_from(["10 days", "1 month", "1 year", None]),
        "before": st.sampled_from(["1 month", "0 days", "14 days"]),
        "same_day": st.sampled_from(["after", "before"]),
        "length": st.sampled_from(["lasting days", "until stop lasting days"]),
        "ties": st.sampled_from(["order", "mean", "min", "max"]),
        "gap": st.sampled_from([0, 1, 30]),
    }
)
PLAIN = {"every": "1 month", "within": "3 months", "zero": "entry", "same_day": "after", "gap": 1}
PLAIN |= {"length": "lasting days", "ties": "order", "leaving": "column"}
PLAIN |= {"drug": "covered", "stockpile": None, "before": "14 days"}
SEEDS = st.integers(0, 2**32)


def cut(study, tables):
    """Every reading under its variable's name, with the covariates' cut as a date."""
    tables = frames(tables)
    cutting = Cutting(Tables(study._program, study._tables(tables.pop("table"), tables)), eager=True)
    records = study._program.records
    when = cutting.cut_of(next(derived for derived in records.derived if derived.owner == "newest"))
    rows = cutting.rows.select(*cutting.columns(), cut=(when // calendar.DAY).cast(pl.Date)).collect()
    names = {one.name: one.owner for one in records.derived} | {one.column: one.name for one in records.exits}
    late = next(one.late for one in records.exits if one.late)
    rows = rows.rename(names).with_columns(pl.col("left") + rows[late])
    return {(row["id"], row["t"] - 1): row for row in rows.filter(pl.col("has a time zero") == 1).to_dicts()}


@pytest.mark.parametrize("leaving", LEAVING)
@settings(max_examples=6, deadline=None, derandomize=True, database=None, phases=[Phase.generate])
@given(seed=SEEDS, options=OPTIONS)
def test_the_plan_agrees_with_a_literal_reading(leaving, seed, options):
    tables, options = register(seed + len(leaving)), options | {"leaving": leaving}
    found = cut(ltdsl.compile(spec(options)), tables)
    people = [Person(tables, row, options) for row in tables["table"]]
    offsets = defaultdict(set)
    for person in people:
        for k in person.periods():
            if day := person.change(k):
                offsets[k, person.state(person.opens(k - 1))].add(person.opens(k) - day)

    for person in people:
        if person.zero:
            gone = any(date < person.zero for date, _, name in person.exits if name != "stroke")
            assert found[person.row["id"], 0]["is followed at time zero"] == (not gone)
        if not person.periods():
            continue
        assert [k for id, k in found if id == person.row["id"]] == person.periods()
        for k in person.periods():
            row, opens = found[person.row["id"], k], person.opens(k)
            drawn = offsets[k, person.state(person.opens(k - 1))] or {0 * DAY}
            cuts = {max(opens - offset, person.opens(k - 1) + DAY) for offset in drawn}
            assert row["cut"] in ({person.change(k)} if person.change(k) else cuts)
            expected = {name: v + 0 if isinstance(v, bool) else v for name, v in person.period(k, row["cut"]).items()}
            assert {name: row[name] for name in expected} == pytest.approx(expected)


@settings(max_examples=15, deadline=None, derandomize=True, database=None, phases=[Phase.generate])
@given(SEEDS, OPTIONS, st.integers(0, 4))
def test_deleting_what_is_dated_after_a_cut_leaves_its_values(seed, options, period):
    options |= {"leaving": "column"}
    study, tables = ltdsl.compile(spec(options)), register(seed)
    whole = cut(study, tables)
    people = {row["id"]: Person(tables, row, options) for row in tables["table"]}
    opens = defaultdict(lambda: dt.date.max, {id: p.opens(period) for id, p in people.items() if p.zero})
    cuts = opens | {id: row["cut"] for (id, k), row in whole.items() if k == period}

    def without_future(row):
        return {name: None if name.endswith("_date") and v and v > opens[row["id"]] else v for name, v in row.items()}

    kept = {
        "table": [without_future(row) for row in tables["table"]],
        "labs": [row for row in tables["labs"] if row["date"] <= cuts[row["id"]]],
        # The decisions, and so the cuts, are known when the period opens.
        "rx": [r for r in tables["rx"] if r["date"] <= (opens if r["drug"] == "a" else cuts)[r["id"]]],
        "dx": [r for r in tables["dx"] if r["date"] <= (opens if r["code"] == "I639" else cuts)[r["id"]]],
    }
    past = cut(study, kept)
    names = ["age", "before", "cut", "drug", "stent", *CUT_EARLY]
    for key, row in whole.items():
        if key[1] == period:
            assert {name: past[key][name] for name in names} == {name: row[name] for name in names}


# Whether each can tell of a prescription of drug a on the day of its cut.
OF_PRESCRIPTIONS = {
    "count(rx.date within 1 month)": True,
    "sum(rx.days)": True,
    "last(rx.days)": True,
    "days_since(last(rx.date))": True,
    'covered(rx.drug != "b")': True,
    'any(rx.drug in ("a", "b") within 3 days)': True,
    'happened(first(rx.date where rx.drug starts with "a"))': True,
    'count(rx.date where rx.drug != "a")': False,
    'max(rx.days where rx.drug in ("b", "c") and rx.days > 1)': False,
    'covered(not rx.drug == "a")': False,
    "count(rx.date within 1 month before 0 days)": False,
}


@pytest.mark.parametrize("same_day", ["before", "after"])
def test_deleting_the_record_that_makes_a_decision_changes_no_covariate_before_it(same_day):
    def with_covariates(readings):
        lines = "".join(f"measure x{k} = {reading}\n" for k, reading in enumerate(readings))
        text = spec(PLAIN).replace("lasting days same_day after", f"lasting days same_day {same_day}")
        return text.replace('rx.drug == "a" within', 'rx.drug == "b" within').replace(
            "    decide  drug", lines + "decide drug"
        )

    def is_accepted(reading):
        return not any(found.severity == "error" for found in check(Source("", with_covariates([reading]))).diagnostics)

    accepted = list(filter(is_accepted, OF_PRESCRIPTIONS))
    assert accepted == [reading for reading, tells in OF_PRESCRIPTIONS.items() if same_day == "after" or not tells]

    study, tables = ltdsl.compile(with_covariates(accepted)), register(3, people=300)
    # A stent on the same day keeps the cut where it is, once the prescription is gone.
    days = {fill["id"]: fill["date"] for fill in tables["rx"] if fill["drug"] == "a"}
    tables["table"] = [row | {"stent_date": days.get(row["id"])} for row in tables["table"]]
    others = [fill for fill in tables["rx"] if (fill["drug"], fill["date"]) != ("a", days.get(fill["id"]))]
    whole, without = cut(study, tables), cut(study, tables | {"rx": others})
    decided = [key for key, row in whole.items() if row["cut"] == without[key]["cut"] == days.get(key[0])]
    assert sum(whole[key]["drug"] != without[key]["drug"] for key in decided) > 10
    names = ["before", *CUT_EARLY, *(f"x{k}" for k in range(len(accepted)))]
    for key in decided:
        assert {name: without[key][name] for name in names} == {name: whole[key][name] for name in names}


def example(**options):
    return ltdsl.compile(spec(PLAIN | options)), frames(register(1, people=300))


@pytest.mark.parametrize(("engine", "leaving"), [("streaming", "spell"), ("in-memory", "lapse")])
def test_the_lazy_plan_gives_the_checked_features(engine, leaving):
    others = {"zero": ELIGIBLE, "stockpile": "1 month"}
    study, tables = example(leaving=leaving, ties="mean", length="until stop lasting days", **others)
    plan = study.plan(**{name: table.lazy() for name, table in tables.items()})
    assert_frame_equal(plan.collect(engine=engine), study.features(**tables))


def test_the_order_of_rows_and_the_spelling_of_dates_change_nothing(tmp_path):
    study, tables = example()
    tables["labs"] = tables["labs"].unique(["id", "date"], maintain_order=True)
    for name, table in tables.items():
        table.reverse().write_csv(tmp_path / f"{name}.csv", date_format="%d%b%Y")
    assert_frame_equal(study.features(**{name: tmp_path / f"{name}.csv" for name in tables}), study.features(**tables))


@pytest.mark.parametrize(("unit", "days"), [("days", 1), ("years", 365.25)])
def test_numbers_are_cut_like_the_dates_that_they_stand_for(unit, days):
    options = PLAIN | {"every": "30 days", "within": "31 days"}
    tables = frames(register(2, people=100))
    tables["table"] = tables["table"].with_columns(left_date=None)  # a whole day is observed, and an instant is not
    as_numbers = {name: table.with_columns(pl.col(pl.Date).cast(pl.Int32) / days) for name, table in tables.items()}
    as_numbers["rx"] = as_numbers["rx"].with_columns(pl.col("days") / days)
    numeric = ltdsl.compile(spec(options | {"zero": f"entry, dates in {unit}"}))
    assert_frame_equal(numeric.features(**as_numbers), ltdsl.compile(spec(options)).features(**tables))

"""Whatever is left out or cannot be right is counted and named."""

import datetime as dt

import polars as pl
import pytest
from click.testing import CliRunner

import ltdsl
from ltdsl.cli import main
from ltdsl.cohort.assemble import assemble

SPEC = """
data by id
table labs by id dated date
table rx   by id dated date lasting days
clock every 1 month from entry
each t in 1..3 {
    measure   ldl = last(labs.value where labs.test == "LDL") else flagged
    decide    statin = covered(rx.drug == "statin")
    censor    left on end when status == "left"
    competing died on end when status == "dead"
    event     stroke on first(labs.date where labs.test == "stroke")
}
"""
TABLES = {
    "table": "id,entry,end,status\n"
    "1,2020-01-31,2021-01-01,left\n2,2020-01-15,2020-03-20,dead\n3,2020-01-01,2021-01-01,left",
    "labs": "id,date,test,value\n1,2020-01-02,LDL,4.5\n1,2020-02-20,LDL,2.5\n3,2020-03-10,stroke,",
    "rx": "id,date,drug,days\n1,2020-02-10,statin,90",
}


@pytest.fixture
def files(tmp_path):
    def write(**rows):
        for name, text in TABLES.items():
            (tmp_path / f"{name}.csv").write_text(f"{text}\n{rows.get(name, '')}".strip() + "\n")
        return {name: tmp_path / f"{name}.csv" for name in TABLES}

    return write


def findings(files, spec=SPEC):
    try:
        return assemble(ltdsl.compile(spec)._bind(files.pop("table"), files)).follow_up.notes
    except ltdsl.DataError as error:
        return error.diagnostics


def test_clean_tables_give_no_finding(files):
    assert findings(files()) == []


@pytest.mark.parametrize(
    ("rows", "code", "severity", "said"),
    [
        (
            {"labs": "2,2020-02-30,LDL,3\n2,2020-02-30,LDL,4"},
            "wrong-date",
            "error",
            "2 rows, of 1 person (id 2): `2020-02-30`",
        ),
        ({"table": "4,soon,2021-01-01,left"}, "wrong-date", "error", "1 row, of 1 person (id 4)"),
        ({"labs": "2,,LDL,3\n3,,HDL,3"}, "missing-date", "error", "1 record in"),
        ({"labs": "2,,stroke,"}, "missing-date", "error", "1 record"),
        ({"table": "4,2020-01-01,,dead"}, "missing-date", "error", "1 person (id 4)"),
        ({"table": "4,2020-01-01,2020-02-01,"}, "missing-value", "error", "1 person (id 4)"),
        ({"labs": "9,2020-01-01,LDL,3\n9,2020-01-02,LDL,3"}, "unmatched-record", "warning", "1 person (id 9)"),
        ({"labs": ",2020-01-01,LDL,3"}, "unmatched-record", "warning", "no id"),
        (
            {"rx": "2,2020-03-21,other,30"},
            "record-after-death",
            "warning",
            "1 record dated after `died`, of 1 person (id 2)",
        ),
        ({"table": "4,2020-01-01,2019-12-31,dead"}, "before-time-zero", "warning", "1 person (id 4)"),
        ({"labs": "2,2020-01-14,stroke,"}, "before-time-zero", "error", "1 person (id 2)"),
        ({"table": "4,,2021-01-01,left"}, "no-time-zero", "warning", "1 person (id 4)"),
        ({"table": "4,2020-01-01,2020-02-01,moved"}, "open-follow-up", "error", "1 person (id 4)"),
        ({"table": "1,2020-01-31,2021-01-02,left"}, "duplicate-row", "error", "differ in `end`"),
        ({"rx": "2,2020-02-01,statin,"}, "missing-value", "error", "1 record, of 1 person (id 2)"),
        ({"rx": "2,2020-01-01,statin,30"}, "prevalent-user", "error", "1 person (id 2)"),
        ({"rx": "2,2020-02-01,Statin,30"}, "unknown-level", "error", "`Statin`"),
        ({"rx": "2,2020-02-01,ｓtatin.,30"}, "unknown-level", "error", "`ｓtatin.`"),
        ({"rx": "3,2020-03-05,statin,30"}, "long-period", "warning", "1 person changed treatment"),
        ({"labs": "1,2020-02-10,LDL,3"}, "same-day", "error", "would change `ldl`, for 1 person (id 1)"),
        ({"labs": "1,2020-01-02,LDL,3"}, "same-day", "error", "records of one day that disagree"),
        ({"labs": "01,2020-01-03,LDL,3\nx,2020-01-03,LDL,3"}, "unmatched-record", "error", "leading zeros"),
    ],
)
def test_each_fault_is_counted_and_named(files, rows, code, severity, said):
    found = findings(files(**rows))
    found = [one for one in found if one.severity == "error"] or found
    assert {(one.code, one.severity) for one in found} == {(code, severity)}
    assert said in found[0].message


@pytest.mark.parametrize(
    "rows", [{"labs": "2,2020-01-14,stroke,"}, {"labs": "2,,stroke,"}, {"rx": "2,2020-02-01,statin,"}]
)
def test_the_plan_checks_the_records_when_it_is_collected(files, rows):
    plan = ltdsl.compile(SPEC).plan(**files(**rows))
    with pytest.raises(ltdsl.DataError, match="id 2"):
        plan.collect()


def test_other_peoples_records_are_a_note_where_everyone_has_their_own(files):
    found = findings(files(labs="2,2020-01-01,LDL,3\n9,2020-01-01,LDL,3"))
    assert [(note.code, note.severity) for note in found] == [("unmatched-record", "note")]


def test_an_include_can_leave_out_an_earlier_outcome(files):
    spec = SPEC + 'include when not any(labs.test == "stroke")'
    assert findings(files(labs="2,2020-01-14,stroke,"), spec) == []


def test_next_skips_what_came_by_time_zero(files):
    tables = files(labs="2,2020-01-14,stroke,\n2,2020-01-15,stroke,\n2,2020-02-15,stroke,")
    rows = ltdsl.compile(SPEC.replace("first(", "next(")).features(**tables)
    assert rows.filter(id=2)["stroke"].to_list() == [0, 1]


def test_an_undeclared_date_is_no_value(files):
    tables = files()
    people = pl.read_csv(tables["table"]).with_columns(operated=pl.Series([None, dt.date(2020, 3, 1), None]))
    (found,) = findings(tables | {"table": people}, "baseline surgery = not missing(operated)" + SPEC)
    assert found.code == "look-ahead"


def test_words_among_other_tests_leave_the_numbers_numbers(files):
    rows = ltdsl.compile(SPEC).features(**files(labs="1,2020-01-03,culture,positive"))
    assert rows.filter(id=1)["ldl"].to_list() == [4.5, 4.5, 2.5]


@pytest.mark.parametrize("dtype", [pl.String, pl.Float64, pl.UInt8, pl.Categorical])
def test_ids_of_another_type_still_match(files, dtype):
    tables = files()
    labs = pl.read_csv(tables["labs"]).with_columns(pl.col("id").cast(pl.String if dtype == pl.Categorical else dtype))
    study = ltdsl.compile(SPEC)
    assert study.features(**tables | {"labs": labs.cast({"id": dtype})}).equals(study.features(**tables))


def test_explain_shows_the_cut_and_the_record(files, tmp_path):
    (tmp_path / "study.ltm").write_text(SPEC)
    data = [f"--data={'' if name == 'table' else name + '='}{path}" for name, path in files().items()]
    shown = CliRunner().invoke(main, ["explain", str(tmp_path / "study.ltm"), "--person", "1", *data]).output
    lines = [" ".join(line.split()) for line in shown.splitlines()]
    second = lines[lines.index("t = 2: from 2020-02-29 until 2020-03-31") :]
    assert second[3:5] == [
        "ldl 4.5 before 2020-02-10, when treatment changed labs row 1",
        "statin 1 through 2020-02-29 rx row 1",
    ]


def test_features_says_who_is_left_out_and_which_table_is_empty(files, tmp_path):
    (tmp_path / "study.ltm").write_text(SPEC)
    tables = files(table="4,,2021-01-01,left")
    tables["rx"].write_text("id,date,drug,days\n")
    data = [f"--data={'' if name == 'table' else name + '='}{path}" for name, path in tables.items()]
    done = CliRunner().invoke(main, ["features", str(tmp_path / "study.ltm"), "-o", str(tmp_path / "out.csv"), *data])
    assert done.exit_code == 0
    assert "no time zero for 1 person (id 4)" in done.stderr
    assert "rx.csv has no rows" in done.stderr


def test_a_table_must_be_declared_and_given(files):
    tables = files()
    with pytest.raises(ltdsl.DataError, match="has no table `lab`"):
        ltdsl.compile(SPEC).features(**tables, lab=tables["labs"])
    with pytest.raises(ltdsl.DataError, match="names no file for `rx`"):
        ltdsl.compile(SPEC).features(tables["table"], labs=tables["labs"])


@pytest.mark.parametrize("decision", ["any(rx.date within 30 days)", "count(rx.date within 30 days) > 0"])
def test_a_summary_as_a_decision_cuts_where_its_record_enters_and_leaves(files, decision):
    spec = SPEC.replace('covered(rx.drug == "statin")', decision).replace("date\n", "date same_day after\n")
    tables = files(labs="1,2020-03-11,LDL,3\n1,2020-03-12,LDL,5")
    rows = ltdsl.compile(spec).features(**tables).filter(id=1)
    assert rows.select("statin", "ldl").rows() == [(0, 4.5), (1, 4.5), (0, 3)]


def test_a_refill_on_the_day_of_the_cut_covers_it_for_a_decision_alone(files):
    spec = SPEC.replace("    decide ", '    measure supplied = covered(rx.drug == "statin")\n    decide ')
    spec += "assume statin prevalent"
    rows = ltdsl.compile(spec).features(**files(rx="2,2020-01-05,statin,10\n2,2020-01-15,statin,10"))
    assert rows.filter(id=2, t=1).select("supplied", "statin").row(0) == (0, 1)


def test_a_date_in_parts():
    spec = """data by id
    clock every 1 year from "2020-03-01"
    baseline days = days_since(date(y, coalesce(m, 7), d))
    each t in 1..2 {
        decide a on time_zero when id == 1 at 1
        event  died on date(last, 6, 30)
    }"""
    people = pl.DataFrame({"id": [1, 2], "y": [2020.0, 2019.0], "m": ["02", "NULL"], "d": 29, "last": [2021, None]})
    rows = ltdsl.compile(spec).features(people).sort("id", "t")
    assert rows["days"].to_list() == [1, 1, 216, 216]
    assert rows["died"].to_list() == [0, 1, 0, 0]
    for text, table in [(spec.replace("coalesce(m, 7)", "m"), people), (spec, people.with_columns(d=30))]:
        with pytest.raises(ltdsl.DataError, match="no date for 1 person"):
            ltdsl.compile(text).features(table)
    for old, new, said in [("days =", "last, days =", "used as a value"), ("6, 30", "6 + 1, 30", "takes a year")]:
        with pytest.raises(ltdsl.SpecError, match=said):
            ltdsl.compile(spec.replace(old, new))

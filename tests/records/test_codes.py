"""Code lists match what they say, and stop the run where they might not."""

import hashlib

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ltdsl
from ltdsl.data.codes import CodeColumn, CodeFiles
from ltdsl.diagnostics import Source
from ltdsl.editor.names import declaration_at
from ltdsl.report.cells import PageTables
from ltdsl.result import record_of
from ltdsl.results.disclosure import SMALL, disclosed
from ltdsl.syntax.layout import formatted

SPEC = """
data "people.csv" by id
table dx = "dx.{kind}" by id dated day
{lists}
clock every 100 days from 10
baseline has = any({test})
each t in 1..2 {{
    decide drug on time_zero when arm == 1 at 1
    event  died on death
}}
assume died complete
regime never: drug = 0
estimate never at 2
"""


def study(folder, lists, codes, test="dx.code in a", kind="csv", people=None):
    """Person i has the code at place i, unless `people` says whose each is."""
    ids = np.arange(len(codes) if people is None else 200)
    death = pl.Series(np.where(ids % 3 == 0, 20 + ids, np.nan), nan_to_null=True)
    pl.DataFrame({"id": ids, "arm": ids % 2, "death": death}).write_csv(folder / "people.csv")
    dx = pl.DataFrame({"id": ids if people is None else people, "day": 1, "code": codes})
    getattr(dx, f"write_{kind}")(folder / f"dx.{kind}")
    (folder / "s.ltm").write_text(SPEC.format(lists=lists, test=test, kind=kind))
    return ltdsl.load(folder / "s.ltm")


def matched(folder, lists, codes, **options):
    has = study(folder, lists, codes, **options).features().filter(t=1).sort("id")["has"]
    return [code for code, flag in zip(codes, has, strict=True) if flag]


ICD = ["N181", "N183", "N18", "N19", "E1122", "E11229", None]


@pytest.mark.parametrize(
    ("lists", "test", "expected"),
    [
        ('codes a = "N18*", "E1122"\n  except "N181"', "dx.code in a", ["N183", "N18", "E1122"]),
        ('codes a = "N1*" except b\ncodes b = "N18*" except "N183"', "dx.code in a", ["N183", "N19"]),
        ('codes a = "N*"', "dx.code not in a", ["E1122", "E11229"]),
        ('codes a = "N19"\ncodes b = "E*"', 'dx.code in (a, b, "N18")', ["N18", "N19", "E1122", "E11229"]),
        ('codes a = b except "E11.229" ignoring dots\ncodes b = "E11.2*"', "dx.code in a", ["E1122"]),
    ],
)
def test_forms(tmp_path, lists, test, expected):
    assert matched(tmp_path, lists, ICD, test=test) == expected


def test_leading_zeros_survive(tmp_path):
    codes = ["0389", "389", "00389", "4280"]
    (tmp_path / "list.csv").write_text("list,code\nsepsis,0389\nsepsis,\nother,4280\n")
    assert matched(tmp_path, 'codes a = "list.csv" column code where list == "sepsis"', codes) == ["0389"]
    (tmp_path / "list.csv").write_text("ICD code\r\n0389\r\n")
    assert matched(tmp_path, 'codes a = "list.csv" column `icd code`', codes) == ["0389"]
    assert matched(tmp_path, "codes a = 00389", codes) == ["00389"]
    assert matched(tmp_path, "codes a = 389", codes, test="dx.code in a and dx.code < 1000") == ["389"]


def test_descendants(tmp_path):
    (tmp_path / "v.csv").write_text("ANCESTOR_CONCEPT_ID\tDESCENDANT_CONCEPT_ID\n1\t2000\n1\t3\n1\t4\n3\t4\n9\t5\n")
    lists = 'vocabulary "v.csv"\ncodes a = descendants(1, 5) except descendants(3)'
    for codes, kind in (([1, 2000, 3, 4, 5, 9], "parquet"), ([1.0, 2000.0, 3.0, 4.0, 5.0, None], "csv")):
        assert matched(tmp_path, lists, codes, kind=kind) == [1, 2000, 5]
    with pytest.raises(ltdsl.DataError, match="no concept 7"):
        matched(tmp_path, lists.replace("5", "7"), [1])


@pytest.mark.parametrize(
    ("lists", "codes", "said"),
    [
        ('"I63*"', ["N18"], "matches no record of `dx.code`"),
        ('"I63*"', [None], "matches no record"),
        ('"N19", "N18.1"', ["N181", "N19"], "ignoring dots"),
        ('"N18*" except "N181"', ["N18.1", "N18.2"], "does not except 1 record"),
        ('"N18*"', ["n181", "N182"], "misses 1 record"),
        ("389, 4280", ["0389", "4280"], "such as `0389` for `389`"),
        ("0389, 4280", ["389", "4280"], "such as `389` for `0389`"),
        ('"0002-1433", "1"', ["00021433", "1"], "another spelling"),
        ('"N18", "I50"', ["N18.3", "I50"], r'write `"N18\*"`'),
        ('"428.x", "4019"', ["4280", "4019"], r'write `"428\*"`'),
        ('"I*" except "I50"', ["I500", "I10"], "does not except"),
        ("0389, 4280", [389, 4280], "holds numbers"),
        ('"A"', [["A"]], "List values"),
        ('"38*"', [389, 4280], "holds numbers"),
        ('"no.csv" column code', ["A"], "there is no file"),
        ('"people.csv" column code', ["A"], "has no column `code`"),
        ('"people.csv" column id where arm == 7', ["A"], "has no codes"),
    ],
)
def test_what_stops_a_run(tmp_path, lists, codes, said):
    with pytest.raises(ltdsl.DataError, match=said):
        matched(tmp_path, f"codes a = {lists}", codes, kind="parquet")


def test_another_code_is_no_other_spelling(tmp_path):
    assert matched(tmp_path, 'codes a = "250.1*"', ["250.1", "25.01"]) == ["250.1"]
    assert matched(tmp_path, 'codes a = "E11", "E112", 40276, "C10.."', ["E112", "E119", "402761", "C10E."]) == ["E112"]
    assert matched(tmp_path, 'codes a = "250*" except "25.01"', ["250.1", "25.01"]) == ["250.1"]


@pytest.mark.parametrize(
    ("lists", "test", "said"),
    [
        ("codes a = b\ncodes b = a", "dx.code in a", "defined by itself"),
        ('codes a = "A"\ncodes a = "B"', "dx.code in a", "given twice"),
        ("codes a = N18", "dx.code in a", "stands in quotes"),
        ('codes a = "N*8"', "dx.code in a", "neither a code"),
        ('codes a = "I60-I64"', "dx.code in a", "neither a code"),
        ('codes a = "425.4 - 425.9"', "dx.code in a", "neither a code"),
        ('codes a = "a.csv"', "dx.code in a", "needs a column"),
        ("codes a = descendants(1)", "dx.code in a", "needs a vocabulary"),
        ('codes ckd = "A"', "dx.code in ckdd", "did you mean `ckd`"),
        ('codes ckd = "A"', "dx.code in (ckd, b)", "`b` is not a code list"),
        ('codes a = "A"', "dx.day) and last(dx.code) in a and any(dx.day", "tests a column"),
    ],
)
def test_what_lint_refuses(tmp_path, lists, test, said):
    with pytest.raises(ltdsl.SpecError, match=said):
        study(tmp_path, lists, ["A"], test)


def test_lint_sees_whether_a_covariate_s_list_holds_the_treatment():
    spec = """data by id
    table rx by id dated day lasting 30 days same_day before
    codes drug = "A10BK*"
    codes other = LIST
    clock every 30 days from 0
    each t in 1..2 {
        measure x = any(rx.atc in other)
        decide  a = covered(rx.atc in drug)
        event   y on death
    }"""
    for safe in ('"C10*"', '"A10*" except drug'):
        ltdsl.compile(spec.replace("LIST", safe))
    for leaks in ('"A10*"', '"A10BK01"', '"A10*" except "A10BK01"', '"l.csv" column atc', '"A10.BK*" ignoring dots'):
        with pytest.raises(ltdsl.SpecError, match="record of the same day"):
            ltdsl.compile(spec.replace("LIST", leaks))
    ltdsl.compile(spec.replace("LIST", '"l.csv" column atc').replace("in other", "in other and rx.atc not in drug"))


WORDS = st.text("0A.a", min_size=1, max_size=3)
SIDE = st.lists(st.tuples(WORDS, st.booleans()), min_size=1, max_size=3)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(WORDS, unique=True, min_size=1, max_size=20), SIDE, SIDE)
def test_matching_is_literal(values, included, excepted):
    def holds(side, value):
        return any(value.startswith(code) if is_prefix else value == code for code, is_prefix in side)

    sides = (", ".join(f'"{code}{"*" * is_prefix}"' for code, is_prefix in side) for side in (included, excepted))
    spec = SPEC.format(lists=f"codes a = {' except '.join(sides)}", test="dx.code in a", kind="csv")
    (listed,) = ltdsl.compile(spec)._program.code_lists
    column = CodeColumn("code", pl.Series(values), False, CodeFiles([listed], None))
    expected = {value for value in values if holds(included, value) and not holds(excepted, value)}
    assert {column.values[place] for place in column.matched(listed).held} == expected
    assert set(filter(listed.holds, values)) == expected


def test_counts_and_the_file_reach_the_result(tmp_path):
    (tmp_path / "list.csv").write_text("code\nA*\n")
    codes, people = ["A1"] * 62 + ["A2"] * 31 + ["B"] * 40, [*range(62), *range(50, 81), *[7, 8] * 20]
    lists = 'codes a = "list.csv" column code\ncodes b = "B"'
    result = study(tmp_path, lists, codes, "dx.code in (a, b)", people=people).run()
    result.save(tmp_path / "r.ltr")
    record = record_of(ltdsl.Result.load(tmp_path / "r.ltr"))
    assert record["code_lists"].rows() == [("a", "dx.code", 93, 81), ("b", "dx.code", 40, 2)]
    assert disclosed(record, 10)["code_lists"].rows() == [("a", "dx.code", 95, 80), ("b", "dx.code", None, SMALL)]
    assert record.texts["provenance"]["SHA-256 of list.csv"] == [hashlib.sha256(b"code\nA*\n").hexdigest()]
    assert record.texts["protocol"]["Code lists"] == ["`a` holds the column `code` of `list.csv`.", "`b` holds `B`."]
    assert PageTables(disclosed(record, 10)).code_lists().rows[1] == ["b", "dx.code", "–", "<10"]
    with pytest.raises(ltdsl.DataError):
        result.save(tmp_path / "list.csv", force=True)


def test_the_tools_know_lists(tmp_path):
    text = (
        'codes a   = "N18*", 0389 except b\ncodes bcd = descendants(1), "f.csv" column c where k == "x" ignoring dots\n'
    )
    assert formatted(Source("s", text.replace(", ", " ,").replace("   =", "="))) == text
    compiled = study(tmp_path, 'codes has = "A*"', ["A"], "dx.code in has")
    assert 'Code lists\n  codes has = "A*"' in compiled.explain()
    assert "dx row 1" in compiled.explain_person(0)
    source = compiled._program.source
    assert declaration_at(source, source.text.index("in has") + 4)[2].span.text.startswith("codes")
    assert compiled.plan().collect()["has"].to_list() == [1, 1][: len(compiled.features())]

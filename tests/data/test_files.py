"""However a table was saved, it gives the clean table's features, or a message that names the cause."""

import gzip
import sys

import polars as pl
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import ltdsl
from ltdsl.data.read import open_frame
from ltdsl.util.encoding import as_utf8
from ltdsl.util.saving import check_output, replacing

SPEC = """data long by id, visit
baseline größe, town
each t in 1..2 {
    measure lab carried
    decide treat
    censor lost
}
outcome y: binary
regime always: treat = 1
estimate always
"""
CLEAN = """id,visit,größe,town,lab,treat,lost,y
1,1,170,Zürich,1.5,1,0,
1,2,170,Zürich,,0,0,1
2,1,182,Besançon,-0.25,0,1,
3,1,165,Köln,1234,0,0,
3,2,165,Köln,2.125,1,0,0
"""
HEAD, BODY = CLEAN.split("\n", 1)
TABLE = pl.read_csv(CLEAN.encode())
STUDY = ltdsl.compile(SPEC)


def same(table, study=STUDY):
    assert_frame_equal(study.features(table), STUDY.features(TABLE), check_dtypes=False)


def saved(tmp_path, content, name="table.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / name


def refusal(table, study=STUDY):
    with pytest.raises(ltdsl.DataError) as caught:
        study.features(table)
    return str(caught.value)


def flags(no, yes):
    return TABLE.with_columns(pl.col("treat", "lost", "y").replace_strict({0: no, 1: yes}))


SAME = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cp1252": CLEAN.encode("cp1252"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "semicolons with points": CLEAN.replace(",", ";"),
    "tabs with decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "title": 'Cohort, as of "March"\n\nexported;by;hand\n' + CLEAN,
    "padded title": "Cohort,,,,,,,\n,,,,,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n2,", "\n\n,,,,,,,\n  \n2,") + "\n\n",
    "row of separators": CLEAN + ",,,,,,,\n",
    "write.csv": TABLE.with_row_index("", 1).write_csv(quote_style="non_numeric", null_value="NA"),
    "write.table": HEAD.replace(",", " ")
    + "\n"
    + TABLE.select(pl.col("id").cum_count().cast(str).alias("row"), pl.all()).write_csv(
        include_header=False, separator=" ", quote_style="non_numeric", null_value="NA"
    ),
    "write.table, unquoted": TABLE.with_row_index("row").write_csv(separator="\t").removeprefix("row\t"),
    "dots": TABLE.write_csv(null_value="."),
    "NULL": TABLE.write_csv(null_value="NULL"),
    "TRUE": flags("FALSE", "TRUE").write_csv(),
    "yes": flags("no", "Yes").write_csv(),
    "Y": flags("N", "Y").write_csv(),
    "header case": " ID , Visit,GRÖSSE,Town,LAB,treat\u00a0,Lost,Y\n" + BODY,
    "spaces": CLEAN.replace(",", ", "),
    "trailing separator": HEAD + "\n" + BODY.replace("\n", ",\n"),
    "junk after an exit": CLEAN + "2,2,182,Besançon,lost,n/k,?,-\n",
    "ids as floats": TABLE.cast({"id": float}).write_csv(),
    "unused duplicates": HEAD + ",note,note\n" + BODY.replace("\n", ',"a,\nb",5" tall\n'),
}


@pytest.mark.parametrize("name", SAME)
def test_a_text_table_gives_the_clean_result(name, tmp_path):
    assert_frame_equal(STUDY.features(saved(tmp_path, SAME[name])), STUDY.features(TABLE), check_dtypes=False)


REFUSED = {
    "has no rows": HEAD + "\n",
    "is empty": "\n",
    "line 4 of .* has 7 fields, but its header has 8": CLEAN.replace("-0.25,", ""),
    "line 4 of .* has 9 fields": CLEAN.replace("-0.25", "-0,25"),
    "line 7 of .* has 1 field": CLEAN + "Source: registry\n",
    "quotation mark on line 4": CLEAN.replace("Besançon", '"Besançon'),
    "duplicate columns named `lab`: numbers 5 and 9": HEAD + ",lab\n" + BODY.replace("\n", ",0\n"),
    "`Lab` and `LAB`, which differ only by case": HEAD.replace("lab", "Lab") + ",LAB\n" + BODY.replace("\n", ",0\n"),
    r"`lab` holds numbers, but has `high` at t = 2 for 1 person \(id 3\)": CLEAN.replace("2.125", "high"),
    "`treat` holds 0 or 1, but has `maybe`": flags("no", "yes").write_csv().replace("1234.0,no", "1234.0,maybe"),
    "has `1,234`": CLEAN.replace("1234", '"1,234"'),
    "has `1.234 .a thousands mark": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "time column `visit` does not hold numbers: it has `two`": CLEAN.replace("3,2,", "3,two,"),
    "is not a text table": b"PK\3\4\0\0",
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_doubtful_table_is_refused_with_its_cause(message, tmp_path):
    with pytest.raises(ltdsl.DataError, match=message):
        STUDY.features(saved(tmp_path, REFUSED[message]))


def test_a_decimal_far_down_and_leading_zeros_survive(tmp_path):
    rows = "".join(f"{number},1,,7\n" for number in range(10, 3000))
    frame = open_frame(
        saved(tmp_path, f"id,x,late,code\n{rows}010,2.5,3,07\n"), {"id": "id", "x": "any", "late": "any"}
    )
    assert frame.column("id").n_unique() == 2991
    assert frame.column("x").sum() == 2992.5
    assert frame.column("late").sum() == 3


def test_a_word_among_many_long_numbers_is_found_quickly(tmp_path):
    rows = "".join(f"{number}00001,x y\n" for number in range(1, 150))
    assert open_frame(saved(tmp_path, f"a,b\n1.5,x\n{rows}1.5x,x\n")).schema["a"] == pl.String


def test_a_very_wide_table(tmp_path):
    names = [f"laboratory_value_{number}" for number in range(8_000)]
    path = saved(tmp_path, ",".join(names) + "\na b" + ",1" * 7_999 + "\n")
    assert open_frame(path, names[-1:]).lazy().collect().rows() == [(1,)]


def test_levels_that_differ_only_in_their_zeros_stay_apart(tmp_path):
    path = saved(tmp_path, "a,b\n250.1,01\n250.10,02\n")
    assert open_frame(path, {"a": "levels", "b": "levels"}).lazy().collect().rows() == [("250.1", 1), ("250.10", 2)]


def test_a_row_that_lacks_only_the_used_columns_is_not_dropped(tmp_path):
    assert open_frame(saved(tmp_path, "a,note\n1,x\n,y\n,\n"), ["a"]).column("a").to_list() == [1, None]


def test_an_exact_name_wins_over_its_twin_with_a_note():
    table = TABLE.with_columns(LAB=0)
    same(table)
    assert [found.severity for found in STUDY.audit(table) if found.code == "ambiguous-column"] == ["note"]


def test_other_formats(tmp_path):
    TABLE.write_ipc(tmp_path / "a.arrow")
    TABLE.write_ipc_stream(tmp_path / "a.arrows")
    flags("no", "yes").rename(str.upper).write_parquet(tmp_path / "a.parquet")
    saved(tmp_path, gzip.compress(CLEAN.encode()), "a.csv.gz")
    for name in ("a.arrow", "a.arrows", "a.parquet", "a.csv.gz"):
        assert_frame_equal(STUDY.features(tmp_path / name), STUDY.features(TABLE), check_dtypes=False)


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "xlsx", "dta", "sav", "sas7bdat", "xpt", "gz", "rds"])
def test_a_broken_file_is_a_diagnostic(suffix, tmp_path):
    assert "error[unreadable]" in refusal(saved(tmp_path, "not what its name says\n" * 40, f"table.{suffix}"))


def test_a_workbook(tmp_path):
    import xlsxwriter

    table = TABLE.with_columns(pl.col("lab") / 7e9)
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        book.add_worksheet("notes").write(0, 0, "See the next sheet")
        sheet = book.add_worksheet("data")
        sheet.write(1, 1, "A title")
        for number, row in enumerate([table.columns, *table.rows(), (2, 2, 182, "Besançon", "lost")]):
            sheet.write_row(3 + 2 * number, 1, row)
    assert_frame_equal(STUDY.features(tmp_path / "a.xlsx"), STUDY.features(table), check_dtypes=False, abs_tol=0)

    with xlsxwriter.Workbook(tmp_path / "b.xlsx") as book:
        for name in ("old", "new"):
            TABLE.write_excel(book, name)
    assert "the sheets `old` and `new`" in refusal(tmp_path / "b.xlsx")


def test_a_missing_reader_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastexcel", None)
    assert 'pip install "ltdsl[excel]"' in refusal(saved(tmp_path, "", "a.xlsx"))


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_value_labels(suffix, tmp_path):
    write = getattr(pyreadstat, f"write_{suffix}")

    path = tmp_path / f"a.{suffix}"
    table = TABLE.with_columns(town=pl.col("id"), treat=2 - pl.col("treat")).rename({"größe": "height"})
    labels = {"town": {1: "Zurich", 2: "Paris", 3: "Bonn"}, "treat": {1: "Yes", 2: "No"}}
    write(table.cast(pl.Float64), path, variable_value_labels=labels)
    spec = SPEC.replace("größe", "height")

    features = ltdsl.compile(spec).features(path)
    assert features["town"].to_list() == ["Zurich", "Zurich", "Paris", "Bonn", "Bonn"]
    assert features["treat"].to_list() == TABLE["treat"].to_list()
    for criterion in ('town == "Bonn"', "town == 3"):
        assert set(ltdsl.compile(f"{spec}include when {criterion}").features(path)["id"]) == {3}

    write(table.cast(pl.Float64), path, variable_value_labels=labels | {"lab": {1234: "Unknown"}})
    assert "has `1234 (Unknown)`" in refusal(path, ltdsl.compile(spec))


def test_ltmle_censoring_words_have_a_number_only_on_a_censor_line():
    table = TABLE.with_columns(pl.col("lost").replace_strict({0: "uncensored", 1: "censored"}).cast(pl.Categorical))
    same(table)
    same(table.lazy())
    same(table.rename({"lost": "c"}), ltdsl.compile(SPEC.replace("censor lost", 'censor lost when c == "censored"')))
    by_number = ltdsl.compile(SPEC.replace("censor lost", "censor lost when c == 0"))
    assert "`c` holds text" in refusal(table.rename({"lost": "c"}), by_number)


def test_words_stay_levels_where_they_are_not_all_flags_or_are_compared():
    for levels in (["N", "F", "N"], ["yes", "no", "unknown"]):
        table = TABLE.with_columns(town=pl.col("id").replace_strict([1, 2, 3], levels))
        assert STUDY.features(table)["town"].to_list() == table["town"].to_list()
    table = TABLE.with_columns(town=pl.col("id").replace_strict([1, 2, 3], ["yes", "no", "no"]))
    for criterion in ('town == "yes"', "town"):
        assert set(ltdsl.compile(f"{SPEC}include when {criterion}").features(table)["id"]) == {1}


def test_a_stray_word_does_not_decide_eligibility(tmp_path):
    study = ltdsl.compile(SPEC + "include when not missing(lab)")
    assert "has `high`" in refusal(saved(tmp_path, CLEAN.replace("1234", "high")), study)


def test_junk_that_fills_a_wide_column_is_ignored(tmp_path):
    wide = "größe,town,lab_1,treat_1,lost_1,lab_2,treat_2,lost_2,y\n" + "1,a,2.5,0,1,gone,gone,gone,gone\n" * 3
    study = ltdsl.compile(SPEC.replace("long by id, visit", "wide"))
    assert study.features(saved(tmp_path, wide + "2,b,1,1,0,4,1,0,1\n"))["lab"].to_list() == [2.5, 2.5, 2.5, 1, 4]


def test_pandas_tables():
    table = TABLE.to_pandas()
    table["lab"] = table["lab"].astype(object).where(table["lab"].notna(), "NA")
    table["treat"] = table["treat"].astype(bool)
    same(table.set_index(["id", "visit"]))
    table["town"] = table["id"].astype("category")
    assert "declare `town: category`" in refusal(table)  # codes must not pass for amounts


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.lists(st.tuples(st.integers(-99_999, 99_999), st.text('ab ,;\t"é\n', max_size=4)), min_size=1, max_size=8),
    st.sampled_from([(",", False), (";", True), (";", False), ("\t", True), ("|", False)]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_numbers_and_text_come_back_in_any_dialect(tmp_path_factory, rows, dialect, encoding):
    table = pl.DataFrame([(number / 100, f"x{text}x") for number, text in rows], ["amount", "note"], orient="row")
    text = table.write_csv(separator=dialect[0], decimal_comma=dialect[1])
    path = saved(tmp_path_factory.getbasetemp(), text.encode(encoding))
    assert_frame_equal(open_frame(path, table.columns).lazy().collect(), table, check_dtypes=False)


@pytest.mark.parametrize("text", ["é", "1,2,µ\n" * 50, "年齢,x\n1,2\n", "Ã©x,€,ß\n", "a,b\n" * 99_999 + "ü"])
def test_utf8_is_never_taken_for_another_encoding(text):
    assert as_utf8(text.encode()).decode() == text


@pytest.mark.parametrize("value", ["≥5", "°C", "ｓtatin.", "m²", "×", "½"])
def test_a_sign_in_a_small_table_is_read_as_utf8(value):
    for rows in (1, 2, 30):
        text = "id,date,drug,days\n1,2020-02-10,statin,90\n" + f"2,2020-02-01,{value},30\n" * rows
        assert as_utf8(text.encode()).decode() == text


def test_an_output_is_whole_or_absent_and_never_an_input(tmp_path):
    path = saved(tmp_path, "before")
    with pytest.raises(KeyboardInterrupt), replacing(path) as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert [one.read_text() for one in tmp_path.iterdir()] == ["before"]
    (tmp_path / "link.csv").symlink_to(path)
    path.chmod(0o600)
    with replacing(tmp_path / "link.csv") as partial:
        partial.write_text("after")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("after", 0o600)
    with pytest.raises(ltdsl.DataError, match="is an input"):
        check_output(tmp_path / "link.csv", [path])

"""Stata, SAS, SPSS and Excel files, pandas tables and time zones give the values that their owners see."""

from datetime import date, datetime

import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlsxwriter

import ltdsl
from ltdsl.data.dates import read_dates
from ltdsl.data.read import open_frame

DAY = date(2020, 10, 1)
DAYS = (DAY - date(1960, 1, 1)).days
SPSS_SECONDS = (DAY - date(1582, 10, 14)).days * 86_400
WRITERS = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}


def formatted(folder, suffix, shown_as, count):
    path = folder / f"a.{suffix}"
    WRITERS[suffix](pd.DataFrame({"x": [count, None]}), path, variable_format={"x": shown_as})
    return path


def column(table, use="any"):
    return open_frame(table, {"x": use}).column("x")


@pytest.mark.parametrize(
    ("suffix", "formats", "count", "meant"),
    [
        ("dta", "%td %-td %d %tdCCYY-NN-DD", DAYS, DAY),
        ("dta", "%tc %tcDDmonCCYY", DAYS * 86_400_000, DAY),
        ("dta", "%tC", DAYS * 86_400_000 + 27_000, DAY),  # 27 leap seconds
        ("dta", "%tw", 60 * 52 + 1, date(2020, 1, 8)),
        ("dta", "%tm %tmCCYY", 60 * 12 + 9, DAY),
        ("dta", "%tm", -1, date(1959, 12, 1)),
        ("dta", "%tq", 60 * 4 + 3, DAY),
        ("dta", "%th", 60 * 2 + 1, date(2020, 7, 1)),
        ("dta", "%ty", 2020, date(2020, 1, 1)),
        ("xpt", "DATE9 E8601DA10 YYMMDDN8 DDMMYY10 MONYY7 NLDATE20 YEAR4", DAYS, DAY),
        ("xpt", "DATETIME20 E8601DT19 E8601DN10 DTDATE9", DAYS * 86_400, DAY),
        ("sav", "DATE11 ADATE10 EDATE10 SDATE10 JDATE7 MOYR8 QYR8 WKYR10 DATETIME20", SPSS_SECONDS, DAY),
    ],
)
def test_every_date_format(suffix, formats, count, meant, tmp_path):
    for shown_as in formats.split():
        assert read_dates(column(formatted(tmp_path, suffix, shown_as, count), "date")).to_list() == [meant, None]


@pytest.mark.parametrize(
    ("suffix", "shown_as", "count", "words"),
    [("dta", "%tbbank", 9, "%tbbank"), ("xpt", "DATE9", DAYS * 86_400, "DATE9"), ("sav", "TIME8", 60, "`x` holds")],
)
def test_what_is_no_date_is_refused_by_name(suffix, shown_as, count, words, tmp_path):
    with pytest.raises(ltdsl.DataError, match=words):
        read_dates(column(formatted(tmp_path, suffix, shown_as, count), "date"))


def test_a_panels_months_stay_numbers(tmp_path):
    assert column(formatted(tmp_path, "dta", "%tm", 729)).to_list() == [729, None]


def test_long_strings_in_statas_format_119(tmp_path):
    pd.DataFrame({"x": ["never", "daily"]}).to_stata(tmp_path / "a.dta", version=119, convert_strl=["x"])
    assert column(tmp_path / "a.dta").to_list() == ["never", "daily"]


def test_a_declared_missing_value(tmp_path):
    pyreadstat.write_sav(pd.DataFrame({"x": [120, 999]}), tmp_path / "a.sav", missing_ranges={"x": [999]})
    assert column(tmp_path / "a.sav").to_list() == [120, None]


@pytest.mark.parametrize(
    ("cells", "meant"),
    [([71.5, True], ["71.5", "TRUE"]), (["None", 1], ["None", "1"]), ([True, False], ["TRUE", "FALSE"])],
)
def test_a_workbooks_cells_are_read_as_they_are_shown(cells, meant, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["x", *cells])
        sheet.write(0, 1, "unused")
        sheet.write_formula(1, 1, "=oops()", None, "#NAME?")
    assert column(tmp_path / "a.xlsx").to_list() == meant


@pytest.mark.parametrize("dtype", ["category", object])
@pytest.mark.parametrize("levels", [(1, "3+"), (pd.Interval(0, 5), "unknown"), (pd.Interval(0, 5), pd.Interval(5, 9))])
def test_pandas_levels_are_their_text(levels, dtype):
    assert column(pd.DataFrame({"x": levels}).astype(dtype), "levels").to_list() == list(map(str, levels))


def test_an_offset_of_half_an_hour_keeps_the_clocks_time(tmp_path):
    table = pd.DataFrame({"x": pd.to_datetime(["2021-01-01 02:00"]).tz_localize("+05:30")})
    table.to_parquet(tmp_path / "a.parquet")
    table.to_feather(tmp_path / "a.feather")
    for source in (table, *tmp_path.iterdir()):
        assert read_dates(column(source, "date")).to_list() == [datetime(2021, 1, 1, 2)]


def test_history_is_crossed_though_it_starts_as_one_term():
    spec = "each t in 1..2 {{\nmeasure x\ndecide a\n}}\noutcome y\nmodel a ~ {}\nregime r: a = 1\nestimate r"
    names = ("x_1", "a_1", "x_2", "a_2", "y")
    bits = pl.DataFrame({name: pl.int_range(96, eager=True) // 2**bit % 2 for bit, name in enumerate(names)})
    written, crossed = (ltdsl.compile(spec.format(terms)).run(bits) for terms in ("history * history", "history^2"))
    assert crossed.coefficients["term"].to_list() == written.coefficients["term"].to_list()

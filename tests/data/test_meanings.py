"""Types, words and labels are read as the spec means them, wherever the spec reads them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pyreadstat import write_dta

import ltdsl
from ltdsl.data.types import plain_series

END = "\ndecide a\noutcome y: binary\nregime treated: a = 1\nestimate treated\n"
PEOPLE = pl.DataFrame({"id": range(1, 7), "x": [1, 2, 3, 1, 2, 5], "a": [1, 0, 1] * 2, "y": [1, 0, 0, 0, 1, 1]})
DATED = """data by id
table labs by id dated day
clock every 10 days from 0
each t in 1..1 {{
    measure v = {reading}
    decide  a on time_zero when treated
    event   y on day when died
}}
"""
COHORT = pl.DataFrame({"id": [1, 2, 3], "treated": [0, 1, 0], "day": [5, 10, 10], "died": [1, 0, 0]})
LABS = pl.DataFrame({"id": [1, 2, 3], "day": -1, "value": [1, 2, 3]})


def study(lines):
    return ltdsl.compile(f"data by id\n{lines}{END}")


def dated(reading, people=COHORT, labs=LABS):
    return ltdsl.compile(DATED.format(reading=reading)).features(people, labs=labs)


@pytest.fixture
def stata(tmp_path):
    def write(table, **labels):
        path = tmp_path / f"{'_'.join(labels)}.dta"
        write_dta(table.cast(pl.Float64), path, variable_value_labels=labels)
        return path

    return write


def test_single_precision_is_the_decimal_that_it_prints_as():
    rng = np.random.default_rng(0)
    short = [float(f"{digits}e{power}") for digits, power in rng.integers([1, -12], [10**6, 12], (20_000, 2))]
    singles = pl.Series([*short, *rng.normal(size=20_000) * 100, 0, np.inf, np.nan, None], dtype=pl.Float32)
    assert plain_series(singles).equals(singles.cast(pl.String).cast(pl.Float64).fill_nan(None))


@pytest.mark.parametrize("dtype", [pl.Int128, pl.UInt64, pl.Float32, pl.Decimal(20, 0), pl.Decimal(9, 2)])
def test_any_type_of_number_gives_the_same(dtype):
    one, table = study("baseline x\ninclude when x < 5"), PEOPLE.cast(dtype)
    assert one.run(table).estimates.equals(one.run(PEOPLE).estimates)
    assert one.plan(table.lazy()).collect().rows() == one.features(PEOPLE).rows()


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_numbers_whose_squares_are_out_of_range_are_refused(scale):
    with pytest.raises(ltdsl.DataError, match="`x` must hold numbers on a scale"):
        study("baseline x").run(PEOPLE.with_columns(pl.col("x") * scale))


@pytest.mark.parametrize("term", ["exp(x + 400)", "exp(x - 400)"])
def test_so_is_a_term_that_is_computed(term):
    with pytest.raises(ltdsl.DataError, match="in the model for `a` is not on a scale"):
        ltdsl.compile(f"baseline x{END}model a ~ {term}").run(PEOPLE)


def test_a_few_tiny_numbers_and_a_sum_of_zero_are_ordinary():
    assert study("baseline x").features(PEOPLE.with_columns(x=pl.Series([1e-300, -1, 1, 0, 2, -2]))).height == 6


def test_pandas_intervals_are_levels():
    table = PEOPLE.to_pandas().assign(x=lambda t: pd.cut(t.x, [0, 2, 9]), a=lambda t: t.a.astype("Sparse"))
    assert set(study("baseline x").features(table)["x"]) == {"(0, 2]", "(2, 9]"}


STRAY = PEOPLE.with_columns(z=pl.Series(["1", "2", "2", "4", "5", "high"]))


@pytest.mark.parametrize("table", [STRAY, STRAY.lazy()])
def test_the_plan_does_not_take_a_stray_word_for_missing(table):
    with pytest.raises(ltdsl.DataError, match="has `high`"):
        study("baseline z else flagged").plan(table).collect()


def test_a_variant_does_not_take_a_stray_word_for_missing():
    lines = 'baseline x, z else flagged\ninclude "some" when x < 5\nvariant "all" {\ninclude "some" when x < 9\n}'
    with pytest.raises(ltdsl.DataError, match=r"has `high`.*variant all"):
        study(lines).run(STRAY)


def test_a_lazy_table_has_the_same_flags():
    table = PEOPLE.with_columns(a=pl.Series(["Y", " n", "yEs", "1.0", "FALSE", "y"]))
    assert study("").plan(table.lazy()).collect()["a"].to_list() == [1, 0, 1, 1, 0, 1]


@pytest.mark.parametrize("test", ['z == "dead"', 'z starts with "de"'])
def test_a_second_spelling_of_a_level_is_named(test):
    table = PEOPLE.with_columns(z=pl.Series(["dead", "Dead", "alive"] * 2))
    found = [one.message for one in study(f"measure gone = {test}").audit(table) if one.code == "unknown-level"]
    assert len(found) == 1
    assert "also holds `Dead`" in found[0]
    assert study('measure gone = z in ("dead", "Dead", "DEAD")').audit(table).ok


def test_a_labelled_no_is_false_whatever_its_code(stata):
    path = stata(PEOPLE.with_columns(smoker=pl.Series([1, 2, 2, 1, 1, 2])), smoker={1: "Yes", 2: "No"})
    assert study("baseline smoker\ninclude when smoker").features(path)["id"].to_list() == [1, 4, 5]
    assert study("baseline smoker\ninclude when smoker == 2").features(path)["id"].to_list() == [2, 3, 6]
    with pytest.raises(ltdsl.DataError, match="its code for no is not 0"):
        study("baseline smoker\ninclude when smoker\nfeature never = smoker == 2").features(path)


def test_a_code_for_unknown_is_no_amount_and_no_condition(stata):
    with pytest.raises(ltdsl.DataError, match=r"has `5 \(Unknown\)`"):
        study("measure z = x / 2").features(stata(PEOPLE, x={5: "Unknown"}))
    assert study("measure z = if x == 5 then 0 else x").features(stata(PEOPLE, x={5: "Unknown"}))["z"].sum() == 9
    path = stata(PEOPLE.with_columns(z=pl.Series([0, 1, 9] * 2)), z={0: "No", 1: "Yes", 9: "Unknown"})
    with pytest.raises(ltdsl.DataError, match="has `Unknown`"):
        study("baseline z\ninclude when z").features(path)


def test_a_decimal_comma_in_a_column_that_is_not_read_casts_doubt_on_a_point(tmp_path):
    (tmp_path / "a.tsv").write_text("id\tx\ta\ty\tother\n1\t1.234\t0\t1\t0,5\n2\t900\t1\t0\t1,25\n3\t80\t1\t1\t2\n")
    with pytest.raises(ltdsl.DataError, match="a thousands mark"):
        study("baseline x").features(tmp_path / "a.tsv")


def test_conditions_on_dated_tables_read_words_and_labels(stata):
    expected = dated("any(labs.value == 2)")
    assert expected["y"].to_list() == [1, 0, 0]
    words = COHORT.with_columns(pl.col("treated", "died").replace_strict({0: "FALSE", 1: "TRUE"}))
    assert dated("any(labs.value)", words, LABS.with_columns(value=pl.Series(["no", "yes", "no"]))).equals(expected)
    people = stata(COHORT.with_columns(2 - pl.col("died")), died={1: "Yes", 2: "No"})
    labs = stata(LABS, value={1: "low", 2: "high", 3: "normal"})
    assert dated('any(labs.value == "high")', people, labs).rows() == expected.rows()


def test_a_record_keeps_its_labels(stata):
    labs = stata(LABS, value={1: "low", 2: "high", 3: "normal"})
    assert dated("last(labs.value)", labs=labs)["v"].to_list() == ["low", "high", "normal"]
    for function in ("last", "mean"):
        with pytest.raises(ltdsl.DataError, match=r"`3 \(Refused\)`"):
            dated(f"{function}(labs.value)", labs=stata(LABS, value={3: "Refused"}))
    assert dated("sum(labs.value where labs.value != 3)", labs=stata(LABS, value={3: "Refused"}))["v"].sum() == 3


def test_ids_that_r_writes_with_an_exponent_match(tmp_path):
    (tmp_path / "labs.csv").write_text("id,day\n1e+05,-1\n1.2e+07,-1\n100001,-1\n")
    people = COHORT.with_columns(id=pl.Series([100_000, 100_001, 12_000_000]))
    assert dated("count(labs.day)", people, tmp_path / "labs.csv")["v"].to_list() == [1, 1, 1]


@pytest.mark.parametrize(("dtype", "first"), [(pl.Float32, 2**24), (pl.Float64, 2**53)])
def test_rounded_ids_give_nobody_the_records_of_another(dtype, first):
    people, labs = (table.with_columns(pl.col("id") + first) for table in (COHORT, LABS))
    with pytest.raises(ltdsl.DataError, match="rounds ids"):
        dated("count(labs.day)", people, labs.cast({"id": dtype}))


def test_dates_in_single_precision_fall_where_they_print():
    spec = "clock every 1 year from entry, dates in years\neach t in 1..2 {\ndecide a on start\nevent y on end\n}"
    entry = np.arange(20_470, 20_480)
    people = pl.DataFrame({"entry": entry / 10, "start": (entry + 10) / 10, "end": 2060.0}).cast(pl.Float32)
    assert ltdsl.compile(spec).features(people)["a"].to_list() == [0, 1] * 10


def test_an_accent_that_is_stored_apart_is_a_near_miss_and_a_longer_code_is_none():
    table = PEOPLE.with_columns(z=pl.Series(["Zu\u0308rich", "250.1", "2501"] * 2), Z=0)
    found = study('measure v = z == "Zürich"').audit(table)
    assert [(one.code, one.severity) for one in found] == [("unknown-level", "error"), ("ambiguous-column", "note")]
    assert "unknown-level" not in {one.code for one in study('measure v = z starts with "250."').audit(table)}

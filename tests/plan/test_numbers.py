"""A value on a threshold falls on the side where arithmetic puts it, however Polars stores or computes it."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ltdsl

STUDY = "\ndecide a\noutcome y: binary\nregime treated: a = 1\nestimate treated"


def features(lines, **columns):
    study, table = ltdsl.compile(lines + STUDY), pl.DataFrame(columns).with_columns(a=1, y=0)
    return study.features(table)


@pytest.mark.parametrize("divisor", [10, 49, 365.25])
def test_division_is_rounded_once(divisor):
    x = np.arange(1, 500)
    assert features(f"baseline x\nfeature share = x / {divisor}", x=x)["share"].to_list() == (x / divisor).tolist()


def test_eligibility_at_a_divided_threshold():
    study = ltdsl.compile("baseline x\ninclude when x / 100 <= 0.35" + STUDY)
    assert study.run(pl.DataFrame({"x": [35, 35, 36], "a": 1, "y": [0, 1, 1]})).flow["remaining"][-1] == 2


@pytest.mark.parametrize("form", ["polars", "stata"])
def test_single_precision_is_read_as_it_prints(form, tmp_path):
    table = pd.DataFrame({"x": np.array([7.1, 7.1, 0.1, 7.0], "f4"), "a": 1, "y": [0, 1, 0, 1]})
    table.to_stata(tmp_path / "people.dta")
    given = tmp_path / "people.dta" if form == "stata" else pl.from_pandas(table)
    study = ltdsl.compile("baseline x\ninclude when x >= 7.1 or x <= 0.1" + STUDY)
    assert study.features(given)["x"].to_list() == [7.1, 7.1, 0.1]
    assert study.run(given).flow["remaining"][-1] == 3


@pytest.mark.parametrize("condition", ["bmi < 30", "bmi > 30"])
def test_an_undefined_variable_does_not_decide_eligibility(condition):
    with pytest.raises(ltdsl.DataError, match="no finite value for 1 person"):
        features(f"measure bmi = kg / m^2\ninclude when {condition}", kg=[70, 0, 140], m=[1.8, 0, 1.8])

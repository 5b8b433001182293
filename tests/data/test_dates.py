from datetime import date, datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ltdsl import DataError
from ltdsl.data.dates import read_dates

FORMATS = ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d%b%Y", "%d-%b-%Y", "%B %d, %Y"]


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.dates(date(1900, 1, 1), date(2100, 1, 1)), max_size=5), st.sampled_from(FORMATS))
def test_the_usual_spellings_come_back(days, form):
    days = [*days, date(2020, 1, 31)]
    assert read_dates(pl.Series([*(day.strftime(form) for day in days), "NA", None])).to_list() == [*days, None, None]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1/31/2020 3:04 PM"], [datetime(2020, 1, 31, 15, 4)]),
        (["2020-01-31T23:30:00-05:00"], [datetime(2020, 1, 31, 23, 30)]),
        (["31JAN2020:00:00:00", "Mar 3rd, 2021"], [date(2020, 1, 31), date(2021, 3, 3)]),
        ([20200131], [date(2020, 1, 31)]),
        ([1998.5, 12.0], [1998.5, 12.0]),
    ],
)
def test_times_of_day_and_numbers(values, expected):
    assert read_dates(pl.Series(values)).to_list() == expected


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/2020", "03/04/2020"], "whether the day or the month comes first: `01/02/2020`"),
        (["13/01/2020", "01/13/2020"], "day first in `13/01/2020`, and the month first in `01/13/2020`"),
        (["1/31/20"], "all four digits"),
        (["2020-01-31", "2020-02-30"], "no date: `2020-02-30`"),
    ],
)
def test_what_is_ambiguous_is_refused(values, message):
    with pytest.raises(DataError, match=message):
        read_dates(pl.Series("seen", values))

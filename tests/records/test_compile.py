"""What the compiler refuses in a spec on dated records."""

import pytest

from ltdsl.diagnostics import Source
from ltdsl.lint.check import check

SPEC = """
data by id
table rx by id dated date lasting days
table labs by id dated date
clock every 3 months from entry
each t in 1..4 {
    measure x = last(labs.value) else flagged
    decide a = covered(rx.drug == "statin")
    censor c on left
    event y on onset
}
"""


def errors(spec):
    return {found.code for found in check(Source("study.ltm", spec)).diagnostics if found.severity == "error"}


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("clock every 3 months from entry", "", "records"),
        ("data by id", "data long by id, visit", "records"),
        ("data by id", "data by id\nfrequency n", "records"),
        ("3 months", "1.5 months", "records"),
        ("3 months", "2000 years", "limit"),
        ("3 months", "0 days", "limit"),
        ("1..4", "0, 3, 12", "grid"),
        ("from entry", "from next(labs.date)", "cycle"),
        ("from entry", 'from "31/01/2020"', "records"),
        ("last(labs.value)", "last(lab.value)", "unknown-name"),
        ("last(labs.value)", 'last(labs.value where rx.drug == "a")', "records"),
        ("last(labs.value)", "count(labs.value > 3)", "records"),
        ("last(labs.value)", "covered(labs.value > 3)", "records"),
        ("last(labs.value)", "last(labs.value) + 3 days", "type"),
        ("last(labs.value)", "last(labs.value where labs.date > 3)", "records"),
        ("}", "}\ninclude when not any(rx.date > time_zero - 1 year)", "records"),
        ("}", "}\ninclude when not happened(last(rx.date) + 1 year)", "records"),
        ("}", "}\ninclude when happened(time_zero - 1 year)", "records"),
        ('"statin")', '"statin", gap = 1 day, gap = 2 days)', "type"),
        ('"statin")', '"statin", throughout = 0 days)', "records"),
        ("on left", "on end_of(rx, stockpile = 1 month)", "type"),
        ("on left", "on lapse(labs.date, gap = 1 year, stockpile = 1 month)", "records"),
        ("on onset", "on first(labs.date before 1 month)", "records"),
        ("on onset", "on first eligible(labs.date)", "syntax"),
        ('"statin")', '"statin", gap = 30)', "type"),
        ('"statin")', '"statin") at 1, 3', "records"),
        ('covered(rx.drug == "statin")', "days_since(last(rx.date)) < 90", "records"),
        ("on onset", "on first(labs.value)", "records"),
        ("}", "}\nfeature f = last(labs.value within 1 year)", "records"),
        ("lasting days", 'lasting days same_day before\nbaseline prior = any(rx.drug == "statin")', "same-day"),
        (
            "measure x",
            "measure plan on time_zero when arm == 1\ndecide b on start when arm == 1\nmeasure x",
            "look-ahead",
        ),
        ("days\ntable", "days same_day before\nbaseline fills = count(rx.date)\ntable", "look-ahead"),
        ('= covered(rx.drug == "statin")', "on time_zero when not missing(start)", "look-ahead"),
        ("on onset", "on end_of(rx)", "look-ahead"),
        ("last(labs.value)", "happened(end_of(rx))", "look-ahead"),
        ("last(labs.value)", "lapse(rx)", "records"),
        ("on left", "on end_of(labs)", "records"),
        ("on left", "on lapse(labs.date)", "records"),
        ("from entry", "from lapse(rx)", "cycle"),
        ("lasting days", "until stop\nbaseline open = any(missing(rx.stop))", "look-ahead"),
        ("last(labs.value)", "last(labs.value, ties = median)", "type"),
        ("last(labs.value)", "tied(labs.value)", "type"),
        ("}", "}\nassume y prevalent", "unknown-name"),
        ("}", "}\nassume c complete", "unknown-name"),
        ("event y on onset", "outcome y = last(labs.other)", "look-ahead"),
    ],
)
def test_refused(old, new, code):
    assert errors(SPEC) == set()
    assert errors(SPEC.replace(old, new)) == {code}


def test_a_finding_on_a_censoring_model_is_not_repeated_for_its_twin():
    found = check(Source("study.ltm", SPEC + "model c ~ a")).diagnostics
    assert [one.message for one in found if one.code == "omitted-covariate"] == ["the model for `c` leaves out `x`"]

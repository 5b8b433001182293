"""The forms of a new-user study, on a few people whose answers can be read off their records."""

import polars as pl
import pytest

import ltdsl
from ltdsl.explain.person import explain_person

SPEC = """
data by id
table enrol by id dated start until stop
table rx by id dated day lasting days
clock every 30 days from first eligible(rx.day where rx.drug starts with ("a", "b"))
baseline entered = days_since(0)
include "enrolled" when covered(enrol, gap = 30 days, throughout = 365 days)
include "new user" when not any(rx.drug starts with ("a", "b") within 365 days)
include "one class" when not tied(rx.drug starts with "a")
each t in 1..4 {
    decide a = covered(rx.drug starts with "a", stockpile = 45 days)
    censor left on end_of(enrol, gap = 30 days)
    event y on onset
}
model a ~ 1
model left ~ 1
model y ~ a
regime always: a = 1
estimate always
"""
SPELLS = {
    2: [(0, 99), (130, 2000)],  # a gap of 30 days
    3: [(0, 99), (131, 2000)],  # and of 31
    4: [(0, 99), (131, 2000)],
    8: [(start, start + 19) for start in range(0, 2000, 20)],  # one begins on the day of time zero
    9: [(0, 399), (700, 2000)],  # no spell at the first try
}
FILLS = {
    1: [(400, "a1"), (401, "a1"), (402, "a1"), (403, "a1")],  # 30 + 45 days are left on day 403
    2: [(400, "a1"), (400, "a2")],
    3: [(400, "b"), (430, "b")],  # is enrolled for a year only when no longer new
    4: [(400, "b"), (765, "b"), (1131, "b")],
    5: [(400, "a1"), (400, "b")],
    6: [(400, "a1"), (400, "b"), (800, "b"), (1200, "a1")],
    7: [(400, "c")],
    8: [(400, "b")],
    9: [(400, "b"), (1100, "b")],
}


def tables():
    spells = [(id, *spell) for id in FILLS for spell in SPELLS.get(id, [(0, 2000)])]
    fills = [(id, day, drug, 30) for id, own in FILLS.items() for day, drug in own]
    return {
        "table": pl.DataFrame({"id": list(FILLS), "onset": [None] * 7 + [450, 1150]}),
        "enrol": pl.DataFrame(spells, ["id", "start", "stop"], orient="row"),
        "rx": pl.DataFrame(fills, ["id", "day", "drug", "days"], orient="row"),
    }


def test_each_person_enters_on_the_first_eligible_day():
    rows = ltdsl.compile(SPEC).features(**tables())
    assert dict(rows.select("id", "entered").unique().rows()) == {1: 400, 2: 400, 4: 1131, 6: 800, 8: 400, 9: 1100}
    assert rows.filter(id=1)["a"].to_list() == [1, 1, 1, 0]
    assert rows.filter(id=2)["a"].to_list() == [1, 1, 0, 0]


def test_the_flow_counts_the_others_by_their_first_try():
    flow = ltdsl.compile(SPEC).run(**tables()).flow
    left_out = {name: count for name, count in flow.select("criterion", "excluded").rows() if count}
    assert left_out == {"has a time zero": 1, "enrolled": 1, "one class": 1}


def test_explain_shows_the_days_that_were_tried():
    study, given = ltdsl.compile(SPEC), tables()
    told = " ".join(explain_person(study._program, study._tables(given.pop("table"), given), 4).split())
    assert "400 fails: enrolled 765 fails: new user 1131 eligible" in told


def test_a_missing_supply_is_given_a_length_and_not_dropped():
    given = tables()
    given["rx"] = given["rx"].with_columns(pl.when(pl.col("id") != 2).then("days"))
    with pytest.raises(ltdsl.DataError, match="lasting days else 30 days"):
        ltdsl.compile(SPEC).features(**given)
    rows = ltdsl.compile(SPEC.replace("lasting days", "lasting days else 31 days")).features(**given)
    assert rows.filter(id=2)["a"].to_list() == [1, 1, 1, 0]


def test_a_record_on_a_day_that_was_passed_over_stops_the_run_if_it_would_have_admitted():
    spec = """
    data by id
    table visits by id dated day
    table dx by id dated day {order}
    clock every 30 days from first eligible(visits.day)
    baseline entered = days_since(0)
    include when any(dx.day)
    each t in 1..2 {{
        decide a on start
        event y on onset
    }}
    """
    people = pl.DataFrame({"id": [1], "start": [None], "onset": [None]})
    given = {"visits": pl.DataFrame({"id": 1, "day": [5, 10, 20]}), "dx": pl.DataFrame({"id": [1], "day": [10]})}
    with pytest.raises(ltdsl.DataError, match="same_day before"):
        ltdsl.compile(spec.format(order="")).features(people, **given)
    for order, day in (("before", 10), ("after", 20)):
        assert ltdsl.compile(spec.format(order=f"same_day {order}")).features(people, **given)["entered"][0] == day

"""Each outcome in the data is counted, or set aside for one reason."""

import polars as pl
import pytest

import ltdsl
from ltdsl.cohort import assemble
from ltdsl.records.cutting import Cutting

END = 'include "adults" when age >= 18\nregime never: a = 0\nestimate never\n'
BLOCK = "baseline age\neach t in 1..2 {\ndecide a\ncensor lost\ncompeting died\nevent y when status == 1\n}\n" + END
# Each person's age, the time of their exit and its kind, and the times at which the outcome is recorded.
PEOPLE = [
    (10, None, None, [0, 1]),
    (30, None, None, [1, 2, 3]),
    (30, None, None, [2]),
    (30, 1, "lost", [2, 3]),
    (30, 1, "died", [2]),
    (30, None, None, [0, 3]),
    (30, None, None, []),
]
EXPECTED = {
    "recorded": 11,
    "excluded": 2,
    "before": 1,
    "counted": 2,
    "repeat": 2,
    "censor": 2,
    "competing": 1,
    "after": 1,
}
DATED = """
data by id
table dx by id dated day
clock every 10 days from 10
baseline age
each t in 1..2 {
    decide a on start
    censor lost on lost
    competing died on died
    event y on next(dx.day where dx.code == "y")
}
"""


def long():
    rows = [
        (id, t, age, 0, int((t, "lost") == (left, how)), int((t, "died") == (left, how)), int(t in times), 3)
        for id, (age, left, how, times) in enumerate(PEOPLE)
        for t in range(4)
    ]
    return pl.DataFrame(rows, ["id", "t", "age", "a", "lost", "died", "status", "n"], orient="row")


def dated():
    people = [
        {"id": id, "age": age, "start": None} | {exit: 12 if how == exit else None for exit in ("lost", "died")}
        for id, (age, _, how, _) in enumerate(PEOPLE)
    ]
    dx = [(id, 10 * t + 5, "y") for id, (*_, times) in enumerate(PEOPLE) for t in times]
    dx += [(6, 10, "y"), (6, 15, "other"), (99, 15, "y")]
    return pl.DataFrame(people), {"dx": pl.DataFrame(dx, ["id", "day", "code"], orient="row")}


def fates(spec, table, tables=None):
    outcomes = assemble.assemble(ltdsl.compile(spec)._bind(table, tables)).follow_up.outcomes
    return {row.stage: sum(other.outcomes for other in outcomes if other.stage == row.stage) for row in outcomes}


def test_long_data_with_rows_off_the_grid():
    assert fates("data long by id, t\n" + BLOCK, long()) == EXPECTED
    assert fates("data long by id, t\nfrequency n\n" + BLOCK, long()) == {key: 3 * n for key, n in EXPECTED.items()}


def test_wide_data():
    wide = long().filter(pl.col("t").is_in([1, 2])).drop("n").pivot("t", index=["id", "age"])
    on_the_grid = {"recorded": 6, "excluded": 1, "before": 0, "repeat": 1, "censor": 1, "after": 0}
    assert fates("data by id\n" + BLOCK, wide) == EXPECTED | on_the_grid


def test_dated_records():
    assert fates(DATED + END, *dated()) == EXPECTED | {"recorded": 13, "before": 2, "unplaced": 1}


def test_an_outcome_that_is_measured_once():
    table = pl.DataFrame({"age": [10, 30, 30, 30, 30], "a": 0, "lost": [0, 0, 0, 1, 1], "y": [1.5, 0, 2, 7, None]})
    found = fates(
        "baseline age\ndecide a\ncensor lost when lost == 1\noutcome y: continuous\n" + END,
        table.vstack(table.slice(1, 2)),
    )
    assert found == {"recorded": 6, "excluded": 1, "before": 0, "counted": 4, "censor": 1, "after": 0}


def test_a_cutting_that_loses_an_outcome_stops_the_run(monkeypatch):
    leaves_by = Cutting.leaves_by
    monkeypatch.setattr(Cutting, "leaves_by", lambda self, exit: leaves_by(self, exit) & (pl.col("#person") != 2))
    with pytest.raises(ltdsl.DataError, match="do not add up"):
        fates(DATED + END, *dated())


def test_the_result_lists_them():
    result = ltdsl.compile("data long by id, t\n" + BLOCK).run(long(), progress=False)
    assert dict(result.assess.outcomes.select("stage", "outcomes").rows()) == EXPECTED

"""A design that cannot fit is refused by name, before its memory is taken."""

import numpy as np
import polars as pl
import pytest

import ltdsl

rng = np.random.default_rng(0)
PEOPLE = 6_000
DATA = pl.DataFrame(
    {
        "name": [f"person {number}" for number in range(PEOPLE)],
        "weight": rng.integers(1_500, size=PEOPLE) / 10,
        "site": rng.integers(100, size=PEOPLE),
        "job": rng.integers(100, size=PEOPLE),
        "a": rng.integers(2, size=PEOPLE),
        "y": rng.integers(2, size=PEOPLE),
    }
)


def run(formula):
    lines = "baseline name, weight, site: category, job: category\ndecide a\noutcome y\nregime on: a = 1\nestimate on\n"
    return ltdsl.compile(f"{lines}model y ~ a\nmodel a ~ {formula}").run(DATA)


@pytest.mark.parametrize(
    ("formula", "said"),
    [
        ("name", "`name` is a category with 6,000 levels"),
        ("factor(weight)", r"`factor\(weight\)` is a category with 1,4\d\d levels"),
        ("site * job", "`site:job` alone has 9,801"),
    ],
)
def test_too_many_columns(formula, said):
    with pytest.raises(ltdsl.DataError, match=said):
        run(formula)


def test_more_than_the_process_may_use(monkeypatch):
    monkeypatch.setattr("ltdsl.util.memory.container_limit", lambda: 2e6)
    with pytest.raises(
        ltdsl.DataError, match=r"`site` alone has 99.*12 MB of memory, and its container or job allows 2 MB"
    ):
        run("site")

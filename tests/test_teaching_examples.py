"""specs/lost-term.ltm and specs/count-is-not-history.ltm show what their comments say."""

import polars as pl
import pytest
from scipy.special import expit

import ltdsl
from tests.reference.shipped import ROOT


def fitted(name, table, terms="L[..t]"):
    """The result, and each history's probability of treatment."""
    text = (ROOT / "specs" / f"{name}.ltm").read_text().replace("model A ~ L[..t]", f"model A ~ {terms}")
    rows = pl.read_csv(ROOT / "examples" / f"{table}.csv")
    result = ltdsl.compile(text).run(rows)
    weights = rows.select("^L.*$", "A").with_columns(result.weights.filter(regime="treated")["weight"]).filter(A=1)
    return result, {row[:-2]: round(1 / row[-1], 3) for row in weights.rows()}


def effect(result):
    return result.estimates.filter(measure="difference")["estimate"].item()


def test_losing_the_latest_term_turns_0_550_into_0_354():
    result, probability = fitted("lost-term", "three-visits")
    slope = dict(result.coefficients.filter(model="A").select("term", "coefficient").rows())
    assert slope == pytest.approx({"(Intercept)": -1, "L[t-2]": 0.4, "L[t-1]": 0.7, "L": 0.8}, abs=1e-5)
    assert probability[1, 0, 1] == 0.550
    assert round(expit(slope["(Intercept)"] + slope["L[t-2]"]), 3) == probability[1, 0, 0] == 0.354
    assert effect(result) == pytest.approx(1, abs=1e-5)

    stale, probability = fitted("lost-term", "three-visits", "L[..t-1]")
    assert probability[1, 0, 1] == probability[1, 0, 0]
    assert "stale-covariate" in [found.code for found in stale.diagnostics]
    assert effect(stale) > 1.15


def test_two_histories_share_a_count_but_not_a_probability():
    result, probability = fitted("count-is-not-history", "two-visits")
    assert (probability[1, 0], probability[0, 1]) == (0.5, 0.731)
    assert effect(result) == pytest.approx(1, abs=1e-5)

    counted, probability = fitted("count-is-not-history", "two-visits", "sum(L[..t])")
    assert probability[1, 0] == probability[0, 1]
    assert "reduced-history" in [found.code for found in counted.diagnostics]
    assert effect(counted) > 1.1

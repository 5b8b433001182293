import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy.special import expit
from scipy.stats import chi2

import ltdsl

TWO_VISITS = """
each t in 1..2 {{
    measure l
    decide a at 2
}}
outcome y: binary
model a ~ {model}
model y ~ l[..t] + a
regime treat: a = 1
estimate treat
set variance = influence
"""


def two_visits(second, n=3000, seed=1):
    rng = np.random.default_rng(seed)
    l1, l2 = rng.integers(0, 2, (2, n))
    a = rng.random(n) < expit(-1 + l1 + second * l2)
    y = rng.random(n) < expit(-1 + 2 * l2 - l1 - a)
    return pl.DataFrame({"l_1": l1, "l_2": l2, "a_2": a.astype(int), "y": y.astype(int)})


def assess(model, table):
    return ltdsl.compile(TWO_VISITS.format(model=model)).run(table).assess


@pytest.mark.parametrize("count", ["sum(l[..t])", "I(l + l[t-1])", "factor(sum(l[..t]))"])
def test_a_count_is_caught_standing_in_for_unequal_effects_and_passes_when_it_suffices(count):
    assert assess(count, two_visits(second=2)).reduced_histories["p_adjusted"].min() < 1e-6
    assert assess(count, two_visits(second=1)).reduced_histories["p_adjusted"].min() > 0.05


def test_putting_back_gives_the_whole_historys_estimate_and_probabilities():
    table = two_visits(second=2)
    short, whole = assess("sum(l[..t])", table), assess("l[..t]", table)
    moved = short.put_back.row(0, named=True)
    assert moved["restored"] == pytest.approx(whole._record["estimates"]["estimate"][0], abs=1e-8)
    designs = (table["l_1"] + table["l_2"]).to_numpy(), table.select("l_1", "l_2").to_numpy()
    few, all_ = (sm.Logit(table["a_2"].to_numpy(), sm.add_constant(x)).fit(disp=0).predict() for x in designs)
    assert moved["mean_change"] == pytest.approx(np.abs(few - all_).mean(), abs=1e-7)
    assert whole.reduced_histories.is_empty()


def test_the_statistic_is_statsmodels_score_test_or_a_little_less():
    table = two_visits(second=1, seed=4)
    fit = sm.GLM(table["a_2"].to_numpy(), sm.add_constant(table["l_2"].to_numpy()), sm.families.Binomial()).fit()
    theirs = fit.score_test(exog_extra=table.select("l_1").to_numpy().astype(float))[0].item()
    ours = chi2.isf(assess("l", table).reduced_histories["p_value"].item() / 2, 1)
    assert 0.97 * theirs <= ours <= theirs * (1 + 1e-6)


MANY_VISITS = """
each t in 1..6 {{
    measure l, m, rare
    decide a
}}
outcome y: continuous
model a {pooled} ~ l + a[t-1]
model y ~ l + a
regime treat: a = 1
estimate treat
set methods = ipw
set variance = influence
{more}
"""


def many_visits(seed, lag=0.0, n=400):
    rng = np.random.default_rng(seed)
    columns, a = {}, np.zeros(n)
    for t in range(1, 7):
        lab, other = rng.normal(size=(2, n))
        a = (rng.random(n) < expit(-2 + 0.5 * lab + 2 * a + lag * columns.get(f"m_{t - 2}", 0))).astype(int)
        columns |= {f"l_{t}": lab, f"m_{t}": other, f"rare_{t}": rng.binomial(1, 0.02, n), f"a_{t}": a}
    return pl.DataFrame({**columns, "y": columns["m_1"] + rng.normal(size=n)})


def test_it_allows_for_the_number_of_tests():
    study = ltdsl.compile(MANY_VISITS.format(pooled="", more=""))
    smallest = [study.run(many_visits(seed)).assess.reduced_histories["p_adjusted"].min() for seed in range(30)]
    assert sum(p < 0.05 for p in smallest) <= 3


@pytest.mark.parametrize("pooled", ["", "pooled"])
def test_it_finds_one_old_lag_though_some_of_it_is_missing(pooled):
    table = many_visits(1, lag=0.5).with_columns(pl.when(pl.int_range(pl.len()) > 20).then("m_3").alias("m_3"))
    found = ltdsl.compile(MANY_VISITS.format(pooled=pooled, more="")).run(table).assess
    assert found.reduced_histories.filter(pl.col("p_adjusted") < 0.01)["variable"].to_list() == ["m"]
    assert found.put_back["mean_change"].item() > 0.03


def test_what_is_assumed_of_the_outcome_is_tested_too():
    study = ltdsl.compile(MANY_VISITS.format(pooled="", more="assume y ignores m, rare").replace("a = 1", "a = 0"))
    tests = study.run(many_visits(2)).assess.reduced_histories.filter(model="y")
    assert {name: p < 0.01 for name, p in tests.select("variable", "p_adjusted").rows()} == {"m": True, "rare": False}

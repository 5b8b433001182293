"""Assessments of doses, of rules that draw or read `natural`, and of the observed history."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy.special import expit
from scipy.stats import norm

import ltdsl

RNG, N = np.random.default_rng(5), 2000
X1, X2, NOISE = RNG.normal(size=(3, N))
A1 = RNG.binomial(1, expit(X1))
L2 = X2 + A1
A2 = RNG.binomial(1, expit(L2 + 2 * A1 - 1.5))
DOSE = 10 + 0.6 * X1 + RNG.normal(size=N)
TABLE = pl.DataFrame({"l_1": X1, "l_2": L2, "a_1": A1, "a_2": A2, "x": X1, "dose": DOSE, "y": X1 + NOISE})
VISITS = "each t in 1..2 {\n measure l\n decide a\n}\noutcome y: continuous\nset truncate = 0\n"
HISTORY = VISITS + "numerator a ~ a[t-1]\nmsm y ~ sum(a[..t])\n"


def assess(spec):
    return ltdsl.compile(spec).run(TABLE).assess


def fitted(y, *terms):
    return sm.Logit(y, np.column_stack([np.ones(N), *terms])).fit(disp=0).predict()


def test_the_observed_history_is_balanced_given_what_its_numerator_holds():
    found = assess(HISTORY + "model a ~ l + a[t-1]")
    first = np.where(A1, A1.mean() / fitted(A1, X1), (1 - A1.mean()) / (1 - fitted(A1, X1)))
    numerator = fitted(A2, A1)
    weights = A2 * first * numerator / fitted(A2, L2, A1), first * numerator
    weighted, target = (np.average(L2, weights=w) / L2.std() for w in weights)
    others = np.average(L2, weights=(1 - A2) * first * (1 - numerator) / (1 - fitted(A2, L2, A1))) / L2.std()
    other_gap = others - np.average(L2, weights=first * (1 - numerator)) / L2.std()
    pooled = np.sqrt((L2[A2 == 1].var() + L2[A2 == 0].var()) / 2) / L2.std()
    row = found.balance.filter(regime="a = 1", time=2, covariate="l").row(0, named=True)
    assert (row["against"], row["from_target"]) == ("a = 0", pytest.approx(weighted - target, abs=1e-6))
    assert row["after"] == pytest.approx((weighted - target - other_gap) / pooled, abs=1e-6)
    assert found.concerns.is_empty()
    concerns = dict(assess(HISTORY + "model a ~ a[t-1]").concerns.select("code", "concern").rows())
    assert concerns["imbalance"].startswith("in the MSM at t = ")


def test_the_observed_history_needs_a_chance_of_each_decision_that_its_numerator_gives():
    g, numerator = fitted(A2, L2, A1), fitted(A2, A1)
    unstabilised = HISTORY.replace("numerator a ~ a[t-1]", "")
    for spec, one, zero in ((HISTORY, g / numerator, (1 - g) / (1 - numerator)), (unstabilised, g, 1 - g)):
        found, chance = assess(spec + "model a ~ l + a[t-1]"), np.minimum(one, zero)
        row = found.positivity.filter(time=2).select("regime", "people", "unlikely", "lowest").row(0)
        assert row == ("observed history", N, (chance < 0.025).sum(), pytest.approx(chance.min(), rel=1e-4))


@pytest.mark.parametrize("numerator", ["", "numerator a ~ 1"])
def test_the_observed_historys_weights_fall_short_where_a_decision_is_no_choice(numerator):
    def codes(lines, table):
        result = ltdsl.compile(f"{VISITS}{numerator}\nmsm y ~ sum(a[..t])\nmodel a ~ a[t-1]\n{lines}").run(table)
        return {found.code for found in result.assess.warnings}

    absorbing = TABLE.with_columns(a_2=pl.max_horizontal("a_1", pl.col("dose") > 11))
    assert {"mean-weight", "poor-overlap"} <= codes("", absorbing.with_columns(a_2="a_1"))
    assert not {"mean-weight", "poor-overlap"} & (codes("known a = 1 when a[t-1]", absorbing) | codes("", TABLE))


@pytest.mark.parametrize(
    "use", ["regime more: dose = natural + 0.5\nestimate more", "numerator dose ~ 1\nmsm y ~ dose"]
)
def test_a_dose_is_assessed_as_high_or_low(use):
    found = assess(f"baseline x\ndecide dose: continuous in 0..20\noutcome y: continuous\n{use}")
    model = sm.OLS(DOSE, sm.add_constant(X1)).fit()
    row = found.probabilities.filter("taken").row(0, named=True)
    assert row["model"] == "dose > 10"
    assert row["median"] == pytest.approx(np.median(norm.sf(10, model.predict(), model.resid.std())[DOSE > 10]))
    # Only the MSM's weights come from that normal model.
    assert found.denominator_calibration.height == 10 * ("msm" in use)
    assert not {"imbalance", "denominator-miscalibrated", "implausible-probability"} & set(found.concerns["code"])


def test_what_a_bounded_doses_model_leaves_out_is_found():
    spec = "baseline x\ndecide dose: continuous in 0..20\noutcome y: continuous\nmodel dose ~ 1\n"
    assert "history-matters" in assess(spec + "numerator dose ~ 1\nmsm y ~ dose").concerns["code"]


def test_a_deadline_is_held_against_the_chance_of_starting_then():
    found = assess(VISITS + "model a ~ l + a[t-1]\nregime grace: a = natural or (t == 2 and l < 0)\nestimate grace")
    forced = fitted(A2, L2, A1)[L2 < 0]
    first, second = found.positivity.select("people", "unlikely", "lowest").rows()
    assert first == pytest.approx((N, 0, 1))
    assert second == pytest.approx((N, (forced < 0.025).sum(), forced.min()))


def test_what_is_assumed_of_an_event_is_tested_at_every_time():
    table = TABLE.with_columns(e_1=(NOISE + X2 > 1) * 1, e_2=RNG.binomial(1, 0.2, N), z=X2, spare=RNG.normal(size=N))
    spec = "baseline z, spare\neach t in 1..2 {\n decide a\n event e\n}\nmodel e ~ a\nassume e ignores z, spare\n"
    tests = ltdsl.compile(spec + "regime on: a = 1\nestimate on").run(table).assess.reduced_histories
    assert tests.select("variable", "times", pl.col("p_adjusted") < 0.01).rows() == [
        ("z", 2, True),
        ("spare", 2, False),
    ]


def test_a_risk_difference_alone_has_no_e_value():
    spec = "baseline x\ndecide a_1\noutcome a_2: binary\nregime r(s in 0, 1): a_1 = s\nestimate r(1) vs r(0)\n"
    assert assess(spec + "set targeting = covariate").e_values.is_empty()

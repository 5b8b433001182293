"""A dose that its history nearly decides. Its true density ratio is known."""

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

import ltdsl

SPEC = """
baseline w, v
decide a: continuous
outcome y: continuous
model a ~ {terms} using {learner}
regime up: a = natural + 0.3
estimate up
set methods = ipw
set folds = 2
"""
W, V, NOISE = np.random.default_rng(0).normal(size=(3, 2000))


def run(learner, mean, terms="history", **learners):
    table = pl.DataFrame({"w": W, "v": V, "a": mean + NOISE, "y": NOISE})
    result = ltdsl.compile(SPEC.format(learner=learner, terms=terms), learners=learners).run(table, progress=False)
    return result.estimates["estimate"][0] - NOISE.mean(), [found.code for found in result.diagnostics]


@pytest.mark.parametrize(
    ("learner", "mean"),
    [("boosting", 2 * W + V), ("forest(trees = 50)", 2 * W + V), ("boosting", 3 * np.abs(W))],
    ids=["boosting", "forest", "curved"],
)
def test_trees_recover_the_whole_shift(learner, mean):
    effect, codes = run(learner, mean)
    assert effect == pytest.approx(0.3, rel=0.15)
    assert "poor-ratio" not in codes


def test_a_classifier_can_locate_the_dose_and_so_can_no_terms():
    assert run("mine", 2 * W + V, mine=LogisticRegression())[0] == pytest.approx(0.3, rel=0.1)
    assert run("boosting", 0, terms="1")[0] == pytest.approx(0.3, rel=0.1)


def test_ratios_that_stay_near_1_are_warned_of():
    effect, codes = run("ridge(penalty = 0.05)", 4 * W)
    assert effect < 0.15
    assert "poor-ratio" in codes


@pytest.mark.parametrize(
    ("rule", "shifted"),
    [
        ("natural * 0.7", lambda a: a * 0.7),
        ("if natural < 1 then natural + 0.5 else natural", lambda a: a + 0.5 * (a < 1)),
        ("if natural > -1 then natural - 0.5 else natural", lambda a: a - 0.5 * (a > -1)),
        ("min(natural, 1)", lambda a: np.minimum(a, 1)),
    ],
)
def test_a_glm_weights_a_shift_that_varies_well_enough_to_mend_a_wrong_outcome_model(rule, shifted):
    w, noise = np.random.default_rng(1).normal(size=(2, 10_000))
    a = 0.7 * w + noise
    spec = f"baseline w\ndecide a: continuous\noutcome y: continuous\nregime r: a = {rule}\nestimate r"
    result = ltdsl.compile(spec).run(pl.DataFrame({"w": w, "a": a, "y": w + a + 0.3 * a**2}))
    assert result.estimates["estimate"][0] == pytest.approx(np.mean(w + shifted(a) + 0.3 * shifted(a) ** 2), abs=0.025)

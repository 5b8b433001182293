"""Marginal structural models and the restricted mean. The denominators are right."""

from functools import cache

import numpy as np
import polars as pl
from scipy.special import expit, logit

from scenarios import Scenario, Target

TIMES, MANY = 3, 1_000_000
TIMELINE = """
baseline w
each t in 1..3 {
    measure l
    decide a
    censor c
    %s
}
model a ~ w + l + a[t-1]
model c ~ l
model y ~ w + l + a
regime start(s in 1..4): a = t >= s
"""
EVENT, SCORE = TIMELINE % "event y", TIMELINE % "outcome y: continuous"


def simulate(people, seed, event, start=None):
    """Under a start time, `y` is its expectation: the hazard, or the mean."""
    rng = np.random.default_rng(seed)
    columns = {"w": (w := rng.normal(size=people))}
    level, treated = np.zeros(people), np.zeros(people)
    for t in range(1, TIMES + 1):
        level = 0.5 * level + 0.3 * w - 0.4 * treated + rng.normal(0, 0.8, people)
        treated = 1 * (rng.logistic(size=people) < 0.6 * level + 0.2 * w + 2 * treated - 0.8)
        treated = treated if start is None else np.full(people, int(t >= start))
        signal = 0.6 * level + 0.3 * w - 0.5 * treated
        if start is None:
            y = 1 * (rng.logistic(size=people) < signal - 2) if event else signal + rng.normal(size=people)
        else:
            y = expit(signal - 2) if event else signal
        lost = 1 * (rng.logistic(size=people) < 0.3 * level - 3)
        columns |= {
            f"l_{t}": level,
            f"a_{t}": treated,
            f"c_{t}": lost,
            f"y_{t}": y * (1 - lost) if event and start is None else y,
        }
    return pl.DataFrame(columns)


@cache
def risks(start):
    hazards = simulate(MANY, 0, True, start).select("^y_.*$").to_numpy()
    return (1 - np.cumprod(1 - hazards, axis=1)).mean(axis=0)


def projection():
    """The logistic working model that is nearest the true risks."""
    x = np.array([[1, t, max(0, t - s + 1)] for s in range(1, 5) for t in range(1, TIMES + 1)], float)
    true = np.concatenate([risks(start) for start in range(1, 5)])
    beta = np.linalg.lstsq(x, logit(true))[0]
    for _ in range(20):
        fitted = expit(x @ beta)
        beta += np.linalg.solve((x.T * fitted * (1 - fitted)) @ x, x.T @ (true - fitted))
    return {Target("coefficient", term="sum(a[..t])"): beta[2]}


def restricted_mean():
    target = Target("restricted_mean_difference", "start(1)", "start(4)", time=3)
    return {target: risks(4).sum() - risks(1).sum()}


def scenario(name, spec, event, truth):
    return Scenario(name, spec, lambda seed: simulate(1500, seed, event), truth)


def small_level(seed):
    """Four of 200 people hold a job that has no effect."""
    rng = np.random.default_rng(seed)
    return pl.DataFrame({"job": [1] * 4 + [0] * 196, "a": rng.integers(2, size=200), "y": rng.normal(size=200)})


SMALL = "baseline job\ndecide a\noutcome y: continuous\nmodel a ~ 1\nmsm y ~ job + a"
FAMILY = EVENT + "msm y ~ t + sum(a[..t]) over start\n"
# The decision lowers the score by 0.5 at once, and by 0.6 × 0.4 a visit later, through `l`.
HISTORY = SCORE + "numerator a ~ a[t-1]\nnumerator c ~ 1\nmsm y ~ a + a[t-1] + a[t-2]"
AREA = EVENT + "estimate start(1) vs start(4) at 3\nset measures = restricted_mean"
SCENARIOS = [
    scenario("msm-family", FAMILY, True, projection),
    scenario("msm-family-ipw", FAMILY + "set methods = ipw", True, projection),
    scenario("msm-history", HISTORY, False, lambda: {Target("coefficient", term="a[t-1]"): -0.24}),
    Scenario("msm-small-level", SMALL, small_level, lambda: {Target("coefficient", term="job"): 0.0}),
    scenario("restricted-mean", AREA, True, restricted_mean),
]

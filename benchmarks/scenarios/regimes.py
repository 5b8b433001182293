"""Regimes that read the natural decision or draw at random, against the natural course.

The denominators are right. The outcome model is right at the last visit and close before it.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit

from scenarios import Scenario, Target


class Visit(NamedTuple):
    """What a rule can read, where it is followed."""

    natural: np.ndarray
    previous: np.ndarray
    high_for: np.ndarray  # visits since the lab value was first above 0.5; negative before
    log_odds: np.ndarray  # of a binary decision
    coin: Callable[[np.ndarray], np.ndarray]  # from log odds


class Study(NamedTuple):
    kind: str  # of the decision
    rule: str
    policy: Callable[[Visit], np.ndarray]  # the same rule, for the simulation
    n: int = 1000
    times: int = 4
    event: bool = False  # with dropout; otherwise one binary outcome at the end


def simulate(study: Study, seed: int, intervene: bool = False, expected: bool = False) -> dict[str, np.ndarray]:
    """With `expected`, each outcome is replaced by its expectation had nobody dropped out."""
    rng, n = np.random.default_rng(seed), study.n

    def coin(logit: np.ndarray) -> np.ndarray:
        return (rng.logistic(size=n) < logit).astype(np.int8)

    columns = {"w": (w := rng.normal(size=n))}
    lab, a, free, high_for = np.zeros(n), np.zeros(n), np.ones(n), np.full(n, -1)
    for t in range(1, study.times + 1):
        lab = 0.5 * lab + 0.3 * w - 0.3 * a + rng.normal(0, 0.8, n)
        high_for = high_for + ((high_for >= 0) | (lab > 0.5))
        drive = 0.6 * lab + 0.2 * w
        log_odds = drive - 1 + 2.5 * a
        if study.kind == "continuous":
            natural = drive + 0.3 * a + rng.normal(size=n)
        elif study.kind == "category":
            levels = np.arange(3)[:, None]
            natural = (levels * (drive - 0.3) + (t > 1) * (levels == a) + rng.gumbel(size=(3, n))).argmax(axis=0)
        else:
            natural = coin(log_odds)
        a = study.policy(Visit(natural, a, high_for, log_odds, coin)) if intervene else natural
        columns |= {f"l_{t}": lab, f"a_{t}": a}
        eta = -0.4 - 1.8 * study.event + 0.8 * lab + 0.3 * w - 0.5 * a
        if study.event:
            free = free * expit(-eta)
            lost = coin(-3.2 + 0.3 * lab)
            columns |= {f"c_{t}": lost, f"y_{t}": 1 - free if expected else coin(eta) * (1 - lost)}
    return columns if study.event else columns | {"y": expit(eta) if expected else coin(eta)}


def _truth(study: Study) -> dict[Target, float]:
    ruled, natural = (simulate(study._replace(n=1_000_000), 0, intervene, True) for intervene in (True, False))
    time = study.times if study.event else None
    a, b = (columns[f"y_{time}" if time else "y"].mean() for columns in (ruled, natural))
    return {Target("mean", "ruled", time=time): a, Target("difference", "ruled", "observed", time=time): a - b}


def _spec(study: Study, method: str) -> str:
    exits, end = ("censor c\nevent y\n", "model c ~ l") if study.event else ("", "outcome y: binary")
    remembered = " + any(l[..t] > 0.5) + coalesce(since(l > 0.5), 0)" * ("since" in study.rule)
    return f"""baseline w
each t in 1..{study.times} {{\nmeasure l\ndecide a: {study.kind}\n{exits}}}
{end}
model a ~ w + l + a[t-1]
model y ~ w + l + a{remembered}
regime ruled: a = ({study.rule})
regime observed: natural
estimate ruled vs observed{f" at {study.times}" * study.event}
set methods = {method}"""


def _grace(visit: Visit) -> np.ndarray:
    return np.select([visit.previous == 1, visit.high_for < 0, visit.high_for >= 2], [1, 0, 1], visit.natural)


def _scenario(name: str, study: Study, method: str) -> Scenario:
    name = name if method == "tmle" else f"{method}-{name}"
    return Scenario(
        name, _spec(study, method), lambda seed: pl.DataFrame(simulate(study, seed)), partial(_truth, study)
    )


_GRACE = "if a[t-1] then 1 else if not any(l[..t] > 0.5) then 0 else if since(l > 0.5) >= 2 then 1 else natural"
STUDIES = {
    "grace-period": Study("binary", _GRACE, _grace, event=True),
    "dose-shift": Study("continuous", "natural + 0.3", lambda visit: visit.natural + 0.3),
    "odds": Study("binary", "odds(2.5)", lambda visit: visit.coin(visit.log_odds + np.log(2.5))),
    "level-down": Study("category", "max(natural - 1, 0)", lambda visit: np.maximum(visit.natural - 1, 0), times=3),
}
SCENARIOS = [_scenario(name, study, method) for method in ("tmle", "sdr") for name, study in STUDIES.items()]

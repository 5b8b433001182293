"""The effect in the treated or the untreated, contrasts between subgroups, and rates and hazard ratios."""

from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit

from scenarios import Scenario, Target


class Study(NamedTuple):
    n: int
    times: int
    hazard: float  # the event's log odds in a period, for an average untreated person
    start: float = -1.0  # the log odds of the first treatment
    among: int | None = None  # the first decision of the target population
    by: bool = False  # three regions, in which the treatment works unequally
    clusters: int = 0  # they span the regions, and each has an effect of its own
    rates: bool = False
    competing: bool = False
    lines: str = ""


def _walk(study: Study, n: int, seed: int, rule: int | None = None) -> dict[str, np.ndarray]:
    """Under a rule, the events are replaced by their probabilities, and `took` is the natural first decision."""
    rng = np.random.default_rng(seed)
    age, region = rng.normal(size=n), rng.integers(3, size=n)
    site = rng.integers(study.clusters, size=n) if study.clusters and rule is None else np.arange(n)
    effect = -0.4 - 0.3 * age + 0.25 * region * study.by + 0.6 * bool(study.clusters) * rng.normal(size=n)[site]
    columns, lab, a = {"age": age, "region": region, "site": site}, rng.normal(size=n), np.zeros(n)
    for t in range(1, study.times + 1):
        natural = rng.random(n) < expit((study.start if t == 1 else 6 * a - 3) + 0.7 * lab + 0.5 * age)
        columns.setdefault("took", natural)
        a = natural if rule is None else np.full(n, rule)
        chances = {
            "lost": expit(-3.5 + 0.3 * lab),
            "died": expit(-3.2 + 0.6 * age + 0.5 * a) * study.competing,
            "y": expit(study.hazard + 0.6 * lab + 0.6 * age + effect * a),
        }
        columns |= {f"lab_{t}": lab, f"a_{t}": a}
        columns |= {f"{name}_{t}": p if rule is not None else rng.random(n) < p for name, p in chances.items()}
        lab = 0.8 * lab - 0.2 * a + 0.6 * rng.normal(size=n)
    return columns


def _draw(study: Study, seed: int) -> pl.DataFrame:
    columns, gone = _walk(study, study.n, seed), np.zeros(study.n, bool)
    for name in (f"{name}_{t}" for t in range(1, study.times + 1) for name in ("lost", "died", "y")):
        columns[name] &= ~gone
        gone |= columns[name]
    return pl.DataFrame(columns).cast({pl.Boolean: pl.Int8})


def _curves(study: Study, rule: int, region: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """In each period: the chance of the outcome, and that of being free of both events halfway through."""
    columns, free, events, at_risk = _walk(study, 1_500_000, 10**6, rule), 1.0, [], []
    chosen = ((columns["took"] == study.among) | (study.among is None)) & (
        (columns["region"] == region) | (region is None)
    )
    for t in range(1, study.times + 1):
        alive, hazard = free * (1 - columns[f"died_{t}"][chosen]), columns[f"y_{t}"][chosen]
        events.append(np.mean(alive * hazard))
        at_risk.append(np.mean(free + alive * (1 - hazard)) / 2)
        free = alive * (1 - hazard)
    return np.array(events), np.array(at_risk)


def _truth(study: Study) -> dict[Target, float]:
    def compared(measure: str) -> Target:
        return Target(measure, "always", "never", time=study.times)

    if study.by:  # the last region against the first
        (a, b), (c, d) = ([_curves(study, rule, region)[0].sum() for rule in (1, 0)] for region in (2, 0))
        return {compared("subgroup_difference"): a - b - (c - d), compared("subgroup_ratio"): a / b / (c / d)}
    curves = _curves(study, 1), _curves(study, 0)
    a, b = (events.sum() / (at_risk.sum() if study.rates else 1) for events, at_risk in curves)
    measure, prefix = ("rate", "rate_") if study.rates else ("mean", "")
    truth = {Target(measure, "always", time=study.times): a, Target(measure, "never", time=study.times): b}
    truth |= {compared(prefix + "difference"): a - b, compared(prefix + "ratio"): a / b}
    if study.rates:
        truth[compared("hazard_ratio")] = (curves[0][0] @ curves[1][1]) / (curves[1][0] @ curves[0][1])
    return truth


def _spec(study: Study) -> str:
    clauses = f" among a[1] == {study.among}" * (study.among is not None) + " by region" * study.by
    lines = [
        *("baseline age, region", "cluster site" * bool(study.clusters), f"each t in 1..{study.times} {{"),
        *("measure lab", "decide a", "censor lost", "competing died" * study.competing, "event y", "}"),
        *("regime always: a = 1", "regime never: a = 0", f"estimate always vs never at {study.times}{clauses}"),
        *("set measures = rate, hazard_ratio" * study.rates, study.lines),
    ]
    return "\n".join(filter(None, lines))


STUDIES = {
    "among-treated": Study(2_000, 4, -2.6, among=1),
    "among-untreated": Study(2_000, 4, -2.6, start=0.5, among=0),
    "among-few-treated": Study(3_000, 1, -1.0, start=-3.6, among=1),
    "among-rare-event": Study(3_000, 8, -6.2, among=1),
    "among-wrong-outcome-model": Study(2_000, 4, -2.6, among=1, lines="model y ~ a"),
    "subgroups": Study(3_000, 2, -2.2, start=0, by=True),
    "subgroups-clusters": Study(3_000, 2, -2.2, start=0, by=True, clusters=30),
    "rates-competing": Study(1_500, 5, -3.0, start=0, rates=True, competing=True),
    "rates-rare-event": Study(3_000, 6, -6.0, start=0, rates=True),
}
SCENARIOS = [
    Scenario(name, _spec(study), partial(_draw, study), partial(_truth, study)) for name, study in STUDIES.items()
]

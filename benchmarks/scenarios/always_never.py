"""Always against never treating, where a lab value drives both the treatment and the outcome.

The denominators are right. Unless a scenario says otherwise, the outcome model is right at the last visit and close
before it.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit

from scenarios import Scenario, Target


class Study(NamedTuple):
    n: int = 1000
    times: int = 3
    confounding: float = 0.8  # how strongly the lab value drives treatment: higher is poorer overlap
    intercept: float = -0.5  # of the outcome's logit: lower is rarer
    outcome: str = "binary"  # or "continuous", "event"
    spread: tuple[float, float] = (0, 0)  # a continuous outcome's log sd rises by these, with the lab and the doses
    skewed: bool = False
    omitted: Callable = lambda lab, dose: 0  # a term of the truth that the outcome model lacks
    terms: str = "baseline + l + sum(a[..t])"  # of the outcome model
    competing: bool = False
    dropout: tuple[float, float] = (-3.2, 0.3)  # its logit's intercept, and slope in the lab value
    clusters: int = 0
    uneven: bool = False  # cluster sizes
    treats_clusters: bool = False  # half the clusters are treated throughout
    sampled: bool = False  # people with a high baseline value are oversampled, and weighted back
    noise: int = 0  # baseline covariates that predict nothing, and are in every model


def _simulate(study: Study, seed: int, start: int | None = None) -> dict[str, np.ndarray]:
    """With treatment forced from `start` on, nobody is censored or clustered, and outcomes are their expectations."""
    rng, n, observed = np.random.default_rng(seed), study.n, start is None

    def coin(logit: np.ndarray) -> np.ndarray:
        return (rng.logistic(size=n) < logit).astype(np.int8)

    w = rng.normal(size=n)
    columns, shared = {f"x{i + 1}": rng.normal(size=n) for i in range(study.noise * observed)}, 0
    if study.sampled and observed:
        w += 0.8
        columns["sampling"] = np.exp(-0.8 * w)
    if study.clusters and observed:
        sizes = np.linspace(1, 6 if study.uneven else 1, study.clusters)
        columns["site"] = site = rng.choice(study.clusters, n, p=sizes / sizes.sum())
        shared = rng.normal(size=(2, study.clusters))[:, site]
    elif study.clusters:
        shared = rng.normal(size=(2, n))
    columns["w"] = w
    lab, treated, doses, risk, free = np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n), np.ones(n)
    for t in range(1, study.times + 1):
        lab = 0.5 * lab + 0.3 * w - 0.3 * treated + rng.normal(0, 0.8, n)
        treated = coin((0 if t == 1 else 2 * treated - 1) + study.confounding * lab + 0.2 * w)
        if not observed:
            treated = np.full(n, t >= start, int)
        elif study.treats_clusters:
            treated = site % 2
        doses = doses + treated
        columns |= {f"l_{t}": lab, f"a_{t}": treated}
        eta = (
            study.intercept + 0.8 * lab + 0.3 * w - 0.6 * doses / study.times + study.omitted(lab, doses / study.times)
        )
        if study.clusters:  # each cluster has a level and an effect of its own
            eta = eta + 0.5 * shared[0] + 0.3 * shared[1] * doses / study.times
        if study.outcome == "event":
            competing = -2.8 + 0.4 * lab + 0.3 * treated if study.competing else np.full(n, -np.inf)
            if observed:
                lost = coin(study.dropout[0] + study.dropout[1] * lab)
                died = coin(competing) * (1 - lost)
                columns |= {f"c_{t}": lost, f"d_{t}": died, f"y_{t}": coin(eta) * (1 - lost - died)}
            else:
                free = free * expit(-competing)
                risk, free = risk + free * expit(eta), free * expit(-eta)
                columns[f"y_{t}"] = risk
    if study.outcome == "binary":
        columns["y"] = coin(eta) if observed else expit(eta)
    elif study.outcome == "continuous":
        error = rng.exponential(size=n) - 1 if study.skewed else rng.normal(size=n)
        columns["y"] = eta + observed * error * np.exp(study.spread[0] * lab + study.spread[1] * doses / study.times)
    return columns


def _draw(study: Study, seed: int) -> pl.DataFrame:
    return pl.DataFrame(_simulate(study, seed))


def _truth(study: Study) -> dict[Target, float]:
    large = study._replace(n=1_000_000)
    outcomes = {t: f"y_{t}" for t in range(1, study.times + 1)} if study.outcome == "event" else {None: "y"}
    always, never = (_simulate(large, 0, start) for start in (1, study.times + 1))
    truth = {}
    for time, column in outcomes.items():
        a, b = always[column].mean(), never[column].mean()
        truth |= {Target("mean", "always", time=time): a, Target("mean", "never", time=time): b}
        truth[Target("difference", "always", "never", time=time)] = a - b
        if study.outcome != "continuous":
            truth[Target("ratio", "always", "never", time=time)] = a / b
    return truth


def _spec(study: Study, settings: dict[str, str]) -> str:
    event = study.outcome == "event"
    lines = [
        "baseline w" + f", x{{1..{study.noise}}}" * bool(study.noise),
        "cluster site" * bool(study.clusters),
        "weight sampling" * study.sampled,
        f"each t in 1..{study.times} {{\nmeasure l\ndecide a",
        "censor c\n" * event + "competing d\n" * study.competing + "event y\n" * event + "}",
        f"outcome y: {study.outcome}" * (not event),
        "model a ~ " + ("1" if study.treats_clusters else "baseline + l + a[t-1]"),
        "model c ~ l" * event,
        f"model y ~ {study.terms}",
        "regime always: a = 1\nregime never: a = 0\nestimate always vs never",
        *(f"set {name} = {value}" for name, value in ({"truncate": 0.01} | settings).items()),
    ]
    return "\n".join(filter(None, lines))


def _scenario(name: str, study: Study, **settings: str) -> Scenario:
    def truth() -> dict[Target, float]:
        found = _truth(study)
        return {row: found[row] for row in found if row.measure == "difference" or "targeting" not in settings}

    return Scenario(name, _spec(study, settings), partial(_draw, study), truth)


def _family(study: Study) -> Scenario:
    """Starting at each visit, against never."""

    def truth() -> dict[Target, float]:
        *risks, never = (_simulate(study._replace(n=1_000_000), 0, k + 1)["y"].mean() for k in range(study.times + 1))
        means = {Target("mean", f"start({k})"): risk for k, risk in enumerate(risks, 1)}
        return means | {Target("difference", mean.regime, "never"): risk - never for mean, risk in means.items()}

    spec = _spec(study, {}).replace("always: a = 1", f"start(k in 1..{study.times}): a = t >= k")
    return Scenario("family", spec.replace("always", "start"), partial(_draw, study), truth)


def _square(lab: np.ndarray, dose: np.ndarray) -> np.ndarray:
    return 0.5 * (lab**2 - 1)


_CONTINUOUS = Study(outcome="continuous", confounding=1.5)
STUDIES = {
    "good-overlap": Study(confounding=0.4),
    "small": Study(200, confounding=0.6),
    "poor-overlap": Study(confounding=1.5),
    "very-poor-overlap": Study(confounding=2.5),
    "rare-outcome": Study(intercept=-3.2),
    "long": Study(2000, 10, 0.6),
    "continuous": _CONTINUOUS,
    "unequal-variance": _CONTINUOUS._replace(spread=(0.5, 0)),
    "unequal-arms": _CONTINUOUS._replace(spread=(0, 1)),
    "skewed": _CONTINUOUS._replace(n=500, confounding=1, skewed=True),
    "clusters-50": Study(confounding=1.5, clusters=50),
    "clusters-8": Study(clusters=8),
    "clusters-12-uneven": Study(outcome="continuous", clusters=12, uneven=True),
    "clusters-10-treated": Study(times=1, clusters=10, uneven=True, treats_clusters=True),
    "sampling-weights": Study(sampled=True),
    "risk-curve": Study(1000, 6, 0.8, -2.6, "event"),
    "competing": Study(1000, 4, 1.2, -2.2, "event", competing=True),
    "wrong-outcome-model": Study(omitted=_square),
    "wrong-continuous-model": Study(outcome="continuous", omitted=_square),
    "wrong-interaction": Study(omitted=lambda lab, dose: -1.2 * lab * dose),
    "many-terms": Study(300, 2, 0.6, noise=15),
    "wrong-threshold": Study(600, 2, 1.0, omitted=lambda lab, dose: 2.0 * (lab < -1)),
    "wrong-exponential": Study(3000, 2, 1.0, outcome="continuous", omitted=lambda lab, dose: 0.4 * np.exp(lab)),
    "wrong-no-confounder": Study(800, 2, 0.9, terms="sum(a[..t])"),
    "wrong-hazard": Study(1500, 3, 0.9, -3, "event", omitted=lambda lab, dose: np.abs(lab)),
    "wrong-clustered-weighted": Study(1200, 2, 0.7, omitted=_square, clusters=30, sampled=True),
    "tiny": Study(100, 2, 0.5, 0),
    "common-outcome": Study(4000, 2, 1.8, 2.2),
    "heavy-dropout": Study(1000, 3, 0.3, -2.5, "event", dropout=(-1.2, 1.0)),
}
SCENARIOS = [
    *(_scenario(name, study) for name, study in STUDIES.items()),
    _scenario("untruncated", Study(700, 2, 1.8, outcome="continuous"), truncate="0"),
    _scenario("followers-only", Study(1500, 2, 1.4, -1.5), fit_on="followers"),
    _family(Study(2000)),
    _scenario("sdr-poor-overlap", STUDIES["poor-overlap"], methods="sdr"),
    *(_scenario(f"ipw-{name}", STUDIES[name], methods="ipw") for name in ("small", "rare-outcome", "long")),
    _scenario("covariate", Study(500, 1, 2), targeting="covariate"),
    _scenario("covariate-continuous", Study(500, 1, 2, outcome="continuous", spread=(0.4, 0)), targeting="covariate"),
]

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


class World(NamedTuple):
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


def _simulate(world: World, seed: int, start: int | None = None) -> dict[str, np.ndarray]:
    """With treatment forced from `start` on, nobody is censored or clustered, and outcomes are their expectations."""
    rng, n, observed = np.random.default_rng(seed), world.n, start is None

    def coin(logit: np.ndarray) -> np.ndarray:
        return (rng.logistic(size=n) < logit).astype(np.int8)

    w = rng.normal(size=n)
    columns, shared = {f"x{i + 1}": rng.normal(size=n) for i in range(world.noise * observed)}, 0
    if world.sampled and observed:
        w += 0.8
        columns["sampling"] = np.exp(-0.8 * w)
    if world.clusters and observed:
        sizes = np.linspace(1, 6 if world.uneven else 1, world.clusters)
        columns["site"] = site = rng.choice(world.clusters, n, p=sizes / sizes.sum())
        shared = rng.normal(size=(2, world.clusters))[:, site]
    elif world.clusters:
        shared = rng.normal(size=(2, n))
    columns["w"] = w
    lab, treated, doses, risk, free = np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n), np.ones(n)
    for t in range(1, world.times + 1):
        lab = 0.5 * lab + 0.3 * w - 0.3 * treated + rng.normal(0, 0.8, n)
        treated = coin((0 if t == 1 else 2 * treated - 1) + world.confounding * lab + 0.2 * w)
        if not observed:
            treated = np.full(n, t >= start, int)
        elif world.treats_clusters:
            treated = site % 2
        doses = doses + treated
        columns |= {f"l_{t}": lab, f"a_{t}": treated}
        eta = (
            world.intercept + 0.8 * lab + 0.3 * w - 0.6 * doses / world.times + world.omitted(lab, doses / world.times)
        )
        if world.clusters:  # each cluster has a level and an effect of its own
            eta = eta + 0.5 * shared[0] + 0.3 * shared[1] * doses / world.times
        if world.outcome == "event":
            rival = -2.8 + 0.4 * lab + 0.3 * treated if world.competing else np.full(n, -np.inf)
            if observed:
                lost = coin(world.dropout[0] + world.dropout[1] * lab)
                columns |= {f"c_{t}": lost, f"d_{t}": coin(rival), f"y_{t}": coin(eta)}
            else:
                free = free * expit(-rival)
                risk, free = risk + free * expit(eta), free * expit(-eta)
                columns[f"y_{t}"] = risk
    if world.outcome == "binary":
        columns["y"] = coin(eta) if observed else expit(eta)
    elif world.outcome == "continuous":
        error = rng.exponential(size=n) - 1 if world.skewed else rng.normal(size=n)
        columns["y"] = eta + observed * error * np.exp(world.spread[0] * lab + world.spread[1] * doses / world.times)
    return columns


def _draw(world: World, seed: int) -> pl.DataFrame:
    return pl.DataFrame(_simulate(world, seed))


def _truth(world: World) -> dict[Target, float]:
    large = world._replace(n=1_000_000)
    outcomes = {t: f"y_{t}" for t in range(1, world.times + 1)} if world.outcome == "event" else {None: "y"}
    always, never = (_simulate(large, 0, start) for start in (1, world.times + 1))
    truth = {}
    for time, column in outcomes.items():
        a, b = always[column].mean(), never[column].mean()
        truth |= {Target("mean", "always", time=time): a, Target("mean", "never", time=time): b}
        truth[Target("difference", "always", "never", time=time)] = a - b
        if world.outcome != "continuous":
            truth[Target("ratio", "always", "never", time=time)] = a / b
    return truth


def _spec(world: World, settings: dict[str, str]) -> str:
    event = world.outcome == "event"
    lines = [
        "baseline w" + f", x{{1..{world.noise}}}" * bool(world.noise),
        "cluster site" * bool(world.clusters),
        "weight sampling" * world.sampled,
        f"each t in 1..{world.times} {{\nmeasure l\ndecide a",
        "censor c\n" * event + "competing d\n" * world.competing + "event y\n" * event + "}",
        f"outcome y: {world.outcome}" * (not event),
        "model a ~ " + ("1" if world.treats_clusters else "baseline + l + a[t-1]"),
        "model c ~ l" * event,
        f"model y ~ {world.terms}",
        "regime always: a = 1\nregime never: a = 0\nestimate always vs never",
        *(f"set {name} = {value}" for name, value in ({"truncate": 0.01} | settings).items()),
    ]
    return "\n".join(filter(None, lines))


def _scenario(name: str, world: World, **settings: str) -> Scenario:
    def truth() -> dict[Target, float]:
        found = _truth(world)
        return {row: found[row] for row in found if row.measure == "difference" or "targeting" not in settings}

    return Scenario(name, _spec(world, settings), partial(_draw, world), truth)


def _family(world: World) -> Scenario:
    """Starting at each visit, against never."""

    def truth() -> dict[Target, float]:
        *risks, never = (_simulate(world._replace(n=1_000_000), 0, k + 1)["y"].mean() for k in range(world.times + 1))
        means = {Target("mean", f"start({k})"): risk for k, risk in enumerate(risks, 1)}
        return means | {Target("difference", mean.regime, "never"): risk - never for mean, risk in means.items()}

    spec = _spec(world, {}).replace("always: a = 1", f"start(k in 1..{world.times}): a = t >= k")
    return Scenario("family", spec.replace("always", "start"), partial(_draw, world), truth)


def _square(lab: np.ndarray, dose: np.ndarray) -> np.ndarray:
    return 0.5 * (lab**2 - 1)


_CONTINUOUS = World(outcome="continuous", confounding=1.5)
WORLDS = {
    "good-overlap": World(confounding=0.4),
    "small": World(200, confounding=0.6),
    "poor-overlap": World(confounding=1.5),
    "very-poor-overlap": World(confounding=2.5),
    "rare-outcome": World(intercept=-3.2),
    "long": World(2000, 10, 0.6),
    "continuous": _CONTINUOUS,
    "unequal-variance": _CONTINUOUS._replace(spread=(0.5, 0)),
    "unequal-arms": _CONTINUOUS._replace(spread=(0, 1)),
    "skewed": _CONTINUOUS._replace(n=500, confounding=1, skewed=True),
    "clusters-50": World(confounding=1.5, clusters=50),
    "clusters-8": World(clusters=8),
    "clusters-12-uneven": World(outcome="continuous", clusters=12, uneven=True),
    "clusters-10-treated": World(times=1, clusters=10, uneven=True, treats_clusters=True),
    "sampling-weights": World(sampled=True),
    "risk-curve": World(1000, 6, 0.8, -2.6, "event"),
    "competing": World(1000, 4, 1.2, -2.2, "event", competing=True),
    "wrong-outcome-model": World(omitted=_square),
    "wrong-continuous-model": World(outcome="continuous", omitted=_square),
    "wrong-interaction": World(omitted=lambda lab, dose: -1.2 * lab * dose),
    "many-terms": World(300, 2, 0.6, noise=15),
    "wrong-threshold": World(600, 2, 1.0, omitted=lambda lab, dose: 2.0 * (lab < -1)),
    "wrong-exponential": World(3000, 2, 1.0, outcome="continuous", omitted=lambda lab, dose: 0.4 * np.exp(lab)),
    "wrong-no-confounder": World(800, 2, 0.9, terms="sum(a[..t])"),
    "wrong-hazard": World(1500, 3, 0.9, -3, "event", omitted=lambda lab, dose: np.abs(lab)),
    "wrong-clustered-weighted": World(1200, 2, 0.7, omitted=_square, clusters=30, sampled=True),
    "tiny": World(100, 2, 0.5, 0),
    "common-outcome": World(4000, 2, 1.8, 2.2),
    "heavy-dropout": World(1000, 3, 0.3, -2.5, "event", dropout=(-1.2, 1.0)),
}
SCENARIOS = [
    *(_scenario(name, world) for name, world in WORLDS.items()),
    _scenario("untruncated", World(700, 2, 1.8, outcome="continuous"), truncate="0"),
    _scenario("followers-only", World(1500, 2, 1.4, -1.5), fit_on="followers"),
    _family(World(2000)),
    _scenario("sdr-poor-overlap", WORLDS["poor-overlap"], methods="sdr"),
    *(_scenario(f"ipw-{name}", WORLDS[name], methods="ipw") for name in ("small", "rare-outcome", "long")),
    _scenario("covariate", World(500, 1, 2), targeting="covariate"),
    _scenario("covariate-continuous", World(500, 1, 2, outcome="continuous", spread=(0.4, 0)), targeting="covariate"),
]

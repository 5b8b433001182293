"""Studies like those of registers and claims: a rare event, many covariates, and few people followed to the end.

Each compares a regime with never treating, at its last time, with the default models and settings.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit, logit

from scenarios import Scenario, Target

PERIOD = 30  # days
RULES = {
    "always": "1",
    "dynamic": "a[t-1] or lab > 0.5",
    "grace": "if a[t-1] or t >= 3 then 1 else natural",
}


class Study(NamedTuple):
    n: int
    times: int
    hazard: float  # the event's log odds in a period, for an average untreated person
    start: float = -4.0  # the log odds of starting treatment in a period
    stay: float = 3.7  # and of staying on it
    codes: int = 0  # yes/no baseline covariates, 2% to 30% common; every third confounds
    pull: float = 0.6  # how strongly sickness leads to treatment
    sick_stop: bool = False  # sickness makes the untreated start, and the treated stop
    staggered: bool = False  # people enter evenly, so about 5% can be followed to the end
    memory: float = 0.0  # of admissions 2 to 6 periods ago, on treatment and on the event
    drift: bool = False  # prescribing reverses halfway through
    curve: float = 0.0  # a square in the hazard, which the default model lacks
    rule: str = "always"
    competing: float | None = None  # a competing event's log odds
    continuous: bool = False  # a skewed score at the end, in place of the event
    clusters: int = 0  # each with a risk of its own
    dated: bool = False


def _walk(study: Study, n: int, seed: int, rule: str | None = None) -> Iterator[dict[str, np.ndarray]]:
    """The baseline columns, then each period's. Under a rule, the events are replaced by their probabilities."""
    rng = np.random.default_rng(seed)
    age, sex, frailty = rng.normal(size=n), rng.random(n) < 0.5, rng.normal(size=n)
    baseline, burden, local = {"age": age, "sex": sex}, np.zeros(n), 0
    for j, share in enumerate(np.geomspace(0.02, 0.3, study.codes), 1):
        baseline[f"x{j}"] = code = rng.random(n) < expit(logit(share) + 0.6 * frailty)
        burden += 0.35 * (code - share) * (j % 3 == 0)
    if study.clusters:
        baseline["site"] = site = np.arange(n) if rule else rng.integers(study.clusters, size=n)
        local = 0.5 * rng.normal(size=site.max() + 1)[site]
    yield baseline

    def happens(log_odds: np.ndarray) -> np.ndarray:
        drawn = rng.random(n)
        return expit(log_odds) if rule else drawn < expit(log_odds)

    lab, a, admissions = rng.normal(size=n) + 0.3 * age, np.zeros(n, bool), [np.zeros(n, bool)]
    for t in range(1, study.times + 1):
        if t > 1:
            lab = 0.9 * lab + 0.03 * age - 0.05 * a + 0.436 * rng.normal(size=n)
        admitted = rng.random(n) < expit(-2.5 + 0.6 * lab + admissions[-1])
        remembered = study.memory * sum(admissions[-6:-1], np.zeros(n))
        admissions = [*admissions[-6:], admitted]
        sick = study.pull * (lab + admitted) * (-1 if study.drift and t > study.times / 2 else 1)
        habit = np.where(a, study.stay - 2 * sick * study.sick_stop, study.start) if t > 1 else 0
        natural = rng.random(n) < expit(habit + sick + 0.2 * age + burden + remembered)
        ruled = {"never": False, "always": True, "dynamic": a | (lab > 0.5), "grace": a | natural | (t >= 3)}
        a = np.broadcast_to(ruled[rule], n) if rule else natural
        leaving = 0.01 + study.staggered / (study.times + 3 - t)
        period = {"lab": lab, "admitted": admitted, "a": a, "lost": rng.random(n) < expit(logit(leaving) + 0.2 * lab)}
        risk = 0.6 * lab + study.curve * lab**2 + 0.7 * admitted + 0.4 * age + 0.2 * sex + burden + remembered
        if study.competing is not None:
            period["died"] = happens(study.competing + 0.5 * lab + 0.6 * age)
        if study.continuous:
            period["y"] = risk - 0.3 * a + (0 if rule else rng.gamma(2, size=n) - 2)
        else:
            period["y"] = happens(study.hazard + risk + local - 0.3 * a)
        yield period


def _draw(study: Study, seed: int) -> pl.DataFrame | dict[str, pl.DataFrame]:
    columns, *periods = _walk(study, study.n, seed)
    gone = np.zeros(study.n, bool)
    for period in periods:
        for name in ("lost", "died", "y")[: 3 - study.continuous]:
            if name in period:
                period[name] &= ~gone
                gone |= period[name]
    if study.dated:
        return _as_records(columns, periods, seed)
    columns |= {f"{name}_{t}": values for t, period in enumerate(periods, 1) for name, values in period.items()}
    return pl.DataFrame(columns | {"score": periods[-1]["y"]}).cast({pl.Boolean: pl.Int8})


def _as_records(baseline: dict[str, np.ndarray], periods: list[dict], seed: int) -> dict[str, pl.DataFrame]:
    """A visit comes before its period's prescription. People are lost as a period opens, and fail on any day of it."""
    rng, ids = np.random.default_rng(seed), np.arange(len(baseline["age"]))
    end, failed = np.full(len(ids), PERIOD * len(periods)), np.zeros(len(ids), bool)
    visits, prescriptions, gone = [], [], np.zeros(len(ids), bool)
    for t, period in enumerate(periods):
        rows = pl.DataFrame({"id": ids, **period}).filter(~gone).with_columns(date=PERIOD * t)
        visits.append(rows.select("id", pl.col("date") - PERIOD, "lab", pl.col("admitted").cast(pl.Int8)))
        prescriptions.append(rows.filter("a").select("id", "date", days=PERIOD))
        end[period["lost"]] = PERIOD * t
        end[period["y"]] = PERIOD * t + rng.integers(1, PERIOD, period["y"].sum())
        failed, gone = failed | period["y"], gone | period["y"] | period["lost"]
    people = pl.DataFrame({"id": ids, **baseline, "end": end, "failed": failed}).cast({pl.Boolean: pl.Int8})
    return {"table": people, "visits": pl.concat(visits), "rx": pl.concat(prescriptions)}


def _mean(study: Study, rule: str, seed: int) -> float:
    walk, free, risk = _walk(study, 100_000, seed, rule), 1, 0
    next(walk)
    for period in walk:
        free = free * (1 - period.get("died", 0))
        risk, free = risk + free * period["y"], free * (1 - period["y"])
    return float(np.mean(period["y"] if study.continuous else risk))


def _truth(study: Study) -> dict[Target, float]:
    a, b = (np.mean([_mean(study, rule, 10**6 + s) for s in range(10)]) for rule in (study.rule, "never"))
    time = None if study.continuous else study.times
    truth = {Target("mean", study.rule, time=time): a, Target("mean", "never", time=time): b}
    truth[Target("difference", study.rule, "never", time=time)] = a - b
    return truth if study.continuous else truth | {Target("ratio", study.rule, "never", time=time): a / b}


def _spec(study: Study) -> str:
    block = ["measure lab, admitted", "decide a", "censor lost"]
    block += ["competing died"] * (study.competing is not None) + ["event y"] * (not study.continuous)
    lines = [
        "baseline age, sex" + f", x{{1..{study.codes}}}" * bool(study.codes),
        "cluster site" * bool(study.clusters),
    ]
    if study.dated:
        lines += [
            "data by id",
            "table visits by id dated date same_day after",
            "table rx by id dated date lasting days",
        ]
        lines += [f"clock every {PERIOD} days from 0"]
        block = ["measure lab = last(visits.lab)", "measure admitted = last(visits.admitted)"]
        block += ["decide a = covered(rx.date)", "censor lost on end when not failed", "event y on end when failed"]
    lines += [f"each t in 1..{study.times} {{", *block, "}", "outcome score: continuous" * study.continuous]
    lines += [f"regime {study.rule}: a = ({RULES[study.rule]})", "regime never: a = 0"]
    lines += [f"estimate {study.rule} vs never" + f" at {study.times}" * (not study.continuous)]
    return "\n".join(filter(None, lines))


STUDIES = {
    "rare-24": Study(2_000, 24, -6.8),
    "rare-36": Study(5_000, 36, -7.8, start=-4.4, stay=4.2),
    "rare-60": Study(2_000, 60, -7.5, start=-5.0, stay=4.8),
    "rare-24-large": Study(20_000, 24, -8.0),
    "staggered-24": Study(5_000, 24, -6.6, start=-3.4, stay=3.0, staggered=True),
    "sick-stop-24": Study(3_000, 24, -6.6, start=-4.2, stay=4.2, sick_stop=True),
    "codes-30": Study(2_000, 12, -6.3, codes=30),
    "codes-100": Study(2_000, 6, -6.2, codes=100),
    "codes-100-point": Study(1_500, 1, -4.4, codes=100),
    "memory-12": Study(4_000, 12, -5.0, start=-3.4, stay=2.4, memory=0.8),
    "drift-12": Study(4_000, 12, -5.0, start=-3.0, stay=3.0, drift=True, curve=0.25),
    "short-curved": Study(1_000, 3, -3.0, start=-1.0, stay=1.0, pull=1.0, curve=0.3),
    "dynamic": Study(3_000, 10, -5.8, start=-2.6, stay=3.2, codes=20, pull=0.9, rule="dynamic"),
    "grace": Study(2_000, 10, -5.8, start=-2.8, stay=3.2, codes=30, rule="grace"),
    "competing": Study(2_500, 12, -6.0, codes=40, competing=-4.2),
    "continuous": Study(1_000, 8, 0, start=-3.0, stay=2.8, codes=60, continuous=True),
    "clusters": Study(2_500, 10, -6.0, codes=40, clusters=30),
    "dated": Study(2_500, 12, -6.0, start=-3.6, stay=3.4, codes=30, dated=True),
}
SCENARIOS = [
    Scenario(f"hard-{name}", _spec(study), partial(_draw, study), partial(_truth, study))
    for name, study in STUDIES.items()
]

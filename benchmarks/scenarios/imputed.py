"""A confounder is missing at random: more often with a high baseline value, without treatment, and with the outcome."""

from functools import partial

import numpy as np
import polars as pl
from scipy.special import expit

from scenarios import Scenario, Target

POINT = """baseline w, x else imputed
decide a
outcome y
regime always: a = 1
regime never: a = 0
estimate always vs never
"""
_CONFOUNDERS = {
    "number": lambda z: (z, z),
    "skewed": lambda z: (np.exp(0.7 * z), np.exp(0.7 * z) - 1.3),
    "binary": lambda z: (1.0 * (z > 0.3), 1.8 * (z > 0.3) - 0.7),
    "category": lambda z: (np.array([*"bca"])[level := np.digitize(z, [-0.5, 0.6])], np.array([-1, 1.2, 0])[level]),
}


def _point(kind: str, seed: int, n: int = 2000, a: int | None = None, sampled: bool = False) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    w = rng.normal(size=n)
    x, effect = _CONFOUNDERS[kind](0.4 * w + rng.normal(0, 0.9, n))
    treated = rng.logistic(size=n) < 0.7 * effect + 0.3 * w if a is None else np.full(n, a)
    risk = expit(-1.2 + 0.8 * effect + 0.3 * w - 0.3 * treated)
    y = rng.random(n) < risk
    gap = rng.logistic(size=n) < -0.55 + 0.6 * w - 0.6 * treated + 0.7 * y
    table = pl.DataFrame({"w": w, "x": x, "a": 1 * treated, "y": 1 * y, "risk": risk})
    table = table.with_columns(x=pl.when(~pl.Series(gap)).then("x"))
    if sampled:  # by the outcome and the treatment
        chance = expit(-0.7 + 1.5 * y + 0.5 * treated)
        table = table.with_columns(sampling=1 / chance).filter(rng.random(n) < chance)
    return table


def _point_truth(kind: str) -> dict[Target, float]:
    always, never = (_point(kind, 0, 2_000_000, a)["risk"].mean() for a in (1, 0))
    return {
        Target("mean", "always"): always,
        Target("mean", "never"): never,
        Target("difference", "always", "never"): always - never,
        Target("ratio", "always", "never"): always / never,
    }


PERIODS = 12
MODELS = f"""model a pooled ~ w + x + l + a[t-1] + I(t == 1)
model c pooled ~ l
model y ~ w + x + l + a
regime always: a = 1
regime never: a = 0
estimate always vs never at 6, {PERIODS}
set imputations = 5
"""
EVENT = f"""data long by id, t
baseline w, x else imputed
each t in 1..{PERIODS} {{
    measure l else imputed
    decide a
    censor c
    event y
}}
{MODELS}"""
DATED = f"""data by id
table labs by id dated day same_day before
table rx by id dated day lasting 30 days
clock every 30 days from 0
baseline w, x else imputed
each t in 1..{PERIODS} {{
    measure l = last(labs.l within 29 days) else imputed
    decide a = covered(rx.day)
    censor c on left
    event y on stroke
}}
{MODELS}"""


def _periods(seed: int, n: int = 2000, a: int | None = None) -> pl.DataFrame:
    """Everyone at every time. `risk` is what treatment throughout, or never, would give."""
    rng = np.random.default_rng(seed)
    w = rng.normal(size=n)
    x, lab, treated, free, rows = 0.4 * w + rng.normal(0, 0.9, n), rng.normal(size=n), np.zeros(n), np.ones(n), []
    for t in range(1, PERIODS + 1):
        lab = 0.6 * lab + 0.2 * w - 0.2 * treated + rng.normal(0, 0.8, n)
        odds = (t > 1) * (6 * treated - 3) + 0.5 * lab + 0.4 * x
        treated = 1 * (rng.logistic(size=n) < odds) if a is None else np.full(n, a)
        hazard = expit(-3.6 + 0.5 * lab + 0.5 * x + 0.2 * w - 0.3 * treated)
        free = free * (1 - hazard)
        row = {"id": np.arange(n), "t": t, "risk": 1 - free}
        if a is None:
            lost, event = rng.logistic(size=n) < -4.5 + 0.2 * lab, rng.random(n) < hazard
            gap = rng.logistic(size=n) < -0.4 + 0.5 * w - 0.5 * treated
            row |= {
                "w": w,
                "x": x,
                "l": np.where(gap, np.nan, lab),
                "a": treated,
                "c": 1 * lost,
                "y": 1 * (event & ~lost),
            }
        rows.append(pl.DataFrame(row))
    if a is not None:
        return pl.concat(rows)
    gap = np.tile(rng.logistic(size=n) < -0.35 + 0.6 * w - 0.6 * rows[0]["a"].to_numpy(), PERIODS)
    table = pl.concat(rows).with_columns(x=pl.when(~pl.Series(gap)).then("x")).fill_nan(None)
    return table.filter((pl.col("c") + pl.col("y")).cum_sum().shift(fill_value=0).over("id") == 0)


def _dated(seed: int) -> dict[str, pl.DataFrame]:
    """Tests and prescriptions fall on the day on which a period opens, as does a loss; a stroke falls within it."""
    table = _periods(seed).with_columns(day=30 * (pl.col("t") - 1))
    left = pl.col("day").filter(c=1).first().clip(1)
    ends = {"left": left, "stroke": pl.col("day").filter(y=1).first() + 15}
    people = table.group_by("id").agg(pl.col("w", "x").first(), **ends)
    return {"table": people, "labs": table.select("id", "day", "l").drop_nulls(), "rx": table.filter(a=1)["id", "day"]}


def _event_truth() -> dict[Target, float]:
    risks = [dict(_periods(0, 400_000, a).group_by("t").agg(pl.mean("risk")).rows()) for a in (1, 0)]
    truth = {}
    for t in (6, PERIODS):
        always, never = (own[t] for own in risks)
        truth |= {Target("mean", "always", time=t): always, Target("mean", "never", time=t): never}
        truth[Target("difference", "always", "never", time=t)] = always - never
        truth[Target("ratio", "always", "never", time=t)] = always / never
    return truth


SCENARIOS = [
    *(Scenario(f"imputed: {kind}", POINT, partial(_point, kind), partial(_point_truth, kind)) for kind in _CONFOUNDERS),
    Scenario(
        "imputed: sampling weights",
        "weight sampling\n" + POINT,
        partial(_point, "number", n=4000, sampled=True),
        partial(_point_truth, "number"),
    ),
    Scenario("imputed: 12 periods", EVENT, _periods, _event_truth),
    Scenario("imputed: dated records", DATED, _dated, _event_truth),
]

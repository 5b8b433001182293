"""Simulate the claims tables of trial.ltm: python simulate.py FOLDER. Without a folder, print the true risks.

High cholesterol prompts a statin and raises the hazard of stroke. The statin lowers both.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

WEEKS, SUPPLY = 104, 12  # of follow-up, and in one prescription
FIRST_DAY = np.datetime64("2016-01-01")


def expit(x):
    return 1 / (1 + np.exp(-x))


def simulate(n, seed, strategy=None):
    """With a strategy (1 or 0), everyone follows it and nobody leaves. Gives the tables, and who had a stroke."""
    rng = np.random.default_rng(seed)
    zero = FIRST_DAY + rng.integers(0, 3 * 365, n)
    age, male = rng.uniform(40, 80, n), rng.random(n) < 0.5
    usual, hypertension = rng.normal(3.6, 0.8, n), rng.random(n) < 0.4
    labs, dx, rx = [], [], []

    def record(table, who, days, **columns):
        columns = {name: value[who] if np.ndim(value) else value for name, value in columns.items()}
        table.append(pl.DataFrame({"id": np.flatnonzero(who) + 1, "date": (zero + days)[who], **columns}))

    def some(chance):
        return rng.random(n) < chance

    def earlier():
        return -rng.integers(30, 360, n)

    record(dx, np.ones(n, bool), 0, code=np.where(some(0.9), "E119", "E109"))
    record(dx, hypertension, earlier(), code="I10")
    record(dx, some(0.03), earlier(), code="I639")
    record(rx, some(0.08), earlier(), drug="statin", days_supply=7 * SUPPLY)
    record(rx, some(0.3), 0, drug="metformin", days_supply=30)

    alive, insured, stroke = np.ones(n, bool), np.ones(n, bool), np.zeros(n, bool)
    supply, measured = np.zeros(n, int), np.zeros(n)  # weeks of tablets left; the latest test
    died, left = np.full(n, np.datetime64("NaT", "D")), np.full(n, np.datetime64("2021-12-31"))
    for week in range(WEEKS):
        followed, day = alive & insured & ~stroke, 7 * week
        usual = usual + rng.normal(0, 0.04, n)
        visit = followed & some(1 if week == 0 else 1 / 26)
        measured = np.where(visit, (usual - 1.2 * (supply > 0) + rng.normal(0, 0.2, n)).round(1), measured)
        record(labs, visit, day, test="LDL", value=measured)

        starts = (
            visit
            & (supply == 0)
            & some(expit((-0.3 if week == 0 else -2) + 0.9 * (measured - 3.6) + 0.4 * hypertension))
        )
        refills = (supply == 1) & some(0.95)
        supply = np.maximum(supply - 1, 0)
        fills = followed & (starts | refills if strategy is None else (supply == 0) * bool(strategy))
        supply[fills] = SUPPLY
        record(rx, fills, day, drug="statin", days_supply=7 * SUPPLY)

        ldl, frailty = usual - 1.2 * (supply > 0), 0.03 * (age - 60) + 0.2 * male
        when = day + rng.integers(0, 7, n)
        strikes = followed & some(0.0014 * np.exp(0.5 * (ldl - 3.6) + 0.5 * hypertension + frailty))
        record(dx, strikes, when, code="I639")
        dies = followed & ~strikes & some(0.0004 * np.exp(2 * frailty))
        leaves = followed & ~strikes & ~dies & some(0.002 * np.exp(-frailty) * (strategy is None))
        died[dies], left[dies | leaves] = (zero + when)[dies], (zero + when)[dies | leaves]
        stroke, alive, insured = stroke | strikes, alive & ~dies, insured & ~leaves

    people = {
        "id": np.arange(n) + 1,
        "sex": np.where(male, "M", "F"),
        "born": zero - (age * 365.25).astype(int),
        "joined": zero - rng.integers(200, 3000, n),
        "left": left,
        "died": died,
    }
    dated = {
        name: pl.concat(parts).sort("id", "date", maintain_order=True)
        for name, parts in [("labs", labs), ("dx", dx), ("rx", rx)]
    }
    return {"people": pl.DataFrame(people), **dated}, stroke


if __name__ == "__main__":
    if len(sys.argv) > 1:
        for name, table in simulate(4_000, seed=1)[0].items():
            table.write_csv(Path(sys.argv[1]) / f"{name}.csv")
    else:
        for name, strategy in [("statin", 1), ("none", 0)]:
            print(name, f"{simulate(400_000, 2, strategy)[1].mean():.3f}")

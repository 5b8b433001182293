"""Make the simulated tables in this folder. Run it as `python examples/simulate.py [FOLDER]`."""

import sys
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit


def cohort(people: int = 2_000) -> pl.DataFrame:
    """Long. A low CD4 count brings treatment and death, and treatment raises the next count."""
    rng = np.random.default_rng(1)
    age, sex = rng.integers(16, 70, people), rng.choice(["female", "male"], people)
    region, clinic = rng.choice(["east", "north", "south"], people), rng.integers(1, 81, people)
    cd4, art, side_effect = rng.normal(420, 120, people), np.zeros(people), np.zeros(people)
    followed, visits = np.ones(people, bool), []
    for visit in range(1, 7):
        cd4 = np.round(np.maximum(20, 60 + 0.8 * cd4 + 55 * art + rng.normal(0, 55, people)))
        viral_load = np.round(5 - cd4 / 400 - 0.6 * art + rng.normal(0, 0.5, people), 1)
        low = (400 - cd4) / 100
        start = -0.2 if visit == 1 else -2.2 + 4.4 * art
        art = rng.binomial(1, expit(start + 0.5 * low + 0.2 * (viral_load - 4) - 0.6 * side_effect))
        side_effect = rng.binomial(1, 0.08 + 0.15 * art)
        dropout = rng.binomial(1, expit(-3.4 + 0.2 * low + 0.5 * side_effect))
        death = rng.binomial(1, expit(-2.9 + 0.6 * low + 0.02 * (age - 40) - 0.5 * art))
        baseline = {
            "id": np.arange(1, people + 1),
            "visit": visit,
            "age": age,
            "sex": sex,
            "region": region,
            "clinic": clinic,
        }
        now = {
            "cd4": cd4.astype(int),
            "viral_load": viral_load,
            "art": art,
            "side_effect": side_effect,
            "dropout": dropout,
        }
        rows = pl.DataFrame(baseline | now | {"death": death}).filter(followed)
        visits.append(rows.with_columns(death=pl.when(pl.col("dropout") == 0).then("death")))
        followed &= (dropout == 0) & (death == 0)
    return pl.concat(visits).sort("id", "visit")


def pain(people: int = 800) -> pl.DataFrame:
    """Wide, with gaps. Pain brings the drug, and each dose adds to the final score."""
    rng = np.random.default_rng(2)

    def with_gaps(values: np.ndarray, share: float) -> pl.Series:
        return pl.Series(np.where(rng.random(people) < share, np.nan, values.round(1)), nan_to_null=True)

    age, bmi = rng.integers(30, 80, people), rng.normal(27, 4, people)
    columns = {"id": np.arange(1, people + 1), "age": age, "bmi": with_gaps(bmi, 0.1)}
    columns["sampling_weight"] = np.where(age >= 65, 1, 2)
    level, drug, doses = rng.normal(5, 1.5, people), np.zeros(people), np.zeros(people)
    for week in (1, 2, 3):
        level = np.clip(2 + 0.6 * level - 0.8 * drug + rng.normal(0, 1, people), 0, 10)
        drug = rng.binomial(1, expit(0.5 * (level - 5) + 1.5 * drug - 0.6 * (week > 1)))
        doses += drug
        sleep = 7.5 - 0.25 * level + 0.4 * drug + rng.normal(0, 0.7, people)
        columns[f"pain_{week}"], columns[f"drug_{week}"] = level.round(1), drug
        columns[f"mood_{week}"], columns[f"sleep_{week}"] = with_gaps(rng.normal(8 - level / 2), 0.15), sleep.round(1)
    score = np.clip(75 - 4 * level + 2 * doses - 0.1 * age + rng.normal(0, 8, people), 0, 100)
    return pl.DataFrame(columns | {"score": with_gaps(score, 0.08)})


def registry(people: int = 2_000) -> pl.DataFrame:
    """Long. Nobody stops a statin, two causes of death compete, and the rows of the lost just stop."""
    rng = np.random.default_rng(3)
    age, ldl = rng.integers(50, 85, people), rng.normal(3.8, 0.8, people)
    statin, followed, visits = np.zeros(people, bool), np.ones(people, bool), []
    for month in (0, 12, 24, 36):
        ldl = np.round(0.8 + 0.8 * ldl - 0.6 * statin + rng.normal(0, 0.4, people), 1)
        statin = statin | (rng.random(people) < expit(-1.3 + 0.7 * (ldl - 3.8)))
        other = rng.random(people) < expit(-3.3 + 0.05 * (age - 65))
        heart = rng.random(people) < expit(-2.9 + 0.6 * (ldl - 3.8) + 0.04 * (age - 65) - 0.3 * statin)
        status = np.select([other, heart], ["other death", "heart death"], "alive")
        columns = {"id": np.arange(1, people + 1), "month": month, "age": age, "ldl": ldl}
        columns |= {"drug": np.where(statin, "statin", "none"), "status": status}
        visits.append(pl.DataFrame(columns).filter(followed))
        followed &= ~other & ~heart & (rng.random(people) > 0.06)
    return pl.concat(visits).sort("id", "month")


def pressure(people: int = 1_500) -> pl.DataFrame:
    """Wide. High blood pressure brings a larger dose and more counselling, and both lower it."""
    rng = np.random.default_rng(4)
    age = rng.integers(40, 80, people)
    columns = {"id": np.arange(1, people + 1), "age": age}
    level, dose = rng.normal(150, 12, people), np.full(people, 30)
    for month in (1, 2, 3):
        dose = np.round(15 + 0.5 * dose + 0.2 * (level - 150) + rng.normal(0, 5, people), 1)
        appeal = np.outer([0, 1, 2], (level - 150) / 40 + (dose - 30) / 50) + rng.gumbel(size=(3, people))
        counselling = appeal.argmax(axis=0)
        columns[f"pressure_{month}"], columns[f"dose_{month}"] = level.round(), dose
        columns[f"counselling_{month}"] = np.array(["none", "phone", "visit"])[counselling]
        level = 58 + 0.6 * level + 0.1 * age - 0.25 * dose - 1.5 * counselling + rng.normal(0, 6, people)
    return pl.DataFrame(columns | {"final_pressure": level.round()})


def histories(slopes: dict[str, float]) -> pl.DataFrame:
    """Every history of `L`, with counts in the proportions that logit P(A = 1) = -1 + Σ slope × L gives.

    `Y` is `A` plus the last `L`, so the effect of `A` is 1.
    """
    rows = []
    for history in product((0, 1), repeat=len(slopes)):
        treated = round(1_000_000 * expit(-1 + np.dot(list(slopes.values()), history)))
        for a, n in ((0, 1_000_000 - treated), (1, treated)):
            rows.append(dict(zip(slopes, history, strict=True)) | {"A": a, "Y": a + history[-1], "n": n})
    return pl.DataFrame(rows)


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    cohort().write_csv(folder / "cohort.csv")
    pain().write_csv(folder / "pain.csv")
    registry().write_csv(folder / "registry.csv")
    pressure().write_csv(folder / "pressure.csv")
    histories({"L0": 0.4, "L1": 0.7, "L2": 0.8}).write_csv(folder / "three-visits.csv")
    histories({"L1": 1, "L2": 2}).write_csv(folder / "two-visits.csv")

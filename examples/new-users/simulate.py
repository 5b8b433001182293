"""Simulate the tables of study.ltm and omop.ltm: python simulate.py FOLDER. Without a folder, print the true risks.

People start an SGLT2 inhibitor or a DPP-4 inhibitor, refill early, switch, stop, and lose their insurance.
Kidney disease steers them from the first drug and raises the hazard of heart failure; that drug lowers both hazards.
It also causes genital infections, and has no effect on cataract or death.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

NONE, SGLT2, DPP4 = range(3)
ATC = np.array([["", ""], ["A10BK01", "A10BK03"], ["A10BH01", "A10BH05"]])
OUTCOMES = {"hhf": "I509", "infection": "B373", "cataract": "H259"}
NEVER = 10_000
# Each strategy's first drug, and whether it is kept up.
STRATEGIES = {"start_sglt2": (SGLT2, False), "start_dpp4": (DPP4, False)}
STRATEGIES |= {"sglt2_alone": (SGLT2, True), "dpp4_alone": (DPP4, True)}


def expit(x):
    return 1 / (1 + np.exp(-x))


def follow(rng, people, drug, days, is_kept_up=False):
    """Day by day from the first fill. Gives the later fills, and the day on which each thing first happens."""
    n, older, male = len(drug), (people["age"] - 65) / 10, people["male"]
    day_of = {name: np.full(n, NEVER) for name in (*OUTCOMES, "kidney", "death")}
    day_of["kidney"][people["kidney"]] = -1
    endures = {name: rng.exponential(365, n) for name in day_of}  # the hazards below are for a year
    frailty, fills = np.exp(0.3 * older + 0.2 * male + 0.8 * people["heart"]), []
    steady = {"death": 0.025 * np.exp(0.6 * older), "cataract": 0.07 * np.exp(0.5 * older)}
    drug, upcoming, tablets, early = drug.copy(), drug.copy(), people["supply"].copy(), rng.integers(0, 21, n)
    for day in range(days):
        alive, kidney = day_of["death"] >= day, day_of["kidney"] < day
        # With `early` tablets left, a person refills, or else settles on switching or stopping once they run out.
        due = np.flatnonzero(alive & (tablets == early) & (upcoming == drug) & (drug != NONE))
        monthly = np.where(kidney[due] & (drug[due] == SGLT2), 0.07, 0.03) * (not is_kept_up)
        leaves = rng.random(len(due)) < monthly * people["supply"][due] / 30
        upcoming[due[leaves]] = np.where(rng.random(leaves.sum()) < 0.4, SGLT2 + DPP4 - drug[due[leaves]], NONE)
        changing = np.flatnonzero(alive & (tablets == 0) & (upcoming != drug))
        drug[changing] = upcoming[changing]
        filling = np.concatenate([due[~leaves], changing[drug[changing] != NONE]])
        tablets[filling] += people["supply"][filling]
        early[filling] = rng.integers(0, 21, len(filling))
        fills.append((filling, np.full(len(filling), day), drug[filling]))
        tablets -= tablets > 0

        taking = drug == SGLT2
        hazards = steady | {
            "kidney": np.where(taking, 0.12, 0.24),
            "hhf": np.where(taking, 0.04, 0.07) * np.where(kidney, 2.5, 1) * frailty,
            "infection": np.where(taking, 0.10, 0.04) * np.where(male, 0.6, 1.4),
        }
        for name, hazard in hazards.items() if day else ():
            endures[name] -= hazard
            struck = np.flatnonzero(endures[name] < 0)
            endures[name][struck] = np.inf
            struck = struck[alive[struck] & (day_of[name][struck] == NEVER)]
            day_of[name][struck] = day
    return [np.concatenate(column) for column in zip(*fills, strict=True)], day_of


def draw_people(rng, n):
    age = rng.integers(45 * 365, 85 * 365, n) / 365.25
    chances = {"male": 0.5, "kidney": expit((age - 80) / 15), "heart": 0.1, "operated": 0.06}
    people = {name: rng.random(n) < chance for name, chance in chances.items()}
    return people | {"age": age, "supply": np.where(rng.random(n) < 0.8, 30, 90)}


def true_risks(days=360, n=400_000):
    """By outcome and strategy, had nobody lost their insurance."""
    risks = {}
    for strategy, (drug, is_kept_up) in STRATEGIES.items():
        rng = np.random.default_rng(0)  # the same people, with the same luck
        day_of = follow(rng, draw_people(rng, n), np.full(n, drug), days, is_kept_up)[1]
        risks |= {(outcome, strategy): np.mean(day_of[outcome] < days) for outcome in OUTCOMES}
    return risks


def simulate(n, seed, days=360):
    """The four tables, and each person's time zero or the reason why they have none."""
    rng, ids = np.random.default_rng(seed), np.arange(n)
    people, zero = draw_people(rng, n), np.datetime64("2016-01-01") + rng.integers(0, 4 * 365, n)
    chance = expit(0.5 - 0.3 * (people["age"] - 65) / 10 - 1.2 * people["kidney"] + 0.5 * people["heart"])
    drug = np.where(rng.random(n) < chance, SGLT2, DPP4)
    (who, when, what), day_of = follow(rng, people, drug, days)

    kinds = {"new": 0.74, "returning": 0.06, "prevalent": 0.04, "lately insured": 0.05, "long gap": 0.03}
    kinds |= {"both drugs": 0.03, "neither drug": 0.05}
    kind = rng.choice(list(kinds), n, p=list(kinds.values()))
    # Earlier users filled once, soon after they joined: the returning over a year ago, and the prevalent since.
    is_earlier = np.isin(kind, ["returning", "prevalent"])
    earlier = -np.where(kind == "returning", rng.integers(400, 900, n), rng.integers(100, 360, n))
    joined = -np.where(kind == "lately insured", rng.integers(0, 360, n), rng.integers(400, 2000, n))
    joined = np.where(is_earlier, earlier - rng.integers(0, 300, n), joined)

    # Insurance may break off before the first fill, and after it. Claims are still paid in a gap of up to 30 days.
    has_gap = (kind == "long gap") | ((kind == "new") & (rng.random(n) < 0.15))
    rejoined = -rng.integers(10, 250, n)
    gap = np.where(kind == "long gap", rng.integers(31, 90, n), rng.integers(1, 31, n))
    breaks = rng.exponential(1500 * np.exp(0.02 * (people["age"] - 65)), n).astype(int)
    pause, comes_back = rng.integers(1, 31, n), rng.random(n) < 0.5
    last = np.minimum(np.where(comes_back, days + 200, breaks), day_of["death"])

    def rows(where, **columns):
        columns = {name: np.broadcast_to(values, len(where))[where] for name, values in columns.items()}
        dated = {name: zero[columns["id"]] + columns[name] for name in ("date", "start", "end") if name in columns}
        return pl.DataFrame(columns | dated)

    def diagnoses(where, day, code):
        return rows(where & (day >= joined) & (day <= last), id=ids, date=day, code=code)

    def fills(where, who, day, drug):
        return rows(where, id=who, date=day, atc=ATC[drug, who % 2], days_supply=people["supply"][who])

    def last_year():
        return -rng.integers(1, 360, n)

    everyone, is_user = np.ones(n, bool), kind != "neither drug"
    tables = {
        "enrol": [
            rows(has_gap, id=ids, start=joined, end=rejoined - gap - 1),
            rows(everyone, id=ids, start=np.where(has_gap, rejoined, joined), end=np.minimum(breaks, last)),
            rows(breaks + pause < last, id=ids, start=breaks + pause + 1, end=last),
        ],
        "rx": [
            fills(is_earlier, ids, earlier, DPP4),
            fills(is_user, ids, 0, drug),
            fills(kind == "both drugs", ids, 0, SGLT2 + DPP4 - drug),
            fills(is_user[who] & (when <= last[who]), who, when, what),
            rows(rng.random(n) < 0.7, id=ids, date=0, atc="A10BA02", days_supply=30),
        ],
        "dx": [
            diagnoses(everyone, np.where(people["kidney"], last_year(), day_of["kidney"]), "N183"),
            diagnoses(rng.random(n) < 0.1, last_year(), "N181"),
            diagnoses(people["heart"], last_year(), "I500"),
            diagnoses(people["operated"], last_year(), "H251"),
            *(diagnoses(everyone, day_of[outcome], code) for outcome, code in OUTCOMES.items()),
        ],
    }
    tables = {name: (table := pl.concat(parts)).sort(table.columns) for name, parts in tables.items()}
    tables["people"] = pl.DataFrame(
        {
            "id": ids,
            "sex": np.where(people["male"], "M", "F"),
            "born": zero - (people["age"] * 365.25).round().astype(int),
            "died": np.where(day_of["death"] == last, zero + last, np.datetime64("NaT", "D")),
        }
    )
    return tables, pl.DataFrame({"id": ids, "kind": kind, "zero": zero, "operated": people["operated"]})


def as_omop(tables):
    """The same in the Common Data Model. The concepts are invented, in the range that it keeps for local ones."""
    codes = sorted({*ATC[1:].ravel(), "A10BA02", "N181", "N183", "I500", "H251", *OUTCOMES.values()})
    classes = ["A10BK", "A10BH", "N18", "I50", "B37", "H25"]
    concepts = {code: 2_000_000_001 + number for number, code in enumerate([*classes, *codes])}
    pairs = [(concepts[above], concepts[code]) for above in concepts for code in concepts if code.startswith(above)]
    people, born, date = tables["people"], pl.col("born").dt, pl.col("date")
    return {
        "person": people.select(
            person_id="id",
            gender_concept_id=pl.col("sex").replace_strict({"M": 8507, "F": 8532}),
            year_of_birth=born.year(),
            month_of_birth=born.month(),
            day_of_birth=born.day(),
        ),
        "death": people.select(person_id="id", death_date="died").drop_nulls(),
        "observation_period": tables["enrol"].select(
            person_id="id", observation_period_start_date="start", observation_period_end_date="end"
        ),
        "drug_exposure": tables["rx"].select(
            person_id="id",
            drug_concept_id=pl.col("atc").replace_strict(concepts),
            drug_exposure_start_date=date,
            drug_exposure_end_date=date + pl.duration(days=pl.col("days_supply") - 1),
            days_supply=pl.when(pl.col("id") % 3 > 0).then("days_supply"),
        ),
        "condition_occurrence": tables["dx"].select(
            person_id="id", condition_concept_id=pl.col("code").replace_strict(concepts), condition_start_date=date
        ),
        "concept_ancestor": pl.DataFrame(pairs, ["ancestor_concept_id", "descendant_concept_id"], orient="row"),
    }


if __name__ == "__main__":
    if len(sys.argv) > 1:
        claims = simulate(6_000, seed=2)[0]
        for name, table in (claims | as_omop(claims)).items():
            table.write_parquet(Path(sys.argv[1], f"{name}.parquet"))
    else:
        for (outcome, strategy), risk in sorted(true_risks().items()):
            print(f"{outcome:<10}{strategy:<12}{risk:.4f}")

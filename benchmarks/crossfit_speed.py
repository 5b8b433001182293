"""Time cross-fitted TMLE in ltdsl, lmtp and cleverly, with the same learner, folds and history.

    python benchmarks/crossfit_speed.py glm|boosting [--people N] [--cleverly PYTHON]

It needs R with lmtp and lightgbm, and a Python with cleverly and lightgbm. Each time is that of the estimator's call
on a table in memory, for always against never treating. cleverly gets the cores as jobs, then as its learner's
threads, and the quicker counts. lmtp gives them to its learner.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import polars as pl
from cohort import simulate

import ltdsl
from ltdsl.util.threads import thread_count

PEERS = Path(__file__).parent / "peers"
VISITS = 5
SPEC = """
data wide by id
baseline age, sex, severity, comorbid, region_north, region_south, region_west
each t in 1..{visits} {{
    measure lab1, lab2, lab3, lab4
    decide  treat
    censor  dropout
}}
outcome y: binary
model treat   ~ history using {learner}
model dropout ~ history using {learner}
model y       ~ history using {learner}
regime always: treat = 1
regime never:  treat = 0
estimate always vs never
set folds = 5
set fit_on = followers    # as cleverly does; lmtp fits on everyone
"""
BOOSTING = "boosting(trees = 100, rate = 0.05, leaves = 8, leaf_size = 20, penalty = 2, patience = 0, cuts = best)"
LEARNERS = {"glm": "glm", "boosting": BOOSTING}


def wide_table(people):
    long = simulate(people, VISITS, 1, False).to_dummies("region").drop("region_east")
    repeated = ["lab1", "lab2", "lab3", "lab4", "treat", "dropout", "y"]
    wide = long.pivot("visit", index=[c for c in long.columns if c not in (*repeated, "visit")], values=repeated)
    return wide.rename({f"y_{VISITS}": "y"}).drop(pl.selectors.starts_with("y_")).sort("id")


def ours(table, learner):
    study = ltdsl.compile(SPEC.format(visits=VISITS, learner=LEARNERS[learner]))
    study.run(table.head(300), progress=False)  # the peers' imports are not timed either
    started = perf_counter()
    risks = study.run(table, progress=False).estimates["estimate"][:2]
    return perf_counter() - started, *risks


def peer(*command):
    """Its script prints the seconds and the two risks."""
    printed = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True).stdout
    return tuple(map(float, printed.split()[-3:]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("learner", choices=LEARNERS)
    parser.add_argument("--people", type=int, default=5_000)
    parser.add_argument("--cleverly", default=sys.executable, help="a Python that has cleverly")
    asked = parser.parse_args()
    table, cores = wide_table(asked.people), thread_count()
    os.environ["OMP_NUM_THREADS"] = str(cores)
    with TemporaryDirectory() as folder:
        table.write_csv(path := Path(folder) / "cohort.csv")
        given = path, VISITS, asked.learner
        ways = dict.fromkeys([(1, cores), (cores, 1)])  # jobs, and threads in each
        found = {
            "ltdsl": ours(table, asked.learner),
            "cleverly": min(peer(asked.cleverly, PEERS / "crossfit_cleverly.py", *given, *way) for way in ways),
            "lmtp": peer("Rscript", PEERS / "crossfit.R", *given, cores),
        }
    print(f"{asked.learner}, {asked.people:,} people, {cores} cores\n| | seconds | × ltdsl | always | never |")
    for name, (seconds, always, never) in found.items():
        print(f"| {name} | {seconds:.2f} | {seconds / found['ltdsl'][0]:.1f} | {always:.4f} | {never:.4f} |")


if __name__ == "__main__":
    main()

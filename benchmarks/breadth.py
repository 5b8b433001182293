"""Time ltdsl on other shapes of study and data, each as a ratio to the plain case.

python benchmarks/breadth.py [--people 100000] [--seed 2] [CASE...]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from cohort import simulate

import ltdsl

WORKLOADS = Path(__file__).parent / "workloads"
END, CURVE = ((WORKLOADS / f"{name}.ltm").read_text() for name in ("end", "curve"))
LABS = ["lab1", "lab2", "lab3", "lab4"]


def seconds(work, runs):
    work()
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def default_settings(spec):
    return spec[: spec.index("set past")]


def with_visits(spec, visits):
    return spec.replace("1..10", f"1..{visits}")


def widened(long):
    wide = long.pivot(
        "visit", index=["id", "age", "sex", "region", "severity", "comorbid"], values=[*LABS, "treat", "dropout", "y"]
    )
    return wide.rename({"y_10": "y"})


def cases(people, seed, folder):
    """Each case's name, and a function that prepares the work to time."""

    @cache
    def cohort(size=people, visits=10, survival=False):
        return simulate(size, visits, seed, survival)

    def python(spec, table):
        study = ltdsl.compile(spec)
        return lambda: study.run(table, progress=False).estimates

    def shell(suffix):
        data, spec = Path(folder, f"cohort.{suffix}"), Path(folder, "study.ltm")
        getattr(cohort(), f"write_{suffix}")(data)
        spec.write_text(END)
        command = [sys.executable, "-m", "ltdsl", "run", spec, "--data", data]
        return lambda: subprocess.run(command, check=True, capture_output=True)

    def shuffled():
        return cohort().with_columns(id=pl.format("patient-{}", "id")).sample(fraction=1, shuffle=True, seed=seed)

    def with_sites():
        site = pl.Series([f"site {number}" for number in np.random.default_rng(seed).integers(200, size=people + 1)])
        return cohort().with_columns(region=site.gather(cohort()["id"]))

    splines = "baseline + ns(lab1, 4) + ns(lab2, 4) + lab3 + ns(lab4, 4) + lab1[t-1] + treat[t-1]"
    curved = END.replace("treat   ~ history(1)", f"treat ~ {splines}").replace("~ history(1)", f"~ {splines} + treat")
    pooled = END.replace("treat   ~", "treat pooled ~ ns(t, 3) +").replace("dropout ~", "dropout pooled ~ ns(t, 3) +")
    family = "regime above(x in -1.9..1.9 step 0.2): treat = treat[t-1] or lab1 > x\nestimate above"
    return {
        "plain": lambda: python(END, cohort()),
        "default settings": lambda: python(default_settings(END), cohort()),
        "wide table": lambda: python(END.replace("long by id, visit", "wide by id"), widened(cohort())),
        "shuffled rows, text ids": lambda: python(END, shuffled()),
        "pandas table": lambda: python(END, cohort().to_pandas()),
        "Parquet, through the shell": lambda: shell("parquet"),
        "CSV, through the shell": lambda: shell("csv"),
        "three splines": lambda: python(curved, cohort()),
        "a category of 200 levels": lambda: python(END, with_sites()),
        "pooled denominators": lambda: python(pooled, cohort()),
        "20 dynamic regimes": lambda: python(END.replace("estimate always vs never", family), cohort()),
        "120 visits, a fifth of the people": lambda: python(with_visits(END, 120), cohort(people // 5, 120)),
        "risk curve at 24 visits, half the people": lambda: python(CURVE, cohort(people // 2, 24, True)),
        "that curve with default settings": lambda: python(default_settings(CURVE), cohort(people // 2, 24, True)),
        "ten times the people": lambda: python(END, cohort(10 * people)),
        "200 people, 3 visits": lambda: python(default_settings(with_visits(END, 3)), cohort(200, 3)),
        "200 people, 10 visits": lambda: python(default_settings(END), cohort(200)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="part of a case's name")
    parser.add_argument("--people", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    print("| case | seconds | against the plain case |\n|---|---|---|")
    plain = None
    with tempfile.TemporaryDirectory() as folder:
        for name, prepare in cases(arguments.people, arguments.seed, folder).items():
            if plain is None or not arguments.cases or any(part in name for part in arguments.cases):
                taken = seconds(prepare(), arguments.runs * (7 if name.startswith("200 people") else 1))
                plain = plain or taken
                print(f"| {name} | {taken:.3f} | {taken / plain:.2f} |", flush=True)


if __name__ == "__main__":
    main()

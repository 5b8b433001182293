"""Time a new-user study with many covariates from code lists, from its Parquet files to its estimates.

    python benchmarks/claims_speed.py [--people 100000] [--covariates 200] [--periods 24] [--updated 0] [--step run]

Each person has 50 diagnoses, of 3,000 codes, and about 12 prescriptions. Each covariate is a list of its own, read
over the year before time zero or, if it is among the `--updated`, before each period. Follow-up is two years.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import ltdsl

CODES, DIAGNOSES, FILLS = 3_000, 50, 24
SPEC = """
data "people.parquet" by id
table enrol = "enrol.parquet" by id dated start until end
table rx    = "rx.parquet"    by id dated date lasting days_supply same_day after
table dx    = "dx.parquet"    by id dated date same_day after
codes first  = "A10BK*"
codes second = "A10BH*"
clock every {days} days from first eligible(rx.date where rx.atc in (first, second))
baseline sex, age = years_since(born)
{baseline}
include "enrolled" when covered(enrol, gap = 30 days, throughout = 1 year)
include "new users" when not any(rx.atc in (first, second) within 1 year)
each t in 1..{periods} {{
    {updated}
    decide    drug = covered(rx.atc in first, gap = 14 days, stockpile = 90 days)
    censor    left on end_of(enrol, gap = 30 days)
    competing death on died
    event     admitted on admission
}}
model drug pooled ~ {terms} by drug[t-1]
model left pooled ~ {terms} + drug
model admitted    ~ {terms} + drug
regime always: drug = 1
regime never:  drug = 0
estimate always vs never
"""


def spec(covariates: int, updated: int, periods: int) -> str:
    lists = [f'codes list{k} = "C{k:03}*" except "C{k:03}9"' for k in range(covariates)]
    readings = [f"x{k} = any(dx.code in list{k} within 1 year)" for k in range(covariates)]
    return "\n".join(lists) + SPEC.format(
        baseline="\n".join(f"baseline {reading}" for reading in readings[updated:]),
        updated="\n    ".join(f"measure {reading}" for reading in readings[:updated]),
        terms=" + ".join(["baseline", *(f"x{k}" for k in range(updated))]),
        periods=periods,
        days=730 // periods,
    )


def write(folder: Path, n: int) -> None:
    rng = np.random.default_rng(1)
    zero, ids = rng.integers(17_000, 18_000, n), np.arange(n)

    def save(name: str, **columns: object) -> None:
        table = pl.DataFrame(columns).with_columns(pl.col("^(date|start|end|born|died|admission)$").cast(pl.Date))
        table.sample(fraction=1, shuffle=True, seed=1).write_parquet(folder / f"{name}.parquet")

    def after(mean: float) -> np.ndarray:
        return zero + 1 + rng.exponential(mean, n).astype(int)

    born = zero - rng.integers(15_000, 30_000, n)
    save("people", id=ids, sex=rng.integers(0, 2, n), born=born, died=after(40_000), admission=after(8_000))
    save("enrol", id=ids, start=zero - rng.integers(400, 2_000, n), end=after(6_000))
    who = np.repeat(ids, DIAGNOSES)
    codes = pl.Series([f"C{k:04}" for k in range(CODES)]).gather(rng.integers(0, CODES, len(who)))
    save("dx", id=who, date=zero[who] + rng.integers(-730, 730, len(who)), code=codes)
    days = zero[:, None] + np.cumsum(rng.integers(25, 38, (n, FILLS)) * (np.arange(FILLS) > 0), axis=1)
    who, fill = np.nonzero(np.arange(FILLS) < rng.geometric(1 / 16, n)[:, None])
    atc = pl.Series(["A10BK01", "A10BH01"]).gather(who % 2)
    save("rx", id=who, date=days[who, fill], atc=atc, days_supply=np.full(len(who), 30))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in {"people": 100_000, "covariates": 200, "periods": 24, "updated": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--step", choices=["run", "features"], default="run")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # In a process of its own, so that its memory does not count.
        writer = multiprocessing.get_context("spawn").Process(target=write, args=(Path(folder), asked.people))
        writer.start()
        writer.join()
        Path(folder, "study.ltm").write_text(spec(asked.covariates, asked.updated, asked.periods))
        start, used = time.perf_counter(), time.process_time()
        getattr(ltdsl.load(Path(folder, "study.ltm")), asked.step)()
        seconds, used = time.perf_counter() - start, time.process_time() - used
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{seconds:.1f} s ({used:.1f} s of CPU), {peak:.1f} GB at most")


if __name__ == "__main__":
    main()

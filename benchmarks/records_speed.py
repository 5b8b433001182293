"""Time the cutting of dated records: python benchmarks/records_speed.py [PEOPLE [PERIODS]]

Each person has 50 records, in random order, in three Parquet files. The yardstick is what Polars needs to read
those files and sort each by person and date. Each step runs in a process of its own, for its peak memory.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import ltdsl

RECORDS = {"labs": 20, "rx": 20, "dx": 10}
SPEC = """
data "people.parquet" by id
table labs = "labs.parquet" by id dated date
table dx   = "dx.parquet"   by id dated date
table rx   = "rx.parquet"   by id dated date lasting days
clock every 3 months from first(dx.date where dx.code starts with ("E10", "E11"))
baseline age, prior = any(rx.drug == "statin" within 1 year)
each t in 1..{periods} {{
    measure   ldl = last(labs.value where labs.test == "LDL" within 2 years) else flagged
    measure   sbp = mean(labs.value where labs.test == "SBP" within 1 year) else flagged
    measure   visits = count(dx.date within 1 year)
    decide    statin = covered(rx.drug == "statin", gap = 30 days)
    decide    stent on stent_date
    censor    left on end_date
    competing died on end_date when status == "dead"
    event     stroke on next(dx.date where dx.code starts with "I63")
}}
"""


def write(folder: Path, n: int) -> None:
    rng = np.random.default_rng(1)

    def dates(size: int, first: int, last: int) -> pl.Series:
        return pl.Series(rng.integers(14_610 + 365 * first, 14_610 + 365 * last, size, np.int32)).cast(pl.Date)

    def words(size: int, **chances: float) -> pl.Series:
        return pl.Series(list(chances)).gather(rng.choice(len(chances), size, p=list(chances.values())))

    people = {"id": np.arange(n), "age": rng.uniform(40, 80, n), "status": words(n, dead=0.1, alive=0.9)}
    pl.DataFrame(people | {"stent_date": dates(n, 0, 40), "end_date": dates(n, 7, 12)}).write_parquet(
        folder / "people.parquet"
    )
    for name, each in RECORDS.items():
        size = each * n
        table = pl.DataFrame({"id": rng.integers(0, n, size), "date": dates(size, 0, 8)})
        if name == "labs":
            table = table.with_columns(
                test=words(size, LDL=0.4, SBP=0.4, HDL=0.2), value=rng.normal(4, 1, size).round(1)
            )
        elif name == "rx":
            table = table.with_columns(drug=words(size, statin=0.5, other=0.5), days=rng.choice([30, 60, 90], size))
        else:
            table = table.with_columns(code=words(size, E119=0.5, E109=0.1, I10=0.39, I639=0.01))
        table.write_parquet(folder / f"{name}.parquet")


def sort(folder: Path) -> str:
    plans = [pl.scan_parquet(folder / f"{name}.parquet").sort("id", "date") for name in RECORDS]
    return f"{sum(len(plan.collect()) for plan in plans):,} records"


def cut(folder: Path) -> str:
    """From the files to the person-time table, with every check of the records."""
    return f"{len(ltdsl.load(folder / 'study.ltm')._bind(None).frame.column('id')):,} rows"


def main(n: int = 1_000_000, periods: int = 20) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "study.ltm").write_text(SPEC.format(periods=periods))
        for step in (["write", folder, str(n)], ["sort", folder], ["cut", folder]):
            subprocess.run([sys.executable, __file__, *step], check=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", folder, people]:
            write(Path(folder), int(people))
        case ["sort" | "cut" as step, folder]:
            start = time.perf_counter()
            made = {"sort": sort, "cut": cut}[step](Path(folder))
            seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            print(f"{step}: {made} in {seconds:.1f} s ({time.process_time():.1f} s of CPU), {peak:.1f} GB at most")
        case sizes:
            main(*map(int, sizes))

"""Time ten outcomes in one run, against ten runs of one: python benchmarks/outcomes_speed.py [PEOPLE]

The tables are those of records_speed.py, with 50 records a person. One study reads its covariates at time zero, and
decides once. The other reads three of them again before each of 8 decisions. A run of one is timed when warm.
"""

import sys
import tempfile
import time
from pathlib import Path

import polars as pl
from records_speed import RECORDS, write

import ltdsl

SPEC = """
data "people.{kind}" by id
table labs = "labs.{kind}" by id dated date same_day before
table dx   = "dx.{kind}"   by id dated date same_day after
table rx   = "rx.{kind}"   by id dated date lasting days same_day after
clock every 3 months from first(dx.date where dx.code starts with ("E10", "E11"))
baseline age, hypertension = any(dx.code == "I10" within 1 year)
include "new users" when not any(rx.drug == "statin" within 100 days)
{baseline}
each t in 1..8 {{
    {updated}
    decide    statin = covered(rx.drug == "statin") {decided}
    censor    left on end_date
    {events}
}}
group outcomes = {names}
model statin   ~ baseline + ldl + sbp + visits by statin[t-1]
model left     ~ baseline + ldl + sbp + visits + statin
model outcomes ~ baseline + ldl + sbp + visits + statin
regime never: statin = 0
estimate never at 8
"""
COVARIATES = [
    'ldl = last(labs.value where labs.test == "LDL" within 2 years, ties = mean) else flagged',
    'sbp = mean(labs.value where labs.test == "SBP" within 1 year) else flagged',
    "visits = count(dx.date within 1 year)",
]


def seconds(folder: Path, kind: str, updated: bool, outcomes: range) -> tuple[float, float]:
    """Of CPU: to read and cut the records, and for the whole run."""
    lines = ["\n".join(f"{word} {covariate}" for covariate in COVARIATES) for word in ("baseline", "measure")]
    spec = SPEC.format(
        kind=kind,
        baseline=lines[0] * (not updated),
        updated=lines[1] * updated,
        decided="at 1" * (not updated),
        events="\n".join(f'event y{k} on next(dx.date where dx.code == "Y{k}")' for k in outcomes),
        names=", ".join(f"y{k}" for k in outcomes),
    )
    (folder / "study.ltm").write_text(spec)
    times = [time.process_time()]
    for step in (lambda study: study._bind(None), lambda study: study.run(progress=False)):
        step(ltdsl.load(folder / "study.ltm"))
        times.append(time.process_time())
    return times[1] - times[0], times[2] - times[1]


def main(people: int = 100_000) -> None:
    with tempfile.TemporaryDirectory() as name:
        write(folder := Path(name), people)
        dx = pl.read_parquet(folder / "dx.parquet").with_row_index()
        outcome = pl.format("Y{}", pl.col("index") % 100)
        dx = dx.with_columns(code=pl.when(pl.col("index") % 100 < 10).then(outcome).otherwise("code"))
        dx.drop("index").write_parquet(folder / "dx.parquet")
        for table in ("people", *RECORDS):
            pl.read_parquet(folder / f"{table}.parquet").write_csv(folder / f"{table}.csv")
        for kind, updated in [("csv", False), ("parquet", False), ("parquet", True)]:
            alone = [seconds(folder, kind, updated, range(k, k + 1)) for k in range(2)][-1]
            together = seconds(folder, kind, updated, range(10))
            print(f"{kind}, covariates {'updated' if updated else 'at time zero'}:")
            for step, one, ten in zip(("cutting", "whole run"), alone, together, strict=True):
                print(f"  {step}: {one:.1f} s for one, {ten:.1f} s for ten, or {ten / one / 10:.0%} of ten runs")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

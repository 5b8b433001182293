"""Time the matching of 200 code lists from one file: python benchmarks/code_lists.py [RECORDS] [CODES_A_LIST]"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import ltdsl
from ltdsl.records.listed import list_findings
from ltdsl.records.tables import Tables

LISTS, DISTINCT, PEOPLE = 200, 50_000, 100_000


def main(records: int = 5_000_000, size: int = 2_000) -> None:
    rng = np.random.default_rng(0)
    codes = pl.Series([f"{chr(65 + code % 26)}{code // 26:04}" for code in range(DISTINCT)])
    dx = pl.DataFrame({"id": rng.integers(PEOPLE, size=records), "day": 0})
    dx = dx.with_columns(code=codes.gather(rng.integers(DISTINCT, size=records)))
    lists = pl.DataFrame(
        {"list": np.repeat(range(LISTS), size), "code": codes.sample(LISTS * size, with_replacement=True, seed=0)}
    )
    is_prefix = pl.int_range(pl.len()) % 100 == 0
    lists = lists.with_columns(code=pl.when(is_prefix).then(pl.col("code").str.head(4) + "*").otherwise("code"))
    lines = ["data by id", "table dx by id dated day", "clock every 30 days from 1"]
    lines += [f'codes c{k} = "lists.csv" column code where list == {k}' for k in range(LISTS)]
    lines += [f"baseline x{k} = any(dx.code in c{k})" for k in range(LISTS)]
    lines += ["each t in 1..2 {", "decide a on started", "event y on died", "}"]
    people = pl.DataFrame({"id": range(PEOPLE), "started": 1, "died": 50})
    with tempfile.TemporaryDirectory() as name:
        lists.write_csv(Path(name, "lists.csv"))
        Path(name, "study.ltm").write_text("\n".join(lines))
        study, times = ltdsl.load(Path(name, "study.ltm")), [time.process_time()]
        tables = Tables(study._program, study._tables(people, {"dx": dx}))
        assert not list(list_findings(tables.listed.values()))
        times.append(time.process_time())
        for selection in tables.records.selections:
            flag = tables.translators[selection.table].holds(selection.condition)
            tables.frames[selection.table].lazy().select(flag).collect()
        times.append(time.process_time())
        tables.code_counts()
        times.append(time.process_time())
    for step, seconds in zip(("read and match the lists", "flag the records", "count"), np.diff(times), strict=True):
        print(f"{step}: {seconds:.1f} CPU s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

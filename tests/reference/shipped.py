"""The shipped cohort, and a short study of it, for tests that change one thing in either."""

from pathlib import Path

import polars as pl

import ltdsl
from ltdsl.diagnostics import Source
from ltdsl.lint.check import check

ROOT = Path(__file__).parents[2]
COHORT = pl.read_csv(ROOT / "examples" / "cohort.csv").filter(pl.col("id") <= 600, pl.col("visit") <= 3)
PAIN = pl.read_csv(ROOT / "examples" / "pain.csv")
TIMELINE = """data long by id, visit
baseline age, sex
each t in 1..3 {
    measure cd4, viral_load
    decide  art
    measure side_effect
    censor  dropout
    event   death
}
"""
REGIMES = "regime always: art = 1\nregime never: art = 0\nestimate always vs never\n"


def run(lines="", table=COHORT, timeline=TIMELINE, **settings):
    return ltdsl.compile(timeline + REGIMES + lines, settings).run(table, progress=False)


def lint(lines, timeline=TIMELINE):
    return check(Source("study.ltm", timeline + REGIMES + lines)).diagnostics


def changed(column, value, table=COHORT, **where):
    """The table with one value in the rows that match."""
    return table.with_columns(pl.when(**where).then(pl.lit(value)).otherwise(column).alias(column))


def as_wide(table):
    repeated = [name for name in table.columns if name not in ("id", "visit", "age", "sex", "region", "clinic")]
    return table.pivot("visit", index=["id", "age", "sex", "region", "clinic"], values=repeated)


def counted_and_written_out():
    """The cohort with a frequency `n` and a weight `sampling`; and the same with each person repeated `n` times."""
    table = COHORT.with_columns(n=pl.col("id") % 3, sampling=pl.col("id") % 7)
    copies = table.with_columns(copy=pl.int_ranges("n")).filter(pl.col("n") > 0).explode("copy")
    return table, copies.with_columns(id=pl.col("id") * 3 + pl.col("copy"))


def run_behind(result):
    """The engine's own objects, from which a live result makes its tables."""
    return result._record.tables._makers["followers"].args[0]


TEXTBOOK = {"prior": "none", "ipw": "ratio"}  # the settings of the estimators as the papers give them

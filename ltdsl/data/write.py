"""Write a table to a file."""

from pathlib import Path

import polars as pl

from ltdsl.data.errors import refuse
from ltdsl.util.saving import replacing


def as_csv(table: pl.DataFrame) -> pl.DataFrame:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    risky = r"^([=@\t\r]|[+-].*[^0-9.eE+-])"
    table = table.with_columns(pl.col(pl.String).str.replace(risky, "'$1"))
    return table.rename(dict(zip(table.columns, pl.Series(table.columns).str.replace(risky, "'$1"), strict=True)))


def write_table(table: pl.DataFrame, path: Path) -> None:
    kind = path.suffix.lower()
    if kind not in (".csv", ".parquet"):
        raise refuse("unwritable", f"the format of {path} is not known", None, "end its name with .csv or .parquet")
    with replacing(path) as partial:
        as_csv(table).write_csv(partial) if kind == ".csv" else table.write_parquet(partial)

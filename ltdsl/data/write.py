"""Make a table safe to write as CSV."""

import polars as pl


def as_csv(table: pl.DataFrame) -> pl.DataFrame:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    risky = r"^([=@\t\r]|[+-].*[^0-9.eE+-])"
    table = table.with_columns(pl.col(pl.String).str.replace(risky, "'$1"))
    return table.rename(dict(zip(table.columns, pl.Series(table.columns).str.replace(risky, "'$1"), strict=True)))

"""Open the user's table: a file, or a Polars, pandas or Arrow table."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from ltdsl.data.errors import refuse

Table = Any  # a path; a Polars DataFrame or LazyFrame; a pandas DataFrame; an Arrow table


class Frame:
    """The columns that a spec may use. A Parquet file's are read one at a time, when asked for."""

    def __init__(self, table: pl.DataFrame | pl.LazyFrame, header: list[str], name: str, stable: bool) -> None:
        self._table = table
        self._stable = stable  # whether the rows come in the same order each time they are read
        self.header = header  # every column, used or not
        self.name = name
        self.schema = table.collect_schema()

    def lazy(self) -> pl.LazyFrame:
        return self._table.lazy()

    def column(self, name: str) -> pl.Series:
        with _reading(self.name):
            if isinstance(self._table, pl.DataFrame):
                return self._table.get_column(name)
            if self._stable:
                return self._table.select(pl.selectors.by_name(name)).collect().to_series()
            self._table = self._table.collect()
        return self.column(name)


def open_frame(table: Table, wanted: Collection[str]) -> Frame:
    name = str(table) if isinstance(table, str | os.PathLike) else "the table"
    stable = False
    with _reading(name):
        if isinstance(table, str | os.PathLike):
            table, stable = _scan(Path(table))
        if type(table).__module__.startswith("pandas") and hasattr(table, "columns"):
            table = table.reset_index(drop=not any(table.index.names) or table.index.name in table.columns)
            header = [str(column) for column in table.columns]
            table = pl.from_pandas(table.loc[:, [column in wanted for column in header]])
            return Frame(table, header, name, stable)
        if not isinstance(table, pl.DataFrame | pl.LazyFrame):
            if not hasattr(table, "__arrow_c_stream__"):
                hint = "give a path, or a Polars, pandas or Arrow table"
                raise refuse("unreadable", f"a {type(table).__name__} is not a table", None, hint)
            table = pl.DataFrame(table)
        header = table.collect_schema().names()
        table = table.select(pl.selectors.by_name(*(column for column in header if column in wanted)))
        if name.lower().endswith(".csv"):
            table = table.lazy().collect()
            # A CSV gives no type to a column without values.
            table = table.cast({column.name: pl.Null for column in table if column.null_count() == len(column) > 0})
        return Frame(table, header, name, stable)


def _scan(path: Path) -> tuple[pl.LazyFrame | pl.DataFrame, bool]:
    if not path.is_file():
        raise refuse("unreadable", f"there is no file `{path}`", None, "a path in a spec is relative to the spec")
    if path.suffix.lower() in (".parquet", ".pq"):
        return pl.scan_parquet(path, glob=False), True
    return pl.scan_csv(path, null_values=["NA", ""], infer_schema_length=None, glob=False), False


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, OSError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise refuse("unreadable", f"{name} cannot be read: {cause}", None, "save it as CSV or Parquet") from None

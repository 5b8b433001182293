"""Open the user's table: a file, or a Polars, pandas or Arrow table."""

import csv
import os
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from ltdsl.data.delimited import read_delimited
from ltdsl.data.errors import refuse
from ltdsl.data.frame import Frame, reading
from ltdsl.data.header import match_columns
from ltdsl.data.packages import read_statistical, read_workbook
from ltdsl.data.text import Use, with_types
from ltdsl.diagnostics import literal
from ltdsl.util.extras import extra

Table = Any  # a path; a Polars DataFrame or LazyFrame; a pandas DataFrame; an Arrow table

_EXCEL = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_STATISTICAL = (".dta", ".sav", ".zsav", ".por", ".sas7bdat", ".xpt")


def open_frame(table: Table, wanted: Collection[str] | Mapping[str, Use] | None = None) -> Frame:
    """The wanted columns that the table has, or all of them. A mapping says what each is used for."""
    uses: Mapping[str, Use] | None = None
    if wanted is not None:
        uses = wanted if isinstance(wanted, Mapping) else dict.fromkeys(sorted(wanted), "any")
    if isinstance(table, str | os.PathLike):
        with reading(str(table), EOFError, RuntimeError, UnicodeError, csv.Error, zlib.error):
            return _open_file(Path(table), uses)
    with reading("the table", RuntimeError):
        if type(table).__module__.startswith("pandas") and hasattr(table, "columns"):
            return _from_pandas(table, uses)
        if not isinstance(table, pl.DataFrame | pl.LazyFrame):
            if not hasattr(table, "__arrow_c_stream__"):
                hint = "give a path, or a Polars, pandas or Arrow table"
                raise refuse("unreadable", f"a {type(table).__name__} is not a table", None, hint)
            table = pl.DataFrame(table)
        return _from_polars(table, uses, "the table", stable=False)


def _open_file(path: Path, uses: Mapping[str, Use] | None) -> Frame:
    name, kind = str(path), path.suffix.lower()
    if path.is_dir() or not path.exists():
        raise refuse("unreadable", f"there is no file `{path}`", None, "a path in a spec is relative to the spec")
    if kind in (".parquet", ".pq"):
        return _from_polars(pl.scan_parquet(path, glob=False), uses, name, stable=True)
    if kind in (".arrow", ".feather", ".ipc", ".arrows"):
        with path.open("rb") as file:
            is_stream = file.read(6) != b"ARROW1"
        return _from_polars(pl.read_ipc_stream(path) if is_stream else pl.scan_ipc(path, glob=False), uses, name, True)
    if kind in (".rds", ".rda", ".rdata"):
        hint = 'in R, save it with arrow::write_parquet(data, "cohort.parquet") or write.csv(data, "cohort.csv")'
        raise refuse("unreadable", f"{path} is in R's own format", None, hint)
    if kind in _STATISTICAL:
        table, header, labels = read_statistical(path, uses)
        return Frame(table, header, name, True, labels)
    return Frame(*(read_workbook if kind in _EXCEL else read_delimited)(path, uses), name, True)


def _from_polars(table: pl.DataFrame | pl.LazyFrame, uses: Mapping[str, Use] | None, name: str, stable: bool) -> Frame:
    header = table.collect_schema().names()
    places = match_columns(header, uses, name)
    if isinstance(table, pl.DataFrame):
        columns = table.get_columns()
        return Frame(pl.DataFrame({new: columns[place] for new, place in places.items()}), header, name, stable)
    return Frame(table.select(pl.nth(place).alias(new) for new, place in places.items()), header, name, stable)


def _from_pandas(table: Any, uses: Mapping[str, Use] | None) -> Frame:
    pandas, _ = (extra(module, "pandas", "reading a pandas table") for module in ("pandas", "pyarrow"))
    if levels := [level for level in table.index.names if level is not None and level not in table.columns]:
        table = table.reset_index(levels)
    header = [str(column) for column in table.columns]
    columns, labels = [], {}
    for name, place in match_columns(header, uses, "the table").items():
        column = table.iloc[:, place].rename(name)
        if isinstance(column.dtype, pandas.CategoricalDtype) and column.cat.categories.dtype.kind in "iuf":
            labels[name] = {float(code): literal(float(code)) for code in column.cat.categories}
            column = column.astype(float)
        elif isinstance(column.dtype, pandas.CategoricalDtype) and column.cat.categories.dtype == "interval":
            column = column.cat.rename_categories(str)  # from `pandas.cut`
        elif isinstance(column.dtype, pandas.SparseDtype):
            column = column.sparse.to_dense()
        if pandas.api.types.infer_dtype(column) in ("mixed", "mixed-integer"):
            columns.append(with_types(pl.Series(name, column.astype("string")).to_frame(), uses or {}).to_series())
        else:
            columns.append(pl.Series(name, column))
    return Frame(pl.DataFrame(columns), header, "the table", True, labels)

"""Open the user's table: a file, or a Polars, pandas or Arrow table."""

import base64
import csv
import os
import re
import zlib
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from ltdsl.data.errors import refuse
from ltdsl.data.files.delimited import read_as_text, read_delimited
from ltdsl.data.files.parts import read_parts
from ltdsl.data.files.statistical import READERS, read_statistical
from ltdsl.data.files.workbooks import read_workbook
from ltdsl.data.frame import Frame, reading
from ltdsl.data.header import match_columns
from ltdsl.data.markers import markers
from ltdsl.data.marks import Marks
from ltdsl.data.text import Use, with_types
from ltdsl.diagnostics import literal
from ltdsl.util.extras import extra
from ltdsl.util.paths import is_parted

Table = Any  # a file, folder or pattern; a Polars DataFrame or LazyFrame; a pandas DataFrame; an Arrow table

_FAILURES = (EOFError, RuntimeError, UnicodeError, csv.Error, zlib.error)
_PARQUET, _ARROW = (".parquet", ".pq"), (".arrow", ".feather", ".ipc", ".arrows")
_EXCEL = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# Polars cannot open a table with a time zone such as +05:30. This finds one in an Arrow schema's bytes.
_ODD_OFFSET = re.compile(rb"\x06\0\0\0[-+]\d\d:(?!00)\d\d\0")


def open_frame(
    table: Table, wanted: Collection[str] | Mapping[str, Use] | None = None, decimal: str | None = None
) -> Frame:
    """The wanted columns that the table has, or all. A mapping says what each is used for; `decimal` is the setting."""
    uses: Mapping[str, Use] | None = None
    if wanted is not None:
        uses = wanted if isinstance(wanted, Mapping) else dict.fromkeys(sorted(wanted), "any")
    if isinstance(table, str | os.PathLike):
        with reading(str(table), *_FAILURES):
            frame = _open_file(Path(table), uses, decimal)
    else:
        with reading("the table", RuntimeError):
            frame = _open_table(table, uses)
    for name in frame.schema:
        if uses and uses[name] == "id":
            frame = frame.without(name, markers(is_name=True))
    return frame


def _open_table(table: Table, uses: Mapping[str, Use] | None) -> Frame:
    library = type(table).__module__.partition(".")[0]
    if library == "pandas" and hasattr(table, "columns"):
        return _from_pandas(table, uses)
    if not isinstance(table, pl.DataFrame | pl.LazyFrame):
        if not hasattr(table, "__arrow_c_stream__"):
            hint = "give a path, or a Polars, pandas or Arrow table"
            raise refuse("unreadable", f"a {type(table).__name__} is not a table", None, hint)
        if library == "pyarrow":
            return _from_arrow(_arrow("pyarrow").table(table), uses, "the table")
        table = pl.DataFrame(table)
    return _from_polars(table, uses, "the table", stable=False)


def _open_part(path: Path, uses: Mapping[str, Use] | None, decimal: str | None) -> tuple[Frame, Marks | None]:
    with reading(str(path), *_FAILURES):
        with path.open("rb") as file:  # Hive and Athena give their parts no ending
            kind = ".parquet" if file.read(4) == b"PAR1" else path.suffix.lower()
        if kind in (*_PARQUET, *_ARROW):
            return _open_file(path, uses, decimal, kind), None
        if kind in (*_EXCEL, *READERS):
            hint = 'save them so, or name one file, or choose among them with a pattern such as "rx/*.csv"'
            raise refuse("unreadable", f"a table's parts are Parquet, Arrow or text, unlike {path}", None, hint)
        table, header, marks = read_as_text(path, uses, decimal)
        return Frame(table, header, str(path), True), marks


def _open_file(path: Path, uses: Mapping[str, Use] | None, decimal: str | None, kind: str = "") -> Frame:
    name, kind = str(path), kind or path.suffix.lower()
    if is_parted(path):
        return read_parts(path, uses, partial(_open_part, uses=uses, decimal=decimal))
    if not path.exists():
        raise refuse("unreadable", f"there is no file `{path}`", None, "a path in a spec is relative to the spec")
    if kind in _PARQUET:
        with path.open("rb") as file:
            schema = base64.b64decode(pl.read_parquet_metadata(file).get("ARROW:schema", ""))
        if _ODD_OFFSET.search(schema):
            return _from_arrow(_arrow("pyarrow.parquet").read_table(path), uses, name)
        return _from_polars(pl.scan_parquet(path, glob=False), uses, name, stable=True)
    if kind in _ARROW:
        with path.open("rb") as file:
            start = file.read(2**20)
        is_stream = not start.startswith(b"ARROW1")
        if _ODD_OFFSET.search(start):
            ipc = _arrow("pyarrow.ipc")
            return _from_arrow((ipc.open_stream if is_stream else ipc.open_file)(path).read_all(), uses, name)
        return _from_polars(pl.read_ipc_stream(path) if is_stream else pl.scan_ipc(path, glob=False), uses, name, True)
    if kind in (".rds", ".rda", ".rdata"):
        hint = 'in R, save it with arrow::write_parquet(data, "cohort.parquet") or write.csv(data, "cohort.csv")'
        raise refuse("unreadable", f"{path} is in R's own format", None, hint)
    if kind in READERS:
        table, header, labels = read_statistical(path, uses)
        return Frame(table, header, name, True, labels)
    if kind in _EXCEL:
        return Frame(*read_workbook(path, uses, decimal), name, True)
    table, header, doubts = read_delimited(path, uses, decimal)
    frame = Frame(table, header, name, True)
    frame.doubts = doubts
    return frame


def _from_polars(table: pl.DataFrame | pl.LazyFrame, uses: Mapping[str, Use] | None, name: str, stable: bool) -> Frame:
    header = table.collect_schema().names()
    places = match_columns(header, uses, name)
    if isinstance(table, pl.DataFrame):
        columns = table.get_columns()
        return Frame(pl.DataFrame({new: columns[place] for new, place in places.items()}), header, name, stable)
    return Frame(table.select(pl.nth(place).alias(new) for new, place in places.items()), header, name, stable)


def _arrow(module: str) -> Any:
    return extra(module, "pandas", "reading a time zone such as +05:30")


def _from_arrow(table: Any, uses: Mapping[str, Use] | None, name: str) -> Frame:
    columns = []
    for new, place in match_columns(table.column_names, uses, name).items():
        column = table.column(place)
        if getattr(column.type, "tz", None):
            column = _arrow("pyarrow.compute").local_timestamp(column)
        columns.append(pl.Series(new, column))
    return Frame(pl.DataFrame(columns), table.column_names, name, True)


def _from_pandas(table: Any, uses: Mapping[str, Use] | None) -> Frame:
    pandas, _ = (extra(module, "pandas", "reading a pandas table") for module in ("pandas", "pyarrow"))
    if levels := [level for level in table.index.names if level is not None and level not in table.columns]:
        table = table.reset_index(levels)
    header = [str(column) for column in table.columns]
    columns, labels = [], {}
    for name, place in match_columns(header, uses, "the table").items():
        column = table.iloc[:, place].rename(name)
        if isinstance(column.dtype, pandas.SparseDtype):
            column = column.sparse.to_dense()
        is_category = isinstance(column.dtype, pandas.CategoricalDtype)
        held = pandas.api.types.infer_dtype(column.cat.categories if is_category else column)
        if is_category and column.cat.categories.dtype.kind in "iuf":
            labels[name] = {float(code): literal(float(code)) for code in column.cat.categories}
            column = column.astype(float)
        elif is_category and held not in ("string", "boolean"):  # such as the intervals of `pandas.cut`
            column = column.astype(object).astype("string")
        elif held == "datetime" and column.dtype == object:  # each may have an offset of its own
            column = pandas.to_datetime(column.map(lambda moment: moment.replace(tzinfo=None), na_action="ignore"))
        elif held in ("interval", "period", "mixed", "mixed-integer"):
            text = pl.Series(name, column.astype(object).astype("string"))
            columns.append(with_types(text.to_frame(), uses, Marks())[0].to_series())
            continue
        elif column.dtype.kind == "M" and getattr(column.dt, "tz", None):
            column = column.dt.tz_localize(None)
        columns.append(pl.Series(name, column))
    return Frame(pl.DataFrame(columns), header, "the table", True, labels)

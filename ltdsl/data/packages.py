"""The files of Excel, Stata, SAS and SPSS. Each reader is an extra."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from ltdsl.data.errors import refuse
from ltdsl.data.frame import Labels
from ltdsl.data.header import HEAD_ROWS, find_header, match_columns
from ltdsl.data.text import Use, with_types
from ltdsl.diagnostics import listing
from ltdsl.util.extras import extra


def read_workbook(path: Path, uses: Mapping[str, Use] | None) -> tuple[pl.DataFrame, list[str]]:
    """The wanted columns of the sheet that has most of them, and its whole header."""
    fastexcel = extra("fastexcel", "excel", f"reading {path}")
    logging.getLogger("fastexcel").setLevel(logging.ERROR)  # it warns of every empty column
    try:
        book = fastexcel.read_excel(path)
        sheet, row, header = _find_sheet(book, uses, path)

        def load(**options: object) -> pl.DataFrame:
            return pl.DataFrame(book.load_sheet(sheet, header_row=None, skip_rows=row + 1, **options))

        cells = load(schema_sample_rows=None)
        places = match_columns(header, uses, str(path))
        if cells.is_empty():
            return pl.DataFrame(schema=dict.fromkeys(places, pl.Null)), header
        table = cells.select(pl.nth(place).alias(name) for name, place in places.items())
        if mixed := [name for name in places if table.schema[name] == pl.String]:
            numbers = load(dtypes="float")
            table = table.with_columns(_unrounded(table[name], numbers.to_series(places[name])) for name in mixed)
    except fastexcel.FastExcelError as error:
        raise OSError(error) from None
    filled = cells.select(pl.any_horizontal(pl.all().cast(pl.String).str.strip_chars() != "")).to_series()
    return with_types(table.filter(filled) if places else table, uses or {}), header


def _find_sheet(book: Any, uses: Mapping[str, Use] | None, path: Path) -> tuple[str, int, list[str]]:
    found = {}
    for name in book.sheet_names:
        sheet = book.load_sheet(name, header_row=None, skip_rows=0, n_rows=HEAD_ROWS, dtypes="string")
        if sheet.height and sheet.visible == "visible":
            rows = pl.DataFrame(sheet).rows()
            header = find_header(rows, uses)
            found[name] = (header.matches, sheet.total_height), header.row, [cell or "" for cell in rows[header.row]]
    if not found:
        raise refuse("empty", f"{path} is empty", None, "check the file, or the step that made it")
    best = max(found, key=lambda name: found[name][0])
    matches = found[best][0][0]
    if matches and len(rivals := [name for name in found if found[name][0][0] == matches]) > 1:
        message = f"the sheets {listing(rivals)} of {path} each have the spec's columns"
        raise refuse("ambiguous-sheet", message, None, "hide the others, or save the right one as a file of its own")
    return best, *found[best][1:]


def _unrounded(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """Among words, a cell's number arrives as text with nine decimals."""
    rounded = (numbers != text.cast(pl.Float64, strict=False)).fill_null(False)
    return numbers.cast(pl.String).zip_with(rounded, text).alias(text.name)


def read_statistical(path: Path, uses: Mapping[str, Use] | None) -> tuple[pl.DataFrame, list[str], Labels]:
    """The wanted columns as codes, the whole header, and the value labels."""
    readstat = extra("polars_readstat", "readstat", f"reading {path}")
    rows = readstat.scan_readstat(str(path), preserve_order=True, missing_string_as_null=True)
    header = rows.collect_schema().names()
    places = match_columns(header, uses, str(path))
    table = rows.select(pl.selectors.by_name(header[place]).alias(name) for name, place in places.items()).collect()
    about = {column["name"]: column for column in readstat.ScanReadstat(str(path)).metadata_df.iter_rows(named=True)}
    labels = {}
    for name, place in places.items():
        column = about.get(header[place], {})
        if column.get("value_label_codes") and table.schema[name].is_numeric():
            codes = pl.Series(column["value_label_codes"]).cast(pl.Float64, strict=False)
            pairs = zip(codes, column["value_label_labels"], strict=True)
            labels[name] = {code: label.strip() for code, label in pairs if code is not None}
    return table.with_columns(pl.col(pl.String).str.strip_chars()), header, labels

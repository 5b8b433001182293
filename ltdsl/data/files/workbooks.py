"""Excel's and OpenDocument's workbooks. Their cells are read as a text table's would be."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from ltdsl.data.errors import refuse
from ltdsl.data.header import HEAD_ROWS, find_header, match_columns
from ltdsl.data.marks import Marks
from ltdsl.data.text import Use, with_types
from ltdsl.diagnostics import listing
from ltdsl.util.extras import extra


def read_workbook(path: Path, uses: Mapping[str, Use] | None, stated: str | None) -> tuple[pl.DataFrame, list[str]]:
    """The wanted columns of the sheet that has most of them, and its whole header."""
    fastexcel = extra("fastexcel", "excel", f"reading {path}")
    logging.getLogger("fastexcel").setLevel(logging.ERROR)  # it warns of every empty column
    try:
        book = fastexcel.read_excel(path)
        sheet, row, header = _find_sheet(book, uses, path)
        places = match_columns(header, uses, str(path))
        # Left to guess a column's type, the library takes TRUE for 1 and None for missing.
        cells, numbers = (
            pl.DataFrame(book.load_sheet(sheet, header_row=None, skip_rows=row + 1, dtypes=dtype))
            for dtype in ("string", "float")
        )
    except fastexcel.FastExcelError as error:
        raise OSError(error) from None
    if cells.is_empty():
        return pl.DataFrame(schema=dict.fromkeys(places, pl.Null)), header
    filled = cells.select(pl.any_horizontal(pl.all().str.strip_chars() != "")).to_series()
    columns = (
        _as_shown(cells.to_series(place), numbers.to_series(place)).filter(filled).alias(name)
        for name, place in places.items()
    )
    # A cell's number always has a point, so one column's commas say nothing of another's.
    marks = Marks.of(stated, ".", "shown")
    return pl.DataFrame([with_types(column.to_frame(), uses, marks)[0].to_series() for column in columns]), header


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
    if matches and len(sheets_alike := [name for name in found if found[name][0][0] == matches]) > 1:
        message = f"the sheets {listing(sheets_alike)} of {path} each have the spec's columns"
        raise refuse("ambiguous-sheet", message, None, "hide the others, or save the right one as a file of its own")
    return best, *found[best][1:]


def _as_shown(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """As text, a cell's number arrives with nine decimals at most, and its TRUE in lower case."""
    rounded = (numbers != text.cast(pl.Float64, strict=False)).fill_null(False)
    is_flag = (text.is_in(["true", "false"]) & numbers.is_not_null()).fill_null(False)
    return numbers.cast(pl.String).zip_with(rounded, text.str.to_uppercase().zip_with(is_flag, text))

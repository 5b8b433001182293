"""Give a type to the columns of a file that holds only text."""

from collections.abc import Mapping
from typing import Literal

import polars as pl

from ltdsl.data.markers import markers
from ltdsl.data.marks import Marks, doubt_about, points_over_commas, with_points, without_thousands
from ltdsl.diagnostics import Diagnostic

# What the reader may do with a column of digits. An `id` is a number only where that changes no spelling;
# `levels` only where it merges no two; `text` never; `any` always. A `date` is like `any`, but is on the calendar.
Use = Literal["any", "date", "id", "levels", "text"]
Doubts = dict[str, Diagnostic]  # for a column whose numbers may all be a thousand times as large

MISSING = ["", "NA", "."]
NO_NUMBER = rf"(?i)^(|\.[a-z_]|{'|'.join(map(pl.escape_regex, markers()))})$"  # missing, among numbers
_R_ROUND = r"^[1-9](\.\d{1,5})?e\+(0[5-9]|1[0-4])$"  # R writes the id 100000 as 1e+05
_SAMPLE = 2_000


def with_types(table: pl.DataFrame, uses: Mapping[str, Use] | None, marks: Marks) -> tuple[pl.DataFrame, Doubts]:
    """Its text columns as numbers, where every value is one. Otherwise they stay text, with points for decimals."""
    columns = [_stripped(column) for column in table if column.dtype == pl.String]
    use = {column.name: (uses or {}).get(column.name, "any") for column in columns}
    points = {column.name: points_over_commas(column) for column in columns if use[column.name] != "id"}
    marks = marks.seeing(sum(own for name, own in points.items() if use[name] in ("any", "date")))
    typed, doubts = [], {}
    for column in columns:
        own = points.get(column.name)
        decimal = marks.decimal if not own else "." if own > 0 else ","
        typed.append(_typed(column, use[column.name], decimal, marks == (decimal, "stated")))
        is_unshown = uses and use[column.name] == "any" and not own and typed[-1].dtype != pl.Int64
        if is_unshown and _has_digits(column) and (doubt := doubt_about(column, marks)):
            doubts[column.name] = doubt
    return table.with_columns(typed), doubts


def _has_digits(column: pl.Series) -> bool:
    """Whether it starts as a column of numbers might."""
    return bool(column.drop_nulls().head(_SAMPLE).str.contains(rf"\d|{NO_NUMBER}").any())


def _stripped(column: pl.Series) -> pl.Series:
    column = column.str.strip_chars()
    missing = column.is_in(MISSING)
    return column.set(missing.fill_null(False), None) if missing.any() else column


def _has_padding(digits: pl.Series) -> bool:
    """Whether some whole number is spelled with a leading zero or plus."""
    odd = digits.filter(digits < "1")  # all that start with a zero or a sign
    return bool((odd.cast(pl.Int64).cast(pl.String) != odd).any())


def _typed(column: pl.Series, use: Use, decimal: str, is_stated: bool) -> pl.Series:
    if use == "id" and (nobody := column.is_in(markers(is_name=True)).fill_null(False)).any():
        column = column.set(nobody, None)
    if column.null_count() == len(column):
        return column.cast(pl.Null)
    if use == "text" or not _has_digits(column):
        return column
    if use == "id" and column.head(_SAMPLE).str.contains(r"^\d+\.0+$").all():
        column = column.str.replace(r"^(\d+)\.0+$", "${1}")  # as pandas writes whole numbers
    whole = column.cast(pl.Int64, strict=False)
    if use == "id" and whole.null_count() > column.null_count() and (rounded := column.str.contains(_R_ROUND)).any():
        in_full = column.cast(pl.Float64, strict=False).cast(pl.Int64, strict=False)
        column = in_full.cast(pl.String).zip_with(rounded, column).alias(column.name)
        whole = column.cast(pl.Int64, strict=False)
    is_whole = whole.null_count() == column.null_count()
    if use == "id":
        return whole if is_whole and not _has_padding(column) else column
    if is_whole:
        return whole if use != "levels" or whole.n_unique() == column.n_unique() else column
    written = with_points(column, decimal)
    numbers = written.cast(pl.Float64, strict=False)
    if use != "levels" and numbers.null_count() > column.null_count():
        odd = (numbers.is_null() & column.is_not_null()).arg_true()
        written = written.scatter(odd, without_thousands(written[odd], is_stated))
        numbers = written.cast(pl.Float64, strict=False)
    words = column.filter(numbers.is_null()).drop_nulls()
    if words.str.contains(NO_NUMBER).all() and (
        use != "levels" or numbers.drop_nulls().n_unique() == column.filter(numbers.is_not_null()).n_unique()
    ):
        return numbers
    if use == "levels":
        return column
    # A value that did not pass must not pass later for another number once the decimal mark is forgotten.
    doubtful = numbers.is_null() & column.cast(pl.Float64, strict=False).is_not_null()
    return written.zip_with(numbers.is_not_null(), (column + " (a thousands mark?)").zip_with(doubtful, column))

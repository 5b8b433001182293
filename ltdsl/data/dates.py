"""Read a column as dates, however they are spelled."""

import polars as pl

from ltdsl.data.errors import examples, refuse
from ltdsl.data.text import NO_NUMBER
from ltdsl.data.types import is_text, plain_series
from ltdsl.diagnostics import DataError, Diagnostic, Span, counted

# The time of day, with any offset: dates are compared as the clock showed them.
_CLOCK = r"(?i)[T :]\s*(\d{1,2}:\d{2}(?::\d{2}(?:\.\d+)?)?\s*(?:[AP]M)?)\s*(?:Z|UTC|GMT|[-+]\d{2}(?::?\d{2})?)?$"
_CLOCKS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%p", "%I:%M%p")
_PLAIN = ("%Y %m %d", "%Y%m%d", "%d %B %Y", "%B %d %Y", "%Y %B %d")
_DAY_FIRST, _MONTH_FIRST = "%d %m %Y", "%m %d %Y"
_REMEDY = "write dates as year-month-day, such as 2020-01-31"


class UnreadableDatesError(DataError):
    spellings: pl.Series  # the values that are no dates


def read_dates(column: pl.Series, span: Span | None = None) -> pl.Series:
    """A `Date` series; a `Datetime` where some have a time of day; or, for plain numbers, `Float64`.

    The series' name and the span are for errors: a value that is no date, or a day that could be the month.
    """
    dtype = column.dtype
    if column.null_count() == len(column):
        return column.cast(pl.Null).cast(pl.Date)
    if dtype == pl.Date:
        return column
    if dtype == pl.Datetime:
        return _narrowed(column.dt.replace_time_zone(None).cast(pl.Datetime("us")))
    if dtype.is_numeric():
        numbers = plain_series(column).cast(pl.Float64)
        if not (numbers.is_between(1800_01_01, 2200_12_31) & (numbers % 1 == 0)).all(ignore_nulls=True):
            return numbers
        column = numbers.cast(pl.Int64)
    elif not is_text(dtype):
        raise refuse("wrong-date", f"the column `{column.name}` holds {dtype.base_type()} values", span, _REMEDY)
    text = column.cast(pl.String)
    spellings = text.unique(maintain_order=True).drop_nulls()
    spellings = spellings.filter(~spellings.str.strip_chars().str.contains(NO_NUMBER))
    if dtype == pl.String and not (numbers := spellings.cast(pl.Float64, strict=False)).has_nulls():
        return read_dates(text.cast(pl.Float64, strict=False), span)
    return text.replace_strict(spellings, _narrowed(_parsed(spellings, span)), default=None)


def _narrowed(moments: pl.Series) -> pl.Series:
    days = moments.cast(pl.Date)
    return days if (days.cast(moments.dtype) == moments).all() else moments


def _parsed(spellings: pl.Series, span: Span | None) -> pl.Series:
    text = spellings.str.strip_chars()
    days = text.str.replace(_CLOCK, "").str.replace(r"(\d)(?:st|nd|rd|th)\b", "${1}")
    days = days.str.replace_all(r"(\d)(\p{L})", "${1} ${2}").str.replace_all(r"(\p{L})(\d)", "${1} ${2}")  # 31JAN2020
    days = days.str.replace_all(r"[-/.,\s]+", " ").str.replace(r"(?i)\bsept\b", "Sep").str.strip_chars()

    def read(*formats: str) -> pl.Series:
        dates = pl.select(pl.coalesce(days.str.to_date(form, strict=False) for form in formats)).to_series()
        return dates.set(~days.str.contains(r"\b\d{4}\b|^\d{8}$"), None)  # a short year could be of either century

    day_first, month_first = read(*_PLAIN, _DAY_FIRST), read(*_PLAIN, _MONTH_FIRST)
    written = text.str.extract(_CLOCK).str.replace_all(" ", "")
    clock = pl.select(pl.coalesce(written.str.to_time(form, strict=False) for form in _CLOCKS)).to_series()
    where = f"the column `{spellings.name}`"
    if (wrong := (day_first.is_null() & month_first.is_null()) | (written.is_not_null() & clock.is_null())).any():
        if 2 * (is_number := text.cast(pl.Float64, strict=False).is_not_null() & wrong).sum() > len(text):
            wrong &= ~is_number  # the dates are plain numbers, with stray words among them
        values = counted(int(wrong.sum()), "value that is no date", "values that are no dates")
        hint = _REMEDY + ", with all four digits of the year; leave a missing one empty"
        message = f"{where} has {values}: {examples(spellings.filter(wrong))}"
        error = UnreadableDatesError(Diagnostic("wrong-date", message, span, hint))
        error.spellings = spellings.filter(wrong)
        raise error
    if day_first.has_nulls() and month_first.has_nulls():
        by_day, by_month = (spellings.filter(dates.is_null())[0] for dates in (month_first, day_first))
        message = f"{where} has the day first in `{by_day}`, and the month first in `{by_month}`"
        raise refuse("ambiguous-date", message, span, _REMEDY)
    if not (day_first.has_nulls() or month_first.has_nulls()) and (differ := day_first != month_first).any():
        message = (
            f"{where} does not show whether the day or the month comes first: {examples(spellings.filter(differ))}"
        )
        raise refuse("ambiguous-date", message, span, _REMEDY)
    dates = month_first if day_first.has_nulls() else day_first
    return dates.cast(pl.Datetime("us")) + clock.cast(pl.Duration("us")).fill_null(pl.duration(days=0))

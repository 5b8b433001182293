"""Tell a decimal mark from a thousands mark."""

import re
from typing import Literal, NamedTuple, Self

import polars as pl

from ltdsl.data.errors import examples
from ltdsl.diagnostics import DataError, Diagnostic

EITHER = r"^[-+−]?[1-9]\d{0,2}[.,]\d{3}$"  # such as 1.234
_NAMED = {"point": ".", "comma": ","}
_OTHER = {".": ",", ",": "."}
_SPACES = "'’ \u00a0\u202f\u2009"  # these stand between thousands, and never before decimals
_SAMPLE = 2_000

Grounds = Literal["stated", "shown", "customary", "guessed"]


class Marks(NamedTuple):
    """A file's decimal mark, for the columns that do not show their own, and how it is known."""

    decimal: str = "."
    basis: Grounds = "shown"

    @classmethod
    def of(cls, setting: str | None, decimal: str, basis: Grounds) -> Self:
        return cls(_NAMED[setting], "stated") if setting else cls(decimal, basis)

    def seeing(self, points: int) -> Self:
        """With the evidence of some values, as `points_over_commas` counts it."""
        return type(self)("." if points > 0 else ",", "shown") if points and self.basis != "stated" else self


def _grouped(decimal: str, marks: str) -> str:
    """A number with one of these marks between its thousands, as in 1,234,567.8 or India's 12,34,567.8."""
    mark = f"[{marks}]"
    return rf"^[-+−]?[1-9](\d{{0,2}}({mark}\d{{3}})+|\d?({mark}\d\d)+{mark}\d{{3}})({re.escape(decimal)}\d+)?$"


def points_over_commas(column: pl.Series) -> int:
    """How many more values can only have a decimal point than can only have a decimal comma."""

    def count(values: pl.Series, decimal: str) -> int:
        plain = rf"^[-+−]?[\d{_SPACES}]*{re.escape(decimal)}\d+([eE][-+]?\d+)?$"
        return int(values.str.contains(f"{plain}|{_grouped(decimal, _OTHER[decimal])}").sum())

    def telling(values: pl.Series) -> pl.Series:
        marked = values.filter(values.str.contains_any([".", ","]))
        return marked.filter(~marked.str.contains(EITHER)).head(_SAMPLE)

    head = column.drop_nulls().head(_SAMPLE)
    if (sample := telling(head)).is_empty() and head.str.contains(r"\d").any():
        sample = telling(column)
    return count(sample, ".") - count(sample, ",")


def with_points(column: pl.Series, decimal: str) -> pl.Series:
    written = column.str.replace("−", "-", literal=True)
    # The marks change places, so that 1.234 is no number among commas, as 1,234 is none among points.
    return written.str.replace_many([",", "."], [".", ","]) if decimal == "," else written


def without_thousands(written: pl.Series, is_stated: bool) -> pl.Series:
    """Of numbers with decimal points. Unless that is stated or others show it, 1,234 may be a slip for 1.234."""
    commas = written.str.contains(_grouped(".", ",")).fill_null(False)
    is_shown = (commas & ~written.str.contains(EITHER)).any()
    grouped = written.str.contains(_grouped(".", _SPACES)).fill_null(False) | (commas & (is_stated or is_shown))
    return written.str.replace_all(f"[,{_SPACES}]", "").zip_with(grouped, written) if grouped.any() else written


def doubt_about(column: pl.Series, marks: Marks) -> Diagnostic | None:
    """For a column that does not show its own mark. Raises where the two readings differ by more than its scale."""
    either = column.filter(column.str.contains(EITHER))
    if marks.basis == "stated" or either.is_empty():
        return None
    whole = column.cast(pl.Int64, strict=False).drop_nulls().abs().unique().sort(descending=True)
    message = f"the column `{column.name}` holds {examples(either)}"
    message += f", beside {examples(whole)}" * bool(len(whole)) + ": is that a thousands mark, or a decimal one?"
    names = ("comma", "point") if "." in either[0] else ("point", "comma")
    hint = "add `set decimal = {}` if it marks thousands, or `set decimal = {}` if it marks decimals".format(*names)
    doubt = Diagnostic("ambiguous-number", message, None, hint)
    # Hundreds beside numbers that all have three decimals outweigh a custom, and several outweigh the other columns.
    hundreds = (whole >= 100).sum() >= (3 if marks.basis == "shown" else 1)
    if hundreds or marks.decimal not in either[0] or (marks.basis == "guessed" and whole.sum()):
        raise DataError(doubt)
    return doubt if marks.basis == "guessed" else None

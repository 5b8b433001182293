"""Errors that name people."""

import polars as pl

from ltdsl.diagnostics import DataError, Diagnostic, Span, counted, listing, literal


def who(ids: pl.Series) -> str:
    """Such as "3 people (id 7, 12 and 40)"."""
    shown = [literal(person) for person in ids.bottom_k(5).sort()]
    more = ", …" * (len(ids) > len(shown))
    return f"{counted(len(ids))} ({ids.name} {', '.join(shown) + more if more else listing(shown, quote='')})"


def is_few(count: float, total: float) -> bool:
    """Whether so few values are in doubt that a warning will do."""
    return 100 * count < total


def examples(values: pl.Series) -> str:
    return listing([literal(value) for value in values.unique(maintain_order=True).head(3)])


def refuse(code: str, message: str, span: Span | None, hint: str = "") -> DataError:
    return DataError(Diagnostic(code, message, span, hint))

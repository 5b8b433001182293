"""Describe a column, in words and as a timeline line would declare it."""

import re
from typing import NamedTuple

import polars as pl

from ltdsl.compiler.findings import spelled
from ltdsl.diagnostics import listing, literal

_MOST_LEVELS = 6  # more may be names or free text, which do not belong in a spec


class Entry(NamedTuple):
    declaration: str
    description: str


def entry(declaration: str, values: pl.Series, *remarks: str) -> Entry:
    present = values.drop_nans().drop_nulls() if values.dtype.is_float() else values.drop_nulls()
    is_text = values.dtype.base_type() in (pl.String, pl.Categorical, pl.Enum)
    if present.is_empty():
        what = "no values"
    elif is_text:
        levels = present.cast(pl.String).unique().sort()
        is_short = len(levels) <= min(_MOST_LEVELS, len(present) // 2)
        what = listing([level[:20] for level in levels], quote='"') if is_short else f"{len(levels):,} kinds of text"
        if levels.head(20).str.contains(r"^\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}").all():
            what, is_text = "dates", False
    elif values.dtype.is_temporal():
        what = "dates"
    elif values.dtype.is_numeric() or values.dtype == pl.Boolean:
        what = _numbers(present.cast(pl.Float64).unique().sort())
    else:
        what = f"{values.dtype.base_type()} values, which a spec cannot use"
    gaps = 1 - len(present) / max(len(values), 1)
    missing = f"{max(gaps, 0.01):.0%} missing" * (0 < gaps < 1)
    name, equals, source = declaration.partition(" = ")
    declaration = name + ": category" * (is_text and not present.is_empty()) + equals + source
    return Entry(declaration, "; ".join(filter(None, (what, missing, *remarks))))


def _numbers(levels: pl.Series) -> str:
    if len(levels) <= _MOST_LEVELS and (levels == levels.round()).all():
        return listing([literal(level) for level in levels], quote="")
    return f"numbers from {levels[0]:.6g} to {levels[-1]:.6g}"


def series_declaration(prefix: str, suffix: str, taken: set[str]) -> str:
    """`cd4` for `cd4_1`, `cd4_2`; the pattern, for columns that are named in another way."""
    stem = re.sub(r"[_.]\Z", "", prefix)
    if not suffix and stem and stem not in taken:
        return spelled(stem)
    name = re.sub(r"\W+", "_", f"{prefix} {suffix}").strip("_") or "value"
    return f"{spelled(name + '_series' * (name in taken))} = `{prefix}{{t}}{suffix}`"

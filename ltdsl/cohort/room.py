"""Refuse a design that cannot fit in memory, before the memory is taken."""

import os
from functools import cache

from ltdsl.data.errors import refuse
from ltdsl.diagnostics import Span
from ltdsl.util import limits

_BYTES_PER_ENTRY = 20  # the design, its single-precision copy, and a copy of its independent columns


@cache
def machine_memory() -> float:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else float("inf")


def check_room(widths: dict[str, int], plain: int, rows: int, subject: str, span: Span) -> None:
    """`plain` terms are one column each, and `widths` gives the number of each other term's."""
    columns = plain + sum(widths.values())
    needed = columns * rows * _BYTES_PER_ENTRY
    if columns <= limits.FIT_COLUMNS and needed <= machine_memory():
        return
    widest = max(widths, key=widths.__getitem__, default="")
    excess = f"at most {limits.FIT_COLUMNS:,} are allowed"
    if columns <= limits.FIT_COLUMNS:
        excess = (
            f"on {rows:,} rows they need {needed / 1e9:,.0f} GB, and this machine has {machine_memory() / 1e9:,.0f}"
        )
    cause = (
        f"`{widest}` alone has {widths[widest]:,}"
        if widths.get(widest, 1) > 1
        else f"its formula has {plain + len(widths):,} terms"
    )
    hint = "merge levels, drop an interaction, or shorten the history, as with `history(2)`"
    raise refuse("limit", f"{subject} has {columns:,} columns ({cause}): {excess}", span, hint)

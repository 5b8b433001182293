"""What is found in the records matters only for people who turn out to be eligible, and little if they are few."""

from collections.abc import Callable, Iterator
from functools import reduce
from operator import attrgetter, or_
from typing import NamedTuple

import polars as pl

from ltdsl.data.binding import Placed
from ltdsl.data.errors import is_few, who
from ltdsl.diagnostics import Diagnostic, Severity, Span, counted
from ltdsl.records.matching import PERSON


class Finding(NamedTuple):
    code: str
    severity: Severity
    message: str  # with {who} and {records} to be filled
    span: Span
    hint: str
    counts: pl.DataFrame  # #person, and their number of records: `len`
    if_few: Severity | None = None  # its severity for under 1% of the people and of the events
    concerns: Callable[[Placed], pl.Series] = attrgetter("eligible")
    may_be_events: bool = False

    def judged(self, ids: pl.Series, placed: Placed, had_event: pl.Series) -> Iterator[Diagnostic]:
        counts = self.counts.filter(self.concerns(placed).gather(self.counts["#person"]))
        if len(counts):
            message = self.message.replace("{records}", counted(int(counts["len"].sum()), "record", "records"))
            message = message.replace("{who}", who(ids.gather(counts["#person"])))
            flags = placed.eligible, had_event, had_event.gather(counts["#person"])
            people, events, theirs = (int(flag.sum()) for flag in flags)
            theirs = len(counts) if self.may_be_events else theirs
            few = is_few(len(counts), people) and (theirs <= 1 or is_few(theirs, events))
            yield Diagnostic(self.code, message, self.span, self.hint, (few and self.if_few) or self.severity)


def everyone(placed: Placed) -> pl.Series:
    return placed.eligible | True


def could_be_eligible(criteria: list[str], placed: Placed) -> pl.Series:
    """Had they read otherwise, these criteria might admit those whom they leave out."""
    return reduce(or_, (placed.excluded[name] for name in criteria if name in placed.excluded), placed.eligible)


def by_person(rows: pl.LazyFrame, condition: pl.Expr | bool = True, person: pl.Expr = PERSON) -> pl.DataFrame:
    return rows.filter(condition).group_by(person.alias("#person")).len().collect()

"""Cut the records for several outcomes. The tables are read once, and so is each reading at each day.

An outcome's exits decide which periods it has, and so from whom the covariates' cuts are drawn. Each therefore has
a cutting of its own, which takes from the first outcome's whatever that has read at the same cut.
"""

from collections.abc import Iterable

import polars as pl

from ltdsl.compiler.dated import model as m
from ltdsl.compiler.program import Program
from ltdsl.records.cutting import Cutting
from ltdsl.records.readings import ORIGIN
from ltdsl.syntax import nodes as n


class OutcomeCutting(Cutting):
    def __init__(self, whole: Cutting, program: Program, first: Cutting | None) -> None:
        """`whole` has the tables of all the outcomes."""
        super().__init__(whole.tables.of(program), eager=True)
        self.numbered, self._whole, self._first = whole.numbered, whole, first
        self._twins = {_identity(derived): derived for derived in first.records.derived} if first else {}

    def matched(self, table: n.TableLine) -> pl.LazyFrame:
        return self._whole.matched(table)

    def sorted(self, table: n.TableLine) -> pl.LazyFrame:
        return self._whole.sorted(table)

    def _with_dates(self, people: pl.LazyFrame, dates: Iterable[m.Date]) -> pl.LazyFrame:
        first = self._first
        if first is None:
            return super()._with_dates(people, dates)
        dates = list(dates)
        known = {self._date_name(date): first.date(date) for date in dates if date in first.records.dates}
        people = people.with_columns(first.people.select(**known).collect().get_columns())
        return super()._with_dates(people, (date for date in dates if date not in first.records.dates))

    def with_readings(self, rows: pl.LazyFrame, readings: Iterable[m.Derived], cut: pl.Expr) -> pl.LazyFrame:
        first, found = self._first, {derived: self._twins.get(_identity(derived)) for derived in readings}
        rows = super().with_readings(rows, (derived for derived, twin in found.items() if not twin), cut)
        twins = {derived: twin for derived, twin in found.items() if twin}
        if not (first and twins):
            return rows
        example = next(iter(twins.values()))
        theirs = first.people if first.is_baseline(example) else first.rows
        held = theirs.collect_schema()
        columns = {
            self.of(derived, part).meta.output_name(): first.of(twin, part)
            for derived, twin in twins.items()
            for part in ("value", "earliest", "changes")
            if first.of(twin, part).meta.output_name() in held
        }
        days = theirs.select((ORIGIN + first.cut_of(example)).alias("day")).with_row_index("place")
        own = rows.select((ORIGIN + cut).alias("day")).join_asof(days, on="day", tolerance=0, check_sortedness=False)
        place, values = own.collect()["place"], theirs.select(**columns).collect()
        if (is_new := place.is_null()).any():
            new = super().with_readings(rows.filter(is_new), twins, cut).select(*columns).collect()
            place, values = place.fill_null(len(values) - 1 + is_new.cum_sum()), pl.concat([values, new], rechunk=True)
        return rows.collect().hstack(values[place]).lazy()


def _identity(derived: m.Derived) -> object:
    """The same in the study of each outcome."""
    return derived.span.start, derived.owner, derived.reading, derived.cut.at, derived.cut.once

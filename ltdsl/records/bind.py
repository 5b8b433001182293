"""From the user's tables to a binding of the person-time table."""

from collections.abc import Mapping

import polars as pl

from ltdsl.compiler.program import Program
from ltdsl.data.binding import Binding
from ltdsl.data.frame import Frame
from ltdsl.data.read import Table
from ltdsl.diagnostics import DataError, Diagnostic, has_errors
from ltdsl.records import checks, timing
from ltdsl.records.cutting import Cutting
from ltdsl.records.rows import Source
from ltdsl.records.tables import Tables
from ltdsl.util.arrays import Flags


def bind_lazily(program: Program, given: Mapping[Source, Table]) -> Binding:
    """The cutting is part of the plan, and nothing is checked but the tables' headers and dates."""
    cutting = Cutting(Tables(program, given), eager=False)
    rows = cutting.rows.select(cutting.columns()).cache()
    return Binding(program, Frame(rows, rows.collect_schema().names(), _name(cutting), False, cutting.tables.labels))


def bind(program: Program, given: Mapping[Source, Table]) -> Binding:
    """Cut the records now, and check them. What concerns only the eligible waits until they are known."""
    cutting = Cutting(Tables(program, given), eager=True)
    ids, tables = checks.people_ids(cutting), [table for table in given if table]
    notes = [found for source in given for found in checks.rounded_ids(cutting.tables, source)]
    notes += [found for table in tables for found in checks.left_out_records(cutting, table)]
    notes += [found for source in given for found in checks.unmatched_text(cutting, source)]
    if has_errors(notes):
        raise DataError(*notes)
    notes += [found for finding in checks.left_out_people(cutting) for found in finding.among(ids)]
    findings = [
        *checks.wrong_dates(cutting),
        *(one for table in tables for one in checks.wrong_records(cutting, table)),
    ]

    columns = cutting.columns()
    rows = cutting.rows.select(*columns, *timing.traces(cutting)).collect()
    table, traced = rows[:, : len(columns)], rows[:, len(columns) :].lazy()
    findings += [*timing.prevalent_users(cutting, traced), *timing.same_day_ties(cutting, traced)]
    outcomes, records = traced.filter("#outcome").select("#person", "#changed").collect(), cutting.records

    def screen(eligible: Flags) -> list[Diagnostic]:
        among = pl.Series(eligible)  # in the order of the ids, as here
        found = [one for finding in findings for one in finding.among(ids, among)]
        return [*notes, *found, *timing.long_periods(records, outcomes, among)]

    return Binding(program, Frame(table, table.columns, _name(cutting), True, cutting.tables.labels, screen))


def _name(cutting: Cutting) -> str:
    return cutting.tables.frames[None].name

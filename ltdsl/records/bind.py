"""From the user's tables to a binding of the person-time table."""

import polars as pl

from ltdsl.compiler.dated import model as m
from ltdsl.compiler.program import Program
from ltdsl.data.binding import Binding, Placed, Recorded
from ltdsl.data.frame import Frame
from ltdsl.data.input_files import Inputs
from ltdsl.diagnostics import DataError, Diagnostic, has_errors
from ltdsl.records import checks, hindsight, same_day, silence, timing
from ltdsl.records.calendar import ROOM, date_of
from ltdsl.records.cutting import EXIT, PERIOD, ZERO, Cutting
from ltdsl.records.listed import list_findings
from ltdsl.records.matching import PERSON
from ltdsl.records.readings import KEY
from ltdsl.records.tables import Tables


def bind_lazily(program: Program, given: Inputs) -> Binding:
    """The cutting is part of the plan, and nothing is checked but the tables' headers and dates."""
    cutting = Cutting(Tables(program, given), eager=False)
    rows = cutting.rows.select(cutting.columns()).cache()
    return Binding(program, Frame(rows, rows.collect_schema().names(), _name(cutting), False, cutting.tables.labels))


def bind(program: Program, given: Inputs) -> Binding:
    return _CutBinding(program, _Cut(program, given))


class _Cut:
    """The records, cut and checked. Only what concerns people is kept, until it is known who is eligible."""

    def __init__(self, program: Program, given: Inputs) -> None:
        cutting = Cutting(Tables(program, given), eager=True)
        self.program, self.given, self.carried = program, given, cutting.tables.carried
        read = cutting.tables.frames
        self.ids, tables = checks.people_ids(cutting), [table for table in read if table]
        self.notes = [found for source in read for found in checks.rounded_ids(cutting.tables, source)]
        self.notes += [found for table in tables for found in checks.left_out_records(cutting, table)]
        self.notes += [found for table in tables for found in checks.dates_as_lengths(cutting, table)]
        self.notes += [found for source in read for found in checks.unmatched_text(cutting, source)]
        self.notes += list_findings(cutting.tables.listed.values())
        self.notes += [*hindsight.later_starts(cutting), *hindsight.own_rows(cutting)]
        if has_errors(self.notes):
            raise DataError(*self.notes)

        columns = cutting.columns()
        traces = timing.traces(cutting) | same_day.traces(cutting) | silence.traces(cutting)
        rows = cutting.rows.select(*columns, PERSON, PERIOD, **traces).collect()
        table, traced = rows[:, : len(columns)], rows[:, len(columns) :].lazy()
        self.frame = Frame(table, table.columns, _name(cutting), True, cutting.tables.labels)
        self.findings = [
            *checks.left_out_people(cutting),
            *checks.wrong_dates(cutting),
            *(finding for table in tables for finding in checks.wrong_lengths(cutting, table)),
            *(finding for table in tables for finding in checks.after_death(cutting, table)),
            *timing.prevalent_users(cutting, traced),
            *same_day.outcomes_at_once(cutting),
            *same_day.passed_over(cutting),
            *same_day.decision_day(cutting, traced),
            *same_day.conflicting_records(cutting),
        ]
        self.silences = silence.Silences(cutting, traced)
        self.outcomes = traced.filter("#outcome").select(PERSON, "#changed").collect()
        self.recorded, self.code_counts = _recorded(cutting), cutting.tables.code_counts()

    def serves(self, variant: Program) -> bool:
        """Whether cutting the records for a variant would give this table again."""
        assert variant.records and self.program.records
        ours, theirs = (
            (p.records and p.records.lines, p.settings.seed, p.settings.decimal) for p in (self.program, variant)
        )
        held = {*self.carried, *variant.records.columns}
        return ours == theirs and all(reading.column.name in held for reading in variant.sources.readings)


class _CutBinding(Binding):
    def __init__(self, program: Program, cut: _Cut) -> None:
        super().__init__(program, cut.frame)
        self._cut, self.recorded, self.code_counts = cut, cut.recorded, cut.code_counts

    def varied(self, variant: Program) -> Binding:
        return _CutBinding(variant, self._cut) if self._cut.serves(variant) else bind(variant, self._cut.given)

    def of_outcome(self, program: Program) -> Binding:
        return self if program is self.program else bind(program, self._cut.given)

    def screen(self, placed: Placed) -> list[Diagnostic]:
        cut, records = self._cut, self.program.records
        assert records
        had_event = placed.eligible & pl.int_range(len(cut.ids), eager=True).is_in(cut.outcomes["#person"].implode())
        found = [found for finding in cut.findings for found in finding.judged(cut.ids, placed, had_event)]
        long_periods = timing.long_periods(records, cut.outcomes, placed.eligible)
        return [*cut.notes, *found, *cut.silences.found(cut.ids, placed), *long_periods]


def _name(cutting: Cutting) -> str:
    return cutting.tables.frames[None].name


def _recorded(cutting: Cutting) -> Recorded | None:
    """A dated event's records, from the dates themselves and not from the periods."""
    records, people = cutting.records, cutting.people
    event = next((exit.date for exit in records.exits if exit.role == "event"), None)
    if event is None:
        return None
    date, close = cutting.date(event), cutting.calendar.shift(ZERO, records.every.times(len(cutting.times)))
    counted = (date.is_between(ZERO, EXIT) & (date < close)).fill_null(False).alias("counted")
    if isinstance(event, m.FirstRecord):
        keys = cutting.matched(event.selection.table).filter(cutting.flag(event.selection)).select(KEY).collect()
        dates = keys.lazy().select((KEY // ROOM).cast(pl.UInt32).alias("#person"), date_of(KEY).alias("#day"))
    else:
        dates = people.select(PERSON, date.alias("#day")).drop_nulls()
    total = dates.select(pl.len()).collect().item()
    is_early = pl.col("#day") < ZERO + (isinstance(event, m.FirstRecord) and event.after_zero)
    placed = dates.join(people.select(PERSON, ZERO), on="#person")
    tallies = placed.group_by(PERSON).agg(before=is_early.sum(), later=(~is_early).sum())
    rows = people.select(PERSON, counted).join(tallies, on="#person", how="left", maintain_order="left")
    before, later, due = rows.select("before", "later", "counted").fill_null(0).collect()
    return Recorded(before, later, due, dates.select(PERSON.null_count()).collect().item(), total)

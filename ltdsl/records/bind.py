"""From the user's tables to a binding of the person-time table."""

from collections import defaultdict

import polars as pl

from ltdsl.compiler.dated import model as m
from ltdsl.compiler.program import Program
from ltdsl.data.binding import Binding, Placed, Recorded
from ltdsl.data.codes import CodeCount
from ltdsl.data.errors import is_few
from ltdsl.data.frame import Frame
from ltdsl.data.input_files import Inputs
from ltdsl.diagnostics import DataError, Diagnostic, has_errors
from ltdsl.records import checks, hindsight, same_day, silence, timing
from ltdsl.records.calendar import ROOM, date_of
from ltdsl.records.cutting import EXIT, PERIOD, ZERO, Cutting
from ltdsl.records.listed import list_findings
from ltdsl.records.matching import PERSON, undecided_name
from ltdsl.records.outcomes import OutcomeCutting
from ltdsl.records.readings import KEY
from ltdsl.records.tables import Tables


def bind_lazily(program: Program, given: Inputs) -> Binding:
    """The cutting is part of the plan, and nothing is checked but the tables' headers and dates."""
    cutting = Cutting(Tables(program, given), eager=False)
    rows = cutting.rows.select(cutting.columns()).cache()
    return Binding(program, Frame(rows, rows.collect_schema().names(), _name(cutting), False, cutting.tables.labels))


def bind(program: Program, given: Inputs) -> Binding:
    cuts = _Cuts(program, given)
    return _CutBinding(program, cuts.of(program), cuts)


class _Cuts(dict[Program, "_Cut"]):
    """A study's outcomes are cut together, and so are those of each variant."""

    def __init__(self, study: Program, given: Inputs) -> None:
        self._given, self._together = given, {study: [*study.by_outcome.values()]}
        by_variant: dict[str, list[Program]] = defaultdict(list)
        for variant, program in (pair for outcome in study.by_outcome.values() for pair in outcome.variants.items()):
            self._together[program] = by_variant[variant.name]
            by_variant[variant.name].append(program)

    def of(self, program: Program) -> "_Cut":
        if program not in self:
            together = self._together[program]
            others, first = together[together.index(program) + 1 :], None
            whole = Cutting(Tables(program, self._given, *others), eager=True)
            notes, counts = _about_tables(whole), whole.tables.code_counts()
            for outcome in (program, *others):
                cutting = OutcomeCutting(whole, outcome, first) if others else whole
                self[outcome], first = _Cut(cutting, notes, counts), first or cutting
        return self[program]


def _about_tables(cutting: Cutting) -> list[Diagnostic]:
    checks.people_ids(cutting)
    read = cutting.tables.frames
    notes = [found for source in read for found in checks.rounded_ids(cutting.tables, source)]
    notes += [found for table in read if table for found in checks.left_out_records(cutting, table)]
    notes += [found for table in read if table for found in checks.dates_as_lengths(cutting, table)]
    notes += [found for source in read for found in checks.unmatched_text(cutting, source)]
    return notes + list(list_findings(cutting.tables.listed.values()))


class _Cut:
    """The records, cut and checked. Only what concerns people is kept, until it is known who is eligible."""

    def __init__(self, cutting: Cutting, notes: list[Diagnostic], code_counts: list[CodeCount]) -> None:
        self.program, self.carried = cutting.tables.program, cutting.tables.carried
        self.ids = checks.people_ids(cutting)
        tables = list(dict.fromkeys(selection.table for selection in cutting.records.selections))
        self.notes = [*notes, *hindsight.later_starts(cutting), *hindsight.own_rows(cutting)]
        if has_errors(self.notes):
            raise DataError(*self.notes)

        columns = cutting.columns()
        traces = timing.traces(cutting) | same_day.traces(cutting)
        rows = cutting.rows.select(*columns, PERSON, PERIOD, **traces).collect()
        table, traced = rows[:, : len(columns)], rows[:, len(columns) :].lazy()
        self.frame = Frame(table, table.columns, _name(cutting), True, cutting.tables.labels)
        self.findings = [
            *checks.placeholder_dates(cutting),
            *checks.left_out_people(cutting),
            *checks.wrong_dates(cutting),
            *checks.undecided_outcomes(cutting),
            *(finding for table in tables for finding in checks.wrong_lengths(cutting, table)),
            *(finding for table in tables for finding in checks.after_death(cutting, table)),
            *timing.prevalent_users(cutting, traced),
            *same_day.outcomes_at_once(cutting),
            *same_day.passed_over(cutting),
            *same_day.decision_day(cutting, traced),
            *same_day.conflicting_records(cutting),
            *same_day.both_drugs(cutting),
        ]
        self.without_id = list(checks.outcomes_without_id(cutting))
        self.silences = silence.Silences(cutting)
        self.arms = list(hindsight.arms(cutting))
        self.outcomes = traced.filter("#outcome").select(PERSON, "#changed").collect()
        self.recorded, lists = _recorded(cutting), {listed.name for listed in cutting.records.code_lists}
        self.code_counts = [count for count in code_counts if count.name in lists]

    def serves(self, variant: Program) -> bool:
        """Whether cutting the records for a variant would give this table again."""
        assert variant.records and self.program.records
        ours, theirs = (
            (p.records and p.records.lines, p.settings.seed, p.settings.decimal) for p in (self.program, variant)
        )
        held = {*self.carried, *variant.records.columns}
        return ours == theirs and all(reading.column.name in held for reading in variant.sources.readings)


class _CutBinding(Binding):
    def __init__(self, program: Program, cut: _Cut, cuts: _Cuts) -> None:
        super().__init__(program, cut.frame)
        self._cut, self._cuts, self.recorded, self.code_counts = cut, cuts, cut.recorded, cut.code_counts

    def varied(self, variant: Program) -> Binding:
        return _CutBinding(variant, self._cut if self._cut.serves(variant) else self._cuts.of(variant), self._cuts)

    def of_outcome(self, program: Program) -> Binding:
        return self if program is self.program else _CutBinding(program, self._cuts.of(program), self._cuts)

    def screen(self, placed: Placed) -> list[Diagnostic]:
        cut, records = self._cut, self.program.records
        assert records
        had_event = placed.eligible & pl.int_range(len(cut.ids), eager=True).is_in(cut.outcomes["#person"].implode())
        found = [found for finding in cut.findings for found in finding.judged(cut.ids, placed, had_event)]
        found += [error for count, error in cut.without_id if not is_few(count, int(had_event.sum()))]
        long_periods = timing.long_periods(records, cut.outcomes, placed.eligible)
        found += [found for arm in cut.arms for found in hindsight.spared_at_first(arm, placed.eligible)]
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
    undecided = 0
    if isinstance(event, m.FirstRecord):
        left_open = pl.col(undecided_name(records, event.selection)).sum()
        undecided = cutting.matched(event.selection.table).select(left_open).collect().item()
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
    return Recorded(
        before, later, due, dates.select(PERSON.null_count()).collect().item(), total + undecided, undecided
    )

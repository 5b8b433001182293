"""Values that are dated after a decision. This needs no guess, so everyone is checked."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import polars as pl

from ltdsl.audit.predictors import inputs_at
from ltdsl.cohort.cohort import Cohort
from ltdsl.compiler.sources import ColumnRead
from ltdsl.compiler.timeline import Node, Variable
from ltdsl.data.dates import read_dates
from ltdsl.data.errors import refuse
from ltdsl.diagnostics import Diagnostic, Label, counted, listing, literal
from ltdsl.util.arrays import Flags, Floats

_DAY = 86_400e6  # in microseconds


class _Dates:
    """Each dated node's dates as numbers, NaN where there is none, for the people still followed."""

    def __init__(self, cohort: Cohort) -> None:
        self.cohort = cohort
        self.readings: dict[Variable, list[ColumnRead]] = defaultdict(list)
        for reading in cohort.program.sources.dates:
            self.readings[reading.node.variable].append(reading)
        self.series = {node: dates for readings in self.readings.values() for node, dates in self._read(readings)}
        types = {dates.dtype.base_type(): node.variable for node, dates in self.series.items() if dates.count()}
        if pl.Float64 in types and len(types) > 1:
            numbers, calendar = types[pl.Float64], types.get(pl.Date) or types[pl.Datetime]
            message = f"{self.name(numbers)} holds plain numbers, but {self.name(calendar)} holds dates"
            raise refuse("wrong-date", message, self.readings[numbers][0].span, "give both as dates, or both as days")
        self.numbers = {node: _as_numbers(dates) for node, dates in self.series.items()}

    def _read(self, readings: list[ColumnRead]) -> Iterator[tuple[Node, pl.Series]]:
        # All of a variable's times are read as one, since any of them may show whether the day comes first.
        columns, followed = self.cohort.columns, self.cohort.followed
        parts = [columns.cells.read(r.column).head(followed[r.node.position]).to_frame("date") for r in readings]
        filled = [part if part["date"].count() else part.select(date=pl.repeat(None, len(part))) for part in parts]
        whole = pl.concat(filled, how="vertical_relaxed").to_series()
        dates, start = read_dates(whole.rename(readings[0].column.name), readings[0].span), 0
        for reading, part in zip(readings, parts, strict=True):
            yield reading.node, dates.slice(start, len(part))
            start += len(part)

    def name(self, variable: Variable, nodes: list[Node] | None = None) -> str:
        names = self.cohort.columns.translator.binding.names
        chosen = [r for r in self.readings[variable] if nodes is None or r.node in nodes]
        return listing(list({names[reading.column]: None for reading in chosen}), 3)

    def value(self, node: Node) -> np.ndarray:
        return self.cohort.array(self.cohort.program.values.cell(node))[0]

    def deadline(self, decision: Node) -> Floats:
        """The last moment at which something can be known to a decision."""
        dates = self.numbers[decision].copy()
        if previous := decision.variable.latest_before(decision.position):
            # A start date that is repeated while treatment goes on is not the date of this decision.
            now, before = self.value(decision), self.value(previous)[: len(dates)]
            dates[(dates == self.numbers[previous][: len(dates)]) & (now == before) & (now != 0)] = np.nan
        # A date without a time of day, which a column of times shows as midnight, lasts until the day's end.
        dates[self.series[decision].dtype.is_temporal() & (dates % _DAY == 0)] += _DAY - 1
        return dates


def _as_numbers(dates: pl.Series) -> Floats:
    if dates.dtype != pl.Float64:
        dates = dates.cast(pl.Datetime("us")).cast(pl.Int64)
    return np.asarray(dates.cast(pl.Float64).to_numpy())


def check_dates(cohort: Cohort, notes: bool) -> Iterator[Diagnostic]:
    if not cohort.program.sources.dates:
        return
    dates = _Dates(cohort)
    decisions = sorted(node for node in dates.numbers if node.role == "decide")
    # What is known at one decision is known at all that follow, so each is bound by the earliest of them.
    deadlines = {node: dates.deadline(node) for node in decisions}
    for decision, following in reversed(list(pairwise(decisions))):
        shared = deadlines[decision][: len(deadlines[following])]
        np.fmin(shared, deadlines[following], out=shared)
    inputs = {decision: inputs_at(cohort.program, decision) for decision in decisions}

    for variable, readings in dates.readings.items():
        late: dict[bool, list[tuple[Node, Node, Flags]]] = {True: [], False: []}  # by whether the decision uses it
        undated = 0
        for node in variable.nodes:
            when, there = dates.numbers[node], ~np.isnan(dates.value(node))
            undated += int(np.count_nonzero(there & np.isnan(when)))
            later = [decision for decision in decisions if decision > node]
            user = next((decision for decision in later if inputs[decision] >> node.position & 1), None)
            for decision in dict.fromkeys(filter(None, [user, *later[:1]])):
                count = len(deadlines[decision])
                if (after := there[:count] & (when[:count] > deadlines[decision])).any():
                    late[decision is user].append((node, decision, after))
                    break
        if late[True] or late[False]:
            yield _late(dates, variable, late[True] or late[False], used=bool(late[True]))
        elif variable.role != "decide" and not any(decision > variable.nodes[0] for decision in decisions):
            message = f"the dates in {dates.name(variable)} cannot be checked: no later decision has one"
            hint = "add `dated COLUMN` to the `decide` line"
            yield Diagnostic("undated", message, readings[0].span, hint, "note")
        if notes and undated:
            message = f"{counted(undated, 'value', 'values')} of `{variable.name}` could not be checked, "
            message += f"having no date in {dates.name(variable)}"
            yield Diagnostic("undated", message, readings[0].span, severity="note")


def _late(dates: _Dates, variable: Variable, late: list[tuple[Node, Node, Flags]], used: bool) -> Diagnostic:
    cohort, nodes = dates.cohort, [node for node, _, _ in late]
    people = np.concatenate([np.flatnonzero(after) for _, _, after in late])
    node, first, after = late[0]
    person = int(after.argmax())
    decision = next(
        other
        for other in sorted(dates.numbers)
        if other >= first and other.role == "decide" and dates.deadline(other)[person] < dates.numbers[node][person]
    )
    timeline = cohort.program.timeline
    message = f"`{variable.name}` is dated after the decision `{decision.name}`{' that uses it' * used}: "
    message += f"{counted(len(people), 'value', 'values')} of {dates.name(variable, nodes)}{timeline.at(*nodes)}"
    message += f", for {cohort.who(np.unique(people))}"
    example = f"`{timeline.label(node)}` is dated {literal(dates.series[node][person])}, "
    example += f"and `{timeline.label(decision)}` {literal(dates.series[decision][person])}"
    hint = f"for {cohort.ids.name} {literal(cohort.ids[person])}, {example}; "
    hint += "take the last value from before the decision, or declare the variable below it"
    related = (Label(decision.variable.span, f"dated by {dates.name(decision.variable, [decision])}"),)
    return Diagnostic("dated-late", message, variable.span, hint, "error" if used else "note", related=related)

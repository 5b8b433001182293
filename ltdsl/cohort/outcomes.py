"""Account for every outcome in the data: each is counted, or set aside for one reason."""

from typing import NamedTuple

import numpy as np
import polars as pl

from ltdsl.compiler.timeline import Node
from ltdsl.compiler.values import leaves
from ltdsl.data.binding import Recorded
from ltdsl.data.cells import Cells
from ltdsl.data.errors import refuse
from ltdsl.plan.columns import Columns
from ltdsl.util.arrays import Flags, Floats, Integers


class Outcomes(NamedTuple):
    stage: str  # recorded; then unplaced, undecided, excluded, before, counted, repeat, censor, competing or after
    name: str | None
    outcomes: int


def account(columns: Columns, eligible: Flags, exit: Integers, excluded: list[tuple[str, Flags]]) -> list[Outcomes]:
    """`columns` covers everyone in the table. Raises DataError if the totals disagree."""
    program = columns.translator.program
    timeline, heads = program.timeline, heads_of(columns)
    recorded = columns.translator.binding.recorded or _in_cells(columns, exit)
    before, later, counted = (series.to_numpy() * heads for series in recorded[:3])
    if program.records:  # the dates know nothing of a censoring that has none
        undated = [node.position for node in timeline.where("censor") if not program.records.is_dated(node.name)]
        counted[np.isin(exit, undated) & (timeline.outcome.role == "event")] = 0

    def by_exit(amounts: Floats) -> Floats:
        return np.bincount(exit, amounts * eligible, len(timeline.nodes) + 1).astype(float)

    leaving, uncounted = by_exit(heads), by_exit(later - counted)
    rows = [("unplaced", None, recorded.unplaced)] * bool(recorded.unplaced)
    rows += [("undecided", None, recorded.undecided)] * bool(recorded.undecided)
    parts: list[tuple[str, str | None, float]] = [
        *rows,
        *(("excluded", criterion, (before + later) @ left_out) for criterion, left_out in excluded),
        ("before", None, before @ eligible),
        ("counted", None, counted @ eligible),
    ]
    agrees = leaving.sum() + sum(heads @ left_out for _, left_out in excluded) == heads.sum()
    for variable in timeline.variables.values():
        positions = [node.position for node in variable.nodes]
        if variable.role == "event":
            agrees &= leaving[positions].sum() == counted @ eligible and uncounted.min() >= 0
            parts.append(("repeat", None, uncounted[positions].sum()))
        elif variable.role in ("censor", "competing"):
            parts.append((variable.role, variable.name, uncounted[positions].sum()))
    parts.append(("after", None, uncounted[-1]))
    total = recorded.total if recorded.total is not None else (before + later).sum()
    if not agrees or sum(count for *_, count in parts) != total:
        message = f"the people, or the {total:,.0f} recorded `{timeline.outcome.name}`, do not add up to those analysed"
        raise refuse("flow", message, timeline.outcome.span, "this is a fault in ltdsl: please report it")
    return [Outcomes(stage, name, round(count)) for stage, name, count in [("recorded", None, total), *parts]]


def heads_of(columns: Columns) -> Floats:
    """Nothing has checked the frequencies yet, and a bad one counts as 0."""
    if frequency := columns.translator.program.units.get("frequency"):
        given = columns.series(frequency.value).cast(pl.Float64, strict=False).to_numpy()
        return np.where((given >= 0) & (given < 2**53), given, 0).round()
    return np.ones(len(columns.cells.ids))


def _is_recorded(values: pl.Series, node: Node) -> Flags:
    if node.role == "event" or node.variable.kind == "binary":
        values = values if values.dtype.is_numeric() else values.cast(pl.Float64, strict=False)
        return (values == 1).fill_null(False).to_numpy()
    return values.is_not_null().to_numpy()


def _in_cells(columns: Columns, exit: Integers) -> Recorded:
    """An event, or a binary outcome, is recorded wherever it is 1. Any other is wherever it has a value."""
    program = columns.translator.program
    before, later = _off_the_grid(columns)
    counted = np.zeros(len(exit), np.int32)
    for node in program.timeline.outcome.nodes:
        recorded = _is_recorded(columns.series(program.values.cell(node)), node)
        later += recorded
        counted += recorded & (exit >= node.position)
    return Recorded(pl.Series(before), pl.Series(later), pl.Series(counted))


def _off_the_grid(columns: Columns) -> tuple[Integers, Integers]:
    """Each person's outcomes on rows of long data before the first time, and on other rows that no time reads."""
    program, binding, people = columns.translator.program, columns.translator.binding, columns.cells.people
    node, times, everyone = program.timeline.outcome.nodes[-1], program.timeline.times, len(people.ids)
    definition, on_grid = program.sources.definitions[node.position], people.rows >= 0
    reads = leaves(definition, "read", "cell", "present")
    of_one_row = all(read.op == "read" and read.leaf.row in (None, node.index) for read in reads)
    if not (binding.time and of_one_row and node.variable.repeated and np.count_nonzero(on_grid) < len(people.person)):
        return np.zeros(everyone, np.int32), np.zeros(everyone, np.int32)
    is_off = np.ones(len(people.person), bool)
    is_off[people.rows[on_grid]] = False
    # Each such row is read as if it were a person's own at the outcome's last time.
    rows = np.flatnonzero(is_off).astype(np.int32)
    person, counts = people.person[rows], [len(rows) * (index == node.index) for index in range(len(times))]
    strays = people._replace(
        first_row=people.first_row[person], rows=np.broadcast_to(rows[:, None], (len(rows), len(times)))
    )
    values = Columns(columns.translator, Cells(binding, strays, None, counts), [len(rows)]).series(definition)
    recorded, is_early = (
        _is_recorded(values, node),
        binding.frame.column(binding.time).gather(rows).to_numpy() < times[0],
    )
    return np.bincount(person[recorded & is_early], None, everyone), np.bincount(
        person[recorded & ~is_early], None, everyone
    )

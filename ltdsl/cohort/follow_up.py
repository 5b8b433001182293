"""Who is eligible, and where on the timeline each person's follow-up ends."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ltdsl.cohort.checks import check_kind
from ltdsl.cohort.enrolment import Enrolment, always_excluded, enrol, judged, unseen_past
from ltdsl.cohort.missing import missing_value, source_of, unusable
from ltdsl.cohort.outcomes import Outcomes
from ltdsl.cohort.words import check_words
from ltdsl.compiler.timeline import EXITS, Node
from ltdsl.data.errors import refuse, who
from ltdsl.diagnostics import DataError, Diagnostic
from ltdsl.plan.columns import Columns
from ltdsl.util.arrays import Flags, Integers


class FollowUp(NamedTuple):
    eligible: Flags  # (everyone in the table,)
    exit: Integers  # the position of the node that ended follow-up, or one past the last node
    excluded: list[tuple[str, Flags]]  # by each criterion in turn
    notes: list[Diagnostic]
    outcomes: Sequence[Outcomes] = ()  # what became of each that is recorded
    enrolment: Enrolment | None = None  # in nested trials. The eligible are then those who enter any


def follow(columns: Columns) -> FollowUp:
    """`columns` covers everyone in the table, at every time."""
    program, people = columns.translator.program, columns.cells.people
    timeline, binding = program.timeline, columns.translator.binding
    eligible, undecided, excluded = (~always_excluded(columns), [], []) if timeline.openings else _eligibility(columns)
    exit = np.full(len(eligible), len(timeline.nodes), np.min_scalar_type(len(timeline.nodes)))
    notes: list[Diagnostic] = []
    followed = eligible.copy()
    present = np.ascontiguousarray((people.rows >= 0).T)  # (times, people)
    needs_row = {reading.node for reading in program.sources.readings if reading.column.row is not None}
    checked_time, enrolment = -1, None

    for node in timeline.nodes[: timeline.outcome.nodes[-1].position + 1]:
        if node in needs_row and node.index > checked_time:
            checked_time = node.index
            if (absent := followed & ~present[node.index] & (columns.cells.first_index <= node.index)).any():
                raise _reversed_coding(columns, node, exit, followed, absent) or _missing_row(columns, node, absent)
        if binding.frame.words:
            check_words(binding, people, node, followed)
        if timeline.openings and node == timeline.openings[-1]:
            enrolment, excluded = enrol(columns, exit)
            eligible = np.asarray(enrolment.entered.any(axis=0))
            followed &= eligible
            notes += unseen_past(columns, enrolment)
        elif node == timeline.entry and not timeline.openings:
            for criterion, unknown in zip(program.eligibility, undecided, strict=True):
                if (gone := unknown & eligible & ~followed).any():
                    message = f"follow-up ends before `{criterion.name}` is known for {who(people.ids.filter(gone))}"
                    hint = "use an earlier value, or leave them out, as in `include when not any(died[..t-1])`"
                    raise refuse("missing-value", message, criterion.span, hint)
                if len(lacking := np.flatnonzero(unknown & eligible)):
                    raise unusable(columns, criterion.value, lacking, criterion.name, "eligibility", criterion.span)
        if node.role in EXITS:
            series = columns.series(program.values.cell(node))
            flags = series.to_numpy() if series.dtype.is_numeric() else np.full(len(series), np.nan)
            leaving = followed & (flags == 1)
            if (followed & (flags != 0) & ~leaving).any():
                # An earlier decision that is missing too is the better place to point at.
                for earlier in timeline.where("decide", "outcome"):
                    if earlier < node:
                        check_present(columns, earlier, exit, eligible & (exit > earlier.position))
                check_present(columns, node, exit, followed)
                check_kind(columns, node, followed)
            notes += _check_losses(columns, node, followed, leaving)
            exit[np.flatnonzero(leaving)] = node.position
            followed ^= leaving
    return FollowUp(eligible, exit, excluded, _gaps(columns, exit, present) + notes, enrolment=enrolment)


def check_present(columns: Columns, node: Node, exit: Integers, followed: Flags | None = None) -> None:
    """Whoever is followed has every decision, exit and outcome. `exit` is in the order of `columns`."""
    series = columns.series(columns.translator.program.values.cell(node))
    if series.has_nulls():
        followed = np.ones(len(series), bool) if followed is None else followed
        followed = followed & (columns.cells.first_index[: len(series)] <= node.index)
        if (absent := followed & series.is_null().to_numpy()).any():
            error = missing_value(columns, node, np.flatnonzero(absent))
            raise _reversed_coding(columns, node, exit, followed, absent) or error


def _eligibility(columns: Columns) -> tuple[Flags, list[Flags], list[tuple[str, Flags]]]:
    """Those whom no criterion excludes; those whom each cannot judge; those whom each excludes."""
    program = columns.translator.program
    eligible = np.ones(len(columns.cells.ids), bool)
    undecided, excluded = [], []
    for criterion in program.eligibility:
        fails, unknown = judged(columns, criterion.value)
        undecided.append(unknown)
        excluded.append((criterion.name, eligible & fails))
        eligible &= ~excluded[-1][1]
        if not eligible.any():
            raise refuse(
                "empty", f"nobody is left after `{criterion.name}`", criterion.span, "check its units and spelling"
            )
    return eligible, undecided, excluded


def _missing_row(columns: Columns, node: Node, absent: Flags) -> DataError:
    program = columns.translator.program
    when = program.timeline.when([node.index])
    message = f"there is no row{when} for {who(columns.cells.ids.filter(absent))}, though still followed"
    hint = "if people's rows stop when they are lost, end the block with `censor lost when last_row`"
    if node.index == 0:
        hint = "everyone needs a row at the first time: count time from each person's entry, or change the grid"
    return refuse("missing-row", message, program.layout.span, hint)


def _reversed_coding(columns: Columns, node: Node, exit: Integers, followed: Flags, absent: Flags) -> DataError | None:
    """Where nobody with a 0 is seen again, and some had a 1, the 1s are those who stayed."""
    censors = [other for other in columns.translator.program.timeline.where("censor") if other < node]
    lost = [other for other in censors if (exit == other.position).any()]
    if not lost or absent.sum() < followed.sum() or node.index > lost[0].index + 1:
        return None
    stopping = who(columns.cells.ids.gather(np.flatnonzero(absent)))
    return _reversed(columns, lost[0], f"the data stop for all {stopping} with a 0")


def _reversed(columns: Columns, node: Node, evidence: str) -> DataError:
    message = f"{source_of(columns, node)} seems to be coded the other way round: {evidence}"
    hint = f"1 must mean lost; if it means observed, write `censor lost when {node.name} == 0`"
    return refuse("reversed-censoring", message, node.variable.span, hint)


def _check_losses(columns: Columns, node: Node, followed: Flags, leaving: Flags) -> list[Diagnostic]:
    if node.role != "censor" or node != node.variable.nodes[0] or 2 * leaving.sum() <= followed.sum():
        return []
    lost = f"{who(columns.cells.ids.filter(leaving))} of {followed.sum():,} are lost at once"
    error = _reversed(columns, node, lost)
    # A column that is 1 for most people is suspect. A condition that the analyst wrote out is less so.
    is_column = columns.translator.program.sources.definitions[node.position].op == "read"
    if leaving.sum() == followed.sum() or (is_column and _most_go_on(columns, node, leaving)):
        raise error
    return [error.diagnostics[0]._replace(severity="warning")]


def _most_go_on(columns: Columns, node: Node, leaving: Flags) -> bool:
    """Whether the people with a 1 are seen again more often than those with a 0."""
    program = columns.translator.program
    later = [other for other in program.timeline.where("decide", "event", "outcome") if other > node]
    seen = columns.series(program.values.cell(later[0])).is_not_null().to_numpy()
    return bool(seen[leaving].mean() > max(0.5, seen[~leaving].mean()))


def _gaps(columns: Columns, exit: Integers, present: Flags) -> list[Diagnostic]:
    """`last_row` censors at a gap, though rows follow it."""
    program = columns.translator.program
    gaps = np.zeros(len(exit), bool)
    nodes = [node for node in program.timeline.where("censor") if _reads_rows(columns, node)]
    for node in nodes:
        lost = np.flatnonzero((exit == node.position) & ~present[node.index + 1])
        gaps[lost] = present[node.index + 1 :, lost].any(axis=0)
    if not gaps.any():
        return []
    message = f"a gap in their rows censors {who(columns.cells.ids.filter(gaps))}; their later rows are ignored"
    hint = "to keep following them, add the missing rows and declare their covariates `carried`"
    return [Diagnostic("gap", message, nodes[0].variable.span, hint, "warning")]


def _reads_rows(columns: Columns, node: Node) -> bool:
    cell = columns.translator.program.values.cell(node)
    return any(needed.op == "present" for needed in columns.translator.needs(cell))

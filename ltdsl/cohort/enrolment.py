"""Who enters each nested trial: whoever is followed at its opening, and meets every criterion there."""

from typing import NamedTuple

import numpy as np

from ltdsl.cohort.missing import unusable
from ltdsl.cohort.outcomes import heads_of
from ltdsl.compiler.values import Value
from ltdsl.data.errors import refuse, who
from ltdsl.diagnostics import Diagnostic
from ltdsl.plan.columns import Columns
from ltdsl.util.arrays import Flags, Floats, Integers

NEVER_AT_RISK = "followed when a trial opens"


class Enrolment(NamedTuple):
    entered: Flags  # (openings, everyone in the table)
    screened: (
        Floats  # (1 + criteria, 2): the person-trials and people who are followed, and whom each criterion excludes
    )


def enrol(columns: Columns, exit: Integers) -> tuple[Enrolment, list[tuple[str, Flags]]]:
    """Those who enter no trial are counted under the criterion that kept them out of the first that they could."""
    program, heads = columns.translator.program, heads_of(columns)
    openings, criteria = program.timeline.openings, program.eligibility
    entered, times = np.zeros((len(openings), len(exit)), bool), np.zeros((1 + len(criteria), len(exit)), np.int16)
    first_failed = np.full(len(exit), -1)
    for number, opening in enumerate(openings):
        left = (columns.cells.first_index <= opening.index) & (exit >= opening.position)
        times[0] += left
        undecided = []
        for place, criterion in enumerate(criteria):
            fails, unknown = judged(columns, criterion.value.operands[number])
            first_failed[left & fails & (first_failed < 0)] = place
            times[1 + place] += left & fails
            left &= ~fails
            undecided.append(unknown)
        for criterion, unknown in zip(criteria, undecided, strict=True):
            if len(lacking := np.flatnonzero(unknown & left)):
                value = criterion.value.operands[number]
                raise unusable(columns, value, lacking, criterion.name, "eligibility", criterion.span)
        entered[number] = left
    never = ~entered.any(axis=0)
    excluded = [(NEVER_AT_RISK, never & (first_failed < 0))] * bool((never & (first_failed < 0)).any())
    excluded += [(criterion.name, never & (first_failed == place)) for place, criterion in enumerate(criteria)]
    if never.all():
        lasts = [(own.name, own.span) for own, failed in zip(criteria, times[1:], strict=True) if failed.any()]
        name, span = lasts[-1] if lasts else (NEVER_AT_RISK, program.layout.span)
        raise refuse("empty", f"nobody is left in any trial after `{name}`", span, "check its units and spelling")
    return Enrolment(entered, np.stack([times @ heads, (times > 0) @ heads], axis=1)), excluded


def judged(columns: Columns, criterion: Value) -> tuple[Flags, Flags]:
    """Those whom it excludes, and those whom it cannot judge."""
    fails = columns.series(columns.translator.program.values.apply("not", criterion)).cast(bool)
    return fails.fill_null(False).to_numpy(), fails.is_null().to_numpy()


def always_excluded(columns: Columns) -> Flags:
    """By a criterion that is the same at every opening. Nothing more is asked of their data."""
    excluded = np.zeros(len(columns.cells.ids), bool)
    for criterion in columns.translator.program.eligibility:
        if len(set(criterion.value.operands)) == 1:
            excluded |= judged(columns, criterion.value.operands[0])[0]
    return excluded


def unseen_past(columns: Columns, enrolment: Enrolment) -> list[Diagnostic]:
    """A washout that reaches back before a person's first row takes them as untreated then."""
    program, first_index = columns.translator.program, columns.cells.first_index
    timeline, notes = program.timeline, []
    for criterion in program.eligibility:
        unseen = np.zeros(len(first_index), bool)
        for opening, value, entered in zip(timeline.openings, criterion.value.operands, enrolment.entered, strict=True):
            if read := [node for node in timeline.members(value.inputs & timeline.decisions) if node < opening]:
                unseen |= entered & (first_index > read[-1].index) & (read[-1].variable.item.initially is None)
        if unseen.any():
            message = f"`{criterion.name}` looks back before the first row of {who(columns.cells.ids.filter(unseen))}"
            message += ", who count as untreated then"
            hint = "if they may have been treated, ask for the history too, as in `include when not missing(x[t-6])`"
            notes.append(Diagnostic("prevalent-user", message, criterion.span, hint, "warning"))
    return notes

"""From a table to a checked cohort."""

from functools import partial

import numpy as np
import polars as pl

from ltdsl.cohort.baselines import check_baselines, differing_rows
from ltdsl.cohort.checks import check_kinds, check_rows
from ltdsl.cohort.cohort import Cohort
from ltdsl.cohort.follow_up import FollowUp, check_present, follow
from ltdsl.cohort.levels import check_levels
from ltdsl.cohort.outcomes import account
from ltdsl.cohort.same_row import check_same_row
from ltdsl.cohort.silence import check_silence
from ltdsl.compiler.timeline import EXITS
from ltdsl.data.binding import Binding, Placed
from ltdsl.data.cells import Cells
from ltdsl.data.people import People, find_people
from ltdsl.diagnostics import DataError, has_errors
from ltdsl.plan.columns import Columns
from ltdsl.plan.expressions import Translator
from ltdsl.util.threads import both


def place(binding: Binding) -> tuple[Translator, People, FollowUp]:
    """Who is eligible, and for how long each is followed. Raises DataError where the data do not say."""
    timeline = binding.program.timeline
    people, translator = find_people(binding), Translator(binding)
    everyone = len(people.ids)
    check_rows(binding, people, np.zeros(everyone, int))
    columns = Columns(
        translator, Cells(binding, people, None, [everyone] * len(timeline.times)), [everyone] * len(timeline.nodes)
    )
    try:
        follow_up, differing = both(
            partial(follow, columns), partial(differing_rows, binding, people), everyone > 5_000
        )
    except DataError:  # a misspelt level may be the cause
        if has_errors(notes := list(check_levels(columns.cells, None))):
            raise DataError(*notes, *binding.notes) from None
        raise
    notes = [*binding.notes, *check_levels(columns.cells, follow_up), *check_same_row(columns, follow_up)]
    notes += () if has_errors(notes) else check_silence(columns, follow_up)
    excluded = {criterion: pl.Series(left_out) for criterion, left_out in follow_up.excluded}
    placed = Placed(binding.program, pl.Series(follow_up.eligible), excluded, pl.Series(follow_up.exit), columns.series)
    placed = placed._replace(entered=list(map(pl.Series, follow_up.enrolment.entered if follow_up.enrolment else ())))
    if has_errors(notes := notes + binding.screen(placed)):
        raise DataError(*notes)
    outcomes = account(columns, follow_up.eligible, follow_up.exit, follow_up.excluded)
    del columns, placed

    index_at = np.array([node.index for node in timeline.nodes] + [len(timeline.times) - 1], np.int16)
    last_index = np.where(follow_up.eligible, index_at[follow_up.exit], -1)
    check_rows(binding, people, last_index)
    check_baselines(binding, people, last_index, differing)
    return translator, people, follow_up._replace(notes=notes + follow_up.notes, outcomes=outcomes)


def assemble(binding: Binding) -> Cohort:
    timeline = binding.program.timeline
    translator, people, follow_up = place(binding)
    # The longest followed come first, so that every risk set is a prefix and every slice a view.
    order = np.argsort(len(timeline.nodes) - follow_up.exit, kind="stable")
    cohort = Cohort(translator, people, follow_up, order[follow_up.eligible[order]])
    nodes = [node for node in timeline.nodes[: timeline.outcome.nodes[-1].position + 1] if node.role not in EXITS]
    checked, exits = set(nodes), follow_up.exit[cohort.order]
    cohort.columns.cells.load(r.column for r in binding.program.sources.readings if r.node in checked)
    for node in nodes:
        if node.role in ("decide", "outcome"):
            check_present(cohort.columns, node, exits)
    check_kinds(cohort.columns, nodes)
    return cohort

"""Arrange a cohort for anything drawn at random, so that the draw owes nothing to the order of the table's rows."""

import numpy as np

from ltdsl.cohort.cohort import Cohort
from ltdsl.compiler.timeline import EXITS
from ltdsl.data.errors import refuse
from ltdsl.util import limits
from ltdsl.util.arrays import Integers


def arranged(cohort: Cohort, one_row_each: bool) -> tuple[Cohort, Integers]:
    """The cohort, and each row's independent unit: its cluster, or its own number.

    With `one_row_each`, a row that stands for several people is written out, since they may fall in different folds.
    """
    sample = cohort.sample
    rank = cohort.order if cohort.program.layout.id else _rank_by_values(cohort)
    rows = np.lexsort([rank, -cohort.follow_up.exit[cohort.order].astype(int)])
    frequency = sample.frequency
    if one_row_each and frequency is not None:
        if sample.people > limits.WRITTEN_OUT_PEOPLE:
            message = (
                f"cross-fitting and learners other than `glm` need a row for each of {sample.people:,.0f} people, "
                f"and at most {limits.WRITTEN_OUT_PEOPLE:,} are allowed"
            )
            raise refuse("limit", message, cohort.program.units["frequency"].span, "use `glm`, with one fold")
        rows, frequency = np.repeat(rows, frequency[rows].astype(int)), None
    if frequency is not sample.frequency or (np.diff(rows) != 1).any():
        cohort = Cohort(cohort.columns.translator, cohort.columns.cells.people, cohort.follow_up, cohort.order[rows])
        cohort.sample = sample._replace(
            followed=cohort.followed,
            frequency=None if frequency is None else frequency[rows],
            weight=None if sample.weight is None else sample.weight[rows],
            cluster=None if sample.cluster is None else np.unique(sample.cluster[rows], return_inverse=True)[1],
        )
    cluster = cohort.sample.cluster
    return cohort, np.argsort(np.argsort(rank[rows], kind="stable")) if cluster is None else cluster


def _rank_by_values(cohort: Cohort) -> Integers:
    """Without ids, people are told apart by their values, in the order of the timeline. Those who tie are alike."""
    program, people = cohort.program, cohort.sample.rows
    counts = program.units["frequency"].value.inputs if "frequency" in program.units else 0
    nodes = [node for node in program.timeline.nodes if node <= program.timeline.outcome.nodes[-1]]
    rank = np.zeros(people, np.int64)
    for node in sorted(nodes, key=lambda node: counts >> node.position & 1):
        key = np.zeros(people, np.int64)
        if node.role in EXITS:
            key[: cohort.followed[node.position + 1]] = 1
        else:
            series = cohort.columns.series(program.values.cell(node))
            key[: len(series)] = series.rank("dense").fill_null(0).to_numpy()
        distinct, rank = np.unique(rank * (people + 1) + key, return_inverse=True)
        if len(distinct) == people:
            break
    return rank

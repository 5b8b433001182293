"""What the table holds that the study ignores, and what it lacks that the study fills in."""

from collections.abc import Iterator

import numpy as np

from ltdsl.audit.panel import Panel, Signal
from ltdsl.compiler.timeline import COVARIATES, EXITS, Variable
from ltdsl.diagnostics import Diagnostic, counted, listing


def after_exit(panel: Panel) -> Iterator[Diagnostic]:
    """`panel` covers everyone."""
    cohort, timeline = panel.cohort, panel.timeline
    exits, cells = timeline.where(*EXITS), cohort.columns.cells
    if not exits:
        return
    left = np.full(panel.size, len(timeline.times))  # the index of the time at which each person leaves
    for node in exits:
        left[panel.followed[node.position + 1] : panel.followed[node.position]] = node.index
    hint = "if follow-up did go on, the line that ends it is wrong, or stands too early in the timeline"

    rows = cells.people.rows[cohort.order] >= 0  # (people, times); no times in wide data
    if (ignored := rows & (np.arange(rows.shape[1]) > left[:, None])).any():
        message = f"{counted(ignored.sum(), 'row stands', 'rows stand')} after the end of follow-up, "
        message += f"for {cohort.who(np.flatnonzero(ignored.any(axis=1)))}; nothing there is used"
        yield Diagnostic("after-exit", message, exits[0].variable.span, hint, "note")

    holders: dict[Variable, list[np.ndarray]] = {}
    names: dict[Variable, dict[str, None]] = {}
    for node, read, *_ in panel.program.sources.readings:
        if panel.program.sources.definitions[node.position].op != "read":
            continue
        start = panel.followed[node.position]
        beyond = cells.read(read).slice(start)
        held = beyond.is_not_null().to_numpy()
        if node.role in EXITS:  # to fill such a column with 0, or to go on repeating a 1, is usual
            held = (beyond.cast(float, strict=False) == 1).fill_null(False).to_numpy()
            held = held & (left[start : start + len(held)] == node.index)
        if held.any():
            holders.setdefault(node.variable, []).append(start + np.flatnonzero(held))
            names.setdefault(node.variable, {})[cohort.columns.translator.binding.names[read]] = None
    for variable, parts in holders.items():
        people = np.concatenate(parts)
        values = counted(len(people), "value", "values") + " of 1" * (variable.role in EXITS)
        message = f"{values} in {listing(list(names[variable]), 3)} stood after the end of follow-up, "
        message += f"for {cohort.who(np.unique(people))}; nothing there is used"
        yield Diagnostic("after-exit", message, variable.span, hint, "note")


def filled(panel: Panel) -> Iterator[Diagnostic]:
    """How much of each covariate is missing, and what takes its place."""
    for variable in panel.timeline.variables.values():
        cells = map(panel.program.values.cell, variable.nodes)
        if variable.role not in COVARIATES or not any(panel.cohort.columns.series(cell).has_nulls() for cell in cells):
            continue
        missing = panel.values(Signal(variable, "missing"), variable.nodes)  # (nodes, people)
        lacking, total = missing == 1, np.count_nonzero(missing == missing)
        earlier = np.logical_or.accumulate(missing == 0)
        initially = variable.item.initially
        if start := panel.timeline.variables.get(getattr(initially, "name", "")):
            earlier |= panel.values(Signal(start, "missing"), start.nodes[:1]) == 0
        elif initially:
            earlier[:] = True
        carried = int(np.count_nonzero(lacking & earlier)) * variable.item.carried
        rest = int(lacking.sum()) - carried
        parts = [f"{carried:,} carried from an earlier time"] * bool(carried)
        fate = "flagged" if variable.item.flagged else "imputed" if variable.item.imputed else "left missing"
        parts += [f"{rest:,} {fate}"] * bool(rest)
        message = f"{panel.describe(Signal(variable), variable.nodes)} lacks {lacking.sum():,} of {total:,} values "
        message += f"({lacking.sum() / total:.1%}), for {panel.cohort.who(np.flatnonzero(lacking.any(axis=0)))}: "
        hint = "a model or rule that needs one will stop the run" * bool(rest and fate == "left missing")
        yield Diagnostic("incomplete", message + " and ".join(parts), variable.span, hint, "note")

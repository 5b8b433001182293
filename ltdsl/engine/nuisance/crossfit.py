"""Cut the people into folds for cross-fitting."""

from collections.abc import Iterator

import numpy as np

from ltdsl.compiler.program import Program
from ltdsl.compiler.timeline import EXITS, OUTCOMES, Variable
from ltdsl.diagnostics import DataError, Diagnostic
from ltdsl.engine.context import Context
from ltdsl.engine.nuisance.choose import learners_of
from ltdsl.engine.nuisance.folds import Fold
from ltdsl.learners.splits import deal
from ltdsl.util.arrays import Flags, Numbers

_USUAL_FOLDS = 5
_RARE_SHARE, _RARE_PER_FOLD = 0.1, 4


def fold_count(program: Program) -> int:
    return program.settings.folds or (1 if all(one.kind == "glm" for one in learners_of(program)) else _USUAL_FOLDS)


def cut_folds(context: Context, seed: int) -> list[Fold]:
    """Clusters stay whole, and so do the copies of a person in a bootstrap resample, being one row."""
    program, sample, wanted = context.program, context.sample, fold_count(context.program)
    if wanted == 1:
        return [Fold()]
    assert context.unit is not None
    counted = np.ones(sample.rows, bool) if sample.fit_weights is None else sample.fit_weights > 0
    fold = np.zeros(sample.rows, int)  # whoever counts for nothing is in no fit, and any fold may predict for them
    fold[counted] = deal(context.unit[counted], [mark[counted] for mark in _rare(context, wanted)], wanted, seed)
    folds = int(fold.max()) + 1
    if folds < wanted:
        units = "people" if sample.cluster is None else "clusters"
        span = program.units["cluster"].span if "cluster" in program.units else program.setting_spans.get("folds")
        if folds == 1:
            message = f"cross-fitting needs at least two {units}"
            raise DataError(Diagnostic("thin-fold", message, span, "`set folds = 1` turns it off"))
        message = f"there are only {folds} {units}, so there are {folds} folds and not {wanted}"
        context.notes.add(Diagnostic("thin-fold", message, span, severity="note"))
    return [Fold(fold == number) for number in range(folds)]


def _rare(context: Context, folds: int) -> Iterator[Numbers]:
    """What the folds must share evenly, the outcome first. What is common evens out by chance."""
    sample, timeline = context.sample, context.program.timeline
    few = max(_RARE_SHARE * sample.rows, _RARE_PER_FOLD * folds)
    for variable in sorted(timeline.variables.values(), key=lambda variable: variable.role not in OUTCOMES):
        if variable.role in EXITS:
            when = np.zeros(sample.rows, int)
            for node in variable.nodes:
                when[sample.followed[node.position + 1] : sample.followed[node.position]] = node.position + 1
            if np.count_nonzero(when) < few * len(variable.nodes):
                yield from (when > 0, when)
        elif variable.role in ("outcome", "decide") and variable.kind == "binary":
            yield from (ever for value in (1, 0) if (ever := _ever(context, variable, value)).sum() < few)


def _ever(context: Context, variable: Variable, value: int) -> Flags:
    ever, last = np.zeros(context.sample.rows, bool), context.program.timeline.outcome.nodes[-1]
    for node in (node for node in variable.nodes if node <= last):
        followed = context.sample.followed[node.position]
        ever[:followed] |= context.cohort.array(context.program.values.cell(node))[0][:followed] == value
    return ever

"""Cut the people into folds for cross-fitting."""

from collections.abc import Iterator

import numpy as np

from ltdsl.compiler.program import Program
from ltdsl.compiler.timeline import EXITS, OUTCOMES, Variable
from ltdsl.diagnostics import DataError, Diagnostic
from ltdsl.engine.context import Context
from ltdsl.engine.findings import Log, Note
from ltdsl.engine.nuisance.choose import learners_of
from ltdsl.learners.splits import deal
from ltdsl.util.arrays import Flags, Numbers

_USUAL_FOLDS = 5
_RARE_SHARE, _RARE_PER_FOLD = 0.1, 4


def fold_count(program: Program) -> int:
    is_plain = all(learner.kind == "glm" for learner in learners_of(program))
    return program.settings.folds or (1 if is_plain else _USUAL_FOLDS)


def splits_people(program: Program) -> bool:
    """Into folds, or within a learner."""
    return fold_count(program) > 1 or any(learner.kind not in ("glm", "mean") for learner in learners_of(program))


def cut_folds(context: Context, seed: int) -> tuple[list[Flags | None], Log]:
    """Whom each fold holds out. Clusters stay whole, and so do a person's copies in a resample, being one row."""
    program, sample, wanted = context.program, context.sample, fold_count(context.program)
    if wanted == 1:
        return [None], []
    assert context.unit is not None
    counted = sample.mass > 0
    fold = np.zeros(sample.rows, int)  # whoever counts for nothing is in no fit, and any fold may predict for them
    fold[counted] = deal(context.unit[counted], [mark[counted] for mark in _rare(context, wanted)], wanted, seed)
    folds: list[Flags | None] = [fold == number for number in range(fold.max() + 1)]
    units = "people" if sample.cluster is None else "clusters"
    span = program.units["cluster"].span if "cluster" in program.units else program.setting_spans.get("folds")
    if len(folds) == 1:
        message = f"cross-fitting needs at least two {units}"
        raise DataError(Diagnostic("thin-fold", message, span, "`set folds = 1` turns it off"))
    message = f"there are only {len(folds)} {units}, so there are {len(folds)} folds and not {wanted}"
    return folds, [Note(Diagnostic("thin-fold", message, span, severity="note"))] if len(folds) < wanted else []


def _rare(context: Context, folds: int) -> Iterator[Numbers]:
    """What the folds must share evenly, the outcome first. What is common evens out by chance."""
    sample, timeline = context.sample, context.program.timeline
    few = max(_RARE_SHARE * sample.rows, _RARE_PER_FOLD * folds)
    for variable in sorted(timeline.variables.values(), key=lambda variable: variable.role not in OUTCOMES):
        if variable.role in EXITS:
            when = np.zeros(sample.rows, int)
            for node in variable.nodes:
                when[sample.leaving(node)] = node.position + 1
            if np.count_nonzero(when) < few * len(variable.nodes):
                yield from (when > 0, when)
        elif variable.role in ("outcome", "decide") and variable.kind == "binary":
            yield from (ever for value in (1, 0) if (ever := _ever(context, variable, value)).sum() < few)


def _ever(context: Context, variable: Variable, value: int) -> Flags:
    ever, last = np.zeros(context.sample.rows, bool), context.program.timeline.outcome.nodes[-1]
    for node in (node for node in variable.nodes if node <= last):
        followed = context.sample.followed[node.position]
        ever[:followed] |= context.observed(node)[:followed] == value
    return ever

"""Conduct one analysis: cut its folds, lend it the executor, and bootstrap it."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from ltdsl.assess.run import Part
from ltdsl.cohort.arrange import arranged
from ltdsl.cohort.cohort import Cohort
from ltdsl.compiler.program import Program
from ltdsl.diagnostics import Diagnostic, SpecError
from ltdsl.engine.context import Context, Progress, Workers
from ltdsl.engine.inference.bootstrap import Analyse, bootstrap
from ltdsl.engine.notes import Notes
from ltdsl.engine.nuisance.cache import Memory
from ltdsl.engine.nuisance.choose import LIBRARIES, learners_of
from ltdsl.engine.nuisance.crossfit import cut_folds, fold_count
from ltdsl.engine.rows import add_bands
from ltdsl.util.extras import extra


class Resources(NamedTuple):
    """What every analysis of one run may use."""

    progress: Progress
    executor: object
    memory: Memory | None


def check_ready(program: Program, executor: object) -> None:
    """Refuse, before the data are read, what would only fail later."""
    for learner in (part for one in (program, *program.variants.values()) for part in learners_of(one)):
        if learner.kind in LIBRARIES:
            extra(LIBRARIES[learner.kind], "ml", f"the learner `{learner.kind}`")
        elif learner.kind == "estimator" and learner.estimator is None:
            message = f"the learner `{learner.name}` must be given from Python"
            hint = f'ltdsl.load(path, learners={{"{learner.name}": estimator}})'
            raise SpecError(Diagnostic("learner", message, learner.span, hint))
    if executor is not None:
        from ltdsl.executors.workers import check_executor

        check_executor(executor)


def conduct(subgroup: str | None, cohort: Cohort, analyse: Analyse, notes: Notes, resources: Resources) -> Part:
    (progress, executor, memory), program, unit = resources, cohort.program, None
    is_cross_fitted, is_bootstrapped = fold_count(program) > 1, program.settings.variance == "bootstrap"
    splits_people = is_cross_fitted or any(one.kind not in ("glm", "mean") for one in learners_of(program))
    if splits_people or is_bootstrapped:
        cohort, unit = arranged(cohort, one_row_each=splits_people)
    context = Context(program, cohort, cohort.sample, notes, progress, unit=unit, memory=memory)
    context.folds = cut_folds(context, program.settings.seed)

    # The executor gets the replicates or else the folds, so that the data travel once.
    with _workers(executor if is_cross_fitted and not is_bootstrapped else None, context) as context.workers:
        analysis = analyse(context)
    context.workers = context.memory = None
    if not is_bootstrapped:
        add_bands(analysis)
        return Part(subgroup, cohort, analysis)
    with _workers(executor, context) as workers:
        return Part(subgroup, cohort, analysis, bootstrap(analysis, analyse, workers))


def _workers(executor: object, context: Context) -> AbstractContextManager[Workers | None]:
    if executor is None:
        return nullcontext()
    from ltdsl.executors.workers import working

    return working(executor, context)

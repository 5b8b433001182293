"""One run: check the data, then analyse everyone, each subgroup that is asked for, and each variant."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial

from ltdsl.assess.run import Part, Run
from ltdsl.audit.audit import audited
from ltdsl.cohort.arrange import arranged
from ltdsl.cohort.assemble import assemble
from ltdsl.cohort.cohort import Cohort
from ltdsl.data.binding import Binding
from ltdsl.diagnostics import DataError
from ltdsl.engine.analysis import Request, analyse, requests_of, rows_of
from ltdsl.engine.context import Context, Progress, Workers
from ltdsl.engine.inference.bootstrap import bootstrap
from ltdsl.engine.nuisance.cache import FitCache
from ltdsl.engine.nuisance.folds import cut_folds, splits_people
from ltdsl.util.arrays import keep_freed_memory
from ltdsl.util.threads import single_threaded_blas


def run(binding: Binding, progress: Progress, executor: object = None) -> Run:
    cache, variants = FitCache() if binding.program.variants else None, {}

    def parts(everyone: Cohort) -> Iterator[Part]:
        for request in requests_of(everyone.program):
            for subgroup, cohort in everyone.subgroups(request.by) if request.by else [(None, everyone)]:
                with _within(subgroup and f"subgroup {subgroup}"):
                    yield _part(subgroup, cohort, request, progress, executor, cache)

    keep_freed_memory()
    with single_threaded_blas():
        progress("Checking the data", 0, 1)
        cohort = audited(binding)
        try:
            own = list(parts(cohort))
            for line, program in binding.program.variants.items():
                with _within(f"variant {line.name}"):
                    theirs = assemble(binding.varied(program))
                    variants[line.name] = Run(theirs, list(parts(theirs)), {})
        except DataError as error:  # what the audit suspects may be the cause
            raise DataError(*error.diagnostics, *cohort.follow_up.notes) from None
    return Run(cohort, own, variants)


def _part(
    subgroup: str | None, cohort: Cohort, request: Request, progress: Progress, executor: object, cache: FitCache | None
) -> Part:
    """The executor gets the bootstrap's replicates or else the folds, so that the data travel once."""
    program, unit, is_bootstrapped = cohort.program, None, cohort.program.settings.variance == "bootstrap"
    if splits_people(program) or is_bootstrapped:
        cohort, unit = arranged(cohort, one_row_each=splits_people(program))
    context = Context(program, cohort, progress, unit=unit)
    folds, findings = cut_folds(context, program.settings.seed)
    context = replace(context, folds=folds)
    with _workers(executor if len(folds) > 1 and not is_bootstrapped else None, context) as workers:
        analysis = analyse(replace(context, workers=workers, cache=cache), request._replace(bands=not is_bootstrapped))
    analysis = replace(analysis, context=context, findings=findings + analysis.findings)
    if not is_bootstrapped:
        return Part(subgroup, cohort, analysis)
    with _workers(executor, context) as workers:
        rows, replicates, found = bootstrap(
            context, analysis.rows, analysis.batches, partial(rows_of, request), workers
        )
    return Part(subgroup, cohort, replace(analysis, rows=rows, findings=analysis.findings + found), replicates)


def _workers(executor: object, context: Context) -> AbstractContextManager[Workers | None]:
    if executor is None:
        return nullcontext()
    from ltdsl.executors.workers import working

    return working(executor, context)


@contextmanager
def _within(where: str | None) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        said = (found._replace(message=f"{found.message} ({where})") if where else found for found in error.diagnostics)
        raise DataError(*said) from None

"""One run: check the data, then analyse everyone, each subgroup and each variant, for each outcome."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial

from ltdsl.assess.run import Part, Run
from ltdsl.audit.audit import audited
from ltdsl.cohort.arrange import arranged
from ltdsl.cohort.assemble import assemble
from ltdsl.cohort.cohort import Cohort
from ltdsl.compiler.variants import redefines
from ltdsl.data.binding import Binding
from ltdsl.diagnostics import DataError, Diagnostic
from ltdsl.engine.analysis import Request, analyse, requests_of, rows_of
from ltdsl.engine.context import Context, Progress
from ltdsl.engine.estimands.subgroups import Subgroup, between_subgroups
from ltdsl.engine.inference.bootstrap import bootstrap
from ltdsl.engine.nuisance.cache import FitCache
from ltdsl.engine.nuisance.folds import cut_folds, splits_people
from ltdsl.engine.nuisance.population import population_of
from ltdsl.executors.sharing import shared
from ltdsl.imputation.tables import Imputations, impute, pool
from ltdsl.results.record import AMONG
from ltdsl.util.arrays import keep_freed_memory
from ltdsl.util.threads import single_threaded_blas


def run(binding: Binding, progress: Progress, executor: object = None) -> Run:
    study = binding.program
    cache = FitCache() if len(study.studies) > 1 else None

    def parts(everyone: Cohort) -> Iterator[Part]:
        if imputations := impute(everyone, progress, executor):
            everyone = everyone.completed(imputations.tables[0])
        for request in requests_of(everyone.program):
            own = []
            for subgroup, context in _contexts(everyone, request, progress):
                with _within(subgroup and f"subgroup {subgroup}"):
                    own.append(_pooled(_part(subgroup, context, request, executor, cache), imputations, executor))
            yield from _compared(own) if request.by else own

    def with_variants(bound: Binding, cohort: Cohort) -> Run:
        try:
            own, variants = list(parts(cohort)), {}
            for line, program in bound.program.variants.items():
                with _within(f"variant {line.name}"):
                    theirs = (audited if redefines(line) else assemble)(bound.varied(program))
                    variants[line.name] = Run(theirs, list(parts(theirs)), {})
        except DataError as error:  # what the audit suspects may be the cause
            raise DataError(*error.diagnostics, *cohort.follow_up.notes) from None
        return Run(cohort, own, variants)

    keep_freed_memory()
    with single_threaded_blas():
        checked, runs = dict[str, tuple[Binding, Cohort]](), dict[str, Run]()
        for name, program in study.by_outcome.items():  # all are checked before any is fitted, which may be long
            progress("Checking the data", len(checked), len(study.by_outcome))
            with _within(f"outcome {name}" if study.other_outcomes else None):
                own = binding.of_outcome(program)
                checked[name] = own, audited(own)
        for name, (own, cohort) in checked.items():
            with _within(f"outcome {name}" if study.other_outcomes else None):
                runs[name] = with_variants(own, cohort)
    return runs.pop(study.timeline.outcome.name)._replace(other_outcomes=runs)


def _contexts(everyone: Cohort, request: Request, progress: Progress) -> Iterator[tuple[str | None, Context]]:
    """Of everyone, or of each subgroup that holds any of the target population."""
    program, among, is_empty = everyone.program, request.among, True
    clusters = everyone.clusters_spanning(request.by)
    for subgroup, cohort in everyone.subgroups(request.by) if request.by else [(None, everyone)]:
        with _within(subgroup and f"subgroup {subgroup}"):
            unit = None
            if splits_people(program) or program.settings.variance == "bootstrap":
                cohort, unit = arranged(cohort, one_row_each=splits_people(program))
            if among:
                population, cohort = population_of(Context(program, cohort), among), copy(cohort)
                cohort.sample = cohort.sample._replace(population=population)
                subgroup = ", ".join(filter(None, (AMONG + among.name, subgroup)))
            share = cohort.sample.population_share
        if share:
            spanning = clusters and clusters._replace(of_person=clusters.of_person[cohort.order])
            yield subgroup, Context(program, cohort, progress, unit=unit, study_clusters=spanning)
            is_empty = False
    if among and is_empty:
        message, hint = f"nobody who is eligible has `{among.name}`", "correct the condition"
        raise DataError(Diagnostic("target-population", message, among.span, hint))


def _compared(parts: list[Part]) -> list[Part]:
    subgroups = [Subgroup(str(part.subgroup), part.analysis, part.replicates) for part in parts]
    return [part._replace(against_first=rows) for part, rows in zip(parts, between_subgroups(subgroups), strict=True)]


def _part(subgroup: str | None, context: Context, request: Request, executor: object, cache: FitCache | None) -> Part:
    """`analyse` does the estimating. The executor gets the replicates or else the folds, so the data travel once."""
    program, cohort, is_bootstrapped = context.program, context.cohort, context.settings.variance == "bootstrap"
    assert isinstance(cohort, Cohort)
    folds, findings = cut_folds(context, program.settings.seed)
    context = replace(context, folds=folds)
    with shared(executor if len(folds) > 1 and not is_bootstrapped else None, context) as workers:
        analysis = analyse(replace(context, workers=workers, cache=cache), request._replace(bands=not is_bootstrapped))
    analysis = replace(analysis, context=context, findings=findings + analysis.findings)
    if not is_bootstrapped:
        return Part(subgroup, cohort, analysis)
    with shared(executor, context) as workers:
        rows, replicates, found = bootstrap(
            context, analysis.rows, analysis.batches, partial(rows_of, request), workers
        )
    return Part(subgroup, cohort, replace(analysis, rows=rows, findings=analysis.findings + found), replicates)


def _pooled(part: Part, imputations: Imputations | None, executor: object) -> Part:
    if imputations is None:
        return part
    analysis, pooled = pool(part.analysis, imputations, executor)
    return part._replace(analysis=analysis, pooled=pooled)


@contextmanager
def _within(where: str | None) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        said = (found._replace(message=f"{found.message} ({where})") if where else found for found in error.diagnostics)
        raise DataError(*said) from None

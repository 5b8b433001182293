"""The completed tables: draw them all, and analyse each, on threads or an executor's workers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from ltdsl.cohort.arrange import arranged
from ltdsl.cohort.cohort import Cohort
from ltdsl.cohort.sent import SentCohort
from ltdsl.diagnostics import DataError, Diagnostic
from ltdsl.engine.analysis import Analysis, Request, analyse
from ltdsl.engine.context import Context, Progress, Workers, no_progress
from ltdsl.engine.findings import Note
from ltdsl.engine.inference.rows import Row
from ltdsl.engine.nuisance.choose import learners_of
from ltdsl.executors.sharing import shared
from ltdsl.imputation.chains import Chains
from ltdsl.imputation.rubin import pooled_rows
from ltdsl.plan.expressions import CompletedTable, Imputed
from ltdsl.util.arrays import Integers, Numbers
from ltdsl.util.threads import parallel_map, thread_count

T = TypeVar("T")
R = TypeVar("R")


class Imputations(NamedTuple):
    cohort: Cohort  # as recorded
    tables: Sequence[CompletedTable]


class Pooled(NamedTuple):
    imputations: Imputations
    rows: Sequence[Sequence[Row]]  # of each completed table


def impute(cohort: Cohort, progress: Progress, executor: object) -> Imputations | None:
    """None where nothing is left to impute."""
    program = cohort.program
    if not program.timeline.imputed:
        return None
    cohort = arranged(cohort, one_row_each=False)[0]
    context, entry = Context(program, cohort, progress), cohort.columns.cells.first_index
    chains, numbers = Chains(context, entry), range(program.settings.imputations)
    if not chains.gaps:
        return None
    with shared(executor, context) as workers:
        drawn = workers.map(partial(_draws, entry), numbers) if workers else _here(context, chains.draw, numbers)
        people = [cohort.order[gaps] for gaps in chains.gaps.values()]
        tables = [
            dict(zip(chains.gaps, map(Imputed, people, draws), strict=True))
            for draws in _counted(drawn, context, "Imputing", 0)
        ]
    return Imputations(cohort, tables)


def _draws(entry: Integers, context: Context, number: int) -> list[Numbers]:
    return Chains(context, entry).draw(number)


def pool(first: Analysis, imputations: Imputations, executor: object) -> tuple[Analysis, Pooled]:
    """Repeat the first table's analysis on the others. Its rows give way to those of Rubin's rules."""
    context, cohort = first.context, first.context.cohort
    assert isinstance(cohort, Cohort)
    work = partial(_analysed, first.request._replace(bands=False))
    tables = [_Table(number, table) for number, table in enumerate(imputations.tables, 1)][1:]
    with shared(executor, context) as workers:
        analysed = (
            _elsewhere(workers, cohort, work, tables) if workers else _here(context, partial(work, context), tables)
        )
        others = list(_counted(analysed, context, "Completed tables", 1))
    rows = [first.rows, *(own for own, _ in others)]

    said, findings = {found.code for found in first.diagnostics}, list(first.findings)
    for number, (_, diagnostics) in enumerate(others, 2):
        warnings = [found for found in diagnostics if found.severity == "warning" and found.code not in said]
        findings += (Note(_of_table(found, number)) for found in warnings)
        said |= {found.code for found in warnings}
    return replace(first, rows=pooled_rows(first, rows), findings=findings), Pooled(imputations, rows)


class _Table(NamedTuple):
    number: int
    completion: CompletedTable
    changed: SentCohort | None = None  # its arrays that differ from the first's, which a worker cannot compute


def _analysed(request: Request, context: Context, table: _Table) -> tuple[list[Row], list[Diagnostic]]:
    cohort = context.cohort
    assert isinstance(cohort, Cohort)
    if isinstance(cohort, SentCohort) and table.changed:
        cohort = cohort.updated(table.changed)
    else:
        cohort = cohort.completed(table.completion)
    try:
        analysis = analyse(replace(context, cohort=cohort, progress=no_progress), request)
    except DataError as error:
        raise DataError(*(_of_table(found, table.number) for found in error.diagnostics)) from None
    return analysis.rows, analysis.diagnostics


def _of_table(found: Diagnostic, number: int) -> Diagnostic:
    return found._replace(message=f"{found.message} (completed table #{number})")


def _elsewhere(
    workers: Workers, cohort: Cohort, work: Callable[[Context, _Table], R], tables: list[_Table]
) -> Iterator[R]:
    return workers.map(work, [table._replace(changed=SentCohort.changes(cohort, table.completion)) for table in tables])


def _here(context: Context, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    # Threads only get in each other's way on small arrays.
    heavy = context.sample.rows > 5_000 or any(learner.kind != "glm" for learner in learners_of(context.program))
    for first in range(0, len(items), threads := thread_count()):
        yield from parallel_map(work, items[first : first + threads], worthwhile=heavy)


def _counted(results: Iterator[R], context: Context, doing: str, already: int) -> Iterator[R]:
    for done, result in enumerate(results, already + 1):
        context.progress(doing, done, context.settings.imputations)
        yield result

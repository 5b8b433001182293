"""One run: check the data, then analyse everyone, and each subgroup that is asked for."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from ltdsl.audit.audit import audited
from ltdsl.cohort.cohort import Cohort
from ltdsl.compiler.program import Contrast
from ltdsl.conduct import conduct
from ltdsl.data.binding import Binding
from ltdsl.diagnostics import DataError, Diagnostic
from ltdsl.engine.analysis import analyse
from ltdsl.engine.context import Progress
from ltdsl.engine.notes import Notes
from ltdsl.result import Part, Result
from ltdsl.threads import single_threaded_blas


def run(binding: Binding, lint: list[Diagnostic], progress: Progress, executor: object = None) -> Result:
    with single_threaded_blas():
        progress("Checking the data", 0, 1)
        cohort = audited(binding)
        try:
            return Result(cohort, list(_parts(cohort, progress, executor)), lint)
        except DataError as error:  # what the audit suspects may be the cause
            raise DataError(*error.diagnostics, *cohort.follow_up.notes) from None


def _parts(everyone: Cohort, progress: Progress, executor: object) -> Iterator[Part]:
    program = everyone.program
    by_split: dict[object, list[Contrast]] = defaultdict(list)
    for contrast in program.contrasts:
        by_split[tuple(named.value for named in contrast.by)].append(contrast)
    for contrasts in by_split.values():
        by = contrasts[0].by
        for subgroup, cohort in everyone.subgroups(by) if by else [(None, everyone)]:
            notes = Notes(program.timeline, [named.name for named in by])
            try:
                yield conduct(subgroup, cohort, partial(analyse, contrasts=contrasts), notes, progress, executor)
            except DataError as error:
                where = f" (subgroup {subgroup})" if subgroup else ""
                raise DataError(
                    *(found._replace(message=found.message + where) for found in error.diagnostics)
                ) from None

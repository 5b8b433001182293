"""One run: check the data, then analyse everyone, and each subgroup that is asked for."""

from collections import defaultdict
from collections.abc import Iterator

from ltdsl.audit.audit import audited
from ltdsl.cohort.cohort import Cohort
from ltdsl.compiler.program import Contrast
from ltdsl.data.binding import Binding
from ltdsl.diagnostics import DataError, Diagnostic
from ltdsl.engine.analysis import analyse
from ltdsl.engine.context import Context, Progress
from ltdsl.engine.notes import Notes
from ltdsl.engine.rows import add_bands
from ltdsl.result import Part, Result
from ltdsl.threads import single_threaded_blas


def run(binding: Binding, lint: list[Diagnostic], progress: Progress) -> Result:
    with single_threaded_blas():
        progress("Checking the data", 0, 1)
        cohort = audited(binding)
        try:
            return Result(cohort, list(_parts(cohort, progress)), lint)
        except DataError as error:  # what the audit suspects may be the cause
            raise DataError(*error.diagnostics, *cohort.follow_up.notes) from None


def _parts(everyone: Cohort, progress: Progress) -> Iterator[Part]:
    program = everyone.program
    by_split: dict[object, list[Contrast]] = defaultdict(list)
    for contrast in program.contrasts:
        by_split[tuple(named.value for named in contrast.by)].append(contrast)
    for contrasts in by_split.values():
        by = contrasts[0].by
        for subgroup, cohort in everyone.subgroups(by) if by else [(None, everyone)]:
            notes = Notes(program.timeline, [named.name for named in by])
            try:
                analysis = analyse(Context(program, cohort, cohort.sample, notes, progress), contrasts)
            except DataError as error:
                where = f" (subgroup {subgroup})" if subgroup else ""
                raise DataError(
                    *(found._replace(message=found.message + where) for found in error.diagnostics)
                ) from None
            add_bands(analysis)
            yield Part(subgroup, cohort, analysis)

"""One run: check the data, then analyse everyone, each subgroup that is asked for, and each variant."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from ltdsl.assess.run import Part, Run
from ltdsl.audit.audit import audited
from ltdsl.cohort.assemble import assemble
from ltdsl.cohort.cohort import Cohort
from ltdsl.compiler.program import Contrast, Program
from ltdsl.conduct import Resources, conduct
from ltdsl.data.binding import Binding
from ltdsl.diagnostics import DataError
from ltdsl.engine.context import Progress
from ltdsl.engine.everything import analyse_everything
from ltdsl.engine.notes import Notes
from ltdsl.engine.nuisance.cache import Memory
from ltdsl.util.arrays import keep_freed_memory
from ltdsl.util.threads import single_threaded_blas


def run(binding: Binding, progress: Progress, executor: object = None) -> Run:
    variants_asked = binding.program.variants.items()
    resources = Resources(progress, executor, Memory() if variants_asked else None)
    keep_freed_memory()
    with single_threaded_blas():
        progress("Checking the data", 0, 1)
        cohort = audited(binding)
        try:
            parts = list(_parts(cohort, resources))
            variants = {line.name: _variant(line.name, one, binding, resources) for line, one in variants_asked}
            return Run(cohort, parts, variants)
        except DataError as error:  # what the audit suspects may be the cause
            raise DataError(*error.diagnostics, *cohort.follow_up.notes) from None


def _variant(name: str, program: Program, binding: Binding, resources: Resources) -> Run:
    try:
        cohort = assemble(Binding(program, binding.frame))
        return Run(cohort, list(_parts(cohort, resources)), {})
    except DataError as error:
        raise _within(error, f"variant {name}") from None


def _within(error: DataError, where: str) -> DataError:
    return DataError(*(found._replace(message=f"{found.message} ({where})") for found in error.diagnostics))


def _parts(everyone: Cohort, resources: Resources) -> Iterator[Part]:
    program = everyone.program
    by_split: dict[object, list[Contrast]] = defaultdict(list)
    if program.msms:
        by_split[()] = []
    for contrast in program.contrasts:
        by_split[tuple(named.value for named in contrast.by)].append(contrast)
    for contrasts in by_split.values():
        by = contrasts[0].by if contrasts else ()
        analyse = partial(analyse_everything, contrasts=contrasts, with_msms=not by)
        for subgroup, cohort in everyone.subgroups(by) if by else [(None, everyone)]:
            notes = Notes(program.timeline, [named.name for named in by])
            try:
                yield conduct(subgroup, cohort, analyse, notes, resources)
            except DataError as error:
                raise _within(error, f"subgroup {subgroup}") if subgroup else error from None

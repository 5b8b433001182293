"""Run the checks. Each suspicion is screened on a sample of people, and stands only if everyone bears it out."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import Protocol

import numpy as np
import polars as pl

from ltdsl.audit import baselines, copies, near_deterministic
from ltdsl.audit.dated import check_dates
from ltdsl.audit.gaps import after_exit, filled
from ltdsl.audit.panel import Panel, draw_sample, everyone
from ltdsl.audit.predictors import predictor_table, predictor_text
from ltdsl.audit.screen import Screen
from ltdsl.cohort.assemble import assemble
from ltdsl.cohort.cohort import Cohort
from ltdsl.compiler.program import Program
from ltdsl.compiler.timeline import COVARIATES, Variable
from ltdsl.data.binding import Binding
from ltdsl.data.comparisons import used_values
from ltdsl.diagnostics import DataError, Diagnostic, counted, has_errors, of_outcomes


class Suspect(Protocol):
    @property
    def variable(self) -> Variable: ...

    def judge(self, panel: Panel) -> Diagnostic | None: ...


def audit_cohort(cohort: Cohort, notes: bool) -> list[Diagnostic]:
    """Errors and warnings, in the order of the spec. `notes` adds the counts of what is ignored or filled in."""
    try:
        found = list(check_dates(cohort, notes))
    except DataError as error:
        found = error.diagnostics
    with np.errstate(all="ignore"):
        found += _suspicions(cohort)
    if notes:
        found += [*after_exit(Panel(cohort)), *filled(Panel(cohort))]
    return sorted(found, key=lambda finding: finding.span.start if finding.span else 0)


def _suspicions(cohort: Cohort) -> Iterator[Diagnostic]:
    """At most one for each declaration: the plainest check comes first."""
    sample = draw_sample(cohort)
    screen = Screen(sample or Panel(cohort))
    suspects: Iterator[Suspect] = chain(
        baselines.suspects(screen), copies.suspects(screen), near_deterministic.suspects(screen)
    )
    reported = set()
    for suspect in suspects:
        if suspect.variable in reported:
            continue
        finding = suspect.judge(screen.panel)
        if finding and sample:
            finding = suspect.judge(everyone(cohort))
        if finding:
            reported.add(suspect.variable)
            yield finding if _is_used(cohort.program, suspect.variable) else finding._replace(severity="note")


def _is_used(program: Program, variable: Variable) -> bool:
    """Whether it can move an estimate."""
    studies, own = program.with_variants, sum(1 << node.position for node in variable.nodes)
    if variable.role not in COVARIATES or variable.implied or not program.regimes:
        return True
    if any(study.msms or study.units or any(contrast.by for contrast in study.contrasts) for study in studies):
        return True
    values = [value for study in studies for value in used_values(study)]
    return any(value.inputs & own for value in values)


def audited(binding: Binding) -> Cohort:
    """The cohort for a run, with the audit's warnings among its notes. Raises its errors."""
    cohort = assemble(binding)
    cohort.follow_up.notes.extend(audit_cohort(cohort, notes=False))
    if has_errors(cohort.follow_up.notes):
        raise DataError(*cohort.follow_up.notes)
    return cohort


def _findings(binding: Binding) -> list[Diagnostic]:
    try:
        cohort = assemble(binding)
        return [*cohort.follow_up.notes, *audit_cohort(cohort, notes=True)]
    except DataError as error:
        return [*binding.notes, *error.diagnostics]


class Audit:
    """What `study.audit` gives back. Iterate over it for the findings, or print it."""

    def __init__(self, binding: Binding) -> None:
        self._binding = binding
        outcomes = binding.program.by_outcome
        found = of_outcomes({name: _findings(binding.of_outcome(program)) for name, program in outcomes.items()})
        order = ("error", "warning", "note")
        self.diagnostics: list[Diagnostic] = sorted(found, key=lambda finding: order.index(finding.severity))

    @property
    def ok(self) -> bool:
        """Whether nothing was found that stops a run."""
        return not has_errors(self.diagnostics)

    @cached_property
    def predictors(self) -> pl.DataFrame:
        """A row for each decision or censoring line, time and predictor, with its column and when it became known."""
        return predictor_table(self._binding)

    def predictor_text(self) -> str:
        return predictor_text(self._binding)

    def verdict(self) -> str:
        counts = {kind: sum(finding.severity == kind for finding in self) for kind in ("error", "warning", "note")}
        tally = ", ".join(counted(count, kind, f"{kind}s") for kind, count in counts.items() if count)
        if counts["error"] or counts["warning"]:
            return tally
        return f"Nothing in the data contradicts the timeline{f': {tally}' * bool(tally)}."

    def __iter__(self) -> Iterator[Diagnostic]:
        return iter(self.diagnostics)

    def __len__(self) -> int:
        return len(self.diagnostics)

    def __repr__(self) -> str:
        return "\n\n".join(filter(None, [self.predictor_text(), *map(str, self), self.verdict()]))

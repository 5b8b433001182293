"""From a finished run to its record. What costs anything is made when it is first asked for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import polars as pl

from ltdsl.assess import protocol, tables
from ltdsl.assess.controls import control_effects
from ltdsl.assess.description import describe
from ltdsl.assess.methods_text import methods_text
from ltdsl.assess.provenance import provenance
from ltdsl.assess.run import Run
from ltdsl.data.input_files import InputFiles
from ltdsl.diagnostics import Diagnostic, listing
from ltdsl.results.record import Lazy, Record, with_variants
from ltdsl.results.schema import ASSESSMENTS

if TYPE_CHECKING:
    from ltdsl.assess.assessment import Assessment


def record(run: Run, lint: list[Diagnostic], input_files: InputFiles) -> Record:
    controls = [each for each in (run, *run.other_outcomes.values()) if each.cohort.program.is_control]
    others = {name: _record(each, lint, input_files, controls) for name, each in run.other_outcomes.items()}
    return replace(_record(run, lint, input_files, controls), other_outcomes=others)


def _record(run: Run, lint: list[Diagnostic], input_files: InputFiles, controls: list[Run]) -> Record:
    assessed = _Assessed(run)
    own_tables = {name: partial(make, run) for name, make in tables.MAKERS.items()}
    findings: dict[str, Callable[[], list[Diagnostic]]] = {
        "spec": lambda: lint,
        "data": partial(_with_variants, run, lambda each: each.cohort.follow_up.notes),
        "fits": partial(_with_variants, run, lambda each: [*control_effects(each, controls), *_about_fits(each)]),
        "weights": lambda: assessed.about_weights,
        "assessments": assessed.concerns,
    }
    texts = {
        "protocol": lambda: protocol.protocol(run),
        "assumptions": lambda: protocol.assumptions(run.cohort.program),
        "methods": lambda: methods_text(run),
        "provenance": lambda: provenance(run.cohort, input_files),
    }
    variants = {name: _record(variant, [], input_files, controls) for name, variant in run.variants.items()}
    own_estimates = own_tables["estimates"]
    own_tables["estimates"] = partial(lambda: with_variants(own_estimates(), variants))
    every_table = own_tables | {name: partial(assessed.table, name) for name in ASSESSMENTS}
    return Record(describe(run), Lazy(every_table), Lazy(findings), Lazy(texts), variants)


class _Assessed:
    """It loads the assessments' modules on first use, which a run that is only asked for its estimates never makes."""

    def __init__(self, run: Run) -> None:
        self._run = run

    @cached_property
    def _assessment(self) -> Assessment:
        from ltdsl.assess.assessment import Assessment, TrialAssessment

        return (TrialAssessment if self._run.cohort.program.timeline.openings else Assessment)(self._run)

    def table(self, name: str) -> pl.DataFrame:
        table: pl.DataFrame = getattr(self._assessment, name)
        return table

    @cached_property
    def about_weights(self) -> list[Diagnostic]:
        from ltdsl.assess.concerns import quick

        return list(quick(self._assessment))

    def concerns(self) -> list[Diagnostic]:
        from ltdsl.assess.concerns import find

        return find(self._assessment, self.about_weights)


def _about_fits(run: Run) -> list[Diagnostic]:
    """What holds alike in several subgroups is said once, with their names."""
    subgroups: dict[tuple[Diagnostic, bool], list[str]] = defaultdict(list)
    for part in run.parts:
        for note in part.analysis.diagnostics:
            subgroups[note, part.subgroup is None] += [part.subgroup] if part.subgroup else []
    said = []
    for (note, _), names in subgroups.items():
        where = f" (subgroups {listing(names)})" if len(names) > 1 else f" (subgroup {names[0]})" if names else ""
        said.append(note._replace(message=note.message + where))
    return said


def _with_variants(run: Run, findings: Callable[[Run], list[Diagnostic]]) -> list[Diagnostic]:
    own = findings(run)
    return own + [
        found._replace(message=f"{found.message} (variant {name})")
        for name, variant in run.variants.items()
        for found in findings(variant)
        if found not in own
    ]

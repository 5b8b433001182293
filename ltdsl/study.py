"""The Python interface: it joins the stages, and loads each only when it is used."""

from __future__ import annotations

import os
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ltdsl.data.input_files import Given, InputFiles, Inputs, code_files, located, named_files
from ltdsl.diagnostics import Diagnostic, Source, SpecError, has_errors, listing
from ltdsl.lint.check import check
from ltdsl.lint.refusals import nothing_to_estimate
from ltdsl.syntax.files import read_source, with_plain_newlines
from ltdsl.util.memory import memory_diagnosed

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import polars as pl

    from ltdsl.audit.audit import Audit
    from ltdsl.data.binding import Binding
    from ltdsl.data.read import Table
    from ltdsl.result import Result


class Study:
    """A compiled spec. Make one with `ltdsl.load` or `ltdsl.compile`."""

    def __init__(
        self,
        source: Source,
        folder: Path,
        settings: Mapping[str, object] | None = None,
        learners: Mapping[str, object] | None = None,
    ) -> None:
        program, diagnostics, self._refusals = check(source, settings, learners)
        if program is None or has_errors(diagnostics):
            raise SpecError(*diagnostics)
        self._program = program
        self.diagnostics: list[Diagnostic] = diagnostics
        """Lint's warnings and notes."""
        self._folder, self._settings, self._learners = folder, dict(settings or {}), dict(learners or {})

    def with_settings(self, **settings: object) -> Study:
        """The same study, with these values in place of its `set` lines."""
        study = Study(self._program.source, self._folder, self._settings | settings, self._learners)
        return study if self._program.other_outcomes else study.outcomes[self._program.timeline.outcome.name]

    @property
    def outcomes(self) -> dict[str, Study]:
        """The study of each outcome alone, by its name."""
        studies = {name: copy(self) for name in self._program.by_outcome}
        for name, program in self._program.by_outcome.items():
            studies[name]._program = replace(program, other_outcomes={})
        return studies

    def plan(self, table: Table = None, **tables: Table) -> pl.LazyFrame:
        """The history features, with a row for each eligible person and time at risk.

        Nothing is computed yet. Collecting it checks the data first, and raises DataError if they would make it wrong.
        """
        from ltdsl.cohort.assemble import place
        from ltdsl.plan.lazy import checked_first, lazy_plan

        self._check_single_outcome()
        binding = self._bind(table, tables, lazily=True)
        return checked_first(
            lazy_plan(binding), lambda: place(self._bind(table, tables) if binding.frame.is_deferred else binding)
        )

    def features(self, table: Table = None, **tables: Table) -> pl.DataFrame:
        """The plan, computed after the data have been checked against the timeline."""
        return features_and_notes(self, table, tables)[0]

    @memory_diagnosed()
    def audit(self, table: Table = None, **tables: Table) -> Audit:
        """Hold the data against the timeline, and list each decision's predictors.

        What the data contradict is among the findings. Only a table that cannot be read or bound raises DataError.
        """
        from ltdsl.audit.audit import Audit

        return Audit(self._bind(table, tables))

    @memory_diagnosed()
    def run(
        self, table: Table = None, *, progress: bool = True, executor: Executor | None = None, **tables: Table
    ) -> Result:
        """Estimate what the spec asks for, from a path or a Polars, pandas or Arrow table.

        Without a table, the spec's `data` line names the file. Dated tables are given by their names,
        as in `run(people, labs=frame)`. A run of more than a few seconds shows its progress on standard error.
        An `executor`, or a Dask client, shares out the folds or the bootstrap's replicates.
        """
        from ltdsl.assess.recording import record
        from ltdsl.engine.nuisance.choose import check_learners
        from ltdsl.pipeline import run
        from ltdsl.report.progress import progress_display
        from ltdsl.result import Result

        check_runnable(self)
        files = input_files(self, table, tables)
        check_learners(self._program)
        if executor is not None:
            from ltdsl.executors.workers import check_executor

            check_executor(executor)
        with progress_display(progress) as report:
            finished = run(self._bind(table, tables), report, executor)
        return Result(record(finished, self.diagnostics, files), files.paths)

    def explain(self) -> str:
        """The timeline, what is known at each decision, every fit's terms, and the Polars plan."""
        from ltdsl.explain.study import explain

        self._check_well_formed()
        return explain(self._program)

    def explain_person(self, person: object, table: Table = None, **tables: Table) -> str:
        """One person's dated records, the cuts, and which records gave each value."""
        from ltdsl.explain.person import explain_person

        if not self._program.records:
            hint = "`features` gives each person's values"
            raise SpecError(Diagnostic("records", "this study has no clock, so nothing is cut", None, hint))
        self._check_single_outcome()
        return explain_person(self._program, self._tables(table, tables), person)

    def _check_single_outcome(self) -> None:
        if self._program.other_outcomes:
            message = f"each of {listing(list(self._program.by_outcome), 12)} has its own people at risk"
            hint = "choose one with `--outcome NAME`, or with `study.outcomes[NAME]`"
            raise SpecError(Diagnostic("outcomes", message, None, hint))

    def _check_well_formed(self) -> None:
        if malformed := [found for found in self._refusals if found.code == "malformed"]:
            raise SpecError(*malformed)

    def _bind(self, table: Table, tables: Mapping[str, Table] | None = None, lazily: bool = False) -> Binding:
        from ltdsl.data.binding import Binding
        from ltdsl.data.read import open_frame
        from ltdsl.data.uses import wanted_columns

        self._check_well_formed()
        given = self._tables(table, tables)
        if self._program.records:
            from ltdsl.records.bind import bind, bind_lazily

            return (bind_lazily if lazily else bind)(self._program, given)
        frame = open_frame(given[None], wanted_columns(self._program), self._program.settings.decimal)
        if not lazily:
            frame.compute()
        return Binding(self._program, frame)

    def _tables(self, table: Table = None, tables: Mapping[str, Table] | None = None) -> Inputs:
        given = table if isinstance(table, Given) else {None: table}
        return located(self._program, self._folder, Given([*given.items(), *(tables or {}).items()]))

    def __repr__(self) -> str:
        return f"<Study {self._program.title or self._program.source.name!r}>"

    def _repr_html_(self) -> str:
        from ltdsl.report.notebook import spec_html

        return spec_html(self._program.source, self.diagnostics)


@memory_diagnosed()
def features_and_notes(
    study: Study, table: Table, tables: Mapping[str, Table]
) -> tuple[pl.DataFrame, list[Diagnostic]]:
    from ltdsl.cohort.assemble import assemble
    from ltdsl.plan.lazy import lazy_plan

    study._check_single_outcome()
    binding = study._bind(table, tables)
    notes = assemble(binding).follow_up.notes
    return lazy_plan(binding).collect(engine="in-memory"), notes


def check_runnable(study: Study) -> None:
    if refusals := [*nothing_to_estimate(study._program), *study._refusals]:
        raise SpecError(*refusals)


def input_files(study: Study, table: Table, tables: Mapping[str, Table] | None = None) -> InputFiles:
    spec = study._folder / Path(study._program.source.name).name
    named, lists = (files(study._program, study._folder) for files in (named_files, code_files))
    return InputFiles([spec, *named], study._tables(table, tables).values(), lists)


def load(
    path: str | os.PathLike[str],
    settings: Mapping[str, object] | None = None,
    *,
    learners: Mapping[str, object] | None = None,
) -> Study:
    """Compile a `.ltm` file. Raises SpecError.

    `settings` override its `set` lines. `learners` names scikit-learn estimators for its `using` clauses.
    """
    return Study(read_source(path), Path(path).absolute().parent, settings, learners)


def compile(
    text: str, settings: Mapping[str, object] | None = None, *, learners: Mapping[str, object] | None = None
) -> Study:
    """Compile a spec's text. A path in it is relative to the working directory. Raises SpecError."""
    return Study(with_plain_newlines("<spec>", text.removeprefix("\ufeff")), Path(), settings, learners)

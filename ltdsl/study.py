"""The Python interface: it joins the stages, and loads each only when it is used."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ltdsl.diagnostics import DataError, Diagnostic, Source, SpecError, has_errors, listing
from ltdsl.lint.check import check
from ltdsl.origin import Origin
from ltdsl.syntax.files import read_source

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import polars as pl

    from ltdsl.audit.audit import Audit
    from ltdsl.data.binding import Binding
    from ltdsl.data.read import Table
    from ltdsl.result import Result
    from ltdsl.syntax import nodes as n


class Given(dict[str | None, "Table"]):
    """Tables in place of the files that a spec names: the people's under None, and dated ones by their names."""


class Study:
    """A compiled spec. Make one with `ltdsl.load` or `ltdsl.compile`."""

    def __init__(
        self,
        source: Source,
        folder: Path,
        settings: Mapping[str, object] | None = None,
        learners: Mapping[str, object] | None = None,
    ) -> None:
        program, diagnostics = check(source, settings, learners)
        if program is None or has_errors(diagnostics):
            raise SpecError(*diagnostics)
        self.program = program
        self.diagnostics: list[Diagnostic] = diagnostics  # lint's warnings and notes
        self._folder, self._settings, self._learners = folder, dict(settings or {}), dict(learners or {})

    def with_settings(self, **settings: object) -> Study:
        """The same study, with these values in place of its `set` lines."""
        return Study(self.program.source, self._folder, self._settings | settings, self._learners)

    def plan(self, table: Table = None, **tables: Table) -> pl.LazyFrame:
        """The history features, with a row for each eligible person and time at risk.

        Nothing is computed yet. Collecting it fails on rows that would make it wrong; `features` says which.
        """
        from ltdsl.plan.lazy import lazy_plan

        return lazy_plan(self._bind(table, tables, lazily=True))

    def features(self, table: Table = None, **tables: Table) -> pl.DataFrame:
        """The plan, computed after the data have been checked against the timeline."""
        from ltdsl.cohort.assemble import assemble
        from ltdsl.plan.lazy import lazy_plan

        binding = self._bind(table, tables)
        assemble(binding)
        return lazy_plan(binding, checked=True).collect(engine="in-memory")

    def audit(self, table: Table = None, **tables: Table) -> Audit:
        """Hold the data against the timeline, and list each decision's predictors.

        What the data contradict is among the findings. Only a table that cannot be read or bound raises DataError.
        """
        from ltdsl.audit.audit import Audit

        return Audit(self._bind(table, tables))

    def run(
        self, table: Table = None, *, progress: bool = True, executor: Executor | None = None, **tables: Table
    ) -> Result:
        """Estimate what the spec asks for, from a path or a Polars, pandas or Arrow table.

        Without a table, the spec's `data` line names the file. Dated tables are given by their names,
        as in `run(people, labs=frame)`. A run of more than a few seconds shows its progress on standard error.
        An `executor`, or a Dask client, shares out the folds or the bootstrap's replicates.
        """
        from ltdsl.conduct import check_ready
        from ltdsl.engine.unsupported import unsupported
        from ltdsl.report.progress import progress_display
        from ltdsl.run import run

        if refusals := list(unsupported(self.program)):
            raise SpecError(*refusals)
        origin = Origin(self._folder / Path(self.program.source.name).name, self._tables(table, tables).values())
        check_ready(self.program, executor)
        with progress_display(progress) as report:
            result = run(self._bind(table, tables), self.diagnostics, report, executor)
        result.origin = origin
        return result

    def explain(self) -> str:
        """The timeline, what is known at each decision, every fit's terms, and the Polars plan."""
        from ltdsl.report.explain import explain

        return explain(self.program)

    def explain_person(self, person: object, table: Table = None, **tables: Table) -> str:
        """One person's dated records, the cuts, and which records gave each value."""
        from ltdsl.report.person import explain_person

        if not self.program.records:
            hint = "`features` gives each person's values"
            raise SpecError(Diagnostic("records", "this study has no clock, so nothing is cut", None, hint))
        return explain_person(self.program, self._tables(table, tables), person)

    def _bind(self, table: Table, tables: Mapping[str, Table] | None = None, lazily: bool = False) -> Binding:
        from ltdsl.data.binding import Binding
        from ltdsl.data.read import open_frame
        from ltdsl.data.uses import wanted_columns

        given = self._tables(table, tables or {})
        if self.program.records:
            from ltdsl.records.bind import bind, bind_lazily

            return (bind_lazily if lazily else bind)(self.program, given)
        frame = open_frame(given[None], wanted_columns(self.program))
        if not lazily:
            frame.compute()
        return Binding(self.program, frame)

    def _tables(self, table: Table, tables: Mapping[str, Table]) -> dict[n.Table | None, Table]:
        """The people's table under None, and each dated one that is read: as given, or else the spec's file."""
        records = self.program.records
        given = Given(table if isinstance(table, Given) else {None: table})
        given.update(tables.items())
        declared = records.tables if records else {}
        for name in given.keys() - declared.keys() - {None}:
            hint = f"its tables are {listing(list(declared))}" if declared else "it has no `table` line"
            raise DataError(Diagnostic("unknown-name", f"the spec has no table `{name}`", None, hint))
        found: dict[n.Table | None, Table] = {None: self.data_path if given.get(None) is None else given[None]}
        for line in dict.fromkeys(selection.table for selection in records.selections) if records else ():
            name = line.name.name
            if given.get(name) is None and line.path is None:
                hint = f"give one with `--data {name}=FILE` or `study.run(people, {name}=table)`"
                raise DataError(Diagnostic("no-data", f"the spec names no file for `{name}`", line.span, hint))
            found[line] = self._folder / (line.path or "") if given.get(name) is None else given[name]
        return found

    def files(self, table: Table = None) -> list[Path]:
        """The data files that a run would read."""
        return [Path(one) for one in self._tables(table, {}).values() if isinstance(one, str | os.PathLike)]

    @property
    def data_path(self) -> Path:
        """The file that the spec's `data` line names."""
        layout = self.program.layout
        if layout.path is None:
            hint = 'give one with `--data FILE` or `study.run(table)`, or name it: `data "cohort.csv" …`'
            raise DataError(Diagnostic("no-data", "the spec names no table", layout.span, hint))
        return self._folder / layout.path

    def __repr__(self) -> str:
        return f"<Study {self.program.title or self.program.source.name!r}>"

    def _repr_html_(self) -> str:
        from ltdsl.report.notebook import spec_html

        return spec_html(self.program.source, self.diagnostics)


def load(
    path: str | os.PathLike[str],
    settings: Mapping[str, object] | None = None,
    *,
    learners: Mapping[str, object] | None = None,
) -> Study:
    """Compile a `.ltm` file. Raises SpecError.

    `settings` override its `set` lines. `learners` names scikit-learn estimators for its `using` clauses.
    """
    return Study(read_source(path), Path(path).parent, settings, learners)


def compile(
    text: str, settings: Mapping[str, object] | None = None, *, learners: Mapping[str, object] | None = None
) -> Study:
    """Compile a spec's text. A path in it is relative to the working directory. Raises SpecError."""
    return Study(Source("<spec>", text.removeprefix("\ufeff")), Path(), settings, learners)

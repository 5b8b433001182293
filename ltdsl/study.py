"""The Python interface: it joins the stages, and loads each only when it is used."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ltdsl.diagnostics import DataError, Diagnostic, Source, SpecError, has_errors
from ltdsl.lint.check import check
from ltdsl.syntax.files import read_source

if TYPE_CHECKING:
    import polars as pl

    from ltdsl.data.binding import Binding
    from ltdsl.data.read import Table
    from ltdsl.result import Result


class Study:
    """A compiled spec. Make one with `ltdsl.load` or `ltdsl.compile`."""

    def __init__(self, source: Source, folder: Path, settings: Mapping[str, object] | None = None) -> None:
        program, diagnostics = check(source, settings)
        if program is None or has_errors(diagnostics):
            raise SpecError(*diagnostics)
        self.program = program
        self.diagnostics: list[Diagnostic] = diagnostics  # lint's warnings and notes
        self._folder, self._settings = folder, dict(settings or {})

    def with_settings(self, **settings: object) -> Study:
        """The same study, with these values in place of its `set` lines."""
        return Study(self.program.source, self._folder, self._settings | settings)

    def plan(self, table: Table = None) -> pl.LazyFrame:
        """The history features, with a row for each eligible person and time at risk.

        Nothing is computed yet. Collecting it fails on rows that would make it wrong; `features` says which.
        """
        from ltdsl.plan.lazy import lazy_plan

        return lazy_plan(self._bind(table))

    def features(self, table: Table = None) -> pl.DataFrame:
        """The plan, computed after the data have been checked against the timeline."""
        from ltdsl.cohort.assemble import assemble
        from ltdsl.plan.lazy import lazy_plan

        binding = self._bind(table)
        assemble(binding)
        return lazy_plan(binding, checked=True).collect(engine="in-memory")

    def run(self, table: Table = None, *, progress: bool = True) -> Result:
        """Estimate what the spec asks for, from a path or a Polars, pandas or Arrow table.

        Without a table, the spec's `data` line names the file. A run of more than a few seconds
        shows its progress on standard error.
        """
        from ltdsl.engine.unsupported import unsupported
        from ltdsl.report.progress import progress_display
        from ltdsl.run import run

        if refusals := list(unsupported(self.program)):
            raise SpecError(*refusals)
        with progress_display(progress) as report:
            return run(self._bind(table), self.diagnostics, report)

    def explain(self) -> str:
        """The timeline, what is known at each decision, every fit's terms, and the Polars plan."""
        from ltdsl.report.explain import explain

        return explain(self.program)

    def _bind(self, table: Table) -> Binding:
        from ltdsl.data.binding import Binding, wanted_columns
        from ltdsl.data.read import open_frame

        return Binding(
            self.program, open_frame(self.data_path if table is None else table, wanted_columns(self.program))
        )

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


def load(path: str | os.PathLike[str], settings: Mapping[str, object] | None = None) -> Study:
    """Compile a `.ltm` file. `settings` override its `set` lines. Raises SpecError."""
    return Study(read_source(path), Path(path).parent, settings)


def compile(text: str, settings: Mapping[str, object] | None = None) -> Study:
    """Compile a spec's text. A path in it is relative to the working directory. Raises SpecError."""
    return Study(Source("<spec>", text.removeprefix("\ufeff")), Path(), settings)

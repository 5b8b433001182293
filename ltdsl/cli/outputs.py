"""What `run` and `report` print and write of a result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ltdsl.cli.common import echo_diagnostics, force_option
from ltdsl.diagnostics import DataError, Diagnostic

if TYPE_CHECKING:  # which would slow `--help`
    from ltdsl.result import Result

NEW_FILE, _FOLDER = click.Path(dir_okay=False, path_type=Path), click.Path(file_okay=False, path_type=Path)
_OPTIONS = (
    click.option("--format", "form", type=click.Choice(["table", "json", "csv"]), default="table", show_default=True),
    click.option("--report", type=NEW_FILE, help="Write a report to this .html file."),
    click.option("--output", type=_FOLDER, help="Write every table and figure into this folder."),
    click.option(
        "--suppress", type=click.IntRange(0), default=0, metavar="N", help="Hide what rests on under N people."
    ),
    force_option,
)


def output_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@dataclass
class Outputs:
    form: str
    report: Path | None
    output: Path | None
    suppress: int
    force: bool
    save: Path | None = None

    def check(self, inputs: list[Path]) -> None:
        """Before the run, which may be long."""
        if self.report and self.report.parent != self.output:
            _check_folder_of(self.report, "--report")
        if self.save:
            from ltdsl.results.archive import check_archive

            saved, others = self.save.resolve(), [path.resolve() for path in (self.report, self.output) if path]
            if saved in others or (self.suppress and any(path in saved.parents for path in others)):
                message = "it holds person-level values, so keep it apart from what is shared"
                raise click.BadParameter(message, param_hint="--save")
            _check_folder_of(self.save, "--save")
            check_archive(self.save, inputs, self.force)
        if self.report or self.output:
            from ltdsl.report import require_extra

            require_extra()
            from ltdsl.report.export import check_folder, check_report

            if self.report:
                check_report(self.report, inputs, self.force)
            if self.output:
                check_folder(self.output, inputs, self.force, self.suppress)

    def give(self, result: Result) -> None:
        """One output's failure is no reason to lose another."""
        failures: list[Diagnostic] = []
        for step in (self._print, self._save, self._concerns, self._write_folder, self._write_report):
            try:
                step(result)
            except DataError as error:
                failures += error.diagnostics
        if failures:
            raise DataError(*dict.fromkeys(failures))

    def _print(self, result: Result) -> None:
        from ltdsl.report import terminal
        from ltdsl.result import record_of

        shown = terminal.for_terminal(record_of(result), self.suppress)
        echo_diagnostics([*shown.found("data"), *shown.found("fits")], err=True)
        if self.form == "csv":
            from ltdsl.data.write import as_csv

            click.echo(as_csv(shown.stacked("estimates")).write_csv(), nl=False)
        else:
            click.echo(terminal.as_json(shown) if self.form == "json" else terminal.as_text(shown, warnings=False))

    def _concerns(self, result: Result) -> None:
        from ltdsl.report.terminal import for_terminal
        from ltdsl.result import record_of

        about = "assessments" if self.report or self.output else "weights"
        concerns = for_terminal(record_of(result), self.suppress).found(about)
        click.echo("\n" * bool(concerns), nl=False, err=True)
        echo_diagnostics((found._replace(span=None) for found in concerns), err=True)

    def _save(self, result: Result) -> None:
        if self.save:
            result.save(self.save, force=self.force)
            said = "It holds person-level values" + ", which are not suppressed" * bool(self.suppress)
            click.echo(f"Wrote {self.save}. {said}: keep it as you keep the data.", err=True)

    def _write_folder(self, result: Result) -> None:
        if self.output:
            result.write(self.output, suppress=self.suppress, force=self.force)
            click.echo(f"Wrote {self.output}", err=True)

    def _write_report(self, result: Result) -> None:
        if self.report:
            result.report(self.report, suppress=self.suppress, force=self.force)
            click.echo(f"Wrote {self.report}", err=True)


def _check_folder_of(path: Path, option: str) -> None:
    if not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {path.parent}", param_hint=option)


def echo_lint(diagnostics: list[Diagnostic]) -> None:
    """Lint's notes are advice on the spec, and stay with `ltdsl lint`."""
    echo_diagnostics((found for found in diagnostics if found.severity == "warning"), err=True)

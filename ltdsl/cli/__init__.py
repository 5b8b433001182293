"""The shell interface: a thin layer around `ltdsl.study`, with one file for each command."""

import atexit
import gc
import sys
from importlib import import_module
from io import TextIOWrapper
from typing import Any

import click

from ltdsl.cli.process import check_stdout, guard_streams, supervise
from ltdsl.diagnostics import DataError, SpecError
from ltdsl.util.version import __version__

COMMANDS = ("init", "lint", "explain", "features", "audit", "run", "report", "fmt", "rule", "lsp")
_READING_DATA = ("init", "explain", "features", "audit", "run", "report")


def _report(error: SpecError | DataError) -> None:
    from ltdsl.cli.common import echo_diagnostics

    echo_diagnostics(error.diagnostics, err=True)


class _Commands(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if sys.argv[1:2] == ["lint"]:
            # Searching modules for garbage, on the way in and out, would take an eighth of its time.
            gc.set_threshold(100_000)
            atexit.register(gc.freeze)
        if not (args or kwargs.get("args")):  # the process is ltdsl's own
            guard_streams()
            if set(sys.argv[1:2]) & set(_READING_DATA) and "polars" not in sys.modules:  # whose threads no fork copies
                supervise(_report)
        return super().__call__(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(f"ltdsl.cli.{cmd_name}"), cmd_name) if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        from ltdsl.util.memory import memory_diagnosed

        try:
            try:
                with memory_diagnosed(click.ClickException, click.exceptions.Exit):
                    return super().invoke(ctx)
            finally:
                check_stdout()
        except (SpecError, DataError) as error:
            _report(error)
            ctx.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="ltdsl")
def main() -> None:
    """Longitudinal causal studies: check a spec for look-ahead, then estimate by TMLE."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")

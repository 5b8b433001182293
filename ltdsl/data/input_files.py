"""Where a run's tables come from. No output may replace those files, and a report gives their hashes."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ltdsl.compiler.program import Program
from ltdsl.diagnostics import DataError, Diagnostic, listing
from ltdsl.syntax import nodes as n

if TYPE_CHECKING:
    from ltdsl.data.read import Table


class Given(dict[str | None, "Table"]):
    """Tables in place of the files that a spec names: the people's under None, and dated ones by their names."""


def located(program: Program, folder: Path, given: Given) -> dict[n.TableLine | None, Table]:
    """The people's table under None, and each dated one that is read: as given, or else the spec's file."""
    records, layout = program.records, program.layout
    declared = records.tables if records else {}
    for name in given.keys() - declared.keys() - {None}:
        hint = f"its tables are {listing(list(declared))}" if declared else "it has no `table` line"
        raise DataError(Diagnostic("unknown-name", f"the spec has no table `{name}`", None, hint))
    if given.get(None) is None and layout.path is None:
        hint = 'give one with `--data FILE` or `study.run(table)`, or name it: `data "cohort.csv" …`'
        raise DataError(Diagnostic("no-data", "the spec names no table", layout.span, hint))

    def either(name: str | None, path: str | None) -> Table:
        return folder / (path or "") if given.get(name) is None else given[name]

    found: dict[n.TableLine | None, Table] = {None: either(None, layout.path)}
    for line in dict.fromkeys(selection.table for selection in records.selections) if records else ():
        name = line.name.name
        if given.get(name) is None and line.path is None:
            hint = f"give one with `--data {name}=FILE` or `study.run(people, {name}=table)`"
            raise DataError(Diagnostic("no-data", f"the spec names no file for `{name}`", line.span, hint))
        found[line] = either(name, line.path)
    return found


def named_files(program: Program, folder: Path) -> list[Path]:
    """Every file that the spec names, though another may take its place or no line read it."""
    lines = program.records.tables.values() if program.records else ()
    return [folder / path for path in (program.layout.path, *(line.path for line in lines)) if path]


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_mtime_ns, path.stat().st_size) if path.is_file() else None


class InputFiles:
    def __init__(self, named: Iterable[Path] = (), tables: Iterable[object] = ()) -> None:
        files = [Path(table).absolute() if isinstance(table, str | os.PathLike) else None for table in tables]
        self._stamps = {path: _stamp(path) for path in files if path}
        self._all_files = all(files)
        self.paths = [*(path.absolute() for path in named), *self._stamps]

    def unchanged_files(self) -> list[Path]:
        """The tables' files; none, unless every table is a file that is still as it was read."""
        unchanged = self._all_files and all(_stamp(path) == stamp for path, stamp in self._stamps.items())
        return list(self._stamps) if unchanged else []

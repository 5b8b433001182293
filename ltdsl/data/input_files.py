"""Where a run's tables come from. No output may replace those files, and a report gives their hashes."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ltdsl.compiler.dated.model import Records
from ltdsl.compiler.program import Program
from ltdsl.diagnostics import DataError, Diagnostic, listing
from ltdsl.syntax import nodes as n
from ltdsl.util.paths import parts_of

if TYPE_CHECKING:
    from ltdsl.data.read import Table


class Given(dict[str | None, "Table"]):
    """Tables in place of the files that a spec names: the people's under None, and dated ones by their names."""


class Inputs(dict[n.TableLine | None, "Table"]):
    folder = Path()  # where the code lists' files are sought


def located(program: Program, folder: Path, given: Given) -> Inputs:
    """The people's table under None, and each dated one that is read: as given, or else the spec's file."""
    records, layout = program.records, program.layout
    own = records.tables if records else {}
    declared = {line.name.name: line for line in _table_lines(program)} | own
    for name in given.keys() - declared.keys() - {None}:
        hint = f"its tables are {listing(list(declared))}" if declared else "it has no `table` line"
        raise DataError(Diagnostic("unknown-name", f"the spec has no table `{name}`", None, hint))
    if given.get(None) is None and layout.path is None:
        hint = 'give one with `--data FILE` or `study.run(table)`, or name it: `data "cohort.csv" …`'
        raise DataError(Diagnostic("no-data", "the spec names no table", layout.span, hint))

    def either(name: str | None, path: str | None) -> Table:
        return folder / (path or "") if given.get(name) is None else given[name]

    found = Inputs({None: either(None, layout.path)})
    found.folder = folder
    for line in dict.fromkeys(line for study in program.studies for line in _read(study.records)):
        name = line.name.name
        if given.get(name) is None and line.path is None:
            hint = f"give one with `--data {name}=FILE` or `study.run(people, {name}=table)`"
            raise DataError(Diagnostic("no-data", f"the spec names no file for `{name}`", line.span, hint))
        is_another_file = line.path not in (None, declared[name].path)  # a variant's, which nothing stands in for
        found[line] = folder / str(line.path) if is_another_file else either(name, line.path)
    return found


def read_by(records: Records, given: Inputs) -> Inputs:
    """Of the tables of all the outcomes and variants, those of these records."""
    own = Inputs({source: given[source] for source in (None, *_read(records))})
    own.folder = given.folder
    return own


def _read(records: Records | None) -> list[n.TableLine]:
    return [selection.table for selection in records.selections] if records else []


def _table_lines(program: Program) -> list[n.TableLine]:
    return [line for study in program.studies if study.records for line in study.records.tables.values()]


def named_files(program: Program, folder: Path) -> list[Path]:
    """Every file that the spec names, though another may take its place or no line read it."""
    lines = _table_lines(program)
    statements = tuple(line for study in program.studies for line in study.statements if not isinstance(line, n.Line))
    listed = (part.path for part in n.walk(statements) if isinstance(part, n.CodeFile | n.Vocabulary))
    paths = (program.layout.path, *(line.path for line in lines), *listed)
    return [folder / path for path in dict.fromkeys(paths) if path]


def code_files(program: Program, folder: Path) -> list[Path]:
    lists = (codes for study in program.studies for codes in study.code_lists)
    return list(dict.fromkeys(folder / path for codes in lists for path in codes.files))


def _stamp(path: Path) -> list[tuple[Path, int, int]]:
    return [(file, file.stat().st_mtime_ns, file.stat().st_size) for file in parts_of(path) if file.is_file()]


class InputFiles:
    def __init__(self, named: Iterable[Path] = (), tables: Iterable[object] = (), lists: Iterable[Path] = ()) -> None:
        files = [Path(table).absolute() if isinstance(table, str | os.PathLike) else None for table in tables]
        self._stamps = {path: _stamp(path) for path in files if path}
        self._all_files = all(files)
        self._lists = {path.absolute(): _stamp(path) for path in lists}
        every = (*(path.absolute() for path in named), *self._stamps, *self._lists)
        self.paths = [file for path in dict.fromkeys(every) for file in parts_of(path)]

    def code_files(self) -> dict[Path, bool]:
        """Each with whether it is still as it was read."""
        return {path: _stamp(path) == stamp for path, stamp in self._lists.items()}

    def unchanged_files(self) -> list[Path]:
        """The tables' files; none, unless every table is a file that is still as it was read."""
        unchanged = self._all_files and all(_stamp(path) == stamp for path, stamp in self._stamps.items())
        return list(self._stamps) if unchanged else []

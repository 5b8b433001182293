"""The files that a run read, so that no output replaces one and a report can give their hashes."""

import os
from collections.abc import Iterable
from pathlib import Path


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_mtime_ns, path.stat().st_size) if path.is_file() else None


class Origin:
    def __init__(self, spec: Path | None = None, tables: Iterable[object] = ()) -> None:
        files = [Path(table).absolute() if isinstance(table, str | os.PathLike) else None for table in tables]
        self._stamps = {path: _stamp(path) for path in files if path}
        self._all_files = all(files)
        self.paths = [*([spec.absolute()] if spec else []), *self._stamps]

    def unchanged_files(self) -> list[Path]:
        """The tables' files; none, unless every table is a file that is still as it was read."""
        unchanged = self._all_files and all(_stamp(path) == stamp for path, stamp in self._stamps.items())
        return list(self._stamps) if unchanged else []

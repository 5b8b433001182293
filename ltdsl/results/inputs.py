"""A saved result has no paths, but knows the study's files by their names and hashes."""

import hashlib
import os
from pathlib import Path

from ltdsl.results.record import Record

_OURS = (".html", ".ltr")  # never a part of a table


def inputs_at(record: Record, path: Path) -> list[Path]:
    """The study's own files that writing this file, or into this folder, could replace."""
    if not path.exists():
        return []
    records = [own for outcome in record.by_outcome.values() for own in (outcome, *outcome.variants.values())]
    known = {
        (Path(heading.removeprefix("SHA-256 of ")), line)
        for own in records
        for heading, lines in own.texts["provenance"].items()
        if heading.startswith("SHA-256 of ")
        for line in lines
    }
    if path.is_dir():  # whose own tables may be named like the data
        return [file for name, digest in known for file in path.glob("*/*") if _is(file, name, digest)]
    names = {Path(record.study.spec.name).name, *(name.name for name, _ in known)}
    parted = [name for name, line in known if line.endswith(("file)", "files)")) and path.suffix not in _OURS]
    is_part = any(part.match(str(name)) for name in parted for part in (path, *path.absolute().parents))
    return [path] * (path.name in names or is_part or _digest(path) in {digest for _, digest in known})


def _is(file: Path, name: Path, digest: str) -> bool:
    return file.name == name.name and _digest(file) == digest


def _digest(path: Path) -> str | None:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

"""A table's path may be a file, a folder or a pattern."""

import os
import re
from pathlib import Path

_NO_PART = re.compile(
    r"(?i)[._][^=]*$|.*(manifest(\.json|\.csv)?|\.crc|\.metadata|\$folder\$)$|thumbs\.db$|desktop\.ini$"
)


def root_of(path: Path) -> Path:
    """The folder that a pattern searches; any other path itself."""
    return next(part for part in (path, *path.parents) if not re.search(r"[*?]", str(part)) or part.exists())


def is_parted(path: Path) -> bool:
    return path.is_dir() or root_of(path) != path


def parts_of(path: Path) -> list[Path]:
    """A table's files: those of a folder or a pattern, but for the likes of `_SUCCESS`; or the one."""
    if not is_parted(path):
        return [path]
    root, files, unlisted = root_of(path), set[Path](), list[OSError]()
    pattern = re.sub(r"(?<=[^/*])\*\*+|\*\*+(?=[^/])", "*", path.relative_to(root).as_posix())
    for match in [root] if root == path else root.glob(pattern):
        for folder, _, names in os.walk(match, onerror=unlisted.append, followlinks=True):
            files |= {Path(folder, name) for name in names}
    files |= {Path(error.filename) for error in unlisted}  # a file, or else a folder whose reading must fail
    parts = (file for file in files if not any(map(_NO_PART.match, file.relative_to(root).parts)))
    return sorted(
        parts, key=lambda file: (re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), file.as_posix()), file)
    )

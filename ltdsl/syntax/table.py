"""Lark's parser, with its LALR table kept between runs: building it takes longer than all the rest of `lint`."""

import os
import sys
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

import lark

from ltdsl.util.shipped import GRAMMAR


@cache
def parser() -> lark.Lark:
    grammar = GRAMMAR.read_text(encoding="utf-8")
    path = _cache_path(grammar)
    # The table is a pickle, which can run code, so it is read only where nobody else can have put it.
    if path and _is_private(path.parent) and _is_private(path):
        with suppress(Exception), path.open("rb") as file:  # a damaged pickle can raise anything
            return lark.Lark.load(file)
    built = lark.Lark(grammar, parser="lalr", propagate_positions=True)
    if path:
        with suppress(OSError):  # without a cache, starting is only slower
            _save(built, path)
    return built


def _cache_path(grammar: str) -> Path | None:
    folder = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    folder = folder or os.path.expanduser("~/.cache")
    key = sha256(f"{grammar} {lark.__version__} {sys.version}".encode()).hexdigest()[:24]
    return Path(folder, "ltdsl", f"parser-{key}.pickle") if os.path.isabs(folder) else None


def _is_private(path: Path) -> bool:
    try:
        status = path.lstat()
    except OSError:
        return False
    # Windows keeps a user's LOCALAPPDATA private by access lists, which the mode does not show.
    return sys.platform == "win32" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def _save(built: lark.Lark, path: Path) -> None:
    from tempfile import NamedTemporaryFile

    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if _is_private(path.parent):
        with NamedTemporaryFile(dir=path.parent, delete=False) as file:
            built.save(file)
        os.replace(file.name, path)

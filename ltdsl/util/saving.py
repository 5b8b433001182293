"""Write a file whole or not at all, and never over an input."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ltdsl.diagnostics import DataError, Diagnostic


def _unwritable(message: str, hint: str) -> DataError:
    return DataError(Diagnostic("unwritable", message, None, hint))


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise _unwritable(f"{path} is an input, and would be lost", "choose another name")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path, which takes the place of `path` once it is complete."""
    target = Path(os.path.realpath(path))  # a link stays a link
    partial = target.with_name(f".{target.name[-100:]}.{os.getpid()}.part")
    try:
        if path.exists() and not path.is_file():
            yield path  # a device or a pipe is written to, never replaced
            return
        yield partial
        if target.exists():
            shutil.copymode(target, partial)  # a file that was private stays so
        partial.replace(target)
    except OSError as error:
        cause = error.strerror or str(error).partition(" (os error")[0]
        raise _unwritable(f"{path} cannot be written: {cause.lower()}", "check its folder") from None
    finally:
        with suppress(OSError):
            partial.unlink()

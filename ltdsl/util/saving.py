"""Write files whole or not at all, and never over an input or another's file."""

import filecmp
import hashlib
import os
import signal
import stat
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from ltdsl.diagnostics import DataError, Diagnostic

Writer = Callable[[BinaryIO], object]
RECEIPT = ".ltdsl-written"
FORCE = "`--force` (in Python, `force=True`)"
_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGXCPU") if hasattr(signal, name)]
journal: BinaryIO | None = None  # where a supervising process learns of unfinished files


def unwritable(message: str, hint: str) -> DataError:
    return DataError(Diagnostic("unwritable", message, None, hint))


@contextmanager
def _diagnosed(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) or "(os error" in str(error):  # Polars wraps some in errors of its own
            raise cannot_write(str(path), error) from None
        raise


def cannot_write(what: str, error: Exception) -> DataError:
    cause = (getattr(error, "strerror", None) or str(error).partition(" (os error")[0].rpartition(": ")[2]).lower()
    is_full = any(word in cause for word in ("space", "quota", "too large"))
    hint = "make room, or write to another disk" if is_full else "check its folder"
    return unwritable(f"{what} cannot be written: {cause}", hint)


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    """What not even `--force` may replace."""
    with _diagnosed(path):
        if not path.is_file():
            return
        if any(os.path.exists(source) and path.samefile(source) for source in inputs):
            raise unwritable(f"{path} is an input, and would be lost", "choose another name")
        # A rename asks only the folder's leave, and an administrator may write anywhere.
        if not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
            raise unwritable(f"{path} is write-protected", "choose another name, or make it writable")


@dataclass
class Output:
    """One file, or a folder of them. A receipt beside them lists their hashes, by which a later run knows its own."""

    inputs: Iterable[Path]
    force: bool
    receipt: Path | None = None
    recognise: Callable[[Path], bool] = lambda path: False  # ltdsl's own files that have no receipt
    private: bool = False  # for its user alone to read

    def is_own(self, path: Path) -> bool:
        """Whether ltdsl wrote it, and nobody has changed it since."""
        with _diagnosed(path):
            if not path.is_file():
                return False
            if self.receipt and self.receipt.is_file():
                return self._entry(path, path) in self.receipt.read_bytes().splitlines(keepends=True)
            return self.recognise(path)

    def check(self, path: Path, successor: Path | None = None) -> None:
        """Nothing is lost with an empty file, or with one that is the same as its successor."""
        check_output(path, self.inputs)
        with _diagnosed(path):
            if self.force or not path.is_file() or not path.stat().st_size or self.is_own(path):
                return
            if not (successor and filecmp.cmp(path, successor, shallow=False)):
                message = f"{path} would be lost, and is not ltdsl's own output, or has been changed since"
                raise unwritable(message, f"choose another name, or replace it with {FORCE}")

    def save(self, writers: Mapping[Path, Writer], outdated: Iterable[Path] = (), makes_folders: bool = False) -> None:
        """No file takes its place, and no outdated one goes, until all are complete."""
        outdated, entries = list(outdated), []
        for path in outdated:
            check_output(path, self.inputs)
        with _Staging(makes_folders, self.private) as staging:
            for path, write in writers.items():
                check_output(path, self.inputs)
                if partial := staging.write(path, write):
                    self.check(path, partial)
                    entries += [self._entry(path, partial)] if self.receipt else []
            if self.receipt and entries:
                staging.write(self.receipt, lambda file: file.writelines(entries))
            staging.finish(outdated)

    def _entry(self, path: Path, content: Path) -> bytes:
        """A line of `sha256sum`."""
        assert self.receipt
        with content.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return os.fsencode(f"{digest}  {path.relative_to(self.receipt.parent).as_posix()}\n")


def receipt_beside(path: Path) -> Path:
    return path.with_name(f".{path.name[-50:]}{RECEIPT}")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """To change a file in place: a temporary path, which takes its place once it is complete."""
    check_output(path, ())
    with _diagnosed(path), _Staging() as staging:
        yield staging.begin(path)
        staging.finish()


class _Staging:
    """Unfinished files, which are removed on an error, and when the process is told to end."""

    def __init__(self, makes_folders: bool = False, private: bool = False) -> None:
        self._makes_folders, self._private = makes_folders, private
        self._partials: dict[Path, Path] = {}  # by the file whose place each will take
        self._folders: list[Path] = []
        self._is_finishing, self._ending = False, 0

    def __enter__(self) -> "_Staging":
        may_listen = threading.current_thread() is threading.main_thread()
        self._signals = [number for number in _ENDINGS if may_listen and signal.getsignal(number) == signal.SIG_DFL]
        for number in self._signals:
            signal.signal(number, self._on_signal)
        return self

    def _on_signal(self, number: int, frame: object) -> None:
        self._ending = number
        if not self._is_finishing:
            self.__exit__()

    def __exit__(self, *error: object) -> None:
        for remove in [*(path.unlink for path in self._partials.values()), *(p.rmdir for p in self._folders[::-1])]:
            with suppress(OSError):
                remove()
        for number in self._signals:
            signal.signal(number, signal.SIG_DFL)
        if self._ending:
            signal.raise_signal(self._ending)
            os._exit(128 + self._ending)  # a container's first process outlives that

    def write(self, path: Path, write: Writer) -> Path | None:
        """Gives the unfinished file; nothing for a device or a pipe, which is written to and never replaced."""
        with _diagnosed(path):
            if path.exists() and not path.is_file():
                with path.open("wb") as device:
                    write(device)
                return None
            partial = self.begin(path)
            # Polars writes in one long call, during which this thread would hear no signal.
            with partial.open("wb") as file, ThreadPoolExecutor(1) as writing:
                writing.submit(write, file).result()
            return partial

    def begin(self, path: Path) -> Path:
        target = Path(os.path.realpath(path))  # a link stays a link
        for folder in (folder for folder in reversed(target.parents) if self._makes_folders and not folder.exists()):
            self._folders.append(folder)
            folder.mkdir(exist_ok=True)
        partial = self._partials[target] = target.with_name(f".{target.name[-50:]}.{os.urandom(4).hex()}.part")
        if journal:
            journal.write(bytes(partial) + b"\0")
        partial.touch(0o600 if self._private else 0o666, exist_ok=False)
        if target.exists() and not self._private:
            partial.chmod(stat.S_IMODE(target.stat().st_mode))  # a file that was private stays so
        return partial

    def finish(self, outdated: Iterable[Path] = ()) -> None:
        self._is_finishing = True
        for path in outdated:
            with _diagnosed(path):
                path.unlink(missing_ok=True)
        for target, partial in self._partials.items():
            with _diagnosed(target):
                partial.replace(target)
        self._folders.clear()

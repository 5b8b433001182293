"""What keeps a command's work, and its last word, when its surroundings fail: a pipe, a disk or the memory."""

import io
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ltdsl.diagnostics import DataError

_SET_PARENT_DEATH_SIGNAL = 1  # prctl(2)


class Stream(io.FileIO):
    """Standard output or error, whose failure does not stop the files that are still to be written."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return len(data) if self.failure else super().write(data)
        except OSError as error:
            self.failure = error
            return len(data)


def guard_streams() -> None:
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) and stream is getattr(sys, f"__{name}__") and not stream.isatty():
            raw = Stream(stream.fileno(), "w", closefd=False)
            setattr(sys, name, io.TextIOWrapper(io.BufferedWriter(raw), line_buffering=True))


def check_stdout() -> None:
    """A reader such as `head` may leave when it likes. A full disk has lost the results."""
    raw = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    if isinstance(raw, Stream):
        sys.stdout.flush()
        if raw.failure and not isinstance(raw.failure, BrokenPipeError):
            from ltdsl.util.saving import cannot_write

            raise cannot_write("standard output", raw.failure)


def supervise(report: Callable[[DataError], None]) -> None:
    """Under a limit on memory, go on in a child process, and stay behind to say why it ended.

    A process cannot say that itself: Polars aborts when it gets no memory, and a container's limit kills.
    """
    from ltdsl.util.memory import memory_limits, out_of_memory

    if sys.platform != "linux" or not memory_limits():
        return
    import ctypes

    from ltdsl.util import saving

    saving.journal = open(os.memfd_create("unfinished"), "w+b", buffering=0)  # noqa: SIM115
    passed_on = {signal.SIGTERM, signal.SIGHUP, signal.SIGINT}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, passed_on)
    if not (child := os.fork()):
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGTERM)
        os.environ["RUST_BACKTRACE"] = "0"  # which needs memory, and hangs without
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return

    def pass_on(number: int, frame: object) -> None:
        with suppress(OSError):
            if number != signal.SIGINT or not _is_in_foreground():  # a terminal's Ctrl-C has reached the child too
                os.kill(child, number)

    for number in passed_on:
        signal.signal(number, pass_on)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    saving.journal.seek(0)
    for path in saving.journal.read().split(b"\0"):
        with suppress(OSError):
            os.unlink(path)
    # 127 is the C library's own status, where it cannot start a thread.
    if -status in (signal.SIGKILL, signal.SIGABRT, signal.SIGSEGV) or status == 127:
        report(out_of_memory("the process was ended, most likely because memory ran out"))
        status = 1
    elif -status in passed_on:
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(128 - status if status < 0 else status)


def _is_in_foreground() -> bool:
    return any(os.isatty(stream) and os.tcgetpgrp(stream) == os.getpgrp() for stream in range(3))

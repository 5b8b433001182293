"""Show a long run's progress on standard error. A short run shows nothing."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import rich.progress

_QUIET_SECONDS = 2.0
_LOG_SECONDS = 10.0


class _Display:
    def __init__(self) -> None:
        self._due = monotonic() + _QUIET_SECONDS
        self.bar: rich.progress.Progress | None = None

    def __call__(self, doing: str, done: int, total: int) -> None:
        if monotonic() < self._due:
            return
        from rich.console import Console
        from rich.progress import Progress

        if self.bar is None:
            console = Console(stderr=True)
            if not (console.is_terminal or console.is_jupyter):
                print(f"{doing}: {done} of {total}", file=sys.stderr)
                self._due = monotonic() + _LOG_SECONDS
                return
            self.bar = Progress(console=console, transient=True, redirect_stdout=False)
            self.bar.add_task(doing)
            self.bar.start()
        self.bar.update(self.bar.task_ids[0], description=doing, completed=done, total=total)


@contextmanager
def progress_display(wanted: bool) -> Iterator[Callable[[str, int, int], None]]:
    display = _Display()
    try:
        yield display if wanted else lambda doing, done, total: None
    finally:
        if display.bar:
            display.bar.stop()

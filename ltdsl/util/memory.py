"""How much memory this process may use. Refuse a design that cannot fit, and say so when memory runs out."""

import errno
import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from ltdsl.diagnostics import DataError, Diagnostic, Span, SpecError
from ltdsl.util import limits

_BYTES_PER_ENTRY = 20  # the design, its single-precision copy, and a copy of its independent columns
_SPARE = 2**28  # bytes: with less to spare, libraries fail to load and threads to start


def _physical_memory() -> float:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else float("inf")


@cache
def container_limit(root: Path = Path("/")) -> float:
    """The least limit of this process's control group and those above it, in either version of cgroups."""
    found = [float("inf")]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
                for folder in (own := Path(group.lstrip("/")), *own.parents):
                    with suppress(OSError, ValueError):  # a group outside the container's view, or "max"
                        found.append(int((root / "sys/fs/cgroup" / mount / folder / name).read_text()))
    return min(found)


def memory_limits() -> dict[str, float]:
    """In bytes, by who sets each."""
    found = {"its container or job": container_limit()} if container_limit() < _physical_memory() else {}
    if sys.platform != "win32":
        import resource

        for name, kind in (("`ulimit -v`", resource.RLIMIT_AS), ("`ulimit -d`", resource.RLIMIT_DATA)):
            if (most := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                found[name] = most
    return found


def usable_memory() -> tuple[float, str]:
    """In bytes, and in words."""
    allowed = [(most, f"{who} allows") for who, most in memory_limits().items()]
    most, who = min([(_physical_memory(), "this machine has"), *allowed])
    return most, f"{who} {_size(most)}"


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"


def out_of_memory(what: str = "memory ran out") -> DataError:
    hint = "allow more memory, or use fewer people, times or terms, as with `history(2)`"
    return DataError(Diagnostic("out-of-memory", f"{what}: {usable_memory()[1]}", None, hint))


@contextmanager
def memory_diagnosed(*expected: type[BaseException]) -> Iterator[None]:
    """At a limit on the address space, libraries fail in ways of their own: Polars panics, and imports break."""
    try:
        yield
    except MemoryError:
        raise out_of_memory() from None
    except (SpecError, SystemExit, KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        is_explained = isinstance(error, DataError) and error.diagnostics[0].code != "unreadable"
        if is_explained or isinstance(error, expected) or _has_memory_to_spare():
            raise
        raise out_of_memory() from None


def _has_memory_to_spare() -> bool:
    try:
        if sys.platform != "win32":
            mmap.mmap(-1, _SPARE, mmap.MAP_PRIVATE).close()  # reserved, and never touched
    except OSError as error:
        return error.errno != errno.ENOMEM
    return True


def check_memory(widths: dict[str, int], plain: int, rows: int, subject: str, span: Span) -> None:
    """`plain` terms are one column each, and `widths` gives the number of each other term's."""
    columns = plain + sum(widths.values())
    needed = columns * rows * _BYTES_PER_ENTRY
    if columns <= limits.FIT_COLUMNS and (needed < 1e6 or needed <= usable_memory()[0]):
        return
    widest = max(widths, key=widths.__getitem__, default="")
    excess = f"at most {limits.FIT_COLUMNS:,} are allowed"
    if columns <= limits.FIT_COLUMNS:
        excess = f"on {rows:,} rows they need {_size(needed)} of memory, and {usable_memory()[1]}"
    cause = (
        f"`{widest}` alone has {widths[widest]:,}"
        if widths.get(widest, 1) > 1
        else f"its formula has {plain + len(widths):,} terms"
    )
    hint = "merge levels, drop an interaction, or shorten the history, as with `history(2)`"
    raise DataError(Diagnostic("limit", f"{subject} has {columns:,} columns ({cause}): {excess}", span, hint))

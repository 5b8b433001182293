"""Spread work over the cores. The pieces never depend on their number, so neither do the results."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

_state = threading.local()


def thread_count() -> int:
    if (asked := os.environ.get("LTDSL_THREADS", "")).isdecimal():
        return max(1, int(asked))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(helpers: int, process: int) -> ThreadPoolExecutor:
    # Keyed by the process, since threads do not survive a fork.
    return ThreadPoolExecutor(helpers, "ltdsl")


def spread(work: Callable[[T], R], items: Sequence[T], worthwhile: bool = True) -> list[R]:
    """`[work(item) for item in items]`, on every core. Calls within `work` stay on their thread."""
    if not worthwhile or len(items) < 2 or getattr(_state, "busy", False) or (threads := thread_count()) < 2:
        return [work(item) for item in items]
    results: dict[int, R] = {}
    errors: dict[int, BaseException] = {}
    waiting = iter(range(len(items)))

    def take_turns() -> None:
        _state.busy = True
        for turn in waiting:
            try:
                results[turn] = work(items[turn])
            except BaseException as error:
                errors[turn] = error
            if errors:
                break
        _state.busy = False

    pool = _pool(threads - 1, os.getpid())
    helpers = [pool.submit(take_turns) for _ in range(min(threads, len(items)) - 1)]
    take_turns()
    wait([helper for helper in helpers if not helper.cancel()])
    if errors:
        raise errors[min(errors)]
    return [results[turn] for turn in range(len(items))]


def blocks(rows: int, size: int) -> list[slice]:
    """Near-equal slices of at most `size` rows; an even number of them, unless one is enough."""
    pieces = -(-rows // size)
    pieces += pieces > 1 and pieces % 2
    return [slice(rows * i // pieces, rows * (i + 1) // pieces) for i in range(pieces)]


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """`spread` already uses the cores, and BLAS's own threads would fight it for them."""
    with _controller().limit(limits=1, user_api="blas"):
        yield

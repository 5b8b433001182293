"""Spread work over the cores. The pieces never depend on their number, so neither do the results."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from operator import call
from typing import TypeVar, cast

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

_alone = ContextVar("alone", default=False)
_blas_lock, _blas_limit = threading.Lock(), ExitStack()
_blas_users = 0


def thread_count() -> int:
    if (asked := os.environ.get("LTDSL_THREADS", "")).isdecimal():
        return max(1, int(asked))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(helpers: int, process: int) -> tuple[ThreadPoolExecutor, list[None]]:
    """The threads, and a token for each idle one. Keyed by the process, since threads do not survive a fork."""
    return ThreadPoolExecutor(helpers, "ltdsl"), [None] * helpers


def parallel_map(work: Callable[[T], R], items: Sequence[T], worthwhile: bool = True) -> list[R]:
    """`[work(item) for item in items]`, on this thread and on those that are idle."""
    if not worthwhile or len(items) < 2 or _alone.get() or (threads := thread_count()) < 2:
        return [work(item) for item in items]
    pool, idle = _pool(threads - 1, os.getpid())
    if not idle:
        return [work(item) for item in items]
    results: dict[int, R] = {}
    errors: dict[int, BaseException] = {}
    waiting = deque(range(len(items)))

    def take_turns(take: Callable[[], int]) -> None:
        with suppress(IndexError):
            while True:
                turn = take()
                # After an error, only earlier items matter: the first error is the one to raise.
                if not errors or turn < min(errors):
                    try:
                        results[turn] = work(items[turn])
                    except BaseException as error:
                        errors[turn if isinstance(error, Exception) else -1] = error

    def help_out() -> None:
        # From the other end, so that each thread tends to meet the rows that are in its cache.
        take_turns(waiting.pop)
        idle.append(None)

    helpers = []
    with suppress(IndexError):
        for _ in range(len(items) - 1):
            idle.pop()
            helpers.append(pool.submit(help_out))
    take_turns(waiting.popleft)
    for helper in helpers:
        idle.append(None) if helper.cancel() else helper.result()
    if errors:
        raise errors[min(errors)]
    return [results[turn] for turn in range(len(items))]


def both(first: Callable[[], T], second: Callable[[], R], worthwhile: bool = True) -> tuple[T, R]:
    """`first(), second()`, side by side."""
    made, other = parallel_map(call, [first, second], worthwhile)
    return cast(T, made), cast(R, other)


@contextmanager
def alone() -> Iterator[None]:
    """Keep `parallel_map` on this thread: an executor's other workers have the other cores."""
    before = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(before)


def blocks(rows: int, size: int) -> list[slice]:
    """Near-equal slices of at most `size` rows; an even number of them, unless one is enough."""
    pieces = -(-rows // size)
    pieces += 1 < pieces < rows and pieces % 2
    return [slice(rows * i // pieces, rows * (i + 1) // pieces) for i in range(pieces)]


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """`parallel_map` already uses the cores, and BLAS's own threads would fight it for them.

    The limit is usually the whole process's, and only the thread that set it can restore it. So a thread of its own
    holds it until the last of any overlapping runs ends. Each run sets it too, for a BLAS with one for each thread.
    """
    global _blas_users
    limit = partial(_controller().limit, limits=1, user_api="blas")
    with _blas_lock:
        if not _blas_users:
            keeper, held = _blas_limit.enter_context(ThreadPoolExecutor(1, "ltdsl-blas")), ExitStack()
            _blas_limit.callback(lambda: keeper.submit(held.close).result())
            keeper.submit(lambda: held.enter_context(limit())).result()
        _blas_users += 1
    try:
        with limit():
            yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if not _blas_users:
                _blas_limit.close()

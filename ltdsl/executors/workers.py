"""Hand pieces of one analysis to an executor. The results come back in order, whoever did them."""

import pickle
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar
from uuid import uuid4

from ltdsl.cohort.sent import NotSentError
from ltdsl.data.errors import refuse
from ltdsl.diagnostics import DataError, SpecError
from ltdsl.engine.context import Context, Workers
from ltdsl.executors.parcel import Parcel
from ltdsl.executors.worker import answer
from ltdsl.util.threads import alone
from ltdsl.util.version import __version__

T = TypeVar("T")
R = TypeVar("R")


def check_executor(executor: object) -> None:
    if not isinstance(executor, Executor) and not _dask_client(executor):
        hint = "give a `concurrent.futures.Executor` or a Dask `Client`"
        raise refuse("executor", f"a {type(executor).__name__} is not an executor", None, hint)


@contextmanager
def working(executor: Any, context: Context) -> Iterator[Workers]:
    with ExitStack() as cleanup:
        if isinstance(executor, ThreadPoolExecutor):
            yield _Threads(executor, context, cleanup)
        else:
            with _reported():
                workers = _Elsewhere(executor, context, cleanup)
            yield workers


class _Threads:
    """They share the cohort, so nothing travels."""

    def __init__(self, executor: Executor, context: Context, cleanup: ExitStack) -> None:
        self._executor, self._context = executor, context
        self._futures: list[Future[Any]] = []
        cleanup.callback(lambda: [future.cancel() for future in self._futures])

    def map(self, work: Callable[[Context, T], R], items: Sequence[T]) -> Iterator[R]:
        with _reported():
            self._futures = [self._executor.submit(alone()(work), self._context, item) for item in items]
        return (future.result() for future in self._futures)


class _Elsewhere:
    """Each worker gets the parcel once: from Dask, or from a file that only this user can read."""

    def __init__(self, executor: Any, context: Context, cleanup: ExitStack) -> None:
        self._executor, self._context = executor, context
        self._parcel, self._key = Parcel(context), f"ltdsl-{uuid4().hex}"
        self._source: Path | bytes | None = None
        self._waiting: deque[Future[bytes | None]] = deque()
        if client := _dask_client(executor):
            from ltdsl.executors.cluster import stocked

            cleanup.enter_context(stocked(client, self._key, self._parcel.data))
            self._executor = client.get_executor(pure=False) if executor is client else executor
        else:
            self._source = Path(cleanup.enter_context(TemporaryDirectory(prefix="ltdsl-"))) / "parcel"
            self._source.write_bytes(self._parcel.data)
        cleanup.callback(self._submit, [])

    def map(self, work: Callable[[Context, T], R], items: Sequence[T]) -> Iterator[R]:
        with _reported():
            messages = [self._parcel.message(work, item) for item in items]
            self._submit(messages)
        return (self._next(work, item, messages[done:]) for done, item in enumerate(items))

    def _submit(self, messages: list[bytes]) -> None:
        """In place of whatever is still waiting."""
        for future in self._waiting:
            future.cancel()
        self._waiting = deque(self._executor.submit(answer, self._key, __version__, self._source, m) for m in messages)

    def _next(self, work: Callable[[Context, T], R], item: T, remaining: list[bytes]) -> R:
        try:
            with _reported():
                while (reply := self._waiting.popleft().result()) is None:
                    # A worker on another machine cannot read the file, so the parcel must go with every piece.
                    self._source = self._parcel.data
                    self._submit(remaining)
                result: R = pickle.loads(reply)
                return result
        except NotSentError:
            return work(self._context, item)


def _dask_client(executor: object) -> Any:
    """A Client, or the one behind `client.get_executor()`."""
    client = getattr(executor, "_client", executor)
    return client if hasattr(client, "register_plugin") else None


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except (DataError, SpecError, NotSentError):
        raise
    except Exception as error:
        message = f"the executor could not do the work: {type(error).__name__}: {' '.join(str(error).split())}"
        hint = "every worker needs this version of ltdsl, the learners' libraries, and memory for the cohort"
        raise refuse("executor", message, None, hint) from error

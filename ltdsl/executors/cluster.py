"""Dask: a plugin carries the parcel to every worker, those that join or restart later included."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client, WorkerPlugin

from ltdsl.data.errors import refuse
from ltdsl.executors import worker as resident
from ltdsl.executors.parcel import Opened

_CONNECT_SECONDS = 10


class _Stock(WorkerPlugin):
    def __init__(self, key: str, data: bytes) -> None:
        self.name, self._data = key, data

    def setup(self, worker: Any) -> None:
        resident.stocked[self.name] = Opened(self._data)

    def teardown(self, worker: Any) -> None:
        resident.stocked.pop(self.name, None)


@contextmanager
def stocked(client: Any, key: str, data: bytes) -> Iterator[None]:
    try:
        client.register_plugin(_Stock(key, data))
        yield
    finally:
        with suppress(OSError, ValueError):  # the scheduler is gone, or never had it
            client.unregister_worker_plugin(key)


def connect(address: str) -> Any:
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        hint = "give the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786"
        raise refuse("executor", f"no Dask scheduler answers at `{address}`", None, hint) from error

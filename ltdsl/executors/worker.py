"""What runs on a worker: keep each run's parcel, and answer messages about it."""

import threading
from pathlib import Path

from ltdsl.executors.parcel import Opened
from ltdsl.util.threads import alone, single_threaded_blas
from ltdsl.util.version import __version__

_KEPT = 2  # parcels that nobody will come to take away
_lock = threading.Lock()
_passing: dict[str, Opened] = {}
stocked: dict[str, Opened] = {}  # put here, and removed, by a Dask plugin


def answer(key: str, version: str, source: Path | bytes | None, message: bytes) -> bytes | None:
    """None where this worker has no parcel yet, and cannot get it from `source`."""
    if version != __version__:
        raise RuntimeError(f"a worker has ltdsl {__version__}, and this run has {version}")
    with _lock:
        opened = stocked.get(key) or _passing.get(key)
        if opened is None:
            if source is None or (isinstance(source, Path) and not source.is_file()):
                return None
            opened = _passing[key] = Opened(source.read_bytes() if isinstance(source, Path) else source)
            for old in list(_passing)[:-_KEPT]:
                del _passing[old]
    with alone(), single_threaded_blas():
        return opened.answer(message)

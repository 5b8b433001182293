"""Names for the NumPy arrays that the stages pass on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
Numbers = NDArray[Any]  # as narrow as the user's column
Rows = slice | Integers  # a prefix of the people, which is a view; or rising indices


def count(rows: Rows) -> int:
    return int(rows.stop - (rows.start or 0)) if isinstance(rows, slice) else len(rows)


def indices(rows: Rows) -> Integers:
    return np.arange(rows.start or 0, rows.stop) if isinstance(rows, slice) else rows


def constant(value: float, rows: int) -> Floats:
    """The same for every row, and held once. `np.broadcast_to` does this too, in five times the time."""
    return np.ndarray((rows,), float, np.float64(value).tobytes(), strides=(0,))


def keep_freed_memory() -> None:
    """Each fit frees what the next one asks for, and glibc would hand it back to the system in between.

    It keeps blocks up to the size of the largest yet freed, at most 32 MB (mallopt(3), M_MMAP_THRESHOLD).
    """
    np.empty(2**25 - 2**16, np.uint8)


def quantiles(x: Floats, shares: Floats, frequency: Floats | None) -> Floats:
    """R's default quantiles, of the data with each row repeated `frequency` times."""
    if frequency is None:
        x, ends = np.sort(x), None
    else:
        order = np.argsort(x)
        x, ends = x[order], np.cumsum(frequency[order])
    rank = shares * ((len(x) if ends is None else ends[-1]) - 1)
    below, above = (
        x[whole.astype(int) if ends is None else np.searchsorted(ends, whole, side="right")]
        for whole in (np.floor(rank), np.ceil(rank))
    )
    return np.asarray(below + (above - below) * (rank % 1))

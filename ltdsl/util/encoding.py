"""Bytes to text, for specs and tables alike."""

from charset_normalizer import from_bytes

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]  # by preference; the last takes any bytes


def as_utf8(raw: bytes) -> bytes:
    """Text that was saved as Unicode or in Windows' Western encoding, without its byte-order mark."""
    # A table is no prose, so how messy a reading looks says nothing: `≥5` looks better as Windows' `â‰¥5`.
    readings = from_bytes(raw, cp_isolation=_ENCODINGS, threshold=1e9, preemptive_behaviour=False)
    return min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding)).output()

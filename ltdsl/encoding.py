"""Bytes to text, for specs and tables alike."""

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]


def as_utf8(raw: bytes) -> bytes:
    """Text that was saved as Unicode or in Windows' Western encoding, without its byte-order mark."""
    if raw.isascii():  # spares most files the import and a copy
        return raw
    from charset_normalizer import from_bytes

    # A table is no prose, so it must not be turned down for looking messy.
    best = from_bytes(raw, cp_isolation=_ENCODINGS, threshold=1e9, preemptive_behaviour=False).best()
    return raw if best is None else str(best).removeprefix("\ufeff").encode()

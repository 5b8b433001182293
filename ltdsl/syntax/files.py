"""Read a spec from a file."""

import os
import re
from pathlib import Path

from ltdsl.diagnostics import Diagnostic, Source, Span, SpecError
from ltdsl.util import limits
from ltdsl.util.encoding import as_utf8

_WIDEST_CHARACTER = 4  # bytes


def read_source(path: str | os.PathLike[str]) -> Source:
    return with_plain_newlines(str(path), read_text(path))


def with_plain_newlines(name: str, text: str) -> Source:
    return Source(name, re.sub(r"\r\n?", "\n", text))


def read_text(path: str | os.PathLike[str]) -> str:
    """The text with its own line endings. Of a file that is too large, only enough to tell that."""
    try:
        with Path(path).open("rb") as file:
            return as_utf8(file.read(_WIDEST_CHARACTER * (limits.SPEC_CHARACTERS + 2))).decode()
    except UnicodeDecodeError:
        cause, hint = "it is not text", "save it with the encoding UTF-8"
    except OSError as error:
        cause, hint = (error.strerror or "").lower(), "check the path"
    raise SpecError(
        Diagnostic("unreadable", f"{path} cannot be read: {cause}", Span(Source(str(path), ""), 0, 0), hint)
    )

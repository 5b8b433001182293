"""Read a spec from a file."""

import os
from pathlib import Path

from ltdsl import limits
from ltdsl.diagnostics import Diagnostic, Source, Span, SpecError


def read_source(path: str | os.PathLike[str]) -> Source:
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            return Source(str(path), file.read(limits.SPEC_CHARACTERS + 1))
    except UnicodeDecodeError:
        cause, hint = "it is not UTF-8 text", "save it with the encoding UTF-8"
    except OSError as error:
        cause, hint = (error.strerror or "").lower(), "check the path"
    raise SpecError(
        Diagnostic("unreadable", f"{path} cannot be read: {cause}", Span(Source(str(path), ""), 0, 0), hint)
    )

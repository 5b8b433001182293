"""Diagnostics for GitHub Actions."""

from ltdsl.diagnostics import Diagnostic


def as_annotation(diagnostic: Diagnostic) -> str:
    """A workflow command, which GitHub Actions shows on the line of a pull request."""
    fields: dict[str, object] = {}
    if span := diagnostic.span:
        end = span._replace(start=span.end)
        fields = {"file": span.source.name, "line": span.line, "endLine": end.line}
        if end.line == span.line:
            fields |= {"col": span.column, "endColumn": end.column}
    fields["title"] = f"ltdsl ({diagnostic.code})"
    properties = ",".join(f"{key}={_escaped(str(value), ':,')}" for key, value in fields.items())
    level = "notice" if diagnostic.severity == "note" else diagnostic.severity
    return f"::{level} {properties}::{_escaped(diagnostic.in_words())}"


def _escaped(text: str, also: str = "") -> str:
    return text.translate({ord(c): f"%{ord(c):02X}" for c in "%\r\n" + also})

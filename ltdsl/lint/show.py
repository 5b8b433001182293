"""Show a diagnostic with the lines of the spec that it concerns."""

import re

from ltdsl.diagnostics import Diagnostic, Label, Span
from ltdsl.syntax.lines import width

_WIDEST = 160
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def show(diagnostic: Diagnostic) -> str:
    lines = [f"{diagnostic.severity}[{diagnostic.code}]: {diagnostic.message}"]
    margin = "  "
    if span := diagnostic.span:
        marks = [(Label(span, diagnostic.label), "^")]
        marks += [(other, "-") for other in diagnostic.related if other.span != span]
        marks.sort(key=lambda mark: mark[0].span.start)
        margin = " " * max(2, len(str(marks[-1][0].span.line)))
        lines += [f"{margin}--> {span.source.name}:{span.line}:{span.column}", f"{margin} |"]
        previous = ""
        for label, stroke in marks:
            before, marked, after = _split_line(label.span)
            quoted = f"{label.span.line:>{len(margin)}} | {before}{marked}{after}".rstrip()
            if quoted != previous:
                lines.append(quoted)
            previous = quoted
            underline = " " * width(before) + stroke * max(1, width(marked))
            lines.append(f"{margin} | {underline} {label.text}".rstrip())
    lines += [f"{margin} = {note}" for note in _notes(diagnostic)]
    return "\n".join(map(printable, lines))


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
    return f"::{level} {properties}::{_escaped(in_words(diagnostic))}"


def _escaped(text: str, also: str = "") -> str:
    return text.translate({ord(c): f"%{ord(c):02X}" for c in "%\r\n" + also})


def in_words(diagnostic: Diagnostic) -> str:
    """The diagnostic without its lines, for where they are on the screen already."""
    lines = [diagnostic.message, diagnostic.label, *_notes(diagnostic)]
    return "\n".join(printable(line) for line in lines if line)


def _notes(diagnostic: Diagnostic) -> list[str]:
    notes = {"through": " -> ".join(diagnostic.chain), "hint": diagnostic.hint}
    return [f"{kind}: {note}" for kind, note in notes.items() if note]


def printable(text: str) -> str:
    """Text from a spec or a table, without characters that would command a terminal or reorder a line."""
    return _UNPRINTABLE.sub("�", text)


def _split_line(span: Span) -> tuple[str, str, str]:
    text = span.source.text
    before = text[: span.start].rpartition("\n")[2]
    rest = text[span.start :].partition("\n")[0].rstrip("\r")
    marked, after = rest[: span.end - span.start], rest[span.end - span.start :]
    if len(before) > _WIDEST:
        before = "…" + before[-_WIDEST // 2 :]
    return before.replace("\t", "    "), marked[:_WIDEST].replace("\t", " "), after[:_WIDEST].replace("\t", " ")

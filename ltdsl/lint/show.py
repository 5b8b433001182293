"""Show a diagnostic with the lines of the spec that it concerns."""

import unicodedata

from ltdsl.diagnostics import Diagnostic, Label, Span

_WIDEST = 160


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
            underline = " " * _width(before) + stroke * max(1, _width(marked))
            lines.append(f"{margin} | {underline} {label.text}".rstrip())
    if diagnostic.chain:
        lines.append(f"{margin} = through: {' -> '.join(diagnostic.chain)}")
    if diagnostic.hint:
        lines.append(f"{margin} = hint: {diagnostic.hint}")
    return "\n".join(map(printable, lines))


def printable(text: str) -> str:
    """Text from a spec or a table, without characters that would command a terminal."""
    return "".join("�" if unicodedata.category(c) == "Cc" else c for c in text)


def _split_line(span: Span) -> tuple[str, str, str]:
    text = span.source.text
    before = text[: span.start].rpartition("\n")[2]
    rest = text[span.start :].partition("\n")[0].rstrip("\r")
    marked, after = rest[: span.end - span.start], rest[span.end - span.start :]
    if len(before) > _WIDEST:
        before = "…" + before[-_WIDEST // 2 :]
    return before.replace("\t", "    "), marked[:_WIDEST].replace("\t", " "), after[:_WIDEST].replace("\t", " ")


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)

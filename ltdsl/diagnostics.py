"""What every stage reports: a coded finding, with its place in the spec."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

Severity = Literal["error", "warning", "note"]

_WIDEST = 160
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Source(NamedTuple):
    """A spec's text, and the name under which it is shown."""

    name: str
    text: str

    def __repr__(self) -> str:
        return f"Source({self.name!r})"


class Span(NamedTuple):
    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def one_line(self) -> str:
        return " ".join(self.text.split())

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)


class Label(NamedTuple):
    span: Span
    text: str


class Diagnostic(NamedTuple):
    """One finding about a spec, its data or a run."""

    code: str
    message: str
    span: Span | None = None
    hint: str = ""
    severity: Severity = "error"
    label: str = ""
    related: tuple[Label, ...] = ()
    chain: tuple[str, ...] = ()  # from the reference, through features, to the variable
    fix: str | None = None  # text that can replace the span
    term: str | None = None  # a term that can join the model which the span names
    assumption: str | None = None  # an `assume` line that answers it

    def as_json(self) -> dict[str, object]:
        span = self.span
        return {
            "file": span.source.name if span else None,
            "line": span.line if span else None,
            "column": span.column if span else None,
            "code": self.code,
            "severity": self.severity,
            "message": self.message,
            "hint": self.hint or None,
            "chain": list(self.chain),
            "related": [
                {"line": other.span.line, "column": other.span.column, "message": other.text} for other in self.related
            ],
        }

    def __str__(self) -> str:
        """With the lines of the spec that it concerns."""
        lines = [f"{self.severity}[{self.code}]: {self.message}"]
        margin = "  "
        if span := self.span:
            marks = [(Label(span, self.label), "^")]
            marks += [(other, "-") for other in self.related if other.span != span]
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
        lines += [f"{margin} = {note}" for note in self._notes()]
        return "\n".join(map(printable, lines))

    def in_words(self) -> str:
        """Without its lines, for where they are on the screen already."""
        lines = [self.message, self.label, *self._notes()]
        return "\n".join(printable(line) for line in lines if line)

    def _notes(self) -> list[str]:
        notes = {"through": " -> ".join(self.chain), "hint": self.hint}
        return [f"{kind}: {note}" for kind, note in notes.items() if note]


class _DiagnosedError(ValueError):
    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = list(diagnostics)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))


class SpecError(_DiagnosedError):
    """The spec is wrong. `diagnostics` lists every finding."""


class DataError(_DiagnosedError):
    """The data cannot be read, or contradict the spec. `diagnostics` lists the findings."""


def has_errors(diagnostics: Iterable[Diagnostic]) -> bool:
    return any(found.severity == "error" for found in diagnostics)


def suggestion(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` most likely misspells."""
    from difflib import get_close_matches

    by_folded = {candidate.casefold(): candidate for candidate in known}
    close = get_close_matches(name.casefold(), by_folded, n=1)
    return by_folded[close[0]] if close else None


def did_you_mean(name: str, known: Iterable[str], otherwise: str) -> str:
    close = suggestion(name, known)
    return f"did you mean `{close}`?" if close else otherwise


def listing(items: Sequence[object], most: int = 8, quote: str = "`") -> str:
    """`a`, `b` and `c`, with a count in place of a long tail."""
    shown = [f"{quote}{item}{quote}" for item in items[:most]]
    if len(items) > most:
        shown.append(f"{len(items) - most:,} more")
    return " and ".join([", ".join(shown[:-1]), shown[-1]] if len(shown) > 1 else shown)


def counted(count: float, singular: str = "person", plural: str = "people") -> str:
    return f"{count:,.0f} {singular if count == 1 else plural}"


def literal(value: object) -> str:
    """A number or a level as a person would write it: 3, not 3.0."""
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def width(text: str) -> int:
    """The columns that text takes on a screen."""
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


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


def of_outcomes(findings: Mapping[str, Iterable[Diagnostic]]) -> list[Diagnostic]:
    """Each outcome's findings. One is said once, and names its outcomes unless it holds for all."""
    outcomes: dict[Diagnostic, list[str]] = {}
    for name, own in findings.items():
        for found in dict.fromkeys(own):
            outcomes.setdefault(found, []).append(name)
    return [
        found
        if len(names) == len(findings) or (len(names) == 1 and f"`{names[0]}`" in found.message)
        else found._replace(message=f"{found.message} (outcome{'s' * (len(names) > 1)} {listing(names, 12, '')})")
        for found, names in outcomes.items()
    ]

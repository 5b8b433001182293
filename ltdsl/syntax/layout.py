"""The formatter. It changes only spaces and blank lines: the author's line breaks and comments stay."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

from lark import Token

from ltdsl.diagnostics import Diagnostic, Source, Span, SpecError, width
from ltdsl.syntax.lines import comments
from ltdsl.syntax.parser import parse
from ltdsl.syntax.tokens import NAMES, start_of, tokens

_INDENT = "    "
_MOST_PADDING = 16  # one long line does not push its neighbours far to the right
_FURTHEST_INDENT = 60
_FOLLOW_UP = ("measure", "decide", "censor", "competing", "event", "outcome")
# Neighbouring statements of one kind line up at the first of these tokens, or just after a regime's colon.
_LINED_UP_AT = {"model": "~", "numerator": "~", **dict.fromkeys(("feature", "group", "learner", "table", "codes"), "=")}


@dataclass
class _Word:
    token: Token
    space: str  # before it
    opener: "_Word | None"  # the bracket that it stands within
    starts_statement: bool
    column: int = 0
    ends_line: bool = False


@dataclass
class _Line:
    words: list[_Word] = field(default_factory=list)
    comment: str = ""
    depth: int = 0  # in blocks
    text: str = ""

    @property
    def keyword(self) -> str:
        return str(self.words[0].token) if self.words and self.words[0].starts_statement else ""


def formatted(source: Source) -> str:
    """Raises SpecError where the spec does not parse."""
    if errors := parse(source).errors:
        raise SpecError(*errors)
    original = tokens(source.text)
    lines = _without_spare_blanks(_lines(source.text, original))
    for paragraph in _runs(lines, lambda line: bool(line.words or line.comment)):
        starts = [line for line in paragraph if line.keyword]
        for run in _runs(starts, lambda line: (line.depth, line.keyword in _FOLLOW_UP or line.keyword)):
            _line_up(run)
    _render(lines)
    text = "".join(f"{line}\n" for line in _with_comments(lines))
    if _content(text, tokens(text)) != _content(source.text, original):
        message = "formatting would change what the spec says, so it is left as it is"
        raise SpecError(Diagnostic("syntax", message, Span(source, 0, 0), "put unusual names in backticks"))
    return text


def _content(text: str, found: list[Token]) -> tuple[str, list[str]]:
    words = " ".join("\n" if token.type == "_NEWLINE" else token for token in found)
    return words.strip(), list(comments(text).values())


def _runs(lines: list[_Line], key: Callable[[_Line], object]) -> Iterator[list[_Line]]:
    return (list(run) for _, run in groupby(lines, key))


def _lines(text: str, found: list[Token]) -> list[_Line]:
    lines = [_Line() for _ in range(text.count("\n") + 1)]
    for number, comment in comments(text).items():
        lines[number].comment = comment
    number = offset = 0
    for word in _words(found):
        number += text.count("\n", offset, start_of(word.token))
        offset = start_of(word.token)
        lines[number].words.append(word)
    depth = 0
    for line in lines:
        line.depth = depth - (bool(line.words) and line.words[0].token == "}")
        depth += sum((word.token == "{") - (word.token == "}") for word in line.words)
    return lines


def _words(found: list[Token]) -> Iterator[_Word]:
    """Each token, with the space that belongs before it."""
    opened: list[_Word] = []
    previous: Token | None = None
    in_formula = is_sign = False
    subscripts = 0
    for token in found:
        if token.type == "_NEWLINE":
            previous, in_formula = None, False
            continue
        tight = {"..", "^", *(":" * in_formula), *("+-" * bool(subscripts))}
        joined = previous is None or is_sign or _joins(previous, token, tight)
        word = _Word(token, "" if joined else " ", opened[-1] if opened else None, previous in (None, "{"))
        yield word
        if token in ("(", "["):
            opened.append(word)
        elif token in (")", "]"):
            opened.pop()
        subscripts += (token == "[") - (token == "]")
        in_formula = token == "~" or (in_formula and token not in ("{", "}"))
        is_sign = token == "-" and not (previous and _ends_value(previous))
        previous = token


def _ends_value(token: Token) -> bool:
    return token.type in (*NAMES, "NAME_RANGE", "NUMBER", "TEXT") or token in (")", "]")


def _joins(left: Token, right: Token, tight: set[str]) -> bool:
    if right == ".." and left.endswith("."):  # a name may end with a dot
        return False
    is_call = right == "(" and left.type in NAMES
    return is_call or left in ("(", "[", *tight) or right in (")", "[", "]", ",", ";", ":", "%", *tight)


def _without_spare_blanks(lines: list[_Line]) -> list[_Line]:
    kept: list[_Line] = []
    blank = False
    for line in lines:
        if not line.words and not line.comment:
            blank = bool(kept) and not (kept[-1].words and kept[-1].words[-1].token == "{")
            continue
        if blank and not (line.words and line.words[0].token == "}"):
            kept.append(_Line())
        kept.append(line)
        blank = False
    return kept


def _line_up(run: list[_Line]) -> None:
    """Pad neighbouring statements of one kind, so that they read as a table."""
    places = [(line.words, place) for line in run if 0 < (place := _place(line)) < len(line.words)]
    widths = [width(_joined(words[:place])) for words, place in places]
    for (words, place), padding in zip(places, _paddings(widths), strict=True):
        words[place].space += padding


def _place(line: _Line) -> int:
    """The index of the word that lines up, or 0."""
    if line.keyword in ("baseline", *_FOLLOW_UP):
        return 1
    mark = ":" if line.keyword == "regime" else _LINED_UP_AT.get(line.keyword)
    return next((i + (mark == ":") for i, word in enumerate(line.words) if word.token == mark), 0)


def _paddings(widths: list[int]) -> list[str]:
    furthest = min(widths, default=0) + _MOST_PADDING
    widest = max((taken for taken in widths if taken <= furthest), default=0)
    return [" " * (widest - taken) for taken in widths]


def _joined(words: list[_Word]) -> str:
    return "".join(word.space + word.token for word in words).lstrip()


def _render(lines: list[_Line]) -> None:
    continued = ""  # the indent of a comment that stands within a statement
    first = _Line()
    for line in lines:
        first = line if line.keyword else first
        line.text = _indent(line, first)
        column = len(line.text)
        for i, word in enumerate(line.words):
            word.column = column + len(word.space) * bool(i)
            column = word.column + width(word.token)
        if line.words:
            line.words[-1].ends_line = True
            line.text += _joined(line.words)
    for line in reversed(lines):
        if line.words:
            continued = "" if line.keyword or line.words[0].token == "}" else " " * line.words[0].column
        elif line.comment and continued:
            line.text = continued


def _indent(line: _Line, first: _Line) -> str:
    """A continued line starts under the text that it continues, or else one step in. `first` began the statement."""
    block = _INDENT * line.depth
    if not line.words or line.keyword or line.words[0].token == "}":
        return block
    start, place = line.words[0], _place(first)
    if start.opener:
        if start.token in (")", "]") and start.opener.ends_line and not start.opener.opener:
            return block
        column = 0 if start.opener.ends_line else start.opener.column + 1
    elif 0 < place < len(first.words) - (first.words[-1].token in ("~", "=")):
        under = first.words[place]
        column = under.column + 2 * (under.token in ("~", "=") and start.token not in ("+", "-", "*", ":"))
    else:
        column = 0
    return " " * column if 0 < column <= _FURTHEST_INDENT else block + _INDENT


def _with_comments(lines: list[_Line]) -> Iterator[str]:
    """The comments at the ends of neighbouring lines start in one column."""
    for run in _runs(lines, lambda line: bool(line.words)):
        commented = [line for line in run if line.words and line.comment]
        for line, padding in zip(commented, _paddings([width(line.text) for line in commented]), strict=True):
            line.text += padding + "  "
        yield from ((line.text + line.comment).rstrip(" ") for line in run)

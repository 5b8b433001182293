"""Parse a spec, and carry on past a wrong statement so that one run reports them all."""

import re
from typing import NamedTuple

from lark import UnexpectedInput, UnexpectedToken

from ltdsl.diagnostics import Diagnostic, Source, Span, SpecError, listing, suggestion
from ltdsl.syntax.lines import join_lines
from ltdsl.syntax.nodes import Statement
from ltdsl.syntax.table import parser
from ltdsl.syntax.tokens import keyword
from ltdsl.syntax.tree import build
from ltdsl.util import limits

_MOST_ERRORS = 20
_WORD = re.compile(r"[\w.]+|&&|\|\||\S")
_NOT_TEXT = re.compile(r"[\x00\ud800-\udfff]")
_DESCRIPTIONS = {
    "NAME": "a name",
    "NUMBER": "a number",
    "TEXT": "text in quotes",
    "TIME_UNIT": "a unit such as `days`",
    "COMPARE": "a comparison",
    "_NEWLINE": "the end of the line",
}
_HABITS = {
    **dict.fromkeys(("&", "&&"), "write `and`"),
    **dict.fromkeys(("|", "||"), "write `or`"),
    "!": "write `not`",
    "=": "a comparison is written `==`",
    '"': "close the quotes on this line",
    "`": "close the backticks on this line",
    "'": "close the quotes on this line",
    **dict.fromkeys("“”‘’„", 'use straight quotes: "'),
    **dict.fromkeys("–—−", "write a plain `-`"),
    "≤": "write `<=`",
    "≥": "write `>=`",
    "≠": "write `!=`",
    "…": "a range is written `1..4`",
}
_REPLACEMENTS = {"=": "==", "≤": "<=", "≥": ">=", "≠": "!=", "…": "..", **dict.fromkeys("–—−", "-")}
_REPLACEMENTS |= {"&": "and", "&&": "and", "|": "or", "||": "or"}


class Parsed(NamedTuple):
    statements: tuple[Statement, ...]
    errors: list[Diagnostic]
    skipped: str  # the text of the statements that did not parse


def parse(source: Source) -> Parsed:
    if len(source.text) > limits.SPEC_CHARACTERS:
        return _too_long(source, f"{limits.SPEC_CHARACTERS:,} characters")
    if stray := _NOT_TEXT.search(source.text):
        span = Span(source, *stray.span())
        return Parsed((), [Diagnostic("syntax", "this is not text", span, "save the spec as plain text, in UTF-8")], "")
    text, unclosed = join_lines(source.text)
    words = len(_WORD.findall(text))
    if words > limits.SPEC_WORDS:
        return _too_long(source, f"{limits.SPEC_WORDS:,} words and signs")
    # Each error costs another pass, so a very long spec reports fewer at a time.
    most_errors = min(_MOST_ERRORS, limits.SPEC_WORDS // max(words, 1))
    errors: list[Diagnostic] = []
    skipped = ""
    while len(errors) < most_errors:
        try:
            return Parsed(build(parser().parse(text), source), errors, skipped)
        except UnexpectedInput as unexpected:
            error = _explain(unexpected, source, text, unclosed)
        except SpecError as refused:
            error = refused.diagnostics[0]
        errors.append(error)
        assert error.span
        start, end = _statement_around(text, error.span.start)
        statement = text[start:end]
        if not statement.strip() or statement.count("{") != statement.count("}"):
            break
        skipped += statement + "\n"
        text = text[:start] + " " * len(statement) + text[end:]
    return Parsed((), errors, text)


def _too_long(source: Source, limit: str) -> Parsed:
    error = Diagnostic("limit", f"a spec holds at most {limit}", Span(source, 0, 0), "is this the data file?")
    return Parsed((), [error], "")


def _statement_around(text: str, offset: int) -> tuple[int, int]:
    return text.rfind("\n", 0, offset) + 1, (text + "\n").index("\n", offset)


def _explain(unexpected: UnexpectedInput, source: Source, text: str, unclosed: list[int]) -> Diagnostic:
    at_end = isinstance(unexpected, UnexpectedToken) and unexpected.token.type == "$END"
    offset = len(text) if at_end else unexpected.pos_in_stream or 0
    accepted = unexpected.interactive_parser.accepts()  # type: ignore[no-untyped-call]
    hint = f"expected {_describe(accepted)}"

    word = _WORD.match(text, offset)
    if word is None:
        last = len(text[:offset].rstrip())
        start, _ = _statement_around(text, last)
        if bracket := [at for at in unclosed if start <= at < last]:
            span = Span(source, bracket[0], bracket[0] + 1)
            return Diagnostic("syntax", f"this `{span.text}` is never closed", span, "close the bracket")
        if at_end and "RBRACE" in accepted:
            return Diagnostic("syntax", "a block is never closed", Span(source, last, last), "add `}`")
        return Diagnostic("syntax", "the statement ends too early", Span(source, last, last), hint)

    span = Span(source, offset, min(word.end(), offset + limits.NAME_CHARACTERS))
    message, fix = f"unexpected `{span.text}`", None
    keywords = sorted(filter(None, map(keyword, accepted)))
    if close := suggestion(span.text, keywords):
        return Diagnostic("syntax", message, span, f"did you mean `{close}`?", fix=close)
    if "_MODEL" in accepted:
        hint = "a statement starts with a keyword such as `measure`, `decide`, `model` or `regime`"
    elif "\n" in source.text[len(text[:offset].rstrip()) : offset] or word[0] not in _HABITS:
        start, _ = _statement_around(text, offset)
        if "\n" in source.text[start:offset].strip():
            hint += "; this line continues the one above, which ends with an operator or a comma"
    else:
        hint, fix = _HABITS[word[0]], _REPLACEMENTS.get(word[0])
        if fix and fix.isalpha():  # a word needs spaces around it, where a sign needs none
            fix = " " * (not text[offset - 1].isspace()) + fix + " " * bool(text[span.end : span.end + 1].strip())
    return Diagnostic("syntax", message, span, hint, fix=fix)


def _describe(terminals: set[str]) -> str:
    words: list[str] = []
    for terminal in sorted(terminals - {"$END", "QUOTED_NAME", "NAME_RANGE"}):
        if terminal in _DESCRIPTIONS:
            words.insert(0, _DESCRIPTIONS[terminal])
        else:
            words.append(f"`{keyword(terminal) or parser().get_terminal(terminal).pattern.value}`")
    return " or ".join(listing(words, 10, quote="").rsplit(" and ", 1))

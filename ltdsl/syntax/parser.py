"""Parse a spec, and carry on past a wrong statement so that one run reports them all."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from lark import Lark, UnexpectedInput, UnexpectedToken

from ltdsl import limits
from ltdsl.diagnostics import Diagnostic, Source, Span, SpecError, listing, suggestion
from ltdsl.syntax.lines import join_lines
from ltdsl.syntax.nodes import Statement
from ltdsl.syntax.tree import build

_MOST_ERRORS = 20
_WORD = re.compile(r"[\w.]+|\S")
_DESCRIPTIONS = {
    "NAME": "a name",
    "NUMBER": "a number",
    "TEXT": "text in quotes",
    "TIME_UNIT": "a unit such as `days`",
    "COMPARE": "a comparison",
    "_NEWLINE": "the end of the line",
}
_HABITS = {
    "&": "write `and`",
    "|": "write `or`",
    "!": "write `not`",
    "=": "a comparison is written `==`",
    '"': "close the quotes on this line",
    "`": "close the backticks on this line",
    "“": 'use straight quotes: "',
}


class Parsed(NamedTuple):
    statements: tuple[Statement, ...]
    errors: list[Diagnostic]
    skipped: str  # the text of the statements that did not parse


@cache
def _lark() -> Lark:
    # A wheel holds the grammar beside this file; a checkout holds it in grammar/.
    here = Path(__file__).parent
    grammar = next(path for path in (here / "ltm.lark", here.parents[1] / "grammar/ltm.lark") if path.exists())
    return Lark(grammar.read_text(encoding="utf-8"), parser="lalr", propagate_positions=True)


def parse(source: Source) -> Parsed:
    if len(source.text) > limits.SPEC_CHARACTERS:
        message = f"a spec holds at most {limits.SPEC_CHARACTERS:,} characters"
        return Parsed((), [Diagnostic("limit", message, Span(source, 0, 0), "is this the data file?")], "")
    text, unclosed = join_lines(source.text)
    errors: list[Diagnostic] = []
    skipped = ""
    while len(errors) < _MOST_ERRORS:
        try:
            return Parsed(build(_lark().parse(text), source), errors, skipped)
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

    span = Span(source, offset, word.end())
    keywords = [name.strip("_").lower() for name in accepted if _is_keyword(name)]
    if close := suggestion(word[0], keywords):
        return Diagnostic("syntax", f"unexpected `{word[0]}`", span, f"did you mean `{close}`?", fix=close)
    if "_MODEL" in accepted:
        hint = "a statement starts with a keyword such as `measure`, `decide`, `model` or `regime`"
    elif "\n" in source.text[len(text[:offset].rstrip()) : offset] or word[0] not in _HABITS:
        start, _ = _statement_around(text, offset)
        if "\n" in source.text[start:offset].strip():
            hint += "; this line continues the one above, which ends with an operator or a comma"
    else:
        hint = _HABITS[word[0]]
    return Diagnostic("syntax", f"unexpected `{word[0]}`", span, hint)


def _is_keyword(terminal: str) -> bool:
    return terminal not in ("$END", "TIME_UNIT") and _lark().get_terminal(terminal).pattern.value.endswith(r"(?![\w.])")


def _describe(terminals: set[str]) -> str:
    words: list[str] = []
    for terminal in sorted(terminals - {"$END", "QUOTED_NAME", "NAME_RANGE"}):
        if terminal in _DESCRIPTIONS:
            words.insert(0, _DESCRIPTIONS[terminal])
        elif _is_keyword(terminal):
            words.append(f"`{terminal.strip('_').lower()}`")
        else:
            words.append(f"`{_lark().get_terminal(terminal).pattern.value}`")
    return " or ".join(listing(words, 10, quote="").rsplit(" and ", 1))

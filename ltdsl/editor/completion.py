"""What can be written at the cursor. A value is offered only if the compiler accepts it there."""

import re
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise, takewhile
from typing import Literal, NamedTuple

from lark import Token, UnexpectedInput

from ltdsl.compiler.dated.model import LATE
from ltdsl.compiler.findings import spelled
from ltdsl.compiler.learners import BUILT_IN
from ltdsl.compiler.operators import CHANCE, ENCODINGS, FUNCTIONS, SUMMARIES
from ltdsl.compiler.program import Program
from ltdsl.compiler.settings import WORDS, Settings
from ltdsl.compiler.timeline import COVARIATES, INTERVENTIONS, OUTCOMES
from ltdsl.diagnostics import Source
from ltdsl.editor.names import ROLES
from ltdsl.lint.check import check
from ltdsl.syntax import nodes as n
from ltdsl.syntax.lines import join_lines, without_comments
from ltdsl.syntax.parser import parse
from ltdsl.syntax.table import parser
from ltdsl.syntax.tokens import keyword, start_of

_TIMELINE = (*ROLES,)
# The statements that read values, with the tokens after which those may stand.
_READERS = {
    "model": ("~", "by"),
    "numerator": ("~", "by"),
    "msm": ("~",),
    "regime": ("=",),
    "known": ("=", "when"),
    "include": ("when",),
    "estimate": ("by", "among"),
    "feature": ("=",),
    "assume": ("ignores",),
}
_AT_ENTRY = ("include", "estimate")
_SUBJECTS = {
    "model": (*INTERVENTIONS, *OUTCOMES),
    "assume": (*INTERVENTIONS, *OUTCOMES),
    "numerator": INTERVENTIONS,
    "after": INTERVENTIONS,
    "known": ("decide",),
    **dict.fromkeys(("msm", "control", "for"), OUTCOMES),
    **dict.fromkeys(("weight", "cluster", "frequency"), ("baseline",)),
}


class Completion(NamedTuple):
    text: str
    kind: Literal["Keyword", "Variable", "Function", "Value"]
    detail: str = ""


class _Cursor(NamedTuple):
    before: str  # the spec up to the cursor's statement
    written: str  # that statement, up to the word being typed
    after: str
    tokens: list[Token]  # of `written`

    @property
    def keyword(self) -> str:
        return str(self.tokens[0])

    def with_statement(self, statement: str) -> Source:
        return Source("completion", self.before + statement + self.after)

    def open_brackets(self) -> list[int]:
        opened: list[int] = []
        for i, token in enumerate(self.tokens):
            opened = [*opened, i] if token in ("(", "[") else opened[:-1] if token in (")", "]") else opened
        return opened


def completions(text: str, offset: int) -> tuple[int, list[Completion]]:
    """Where the word being typed starts, and what may take its place."""
    line = text[text.rfind("\n", 0, offset) + 1 : offset]
    word = re.match(r"[^`\n]*`" if line.count("`") % 2 else r"(?:\w|(?<!\.)\.(?!\.))*", line[::-1])
    start = offset - (word.end() if word else 0)
    if without_comments(line + "x")[-1] != "x":
        return start, []
    cursor = _cursor(text[:start], text[offset:])
    try:
        state = parser().parse_interactive(cursor.written)
        cursor.tokens.extend(state.exhaust_lexer())
        accepted = state.accepts()  # type: ignore[no-untyped-call]
    except UnexpectedInput:
        return start, []
    keywords = sorted(filter(None, map(keyword, accepted)))
    if not cursor.tokens and re.search(r"\beach\b[^}]*\Z", re.sub(r"\{[^{}\n]*\}", "", cursor.before)):
        keywords = [word for word in keywords if word in _TIMELINE and word != "baseline"]
    names = list(_names(cursor)) if cursor.tokens and "NAME" in accepted else []
    return start, [*names, *(Completion(word, "Keyword") for word in keywords)]


def _cursor(head: str, tail: str) -> _Cursor:
    """Cut the spec around the statement being typed. A stand-in word keeps it from joining its neighbours."""
    closing = ")" * len(join_lines(head)[1])
    joined = join_lines(f"{head}x{closing}")[0][: len(head)]
    first = max(start.end() for start in re.finditer(r"^|\n|\{(?!\w)", joined))
    rest = join_lines(f"{head}x{tail}")[0][len(head) :]
    end = re.search(r"\n|\} *(\n|\Z)", rest)
    return _Cursor(joined[:first], joined[first:], rest[end.start() :] if end else "", [])


def _words(words: Iterable[str]) -> Iterator[Completion]:
    return (Completion(spelled(word), "Value") for word in words)


def _names(cursor: _Cursor) -> Iterator[Completion]:
    tokens, last = cursor.tokens, cursor.tokens[-1]
    said = {str(token) for token in tokens if keyword(token.type)}
    rest = cursor.with_statement("")

    def declared(kind: type[n.RegimeLine | n.LearnerLine]) -> list[str]:
        return [line.name.name for line in parse(rest).statements if isinstance(line, kind)]

    if cursor.keyword == "set":
        yield from _words(WORDS.get(tokens[1], ()) if len(tokens) > 1 else Settings._fields)
    elif cursor.keyword in _TIMELINE:
        yield from _words(("binary", "category", "continuous") if last == ":" else ())
    elif "using" in said or (cursor.keyword == "learner" and len(tokens) > 1):
        yield from _words([*declared(n.LearnerLine), *BUILT_IN])
    elif "over" in said or (cursor.keyword == "estimate" and not said & {"by", "among", "for"}):
        yield from _words(declared(n.RegimeLine) if not cursor.open_brackets() else ())
    elif program := check(rest).program:
        sets = cursor.keyword == "regime" and last in (":", ",") and not cursor.open_brackets()
        roles = ("decide",) if sets else _SUBJECTS.get(last, ()) if keyword(last.type) else ()
        others = (own.timeline.outcome for own in program.other_outcomes.values())
        for variable in (*program.timeline.variables.values(), *others):
            if variable.role in roles and not variable.name.endswith(LATE):
                yield Completion(spelled(variable.name), "Variable", ROLES[variable.role])
        openers = [token for token in _outside_brackets(tokens) if token in _READERS.get(cursor.keyword, ())]
        if openers and not roles:
            yield from _values(cursor, program, openers[-1])


def _outside_brackets(tokens: list[Token]) -> Iterator[Token]:
    depths = accumulate((token in ("(", "[")) - (token in (")", "]")) for token in tokens)
    return (token for token, depth in zip(tokens, depths, strict=True) if not depth)


def _values(cursor: _Cursor, program: Program, opener: Token) -> Iterator[Completion]:
    timeline, clock, tokens = program.timeline, program.timeline.clock, cursor.tokens
    brackets = cursor.open_brackets()
    if brackets and tokens[brackets[-1]] == "[":
        times = [clock, f"{clock}-1", *(f"..{time}" for time in (clock, f"{clock}-1") if tokens[-1] == "[")]
        times += ["trial"] * bool(timeline.openings)
        references = {f"{tokens[brackets[-1] - 1]}[{time}]": Completion(time, "Value") for time in times}
        yield from _accepted(cursor, opener, references)
        return

    subscripts = [""] if cursor.keyword in _AT_ENTRY else ["", f"[{clock}-1]"]
    if any(tokens[bracket - 1] in SUMMARIES for bracket in brackets):
        subscripts += [f"[..{clock}]", f"[..{clock}-1]"]
    named = [(name, "a feature", timeline.has_block) for name in program.resolver.features]
    for variable in timeline.variables.values():
        if variable.role in (*COVARIATES, "decide", "outcome") and not variable.implied:
            named.append((variable.name, ROLES[variable.role], variable.repeated))
    references = {
        spelled(name) + subscript: Completion(spelled(name) + subscript, "Variable", detail)
        for name, detail, repeats in named
        for subscript in (subscripts if repeats else [""])
    }
    is_term = opener == "~" and not any(tokens[bracket - 1].type == "NAME" for bracket in brackets)
    available = list(_accepted(cursor, opener, references))
    yield from available
    if is_term:
        yield from _words(("baseline", "history") if cursor.keyword == "model" else ("baseline",))
        for group, members in program.resolver.groups.items():
            if {spelled(member.name) for member in members} <= {offer.text for offer in available}:
                yield Completion(spelled(group), "Variable", "a group")
    if cursor.keyword == "regime":
        parameters = [name for name, following in pairwise(takewhile(lambda t: t != ":", tokens)) if following == "in"]
        yield from _words(["natural", *parameters])
    yield from _words([clock] * timeline.has_block)
    is_of_outcome = cursor.keyword == "model" and tokens[1] == timeline.outcome.name
    if timeline.openings and (is_of_outcome or cursor.keyword in ("regime", "msm", *_AT_ENTRY)):
        yield from _words(("trial", "elapsed"))
    for function in [*FUNCTIONS, *ENCODINGS * is_term]:
        if cursor.keyword != "assume" and (function not in CHANCE or cursor.keyword == "regime"):
            yield Completion(function, "Function")


def _accepted(cursor: _Cursor, opener: Token, references: dict[str, Completion]) -> Iterator[Completion]:
    """Compile the statement once with all the references in it, and keep those that draw no error."""
    statement = cursor.written[: start_of(opener) + len(opener)] + " I(0"
    if cursor.keyword == "assume":  # it concerns what the variable's own model may know
        statement = f"model {cursor.tokens[1]} ~ I(0"
    starts = {}
    for reference in references:
        statement += " + count(" if ".." in reference.rpartition("`")[2] else " + missing("
        starts[reference] = len(cursor.before) + len(statement)
        statement += f"{reference})"
    statement += ") when 1" if cursor.keyword == "known" and opener == "=" else ")"
    source = cursor.with_statement(statement)
    # A namesake would make the compiler set this statement aside as a duplicate.
    if cursor.keyword in ("model", "assume") and not re.search(r"\bvariant\b[^}]*\Z", cursor.before):
        namesakes = rf"(?m)^\s*model\s+{re.escape(cursor.tokens[1])}\s.*"
        before, after = (
            re.sub(namesakes, lambda line: " " * len(line[0]), part) for part in (cursor.before, cursor.after)
        )
        source = Source(source.name, before + statement + after)
    refused = {found.span.start for found in check(source).diagnostics if found.span and found.severity == "error"}
    return (offer for reference, offer in references.items() if starts[reference] not in refused)

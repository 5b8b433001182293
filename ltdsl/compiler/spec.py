"""A spec's statements, looked up by their kind."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from ltdsl.compiler.findings import Findings, duplicate
from ltdsl.diagnostics import Source, Span
from ltdsl.syntax import nodes as n

S = TypeVar("S", bound=n.Statement)


class Spec:
    def __init__(
        self, source: Source, statements: tuple[n.Statement, ...], findings: Findings, implied: Sequence[n.Name] = ()
    ) -> None:
        self.source = source
        self.statements = statements
        self.findings = findings
        self.implied = implied  # columns that are known from the start, though no line declares them

    @property
    def start(self) -> Span:
        """Where to point at something that is absent."""
        return Span(self.source, 0, 0)

    def all(self, kind: type[S]) -> Iterator[S]:
        return (statement for statement in self.statements if isinstance(statement, kind))

    def named(self, kind: type[S], name: Callable[[S], str]) -> dict[str, S]:
        """Statements that may each be given once."""
        found: dict[str, S] = {}
        for statement in self.all(kind):
            first = found.setdefault(name(statement), statement)
            if first is not statement:
                self.findings.add(duplicate(f"`{name(statement)}`", statement.span, first.span))
        return found

    def single(self, kind: type[S], keyword: str) -> S | None:
        return self.named(kind, lambda _: keyword).get(keyword)

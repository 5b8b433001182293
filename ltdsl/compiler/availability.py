"""Hold each use of a value against what is known there, and trace what is not."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ltdsl.compiler.findings import refuse, spelled
from ltdsl.compiler.resolver import Resolver
from ltdsl.compiler.timeline import Node, before
from ltdsl.compiler.values import ABSENT, INVALID, Value
from ltdsl.compiler.windows import Scope, is_summary, open_windows
from ltdsl.diagnostics import Span
from ltdsl.syntax import nodes as n


class Site(NamedTuple):
    """A place that reads values: a model, a rule, an eligibility criterion."""

    subject: str  # such as "the model for `art`"
    node: Node  # the line that it is held against
    known: int  # the nodes that it may read
    advice: str = ""

    @classmethod
    def before(cls, subject: str, node: Node, advice: str = "") -> Site:
        return cls(subject, node, before(node.position), advice)


class Leak(NamedTuple):
    """A reference that reaches a value which is not yet known."""

    site: Site
    span: Span
    chain: tuple[n.Reference, ...]  # from the statement's reference, through features, to the variable
    reached: Node | None  # None is a time past the grid
    indices: list[int]  # the times at which it leaks
    advice: str = ""


class Availability:
    def __init__(self, resolver: Resolver) -> None:
        self.resolver = resolver
        self.leaks: dict[Span, Leak] = {}

    def read(self, expression: n.Expression, scope: Scope, site: Site) -> Value:
        """Resolve an expression that must have a value, and check it."""
        value = self.resolver.resolve(expression, scope)
        self.check(expression, scope, value, site)
        if value is ABSENT:
            chain = next(self._trace(expression, scope, lambda part: part is ABSENT), None)
            span = chain[0][0].span if chain else expression.span
            windowed = [part for part in n.references(expression) if isinstance(part, n.Window)]
            name = spelled(n.name_of(chain[0][-1] if chain else windowed[0]).name) if chain or windowed else "x"
            when = self.resolver.timeline.when([scope.now])
            hint = f"declare `{name} initially …`, or give another value with `coalesce` or `if t > …`"
            message = f"{site.subject} needs `{span.text}`{when}, before it has any value"
            self.resolver.findings.add(refuse("no-history", message, span, hint))
        return value

    def check(self, expression: n.Expression, scope: Scope, value: Value, site: Site) -> None:
        if value is INVALID:
            # A look-ahead beside a misspelt name is a mistake of its own.
            for operand in self._operands(expression, scope) if not is_summary(expression) else ():
                if not any(open_windows(operand)) or scope.back is not None:
                    self.check(operand, scope, self.resolver.resolve(operand, scope), site)
        unknown = value.inputs & ~site.known
        if not unknown:
            return
        traced = list(self._trace(expression, scope._replace(skipping=True), lambda part: bool(part.inputs & unknown)))
        for chain, part in traced or [((), value)]:
            reached = next(self.resolver.timeline.members(part.inputs & unknown), None)
            self.add(Leak(site, chain[0].span if chain else expression.span, chain, reached, [scope.now]))

    def add(self, leak: Leak) -> None:
        if (first := self.leaks.setdefault(leak.span, leak)) is not leak:
            first.indices.extend(leak.indices)

    def _trace(
        self, expression: n.Expression, scope: Scope, found: Callable[[Value], bool]
    ) -> Iterator[tuple[tuple[n.Reference, ...], Value]]:
        """Each reference in the expression whose value is `found`, with its chain and that value."""
        resolver = self.resolver
        value = resolver.resolve(expression, scope)
        if not found(value):
            return
        if isinstance(expression, n.Reference):
            deeper: tuple[n.Reference, ...] = ()
            if feature := resolver.features.get(n.name_of(expression).name):
                within = Scope(resolver.index_of(expression, scope), untreated_before=True, skipping=scope.skipping)
                deeper, value = next(self._trace(feature.expression, within, found), ((), value))
            yield (expression, *deeper), value
        elif is_summary(expression) and any(open_windows(n.operands(expression)[0])):
            (argument,) = n.operands(expression)
            for back in reversed(resolver.offsets(argument, scope)):
                if chains := list(self._trace(argument, scope._replace(back=back), found)):
                    yield from chains
                    return
        else:
            for operand in self._operands(expression, scope):
                yield from self._trace(operand, scope, found)

    def _operands(self, expression: n.Expression, scope: Scope) -> tuple[n.Expression, ...]:
        """Those that count, once conditions on the time and on parameters are decided."""
        operands = n.operands(expression)
        if isinstance(expression, n.Operation) and expression.operator == "if":
            condition = self.resolver.resolve(operands[0], scope)
            if condition is INVALID:
                return operands[:1]
            if condition.is_constant:
                return (operands[1 if condition.leaf else 2],)
        if isinstance(expression, n.Operation) and expression.operator in ("and", "or"):
            values = [self.resolver.resolve(operand, scope) for operand in operands]
            if (expression.operator == "or") in {bool(v.leaf) for v in values if v.is_constant and v.leaf is not None}:
                return ()
        return operands

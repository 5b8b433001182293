"""malformed: a statement holds a part that has no meaning there, and that would be passed over or misread."""

from collections.abc import Iterator

from ltdsl.compiler.program import Program
from ltdsl.diagnostics import Diagnostic, Span
from ltdsl.syntax import nodes as n


def check(program: Program) -> Iterator[Diagnostic]:
    for span, message, hint in (*_calls(program), *_regimes(program), *_conditions(program)):
        yield Diagnostic("malformed", message, span, hint)


def _calls(program: Program) -> Iterator[tuple[Span, str, str]]:
    # Readings of dated records have become columns by now, so no call that is left reads these clauses.
    for call in (part for part in program.syntax if isinstance(part, n.Call)):
        function = call.function.name
        if call.where or call.within:
            hint = "they choose among dated records; to choose among values, write `if … then … else …`"
            yield call.span, f"`{function}` takes no `where` or `within`", hint
        elif call.keywords and function in ("I", "hazard"):
            yield call.span, f"`{function}` takes no named argument", "a comparison is written `==`"


def _regimes(program: Program) -> Iterator[tuple[Span, str, str]]:
    for regime in (part for part in program.syntax if isinstance(part, n.RegimeLine)):
        seen = set()
        for name, _ in regime.parameters:
            if name.name in seen:
                yield name.span, f"the parameter `{name.name}` is given twice", "list all its values in one place"
            seen.add(name.name)
        if "natural" in program.timeline.variables or "natural" in program.resolver.features:
            for part in n.walk(tuple(rule for _, rule in regime.rules)):
                if isinstance(part, n.Name) and part.name == "natural":
                    message = "`natural` is both a name of yours and the decision that the person would take"
                    yield part.span, message, "rename yours, as in `baseline birth = natural`"


def _conditions(program: Program) -> Iterator[tuple[Span, str, str]]:
    known = (line.condition for fit in program.denominator_at.values() for line in fit.known)
    for condition in (*program.eligibility, *known):
        if condition.value.text or (condition.value.op == "openings" and condition.value.operands[0].text):
            yield condition.span, "this condition is text", 'write a comparison, as in `sex == "female"`'

"""shifted-in-order: a rule reads `natural` just after the regime has changed another decision of the same time.

Here the later decision responds to the changed one. lmtp shifts both from the values that were observed.
"""

from collections.abc import Iterator

from ltdsl.compiler.program import Program
from ltdsl.diagnostics import Diagnostic, Label, Span
from ltdsl.lint.reach import assumed_away


def check(program: Program) -> Iterator[Diagnostic]:
    said: set[Span] = set()
    for regime in program.regimes.values():
        for later in (node for node, rule in regime.stochastic.items() if rule.reads_natural or rule.odds):
            span, ignored = regime.rules[later].span, assumed_away(program, later.variable, later)
            for earlier in reversed(program.timeline.nodes[: later.position]):
                if span in said or earlier.index != later.index or earlier.role not in ("decide", "censor"):
                    break
                if earlier in regime.rules and not ignored >> earlier.position & 1:
                    said.add(span)
                    message = (
                        f"`{earlier.name}` and `{later.name}` are set in order, so this starts from the "
                        f"`{later.name}` that would follow the changed `{earlier.name}`; lmtp shifts them together"
                    )
                    hint = f"the two agree only if `{later.name}` does not depend on `{earlier.name}`"
                    related = (Label(regime.rules[earlier].span, "set first"),)
                    yield Diagnostic("shifted-in-order", message, span, hint, "note", related=related)

"""fixed-dose: a regime sets a continuous decision to a value that does not depend on the natural one.

Nobody takes exactly that value, so no data can estimate the regime.
"""

from collections.abc import Iterator

from ltdsl.compiler.program import Program
from ltdsl.compiler.stochastic import can_be_fixed
from ltdsl.diagnostics import Diagnostic, Label


def check(program: Program) -> Iterator[Diagnostic]:
    rules = [(node.variable, rule) for regime in program.asked for node, rule in regime.rules.items()]
    fixed = {rule.span: dose for dose, rule in rules if dose.kind == "continuous" and can_be_fixed(rule.value)}
    for span, dose in fixed.items():
        message = f"`{dose.name}` is continuous, so nobody can be expected to take exactly this value"
        hint = f"shift it, as in `{dose.name} = natural + 1`; or cut it into levels, and declare it a `category`"
        yield Diagnostic("fixed-dose", message, span, hint, related=(Label(dose.span, "declared continuous here"),))

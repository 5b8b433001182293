"""miscount: `count` of a condition or a decision counts its times, whether it held or not."""

from collections.abc import Iterator

from ltdsl.compiler.operators import CONDITIONS
from ltdsl.compiler.program import Program
from ltdsl.diagnostics import Diagnostic
from ltdsl.syntax import nodes as n


def check(program: Program) -> Iterator[Diagnostic]:
    # In `sum(x) / count(x)`, all the times are what is wanted.
    divisors = {part.operands[1] for part in program.syntax if isinstance(part, n.Operation) and part.operator == "/"}
    for call in (part for part in program.syntax if isinstance(part, n.Call) and part.function.name == "count"):
        for argument in (part for part in call.arguments if call not in divisors and _is_yes_or_no(program, part)):
            message = f"`count` counts the times at which `{argument.span.one_line}` has a value, true or false"
            summed = f"sum({argument.span.one_line})"
            hint = f"`{summed}` counts those at which it holds; to count the times, give `count` a covariate"
            yield Diagnostic("miscount", message, call.span, hint, fix=summed)


def _is_yes_or_no(program: Program, expression: n.Expression) -> bool:
    if isinstance(expression, n.Window):
        name = expression.name.name
        if feature := program.resolver.features.get(name):
            return not isinstance(feature.expression, n.Window) and _is_yes_or_no(program, feature.expression)
        variable = program.timeline.variables.get(name)
        return bool(variable and variable.role == "decide" and variable.kind == "binary")
    if isinstance(expression, n.Call):
        return expression.function.name == "missing"
    return isinstance(expression, n.Operation) and expression.operator in CONDITIONS

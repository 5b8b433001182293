"""omitted-confounder: a variable in a decision's model is absent from that step's outcome regression.

The estimate then rests on the denominator alone to adjust for it.
"""

from collections import defaultdict
from collections.abc import Iterator

from ltdsl.compiler.program import Program
from ltdsl.compiler.terms import inputs_of
from ltdsl.compiler.timeline import Variable, before, union
from ltdsl.diagnostics import Diagnostic, Label, Span
from ltdsl.lint.reach import assumed_away, omission, values_of


def check(program: Program) -> Iterator[Diagnostic]:
    if not set(program.settings.methods) - {"ipw"}:
        return
    timeline, denominators = program.timeline, program.denominator_at
    absent: dict[Span, dict[Variable, Label]] = defaultdict(dict)
    for step in {step: None for steps in program.steps.values() for step in steps}:
        seen = inputs_of(step.regression.terms) | assumed_away(program, timeline.outcome, step.nodes[-1])
        for fit in (denominators[node] for node in step.nodes if node.role == "decide"):
            used = union(value.inputs for value in values_of(fit))
            for variable in timeline.variables_in(used & before(fit.node.position)):  # the rest is a look-ahead
                if not variable.bits & seen and variable.role != "decide":
                    absent[step.regression.span].setdefault(variable, Label(fit.span, f"uses `{variable.name}`"))
    for span, variables in absent.items():
        related, why = next(iter(variables.values())), ", on which a decision depends"
        yield omission("omitted-confounder", timeline.outcome.name, list(variables), span, related, why)

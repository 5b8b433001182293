"""omitted-covariate: a known covariate, or the previous decision, reaches a denominator model in no form.

If it sways the decision, the weights do not remove its confounding.
"""

from collections.abc import Iterator

from ltdsl.compiler.findings import spelled
from ltdsl.compiler.program import Program
from ltdsl.diagnostics import Diagnostic, Label, listing
from ltdsl.lint.reach import model_reaches


def check(program: Program) -> Iterator[Diagnostic]:
    for model in model_reaches(program):
        if model.omitted:
            names = ", ".join(spelled(variable.name) for variable in model.omitted[:8])
            yield Diagnostic(
                "omitted-covariate",
                f"the model for `{model.name}` leaves out {listing(model.omitted)}",
                model.span,
                f'add what is missing, or state `assume {spelled(model.name)} ignores {names} because "…"`',
                "warning",
                related=tuple(Label(variable.span, "known by then") for variable in model.omitted[:1]),
            )

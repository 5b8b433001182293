"""omitted-covariate: a known covariate, or the previous decision, reaches a denominator model in no form.

If it sways the decision, the weights do not remove its confounding.
"""

from collections.abc import Iterator

from ltdsl.compiler.program import Program
from ltdsl.diagnostics import Diagnostic, Label
from ltdsl.lint.reach import model_reaches, omission


def check(program: Program) -> Iterator[Diagnostic]:
    for model in model_reaches(program):
        if model.omitted:
            related = Label(model.omitted[0].span, "known by then")
            yield omission("omitted-covariate", model.name, model.omitted, model.span, related)

"""What is valid in a spec, but cannot be run. None of it needs data: lint warns of it, and a run refuses it."""

from ltdsl.compiler.findings import TooLargeError
from ltdsl.compiler.program import Program
from ltdsl.diagnostics import Diagnostic, Span
from ltdsl.lint import fixed_dose, malformed, msm_undefined, setting, target_population

_RULES = (malformed, fixed_dose, setting, msm_undefined, target_population)


def refusals(program: Program) -> list[Diagnostic]:
    """The errors of a study that has no others, and of its variants, each said once."""
    try:
        return list({found: None for study in program.with_variants for rule in _RULES for found in rule.check(study)})
    except TooLargeError as error:
        return [error.diagnostic._replace(span=Span(program.source, 0, 0))]


def as_warning(refusal: Diagnostic) -> Diagnostic:
    return refusal._replace(severity="warning", message=f"the study cannot run: {refusal.message}")


def nothing_to_estimate(program: Program) -> list[Diagnostic]:
    """Lint says nothing of this, as a spec may serve `features` or `audit` alone."""
    if all(study.contrasts or study.msms for study in program.with_variants):
        return []
    hint = "add a regime and a line such as `estimate always vs never`"
    return [Diagnostic("nothing-to-estimate", "the spec asks for no estimate", Span(program.source, 0, 0), hint)]

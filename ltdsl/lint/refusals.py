"""What is valid in a spec, but cannot be run. None of it needs data: lint warns of it, and a run refuses it."""

from ltdsl.compiler.findings import TooLargeError
from ltdsl.compiler.program import Program
from ltdsl.diagnostics import Diagnostic, Span, listing
from ltdsl.lint import fixed_dose, malformed, msm_undefined, nested_trials, setting, target_population

_RULES = (nested_trials, malformed, fixed_dose, setting, msm_undefined, target_population)


def refusals(program: Program) -> list[Diagnostic]:
    """The errors of a study that has no others, and of its variants, each said once."""
    try:
        return list({found: None for study in program.studies for rule in _RULES for found in rule.check(study)})
    except TooLargeError as error:
        return [error.diagnostic._replace(span=Span(program.source, 0, 0))]


def as_warning(refusal: Diagnostic) -> Diagnostic:
    return refusal._replace(severity="warning", message=f"the study cannot run: {refusal.message}")


def nothing_to_estimate(program: Program) -> list[Diagnostic]:
    """Lint says nothing of this, as a spec may serve `features` or `audit` alone."""
    idle = {study.timeline.outcome.name: None for study in program.studies if not (study.contrasts or study.msms)}
    if not idle:
        return []
    message = "the spec asks for no estimate" + f" of {listing(list(idle))}" * bool(program.other_outcomes)
    hint = "add a regime and a line such as `estimate always vs never`"
    return [Diagnostic("nothing-to-estimate", message, Span(program.source, 0, 0), hint)]

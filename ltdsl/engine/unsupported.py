"""Statements that compile and lint, but that the engine cannot run."""

from collections.abc import Iterator

from ltdsl.compiler.program import Program
from ltdsl.diagnostics import Diagnostic, Span
from ltdsl.engine.meaningless import meaningless


def unsupported(program: Program) -> Iterator[Diagnostic]:
    def refusal(what: str, span: Span | None, hint: str = "remove it to run the rest") -> Diagnostic:
        return Diagnostic("unsupported", f"{what} cannot run in this version", span, hint)

    settings, spans = program.settings, program.setting_spans
    if not program.contrasts and not program.msms:
        hint = "add a regime and a line such as `estimate always vs never`"
        yield Diagnostic("nothing-to-estimate", "the spec asks for no estimate", Span(program.source, 0, 0), hint)
    asked = {regime for contrast in program.contrasts for regime in (contrast.regime, contrast.reference) if regime}
    yield from meaningless(program)
    for msm in program.msms:
        yield refusal("`msm`", msm.statement.span)
    for variant in program.variants:
        yield refusal("`variant`", variant.span)
    if settings.targeting == "covariate" and "tmle" in settings.methods:
        last = max((contrast.horizons[-1].position for contrast in program.contrasts), default=0)
        if any(sum(step.start < last for step in program.steps[regime]) != 1 for regime in asked):
            message = "targeting on a clever covariate is for a study of one step"
            yield Diagnostic("setting", message, spans["targeting"], "use `set targeting = weighted`")

"""Statements that compile and lint, but that the engine cannot run."""

from collections.abc import Iterator

from ltdsl.compiler.program import Program
from ltdsl.diagnostics import Diagnostic, Span
from ltdsl.engine.meaningless import meaningless
from ltdsl.engine.msm.scope import refusals


def unsupported(program: Program) -> Iterator[Diagnostic]:
    """Of the study and of its variants, each said once."""
    return iter(dict.fromkeys(found for one in (program, *program.variants.values()) for found in _of_one(one)))


def _of_one(program: Program) -> Iterator[Diagnostic]:
    settings, spans = program.settings, program.setting_spans
    if not program.contrasts and not program.msms:
        hint = "add a regime and a line such as `estimate always vs never`"
        yield Diagnostic("nothing-to-estimate", "the spec asks for no estimate", Span(program.source, 0, 0), hint)
    asked = {regime for contrast in program.contrasts for regime in (contrast.regime, contrast.reference) if regime}
    yield from meaningless(program)
    for msm in program.msms:
        yield from refusals(program, msm)
    if settings.measures and (reason := _why_no_measures(program)):
        yield Diagnostic("setting", reason[0], spans["measures"], reason[1])
    if settings.targeting == "covariate":
        last = max((contrast.horizons[-1].position for contrast in program.contrasts), default=0)
        if any(sum(step.start < last for step in program.steps[regime]) != 1 for regime in asked):
            message = "targeting on a clever covariate is for a study of one step"
            yield Diagnostic("setting", message, spans["targeting"], "use `set targeting = weighted`")


def _why_no_measures(program: Program) -> tuple[str, str] | None:
    timeline, settings = program.timeline, program.settings
    rivals = timeline.where("competing")
    if timeline.outcome.role != "event" or not program.contrasts:
        return "`measures` adds to the `estimate` lines of an `event`", "remove the line"
    if "competing_risk" in settings.measures and not rivals:
        return "the study has no competing event", "add a `competing` line, or remove `competing_risk`"
    horizons = {node.index: node for node in timeline.outcome.nodes}
    if late := [node for node in rivals if node > horizons.get(node.index, timeline.outcome.nodes[-1])]:
        message = f"`{late[-1].name}` stands after `{timeline.outcome.name}`, so its risk would lag by one time"
        return message, "put the `competing` line before the `event` line"
    if settings.targeting == "covariate":
        return "`measures` need each regime's own risk", "use `set targeting = weighted`"
    return None

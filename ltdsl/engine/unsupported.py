"""Statements that compile and lint, but that the engine cannot run."""

from collections.abc import Iterator

from ltdsl.compiler.program import Program
from ltdsl.compiler.settings import Percentile
from ltdsl.diagnostics import Diagnostic, Span


def unsupported(program: Program) -> Iterator[Diagnostic]:
    def refusal(what: str, span: Span | None, hint: str = "remove it to run the rest") -> Diagnostic:
        return Diagnostic("unsupported", f"{what} cannot run in this version", span, hint)

    settings, spans = program.settings, program.setting_spans
    if not program.contrasts and not program.msms:
        hint = "add a regime and a line such as `estimate always vs never`"
        yield Diagnostic("nothing-to-estimate", "the spec asks for no estimate", Span(program.source, 0, 0), hint)
    for variable in program.timeline.variables.values():
        if variable.role == "decide" and variable.kind != "binary":
            yield refusal(f"a {variable.kind} decision", variable.span, "define a binary decision from it")
    asked = {regime for contrast in program.contrasts for regime in (contrast.regime, contrast.reference) if regime}
    for span in {rule.span: None for regime in asked for rule in regime.rules.values() if rule.value.chance}:
        yield refusal("a rule with `natural`, `bernoulli` or `odds`", span)
    for msm in program.msms:
        yield refusal("`msm`", msm.statement.span)
    for variant in program.variants:
        yield refusal("`variant`", variant.span)
    fits = [*(fit for pool in program.denominators for fit in pool), *program.regressions]
    for learner in {fit.learner: None for fit in fits if fit.learner.kind != "glm" or fit.learner.options}:
        yield refusal(f"the learner `{learner.name}`", learner.span, "use `glm`")
    if "sdr" in settings.methods:
        yield refusal("the method `sdr`", spans["methods"], "use `tmle`")
    if settings.variance != "influence":
        yield refusal(f"the {settings.variance} variance", spans["variance"], "use `influence`")
    if isinstance(settings.truncate, Percentile):
        yield refusal("truncation at a percentile", spans["truncate"], "give a bound, such as 0.01")
    if (settings.folds or 1) > 1:
        yield refusal("cross-fitting", spans["folds"])
    if settings.targeting == "covariate" and "tmle" in settings.methods:
        last = max((contrast.horizons[-1].position for contrast in program.contrasts), default=0)
        if any(sum(step.start < last for step in program.steps[regime]) != 1 for regime in asked):
            message = "targeting on a clever covariate is for a study of one step"
            yield Diagnostic("setting", message, spans["targeting"], "use `set targeting = weighted`")

"""setting: a setting does not suit the study, or another setting."""

from collections.abc import Iterator

from ltdsl.compiler.program import Program
from ltdsl.diagnostics import Diagnostic
from ltdsl.lint import imputed

_WEIGHTED = "use `set targeting = weighted`"


def check(program: Program) -> Iterator[Diagnostic]:
    settings, spans = program.settings, program.setting_spans
    if "sdr" in settings.methods and settings.past == "regime":
        message = "`sdr` corrects every step on the observed history, so `past = regime` has no meaning for it"
        yield Diagnostic("setting", message, spans["past"], "use `set past = observed`, or leave out `sdr`")
    if "gcomp" in settings.methods and (learner := _shrinking_learner(program)):
        message = f"`gcomp` cannot use `{learner}`, which shrinks away much of an effect: only targeting restores it"
        yield Diagnostic("setting", message, spans["methods"], "use `tmle` or `sdr`, or a `glm` for the outcome")
    yield from imputed.refused(program)
    if settings.measures and (reason := _why_no_measures(program)):
        yield Diagnostic("setting", reason[0], spans["measures"], reason[1])
    if settings.targeting == "covariate":
        for need in _needs_of_a_covariate(program):
            yield Diagnostic("setting", f"targeting on a clever covariate is for {need}", spans["targeting"], _WEIGHTED)


def _shrinking_learner(program: Program) -> str | None:
    learners = (part for fit in program.regressions for part in fit.learner.parts())
    return next((part.kind for part in learners if part.kind in ("lasso", "ridge", "forest", "boosting")), None)


def _needs_of_a_covariate(program: Program) -> Iterator[str]:
    rules = [(node.variable, rule.value) for regime in program.asked for node, rule in regime.rules.items()]
    if any(decision.kind != "binary" or rule.is_stochastic for decision, rule in rules):
        yield "binary decisions that the history alone decides"
    if any(contrast.among for contrast in program.contrasts):
        yield "the effect in everyone, without `among`"
    last = max((contrast.horizons[-1].position for contrast in program.contrasts), default=0)
    compared = {regime for contrast in program.contrasts for regime in (contrast.regime, contrast.reference) if regime}
    if any(sum(step.start < last for step in program.steps[regime]) != 1 for regime in compared):
        yield "a study of one step"


def _why_no_measures(program: Program) -> tuple[str, str] | None:
    timeline, settings = program.timeline, program.settings
    competing = timeline.where("competing")
    if timeline.outcome.role != "event" or not program.contrasts:
        return "`measures` adds to the `estimate` lines of an `event`", "remove the line"
    if "competing_risk" in settings.measures and not competing:
        return "the study has no competing event", "add a `competing` line, or remove `competing_risk`"
    horizons = {node.index: node for node in timeline.outcome.nodes}
    if late := [node for node in competing if node > horizons.get(node.index, timeline.outcome.nodes[-1])]:
        message = f"`{late[-1].name}` stands after `{timeline.outcome.name}`, so its risk would lag by one time"
        return message, "put the `competing` line before the `event` line"
    times = [node.index for node in timeline.outcome.nodes]
    skips = times[-1] - times[0] >= len(times) or (len(times) == 1 and times[0] > 0)
    if settings.needs_whole_curve and skips:
        message = f"`{timeline.outcome.name}` skips some times, so the data do not say in which period it happens"
        return message, "let the `event` line happen at every time, or use a coarser grid"
    if settings.targeting == "covariate":
        return "`measures` need each regime's own risk", _WEIGHTED
    return None

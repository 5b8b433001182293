"""msm-undefined: an `msm` line asks for something that has no value in this study."""

from collections.abc import Iterator

from ltdsl.compiler.msms import not_from_the_start, weighted_nodes
from ltdsl.compiler.program import Msm, Program
from ltdsl.compiler.timeline import EXITS, Variable, bits, union
from ltdsl.diagnostics import Diagnostic, Label, Span, listing
from ltdsl.lint.reach import assume_line


def check(program: Program) -> Iterator[Diagnostic]:
    for msm in (msm for msm in program.msms if not msm.in_trial):
        for message, hint in _across_regimes(program, msm) if msm.over else _of_the_history(program, msm):
            yield Diagnostic("msm-undefined", message, msm.statement.span, hint)
        for decision, (line, causes) in ({} if msm.over else _forced_by_covariates(program, msm)).items():
            message = f"`{decision.name}` is forced by {listing(causes)}, so no weights can remove that confounding"
            hint = "write `msm … over` regimes that respect the `known` line"
            hint += f"; or, if it is so, `{assume_line(program.timeline.outcome.name, causes)}`"
            related = (Label(line, "not a choice, by this line"),)
            yield Diagnostic("msm-undefined", message, msm.statement.span, hint, related=related)


def _across_regimes(program: Program, msm: Msm) -> Iterator[tuple[str, str]]:
    if msm.hazard:
        yield "a model across regimes describes the risk, not the hazard", "remove `hazard(…)`, or `over`"
    if program.settings.targeting == "covariate":
        yield "an MSM is targeted with weights", "use `set targeting = weighted`"
    for regime in msm.over:
        if varying := program.timeline.variables_in(not_from_the_start(program, msm, regime)):
            message = f"under `{regime.name}`, the MSM's terms depend on the later {listing(varying)}"
            yield message, "describe the regime by its parameters, the time and baseline variables"
            return


def _of_the_history(program: Program, msm: Msm) -> Iterator[tuple[str, str]]:
    timeline, stabilised = program.timeline, {pool[0].variable for pool in program.numerators}
    for dose in {node.variable: None for node in weighted_nodes(program, msm) if node.variable.kind == "continuous"}:
        if dose not in stabilised:
            message = f"`{dose.name}` is continuous, so its unstabilised weights have no finite variance"
            yield message, f"add `numerator {dose.name} ~ 1`"
    if not msm.hazard and (exits := timeline.where("event", "competing")) and msm.inputs >> exits[0].position:
        message = f"whoever has `{exits[0].name}` has no later decisions, so their row of this MSM is not defined"
        hint = f"model `hazard({timeline.outcome.name})`, or " * (timeline.outcome.role == "event")
        yield message, hint + "write `msm … over` a family of regimes"


def _forced_by_covariates(program: Program, msm: Msm) -> dict[Variable, tuple[Span, list[Variable]]]:
    """The weighted decisions with a `known` line that reads more than the treatment history and the model's terms."""
    timeline, weighted = program.timeline, set(weighted_nodes(program, msm))
    harmless = msm.inputs | bits({*weighted, *timeline.where(*EXITS)})
    assumed = (line for line in program.assumptions if line.variable is timeline.outcome)
    harmless |= union(nodes for line in assumed for nodes in line.ignored.values())
    return {
        fit.variable: (line.span, timeline.variables_in(causes))
        for fit in program.denominator_at.values()
        if fit.node in weighted
        for line in fit.known
        if (causes := line.inputs & ~harmless)
    }

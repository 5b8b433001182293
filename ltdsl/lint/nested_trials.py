"""trials: something that nested trials, or a pooled outcome model, cannot be combined with."""

from collections.abc import Iterator
from itertools import pairwise

from ltdsl.compiler.program import Msm, Program
from ltdsl.compiler.settings import Percentile
from ltdsl.compiler.timeline import INTERVENTIONS, OUTCOMES
from ltdsl.compiler.trials import numerator_inputs
from ltdsl.diagnostics import Diagnostic, Span


def check(program: Program) -> Iterator[Diagnostic]:
    lines = {fit.statement for fit in program.regressions}
    pooled = [line for line in lines if line and line.pooled]
    if pooled and len(pooled) < len(lines):
        hint = "write `pooled` on each of the outcome's models, or on none"
        yield Diagnostic(
            "model", "a pooled regression reads the next step's, which is not pooled", pooled[0].span, hint
        )
    for what, span, hint in _against_pooling(program) if pooled else ():
        yield Diagnostic("model", f"a pooled outcome model cannot be used with {what}", span, hint)
    for what, span, hint in _against_trials(program) if program.timeline.openings else ():
        yield Diagnostic("trials", f"nested trials cannot be used with {what}", span, hint)


def _against_pooling(program: Program) -> Iterator[tuple[str, Span, str]]:
    if program.settings.fit_on != "all":
        yield "`fit_on = followers`", program.setting_spans["fit_on"], "remove this line, or `pooled`"
    if program.timeline.openings:
        return
    for name, refused in {"past": "regime", "targeting": "covariate"}.items():
        if getattr(program.settings, name) == refused:
            yield f"`{name} = {refused}`", program.setting_spans[name], "remove this line, or `pooled`"
    turns = [node for node in program.timeline.nodes if node.role in (*INTERVENTIONS, *OUTCOMES)]
    if any(earlier.role in OUTCOMES and later.role in OUTCOMES for earlier, later in pairwise(turns)):
        yield "times that have no decision or censoring line", program.timeline.outcome.span, "remove `pooled`"
    for node, rule in (entry for regime in program.asked for entry in regime.rules.items()):
        if node.variable.kind == "continuous" and "sdr" in program.settings.methods:
            yield "`sdr` and a rule for a continuous decision", rule.span, "use `tmle`, or remove `pooled`"


def _against_trials(program: Program) -> Iterator[tuple[str, Span, str]]:
    settings, spans = program.settings, program.setting_spans
    for name, refused in {"past": "regime", "targeting": "covariate"}.items():
        if getattr(settings, name) == refused:
            yield f"`{name} = {refused}`", spans[name], "remove this line"
    for regime in program.asked:
        for own in (regime, *regime.in_trial.values()):
            for node, rule in own.rules.items():
                if node.variable.kind == "continuous":
                    yield "a rule for a continuous decision", rule.span, "cut it into levels, as a `category`"
                elif node in own.stochastic and own.stochastic[node].odds:
                    yield "`odds`", rule.span, "state the chance itself, with `bernoulli`"
    for asked in program.contrasts:
        changing = [by for by in asked.by if len(set(by.value.operands)) > 1 and "cluster" not in program.units]
        if changing and "frequency" in program.units:
            yield "`frequency` and subgroups that people move between", changing[0].span, "write the people out"
        elif changing and settings.variance == "bootstrap":
            yield "the bootstrap and subgroups that people move between", changing[0].span, "add `cluster id`"
    for msm in program.msms:
        yield from ((f"an MSM {what}", msm.statement.span, hint) for what, hint in _against_an_msm(program, msm))
    times = program.timeline.times
    if settings.needs_whole_curve and len({round(later - time, 9) for time, later in pairwise(times)}) > 1:
        yield "rates or restricted means on an uneven grid", spans["measures"], "use periods of one length"


def _against_an_msm(program: Program, msm: Msm) -> Iterator[tuple[str, str]]:
    timeline, opening = program.timeline, program.timeline.openings[0]
    held = [variable for variable in timeline.variables_in(msm.inputs) if variable.role == "decide"]
    forced = (fit for fit in program.denominator_at.values() if fit.variable in held)
    if isinstance(program.settings.truncate, Percentile):
        yield "and truncation at a percentile", "give a bound, as in `set truncate = 0.01`"
    if any(decision.kind == "continuous" for decision in held):
        yield "of a continuous decision", "cut it into levels, as a `category`"
    if any(line.inputs & ~timeline.decisions for fit in forced for line in fit.known):
        yield (
            "whose decision is forced by a covariate",
            "write `estimate` lines, with regimes that respect the `known` line",
        )
    if any(pool[0].variable.role == "decide" and pool[0].variable not in held for pool in program.numerators):
        yield "that lacks a decision which has a numerator", "remove that `numerator` line"
    if program.numerators and numerator_inputs(program, msm, opening) >> opening.position:
        yield "whose numerator reads a decision that it does not hold", "take that decision from the numerator"

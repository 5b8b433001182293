"""Regimes that no data can estimate, and settings that have no meaning for a regime."""

from collections.abc import Iterator

from ltdsl.compiler.lotteries import can_be_fixed
from ltdsl.compiler.program import Program
from ltdsl.diagnostics import Diagnostic, Label


def meaningless(program: Program) -> Iterator[Diagnostic]:
    settings, spans = program.settings, program.setting_spans
    asked = [regime for one in program.contrasts for regime in (one.regime, one.reference) if regime]
    asked += [regime for msm in program.msms for regime in msm.over]
    rules = [(node.variable, rule) for regime in dict.fromkeys(asked) for node, rule in regime.rules.items()]
    fixed = {rule.span: dose for dose, rule in rules if dose.kind == "continuous" and can_be_fixed(rule.value)}
    for span, dose in fixed.items():
        message = f"`{dose.name}` is continuous, so nobody can be expected to take exactly this value"
        hint = f"shift it, as in `{dose.name} = natural + 1`; or cut it into levels, and declare it a `category`"
        yield Diagnostic("fixed-dose", message, span, hint, related=(Label(dose.span, "declared continuous here"),))
    if "sdr" in settings.methods and settings.past == "regime":
        message = "`sdr` corrects every step on the observed history, so `past = regime` has no meaning for it"
        yield Diagnostic("setting", message, spans["past"], "use `set past = observed`, or leave out `sdr`")
    plain = all(decision.kind == "binary" and not rule.value.chance for decision, rule in rules)
    if settings.targeting == "covariate" and not plain:
        message = "targeting on a clever covariate is for binary decisions that the history alone decides"
        yield Diagnostic("setting", message, spans["targeting"], "use `set targeting = weighted`")

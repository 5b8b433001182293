"""imputed: an imputed value is used where only a recorded one will do, or with what imputation does not allow for."""

from collections.abc import Iterator

from ltdsl.compiler.program import Program
from ltdsl.compiler.values import Value, leaves
from ltdsl.diagnostics import Diagnostic, Label, Span

_WHY = "it is drawn with the help of later decisions and the outcome"


def check(program: Program) -> Iterator[Diagnostic]:
    if not (imputed := program.timeline.imputed):
        return
    said = set()
    for value, span, use, hint in _uses(program):
        if value.inputs & imputed and span not in said and (drawn := leaves(value, "imputed")):
            said.add(span)
            variable = drawn[0].leaf.variable
            message = f"`{variable.name}` is imputed, so it cannot {use}"
            yield Diagnostic("imputed", message, span, hint, related=(Label(variable.span, "imputed here"),))


def _uses(program: Program) -> Iterator[tuple[Value, Span, str, str]]:
    recorded = f"{_WHY}; use a variable of what was recorded, such as `high = coalesce(x, 0) > 30`"
    for criterion in program.eligibility:
        yield criterion.value, criterion.span, "decide who is eligible", recorded
    for regime in program.regimes.values():
        for rule in regime.rules.values():
            yield rule.value, rule.span, "feed a rule", recorded
    for fit in program.fits:
        for part in (part for line in fit.known for part in (line.decision, line.condition)):
            yield part.value, part.span, "make a decision certain", recorded
    for contrast in program.contrasts:
        for named in filter(None, (*contrast.by, contrast.among)):
            yield named.value, named.span, "decide whom an estimate is about", recorded
    for role, unit in program.units.items():
        yield unit.value, unit.span, f"be the `{role}`", "fill it in"
    for node, definition in zip(program.timeline.nodes, program.sources.definitions, strict=True):
        yield definition, node.variable.span, "define another variable", "make a covariate from it with `feature`"
    for msm in program.msms:
        for factor in (factor for terms in msm.terms.values() for term in terms for factor in term if factor.degree):
            use = "be a curve in an MSM, whose coefficients would mean something else in each completed table"
            yield factor.value, msm.statement.span, use, "write the powers out, as in `x + I(x^2)`"


def refused(program: Program) -> Iterator[Diagnostic]:
    if not program.timeline.imputed:
        return
    if unit := program.units.get("frequency"):
        message = "each person needs an imputed value of their own, so a row cannot stand for several"
        yield Diagnostic("imputed", message, unit.span, "give each person a row, or use `else flagged`")
    if unit := program.units.get("cluster"):
        message = "the imputation models take people to be independent, so they do not allow for clusters"
        yield Diagnostic("imputed", message, unit.span, "use `else flagged`")
    if program.settings.variance == "bootstrap":
        message = "imputed tables are pooled by their influence curves, and not bootstrapped"
        yield Diagnostic("imputed", message, program.setting_spans["variance"], "use `set variance = robust`")

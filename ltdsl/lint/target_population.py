"""target-population: an `among` clause names people whom the weights cannot stand for."""

from collections.abc import Iterator

from ltdsl.compiler.program import Program
from ltdsl.diagnostics import Diagnostic


def check(program: Program) -> Iterator[Diagnostic]:
    first = program.timeline.first_decision
    for asked in program.contrasts:
        if not asked.among:
            continue
        reasons = {}
        if asked.horizons[0] < first and not program.timeline.openings:
            reasons["this line asks for the outcome before the first decision"] = "name later times with `at`"
        if program.reads_first_decision(asked.among):
            rules = [regime.stochastic.get(first) for regime in (asked.regime, asked.reference) if regime]
            if first.variable.kind == "continuous":
                reasons[f"`{first.name}` is continuous"] = "cut it into levels, and declare it a `category`"
            if any(rule and rule.odds and rule.reads_natural for rule in rules):
                reasons["a regime's first rule reads both `odds` and `natural`"] = "use one of them"
        for reason, hint in reasons.items():
            yield Diagnostic("target-population", f"`among` cannot be used where {reason}", asked.among.span, hint)

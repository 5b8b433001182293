"""What the plan's row holds at each time: the variables, and what the fits and rules use."""

from collections.abc import Iterator
from typing import NamedTuple

from ltdsl.compiler.program import Program
from ltdsl.compiler.timeline import before
from ltdsl.compiler.values import Value
from ltdsl.compiler.windows import Scope, is_summary
from ltdsl.syntax import nodes as n


class Feature(NamedTuple):
    value: Value
    flagged: bool = False


def features_by_time(program: Program) -> list[dict[str, Feature]]:
    timeline, resolver = program.timeline, program.resolver
    rows: list[dict[str, Feature]] = [{} for _ in timeline.times]
    ends = {node.index: node.position + 1 for node in timeline.nodes}
    known = 0
    for now, row in enumerate(rows):
        known = before(ends[now]) if now in ends else known
        for name in [*(variable.name for variable in program.shown), *resolver.features]:
            value = resolver.named(n.Name(program.layout.span, name), now, Scope(now))
            variable = timeline.variables.get(name)
            usable = value if not value.inputs & ~known else program.values.missing
            flagged = bool(variable and variable.item.flagged)
            row[name] = Feature(usable, flagged)
            if flagged:
                row[f"flagged({name})"] = Feature(program.values.apply("missing", usable) if usable.inputs else usable)

    for fit in program.fits:
        for factor in (factor for term in fit.terms for factor in term):
            rows[fit.node.index].setdefault(factor.column(fit.node.index), Feature(factor.value, bool(factor.gap)))
    for now, expression in _other_uses(program):
        for part in _history_in(program, expression):
            scope = Scope(now, untreated_before=not isinstance(part, n.Reference))
            rows[now].setdefault(part.span.one_line, Feature(resolver.resolve(part, scope)))
    for row in rows if timeline.has_block else ():
        row.pop(timeline.clock, None)
    return rows[: timeline.outcome.nodes[-1].index + 1]  # nobody is at risk after the last outcome


def _other_uses(program: Program) -> list[tuple[int, n.Expression]]:
    uses = [(node.index, rule.expression) for r in program.regimes.values() for node, rule in r.rules.items()]
    uses += [(fit.node.index, by.expression) for fit in program.fits for by in fit.by]
    uses += [(fit.node.index, known.condition.expression) for fit in program.fits for known in fit.known]
    return list(dict.fromkeys(uses))


def _history_in(program: Program, expression: n.Expression) -> Iterator[n.Expression]:
    """The lags and summaries in a rule, except those that depend on a family's parameters."""
    timeline = program.timeline
    if isinstance(expression, n.Subscript) or is_summary(expression):
        references = list(n.references(expression))
        for reference in references:  # grows with what the subscripts read
            times = [getattr(reference, end, None) for end in ("at", "start", "end")]
            references += [inner for time in times if time for inner in n.references(time)]
        declared = {*timeline.variables, *program.resolver.features, timeline.clock}
        if all(n.name_of(reference).name in declared for reference in references):
            yield expression
    else:
        for operand in n.operands(expression):
            yield from _history_in(program, operand)

"""look-ahead: something reads a value that is not yet known.

A model that sees the future predicts well and adjusts for the wrong thing, so nothing in its
output gives it away.
"""

from collections.abc import Iterator

from ltdsl.compiler.availability import Leak
from ltdsl.compiler.findings import spelled
from ltdsl.compiler.program import Program
from ltdsl.compiler.timeline import Timeline
from ltdsl.diagnostics import Diagnostic, Label
from ltdsl.syntax import nodes as n

_VERBS = {"baseline": "known", "measure": "measured", "decide": "decided"}
_PLACES = {"decide": "decision", "censor": "censoring line"}


def check(program: Program) -> Iterator[Diagnostic]:
    return (_explain(program, leak) for leak in program.leaks)


def _explain(program: Program, leak: Leak) -> Diagnostic:
    timeline, site = program.timeline, leak.site.node
    place = _PLACES.get(site.role, "line")
    related = [Label(site.variable.span, f"{_VERBS.get(site.role, 'happens')} here")]
    name = n.name_of(leak.chain[-1]).name if leak.chain else leak.span.text
    variable = leak.reached.variable if leak.reached else timeline.variables.get(name)
    verb = _VERBS.get(variable.role, "known") if variable else "known"
    if variable and variable is not site.variable:
        at_one_time = leak.reached and leak.reached.index == site.index
        later = f", after the {place}" if at_one_time else ", at a later time" if variable.repeated else ""
        related.append(Label(variable.span, f"{'read' if leak.advice else verb} here{later}"))
    related += [Label(reference.span, "read here") for reference in leak.chain[1:]]
    hint, fix = (leak.advice or leak.site.advice, None)
    if not hint:
        hint, fix = _remedy(timeline, leak, place)
    return Diagnostic(
        "look-ahead",
        f"{leak.site.subject} uses `{name}` before it is {'known' if leak.advice else verb}",
        leak.span,
        hint,
        label=f"not known yet{timeline.when(leak.indices, ', at ')}",
        related=tuple(related),
        chain=tuple(reference.span.text for reference in leak.chain) if len(leak.chain) > 1 else (),
        fix=fix,
    )


def _remedy(timeline: Timeline, leak: Leak, place: str) -> tuple[str, str | None]:
    """The hint, and text that can replace the reference where that is all it takes."""
    site, clock = leak.site, timeline.clock
    variable = leak.reached.variable if leak.reached else None
    named = timeline.variables.get(n.name_of(leak.chain[-1]).name) if leak.chain else None
    initially = named.item.initially if named else None
    if variable and variable is not named and isinstance(initially, n.Name) and initially.name == variable.name:
        return f"`initially {initially.span.text}` must name a value that is known by then", None
    variable = variable or named
    if variable is None or not variable.repeated:
        return "remove it or, if it really is known by then, move its line up", None
    now = variable.latest(site.node.index)
    lag = "" if now and site.known >> now.position & 1 else "-1"
    latest = f"{spelled(variable.name)}[{clock}{lag}]"
    hint = f"the latest value known at this {place} is `{latest}`"
    if variable is site.node.variable and site.subject.startswith("the regime"):
        hint += "; the decision that the person would take now is `natural`"
    reference = leak.chain[0] if len(leak.chain) == 1 else None
    if reference is None or n.name_of(reference).span.text.strip("`") != variable.name:
        return hint, None
    if isinstance(reference, n.Window):
        start = reference.start.span.text if reference.start else ""
        return hint, f"{spelled(variable.name)}[{start}..{clock}{lag}]"
    return hint, latest

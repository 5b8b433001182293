"""How much of the known history reaches each denominator model. Three rules judge this."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from ltdsl.compiler.findings import spelled
from ltdsl.compiler.operators import FOLDS
from ltdsl.compiler.program import Fit, Program
from ltdsl.compiler.timeline import COVARIATES, Node, Variable, before, last_of, union
from ltdsl.compiler.values import Value
from ltdsl.diagnostics import Diagnostic, Label, Span, listing
from ltdsl.syntax import nodes as n

MOST_LISTED = 40


class Reach(NamedTuple):
    """Sets of nodes, at one fit."""

    fit: Fit
    expected: int  # known, and not assumed away
    reached: int  # in any form
    whole: int  # other than through a summary


class ModelReach(NamedTuple):
    """One `model` line, over its times."""

    name: str
    span: Span
    fits: list[Reach]
    omitted: list[Variable]
    stale: dict[Variable, list[Node]]  # the model's nodes that lack the variable's latest value


def values_of(fit: Fit) -> list[Value]:
    values = [factor.value for term in fit.terms for factor in term]
    return values + [by.value for by in fit.by] + [certain.condition.value for certain in fit.known]


def assumed_away(program: Program, variable: Variable, node: Node) -> int:
    own = variable.latest(node.index) or variable.nodes[0]
    return union(line.ignored[own] for line in program.assumptions if line.variable is variable)


def _stays_once_started(program: Program, fit: Fit) -> bool:
    previous, values = fit.variable.latest(fit.node.index - 1), program.values
    return previous is not None and any(
        certain.decision.value is values.one and certain.condition.value is values.cell(previous)
        for certain in fit.known
    )


def model_reaches(program: Program) -> Iterator[ModelReach]:
    timeline = program.timeline
    history = timeline.bits_where(lambda v: v.role in (*COVARIATES, "decide", "outcome") and not v.implied)

    @cache
    def unsummarised(value: Value) -> int:
        if value.op == "carry":
            return last_of(value.inputs)
        if value.op in FOLDS or not value.operands:
            return 0 if len(value.operands) > 1 else value.inputs
        return union(map(unsummarised, value.operands))

    by_line: dict[object, list[Reach]] = defaultdict(list)
    for fit in (fit for fit in program.denominator_at.values() if fit.statement):
        values = values_of(fit)
        reached, whole = union(value.inputs for value in values), union(map(unsummarised, values))
        expected = history & before(fit.node.position) & ~assumed_away(program, fit.variable, fit.node)
        if _stays_once_started(program, fit):  # whoever is in the fit has never started
            expected &= ~fit.variable.bits
        by_line[fit.statement].append(Reach(fit, expected, reached, whole))

    for fits in by_line.values():
        model = ModelReach(fits[0].fit.variable.name, fits[0].fit.span, fits, [], defaultdict(list))
        ever_reached = union(reach.reached for reach in fits)
        # What `initially` names is an earlier value of its variable, and is judged like the others.
        initial = [v.item.initially for v in timeline.variables_in(ever_reached)]
        earlier = {name.name for name in initial if isinstance(name, n.Name)}
        for variable in timeline.variables.values():
            if variable.name in earlier and not variable.repeated:
                continue
            lacking = [r.fit.node for r in fits if _lacks_latest(r, variable, timeline.decisions)]
            if lacking and variable.bits & ever_reached:
                model.stale[variable] = lacking
            elif lacking:
                model.omitted.append(variable)
        yield model


def _lacks_latest(reach: Reach, variable: Variable, decisions: int) -> bool:
    known = before(reach.fit.node.position)
    latest = last_of(variable.bits & known)
    if variable.bits & reach.reached & ~known:  # a look-ahead, whose hint already names the latest value
        return False
    # Of decisions that are made once, only the last is "the previous decision".
    if variable.role == "decide" and not variable.repeated and decisions & known >= 2 * latest:
        return False
    return bool(latest & reach.expected & ~reach.reached)


def assume_line(model: str, ignored: list[Variable]) -> str:
    """It can be pasted, unless it would be very long."""
    names = ", ".join(spelled(variable.name) for variable in ignored[:MOST_LISTED])
    names += ", …" * (len(ignored) > MOST_LISTED)
    return f'assume {spelled(model)} ignores {names} because "…"'


def omission(code: str, model: str, omitted: list[Variable], span: Span, related: Label, why: str = "") -> Diagnostic:
    line = assume_line(model, omitted)
    message = f"the model for `{model}` leaves out {listing(omitted)}{why}"
    hint, assumption = f"add what is missing, or state `{line}`", line if len(omitted) <= MOST_LISTED else None
    return Diagnostic(code, message, span, hint, "warning", related=(related,), assumption=assumption)

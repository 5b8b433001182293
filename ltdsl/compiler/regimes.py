"""Regimes, their families, and what each does at every decision."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from math import prod

from ltdsl.compiler.availability import Availability, Site
from ltdsl.compiler.findings import TooLargeError, duplicate, refuse, unknown
from ltdsl.compiler.grid import listed
from ltdsl.compiler.models import declared
from ltdsl.compiler.openings import horizons_after, reads_trial
from ltdsl.compiler.program import Named, Regime
from ltdsl.compiler.resolver import Resolver
from ltdsl.compiler.spec import Spec
from ltdsl.compiler.stochastic import as_stochastic
from ltdsl.compiler.timeline import Node, Timeline, Variable
from ltdsl.compiler.values import Value, Values
from ltdsl.compiler.windows import Scope
from ltdsl.diagnostics import listing, literal
from ltdsl.syntax import nodes as n
from ltdsl.util import limits


def read_regimes(spec: Spec, availability: Availability) -> dict[str, Regime]:
    regimes: dict[str, Regime] = {}
    resolver = availability.resolver
    decisions, openings = len(resolver.timeline.where("decide")), resolver.timeline.openings
    periods = _most_periods(spec, resolver.timeline)
    for family, statement in spec.named(n.RegimeLine, lambda regime: regime.name.name).items():
        rules = _rules(spec, resolver, statement)
        by_trial = bool(openings) and reads_trial(statement.rules)
        choices: dict[str, list[float | str]] = {}
        for name, values in statement.parameters:
            choices[name.name] = [0.0]
            with spec.findings.collect():
                choices[name.name] = list(dict.fromkeys(listed(values)))
                if name.name in (*resolver.timeline.variables, *resolver.features, resolver.timeline.clock):
                    message = f"the parameter `{name.name}` hides another name"
                    raise refuse("duplicate", message, name.span, "rename the parameter")
        total = len(regimes) + prod(map(len, choices.values()))
        if total > limits.REGIMES or total * decisions > limits.RULES:
            message = f"a study holds at most {limits.REGIMES:,} regimes, with {limits.RULES:,} decisions in all"
            raise TooLargeError(message, statement.name.span, "give the family fewer members")
        for chosen in product(*choices.values()):
            parameters = tuple(zip(choices, chosen, strict=True))
            regime = Regime(_member_name(family, chosen), family, parameters, {}, statement.name.span)
            for variable, rule in rules.items():
                for node in (node for node in variable.nodes if not openings or node >= openings[0]):
                    if not by_trial:
                        _add_rule(availability, regime, node, rule)
                    for opening in (opening for opening in openings if by_trial and opening <= node):
                        _add_to_trial(availability, regime, opening, node, rule, periods)
            regimes[regime.name] = regime
    return regimes


def _member_name(family: str, chosen: tuple[object, ...]) -> str:
    return f"{family}({', '.join(map(literal, chosen))})" if chosen else family


def _rules(spec: Spec, resolver: Resolver, statement: n.RegimeLine) -> dict[Variable, n.Expression]:
    rules: dict[Variable, n.Expression] = {}
    for name, expression in statement.rules:
        with spec.findings.collect():
            if expression is None and name.name == "natural" and len(statement.rules) == 1:
                continue
            variable = declared(resolver.timeline, name, ("decide",), "regime", "a decision")
            if expression is None:
                raise refuse("regime", f"`{name.name}` has no rule", name.span, f"write `{name.name} = 1`")
            if variable in rules:
                raise duplicate(f"the rule for `{name.name}`", name.span, rules[variable].span, "keep one")
            rules[variable] = expression
    return rules


def _most_periods(spec: Spec, timeline: Timeline) -> int:
    """How far any nested trial is followed."""
    periods = len(timeline.times) if any(spec.all(n.MsmLine)) else 1
    for line in spec.all(n.EstimateLine) if timeline.openings else ():
        with spec.findings.collect():
            periods = max(periods, horizons_after(timeline, line)[-1].index + 1)
    return periods


def _add_to_trial(
    availability: Availability, regime: Regime, opening: Node, node: Node, rule: n.Expression, periods: int
) -> None:
    """The regime itself keeps some trial's rule for each decision, by which lint judges the models."""
    if node.index - opening.index < periods:
        own = regime.in_trial.setdefault(opening, replace(regime, rules={}, stochastic={}, in_trial={}))
        _add_rule(availability, own, node, rule, opening.index)
        if node in own.rules and node not in regime.rules:
            regime.rules[node] = own.rules[node]
            regime.stochastic.update({node: own.stochastic[node]} if node in own.stochastic else {})


def _add_rule(
    availability: Availability, regime: Regime, node: Node, rule: n.Expression, trial: int | None = None
) -> None:
    scope = Scope(node.index, untreated_before=True, parameters=regime.parameters, deciding=node, trial=trial)
    value = availability.read(rule, scope, Site.before(f"the regime `{regime.family}`", node))
    with availability.resolver.findings.collect():
        _check_fits(value, node, rule)
        if value.is_stochastic and value.op != "natural":
            regime.stochastic[node] = as_stochastic(availability.resolver.values, value, rule.span)
    if value.op != "natural":
        regime.rules[node] = Named(rule.span.text, value, rule)


def _check_fits(value: Value, node: Node, rule: n.Expression) -> None:
    kind = node.variable.kind
    parts = {value}
    while choices := {part for part in parts if part.op == "if"}:  # a set, as features can share a branch many times
        parts = (parts - choices) | {branch for choice in choices for branch in choice.operands[1:]}
    if any(
        (part.text and kind != "category") or (kind == "binary" and part.is_constant and part.leaf not in (0, 1, None))
        for part in parts
    ):
        hint = "a binary decision is 0 or 1; for a random one, write `bernoulli(0.5)`" if kind == "binary" else ""
        raise refuse("type", f"`{node.name}` is {kind}, and this rule gives it another value", rule.span, hint)


def members(regimes: dict[str, Regime], written: n.Name | n.Call, resolver: Resolver) -> list[Regime]:
    """A regime, a whole family, or one of its members such as `start_below(200)`."""
    name = written if isinstance(written, n.Name) else written.function
    family = [regime for regime in regimes.values() if regime.family == name.name]
    if not family:
        raise unknown(name, "a regime", dict.fromkeys(regime.family for regime in regimes.values()))
    if isinstance(written, n.Name):
        return family
    chosen = tuple(resolver.resolve(argument, Scope(0)).leaf for argument in written.arguments)
    if written.keywords or _member_name(name.name, chosen) not in regimes:
        hint = f"its members are {listing([regime.name for regime in family])}"
        raise refuse("unknown-name", f"`{written.span.text}` is not in the family", written.span, hint)
    return [regimes[_member_name(name.name, chosen)]]


def as_comparisons(values: Values, node: Node, rule: Value) -> Iterator[Value]:
    """A rule as its levels can be checked: `natural` is the decision, which is also compared with each text given."""
    if node.variable.kind != "category":
        yield rule
    elif rule.op == "if":
        for part in rule.operands:
            yield from as_comparisons(values, node, part)
    elif rule.is_constant and rule.text:
        yield values.apply("==", values.cell(node), rule)
    else:
        yield values.substitute(rule, {values.natural(node): values.cell(node)}, 0)

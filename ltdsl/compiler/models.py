"""Match `model`, `known`, `numerator` and `assume` lines to the nodes that they concern."""

from collections import defaultdict
from collections.abc import Iterable

from ltdsl.compiler.availability import Site
from ltdsl.compiler.findings import duplicate, refuse, unknown
from ltdsl.compiler.formulas import Formulas, renamed
from ltdsl.compiler.grid import indices_of
from ltdsl.compiler.learners import LearnerChoice, Learners, check_unbounded
from ltdsl.compiler.program import Assumption, Denominator, Fit, KnownDecision, Named
from ltdsl.compiler.resolver import Resolver
from ltdsl.compiler.spec import Spec
from ltdsl.compiler.timeline import INTERVENTIONS, OUTCOMES, Node, Timeline, Variable, before, union
from ltdsl.compiler.windows import Scope
from ltdsl.diagnostics import Label
from ltdsl.syntax import nodes as n


def declared(timeline: Timeline, name: n.Name, roles: tuple[str, ...], code: str, wanted: str) -> Variable:
    """The variable of this name, which must have one of the roles."""
    variable = timeline.variables.get(name.name)
    if variable is None:
        raise unknown(name, wanted, [other.name for other in timeline.variables.values() if other.role in roles])
    if variable.role not in roles:
        there = Label(variable.span, f"declared by `{variable.role}`")
        raise refuse(code, f"`{name.name}` is not {wanted}", name.span, "", there)
    return variable


def nodes_at(timeline: Timeline, variable: Variable, at: n.Times | None) -> list[Node]:
    if at is None:
        return variable.nodes
    if not variable.repeated:
        raise refuse("grid", f"`{variable.name}` happens once", at.span, "remove `at`")
    indices = set(indices_of(timeline.times, at))
    if not (nodes := [node for node in variable.nodes if node.index in indices]):
        hint = f"it happens{timeline.at(*variable.nodes)}"
        raise refuse("grid", f"`{variable.name}` does not happen at these times", at.span, hint)
    return nodes


class Models:
    """Which `model` line serves each fit."""

    def __init__(self, spec: Spec, formulas: Formulas, learners: Learners) -> None:
        self.spec, self.formulas = spec, formulas
        self.timeline = formulas.resolver.timeline
        self._learners = learners
        self._general: dict[Variable, n.ModelLine] = {}
        # Overrides, by the response, then the node; or by the time, for `model y at 3`.
        self._single: dict[tuple[Variable, Node | int], n.ModelLine] = {}
        for model in spec.all(n.ModelLine):
            with spec.findings.collect():
                self._register(model)

    def _register(self, model: n.ModelLine) -> None:
        timeline, wanted = self.timeline, "a decision, a censoring line or the outcome"
        variable = declared(timeline, model.name, (*INTERVENTIONS, *OUTCOMES), "model", wanted)
        places: Iterable[Node | int] = ()
        if variable.role in INTERVENTIONS:
            if model.after:
                raise refuse("model", "`after` names a step of the outcome's model", model.after.span, "use `at`")
            places = nodes_at(timeline, variable, model.at) if model.at else ()
        elif model.by:
            hint = "write an interaction, such as `sex * (…)`"
            raise refuse("model", "`by` is for decisions and censoring", model.name.span, hint)
        elif model.at and (model.pooled or timeline.openings):
            hint = f"remove `at`, and let the terms hold `{timeline.clock}`"
            raise refuse("model", "each of this model's regressions spans several times", model.at.span, hint)
        elif model.after:
            step = declared(timeline, model.after, INTERVENTIONS, "model", "a decision or a censoring line")
            places = nodes_at(timeline, step, model.at)
        elif model.at:
            places = indices_of(timeline.times, model.at)
        firsts = [self._single.setdefault((variable, place), model) for place in places]
        for first in firsts or [self._general.setdefault(variable, model)]:
            if first is not model:
                hint = "keep one, or give them different times with `at`"
                raise duplicate(f"this model for `{variable.name}`", model.name.span, first.name.span, hint)

    def override(self, variable: Variable, *places: Node | int) -> n.ModelLine | None:
        found = [self._single[variable, place] for place in places if (variable, place) in self._single]
        if others := [model for model in found if model.after and model is not found[0]]:
            what, hint = f"the model for `{variable.name}` at one step", "these lines form one step: keep one"
            self.spec.findings.add(duplicate(what, others[0].name.span, found[0].name.span, hint))
        return found[0] if found else None

    def general(self, variable: Variable) -> n.ModelLine | None:
        return self._general.get(variable)

    def learner(self, model: n.ModelLine | None) -> LearnerChoice:
        with self.spec.findings.collect():
            choice = self._learners.choose(model.using if model else None)
            outcome = self.timeline.outcome
            if model and model.name.name == outcome.name and outcome.kind == "continuous" and not outcome.bounds:
                check_unbounded(choice, outcome.name)
            return choice
        return LearnerChoice()

    def formula(self, variable: Variable, model: n.ModelLine | None) -> n.Formula:
        if model:
            return model.formula
        every_time = n.Constant(variable.span, float("inf"))
        return n.Call(variable.span, n.Name(variable.span, "history"), (every_time,), ())

    def denominators(self) -> list[Denominator]:
        known: dict[Variable, list[n.Known]] = defaultdict(list)
        for line in self.spec.all(n.Known):
            with self.spec.findings.collect():
                known[declared(self.timeline, line.name, ("decide",), "model", "a decision")].append(line)
        return _pool(self._denominator(node, known[node.variable]) for node in self.timeline.where(*INTERVENTIONS))

    def _denominator(self, node: Node, known: list[n.Known]) -> Fit:
        read = self.formulas.availability.read
        model = self.override(node.variable, node) or self.general(node.variable)
        pooled = bool(model and model.pooled)
        site = Site.before(f"the model for `{node.name}`", node)
        terms = self.formulas.terms(self.formula(node.variable, model), Scope(node.index), site, pooled)

        by = self._strata(model.by if model else (), node, site)
        scope = Scope(node.index, untreated_before=True)
        site = Site.before(f"the `known` line for `{node.name}`", node)
        certain = []
        for line in known:
            decision, condition = (Named(e.span.text, read(e, scope, site), e) for e in (line.value, line.condition))
            if condition.value.text is None:  # as an operand of `and`, it is refused if the data make it text
                condition = condition._replace(value=self.formulas.resolver.values.apply("and", condition.value))
            certain.append(KnownDecision(decision, condition, line.span))
        return Fit(node.variable, node, terms, model, self.learner(model), by, tuple(certain), pooled)

    def _strata(self, expressions: tuple[n.Expression, ...], node: Node, site: Site) -> tuple[Named, ...]:
        scope, by = Scope(node.index, untreated_before=True), []
        for expression in expressions:
            value = self.formulas.resolver.resolve(expression, scope)
            self.formulas.availability.check(expression, scope, value, site)
            by.append(Named(expression.span.text, value, expression))
        return tuple(by)

    def numerators(self, denominators: list[Denominator]) -> list[Denominator]:
        timeline, fits = self.timeline, []
        known = {fit.node: fit.known for pool in denominators for fit in pool}
        advice = "a numerator may use earlier decisions, and covariates known before the first decision"
        for line in self.spec.named(n.NumeratorLine, lambda line: f"numerator {line.name.name}").values():
            with self.spec.findings.collect():
                variable = declared(timeline, line.name, INTERVENTIONS, "model", "a decision or a censoring line")
                for node in variable.nodes:
                    allowed = before(node.position) & (timeline.decisions | before(timeline.first_decision.position))
                    site = Site(f"the numerator for `{node.name}`", timeline.first_decision, allowed, advice)
                    terms = self.formulas.terms(line.formula, Scope(node.index), site, line.pooled)
                    by = self._strata(line.by, node, site)
                    fits.append(Fit(variable, node, terms, line, by=by, known=known[node], pooled=line.pooled))
        return _pool(fits)


def _pool(fits: Iterable[Fit]) -> list[Denominator]:
    pools: dict[object, list[Fit]] = defaultdict(list)
    for fit in fits:
        pools[fit.statement if fit.pooled else fit].append(fit)
    return [tuple(pool) for pool in pools.values()]


def read_assumptions(spec: Spec, resolver: Resolver) -> list[Assumption]:
    assumptions = []
    for line in spec.all(n.Assume):
        with spec.findings.collect():
            if line.claim == "complete":
                declared(resolver.timeline, line.name, ("event",), "model", "the event")
                continue
            wanted = "a decision, a censoring line or the outcome"
            variable = declared(resolver.timeline, line.name, (*INTERVENTIONS, *OUTCOMES), "model", wanted)
            references = [
                renamed(reference, member.name)
                for reference in line.ignored
                for member in resolver.groups.get(n.name_of(reference).name, [n.name_of(reference)])
            ]
            ignored = {node: _ignored(resolver, references, node) for node in variable.nodes}
            assumptions.append(Assumption(line, variable, ignored))
    return assumptions


def _ignored(resolver: Resolver, references: list[n.Reference], node: Node) -> int:
    """A bare name stands for the variable at every time."""
    nodes, scope = 0, Scope(node.index)
    resolver.findings.spend(len(references))
    for reference in references:
        variable = resolver.timeline.variables.get(n.name_of(reference).name)
        if variable and isinstance(reference, n.Name):
            nodes |= variable.bits
            continue
        backs = resolver.offsets(reference, scope) if isinstance(reference, n.Window) else range(1)
        if not variable:
            nodes |= union(resolver.resolve(reference, scope._replace(back=back)).inputs for back in backs)
        elif backs:
            # A carried value is ignored at its own time, not at all those it may be filled from.
            first, last = (
                resolver.resolve(reference, scope._replace(back=back)).inputs.bit_length()
                for back in (backs[0], backs[-1])
            )
            nodes |= 1 << first >> 1 | 1 << last >> 1 | variable.bits & before(last) & ~before(first)
    return nodes

"""What the study asks for: its `estimate` and `msm` lines."""

from ltdsl.compiler.availability import Availability, Site
from ltdsl.compiler.findings import refuse
from ltdsl.compiler.formulas import Formulas
from ltdsl.compiler.models import declared, nodes_at
from ltdsl.compiler.openings import horizons_after
from ltdsl.compiler.program import Contrast, Denominator, Msm, Named, Regime
from ltdsl.compiler.regimes import members
from ltdsl.compiler.resolver import Resolver
from ltdsl.compiler.spec import Spec
from ltdsl.compiler.terms import inputs_of
from ltdsl.compiler.timeline import EXITS, OUTCOMES, before, union
from ltdsl.compiler.trials import read_trial_msm
from ltdsl.compiler.values import Value
from ltdsl.compiler.windows import Scope
from ltdsl.diagnostics import Label, listing
from ltdsl.syntax import nodes as n


def at_entry(availability: Availability, expression: n.Expression, subject: str) -> Named:
    """A value that describes a person, and so must be known before anything is decided."""
    timeline = availability.resolver.timeline
    is_criterion = subject == "eligibility"
    node = timeline.entry if is_criterion else timeline.first_decision
    advice = f"use only what is known before the first decision{' or censoring line' * is_criterion}"
    value = availability.read(expression, Scope(node.index, untreated_before=True), Site.before(subject, node, advice))
    return Named(expression.span.one_line.strip("`"), value, expression)


def _target_population(availability: Availability, condition: n.Expression) -> Named:
    """It may read the first decision as it was in fact taken, which no regime has yet had a chance to change."""
    timeline, found = availability.resolver.timeline, []
    for node in timeline.openings or [timeline.first_decision]:
        first = f"{node.name}[trial]" if timeline.openings else timeline.label(node)
        advice = f"use only the first decision, `{first}`, and what is known before it"
        scope = Scope(node.index, untreated_before=True, trial=node.index if timeline.openings else None)
        found.append(
            availability.read(condition, scope, Site("`estimate … among`", node, before(node.position + 1), advice))
        )
    value = availability.resolver.values.bundle(tuple(found)) if timeline.openings else found[0]
    return Named(condition.name if isinstance(condition, n.Name) else condition.span.one_line, value, condition)


def at_openings(availability: Availability, expression: n.Expression, subject: str) -> Named:
    """A value that describes a person in each nested trial, and so must be known when it opens."""
    advice, found = "use only what is known before the trial's first decision", []
    for node in availability.resolver.timeline.openings:
        scope = Scope(node.index, untreated_before=True, trial=node.index)
        found.append(availability.read(expression, scope, Site.before(subject, node, advice)))
    return Named(expression.span.one_line.strip("`"), availability.resolver.values.bundle(tuple(found)), expression)


def until_exit(resolver: Resolver, criterion: Value) -> Value:
    """An event can come before eligibility is judged. What stands in the table after it then counts as missing."""
    timeline, values = resolver.timeline, resolver.values
    exits = [node for node in timeline.where(*EXITS) if node < timeline.entry]
    later = criterion.inputs & ~before(exits[0].position + 1) if exits else 0
    blanked = {}
    for node in timeline.members(later):
        resolver.findings.spend(1 + len(exits) // 4)
        has_left = values.fold("any", [values.cell(earlier) for earlier in exits if earlier < node])
        blanked[values.cell(node)] = values.apply("if", has_left, values.missing, values.cell(node))
    return values.substitute(criterion, blanked, later)


def _listed(
    spec: Spec, resolver: Resolver, regimes: dict[str, Regime], written: tuple[n.Name | n.Call, ...]
) -> list[Regime]:
    found: list[Regime] = []
    for entry in written:
        with spec.findings.collect():
            found += members(regimes, entry, resolver)
    return list(dict.fromkeys(found))


def read_contrasts(spec: Spec, availability: Availability, regimes: dict[str, Regime]) -> list[Contrast]:
    resolver, timeline = availability.resolver, availability.resolver.timeline
    contrasts, describing = [], at_openings if timeline.openings else at_entry
    for line in spec.all(n.EstimateLine):
        by = tuple(describing(availability, expression, "`estimate … by`") for expression in line.by)
        among = _target_population(availability, line.among) if line.among else None
        compared, references = (_listed(spec, resolver, regimes, side) for side in (line.regimes, line.references))
        with spec.findings.collect():
            if timeline.openings or line.after:
                horizons = horizons_after(timeline, line)
            else:
                horizons = tuple(nodes_at(timeline, timeline.outcome, line.at))
            if compared == references and len(compared) == 1:
                raise refuse("regime", "a regime is compared with itself", line.span, "name another after `vs`")
            against: list[Regime | None] = [*references] or [None]
            spec.findings.spend(2 * len(compared) * len(against), line.span)
            contrasts += [
                Contrast(regime, reference, horizons, by, line.span, among)
                for regime in compared
                for reference in against
                if regime is not reference
            ]
    return contrasts


def read_msms(spec: Spec, formulas: Formulas, regimes: dict[str, Regime], numerators: list[Denominator]) -> list[Msm]:
    msms = []
    for line in spec.all(n.MsmLine):
        with spec.findings.collect():
            msms.append(_msm(spec, formulas, regimes, line))
            if not line.over:
                _check_numerators(formulas, msms[-1], numerators)
    return msms


def _msm(spec: Spec, formulas: Formulas, regimes: dict[str, Regime], line: n.MsmLine) -> Msm:
    timeline = formulas.resolver.timeline
    match line.response:
        case n.Name() as name:
            declared(timeline, name, OUTCOMES, "model", "the outcome")
        case n.Call(function=n.Name(name="hazard"), arguments=[n.Name() as name]):
            declared(timeline, name, ("event",), "model", "an event")
        case other:
            raise refuse("model", "an MSM describes the outcome", other.span, "write `y` or `hazard(y)`")

    if timeline.openings:
        if line.over or not isinstance(line.response, n.Call):
            hint = f"write `msm hazard({timeline.outcome.name}) ~ …` without `over`, or `estimate` lines"
            raise refuse(
                "trials", "in nested trials, an MSM is of the hazard and the observed history", line.span, hint
            )
        return read_trial_msm(formulas, line)
    over = tuple(_listed(spec, formulas.resolver, regimes, line.over))
    msm = Msm(line, isinstance(line.response, n.Call), over, {})
    advice = "an MSM may use decisions up to its own time, and covariates known before the first decision"
    for horizon in timeline.outcome.nodes:
        allowed = (before(timeline.first_decision.position) | timeline.decisions) & before(horizon.position)
        site = Site("the MSM", timeline.first_decision, allowed, advice)
        if horizon < timeline.first_decision:
            hint = "an MSM describes every time of the outcome, and this one comes first: leave it out with `at`"
            site = Site("the MSM", horizon, allowed, hint)
        for regime in over if line.over else [None]:
            scope = Scope(horizon.index, parameters=regime.parameters if regime else ())
            msm.terms[regime, horizon] = formulas.terms(line.formula, scope, site, pooled=True)
    return msm


def _check_numerators(formulas: Formulas, msm: Msm, numerators: list[Denominator]) -> None:
    timeline = formulas.resolver.timeline
    held = msm.inputs
    # A decision that gets no weight is as confounded as a covariate.
    weighted = {*timeline.variables_in(held), *(pool[0].variable for pool in numerators)}
    unweighted = timeline.bits_where(lambda variable: variable.role == "decide" and variable not in weighted)
    for fit in (fit for pool in numerators for fit in pool):
        used = inputs_of(fit.terms) | union(named.value.inputs for named in fit.by)
        covariates = used & (before(timeline.first_decision.position) | unweighted)
        if lacking := timeline.variables_in(covariates & ~held):
            message = f"the MSM lacks {listing(lacking)}, which its weights' numerator uses"
            hint = "such weights leave that confounding in place: add it to the MSM, or take it from the numerator"
            raise refuse("model", message, msm.statement.span, hint, Label(fit.span, "the numerator"))

"""Compile statements into a Program."""

from collections.abc import Callable, Mapping
from functools import partial
from math import inf

from ltdsl.compiler.availability import Availability
from ltdsl.compiler.dated.lowering import SharedParts, lowered
from ltdsl.compiler.dated.undated import undated_uses
from ltdsl.compiler.declarations import Groups, read_groups, read_timeline
from ltdsl.compiler.estimands import at_entry, at_openings, read_contrasts, read_msms, until_exit
from ltdsl.compiler.findings import Findings, TooLargeError, duplicate, refuse
from ltdsl.compiler.formulas import Formulas
from ltdsl.compiler.labels import read_labels
from ltdsl.compiler.learners import Learners
from ltdsl.compiler.models import Models, read_assumptions
from ltdsl.compiler.openings import read_openings
from ltdsl.compiler.outcomes import OutcomeSpecs, drop_idle_variants
from ltdsl.compiler.periods import regridded
from ltdsl.compiler.program import Layout, Named, Program
from ltdsl.compiler.regimes import read_regimes
from ltdsl.compiler.resolver import Resolver
from ltdsl.compiler.settings import read_settings
from ltdsl.compiler.sources import read_sources
from ltdsl.compiler.spec import Spec
from ltdsl.compiler.steps import Steps
from ltdsl.compiler.timeline import Timeline
from ltdsl.compiler.trials import read_courses
from ltdsl.compiler.variants import varied
from ltdsl.compiler.windows import Scope
from ltdsl.diagnostics import Diagnostic, Source, Span, SpecError
from ltdsl.syntax import nodes as n
from ltdsl.util import limits


def build(
    source: Source,
    statements: tuple[n.Statement, ...],
    overrides: tuple[n.Setting, ...] = (),
    estimators: Mapping[str, object] | None = None,
) -> tuple[Program | None, list[Diagnostic]]:
    """The program, as far as it can be built, and the errors other than look-aheads."""
    findings = Findings()
    spec, program, studies = Spec(source, statements, findings), None, dict[str, Program]()
    try:
        outcomes, compiled = OutcomeSpecs(spec), partial(_program, estimators=estimators or {}, shared=SharedParts())
        with findings.collect():
            for name in outcomes.names or [""]:
                findings.steps_left = limits.COMPILE_STEPS
                with findings.collect():
                    studies[name] = _with_variants(compiled, Spec(source, outcomes.alone(name), findings), overrides)
                if (limits.COMPILE_STEPS - findings.steps_left) * len(outcomes.names) > limits.ALL_COMPILE_STEPS:
                    message = f"its outcomes would take more than {limits.ALL_COMPILE_STEPS:,} steps to compile"
                    raise TooLargeError(message, None, "share them between several specs, or use fewer variants")
            outcomes.check_controls(studies)
            drop_idle_variants(studies.values())
            if studies:
                program = studies.pop(next(iter(studies)))
                program.other_outcomes = studies
                labels = read_labels(spec, program.studies)
                for each in program.studies:
                    each.labels = labels
    except TooLargeError as error:
        return None, [*findings, error.diagnostic._replace(span=error.diagnostic.span or Span(source, 0, 0))]
    findings.steps_left = inf  # later stages read values through the same resolver
    return program, list(map(outcomes.explained, findings))


def _with_variants(compiled: Callable[..., Program], spec: Spec, overrides: tuple[n.Setting, ...]) -> Program:
    program, findings = compiled(spec, overrides), spec.findings
    variants = [*spec.named(n.Variant, lambda variant: variant.name).values()]
    # Each variant is about as much work as the study, so too many can be refused at once.
    if (expected := len(variants) * (limits.COMPILE_STEPS - findings.steps_left)) > findings.steps_left:
        findings.spend(int(expected), variants[-1].span)
    for variant in variants:
        with findings.collect():
            # A variant's own settings are its point, so overrides yield to them.
            own = {line.name.name for line in variant.statements if isinstance(line, n.Setting)}
            kept = tuple(setting for setting in overrides if setting.name.name not in own)
            statements, in_study = regridded(spec, variant, varied(spec, variant))
            program.variants[variant] = compiled(Spec(spec.source, statements, findings), kept)
            program.variants[variant].in_study = in_study
    return program


def _program(
    spec: Spec, overrides: tuple[n.Setting, ...], estimators: Mapping[str, object], shared: SharedParts
) -> Program:
    given = spec.named(n.Setting, lambda setting: f"set {setting.name.name}").values()
    settings, setting_spans = read_settings([*given, *overrides], spec.findings)
    spec, records = lowered(spec, shared)
    groups = read_groups(spec)
    timeline = read_timeline(spec, groups)
    timeline.period = records.clock.every if records else None
    timeline.openings = read_openings(spec, timeline)
    spec.findings.spend(3 * len(timeline.nodes) + len(spec.statements))
    layout = _layout(spec, timeline)
    availability = Availability(_resolver(spec, timeline, groups))
    sources = read_sources(availability, layout.long)
    if records:
        spec.findings.add(SpecError(*undated_uses(records, timeline, sources)))
    units = {
        role: at_entry(availability, unit.name, f"`{role}`")
        for role, unit in spec.named(n.Unit, lambda unit: unit.role).items()
    }
    eligibility = []
    for line in spec.all(n.Include):
        name, value, condition = (at_openings if timeline.openings else at_entry)(
            availability, line.condition, "eligibility"
        )
        value = value if timeline.openings else until_exit(availability.resolver, value)
        eligibility.append(Named(line.label or name, value, condition))

    formulas = Formulas(availability)
    models = Models(spec, formulas, Learners(spec, estimators))
    denominators = models.denominators()
    numerators = models.numerators(denominators)
    regimes = read_regimes(spec, availability)
    # Each regime's steps, and lint's rules for each variable, go over every decision and censoring node.
    spec.findings.spend(sum(map(len, denominators)) * (len(regimes) + len(timeline.variables) // 4))
    steps = Steps(models)
    contrasts = read_contrasts(spec, availability, regimes)
    courses = read_courses(steps, list(regimes.values()), contrasts) if timeline.openings else {}
    if not regimes:  # so that the outcome's model is checked all the same
        steps.of(None, *timeline.openings[:1], *timeline.outcome.nodes[-1:] * bool(timeline.openings))
    title = spec.single(n.Title, "study")
    return Program(
        source=spec.source,
        statements=spec.statements,
        title=title.text if title else None,
        layout=layout,
        timeline=timeline,
        resolver=availability.resolver,
        sources=sources,
        units=units,
        eligibility=eligibility,
        denominators=denominators,
        numerators=numerators,
        assumptions=read_assumptions(spec, availability.resolver),
        regimes=regimes,
        steps={regime: courses[regime].steps if courses else steps.of(regime) for regime in regimes.values()},
        contrasts=contrasts,
        msms=read_msms(spec, formulas, regimes, numerators),
        settings=settings,
        setting_spans=setting_spans,
        leaks=list(availability.leaks.values()),
        removals=formulas.removals,
        records=records,
        courses=courses,
    )


def _resolver(spec: Spec, timeline: Timeline, groups: Groups) -> Resolver:
    features = spec.named(n.FeatureLine, lambda feature: feature.name.name)
    taken = {name: variable.span for name, variable in timeline.variables.items()}
    taken |= {block.name.name: block.name.span for block in spec.all(n.Each)}
    for name in [*(feature.name for feature in features.values()), *(group.name for group in spec.all(n.GroupLine))]:
        if (first := taken.setdefault(name.name, name.span)) != name.span:
            spec.findings.add(duplicate(f"`{name.name}`", name.span, first))
    resolver = Resolver(timeline, features, groups, spec.findings)
    # Check what no model happens to use, too.
    for name in [*(feature.name for feature in features.values()), *(m for g in groups.values() for m in g)]:
        resolver.resolve(name, Scope(len(timeline.times) - 1))
    return resolver


def _layout(spec: Spec, timeline: Timeline) -> Layout:
    data = spec.single(n.Data, "data")
    if data is None:
        return Layout(None, False, None, None, spec.start)
    if data.long and not timeline.has_block:
        hint = "add an `each` block, or write `wide` for one row a person"
        spec.findings.add(refuse("timeline", "long data need a grid of times", data.span, hint))
    if len(data.keys) not in ((2,) if data.long else (0, 1)) or len({key.name for key in data.keys}) < len(data.keys):
        hint = "write `long by id, visit` or `wide by id`"
        spec.findings.add(refuse("timeline", "long data have two keys, and wide data one or none", data.span, hint))
    person, time, *_ = *data.keys, None, None
    return Layout(data.path, data.long, person, time, data.span)

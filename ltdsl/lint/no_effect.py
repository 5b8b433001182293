"""no-effect: a line changes nothing, though the study seems to follow it."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from ltdsl.compiler.program import Program
from ltdsl.diagnostics import Diagnostic, Span
from ltdsl.syntax import nodes as n

_NAMING = (n.FeatureLine, n.GroupLine, n.LearnerLine, n.RegimeLine)


def check(study: Program) -> Iterator[Diagnostic]:
    """A line of the study may serve only its variants, so this rule takes them all together."""
    programs = study.studies
    for rule in (_models, _removals, _constants, _late_rules, _bootstrap, _imputations):
        yield from (Diagnostic("no-effect", message, span, hint, "warning") for span, message, hint in rule(programs))
    # Without these lines, the estimate is for other people, or is no sensitivity analysis.
    for span, message, hint in (*_criteria(programs), *_additions(study)):
        yield Diagnostic("no-effect", message, span, hint)


def _models(programs: list[Program]) -> Iterator[tuple[Span, str, str]]:
    used = {fit.span for program in programs for fit in program.fits}
    weighs_history = any(not msm.over for program in programs for msm in program.msms)
    for program in programs:
        for line in program.statements:
            # Until there is a regime, the outcome has no regressions.
            if isinstance(line, n.ModelLine) and line.name.span not in used and program.regimes:
                hint = "`at` takes the times of decisions and censoring lines; `ltdsl explain` lists the fits"
                yield line.name.span, f"no fit uses this model for `{line.name.name}`", hint
            elif isinstance(line, n.NumeratorLine) and not weighs_history and (program.contrasts or program.msms):
                hint = "only an `msm` line without `over` has stabilised weights"
                yield line.name.span, f"no estimate uses this numerator for `{line.name.name}`", hint


def _removals(programs: list[Program]) -> Iterator[tuple[Span, str, str]]:
    effective = {span for program in programs for span, removes in program.removals.items() if removes}
    for span in {span: None for program in programs for span in program.removals if span not in effective}:
        hint = f"a name is its value at this time alone; all its times are `x[..{programs[0].timeline.clock}]`"
        yield span, f"the model never holds `{span.one_line}`, so this removes nothing", hint


def _criteria(programs: list[Program]) -> Iterator[tuple[Span, str, str]]:
    for program in programs:
        for criterion in program.eligibility:
            # A variant may write `when 1` to lift a criterion.
            each = criterion.value.operands if program.timeline.openings else (criterion.value,)
            if all(value.is_constant and value.leaf for value in each) and any(n.references(criterion.expression)):
                hint = "nothing is read from before the first time: give earlier history as a `baseline` column"
                yield criterion.span, "this criterion holds for everyone, whatever the data", hint


def _constants(programs: list[Program]) -> Iterator[tuple[Span, str, str]]:
    for program in programs:
        if (weight := program.units.get("weight")) and weight.value.is_constant:
            yield weight.span, "this weight is the same for everyone, whatever the data", "name a column of weights"


def _late_rules(programs: list[Program]) -> Iterator[tuple[Span, str, str]]:
    for program in programs:
        last = program.timeline.outcome.nodes[-1]
        for node, rule in (entry for regime in program.regimes.values() for entry in regime.rules.items()):
            if node.variable.nodes[0] > last:
                message = f"`{node.name}` is decided after `{last.name}`, so this rule cannot change it"
                yield rule.span, message, "the order of the lines is the order of events"


def _bootstrap(programs: list[Program]) -> Iterator[tuple[Span, str, str]]:
    if not any("variance" in program.setting_spans for program in programs):
        for span in filter(None, (program.setting_spans.get("bootstrap") for program in programs)):
            yield span, "this sets the number of replicates, but none are drawn", "add `set variance = bootstrap`"


def _imputations(programs: list[Program]) -> Iterator[tuple[Span, str, str]]:
    if not any(program.timeline.imputed for program in programs):
        for span in filter(None, (program.setting_spans.get("imputations") for program in programs)):
            yield span, "this sets the number of completed tables, but nothing is imputed", "declare `else imputed`"


def _additions(study: Program) -> Iterator[tuple[Span, str, str]]:
    """A misspelt name makes a variant equal the study, which would pass for robustness."""
    is_used: dict[n.Name, bool] = defaultdict(bool)  # for any outcome
    for variant, program in (pair for outcome in study.by_outcome.values() for pair in outcome.variants.items()):
        mentions = Counter(part.name for part in program.syntax if isinstance(part, n.Name))
        for line in variant.statements:
            if isinstance(line, n.RegimeLine) and any(msm.hazard for msm in program.msms):
                is_used[line.name] = True  # a hazard model gives every regime's risk
            elif isinstance(line, _NAMING):
                is_used[line.name] |= mentions[line.name.name] > 1
            elif isinstance(line, n.TableLine | n.CodesLine):
                is_used[line.name] |= program.reads(line)
    hint = "to replace a line of the study, give it the same name"
    for name in (name for name in is_used if not is_used[name]):
        yield name.span, f"nothing in the variant uses `{name.name}`", hint

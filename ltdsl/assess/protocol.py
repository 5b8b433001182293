"""The spec as the protocol of a target trial, and what must be assumed for its estimates to be causal."""

from collections.abc import Iterator

from ltdsl.assess.description import cause_of, last_horizon, methods_used, truncation
from ltdsl.assess.imputed import imputation_in_words
from ltdsl.assess.run import Run
from ltdsl.compiler.dated.codes import CodeList
from ltdsl.compiler.dated.model import FOLLOWED
from ltdsl.compiler.program import Fit, Program
from ltdsl.compiler.timeline import COVARIATES, Variable
from ltdsl.diagnostics import counted, listing, literal
from ltdsl.results.record import METHODS, time_word

_VARIANCES = {
    "robust": "the influence curve, corrected for few or unevenly weighted people",
    "influence": "the influence curve",
    "bootstrap": "the bootstrap",
}
MEASURES = {
    "restricted_mean": "the restricted mean survival time",
    "competing_risk": "the risk of each competing event",
    "rate": "the rate for each person-time at risk",
    "hazard_ratio": "the average hazard ratio",
}
_RELIES_ON = {"ipw": "denominator models", "gcomp": "outcome regressions"}
_UNITS = {"cluster": "People are clustered by", "weight": "The sampling weight is", "frequency": "Each row counts"}
_MOST_LISTS = 12


def _code(text: str) -> str:
    return "`" + " ".join(text.replace("`", "").split()) + "`"


def declared(program: Program, *roles: str) -> list[Variable]:
    own = (v for v in program.timeline.variables.values() if not v.implied and cause_of(program, v.name) == v.name)
    return [variable for variable in own if variable.role in roles]


def words(program: Program, name: str) -> str:
    return program.labels.get(name, "").replace("`", "") or _code(name)


def quoted(program: Program, regime: str) -> str:
    return f"“{words(program, regime)}”" if regime in program.labels else _code(regime)


def _defined(program: Program, name: str, definition: str = "") -> str:
    """Its label, and the spec's own text."""
    code = _code(definition if definition.startswith(f"{name} ") else f"{name} = {definition}" if definition else name)
    return f"{words(program, name)} ({code})" if name in program.labels else code


def _variable(program: Program, variable: Variable) -> str:
    return _defined(program, variable.name, variable.item.definition.span.text if variable.item.definition else "")


def _when(program: Program, variable: Variable) -> str:
    timeline = program.timeline
    if variable.repeated and len(variable.nodes) == len(timeline.times):
        return " in every period" if timeline.period else " at every time"
    return timeline.at(*variable.nodes)


def until(program: Program) -> str:
    timeline = program.timeline
    ends = [words(program, variable.name) for variable in declared(program, "event", "competing")]
    ends += ["censoring"] * bool(timeline.where("censor"))
    time = timeline.times[last_horizon(program).index]
    last = timeline.end_of(time) or f"{time_word(timeline.clock, program.labels)} {literal(time)}"
    if timeline.openings:
        periods = last_horizon(program).index + 1
        last = f"{timeline.end_of(time) or counted(periods, 'period', 'periods')} after the opening"
    return " or ".join(filter(None, [", ".join(ends), last if timeline.has_block else "the outcome's measurement"]))


def _criterion(name: str, text: str) -> str:
    if name == FOLLOWED:  # a clock's own, which no line states
        return f"{name}: neither censored nor past a competing event by then"
    return _code(text) if name == text else f"{name}: {_code(text)}"


def code_lists(run: Run) -> list[CodeList]:
    """Of every outcome."""
    every = (each.cohort.program for each in (run, *run.other_outcomes.values()))
    return list({listed.name: listed for program in every for listed in program.code_lists}.values())


def protocol(run: Run) -> dict[str, list[str]]:
    program, timeline = run.cohort.program, run.cohort.program.timeline
    criteria = [_criterion(line.name, line.span.text) for line in program.eligibility]
    lists = code_lists(run)
    rows = {
        "Eligibility": criteria or ["Everyone in the table."],
        "Strategies": list(_strategies(program)),
        "Assignment": list(_assignment(program)),
        "Follow-up": list(_follow_up(program)),
        "Outcome": [
            f"{_variable(program, timeline.outcome)}, "
            + ("an event" if timeline.outcome.role == "event" else str(timeline.outcome.kind))
            + f"{',' * timeline.outcome.repeated}{_when(program, timeline.outcome)}.",
            *(
                f"{_variable(program, event)} competes with it, and is left to happen."
                for event in declared(program, "competing")
            ),
            *(
                f"{'A negative control' if other.is_control else 'Also'}: {_variable(other, other.timeline.outcome)}."
                for other in (other.cohort.program for other in run.other_outcomes.values())
            ),
        ],
        "Code lists": [listed.meaning for listed in lists[:_MOST_LISTS]]
        + [f"The spec has {len(lists) - _MOST_LISTS:,} more."] * (len(lists) > _MOST_LISTS),
        "Causal contrast": list(_contrasts(program)),
        "Analysis": list(_analysis(program)),
        "Inference": list(_inference(run)),
    }
    return {name: lines for name, lines in rows.items() if lines}


def _strategies(program: Program) -> Iterator[str]:
    asked = program.asked
    for family in dict.fromkeys(regime.family for regime in asked):
        members = list(dict.fromkeys(regime for regime in asked if regime.family == family))
        rules = {_code(f"{node.name} = {rule.name}"): None for member in members for node, rule in member.rules.items()}
        values = [
            f"{_code(name)} = {', '.join(dict.fromkeys(literal(dict(each.parameters)[name]) for each in members))}"
            for name, _ in members[0].parameters
        ]
        yield (
            f"{_defined(program, family)}: {', '.join(rules) or 'care as observed'}"
            + f", for {'; '.join(values)}" * bool(values)
        )
    if any(not msm.over for msm in program.msms):
        yield "Every treatment history, as the marginal structural model describes it."


def _assignment(program: Program) -> Iterator[str]:
    for decision in declared(program, "decide"):
        yield f"{_variable(program, decision)} is as recorded in the data{_when(program, decision)}."
    if covariates := declared(program, *COVARIATES):
        yield "Assignment is taken to be random, given the terms of the models below. The covariates are:"
        yield "; ".join(dict.fromkeys(_variable(program, covariate) for covariate in covariates)) + "."


def _follow_up(program: Program) -> Iterator[str]:
    timeline = program.timeline
    if program.records:
        yield f"Dated records are cut by {_code(program.records.clock.span.text)}."
        yield from (f"{_code(written)} is {meaning}." for written, meaning in program.records.meanings)
    start = "time zero" if program.records else f"just before {_code(timeline.label(timeline.entry))}"
    if timeline.openings:
        yield f"A trial opens{timeline.at(*timeline.openings)}. Eligibility is judged anew at each opening."
        start = f"the opening, just before {_code(timeline.first_decision.name)},"
    yield f"From {start} until {until(program)}."
    for variable in declared(program, "censor"):
        yield f"{_variable(program, variable)} censors a person; every strategy prevents it."


def _contrasts(program: Program) -> Iterator[str]:
    pairs = {
        (
            asked.regime.family,
            asked.reference and asked.reference.name,
            tuple(by.name for by in asked.by),
            asked.among and asked.among.name,
        ): None
        for asked in program.contrasts
    }
    for regime, reference, by, among in pairs:
        against = f", against {quoted(program, reference)}" if reference else ""
        within = f", within levels of {listing([words(program, name) for name in by], quote='')}" * bool(by)
        measure = "risk" if program.timeline.outcome.kind == "binary" else "mean"
        who = f"those with {_code(among)}" if among else "everyone"
        yield f"The {measure} had {who} followed {quoted(program, regime)}{against}{within}."
    if program.timeline.openings and program.contrasts:
        yield f"It is the mean over the person-trials that open{program.timeline.at(*program.analysed_openings)}."
    if program.contrasts and program.settings.measures:
        yield f"Also {listing([MEASURES[name] for name in program.settings.measures], quote='')}."
    for msm in program.msms:
        yield f"The coefficients of {_code(msm.statement.span.text)}."


def _analysis(program: Program) -> Iterator[str]:
    methods = methods_used(program)
    yield f"{listing([METHODS[method] for method in methods], quote='')}, with these models:"
    fits = [fit for own in (*fitted_models(program), *program.numerators) for fit in own]
    lines = {
        _code(
            fit.statement.span.text.removeprefix("model")
            if fit.statement
            else f"{cause_of(program, fit.variable.name)} ~ history"
        ): None
        for fit in fits
    }
    yield from lines
    if has_prior(program):
        yield "A logistic regression with fewer than 20 events for each slope has a Gaussian prior on its slopes."
    if is_product_limit(program):
        yield "IPW is the weighted product-limit estimate."
    if program.settings.curve == "monotone":
        yield "A risk curve that falls is levelled."


def fitted_models(program: Program) -> tuple[list[Fit], list[Fit]]:
    """The denominators and the outcome regressions that the methods need."""
    methods = methods_used(program)
    return [*program.denominator_at.values()] * (methods != ["gcomp"]), program.regressions * (methods != ["ipw"])


def has_prior(program: Program) -> bool:
    denominators, regressions = fitted_models(program)
    logistic = [fit for fit in denominators if fit.variable.kind != "continuous"]
    logistic += [fit for fit in regressions if fit.variable.kind == "binary" or fit.variable.bounds]
    return program.settings.prior == "gaussian" and any(fit.learner.kind == "glm" for fit in logistic)


def is_product_limit(program: Program) -> bool:
    asked = "ipw" in program.settings.methods and program.settings.ipw == "product_limit"
    return asked and bool(program.contrasts) and program.timeline.outcome.role == "event"


def has_intervals(run: Run) -> bool:
    return any(row.se for each in (run, *run.variants.values()) for part in each.parts for row in part.analysis.rows)


def interval_forms(program: Program) -> str:
    outcome = program.timeline.outcome
    if not (program.contrasts and (outcome.kind == "binary" or outcome.bounds)):
        return ""
    forms = [f"on the logit scale for a {'mean' if outcome.bounds else 'risk'}"]
    if any(asked.reference for asked in program.contrasts):
        forms += ["on the log scale for a ratio"] * (not outcome.bounds) + ["by MOVER for a difference"]
    return f", formed {listing(forms, quote='')}"


def _inference(run: Run) -> Iterator[str]:
    settings = run.cohort.program.settings
    yield from truncation(run)
    if has_intervals(run):
        yield f"Standard errors come from {_VARIANCES[settings.variance]}."
        yield f"Intervals are {literal(100 * settings.level)}%{interval_forms(run.cohort.program)}."
    for role, unit in run.cohort.program.units.items():
        yield f"{_UNITS[role]} {_code(unit.name)}{' times' * (role == 'frequency')}."


def _same_day(program: Program) -> Iterator[str]:
    if records := program.records:
        orders = {f"A record of {_code(name)}": table.same_day for name, table in records.tables.items()}
        for what, order in {"A date of the people's table": records.data.same_day, **orders}.items():
            if order:
                yield f"{what} comes {order} a decision, or time zero, of the same day."


def _of_records(program: Program) -> Iterator[str]:
    claims = {
        "prevalent": "may have been taken up before time zero",
        "assigned": "was settled at time zero",
        "independent": "is not brought on by an outcome that is about to be recorded",
        "complete": "is recorded throughout follow-up",
    }
    for line in program.claims:
        yield f"{_code(line.name.name)} {claims[line.claim]}{f': {line.reason}' if line.reason else ''}."


def assumptions(program: Program) -> dict[str, list[str]]:
    def listed(variables: list[Variable]) -> str:
        return listing([words(program, variable.name) for variable in variables], quote="")

    decisions, censors = listed(declared(program, "decide")), declared(program, "censor")
    known = {_code(line.span.text): None for pool in program.denominators for fit in pool for line in fit.known}
    robust = {"tmle", "sdr"} & set(methods_used(program))
    covariates = declared(program, *COVARIATES)
    filled = [
        f"A missing value of {listed(variables)} {how}."
        for variables, how in (
            ([v for v in covariates if v.item.carried], "is taken to be the last one recorded"),
            (
                [v for v in covariates if v.item.flagged],
                "enters the models as an indicator, which may leave confounding",
            ),
        )
        if variables
    ]
    rows = {
        "No unmeasured confounding": [
            f"Given the recorded history, nothing else causes both the outcome and {decisions}. No data can test this."
        ],
        "Ignorable censoring": [
            f"Given the recorded history, those lost through {listed(censors)} are like those who stay."
        ]
        * bool(censors),
        "Positivity": ["With any history that a strategy can lead to, there is some chance of following it."],
        "Consistency": ["A recorded decision means the same for everyone, and affects nobody else's outcome."],
        "Order of events": ["Values became known in the order of the timeline above.", *_same_day(program)],
        "Models": [
            "The denominator models or the outcome regressions are right. The intervals need both to be nearly so."
            if robust
            else f"The {' and the '.join(_RELIES_ON[method] for method in methods_used(program))} are right."
        ],
        "The structural model": ["Its terms hold all that the treatment history does to the outcome."]
        * any(not msm.over for msm in program.msms),
        "Missing values": [*filled, *imputation_in_words(program)],
        "Stated in the spec": [
            *(_code(line.statement.span.text) for line in program.assumptions),
            *known,
            *_of_records(program),
        ],
    }
    return {name: lines for name, lines in rows.items() if lines}

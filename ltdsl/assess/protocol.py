"""The spec as the protocol of a target trial, and what must be assumed for its estimates to be causal."""

from collections.abc import Iterator

from ltdsl.assess.description import methods_used, truncation
from ltdsl.assess.run import Run
from ltdsl.compiler.dated.model import FOLLOWED, EndOf, Lapse
from ltdsl.compiler.program import Fit, Program
from ltdsl.compiler.timeline import COVARIATES, Variable
from ltdsl.diagnostics import listing, literal
from ltdsl.results.record import METHODS

_VARIANCES = {
    "robust": "the influence curve, corrected for few or unevenly weighted people",
    "influence": "the influence curve",
    "bootstrap": "the bootstrap",
}
_RELIES_ON = {"ipw": "denominator models", "gcomp": "outcome regressions"}
_UNITS = {"cluster": "People are clustered by", "weight": "The sampling weight is", "frequency": "Each row counts"}


def _code(text: str) -> str:
    return "`" + " ".join(text.replace("`", "").split()) + "`"


def _declared(program: Program, *roles: str) -> list[Variable]:
    return [v for v in program.timeline.variables.values() if v.role in roles and not v.implied]


def _defined(variable: Variable) -> str:
    definition = variable.item.definition
    return _code(variable.name) + (f" ({_code(definition.span.text)})" if definition else "")


def _criterion(name: str, text: str) -> str:
    if name == FOLLOWED:  # a clock's own, which no line states
        return f"{name}: neither censored nor past a competing event by then"
    return _code(text) if name == text else f"{name}: {_code(text)}"


def protocol(run: Run) -> dict[str, list[str]]:
    program, timeline = run.cohort.program, run.cohort.program.timeline
    criteria = [_criterion(line.name, line.span.text) for line in program.eligibility]
    rows = {
        "Eligibility": criteria or ["Everyone in the table."],
        "Strategies": list(_strategies(program)),
        "Assignment": list(_assignment(program)),
        "Follow-up": list(_follow_up(program)),
        "Outcome": [
            f"{_defined(timeline.outcome)}, "
            + ("an event" if timeline.outcome.role == "event" else str(timeline.outcome.kind))
            + (f",{timeline.at(*timeline.outcome.nodes)}." if timeline.outcome.repeated else "."),
            *(
                f"{_defined(event)} competes with it, and is left to happen."
                for event in _declared(program, "competing")
            ),
        ],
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
        yield f"{_code(family)}: {', '.join(rules) or 'care as observed'}" + f", for {'; '.join(values)}" * bool(values)
    if any(not msm.over for msm in program.msms):
        yield "Every treatment history, as the marginal structural model describes it."


def _assignment(program: Program) -> Iterator[str]:
    for decision in _declared(program, "decide"):
        yield f"{_defined(decision)} is as recorded in the data{program.timeline.at(*decision.nodes)}."
    if covariates := _declared(program, *COVARIATES):
        given = f"The covariates are {listing(covariates, 12)}."
        yield f"Assignment is taken to be random, given the terms of the models below. {given}"


def _follow_up(program: Program) -> Iterator[str]:
    timeline = program.timeline
    ends = [_code(variable.name) for variable in _declared(program, "event", "competing")]
    last = timeline.horizon(timeline.times[-1]) if timeline.has_block else "the outcome is measured"
    if program.records:
        yield f"Dated records are cut by {_code(program.records.clock.span.text)}."
        for date, span in program.records.dates.items():
            if isinstance(date, Lapse | EndOf):
                yield f"{_code(span.text)} is {date.meaning}."
    yield f"From just before {_code(timeline.label(timeline.entry))} until {' or '.join([*ends, last])}."
    for variable in _declared(program, "censor"):
        if program.records and variable.name.endswith(".late"):
            yield f"{_code(variable.name)} is the same censoring, after the period's events."
            continue
        yield f"{_defined(variable)} censors a person; every strategy prevents it."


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
        against = f", against {_code(reference)}" if reference else ""
        within = f", within levels of {listing(by)}" * bool(by)
        measure = "risk" if program.timeline.outcome.kind == "binary" else "mean"
        who = f"those with {_code(among)}" if among else "everyone"
        yield f"The {measure} had {who} followed {_code(regime)}{against}{within}."
    for msm in program.msms:
        yield f"The coefficients of {_code(msm.statement.span.text)}."


def _analysis(program: Program) -> Iterator[str]:
    methods = methods_used(program)
    yield f"{listing([METHODS[method] for method in methods], quote='')}, with these models:"
    fits: list[Fit] = [*program.denominator_at.values()] * (methods != ["gcomp"])
    fits += program.regressions * (methods != ["ipw"])
    lines = {
        _code(
            fit.statement.span.text.removeprefix("model") if fit.statement else f"{fit.variable.name} ~ history"
        ): None
        for fit in [*fits, *(fit for pool in program.numerators for fit in pool)]
    }
    yield from lines


def _inference(run: Run) -> Iterator[str]:
    settings = run.cohort.program.settings
    yield from truncation(run)
    if any(
        row.se is not None
        for each in (run, *run.variants.values())
        for part in each.parts
        for row in part.analysis.rows
    ):
        yield f"{literal(100 * settings.level)}% intervals come from {_VARIANCES[settings.variance]}."
    for role, unit in run.cohort.program.units.items():
        yield f"{_UNITS[role]} {_code(unit.name)}{' times' * (role == 'frequency')}."


def _same_day(program: Program) -> Iterator[str]:
    if records := program.records:
        orders = {f"A record of {_code(name)}": table.same_day for name, table in records.tables.items()}
        for what, order in {"A date of the people's table": records.data.same_day, **orders}.items():
            if order:
                yield f"{what} comes {order} a decision, or time zero, of the same day."


def _of_records(program: Program) -> Iterator[str]:
    claims = {"prevalent": "may have been taken up before time zero", "complete": "is recorded throughout follow-up"}
    for line in program.records.stated if program.records else ():
        yield f"{_code(line.name.name)} {claims[line.claim]}{f': {line.reason}' if line.reason else ''}."


def assumptions(program: Program) -> dict[str, list[str]]:
    decisions = listing(_declared(program, "decide"))
    censors = _declared(program, "censor")
    known = {_code(line.span.text): None for pool in program.denominators for fit in pool for line in fit.known}
    robust = {"tmle", "sdr"} & set(methods_used(program))
    covariates = _declared(program, *COVARIATES)
    filled = [
        f"A missing value of {listing(variables)} {how}."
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
            f"Given the recorded history, nothing else causes both {decisions} and the outcome. No data can test this."
        ],
        "Ignorable censoring": [
            f"Given the recorded history, those lost through {listing(censors)} are like those who stay."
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
        "Missing values": filled,
        "Stated in the spec": [
            *(_code(line.statement.span.text) for line in program.assumptions),
            *known,
            *_of_records(program),
        ],
    }
    return {name: lines for name, lines in rows.items() if lines}

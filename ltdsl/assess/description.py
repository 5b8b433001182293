"""What the outputs need to know of a run, apart from its tables."""

from math import inf

from ltdsl.assess.cases import IMBALANCE, MISFIT
from ltdsl.assess.run import Run
from ltdsl.compiler.dated.model import FOLLOWED, HAS_ZERO, LATE
from ltdsl.compiler.program import Program
from ltdsl.compiler.settings import Percentile
from ltdsl.compiler.timeline import Node, Timeline
from ltdsl.diagnostics import counted, listing, literal
from ltdsl.engine.nuisance.batches import FEW, FEW_EVENTS, MUCH_TRUNCATED
from ltdsl.engine.nuisance.weights import largest_weight
from ltdsl.results.record import Description, InStudy, Outcome, Time

_CAUTIONS = {
    "few followers": f"those still at risk are worth fewer than {FEW} followers of equal weight",
    "few events": f"fewer than {FEW_EVENTS} of a regime's followers have the outcome, so the interval is rough",
    "truncation": f"truncated weights hold {MUCH_TRUNCATED:.0%} or more of all the weight, which can bias the estimate",
}


def describe(run: Run) -> Description:
    program = run.cohort.program
    timeline, outcome = program.timeline, program.timeline.outcome
    decisions = {node.name: node.variable.kind for node in timeline.where("decide")}
    history = next((part.analysis.history for part in run.parts if part.analysis.history), None)
    failed = [replicate.failure is not None for part in run.parts for replicate in part.replicates]
    causes = {name: cause_of(program, name) for name in timeline.variables}
    labels = {
        name: program.labels.get(cause, cause) for name, cause in causes.items() if name != cause
    } | program.labels
    effect = listing([labels.get(name, name) for name in decisions], 3, "")
    others = f" and {counted(len(run.other_outcomes), 'other outcome', 'other outcomes')}" * bool(run.other_outcomes)
    bounds, in_study = list(outcome.bounds) if outcome.bounds else None, program.in_study
    return Description(
        title=program.title,
        heading=program.title or f"The effect of {effect} on {labels.get(outcome.name, outcome.name)}{others}",
        spec=program.source,
        settings=written_settings(program),
        level=program.settings.level,
        outcome=Outcome(outcome.name, outcome.role, str(outcome.kind), outcome.repeated, bounds),
        clock=timeline.clock,
        has_block=timeline.has_block,
        times=[_time(timeline, index, time) for index, time in enumerate(timeline.times)],
        unit=timeline.period.unit if timeline.period else None,
        in_grid_units=timeline.in_grid_units,
        regimes=list(program.regimes),
        horizons=list({timeline.time_of(node): None for contrast in program.contrasts for node in contrast.horizons}),
        subgroups=[part.subgroup for part in run.parts],
        implied_criteria=[HAS_ZERO, FOLLOWED],
        weight=program.units["weight"].name if "weight" in program.units else None,
        has_dose="continuous" in decisions.values(),
        has_weights=bool(run.parts[0].weighting_methods),
        history_weights=None if history is None else "stabilised" if history.numerators else "unstabilised",
        assessed_method=run.parts[-1].assessed_method,
        folds=[len(part.analysis.context.folds) for part in run.parts],
        bootstrap={"replicates": len(failed), "failed": sum(failed)} if failed else None,
        estimand=_estimand(program),
        truncation=truncation(run),
        cautions=_CAUTIONS,
        few_followers=FEW,
        imbalance=IMBALANCE,
        misfit=MISFIT,
        labels=labels,
        is_control=program.is_control,
        in_study=in_study and InStudy([in_study.times.get(time) for time in timeline.times], in_study.unit),
        imputations=program.settings.imputations if run.parts[0].pooled else None,
        has_trials=bool(timeline.openings),
    )


def cause_of(program: Program, name: str) -> str:
    """A dated censoring line and its twin are one cause."""
    return name.removesuffix(LATE) if program.records and program.records.is_dated(name) else name


def last_horizon(program: Program) -> Node:
    last = program.timeline.outcome.nodes[-1]
    return last if program.msms else max((asked.horizons[-1] for asked in program.contrasts), default=last)


def _time(timeline: Timeline, index: int, time: float) -> Time:
    opens, closes = (timeline.elapsed(index + end) if timeline.period else None for end in (0, 1))
    return Time(time, timeline.horizon(time), timeline.period_of(time), timeline.end_of(time), opens, closes)


def written_settings(program: Program) -> dict[str, str]:
    def written(setting: object) -> str:
        if isinstance(setting, Percentile):
            return f"{setting.percent:g}%"
        return ", ".join(map(literal, setting)) if isinstance(setting, tuple) else literal(setting)

    return {name: written(value) for name, value in program.settings._asdict().items() if value not in (None, ())}


def _estimand(program: Program) -> str:
    timeline = program.timeline
    outcome = timeline.outcome
    if not program.contrasts:
        return f"Estimated: {_msm_in_words(program)}."
    what = f"the {'risk' if outcome.kind == 'binary' else 'mean'} of {outcome.name}"
    if outcome.role == "event":
        what = f"the cumulative risk of {outcome.name}" + " by each time" * outcome.repeated
    elif outcome.repeated:
        what += " at each time"
    if timeline.openings:
        reaching = program.analysed_openings
        what = what.replace(" by each time", "").replace(" at each time", "")
        what += f" after each number of periods, over the person-trials that open{timeline.at(*reaching)}"
        what += " (later trials do not reach the last horizon)" * (len(reaching) < len(timeline.openings))
    populations = [f"those with {asked.among.name}" if asked.among else "everyone" for asked in program.contrasts]
    said = (
        f"Estimated: {what}, if {' or '.join(dict.fromkeys(populations))} followed the regime"
        + " and nobody was censored" * bool(timeline.where("censor"))
    )
    competing = list({node.name: None for node in timeline.where("competing")})
    said += f", with {' and '.join(competing)} still able to prevent it." if competing else "."
    return f"{said} Also {_msm_in_words(program)}." if program.msms else said


def _msm_in_words(program: Program) -> str:
    outcome, msm = program.timeline.outcome, program.msms[0]
    scale = "mean" if outcome.kind == "continuous" else "log odds of the " + ("hazard" if msm.hazard else "risk")
    scale = "logit of the scaled mean" if outcome.bounds else scale
    across = f"across {len(msm.over)} regimes" if msm.over else "by treatment history"
    across += ", over all person-trials" * bool(msm.in_trial)
    return f"a marginal structural model for the {scale} of {outcome.name}, {across}"


def methods_used(program: Program) -> list[str]:
    """An MSM of the observed history is fitted by weighting, whatever is set."""
    has_regimes = program.contrasts or any(msm.over for msm in program.msms)
    of_history = ["ipw" for msm in program.msms if not msm.over]
    return list(dict.fromkeys([*program.settings.methods * bool(has_regimes), *of_history]))


def truncation(run: Run) -> list[str]:
    """Where the weights were truncated; nothing, if there are none."""
    program, analyses = run.cohort.program, [part.analysis for part in run.parts]
    bound = program.settings.truncate
    if methods_used(program) == ["gcomp"]:
        return []
    if isinstance(bound, Percentile):
        each = " at each step" * any(analysis.weights for analysis in analyses)
        return [f"Weights are truncated at their percentile {bound.percent:g}{each}."]
    caps = [largest_weight(analysis.context) for analysis in analyses if analysis.weights]
    caps += [
        analysis.history.caps[node]
        for analysis in analyses
        if analysis.history
        for node in analysis.history.at_horizons
    ]
    caps += [
        largest_weight(own.context) if bound is not None else inf
        for own in analyses
        for msm in own.request.msms
        if msm.in_trial
    ]
    if (cap := min(caps)) == inf:
        return ["Weights are not truncated."]
    but = ", but not those of the observed history" * (max(caps) == inf)
    return [f"Weights are truncated at {cap:{',.0f' if cap >= 10 else '.2g'}}{but}."]

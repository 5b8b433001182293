"""The assessments of nested trials that count person-trials. In them, `time` is the number of periods since opening."""

from collections.abc import Iterator
from math import sqrt
from typing import NamedTuple

import numpy as np

from ltdsl.assess.arms import Entries, of_regime
from ltdsl.assess.balance import Balance
from ltdsl.assess.covariates import MOST_LEVELS
from ltdsl.assess.describe import AtRisk
from ltdsl.assess.evidence import Evidence
from ltdsl.assess.groups import head_count, p_value, quantiles
from ltdsl.assess.positivity import UNLIKELY, PositivityCount, chances_of, needing
from ltdsl.assess.weights import Following, Health, WeightSummary
from ltdsl.cohort.cohort import Cohort
from ltdsl.compiler.timeline import COVARIATES
from ltdsl.diagnostics import literal
from ltdsl.engine.family import family_of
from ltdsl.engine.inference.rows import Row, with_interval
from ltdsl.engine.inference.variance import variances
from ltdsl.engine.nuisance.draws import Rule
from ltdsl.engine.trials.following import PersonTrials, TrialFollowers, TrialStage
from ltdsl.util.arrays import Flags, Floats, Integers

_STRETCHES = 4  # of consecutive trials, whose effects are shown apart
TREND = "change per trial"


class TrialFlow(NamedTuple):
    stage: str  # followed, excluded, eligible, too late, or analysed
    name: str | None
    person_trials: int
    people: int


def flow(cohort: Cohort) -> Iterator[TrialFlow]:
    if not (enrolment := cohort.follow_up.enrolment):
        return
    for place, name in enumerate([None, *(criterion.name for criterion in cohort.program.eligibility)]):
        yield TrialFlow("excluded" if place else "followed", name, *map(round, enrolment.screened[place]))
    reaching = len(cohort.program.analysed_openings)
    stages = {"eligible": slice(None), "too late": slice(reaching, None), "analysed": slice(reaching)}
    for stage, trials in stages.items():
        counts = cohort.entered[trials].sum(axis=0)
        heads = np.ones(len(counts)) if cohort.sample.frequency is None else cohort.sample.frequency
        yield TrialFlow(stage, None, round(counts @ heads), round((counts > 0) @ heads))


def _followers(evidence: Evidence) -> Iterator[TrialFollowers]:
    analysis = evidence.analysis
    if regimes := list(analysis.support):
        trials = PersonTrials(analysis.context, evidence.program.courses[regimes[0]].openings)
        yield from (TrialFollowers(trials, regime, analysis.probabilities) for regime in regimes)


def _people(evidence: Evidence, trials: PersonTrials, rows: Integers | Flags) -> int:
    return evidence.sample.head_count(np.flatnonzero(np.bincount(trials.person[rows])))


def _elapsed(own: TrialFollowers, stage: TrialStage) -> tuple[float, str]:
    node = stage.moves[0].step.nodes[0]
    return node.index - own.course.openings[0].index + 1, node.name


class TrialEntry(NamedTuple):
    trial: float
    regime: str | None  # None is everyone who is eligible
    people: int  # whose first decisions agree with the regime
    events: int | None  # by the last horizon, while following it


def entries(evidence: Evidence) -> Iterator[TrialEntry]:
    timeline, heads = evidence.timeline, evidence.heads
    for opening, entered in zip(timeline.openings, evidence.cohort.entered if timeline.openings else (), strict=True):
        yield TrialEntry(timeline.times[opening.index], None, round(heads @ entered), None)
    for regime, support in evidence.analysis.support.items() if timeline.openings else ():
        arm = of_regime(evidence, own := Entries.of(evidence.cohort), regime)
        had = own.outcomes(arm, max(support)) == 1
        for opening, rows in own.each_trial():
            people, events = (head_count(own.heads[rows], chosen[rows]) for chosen in (arm.members, had))
            is_risk = timeline.outcome.kind == "binary"
            yield TrialEntry(timeline.times[opening.index], regime.name, people, events if is_risk else None)


class Drift(NamedTuple):
    measure: str
    regime: str
    reference: str | None
    term: str  # a stretch of trials, or the trend over all
    time: float | None
    people: int
    estimate: float | None
    se: float | None
    lower: float | None
    upper: float | None
    p_value: float | None
    fewest: int


def drift(evidence: Evidence) -> Iterator[Drift]:
    """From each person-trial's doubly robust term: their mean in stretches of trials, and their slope on `trial`."""
    if not (evidence.timeline.openings and evidence.analysis.request.contrasts) or evidence.sample.population:
        return
    analysis, timeline, family = evidence.analysis, evidence.timeline, family_of(evidence.timeline.outcome)
    followers = {own.regime: own for own in _followers(evidence)}
    trials, last = next(iter(followers.values())).trials, max(max(own) for own in analysis.support.values())
    times = np.array([timeline.times[opening.index] for opening in trials.openings])
    number, y = np.repeat(np.arange(len(times)), np.diff(trials.bounds)), trials.outcomes(timeline.outcome, last)
    kept = {regime: next(own.weights([last]))[2] > 0 for regime, own in followers.items()}
    mass, stretches = trials.weighted(np.ones(len(trials))), np.array_split(np.arange(len(times)), _STRETCHES)
    for regime, reference in dict.fromkeys(asked[:2] for asked in analysis.request.contrasts):
        sides = [side for side in (regime, reference) if side]
        if np.ptp(number) == 0 or not all(analysis.support[side][last].has_interval for side in sides):
            continue
        terms = analysis.trial_terms[regime] - (analysis.trial_terms[reference] if reference else 0)
        terms = family.width * terms + family.low * (reference is None)
        x = {
            "trials " + "..".join(dict.fromkeys(map(literal, times[some[[0, -1]]].tolist()))): np.isin(number, some)
            * 1.0
            for some in stretches
            if len(some)
        } | {TREND: number - np.average(number, weights=mass)}
        for term, along in ((term, along) for term, along in x.items() if along.any()):
            inside, centred = (along > 0) | (term == TREND), terms - np.average(terms, weights=mass) * (term == TREND)
            seen = [inside & kept[side] for side in sides]
            seen += [rows & (y == value) for rows in seen for value in (0, 1) if family.is_risk]
            fewest = min(_people(evidence, trials, rows) for rows in seen)
            value = float(mass @ (along * centred) / (size := mass @ along**2))
            curve = evidence.sample.weighted(trials.by_person(along * (centred - value * along)))
            variance = variances(curve[None] * evidence.sample.people / size, evidence.sample).item()
            label = Row(
                "", "difference" if reference else "mean", regime.name, reference.name if reference else None, term
            )
            df = min(evidence.sample.max_df, 2 * fewest) if fewest else np.nan
            row = with_interval(label, value, variance, evidence.program.settings.level, df=df)
            p = p_value(value, sqrt(variance), df) if term == TREND and row.se else None
            numbers = _people(evidence, trials, inside), row.estimate, row.se, row.lower, row.upper, p, max(fewest, 1)
            yield Drift(label.measure, regime.name, label.reference, term, timeline.time_of(last), *numbers)


def at_risk(cohort: Cohort) -> Iterator[AtRisk]:
    """People, in any trial. Someone who leaves counts once, in their last trial."""
    timeline, heads = cohort.program.timeline, cohort.sample.heads(np.arange(cohort.sample.rows))
    exit, indices = cohort.follow_up.exit[cohort.order], np.array([node.index for node in timeline.openings])
    end = np.array([node.index for node in timeline.nodes] + [len(timeline.times) - 1])[exit]
    longest, shortest = (
        end - indices[cohort.entered.argmax(axis=0)],
        end - indices[::-1][cohort.entered[::-1].argmax(axis=0)],
    )
    roles = {
        role: np.isin(exit, [node.position for node in timeline.where(role)])
        for role in ("event", "competing", "censor")
    }
    for elapsed in range(longest.max() + 1):
        events, competing, censored = (
            head_count(heads, leaves & (shortest == elapsed)) if timeline.where(role) else None
            for role, leaves in roles.items()
        )
        yield AtRisk(elapsed + 1, head_count(heads, longest >= elapsed), events, competing, censored)


def weights(evidence: Evidence) -> Iterator[WeightSummary]:
    """The quantiles and the mean are of the person-trials. `followers` and `effective` count people."""
    sample = evidence.sample
    for own in _followers(evidence):
        trials, last = own.trials, max(evidence.analysis.support[own.regime])
        horizons = evidence.timeline.outcome.nodes[: last.index + 1]
        for horizon, stage, weight, is_truncated, _ in own.weights(horizons):
            if not len(rows := np.flatnonzero(weight)):
                continue
            load, heads = trials.weighted(weight), evidence.heads[trials.person[rows]]
            mean, people = load.sum() / trials.total, _people(evidence, trials, rows)
            curve = sample.weighted(trials.by_person(weight - mean * trials.is_member)) * sample.people / trials.total
            yield WeightSummary(
                *(own.regime.name, evidence.timeline.time_of(horizon), _elapsed(own, stage)[1], people),
                *(sample.effective_size(trials.by_person(weight), clustered=False).effective, mean),
                sqrt(variances(curve[None], sample).item()),
                *(_people(evidence, trials, is_truncated) / people, load @ is_truncated / load.sum()),
                *quantiles(weight[rows], [0, 0.25, 0.5, 0.75, 0.99, 1], heads),
            )


def final_weights(evidence: Evidence) -> Iterator[Health]:
    """From what the run has already found."""
    for regime, by_horizon in evidence.analysis.support.items() if evidence.has_weights else ():
        horizon, own = max(by_horizon.items())
        if own.followers:
            keys = regime.name, evidence.timeline.time_of(horizon), evidence.timeline.first_decision.name
            yield Health(*keys, own.followers, own.people.effective, *own.mean_weight, *own[2:4])


def following(evidence: Evidence) -> Iterator[Following]:
    """People, each once however many of their trials still follow the regime."""
    for own in _followers(evidence):
        support = evidence.analysis.support[own.regime]
        for horizon, stage, *_ in own.weights(list(support)):
            people = _people(evidence, own.trials, stage.followers)
            yield Following(own.regime.name, evidence.timeline.time_of(horizon), people, support[horizon].events)


def positivity(evidence: Evidence) -> Iterator[PositivityCount]:
    """People, by their least chance in any trial."""
    for own in _followers(evidence):
        for stage in own.forwards():
            least: dict[str, Floats] = {}
            each = zip(stage.moves, own.trials.by_trial(stage.arriving), own.trials.populations, strict=True)
            for (step, regime), people, population in each:
                for node in (node for node in step.nodes if node in regime.rules):
                    if len(people := people[people < evidence.sample.followed[node.position]]):
                        wanted = Rule(own.context, regime, node, own.probabilities).chances(people)
                        chance = least.setdefault(node.name, np.full(evidence.sample.rows, np.nan))
                        needed = needing(population, regime, node, people, own.probabilities)
                        chance[people] = np.fmin(chance[people], chances_of(evidence, node, people, wanted, needed))
            for name, chance in least.items():
                counts = (head_count(evidence.heads, flags) for flags in (np.isfinite(chance), chance < UNLIKELY))
                yield PositivityCount(own.regime.name, _elapsed(own, stage)[0], name, *counts, np.nanmin(chance))  # type: ignore[call-arg]


def _covariates(cohort: Cohort, known: list[tuple[int, Integers]]) -> Iterator[tuple[str, str | None, Floats]]:
    """Each covariate's latest value before a position in each trial, for those people. A category gives each level."""
    program = cohort.program
    for variable in program.shown:
        nodes = [variable.latest_before(position) for position, _ in known]
        if variable.role not in COVARIATES or variable.implied or variable.name == cohort.ids.name or not any(nodes):
            continue
        values = [program.resolver.value_at(node) if node else program.values.missing for node in nodes]
        x = np.concatenate([cohort.array(value)[0][people] for value, (_, people) in zip(values, known, strict=True)])
        levels, is_text = np.unique((x := x.astype(float))[np.isfinite(x)]), any(map(cohort.is_text, values))
        if not (is_text or variable.kind == "category"):
            yield variable.name, "1" if set(levels[:3]) <= {0, 1} else None, x
        elif len(levels) <= MOST_LEVELS:
            named = sorted((cohort.level(values[-1], level), level) for level in levels.tolist())
            yield from ((variable.name, name, np.where(np.isnan(x), x, x == level)) for name, level in named)


def balance(evidence: Evidence) -> Iterator[Balance]:
    """At each stage, the followers against all who arrive there."""
    for own in _followers(evidence):
        trials, weight = own.trials, own.trials.is_member.astype(float)
        for stage in own.forwards():
            if not len(stage.followers):
                break
            rows, before = stage.arriving, weight[stage.arriving]
            weight[rows], weight[stage.followers] = 0, stage.ip_weight
            crude = (weight[rows] > 0) * (before if stage.number else 1.0)
            sides = [trials.weighted(w, rows) for w in (before, crude, weight[rows])]
            known = list(zip((move.step.start for move in stage.moves), trials.by_trial(rows), strict=True))
            keys, people = (own.regime.name, None, *_elapsed(own, stage)), _people(evidence, trials, stage.followers)
            for name, level, x in _covariates(evidence.cohort, known):
                target, plain, weighted = (np.where(np.isfinite(x), side, 0) for side in sides)
                if not weighted.any() or not np.ptp(x[target > 0]):
                    continue
                x = np.nan_to_num(x - np.average(np.nan_to_num(x), weights=target))
                x /= sqrt(np.average(x**2, weights=target))
                was, now = np.average(x, weights=plain), np.average(x, weights=weighted)
                terms = weighted * (x - now) / weighted.sum() - target * x / target.sum()
                curve = trials.by_person(terms, rows) * evidence.sample.people / np.maximum(evidence.heads, 1)
                se = sqrt(variances(curve[None], evidence.sample).item())
                unusual = (weighted > 0) & (x != np.median(x))
                fewest = min(
                    _people(evidence, trials, rows[own]) or people for own in (unusual, (weighted > 0) & ~unusual)
                )
                label, p = name + f"={level}" * (level not in (None, "1")), p_value(now, se, evidence.sample.max_df)
                yield Balance(*keys, label, people, was, now, now, se, p, np.nan, fewest)


def at_opening(entries: Entries) -> Iterator[tuple[str, str | None, Floats]]:
    return _covariates(entries.cohort, [(node.position, entries.person[rows]) for node, rows in entries.each_trial()])

"""The arms of the trial that is emulated: who enters each, and how and when they leave it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ltdsl.assess.description import cause_of
from ltdsl.assess.evidence import Evidence
from ltdsl.assess.groups import head_count, quantiles
from ltdsl.cohort.cohort import Cohort
from ltdsl.compiler.program import Move, Regime
from ltdsl.compiler.timeline import EXITS, OUTCOMES, Node, Timeline
from ltdsl.engine.nuisance.denominators import of_observed
from ltdsl.engine.nuisance.draws import LEAST_FITTED, Rule
from ltdsl.engine.nuisance.population import chance_of_membership
from ltdsl.engine.nuisance.weights import cap_of
from ltdsl.results.record import IN_A_YEAR
from ltdsl.util.arrays import Flags, Floats, Integers

MOST_ARMS = 4


class Entries(NamedTuple):
    """Each person once or, in nested trials, each person-trial that is analysed. The arrays are (entries,)."""

    cohort: Cohort
    openings: Sequence[Node]  # each trial's first decision
    trial: Integers
    person: Integers
    heads: Floats

    @staticmethod
    def of(cohort: Cohort) -> "Entries":
        timeline, sample = cohort.program.timeline, cohort.sample
        openings = cohort.program.analysed_openings if timeline.openings else [timeline.first_decision]
        trial, person = np.nonzero(cohort.entered[: len(openings)] if timeline.openings else np.ones((1, sample.rows)))
        heads = np.ones(len(person)) if sample.frequency is None else sample.frequency[person]
        return Entries(cohort, openings, trial, person, heads)

    @property
    def start(self) -> Integers:
        """The index of the time from which each is followed."""
        is_nested = bool(self.cohort.program.timeline.openings)
        return np.array([opening.index * is_nested for opening in self.openings])[self.trial]

    def each_trial(self) -> Iterator[tuple[Node, Integers]]:
        """With its entries."""
        return ((opening, np.flatnonzero(self.trial == number)) for number, opening in enumerate(self.openings))

    def people(self, chosen: Flags) -> int:
        """How many people these entries are of."""
        return self.cohort.sample.head_count(np.flatnonzero(np.bincount(self.person[chosen])))

    def fewest(self, *groups: Flags) -> int | None:
        return min(filter(None, map(self.people, groups)), default=None)

    def horizons(self, horizon: Node) -> list[Node]:
        """Where it falls in each trial."""
        timeline = self.cohort.program.timeline
        return [timeline.outcomes_of(node)[horizon.index] if timeline.openings else horizon for node in self.openings]

    def closing(self, horizon: Node) -> Integers:
        """For each, the position of a horizon, or of the last of the exits that follow it within its time."""
        nodes, ends = self.cohort.program.timeline.nodes, []
        for end in self.horizons(horizon):
            later = (n.position for n in nodes[end.position + 1 :] if n.role not in EXITS or n.index != end.index)
            ends.append(next(later, len(nodes)) - 1)
        return np.array(ends)[self.trial]

    def outcomes(self, arm: "Arm", horizon: Node) -> Floats:
        """Its members', at a horizon. An event's is whether they had it in the arm; any other is NaN once they left."""
        cohort, outcome = self.cohort, horizon.variable
        if outcome.role == "event":
            had = np.isin(arm.exit, [node.position for node in outcome.nodes]) & (arm.exit <= self.closing(horizon))
            return np.where(arm.members, had, np.nan)
        y = np.full(len(self.person), np.nan)
        for end, (_, rows) in zip(self.horizons(horizon), self.each_trial(), strict=True):
            rows = rows[arm.members[rows] & (arm.exit[rows] > end.position)]
            y[rows] = cohort.array(cohort.program.values.cell(end))[0][self.person[rows]]
        return y


class Arm(NamedTuple):
    """The arrays are (entries,)."""

    name: str
    members: Flags
    weight: Floats  # 1 / the probability of their first decision, truncated; NaN where none was fitted
    exit: Integers  # the position of the node at which they leave


def _arm(name: str, evidence: Evidence, entries: Entries) -> Arm:
    """As yet without members."""
    exit = evidence.cohort.follow_up.exit[evidence.cohort.order[entries.person]].astype(int)
    return Arm(name, np.zeros(len(exit), bool), np.zeros(len(exit)), exit)


def _enter(evidence: Evidence, entries: Entries, arm: Arm, rows: Integers, decisions: Sequence[Node]) -> None:
    context, fitted = evidence.analysis.context, evidence.analysis.probabilities
    arm.members[rows], arm.weight[rows] = True, 1
    for node in decisions:
        if node not in fitted or node.variable.kind == "continuous":
            arm.weight[rows] = np.nan
        elif len(rows):
            arm.weight[rows] /= np.maximum(of_observed(context, node, fitted, entries.person[rows]), LEAST_FITTED)


def _truncated(evidence: Evidence, entries: Entries, arm: Arm) -> Arm:
    cap = cap_of(evidence.analysis.context, arm.weight[arm.members], entries.person[arm.members])
    return arm._replace(weight=np.minimum(arm.weight, cap))


def of_regime(evidence: Evidence, entries: Entries, regime: Regime) -> Arm:
    """Those whose first decisions it could have given, until they take one that it could not."""
    program, context, fitted = evidence.program, evidence.analysis.context, evidence.analysis.probabilities
    arm, ends = _arm(regime.name, evidence, entries), entries.closing(max(evidence.analysis.support[regime]))
    course = program.courses.get(regime)
    stages = course.stages if course else [[Move(step, regime)] for step in program.steps[regime]]
    for (opening, rows), own in zip(entries.each_trial(), zip(*stages, strict=True), strict=False):
        kept = rows = rows[evidence.heads[entries.person[rows]] > 0]
        for node, ruling in ((node, ruling) for step, ruling in own for node in step.nodes if node in ruling.rules):
            if len(kept := kept[(arm.exit[kept] > node.position) & (ends[kept] > node.position)]):
                rule, people = Rule(context, ruling, node, fitted), entries.person[kept]
                if ruling.is_fixed(node):
                    arm.exit[kept[context.observed(node)[people] != rule.draws(people)[0].decision]] = node.position
                elif node.variable.kind != "continuous":
                    arm.exit[kept[rule.ratio(people) == 0]] = node.position
        step, ruling = next(move for move in own if opening in move.step.nodes)
        first = [node for node in step.nodes if node.role == "decide" and node.index == opening.index]
        _enter(
            evidence, entries, arm, rows[arm.exit[rows] > first[-1].position], [n for n in first if n in ruling.rules]
        )
    if population := evidence.sample.population:
        each = zip(population.by_trial or [population], stages[0], entries.each_trial(), strict=False)
        chance = np.concatenate(
            [chance_of_membership(own, move.regime, fitted)[entries.person[rows]] for own, move, (_, rows) in each]
        )
        arm = arm._replace(members=arm.members & (chance > 0), weight=arm.weight * chance)
    return _truncated(evidence, entries, arm)


def _by_first_decision(evidence: Evidence, entries: Entries) -> Iterator[Arm]:
    cohort, first, arms = evidence.cohort, evidence.timeline.first_decision, dict[str, Arm]()
    name = first.name if evidence.timeline.openings else evidence.timeline.label(first)
    for opening, rows in entries.each_trial():
        rows = rows[entries.person[rows] < cohort.followed[opening.position]]
        taken = evidence.analysis.context.observed(opening)[entries.person[rows]]
        for level in np.unique(taken)[: MOST_ARMS + 1].tolist():
            label = f"{name} = {cohort.level(evidence.program.values.cell(opening), level)}"
            arms[label] = arms.get(label) or _arm(label, evidence, entries)
            _enter(evidence, entries, arms[label], rows[taken == level], [opening])
    for _, arm in sorted(arms.items(), reverse=True):
        arm.weight[:] *= np.nan if evidence.sample.population else 1  # which these weights would not stand for
        yield _truncated(evidence, entries, arm)


class Arms:
    """Of everyone. Where only subgroups are analysed, theirs are put together."""

    def __init__(self, cohort: Cohort, evidence: Sequence[Evidence]) -> None:
        self.entries, self._program, self._timeline = Entries.of(cohort), cohort.program, cohort.program.timeline
        request = min(evidence, key=lambda own: own.part.subgroup is not None).part.analysis.request
        parts = [
            (own, Entries.of(own.cohort))
            for own in evidence
            if own.part.analysis.request.contrasts is request.contrasts
        ]
        regimes = sorted(parts[0][0].analysis.support, key=list(cohort.program.regimes.values()).index)
        of_regimes = self._together((part[1], of_regime(*part, regime)) for regime in regimes for part in parts)
        are_apart = 2 <= len(regimes) <= MOST_ARMS and np.sum([arm.members for arm in of_regimes], axis=0).max() < 2
        references = {asked.reference.name for asked in request.contrasts if asked.reference}
        self.compared = sorted(of_regimes, key=lambda arm: arm.name in references)
        """Arms that share nobody. The last is the reference."""
        if not are_apart:
            levels = self._together((part[1], arm) for part in parts for arm in _by_first_decision(*part))
            self.compared = levels if len(levels) <= MOST_ARMS else []
        # Whoever stays to the last horizon leaves one past the last node.
        horizons = {regime.name: max(own) for regime, own in parts[0][0].analysis.support.items()}
        self._followed = [
            (
                arm._replace(exit=np.where(arm.exit > self.entries.closing(end), len(self._timeline.nodes), arm.exit)),
                end,
            )
            for arm in of_regimes or self.compared
            for end in [horizons.get(arm.name, self._timeline.outcome.nodes[-1])]
        ]

    def _together(self, pieces: Iterable[tuple[Entries, Arm]]) -> list[Arm]:
        """Cross-fitting may have written a row out for each of its people, so their weights are averaged."""
        cohort, size, arms = self.entries.cohort, len(self.entries.person), dict[str, Arm]()
        place = np.zeros(len(cohort.follow_up.eligible), int)
        place[cohort.order] = np.arange(rows := cohort.sample.rows)
        keys = self.entries.trial * rows + self.entries.person
        for own, (name, members, weight, exit) in pieces:
            arm = arms.setdefault(name, Arm(name, np.zeros(size, bool), np.zeros(size), np.zeros(size, int)))
            where = keys.searchsorted(own.trial * rows + place[own.cohort.order[own.person]])
            arm.members[where], arm.exit[where] = members, exit
            arm.weight[:] += np.bincount(where, weight, size) / np.maximum(np.bincount(where, minlength=size), 1)
        return list(arms.values())

    def flow(self) -> Iterator["ArmFlow"]:
        def row(name: str | None, end: tuple[str, str | None], chosen: Flags) -> ArmFlow:
            return ArmFlow(name, *end, head_count(self.entries.heads, chosen), self.entries.fewest(chosen))

        nodes = self._timeline.nodes
        ends: dict[tuple[str, str | None], list[int]] = {
            ("departed", None): [n.position for n in nodes if n.role == "decide"]
        }
        for node in self._timeline.where(*EXITS):
            ends.setdefault((node.role, cause_of(self._program, node.name)), []).append(node.position)
        for arm, _ in self._followed:
            yield row(arm.name, ("entered", None), arm.members)
            for end, positions in (ends | {("completed", None): [len(nodes)]}).items():
                yield row(arm.name, end, arm.members & np.isin(arm.exit, positions))
        if self._followed:
            yield row(None, ("in no arm", None), ~np.any([arm.members for arm, _ in self._followed], axis=0))

    def summaries(self) -> Iterator["ArmSummary"]:
        timeline, outcome, heads = self._timeline, self._timeline.outcome, self.entries.heads
        for arm, horizon in self._followed:
            y, members, period = self.entries.outcomes(arm, horizon), arm.members, timeline.period
            seen, mean, time, rate, median = np.isfinite(y), None, None, None, None
            events = head_count(heads, y == 1) if outcome.kind == "binary" else None
            if heads @ seen and outcome.role != "event":
                mean = float(np.average(y[seen], weights=heads[seen]))
            if outcome.repeated and heads @ members:
                periods = np.nan_to_num(_periods(timeline)[arm.exit] - self.entries.start, nan=horizon.index + 1)
                median = quantiles(periods[members], [0.5], heads[members])[0] * (period.amount if period else 1)
                time = float(heads @ (periods * members)) * (period.amount / IN_A_YEAR[period.unit] if period else 1)
                rate = head_count(heads, y == 1) / time if outcome.role == "event" and time else None
            fewest = self.entries.fewest(seen) if events is None else self.entries.fewest(y == 1, y == 0)
            counts = head_count(heads, members), events
            yield ArmSummary(arm.name, timeline.time_of(horizon), *counts, mean, time, rate, median, fewest)


class ArmFlow(NamedTuple):
    arm: str | None
    stage: str  # entered, departed, censor, competing, event, completed, or in no arm
    name: str | None
    people: int  # or person-trials
    fewest: int | None


class ArmSummary(NamedTuple):
    arm: str
    time: float | None  # to which it is followed
    people: int
    events: int | None
    mean: float | None  # of an outcome that is no event, among those who stay
    person_time: float | None  # with a clock in years, and otherwise in periods
    rate: float | None
    median_follow_up: float | None  # in the clock's unit, or in periods
    fewest: int | None


def _periods(timeline: Timeline) -> Floats:
    """For each exit, how many periods were observed. An event falls halfway through its own."""
    periods, closed = [], -1
    for node in timeline.nodes:
        is_event = node.role in ("event", "competing")
        periods.append(node.index + (0.5 if is_event else closed == node.index))
        closed = node.index if node.role in OUTCOMES else closed
    return np.array([*periods, np.nan], float)

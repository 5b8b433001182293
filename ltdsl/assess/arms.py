"""The arms of the trial that is emulated: who enters each, and how and when they leave it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ltdsl.assess.description import cause_of, last_horizon
from ltdsl.assess.evidence import Evidence
from ltdsl.assess.groups import head_count, quantiles
from ltdsl.cohort.cohort import Cohort
from ltdsl.compiler.program import Regime
from ltdsl.compiler.timeline import EXITS, OUTCOMES, Node, Timeline
from ltdsl.engine.nuisance.denominators import of_observed
from ltdsl.engine.nuisance.draws import LEAST_FITTED, Rule
from ltdsl.engine.nuisance.population import chance_of_membership
from ltdsl.engine.nuisance.weights import cap_of
from ltdsl.results.record import IN_A_YEAR
from ltdsl.util.arrays import Flags, Floats, Integers

MOST_ARMS = 4


class Arm(NamedTuple):
    """The arrays are (people,)."""

    name: str
    members: Flags
    weight: Floats  # 1 / the probability of their first decision, truncated; NaN where none was fitted
    exit: Integers  # the position of the node at which they leave


def _weight(evidence: Evidence, nodes: Sequence[Node], target: Floats) -> Floats:
    """`target` is 0 outside the arm, and within it the chance of being of the target population."""
    context, fitted, people = evidence.analysis.context, evidence.analysis.probabilities, np.flatnonzero(target)
    weight = target.astype(float)
    for node in nodes:
        if node not in fitted or node.variable.kind == "continuous":
            return np.full(len(weight), np.nan)
        weight[people] /= np.maximum(of_observed(context, node, fitted, people), LEAST_FITTED)
    return np.asarray(np.minimum(weight, cap_of(context, weight[people], people)))


def _exits(cohort: Cohort) -> Integers:
    return cohort.follow_up.exit[cohort.order].astype(int)


def of_regime(evidence: Evidence, regime: Regime) -> Arm:
    """Those whose first decisions it could have given, until they take one that it could not."""
    analysis, timeline, exit = evidence.analysis, evidence.timeline, _exits(evidence.cohort)
    people, first, end = np.flatnonzero(evidence.heads), timeline.first_decision, max(analysis.support[regime])
    for node in sorted(node for node in regime.rules if node < end):
        if not len(people := people[people < evidence.sample.followed[node.position]]):
            break
        rule = Rule(analysis.context, regime, node, analysis.probabilities)
        if regime.is_fixed(node):
            keeps = analysis.context.observed(node)[people] == rule.draws(people)[0].decision
        else:
            keeps = np.ones(len(people), bool) if node.variable.kind == "continuous" else rule.ratio(people) > 0
        exit[people[~keeps]], people = node.position, people[keeps]
    step = next(step for step in evidence.program.steps[regime] if first in step.nodes)
    opening = [node for node in step.nodes if node.role == "decide" and node.index == first.index]
    target = np.sign(evidence.heads * (exit > opening[-1].position))
    if evidence.sample.population:
        chance = chance_of_membership(evidence.sample.population, regime, analysis.probabilities)
        target[: len(chance)] *= chance
    return Arm(regime.name, target > 0, _weight(evidence, [n for n in opening if n in regime.rules], target), exit)


def _by_first_decision(evidence: Evidence) -> Iterator[Arm]:
    cohort, node = evidence.cohort, evidence.timeline.first_decision
    taken, value = evidence.analysis.context.observed(node), evidence.program.values.cell(node)
    levels = np.unique(taken[: cohort.followed[node.position]])
    for label, level in sorted((cohort.level(value, level), level) for level in levels[: MOST_ARMS + 1].tolist()):
        members = np.zeros(evidence.sample.rows, bool)
        members[: cohort.followed[node.position]] = taken[: cohort.followed[node.position]] == level
        weight = _weight(evidence, [node], 1.0 * members) * (np.nan if evidence.sample.population else 1)
        yield Arm(f"{evidence.timeline.label(node)} = {label}", members, weight, _exits(cohort))


class Arms:
    """Of everyone. Where only subgroups are analysed, theirs are put together."""

    def __init__(self, cohort: Cohort, evidence: Sequence[Evidence]) -> None:
        self._cohort, self._timeline = cohort, cohort.program.timeline
        self._heads = np.ones(cohort.sample.rows) if cohort.sample.frequency is None else cohort.sample.frequency
        request = min(evidence, key=lambda own: own.part.subgroup is not None).part.analysis.request
        parts = [own for own in evidence if own.part.analysis.request.contrasts is request.contrasts]
        regimes = sorted(parts[0].analysis.weights, key=list(cohort.program.regimes.values()).index)
        of_regimes = self._together([(own, of_regime(own, regime)) for regime in regimes for own in parts])
        by_decision = self._together([(own, arm) for own in parts for arm in _by_first_decision(own)])
        by_decision = by_decision[::-1] if len(by_decision) <= MOST_ARMS else []
        self.followed = of_regimes or by_decision
        """The regimes, or without any the levels of the first decision."""
        are_apart = 2 <= len(of_regimes) <= MOST_ARMS and np.sum([arm.members for arm in of_regimes], axis=0).max() < 2
        references = {asked.reference.name for asked in request.contrasts if asked.reference}
        self.compared = sorted(of_regimes, key=lambda arm: arm.name in references) if are_apart else by_decision
        """Arms that share nobody. The last is the reference."""

    def _together(self, pieces: list[tuple[Evidence, Arm]]) -> list[Arm]:
        """Cross-fitting may have written a row out for each of its people, so their weights are averaged."""
        cohort, arms = self._cohort, dict[str, Arm]()
        place = np.zeros(len(cohort.follow_up.eligible), int)
        place[cohort.order] = np.arange(rows := cohort.sample.rows)
        for evidence, (name, members, weight, exit) in pieces:
            arm = arms.setdefault(name, Arm(name, np.zeros(rows, bool), np.zeros(rows), np.zeros(rows, int)))
            where = place[evidence.cohort.order]
            arm.members[where], arm.exit[where] = members, exit
            arm.weight[:] += np.bincount(where, weight, rows) / np.maximum(np.bincount(where, minlength=rows), 1)
        return list(arms.values())

    def _leaving(self, arm: Arm) -> tuple[Floats, Integers]:
        """The members' numbers, and their exits. Whoever stays to the last horizon leaves one past the last node."""
        exit, end = arm.exit[arm.members], closing(self._timeline, last_horizon(self._cohort.program))
        return self._heads[arm.members], np.where(exit > end, len(self._timeline.nodes), exit)

    def flow(self) -> Iterator["ArmFlow"]:
        program, nodes = self._cohort.program, self._timeline.nodes
        for arm in self.followed:
            heads, exit = self._leaving(arm)
            leaving, ends = np.bincount(exit, heads, len(nodes) + 1), dict[tuple[str, str | None], float]()
            for node in (node for node in nodes if node.role in EXITS or node > self._timeline.first_decision):
                if node.role in EXITS or (node.role == "decide" and arm.name in program.regimes):
                    end = ("departed", None) if node.role == "decide" else (node.role, cause_of(program, node.name))
                    ends[end] = ends.get(end, 0) + leaving[node.position]
            yield ArmFlow(arm.name, "entered", None, round(heads.sum()))
            for (stage, name), people in sorted(ends.items(), key=lambda end: end[0][0] != "departed"):
                yield ArmFlow(arm.name, stage, name, round(people))
            yield ArmFlow(arm.name, "completed", None, round(leaving[-1]))
        if self.followed:
            yield ArmFlow(
                None, "in no arm", None, head_count(self._heads, ~np.any([a.members for a in self.followed], 0))
            )

    def summaries(self) -> Iterator["ArmSummary"]:
        timeline, outcome = self._timeline, self._timeline.outcome
        horizon, is_event = last_horizon(self._cohort.program), outcome.role == "event"
        for arm in self.followed:
            heads, exit = self._leaving(arm)
            people, events, mean, time, rate, median = round(heads.sum()), None, None, None, None, None
            stays = exit == len(timeline.nodes)
            if is_event:
                events = head_count(heads, np.isin(exit, [node.position for node in outcome.nodes]))
            elif seen := head_count(heads, stays):
                y = self._cohort.array(self._cohort.program.values.cell(horizon))[0][np.flatnonzero(arm.members)[stays]]
                mean = float(heads[stays] @ y / seen)
                events = round(mean * seen) if outcome.kind == "binary" else None
            if outcome.repeated and people:
                periods, period = _periods(timeline, horizon)[exit], timeline.period
                median = quantiles(periods, [0.5], heads)[0] * (period.amount if period else 1)
                time = float(heads @ periods) * (period.amount / IN_A_YEAR[period.unit] if period else 1)
                rate = events / time if is_event and events is not None and time else None
            whole = people if is_event else head_count(heads, stays)
            sizes = [size for size in (whole, events, whole - (events or 0)) if size]
            yield ArmSummary(arm.name, people, events, mean, time, rate, median, min(sizes, default=None))


class ArmFlow(NamedTuple):
    arm: str | None
    stage: str  # entered, departed, censor, competing, event, completed, or in no arm
    name: str | None
    people: int


class ArmSummary(NamedTuple):
    arm: str
    people: int
    events: int | None
    mean: float | None  # of an outcome that is no event, among those who stay
    person_time: float | None  # with a clock in years, and otherwise in periods
    rate: float | None
    median_follow_up: float | None  # in the clock's unit, or in periods
    fewest: int | None


def closing(timeline: Timeline, horizon: Node) -> int:
    """The position of a horizon, or of the last of the exits that follow it within its time."""
    later = timeline.nodes[horizon.position + 1 :]
    return next((n.position for n in later if n.role not in EXITS or n.index != horizon.index), len(timeline.nodes)) - 1


def _periods(timeline: Timeline, horizon: Node) -> Floats:
    """For each exit, how many periods were observed. An event falls halfway through its own."""
    periods, closed = [], -1
    for node in timeline.nodes:
        is_event = node.role in ("event", "competing")
        periods.append(node.index + (0.5 if is_event else closed == node.index))
        closed = node.index if node.role in OUTCOMES else closed
    return np.array([*periods, horizon.index + 1], float)

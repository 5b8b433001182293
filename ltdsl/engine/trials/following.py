"""The person-trials, and a regime followed through them. No array is longer than the person-trials are many."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from math import sqrt
from typing import NamedTuple

import numpy as np

from ltdsl.compiler.program import Move, Regime
from ltdsl.compiler.timeline import Node, Variable
from ltdsl.engine.context import Context
from ltdsl.engine.family import family_of
from ltdsl.engine.findings import Log
from ltdsl.engine.inference.variance import variances
from ltdsl.engine.interface import Block
from ltdsl.engine.nuisance.batches import Support
from ltdsl.engine.nuisance.denominators import Probabilities
from ltdsl.engine.nuisance.positivity import PositivityCheck
from ltdsl.engine.nuisance.weights import cap_of, step_ratio
from ltdsl.util.arrays import Flags, Floats, Integers, Numbers, indices


class PersonTrials:
    """Trial by trial, and within each in the cohort's order, so that a trial's risk sets are prefixes too."""

    def __init__(self, context: Context, openings: Sequence[Node]) -> None:
        self.context, self.openings, sample = context, openings, context.sample
        entered = context.cohort.entered[: len(openings)] & (sample.mass > 0)
        self.person = np.concatenate([np.flatnonzero(row) for row in entered])
        self.populations = sample.population.by_trial if sample.population else (None,) * len(openings)
        members = entered & [own.members for own in self.populations if own] if sample.population else entered
        self.is_member: Flags = members[entered]  # of the target population
        self.counts = members.sum(axis=0)  # (people,)
        self.bounds = np.r_[0, np.cumsum(entered.sum(axis=1))]
        self.mass = None if sample.fit_weights is None else sample.fit_weights[self.person]
        self._outcomes: dict[Variable, Numbers] = {}

    def __len__(self) -> int:
        return len(self.person)

    @cached_property
    def total(self) -> float:
        """Of the target population."""
        return float(self.is_member.sum() if self.mass is None else self.mass @ self.is_member)

    def weighted(self, values: Floats, rows: Integers | slice = slice(None)) -> Floats:
        return values if self.mass is None else values * self.mass[rows]

    def by_trial(self, rows: Integers) -> list[Integers]:
        """The people of these person-trials."""
        people = self.person.take(rows)
        return [people[start:end] for start, end in pairwise(rows.searchsorted(np.asarray(self.bounds)))]

    def by_person(self, values: Numbers, rows: Integers | slice = slice(None)) -> Floats:
        return np.asarray(np.bincount(self.person[rows], values, self.context.sample.rows), float)

    def people(self, rows: Integers) -> Integers:
        """Each once."""
        return np.flatnonzero(np.bincount(self.person.take(rows)) > 0)

    def followed(self, positions: Sequence[int]) -> Flags:
        """Just before a position in each trial."""
        flags = np.zeros(len(self), bool)
        for position, (first, stop) in zip(positions, pairwise(self.bounds), strict=True):
            flags[first : first + self.person[first:stop].searchsorted(self.context.sample.followed[position])] = True
        return flags

    def outcomes(self, outcome: Variable, horizon: Node) -> Numbers:
        timeline = self.context.program.timeline
        if outcome not in self._outcomes:
            self._outcomes[outcome] = self.context.outcomes(outcome, timeline.outcome.nodes)
        times = (timeline.outcomes_of(opening)[horizon.index].index for opening in self.openings)
        each = zip(times, np.split(self.person, self.bounds[1:-1]), strict=True)
        return np.concatenate([self._outcomes[outcome][time].take(people) for time, people in each])


class TrialStage(NamedTuple):
    """One step of every trial. Its rows are person-trials, rising."""

    number: int
    moves: Sequence[Move]  # by trial
    arriving: Integers  # who followed the regime until here, and are still at risk
    followers: Integers  # who also follow it through this step
    ip_weight: Floats  # the followers' W, after truncation
    is_truncated: Flags
    normaliser: float  # what makes the weights of this step, and of each before it, add up to those that arrive


class TrialFollowers:
    """Each person-trial keeps only its latest weight. An earlier one is found again by dividing by the later ratios."""

    def __init__(self, trials: PersonTrials, regime: Regime, fitted: Probabilities) -> None:
        self.trials, self.regime, self.probabilities = trials, regime, fitted
        self.context, self.course = trials.context, trials.context.program.courses[regime]
        self._settled_from = max(self.course.settled, self.context.sample.population is not None)  # π is a trial's own
        if len(self.course.openings) == 1:  # nothing is shared, and its rules need no value for those outside it
            self._settled_from = len(self.course.stages)
        self._settled: dict[int, Floats] = {}  # by a step's start: the ratio of everyone at risk
        self._passed = np.zeros(len(trials), np.int16)  # stages
        self._log_weight = np.zeros(len(trials))
        self._normalisers: list[float] = []
        self._caps: list[float] = []
        self.findings: Log = []

    def last_stage(self, horizon: Node) -> int:
        position = self.context.program.timeline.outcomes_of(self.course.openings[0])[horizon.index].position
        return sum(moves[0].step.start < position for moves in self.course.stages) - 1

    def at_risk(self, number: int) -> Flags:
        return self.trials.followed([move.step.start for move in self.course.stages[number]])

    def blocks(self, stage: TrialStage, rows: Integers) -> tuple[list[Move], list[Block]]:
        each = [(move, own) for move, own in zip(stage.moves, self.trials.by_trial(rows), strict=True) if len(own)]
        return [move for move, _ in each], [Block(move.step.regression, people) for move, people in each]

    def ratio(self, number: int, rows: Integers, check: PositivityCheck | None = None) -> Floats:
        """For one step: 1 / (the probability of the regime's decisions and of staying), or 0 for whoever leaves."""
        context, found = self.context, []
        each = zip(self.course.stages[number], self.trials.by_trial(rows), self.trials.populations, strict=True)
        for move, people, population in each:
            if number < self._settled_from:
                found.append(
                    step_ratio(context, move, self.probabilities, people, check, None if number else population)
                )
                continue
            if (start := move.step.start) not in self._settled:
                everyone = indices(context.cohort.at_risk(start))
                self._settled[start] = np.zeros(context.sample.followed[start])
                self._settled[start][everyone] = step_ratio(context, move, self.probabilities, everyone)
            found.append(self._settled[start].take(people))
        return np.concatenate(found)

    def forwards(self) -> Iterator[TrialStage]:
        trials, check, normaliser = self.trials, PositivityCheck(self.context, self.regime), 1.0
        self._passed[:], self._log_weight[:], self._normalisers, self._caps = 0, 0, [], []
        weight, arrived = trials.is_member.astype(float), dict[int, tuple[Move, Flags]]()
        for number, moves in enumerate(self.course.stages):
            arriving = np.flatnonzero((self._passed == number) & self.at_risk(number))
            ratio = self.ratio(number, arriving, check)
            for move, people in zip(moves, trials.by_trial(arriving), strict=True):
                if number >= self._settled_from and any(move.rules):
                    arrived.setdefault(move.step.start, (move, np.zeros(self.context.sample.rows, bool)))[1][people] = 1
            keeping = np.flatnonzero(ratio > 0)
            followers, before = arriving.take(keeping), trials.weighted(weight.take(arriving), arriving).sum()
            self._passed[followers] = number + 1
            self._log_weight[followers] = logs = self._log_weight.take(followers) + np.log(ratio.take(keeping))
            ip_weight = np.exp(logs.clip(-690, 690))
            cap = cap_of(self.context, ip_weight, trials.person[followers])
            weight[followers] = capped = np.minimum(ip_weight, cap)
            normaliser *= before / trials.weighted(capped, followers).sum() if len(followers) else 1
            self._caps.append(cap)
            self._normalisers.append(normaliser)
            yield TrialStage(number, moves, arriving, followers, capped, ip_weight > cap, normaliser)
        for move, flags in arrived.values():
            step_ratio(self.context, move, self.probabilities, np.flatnonzero(flags), check)
        self.findings = list(check.notes())
        self.release()

    def backwards(self) -> Iterator[TrialStage]:
        """After `forwards`."""
        log_weight = self._log_weight.copy()
        for number, moves in reversed(list(enumerate(self.course.stages))):
            arriving = np.flatnonzero((self._passed >= number) & self.at_risk(number))
            followers, cap = np.flatnonzero(self._passed > number), self._caps[number]
            ip_weight = np.exp((logs := log_weight[followers]).clip(-690, 690))
            capped = np.minimum(ip_weight, cap)
            yield TrialStage(number, moves, arriving, followers, capped, ip_weight > cap, self._normalisers[number])
            if number:
                log_weight[followers] = logs - np.log(self.ratio(number, followers))

    def release(self) -> None:
        """The ratios are quick to make again, and as many as the person-periods."""
        self._settled.clear()

    def weights(self, horizons: Sequence[Node]) -> Iterator[tuple[Node, TrialStage, Floats, Flags, bool]]:
        """At each horizon: its last stage; each person-trial's weight there or at its event, and whether that was
        truncated; and whether some stage had people at risk but no follower.
        """
        weight, is_truncated, is_deserted = np.ones(len(self.trials)), np.zeros(len(self.trials), bool), False
        lasts = {self.last_stage(horizon): horizon for horizon in horizons}
        for stage in self.forwards():
            weight[stage.arriving], is_truncated[stage.arriving] = 0, False
            weight[stage.followers], is_truncated[stage.followers] = stage.ip_weight, stage.is_truncated
            is_deserted |= not len(stage.followers) and bool(self.at_risk(stage.number).any())
            if stage.number in lasts:
                yield lasts[stage.number], stage, weight, is_truncated, is_deserted

    def support(self, outcomes: Sequence[Variable], horizons: Sequence[Node]) -> dict[Variable, dict[Node, Support]]:
        """It counts people. Their weights are summed over their trials, in which they are not independent."""
        trials, sample = self.trials, self.context.sample
        found: dict[Variable, dict[Node, Support]] = {outcome: {} for outcome in outcomes}
        for horizon, stage, weight, is_truncated, is_deserted in self.weights(horizons):
            load, rows, capped = trials.by_person(weight), np.flatnonzero(weight > 0), np.flatnonzero(is_truncated)
            followers, size = sample.head_count(np.flatnonzero(load)), sample.effective_size(load, clustered=False)
            units = size if sample.cluster is None else sample.effective_size(load)
            late = sample.effective_size(trials.by_person(stage.ip_weight, stage.followers), clustered=False).effective
            truncated = sample.head_count(trials.people(capped)) / max(followers, 1)
            held = trials.weighted(weight[capped], capped).sum() / trials.weighted(weight).sum() if truncated else 0.0
            has_estimate, fewest = bool(followers) and not is_deserted, min(size.effective, late or np.inf)
            mean = float(sample.mass @ load) / trials.total
            curve = sample.weighted(load - mean * trials.counts) * (sample.people / trials.total)
            for outcome in outcomes:
                y = trials.outcomes(outcome, horizon).take(rows)
                varies = has_estimate and bool(np.ptp(y))
                events = sample.head_count(trials.people(rows[y == 1]))
                has_interval = varies and (units.effective >= 1 + 1e-9 or self.context.settings.variance == "influence")
                found[outcome][horizon] = Support(
                    *(followers, events if family_of(outcome).is_risk else None, truncated, float(held), size, units),
                    *(fewest, has_estimate, varies, has_interval, (mean, sqrt(variances(curve[None], sample).item()))),
                )
        return found

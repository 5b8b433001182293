"""Follow a regime forwards: who keeps to it at each step, and with what weight."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from math import log, sqrt
from typing import NamedTuple

import numpy as np

from ltdsl.compiler.program import Fit, Move, Program, Regime, Step
from ltdsl.compiler.settings import Percentile
from ltdsl.compiler.timeline import Node
from ltdsl.engine.context import Context
from ltdsl.engine.findings import Log
from ltdsl.engine.nuisance.denominators import Probabilities, of_observed
from ltdsl.engine.nuisance.density_ratios import density_ratios
from ltdsl.engine.nuisance.draws import Rule
from ltdsl.engine.nuisance.population import chance_of_membership
from ltdsl.engine.nuisance.positivity import PositivityCheck
from ltdsl.engine.sample import Population
from ltdsl.util.arrays import Flags, Floats, Integers, Rows, quantiles
from ltdsl.util.threads import parallel_map


class Followers(NamedTuple):
    """Those who took decisions that the regime can give, and stayed uncensored, through a step."""

    people: Integers  # rising
    ip_weight: Floats  # 1 / G, or the product of the density ratios, after truncation
    cap: float = np.inf  # where it was truncated
    truncated: Integers = np.zeros(0, int)  # which of `people` were above it
    alone: Followers | None = None  # for `sdr`: through this step alone, whatever went before; not truncated
    excess: Floats = np.zeros(0)  # what each of the `truncated` lost, up to a weight as large as the study

    def untruncated(self) -> Followers:
        ip_weight = self.ip_weight.copy()
        ip_weight[self.truncated] += self.excess
        return Followers(self.people, ip_weight)

    @property
    def rows(self) -> Rows:
        return _as_rows(self.people)


RegimeWeights = dict[Step, Followers]


def _as_rows(people: Integers) -> Rows:
    """Under a shift or a draw everyone may be a follower, and a slice is quicker than their indices."""
    return slice(0, len(people)) if len(people) and people[-1] == len(people) - 1 else people


def largest_weight(context: Context) -> float:
    """`1 / b`, where `b` is the bound on G. A percentile sets no such bound."""
    bound, people = context.settings.truncate, context.sample.people
    if bound is None:
        bound = min(0.01, 5 / (sqrt(people) * log(max(people, 2))))
    return np.inf if isinstance(bound, Percentile) or not bound else 1 / bound


def cap_of(context: Context, weights: Floats, people: Integers) -> float:
    """Where these people's weights are truncated: at `1 / b`, or at their own percentile."""
    bound, frequency = context.settings.truncate, context.sample.frequency
    if not (isinstance(bound, Percentile) and len(people)):
        return largest_weight(context)
    repeats = None if frequency is None else frequency[people]
    return float(quantiles(weights, np.array([bound.percent / 100]), repeats)[0])


def needs_weights(program: Program) -> bool:
    return bool(set(program.settings.methods) - {"gcomp"})


def _steps(program: Program, regime: Regime, horizon: Node) -> list[Step]:
    return [step for step in program.steps[regime] if step.start < horizon.position]


def nodes_to_fit(program: Program, regime: Regime, horizon: Node) -> set[Node]:
    """Those whose probabilities a regime needs. A continuous decision has its density ratio instead."""
    nodes = {n for step in _steps(program, regime, horizon) for n in step.nodes if n.variable.kind != "continuous"}
    if needs_weights(program):
        return {node for node in nodes if node.role == "censor" or node in regime.rules}
    return {node for node in nodes if node in regime.stochastic and regime.stochastic[node].odds}


def follow_all(
    context: Context, regimes: Iterable[Regime], horizon: Node, fitted: Probabilities
) -> tuple[dict[Regime, RegimeWeights], Log]:
    """A node without a fitted probability adds nothing to G, as when only `gcomp` is asked for."""
    population = context.sample.population
    start = population.start if population else 0
    steps = {regime: [s for s in _steps(context.program, regime, horizon) if s.end > start] for regime in regimes}
    until = max((own[-1].end for own in steps.values() if own), default=0)
    densities, findings = density_ratios(context, list(steps), until if needs_weights(context.program) else 0)
    checks = {regime: PositivityCheck(context, regime) for regime in steps}

    def follow(regime: Regime) -> RegimeWeights:
        walk = _Walk(context, regime, fitted, densities.pop(regime), population)
        everyone: Integers = np.flatnonzero(context.sample.mass)
        (people, g), weights = walk.entering(everyone), {}
        for step in steps[regime]:
            people, g = walk.through(step, people, g, checks[regime])
            cap, alone = cap_of(context, ip_weight := _inverse(g), people), None
            if "sdr" in context.settings.methods:
                keeping, own = walk.through(step, everyone, np.ones(len(everyone)))
                alone = Followers(keeping, _inverse(own))
            truncated = np.flatnonzero(ip_weight > cap)
            excess = (ip_weight[truncated].clip(max=context.sample.people) - cap).clip(0)
            ip_weight[truncated] = cap
            weights[step] = Followers(people, ip_weight, cap, truncated, alone, excess)
        return weights

    weights = parallel_map(follow, list(steps), worthwhile=context.sample.rows > 30_000)
    findings += [note for check in checks.values() for note in check.notes()]
    return dict(zip(steps, weights, strict=True)), findings


def step_ratio(
    context: Context,
    move: Move,
    fitted: Probabilities,
    people: Integers,
    positivity: PositivityCheck | None = None,
    population: Population | None = None,
) -> Floats:
    """These people's 1 / G over one step, whatever went before. It is 0 for those who leave the regime there.

    At the first step of a target `population`, it is π / G.
    """
    walk = _Walk(context, move.regime, fitted, {}, population)
    keeping, g = walk.through(move.step, *walk.entering(people), positivity)
    ratio = np.zeros(context.sample.followed[move.step.start])
    ratio[keeping] = _inverse(g)
    return ratio.take(people)


def _inverse(g: Floats) -> Floats:
    return np.asarray(1 / g.clip(1e-300, 1e300))


class _Walk:
    def __init__(
        self,
        context: Context,
        regime: Regime,
        fitted: Probabilities,
        densities: dict[Node, Floats],
        population: Population | None,
    ) -> None:
        self.context, self.regime, self.probabilities, self._densities = context, regime, fitted, densities
        self._population, self._members = population, dict[Node, Flags]()
        # A rule that reads `natural` moves members from one decision to another, so its own ratio holds π.
        rule = regime.stochastic.get(population.decision) if population else None
        if population and population.by_decision is not None and rule and rule.reads_natural:
            self._members[population.decision] = population.by_decision

    def entering(self, people: Integers) -> tuple[Integers, Floats]:
        """Those of the people who can stand for the target population, and their G before any step: 1 / π."""
        if self._population is None:
            return people, np.ones(len(people))
        chance = chance_of_membership(self._population, self.regime, self.probabilities)
        people = people[chance[people] > 0]
        return people, np.ones(len(people)) if self._members else _inverse(chance[people])

    @cached_property
    def _models(self) -> dict[Node, Fit]:
        return self.context.program.denominator_at

    def through(
        self, step: Step, people: Integers, g: Floats, positivity: PositivityCheck | None = None
    ) -> tuple[Integers, Floats]:
        """Those of the people who keep to the regime through a step, and their G at its end.

        A follower's history is one that the regime can give, so its rules read it as observed.
        """
        context, regime, start = self.context, self.regime, self._population.start if self._population else 0
        for node in (node for node in step.nodes if node.position >= start):
            still = np.searchsorted(people, context.sample.followed[node.position + 1])
            people, g = people[:still], g[:still]
            if node in regime.rules and context.sample.followed[node.position]:
                rule = Rule(context, regime, node, self.probabilities)
                if positivity:
                    rule.check()
                    positivity.check(rule, self._models[node], _as_rows(self._concerned(node, people)))
                if regime.is_fixed(node):
                    keeping = np.flatnonzero(context.observed(node)[people] == rule.draws(people)[0].decision)
                    people, g = people[keeping], g[keeping]
                elif node.variable.kind != "continuous" or node in self._densities:
                    rows = _as_rows(people)
                    density = self._densities.get(node)
                    ratio = rule.ratio(rows, self._members.get(node)) if density is None else density[rows]
                    if not ratio.all():
                        keeping = np.flatnonzero(ratio)
                        people, g, ratio = people[keeping], g[keeping], ratio[keeping]
                    with np.errstate(over="ignore"):
                        g = g / ratio
            if node in self.probabilities and regime.is_fixed(node):
                if node.role == "censor":
                    g = g * (1 - self.probabilities[node][_as_rows(people)])
                else:
                    g = g * of_observed(context, node, self.probabilities, people)
        return people, g

    def _concerned(self, node: Node, people: Integers) -> Integers:
        """Those who need a chance of the regime's decision: at the first, only the target population."""
        if (population := self._population) and node is population.decision:
            return people[population.members[people]]
        return people


def at_horizons(
    context: Context, weights: RegimeWeights, horizons: Sequence[Node], marked: bool = False
) -> Iterator[Floats]:
    """For each horizon, everyone's `follower / G` at their last step before the outcome or an event.

    The same array is yielded each time, brought up to date. With `marked`, a truncated weight is infinite.
    """
    sample = context.sample
    latest = np.sign(sample.mass) * sample.members
    waiting = list(weights.items())[::-1]
    for horizon in horizons:
        while waiting and waiting[-1][0].start < horizon.position:
            step, followers = waiting.pop()
            latest[: sample.followed[step.start]] = 0
            latest[followers.people] = followers.ip_weight
            if marked:
                latest[followers.people[followers.truncated]] = np.inf
        yield latest

"""Outcome regressions pooled over time: one for each distance from the horizon, on all the person-periods.

    Q₀ = E[Y | A, H]    on the last step before any horizon
    Qₕ = E[Vₕ₋₁ at the next step | A, H],    where Vₕ is Qₕ under the regime

These serve every horizon, and every nested trial. They are the initial fit: targeting comes later, and refits nothing.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, zip_longest
from math import log
from typing import NamedTuple

import numpy as np

from ltdsl.compiler.interventions import Intervention, branch_interventions
from ltdsl.compiler.program import Move, Regime, Step
from ltdsl.compiler.timeline import INTERVENTIONS, Node, Variable
from ltdsl.engine.context import Context
from ltdsl.engine.family import family_of
from ltdsl.engine.findings import Log, Response
from ltdsl.engine.interface import Block, DesignLike
from ltdsl.engine.nuisance.denominators import Probabilities
from ltdsl.engine.nuisance.draws import Rule
from ltdsl.engine.nuisance.fitting import Regression, Task, findings_of, fit_folds, predict
from ltdsl.engine.nuisance.weights import largest_weight, step_ratio
from ltdsl.learners.glm.regression import LinearModel
from ltdsl.learners.interface import Change, Model, Start, Summary
from ltdsl.learners.links import CERTAIN, Link
from ltdsl.learners.matrix import Matrix
from ltdsl.util.arrays import Floats, Integers, Rows, count, indices

Lines = tuple[Variable, ...]
MovesByTrial = Sequence[Sequence[Move]]  # each trial's moves, in turn


class DrawnRule(NamedTuple):
    """One way for a step's rule to fall, in each of some blocks."""

    probability: Floats | None  # None is 1
    interventions: list[Intervention]


def draws_of(
    context: Context, moves: Sequence[Move], blocks: Sequence[Block], fitted: Probabilities
) -> list[DrawnRule]:
    """The first is the followers' own: the fixed decisions alone. Any others share the probability of a draw."""
    values = context.program.values
    fixed = [Intervention(values).follow(move.regime, *move.step.nodes) for move in moves]
    if not any(move.step.nodes[0] in move.regime.stochastic for move in moves):
        return [DrawnRule(None, fixed)]
    by_block = []
    for (step, regime), block, intervention in zip(moves, blocks, fixed, strict=True):
        if step.nodes[0] in regime.stochastic:
            rule, drawn = branch_interventions(context.program, regime, step, intervention)
            draws = Rule(context, regime, step.nodes[0], fitted).draws(block.rows, rule)
            by_block.append([(draw.probability, own) for draw, own in zip(draws, drawn, strict=True)])
        else:
            by_block.append([(1.0, intervention)])
    ways = [DrawnRule(None, fixed)]
    for branch in zip_longest(*by_block):
        each = [own or (0.0, intervention) for own, intervention in zip(branch, fixed, strict=True)]
        chances = [np.broadcast_to(p, count(block.rows)) for (p, _), block in zip(each, blocks, strict=True)]
        ways.append(DrawnRule(np.concatenate(chances), [intervention for _, intervention in each]))
    return ways


def link_at(outcome: Variable, method: str, distance: int) -> Link:
    """`sdr` fits its pseudo-outcome by least squares."""
    return Link.IDENTITY if method == "sdr" and distance else family_of(outcome).link


class _Stacked(NamedTuple):
    """One response from each of several fits, as one model."""

    models: Sequence[Model]
    response: int
    summary: Summary

    def predict(self, x: Floats | Matrix, responses: slice = slice(None), change: Change | None = None) -> Floats:
        own, models = slice(self.response, self.response + 1), self.models[responses]
        if len(linear := [model.beta[own] for model in models if isinstance(model, LinearModel)]) == len(models):
            return LinearModel(np.vstack(linear), self.summary).predict(x, change=change)
        return np.vstack([model.predict(x, own, change) for model in models])


class _Pool(NamedTuple):
    """The steps that are alike. The design has each step's uncensored rows, and then each one's censored."""

    steps: list[Step]
    blocks: list[Block]
    design: DesignLike
    first: int  # of its rows, among those of all the pools
    ends: Integers  # of each block's rows


class PooledRegressions:
    """For regimes with the same steps. Those that rule alike after a chain's first step share their fits."""

    def __init__(
        self,
        context: Context,
        chains: Mapping[Regime, MovesByTrial],
        outcome: Variable,
        method: str,
        fitted: Probabilities,
        distances: int | None = None,
    ) -> None:
        self._context = replace(context, workers=None)  # the design is built once, and stays here
        self._outcome, self._method, self._probabilities = outcome, method, fitted
        every = next(iter(chains.values()))
        self._next = {move.step: following.step for chain in every for move, following in pairwise(chain)}
        self._pools = dict(self._pooled(sorted({move.step for chain in every for move in chain}, key=_start)))
        self._models: dict[tuple[Lines, int], list[Model]] = {}  # by the distance, and then the fold
        self._responses: dict[Regime, int] = {}
        self.findings: Log = []
        tails: dict[object, tuple[Regime, dict[Step, Move]]] = {}
        for regime, own in chains.items():
            moves = {move.step: move for chain in own for move in chain[1:]}
            tails.setdefault(key := tuple(move.rules for move in moves.values()), (regime, moves))
            self._responses[regime] = list(tails).index(key)
            first = own[0][0]
            if {*key} == {first.rules} and all(rule.is_constant for rule in first.rules if rule):
                moves.setdefault(first.step, first)  # nothing reads it, but a static regime then changes no row apart
        self._fit(dict(tails.values()), distances or max(map(len, every)))

    def at(self, regime: Regime, blocks: Sequence[Block], lines: Lines, distances: Sequence[int]) -> list[Regression]:
        """For each fold, these rows' regression, with a response for each distance. Empty if one has no fit."""
        if not all((lines, distance) in self._models for distance in distances):
            return []
        design, found = self._pools[lines].design.on(blocks), []
        y = np.broadcast_to(0.0, (len(distances), design.x.shape[1]))
        task = Task(blocks, y, link_at(self._outcome, self._method, distances[0]))
        for models in zip(*(self._models[lines, distance] for distance in distances), strict=True):
            neither = np.zeros(len(distances), bool)
            stacked = _Stacked(models, self._responses[regime], Summary(design.columns, None, neither, neither, []))
            found.append(Regression(task, design, stacked, self.findings))
        return found

    def _pooled(self, steps: list[Step]) -> Iterator[tuple[Lines, _Pool]]:
        context, first = self._context, 0
        for lines in dict.fromkeys(step.lines for step in steps):
            alike = [step for step in steps if step.lines == lines]
            parts = [_split(context.cohort.at_risk(step.start), context.sample.followed[step.end]) for step in alike]
            blocks = [Block(step.regression, own[i]) for i in (0, 1) for step, own in zip(alike, parts, strict=True)]
            if (ends := np.cumsum([count(block.rows) for block in blocks]))[len(alike) - 1]:
                design = context.cohort.design(blocks, slice(0, int(ends[len(alike) - 1])))
                yield lines, _Pool(alike, blocks, design, first, ends)
                first += int(ends[-1])

    def _fit(self, tails: dict[Regime, dict[Step, Move]], distances: int) -> None:
        context, folds = self._context, len(self._context.folds)
        rows = sum(int(pool.ends[-1]) for pool in self._pools.values())
        value = np.zeros((folds, len(tails), rows + 2))  # V; then the outcome of whoever leaves between two steps
        value[..., -1] = 1
        onward = {lines: self._onward(pool, rows) for lines, pool in self._pools.items()}
        rules = {lines: [self._rule(pool, own) for own in tails.values()] for lines, pool in self._pools.items()}
        horizons = self._horizons()
        for pool in self._pools.values():
            pool.design.release()
        reaching, starts = set(horizons), dict[Lines, list[Start | None]]()
        for distance in range(distances):
            context.progress(f"Pooled outcome regressions ({self._method})", distance, distances)
            link, tasks = link_at(self._outcome, self._method, distance), {}
            for lines, pool in self._pools.items():
                if count(fitted := _rows_of(pool, reaching)):
                    y = value.take(onward[lines], -1) if distance else self._outcomes(pool, horizons, len(tails))
                    responses = [Response(self._method, regime.name, distance + 1) for regime in tails]
                    task = Task(pool.blocks, y[0], link, fitted, responses, design=pool.design)
                    begin = starts.get(lines, [None] * folds)
                    tasks[lines] = [task._replace(y=y[fold % len(y)], start=begin[fold]) for fold in range(folds)]
                    del y, task
            for lines in list(tasks):
                pool, regressions = self._pools[lines], list(filter(None, fit_folds(context, tasks.pop(lines))))
                if regressions:
                    self._models[lines, distance] = [own.model for own in regressions]
                    if link is link_at(self._outcome, self._method, distance + 1):
                        fits = zip(*(own for (of, _), own in self._models.items() if of == lines), strict=True)
                        starts[lines] = [Start(_extrapolated(own), list(range(len(tails)))) for own in fits]
                for fold in range(len(regressions) * (distance + 1 < distances)):
                    for number, rule in enumerate(rules[lines]):
                        own = value[fold, number, pool.first : pool.first + pool.ends[-1]]
                        self._value(regressions[fold], number, *rule, out=own)
                self.findings += findings_of(regressions)
                del regressions  # hold one distance's responses at a time
            reaching = {step for step, following in self._next.items() if following in reaching}
        for pool in self._pools.values():
            pool.design.release(columns=True)
            pool.blocks.clear()

    def _value(
        self,
        regression: Regression,
        number: int,
        ways: list[tuple[Floats | None, Change]],
        ratio: Floats | None,
        out: Floats,
    ) -> None:
        """V, and for `sdr` its correction by the step's own density ratio."""

        def q(change: Change) -> Floats:
            eta = predict(self._context, regression, slice(number, number + 1), change)[0]
            return regression.task.link.inverse(eta, out=eta)

        out[:] = own = q(ways[0][1])
        if len(ways) > 1:
            out[:] = sum(q(change) * chance for chance, change in ways[1:] if chance is not None)
        if ratio is not None:
            out += ratio * (regression.task.y[number] - own)

    def _rule(self, pool: _Pool, tail: dict[Step, Move]) -> tuple[list[tuple[Floats | None, Change]], Floats | None]:
        context, natural = self._context, Regime("", "", (), {}, self._outcome.span)
        moves = [tail.get(step, Move(step, natural)) for step in pool.steps] * 2
        ways = draws_of(context, moves, pool.blocks, self._probabilities)
        changes = [(way.probability, pool.design.under(way.interventions)) for way in ways]
        if self._method != "sdr":
            return changes, None
        each = zip(moves, pool.blocks, strict=True)
        ratios = [step_ratio(context, move, self._probabilities, indices(block.rows)) for move, block in each]
        return changes, np.concatenate(ratios).clip(max=largest_weight(context))

    def _horizons(self) -> dict[Step, Node]:
        """Of the steps that are the last before one."""
        timeline, found = self._context.program.timeline, {}
        for step in (step for pool in self._pools.values() for step in pool.steps):
            node = next(
                n for n in timeline.nodes[step.end :] if n.role in INTERVENTIONS or n.variable is timeline.outcome
            )
            if node.variable is timeline.outcome:
                found[step] = node
        return found

    def _outcomes(self, pool: _Pool, horizons: dict[Step, Node], responses: int) -> Floats:
        nodes = self._context.program.timeline.outcome.nodes
        outcomes, y = self._context.outcomes(self._outcome, nodes), np.zeros(pool.ends[-1])
        for step, block, end in zip(pool.steps, pool.blocks, pool.ends, strict=False):
            if step in horizons:
                y[end - count(block.rows) : end] = outcomes[nodes.index(horizons[step]), block.rows]
        return np.broadcast_to(y, (1, responses, len(y)))

    def _onward(self, pool: _Pool, rows: int) -> Integers:
        """For each uncensored row, the same person's row at the next step, or else where their outcome stands."""
        sample, onward = self._context.sample, np.full(pool.ends[-1], rows, np.min_scalar_type(rows + 1))
        events = self._outcome.nodes if self._outcome.role != "outcome" else []
        for step, block, end in zip(pool.steps, pool.blocks, pool.ends, strict=False):
            if (following := self._next.get(step)) is None:
                continue
            row = np.full(sample.followed[step.end], rows, np.intp)
            for node in (node for node in events if step.end <= node.position < following.start):
                row[sample.leaving(node)] = rows + 1
            if later := self._pools.get(following.lines):
                for place in range(later.steps.index(following), len(later.blocks), len(later.steps)):
                    people, stop = later.blocks[place].rows, later.first + later.ends[place]
                    row[people] = np.arange(stop - count(people), stop)
            onward[end - count(block.rows) : end] = row[block.rows]
        return onward


def pooled_regressions(
    context: Context, chains: dict[Regime, MovesByTrial], outcome: Variable, method: str, fitted: Probabilities
) -> Iterator[tuple[list[Regime], PooledRegressions]]:
    """For each set of regimes with the same steps."""
    alike: dict[object, dict[Regime, MovesByTrial]] = {}
    for regime, own in chains.items():
        alike.setdefault(tuple(tuple(move.step for move in chain) for chain in own), {})[regime] = own
    for group in alike.values():
        yield list(group), PooledRegressions(context, group, outcome, method, fitted)


def bounded(link: Link, eta: Floats) -> Floats:
    return eta.clip(-CERTAIN, CERTAIN, out=eta) if link is Link.LOGIT else eta


def _extrapolated(fits: Sequence[Model]) -> Model:
    """A start for the next. The coefficients of a risk within h periods are nearly linear in log h."""
    last, h = fits[-1], len(fits)
    if not isinstance(last, LinearModel) or (now := last.summary.coefficients) is None:
        return last
    if h < 3 or (before := fits[-2].summary.coefficients) is None:
        ahead = now.copy()
        ahead[:, 0] += log((h + 1) / h)  # a small risk grows in proportion
    else:
        ahead = now + (now - before) * log((h + 1) / h) / log(h / (h - 1))
    return last._replace(summary=last.summary._replace(coefficients=ahead))


def _start(step: Step) -> tuple[int, int]:
    return step.start, step.end


def _split(people: Rows, stop: int) -> tuple[Rows, Rows]:
    if isinstance(people, slice):
        return slice(0, stop), np.arange(stop, people.stop)
    return people[: (cut := people.searchsorted(stop))], people[cut:]


def _rows_of(pool: _Pool, steps: set[Step]) -> Rows:
    """These steps' uncensored rows. They usually come first, and are then a view."""
    wanted = np.array([step in steps for step in pool.steps])
    if wanted[: wanted.sum()].all():
        return slice(0, int(pool.ends[wanted.sum() - 1]) if wanted.any() else 0)
    return np.flatnonzero(np.repeat(wanted, np.diff(pool.ends[: len(wanted)], prepend=0)))

"""Chained equations (van Buuren, Stat. Methods Med. Res. 2007): each gap is drawn in turn, given all the others."""

from collections.abc import Iterator
from math import ceil, log

import numpy as np

from ltdsl.compiler.timeline import Node, bits
from ltdsl.diagnostics import DataError, Diagnostic
from ltdsl.engine.context import Context
from ltdsl.imputation.draws import levels_drawn, matched
from ltdsl.imputation.predictors import ImputationTerms, Trajectories
from ltdsl.imputation.trajectories import Trajectory
from ltdsl.util import limits
from ltdsl.util.arrays import Floats, Integers, Numbers

FEWEST_RECORDED = 10  # values at one time, for a model
_FEW_AT_RISK = 50
_STREAM = 2**20  # apart from the bootstrap's and the folds'


class Chains:
    def __init__(self, context: Context, entry: Integers) -> None:
        self._context, self._predictors = context, ImputationTerms(context, entry)
        self.imputed = [own for own in self._predictors.trajectories.values() if own.variable.item.imputed]
        self.gaps = {node: own.gaps[node] for own in sorted(self.imputed, key=_share) for node in _in_turn(own)}
        for own in self.imputed:
            self._check(own)

    @property
    def sweeps(self) -> int:
        """Each leaves about the share that is missing of what the start got wrong. A lone gap needs no second."""
        if len(self.gaps) < 2:
            return 1
        return 1 + min(max(4, ceil(log(0.02) / log(min(max(map(_share, self.imputed)), 0.99)))), 30)

    def draw(self, number: int) -> list[Numbers]:
        """Numbers or text for each of the `gaps`. A table has a stream of its own, so it can be drawn anywhere."""
        chance = np.random.default_rng([self._context.settings.seed, _STREAM, number])
        now = self._predictors.trajectories | {own.variable: own.copied() for own in self.imputed}
        unfilled = bits(self.gaps)  # the first sweep reads only what is complete by then
        for node in [*self.gaps] * self.sweeps:
            self._draw(now, node, unfilled, chance)
            unfilled &= ~bits([node])
        return [self._drawn(now[node.variable], node) for node in self.gaps]

    def _draw(self, now: Trajectories, node: Node, unfilled: int, chance: np.random.Generator) -> None:
        own, gaps = now[node.variable], self.gaps[node]
        number = own.nodes.index(node)
        values = own.values[number]
        if len(own.recorded[node]) < FEWEST_RECORDED:  # so few are left at risk that each keeps their last value
            own.fill(node, gaps, own.values[number - 1][gaps])
            return
        for people, end, wanted in self._models(own, node):
            x = self._predictors.design(now, node, people, end, unfilled)
            recorded = own.recorded[node][own.recorded[node] < people]
            if own.coding.is_discrete:
                drawn: Floats = levels_drawn(x, values, recorded, wanted, chance)
            else:
                scores, classes = own.columns[number, 0].astype(float), self._predictors.classes(node, people, end)
                drawn = values[matched(x, scores, recorded, wanted, classes, chance)]
            own.fill(node, wanted, drawn)

    def _models(self, own: Trajectory, node: Node) -> Iterator[tuple[int, int, Integers]]:
        """How many people each is fitted on, the position before which it reads, and whose gaps it fills.

        Whoever leaves before the variable's next value, or before the outcome, gets a model that does not read it.
        """
        followed, outcome, gaps = self._context.sample.followed, self._context.program.timeline.outcome, self.gaps[node]
        later = [other for other in (*own.nodes, *outcome.nodes[-1:] * (outcome.role == "outcome")) if other > node]
        everyone, end = followed[node.position], self._predictors.end
        stay = followed[later[0].position] if later else everyone
        stayers, leavers = gaps[gaps < stay], gaps[gaps >= stay]
        if np.count_nonzero(own.recorded[node] < stay) < FEWEST_RECORDED:
            stayers, leavers = gaps[:0], gaps
        if len(stayers):
            yield stay, end, stayers
        if len(leavers):
            yield everyone, later[0].position, leavers

    def _drawn(self, own: Trajectory, node: Node) -> Numbers:
        values = own.values[own.nodes.index(node)][self.gaps[node]]
        if own.text is None:
            return values
        names = np.array([self._context.cohort.level(own.text, level) for level in own.coding.levels])
        return names[own.coding.levels.searchsorted(values)]

    def _check(self, own: Trajectory) -> None:
        name, span = own.variable.name, own.variable.span
        if _share(own) and own.coding.is_discrete and len(own.coding.levels) > limits.IMPUTED_LEVELS:
            message = f"`{name}` has {len(own.coding.levels):,} levels, and an imputed category at most"
            raise DataError(Diagnostic("limit", f"{message} {limits.IMPUTED_LEVELS}", span, "merge its rare levels"))
        for earlier, node in zip([None, *own.nodes], own.nodes, strict=False):
            recorded, gaps = len(own.recorded[node]), own.gaps[node]
            if not len(gaps) or recorded >= FEWEST_RECORDED:
                continue
            has_last = earlier and np.isin(gaps, np.r_[own.recorded[earlier], own.gaps[earlier]]).all()
            if not has_last or recorded + len(gaps) > _FEW_AT_RISK:
                message = f"`{name}`{self._context.program.timeline.at(node)} is recorded for {recorded} of "
                message += f"{recorded + len(gaps):,} people, which is too few to impute it from"
                hint = "leave it out, or declare it `else flagged`"
                if own.variable.repeated:
                    hint = "give its line the times at which it is measured, as in `at 1, 12`, or add `carried`"
                raise DataError(Diagnostic("imputed", message, span, hint))


def _share(own: Trajectory, *nodes: Node) -> float:
    """That is missing: at these nodes, or at all."""
    gaps, recorded = (sum(len(people[node]) for node in nodes or own.nodes) for people in (own.gaps, own.recorded))
    return gaps / max(1, gaps + recorded)


def _in_turn(own: Trajectory) -> list[Node]:
    """Its nodes with gaps, from the better recorded end. Any at which too few are at risk for a model come last."""
    nodes = [node for node in own.nodes if len(own.recorded[node]) >= FEWEST_RECORDED]
    if nodes and _share(own, nodes[0]) > _share(own, nodes[-1]):
        nodes.reverse()
    return [node for node in dict.fromkeys([*nodes, *own.nodes]) if len(own.gaps[node])]

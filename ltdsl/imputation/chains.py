"""Chained equations (van Buuren, Stat. Methods Med. Res. 2007): each gap is drawn in turn, given all the others."""

from collections.abc import Iterator
from math import ceil, log

import numpy as np

from ltdsl.compiler.timeline import Node, bits
from ltdsl.engine.context import Context
from ltdsl.imputation.checks import FEWEST_RECORDED, check_recorded
from ltdsl.imputation.draws import levels_drawn, matched
from ltdsl.imputation.predictors import ImputationTerms, Trajectories
from ltdsl.imputation.trajectories import Trajectory
from ltdsl.util.arrays import Floats, Integers, Numbers

_STREAM = 2**20  # apart from the bootstrap's and the folds'


class Chains:
    def __init__(self, context: Context, entry: Integers) -> None:
        self._context, self._predictors = context, ImputationTerms(context, entry)
        self.imputed = [own for own in self._predictors.trajectories.values() if own.variable.item.imputed]
        self.gaps = {
            node: own.gaps[node] for own in sorted(self.imputed, key=Trajectory.share_missing) for node in _in_turn(own)
        }
        for own in self.imputed:
            check_recorded(context, self._predictors, own)

    @property
    def sweeps(self) -> int:
        """Each leaves about the share that is missing of what the start got wrong. A lone gap needs no second."""
        if len(self.gaps) < 2:
            return 1
        share = min(max(own.share_missing() for own in self.imputed), 0.99)
        return 1 + min(max(4, ceil(log(0.02) / log(share))), 30)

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
                # The decision and the outcome shift a skewed covariate's shape, and not only its mean.
                classes = np.zeros(people, int)
                for level in self._predictors.groups(node, people, end).values():
                    classes = 2 * classes + level.clip(0)
                drawn = values[matched(x, own.columns[number, 0].astype(float), recorded, wanted, classes, chance)]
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


def _in_turn(own: Trajectory) -> list[Node]:
    """Its nodes with gaps, from the better recorded end. Any at which too few are at risk for a model come last."""
    nodes = [node for node in own.nodes if len(own.recorded[node]) >= FEWEST_RECORDED]
    if nodes and own.share_missing(nodes[0]) > own.share_missing(nodes[-1]):
        nodes.reverse()
    return [node for node in dict.fromkeys([*nodes, *own.nodes]) if len(own.gaps[node])]

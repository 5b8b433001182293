"""The sample laid out so that every pair of variables is screened in a few matrix products."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ltdsl.audit.panel import Panel, Signal
from ltdsl.compiler.timeline import COVARIATES, Node, Variable
from ltdsl.util.arrays import Floats

Singles = NDArray[np.float32]

_LEVELS = 8  # of a category, the commonest


class Scores(NamedTuple):
    """Rows of values, each centred and scaled by itself, with 0 where there is none."""

    z: Singles  # (..., people)
    square: Singles
    seen: Singles

    def part(self, index: object) -> "Scores":
        return Scores(*(array[index] for array in self))  # type: ignore[call-overload]


def scores(rows: Floats) -> Scores:
    seen = rows == rows
    count = np.maximum(seen.sum(axis=-1, keepdims=True), 1)
    z = np.where(seen, rows, 0)
    mean = z.sum(axis=-1, keepdims=True) / count
    z -= mean
    z *= seen
    spread = np.sqrt(np.einsum("...i,...i->...", z, z)[..., None] / count)
    z /= np.where(spread > 1e-12 * np.abs(mean), spread, np.inf)  # rounding must not give a constant a shape
    single = z.astype(np.float32)
    return Scores(single, single * single, seen.astype(np.float32))


def shared_variance(left: Scores, right: Scores) -> Singles:
    """r² of each row of `left` with each row of `right`, among the people who have both: (..., left, right)."""
    product = left.z @ right.z.mT
    product *= product
    product /= (left.square @ right.seen.mT) * (left.seen @ right.square.mT) + 1e-6
    return product


class Screen:
    """Every signal at every time. A baseline stands at each of the times."""

    def __init__(self, panel: Panel) -> None:
        self.panel = panel
        timeline, matrix = panel.timeline, panel.matrix()
        weight = panel.program.units.get("weight")
        variables = [v for v in timeline.variables.values() if not v.implied or (weight and v.name == weight.name)]
        lacking = (np.count_nonzero(matrix == matrix, axis=1) < panel.followed).tolist()

        self.signals: list[Signal] = []  # the baselines' come first
        self.nodes: list[list[Node | None]] = []  # (signals, times)
        parts, rows, count = [matrix], [], len(matrix)
        for variable in sorted(variables, key=lambda variable: not self.is_baseline(variable)):
            nodes: list[Node | None] = [None] * len(timeline.times)
            for node in variable.nodes:
                nodes[node.index] = node
            if self.is_baseline(variable):
                nodes = nodes[:1] * len(nodes)
            self.signals.append(Signal(variable))
            self.nodes.append(nodes)
            rows.append([node.position if node else len(matrix) - 1 for node in nodes])
            for signal in self._derived(variable, any(lacking[node.position] for node in variable.nodes)):
                place = {node: count + number for number, node in enumerate(variable.nodes)}
                self.signals.append(signal)
                self.nodes.append(nodes)
                rows.append([place[node] if node else len(matrix) - 1 for node in nodes])
                parts.append(panel.values(signal, variable.nodes))
                count += len(variable.nodes)

        self.baselines = sum(self.is_baseline(signal.variable) for signal in self.signals)
        self.matrix = np.concatenate(parts)  # (rows, people)
        self.rows = np.array(rows).T  # (times, signals), into `matrix`
        self.scores = scores(self.matrix).part(self.rows)  # (times, signals, people)
        # (times, signals); -1 where the variable has no node
        self.stage = np.array([[panel.stage[n.position] if n else -1 for n in nodes] for nodes in self.nodes]).T

    def is_baseline(self, variable: Variable) -> bool:
        stage = self.panel.stage[variable.nodes[0].position]
        return variable.role in COVARIATES and not variable.repeated and stage == 0

    def _derived(self, variable: Variable, lacking: bool) -> list[Signal]:
        signals = [Signal(variable, "missing")] * (lacking and variable.role in COVARIATES)
        cell = self.panel.program.values.cell(variable.nodes[0])
        if variable.kind == "category" or (variable.kind is None and self.panel.cohort.is_text(cell)):
            held = self.panel.values(Signal(variable), variable.nodes)
            levels, counts = np.unique(held[held == held], return_counts=True)
            if len(levels) > 2 or variable.role == "decide":
                common = levels[np.argsort(-counts, kind="stable")[:_LEVELS]]
                signals += [Signal(variable, "level", level) for level in common.tolist()]
        return signals

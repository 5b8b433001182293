"""The cohort as a matrix of nodes by people: a sample to screen, and everyone to confirm."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Literal, NamedTuple

import numpy as np

from ltdsl.cohort.cohort import Cohort
from ltdsl.compiler.timeline import EXITS, INTERVENTIONS, Node, Variable
from ltdsl.diagnostics import listing
from ltdsl.util.arrays import Flags, Floats, Integers

_SAMPLE = 320  # people taken evenly from the cohort
_RARE = 16  # and at least this many of those who leave, or take a rare decision, at each node
_MOST_RARE = 320
_MOST_CELLS = 2_000_000
_MOST_COUNTED = 2_000_000
_SLACK = 2.0

Pairs = list[tuple[Node, Node]]  # an earlier node, and a later


class Signal(NamedTuple):
    """A variable's value, whether it is missing, or whether it has one level."""

    variable: Variable
    form: Literal["value", "missing", "level"] = "value"
    level: float = 0.0


class Panel:
    def __init__(self, cohort: Cohort, people: Integers | None = None, slack: float = 1.0) -> None:
        self.cohort, self.program, self.timeline = cohort, cohort.program, cohort.program.timeline
        self.people = people  # rising places in the cohort; None is everyone
        self.followed: list[int] = cohort.followed
        if people is not None:
            self.followed = np.searchsorted(people, cohort.followed).tolist()
        self.size = self.followed[0]
        self.slack = slack  # a sample need only come within this factor of a limit, for everyone to be looked at
        # Decisions and censoring lines so far. Between two nodes of one stage, the order cannot matter.
        self.stage = list(accumulate(int(node.role in INTERVENTIONS) for node in self.timeline.nodes))
        self.known = {node: fit.known for node, fit in self.program.denominator_at.items()}
        self._matrix: Floats | None = None

    def matrix(self) -> Floats:
        """(nodes + 1, people), NaN where a value is missing or its person has left. The last row is all NaN."""
        if self._matrix is None:
            self._matrix = self._rows([*self.timeline.nodes, None])
        return self._matrix

    def _rows(self, nodes: Sequence[Node | None]) -> Floats:
        rows = np.full((len(nodes), self.size), np.nan)
        array, cell = self.cohort.array, self.program.values.cell
        for row, node in zip(rows, nodes, strict=True):
            if node is None or not (count := self.followed[node.position]):
                continue
            if node.variable.role in EXITS:
                row[:count] = 1
                row[: self.followed[node.position + 1]] = 0
            else:
                row[:count] = self.take(array(cell(node))[0], count)
        rows[np.isinf(rows) | self._before_entry(nodes)] = np.nan
        return rows

    def take(self, array: np.ndarray, count: int) -> np.ndarray:
        """The values of the panel's first `count` people, from an array of the cohort's."""
        return array[:count] if self.people is None else array.take(self.people[:count])

    def at_risk(self, nodes: Sequence[Node | None]) -> Flags:
        counts = np.array([self.followed[node.position] if node else 0 for node in nodes])
        return (np.arange(self.size) < counts[:, None]) & ~self._before_entry(nodes)

    def _before_entry(self, nodes: Sequence[Node | None]) -> Flags:
        """In nested trials, a person's data may begin late."""
        if not self.cohort.columns.cells.latest_start:
            return np.zeros((1, 1), bool)
        times = [node.index if node and node.variable.repeated else len(self.timeline.times) for node in nodes]
        return np.asarray(np.array(times)[:, None] < self.take(self.cohort.columns.cells.first_index, self.size))

    def values(self, signal: Signal, nodes: Sequence[Node | None]) -> Floats:
        """(nodes, people)"""
        rows = self._rows(nodes) if self._matrix is None else self._matrix[[n.position if n else -1 for n in nodes]]
        if signal.form == "missing":
            return np.where(self.at_risk(nodes), np.isnan(rows), np.nan)
        return rows if signal.form == "value" else np.where(np.isnan(rows), np.nan, rows == signal.level)

    def describe(self, signal: Signal, nodes: Sequence[Node]) -> str:
        """Such as "whether `cd4` (column `cd4_3`) is missing"."""
        columns = self.cohort.columns.translator.binding.columns_of(nodes)
        name = f"`{signal.variable.name}`"
        if columns and columns != [signal.variable.name]:
            name += f" (column{'s' * (len(columns) > 1)} {listing(columns, 3)})"
        if signal.form == "value":
            return name
        if signal.form == "missing":
            return f"whether {name} is missing"
        return f"whether {name} is {self.cohort.level(self.program.values.cell(nodes[0]), signal.level)}"

    def is_built_on(self, node: Node, earlier: Node) -> bool:
        """Whether the spec itself makes one from the other."""
        return bool(self.program.sources.definitions[node.position].inputs & earlier.variable.bits)


def _places(cohort: Cohort, most: int) -> Integers:
    """Up to so many people at even steps. They are sorted by their exit, so every length of follow-up is there."""
    frequency = cohort.sample.frequency if "frequency" in cohort.program.units else None
    total = cohort.followed[0] if frequency is None else int(frequency.sum())
    steps = np.linspace(0, total - 1, min(total, most)).round().astype(np.intp)
    return steps if frequency is None else np.searchsorted(np.cumsum(frequency), steps, side="right")


def everyone(cohort: Cohort) -> Panel:
    """In a table of counts, a row stands as often as its count."""
    return Panel(cohort, _places(cohort, _MOST_COUNTED) if "frequency" in cohort.program.units else None)


def draw_sample(cohort: Cohort) -> Panel | None:
    """The same people on every run; None where the cohort is small enough to screen whole."""
    timeline, followed = cohort.program.timeline, cohort.followed
    size = int(np.clip(_MOST_CELLS // (len(timeline.times) * len(timeline.variables)), 100, _SAMPLE))
    if followed[0] <= 2 * size and "frequency" not in cohort.program.units:
        return None
    even = _places(cohort, size)
    groups = [np.arange(followed[node.position + 1], followed[node.position]) for node in timeline.where(*EXITS)]
    for node in timeline.where("decide", "outcome"):
        if node.variable.kind == "binary":
            taken = cohort.array(cohort.program.values.cell(node))[0]
            seen = taken[even[even < len(taken)]]
            groups += [np.flatnonzero(taken == level) for level in (0, 1) if np.count_nonzero(seen == level) < _RARE]
    each = max(1, min(_RARE, _MOST_RARE * size // _SAMPLE // max(1, len(groups))))
    rare = np.concatenate([even[:0], *(group[:: max(1, len(group) // each)][:each] for group in groups)])
    return Panel(cohort, np.sort(np.concatenate([even, np.setdiff1d(rare, even)])), _SLACK)

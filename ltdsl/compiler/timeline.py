"""The timeline unrolled into one sequence of nodes. It alone decides when a value is known.

A set of nodes is an integer with one bit for each position. A value's `inputs` is such a set,
so "is it known here?" is `not inputs & ~before(position)`.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import pairwise
from operator import or_
from typing import NamedTuple

from ltdsl.diagnostics import Span, literal
from ltdsl.syntax import nodes as n

COVARIATES = ("baseline", "measure")
INTERVENTIONS = ("decide", "censor")
EXITS = ("censor", "competing", "event")
OUTCOMES = ("event", "outcome")


@dataclass(eq=False, repr=False)
class Variable:
    name: str
    role: str  # the keyword of its line
    span: Span
    item: n.Item  # its clauses, as written
    kind: str | None = None  # binary, category or continuous; None leaves it to the data
    bounds: tuple[float, float] | None = None
    repeated: bool = False
    implied: bool = False  # a column named only by `weight`, `cluster`, `initially` or an `include` of records
    nodes: list[Node] = field(default_factory=list)

    def latest(self, index: int) -> Node | None:
        """Its last node at or before a time."""
        found = bisect_right(self.nodes, index, key=lambda node: node.index)
        return self.nodes[found - 1] if found else None

    def latest_before(self, position: int) -> Node | None:
        found = bisect_right(self.nodes, position - 1, key=lambda node: node.position)
        return self.nodes[found - 1] if found else None

    @cached_property
    def bits(self) -> int:
        return bits(self.nodes)

    def __repr__(self) -> str:
        return self.name


class Node(NamedTuple):
    """A variable at one time. Lines before the block count as its first time, later ones as its last."""

    position: int
    variable: Variable
    index: int  # type: ignore[assignment]  # into the grid

    @property
    def role(self) -> str:
        return self.variable.role

    @property
    def name(self) -> str:
        return self.variable.name


def before(position: int) -> int:
    """The nodes known just before a position."""
    return (1 << position) - 1


def bits(nodes: Iterable[Node]) -> int:
    return sum(1 << node.position for node in nodes)


def union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)


def last_of(nodes: int) -> int:
    """The set that holds only the latest of these nodes, if there is any."""
    return 1 << nodes.bit_length() >> 1


def runs_of(numbers: Iterable[int]) -> list[tuple[int, int]]:
    """The first and last of each run of consecutive numbers."""
    held = set(numbers)
    return list(zip(sorted(held - {x + 1 for x in held}), sorted(held - {x - 1 for x in held}), strict=True))


def _abridged(items: list[str]) -> str:
    return ", ".join(items if len(items) <= 8 else [*items[:7], "…", items[-1]])


@dataclass(eq=False, repr=False)
class Timeline:
    times: tuple[float, ...]  # the grid; one nominal time when there is no block
    has_block: bool
    clock: str  # the block's name for its time
    variables: dict[str, Variable]
    nodes: list[Node]
    period: n.Duration | None = None  # with a `clock` line, how long each time lasts
    openings: tuple[Node, ...] = ()  # with a `trials` line, each trial's first decision

    def where(self, *roles: str) -> list[Node]:
        return [node for node in self.nodes if node.role in roles]

    def bits_where(self, keep: Callable[[Variable], bool]) -> int:
        return sum(variable.bits for variable in self.variables.values() if keep(variable))

    def members(self, nodes: int) -> Iterator[Node]:
        """The nodes of a set, the latest first."""
        nodes &= before(len(self.nodes))
        while nodes:
            position = nodes.bit_length() - 1
            yield self.nodes[position]
            nodes ^= 1 << position

    def variables_in(self, nodes: int) -> list[Variable]:
        return [variable for variable in self.variables.values() if variable.bits & nodes]

    @property
    def future(self) -> int:
        """Stands for any time past the grid's end, which is never known."""
        return 1 << len(self.nodes)

    @cached_property
    def entry(self) -> Node:
        """Eligibility is judged just before this node."""
        return self.where(*INTERVENTIONS)[0]

    @cached_property
    def decisions(self) -> int:
        return self.bits_where(lambda variable: variable.role == "decide")

    @cached_property
    def imputed(self) -> int:
        return self.bits_where(lambda variable: variable.item.imputed)

    @cached_property
    def first_decision(self) -> Node:
        return self.where("decide")[0]

    @cached_property
    def outcome(self) -> Variable:
        return self.where(*OUTCOMES)[0].variable

    @cached_property
    def period_lengths(self) -> list[float]:
        """The outcome's, in the grid's units. Each lasts until the next; the last, as long as the one before."""
        gaps = [later - earlier for earlier, later in pairwise(self.times)]
        return [[*gaps, gaps[-1] if gaps else 1.0][node.index] for node in self.outcome.nodes]

    @property
    def person_time(self) -> list[float]:
        """The same, but in the clock's unit if there is one."""
        return [self.elapsed(1)] * len(self.outcome.nodes) if self.period else self.period_lengths

    def outcomes_of(self, opening: Node) -> list[Node]:
        """A trial's horizons: after one period, after two, and so on."""
        return self.outcome.nodes[bisect_right(self.outcome.nodes, opening) :]

    def time_of(self, node: Node) -> float | None:
        """In nested trials, a horizon's time is its number of periods."""
        if self.openings and node.role in OUTCOMES:
            return node.index + 1.0
        return self.times[node.index] if node.variable.repeated else None

    def label(self, node: Node) -> str:
        return f"{node.name}[{literal(self.times[node.index])}]" if node.variable.repeated else node.name

    def when(self, indices: Iterable[int], joiner: str = " at ") -> str:
        """Such as " at t = 1..4, 6", with a clock " at t = 2 (3 to 6 months)", and nothing without a grid."""
        runs = runs_of(indices)
        if not (self.has_block and runs):
            return ""
        times = _abridged(["..".join(dict.fromkeys(literal(self.times[end]) for end in run)) for run in runs])
        if not (self.period and joiner):  # a heading has no joiner, and gives its own dates
            return f"{joiner}{self.clock} = {times}"
        return f"{joiner}{self.clock} = {times} ({self._spans(runs)})"

    def _spans(self, runs: list[tuple[int, int]]) -> str:
        *spans, last = (f"{literal(self.elapsed(first))} to {literal(self.elapsed(end + 1))}" for first, end in runs)
        return f"{_abridged([*spans, last])} {self._unit(runs[-1][1] + 1)}"

    def _unit(self, periods: int) -> str:
        assert self.period
        return self.period.unit + "s" * (self.elapsed(periods) != 1)

    def elapsed(self, periods: int) -> float:
        """From time zero, in the unit of the clock."""
        assert self.period
        return float(periods * self.period.amount)

    def period_of(self, time: float | None) -> str | None:
        """With a clock, such as "12 to 15 months"."""
        return self._spans(runs_of([self.times.index(time)])) if self.period and time is not None else None

    def end_of(self, time: float | None) -> str | None:
        """With a clock, such as "15 months": an estimate is of the end of its time's period."""
        if not self.period or time is None:
            return None
        periods = self.times.index(time) + 1
        return f"{literal(self.elapsed(periods))} {self._unit(periods)}"

    def horizon(self, time: float) -> str:
        """An estimate's time, such as "t = 12", and with a clock "15 months (t = 12)"."""
        named = f"{self.clock} = {literal(time)}"
        return f"{self.end_of(time)} ({named})" if self.period else named

    @property
    def by(self) -> str:
        """The word before an estimate's time."""
        return "by" if self.outcome.role == "event" else "at"

    @property
    def in_grid_units(self) -> str:
        """With a clock, such as ", in months" or ", in periods of 3 months"."""
        if not self.period:
            return ""
        step = self.times[1] - self.times[0] if len(self.times) > 1 else 1
        is_calendar = round(step, 9) == self.period.amount
        return f", in {self.period.unit}s" if is_calendar else f", in periods of {self.end_of(self.times[0])}"

    def at(self, *nodes: Node) -> str:
        return self.when(node.index for node in nodes if node.variable.repeated)

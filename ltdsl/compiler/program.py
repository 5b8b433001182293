"""The compiled study: everything that lint, the plan and the engine need, without any data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ltdsl.compiler.availability import Leak
from ltdsl.compiler.dated.codes import CodeList
from ltdsl.compiler.dated.model import Records
from ltdsl.compiler.learners import LearnerChoice
from ltdsl.compiler.resolver import Resolver
from ltdsl.compiler.settings import Settings
from ltdsl.compiler.sources import Sources
from ltdsl.compiler.stochastic import StochasticRule
from ltdsl.compiler.terms import Term, inputs_of
from ltdsl.compiler.timeline import Node, Timeline, Variable
from ltdsl.compiler.values import Value, Values
from ltdsl.diagnostics import Source, Span
from ltdsl.syntax import nodes as n


class Named(NamedTuple):
    """A value, with its text and place in the spec."""

    name: str
    value: Value
    expression: n.Expression

    @property
    def span(self) -> Span:
        return self.expression.span


class KnownDecision(NamedTuple):
    """A `known` line at one node."""

    decision: Named
    condition: Named
    span: Span

    @property
    def inputs(self) -> int:
        return self.decision.value.inputs | self.condition.value.inputs


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A model at one node: a denominator's own, or the last of an outcome regression's step."""

    variable: Variable  # the response
    node: Node
    terms: tuple[Term, ...]
    statement: n.ModelLine | n.NumeratorLine | None  # None is the default, `history`
    learner: LearnerChoice = LearnerChoice()  # noqa: RUF009
    by: tuple[Named, ...] = ()
    known: tuple[KnownDecision, ...] = ()
    pooled: bool = False
    as_written: bool = False  # its columns are the terms themselves, as an MSM's coefficients are results

    @property
    def span(self) -> Span:
        return self.statement.name.span if self.statement else self.variable.span


Denominator = tuple[Fit, ...]  # one fit, or the times that are pooled into one


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    """A run of decision and censoring nodes, and its outcome regression."""

    nodes: tuple[Node, ...]
    regression: Fit

    @property
    def start(self) -> int:
        return self.nodes[0].position

    @property
    def end(self) -> int:
        """The position just after the step."""
        return self.nodes[-1].position + 1

    @property
    def lines(self) -> tuple[Variable, ...]:
        """What it has in common with its like at other times."""
        return tuple(node.variable for node in self.nodes)


@dataclass(frozen=True, eq=False, repr=False)
class Regime:
    name: str  # a family's member is named `start_below(200)`
    family: str
    parameters: tuple[tuple[str, float | str], ...]
    rules: dict[Node, Named]  # a decision without a rule takes its natural course
    span: Span
    stochastic: dict[Node, StochasticRule] = field(default_factory=dict)  # the rules that read `natural` or draw
    in_trial: dict[Node, Regime] = field(default_factory=dict)  # by opening, where a rule reads `trial` or `elapsed`

    def is_fixed(self, node: Node) -> bool:
        """Whether the history alone decides what the regime does at a decision or censoring node."""
        return node.role == "censor" or (node in self.rules and not self.rules[node].value.is_stochastic)


class Move(NamedTuple):
    """One step of one trial, and the rules that hold there."""

    step: Step
    regime: Regime

    @property
    def rules(self) -> tuple[Value | None, ...]:
        return tuple(rule.value if (rule := self.regime.rules.get(node)) else None for node in self.step.nodes)


class Course(NamedTuple):
    """A regime in the nested trials that reach the last horizon. A stage is the same step of each."""

    openings: tuple[Node, ...]
    stages: list[list[Move]]  # by stage, then by trial
    settled: int  # from this stage on, the rules depend on the time alone, and not on the trial
    pooled_from: int  # from this stage on, the outcome regressions serve every trial and horizon

    @property
    def steps(self) -> tuple[Step, ...]:
        """Some trial's at each place, for lint and `explain`."""
        found = {move.step.start: move.step for stage in self.stages for move in stage}
        return tuple(found[start] for start in sorted(found))


class Contrast(NamedTuple):
    """One thing asked for: a regime's mean, or its comparison with a reference."""

    regime: Regime
    reference: Regime | None
    horizons: tuple[Node, ...]  # the outcome's nodes
    by: tuple[Named, ...]
    span: Span
    among: Named | None = None  # who is in the target population; None is everyone


class Msm(NamedTuple):
    statement: n.MsmLine
    hazard: bool
    over: tuple[Regime, ...]  # empty for a model of the observed history
    terms: dict[tuple[Regime | None, Node], tuple[Term, ...]]  # at each horizon; in nested trials, the first's
    in_trial: Mapping[Node, Sequence[Fit]] = {}  # by the opening, and then `elapsed`

    @property
    def inputs(self) -> int:
        return inputs_of(tuple(term for terms in self.terms.values() for term in terms))

    def as_model(self, response: Variable) -> n.ModelLine:
        """The line as a `model` statement, which is what a fit points at."""
        line = self.statement
        return n.ModelLine(line.span, n.Name(line.response.span, response.name), line.formula)


class Assumption(NamedTuple):
    statement: n.Assume
    variable: Variable
    ignored: dict[Node, int]  # at each of the variable's nodes, the nodes that it is said to ignore


class Layout(NamedTuple):
    path: str | None
    long: bool
    id: n.Name | None
    time: n.Name | None
    span: Span


class OtherPeriod(NamedTuple):
    """A variant's grid in the study's terms, where its period has another length."""

    times: dict[float, float]  # the study's time that ends on the same day, where there is one
    unit: float  # the length of the grid's unit


@dataclass(eq=False, repr=False)
class Program:
    source: Source
    statements: tuple[n.Statement, ...]  # as compiled: a variant's own, and with dated records made into columns
    title: str | None
    layout: Layout
    timeline: Timeline
    resolver: Resolver
    sources: Sources
    units: dict[str, Named]  # cluster, weight, frequency
    eligibility: list[Named]
    denominators: list[Denominator]
    numerators: list[Denominator]
    assumptions: list[Assumption]
    regimes: dict[str, Regime]
    steps: dict[Regime, tuple[Step, ...]]  # regimes that cut the timeline alike share their steps
    contrasts: list[Contrast]
    msms: list[Msm]
    settings: Settings
    setting_spans: dict[str, Span]
    leaks: list[Leak]
    removals: dict[Span, bool]  # for what follows each `-` of a formula: whether it ever takes a term away
    records: Records | None = None  # how the long table is cut from dated ones
    labels: dict[str, str] = field(default_factory=dict)  # by name, and a level's by `name=level`
    courses: dict[Regime, Course] = field(default_factory=dict)  # in nested trials
    variants: dict[n.Variant, Program] = field(default_factory=dict)
    other_outcomes: dict[str, Program] = field(default_factory=dict)  # each has variants of its own
    is_control: bool = False
    in_study: OtherPeriod | None = None

    @property
    def values(self) -> Values:
        return self.resolver.values

    @cached_property
    def syntax(self) -> list[n.Located]:
        """Every part of every statement, but for the variants."""
        return list(n.walk(tuple(line for line in self.statements if not isinstance(line, n.Variant))))

    @property
    def asked(self) -> list[Regime]:
        """The regimes that an `estimate` or `msm` line names."""
        compared = (regime for asked in self.contrasts for regime in (asked.regime, asked.reference) if regime)
        return list(dict.fromkeys([*compared, *(regime for msm in self.msms for regime in msm.over)]))

    @property
    def analysed_openings(self) -> tuple[Node, ...]:
        """Those of the nested trials that reach the last horizon. An MSM has none, and takes them all."""
        return next(iter(self.courses.values())).openings if self.courses and self.contrasts else self.timeline.openings

    def reads_first_decision(self, among: Named) -> bool:
        """In nested trials, that of each one."""
        if not self.timeline.openings:
            return bool(among.value.inputs >> self.timeline.first_decision.position)
        each = zip(among.value.operands, self.timeline.openings, strict=True)
        return any(value.inputs >> opening.position for value, opening in each)

    @property
    def shown(self) -> list[Variable]:
        """The variables, less those that only carry the eligibility of dated records."""
        made = set(self.records.columns) if self.records else set()
        return [variable for variable in self.timeline.variables.values() if variable.name not in made]

    @property
    def code_lists(self) -> list[CodeList]:
        return self.records.code_lists if self.records else []

    @property
    def with_variants(self) -> list[Program]:
        return [self, *self.variants.values()]

    def reads(self, line: n.TableLine | n.CodesLine) -> bool:
        tables = [selection.table for selection in self.records.selections] if self.records else []
        return line in tables or any(codes.line is line for codes in self.code_lists)

    @property
    def by_outcome(self) -> dict[str, Program]:
        return {self.timeline.outcome.name: self, **self.other_outcomes}

    @property
    def studies(self) -> list[Program]:
        """Every outcome, and each variant of it."""
        return [study for outcome in self.by_outcome.values() for study in outcome.with_variants]

    @property
    def claims(self) -> list[n.Assume]:
        """The `assume` lines that settle a doubt about the data."""
        lines = self.records.stated if self.records else self.statements
        return [line for line in lines if isinstance(line, n.Assume) and line.claim != "ignores"]

    @property
    def denominator_at(self) -> dict[Node, Fit]:
        return {fit.node: fit for pool in self.denominators for fit in pool}

    @property
    def fits(self) -> list[Fit]:
        """The denominators, the numerators and the outcome regressions."""
        return [*(fit for pool in (*self.denominators, *self.numerators) for fit in pool), *self.regressions]

    @property
    def regressions(self) -> list[Fit]:
        """Every outcome regression, in the order of the timeline."""
        fits = {step.regression: None for steps in dict.fromkeys(self.steps.values()) for step in steps}
        return sorted(fits, key=lambda fit: fit.node.position)

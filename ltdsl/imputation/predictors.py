"""What an imputation model reads: the past, and also the later decisions, covariates and outcome.

A repeated variable gives its values within one time of the gap, as in the two-fold method (Nevalainen, Kenward and
Virtanen, Stat. Med. 2009), and summaries of the rest. An event gives its indicator and the Nelson–Aalen cumulative
hazard at the end of follow-up (White and Royston, Stat. Med. 2009).
"""

from collections.abc import Iterator, Mapping
from functools import reduce

import numpy as np

from ltdsl.cohort.encodings import NaturalSpline, Polynomial
from ltdsl.compiler.terms import Factor, inputs_of
from ltdsl.compiler.timeline import COVARIATES, EXITS, Node, Variable
from ltdsl.compiler.values import Value
from ltdsl.engine.context import Context
from ltdsl.imputation.trajectories import Coding, Trajectory, padded
from ltdsl.util.arrays import Floats, Integers, Numbers

Trajectories = Mapping[Variable, Trajectory]


class ImputationTerms:
    def __init__(self, context: Context, entry: Integers) -> None:
        """`entry` is the time at which each person's data begin, which in nested trials may be late."""
        self._entry = entry
        self._context, program, followed = context, context.program, context.sample.followed
        timeline = self._timeline = program.timeline
        self.end = timeline.outcome.nodes[-1].position + 1
        # A variable that no line declares may be an id. `initially` names an earlier value, though.
        initial = {getattr(variable.item.initially, "name", None) for variable in timeline.variables.values()}
        self.trajectories = {
            variable: Trajectory(context, variable, entry)
            for variable in timeline.variables.values()
            if variable.role in (*COVARIATES, "decide", "outcome") and variable.nodes[0].position < self.end
            if variable.name in initial or not variable.implied
        }
        self._exit = np.searchsorted(-np.array(followed), -np.arange(followed[0])) - 1  # each person's position
        self._exits = [self._of_exit(variable) for variable in timeline.variables.values() if variable.role in EXITS]
        self._modifiers = np.vstack([np.zeros((0, followed[0])), *self._effect_modifiers()])
        self._imputed = timeline.imputed
        self._terms = {
            node: list(self._of_models(node))
            for own in self.trajectories.values()
            for node, gaps in own.gaps.items()
            if len(gaps)
        }

    def design(self, now: Trajectories, node: Node, people: int, end: int, unfilled: int) -> Floats:
        """(columns, people), from the nodes before `end` that are not among the `unfilled`."""
        blocks: list[Numbers] = [np.ones((1, people))]
        for own in now.values():
            blocks += _summaries(own, node, people, end, unfilled)
        blocks += (columns[:, :people] for inputs, columns in self._terms[node] if not inputs >> end)
        outcome, exits = self._outcome(now, node, people, end)
        blocks += exits
        if (entry := self._entry[:people]).any():  # whose earlier values are void
            blocks.append(np.array([entry >= node.index + (not node.variable.repeated), entry / entry.max()]))

        # The effect may differ with the gap's value, or between subgroups. So the arms have slopes of their own.
        modifiers, others = self._modifiers[:, :people], [outcome]
        if not node.variable.repeated:
            once = (own for own in now.values() if own.variable.role == "baseline" and own.variable != node.variable)
            others += (own.columns[0, :, :people] for own in once if not own.variable.bits & unfilled)
        blocks += [modifiers, _products(modifiers, outcome)]
        for own in (own for own in now.values() if own.variable.role == "decide"):
            if (number := _count_before(own, node.position)) < _count_before(own, end):
                earlier = own.columns[max(0, number - 1) : number, :, :people]
                crossed = np.vstack([*others, *earlier, modifiers, _products(modifiers, outcome)])
                blocks.append(_products(own.columns[number, :, :people], crossed))
        return np.concatenate(blocks, dtype=float)

    def groups(self, node: Node, people: int, end: int) -> dict[str, Integers]:
        """Each person's level of the next decision if it is discrete, and of a binary outcome; −1 for none."""
        outcome, groups = self._timeline.outcome, {}
        decision = next((own for own in self._timeline.where("decide") if node.position < own.position < end), None)
        if decision and (own := self.trajectories[decision.variable]).coding.is_discrete:
            taken = padded(own.values[own.nodes.index(decision)], people)
            groups[decision.name] = np.where(np.isnan(taken), -1, own.coding.levels.searchsorted(taken))
        if outcome.role == "event":
            leaves = next(leaves for variable, leaves, *_ in self._exits if variable is outcome)
            groups[outcome.name] = (leaves[:people] & (self._exit[:people] < end)).astype(int)
        elif outcome.kind == "binary" and end == self.end:
            groups[outcome.name] = np.nan_to_num(padded(self.trajectories[outcome].values[-1], people), nan=-1).astype(
                int
            )
        return groups

    def _of_exit(self, variable: Variable) -> tuple[Variable, Numbers, Floats, Floats]:
        """Who leaves by it; its cumulative hazard up to each position, and at each person's entry."""
        followed, hazard = np.array(self._context.sample.followed), np.zeros(len(self._timeline.nodes) + 1)
        at = np.array([node.position for node in variable.nodes])
        times = np.array([node.index for node in variable.nodes])
        awaited = len(self._entry) - np.sort(self._entry).searchsorted(times, "right")
        hazard[at] = (followed[at] - followed[at + 1]) / (followed[at] - awaited).clip(1)
        hazard = hazard.cumsum() / (hazard.sum() or 1)
        return variable, np.isin(self._exit, at), hazard, np.r_[0, hazard[at]][times.searchsorted(self._entry)]

    def _outcome(self, now: Trajectories, node: Node, people: int, end: int) -> tuple[Floats, list[Numbers]]:
        """The outcome's chief columns, and the columns of every way in which follow-up ends."""
        exit, outcome, blocks = self._exit[:people].clip(max=end), [np.zeros((0, people))], []
        for variable, leaves, hazard, at_entry in self._exits:
            if later := [own.position for own in variable.nodes if node.position < own.position < end]:
                columns = [exit == later[0]]
                if len(later) > 1:
                    columns += [
                        leaves[:people] & (exit < end),
                        hazard[exit] - at_entry[:people] * (not node.variable.repeated),
                    ]
                blocks.append(np.array(columns, float))
                outcome += blocks[-1:] * (variable is self._timeline.outcome)
        if (own := now.get(self._timeline.outcome)) and end == self.end:
            outcome.append(own.columns[-1, :, :people])
        return np.vstack(outcome), blocks

    def _effect_modifiers(self) -> Iterator[Floats]:
        """What the study compares effects across; and the sampling weight (Seaman and others, Biometrics 2012)."""
        program, sample = self._context.program, self._context.sample
        groups = (named.value for asked in program.contrasts for named in (*asked.by, asked.among) if named)
        for value in dict.fromkeys(groups):
            # Of nested trials' subgroups, only those that people cannot move between.
            values = {*value.operands} if program.timeline.openings else {value}
            if len(values) == 1 and not value.inputs & program.timeline.decisions:
                yield self._coded(values.pop(), is_category=True)
        for variable, own in self.trajectories.items():
            is_fixed = not (variable.repeated or variable.item.imputed) and variable.role in COVARIATES
            if is_fixed and any(msm.inputs & variable.bits for msm in program.msms):
                yield own.columns[0].astype(float)
        if sample.weight is not None:
            yield Coding(sample.weight, False).columns(sample.weight)

    def _of_models(self, node: Node) -> Iterator[tuple[int, Numbers]]:
        """The terms that the spec's next models hold beyond plain values: curves, features and interactions."""
        program, people = self._context.program, self._context.sample.followed[node.position]
        later = {
            fit.variable: fit for fit in reversed(program.fits) if node < fit.node and fit.node.position < self.end
        }
        terms = {
            frozenset(factor.meaning for factor in term): term
            for fit in later.values()
            for term in fit.terms
            if len(term) > 1 or term[0].value.op not in ("cell", "carry") or term[0].degree
        }
        for term in terms.values():
            if (inputs := inputs_of((term,))) and not inputs & self._imputed:
                yield inputs, reduce(_products, (self._of_factor(factor)[:, :people] for factor in term)).astype("f4")

    def _of_factor(self, factor: Factor) -> Floats:
        return self._coded(factor.value, factor.encoding == "factor", factor)

    def _coded(self, value: Value, is_category: bool, factor: Factor | None = None) -> Floats:
        cohort, people = self._context.cohort, self._context.sample.rows
        known = cohort.array(value)[0].astype(float)
        coding = Coding(known, is_category or cohort.is_text(value))
        columns = coding.columns(known)
        if factor and factor.degree and not coding.is_discrete:
            finite = np.isfinite(known)
            curve = (Polynomial if factor.encoding == "poly" else NaturalSpline)(known[finite], factor.degree, None)
            columns = np.zeros((len(curve.suffixes), len(known)))
            columns[:, finite] = [curve.column(known[finite], which) for which in range(len(columns))]
        return np.pad(columns, ((0, 0), (0, people - len(known))))


def _count_before(own: Trajectory, position: int) -> int:
    return sum(node.position < position for node in own.nodes)


def _summaries(own: Trajectory, gap: Node, people: int, end: int, unfilled: int) -> Iterator[Numbers]:
    """One variable's columns, in the model for a gap."""
    known, columns = _count_before(own, end), own.columns[:, :, :people]
    here = max(0, sum(node.index <= gap.index for node in own.nodes) - 1)
    first, last = min(max(0, here - 1), known), min(here + 2, known)
    for number in range(first, last):
        if own.nodes[number] != gap and not own.bits(number, number + 1) & unfilled:
            yield columns[number]
    if gap.variable.repeated and own.variable is not gap.variable and own.variable.role in COVARIATES:
        return
    if first and not own.bits(0, first) & unfilled:
        yield columns[:first].mean(axis=0)
    if last < known and not own.bits(last, known) & unfilled:
        total, seen = columns[last:known].sum(axis=0), own.seen[:people].clip(last, known) - last
        yield total / seen.clip(1)
        if known - last > 1:  # evidence adds up over follow-up, and a lasting treatment's lies in its changes
            yield total / np.sqrt(known - last)
            yield columns[last + seen.clip(1) - 1, :, np.arange(people)].T


def _products(left: Numbers, right: Numbers) -> Numbers:
    return (left[:, None] * right).reshape(len(left) * len(right), left.shape[1])

"""Does what a model leaves out of the history still predict its response?"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ltdsl.assess.covariates import MOST_LEVELS
from ltdsl.assess.evidence import Evidence
from ltdsl.assess.probabilities import Choice, choices, doses
from ltdsl.assess.scores import AddedColumn, Residuals, Score, Tally
from ltdsl.compiler.program import Fit
from ltdsl.compiler.terms import Factor
from ltdsl.compiler.timeline import Node, last_of
from ltdsl.compiler.values import Value
from ltdsl.engine.interface import Block
from ltdsl.engine.nuisance.denominators import strata
from ltdsl.lint.reach import assumed_away
from ltdsl.util.arrays import Numbers, Rows, count, indices
from ltdsl.util.threads import parallel_map

PUT_BACK = 10  # the most values at one time
_EVENTS_PER_VALUE = 10
_FEWEST_EVENTS = 5
_AT_ONCE = 8  # times, whose sums for each cluster are held until they are added up


class Subject(NamedTuple):
    """What one test is about."""

    model: str
    variable: str
    assumed: bool  # by an `assume … ignores` line


LeftOut = list[tuple[Subject, Factor]]


def left_out(evidence: Evidence, fit: Fit, model: str = "") -> LeftOut:
    """The known values that are no term of a model: they reach it within an expression, or not at all.

    An outcome regression may rightly be short, so only what is assumed of it is tested.
    """
    if not fit.statement:
        return []
    is_outcome = fit.variable is evidence.timeline.outcome
    held = {term[0].value for term in fit.terms if len(term) == 1} | {named.value for named in fit.by}
    assumed = assumed_away(evidence.program, fit.variable, fit.node)
    found = [
        (Subject(model, factor.name, bool(assumed & last_of(factor.value.inputs))), factor)
        for factor in evidence.covariates.factors.history(fit.node.index, fit.node.position + is_outcome, np.inf)
        if factor.value not in held and not factor.value.is_constant
    ]
    return [(subject, factor) for subject, factor in found if subject.assumed or not is_outcome]


def _rarer(evidence: Evidence, fit: Fit, people: Rows, taken: Numbers) -> float:
    """How many did the less common thing."""
    heads = evidence.heads[people]
    return float(heads.sum() / 2 if fit.variable.kind == "continuous" else min(heads @ taken, heads @ (1 - taken)))


class Histories:
    """Every model's left-out values, and their scores."""

    def __init__(self, evidence: Evidence, regressions: Sequence[Choice]) -> None:
        """`regressions` are the outcome's, at each step."""
        self.evidence = evidence
        every = [*choices(evidence), *doses(evidence), *regressions]
        tasks = [(choice, missed) for choice in every if (missed := left_out(evidence, choice.fit, choice.model))]
        self._choices = [choice for choice, _ in tasks]
        self.tallies = {subject: Tally() for _, missed in tasks for subject, _ in missed}
        self.times: dict[Subject, set[Node]] = defaultdict(set)  # at which each could be tested
        # For a model, and whether they are assumed away: at each node, how well each value predicts.
        self._strength: dict[tuple[str, bool], dict[Node, dict[Factor, float]]] = defaultdict(dict)
        self._scales: dict[Value, tuple[float, float]] = {}
        for first in range(0, len(tasks), _AT_ONCE):
            some = tasks[first : first + _AT_ONCE]
            found = parallel_map(lambda task: list(self._scores(*task)), some, worthwhile=evidence.sample.rows > 5_000)
            for (choice, _), scores in zip(some, found, strict=True):
                for subject, factors, score in scores:
                    self._add(choice.fit, subject, factors, score)

    def _add(self, fit: Fit, subject: Subject, factors: Sequence[Factor], score: Score) -> None:
        self.tallies[subject].add(score)
        self.times[subject].add(fit.node)
        variances = score.covariances.diagonal(axis1=1, axis2=2).max(axis=0)
        for factor, total, variance in zip(factors, score.total, variances, strict=True):
            if variance > 1e-6 and fit.variable is not self.evidence.timeline.outcome:
                strength = self._strength[fit.variable.name, subject.assumed].setdefault(fit.node, defaultdict(float))
                strength[factor] += total**2 / variance

    def _scores(self, choice: Choice, missed: LeftOut) -> Iterator[tuple[Subject, Sequence[Factor], Score]]:
        for (block,) in strata(self.evidence.analysis.context, [Block(choice.fit, choice.people)]).values():
            if residuals := self._residuals(choice, block.rows):
                by_subject: dict[Subject, list[tuple[Factor, AddedColumn]]] = defaultdict(list)
                for subject, factor in missed:
                    for column in self._columns(factor, block):
                        by_subject[subject].append((factor, column))
                for subject, pairs in by_subject.items():
                    factors, columns = zip(*pairs, strict=True)
                    yield subject, factors, residuals.score(columns)

    def _residuals(self, choice: Choice, people: Rows) -> Residuals | None:
        """None with few events, or fewer than the model has columns: the chi-square is then far from right."""
        evidence, fit, whole = self.evidence, choice.fit, count(people) == count(choice.people)
        among = slice(None) if whole else np.searchsorted(indices(choice.people), indices(people))
        mean, taken, counting = choice.probability[among], choice.taken[among], evidence.counting(people)
        is_dose = fit.variable.kind == "continuous"
        variance, residual = np.ones(len(mean)) if is_dose else mean * (1 - mean), taken - mean
        x = evidence.cohort.design([Block(fit, people)]).matrix
        if _rarer(evidence, fit, people, taken) < _FEWEST_EVENTS or counting.heads @ variance < len(x):
            return None
        if is_dose or fit.variable is evidence.timeline.outcome:  # whose spread its mean does not give
            squares = counting.mass @ residual**2
            if squares <= 1e-12 * (counting.mass @ np.square(taken, dtype=float)):  # nothing but rounding is left
                return None
            residual /= np.sqrt(squares / (counting.mass @ variance))
        return Residuals(x, residual, variance, counting)

    def _columns(self, factor: Factor, block: Block) -> Iterator[AddedColumn]:
        cohort, label = self.evidence.cohort, factor.column(block.now)
        everyone, complete = cohort.array(factor.value)
        values = everyone[block.rows]
        if not complete:
            yield AddedColumn(f"missing({label})", ~np.isfinite(values), 0, 1)
        if cohort.is_text(factor.value) or factor.encoding:
            if len(levels := np.unique(values[np.isfinite(values)])) <= MOST_LEVELS:
                yield from (AddedColumn(f"{label}={level}", values == level, 0, 1) for level in levels[1:])
            return
        if factor.value not in self._scales:
            weights = self.evidence.mass[: len(everyone)] * np.isfinite(everyone)
            x = np.where(weights > 0, everyone, 0).astype(float)
            centre = float(weights @ x / (weights.sum() or 1))
            scale = float(np.sqrt(weights @ (x - centre) ** 2 / (weights.sum() or 1)))
            self._scales[factor.value] = centre, scale if scale > 1e-9 * abs(centre) else np.inf
        centre, scale = self._scales[factor.value]
        yield AddedColumn(label, values if complete else np.where(np.isfinite(values), values, centre), centre, scale)

    def strongest(self) -> Iterator[tuple[str, bool, dict[Node, list[Factor]]]]:
        """For each denominator, at each time, the left-out values that predict best: as many as its events carry."""
        for (model, assumed), strengths in self._strength.items():
            chosen = {}
            for _, fit, people, taken, _ in self._choices:
                if fit.variable.name == model and (ranks := strengths.get(fit.node)):
                    room = int(_rarer(self.evidence, fit, people, taken) / _EVENTS_PER_VALUE)
                    chosen[fit.node] = sorted(ranks, key=ranks.__getitem__, reverse=True)[: max(1, min(PUT_BACK, room))]
            yield model, assumed, chosen


class HistoryTest(NamedTuple):
    model: str
    variable: str
    assumed: bool
    times: int  # with enough decisions of each kind to test
    p_value: float | None


def history_tests(histories: Histories) -> Iterator[HistoryTest]:
    for subject, tally in histories.tallies.items():
        times = len(histories.times[subject])
        yield HistoryTest(*subject, times, tally.p_value() if times else None)

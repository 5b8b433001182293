"""Does what a denominator model leaves out still predict the decision, and does putting it back matter?

At each time the left-out values get a score test: their products with the model's residuals, once the
model's own columns have been regressed out of them. It needs no second fit. The residuals of different
times are uncorrelated, so the times' scores add up.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from ltdsl.arrays import Floats, Numbers, Rows, count, indices
from ltdsl.assess.covariates import MOST_LEVELS
from ltdsl.assess.evidence import Evidence
from ltdsl.assess.probabilities import Choice, choices, free
from ltdsl.compiler.program import Fit
from ltdsl.compiler.terms import Factor
from ltdsl.compiler.timeline import Node
from ltdsl.engine.denominators import observed, strata
from ltdsl.engine.fitting import Task, fit_folds, predict_held_out
from ltdsl.engine.interface import Block
from ltdsl.engine.outcomes import scale_of
from ltdsl.learners.links import Link
from ltdsl.lint.reach import assumed_away
from ltdsl.threads import spread

PUT_BACK = 10  # the most values at one time
_EVENTS_PER_VALUE = 10
_FEWEST_EVENTS = 5


class Subject(NamedTuple):
    """What one test is about."""

    model: str
    variable: str
    assumed: bool  # by an `assume … ignores` line


class Score(NamedTuple):
    """One subject's columns, at one time."""

    subject: Subject
    fit: Fit
    labels: list[str]
    factors: list[Factor]
    total: Floats  # (columns,)
    covariances: Floats  # (2, columns, columns): as the model has it, and as the residuals do


@dataclass
class Tally:
    scores: list[Score] = field(default_factory=list)

    def p_value(self) -> float:
        """The better of two tests, doubled: with an effect for each time, and with one for each lag."""
        from scipy.special import chdtrc

        place = {label: i for i, label in enumerate(dict.fromkeys(x for one in self.scores for x in one.labels))}
        total, covariances = np.zeros(len(place)), np.zeros((2, len(place), len(place)))
        for score in self.scores:
            at = np.array([place[label] for label in score.labels])
            total[at] += score.total
            covariances[:, at[:, None], at] += score.covariances
        by_time = np.sum([_chi_square(score.total, score.covariances) for score in self.scores], axis=0)
        tests = (by_time, _chi_square(total, covariances))
        return min(1.0, 2 * min(float(chdtrc(df, statistic)) if df else 1.0 for statistic, df in tests))


def _chi_square(total: Floats, covariances: Floats) -> tuple[float, int]:
    """The statistic and its degrees of freedom. With rare events either covariance alone can be far too small."""
    sizes, directions = np.linalg.eigh(covariances[0])
    # The columns have unit variance, so a smaller size is a direction that the model already holds.
    kept = sizes > 1e-6 * max(1, sizes.max())
    whitened = directions[:, kept] / np.sqrt(sizes[kept])
    z = total @ whitened
    empirical = z @ np.linalg.pinv(whitened.T @ covariances[1] @ whitened, hermitian=True) @ z if kept.any() else 0
    return min(float(z @ z), float(empirical)), int(kept.sum())


def left_out(evidence: Evidence, fit: Fit) -> list[tuple[Subject, Factor]]:
    """The known values that are no term of a model: they reach it within an expression, or not at all.

    An outcome regression may rightly be short, so only what is assumed of it is tested.
    """
    if not fit.statement:
        return []
    is_outcome = fit.variable is evidence.timeline.outcome
    held = {term[0].value for term in fit.terms if len(term) == 1} | {named.value for named in fit.by}
    assumed = assumed_away(evidence.program, fit.variable, fit.node)
    found = [
        (Subject(fit.variable.name, factor.name, bool(assumed & 1 << factor.value.inputs.bit_length() >> 1)), factor)
        for factor in evidence.covariates.factors.history(fit.node.index, fit.node.position + is_outcome, np.inf)
        if factor.value not in held and not factor.value.is_constant
    ]
    return [(subject, factor) for subject, factor in found if subject.assumed or not is_outcome]


def _responses(evidence: Evidence) -> Iterator[Choice]:
    """Beside the yes-or-no choices: continuous decisions, and the outcome at its last step. Those are fitted here."""
    yield from choices(evidence)
    analysis, context = evidence.analysis, evidence.context()
    steps = [step for weights in analysis.weights.values() for step in weights]
    if not steps:
        return
    acted_on = {node for regime in analysis.regimes for node in regime.rules if node.position < steps[-1].end}
    others = [
        (fit, free(evidence, fit), observed(context, fit.node), Link.IDENTITY)
        for pool in evidence.program.denominators
        for fit in pool
        if fit.variable.kind == "continuous" and fit.node in acted_on
    ]
    uncensored = np.flatnonzero(evidence.mass[: evidence.sample.followed[steps[-1].end]])
    others.append(
        (steps[-1].regression, uncensored, analysis.batches[0].outcomes[-1], scale_of(evidence.timeline.outcome).link)
    )
    for fit, people, y, link in others:
        if count(people) and left_out(evidence, fit):
            regressions = fit_folds(context, Task([Block(fit, people)], y[None, people], link))
            yield Choice(
                fit.variable.name, fit, people, y[people], link.inverse(predict_held_out(context, regressions)[0])
            )


def _rarer(evidence: Evidence, fit: Fit, people: Rows, taken: Numbers) -> float:
    """How many did the less common thing."""
    heads = evidence.heads[people]
    return float(heads.sum() / 2 if fit.variable.kind == "continuous" else min(heads @ taken, heads @ (1 - taken)))


def _columns(evidence: Evidence, factor: Factor, people: Rows) -> Iterator[tuple[str, Floats]]:
    values, complete = evidence.cohort.array(factor.value)
    values = values[people]
    if not complete:
        yield "missing", ~np.isfinite(values)
    if evidence.cohort.is_text(factor.value) or factor.encoding:
        levels = np.unique(values[np.isfinite(values)])
        yield from ((f"={level}", values == level) for level in levels[1:] if len(levels) <= MOST_LEVELS)
    else:
        yield "", values if complete else np.nan_to_num(values, posinf=0, neginf=0)


def _scores(evidence: Evidence, task: tuple[Choice, list[tuple[Subject, Factor]]]) -> list[Score]:
    choice, missed = task
    blocks = strata(evidence.analysis.context, [Block(choice.fit, choice.people)]).values()
    return [score for (block,) in blocks for score in _in_stratum(evidence, choice, block.rows, missed)]


def _in_stratum(
    evidence: Evidence, choice: Choice, people: Rows, missed: list[tuple[Subject, Factor]]
) -> Iterator[Score]:
    fit, whole = choice.fit, count(people) == count(choice.people)
    among = slice(None) if whole else np.searchsorted(indices(choice.people), indices(people))
    probability, taken = choice.probability[among], choice.taken[among]
    heads, sampling, mass = evidence.heads[people], evidence.sampling[people], evidence.mass[people]
    if fit.variable.kind == "continuous" and not fit.variable.bounds:
        if not (deviation := np.sqrt(np.average((taken - probability) ** 2, weights=mass))):
            return
        probability, taken, information = probability / deviation, taken / deviation, np.ones(len(taken))
    else:
        information = probability * (1 - probability)
    x = evidence.cohort.design([Block(fit, people)]).matrix
    # With few events, or fewer than the model has columns, the chi-square is far from right.
    if _rarer(evidence, fit, people, taken) < _FEWEST_EVENTS or heads @ information < len(x):
        return
    # Rows are scaled by the root of their information, which makes the projection an ordinary one.
    root = np.sqrt(mass * np.maximum(information, 1e-12))
    x = x * root
    x /= np.maximum(np.sqrt(np.einsum("ij,ij->i", x, x)), 1e-300)[:, None]
    sizes, directions = np.linalg.eigh(x @ x.T)
    basis = (directions[:, sizes > 1e-11] / np.sqrt(sizes[sizes > 1e-11])).T @ x
    residual = mass * (taken - probability) / root

    by_subject: dict[Subject, list[tuple[str, Factor, Floats]]] = defaultdict(list)
    for subject, factor in missed:
        for suffix, values in _columns(evidence, factor, people):
            by_subject[subject].append((f"{factor.column(fit.node.index)}{suffix}", factor, values))
    for subject, columns in by_subject.items():
        labels, factors, arrays = zip(*columns, strict=True)
        z = np.array(arrays, float)
        z -= z[:, :1]
        z /= np.maximum(z[:, :: max(1, z.shape[1] // 2000)].std(axis=1), 1e-3 * np.abs(z).max(axis=1) + 1e-300)[:, None]
        z *= root
        z -= (z @ basis.T) @ basis
        expected = z @ z.T if evidence.sample.weight is None else (z * sampling) @ z.T
        z *= residual
        total = z.sum(axis=1)
        if evidence.sample.cluster is not None:
            z = np.array([np.bincount(evidence.sample.cluster[people], row) for row in z])
        elif evidence.sample.frequency is not None:
            z /= np.sqrt(heads)
        subject = subject._replace(model=choice.model)
        yield Score(subject, fit, list(labels), list(factors), total, np.array([expected, z @ z.T]))


class Histories:
    """Every denominator's left-out values, and their scores."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        tasks = [(choice, missed) for choice in _responses(evidence) if (missed := left_out(evidence, choice.fit))]
        self.choices = [choice for choice, _ in tasks]
        self.tallies = {
            subject._replace(model=choice.model): Tally() for choice, missed in tasks for subject, _ in missed
        }
        for scores in spread(partial(_scores, evidence), tasks, worthwhile=evidence.sample.rows > 5_000):
            for score in scores:
                self.tallies[score.subject].scores.append(score)

    def strongest(self, model: str, assumed: bool) -> dict[Node, list[Factor]]:
        """At each time, as many of the left-out values as its events can carry: those that predict best."""
        strength: dict[Node, dict[Factor, float]] = defaultdict(lambda: defaultdict(float))
        for score in (score for tally in self.tallies.values() for score in tally.scores):
            if (score.fit.variable.name, score.subject.assumed) == (model, assumed):
                variances = score.covariances.diagonal(axis1=1, axis2=2).max(axis=0)
                for factor, total, variance in zip(score.factors, score.total, variances, strict=True):
                    if variance > 1e-6:
                        strength[score.fit.node][factor] += total**2 / variance
        chosen = {}
        for _, fit, people, taken, _ in self.choices:
            room = max(1, min(PUT_BACK, int(_rarer(self.evidence, fit, people, taken) / _EVENTS_PER_VALUE)))
            if ranks := strength[fit.node]:
                chosen[fit.node] = sorted(ranks, key=ranks.__getitem__, reverse=True)[:room]
        return chosen


class HistoryTest(NamedTuple):
    model: str
    variable: str
    assumed: bool
    times: int  # with enough decisions of each kind to test
    p_value: float | None


def history_tests(histories: Histories) -> Iterator[HistoryTest]:
    for subject, tally in histories.tallies.items():
        times = len({score.fit for score in tally.scores})
        yield HistoryTest(*subject, times, tally.p_value() if times else None)

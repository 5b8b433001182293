"""Watch the last horizon's backward pass once more: each step's regression, and its targeting.

A regression's response is the outcome at the last step, and the next step's targeted prediction before it.
"""

import threading
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from ltdsl.assess.covariates import standardised
from ltdsl.assess.evidence import Evidence
from ltdsl.assess.groups import GroupComparison, head_count, read_groups
from ltdsl.assess.probabilities import Choice
from ltdsl.assess.targeting import TargetingStep, of_clever_covariate, of_update
from ltdsl.compiler.program import Step
from ltdsl.engine.estimators.backward import backward_pass
from ltdsl.engine.estimators.tmle import Tmle
from ltdsl.engine.family import family_of
from ltdsl.engine.inference.influence import Update
from ltdsl.engine.nuisance.regressions import Prediction
from ltdsl.learners.links import Link
from ltdsl.util.arrays import Flags, Floats, Integers, Rows, indices

EXTREME = 1e-4
SPARSE = 10
_KEY_FEATURES = 6


class OutcomeCalibration(NamedTuple):
    regime: str
    steps: str  # "last" or "earlier"
    group: int
    people: int
    predicted: float
    observed: float
    se: float
    p_value: float


class Residual(NamedTuple):
    regime: str
    feature: str
    group: int
    people: int
    value: float
    residual: float
    se: float
    p_value: float


class Predictions(NamedTuple):
    regime: str
    time: float | None
    step: str
    people: int  # who had followed the regime until this step
    min: float
    max: float
    extreme: int  # within EXTREME of a bound
    impossible: int  # of an unbounded outcome: beyond every observed one
    beyond_followers: int  # outside the range of the predictions for this step's followers
    beyond_data: int  # the regime gives a column a value outside its range in the fit


class Cell(NamedTuple):
    time: float | None
    step: str
    term: str
    level: int
    people: int
    events: int | None  # at the last step, for a risk


def is_assumed(evidence: Evidence) -> bool:
    """Whether an `assume` line is about the outcome."""
    return any(line.variable is evidence.timeline.outcome for line in evidence.program.assumptions)


class Watched:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.scale = evidence, family_of(evidence.timeline.outcome)
        self.context, self.link = evidence.context(variance="influence"), self.scale.link
        self.targeting: list[TargetingStep] = []
        self.predictions: list[Predictions] = []
        self.responses: list[Choice] = []  # if something is assumed of the outcome: under the regime followed longest
        followed = Counter(stage.regime for stage in evidence.stages() if stage.after.any())
        self._tested = max(followed, key=followed.__getitem__, default=None) if is_assumed(evidence) else None
        self.cells: dict[Cell, None] = {}
        self._calibration: dict[tuple[str, str], Floats] = defaultdict(lambda: np.zeros(1))
        self._residuals: dict[tuple[str, str], Floats] = defaultdict(lambda: np.zeros(1))
        self._arriving = {(stage.regime, stage.step): stage.people for stage in evidence.stages()}
        self._features: list[str] | None = None
        self._seen: set[Step] = set()
        self._lock = threading.Lock()
        for batch in evidence.analysis.batches:
            backward_pass(self.context, batch.only(batch.regimes, batch.horizons[-1:]), Tmle(), self._watch)
        self.targeting.reverse()
        self.predictions.reverse()
        if evidence.program.settings.targeting == "covariate":
            self.targeting = list(of_clever_covariate(evidence))
        self.calibration = [
            OutcomeCalibration(
                *key,
                group.group,
                group.people,
                *self._unscaled(group.predicted, group.observed),
                self._wide(group.se),
                group.p_value,
            )
            for key in self._calibration
            for group in read_groups(self._calibration[key])
        ]
        self.residuals = [
            Residual(
                *key,
                group.group,
                group.people,
                group.value,
                self._wide(group.observed - group.predicted),
                self._wide(group.se),
                group.p_value,
            )
            for key in sorted(self._residuals, key=lambda key: (self._features or []).index(key[1]))
            for group in read_groups(self._residuals[key])
        ]
        del self._arriving

    def _wide(self, difference: float) -> float:
        return float(self.scale.width * difference)

    def _unscaled(self, a: float, b: float) -> tuple[float, float]:
        return self.scale.low + self._wide(a), self.scale.low + self._wide(b)

    def _watch(self, update: Update) -> None:
        with self._lock:
            self.targeting += of_update(self.evidence, update)
            self._fit(update.q)
            self._predict(update.q)

    def _fit(self, prediction: Prediction) -> None:
        """The response against its prediction as observed, among the people in the fit."""
        evidence, step = self.evidence, prediction.step
        fitted = prediction.shares[0].regression.task.fitted
        assert fitted is not None
        if not evidence.mass.all():
            fitted = indices(fitted)[evidence.mass[fitted] > 0]
        by_fold = [
            regression.model.predict(regression.design.matrix, _last(responses, len(regression.task.y)))[0]
            for regression, responses in prediction.shares
        ]
        everyone = slice(0, len(by_fold[0]))
        predicted = self.link.inverse(self.context.held_out(by_fold, everyone)[fitted])
        response = self.context.held_out([z[-1] for z in prediction.z], everyone)[fitted]
        if prediction.regime is self._tested:
            self.responses.insert(
                0, Choice(evidence.timeline.outcome.name, step.regression, fitted, response.copy(), predicted)
            )
        mass = evidence.mass[fitted]
        spread = predicted * (1 - predicted) if self.link is Link.LOGIT else np.ones(len(predicted))
        spread *= mass @ (response - predicted) ** 2 / max(float(mass @ spread), 1e-300)
        comparison = GroupComparison(response, predicted, spread, evidence.counting(fitted))
        is_last = step is list(evidence.analysis.weights[prediction.regime])[-1]
        key = prediction.regime.name, "last" if is_last else "earlier"
        self._calibration[key] = self._calibration[key] + comparison.totals(predicted, 10)
        if self._features is None:
            self._features = self._key_features(step, fitted, response)
        for covariate in (each for each in evidence.covariates.at(step) if each.name in self._features):
            values = covariate.values[fitted]
            if np.isfinite(values).all():
                key = prediction.regime.name, covariate.name
                self._residuals[key] = self._residuals[key] + comparison.totals(values, 5)
        if step not in self._seen or evidence.program.settings.fit_on == "followers":
            self._seen.add(step)
            has_events = is_last and evidence.timeline.outcome.kind == "binary"
            self._sparse_cells(prediction, fitted, response if has_events else None)

    def _key_features(self, step: Step, people: Rows, response: Floats) -> list[str]:
        """Those that go most with the outcome, or with its square, but numbers before indicators."""
        mass = self.evidence.mass[people]
        covariates, x = standardised(self.evidence.covariates.at(step), people, mass)
        terms = {term[0].column(step.regression.node.index) for term in step.regression.terms}
        indicators = {each.name for each in covariates if each.is_binary and each.name.partition("=")[0] in terms}
        centred = mass * (response - np.average(response, weights=mass))
        strength = (x @ centred) ** 2 + ((x * x) @ centred) ** 2 / 2
        ranking = sorted(range(len(x)), key=lambda i: (covariates[i].is_binary, -strength[i]))
        # An indicator that is in a GLM has a mean residual of exactly 0.
        return [covariates[i].name for i in ranking if covariates[i].name not in indicators][:_KEY_FEATURES]

    def _sparse_cells(self, prediction: Prediction, fitted: Rows, events: Floats | None) -> None:
        design, heads = prediction.shares[0].regression.design, self.evidence.heads[fitted]
        for name, column, centre in zip(design.columns[1:], design.matrix[1:], design.centres[1:], strict=True):
            if centre in (0, 1) and (((values := column[fitted] + centre) == 0) | (values == 1)).all():
                for level in (0, 1):
                    members = heads * (values == level)
                    people, seen = round(members.sum()), None if events is None else head_count(members, events)
                    if 0 < people < heads.sum() and (people < SPARSE or seen in (0, people)):
                        self.cells[Cell(*self.evidence.when(prediction.step), name, level, people, seen)] = None

    def _predict(self, prediction: Prediction) -> None:
        evidence, people = self.evidence, self._arriving[prediction.regime, prediction.step]
        initial = [eta[-1] for eta in prediction.initial]
        q, seen = (
            self.link.inverse(self.context.held_out(initial, rows)) for rows in (people, prediction.followers.people)
        )
        extreme = impossible = np.zeros(len(q), bool)
        if self.link is Link.LOGIT:
            extreme = (q < EXTREME) | (q > 1 - EXTREME)
        else:
            batch = prediction.batch
            ends = np.flatnonzero(evidence.mass[: evidence.sample.followed[batch.horizons[-1].position]])
            impossible = _outside(q, batch.outcomes[-1, ends]) if len(ends) else impossible
        kinds = extreme, impossible, _outside(q, seen), self._beyond_data(prediction, people)
        heads = evidence.heads[people]
        a, b, c, d = (head_count(heads, kind) for kind in kinds)
        keys = prediction.regime.name, *evidence.when(prediction.step)
        self.predictions.append(Predictions(*keys, round(heads.sum()), *self._unscaled(q.min(), q.max()), a, b, c, d))

    def _beyond_data(self, prediction: Prediction, people: Integers) -> Flags:
        task, design, *_ = prediction.shares[0].regression
        change = design.under(prediction.intervention)
        beyond = np.zeros(len(people), bool)
        for column, values in zip(change.columns, change.values, strict=True):
            beyond |= _outside(values[people], design.matrix[column][task.fitted])
        return beyond


def _last(responses: slice, among: int) -> slice:
    last = range(among)[responses][-1]
    return slice(last, last + 1)


def _outside(values: Floats, seen: Floats) -> Flags:
    slack = 1e-9 * (1 + np.abs(seen).max())
    return np.asarray((values < seen.min() - slack) | (values > seen.max() + slack))

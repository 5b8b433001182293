"""The outcome regressions of a backward pass: `fit` and `predict`, with the folds, warm starts, chunks and threads.

All of a batch's regimes and horizons share each step's design, and are fitted as one regression.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ltdsl.compiler.interventions import Intervention, branch_interventions, step_interventions
from ltdsl.compiler.program import Move, Regime, Step
from ltdsl.compiler.values import Value
from ltdsl.engine.context import Context
from ltdsl.engine.findings import Log, Response
from ltdsl.engine.interface import Block
from ltdsl.engine.nuisance.batches import Batch
from ltdsl.engine.nuisance.draws import Rule
from ltdsl.engine.nuisance.fitting import Regression, Task, fit_folds, predict
from ltdsl.engine.nuisance.pooled import PooledRegressions
from ltdsl.engine.nuisance.weights import Followers
from ltdsl.learners.interface import Model, Start
from ltdsl.learners.links import CERTAIN, Link
from ltdsl.util.arrays import Floats, Integers, Rows
from ltdsl.util.threads import parallel_map

_HELD_AT_ONCE = 2**24  # predictions under one regime


class Regressand(NamedTuple):
    """What is regressed at a step, for some of the horizons after it."""

    step: Step
    horizons: slice  # of the batch's
    link: Link
    y: Floats  # (folds, horizons, regimes, people at the step's start)


class Share(NamedTuple):
    """One regime's responses, within a regression that it may share with others."""

    regression: Regression
    responses: slice

    def predict(self, context: Context, intervention: Intervention, rows: Integers | None = None) -> Floats:
        """link(Q). Given `rows`, everyone else's is left at 0."""
        if rows is None:
            eta = predict(context, *self, intervention)
        else:
            eta = np.zeros(self.regression.task.y[self.responses].shape)
            if len(rows):
                eta[:, rows] = predict(context, *self, intervention, rows)
        return eta.clip(-CERTAIN, CERTAIN, out=eta) if self.regression.task.link is Link.LOGIT else eta

    def part(self, horizons: slice) -> "Share":
        own = range(len(self.regression.task.y))[self.responses][horizons]
        return Share(self.regression, slice(own.start, own.stop, own.step))


class Prediction(NamedTuple):
    """Q at one step under one regime, before it is targeted. The sequences have one item for each fold."""

    context: Context
    batch: Batch
    step: Step
    regime: Regime
    intervention: Intervention  # the regime's fixed decisions: for a follower, their own
    horizons: slice  # of the batch's
    link: Link
    shares: Sequence[Share]
    initial: Sequence[Floats]  # link(Q): (horizons, people at the step's start)
    z: Sequence[Floats]  # likewise; a view of the pass's Z

    @property
    def followers(self) -> Followers:
        return self.batch.weights[self.regime][self.step]

    def held_out(self, people: Rows, horizons: slice = slice(None)) -> tuple[Floats, Floats]:
        """link(Q) and Z: (horizons, these people)."""
        initial, z = ([values[horizons] for values in by_fold] for by_fold in (self.initial, self.z))
        return self.context.held_out(initial, people), self.context.held_out(z, people)

    def update(self, epsilon: Floats, out: Sequence[Floats], natural: Value | None = None) -> Floats | None:
        """Writes Q* under the regime into `out`. Under `odds`, returns its gradient in the propensity.

        Where the step's decision is drawn or set from `natural`, Q* is averaged over the rule's draws.
        """
        context, node = self.context, self.step.nodes[0]
        if node not in self.regime.stochastic:
            for eta, z in zip(self.initial, out, strict=True):
                self._fluctuated(eta, epsilon, z)
            return None
        rule, interventions = branch_interventions(context.program, self.regime, self.step, self.intervention, natural)
        draws = Rule(context, self.regime, node, self.batch.probabilities).draws(slice(0, out[0].shape[1]), rule)
        gradient = np.zeros((len(out), *out[0].shape)) if rule.odds else None
        for fold, (share, z) in enumerate(zip(self.shares, out, strict=True)):
            if len(draws) == 1:
                self._fluctuated(share.predict(context, interventions[0]), epsilon, z)
                continue
            z[:], drawn = 0, np.empty(z.shape)
            for draw, intervention in zip(draws, interventions, strict=True):
                self._fluctuated(share.predict(context, intervention), epsilon, drawn)
                if gradient is not None and draw.gradient is not None:
                    gradient[fold] += draw.gradient * drawn
                z += np.multiply(drawn, draw.probability, out=drawn)
        return gradient

    def _fluctuated(self, eta: Floats, epsilon: Floats, out: Floats) -> None:
        if epsilon.ndim == 1:
            self.link.shifted_inverse(eta, epsilon, out)
        else:
            self.link.inverse(eta + epsilon, out=out)


class StepFit(NamedTuple):
    regressand: Regressand
    shares: dict[int, list[Share]]  # by regime, then fold. A regime that nobody follows this far may have no fit


class OutcomeRegressions:
    def __init__(self, context: Context, batch: Batch, method: str) -> None:
        self._context, self._batch, self._method = context, batch, method
        self._interventions = [step_interventions(context.program, regime) for regime in batch.regimes]
        self._neighbours: dict[tuple[int, int], Model] = {}
        self._findings: list[Log] = []
        self._pooled: PooledRegressions | None = None
        if batch.steps and batch.steps[0].regression.pooled:  # every time's rows serve, also those past the horizons
            moves = {r: [[Move(step, r) for step in context.program.steps[r]]] for r in batch.regimes}
            self._pooled = PooledRegressions(
                context, moves, batch.outcome, method, batch.probabilities, len(batch.steps)
            )
            self._findings.append(self._pooled.findings)

    @property
    def findings(self) -> Log:
        return [found for own in self._findings for found in own]

    def fit(self, regressand: Regressand) -> StepFit:
        """On the step's terms, among those uncensored at its end; or, with `fit_on = followers`, each regime's."""
        context, batch, (step, horizons, link, y) = self._context, self._batch, regressand
        context.progress(f"Backward pass ({self._method})", batch.steps[::-1].index(step), len(batch.steps))
        if self._pooled:
            return StepFit(regressand, dict(self._from_pool(self._pooled, regressand)))
        regimes, folds, people = batch.regimes, len(y), y.shape[-1]
        times = [context.program.timeline.time_of(horizon) for horizon in batch.horizons[horizons]]
        blocks, apart = [Block(step.regression, slice(0, people))], context.settings.fit_on == "followers"
        groups = [[r] for r in range(len(regimes))] if apart else [list(range(len(regimes)))]
        tasks: list[Task] = []
        for group in groups:
            rows = (
                batch.weights[regimes[group[0]]][step].people if apart else slice(0, context.sample.followed[step.end])
            )
            responses = [Response(self._method, regimes[r].name, time) for time in times for r in group]
            for fold, own in enumerate(y):
                task = Task(blocks, own[:, group[0]] if apart else own.reshape(-1, people), link, rows, responses)
                tasks.append(task._replace(start=self._start(fold, group, len(responses))))
        fitted, shares = fit_folds(context, tasks), {}
        for number, group in enumerate(groups):
            if regressions := list(filter(None, fitted[number * folds : (number + 1) * folds])):
                self._findings += [regression.findings for regression in regressions]
                if link is batch.family.link:
                    self._neighbours |= {(fold, group[0]): own.model for fold, own in enumerate(regressions)}
                for i, r in enumerate(group):
                    shares[r] = [Share(regression, slice(i, None, len(group))) for regression in regressions]
        return StepFit(regressand, shares)

    def _from_pool(self, pooled: PooledRegressions, regressand: Regressand) -> Iterator[tuple[int, list[Share]]]:
        """Each horizon takes the regression for its distance. Z is only targeted, and not regressed."""
        batch, (step, horizons, _, y) = self._batch, regressand
        steps, fitted = self._context.program.steps[batch.regimes[0]], slice(0, self._context.sample.followed[step.end])
        distances = [
            sum(step.start < other.start < end.position for other in steps) for end in batch.horizons[horizons]
        ]
        for r, regime in enumerate(batch.regimes):
            if found := pooled.at(regime, [Block(step.regression, slice(0, y.shape[-1]))], step.lines, distances):
                tasks = (own.task._replace(y=y[fold, :, r], fitted=fitted) for fold, own in enumerate(found))
                yield r, [Share(own._replace(task=task), slice(None)) for own, task in zip(found, tasks, strict=True)]

    def _start(self, fold: int, group: list[int], responses: int) -> Start | None:
        """The most alike of the next step's regressions is the one equally far from its horizon."""
        if (model := self._neighbours.get((fold, group[0]))) is None:
            return None
        farthest = len(model.summary.constant) - len(group)
        return Start(model, [min(i, farthest + i % len(group)) for i in range(responses)])

    def predict(self, fit: StepFit, z: Floats, then: Callable[[list[Prediction]], None], together: bool) -> None:
        """Hands on Q under each regime, side by side or `together`. A large study's come a few horizons at a time."""
        context, batch, (step, horizons, link, y) = self._context, self._batch, fit.regressand
        few = max(1, _HELD_AT_ONCE // y.shape[-1])

        def hand_on(first: int, group: list[int]) -> None:
            some, predictions = slice(horizons.start + first, min(horizons.start + first + few, horizons.stop)), []
            for r in group:
                regime, intervention = batch.regimes[r], self._interventions[r][step]
                shares = [share.part(slice(first, first + few)) for share in fit.shares[r]]
                wanted = zip(shares, self._wanted(step, regime), strict=True)
                initial = [share.predict(context, intervention, rows) for share, rows in wanted]
                own = list(z[:, some, r, : y.shape[-1]])
                predictions += [
                    Prediction(context, batch, step, regime, intervention, some, link, shares, initial, own)
                ]
            then(predictions)

        groups = [list(fit.shares)] if together else [[r] for r in fit.shares]
        for first in range(0, y.shape[1], few):
            parallel_map(partial(hand_on, first), groups, worthwhile=y.size > 20_000)

    def _wanted(self, step: Step, regime: Regime) -> Sequence[Integers | None]:
        """Whom each fold must predict for: those it holds out, and those it learns from next. None is everyone."""
        context, is_first = self._context, step is self._batch.steps[0]
        is_cheap = step.regression.learner.kind == "glm"
        if is_cheap or (not is_first and (context.settings.fit_on == "all" or self._method == "sdr")):
            return [None] * len(context.folds)
        learnt_from = np.zeros(context.sample.rows, bool)
        if not is_first:
            learnt_from[self._batch.arriving(regime, step).people] = True
        followed = context.sample.followed[step.start]
        return [None if out is None else np.flatnonzero((learnt_from | out)[:followed]) for out in context.folds]

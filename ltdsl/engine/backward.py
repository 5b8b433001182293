"""The backward pass: TMLE, and g-computation where it is not targeted.

All of a batch's regimes and horizons share each step's design, and are fitted as one regression.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ltdsl.arrays import Floats, Numbers
from ltdsl.compiler.program import Regime, Step
from ltdsl.compiler.timeline import Node
from ltdsl.compiler.worlds import step_worlds
from ltdsl.engine.context import Context, Response
from ltdsl.engine.fitting import Regression, Task, fit, predict
from ltdsl.engine.folds import held_out
from ltdsl.engine.interface import Block
from ltdsl.engine.outcomes import scale_of
from ltdsl.engine.targeting import target
from ltdsl.engine.weights import Followers, Weights
from ltdsl.learners.interface import Model, Start
from ltdsl.learners.links import CERTAIN, Link
from ltdsl.threads import spread


class Batch(NamedTuple):
    """Regimes that cut the timeline into the same steps."""

    regimes: Sequence[Regime]
    weights: Sequence[Weights]  # for each regime
    horizons: Sequence[Node]
    outcomes: Numbers  # (horizons, people)


class Estimates(NamedTuple):
    values: Floats  # (horizons, regimes)
    influence: Floats | None  # (horizons, regimes, people)


class Share(NamedTuple):
    """One regime's responses, within a regression that it may share with others."""

    regression: Regression
    responses: slice


class Update(NamedTuple):
    """One regime's targeting at one step, for whoever watches the pass. Its arrays are reused afterwards."""

    step: Step
    regime: Regime
    horizons: slice  # of the batch's: those after this step
    shares: Sequence[Share]  # one for each fold
    response: Sequence[Floats]  # Z for each fold: (horizons, people at the step's start)
    initial: Sequence[Floats]  # link(Q) under the regime, likewise
    followers: Followers
    epsilon: Floats  # (horizons,)
    residual: Floats  # Z − Q*: (horizons, followers)


Watcher = Callable[[Update], None]  # may be called from several threads, for different regimes


class BackwardPass:
    def __init__(self, context: Context, batch: Batch, method: str, watchers: Sequence[Watcher] = ()) -> None:
        self.context, self.batch, self.method, self.watchers = context, batch, method, watchers
        self.link = scale_of(context.program.timeline.outcome).link
        self.worlds = [step_worlds(context.program, regime) for regime in batch.regimes]
        shape = (len(batch.horizons), len(batch.regimes), context.sample.rows)
        # Z starts as the outcome. A step overwrites it only for those followed at its start, so
        # whoever left before it keeps the 1 of their event, or the 0 of their competing event.
        self.z = np.empty((len(context.folds), *shape))
        self.z[:] = batch.outcomes[:, None]
        self.influence = np.zeros(shape) if method == "tmle" else None
        self._neighbours: dict[tuple[int, int], Model] = {}

    def run(self) -> Estimates:
        context, batch, sample = self.context, self.batch, self.context.sample
        steps = [s for s in batch.weights[0] if s.start < batch.horizons[-1].position and sample.followed[s.start]]
        for done, step in enumerate(reversed(steps)):
            context.progress(f"Backward pass ({self.method})", done, len(steps))
            later = slice(sum(horizon.position < step.start for horizon in batch.horizons), None)
            z = self.z[:, later, :, : sample.followed[step.start]]
            shares = [self._fit(step, later, z[fold], fold) for fold in range(len(z))]
            # A regime that nobody follows this far may have no fit, and has no estimate.
            fitted = [r for r in range(len(batch.regimes)) if all(r in by_regime for by_regime in shares)]
            spread(partial(self._advance, step, later, z, shares), fitted, worthwhile=z.size > 20_000)
            del shares  # hold one step's design at a time

        first = held_out(context.folds, list(self.z), slice(None))
        values = sample.mean(first)
        if self.influence is not None:
            first -= values[..., None]
            self.influence += first
            if sample.weight is not None:
                self.influence *= sample.weight
        return Estimates(values, self.influence)

    def _fit(self, step: Step, later: slice, z: Floats, fold: int) -> dict[int, Share]:
        """Regress Z (horizons, regimes, people) on the step's terms, among those uncensored at its end."""
        context, regimes = self.context, self.batch.regimes
        times = [context.program.timeline.time_of(horizon) for horizon in self.batch.horizons[later]]
        blocks = [Block(step.regression, slice(0, z.shape[-1]))]
        followers_only = context.program.settings.fit_on == "followers"
        shares: dict[int, Share] = {}
        for group in [[r] for r in range(len(regimes))] if followers_only else [list(range(len(regimes)))]:
            y = z[:, group[0]] if followers_only else z.reshape(-1, z.shape[-1])
            rows = (
                self.batch.weights[group[0]][step].people
                if followers_only
                else slice(0, context.sample.followed[step.end])
            )
            responses = [Response(self.method, regimes[r].name, time) for time in times for r in group]
            regression = fit(
                context, Task(blocks, y, self.link, rows, responses), fold, self._start(fold, group, len(y))
            )
            if regression:
                self._neighbours[fold, group[0]] = regression.model
                shares |= {r: Share(regression, slice(i, None, len(group))) for i, r in enumerate(group)}
        return shares

    def _start(self, fold: int, group: list[int], responses: int) -> Start | None:
        """The most alike of the next step's regressions is the one equally far from its horizon."""
        if (model := self._neighbours.get((fold, group[0]))) is None:
            return None
        farthest = len(model.summary.constant) - len(group)
        return Start(model, [min(i, farthest + i % len(group)) for i in range(responses)])

    def _advance(self, step: Step, later: slice, z: Floats, by_fold: list[dict[int, Share]], r: int) -> None:
        """Predict Q under the regime, target it on the followers, and make it the next Z."""
        context, folds = self.context, self.context.folds
        shares, response = [by_regime[r] for by_regime in by_fold], list(z[:, :, r])
        initial = [predict(context, *share, self.worlds[r][step]) for share in shares]
        for eta in initial if self.link is Link.LOGIT else ():
            eta.clip(-CERTAIN, CERTAIN, out=eta)

        epsilon = np.zeros(len(response[0]))
        people, inverse = followers = self.batch.weights[r][step]
        if self.influence is not None and len(people):
            weights = context.sample.fit_weights
            residual = held_out(folds, response, people)
            epsilon, updated = target(
                self.link,
                held_out(folds, initial, people),
                residual,
                inverse if weights is None else inverse * weights[people],
            )
            residual -= updated
            for watcher in self.watchers:
                watcher(
                    Update(step, self.batch.regimes[r], later, shares, response, initial, followers, epsilon, residual)
                )
            for curve, term in zip(self.influence[later, r], residual * inverse, strict=True):
                np.add.at(curve, people, term)
        for eta, out in zip(initial, response, strict=True):
            self.link.shifted_inverse(eta, epsilon, out)

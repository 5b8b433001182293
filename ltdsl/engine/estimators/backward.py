"""The backward pass: TMLE; g-computation, where it is not targeted; and `sdr`, which corrects Z instead.

All of a batch's regimes and horizons share each step's design, and are fitted as one regression.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ltdsl.compiler.interventions import branch_interventions, step_interventions
from ltdsl.compiler.program import Regime, Step
from ltdsl.compiler.timeline import Node
from ltdsl.compiler.values import Value
from ltdsl.engine.context import Context, Response
from ltdsl.engine.estimators.sdr import Correction, carried_back, pseudo_outcome
from ltdsl.engine.interface import Block
from ltdsl.engine.nuisance.denominators import Probabilities, observed, of_observed
from ltdsl.engine.nuisance.draws import Rule
from ltdsl.engine.nuisance.fitting import Task, fit_folds
from ltdsl.engine.nuisance.folds import held_out
from ltdsl.engine.nuisance.weights import Followers, Weights
from ltdsl.engine.outcomes import scale_of
from ltdsl.engine.predictions import (
    Fluctuation,
    Prediction,
    Share,
    Targeting,
    average_over_draws,
    each_alone,
    fluctuated,
    linear_predictor,
    untargeted,
    unweighted,
)
from ltdsl.learners.interface import Model, Start
from ltdsl.learners.links import Link
from ltdsl.util.arrays import Floats, Integers, Numbers, Rows
from ltdsl.util.threads import parallel_map


class Batch(NamedTuple):
    """Regimes that cut the timeline into the same steps."""

    regimes: Sequence[Regime]
    weights: Sequence[Weights]  # for each regime
    horizons: Sequence[Node]
    outcomes: Numbers  # (horizons, people)
    probabilities: Probabilities  # what `odds` tilts


class Estimates(NamedTuple):
    values: Floats  # (horizons, regimes)
    influence: Floats | None  # (horizons, regimes, people)
    plug_in: Floats | None = None  # its part Q* − ψ, before the sampling weight


class Update(NamedTuple):
    """One regime's targeting at one step, for whoever watches the pass. Its arrays are reused afterwards."""

    step: Step
    regime: Regime
    horizons: slice  # of the batch's: those after this step, which `sdr` takes in two parts
    link: Link
    shares: Sequence[Share]  # one for each fold
    response: Sequence[Floats]  # Z for each fold: (horizons, people at the step's start)
    initial: Sequence[Floats]  # link(Q), likewise, with the regime's fixed decisions set: for a follower, their own
    followers: Followers
    epsilon: Floats  # (horizons,)
    residual: Floats  # Z − Q*: (horizons, followers)
    influence: Floats  # from this step on: (horizons, people at its start). The robust variance rescales it


Watcher = Callable[[Update], None]  # may be called from several threads, for different regimes


_HELD_AT_ONCE = 2**24  # predictions under one regime


def _in_pieces(
    later: slice, shares: dict[int, list[Share]], people: int
) -> Iterator[tuple[slice, dict[int, list[Share]]]]:
    """A few horizons at a time, each with its responses, so that a large study's predictions fit in memory."""
    few, horizons = max(1, _HELD_AT_ONCE // people), later.stop - later.start

    def some(share: Share, piece: slice) -> Share:
        own = range(len(share.regression.task.y))[share.responses][piece]
        return Share(share.regression, slice(own.start, own.stop, own.step))

    for first in range(0, horizons, few):
        piece = slice(first, min(first + few, horizons))
        theirs = {r: [some(share, piece) for share in by_fold] for r, by_fold in shares.items()}
        yield slice(later.start + piece.start, later.start + piece.stop), theirs


class BackwardPass:
    def __init__(
        self,
        context: Context,
        batch: Batch,
        method: str,
        watchers: Sequence[Watcher] = (),
        joint: Targeting | None = None,
    ) -> None:
        """`joint` targets all the regimes at a step together, in place of one ε for each."""
        self.context, self.batch, self.method, self.watchers, self.joint = context, batch, method, watchers, joint
        self.link = scale_of(context.program.timeline.outcome).link
        self.interventions = [step_interventions(context.program, regime) for regime in batch.regimes]
        last, followed = batch.horizons[-1].position, context.sample.followed
        self.steps = [step for step in batch.weights[0] if step.start < last and followed[step.start]]
        shape = (len(batch.horizons), len(batch.regimes), context.sample.rows)
        # Z starts as the outcome. A step overwrites it only for those followed at its start, so
        # whoever left before it keeps the 1 of their event, or the 0 of their competing event.
        self.z = np.empty((len(context.folds), *shape))
        self.z[:] = batch.outcomes[:, None]
        self.influence = None if method == "gcomp" else np.zeros(shape)
        self._unsolved = np.zeros(shape[:2])  # the mean of the influence curve's terms that are not targeted
        self._corrections: list[list[Correction]] = [[] for _ in batch.regimes]  # for `sdr`: from the later steps
        self._fresh: list[list[Correction]] = [[] for _ in batch.regimes]  # and from this one
        self._neighbours: dict[tuple[int, int], Model] = {}

    def run(self) -> Estimates:
        context, sample = self.context, self.context.sample
        for done, step in enumerate(reversed(self.steps)):
            context.progress(f"Backward pass ({self.method})", done, len(self.steps))
            for later, link in self._regressions(step):
                shares = self._fit(step, later, link)
                # A regime that nobody follows this far may have no fit, and has no estimate.
                groups = [list(shares)] if self.joint else [[r] for r in shares]
                large = self.z[:, later, :, : sample.followed[step.start]].size > 20_000
                for horizons, theirs in _in_pieces(later, shares, sample.followed[step.start]):
                    parallel_map(partial(self._advance, step, horizons, link, theirs), groups, worthwhile=large)
                del shares, theirs  # hold one step's design at a time
            for r, weights in enumerate(self.batch.weights if self.method == "sdr" else ()):
                carried = carried_back(self._corrections[r], weights[step].alone or weights[step], sample.rows)
                self._corrections[r], self._fresh[r] = carried + self._fresh[r], []

        first = held_out(context.folds, list(self.z), slice(None))
        values = sample.mean(first) + self._unsolved
        first -= values[..., None]
        if self.influence is not None:
            self.influence += first
            if sample.weight is not None:
                self.influence *= sample.weight
        return Estimates(values, self.influence, first)

    def _regressions(self, step: Step) -> list[tuple[slice, Link]]:
        """The horizons after a step. A pseudo-outcome has no bounds, so it is fitted by least squares."""
        positions = [horizon.position for horizon in self.batch.horizons]
        first = sum(position < step.start for position in positions)
        following = self.steps[self.steps.index(step) + 1 :] if self.method == "sdr" else []
        pseudo = sum(position < following[0].start for position in positions) if following else len(positions)
        parts = [(slice(first, pseudo), self.link), (slice(pseudo, len(positions)), Link.IDENTITY)]
        return [(later, link) for later, link in parts if later.start < later.stop]

    def _fit(self, step: Step, later: slice, link: Link) -> dict[int, list[Share]]:
        """Regress Z on the step's terms, among those uncensored at its end. Each regime gets a share in each fold."""
        context, regimes, followed = self.context, self.batch.regimes, self.context.sample.followed
        z = self.z[:, later, :, : followed[step.start]]  # (folds, horizons, regimes, people)
        if any(self._corrections):
            horizons = range(later.start, later.stop)
            z = np.stack([pseudo_outcome(z[:, :, r], horizons, own) for r, own in enumerate(self._corrections)], axis=2)
        times = [context.program.timeline.time_of(horizon) for horizon in self.batch.horizons[later]]
        blocks = [Block(step.regression, slice(0, z.shape[-1]))]
        followers_only = context.program.settings.fit_on == "followers"
        groups = [[r] for r in range(len(regimes))] if followers_only else [list(range(len(regimes)))]
        tasks: list[Task] = []
        starts: list[Start | None] = []
        for group in groups:
            ys = [own[:, group[0]] if followers_only else own.reshape(-1, z.shape[-1]) for own in z]
            rows = self.batch.weights[group[0]][step].people if followers_only else slice(0, followed[step.end])
            responses = [Response(self.method, regimes[r].name, time) for time in times for r in group]
            starts += [self._start(fold, group, len(responses)) for fold in range(len(z))]
            tasks += [Task(blocks, y, link, rows, responses) for y in ys]
        fitted = fit_folds(context, tasks, starts)
        shares: dict[int, list[Share]] = {}
        for number, group in enumerate(groups):
            if regressions := [one for one in fitted[number * len(z) : (number + 1) * len(z)] if one]:
                if link is self.link:
                    self._neighbours |= {(fold, group[0]): one.model for fold, one in enumerate(regressions)}
                for i, r in enumerate(group):
                    shares[r] = [Share(regression, slice(i, None, len(group))) for regression in regressions]
        return shares

    def _start(self, fold: int, group: list[int], responses: int) -> Start | None:
        """The most alike of the next step's regressions is the one equally far from its horizon."""
        if (model := self._neighbours.get((fold, group[0]))) is None:
            return None
        farthest = len(model.summary.constant) - len(group)
        return Start(model, [min(i, farthest + i % len(group)) for i in range(responses)])

    def _advance(self, step: Step, later: slice, link: Link, shares: dict[int, list[Share]], group: list[int]) -> None:
        """Predict Q, target it on the followers, and make Q* under the regime the next Z."""
        context, batch, predictions = self.context, self.batch, []
        for r in group:
            response = list(self.z[:, later, r, : context.sample.followed[step.start]])
            wanted = zip(shares[r], self._wanted(step, r), strict=True)
            initial = [linear_predictor(context, share, self.interventions[r][step], rows) for share, rows in wanted]
            followers = batch.weights[r][step]
            predictions.append(Prediction(step, batch.regimes[r], later, link, shares[r], response, initial, followers))
        targeting = {"tmle": self.joint or each_alone, "sdr": untargeted, "gcomp": unweighted}[self.method]
        for r, prediction, fluctuation in zip(group, predictions, targeting(context, predictions), strict=True):
            if self.influence is not None:
                self._add_residuals(r, prediction, fluctuation)
            if step.nodes[0] in prediction.regime.stochastic:
                self._draw(r, prediction, fluctuation.epsilon)
            else:
                for eta, out in zip(prediction.initial, prediction.response, strict=True):
                    fluctuated(link, eta, fluctuation.epsilon, out)

    def _wanted(self, step: Step, r: int) -> Sequence[Integers | None]:
        """Whom each fold must predict for: those it holds out, and those it learns from next. None is everyone."""
        context, earlier = self.context, self.steps[: self.steps.index(step)]
        is_cheap = step.regression.learner.kind == "glm"
        if is_cheap or (earlier and (context.program.settings.fit_on == "all" or self.method == "sdr")):
            return [None] * len(context.folds)
        learnt_from = np.zeros(context.sample.rows, bool)
        if earlier:
            learnt_from[self.batch.weights[r][earlier[-1]].people] = True
        followed, unseen = context.sample.followed[step.start], [fold.held_out for fold in context.folds]
        return [None if out is None else np.flatnonzero((learnt_from | out)[:followed]) for out in unseen]

    def _add_residuals(self, r: int, prediction: Prediction, fluctuation: Fluctuation) -> None:
        """W (Z − Q*) joins the influence curve."""
        later, followers = prediction.horizons, prediction.followers
        if len(followers.people):
            self._add(r, later, followers.rows, fluctuation.residual, followers.inverse, solved=self.method == "tmle")
            assert self.influence is not None
            so_far = self.influence[later, r, : self.context.sample.followed[prediction.step.start]]
            for watcher in self.watchers:
                watcher(Update(*prediction, *fluctuation, so_far))
        if self.method == "sdr" and (alone := followers.alone):
            pairs = zip(prediction.response, prediction.initial, strict=True)
            residual = np.array([(z - prediction.link.inverse(eta)).take(alone.people, 1) for z, eta in pairs])
            horizons = range(later.start, later.stop)
            self._fresh[r].append(Correction(horizons, alone.people, residual, alone.inverse, followers.cap))

    def _draw(self, r: int, prediction: Prediction, epsilon: Floats) -> None:
        """The next Z, where the step's decision is drawn or set from `natural`."""
        context, step, regime = self.context, prediction.step, prediction.regime
        node, everyone, values = step.nodes[0], slice(0, context.sample.followed[step.start]), context.program.values

        def average(context: Context, natural: Value | None, outs: Sequence[Floats]) -> list[Floats | None]:
            stochastic, interventions = branch_interventions(
                context.program, regime, step, self.interventions[r][step], natural
            )
            draws = Rule(context, regime, node, self.batch.probabilities).draws(everyone, stochastic)
            pairs = zip(prediction.shares, outs, strict=True)
            return [average_over_draws(context, share, draws, interventions, epsilon, out) for share, out in pairs]

        by_fold = average(context, None, prediction.response)
        if regime.stochastic[node].odds and self.influence is not None:
            slopes = np.array(by_fold)
            if regime.stochastic[node].reads_natural:
                # The slope is the mean over both natural decisions. One that went with A would give A − g a mean.
                quiet, other = context.branch(shows_progress=False), values.apply("not", values.cell(node))
                otherwise = np.array(average(quiet, other, list(np.empty(slopes.shape))))
                slopes = otherwise + (slopes - otherwise) * of_observed(context, node, self.batch.probabilities)
            self._add_propensity_term(r, prediction, slopes)

    def _add_propensity_term(self, r: int, prediction: Prediction, slopes: Floats) -> None:
        """`odds` tilts the propensity g, which is estimated. That adds (A − g) ∂Z/∂g (Kennedy, JASA 2019).

        It is weighted by the W of the step before. Its mean joins the estimate, as a one-step correction.
        """
        context, step, later = self.context, prediction.step, prediction.horizons
        terms = slopes * (observed(context, step.nodes[0]) - self.batch.probabilities[step.nodes[0]])
        before = everyone = Followers(np.arange(terms.shape[-1]), np.ones(terms.shape[-1]))
        if earlier := self.steps[: self.steps.index(step)]:
            before = self.batch.weights[r][earlier[-1]]
        still = np.searchsorted(before.people, terms.shape[-1])
        people = before._replace(people=before.people[:still]).rows
        self._add(r, later, people, held_out(context.folds, list(terms), people), before.inverse[:still], solved=False)
        if self.method == "sdr":
            horizons = range(later.start, later.stop)
            self._fresh[r].append(Correction(horizons, everyone.people, terms, everyone.inverse, before.cap))

    def _add(self, r: int, later: slice, people: Rows, terms: Floats, inverse: Floats, solved: bool) -> None:
        """Add terms (horizons, people), times their weights, to the influence curve."""
        assert self.influence is not None
        for curve, term in zip(self.influence[later, r], terms, strict=True):
            if isinstance(people, slice):
                curve[people] += term * inverse
            else:
                np.add.at(curve, people, term * inverse)
        if not solved:
            sample, weights = self.context.sample, self.context.sample.fit_weights
            shares = inverse / sample.rows if weights is None else inverse * weights[people] / weights.sum()
            self._unsolved[later, r] += terms @ shares

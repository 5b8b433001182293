"""A regime's mean over the person-trials: the pass of `estimators/backward.py`, with a stage for a step.

A stage is the same step of every trial. Its Q is one regression over all the trials, or else comes from the pooled
ones. Each stage and horizon has one ε. The terms of the influence curve are summed within each person.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from ltdsl.compiler.timeline import Node, Variable
from ltdsl.engine.estimators.fluctuation import fluctuate
from ltdsl.engine.estimators.ipw import population_term
from ltdsl.engine.findings import Fitted, Log, Note, Response
from ltdsl.engine.interface import Block
from ltdsl.engine.nuisance.fitting import Regression, Task, findings_of, fit_folds, predict
from ltdsl.engine.nuisance.pooled import PooledRegressions, bounded, draws_of, link_at
from ltdsl.engine.nuisance.population import is_estimated
from ltdsl.engine.nuisance.weights import largest_weight
from ltdsl.engine.trials.following import TrialFollowers, TrialStage
from ltdsl.learners.links import Link
from ltdsl.util.arrays import Floats, Integers
from ltdsl.util.threads import blocks

_HELD_AT_ONCE = 3  # values of Z for each person-period
_SMALL = 2**23  # person-periods. A study with fewer may hold as much as one with these


class TrialMeans(NamedTuple):
    psi: Floats  # (horizons,), on the scale on which the outcome is modelled
    plug_in: Floats  # (horizons, people): Σ Q* − ψ over each person's trials
    residuals: Floats  # likewise: Σ W (Z − Q*) over their trials and steps
    terms: Floats  # (person-trials,): Q* plus its residuals, at the last horizon. Their mean is its ψ
    findings: Log


class NestedPass:
    def __init__(
        self, following: TrialFollowers, outcome: Variable, method: str, pooled: PooledRegressions | None
    ) -> None:
        self._following, self._outcome, self._method, self._pooled = following, outcome, method, pooled
        self._context, self._trials = following.context, following.trials
        self._is_robust = self._context.settings.variance == "robust"
        self._findings: Log = []

    def run(self, horizons: Sequence[Node]) -> TrialMeans:
        """Many horizons go a few at a time, so that memory and time both keep in step with the person-periods."""
        context = self._context
        if self._method == "ipw" and context.settings.ipw == "ratio":
            return self._ratio(horizons)
        periods = sum(context.sample.followed[node.position] for node in context.program.timeline.outcome.nodes)
        few = max(1, _HELD_AT_ONCE * max(periods, _SMALL) // (len(self._trials) * len(context.folds)))
        psi, plug_in, residuals = np.zeros(len(horizons)), *np.zeros((2, len(horizons), context.sample.rows))
        for some in blocks(len(horizons), few):
            terms = self._backwards(horizons[some], psi[some], plug_in[some], residuals[some])
        self._following.release()
        return TrialMeans(psi, plug_in, residuals, terms, self._findings)

    def _ratio(self, horizons: Sequence[Node]) -> TrialMeans:
        """Σ W Y / Σ W, with each person-trial's W at the horizon or at its event."""
        trials, psi = self._trials, np.zeros(len(horizons))
        residuals, terms = np.zeros((len(horizons), self._context.sample.rows)), np.zeros(len(trials))
        for h, (horizon, _, w, *_) in enumerate(self._following.weights(horizons)):
            if total := trials.weighted(w).sum():
                y = trials.outcomes(self._outcome, horizon)
                psi[h] = trials.weighted(w) @ y / total
                terms = w * (y - psi[h]) * (trials.total / total)
                residuals[h : h + 1] = trials.by_person(terms) + sum(self._population_terms(terms[None]))
        return TrialMeans(psi, np.zeros(residuals.shape), residuals, terms + psi[-1], [])

    def _backwards(self, horizons: Sequence[Node], psi: Floats, plug_in: Floats, residuals: Floats) -> Floats:
        context, trials, following, method = self._context, self._trials, self._following, self._method
        z = np.empty((1 if method == "ipw" else len(context.folds), len(horizons), len(trials)))
        z[:] = [trials.outcomes(self._outcome, horizon) for horizon in horizons]
        pseudo = z.copy() if method == "sdr" else z  # what is regressed
        lasts, terms = [following.last_stage(horizon) for horizon in horizons], np.zeros(len(trials))
        curves = np.zeros(z.shape[1:]) if method == "ipw" and context.sample.population else None
        for stage in following.backwards():
            context.progress(f"Backward pass ({method})", max(lasts[-1] - stage.number, 0), lasts[-1] + 1)
            people, w = trials.person[stage.followers], stage.ip_weight
            counted = w * stage.normaliser if self._is_robust else w
            for h, residual in self._step(stage, horizons, lasts, z, pseudo):
                residuals[h] += np.bincount(people, residual * counted, len(residuals[h]))
                if curves is not None:
                    curves[h, stage.followers] += residual * counted
                if method == "sdr":
                    psi[h] += trials.weighted(w, stage.followers) @ residual / trials.total
                if h == len(horizons) - 1:
                    terms[stage.followers] += residual * w
        everyone = np.arange(len(trials))
        for h in range(len(horizons)):
            q = self._held_out(z[:, h], everyone)
            psi[h] += trials.weighted(q) @ trials.is_member / trials.total
            plug_in[h] = trials.by_person((q - psi[h]) * trials.is_member)
        if curves is not None:
            residuals += sum(self._population_terms(curves))
        return np.asarray(terms + q)

    def _population_terms(self, curves: Floats) -> Iterator[Floats]:
        """Each trial's, from the residual terms (horizons, person-trials) of weighting."""
        context, trials, moves = self._context, self._trials, self._following.course.stages[0]
        for population, move, (first, stop) in zip(trials.populations, moves, pairwise(trials.bounds), strict=True):
            if population and is_estimated(population, move.regime) and first < stop:
                own = np.zeros((len(curves), context.sample.rows))
                own[:, trials.person[first:stop]] = curves[:, first:stop]
                fitted = self._following.probabilities
                yield population_term(context, population, move.regime, fitted, context.sample.weighted(own))

    def _step(
        self, stage: TrialStage, horizons: Sequence[Node], lasts: list[int], z: Floats, pseudo: Floats
    ) -> Iterator[tuple[int, Floats]]:
        """Fit, predict and target: Z ← Q*. It gives each later horizon's residuals Z − Q*, for the followers."""
        context, following, method = self._context, self._following, self._method
        later = [h for h, last in enumerate(lasts) if last >= stage.number]
        if not (later and len(stage.followers)):  # without followers there is no estimate
            return
        w = self._trials.weighted(stage.ip_weight, stage.followers)
        if method == "ipw":  # Q is the followers' weighted mean, which gives the product-limit estimate
            for h in later:
                mean = (seen := z[0, h].take(stage.followers)) @ w / w.sum()
                z[0, h, stage.arriving] = mean
                yield h, seen - mean
            return
        # Only those who arrive need a prediction, unless this stage or the one before fits a regression on everyone.
        is_for_all = context.settings.fit_on == "all" and 0 < stage.number <= following.course.pooled_from
        rows = np.flatnonzero(following.at_risk(stage.number)) if is_for_all else stage.arriving
        (moves, parts), kept = following.blocks(stage, rows), _places(rows, stage.followers, len(self._trials))
        ways = draws_of(context, moves, parts, following.probabilities)
        ratio = following.ratio(stage.number, rows).clip(max=largest_weight(context)) if method == "sdr" else None
        for link, run in groupby(later, lambda h: link_at(self._outcome, method, lasts[h] - stage.number)):
            own = list(run)
            if self._pooled and stage.number >= following.course.pooled_from:
                distances = [lasts[h] - stage.number for h in own]
                regressions = self._pooled.at(following.regime, parts, moves[0].step.lines, distances)
            else:
                y = pseudo[:, own[0] : own[-1] + 1].take(rows, -1)
                regressions = self._fit(stage, parts, rows, kept, link, y, [horizons[h] for h in own])
            initial = [
                [bounded(link, predict(context, fold, intervention=way.interventions)) for fold in regressions]
                for way in ways
            ]
            if not (self._pooled and stage.number >= following.course.pooled_from):
                elapsed = stage.moves[0].step.nodes[0].index - following.course.openings[0].index
                self._findings += (_labelled(found, elapsed) for found in findings_of(regressions))
            del regressions
            for number, h in enumerate(own):
                offset = self._held_out([eta[number] for eta in initial[0]], stage.followers, kept)
                seen, epsilon = self._held_out(z[:, h], stage.followers), np.zeros(1)
                if method == "tmle":
                    epsilon, q_star = fluctuate(link, offset[None], seen[None], w)
                    yield h, seen - q_star[0]
                elif method == "sdr":
                    yield h, seen - link.inverse(offset)
                for fold in range(len(z)):
                    q, *drawn = (link.inverse(by_fold[fold][number] + epsilon) for by_fold in initial)
                    chances = [way.probability for way in ways[1:] if way.probability is not None]
                    z[fold, h, rows] = value = sum(map(np.multiply, chances, drawn)) if drawn else q
                    if ratio is not None:
                        pseudo[fold, h, rows] = value + ratio * (pseudo[fold, h, rows] - q)

    def _fit(
        self,
        stage: TrialStage,
        parts: list[Block],
        rows: Integers,
        kept: Integers,
        link: Link,
        y: Floats,
        horizons: list[Node],
    ) -> list[Regression]:
        """Among those uncensored at the step's end; or, with `fit_on = followers`, among the regime's."""
        context, name = self._context, self._following.regime.name
        if context.settings.fit_on == "all":
            kept = np.flatnonzero(self._trials.followed([move.step.end for move in stage.moves])[rows])
        responses = [Response(self._method, name, context.program.timeline.time_of(node)) for node in horizons]
        return list(filter(None, fit_folds(context, [Task(parts, own, link, kept, responses) for own in y])))

    def _held_out(self, by_fold: Sequence[Floats] | Floats, rows: Integers, places: Integers | None = None) -> Floats:
        """These person-trials' values, which stand at `places`, from the fold that did not learn from the person."""
        places = rows if places is None else places
        merged = by_fold[0].take(places, -1)
        for unseen, values in zip(self._context.folds[1:], by_fold[1:], strict=False):
            assert unseen is not None
            np.copyto(merged, values.take(places, -1), where=unseen[self._trials.person[rows]])
        return merged


def _places(rows: Integers, some: Integers, size: int) -> Integers:
    is_among = np.zeros(size, bool)
    is_among[some] = True
    return np.flatnonzero(is_among[rows])


def _labelled(found: Note | Fitted, elapsed: int) -> Note | Fitted:
    return found._replace(stratum=f"elapsed={elapsed}") if isinstance(found, Fitted) else found

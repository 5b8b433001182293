"""`msm … over`: project the regimes' means onto a working model (Petersen and others, J. Causal Inference 2014).

The coefficients solve  Σ x (Q* − m(x)) = 0  over regimes, horizons and people, each weighing alike.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from ltdsl.compiler.interventions import whole_intervention
from ltdsl.compiler.program import Msm
from ltdsl.diagnostics import Diagnostic
from ltdsl.engine.analysis import Analysis
from ltdsl.engine.context import Context
from ltdsl.engine.estimands.means import has_untargeted_terms, means_of_batch
from ltdsl.engine.estimators.backward import BackwardPass
from ltdsl.engine.inference.robust import most_freedom
from ltdsl.engine.inference.rows import Row
from ltdsl.engine.inference.support import caution
from ltdsl.engine.inference.variance import Means, check_mean_zero, combine
from ltdsl.engine.msm.basis import unidentified
from ltdsl.engine.msm.targeting import target_along
from ltdsl.engine.msm.working import (
    Estimated,
    Working,
    block,
    coefficient_rows,
    effective_units,
    fit_working,
    label_of_msm,
    link_of,
)
from ltdsl.engine.nuisance.folds import held_out
from ltdsl.engine.nuisance.weights import at_horizons
from ltdsl.engine.predictions import Fluctuation, Prediction
from ltdsl.util.arrays import Flags, Floats, Integers
from ltdsl.util.threads import parallel_map


class Family:
    """People whose baseline terms are alike share their rows of the design, so it has a row for each kind."""

    def __init__(self, analysis: Analysis, msm: Msm) -> None:
        self.analysis, self.context, self.msm = analysis, analysis.context, msm
        program, sample = self.context.program, self.context.sample
        self.weights = np.ones(sample.rows) if sample.fit_weights is None else sample.fit_weights
        interventions = {regime: whole_intervention(program, regime) for regime in analysis.regimes}
        cells = [(regime, horizon) for horizon in analysis.horizons for regime in analysis.regimes]
        blocks = [block(msm, program.timeline.outcome, r, h, slice(0, sample.rows), interventions[r]) for r, h in cells]
        factors = [factor for cell in blocks for term in cell.terms for factor in term]
        self.kind: Integers = np.arange(sample.rows)  # (people,)
        if not any(factor.encoding in ("poly", "ns") for factor in factors):  # knots are quantiles of the people
            first, self.kind = self._kinds(
                [self.context.cohort.array(v)[0] for v in {f.value: None for f in factors if f.value.inputs}]
            )
            blocks = [cell._replace(rows=first) for cell in blocks]
        self.design = self.context.study.design(blocks)
        # (columns, horizons, regimes, kinds)
        self.x = self.design.matrix.reshape(len(self.design.columns), len(analysis.horizons), len(analysis.regimes), -1)

    def _kinds(self, values: Sequence[Floats]) -> tuple[Integers, Integers]:
        """A person of each kind, and everyone's kind. Whoever has no weight in the study joins the first."""
        weights, kind = self.context.study.sample.fit_weights, np.zeros(len(self.weights), int)
        counted = np.arange(len(kind)) if weights is None else np.flatnonzero(weights)
        for value in values:
            levels = np.unique(value[counted], return_inverse=True)[1]
            kind[counted] = np.unique(kind[counted] * (levels.max() + 1) + levels, return_inverse=True)[1]
        first = counted[np.unique(kind[counted], return_index=True)[1]]
        return np.sort(first), np.argsort(np.argsort(first))[kind]

    def rows(self, method: str) -> list[Estimated]:
        context = self.context
        if not self._is_supported():
            label = label_of_msm(context, self.msm)
            return [Estimated(Row(method, "coefficient", label, term=term)) for term in self.design.columns]
        model, influence, df = self._ipw() if method == "ipw" else self._by_regression(method)
        units = np.full(len(df), np.inf)
        if not context.resampled:
            follows = list(self._follows.reshape(-1, context.sample.rows))
            units = effective_units(model, model.to_terms, follows, context.sample, self.kind)
        if context.program.settings.variance == "robust":
            df = np.minimum(df, (units - 1).clip(1))
        warned = caution(chain(*self.analysis.support.values())) if method != "gcomp" else None
        found = coefficient_rows(context, self.msm, method, model, influence, units, df, self._unfollowed)
        return [term._replace(row=term.row.cautioned(warned)) for term in found]

    def _is_supported(self) -> bool:
        """The model may stand in for a regime that nobody follows, but not for all of them."""
        followed = np.array([[cell.has_estimate for cell in support] for support in self.analysis.support.values()])
        if followed.all() or (followed.any(axis=0).all() and self.context.program.settings.fit_on == "all"):
            return True
        message = "too few of its regimes are followed to the outcome, so the MSM has no estimate"
        hint = "shorten the grid, or loosen the regimes"
        self.context.notes.add(Diagnostic("no-followers", message, self.msm.statement.span, hint, "warning"))
        return False

    @cached_property
    def _follows(self) -> Flags:
        """(horizons, regimes, people)"""
        analysis = self.analysis
        follows = np.zeros((*self.x.shape[1:3], len(self.kind)), bool)
        for r, regime in enumerate(analysis.regimes):
            for h, weight in enumerate(at_horizons(self.context, analysis.weights[regime], analysis.horizons)):
                follows[h, r] = (weight > 0) & analysis.support[regime][h].has_estimate
        return follows

    @cached_property
    def _unfollowed(self) -> set[int]:
        """The columns whose coefficient rests on regimes, times or kinds of people that have no follower."""
        followed = np.zeros(self.x.shape[1:], bool)
        for h, r in np.ndindex(*followed.shape[:2]):
            followed[h, r, self.kind[self._follows[h, r]]] = True
        return unidentified(self.design, np.ones(followed.size, bool), followed.ravel())

    def _fit(self, y: Floats, weight: Floats | None) -> Working:
        """From responses (horizons, regimes, people), and weights of that shape or none."""
        kinds, cells = self.x.shape[-1], y.reshape(-1, y.shape[-1])
        loads = [self.weights] * len(cells) if weight is None else list((weight * self.weights).reshape(cells.shape))
        totals = np.concatenate([np.bincount(self.kind, load, kinds) for load in loads])
        sums = np.concatenate(
            [np.bincount(self.kind, load * cell, kinds) for load, cell in zip(loads, cells, strict=True)]
        )
        return fit_working(
            self.design, sums / np.where(totals > 0, totals, 1), totals.astype(float), link_of(self.context)
        )

    def _influence(self, model: Working, y: Floats, weight: Floats | None) -> Floats:
        """(kept, people): the sum over regimes and horizons of x (y − m), times the inverse of its slope."""
        sample, mean = self.context.sample, model.mean.reshape(self.x.shape[1:])
        z, score = model.z.reshape(-1, *mean.shape), np.zeros((len(model.kept), sample.rows))
        for h, r in np.ndindex(*y.shape[:2]):
            residual = (y[h, r] - mean[h, r][self.kind]) * (1 if weight is None else weight[h, r])
            score += z[:, h, r].take(self.kind, axis=1) * residual
        return np.asarray(sample.people * model.bread @ score * (1 if sample.weight is None else sample.weight))

    def _ipw(self) -> tuple[Working, Floats, Floats]:
        """The weights are used as they are, not normalised by regime or time."""
        analysis, sample = self.analysis, self.context.sample
        weight = np.empty((*self.x.shape[1:3], sample.rows))
        for r, regime in enumerate(analysis.regimes):
            for h, latest in enumerate(at_horizons(self.context, analysis.weights[regime], analysis.horizons)):
                weight[h, r] = latest
        y = np.broadcast_to(analysis.batches[0].outcomes[:, None], weight.shape)
        model = self._fit(y, weight)
        parts = [means_of_batch(analysis, batch, "ipw")[0] for batch in analysis.batches]
        return model, self._influence(model, y, weight), self._freedom(model, parts)

    def _by_regression(self, method: str) -> tuple[Working, Floats | None, Floats]:
        analysis, sample = self.analysis, self.context.sample
        is_robust = self.context.program.settings.variance == "robust" and method != "gcomp"
        parts = [means_of_batch(analysis, batch, method, self._target) for batch in analysis.batches]
        responses: list[Floats] = []
        for batch, (_, predicted) in zip(analysis.batches, parts, strict=True):
            if has_untargeted_terms(batch, method):  # which then correct Q*, so they are needed as they were
                values, curves, _ = BackwardPass(self.context, batch, method, joint=self._target).run()
                predicted = self._uncentred(values, curves)
            assert predicted is not None
            responses.append(predicted)
        model = self._fit(np.concatenate(responses, axis=1), None)
        if method == "gcomp":
            return model, None, np.full(len(model.kept), np.nan)
        curves = np.concatenate([self._uncentred(means.values, means.influence) for means, _ in parts], axis=1)
        influence = self._influence(model, curves, None)
        if not is_robust and not model.is_separated:
            check_mean_zero(influence, sample, tolerance=1e-5)
        return model, self._centred(influence), self._freedom(model, [means for means, _ in parts])

    def _uncentred(self, values: Floats, curves: Floats | None) -> Floats:
        """Q* plus the weighted residuals, without the sampling weight."""
        assert curves is not None
        weight = self.context.sample.weight
        return values[..., None] + (curves if weight is None else curves / np.where(weight > 0, weight, 1))

    def _centred(self, influence: Floats) -> Floats:
        """Rescaling moves a curve's mean a little off zero."""
        sample = self.context.sample
        drift = np.average(influence, axis=1, weights=sample.frequency)[:, None]
        return np.asarray(influence - drift * (1 if sample.weight is None else sample.weight))

    def _freedom(self, model: Working, parts: Sequence[Means]) -> Floats:
        """That of the nearest combination of the regimes' means."""
        if self.context.program.settings.variance != "robust":
            return np.full(len(model.kept), np.inf)
        values, curves, freedom = (np.concatenate(field, axis=1) for field in list(zip(*parts, strict=True))[:3])
        shares = np.bincount(self.kind, self.weights, self.x.shape[-1])
        slopes = np.tensordot(model.to_terms @ model.bread, model.z.reshape(-1, *self.x.shape[1:]) @ shares, 1)
        ceiling = most_freedom(self.context.sample)
        found = combine(Means(values, curves, freedom, ceiling), slopes, self.context.sample).freedom
        return np.nan_to_num(found, nan=ceiling)

    def _target(self, context: Context, predictions: Sequence[Prediction]) -> list[Fluctuation]:
        """At each horizon, one vector ε on the model's terms, fitted over the stacked regimes' followers."""
        folds, first = context.folds, predictions[0]
        numbers = [self.analysis.regimes.index(prediction.regime) for prediction in predictions]
        offset, response = (
            np.concatenate(
                [
                    held_out(folds, getattr(prediction, field), prediction.followers.people)
                    for prediction in predictions
                ],
                axis=1,
            )
            for field in ("initial", "response")
        )
        weights = np.concatenate(
            [prediction.followers.inverse * self.weights[prediction.followers.people] for prediction in predictions]
        )
        rows = np.concatenate(
            [
                r * self.x.shape[-1] + self.kind[prediction.followers.people]
                for r, prediction in zip(numbers, predictions, strict=True)
            ]
        )
        shifts = np.zeros(self.x[0, first.horizons].shape)  # (horizons, regimes, kinds)

        def fluctuate(h: int) -> None:
            x = self.x[:, first.horizons][:, h].reshape(len(self.x), -1)
            shifts[h].flat = target_along(first.link, offset[h], response[h], weights, x, rows)

        parallel_map(fluctuate, range(len(shifts) if len(rows) else 0), worthwhile=len(rows) > 10_000)
        found, start = [], 0
        for r, prediction in zip(numbers, predictions, strict=True):
            people = prediction.followers.people
            epsilon = shifts[:, r].take(self.kind[: prediction.initial[0].shape[1]], axis=1)
            own = slice(start, start + len(people))
            updated = first.link.inverse(offset[:, own] + epsilon.take(people, axis=1))
            found.append(Fluctuation(epsilon, response[:, own] - updated))
            start += len(people)
        return found

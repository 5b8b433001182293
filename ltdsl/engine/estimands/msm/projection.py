"""`msm … over`: project the regimes' means onto a working model (Petersen and others, J. Causal Inference 2014).

The coefficients solve  Σ x (Q* − m(x)) = 0  over regimes, horizons and people, each weighing alike.
"""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from ltdsl.compiler.interventions import whole_intervention
from ltdsl.compiler.program import Msm, Regime
from ltdsl.diagnostics import Diagnostic
from ltdsl.engine.context import Context
from ltdsl.engine.estimands.msm.working import (
    MsmRow,
    Working,
    block,
    coefficient_rows,
    effective_units,
    fit_working,
    label_of_msm,
    troubles,
)
from ltdsl.engine.estimators.backward import METHODS, backward_pass
from ltdsl.engine.estimators.fluctuation import fluctuate_along
from ltdsl.engine.estimators.ipw import ratio
from ltdsl.engine.estimators.orthonormal import unidentified
from ltdsl.engine.estimators.tmle import Tmle
from ltdsl.engine.findings import Log, Note
from ltdsl.engine.inference.estimate import Estimate, Estimates
from ltdsl.engine.inference.influence import Update
from ltdsl.engine.inference.rows import Row
from ltdsl.engine.inference.variance import check_mean_zero
from ltdsl.engine.nuisance.batches import Batch, caution, support_of, weights_of
from ltdsl.engine.nuisance.regressions import Prediction
from ltdsl.engine.nuisance.weights import at_horizons
from ltdsl.util.arrays import Flags, Floats, Integers
from ltdsl.util.threads import parallel_map


class Projection:
    """People whose baseline terms are alike share their rows of the design, so it has a row for each kind."""

    def __init__(self, context: Context, msm: Msm, batches: Sequence[Batch]) -> None:
        self.context, self.msm, self.batches, self.support = context, msm, batches, support_of(batches)
        self.regimes, self.horizons, self.mass = list(self.support), batches[0].horizons, context.sample.mass
        program, everyone = context.program, slice(0, context.sample.rows)
        under = {regime: whole_intervention(program, regime) for regime in self.regimes}
        blocks = [block(msm, program.timeline.outcome, r, h, everyone, under[r]) for h in self.horizons for r in under]
        factors = [factor for cell in blocks for term in cell.terms for factor in term]
        self.kind: Integers = np.arange(context.sample.rows)  # (people,)
        if not any(factor.encoding in ("poly", "ns") for factor in factors):  # knots are quantiles of the people
            values = {factor.value: None for factor in factors if factor.value.inputs}
            first, self.kind = self._kinds([context.cohort.array(value)[0] for value in values])
            blocks = [cell._replace(rows=first) for cell in blocks]
        self.design = context.study.design(blocks)
        # (columns, horizons, regimes, kinds)
        self.x = self.design.matrix.reshape(len(self.design.columns), len(self.horizons), len(self.regimes), -1)

    def _kinds(self, values: Sequence[Floats]) -> tuple[Integers, Integers]:
        """A person of each kind, and everyone's kind. Whoever has no weight in the study joins the first."""
        counted, kind = np.flatnonzero(self.context.study.sample.mass), np.zeros(len(self.mass), int)
        for value in values:
            levels = np.unique(value[counted], return_inverse=True)[1]
            kind[counted] = np.unique(kind[counted] * (levels.max() + 1) + levels, return_inverse=True)[1]
        first = counted[np.unique(kind[counted], return_index=True)[1]]
        return np.sort(first), np.argsort(np.argsort(first))[kind]

    def rows(self) -> tuple[list[MsmRow], Log]:
        context, msm, methods = self.context, self.msm, self.context.settings.methods
        # The model may stand in for a regime that nobody follows, but not for all of them.
        followed = np.array([[cell.has_estimate for cell in own.values()] for own in self.support.values()])
        if not (followed.all() or (followed.any(axis=0).all() and context.settings.fit_on == "all")):
            message = "too few of its regimes are followed to the outcome, so the MSM has no estimate"
            hint, label = "shorten the grid, or loosen the regimes", label_of_msm(context, msm)
            blank = [Row(method, "coefficient", label, term=term) for method in methods for term in self.design.columns]
            note = Note(Diagnostic("no-followers", message, msm.statement.span, hint, "warning"))
            return [*map(MsmRow, blank)], [note]
        rows, findings = list[MsmRow](), Log()
        for method in methods:
            model, influence, means, found = self._ipw() if method == "ipw" else self._by_regression(method)
            units, df = np.full((2, len(model.kept)), np.inf)
            if not context.resampled:
                follows = list(self._follows.reshape(-1, context.sample.rows))
                units = effective_units(model, model.to_terms, follows, context.sample, self.kind)
            if context.settings.variance == "robust" and influence is not None:
                df = np.minimum(self._df(model, means), (units - 1).clip(1))
            supports = [cell for own in self.support.values() for cell in own.values() if method != "gcomp"]
            terms = coefficient_rows(context, msm, method, model, influence, units, df, self._unfollowed)
            rows += [own._replace(row=own.row.cautioned(caution(supports))) for own in terms]
            findings += [*found, *troubles(context, msm, model, self._unfollowed)]
            del means
        return rows, findings

    def _weights(self, kind: type) -> Floats:
        """(horizons, regimes, people)"""
        weight: Floats = np.empty((*self.x.shape[1:3], len(self.kind)), kind)
        for r, own in enumerate(weights_of(self.batches).values()):
            for h, latest in enumerate(at_horizons(self.context, own, self.horizons)):
                weight[h, r] = latest
        return weight

    @cached_property
    def _follows(self) -> Flags:
        has_estimate = np.array([[own[node].has_estimate for own in self.support.values()] for node in self.horizons])
        return np.logical_and(self._weights(bool), has_estimate[..., None])  # type: ignore[no-any-return]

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
        loads = [self.mass] * len(cells) if weight is None else list((weight * self.mass).reshape(cells.shape))
        totals = np.concatenate([np.bincount(self.kind, load, kinds) for load in loads])
        sums = [np.bincount(self.kind, load * cell, kinds) for load, cell in zip(loads, cells, strict=True)]
        means = np.concatenate(sums) / np.where(totals > 0, totals, 1)
        return fit_working(self.design, means, totals.astype(float), self.context.family.link)

    def _influence(self, model: Working, y: Floats, weight: Floats | None) -> Floats:
        """(kept, people): the sum over regimes and horizons of x (y − m), times the inverse of its slope."""
        sample, mean = self.context.sample, model.mean.reshape(self.x.shape[1:])
        z, score = model.z.reshape(-1, *mean.shape), np.zeros((len(model.kept), sample.rows))
        for h, r in np.ndindex(*y.shape[:2]):
            residual = (y[h, r] - mean[h, r][self.kind]) * (1 if weight is None else weight[h, r])
            score += z[:, h, r].take(self.kind, axis=1) * residual
        return sample.weighted(sample.people * model.bread @ score)

    def _ipw(self) -> tuple[Working, Floats, list[Estimates], Log]:
        """The weights are used as they are, not normalised by regime or time."""
        weight = self._weights(float)
        y = np.broadcast_to(self.batches[0].outcomes[:, None], weight.shape)
        model = self._fit(y, weight)
        return model, self._influence(model, y, weight), [ratio(self.context, batch) for batch in self.batches], []

    def _by_regression(self, name: str) -> tuple[Working, Floats | None, list[Estimates], Log]:
        context, means, responses, findings = self.context, list[Estimates](), list[Floats](), Log()
        method = partial(_JointTmle, self.regimes, self.x, self.kind) if name == "tmle" else METHODS[name]
        for batch in self.batches:
            own, predicted, found = backward_pass(context, batch, method())
            predicted += own.values[..., None]
            has_odds = any(rule.odds for regime in batch.regimes for rule in regime.stochastic.values())
            if name == "sdr" or (name == "tmle" and has_odds):  # terms that no ε solves for correct Q*, as they are
                textbook = context.with_settings(variance="influence")
                predicted = self._uncentred(backward_pass(textbook, batch, method()).means)
            means, responses, findings = [*means, own], [*responses, predicted], findings + found
        model = self._fit(np.hstack(responses), None)
        if name == "gcomp":
            return model, None, means, findings
        influence = self._influence(model, np.hstack([self._uncentred(own) for own in means]), None)
        if context.settings.variance != "robust" and not model.is_separated:
            check_mean_zero(influence, context.sample, model.mean, tolerance=1e-5)
        context.sample.centre(influence)  # rescaling moves a curve's mean a little off zero
        return model, influence, means, findings

    def _uncentred(self, means: Estimates) -> Floats:
        """Q* plus the weighted residuals, without the sampling weight."""
        curves, weight = means.influence, self.context.sample.weight
        assert curves is not None
        return means.values[..., None] + (curves if weight is None else curves / np.where(weight > 0, weight, 1))

    def _df(self, model: Working, parts: Sequence[Estimates]) -> Floats:
        """That of the nearest combination of the regimes' means."""
        means, shares = Estimates.side_by_side(parts), np.bincount(self.kind, self.mass, self.x.shape[-1])
        gradients = model.to_terms @ model.bread @ (model.z.reshape(len(model.z), -1, len(shares)) @ shares)
        found = [Estimate(0, means, dict(enumerate(gradient))).df for gradient in gradients.tolist()]
        return np.nan_to_num(found, nan=means.max_df)


class _JointTmle(Tmle):
    """At each horizon, one vector ε on the model's terms, fitted over the stacked regimes' followers."""

    is_joint = True

    def __init__(self, regimes: list[Regime], x: Floats, kind: Integers) -> None:
        self._regimes, self._x, self._kind = regimes, x, kind

    def target(self, predictions: Sequence[Prediction]) -> list[Update]:
        first, kind, mass = predictions[0], self._kind, predictions[0].context.sample.mass
        numbered, x = [(self._regimes.index(q.regime), q) for q in predictions], self._x[:, first.horizons]
        offset, z = map(np.hstack, zip(*(q.held_out(q.followers.people) for q in predictions), strict=True))
        w = np.concatenate([q.followers.ip_weight * mass[q.followers.people] for q in predictions])
        rows = np.concatenate([r * x.shape[-1] + kind[q.followers.people] for r, q in numbered])
        shifts = np.zeros(x.shape[1:])  # (horizons, regimes, kinds)

        def solve(h: int) -> None:
            shifts[h].flat = fluctuate_along(first.link, offset[h], z[h], w, x[:, h].reshape(len(x), -1), rows)

        parallel_map(solve, range(len(shifts) if len(rows) else 0), worthwhile=len(rows) > 10_000)
        updates, start = [], 0
        for r, q in numbered:
            people, epsilon = q.followers.people, shifts[:, r].take(kind[: q.z[0].shape[1]], axis=1)
            own = slice(start, start := start + len(people))
            updates.append(Update(q, epsilon, z[:, own] - q.link.inverse(offset[:, own] + epsilon.take(people, 1))))
        return updates

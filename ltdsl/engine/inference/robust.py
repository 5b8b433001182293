"""The robust variance: rescale the residual part R = Σ W (Z − Q*) of each influence curve. See docs/inference.md.

Σ R² is right on average, but too small in most samples, since it rests on a few heavy followers. So it is blended with
the variance that the outcome regressions imply (Tran, Petersen, Schwab and van der Laan, J. Causal Inference 2023).
"""

from collections.abc import Iterable, Sequence

import numpy as np

from ltdsl.engine.context import Context
from ltdsl.engine.family import mean_and_variance
from ltdsl.engine.inference.dispersion import MOST_TILT, Dispersion, kept_by, of_step, sums_of
from ltdsl.engine.inference.estimate import Estimates
from ltdsl.engine.inference.influence import InfluenceCurve, Update
from ltdsl.engine.inference.variance import satterthwaite
from ltdsl.engine.nuisance.batches import Batch, Support
from ltdsl.engine.nuisance.fitting import Regression
from ltdsl.engine.sample import Sample
from ltdsl.util.arrays import Floats
from ltdsl.util.threads import blocks, parallel_map

_MODEL_DF = 15  # what the modelled variance counts for, against the followers' own squared residuals
_POOLED_EVENTS = 3  # what the mean over all steps counts for, against one step's own events
_TINY = 1e-300


def influence_curve(context: Context, batch: Batch, is_targeted: bool) -> InfluenceCurve:
    curve = RobustInfluenceCurve if context.settings.variance == "robust" else InfluenceCurve
    return curve(context, batch, is_targeted)


class RobustInfluenceCurve(InfluenceCurve):
    """A step's terms are too many to keep, so it takes each step's sums as they are added."""

    def __init__(self, context: Context, batch: Batch, is_targeted: bool) -> None:
        super().__init__(context, batch, is_targeted)
        self._normalisers = np.ones((len(batch.regimes), len(batch.steps), len(batch.horizons)))
        self._sums = np.zeros((len(Dispersion._fields), *self._normalisers.shape))

    def add_residuals(self, update: Update) -> None:
        """This step's terms and all the later ones reach the estimate through its ε, so they share its normaliser."""
        super().add_residuals(update)
        q = update.q
        r, s = self.batch.regimes.index(q.regime), self.batch.steps.index(q.step)
        self._sums[:, r, s, q.horizons], normaliser = of_step(q)
        if self._is_targeted:
            self._normalisers[r, s, q.horizons] = normaliser
            self.terms[q.horizons, r, : self.sample.followed[q.step.start]] *= normaliser[:, None]

    def finish(self, psi: Floats, plug_in: Floats, may_have_mean: bool) -> Estimates:
        # Normalising leaves a mean of zero only in terms that were targeted.
        super().finish(psi, plug_in, may_have_mean or bool(self.correction.any()))

        def rescale(r: int) -> Floats:
            sums, supports = Dispersion(*self._sums[:, r]), self.batch.support[self.batch.regimes[r]].values()
            modelled, df = _modelled(self.context, sums, self._normalisers[r].cumprod(axis=0))
            return _rescale_influence(self.terms[:, r], plug_in[:, r], modelled, df, supports, self.sample)

        df = parallel_map(rescale, range(len(self.batch.regimes)), worthwhile=self.terms.size > 100_000)
        return Estimates(psi, self.terms, np.stack(df, axis=1), self.sample, self.sample.max_df)


def _modelled(context: Context, sums: Dispersion, c: Floats) -> tuple[Floats, Floats]:
    """What Σ R² should be, and Satterthwaite's degrees of freedom for the observed one. c normalises each step's W."""
    phi = sums.gw2r2 / (sums.gw2v + _TINY)  # Var(r) / v, where the weight lies
    if context.family.is_risk:  # the heavy may be quiet only because none of them happened to have the event
        r2 = sums.r2
        if context.program.timeline.outcome.role == "event":  # and so may all of one step's followers
            expected = sums.followers * r2.sum(axis=0) / (sums.followers.sum(axis=0) + _TINY)
            r2 = expected * (r2 + _POOLED_EVENTS) / (expected + _POOLED_EVENTS)
        phi = np.maximum(phi, (phi + r2 / (sums.v + _TINY)) / 2)
    squares, fourths = (c**2 * sums.gw2r2).sum(axis=0), (c**4 * sums.gw4r4).sum(axis=0)
    return (c**2 * (phi * sums.w2v)).sum(axis=0), 2 * squares**2 / (fourths + 1e-12 * squares**2 + _TINY)


def _rescale_influence(
    curves: Floats, plug_in: Floats, modelled: Floats, df: Floats, supports: Iterable[Support], sample: Sample
) -> Floats:
    """Rescale one regime's curves (horizons, people) in place, and return their degrees of freedom.

    `plug_in` is the part of them that is no residual, Q* − ψ, before its sampling weight.
    """
    sizes, trust = [(support.people, support.units) for support in supports], _MODEL_DF / (_MODEL_DF + df)
    counted_later = 1 - 1 / sample.units  # `covariance` undoes the shrinkage of equal units
    # Clusters pull their residuals in further than people do (Bell and McCaffrey, Survey Methodology 2002).
    by_unit = counted_later * np.array([people.shrinkage / units.shrinkage for people, units in sizes])
    everyone = np.sqrt(counted_later / sample.effective_size(sample.members).shrinkage)
    for some in blocks(len(curves), max(1, 2**16 // sample.rows)):
        fixed = sample.weighted(plug_in[some] - sample.mean(plug_in[some])[:, None])
        residuals = curves[some]
        residuals -= fixed
        sample.centre(residuals)  # `sdr` and `odds` put the mean of their residuals in the estimate
        seen = np.vecdot(residuals if sample.frequency is None else residuals * sample.frequency, residuals)
        wanted = (1 - trust[some]) * seen + trust[some] * modelled[some]
        has_residuals = (seen > 1e-24 * wanted) & (wanted > 0)
        residuals *= np.sqrt(np.divide(wanted * by_unit[some], seen, np.ones(len(seen)), where=has_residuals))[:, None]
        residuals += everyone * fixed
    most = [min(max(units.effective - 1, 1), sample.max_df) for _, units in sizes]
    return np.asarray(np.minimum(df + _MODEL_DF, most))


def robust_one_step(
    context: Context, curve: Floats, plug_in: Floats, sums: Floats, c: float, supports: Sequence[Support]
) -> float:
    """Rescale a curve whose residuals have these sums and the normaliser c. Returns its degrees of freedom."""
    # The regime that rests on fewer units shrinks most; two pool their degrees of freedom.
    fewest, sizes = min(supports, key=lambda own: own.units.effective), [own.units.effective for own in supports]
    pooled = satterthwaite([1 / size for size in sizes], [max(size - 1, 1) for size in sizes])
    both = fewest._replace(units=fewest.units._replace(effective=pooled + 1))
    modelled, df = _modelled(context, Dispersion(*sums[:, None]), np.array([[c]]))
    return float(_rescale_influence(curve[None], plug_in[None], modelled, df, [both], context.sample).item())


def robust_clever_covariate(
    context: Context,
    influence: Floats,
    plug_in: Floats,
    h: Floats,
    residual: Floats,
    offset: Floats,
    normalisers: tuple[float, float],
    regression: Regression,
    supports: Sequence[Support],
) -> float:
    """One step without deviators, with H for W. The normalisers are at 0 and at ε."""
    sample, people = context.sample, np.flatnonzero(h)
    w, v = sample.weighted(h[people], people), mean_and_variance(context.family.link, offset[None, people])[1]
    sums = sums_of(residual[None, people], v, sample.heads(people), w)
    sums[Dispersion._fields.index("w2v")] /= kept_by(context, regression)
    # A heavy follower's v changes much along ε, so take the larger end.
    c = max(normalisers[0], min(normalisers[1], MOST_TILT * normalisers[0]))
    influence[people] += (c - 1) * w * residual[people]
    return robust_one_step(context, influence, plug_in, sums, c, supports)

"""The robust variance: rescale the residual part of each influence curve. docs/inference.md derives it.

A step's terms are too many to keep, so the backward pass's curve sees each step once, as it is added.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from ltdsl.engine.context import Context
from ltdsl.engine.inference.dispersion import TINY, Moments, add_clever_covariate, add_ipw, add_step
from ltdsl.engine.inference.estimate import Estimates
from ltdsl.engine.inference.influence import InfluenceCurve, Update
from ltdsl.engine.inference.variance import satterthwaite, variances
from ltdsl.engine.nuisance.batches import Batch, Support
from ltdsl.engine.nuisance.fitting import Regression
from ltdsl.engine.nuisance.weights import at_horizons
from ltdsl.engine.sample import Sample
from ltdsl.util.arrays import Floats
from ltdsl.util.threads import parallel_map

PRIOR_DF = 15  # what the modelled variance counts for, against the followers' own squared residuals
IPW_PRIOR_DF = 10  # it has no outcome model behind it, and counts for less


class RobustInfluenceCurve(InfluenceCurve):
    def __init__(self, context: Context, batch: Batch, is_targeted: bool) -> None:
        super().__init__(context, batch, is_targeted)
        self._moments = [Moments(len(batch.horizons)) for _ in batch.regimes]

    def add_residuals(self, update: Update) -> None:
        """This step's terms and all the later ones reach the estimate through its ε, so they share its normaliser."""
        super().add_residuals(update)
        q, r = update.q, self.batch.regimes.index(update.q.regime)
        self.terms[q.horizons, r, : self.sample.followed[q.step.start]] *= add_step(self._moments[r], q)[:, None]

    def finish(self, psi: Floats, plug_in: Floats, may_have_mean: bool) -> Estimates:
        # Normalising leaves a mean of zero only in terms that were targeted.
        super().finish(psi, plug_in, may_have_mean or bool(self.correction.any()))
        return _rescaled(self.sample, self.batch, psi, self.terms, plug_in, self._moments, PRIOR_DF, borrows=True)


def robust_ipw(context: Context, batch: Batch, psi: Floats, influence: Floats) -> Estimates:
    """One step, whose outcome model is the constant ψ. Only a risk then has a variance that its mean implies."""
    moments = [Moments(len(batch.horizons)) for _ in batch.regimes]

    def gather(r: int) -> None:
        for h, weight in enumerate(at_horizons(context, batch.weights[batch.regimes[r]], batch.horizons)):
            if len(people := np.flatnonzero(weight > 0)):
                add_ipw(moments[r], h, context.sample, people, weight[people], batch.outcomes[h, people] - psi[h, r])

    parallel_map(gather, range(len(moments)), worthwhile=influence.size > 100_000)
    return _rescaled(context.sample, batch, psi, influence, None, moments, IPW_PRIOR_DF, batch.family.is_risk)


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
    """Rescale the curve in place, and return its degrees of freedom. The normalisers are at 0 and at ε."""
    sample, moments, people = context.sample, Moments(1), np.flatnonzero(h)
    factor = add_clever_covariate(moments, context, people, h, residual, offset, normalisers, regression)
    influence[people] += (factor - 1) * sample.weighted(h[people], people) * residual[people]
    # The regime that rests on fewer units shrinks most; the two pool their degrees of freedom.
    fewest, sizes = (
        min(supports, key=lambda own: own.units.effective),
        [support.units.effective for support in supports],
    )
    pooled = satterthwaite([1 / size for size in sizes], [max(size - 1, 1) for size in sizes])
    both = fewest._replace(units=fewest.units._replace(effective=pooled + 1))
    df = rescale_influence(influence[None], plug_in[None], moments, [both], sample, PRIOR_DF, context.family.is_risk)
    return float(min(df.item(), sample.max_df))


def _rescaled(
    sample: Sample,
    batch: Batch,
    psi: Floats,
    influence: Floats,
    plug_in: Floats | None,
    moments: Sequence[Moments],
    prior: float,
    borrows: bool,
) -> Estimates:
    def rescale(r: int) -> Floats:
        own, supports = None if plug_in is None else plug_in[:, r], batch.support[batch.regimes[r]].values()
        return rescale_influence(influence[:, r], own, moments[r], supports, sample, prior, borrows)

    df, most = parallel_map(rescale, range(len(moments)), worthwhile=influence.size > 100_000), sample.max_df
    return Estimates(psi, influence, np.minimum(np.stack(df, axis=1), most), sample, most)


def rescale_influence(
    curves: Floats,
    plug_in: Floats | None,
    moments: Moments,
    supports: Iterable[Support],
    sample: Sample,
    prior: float,
    borrows: bool,
) -> Floats:
    """Rescale one regime's curves (horizons, people) in place, and return their degrees of freedom.

    `plug_in` is the part of them that is no residual, `Q* − ψ`, before its sampling weight. Unless it
    `borrows`, the modelled variance serves only to undo the fits' pull.
    """
    expected, sizes = moments.expected, [(support.people, support.units) for support in supports]
    own_df = 2 * moments.squares**2 / (moments.fourths + 1e-12 * moments.squares**2 + TINY)
    trust = prior / (prior + own_df) * borrows
    unshrink = expected / np.maximum(moments.shrunk, 1e-6 * expected + TINY)
    counted_later = 1 - 1 / sample.units  # `covariance` undoes the shrinkage of equal units
    # Clusters pull their residuals in further than people do.
    by_unit = counted_later * np.array([people.shrinkage / units.shrinkage for people, units in sizes])
    everyone = np.sqrt(counted_later / sample.effective_size(np.ones(sample.rows)).shrinkage)
    df = np.minimum(own_df + prior, [max(units.effective - 1, 1) for _, units in sizes])

    at_once = max(1, 2**16 // sample.rows)
    for some in (slice(first, first + at_once) for first in range(0, len(curves), at_once)):
        fixed = 0.0 if plug_in is None else sample.weighted(plug_in[some] - sample.mean(plug_in[some])[:, None])
        residuals = curves[some]
        residuals -= fixed
        sample.centre(residuals)  # `sdr` and `odds` put the mean of their residuals in the estimate
        seen = np.vecdot(residuals if sample.frequency is None else residuals * sample.frequency, residuals)
        wanted = (1 - trust[some]) * unshrink[some] * seen + trust[some] * expected[some]
        has_residuals = (seen > 1e-24 * wanted) & (wanted > 0)
        residuals *= np.sqrt(np.divide(wanted * by_unit[some], seen, np.ones(len(seen)), where=has_residuals))[:, None]
        uncertain = variances(residuals, sample)
        residuals += everyone * fixed
        # The plug-in's variance rests on everyone, so it adds to the variance and hardly to its wobble.
        df[some] *= np.clip(variances(curves[some], sample) / (uncertain + 1e-150), 1, 1e6) ** 2
    return np.asarray(df)

"""Watch a backward pass for the robust variance: normalise each step's weights, and gather its moments."""

import numpy as np

from ltdsl.engine.context import Context
from ltdsl.engine.estimators.backward import Batch, Update
from ltdsl.engine.inference.robust import Moments, head_counts, load_sums, loads_of
from ltdsl.engine.leavers import Leavers, leavers_at
from ltdsl.engine.noise import noise_of, noise_sums, witnesses
from ltdsl.engine.nuisance.fitting import Regression, predict
from ltdsl.engine.nuisance.folds import held_out
from ltdsl.engine.nuisance.weights import Followers
from ltdsl.learners.links import Link
from ltdsl.util.arrays import Floats, count, indices
from ltdsl.util.threads import blocks

MOST_TILT = 2.0


def _pieces(people: int, horizons: int) -> list[slice]:
    """Small enough to stay in the cache."""
    return blocks(people, max(2_048, 2**15 // horizons))


def mean_and_variance(link: Link, eta: Floats) -> tuple[Floats, Floats]:
    """q, and q (1 − q) or 1, from link(q)."""
    if link is Link.IDENTITY:
        return eta, np.ones(eta.shape)
    q = link.inverse(eta)
    v = 1 - q
    v *= q
    return q, v


def kept_by(context: Context, regression: Regression) -> float:
    """A regression with k slopes leaves its own m people (m − k) / m of their variance. ε stands for the intercept."""
    summary, rows, sample = regression.model.summary, regression.task.fitted, context.sample
    if len(context.folds) > 1 or summary.coefficients is None:
        return 1.0
    assert rows is not None
    people = count(rows) if sample.fit_weights is None else head_counts(sample, indices(rows)).sum()
    return float(max(people - (len(summary.columns) - len(summary.aliased) - 1), 1) / people)


class StepWatcher:
    def __init__(self, context: Context, batch: Batch) -> None:
        self.context, self.sample, self._probabilities = context, context.sample, batch.probabilities
        self.moments = {regime: Moments(len(batch.horizons)) for regime in batch.regimes}
        self._is_risk = context.program.timeline.outcome.kind == "binary"
        everyone = Followers(np.arange(self.sample.rows), np.ones(self.sample.rows))
        self._before = {
            regime: dict(zip(weights, [everyone, *weights.values()], strict=False))
            for regime, weights in zip(batch.regimes, batch.weights, strict=True)
        }

    def __call__(self, update: Update) -> None:
        context, followers, moments = self.context, update.followers, self.moments[update.regime]
        people, horizons = followers.people, len(update.residual)
        earlier, gone = self._before_the_step(update)
        chance, leavers = leavers_at(context, update.regime, update.step, gone, followers, self._probabilities)
        counts, load = head_counts(self.sample, people), loads_of(self.sample, people, followers.inverse)
        weights, earlier = witnesses(counts, load, chance), counts * loads_of(self.sample, people, earlier)
        sums, loads, wanted = np.zeros((7, horizons)), np.zeros((4, horizons)), np.zeros(horizons)
        for piece in _pieces(len(people), horizons):
            q, v = mean_and_variance(update.link, held_out(context.folds, update.initial, people[piece]))
            q -= held_out(context.folds, update.response, people[piece])
            sums += noise_sums(q, v, weights[:, piece])
            loads += load_sums(load[piece], load[piece], v, counts[piece])
            wanted += v @ earlier[piece]
        borrowed = self._leavers_sums(update, leavers) if leavers else None
        noise = noise_of(sums, borrowed, self._is_risk and update.link is Link.LOGIT)
        moments.add(update.horizons, loads, noise, counts.sum(), kept_by(context, update.shares[0].regression))

        # This step's terms and all the later ones reach the estimate through this step's ε. The factor is
        # Σ W v over those who followed up to the step, over the same for those who follow through it.
        lost = head_counts(self.sample, gone.people) * loads_of(self.sample, gone.people, gone.inverse)
        plain = (earlier.sum() + lost.sum()) / (counts @ load)
        if update.link is Link.IDENTITY or update.step.nodes[0] in update.regime.stochastic:
            factor = np.full(horizons, plain)  # under a draw, `initial` is not the prediction under the regime
        else:
            for piece in _pieces(len(lost), horizons):
                eta = held_out(context.folds, update.initial, gone.people[piece])
                wanted += mean_and_variance(update.link, eta)[1] @ lost[piece]
            # Nearly certain predictions would make any ratio.
            factor = np.minimum(np.maximum(wanted / loads[0], plain / MOST_TILT), plain * MOST_TILT)
        moments.scale(update.horizons, factor)
        np.multiply(update.influence, factor[:, None], out=update.influence)

    def _before_the_step(self, update: Update) -> tuple[Floats, Followers]:
        """The followers' 1 / G as it began; and those who began it with them, but left or were censored."""
        people, inverse, *_ = self._before[update.regime][update.step]
        follows = np.zeros(self.sample.followed[update.step.start], bool)
        follows[update.followers.people] = True
        keeps = follows.take(people[: people.searchsorted(len(follows))])
        gone = (~keeps).nonzero()[0]
        return inverse.take(keeps.nonzero()[0]), Followers(people.take(gone), inverse.take(gone))

    def _leavers_sums(self, update: Update, leavers: Leavers) -> Floats:
        """From their residuals at the treatment that they took."""
        context, sums = self.context, np.zeros((7, len(update.residual)))
        counts, load = head_counts(self.sample, leavers.people), loads_of(self.sample, leavers.people, leavers.inverse)
        weights = witnesses(counts, load, leavers.chance, leaving=True)
        for fold, share, response in zip(context.folds, update.shares, update.response, strict=True):
            unseen = slice(None) if fold.held_out is None else fold.held_out[leavers.people]
            people, theirs = leavers.people[unseen], weights[:, unseen]
            for piece in _pieces(len(people), len(response)):
                q, v = mean_and_variance(update.link, predict(context, *share, rows=people[piece]))
                q -= response[:, people[piece]]
                sums += noise_sums(q, v, theirs[:, piece])
        return sums

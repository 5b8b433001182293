"""Watch a backward pass for the robust variance: normalise each step's weights, and gather its moments."""

import numpy as np

from ltdsl.arrays import Floats, Integers, count, indices
from ltdsl.engine.backward import Batch, Update
from ltdsl.engine.context import Context
from ltdsl.engine.fitting import Regression, predict
from ltdsl.engine.folds import held_out
from ltdsl.engine.robust import Moments, head_counts, load_sums, noise_of, noise_sums
from ltdsl.engine.weights import Followers
from ltdsl.learners.links import Link
from ltdsl.threads import blocks

_ENOUGH = 50  # followers' Σ q (1 − q), about their number of events, from which they need not borrow
_MOST_TILT = 2.0


def _pieces(people: int, horizons: int) -> list[slice]:
    """Small enough to stay in the cache."""
    return blocks(people, max(2_048, 2**15 // horizons))


def variance_function(link: Link, eta: Floats) -> Floats:
    """q (1 − q), or 1, from link(q). It overwrites `eta`."""
    if link is Link.IDENTITY:
        eta[...] = 1
        return eta
    odds = np.exp(eta, out=eta)
    total = odds + 1
    total *= total
    odds /= total
    return odds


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
        self.context, self.sample = context, context.sample
        self.moments = {regime: Moments(len(batch.horizons)) for regime in batch.regimes}
        self._is_risk = context.program.timeline.outcome.kind == "binary"
        everyone = Followers(np.arange(self.sample.rows), np.ones(self.sample.rows))
        self._before = {
            regime: dict(zip(weights, [everyone, *weights.values()], strict=False))
            for regime, weights in zip(batch.regimes, batch.weights, strict=True)
        }

    def __call__(self, update: Update) -> None:
        people, moments = update.followers.people, self.moments[update.regime]
        counts, load = head_counts(self.sample, people), self._load(people, update.followers.inverse)
        sums, loads = np.zeros((4, len(update.residual))), np.zeros((5, len(update.residual)))
        for piece in _pieces(len(people), len(update.residual)):
            v = self._variance_function(update, people[piece])
            sums += noise_sums(update.residual[:, piece], v, counts[piece])
            loads += load_sums(load[piece], load[piece], v, counts[piece])
        if self._is_risk and len(thin := np.flatnonzero(sums[0] < _ENOUGH)):
            sums[:, thin] = self._everyones_sums(update, thin)
        moments.add(update.horizons, loads, noise_of(sums), kept_by(self.context, update.shares[0].regression))

        # This step's terms and all the later ones reach the estimate through this step's ε.
        factor = self._normaliser(update, loads[0], float(counts @ load))
        moments.scale(update.horizons, factor)
        np.multiply(update.influence, factor[:, None], out=update.influence)

    def _load(self, people: Integers, inverse: Floats) -> Floats:
        return inverse if self.sample.weight is None else inverse * self.sample.weight[people]

    def _variance_function(self, update: Update, people: Integers) -> Floats:
        return variance_function(update.link, held_out(self.context.folds, update.initial, people))

    def _normaliser(self, update: Update, through: Floats, weight: float) -> Floats:
        """Σ W v over those who followed up to this step, over the same for those who follow through it."""
        before = self._before[update.regime][update.step]
        people = before.people[: np.searchsorted(before.people, self.sample.followed[update.step.start])]
        earlier = head_counts(self.sample, people) * self._load(people, before.inverse[: len(people)])
        plain = earlier.sum() / weight
        if update.link is Link.IDENTITY or update.step.nodes[0] in update.regime.lotteries:
            return np.full(len(through), plain)  # under a draw, `initial` is not the prediction under the regime
        pieces = _pieces(len(people), len(through))
        wanted = sum(self._variance_function(update, people[piece]) @ earlier[piece] for piece in pieces)
        # Nearly certain predictions would make any ratio.
        return np.asarray(np.clip(wanted / through, plain / _MOST_TILT, plain * _MOST_TILT))

    def _everyones_sums(self, update: Update, horizons: Integers) -> Floats:
        """Over all the rows of the regression, at the treatment that each took."""
        context, sums = self.context, np.zeros((4, len(horizons)))
        for fold, (regression, responses), response in zip(context.folds, update.shares, update.response, strict=True):
            task = regression.task
            assert task.fitted is not None
            rows = indices(task.fitted)
            rows = rows if fold.held_out is None else rows[fold.held_out[rows]]
            span = range(len(task.y))[responses][horizons[0] : horizons[-1] + 1]
            for piece in _pieces(len(rows), len(span)):
                people = rows[piece]
                eta = predict(context, regression, slice(span.start, span.stop, span.step), rows=people)
                q = update.link.inverse(eta[horizons - horizons[0]])
                v = q * (1 - q) if update.link is Link.LOGIT else np.ones(q.shape)
                q -= response[horizons[0] : horizons[-1] + 1].take(people, 1)[horizons - horizons[0]]
                sums += noise_sums(q, v, head_counts(self.sample, people))
        return sums

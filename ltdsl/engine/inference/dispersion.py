"""For the robust variance: how large one step's residuals r = Z − Q are among the people whom the weights count most.

v is the variance function at Q. g is a person's chance of the regime's decisions, and W their weight if they take them.
"""

from typing import NamedTuple

import numpy as np

from ltdsl.engine.context import Context
from ltdsl.engine.family import mean_and_variance
from ltdsl.engine.nuisance.draws import LEAST_FITTED
from ltdsl.engine.nuisance.fitting import Regression, predict
from ltdsl.engine.nuisance.regressions import Prediction
from ltdsl.engine.nuisance.weights import Followers
from ltdsl.learners.links import Link
from ltdsl.util.arrays import Floats, Integers, count, indices
from ltdsl.util.threads import blocks

MOST_TILT = 2.0  # of a normaliser, from its value at v = 1. Nearly certain predictions would make any ratio
_HEAVIEST = 3  # times the heaviest follower. Untruncated, one deviator who could never follow would outweigh all


class Dispersion(NamedTuple):
    """Sums over people. Each is (horizons,) for one step, and (steps, horizons) for a pass."""

    followers: Floats  # Σ 1 over the followers, as are the next three
    v: Floats  # Σ v
    r2: Floats  # Σ r²
    w2v: Floats  # Σ W² v
    gw2v: Floats  # Σ g W² v over followers and deviators, as are the next two
    gw2r2: Floats  # Σ g W² r²
    gw4r4: Floats  # Σ g W⁴ r⁴


def sums_of(r: Floats, v: Floats, counts: Floats, w: Floats, g: Floats | float = 1.0) -> Floats:
    """The fields of `Dispersion`, from r and v as (horizons, people). They add up over blocks of people."""
    w2, r2 = counts * w * w, r * r
    (by_v, w2v, gw2v), (by_r2, gw2r2) = np.array([counts, w2, g * w2]) @ v.T, np.array([counts, g * w2]) @ r2.T
    return np.array([np.full(len(r), counts.sum()), by_v, by_r2, w2v, gw2v, gw2r2, (r2 * r2) @ (g * w2 * w * w)])


def of_step(q: Prediction) -> tuple[Floats, Floats]:
    """The sums; and the normaliser: Σ W v over those who followed up to the step, over that of its followers."""
    context, sample, (people, ip_weight, *_) = q.context, q.context.sample, q.followers
    horizons, arriving = len(q.z[0]), q.batch.arriving(q.regime, q.step)
    follows = np.zeros(sample.followed[q.step.start], bool)
    follows[people] = True
    keeps = follows.take(arriving.people[: arriving.people.searchsorted(len(follows))])
    left = (~keeps).nonzero()[0]  # they deviated, or were censored
    gone = Followers(arriving.people.take(left), arriving.ip_weight.take(left))
    counts, w = sample.heads(people), sample.weighted(ip_weight, people)
    loads = counts * np.array([sample.weighted(arriving.ip_weight.take(keeps.nonzero()[0]), people), w])

    sums, (before, after) = np.zeros((len(Dispersion._fields), horizons)), np.zeros((2, horizons))
    g = _add_deviators(sums, q, gone)
    for piece in _pieces(len(people), horizons):
        r, v = mean_and_variance(q.link, context.held_out(q.initial, people[piece]))
        r -= context.held_out(q.z, people[piece])
        sums += sums_of(r, v, counts[piece], w[piece], g[piece])
        before, after = (before, after) + loads[:, piece] @ v.T
    if q.shares:
        sums[Dispersion._fields.index("w2v")] /= kept_by(context, q.shares[0].regression)

    lost = sample.heads(gone.people) * sample.weighted(gone.ip_weight, gone.people)
    plain = (loads[0].sum() + lost.sum()) / loads[1].sum()
    if q.link is Link.IDENTITY or q.step.nodes[0] in q.regime.stochastic:
        return sums, np.full(horizons, plain)  # under a draw, `initial` is not the prediction under the regime
    for piece in _pieces(len(lost), horizons):
        before += mean_and_variance(q.link, context.held_out(q.initial, gone.people[piece]))[1] @ lost[piece]
    return sums, np.minimum(np.maximum(before / after, plain / MOST_TILT), plain * MOST_TILT)


def _add_deviators(sums: Floats, q: Prediction, gone: Followers) -> Floats:
    """Those who stayed uncensored but took other decisions. Returns the followers' g, which is 1 without any."""
    context, sample, followers = q.context, q.context.sample, q.followers
    people = gone.people[: gone.people.searchsorted(sample.followed[q.step.end])]
    is_apart = bool(q.shares) and context.settings.fit_on != "all"
    if q.step.nodes[0] in q.regime.stochastic or is_apart or not len(people):
        return np.ones(len(followers.people))
    g, ip_weight = _chance(q, np.concatenate([followers.people, people])), gone.ip_weight[: len(people)]
    for node in q.step.nodes:
        if node.role == "censor" and node in q.batch.probabilities:
            ip_weight = ip_weight / np.maximum(1 - q.batch.probabilities[node][people], LEAST_FITTED)
    theirs, cap = g[-len(people) :], min(followers.cap, _HEAVIEST * followers.ip_weight.max())
    counts = sample.heads(people)
    w = sample.weighted(np.minimum(ip_weight / np.maximum(theirs, LEAST_FITTED), cap), people)
    for fold, held_out in enumerate(context.folds):
        unseen = np.arange(len(people)) if held_out is None else np.flatnonzero(held_out[people])
        for some in (unseen[piece] for piece in _pieces(len(unseen), len(q.z[0]))):
            rows = people[some]  # their Q is at the treatment that they took
            r, v = mean_and_variance(
                q.link, predict(context, *q.shares[fold], rows=rows) if q.shares else q.initial[fold][:, rows]
            )
            sums[-3:] += sums_of(r - q.z[fold][:, rows], v, counts[some], w[some], theirs[some])[-3:]
    return g[: -len(people)]


def _chance(q: Prediction, people: Integers) -> Floats:
    """Of the regime's decisions, on each person's own history. It is 0 where the rule has no value for a deviator."""
    context, fitted, g = q.context, q.batch.probabilities, np.ones(len(people))
    for node in (node for node in q.step.nodes if node in fitted and node in q.regime.rules):
        decision = context.cohort.array(q.regime.rules[node].value)[0][people]
        if node.variable.kind == "binary":
            g *= np.fmax(np.abs(1 - decision - fitted[node].take(people)), 0)
        else:
            g *= (fitted[node][:, people] * (context.levels(node.variable)[:, None] == decision)).sum(axis=0)
    return g


def kept_by(context: Context, regression: Regression) -> float:
    """A regression with k slopes leaves its own m people (m − k) / m of their variance. ε stands for the intercept."""
    summary, rows, sample = regression.model.summary, regression.task.fitted, context.sample
    if len(context.folds) > 1 or summary.coefficients is None:
        return 1.0
    assert rows is not None
    people = count(rows) if sample.fit_weights is None else sample.heads(indices(rows)).sum()
    return float(max(people - (len(summary.columns) - len(summary.aliased) - 1), 1) / people)


def _pieces(people: int, horizons: int) -> list[slice]:
    """Small enough to stay in the cache."""
    return blocks(people, max(2_048, 2**15 // horizons))

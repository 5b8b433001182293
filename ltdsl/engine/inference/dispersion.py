"""For the robust variance: how large a step's residuals e are among the people whom the weights W count most.

docs/inference.md, moves 1 and 2. v is the variance function. Arrays of results are (horizons,).
"""

from typing import NamedTuple

import numpy as np

from ltdsl.engine.context import Context
from ltdsl.engine.family import mean_and_variance
from ltdsl.engine.nuisance.draws import LEAST_FITTED
from ltdsl.engine.nuisance.fitting import Regression, predict
from ltdsl.engine.nuisance.regressions import Prediction
from ltdsl.engine.nuisance.weights import Followers
from ltdsl.engine.sample import Sample
from ltdsl.learners.links import Link
from ltdsl.util.arrays import Floats, Integers, count, indices
from ltdsl.util.threads import blocks

TINY = 1e-300
_MOST_TILT = 2.0
_HEAVIEST = 3  # times the heaviest follower. Untruncated, one deviator who could never follow would outweigh all


class Dispersion(NamedTuple):
    phi: Floats  # Var(e) / v
    squares: Floats  # Σ W² e²
    fourths: Floats  # Σ W⁴ e⁴


class Moments:
    """What is expected of Σ (W e)², for one regime. Each adds up over steps."""

    def __init__(self, horizons: int) -> None:
        self._sums = np.zeros((4, horizons))
        # `expected` is with the true errors e; `shrunk` with residuals, which the fits have pulled in.
        self.expected, self.shrunk, self.squares, self.fourths = self._sums

    def add(self, later: slice, sums: Floats, dispersion: Dispersion, followers: float, kept: float = 1.0) -> None:
        """One step, from its `load_sums`. Its regression keeps a share `kept` of the variance in the residuals."""
        total, own, cubed, leverages = sums
        total, phi = total + TINY, dispersion.phi * (followers / max(followers - 1, 1))
        self.expected[later] += phi * own / kept
        self.shrunk[later] += phi * np.maximum(own - (2 * cubed - own * leverages / total) / total, 0)
        self.squares[later] += dispersion.squares
        self.fourths[later] += dispersion.fourths

    def scale(self, later: slice, factor: Floats) -> None:
        """Follow the curves, as they are multiplied by a factor."""
        self._sums[:, later] *= factor * factor
        self.fourths[later] *= factor * factor


def add_step(moments: Moments, q: Prediction) -> Floats:
    """Returns the normaliser: Σ W v over those who followed up to the step, over that of those who follow through."""
    context, sample, (people, ip_weight, *_) = q.context, q.context.sample, q.followers
    horizons, arriving = len(q.z[0]), q.batch.arriving(q.regime, q.step)
    follows = np.zeros(sample.followed[q.step.start], bool)
    follows[people] = True
    keeps = follows.take(arriving.people[: arriving.people.searchsorted(len(follows))])
    left = (~keeps).nonzero()[0]  # they deviated, or were censored
    gone = Followers(arriving.people.take(left), arriving.ip_weight.take(left))
    chance, deviators = _deviators(q, gone)
    counts, load = sample.heads(people), sample.weighted(ip_weight, people)
    weights = _witnesses(counts, load, chance)
    earlier = counts * sample.weighted(arriving.ip_weight.take(keeps.nonzero()[0]), people)
    sums, loads, wanted = np.zeros((7, horizons)), np.zeros((4, horizons)), np.zeros(horizons)
    for piece in _pieces(len(people), horizons):
        e, v = mean_and_variance(q.link, context.held_out(q.initial, people[piece]))
        e -= context.held_out(q.z, people[piece])
        sums += _residual_sums(e, v, weights[:, piece])
        loads += load_sums(load[piece], load[piece], v, counts[piece])
        wanted += v @ earlier[piece]
    dispersion = _dispersion(sums, deviators, q.batch.family.is_risk and q.link is Link.LOGIT)
    moments.add(q.horizons, loads, dispersion, counts.sum(), _kept_by(context, q.shares[0].regression))

    lost = sample.heads(gone.people) * sample.weighted(gone.ip_weight, gone.people)
    plain = (earlier.sum() + lost.sum()) / (counts @ load)
    if q.link is Link.IDENTITY or q.step.nodes[0] in q.regime.stochastic:
        factor = np.full(horizons, plain)  # under a draw, `initial` is not the prediction under the regime
    else:
        for piece in _pieces(len(lost), horizons):
            wanted += mean_and_variance(q.link, context.held_out(q.initial, gone.people[piece]))[1] @ lost[piece]
        # Nearly certain predictions would make any ratio.
        factor = np.minimum(np.maximum(wanted / loads[0], plain / _MOST_TILT), plain * _MOST_TILT)
    moments.scale(q.horizons, factor)
    return factor


def _deviators(q: Prediction, gone: Followers) -> tuple[Floats | float, Floats | None]:
    """The followers' chance of the regime's decisions, and the `_residual_sums` of those who took others.

    Where no deviator has a residual to lend, the followers stand for themselves alone, with a chance of 1.
    """
    context, sample, fitted = q.context, q.context.sample, q.batch.probabilities
    people = gone.people[: gone.people.searchsorted(sample.followed[q.step.end])]
    if q.step.nodes[0] in q.regime.stochastic or context.settings.fit_on != "all" or not len(people):
        return 1.0, None
    both = np.concatenate([q.followers.people, people])
    chance, ip_weight = np.ones(len(both)), gone.ip_weight[: len(people)]
    for node in (node for node in q.step.nodes if node in fitted):
        if node.role == "censor":
            ip_weight = ip_weight / np.maximum(1 - fitted[node][people], LEAST_FITTED)
        elif node in q.regime.rules:  # the chance is 0 where the rule has no value for a deviator
            decision = context.cohort.array(q.regime.rules[node].value)[0][both]
            if node.variable.kind == "binary":
                chance *= np.fmax(np.abs(1 - decision - fitted[node].take(both)), 0)
            else:
                chance *= (fitted[node][:, both] * (context.levels(node.variable)[:, None] == decision)).sum(axis=0)
    theirs, cap = chance[-len(people) :], min(q.followers.cap, _HEAVIEST * q.followers.ip_weight.max())
    load = sample.weighted(np.minimum(ip_weight / np.maximum(theirs, LEAST_FITTED), cap), people)
    weights, sums = _witnesses(sample.heads(people), load, theirs, deviating=True), np.zeros((7, len(q.z[0])))
    for held_out, share, z in zip(context.folds, q.shares, q.z, strict=True):
        unseen = slice(None) if held_out is None else held_out[people]
        rows, own = people[unseen], weights[:, unseen]
        for piece in _pieces(len(rows), len(z)):
            e, v = mean_and_variance(q.link, predict(context, *share, rows=rows[piece]))  # at the treatment they took
            e -= z[:, rows[piece]]
            sums += _residual_sums(e, v, own[:, piece])
    return chance[: -len(people)], sums


def add_ipw(moments: Moments, h: int, sample: Sample, people: Integers, ip_weight: Floats, e: Floats) -> None:
    """Deviators' outcomes cannot stand in for the heavy followers', so the light followers' are carried over."""
    counts, load, squares = sample.heads(people), sample.weighted(ip_weight, people), e**2
    load, shares = load * (sample.people / (load @ counts)), counts / counts.sum()
    plain, weighted = shares @ squares, (counts * load) @ squares / (counts @ load)
    # Weighting by W² is taken to move the dispersion twice as far as weighting by W does.
    rise = (weighted / (plain + TINY)) ** 2
    wobble = shares @ (squares - plain) ** 2 * rise**2
    found = Dispersion(*np.array([[plain * rise], [plain * rise * (counts @ load**2)], [wobble * (counts @ load**4)]]))
    moments.add(slice(h, h + 1), load_sums(load, load, np.ones((1, len(people))), counts), found, counts.sum())


def add_clever_covariate(
    moments: Moments,
    context: Context,
    people: Integers,
    h: Floats,
    e: Floats,
    offset: Floats,
    normalisers: tuple[float, float],
    regression: Regression,
) -> float:
    """One step without deviators. Returns the normaliser."""
    counts, load = context.sample.heads(people), context.sample.weighted(h[people], people)
    v = mean_and_variance(context.family.link, offset[None, people])[1]
    found = _dispersion(_residual_sums(e[None, people], v, _witnesses(counts, load, 1.0)), None, context.family.is_risk)
    loads = load_sums(load, load * h[people], v, counts)
    moments.add(slice(None), loads, found, counts.sum(), _kept_by(context, regression))
    # A heavy follower's v changes much along ε, so take the larger end, unless predictions there are nearly certain.
    factor = max(normalisers[0], min(normalisers[1], _MOST_TILT * normalisers[0]))
    moments.scale(slice(None), np.array([factor]))
    return factor


def load_sums(load: Floats, pull: Floats, v: Floats, counts: Floats) -> Floats:
    """(4, horizons), which add up over blocks of people. The first is Σ pull × v.

    Residuals enter the curve times `load` (people,). A person's leverage on ε is in proportion to `pull × v`.
    """
    square = load * load
    weights = counts * np.array([pull, square, square * pull, pull * pull])
    return np.concatenate([weights[:2] @ v.T, weights[2:] @ (v * v).T])


def _kept_by(context: Context, regression: Regression) -> float:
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


def _witnesses(counts: Floats, load: Floats, chance: Floats | float, deviating: bool = False) -> Floats:
    """(4, people): what each counts for in `_residual_sums`, if they follow with this chance and then weigh `load`.

    The second row makes followers and deviators alike in their histories.
    """
    square = load * load
    heavy = counts * chance * square
    return np.array([counts, counts * (chance if deviating else 1 - chance), heavy, heavy * square])


def _residual_sums(e: Floats, v: Floats, weights: Floats) -> Floats:
    """(7, horizons), from (horizons, people) and their `_witnesses`. They add up over blocks of people."""
    squares = e * e
    return np.concatenate([weights[:3] @ v.T, weights[:3] @ squares.T, weights[3:] @ (squares * squares).T])


def _dispersion(followers: Floats, deviators: Floats | None, is_risk: bool) -> Dispersion:
    """From the `_residual_sums` of each. For a risk, v already says how the treatment changes the spread."""
    plain, alike, _ = followers[3:6] / (followers[:3] + TINY)
    v, squares, fourths = followers[2], followers[5], followers[6]
    if deviators is not None:
        ratio = 1.0 if is_risk else alike * deviators[1] / (deviators[4] + 1e-12 * alike * deviators[1] + TINY)
        v, squares, fourths = v + deviators[2], squares + ratio * deviators[5], fourths + ratio**2 * deviators[6]
    phi = squares / (v + TINY)
    if is_risk:  # the heavy may be quiet only because none of them happened to have the event
        phi = np.maximum(phi, (phi + plain) / 2)
    return Dispersion(phi, squares, fourths)

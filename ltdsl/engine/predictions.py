"""What one step's outcome regression predicts under one regime, before and after targeting."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ltdsl.compiler.interventions import Intervention
from ltdsl.compiler.program import Regime, Step
from ltdsl.engine.context import Context
from ltdsl.engine.estimators.fluctuation import target
from ltdsl.engine.nuisance.draws import Draw
from ltdsl.engine.nuisance.fitting import Regression, predict
from ltdsl.engine.nuisance.folds import held_out
from ltdsl.engine.nuisance.weights import Followers
from ltdsl.learners.links import CERTAIN, Link
from ltdsl.util.arrays import Floats, Integers
from ltdsl.util.threads import blocks

_CACHED = 2**16  # predictions that are targeted at once


class Share(NamedTuple):
    """One regime's responses, within a regression that it may share with others."""

    regression: Regression
    responses: slice


class Prediction(NamedTuple):
    """One regime at one step, before it is targeted. The sequences have one item for each fold."""

    step: Step
    regime: Regime
    horizons: slice  # of the batch's
    link: Link
    shares: Sequence[Share]
    response: Sequence[Floats]  # Z: (horizons, people at the step's start)
    initial: Sequence[Floats]  # link(Q), likewise, with the regime's fixed decisions set: for a follower, their own
    followers: Followers


class Fluctuation(NamedTuple):
    """link(Q*) = link(Q) + ε."""

    epsilon: Floats  # (horizons,); or (horizons, people at the step's start), where it depends on their baseline
    residual: Floats  # Z − Q*: (horizons, followers)


Targeting = Callable[[Context, Sequence[Prediction]], Sequence[Fluctuation]]


def each_alone(context: Context, predictions: Sequence[Prediction]) -> list[Fluctuation]:
    """One ε for each regime and horizon."""
    return [_alone(context, one) for one in predictions]


def _alone(context: Context, one: Prediction) -> Fluctuation:
    people, weights, horizons = one.followers.rows, one.followers.inverse, len(one.initial[0])
    if (own := context.sample.fit_weights) is not None:
        weights = weights * own[people]
    epsilon, residual = np.zeros(horizons), np.empty((horizons, len(weights)))
    for some in blocks(horizons, 1 + _CACHED // len(weights)) if len(weights) else ():
        initial, response = (
            held_out(context.folds, [values[some] for values in by_fold], people)
            for by_fold in (one.initial, one.response)
        )
        epsilon[some], updated = target(one.link, initial, response, weights)
        np.subtract(response, updated, out=residual[some])
    return Fluctuation(epsilon, residual)


def untargeted(context: Context, predictions: Sequence[Prediction]) -> list[Fluctuation]:
    found = []
    for one in predictions:
        initial, response = (held_out(context.folds, each, one.followers.rows) for each in (one.initial, one.response))
        found.append(Fluctuation(np.zeros(len(initial)), response - one.link.inverse(initial)))
    return found


def unweighted(context: Context, predictions: Sequence[Prediction]) -> list[Fluctuation]:
    """G-computation has no use for the followers."""
    return [Fluctuation(np.zeros(len(one.initial[0])), one.initial[0][:, :0]) for one in predictions]


def linear_predictor(
    context: Context, share: Share, intervention: Intervention, rows: Integers | None = None
) -> Floats:
    """Given `rows`, everyone else's is left at 0."""
    if rows is None:
        eta = predict(context, *share, intervention)
    else:
        eta = np.zeros(share.regression.task.y[share.responses].shape)
        if len(rows):
            eta[:, rows] = predict(context, *share, intervention, rows)
    return eta.clip(-CERTAIN, CERTAIN, out=eta) if share.regression.task.link is Link.LOGIT else eta


def fluctuated(link: Link, eta: Floats, epsilon: Floats, out: Floats) -> None:
    """Writes Q* into `out`."""
    if epsilon.ndim == 1:
        link.shifted_inverse(eta, epsilon, out)
    else:
        link.inverse(eta + epsilon, out=out)


def average_over_draws(
    context: Context,
    share: Share,
    draws: Sequence[Draw],
    interventions: Sequence[Intervention],
    epsilon: Floats,
    out: Floats,
) -> Floats | None:
    """Writes the mean of Q* over a rule's draws into `out`. Returns its slope in the propensity, if it has one."""
    link, slope = share.regression.task.link, None
    if len(draws) == 1:
        fluctuated(link, linear_predictor(context, share, interventions[0]), epsilon, out)
        return None
    out[:], drawn = 0, np.empty(out.shape)
    for draw, intervention in zip(draws, interventions, strict=True):
        fluctuated(link, linear_predictor(context, share, intervention), epsilon, drawn)
        if draw.slope is not None:
            slope = draw.slope * drawn if slope is None else slope + draw.slope * drawn
        out += np.multiply(drawn, draw.probability, out=drawn)
    return slope

"""Draw missing values from their regression on some predictors, after drawing the regression's own parameters.

`x` is (columns, people), with the intercept first. `y` is (people,), and means nothing where it is not `recorded`.
"""

import numpy as np
from numpy.random import Generator

from ltdsl.learners.links import expit
from ltdsl.util.arrays import Flags, Floats, Integers

DONORS = 10  # as Morris, White and Royston advise (BMC Med. Res. Methodol. 2014)
_FEWEST_IN_A_CLASS = 100
_LOG_ODDS = 2  # the standard deviation of a slope's prior
_CLOSE = 0.01  # to the mode: the square of a tenth of a standard error


def matched(
    x: Floats, y: Floats, recorded: Integers, wanted: Integers, classes: Integers, chance: Generator
) -> Integers:
    """Predictive mean matching: a donor for each of the `wanted`, from their own class if it has enough.

    Both sides are predicted by the drawn coefficients (Heitjan and Little, Appl. Stat. 1991), so people who are alike
    stay tied. The slopes' normal prior, with the residuals' spread, matters only for a term that few people have.
    """
    known, y = x[:, recorded], y[recorded]
    precision = known @ known.T + np.diag(np.r_[0, np.ones(len(x) - 1)])
    beta = np.linalg.solve(precision, known @ y)
    variance = (np.square(y - beta @ known).sum() + beta[1:] @ beta[1:]) / chance.chisquare(len(y) - 1)
    beta += np.sqrt(variance) * np.linalg.solve(np.linalg.cholesky(precision).T, chance.normal(size=len(x)))
    predicted, donors = (beta @ x).round(9), np.zeros(len(wanted), int)
    for own in np.unique(classes[wanted]):
        alike, asking = recorded[classes[recorded] == own], classes[wanted] == own
        alike = alike if len(alike) >= _FEWEST_IN_A_CLASS else recorded
        donors[asking] = alike[_donors(predicted[alike], predicted[wanted[asking]], chance)]
    return donors


def _donors(fitted: Floats, predicted: Floats, chance: Generator) -> Integers:
    """One of those whose fitted value is nearest in rank. The Bayesian bootstrap weighs them, as they are a sample."""
    order = chance.permutation(len(fitted))
    order = order[np.argsort(fitted[order], kind="stable")]
    ranked, ends = fitted[order], np.r_[0, np.cumsum(chance.exponential(size=len(order)))]
    rising, donors = np.argsort(predicted), np.empty(len(predicted), int)  # searching in order is far quicker
    first, last = (ends[ranked.searchsorted(predicted[rising], side)] for side in ("left", "right"))
    reach, (among_ties, aside) = min(DONORS, ends[-1]) / 2, chance.random((2, len(predicted)))[:, rising]
    place = (first + (last - first) * among_ties).clip(reach, ends[-1] - reach) + reach * (2 * aside - 1)
    donors[rising] = order.take(ends.searchsorted(place) - 1, mode="clip")
    return donors


def levels_drawn(x: Floats, y: Floats, recorded: Integers, wanted: Integers, chance: Generator) -> Floats:
    """From a multinomial regression, with coefficients drawn by the Bayesian bootstrap (Rubin, Ann. Stat. 1981).

    Each level is fitted against the commonest (Begg and Gray, Biometrika 1984), which is far quicker than all at once.
    """
    levels, counts = np.unique(y[recorded], return_counts=True)
    usual, weights = levels[counts.argmax()], chance.exponential(size=len(recorded))
    log_odds = np.zeros((len(levels), len(wanted)))
    for own, level in zip(log_odds, levels, strict=True):
        if level != usual:
            either = np.isin(y[recorded], (level, usual))
            own += _logistic(x[:, recorded[either]], y[recorded[either]] == level, weights[either]) @ x[:, wanted]
    return np.asarray(levels[(log_odds + chance.gumbel(size=log_odds.shape)).argmax(axis=0)])


def _logistic(x: Floats, y: Flags, weights: Floats) -> Floats:
    """The posterior mode, by Newton's method. The prior always holds, so no collinear or rare term can stop a chain."""
    prior = np.r_[0, np.full(len(x) - 1, _LOG_ODDS**-2)]

    def loss(beta: Floats) -> float:
        return float(weights @ np.logaddexp(0, (1 - 2 * y) * (beta @ x)) + prior @ beta**2 / 2)

    beta = np.r_[np.log(weights[y].sum() / weights[~y].sum()), np.zeros(len(x) - 1)]
    least = loss(beta)
    while True:
        p = expit(beta @ x)
        gradient, scaled = x @ (weights * (y - p)) - prior * beta, x * np.sqrt(weights * p * (1 - p))
        step = np.linalg.solve(scaled @ scaled.T + np.diag(prior + 1e-9), gradient)
        while step @ gradient > _CLOSE and (found := loss(beta + step)) >= least:
            step /= 2
        if not step @ gradient > _CLOSE:
            return np.asarray(beta + step)
        beta, least = beta + step, found

"""Draw missing values from their regression on some predictors, after drawing the regression's own parameters.

`x` is (columns, people), with the intercept first. `y` is (people,), and means nothing where it is not `recorded`.
"""

import numpy as np
from numpy.random import Generator

from ltdsl.learners.glm.multinomial import Multinomial
from ltdsl.learners.glm.regression import Glm
from ltdsl.learners.interface import Prior, Training
from ltdsl.learners.links import Link, expit
from ltdsl.util.arrays import Floats, Integers

DONORS = 10  # as Morris, White and Royston advise (BMC Med. Res. Methodol. 2014)
_FEWEST_IN_A_CLASS = 100
_LOG_ODDS = 2.5  # the prior's standard deviation for a term, where a level is rare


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
    place = chance.uniform(ends[ranked.searchsorted(predicted)], ends[ranked.searchsorted(predicted, "right")])
    reach = min(DONORS, ends[-1]) / 2
    place = place.clip(reach, ends[-1] - reach) + chance.uniform(-reach, reach, len(place))
    return np.asarray(order.take(ends.searchsorted(place) - 1, mode="clip"))


def levels_drawn(x: Floats, y: Floats, recorded: Integers, wanted: Integers, chance: Generator) -> Floats:
    """From a logistic or multinomial regression, with coefficients drawn by the Bayesian bootstrap (Rubin 1981)."""
    x, y, theirs = x[:, recorded], y[recorded], x[:, wanted]
    levels = np.unique(y)
    is_level = (y == levels[:, None]).astype(float)
    prior = Prior(np.r_[np.inf, np.full(len(x) - 1, _LOG_ODDS)], np.arange(len(x)))
    weights, names = chance.exponential(size=len(y)), list(map(str, range(len(x))))
    training = Training(x, is_level, weights, Link.LOGIT, names, np.zeros(len(x)), prior=lambda: prior)
    if len(levels) == 2:
        below = expit(Glm().fit(training._replace(y=is_level[:1])).predict(theirs))
    else:
        below = expit(Multinomial().fit(training).predict(theirs)).cumsum(axis=0)[:-1]
    return np.asarray(levels[(chance.random(len(wanted)) > below).sum(axis=0)])

"""From each regime's mean to the rows of the result, by the delta method."""

from collections.abc import Iterator
from math import exp, isfinite, log, nan, sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ltdsl.arrays import Floats


class Row(NamedTuple):
    """One row of `Result.estimates`. None is "does not apply", or "the data cannot say"."""

    method: str
    measure: str
    regime: str | None = None
    reference: str | None = None
    term: str | None = None
    time: float | None = None
    subgroup: str | None = None
    variant: str | None = None
    estimate: float | None = None
    se: float | None = None
    lower: float | None = None
    upper: float | None = None


def with_interval(
    row: Row, estimate: float, variance: float, level: float, bounds: tuple[float, float] | None = None
) -> Row:
    """NaN stands for no number. A ratio comes in as its logarithm."""
    se = sqrt(max(variance, 0)) if isfinite(variance) and isfinite(estimate) else nan
    reach = NormalDist().inv_cdf((1 + level) / 2) * se
    numbers = [estimate, estimate - reach, estimate + reach]
    if row.measure in ("ratio", "odds_ratio"):
        numbers = [exp(number) if number < 700 else nan for number in numbers]
    elif bounds:
        numbers = [min(max(number, bounds[0]), bounds[1]) for number in numbers]
    value, lower, upper, error = (float(number) if isfinite(number) else None for number in (*numbers, se))
    return row._replace(estimate=value, se=error, lower=lower, upper=upper)


def comparisons(row: Row, means: Floats, covariance: Floats, level: float, is_risk: bool) -> Iterator[Row]:
    """The first of two means against the second."""
    (a, b), ((var_a, cov), (_, var_b)) = means.tolist(), covariance.tolist()

    def compared(measure: str, estimate: float, slope_a: float, slope_b: float) -> Row:
        variance = slope_a**2 * var_a - 2 * slope_a * slope_b * cov + slope_b**2 * var_b
        return with_interval(row._replace(measure=measure), estimate, variance, level)

    yield compared("difference", a - b, 1, 1)
    if is_risk:
        yield compared("ratio", log(a / b), 1 / a, 1 / b) if a > 0 and b > 0 else row._replace(measure="ratio")
        if 0 < a < 1 and 0 < b < 1:
            yield compared("odds_ratio", log(a / (1 - a) * (1 - b) / b), 1 / (a * (1 - a)), 1 / (b * (1 - b)))
        else:
            yield row._replace(measure="odds_ratio")


def rising(curve: Floats) -> Floats:
    """The nearest curve that never falls, by least squares."""
    if (np.diff(curve) >= 0).all():
        return curve
    from scipy.optimize import isotonic_regression

    return np.asarray(isotonic_regression(curve).x)

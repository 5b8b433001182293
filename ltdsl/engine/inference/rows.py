"""From an estimate to its row of the result: the interval, the test, and the scale on which each is worked out."""

from math import asin, exp, inf, isfinite, isnan, log, nan, pi, sin, sqrt
from statistics import NormalDist
from typing import NamedTuple

from ltdsl.compiler.program import Program
from ltdsl.engine.family import Bounds, family_of
from ltdsl.engine.inference import student
from ltdsl.engine.inference.estimate import Estimate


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
    p_value: float | None = None  # two-sided, against no difference
    df: float | None = None  # of Student's t; None for a normal interval
    band_lower: float | None = None
    band_upper: float | None = None
    caution: str | None = None

    def cautioned(self, *cautions: str | None) -> "Row":
        return self._replace(caution=", ".join(filter(None, (self.caution, *cautions))) or None)


RATIOS = ("ratio", "odds_ratio")
ON_LOG_SCALE = (*RATIOS, "ratio_of_ratios")
FEW_UNITS = "three or fewer"  # the caution of an MSM's row that rests on so few people or clusters


def label_of(row: Row) -> Row:
    """The row without its numbers."""
    return Row(*row[: Row._fields.index("estimate")])  # type: ignore[arg-type]


def bounds_of(program: Program, row: Row) -> Bounds:
    """The values that a mean can take. The textbook interval of a difference is left as it is."""
    bounds = family_of(program.timeline.outcome).bounds
    if bounds and row.measure == "difference" and program.settings.variance != "influence":
        return bounds[0] - bounds[1], bounds[1] - bounds[0]
    return bounds if row.measure == "mean" else None


def row_of(program: Program, label: Row, estimate: Estimate) -> Row:
    bounds = bounds_of(program, label)
    return with_interval(label, estimate.value, estimate.variance, program.settings.level, bounds, estimate.df)


def with_interval(
    row: Row, estimate: float, variance: float, level: float, bounds: Bounds = None, df: float = inf
) -> Row:
    """NaN stands for no number. A ratio comes in as its logarithm."""
    se = sqrt(max(variance, 0)) if isfinite(variance) and isfinite(estimate) and not isnan(df) else nan
    row = row._replace(estimate=_shown(row, estimate, bounds), se=None, lower=None, upper=None)
    if isnan(se) or row.estimate is None:
        return row
    is_tested = se > 0 and (row.reference is not None or row.measure == "coefficient")
    p_value = student.p_value(estimate / se, df) if is_tested else None
    row = row._replace(se=se, p_value=p_value, df=float(df) if isfinite(df) else None)
    lower, upper = limits(row, NormalDist().inv_cdf((1 + level) / 2), bounds)
    return row._replace(lower=lower, upper=upper)


def limits(row: Row, z: float, bounds: Bounds) -> tuple[float | None, float | None]:
    """Of an interval or a band, from its normal critical value."""
    assert row.estimate is not None and row.se is not None
    centre = log(row.estimate) if row.measure in ON_LOG_SCALE else row.estimate
    reach = row.se * student.quantile(z, row.df or inf)
    low, width = (bounds[0], bounds[1] - bounds[0]) if bounds else (nan, nan)
    if row.reference is None and row.df and 0 < (share := (centre - low) / width) < 1:
        around = _logit_limits if row.method == "ipw" else _arcsine_limits
        lower, upper = (low + width * end for end in around(share, reach / width))
        return _shown(row, lower, bounds), _shown(row, upper, bounds)
    return _shown(row, centre - reach, bounds), _shown(row, centre + reach, bounds)


def _arcsine_limits(risk: float, reach: float) -> tuple[float, float]:
    """A risk's standard error falls as it nears 0 or 1. On this scale it stays the same."""
    angle, turn = asin(sqrt(risk)), reach / (2 * sqrt(risk * (1 - risk)))
    return sin(max(angle - turn, 0)) ** 2, sin(min(angle + turn, pi / 2)) ** 2


def _logit_limits(risk: float, reach: float) -> tuple[float, float]:
    """With no outcome model to borrow from, it falls as fast as the risk does."""
    stretch = exp(min(reach / (risk * (1 - risk)), 100))
    return risk / (risk + (1 - risk) * stretch), risk / (risk + (1 - risk) / stretch)


def _shown(row: Row, number: float, bounds: Bounds) -> float | None:
    """From the scale of the standard error to that of the row."""
    if row.measure in ON_LOG_SCALE:
        number = exp(number) if abs(number) < 700 else nan
    elif bounds:
        number = min(max(number, bounds[0]), bounds[1])
    return float(number) if isfinite(number) else None

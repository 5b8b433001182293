"""From an estimate to its row of the result: the interval, the test, and the scale on which each is worked out."""

from collections.abc import Mapping
from math import exp, inf, isfinite, isnan, log, nan, sqrt
from statistics import NormalDist
from typing import NamedTuple

from ltdsl.compiler.program import Program
from ltdsl.engine.family import Bounds, family_of
from ltdsl.engine.inference import student
from ltdsl.engine.inference.estimate import Estimate
from ltdsl.engine.inference.margins import Sides, logit_margins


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
    against: str | None = None  # in a contrast between subgroups: the first one
    p_interaction: float | None = None  # likewise: against the same effect in them all
    bounds: Bounds = None  # that the estimate and its limits are kept within

    def cautioned(self, *cautions: str | None) -> "Row":
        return self._replace(caution=", ".join(filter(None, (self.caution, *cautions))) or None)


RATIOS = ("ratio", "odds_ratio")
BETWEEN = "subgroup_"  # begins the measure of a contrast between subgroups
_OF_REGIMES = (*RATIOS, "rate_ratio", "hazard_ratio")
ON_LOG_SCALE = (*_OF_REGIMES, *(BETWEEN + ratio for ratio in _OF_REGIMES), "ratio_of_ratios")
FEW_UNITS = "three or fewer"  # the caution of an MSM's row that rests on so few people or clusters


def label_of(row: Row) -> Row:
    """The row without its numbers."""
    return Row(*row[: Row._fields.index("estimate")])  # type: ignore[arg-type]


def bounds_of(program: Program, row: Row) -> Bounds:
    """The values that a mean or a rate can take. The textbook interval of a difference is left as it is."""
    if row.measure == "rate":  # at most, everyone has the event halfway through the shortest period
        return 0.0, 2 / min(program.timeline.person_time)
    bounds = family_of(program.timeline.outcome).bounds
    if bounds and row.measure == "difference" and program.settings.variance != "influence":
        return bounds[0] - bounds[1], bounds[1] - bounds[0]
    return bounds if row.measure == "mean" else None


def row_of(program: Program, label: Row, estimate: Estimate) -> Row:
    bounds = bounds_of(program, label)
    return with_interval(label, estimate.value, estimate.variance, program.settings.level, bounds, estimate.df)


def with_interval(
    row: Row,
    estimate: float,
    variance: float,
    level: float,
    bounds: Bounds = None,
    df: float = inf,
    sides: Sides | None = None,
) -> Row:
    """NaN stands for no number. A ratio comes in as its logarithm."""
    se = sqrt(max(variance, 0)) if isfinite(variance) and isfinite(estimate) and not isnan(df) else nan
    row = row._replace(estimate=_shown(row, estimate, bounds), se=None, lower=None, upper=None, bounds=bounds)
    if isnan(se) or row.estimate is None:
        return row
    row = row._replace(se=se, df=float(df) if isfinite(df) else None)
    if se > 0 and (row.reference is not None or row.measure == "coefficient"):
        reach = sides.reach_to_zero(se) if sides and row.df else estimate
        row = row._replace(p_value=student.p_value(reach / se, df))
    lower, upper = limits(row, NormalDist().inv_cdf((1 + level) / 2), bounds, sides)
    return row._replace(lower=lower, upper=upper)


def limits(row: Row, z: float, bounds: Bounds, sides: Sides | None = None) -> tuple[float | None, float | None]:
    """Of an interval or a band, from its normal critical value. Only the textbook one, without `df`, is always even."""
    assert row.estimate is not None and row.se is not None
    centre = log(row.estimate) if row.measure in ON_LOG_SCALE else row.estimate
    below = above = reach = row.se * student.quantile(z, row.df or inf)
    if row.df and row.se and sides:
        below, above = sides.margins(row.se, reach)
    elif row.df and bounds and row.reference is None:
        below, above = logit_margins(centre, reach, bounds)
    return _shown(row, centre - below, bounds), _shown(row, centre + above, bounds)


def sides_of(row: Row, rows: Mapping[Row, Row], bounds: Bounds) -> Sides | None:
    """A difference's two means, which have these bounds, from the rows by their labels."""
    if not (bounds and row.measure.endswith("difference")):
        return None
    label = label_of(row)._replace(measure=row.measure.rpartition("_")[0] or "mean", reference=None)
    a, b = rows.get(label), rows.get(label._replace(regime=row.reference))
    if not (a and b and a.se and b.se and a.estimate is not None and b.estimate is not None):
        return None
    return Sides(a.estimate, b.estimate, a.se**2 - b.se**2, bounds)


def _shown(row: Row, number: float, bounds: Bounds) -> float | None:
    """From the scale of the standard error to that of the row."""
    if row.measure in ON_LOG_SCALE:
        number = exp(number) if abs(number) < 700 else nan
    elif bounds:
        number = min(max(number, bounds[0]), bounds[1])
    return float(number) if isfinite(number) else None

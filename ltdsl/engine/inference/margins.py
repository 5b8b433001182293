"""Uneven intervals. A risk's standard error falls with the risk, so its interval must reach further towards 0.5.

`reach` is the critical value times the standard error. A margin is the distance from the estimate to a limit.
"""

from math import exp, hypot, sqrt
from typing import NamedTuple


def logit_margins(mean: float, reach: float, bounds: tuple[float, float]) -> tuple[float, float]:
    """Below and above, of the interval that is even on the logit scale."""
    low, width = bounds[0], bounds[1] - bounds[0]
    if not 0 < (p := (mean - low) / width) < 1:
        return reach, reach
    odds_ratio = exp(min(reach / (width * p * (1 - p)), 100))
    return width * (p - p / (p + (1 - p) * odds_ratio)), width * (p / (p + (1 - p) / odds_ratio) - p)


class Sides(NamedTuple):
    """The means in a − b, whose own margins give the difference's (Zou and Donner's MOVER, Stat. Med. 2008)."""

    a: float
    b: float
    variance_gap: float  # Var(a) − Var(b)
    bounds: tuple[float, float]

    def margins(self, se: float, reach: float) -> tuple[float, float]:
        """What the two have in common cancels, so each brings only its covariance with the difference."""
        share = min(max((1 + self.variance_gap / se**2) / 2, 0), 1)  # a's, of the difference's variance
        a_below, a_above = logit_margins(self.a, reach * sqrt(share), self.bounds)
        b_below, b_above = logit_margins(self.b, reach * sqrt(1 - share), self.bounds)
        return hypot(a_below, b_above), hypot(a_above, b_below)

    def reach_to_zero(self, se: float) -> float:
        """That at which the interval just holds 0, so that the p-value agrees with the interval at every level."""
        gap, low, high = abs(self.a - self.b), 0.0, 40 * se
        for _ in range(45):
            middle = (low + high) / 2
            low, high = (middle, high) if self.margins(se, middle)[self.a < self.b] < gap else (low, middle)
        return low

"""Rubin's rules (1987), with Barnard and Rubin's degrees of freedom (Biometrika 1999). A ratio is pooled as its log."""

from collections.abc import Sequence
from math import inf, isfinite, log, nan
from typing import NamedTuple

import numpy as np

from ltdsl.engine.analysis import Analysis
from ltdsl.engine.inference.bands import with_bands
from ltdsl.engine.inference.estimate import covariance_of
from ltdsl.engine.inference.rows import ON_LOG_SCALE, Row, label_of, sides_of, with_interval
from ltdsl.util.arrays import Floats


class Combined(NamedTuple):
    """One estimand over m completed tables. NaN where any of them has no number."""

    estimates: Floats  # (m,)
    within: float  # the mean of their variances
    complete_df: float  # were nothing missing

    @property
    def between(self) -> float:
        return float(self.estimates.var(ddof=1))

    @property
    def variance(self) -> float:
        return self.within + (1 + 1 / len(self.estimates)) * self.between

    @property
    def missing_information(self) -> float:
        """λ: the share of the variance that is due to the missing values."""
        return 1 - self.within / self.variance if self.variance else 0.0

    @property
    def df(self) -> float:
        share, complete = self.missing_information, self.complete_df
        observed = (complete + 1) / (complete + 3) * complete * (1 - share) if isfinite(complete) else inf
        if not observed > 0:
            return nan
        doubt = share**2 / (len(self.estimates) - 1) + 1 / observed
        return 1 / doubt if doubt > 1e-12 else inf


def combined(tables: Sequence[Sequence[Row]]) -> dict[Row, tuple[list[Row], Combined]]:
    """By the first table's labels. A table that lacks a row gives no number for it."""
    by_label, found = [{label_of(row): row for row in rows} for rows in tables], {}
    for label in by_label[0]:
        rows = [own.get(label, label) for own in by_label]
        scale = log if label.measure in ON_LOG_SCALE else float
        estimates = np.array([nan if row.estimate is None else scale(row.estimate) for row in rows])
        within = float(np.mean([nan if row.se is None else row.se**2 for row in rows]))
        doubt = float(np.mean([1 / (row.df or inf) for row in rows]))
        found[label] = rows, Combined(estimates, within, 1 / doubt if doubt else inf)
    return found


def pooled_rows(first: Analysis, tables: Sequence[Sequence[Row]]) -> list[Row]:
    program, every = first.context.program, combined(tables)
    pooled: dict[Row, Row] = {}
    for label, (rows, own) in every.items():
        cautions = dict.fromkeys(said for row in rows for said in (row.caution or "").split(", "))
        bounds = rows[0].bounds
        sides = sides_of(label, pooled, bounds and _bounds_of_means(label, pooled))
        estimate, level = float(own.estimates.mean()), program.settings.level
        pooled[label] = with_interval(label.cautioned(*cautions), estimate, own.variance, level, bounds, own.df, sides)

    banded = [label_of(row) for row in first.rows if row.band_lower is not None]

    def covariance(numbers: list[int]) -> Floats:
        """The correlations within a table hardly differ from the first's."""
        parts = [every[banded[number]][1] for number in numbers]
        within = covariance_of([own for number in numbers if (own := first.estimates[banded[number]])])
        scale = np.sqrt([part.within for part in parts] / within.diagonal().clip(1e-300))
        between = np.cov([part.estimates for part in parts])
        return np.asarray(within * np.outer(scale, scale) + (1 + 1 / len(tables)) * between)

    pooled |= zip(banded, with_bands(program, [pooled[label] for label in banded], covariance), strict=True)
    return list(pooled.values())


def _bounds_of_means(label: Row, rows: dict[Row, Row]) -> tuple[float, float] | None:
    mean = label._replace(measure=label.measure.rpartition("_")[0] or "mean", reference=None)
    return rows.get(mean, mean).bounds

"""Simultaneous bands over a curve, a family of regimes, or a family's curves.

The multiplier bootstrap gives each unit's influence curves a random normal multiplier, and sums them. Those sums are
exactly normal with the curves' covariance, so they are drawn from that, at no cost for each person.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from ltdsl.compiler.program import Program
from ltdsl.engine.family import family_of
from ltdsl.engine.inference.estimate import Estimate, covariance_of
from ltdsl.engine.inference.rows import RATIOS, Row, bounds_of, label_of, limits, sides_of
from ltdsl.util.arrays import Floats

DRAWS = 10_000
MOST_DRAWN = 500  # estimates in one band; beyond that the draws would outlast the run


def banded(program: Program, rows: Mapping[Row, Estimate | None]) -> list[Row]:
    """The means and their contrasts get bands, from their influence curves."""
    known = [(row, own) for row, own in rows.items() if own and row.measure in ("mean", "difference", *RATIOS)]
    plain = [row for row, _ in known]
    found = with_bands(program, plain, lambda numbers: covariance_of([known[number][1] for number in numbers]))
    return list((dict(zip(rows, rows, strict=True)) | dict(zip(plain, found, strict=True))).values())


def with_bands(program: Program, rows: Sequence[Row], covariance: Callable[[list[int]], Floats]) -> list[Row]:
    """`covariance` gives that of the rows with these numbers, on the scale of their standard errors."""
    banded, settings = list(rows), program.settings
    by_label, bounds = {label_of(row): row for row in rows}, family_of(program.timeline.outcome).bounds
    for numbers in _sets(program, rows):
        critical = sidak(len(numbers), settings.level)
        if len(numbers) <= MOST_DRAWN:
            critical = critical_value(covariance(numbers), settings.level, settings.seed)
        for number in numbers:
            row = rows[number]
            lower, upper = limits(row, critical, bounds_of(program, row), sides_of(row, by_label, bounds))
            banded[number] = row._replace(band_lower=lower, band_upper=upper)
    return banded


def _sets(program: Program, rows: Sequence[Row]) -> Iterator[list[int]]:
    """Rows that differ only in their time, or in which member of a family they are about."""
    family = {name: regime.family for name, regime in program.regimes.items()}
    sets: dict[object, list[int]] = defaultdict(list)
    for number, row in enumerate(rows):
        if row.se and row.regime and row.estimate is not None:
            families = family.get(row.regime), family.get(row.reference or "")
            sets[row.method, row.measure, row.term, families].append(number)
    return (numbers for numbers in sets.values() if len(numbers) > 1)


def critical_value(covariance: Floats, level: float, seed: int) -> float:
    """The `level` quantile of the largest standardised error. A correlation matrix will do."""
    sd = np.sqrt(np.diag(covariance).clip(1e-300))
    values, vectors = np.linalg.eigh(covariance / np.outer(sd, sd))
    # The symmetric root moves little when the covariance does, and so then does the band.
    root = (vectors * np.sqrt(values.clip(0))) @ vectors.T
    errors = root @ _normals(len(root), seed)
    rank = min(round(level * DRAWS), DRAWS - 1)
    drawn = np.partition(np.abs(errors, out=errors).max(axis=0), rank)[rank]
    # The exact value lies between these two.
    return float(np.clip(drawn, sidak(1, level), sidak(len(root), level)))


def sidak(estimates: int, level: float) -> float:
    """The critical value of independent estimates, which is enough for any correlation (Šidák, JASA 1967)."""
    return NormalDist().inv_cdf((1 + level ** (1 / estimates)) / 2)


@lru_cache(maxsize=2)
def _normals(estimates: int, seed: int) -> Floats:
    return np.random.default_rng(seed).standard_normal((estimates, DRAWS))

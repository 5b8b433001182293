"""Contrasts between subgroups: each one's effect against the first's (Altman and Bland, BMJ 2003), and a Wald test.

Each subgroup is a study of its own, with its own standard errors. Only clusters that span them tie them together.
"""

from collections.abc import Sequence
from math import inf, log, nan
from typing import NamedTuple

import numpy as np

from ltdsl.engine.analysis import Analysis
from ltdsl.engine.inference.bootstrap import Replicate
from ltdsl.engine.inference.rows import BETWEEN, ON_LOG_SCALE, Row, label_of, with_interval
from ltdsl.engine.inference.variance import satterthwaite
from ltdsl.util.arrays import Floats


class Subgroup(NamedTuple):
    name: str
    analysis: Analysis
    replicates: Sequence[Replicate]


def between_subgroups(subgroups: Sequence[Subgroup]) -> list[list[Row]]:
    """For each subgroup, a row for each contrast of regimes. The first subgroup has none."""
    found: list[list[Row]] = [[] for _ in subgroups]
    places = [{label_of(row): place for place, row in enumerate(own.analysis.rows)} for own in subgroups]
    level = subgroups[0].analysis.context.settings.level
    for label in (label for label in places[0] if label.reference and len(subgroups) > 1):
        rows = [own.analysis.rows[place[label]] for own, place in zip(subgroups, places, strict=True)]
        effects, se, df = np.array([_on_its_scale(row) for row in rows]).T
        correlation = _correlation(subgroups, label, [place[label] for place in places])
        covariance = correlation * np.outer(se, se)
        gaps = effects[1:] - effects[0]
        of_gaps = covariance[1:, 1:] - covariance[1:, :1] - covariance[:1, 1:] + covariance[0, 0]
        # Clusters that two subgroups share do not count twice.
        most = df.max() if subgroups[0].analysis.context.study_clusters else inf
        dfs = [min(satterthwaite(se[[0, k]] ** 2, df[[0, k]]), most) for k in range(1, len(rows))]
        tested = label._replace(against=subgroups[0].name, p_interaction=_wald(gaps, of_gaps, np.array(dfs)))
        for k, (gap, variance, own_df) in enumerate(zip(gaps, of_gaps.diagonal(), dfs, strict=True), 1):
            cautions = dict.fromkeys(said for row in (rows[0], rows[k]) for said in (row.caution or "").split(", "))
            row = tested._replace(measure=BETWEEN + label.measure).cautioned(*cautions)
            found[k].append(with_interval(row, gap, variance, level, None, own_df))
    return found


def _on_its_scale(row: Row) -> tuple[float, float, float]:
    """The estimate, its standard error and their degrees of freedom."""
    if row.estimate is None:
        return nan, nan, nan
    value = log(row.estimate) if row.measure in ON_LOG_SCALE else row.estimate
    return value, nan if row.se is None else row.se, row.df or inf


def _correlation(subgroups: Sequence[Subgroup], label: Row, places: Sequence[int]) -> Floats:
    if not subgroups[0].analysis.context.study_clusters:
        return np.eye(len(subgroups))
    errors = np.array([_errors(own, label, place) for own, place in zip(subgroups, places, strict=True)])
    errors /= np.linalg.norm(errors, axis=1, keepdims=True).clip(1e-300)
    return np.asarray(errors @ errors.T)


def _errors(subgroup: Subgroup, label: Row, place: int) -> Floats:
    """How far each replicate strays; or else each of the study's clusters' part in the influence curve."""
    analysis = subgroup.analysis
    if subgroup.replicates:
        drawn = np.array([replicate.estimates[place] for replicate in subgroup.replicates])
        drawn = np.ma.log(drawn) if label.measure in ON_LOG_SCALE else np.ma.masked_invalid(drawn)
        return np.asarray((drawn - drawn.mean()).filled(0))
    assert analysis.context.study_clusters
    (cluster, present), frequency = analysis.context.study_clusters, analysis.context.sample.frequency
    if analysis.rows[place].se is None or (estimate := analysis.estimates[label]) is None:
        return np.zeros(len(present))
    return np.asarray(np.bincount(cluster, estimate.influence * (1 if frequency is None else frequency), len(present)))


def _wald(gaps: Floats, covariance: Floats, dfs: Floats) -> float | None:
    """That all the gaps are 0: χ², or F with their harmonic mean degrees of freedom. With one gap it is its t test."""
    from scipy.special import chdtrc, fdtrc

    count = len(gaps)
    if not np.isfinite([*gaps, *covariance.flat]).all() or np.linalg.matrix_rank(covariance) < count:
        return None
    statistic = gaps @ np.linalg.solve(covariance, gaps)
    if np.isinf(dfs).all():
        return float(chdtrc(count, statistic))
    # Hotelling's T², since the covariance is itself estimated (Tipton and Pustejovsky, JEBS 2015).
    df = count / (1 / dfs).sum()
    return float(fdtrc(count, left, statistic * left / (count * df))) if (left := df - count + 1) > 0 else None

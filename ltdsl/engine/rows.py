"""The rows that a study's `estimate` lines ask for."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from ltdsl.engine.estimators.clever_covariate import clever_covariate_tmle
from ltdsl.engine.inference.bands import MOST_DRAWN, with_bands
from ltdsl.engine.inference.rows import RATIOS, Row, bounds_of, compared, label_of, with_interval
from ltdsl.engine.inference.support import caution, cautious_contrast
from ltdsl.engine.inference.variance import covariance, pooled_freedom
from ltdsl.engine.outcomes import scale_of
from ltdsl.util.arrays import Floats

if TYPE_CHECKING:
    from ltdsl.engine.analysis import Analysis


def mean_rows(analysis: Analysis, method: str) -> list[Row]:
    """At each horizon, each regime's mean and then the comparisons."""
    program, means = analysis.context.program, analysis.means[method]
    measures = ("difference", *RATIOS) if program.timeline.outcome.kind == "binary" else ("difference",)
    number = {regime: r for r, regime in enumerate(analysis.regimes)}
    rows: list[Row] = []
    is_robust = program.settings.variance == "robust"

    def add(row: Row, h: int, estimate: float, slopes: dict[int, float]) -> None:
        behind = [analysis.support[analysis.regimes[r]][h] for r in slopes]
        parts = [slope**2 * joint[r][r] for r, slope in slopes.items()]
        variance = sum(slopes[r] * slopes[s] * joint[r][s] for r in slopes for s in slopes)
        if row.reference is not None:
            estimate, variance = cautious_contrast(estimate, variance, parts, behind, is_robust)
        freedom = pooled_freedom(parts, [freedoms[r] for r in slopes], means.ceiling)
        if method != "gcomp":
            row = row._replace(caution=caution(behind))
        rows.append(with_interval(row, estimate, variance, program.settings.level, bounds_of(program, row), freedom))
        analysis.slopes[label_of(row)] = {(h, r): slope for r, slope in slopes.items()}

    for h, horizon in enumerate(analysis.horizons):
        values, freedoms = means.values[h].tolist(), means.freedom[h].tolist()
        if means.influence is None:
            joint = np.full((len(values),) * 2, np.nan).tolist()
        else:
            joint = covariance(means.influence[h], analysis.context.sample).tolist()
        asked = {(one.regime, one.reference): None for one in analysis.contrasts if horizon in one.horizons}
        time = program.timeline.time_of(horizon)
        for regime in {regime: None for pair in asked for regime in pair if regime}:
            add(Row(method, "mean", regime.name, time=time), h, values[number[regime]], {number[regime]: 1})
        for regime, reference in asked:
            for measure in measures if reference else ():
                assert reference
                a, b = number[regime], number[reference]
                estimate, slope_a, slope_b = compared(measure, values[a], values[b])
                add(Row(method, measure, regime.name, reference.name, time=time), h, estimate, {a: slope_a, b: slope_b})
    return rows


def clever_covariate_rows(analysis: Analysis) -> Iterator[Row]:
    context, program = analysis.context, analysis.context.program
    scale = scale_of(program.timeline.outcome)
    asked = {(one.regime, one.reference, horizon): None for one in analysis.contrasts for horizon in one.horizons}
    for regime, reference, horizon in asked:
        signs = {regime: 1} | ({reference: -1} if reference else {})
        measure, time = "difference" if reference else "mean", program.timeline.time_of(horizon)
        row = Row("tmle", measure, regime.name, reference.name if reference else None, time=time)
        behind = [analysis.support[one][analysis.horizons.index(horizon)] for one in signs]
        if not all(one.has_estimate for one in behind):
            yield row
            continue
        leanings = [one.leaning for one in behind]
        estimate, influence, freedom = clever_covariate_tmle(context, analysis.weights, signs, horizon, leanings)
        analysis.influence[row] = influence = influence * scale.width
        variance = covariance(influence[None], context.sample).item() if all(b.has_interval for b in behind) else np.nan
        estimate = scale.low * sum(signs.values()) + scale.width * estimate
        row = row._replace(caution=caution(behind))
        yield with_interval(row, estimate, variance, program.settings.level, bounds_of(program, row), freedom)


def add_bands(analysis: Analysis) -> None:
    """From the influence curves. It leaves alone the rows that are not an `estimate` line's."""
    sample, rows = analysis.context.sample, analysis.rows
    labels = [label_of(row) for row in rows]
    known = [n for n, label in enumerate(labels) if label in analysis.slopes or label in analysis.influence]

    @cache
    def of_all_means(method: str) -> Floats:
        curves = analysis.means[method].influence
        assert curves is not None
        return covariance(curves.reshape(-1, sample.rows), sample)

    def joint(numbers: list[int]) -> Floats:
        chosen = [labels[known[n]] for n in numbers]
        if chosen[0] not in analysis.slopes:
            return covariance(np.array([analysis.influence[label] for label in chosen]), sample)
        means = analysis.means[chosen[0].method]
        assert means.influence is not None
        slopes = np.zeros((len(chosen), *means.values.shape))
        for into, label in zip(slopes, chosen, strict=True):
            for place, slope in analysis.slopes[label].items():
                into[place] = slope
        if means.values.size > 2 * MOST_DRAWN:
            used = slopes.any(axis=0)
            return covariance(slopes[:, used] @ means.influence[used], sample)
        flat = slopes.reshape(len(chosen), -1)
        return flat @ of_all_means(chosen[0].method) @ flat.T

    for n, row in zip(known, with_bands(analysis.context.program, [rows[n] for n in known], joint), strict=True):
        rows[n] = row

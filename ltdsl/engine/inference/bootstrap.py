"""The bootstrap: draw people or clusters with replacement, as frequencies on the same cohort, and refit everything."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from math import log
from typing import NamedTuple

import numpy as np

from ltdsl.diagnostics import DataError, Diagnostic
from ltdsl.engine.context import Context, Workers
from ltdsl.engine.findings import Log, Note
from ltdsl.engine.inference.bands import with_bands
from ltdsl.engine.inference.rows import FEW_UNITS, ON_LOG_SCALE, Row, bounds_of, label_of, sides_of, with_interval
from ltdsl.engine.nuisance.batches import Batch, support_of
from ltdsl.engine.nuisance.choose import learners_of
from ltdsl.engine.nuisance.folds import cut_folds
from ltdsl.engine.sample import Sample
from ltdsl.util.arrays import Floats
from ltdsl.util.threads import blocks, parallel_map, thread_count

Analyse = Callable[[Context], list[Row]]
_PIECES = 100  # of work, for an executor


class Replicate(NamedTuple):
    estimates: Floats  # (the analysis's rows,), NaN where this resample gives none
    failure: str | None  # why it lacks an estimate that the study itself has


def bootstrap(
    context: Context, rows: Sequence[Row], batches: Sequence[Batch], analyse: Analyse, workers: Workers | None
) -> tuple[list[Row], list[Replicate], Log]:
    """Repeat `analyse`, which made the rows, and give them their standard errors and intervals."""
    wanted = context.settings.bootstrap
    work = partial(_replicates, analyse, {label_of(row): row.estimate is not None for row in rows})
    pieces = [range(piece.start, piece.stop) for piece in blocks(wanted, max(1, wanted // _PIECES))]
    replicates: list[Replicate] = []
    for done in workers.map(work, pieces) if workers else _here(context, work, pieces):
        replicates += done
        context.progress("Bootstrap", len(replicates), wanted)
    estimates = np.array([replicate.estimates for replicate in replicates])
    return _with_intervals(context, rows, batches, estimates), replicates, [*_failures(context, replicates)]


def _here(
    context: Context, work: Callable[[Context, range], list[Replicate]], pieces: list[range]
) -> Iterator[list[Replicate]]:
    # Threads only get in each other's way on small arrays.
    heavy = context.sample.rows > 5_000 or any(learner.kind != "glm" for learner in learners_of(context.program))
    for first in range(0, len(pieces), threads := thread_count()):
        yield from parallel_map(partial(work, context), pieces[first : first + threads], worthwhile=heavy)


def _replicates(analyse: Analyse, labels: dict[Row, bool], context: Context, numbers: range) -> list[Replicate]:
    return [_replicate(analyse, labels, context, number) for number in numbers]


def _replicate(analyse: Analyse, labels: dict[Row, bool], context: Context, number: int) -> Replicate:
    """`labels` says which rows have an estimate in the study itself."""
    try:
        again = _resampled(context, number)
        found = {label_of(row): row.estimate for row in analyse(again)}
    except (DataError, ArithmeticError, np.linalg.LinAlgError) as error:
        cause = error.diagnostics[0].message if isinstance(error, DataError) else f"a fit broke down ({error})"
        return Replicate(np.full(len(labels), np.nan), cause)
    lacking = [label for label, needed in labels.items() if needed and found.get(label) is None]
    failure = None
    if lacking and all(label.measure in ON_LOG_SCALE for label in lacking):
        failure = "a risk of 0 or 1 leaves no ratio"
    elif lacking:
        failure = "nobody follows a regime, or its term cannot be estimated"
    return Replicate(np.array([found.get(label) for label in labels], float), failure)


def _resampled(context: Context, number: int) -> Context:
    """Each replicate has a stream of its own, so it does not matter where or when it is run."""
    chance, cohort = np.random.default_rng([context.settings.seed, 1 + number]), copy(context.cohort)
    cohort.sample = resample(context, chance)  # type: ignore[misc]
    again = Context(context.program, cohort, unit=context.unit, resampled=context.cohort)
    return replace(again.with_settings(variance="influence"), folds=cut_folds(again, int(chance.integers(2**32)))[0])


def resample(context: Context, chance: np.random.Generator) -> Sample:
    sample, unit = context.sample, context.unit
    assert unit is not None
    frequency = np.ones(sample.rows) if sample.frequency is None else sample.frequency
    sizes = np.bincount(unit, frequency)
    if sample.cluster is None:
        frequency = chance.multinomial(round(sizes.sum()), sizes / sizes.sum())[unit].astype(float)
    else:
        # Subgroups that share clusters draw the study's, and all alike, as their seed is the same.
        unit, present = context.study_clusters or (unit, sizes > 0)
        frequency = chance.multinomial(present.sum(), present / present.sum())[unit] * frequency
    if not frequency.any():
        raise DataError(Diagnostic("empty", "nobody in the subgroup is drawn"))
    if sample.weight is None:
        return sample._replace(frequency=frequency)
    if not (total := np.average(sample.weight, weights=frequency)):
        raise DataError(Diagnostic("empty", "everyone drawn has a weight of 0"))
    return sample._replace(frequency=frequency, weight=sample.weight / total)


def _with_intervals(context: Context, plain: Sequence[Row], batches: Sequence[Batch], estimates: Floats) -> list[Row]:
    """From the replicates' spread (replicates, rows), a ratio's on the log scale."""
    program, units = context.program, context.sample.units
    unsupported = {
        (regime.name, program.timeline.time_of(horizon))
        for regime, by_horizon in support_of(batches).items()
        for horizon, support in by_horizon.items()
        if not support.has_interval
    }
    is_ratio = [row.measure in ON_LOG_SCALE for row in plain]
    estimates[:, is_ratio] = np.log(estimates[:, is_ratio])
    deviations = np.zeros(estimates.shape)  # 0 where a replicate failed
    rows: dict[Row, Row] = {}
    for row, drawn, deviation in zip(plain, estimates.T, deviations.T, strict=True):
        found = np.isfinite(drawn)
        # The other methods have already judged whether the data can give an interval.
        is_supported = row.se is not None
        if row.method == "gcomp":
            is_supported = not unsupported & {(row.regime, row.time), (row.reference, row.time)}
            is_supported &= (row.reference is not None or np.ptp(drawn) != 0) and row.caution != FEW_UNITS
        if row.estimate is None or not is_supported or units < 2 or (kept := found.sum()) < max(2, len(drawn) / 2):
            rows[label_of(row)] = label_of(row)._replace(estimate=row.estimate, caution=row.caution)
            continue
        deviation[found] = drawn[found] - drawn[found].mean()
        # Resampling n units understates a mean's variance by (n − 1) / n, which matters with few clusters.
        variance = deviation @ deviation / (kept - 1) * units / (units - 1)
        # The variance is uncertain twice over: from the units, and from the replicates.
        df = 1 / (1 / (units - 1) + 1 / (kept - 1))
        centre = log(row.estimate) if row.measure in ON_LOG_SCALE else row.estimate
        bounds = bounds_of(program, row)
        sides = sides_of(row, rows, bounds and context.family.bounds)
        rows[label_of(row)] = with_interval(row, centre, variance, program.settings.level, bounds, df, sides)
    return with_bands(program, [*rows.values()], lambda numbers: deviations[:, numbers].T @ deviations[:, numbers])


def _failures(context: Context, replicates: list[Replicate]) -> Iterator[Note]:
    if causes := Counter(replicate.failure for replicate in replicates if replicate.failure):
        why = "; ".join(f"{cause} ({times:,})" for cause, times in causes.most_common(3))
        message = f"{causes.total():,} of {len(replicates):,} bootstrap replicates failed, wholly or in part: {why}"
        hint = "an interval rests on the rest, so it may be too narrow; it is left out where over half failed"
        span = context.program.setting_spans.get("variance")
        yield Note(Diagnostic("failed-replicates", message, span, hint, "warning"))

"""The rows of a result's own tables. `results/schema.py` names their columns."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import polars as pl

from ltdsl.assess.covariates import Covariates
from ltdsl.assess.imputed import imputed, missing_information
from ltdsl.assess.run import Part, Run
from ltdsl.data.types import time_type
from ltdsl.engine.inference.rows import RATIOS
from ltdsl.engine.nuisance.weights import at_horizons
from ltdsl.results.schema import columns_of

WHOLE_ENSEMBLE = "(ensemble)"
TableRows = Iterator[tuple[object, ...]]


def _table(run: Run, name: str, rows: Iterable[tuple[object, ...]]) -> pl.DataFrame:
    table = pl.DataFrame(list(rows), columns_of(name), orient="row")
    times = time_type(run.cohort.program.timeline.times)
    return table.cast({column: times for column in ("time", "horizon") if column in table.columns})


def _estimates(run: Run) -> TableRows:
    columns = columns_of("estimates")
    for part in run.parts:
        keys = {"subgroup": part.subgroup, "outcome": run.cohort.program.timeline.outcome.name}
        for row in (*part.analysis.rows, *part.against_first):
            yield tuple(map((row._asdict() | keys).get, columns))


def _exclusions(run: Run) -> TableRows:
    remaining = len(run.cohort.follow_up.eligible)
    yield None, 0, remaining
    for criterion, excluded in run.cohort.follow_up.excluded:
        remaining -= int(excluded.sum())
        yield criterion, int(excluded.sum()), remaining


def _sample(run: Run) -> TableRows:
    nested = run.cohort.program.timeline.openings
    for subgroup, cohort in ({None: run.cohort} | {p.subgroup: p.cohort for p in run.parts if p.subgroup}).items():
        sample = cohort.sample.among(np.flatnonzero(cohort.sample.members))
        clusters = None if sample.cluster is None else len(np.unique(sample.cluster))
        trials, population = None, cohort.sample.population
        if nested:
            counts = np.sum([own.members for own in population.by_trial], axis=0) if population else cohort.trial_counts
            trials = round(float(counts @ cohort.sample.heads(np.arange(cohort.sample.rows))))
        yield subgroup, round(sample.people), None if sample.frequency is None else sample.rows, clusters, trials


def _followers(run: Run) -> TableRows:
    for part in run.parts:
        for regime, by_horizon in part.analysis.support.items():
            for horizon, support in by_horizon.items():
                keys = regime.name, run.cohort.program.timeline.time_of(horizon), part.subgroup
                weights = support.truncated, support.truncated_weight, support.people.effective
                yield *keys, support.followers, support.events, *(weights if part.weighting_methods else [None] * 3)


def _history_weights(run: Run) -> TableRows:
    """Over the rows of the first MSM of the observed history."""
    for part in run.parts:
        if history := part.analysis.history:
            sample = part.analysis.context.sample
            rows = {horizon: history.rows(sample, horizon) for horizon in history.at_horizons}
            weights = np.concatenate([history.before[horizon][people] for horizon, people in rows.items()])
            if len(weights):
                mass = None if sample.fit_weights is None else sample.fit_weights[np.concatenate([*rows.values()])]
                yield weights.min(), np.average(weights, weights=mass), weights.max()


def _timeline(run: Run) -> TableRows:
    timeline = run.cohort.program.timeline
    for node in (node for node in timeline.nodes if not node.variable.implied):
        yield node.name, node.role, node.variable.repeated, node.position, timeline.times[node.index]


def _coefficients(run: Run) -> TableRows:
    rows: dict[tuple[object, ...], None] = {}
    for part in run.parts:
        for fit, stratum, fold, size, responses, summary in part.analysis.fitted:
            if summary.coefficients is None:
                continue
            after = None if fit.node.variable is fit.variable else fit.node.name
            time = None if fit.pooled else run.cohort.program.timeline.time_of(fit.node)
            for response, coefficients in zip(responses, summary.coefficients.tolist(), strict=True):
                keys = fit.variable.name, after, time, stratum, *response, part.subgroup, fold + 1, size
                for term, coefficient in zip(summary.columns, coefficients, strict=True):
                    rows[*keys, term, None if np.isnan(coefficient) else coefficient] = None
    return iter(rows)


def _ensembles(run: Run) -> TableRows:
    for part in run.parts:
        for fit, stratum, fold, size, responses, summary in part.analysis.fitted:
            if not (blend := summary.blend):
                continue
            after = None if fit.node.variable is fit.variable else fit.node.name
            time = None if fit.pooled else run.cohort.program.timeline.time_of(fit.node)
            for response, weights, risks in zip(responses, blend.weights, blend.risks, strict=False):
                if np.isfinite(weights).all():  # a constant response needs no ensemble
                    for member in zip([*blend.members, WHOLE_ENSEMBLE], [*weights, None], risks, strict=True):
                        yield fit.variable.name, after, time, stratum, *response, part.subgroup, fold + 1, size, *member


def _replicates(run: Run) -> TableRows:
    for part in run.parts:
        for number, (values, failure) in enumerate(part.replicates, 1):
            for row, estimate in zip(part.analysis.rows, values.tolist(), strict=True):
                keys = row.method, row.measure, row.regime, row.reference, row.term, row.time, part.subgroup
                yield number, *keys, *((None, failure) if np.isnan(estimate) else (estimate, None))


def _term_sizes(run: Run) -> TableRows:
    """With clusters, it counts those."""
    for part in run.parts:
        for row, units in part.analysis.effective_units.items():
            if row.measure == "coefficient" and np.isfinite(units):
                yield part.subgroup, row.regime, row.term, max(1, int(units + 1e-6))


def _rarest(run: Run) -> TableRows:
    for cohort in {part.subgroup: part.cohort for part in run.parts}.values():
        yield from Covariates(cohort).rarest().items()


def person_weights(run: Run) -> pl.DataFrame:
    """An MSM of the observed history has no regime."""

    def each() -> Iterator[tuple[Part, tuple[object, ...], np.ndarray]]:
        time_of = run.cohort.program.timeline.time_of
        for part in run.parts:
            analysis, sample = part.analysis, part.cohort.sample
            sampling = 1.0 if sample.weight is None else sample.weight
            for horizon, weight in analysis.history.at_horizons.items() if analysis.history else ():
                yield part, (None, time_of(horizon)), weight * sampling
            for regime, weights in (
                analysis.weights.items() if part.weighting_methods and not analysis.trial_terms else ()
            ):
                at_each = at_horizons(analysis.context, weights, list(analysis.support[regime]))
                for horizon, weight in zip(analysis.support[regime], at_each, strict=True):
                    yield part, (regime.name, time_of(horizon)), weight * sampling

    return _by_person(run, "person_weights", each())


def person_influence(run: Run) -> pl.DataFrame:
    each = (
        (part, (row.method, row.regime, row.reference, row.term, row.time), curve)
        for part in run.parts
        for row, curve in part.analysis.influence.items()
        if row.measure not in RATIOS  # which would share a difference's keys
    )
    return _by_person(run, "person_influence", each)


def _by_person(run: Run, name: str, each: Iterable[tuple[Part, tuple[object, ...], np.ndarray]]) -> pl.DataFrame:
    """From the keys and everyone's values. The first column holds the ids."""
    empty = _table(run, name, ())
    *keys, value = empty.columns
    person = "id" if run.cohort.ids.name in empty.columns else run.cohort.ids.name
    tables = [empty.select(run.cohort.ids.clear().rename(person), pl.all())]
    for part, labels, values in each:
        by_id = np.argsort(part.cohort.order)
        constants = zip(keys, (*labels, part.subgroup), strict=True)
        columns = (pl.lit(label).cast(empty.schema[key]).alias(key) for key, label in constants)
        ids = part.cohort.ids.gather(by_id).rename(person)
        tables.append(ids.to_frame().with_columns(*columns, pl.Series(value, values[by_id], pl.Float64)))
    return pl.concat(tables)


def _of_rows(name: str, rows: Callable[[Run], TableRows]) -> Callable[[Run], pl.DataFrame]:
    return lambda run: _table(run, name, rows(run))


MAKERS: dict[str, Callable[[Run], pl.DataFrame]] = {
    **{make.__name__: make for make in (person_weights, person_influence)},
    **{
        rows.__name__[1:]: _of_rows(rows.__name__[1:], rows)
        for rows in (
            *(_estimates, _followers, _exclusions, _sample, _history_weights, _timeline),
            *(_coefficients, _ensembles, _replicates, _term_sizes, _rarest),
        )
    },
    **{rows.__name__: _of_rows(rows.__name__, rows) for rows in (imputed, missing_information)},
}

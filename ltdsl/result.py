"""What a run gives back. Each table is built when it is first asked for."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from ltdsl.cohort.cohort import Cohort
from ltdsl.data.input_files import Origin
from ltdsl.data.types import time_type
from ltdsl.diagnostics import Diagnostic
from ltdsl.engine.analysis import Analysis
from ltdsl.engine.inference.bootstrap import Replicate
from ltdsl.engine.inference.rows import RATIOS, Row
from ltdsl.engine.notes import merged
from ltdsl.engine.nuisance.weights import at_horizons
from ltdsl.report import require_extra
from ltdsl.result_rows import ENSEMBLE_COLUMNS, REPLICATE_COLUMNS, ensemble_rows, replicate_counts, replicate_rows
from ltdsl.util.memory import memory_diagnosed

if TYPE_CHECKING:
    from ltdsl.assess.assessment import Assessment
    from ltdsl.report.plots import Plots

_NUMBERS = ("estimate", "se", "lower", "upper", "p_value", "df", "band_lower", "band_upper")


class Part(NamedTuple):
    """The analysis of everyone, or of one subgroup."""

    subgroup: str | None
    cohort: Cohort
    analysis: Analysis
    replicates: Sequence[Replicate] = ()


class Result:
    """What `Study.run` gives: `estimates`, and the tables and figures behind them."""

    def __init__(
        self, cohort: Cohort, parts: list[Part], lint: list[Diagnostic], variants: Mapping[str, Result] | None = None
    ) -> None:
        self._program, self._cohort, self._parts = cohort.program, cohort, parts
        self._lint, self._origin = lint, Origin()
        self._time = time_type(self._program.timeline.times)
        rows = [row._replace(subgroup=part.subgroup) for part in parts for row in part.analysis.rows]
        types = {name: pl.Float64 if name in (*_NUMBERS, "time") else pl.String for name in Row._fields}
        self.estimates: pl.DataFrame = self._table(rows, types)
        """One row for each method, measure, regime and time, and then the variants' rows."""
        self.variants: dict[str, Result] = dict(variants or {})
        """Each variant's own result, by its name."""
        for name, variant in self.variants.items():
            self.estimates = pl.concat([self.estimates, variant.estimates.with_columns(variant=pl.lit(name))])

    def _table(self, rows: Iterable[tuple[object, ...]], types: Mapping[str, type[pl.DataType]]) -> pl.DataFrame:
        table = pl.DataFrame(list(map(tuple, rows)), schema=types, orient="row")
        return table.cast({name: self._time for name in ("time", "horizon") if name in types})

    @cached_property
    def diagnostics(self) -> list[Diagnostic]:
        """The warnings and notes: lint's, the data's, then the fits'."""
        fits = merged((part.subgroup, part.analysis.context.notes) for part in self._parts)
        own = [*self._lint, *self._cohort.follow_up.notes, *fits]
        return own + [
            found._replace(message=f"{found.message} (variant {name})")
            for name, variant in self.variants.items()
            for found in variant.diagnostics
            if found not in own
        ]

    @cached_property
    def flow(self) -> pl.DataFrame:
        """The table's people, and how many each `include` line leaves out, in turn."""
        remaining = len(self._cohort.follow_up.eligible)
        rows: list[tuple[str | None, int, int]] = [(None, 0, remaining)]
        for criterion, excluded in self._cohort.follow_up.excluded:
            remaining -= int(excluded.sum())
            rows.append((criterion, int(excluded.sum()), remaining))
        return self._table(rows, {"criterion": pl.String, "excluded": pl.Int64, "remaining": pl.Int64})

    @cached_property
    def followers(self) -> pl.DataFrame:
        """How many kept to each regime until each time or their event, and how their weights are spread."""
        weighted = bool(set(self._program.settings.methods) - {"gcomp"})
        none = (None,) * 3
        rows = [
            (
                regime.name,
                self._program.timeline.time_of(horizon),
                part.subgroup,
                *behind[:2],
                *((behind.truncated, behind.truncated_weight, behind.leaning.people.effective) if weighted else none),
            )
            for part in self._parts
            for regime, support in part.analysis.support.items()
            for horizon, behind in zip(part.analysis.horizons, support, strict=True)
        ]
        keys = {"regime": pl.String, "time": pl.Float64, "subgroup": pl.String}
        shares = dict.fromkeys(("truncated", "truncated_weight", "effective"), pl.Float64)
        return self._table(rows, {**keys, "followers": pl.Int64, "events": pl.Int64, **shares})

    @cached_property
    def weights(self) -> pl.DataFrame:
        """Each person's weight for each regime and time: 0 unless they followed it. It includes the sampling weight.

        The weights of an MSM of the observed history have no regime.
        """

        def by_person() -> Iterator[pl.DataFrame]:
            for part in self._parts:
                context, horizons = part.analysis.context, part.analysis.horizons
                sampling = 1.0 if context.sample.weight is None else context.sample.weight
                for horizon, weight in part.analysis.history.at_horizons.items() if part.analysis.history else ():
                    time = self._program.timeline.time_of(horizon)
                    yield self._people(part, {"regime": None}, time, "weight", weight * sampling)
                for regime, weights in part.analysis.weights.items() if weighted else ():
                    for horizon, weight in zip(horizons, at_horizons(context, weights, horizons), strict=True):
                        time = self._program.timeline.time_of(horizon)
                        yield self._people(part, {"regime": regime.name}, time, "weight", weight * sampling)

        weighted = set(self._program.settings.methods) - {"gcomp"}
        return pl.concat(list(by_person()) or [pl.DataFrame()])

    @cached_property
    def influence(self) -> pl.DataFrame:
        """Each person's influence curve for each method, regime and time. A difference's is the difference of two.

        The standard errors come from these curves, so under the robust variance they are the rescaled ones.
        """
        tables = [
            self._people(
                part,
                {"method": row.method, "regime": row.regime, "reference": row.reference, "term": row.term},
                row.time,
                "influence",
                curve,
            )
            for part in self._parts
            for row, curve in part.analysis.influence.items()
            if row.measure not in RATIOS  # which would share a difference's keys
        ]
        return pl.concat(tables) if tables else pl.DataFrame()

    def _people(
        self, part: Part, labels: dict[str, str | None], time: float | None, name: str, values: np.ndarray
    ) -> pl.DataFrame:
        by_id = np.argsort(part.cohort.order)
        keys = {key: pl.lit(label, pl.String) for key, label in labels.items()}
        keys |= {"time": pl.lit(time).cast(self._time), "subgroup": pl.lit(part.subgroup, pl.String)}
        ids = part.cohort.ids.gather(by_id)
        return (
            ids.rename("id" if ids.name in (*keys, name) else ids.name)
            .to_frame()
            .with_columns(**keys, **{name: values[by_id]})
        )

    @cached_property
    def coefficients(self) -> pl.DataFrame:
        """Every fit's coefficients. An outcome regression has a set for each method, regime and horizon."""
        timeline = self._program.timeline
        rows = {
            (
                *(fit.variable.name, None if fit.node.variable is fit.variable else fit.node.name),
                *(
                    None if fit.pooled else timeline.time_of(fit.node),
                    stratum,
                    *response,
                    part.subgroup,
                    fold + 1,
                    size,
                ),
                *(term, None if np.isnan(coefficient) else coefficient),
            ): None
            for part in self._parts
            for fit, stratum, fold, size, responses, summary in part.analysis.context.fitted
            if summary.coefficients is not None
            for response, coefficients in zip(responses, summary.coefficients.tolist(), strict=True)
            for term, coefficient in zip(summary.columns, coefficients, strict=True)
        }
        text, number = pl.String, pl.Float64
        fit_keys = {"model": text, "after": text, "time": number, "stratum": text, "method": text, "regime": text}
        others = {"horizon": number, "level": text, "subgroup": text, "fold": pl.Int64, "rows": pl.Int64}
        return self._table(rows, {**fit_keys, **others, "term": text, "coefficient": number})

    @cached_property
    def assess(self) -> Assessment:
        """Whether the fits deserve belief: `assess.concerns`, `assess.balance` and other tables."""
        from ltdsl.assess.assessment import Assessment

        return Assessment(self)

    @property
    def plot(self) -> Plots:
        """The report's figures, such as `plot.risks()`."""
        require_extra()
        from ltdsl.report.plots import Plots

        return Plots(self)

    @memory_diagnosed()
    def report(self, path: str | os.PathLike[str], *, suppress: int = 0, force: bool = False) -> None:
        """Write the HTML report. It names no person, and shows no count below `suppress`.

        Only with `force` does it replace a file that ltdsl did not write.
        """
        require_extra()
        from ltdsl.report.disclosure import Disclosure
        from ltdsl.report.export import write_report

        write_report(Disclosure(self, suppress), Path(path), self._origin.paths, force)

    @memory_diagnosed()
    def write(self, folder: str | os.PathLike[str], *, suppress: int = 0, force: bool = False) -> None:
        """Write every table and figure and, unless counts are suppressed, each person's weights and influence curve."""
        require_extra()
        from ltdsl.report.disclosure import Disclosure
        from ltdsl.report.export import write_folder

        write_folder(Disclosure(self, suppress), Path(folder), self._origin.paths, force)

    @cached_property
    def ensembles(self) -> pl.DataFrame:
        """In every fit of an ensemble, each member's weight and cross-validated risk, and then the ensemble's risk."""
        return self._table(ensemble_rows(self), ENSEMBLE_COLUMNS)

    @cached_property
    def replicates(self) -> pl.DataFrame:
        """Every bootstrap replicate's estimates. Where one has none, `failure` says why."""
        return self._table(replicate_rows(self), REPLICATE_COLUMNS)

    def to_json(self) -> str:
        """The estimates, the counts and the diagnostics. It names no person, unless a warning does."""
        document = {
            "study": self._program.title,
            "people": round(self._cohort.sample.people),
            "estimates": self.estimates.to_dicts(),
            "followers": self.followers.to_dicts(),
            "folds": max(len(part.analysis.context.folds) for part in self._parts),
            "ensembles": self.ensembles.to_dicts(),
            "bootstrap": replicate_counts(self),
            "flow": self.flow.to_dicts(),
            "diagnostics": [found.as_json() for found in [*self.diagnostics, *self.assess.quick_warnings]],
        }
        return json.dumps(document, indent=2, allow_nan=False)

    def __repr__(self) -> str:
        from ltdsl.report.terminal import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from ltdsl.report.notebook import result_html

        return result_html(self)

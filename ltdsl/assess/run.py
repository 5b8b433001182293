"""A finished run, as the pipeline hands it over. This package reads nothing of a run but through these two."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ltdsl.cohort.cohort import Cohort
from ltdsl.engine.analysis import Analysis
from ltdsl.engine.inference.bootstrap import Replicate
from ltdsl.engine.inference.rows import Row
from ltdsl.imputation.tables import Pooled


class Part(NamedTuple):
    """The analysis of everyone, or of one subgroup or target population."""

    subgroup: str | None
    cohort: Cohort
    analysis: Analysis
    replicates: Sequence[Replicate] = ()
    against_first: Sequence[Row] = ()  # its contrasts, each set against the first subgroup's
    pooled: Pooled | None = None  # then the analysis is of the first completed table, but for its rows

    @property
    def assessed_rows(self) -> Sequence[Row]:
        return self.pooled.rows[0] if self.pooled else self.analysis.rows

    @property
    def weighting_methods(self) -> list[str]:
        """An MSM of the observed history is fitted by weighting, whatever is set."""
        asked = self.cohort.program.settings.methods if self.analysis.weights else ("ipw",)
        return [method for method in asked if method != "gcomp"]

    @property
    def assessed_method(self) -> str:
        """The one whose sensitivity is shown."""
        return [*self.weighting_methods, "tmle"][0]


class Run(NamedTuple):
    cohort: Cohort  # everyone who is eligible
    parts: list[Part]
    variants: Mapping[str, Run]
    other_outcomes: Mapping[str, Run] = {}

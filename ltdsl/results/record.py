"""All that a run found, as tables, findings and words. Every output is made from this alone.

A saved result holds these by name, so a name keeps its meaning for ever. A new field needs a default.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import polars as pl

from ltdsl.diagnostics import Diagnostic, Source, literal, of_outcomes

T = TypeVar("T")
METHODS = {"crude": "Crude", "gcomp": "G-computation", "ipw": "IPW", "tmle": "TMLE", "sdr": "SDR", "msm": "MSM"}
IN_A_YEAR = {"day": 365.25, "week": 365.25 / 7, "month": 12, "year": 1}
EVERYONE = "everyone"
AMONG = "among "  # begins the name of a subgroup that is a target population
BETWEEN = "subgroup_"  # begins the measure of a contrast between subgroups
HISTORY = "observed history"  # stands for the regime, in the weights of an MSM that has none


def time_word(clock: str, labels: dict[str, str]) -> str:
    return labels.get(clock, "time" if clock == "t" else clock)


class Lazy(Mapping[str, T]):
    """Each value is made when it is first asked for."""

    def __init__(self, makers: Mapping[str, Callable[[], T]]) -> None:
        self._makers = makers
        self._made: dict[str, T] = {}

    def __getitem__(self, name: str) -> T:
        if name not in self._made:
            self._made[name] = self._makers[name]()
        return self._made[name]

    def __contains__(self, name: object) -> bool:
        return name in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)


@dataclass(frozen=True)
class Outcome:
    name: str
    role: str  # event or outcome
    kind: str  # binary or continuous
    repeated: bool
    bounds: list[float] | None


@dataclass(frozen=True)
class Time:
    """One time of the grid. The fields after `horizon` need a clock."""

    time: float
    horizon: str  # "15 months (t = 12)"
    period: str | None  # "12 to 15 months"
    end: str | None  # "15 months"
    opens: float | None  # from time zero, in the clock's unit
    closes: float | None


@dataclass(frozen=True)
class InStudy:
    """A variant's grid in the study's terms, where its period has another length."""

    times: list[float | None]  # for each of its times, the study's that ends on the same day
    unit: float  # the length of its grid's unit


@dataclass(frozen=True)
class Description:
    """What the outputs need to know of the spec and the analysis. It holds no count of people."""

    title: str | None
    heading: str  # the title, or words in its place
    spec: Source
    settings: dict[str, str]  # as a `set` line would give them
    level: float
    outcome: Outcome
    clock: str  # the spec's name for its time
    has_block: bool
    times: list[Time]
    unit: str | None  # of a `clock` line
    in_grid_units: str  # such as ", in months", after a restricted mean
    regimes: list[str]
    horizons: list[float | None]  # of the `estimate` lines
    subgroups: list[str | None]  # that were analysed; None is everyone
    implied_criteria: list[str]  # a clock's own, which the user never wrote
    weight: str | None  # the sampling weight
    has_dose: bool
    has_weights: bool  # or else they were fitted for the assessments alone
    history_weights: str | None  # stabilised or unstabilised, in an MSM of the observed history
    assessed_method: str
    folds: list[int]  # of each subgroup
    bootstrap: dict[str, int] | None  # `replicates`, and how many `failed`
    estimand: str
    truncation: list[str]
    cautions: dict[str, str]  # what each means
    few_followers: float  # these three are the thresholds of the concerns
    imbalance: float
    misfit: float
    is_control: bool = False
    in_study: InStudy | None = None
    labels: dict[str, str] = field(default_factory=dict)  # by name, and a level's by `name=level`
    imputations: int | None = None  # how many completed tables were pooled
    has_trials: bool = False  # then an estimate's time is a number of periods since its trial opened

    @cached_property
    def at(self) -> dict[float | None, Time]:
        return {time.time: time for time in self.times}

    @cached_property
    def study_times(self) -> dict[float | None, float | None]:
        """A variant's times on the study's grid, without those that end within one of its periods."""
        pairs = zip(self.at, self.in_study.times if self.in_study else self.at, strict=True)
        return {None: None} | {own: time for own, time in pairs if time is not None}

    def period_of(self, time: float | None) -> str | None:
        return self.at[time].period if time in self.at else None

    def end_of(self, time: float | None) -> str | None:
        if self.has_trials and time is not None:
            return self.times[int(time) - 1].end or f"{time:g} period{'s' * (time != 1)}"
        return self.at[time].end if time in self.at else None

    def when(self, time: float | None) -> str | None:
        """An estimate's time in words: "24 months" with a clock, and otherwise such as "visit 6"."""
        return None if time is None else self.end_of(time) or f"{time_word(self.clock, self.labels)} {literal(time)}"

    @property
    def by(self) -> str:
        """The word before an estimate's time."""
        return "after" if self.has_trials else "by" if self.outcome.role == "event" else "at"

    @property
    def is_risk(self) -> bool:
        return self.outcome.kind == "binary"


@dataclass(frozen=True)
class Record:
    study: Description
    tables: Mapping[str, pl.DataFrame]  # see schema.py
    findings: Mapping[str, list[Diagnostic]]  # by what they are about; see `diagnostics` and `concerns`
    texts: Mapping[str, dict[str, list[str]]]  # protocol, assumptions and provenance: lines under headings
    variants: Mapping[str, Record]
    threshold: int = 0  # below which counts have been suppressed
    other_outcomes: Mapping[str, Record] = field(default_factory=dict)  # the fields above are of the first alone

    def __getitem__(self, name: str) -> pl.DataFrame:
        """A table, without the columns that serve only to suppress it."""
        return self.tables[name].drop("_fewest", "_decimals", strict=False)

    @property
    def by_outcome(self) -> dict[str, Record]:
        return {self.study.outcome.name: replace(self, other_outcomes={}), **self.other_outcomes}

    @property
    def by_variant(self) -> dict[str, Record]:
        """Each variant, with all the outcomes that it changes."""
        outcomes: dict[str, list[Record]] = {}
        for name, variant in (pair for own in self.by_outcome.values() for pair in own.variants.items()):
            outcomes.setdefault(name, []).append(variant)
        return {
            name: replace(first, other_outcomes={other.study.outcome.name: other for other in others})
            for name, (first, *others) in outcomes.items()
        }

    def stacked(self, name: str) -> pl.DataFrame:
        """A table with the rows of every outcome. Where there are several, it begins with `outcome`."""
        if not self.other_outcomes:
            return self[name]
        return pl.concat(
            own[name].with_columns(outcome=pl.lit(outcome)).select("outcome", pl.exclude("outcome"))
            for outcome, own in self.by_outcome.items()
        )

    def found(self, about: str) -> list[Diagnostic]:
        """The findings of every outcome."""
        if not self.other_outcomes:
            return self.findings[about]
        return of_outcomes({name: own.findings[about] for name, own in self.by_outcome.items()})

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """What every run says."""
        return [found for about in ("spec", "data", "fits", "weights") for found in self.found(about)]

    @property
    def concerns(self) -> list[Diagnostic]:
        """Those on the weights, and all that take the assessments to find."""
        return self.found("assessments")


def with_variants(estimates: pl.DataFrame, variants: Mapping[str, Record]) -> pl.DataFrame:
    """A study's estimates, and then its variants'. One time, or one restricted mean's unit, means one span in all."""
    tables = [estimates]
    for name, variant in variants.items():
        table, time = variant.tables["estimates"].with_columns(variant=pl.lit(name)), pl.col("time")
        if in_study := variant.study.in_study:
            times = {own: time for own, time in variant.study.study_times.items() if own is not None}
            unit = pl.when(pl.col("measure").str.contains("restricted_mean")).then(in_study.unit).otherwise(1)
            table = table.filter(time.is_null() | time.cast(pl.Float64).is_in(times.keys())).with_columns(
                time.cast(pl.Float64).replace(times).cast(estimates.schema["time"]),
                pl.col("estimate", "se", "lower", "upper", "band_lower", "band_upper") * unit,
            )
        tables.append(table)
    return pl.concat(tables)


def concern_table(concerns: list[Diagnostic]) -> pl.DataFrame:
    rows = [(found.code, found.message, found.hint) for found in concerns if found.severity == "warning"]
    return pl.DataFrame(rows, dict.fromkeys(("code", "concern", "next_step"), pl.String), orient="row")

"""Every assessment of a run as a Polars table, computed when it is first asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, TypeVar, get_args, get_type_hints

import polars as pl

from ltdsl.assess import (
    balance,
    curves,
    describe,
    history,
    positivity,
    probabilities,
    regressions,
    sensitivity,
    trials,
    weights,
)
from ltdsl.assess.arms import ArmFlow, Arms, ArmSummary
from ltdsl.assess.description import cause_of
from ltdsl.assess.evidence import Evidence
from ltdsl.assess.full_history_refit import Refit, full_history_refit
from ltdsl.assess.run import Run
from ltdsl.assess.targeting import TargetingStep, targeting
from ltdsl.cohort.outcomes import Outcomes
from ltdsl.data.codes import CodeCount
from ltdsl.data.types import time_type
from ltdsl.results.schema import ASSESSMENTS, columns_of
from ltdsl.util.threads import single_threaded_blas

T = TypeVar("T")
_TYPES = {str: pl.String, int: pl.Int64, float: pl.Float64, bool: pl.Boolean}


class Assessment:
    """Each table about the fits begins with `subgroup`, which is null for everyone."""

    def __init__(self, run: Run) -> None:
        self._cohort, self.program = run.cohort, run.cohort.program
        self.evidence = [Evidence(part) for part in run.parts]

    def _table(self, kind: type[Any], rows: Iterable[tuple[object, ...]], **first: type[pl.DataType]) -> pl.DataFrame:
        """The columns are the fields of `kind`, a named tuple."""
        schema = first | {name: _TYPES[(get_args(hint) or [hint])[0]] for name, hint in get_type_hints(kind).items()}
        with single_threaded_blas():
            table = pl.DataFrame(list(map(tuple, rows)), schema=schema, orient="row").fill_nan(None)
        return table.rename({"fewest": "_fewest"}, strict=False).cast(
            {name: time_type(self.program.timeline.times) for name in ("time", "horizon", "trial") if name in schema}
        )

    def _each(self, kind: type[Any], assess: Callable[[T], Iterable[Any]], sources: Iterable[T] = ()) -> pl.DataFrame:
        parts: Iterable[Any] = sources or self.evidence
        order = {name: number for number, name in enumerate(self.program.regimes)}
        rows = (
            (evidence.part.subgroup, *row)
            for evidence, part in zip(self.evidence, parts, strict=True)
            for row in sorted(assess(part), key=lambda row: order.get(getattr(row, "regime", ""), 0))
        )
        return self._table(kind, rows, subgroup=pl.String)

    @cached_property
    def _histories(self) -> list[history.Histories]:
        with single_threaded_blas():
            return [
                history.Histories(evidence, self._watched[number].responses if regressions.is_assumed(evidence) else ())
                for number, evidence in enumerate(self.evidence)
            ]

    @cached_property
    def _watched(self) -> list[regressions.Watched]:
        with single_threaded_blas():
            return list(map(regressions.Watched, self.evidence))

    @cached_property
    def flow(self) -> pl.DataFrame:
        """The table's people, those whom each `include` leaves out, and how follow-up ends for the rest."""
        return self._table(describe.Flow, describe.flow(self._cohort))

    @cached_property
    def trial_flow(self) -> pl.DataFrame:
        """In nested trials: the person-trials that are screened, left out by each `include`, and analysed."""
        return self._table(trials.TrialFlow, trials.flow(self._cohort))

    @cached_property
    def trials(self) -> pl.DataFrame:
        """How many enter each nested trial and each of its arms, and the arm's events."""
        return self._each(trials.TrialEntry, trials.entries)

    @cached_property
    def drift(self) -> pl.DataFrame:
        """The effect in stretches of nested trials, and its trend across them."""
        return self._each(trials.Drift, trials.drift)

    @cached_property
    def outcomes(self) -> pl.DataFrame:
        """The outcomes in the data: how many count, and why each of the others does not."""
        rows = [
            row._replace(name=row.name and cause_of(self.program, row.name)) for row in self._cohort.follow_up.outcomes
        ]
        return self._table(Outcomes, rows).group_by("stage", "name", maintain_order=True).sum()

    @cached_property
    def code_lists(self) -> pl.DataFrame:
        """How many records each code list matches in a whole table, and of how many people."""
        return self._table(CodeCount, self._cohort.columns.translator.binding.code_counts)

    @cached_property
    def _arms(self) -> Arms:
        return Arms(self._cohort, self.evidence)

    @cached_property
    def arms(self) -> pl.DataFrame:
        """Each arm's people, events, person-time, crude rate and median follow-up."""
        return self._table(ArmSummary, self._arms.summaries())

    @cached_property
    def arm_flow(self) -> pl.DataFrame:
        """How many enter each arm, and how they leave it."""
        return self._table(ArmFlow, self._arms.flow())

    @cached_property
    def curves(self) -> pl.DataFrame:
        """An event's risks and their contrasts from time zero, with the numbers at risk."""
        return self._each(curves.CurvePoint, curves.curves)

    @cached_property
    def baseline(self) -> pl.DataFrame:
        """What is known at entry and how often it is missing, by arm, with standardised differences."""
        return self._table(describe.Characteristic, describe.baseline(self._arms, describe.at_entry(self._cohort)))

    @cached_property
    def at_risk(self) -> pl.DataFrame:
        """How many are followed when each time begins, and how many leave during it."""
        return self._table(describe.AtRisk, describe.at_risk(self._cohort))

    @cached_property
    def following(self) -> pl.DataFrame:
        """How many are at risk and following each regime at each time, and the events so far among its followers."""
        return self._each(weights.Following, weights.following)

    @cached_property
    def probabilities(self) -> pl.DataFrame:
        """The spread of each denominator's fitted probabilities at each time, by what people did."""
        return self._each(probabilities.ProbabilityQuantiles, probabilities.spread)

    @cached_property
    def overlap(self) -> pl.DataFrame:
        """A histogram of each denominator's fitted probabilities over all times, by what people did."""
        return self._each(probabilities.Bin, probabilities.overlap)

    @cached_property
    def implausible(self) -> pl.DataFrame:
        """Probabilities within 0.01 of 0 or 1, and people who did what had a probability below 0.001."""
        return self._each(probabilities.Implausible, probabilities.implausible)

    @cached_property
    def denominator_calibration(self) -> pl.DataFrame:
        """Observed against fitted probabilities, in tenths of each denominator's predictions."""
        return self._each(probabilities.DenominatorCalibration, probabilities.calibration)

    @cached_property
    def weights(self) -> pl.DataFrame:
        """Quantiles, effective sample size, mean and share truncated, by regime and time."""
        return self._each(weights.WeightSummary, weights.weights)

    @cached_property
    def balance(self) -> pl.DataFrame:
        """Each covariate's standardised difference between the arms, before and after weighting."""
        return self._each(balance.Balance, balance.balance)

    @cached_property
    def positivity(self) -> pl.DataFrame:
        """How many of those who have followed a regime have under a 2.5% chance of its next decision, or an MSM's."""
        return self._each(positivity.PositivityCount, positivity.positivity)

    @cached_property
    def overlap_drivers(self) -> pl.DataFrame:
        """Which covariates set apart the followers whose weights grow most at each step."""
        return self._each(positivity.Driver, positivity.drivers)

    @cached_property
    def sparse_patterns(self) -> pl.DataFrame:
        """Histories of one or two conditions with which hardly anyone goes on following a regime."""
        return self._each(positivity.Pattern, positivity.sparse_patterns)

    @cached_property
    def reduced_histories(self) -> pl.DataFrame:
        """Whether each variable's left-out values still predict a response. `p_adjusted` is Holm's, over all rows."""
        tests = self._each(history.HistoryTest, history.history_tests, self._histories).sort("p_value", nulls_last=True)
        p = pl.col("p_value")
        return tests.with_columns(p_adjusted=(p * (p.count().cast(int) - pl.int_range(pl.len()))).cum_max().clip(0, 1))

    @cached_property
    def put_back(self) -> pl.DataFrame:
        """How far the probabilities and the estimates move when a model's left-out values are put back."""
        return self._each(Refit, full_history_refit, self._histories)

    @cached_property
    def outcome_calibration(self) -> pl.DataFrame:
        """The outcome regressions' responses against their predictions, in tenths of the predictions."""
        return self._each(regressions.OutcomeCalibration, lambda watched: watched.calibration, self._watched)

    @cached_property
    def residuals(self) -> pl.DataFrame:
        """The outcome regressions' mean residuals, in fifths of each key feature of the history."""
        return self._each(regressions.Residual, lambda watched: watched.residuals, self._watched)

    @cached_property
    def predictions(self) -> pl.DataFrame:
        """Predictions under each regime that are extreme, impossible, or outside the fitted data."""
        return self._each(regressions.Predictions, lambda watched: watched.predictions, self._watched)

    @cached_property
    def sparse_cells(self) -> pl.DataFrame:
        """Indicators in an outcome regression that hold fewer than 10 people, or only one outcome."""
        return self._each(regressions.Cell, lambda watched: list(watched.cells)[::-1], self._watched)

    @cached_property
    def targeting(self) -> pl.DataFrame:
        """Each step's ε, and the mean of its term of the influence curve before and after it."""
        has_one_pass = all(len(batch.horizons) < 2 for own in self.evidence for batch in own.analysis.batches)
        if has_one_pass or self.program.settings.targeting == "covariate":
            return self.final_targeting
        return self._each(TargetingStep, targeting)

    @cached_property
    def final_targeting(self) -> pl.DataFrame:
        """The same for the last horizon alone, which is quicker."""
        return self._each(TargetingStep, lambda watched: watched.targeting, self._watched)

    @cached_property
    def influential(self) -> pl.DataFrame:
        """The five people who move each estimate most. It holds their ids."""
        return self._each(sensitivity.Influential, sensitivity.influential)

    @cached_property
    def methods(self) -> pl.DataFrame:
        """The crude, g-computation, IPW and TMLE estimates at the last time."""
        return self._each(sensitivity.MethodEstimate, sensitivity.methods)

    @cached_property
    def truncation(self) -> pl.DataFrame:
        """The estimates at the last time, under other bounds on the probability of following."""
        return self._each(sensitivity.Truncation, sensitivity.truncation)

    @cached_property
    def e_values(self) -> pl.DataFrame:
        """How strongly an unmeasured cause must go with both treatment and outcome to explain each contrast away."""
        return self._each(sensitivity.EValue, sensitivity.e_values)


class TrialAssessment(Assessment):
    """Of nested trials. What follows the regimes from one time zero is either done afresh here, or left empty."""

    _AS_EVER = (
        "flow trial_flow trials drift outcomes code_lists probabilities overlap implausible denominator_calibration"
        " influential methods truncation e_values arms arm_flow curves"
    )

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        for name in ASSESSMENTS.keys() - {*self._AS_EVER.split(), *vars(TrialAssessment)}:
            setattr(self, name, pl.DataFrame(schema=columns_of(name)))

    @cached_property
    def baseline(self) -> pl.DataFrame:
        return self._table(
            describe.Characteristic, describe.baseline(self._arms, trials.at_opening(self._arms.entries))
        )

    @cached_property
    def at_risk(self) -> pl.DataFrame:
        return self._table(describe.AtRisk, trials.at_risk(self._cohort))

    @cached_property
    def following(self) -> pl.DataFrame:
        return self._each(weights.Following, trials.following)

    @cached_property
    def weights(self) -> pl.DataFrame:
        return self._each(weights.WeightSummary, trials.weights)

    @cached_property
    def balance(self) -> pl.DataFrame:
        return self._each(balance.Balance, trials.balance)

    @cached_property
    def positivity(self) -> pl.DataFrame:
        return self._each(positivity.PositivityCount, trials.positivity)

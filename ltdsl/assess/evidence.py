"""One finished analysis, and the ways in which an assessment may run it again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ltdsl.assess.covariates import Covariates
from ltdsl.assess.groups import Counting
from ltdsl.assess.run import Part
from ltdsl.compiler.learners import LearnerChoice
from ltdsl.compiler.program import Denominator, Regime, Step
from ltdsl.engine.analysis import Analysis, Request, analyse
from ltdsl.engine.context import Context, no_progress
from ltdsl.engine.inference.rows import Row
from ltdsl.engine.nuisance.denominators import Probabilities, fit_denominators
from ltdsl.engine.nuisance.weights import at_horizons
from ltdsl.util.arrays import Floats, Integers, Rows


class Stage(NamedTuple):
    """One step of one regime, among those who had followed the regime until then."""

    regime: Regime
    step: Step
    people: Integers
    before: Floats  # (people,): their weights on arriving
    after: Floats  # (people,): 0 for whoever leaves the regime here
    counted: Floats  # (people,): 1 for those whom the followers stand for; at the first step, the target population


class Evidence:
    def __init__(self, part: Part) -> None:
        self.part, self.cohort = part, part.cohort
        self.program, self.sample = part.cohort.program, part.cohort.sample
        self.timeline = self.program.timeline
        ones = np.ones(self.sample.rows)
        self.sampling = ones if self.sample.weight is None else self.sample.weight
        # The people in each row. Whoever has no weight is in no fit.
        self.heads = (ones if self.sample.frequency is None else self.sample.frequency) * (self.sampling > 0)
        self.mass = self.heads * self.sampling
        # In a larger study one pass keeps every core busy, and two at once would only take memory.
        self.is_worth_threads = 5_000 < self.sample.rows < 300_000
        self._clusters = 0 if self.sample.cluster is None else int(self.sample.cluster.max()) + 1
        self.has_weights, self.method = bool(part.weighting_methods), part.assessed_method

    @cached_property
    def analysis(self) -> Analysis:
        """G-computation needs no denominators, but its overlap matters all the same."""
        if self.has_weights:
            return self.part.analysis
        return analyse(self.context(methods=("tmle",), measures=()), self.part.analysis.request._replace(bands=False))

    @cached_property
    def covariates(self) -> Covariates:
        return Covariates(self.cohort)

    @cached_property
    def doses(self) -> Probabilities:
        """Each continuous decision's mean and SD. A shift's weights need none, so there they are by least squares."""
        analysis = self.analysis
        steps = [(regime, step) for regime, weights in analysis.weights.items() for step in weights]
        shifted = {
            n for regime, step in steps for n in step.nodes if n in regime.rules and n.variable.kind == "continuous"
        }
        pools = [tuple(replace(fit, learner=LearnerChoice()) for fit in pool) for pool in self.program.denominators]
        fitted = fit_denominators(self.context(), pools, shifted - set(analysis.probabilities))[0]
        fitted |= analysis.probabilities
        return {node: numbers for node, numbers in fitted.items() if node.variable.kind == "continuous"}

    def counting(self, people: Rows) -> Counting:
        cluster = None if self.sample.cluster is None else self.sample.cluster[people]
        return Counting(self.heads[people], self.sampling[people], cluster, self._clusters)

    def context(self, **settings: Any) -> Context:
        if self.program.settings.variance == "bootstrap":
            settings.setdefault("variance", "robust")
        return replace(self.part.analysis.context.with_settings(**settings), progress=no_progress)

    def rerun(
        self, refitted: Probabilities | None = None, models: list[Denominator] | None = None, **settings: Any
    ) -> list[Row]:
        """The main rows again, with other denominators or settings."""
        last = [contrast._replace(horizons=contrast.horizons[-1:]) for contrast in self.analysis.request.contrasts]
        context = self.context(**{"methods": (self.method,), "measures": ()} | settings)
        context.program.denominators = models or self.program.denominators
        probabilities = self.analysis.probabilities | (refitted or {})
        request = Request(last) if last else Request(msms=self.program.msms)
        return self.main_rows(analyse(context, request, probabilities).rows)

    @cached_property
    def unchanged(self) -> list[Row]:
        """What a rerun is compared with: the result's own rows, unless those were levelled, bootstrapped or pooled."""
        analysis, settings = self.analysis, self.program.settings
        is_levelled = any(note.code == "curve-levelled" for note in analysis.diagnostics)
        if is_levelled or settings.variance == "bootstrap" or self.part.pooled or not analysis.request.contrasts:
            return self.rerun()
        return [row for row in self.main_rows(analysis.rows) if row.method == self.method]

    def main_rows(self, rows: Sequence[Row]) -> list[Row]:
        """The means and differences at their last time. Without any, an MSM's coefficients that bear on treatment."""
        if not self.part.analysis.request.contrasts:
            treated = {row.term for row in rows if row.measure == "ratio" and not row.reference}
            terms = treated or {row.term for row in rows} - {"(Intercept)"}
            return [row for row in rows if row.measure == "coefficient" and row.term in terms]
        kept = [row for row in rows if row.measure in ("mean", "difference") and row.method != "msm"]
        last = {(row.regime, row.reference): row.time for row in kept}
        return [row for row in kept if row.time == last[row.regime, row.reference]]

    def when(self, step: Step) -> tuple[float | None, str]:
        """A step's time, and the name of its first decision or censoring line."""
        return self.timeline.time_of(step.nodes[0]), step.nodes[0].name

    def stages(self) -> Iterator[Stage]:
        for regime, weights in self.analysis.weights.items():
            concerned = self.mass * self.sample.members
            concerned[next(iter(weights.values())).people] = 1
            people: Integers = np.flatnonzero(concerned)
            before, counted = np.ones(len(people)), self.sample.members[people]
            for step, followers in weights.items():
                still = np.searchsorted(people, self.sample.followed[step.start])
                if not still:
                    break
                after = np.zeros(self.sample.rows)
                after[followers.people] = followers.ip_weight
                yield Stage(regime, step, people[:still], before[:still], after[people[:still]], counted[:still])
                people, before, counted = followers.people, followers.ip_weight, np.ones(len(followers.people))

    def cumulative(
        self, regime: Regime, steps: slice = slice(None), marked: bool = False
    ) -> Iterator[tuple[Step, Floats]]:
        """Everyone's weight after each step, as `at_horizons` gives it."""
        weights = self.analysis.weights[regime]
        ends = [self.timeline.nodes[step.end] for step in list(weights)[steps]]
        return zip(list(weights)[steps], at_horizons(self.analysis.context, weights, ends, marked), strict=True)

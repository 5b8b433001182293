"""The `estimate` lines of nested trials. From the means on, the rows are made as in any study."""

from collections.abc import Iterator, Sequence

import numpy as np

from ltdsl.compiler.program import Contrast, Regime
from ltdsl.compiler.timeline import Node, Variable, runs_of
from ltdsl.diagnostics import DataError, Diagnostic
from ltdsl.engine.context import Context
from ltdsl.engine.estimands.contrasts import Answer, mean_rows
from ltdsl.engine.estimands.survival import survival_rows
from ltdsl.engine.family import family_of
from ltdsl.engine.findings import Log, Note
from ltdsl.engine.inference.estimate import Estimates
from ltdsl.engine.inference.variance import check_mean_zero
from ltdsl.engine.nuisance.batches import Batch, Support, support_notes
from ltdsl.engine.nuisance.denominators import Probabilities
from ltdsl.engine.nuisance.pooled import MovesByTrial, pooled_regressions
from ltdsl.engine.trials.backward import NestedPass, TrialMeans
from ltdsl.engine.trials.following import PersonTrials, TrialFollowers
from ltdsl.util.arrays import Floats


def trial_answers(
    context: Context, contrasts: Sequence[Contrast], regimes: Sequence[Regime], probabilities: Probabilities
) -> Iterator[Answer]:
    settings, timeline = context.settings, context.program.timeline
    horizons = asked = sorted({horizon for contrast in contrasts for horizon in contrast.horizons})
    if settings.needs_whole_curve:
        horizons = timeline.outcome.nodes[: asked[-1].index + 1]
    trials = _Trials(context, regimes, horizons, probabilities)
    (batch,), means = trials.batches(timeline.outcome), {}
    shown = [batch.only(regimes, asked)]
    yield Answer({}, {}, [*trials.findings, *_in_periods([*support_notes(context, shown)])], shown)
    for method in settings.methods:
        means[method], findings = trials.means(timeline.outcome, method)
        answer = mean_rows(context, contrasts, [batch], method, means[method])
        yield answer._replace(findings=findings + _in_periods(answer.findings))
    if settings.measures:
        answer = survival_rows(context, contrasts, [batch], means, trials)
        yield answer._replace(findings=_in_periods(answer.findings))
    yield Answer({}, {}, [], trial_terms=trials.terms)


class _Trials:
    def __init__(
        self, context: Context, regimes: Sequence[Regime], horizons: Sequence[Node], probabilities: Probabilities
    ) -> None:
        self._context, self._horizons, self._probabilities = context, horizons, probabilities
        timeline = context.program.timeline
        self._trials = PersonTrials(context, context.program.courses[regimes[0]].openings)
        if not self._trials.total:
            message = "nobody enters a trial that reaches the last horizon"
            raise DataError(Diagnostic("empty", message, regimes[0].span, "ask for fewer periods with `after`"))
        self._following = {regime: TrialFollowers(self._trials, regime, probabilities) for regime in regimes}
        competing = {node.variable: None for node in timeline.where("competing") if context.settings.measures}
        self._support = {r: own.support([timeline.outcome, *competing], horizons) for r, own in self._following.items()}
        self.findings: Log = [found for own in self._following.values() for found in own.findings]
        self.terms: dict[Regime, Floats] = {}  # of the first method that weights

    def batches(self, outcome: Variable) -> list[Batch]:
        """They hold the support alone."""
        regimes, y = list(self._following), np.empty((len(self._horizons), 0))
        weights, support = {r: {} for r in regimes}, {regime: self._support[regime][outcome] for regime in regimes}  # type: ignore[var-annotated]
        return [
            Batch(
                regimes, [], self._horizons, family_of(outcome), y, weights, support, self._probabilities, {}, outcome
            )
        ]

    def means(self, outcome: Variable, method: str) -> tuple[Estimates, Log]:
        """(horizons, regimes), on the outcome's scale. They are NaN where the followers cannot support them."""
        context, sample, family = self._context, self._context.sample, family_of(outcome)
        values, df = np.zeros((2, len(self._horizons), len(self._following)))
        influence, findings = np.zeros((*values.shape, sample.rows)), Log()
        for regime, found in self._passes(outcome, method, findings):
            r, supports = list(self._following).index(regime), list(self._support[regime][outcome].values())
            values[:, r] = np.where([own.has_estimate for own in supports], family.unscaled(found.psi), np.nan)
            if method != "gcomp":
                influence[:, r], df[:, r] = self._influence(found, supports, is_targeted=method != "sdr")
                df[[not own.has_interval for own in supports], r] = np.nan
                if outcome is context.program.timeline.outcome:
                    self.terms.setdefault(regime, found.terms)
        if method == "gcomp":
            return Estimates.of(values, None, sample), findings
        influence *= family.width
        max_df = sample.max_df if context.settings.variance == "robust" else np.inf
        return Estimates(values, influence, df, sample, max_df), findings

    def _passes(self, outcome: Variable, method: str, findings: Log) -> Iterator[tuple[Regime, TrialMeans]]:
        chains: dict[Regime, MovesByTrial] = {}
        for regime, following in self._following.items():
            stages = following.course.stages[
                following.course.pooled_from : following.last_stage(self._horizons[-1]) + 1
            ]
            if stages and method != "ipw":
                chains[regime] = list(zip(*stages, strict=True))
            else:
                yield regime, (found := NestedPass(following, outcome, method, None).run(self._horizons))
                findings += found.findings
        for regimes, pooled in pooled_regressions(self._context, chains, outcome, method, self._probabilities):
            for regime in regimes:
                yield (
                    regime,
                    (found := NestedPass(self._following[regime], outcome, method, pooled).run(self._horizons)),
                )
                findings += found.findings
            findings += pooled.findings

    def _influence(self, found: TrialMeans, supports: Sequence[Support], is_targeted: bool) -> tuple[Floats, Floats]:
        """Each person's curve (horizons, people), and the degrees of freedom of its variance."""
        sample = self._context.sample
        plug_in, residuals = (sample.weighted(part) * (sample.people / self._trials.total) for part in found[1:3])
        if is_targeted:
            check_mean_zero(plug_in + residuals, sample, found.psi)
        if self._context.settings.variance != "robust":
            return plug_in + residuals, np.full(len(supports), np.inf)
        # Residuals about their own weighted mean are too small (Bell and McCaffrey, Survey Methodology 2002).
        residuals *= np.sqrt([[(1 - 1 / sample.units) / own.units.shrinkage] for own in supports])
        sample.centre(curves := plug_in + residuals)
        totals, repeats = sample.by_unit(curves)
        squares = totals**2
        counted = squares if repeats is None else squares * repeats
        df = 2 * counted.sum(axis=1) ** 2 / (np.vecdot(counted, squares) + 1e-300)  # Satterthwaite's
        return curves, np.minimum(df, [max(own.units.effective - 1, 1) for own in supports]).clip(1)


def _in_periods(findings: Log) -> Log:
    """A horizon is no time of the grid. What is said of several is said once."""
    periods: dict[Diagnostic, list[int]] = {}
    others: Log = []
    for found in findings:
        if isinstance(found, Note) and found.nodes and found.nodes[0].role in ("event", "outcome"):
            periods.setdefault(found.diagnostic, []).extend(node.index + 1 for node in found.nodes)
        else:
            others.append(found)
    for said, counts in periods.items():
        runs = ", ".join(f"{first}..{last}" if last > first else str(first) for first, last in runs_of(counts))
        others.append(Note(said._replace(message=said.message.replace("<when>", f" after {runs} periods"))))
    return others

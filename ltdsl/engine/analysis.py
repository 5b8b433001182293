"""Answer a request on one cohort: fit the denominators, follow the regimes, estimate their means, and make the rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ltdsl.compiler.msms import weighted_nodes
from ltdsl.compiler.program import Contrast, Msm, Named, Program, Regime
from ltdsl.compiler.timeline import INTERVENTIONS, Node
from ltdsl.diagnostics import Diagnostic
from ltdsl.engine.context import Context
from ltdsl.engine.estimands.contrasts import Answer, clever_covariate_rows, mean_rows
from ltdsl.engine.estimands.msm.run import msm_rows
from ltdsl.engine.estimands.msm.weights import HistoryWeights
from ltdsl.engine.estimands.survival import OtherEvents, survival_rows
from ltdsl.engine.estimators.backward import estimate_means
from ltdsl.engine.findings import Fitted, Log, said_once
from ltdsl.engine.inference.bands import banded
from ltdsl.engine.inference.estimate import Estimate
from ltdsl.engine.inference.rows import Row, label_of
from ltdsl.engine.nuisance.batches import Batch, Support, prepare, support_notes, support_of, weights_of
from ltdsl.engine.nuisance.denominators import Probabilities, fit_denominators
from ltdsl.engine.nuisance.weights import RegimeWeights, nodes_to_fit
from ltdsl.engine.trials.answer import trial_answers
from ltdsl.engine.trials.hazard import hazard_rows
from ltdsl.util.arrays import Floats


class Request(NamedTuple):
    """What is asked of everyone, or of one subgroup."""

    contrasts: Sequence[Contrast] = ()
    msms: Sequence[Msm] = ()
    by: Sequence[Named] = ()  # what each subgroup holds fixed
    bands: bool = False  # whether the rows get simultaneous bands
    among: Named | None = None  # the target population


def requests_of(program: Program) -> list[Request]:
    """One for each target population and way of splitting it. The MSMs are of everyone."""
    splits: dict[object, list[Contrast]] = {(): []} if program.msms else {}
    for contrast in program.contrasts:
        split = tuple(named and named.value for named in (contrast.among, *contrast.by))
        splits.setdefault(split if contrast.among or contrast.by else (), []).append(contrast)
    return [
        Request(own, by=own[0].by, among=own[0].among) if split else Request(own, program.msms)
        for split, own in splits.items()
    ]


@dataclass(frozen=True)
class Analysis:
    context: Context
    request: Request
    rows: list[Row]
    influence: dict[Row, Floats]  # by a row without its numbers: (people,)
    probabilities: Probabilities
    batches: list[Batch]  # each regime is in one, with all the horizons at which it is asked for
    history: HistoryWeights | None  # of the first MSM of the observed history
    effective_units: dict[Row, float]  # the people or clusters that an MSM's term rests on
    findings: Log
    estimates: dict[Row, Estimate | None]  # by a row without its numbers
    trial_terms: dict[Regime, Floats]  # in nested trials: each person-trial's part in the last horizon's mean

    @cached_property
    def weights(self) -> dict[Regime, RegimeWeights]:
        weights = weights_of(self.batches)
        return {regime: weights[regime] for regime in self.support}

    @cached_property
    def support(self) -> dict[Regime, Mapping[Node, Support]]:
        """In the order in which the regimes are asked for."""
        support = support_of(self.batches)
        return {regime: support[regime] for regime in (*_regimes(self.request.contrasts), *support)}

    @property
    def fitted(self) -> list[Fitted]:
        return [found for found in self.findings if isinstance(found, Fitted)]

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return list(said_once(self.findings, self.context.program.timeline, [named.name for named in self.request.by]))


def analyse(context: Context, request: Request, given: Probabilities | None = None) -> Analysis:
    """`_estimate_lines` leads on to the estimators. No denominator is fitted whose probabilities are `given`."""
    program, given = context.program, given or {}
    fitted, findings = fit_denominators(context, program.denominators, _nodes_to_fit(program, request) - set(given))
    probabilities, history = given | fitted, None
    lines = _trial_lines if program.timeline.openings else _estimate_lines
    answers = list(lines(context, request.contrasts, probabilities)) if request.contrasts else []
    for msm in request.msms:
        answer, weights = (
            (hazard_rows(context, msm, probabilities), None) if msm.in_trial else msm_rows(context, msm, probabilities)
        )
        answers, history = [*answers, answer], history or weights

    rows = {row: estimate for answer in answers for row, estimate in answer.rows.items()}
    influence = {label: curve for answer in answers for label, curve in answer.influence.items()}
    units = {label: size for answer in answers for label, size in answer.effective_units.items()}
    terms = {regime: own for answer in answers for regime, own in answer.trial_terms.items()}
    findings += [found for answer in answers for found in answer.findings]
    # An MSM follows its regimes to every horizon, so its batch stands for an `estimate` line's.
    every = [batch for answer in answers for batch in answer.batches]
    last = {regime: batch for batch in every for regime in batch.regimes}
    batches = [own.only(kept, own.horizons) for own in every if (kept := [r for r in own.regimes if last[r] is own])]
    shown = banded(program, rows) if request.bands else list(rows)
    estimates = {label_of(row): estimate for row, estimate in rows.items()}
    return Analysis(
        context, request, shown, influence, probabilities, batches, history, units, findings, estimates, terms
    )


def rows_of(request: Request, context: Context) -> list[Row]:
    return analyse(context, request).rows


def _estimate_lines(context: Context, contrasts: Sequence[Contrast], probabilities: Probabilities) -> Iterator[Answer]:
    """Weight each regime's followers. Then `estimate_means` runs each method's backward pass, which targets."""
    settings, means = context.settings, {}
    horizons = asked = sorted({horizon for contrast in contrasts for horizon in contrast.horizons})
    if settings.needs_whole_curve:
        horizons = [node for node in context.program.timeline.outcome.nodes if node <= asked[-1]]
    batches, findings = prepare(context, _regimes(contrasts), horizons, probabilities)
    shown = [batch.only(batch.regimes, asked) for batch in batches]
    yield Answer({}, {}, [*findings, *support_notes(context, shown)], shown)
    for method in settings.methods:
        if method == "tmle" and settings.targeting == "covariate":
            yield clever_covariate_rows(context, contrasts, batches)
        else:
            means[method], findings = estimate_means(context, batches, method)
            yield Answer({}, {}, findings)
            yield mean_rows(context, contrasts, batches, method, means[method])
    if settings.measures:
        yield survival_rows(context, contrasts, batches, means, OtherEvents(context, batches))


def _trial_lines(context: Context, contrasts: Sequence[Contrast], probabilities: Probabilities) -> Iterator[Answer]:
    return trial_answers(context, contrasts, _regimes(contrasts), probabilities)


def _regimes(contrasts: Sequence[Contrast]) -> list[Regime]:
    return list({regime: None for contrast in contrasts for regime in (contrast.regime, contrast.reference) if regime})


def _nodes_to_fit(program: Program, request: Request) -> set[Node]:
    ends = {regime: max(asked.horizons[-1] for asked in request.contrasts) for regime in _regimes(request.contrasts)}
    if any(fit.pooled for fit in program.regressions):  # such fits, and all those of nested trials, span every time
        ends = dict.fromkeys(ends, program.timeline.outcome.nodes[-1])
    ends |= {regime: program.timeline.outcome.nodes[-1] for msm in request.msms for regime in msm.over}
    if any(msm.in_trial for msm in request.msms):
        return {node for node in program.timeline.where(*INTERVENTIONS) if node.variable.kind != "continuous"}
    weighted = {node for msm in request.msms if not msm.over for node in weighted_nodes(program, msm)}
    return weighted.union(*(nodes_to_fit(program, regime, end) for regime, end in ends.items()))

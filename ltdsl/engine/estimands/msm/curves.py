"""The risk curves that a model of the hazard implies, standardised to everyone's baseline."""

from collections.abc import Mapping, Sequence
from math import inf

import numpy as np

from ltdsl.compiler.interventions import whole_intervention
from ltdsl.compiler.program import Msm, Regime
from ltdsl.compiler.timeline import Variable
from ltdsl.diagnostics import Diagnostic
from ltdsl.engine.context import Context
from ltdsl.engine.estimands.contrasts import Pair, compare
from ltdsl.engine.estimands.msm.history import HistoryFit
from ltdsl.engine.estimands.msm.working import (
    AT_LIMIT,
    TOO_FEW,
    MsmRow,
    block,
    label_of_msm,
    treatment_labels,
    without_interval,
)
from ltdsl.engine.findings import Log, Note
from ltdsl.engine.inference.estimate import Estimates
from ltdsl.engine.inference.rows import Row
from ltdsl.learners.links import expit
from ltdsl.util.arrays import Floats, Rows

_AMPLE = 100


def curve_rows(
    context: Context,
    msm: Msm,
    regimes: Sequence[Regime],
    fits: Mapping[Variable, HistoryFit],
    coefficients: Sequence[MsmRow],
) -> tuple[list[MsmRow], Log]:
    """`fits` holds the hazard of the outcome and of each competing event."""
    program, timeline, horizons = context.program, context.program.timeline, context.program.timeline.outcome.nodes
    shape, findings = (len(horizons), len(regimes)), Log()
    risks, influence = np.full(shape, np.nan), np.full((*shape, context.sample.rows), np.nan)
    units, df = np.full((2, *shape), inf)
    # Where every coefficient rests on many people, it saves time to give all the risks the least of theirs.
    least_df = min((found.row.df or inf for found in coefficients), default=inf)
    fewest = min(least_df, *(found.units or inf for found in coefficients))
    for r, regime in enumerate(regimes):
        gradient, notes = _curve(context, msm, fits, regime, risks[:, r], influence[:, r])
        units[:, r], df[:, r] = (
            (inf, least_df) if fewest > _AMPLE else fits[timeline.outcome].support(context, gradient)
        )
        findings += notes

    asked = dict.fromkeys((contrast.regime, contrast.reference) for contrast in program.contrasts)
    pairs: list[Pair] = [pair for pair in asked if {*pair} <= {*regimes}]
    if not pairs and len(regimes) == 2:
        pairs = [(regimes[0], regimes[1])]
    pairs = [*((regime, None) for regime in regimes), *pairs]
    means, rows = Estimates(risks, influence, df, context.sample, is_one_model=True), []
    for h, horizon in enumerate(horizons):
        label = Row("msm", "mean", term=label_of_msm(context, msm), time=timeline.time_of(horizon))
        thin = {regime.name for r, regime in enumerate(regimes) if units[h, r] <= TOO_FEW}
        for row, estimate in compare(program, label, {own: means[h, r] for r, own in enumerate(regimes)}, pairs):
            few = [name for name in (row.regime, row.reference) if name and name in thin and row.se is not None]
            found = MsmRow(row, estimate)
            rows.append(without_interval(context, msm, found, few[0], [horizon]) if few else found)
    return rows, findings


def _curve(
    context: Context, msm: Msm, fits: Mapping[Variable, HistoryFit], regime: Regime, means: Floats, influence: Floats
) -> tuple[Floats, Log]:
    """Writes the risks and their curves. Returns their gradient (horizons, kept) in the outcome's coefficients."""
    program, sample, outcome = context.program, context.sample, context.program.timeline.outcome
    mass = sample.mass
    people: Rows = slice(0, sample.rows) if mass.all() else np.flatnonzero(mass)
    intervention, shares = whole_intervention(program, regime), mass[people] / mass.sum()
    ends = np.cumsum([len(fit.model.kept) for fit in fits.values()])
    coefficients = np.concatenate([fit.influence for fit in fits.values()])
    free, risk = np.ones(len(shares)), np.zeros(len(shares))
    log_free_gradient, risk_gradient = np.zeros((ends[-1], len(shares))), np.zeros(ends[-1])
    gradient, findings = np.zeros((len(outcome.nodes), ends[0])), Log()
    for h, horizon in enumerate(outcome.nodes):
        if not sample.followed[horizon.position]:  # the model has seen nobody from here on
            break
        for response, end in sorted(zip(fits, ends, strict=True), key=lambda pair: pair[0].nodes[0]):
            model, node = fits[response].model, response.nodes[h]
            if node > outcome.nodes[-1] or not sample.followed[node.position]:  # no outcome comes after it
                continue
            x, unseen = model.design.at(block(msm, response, None, horizon, people), intervention)
            if not model.basis.spans(x) or (unseen and unseen & treatment_labels(program, msm)):
                message = f"the MSM has not seen the treatment that `{regime.name}` gives, so its curve stops<when>"
                hint = "nobody's history tells its effect from that of the other terms: use fewer, or merge levels"
                note = Diagnostic("aliased-decision", message, msm.statement.span, hint, "warning")
                return gradient, [*findings, Note(note, [horizon])]
            if unseen:
                message = "the MSM predicts for a level of <names> that is not among its rows, as for the first level"
                note = Diagnostic("unseen-level", message, msm.statement.span, "merge rare levels", "warning")
                findings.append(Note(note, names=sorted(unseen)))
            x = model.basis.mixing @ x
            hazard, own = expit(model.beta @ x), slice(end - len(x), end)
            if response is outcome:
                risk += (struck := free * hazard)
                risk_gradient += log_free_gradient @ (struck * shares)
                risk_gradient[own] += x @ (struck * (1 - hazard) * shares)
            free *= 1 - hazard
            log_free_gradient[own] -= x * hazard
        means[h], influence[h] = risk @ shares, risk_gradient @ coefficients
        gradient[h] = risk_gradient[: ends[0]]
        influence[h, people] += sample.weighted(risk - means[h], people)
        if fits[outcome].model.is_separated and min(means[h], 1 - means[h]) < AT_LIMIT:
            means[h], influence[h] = round(means[h]), np.nan
    return gradient, findings

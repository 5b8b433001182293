"""An `msm` line's rows."""

from collections.abc import Iterator

import numpy as np

from ltdsl.compiler.msms import curve_regimes
from ltdsl.compiler.program import Msm, Program, Regime
from ltdsl.diagnostics import Diagnostic
from ltdsl.engine.context import Context
from ltdsl.engine.estimands.contrasts import Answer
from ltdsl.engine.estimands.msm.curves import curve_rows
from ltdsl.engine.estimands.msm.history import fit_history
from ltdsl.engine.estimands.msm.projection import Projection
from ltdsl.engine.estimands.msm.ratios import hazard_ratios
from ltdsl.engine.estimands.msm.weights import HistoryWeights, history_weights
from ltdsl.engine.estimands.msm.working import MsmRow, coefficient_rows, troubles
from ltdsl.engine.findings import Log, Note
from ltdsl.engine.inference.rows import label_of
from ltdsl.engine.nuisance.batches import FEW, MUCH_TRUNCATED, Batch, prepare, support_notes
from ltdsl.engine.nuisance.denominators import Probabilities


def msm_rows(context: Context, msm: Msm, probabilities: Probabilities) -> tuple[Answer, HistoryWeights | None]:
    """With the weights, if it is a model of the observed history."""
    timeline, batches, weights = context.program.timeline, list[Batch](), None
    if msm.over:
        batches, findings = prepare(context, msm.over, timeline.outcome.nodes, probabilities)
        findings += support_notes(context, batches)
        rows, found = Projection(context, msm, batches).rows()
    else:
        competing = [node for node in timeline.where("competing") if node < timeline.outcome.nodes[-1]]
        ends = [*timeline.outcome.nodes, *(competing if curve_regimes(context.program, msm) else ())]
        weights, findings = history_weights(context, msm, probabilities, ends)
        rows, found = _of_history(context, msm, weights)
    findings += [*found, *(own.note for own in rows if own.note)]
    curves = {label_of(row): own.influence for row, own, *_ in rows if own and row.se is not None}
    units = {label_of(own.row): own.units for own in rows if own.units is not None}
    return Answer({own.row: own.estimate for own in rows}, curves, findings, batches, units), weights


def _of_history(context: Context, msm: Msm, weights: HistoryWeights) -> tuple[list[MsmRow], Log]:
    program, outcome, thin = context.program, context.program.timeline.outcome, []
    if (fit := fit_history(context, weights, outcome)) is None:
        message = "everyone is censored before the outcome, so the MSM has no estimate"
        return [], [Note(Diagnostic("no-followers", message, msm.statement.span, "shorten the grid", "warning"))]
    units, df = fit.support(context, fit.model.to_terms)
    rows = terms = coefficient_rows(context, msm, "ipw", fit.model, fit.influence, units, df, fit.unidentified)
    findings = Log(troubles(context, msm, fit.model, fit.unidentified))
    if msm.hazard:
        events = {node.variable: None for node in weights.before if node.role == "competing"}
        fits = {outcome: fit} | {event: found for event in events if (found := fit_history(context, weights, event))}
        regimes = curve_regimes(program, msm) if len(fits) > len(events) else []
        curves, notes = curve_rows(context, msm, regimes, fits, terms)
        rows = [*terms, *hazard_ratios(program, msm, terms), *curves]
        findings += [*_missing_curves(program, msm, regimes), *notes]
        # Where hardly anyone is left at risk, a risk curve is the model's shape and little else.
        at_risk = {node: np.arange(context.sample.followed[node.position]) for node in outcome.nodes[1:] if regimes}
        if thin := [node for node, people in at_risk.items() if 0 < context.sample.head_count(people) < FEW]:
            message = f"fewer than {FEW} people are at risk<when>, so there the MSM's risks rest on its shape in time"
            hint = "read the risks at earlier times, or end the grid sooner"
            findings.append(Note(Diagnostic("few-followers", message, msm.statement.span, hint, "warning"), thin))
    times, truncation = (
        {*map(program.timeline.time_of, thin)},
        "truncation" * (weights.truncated_weight >= MUCH_TRUNCATED),
    )
    rows = [own._replace(row=own.row.cautioned("few followers" * (own.row.time in times), truncation)) for own in rows]
    return rows, findings


def _missing_curves(program: Program, msm: Msm, given: list[Regime]) -> Iterator[Note]:
    """A regime that another line estimates has its risks there."""
    lacking = [regime for regime in program.regimes.values() if regime not in given]
    if lacking or not given:
        message = "the MSM gives no risk curve" + " for <names>" * bool(lacking)
        hint = "it needs a regime that fixes, from the start, just the decisions up to the last that it holds; "
        hint += "an `estimate` line serves any regime"
        is_served = bool(program.asked) and {*program.asked} >= {*lacking}
        note = Diagnostic("msm-no-curve", message, msm.statement.span, hint, "note" if is_served else "warning")
        yield Note(note, names=[regime.name for regime in lacking])

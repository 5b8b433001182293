"""Add an `msm` line's rows to an analysis."""

import numpy as np

from ltdsl.compiler.msms import curve_regimes, weighted_nodes
from ltdsl.compiler.program import Contrast, Msm, Regime
from ltdsl.diagnostics import Diagnostic
from ltdsl.engine.analysis import Analysis, prepare
from ltdsl.engine.inference.rows import label_of
from ltdsl.engine.inference.support import FEW, MUCH_TRUNCATED
from ltdsl.engine.msm.curves import curve_rows
from ltdsl.engine.msm.family import Family
from ltdsl.engine.msm.history import fit_history
from ltdsl.engine.msm.ratios import hazard_ratios
from ltdsl.engine.msm.weights import history_weights
from ltdsl.engine.msm.working import Estimated, coefficient_rows
from ltdsl.engine.nuisance.denominators import fit_denominators


def add_msm(analysis: Analysis, msm: Msm) -> None:
    for row, curve, units in (_over_family if msm.over else _of_history)(analysis, msm):
        analysis.rows.append(row)
        if units is not None:
            analysis.effective_units[label_of(row)] = units
        if curve is not None and row.se is not None:
            analysis.influence[label_of(row)] = curve


def _over_family(analysis: Analysis, msm: Msm) -> list[Estimated]:
    context = analysis.context
    horizons = tuple(context.program.timeline.outcome.nodes)
    asked = [Contrast(regime, None, horizons, (), msm.statement.span) for regime in msm.over]
    family = Family(over := prepare(context, asked, analysis.probabilities), msm)
    if not analysis.regimes:  # then these are the followers and weights to show
        analysis.regimes, analysis.horizons, analysis.batches = over.regimes, over.horizons, over.batches
        analysis.weights, analysis.support = over.weights, over.support
    return [found for method in context.program.settings.methods for found in family.rows(method)]


def _of_history(analysis: Analysis, msm: Msm) -> list[Estimated]:
    context, program = analysis.context, analysis.context.program
    outcome = program.timeline.outcome
    regimes, unfitted = curve_regimes(program, msm), set(weighted_nodes(program, msm)) - set(analysis.probabilities)
    analysis.probabilities |= fit_denominators(context, program.denominators, unfitted)
    competing = [node for node in program.timeline.where("competing") if regimes and node < outcome.nodes[-1]]
    events = {node.variable: None for node in competing}
    weights = history_weights(context, msm, analysis.probabilities, [*outcome.nodes, *competing])
    analysis.history = analysis.history or weights

    if (fit := fit_history(context, weights, outcome)) is None:
        message = "everyone is censored before the outcome, so the MSM has no estimate"
        context.notes.add(Diagnostic("no-followers", message, msm.statement.span, "shorten the grid", "warning"))
        return []
    units, df = fit.support(context, fit.model.to_terms)
    rows = terms = coefficient_rows(context, msm, "ipw", fit.model, fit.influence, units, df, fit.unidentified)
    if msm.hazard:
        rows = [*terms, *hazard_ratios(program, msm, terms)]
        fits = {outcome: fit} | {event: found for event in events if (found := fit_history(context, weights, event))}
        regimes = regimes if len(fits) > len(events) else []
        _note_missing_curves(analysis, msm, regimes)
        rows += curve_rows(context, msm, regimes, fits, terms)
    thin = _thin_times(analysis, msm) if msm.hazard and regimes else set()
    truncation = "truncation" * (weights.truncated_weight >= MUCH_TRUNCATED)
    return [
        found._replace(row=found.row.cautioned("few followers" * (found.row.time in thin), truncation))
        for found in rows
    ]


def _note_missing_curves(analysis: Analysis, msm: Msm, given: list[Regime]) -> None:
    """A regime that another line estimates has its risks there."""
    program, asked = analysis.context.program, analysis.context.program.asked
    lacking = [regime for regime in program.regimes.values() if regime not in given]
    if lacking or not given:
        message = "the MSM gives no risk curve" + " for <names>" * bool(lacking)
        hint = "it needs a regime that fixes, from the start, just the decisions up to the last that it holds; "
        hint += "an `estimate` line serves any regime"
        is_served = bool(asked) and {*asked} >= {*lacking}
        note = Diagnostic("msm-no-curve", message, msm.statement.span, hint, "note" if is_served else "warning")
        analysis.context.notes.add(note, names=[regime.name for regime in lacking])


def _thin_times(analysis: Analysis, msm: Msm) -> set[float | None]:
    """Where hardly anyone is left at risk, a risk curve is the model's shape and little else."""
    context, timeline = analysis.context, analysis.context.program.timeline
    at_risk = {node: np.arange(context.sample.followed[node.position]) for node in timeline.outcome.nodes[1:]}
    thin = [node for node, people in at_risk.items() if 0 < context.sample.head_count(people) < FEW]
    if thin:
        message = f"fewer than {FEW} people are at risk<when>, so there the MSM's risks rest on its shape in time"
        hint = "read the risks at earlier times, or end the grid sooner"
        context.notes.add(Diagnostic("few-followers", message, msm.statement.span, hint, "warning"), thin)
    return {timeline.time_of(node) for node in thin}

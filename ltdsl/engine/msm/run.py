"""Add an `msm` line's rows to an analysis."""

from math import inf

import numpy as np

from ltdsl.compiler.msms import curve_regimes, weighted_nodes
from ltdsl.compiler.program import Contrast, Msm, Regime
from ltdsl.diagnostics import Diagnostic
from ltdsl.engine.analysis import Analysis, prepare
from ltdsl.engine.inference.rows import Row, label_of, with_interval
from ltdsl.engine.inference.support import FEW, MUCH_TRUNCATED
from ltdsl.engine.msm.curves import curve_rows
from ltdsl.engine.msm.family import Family
from ltdsl.engine.msm.history import fit_history
from ltdsl.engine.msm.weights import history_weights
from ltdsl.engine.msm.working import coefficient_rows, treatment_labels
from ltdsl.engine.nuisance.denominators import fit_denominators
from ltdsl.util.arrays import Floats


def add_msm(analysis: Analysis, msm: Msm) -> None:
    for row, curve in (_over_family if msm.over else _of_history)(analysis, msm).items():
        analysis.rows.append(row)
        if curve is not None and row.se is not None:
            analysis.influence[label_of(row)] = curve


def _over_family(analysis: Analysis, msm: Msm) -> dict[Row, Floats | None]:
    context = analysis.context
    horizons = tuple(context.program.timeline.outcome.nodes)
    asked = [Contrast(regime, None, horizons, (), msm.statement.span) for regime in msm.over]
    family = Family(over := prepare(context, asked, analysis.probabilities), msm)
    if not analysis.regimes:  # then these are the followers and weights to show
        analysis.regimes, analysis.horizons, analysis.batches = over.regimes, over.horizons, over.batches
        analysis.weights, analysis.support = over.weights, over.support
    return {row: curve for method in context.program.settings.methods for row, curve in family.rows(method).items()}


def _of_history(analysis: Analysis, msm: Msm) -> dict[Row, Floats | None]:
    context, program = analysis.context, analysis.context.program
    outcome = program.timeline.outcome
    regimes, unfitted = curve_regimes(program, msm), set(weighted_nodes(program, msm)) - set(analysis.probabilities)
    analysis.probabilities |= fit_denominators(context, program.denominators, unfitted)
    competing = [node for node in program.timeline.where("competing") if regimes and node < outcome.nodes[-1]]
    rivals = {node.variable: None for node in competing}
    weights = history_weights(context, msm, analysis.probabilities, [*outcome.nodes, *competing])
    analysis.history = analysis.history or weights

    if (fit := fit_history(context, weights, outcome)) is None:
        message = "everyone is censored before the outcome, so the MSM has no estimate"
        context.notes.add(Diagnostic("no-followers", message, msm.statement.span, "shorten the grid", "warning"))
        return {}
    rows = coefficient_rows(context, msm, "ipw", *fit)
    if msm.hazard:
        rows |= dict.fromkeys(_hazard_ratios(analysis, msm, list(rows)))
        fits = {outcome: fit} | {rival: found for rival in rivals if (found := fit_history(context, weights, rival))}
        _note_missing_curves(analysis, msm, regimes)
        if regimes and len(fits) > len(rivals):
            rows |= dict(curve_rows(context, msm, regimes, fits))
    thin = _thin_times(analysis, msm) if any(row.method == "msm" for row in rows) else set()
    truncation = ["truncation"] * (weights.truncated_weight >= MUCH_TRUNCATED)
    return {
        row._replace(caution=", ".join(["few followers"] * (row.time in thin) + truncation) or None): curve
        for row, curve in rows.items()
    }


def _note_missing_curves(analysis: Analysis, msm: Msm, given: list[Regime]) -> None:
    program = analysis.context.program
    lacking = [regime for regime in program.regimes.values() if regime not in given]
    if lacking or not given:
        estimated = {regime for one in program.contrasts for regime in (one.regime, one.reference)}
        estimated |= {regime for other in program.msms for regime in other.over}
        message = "the MSM gives no risk curve" + " for <names>" * bool(lacking)
        hint = "it needs a regime that fixes its terms from the start; an `estimate` line serves any regime"
        note = Diagnostic(
            "msm-no-curve", message, msm.statement.span, hint, "note" if estimated >= {*lacking} else "warning"
        )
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


def _hazard_ratios(analysis: Analysis, msm: Msm, coefficients: list[Row]) -> list[Row]:
    """exp(β), for the terms that hold a decision."""
    program = analysis.context.program
    treated = treatment_labels(program, msm)
    return [
        with_interval(
            row._replace(measure="ratio"), row.estimate, row.se**2, program.settings.level, freedom=row.df or inf
        )
        for row in coefficients
        if row.estimate is not None and row.se is not None
        if any(
            part == label or part.startswith(label + "[") for part in (row.term or "").split(":") for label in treated
        )
    ]

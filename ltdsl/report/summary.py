"""The result in words and formatted cells, for the terminal and the notebook alike."""

from __future__ import annotations

from math import floor, log10
from typing import TYPE_CHECKING, Any

import numpy as np

from ltdsl.compiler.dated.model import FOLLOWED, HAS_ZERO
from ltdsl.compiler.program import Program
from ltdsl.compiler.settings import Percentile
from ltdsl.diagnostics import counted, literal
from ltdsl.engine.inference.support import FEW, FEW_EVENTS, MUCH_TRUNCATED
from ltdsl.engine.nuisance.weights import largest_weight
from ltdsl.report import learning
from ltdsl.report.table import NO_NUMBER, Cells, joined
from ltdsl.report.wording import TERM_MEASURES, is_term

if TYPE_CHECKING:
    from ltdsl.result import Result

_CAUTIONS = {
    "few followers": f"those still at risk are worth fewer than {FEW} followers of equal weight",
    "few events": f"fewer than {FEW_EVENTS} of a regime's followers have the outcome, so the interval is rough",
    "truncation": f"truncated weights hold {MUCH_TRUNCATED:.0%} or more of all the weight, which can bias the estimate",
}


def estimand(result: Result) -> str:
    timeline = result._program.timeline
    outcome = timeline.outcome
    if not result._program.contrasts:
        return f"Estimated: {_msm_in_words(result)}."
    what = f"the {'risk' if outcome.kind == 'binary' else 'mean'} of {outcome.name}"
    if outcome.role == "event":
        what = f"the cumulative risk of {outcome.name}" + " by each time" * outcome.repeated
    elif outcome.repeated:
        what += " at each time"
    said = f"Estimated: {what}, if everyone followed the regime" + " and nobody was censored" * bool(
        timeline.where("censor")
    )
    competing = list({node.name: None for node in timeline.where("competing")})
    said += f", with {' and '.join(competing)} still able to prevent it." if competing else "."
    return f"{said} Also {_msm_in_words(result)}." if result._program.msms else said


def _msm_in_words(result: Result) -> str:
    outcome, msm = result._program.timeline.outcome, result._program.msms[0]
    scale = "mean" if outcome.kind == "continuous" else "log odds of the " + ("hazard" if msm.hazard else "risk")
    scale = "logit of the scaled mean" if outcome.bounds else scale
    across = f"across {len(msm.over)} regimes" if msm.over else "by treatment history"
    return f"a marginal structural model for the {scale} of {outcome.name}, {across}"


def _weights_in_words(result: Result) -> list[str]:
    """Of an MSM of the observed history."""
    analysis = next((part.analysis for part in result._parts if part.analysis.history), None)
    if not (analysis and analysis.history):
        return []
    history, sample = analysis.history, analysis.context.sample
    rows = {horizon: history.rows(sample, horizon) for horizon in history.at_horizons}
    weights = np.concatenate([history.before[horizon][people] for horizon, people in rows.items()])
    if not len(weights):
        return []
    mass = sample.fit_weights
    mean = np.average(weights, weights=None if mass is None else mass[np.concatenate(list(rows.values()))])
    kind = "Stabilised" if history.numerators else "Unstabilised"
    return [f"{kind} weights run from {weights.min():.3g} to {weights.max():.3g}, with mean {mean:.3g}."]


def methods_used(program: Program) -> list[str]:
    """An MSM of the observed history is fitted by weighting, whatever is set."""
    has_regimes = program.contrasts or any(msm.over for msm in program.msms)
    of_history = ["ipw" for msm in program.msms if not msm.over]
    return list(dict.fromkeys([*program.settings.methods * bool(has_regimes), *of_history]))


def truncation(result: Result) -> list[str]:
    """Where the weights were truncated; nothing, if there are none."""
    bound, analyses = result._program.settings.truncate, [part.analysis for part in result._parts]
    if methods_used(result._program) == ["gcomp"]:
        return []
    if isinstance(bound, Percentile):
        each = " at each step" * any(one.regimes for one in analyses)
        return [f"Weights are truncated at their percentile {bound.percent:g}{each}."]
    caps = [largest_weight(one.context) for one in analyses if one.regimes]
    caps += [one.history.caps[node] for one in analyses if one.history for node in one.history.at_horizons]
    if (cap := min(caps)) == np.inf:
        return ["Weights are not truncated."]
    but = ", but not those of the observed history" * (max(caps) == np.inf)
    return [f"Weights are truncated at {cap:{',.0f' if cap >= 10 else '.2g'}}{but}."]


def overview(result: Result) -> list[str]:
    sample, settings = result._cohort.sample, result._program.settings
    people = counted(sample.people)
    if sample.frequency is not None:
        people += f" in {sample.rows:,} rows"
    if sample.cluster is not None:
        people += f" in {counted(sample.cluster.max() + 1, 'cluster', 'clusters')}"
    if sample.weight is not None:
        people += f", weighted by {result._program.units['weight'].name}"
    unit = ("person", "people") if sample.frequency is None else ("row", "rows")
    left_out = [
        f"{counted(count, *unit)} left out by: {name}."
        for name, count, _ in result.flow.rows()[1:]
        if count or name not in (HAS_ZERO, FOLLOWED)  # a clock's own criteria, which the user never wrote
    ]
    if how := truncation(result):
        how.append(f"Variance: {settings.variance}.")
    return [
        estimand(result),
        " ".join([f"{people}.", *left_out, *_weights_in_words(result), *how, *learning.sentences(result)]),
    ]


def footnotes(result: Result) -> list[str]:
    """What the tables' bands and cautions mean."""
    said = []
    if result.estimates["band_lower"].is_not_null().any():
        level = literal(100 * result._program.settings.level)
        said.append(f"A {level}% band holds for all its times, and all the members of a family, at once.")
    if "restricted_mean" in result._program.settings.measures:
        said.append("A restricted mean runs to the end of the period that opens at its time.")
    cautions = " ".join(result.estimates["caution"].drop_nulls().unique())
    return said + [f"Caution, {name}: {meaning}." for name, meaning in _CAUTIONS.items() if name in cautions]


def _printed(result: Result) -> list[dict[str, Any]]:
    """A hazard model's curves have a row for every time. Of those, only the times asked for, or else the last."""
    rows = result.estimates.to_dicts()
    timeline = result._program.timeline
    programs = [one._program for one in (result, *result.variants.values())]
    times = {timeline.time_of(node) for one in programs for contrast in one.contrasts for node in contrast.horizons}
    reached = [row["time"] for row in rows if row["method"] == "msm" and row["estimate"] is not None]
    times = times or set(reached[-1:])
    return [row for row in rows if row["method"] != "msm" or row["time"] in times]


def tables(result: Result) -> list[Cells]:
    timeline = result._program.timeline
    is_risk = timeline.outcome.kind == "binary"
    names = {
        "mean": "risk" if is_risk else "mean",
        "difference": "risk difference" if is_risk else "difference",
        "ratio": "risk ratio",
        "odds_ratio": "odds ratio",
        "restricted_mean": "restricted mean survival time" + timeline.in_grid_units,
        "restricted_mean_difference": "difference in restricted mean" + timeline.in_grid_units,
        "competing_risk": "risk of {}",
        "competing_risk_difference": "difference in risk of {}",
    }
    support: dict[tuple[object, ...], dict[str, Any]] = {
        (name, row["regime"], row["time"], row["subgroup"]): row
        for name, one in [(None, result), *result.variants.items()]
        for row in one.followers.to_dicts()
    }

    def timed(row: dict[str, Any]) -> dict[str, Any]:
        return {timeline.clock: row["time"]} | ({timeline.by: timeline.end_of(row["time"])} if timeline.period else {})

    level = literal(100 * result._program.settings.level)
    means, others, contrasts, terms = [], [], [], []
    for row in _printed(result):
        variant = row["variant"] or ("(main)" if result.variants else None)
        keys = {"variant": variant, "subgroup": row["subgroup"], "method": row["method"]}
        keys |= timed(row)
        estimate, se, interval, band = _numbers(row)
        limits = {f"{level}% interval": interval, f"{level}% band": band}
        tested = {"p": None if row["p_value"] is None else p_text(row["p_value"]), "caution": row["caution"]}
        if is_term(row):
            measure = TERM_MEASURES[row["measure"]]
            keys |= {"model": row["regime"], "term": row["term"], "measure": measure}
            terms.append(
                (keys, {"estimate": estimate, "se": se if measure == "coefficient" else None, **limits, **tested})
            )
            continue
        measure = names[row["measure"]].format(row["term"])
        keys["model"] = row["term"] if row["method"] == "msm" else None
        if row["reference"]:
            keys |= {"contrast": f"{row['regime']} vs {row['reference']}", "measure": measure}
            contrasts.append((keys, {"estimate": estimate, **limits, **tested}))
        elif row["measure"] == "mean":
            behind = (
                None if row["method"] == "msm" else support[row["variant"], row["regime"], row["time"], row["subgroup"]]
            )
            numbers = {measure: estimate, "se": se, **limits, **_counts(behind), "caution": row["caution"]}
            means.append((keys | {"regime": row["regime"]}, numbers))
        else:
            keys |= {"regime": row["regime"], "measure": measure}
            others.append((keys, {"estimate": estimate, "se": se, **limits, "caution": row["caution"]}))
    if not means:
        last = result.followers["time"].max()
        means = [
            ({"regime": row["regime"], "subgroup": row["subgroup"], **timed(row)}, _counts(row))
            for row in result.followers.to_dicts()
            if row["time"] == last
        ]
    titled = {"Marginal structural model": terms, "Under each regime": means, "Survival": others, "Compared": contrasts}
    shown = [*(joined(rows, title) for title, rows in titled.items()), learning.ensemble_table(result)]
    return [table for table in shown if table.rows]


def _counts(behind: dict[str, Any] | None) -> dict[str, str | None]:
    forms = {"followers": "{:,}", "events": "{:,}", "truncated": "{:.1%}"}
    return {
        name: form.format(behind[name]) if behind and behind[name] is not None else None for name, form in forms.items()
    }


def p_text(p: float) -> str:
    return "<0.0001" if p < 1e-4 else f"{p:.{4 if p < 0.001 else 3}f}"


def _numbers(row: dict[str, Any]) -> tuple[str, str, str, str | None]:
    """The estimate, its standard error, interval and band, with enough digits to show the uncertainty."""
    estimate, se = row["estimate"], row["se"]
    if estimate is None:
        return NO_NUMBER, NO_NUMBER, NO_NUMBER, None
    scale = se or abs(estimate) / 10 or 0.1
    is_ratio = row["measure"] in ("ratio", "odds_ratio")  # its standard error is on another scale
    usual = 3 if is_ratio or abs(estimate) >= 1 else 4
    digits = min(12, max(1 - floor(log10(scale)), usual if scale < 1 or is_ratio else 1 + (scale < 10)))
    if se is None or row["upper"] is None:
        return f"{estimate:z,.{digits}f}", NO_NUMBER, NO_NUMBER, None

    def between(lower: float, upper: float) -> str:
        return f"{lower:,.{digits}f} to {upper:,.{digits}f}"

    band = None if row["band_upper"] is None else between(row["band_lower"], row["band_upper"])
    return f"{estimate:z,.{digits}f}", f"{se:,.{digits}f}", between(row["lower"], row["upper"]), band

"""What threatens the estimate, in plain words with a next step.

A concern needs a departure that is both large enough to matter and, where chance could explain it,
beyond chance after allowing for the number of comparisons. Each is said once, of its worst case.
It is a note where the estimate is shown not to depend on it, and otherwise a warning.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import polars as pl
from polars import col

from ltdsl.assess import trials
from ltdsl.assess.assessment import Assessment
from ltdsl.assess.cases import (
    FALSE_ALARMS,
    IMBALANCE,
    MISFIT,
    also,
    beyond_chance,
    concern,
    estimand,
    estimate_span,
    fit_of,
    of_regime,
    value,
    where,
    worst_first,
)
from ltdsl.assess.positivity import UNLIKELY
from ltdsl.assess.weights import Health, final_weights
from ltdsl.compiler.program import Program
from ltdsl.diagnostics import Diagnostic, Severity, counted, listing
from ltdsl.engine.inference.rows import label_of
from ltdsl.engine.nuisance.batches import FEW, MUCH_TRUNCATED
from ltdsl.results.record import HISTORY
from ltdsl.util.threads import parallel_map, single_threaded_blas

HARMLESS = 1 / 3  # a move, in standard errors: as a bias it would leave a 95% interval 93.7% coverage
AMPLE = 100  # an effective sample size at which the interval allows for uneven weights


def find(assess: Assessment, weights: list[Diagnostic]) -> list[Diagnostic]:
    """With the quick ones. Bias comes before imprecision, and evidence about the data before that about one model."""
    # Most of the time goes into these, whose lines share nothing but the run's own analysis.
    lines = [
        ("reduced_histories", "put_back", "balance"),
        ("outcome_calibration", "truncation", "methods", "denominator_calibration"),
    ]
    with single_threaded_blas():
        worthwhile = all(evidence.has_weights and evidence.is_worth_threads for evidence in assess.evidence)
        parallel_map(lambda names: [getattr(assess, name) for name in names], lines, worthwhile)
    histories, methods = list(_histories(assess)), list(_methods(assess))
    denominators = [*_imbalance(assess), *_surprises(assess), *_calibration(assess)]
    misfit, reach = list(_residuals(assess)), [*_predictions(assess), *_sparse_cells(assess)]
    overlap = list(_poor_overlap(assess))
    # A fault in one kind of model is harmless if the other kind passes its checks, and alone gives that estimate.
    if not (assess.program.timeline.openings or _warns([*histories, *misfit, *reach])) and _agrees(assess, "gcomp"):
        reason = "g-computation, which uses no weights, gives nearly the same estimate"
        denominators, methods = _noted(denominators, reason), _noted(methods, reason)
    elif not _warns([*histories, *denominators, *overlap, *weights]) and _agrees(assess, "ipw"):
        reason = "IPW, which uses no outcome model, gives nearly the same estimate"
        reach = _noted(reach, reason)
        if _balances_squares(assess):  # or else both kinds of model may miss the same curve
            misfit, methods = _noted(misfit, reason), _noted(methods, reason)
    stability = [*_truncation(assess), *methods, *_influence(assess), *_drift(assess)]
    found = [*overlap, *histories, *denominators, *weights, *stability, *misfit, *reach]
    return sorted(found, key=lambda concern: concern.severity != "warning")


def _warns(found: Iterable[Diagnostic]) -> bool:
    return any(concern.severity == "warning" for concern in found)


def _noted(found: Iterable[Diagnostic], reason: str) -> list[Diagnostic]:
    return [concern._replace(message=f"{concern.message}; but {reason}", severity="note") for concern in found]


def _stays(before: float | None, after: float | None, se: float | None) -> bool:
    return before is not None and after is not None and abs(after - before) <= HARMLESS * (se or 0)


def _agrees(assess: Assessment, method: str) -> bool:
    """Whether this method gives every estimate that the study prints, to within a harmless move."""
    table = _against(assess.methods, col("method") == assess.evidence[-1].method)
    printed = table.filter(col("method").is_in([method, *assess.program.settings.methods]))
    is_complete = not assess.program.msms and method in printed["method"]
    return is_complete and all(_stays(*row) for row in printed.select("own", "estimate", "own_se").rows())


def _balances_squares(assess: Assessment) -> bool:
    """Of the features along which the outcome model is off, or else of all that were looked at."""
    residuals = assess.residuals
    off = residuals.filter(beyond_chance(residuals))
    features = (off if len(off) else residuals)["feature"].implode()
    return assess.balance.filter(col("covariate").is_in(features), col("p_square") < 0.05).is_empty()


def quick(assess: Assessment) -> Iterator[Diagnostic]:
    """What every run shows. Only heavy truncation costs anything: the last time is estimated again without it."""
    health = trials.final_weights if assess.program.timeline.openings else final_weights
    rows = [(evidence.part.subgroup, row) for evidence in assess.evidence for row in health(evidence)]
    for found in _about_weights(assess.program, rows):
        yield _untruncated(assess, found) if found.code == "heavy-truncation" else found


def _untruncated(assess: Assessment, found: Diagnostic) -> Diagnostic:
    moves = []
    for evidence in assess.evidence:
        with single_threaded_blas():
            again = {label_of(row): row.estimate for row in evidence.rerun(truncate=0.0, variance="influence")}
            moves += [
                {**row._asdict(), "subgroup": evidence.part.subgroup, "again": again.get(label_of(row))}
                for row in evidence.unchanged
                if row.estimate is not None
            ]
    moved = [move for move in moves if not _stays(move["estimate"], move["again"], move["se"])]
    if moves and not moved and len(assess.program.settings.methods) == 1 and not assess.program.msms:
        return _noted([found], "without truncation the estimate hardly moves")[0]
    if known := [move for move in moved if move["se"] and move["again"] is not None]:
        worst = max(known, key=lambda move: abs(move["again"] - move["estimate"]) / move["se"])
        was, now = (value(assess.program, worst, name) for name in ("estimate", "again"))
        what = estimand(worst) + where(assess.program, worst | {"time": None})
        return found._replace(message=f"{found.message}; without truncation, {what} moves from {was} to {now}")
    return found


def _about_weights(program: Program, rows: Iterable[tuple[str | None, Health]]) -> Iterator[Diagnostic]:
    """From plain rows, since every run asks for these."""
    weighted = [{"subgroup": subgroup, **row._asdict()} for subgroup, row in rows]
    every = [case for case in weighted if case["regime"] != HISTORY]
    has_times = program.timeline.outcome.repeated
    strays = [c for c in weighted if abs(c["mean"] - 1) > max(0.2, 3 * c["mean_se"])]
    if cases := [case for case in strays if case["regime"] == HISTORY]:
        message = f"<under> the weights add up to {cases[0]['mean']:.2g} times what they should"
        if cases[0]["mean"] < 1:
            message += ": some kinds of people never have some treatment histories"
        hint = "check the denominator models; where a decision is not a choice, say so with `known`"
        yield of_regime(program, cases, "mean-weight", message, hint)
    if cases := sorted((case for case in strays if case["regime"] != HISTORY), key=lambda case: -abs(case["mean"] - 1)):
        message = f"<under> the weights average {cases[0]['mean']:.2g}, not 1"
        if cases[0]["mean"] < 1:
            message += ": some kinds of people have no follower to stand for them"
        hint = "check the denominator models; if they are right, loosen the regime"
        hint += " or ask for earlier times" * has_times
        yield of_regime(program, cases, "mean-weight", message, hint)
    if cases := sorted(
        (c for c in every if c["truncated_weight"] >= MUCH_TRUNCATED), key=lambda case: -case["truncated_weight"]
    ):
        message = f"<under> truncated weights make up {cases[0]['truncated_weight']:.0%} of all the weight"
        hint = "truncation leaves some confounding in; see how far other bounds move the estimate, in the report"
        yield of_regime(program, cases, "heavy-truncation", message, hint)
    if cases := sorted((case for case in every if case["effective"] < FEW), key=lambda case: case["effective"]):
        message = f"<under> the estimate rests on the equivalent of under {FEW} equally weighted followers"
        hint = "ask for " + "earlier times, or for " * has_times + "a regime that more people follow"
        yield of_regime(program, cases, "few-followers", message, hint)
    uneven = [case for case in weighted if case["effective"] < 0.2 * case["followers"]]
    # Below FEW a regime has the warning above. An MSM has none, but its last times may hold only a handful.
    uneven = [c for c in uneven if (0.2 * c["followers"] if c["regime"] == HISTORY else c["effective"]) >= FEW]
    if cases := sorted(uneven, key=lambda case: case["effective"] / case["followers"]):
        nouns = ("person", "people") if cases[0]["regime"] == HISTORY else ("follower", "followers")
        followers, worth = counted(cases[0]["followers"], *nouns), counted(round(cases[0]["effective"]))
        message = f"<under> the weights are so uneven that {followers} are worth about {worth}"
        hint = "drop terms that predict the decision but not the outcome, or narrow eligibility to those with a choice"
        found = of_regime(program, cases, "uneven-weights", message, hint)
        is_ample = all(case["effective"] >= AMPLE and case["regime"] != HISTORY for case in cases)
        yield from _noted([found], "the interval allows for that") if is_ample else [found]


def _poor_overlap(assess: Assessment) -> Iterator[Diagnostic]:
    table, share = assess.positivity, col("unlikely") / col("people")
    if not (cases := worst_first(table, (share > 0.025) & (col("unlikely") >= 10), col("unlikely"))):
        return
    case = cases[0]
    message = f"<under>, {counted(case['unlikely'])} of {case['people']:,} have less than a {UNLIKELY:.1%} chance of "
    if case["regime"] == HISTORY:
        hint = "no weights can stand for them: exclude them with `include`, or write `msm … over` regimes that adapt"
        yield of_regime(assess.program, cases, "poor-overlap", f"{message}some value of `{case['model']}`", hint)
        return
    message += f"the regime's `{case['model']}`"
    same = [col(key).eq_missing(case[key]) for key in ("subgroup", "regime", "time")]
    drivers = worst_first(assess.overlap_drivers.filter(same), col("difference").abs() > 0.5, col("difference"))[:2]
    if drivers:
        marks = [f"{'high' if row['difference'] > 0 else 'low'} `{row['covariate']}`" for row in drivers]
        message += f"; the largest weights go with {' and '.join(marks)}"
    hint = "for them the estimate rests on the outcome model: exclude them with `include`, or let the regime adapt"
    yield of_regime(assess.program, cases, "poor-overlap", message, hint)


def _histories(assess: Assessment) -> Iterator[Diagnostic]:
    program = assess.program
    failed = assess.reduced_histories.filter(col("p_adjusted") < FALSE_ALARMS)
    for (model, assumed), tests in failed.group_by("model", "assumed", maintain_order=True):
        names, p = tests["variable"].unique(maintain_order=True).to_list(), tests["p_adjusted"][0]
        evidence = "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
        fit = fit_of(assess.program, model)
        moves = assess.put_back.filter(model=fit.variable.name, assumed=assumed)
        for move in worst_first(moves, col("se") > 0, (col("restored") - col("estimate")) / col("se"))[:1]:
            if move["restored"] is not None:
                was, now = (value(assess.program, move, name) for name in ("estimate", "restored"))
                moved = estimand(move) + where(assess.program, move | {"time": None})
                effect = f"leave {moved} at {was}" if was == now else f"move {moved} from {was} to {now}"
                evidence += f"; put back, they {effect}"
        compared = moves.drop_nulls("estimate").select("estimate", "restored", "se").rows()
        # Only the first method is run again, and not an MSM that stands beside an `estimate` line.
        is_all = len(program.settings.methods) == 1 and not (program.msms and program.contrasts)
        severity: Severity = "note" if is_all and compared and all(_stays(*row) for row in compared) else "warning"
        if assumed:
            lines = [line.statement for line in program.assumptions if line.variable is fit.variable]
            message = f"`{model}` is assumed to ignore values of {listing(names)}, but they predict it ({evidence})"
            yield concern(
                "assumption-contradicted", message, lines[0].span, "add them to its model, and drop the line", severity
            )
        else:
            message = (
                f"the model for `{model}` leaves out values of {listing(names)} that still predict it ({evidence})"
            )
            hint = "add those values to the model, or use `history`"
            yield concern("history-matters", message, fit.span, hint, severity)


def _imbalance(assess: Assessment) -> Iterator[Diagnostic]:
    # Two arms that are off in the same direction hardly differ, yet each one's own estimate is biased.
    table, left = assess.balance, pl.max_horizontal(col("after", "from_target").abs())
    if cases := worst_first(table, (left.abs() > IMBALANCE) & beyond_chance(table), left):
        others, who = (
            also(cases, "covariate", "in"),
            "followers" if cases[0]["regime"] in assess.program.regimes else "people",
        )
        case = cases[0]
        if abs(case["after"]) > IMBALANCE:
            size, other = case["after"], f"those with `{case['against']}`" if case["against"] else "the rest"
        else:
            size, other = case["from_target"], "those they stand for"
        message = (
            f"<under> the weighted {who} still differ from {other} "
            f"by {abs(size):.2f} standard deviations in `{case['covariate']}`{others}"
        )
        hint = "if overlap is poor, mend that first; otherwise give it a term or a spline in the denominator models"
        yield of_regime(assess.program, cases, "imbalance", message, hint)


def _against(table: pl.DataFrame, own: pl.Expr) -> pl.DataFrame:
    """Each row, with the `own` row's estimate and its distance from that in standard errors."""
    keys = ["subgroup", "regime", "reference", "term"]
    main = table.filter(own).select(*keys, own="estimate", own_se="se")
    joined = table.join(main, keys, nulls_equal=True, maintain_order="left")
    return joined.filter(col("own_se") > 0).with_columns(distance=(col("estimate") - col("own")) / col("own_se"))


def _truncation(assess: Assessment) -> Iterator[Diagnostic]:
    # A far tighter bound is expected to bias the estimate. A looser one should change nothing.
    own = col("bound").filter("as_run").max().fill_null(0).over("subgroup")
    table = assess.truncation.filter(col("as_run") | (col("bound") <= own.clip(0.01)))
    for case in worst_first(_against(table, col("as_run")), col("distance").abs() > 1, col("distance"))[:1]:
        how = f"with weights truncated at {1 / case['bound']:,.0f}" if case["bound"] else "without truncation"
        message = (
            f"{how}, {estimand(case)}{where(assess.program, case)} "
            f"moves from {value(assess.program, case, 'own')} "
            f"to {value(assess.program, case, 'estimate')}, more than its standard error"
        )
        hint = "report the range; a few large weights decide this estimate"
        yield concern("truncation-matters", message, estimate_span(assess.program, case), hint)


def _methods(assess: Assessment) -> Iterator[Diagnostic]:
    method = assess.evidence[-1].method
    table = _against(assess.methods.filter(col("method") != "crude"), col("method") == method)
    gap = (col("estimate") - col("own")).abs()
    for case in worst_first(table, gap > 3 * pl.max_horizontal("se", "own_se"), col("distance"))[:1]:
        message = (
            f"for {estimand(case)}{where(assess.program, case)}, {case['method']} "
            f"gives {value(assess.program, case, 'estimate')} "
            f"and {method} {value(assess.program, case, 'own')}, more than three standard errors apart"
        )
        suspect = "outcome model" if "ipw" not in (method, case["method"]) else "denominator models and the overlap"
        hint = f"they would agree if every model were right: check the {suspect}"
        yield concern("methods-disagree", message, estimate_span(assess.program, case), hint)


def _influence(assess: Assessment) -> Iterator[Diagnostic]:
    for case in worst_first(assess.influential, col("variance_share") > 0.3, col("shift_in_se"))[:1]:
        message = (
            f"one person accounts for {case['variance_share']:.0%} of the variance of "
            f"{estimand(case)}{where(assess.program, case)}"
        )
        hint = "check their data (`result.assess.influential` has the id), and do not rely on the interval"
        found = concern("influential-person", message, estimate_span(assess.program, case), hint)
        is_harmless = abs(case["shift_in_se"]) <= HARMLESS  # the robust standard error may be far larger
        yield from _noted([found], "without them the estimate hardly moves") if is_harmless else [found]


def _drift(assess: Assessment) -> Iterator[Diagnostic]:
    trends = assess.drift.filter(term=trials.TREND)
    for case in worst_first(trends, beyond_chance(trends), col("estimate") / col("se"))[:1]:
        message = f"{estimand(case | {'term': None})}{where(assess.program, case)} drifts from trial to trial"
        hint = "the estimate is the mean over all person-trials; to see it apart, write `by trial >= …`"
        yield concern("trials", message, estimate_span(assess.program, case | {"term": None}), hint, "note")


def _surprises(assess: Assessment) -> Iterator[Diagnostic]:
    from scipy.special import pdtrc

    said = set()
    totals = assess.implausible.group_by("subgroup", "model", maintain_order=True).agg(
        col("surprises", "expected_surprises").sum()
    )
    for _, model, seen, expected in totals.sort("surprises", descending=True, maintain_order=True).rows():
        if seen and model not in said and pdtrc(seen - 1, expected) < FALSE_ALARMS / totals.height:
            said.add(model)
            message = (
                f"the model for `{model}` gave what happened under a 0.1% chance in {counted(seen, 'case', 'cases')}"
            )
            hint = "look for miscoded values and outliers, or make the model less extreme"
            yield concern("implausible-probability", message, fit_of(assess.program, model).span, hint)


def _calibration(assess: Assessment) -> Iterator[Diagnostic]:
    program, gap, predicted = assess.program, col("observed") - col("predicted"), col("predicted")
    table = assess.denominator_calibration
    # A weight is the inverse of a probability, so it is a probability's relative error that matters.
    matters = gap.abs() > 0.2 * pl.min_horizontal(predicted, 1 - predicted)
    cases = worst_first(table, matters & beyond_chance(table), gap / col("se"))
    for case in {case["model"]: case for case in reversed(cases)}.values():
        expected, seen = (
            counted(round(case[share] * case["people"]), "case", "cases") for share in ("predicted", "observed")
        )
        message = (
            f"where the model for `{case['model']}`{where(program, case)} predicts about {case['predicted']:.1%}, "
            f"it expects {expected} and there are {seen}"
        )
        hint = "add splines or interactions, split it with `by`, or use a flexible learner"
        yield concern("denominator-miscalibrated", message, fit_of(program, case["model"]).span, hint)


def _residuals(assess: Assessment) -> Iterator[Diagnostic]:
    program, name = assess.program, assess.program.timeline.outcome.name
    fitted, gap = assess.outcome_calibration, col("observed") - col("predicted")
    if fitted.is_empty():
        return
    low, high = fitted.select(low=col("predicted").min(), high=col("predicted").max()).row(0)
    matters = max(MISFIT * (high - low), 1e-9 * (1 + abs(high)))  # a constant is predicted only to rounding
    hint = "add splines or interactions, or use a flexible learner; until then the estimate leans on the weights"
    for case in worst_first(fitted, (gap.abs() > matters) & beyond_chance(fitted), gap / col("se"))[:1]:
        message = (
            f"where the model for `{name}`{where(program, case)} predicts about {case['predicted']:.2g}, "
            f"it is clearly too {'low' if case['observed'] > case['predicted'] else 'high'}"
        )
        yield concern("outcome-miscalibrated", message, fit_of(program, name).span, hint)
    table, gap = assess.residuals, col("residual")
    if cases := worst_first(table, (gap.abs() > matters) & beyond_chance(table), gap / col("se")):
        case = cases[0]
        message = (
            f"the model for `{name}`{where(program, case)} predicts {abs(case['residual']):.2g} too "
            f"{'little' if case['residual'] > 0 else 'much'} where `{case['feature']}` is about {case['value']:.3g}"
        )
        yield concern("residual-pattern", message + also(cases, "feature", "along"), fit_of(program, name).span, hint)


def _predictions(assess: Assessment) -> Iterator[Diagnostic]:
    program, table = assess.program, assess.predictions
    outside = pl.max_horizontal("beyond_followers", "beyond_data")
    # By chance alone, about two in every n + 1 people lie beyond the range of n followers.
    many = (outside > 0.1 * col("people")) & (outside >= 10)
    if cases := worst_first(table.with_columns(outside=outside), many, outside):
        message = (
            f"<under> the predictions for {counted(cases[0]['outside'])} of {cases[0]['people']:,} "
            "lie outside what was seen among its followers"
        )
        hint = "there the outcome model extrapolates: narrow eligibility, or choose a regime nearer to practice"
        yield of_regime(program, cases, "extrapolation", message, hint)
    if cases := worst_first(table, col("impossible") > 0.01 * col("people"), col("impossible")):
        message = f"<under> the predictions for {counted(cases[0]['impossible'])} lie beyond every observed outcome"
        hint = "if the outcome has bounds, declare them: `continuous in LO..HI`"
        yield of_regime(program, cases, "impossible-prediction", message, hint)


def _sparse_cells(assess: Assessment) -> Iterator[Diagnostic]:
    """Most sparse cells do no harm. One that holds a decision is what the regime's predictions rest on."""
    timeline = assess.program.timeline
    decisions = {node.name for node in timeline.where("decide")}
    cells = assess.sparse_cells.sort("people", maintain_order=True).to_dicts()
    for case in [cell for cell in cells if decisions & set(cell["term"].split(":"))][:1]:
        few = counted(case["people"]) + ", all with one outcome" * (case["events"] in (0, case["people"]))
        message = (
            f"in the model for `{timeline.outcome.name}`{where(assess.program, case)}, "
            f"`{case['term']}` = {case['level']} rests on {few}"
        )
        hint = "drop that term, merge rare levels, or ask for earlier times"
        yield concern("sparse-cell", message, fit_of(assess.program, timeline.outcome.name).span, hint)

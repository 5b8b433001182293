"""The result in words and formatted cells, for the terminal and the notebook alike."""

from math import floor, log10
from typing import Any

from ltdsl.diagnostics import counted, literal
from ltdsl.report import learning, outcomes
from ltdsl.report.table import NO_NUMBER, TextTable, joined, percent
from ltdsl.report.wording import TERM_MEASURES, estimand_name, is_term, measure_in_full
from ltdsl.results.disclosure import ROUNDING, SMALL, count_text
from ltdsl.results.record import AMONG, Record


def overview(result: Record) -> list[str]:
    def many(count: int, *nouns: str) -> str:
        return f"<{result.threshold} {(nouns or ['people'])[-1]}" if count == SMALL else counted(count, *nouns)

    study, sample = result.study, result["sample"].row(0, named=True)
    people = many(sample["people"])
    people += f" in {many(sample['rows'], 'row', 'rows')}" if sample["rows"] else ""
    people += f" in {many(sample['clusters'], 'cluster', 'clusters')}" if sample["clusters"] else ""
    people += (
        f", who make {many(sample['person_trials'], 'person-trial', 'person-trials')}"
        if sample["person_trials"]
        else ""
    )
    people += f", weighted by {study.weight}" if study.weight else ""
    left_out = [
        f"{many(count, *('row', 'rows') * bool(sample['rows']))} left out by: {name}."
        for name, count in result["exclusions"].select("criterion", "excluded").rows()[1:]
        if count or name not in study.implied_criteria
    ]
    members = [
        f"{many(count)} with {name.removeprefix(AMONG)}."
        for name, count in result["sample"].select("subgroup", "people").rows()[1:]
        if name.startswith(AMONG)
    ]
    how = [*study.truncation, f"Variance: {study.settings['variance']}."] if study.truncation else []
    said = [f"{people}.", *left_out, *members, *_weights_in_words(result), *how, *learning.sentences(study)]
    return outcomes.overview(result) if result.other_outcomes else [study.estimand, " ".join(said)]


def _weights_in_words(result: Record) -> list[str]:
    """Of an MSM of the observed history."""
    return [
        f"{str(result.study.history_weights).capitalize()} weights "
        + (f"run from {row['min']:.3g} to {row['max']:.3g}, with" if "min" in row else "have")
        + f" mean {row['mean']:.3g}."
        for row in result["history_weights"].head(1).to_dicts()
    ]


def suppression(threshold: int) -> list[str]:
    said = (
        f"Counts below {threshold} are shown as <{threshold}, and whatever rests on so few people is withheld. "
        f"Other counts are rounded to a multiple of {ROUNDING}, so they may not add up, and estimates to fewer digits."
    )
    return [said] if threshold else []


def footnotes(result: Record) -> list[str]:
    """What the tables' bands and cautions mean."""
    if result.other_outcomes:
        return outcomes.footnotes(result)
    said = []
    if result["estimates"]["band_lower"].is_not_null().any():
        level = literal(100 * result.study.level)
        said.append(f"A {level}% band holds for all its times, and all the members of a family, at once.")
    if "restricted_mean" in result["estimates"]["measure"]:
        opens = "that opens at its time" if not result.study.has_trials else "after which it is given"
        said.append(f"A restricted mean runs to the end of the period {opens}.")
    if result.study.has_trials and len(result["followers"]):
        said.append("Followers and events count people, each once however many trials they are in.")
    if "hazard_ratio" in result["estimates"]["measure"]:
        said.append("The average hazard ratio weights each period by the chance of no event under both regimes.")
    if left_out := len(result["estimates"]) - len(_printed(result)):
        rows = counted(left_out, "row", "rows")
        said.append(f"Not shown: {rows} of the MSM's curves, at other times. `estimates`, CSV and JSON hold them.")
    cautions = " ".join(result["estimates"]["caution"].drop_nulls().unique())
    meanings = result.study.cautions.items()
    return said + [f"Caution, {name}: {meaning}." for name, meaning in meanings if name in cautions]


def _printed(result: Record) -> list[dict[str, Any]]:
    """A hazard model's curves have a row for every time. Of those, only the times asked for, or else the last."""
    rows = result.tables["estimates"].to_dicts()
    times = {time for each in (result, *result.variants.values()) for time in each.study.horizons}
    reached = [row["time"] for row in rows if row["method"] == "msm" and row["estimate"] is not None]
    times = times or set(reached[-1:])
    return [row for row in rows if row["method"] != "msm" or row["time"] in times]


def tables(result: Record) -> list[TextTable]:
    if result.other_outcomes:
        return [outcomes.estimates(result), outcomes.flows(result)]
    study = result.study
    followers: dict[tuple[object, ...], dict[str, Any]] = {
        (name, row["regime"], each.study.study_times.get(row["time"]), row["subgroup"]): row
        for name, each in [(None, result), *result.variants.items()]
        for row in each["followers"].to_dicts()
    }

    def timed(row: dict[str, Any]) -> dict[str, Any]:
        if study.has_trials:
            return {"after": study.end_of(row["time"]) if study.unit else row["time"]}
        return {study.clock: row["time"]} | ({study.by: study.end_of(row["time"])} if study.unit else {})

    level = literal(100 * result.study.level)
    means, others, contrasts, between, terms = [], [], [], [], []
    for row in _printed(result):
        variant = row["variant"] or ("(main)" if result.variants else None)
        keys = {"variant": variant, "subgroup": row["subgroup"], "method": row["method"]}
        keys |= timed(row)
        estimate, se, interval, band = _numbers(row)
        limits = {f"{level}% interval": interval, f"{level}% band": band}
        tested = {
            "p": None if row["p_value"] is None else p_text(row["p_value"], result.threshold),
            "caution": row["caution"],
        }
        if is_term(row):
            measure = TERM_MEASURES[row["measure"]]
            keys |= {"model": row["regime"], "term": row["term"], "measure": measure}
            terms.append(
                (keys, {"estimate": estimate, "se": se if measure == "coefficient" else None, **limits, **tested})
            )
            continue
        measure = measure_in_full(study, row)
        keys["model"] = row["term"] if row["method"] == "msm" else None
        if row["against"]:
            keys |= {"against": row["against"], "contrast": estimand_name(row), "measure": measure}
            of_all = None if row["p_interaction"] is None else p_text(row["p_interaction"], result.threshold)
            between.append(
                (keys, {"estimate": estimate, **limits, "p": tested["p"], "p, all subgroups": of_all} | tested)
            )
        elif row["reference"]:
            keys |= {"contrast": f"{row['regime']} vs {row['reference']}", "measure": measure}
            contrasts.append((keys, {"estimate": estimate, **limits, **tested}))
        elif row["measure"] == "mean":
            place = row["variant"], row["regime"], row["time"], row["subgroup"]
            support = None if row["method"] == "msm" else followers[place]
            numbers = {
                measure: estimate,
                "se": se,
                **limits,
                **_counts(support, result.threshold),
                "caution": row["caution"],
            }
            means.append((keys | {"regime": row["regime"]}, numbers))
        else:
            keys |= {"regime": row["regime"], "measure": measure}
            others.append((keys, {"estimate": estimate, "se": se, **limits, "caution": row["caution"]}))
    if not means:
        last = result["followers"]["time"].max()
        means = [
            ({"regime": row["regime"], "subgroup": row["subgroup"], **timed(row)}, _counts(row, result.threshold))
            for row in result["followers"].to_dicts()
            if row["time"] == last
        ]
    titled = {"Marginal structural model": terms, "Under each regime": means, "Survival": others, "Compared": contrasts}
    titled["Between subgroups"] = between
    shown = [*(joined(rows, title) for title, rows in titled.items()), learning.ensemble_table(result)]
    return [table for table in shown if table.rows]


def _counts(support: dict[str, Any] | None, threshold: int) -> dict[str, str | None]:
    known = {name: value for name, value in (support or {}).items() if value is not None}
    counts = {name: count_text(known[name], threshold) if name in known else None for name in ("followers", "events")}
    return counts | {"truncated": percent(known["truncated"], threshold) if "truncated" in known else None}


def p_text(p: float, threshold: int) -> str:
    return "<0.0001" if p < 1e-4 else f"{p:g}" if threshold else f"{p:.{4 if p < 0.001 else 3}f}"


def _numbers(row: dict[str, Any]) -> tuple[str, str, str, str | None]:
    """The estimate, its standard error, interval and band, with enough digits to show the uncertainty."""
    estimate, se = row["estimate"], row["se"]
    if estimate is None:
        return NO_NUMBER, NO_NUMBER, NO_NUMBER, None
    scale = se or abs(estimate) / 10 or 0.1
    is_ratio = row["measure"].endswith("ratio")  # its standard error is on another scale
    usual = 3 if is_ratio or abs(estimate) >= 1 else 4
    digits = min(12, max(1 - floor(log10(scale)), usual if scale < 1 or is_ratio else 1 + (scale < 10)))
    digits = int(row.get("_decimals", digits))  # all that suppression has left
    if se is None or row["upper"] is None:
        return f"{estimate:z,.{digits}f}", NO_NUMBER, NO_NUMBER, None

    def between(lower: float, upper: float) -> str:
        return f"{lower:,.{digits}f} to {upper:,.{digits}f}"

    band = None if row["band_upper"] is None else between(row["band_lower"], row["band_upper"])
    return f"{estimate:z,.{digits}f}", f"{se:,.{digits}f}", between(row["lower"], row["upper"]), band

"""Estimates in words: the names of their rows, their numbers, and the answer in a sentence."""

from math import floor, log10

import polars as pl
from polars import col

from ltdsl.diagnostics import listing, literal
from ltdsl.report.table import NO_NUMBER, NamedRow
from ltdsl.results.record import AMONG, BETWEEN, Description, Record

_MOST_SENTENCES = 3
TERM_MEASURES = {"coefficient": "coefficient", "ratio": "hazard ratio", "ratio_of_ratios": "ratio of ratios"}
TERMS = col("term").is_not_null() & col("measure").is_in([*TERM_MEASURES]) & col("reference").is_null()
_RANK = col("method").replace_strict({"ipw": 1, "gcomp": 2, "msm": 3}, default=0, return_dtype=pl.Int8)
_PREFERRED = col("method") == col("method").filter(_RANK.eq(_RANK.min())).first()


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def in_order(result: Record) -> pl.DataFrame:
    """The estimates, in the order of the spec's regimes."""
    order = {name: number for number, name in enumerate(result.study.regimes)}
    place = col("regime").replace_strict(order, default=0, return_dtype=pl.Int64) if order else pl.lit(0)
    table = result.tables["estimates"].with_columns(place=place)
    return table.sort(pl.struct("variant", "subgroup").rle_id(), "place", maintain_order=True).drop("place")


def measure_name(study: Description, measure: str) -> str:
    risks = {"mean": "risk", "difference": "risk difference", "ratio": "risk ratio"}
    return (risks if study.is_risk else {}).get(measure, measure.replace("_", " "))


def measure_in_full(study: Description, row: NamedRow) -> str:
    """With its unit, or its competing event."""
    measure, rate = row["measure"].removeprefix(BETWEEN), f"rate per person-{study.unit or 'time'}"
    name = {
        "restricted_mean": "restricted mean survival time" + study.in_grid_units,
        "restricted_mean_difference": "difference in restricted mean" + study.in_grid_units,
        "competing_risk": f"risk of {row['term']}",
        "competing_risk_difference": f"difference in risk of {row['term']}",
        "rate": rate,
        "rate_difference": f"difference in {rate}",
        "hazard_ratio": "average hazard ratio",
    }.get(measure, measure_name(study, measure))
    if not row.get("against"):
        return name
    if name.startswith("difference"):
        return "difference of differences" + name.removeprefix("difference")
    return f"{measure.rpartition('_')[2]} of {name}s"


def coefficient_scale(study: Description) -> str | None:
    """Of an MSM's coefficients, where it is not the outcome's own."""
    if bounds := study.outcome.bounds:
        return f"the logit of the share of the range {literal(bounds[0])}..{literal(bounds[1])}"
    return "the log odds scale" if study.is_risk else None


def is_term(row: NamedRow) -> bool:
    """An MSM's coefficient, or its hazard ratio."""
    return bool(row.get("term")) and row["measure"] in TERM_MEASURES and not row["reference"]


def estimand_name(row: NamedRow) -> str:
    if is_term(row):
        return f"{row['term']} in {row['regime']}" if row["regime"] else str(row["term"])
    return f"{row['regime']} vs {row['reference']}" if row.get("reference") else str(row["regime"])


def percent_factor(study: Description, measure: str) -> int:
    """Risks and their differences are shown in percent."""
    return 100 if study.is_risk and measure.removeprefix(BETWEEN) in ("mean", "difference") else 1


def number(value: float | None, digits: int | None = None) -> str:
    """To three significant digits, unless told otherwise."""
    if value is None:
        return NO_NUMBER
    if digits is None and 0 < abs(value) < 1e-4:
        return f"{value:.0e}".replace("-", "−")
    digits = (max(0, 2 - floor(log10(abs(value)))) if value else 0) if digits is None else digits
    return f"{round(value, digits) + 0.0:,.{digits}f}".replace("-", "−")


def p_value(p: float | None) -> str:
    return NO_NUMBER if p is None else "<0.001" if p < 0.001 else f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def numbers(study: Description, row: NamedRow, *names: str) -> list[str]:
    """Some of an estimate's numbers, with enough digits to show its uncertainty."""
    factor = percent_factor(study, row["measure"])
    scale = factor * (row.get("se") or abs(row["estimate"] or 0) / 10) or 1
    usual = 2 if "ratio" in row["measure"] else 1 if factor > 1 else 0
    if row["measure"] == "coefficient" and scale < 1:  # a log odds of 0.04 is not "0.0"
        usual = 2
    digits = min(12, max(usual, -floor(log10(scale / 2))))
    if row.get("_decimals") is not None:  # all that suppression has left
        digits = max(0, int(row["_decimals"]) - 2 * (factor > 1))
    return [number(None if row[name] is None else factor * row[name], digits) for name in names]


def with_interval(study: Description, row: NamedRow) -> str:
    estimate, lower, upper = numbers(study, row, "estimate", "lower", "upper")
    return estimate if row["lower"] is None else f"{estimate} ({lower}\N{NO-BREAK SPACE}to\N{NO-BREAK SPACE}{upper})"


def main_method(estimates: pl.DataFrame) -> pl.DataFrame:
    """The study's own rows about regimes, or else its terms, by its first method that is doubly robust."""
    own = estimates.filter(col("variant").is_null())
    regimes = own.filter(~TERMS, col("measure").is_in(["mean", "difference", "ratio"]))
    if not len(regimes):
        return main_terms(own)
    own = regimes.filter(_PREFERRED)
    return own.filter(col("term").eq_missing(col("term").first()))  # of the first MSM


def main_terms(estimates: pl.DataFrame) -> pl.DataFrame:
    """Of each of the study's MSMs."""
    return estimates.filter(TERMS, col("variant").is_null()).filter(_PREFERRED.over("regime"))


def last_time(table: pl.DataFrame) -> pl.DataFrame:
    keys = [name for name in ("subgroup", "variant", "method", "regime", "reference") if name in table.columns]
    return table.filter(col("time").eq_missing(col("time").max().over(keys)))


def spaced(times: list[float]) -> list[float]:
    """At most six, evenly from time zero, with the last."""
    strides = range(-(-len(times) // 6), len(times) + 1) if times else [1]
    stride = next((stride for stride in strides[:3] if len(times) % stride == 0 and len(times) > stride), strides[0])
    return (
        times[::-stride][::-1] if len(times) % stride == 0 else [*times[stride - 1 : -stride // 2 : stride], times[-1]]
    )


def headline(table: pl.DataFrame) -> pl.DataFrame:
    """The differences; where nothing is compared, the means; or else an MSM's terms."""
    measure = next((name for name in ("difference", "mean", "ratio") if name in table["measure"]), "coefficient")
    return table.filter(col("measure") == measure, col("term").ne_missing("(Intercept)"))


def of_everyone(table: pl.DataFrame) -> pl.DataFrame:
    """Or of the subgroups, where there is nothing else."""
    return table.filter(col("subgroup").is_null()) if table["subgroup"].has_nulls() else table


def by_variant(estimates: pl.DataFrame) -> pl.DataFrame:
    """The headline of the study and of each variant, side by side; nothing without variants."""
    estimates = of_everyone(estimates)
    each = [
        headline(last_time(main_method(rows.with_columns(variant=pl.lit(None, pl.String))))).with_columns(
            variant=pl.lit(name or "main")
        )
        for (name,), rows in estimates.group_by("variant", maintain_order=True)
    ]
    if len(each) < 2:
        return estimates.clear()
    first = col("index").min().over("subgroup", "regime", "reference", "term")
    return pl.concat(each).with_row_index().sort(first, maintain_order=True).drop("index")


def answer(study: Description, estimates: pl.DataFrame) -> list[str]:
    final = last_time(main_method(of_everyone(estimates)))
    sentences = []
    for (subgroup,), rows in final.group_by("subgroup", maintain_order=True):
        for sentence in _sentences(study, rows):
            where = "Among those with" if (subgroup or "").startswith(AMONG) else "In the subgroup"
            said = f"{where} `{subgroup.removeprefix(AMONG)}`, {sentence}" if subgroup else sentence
            sentences.append(capital(said))
    more = ["The other estimates are under Results."] * (
        len(sentences) > _MOST_SENTENCES or len(of_everyone(estimates)) < len(estimates)
    )
    return sentences[:_MOST_SENTENCES] + more


def _sentences(study: Description, rows: pl.DataFrame) -> list[str]:
    found = {(row["measure"], row["regime"], row["reference"]): row for row in rows.to_dicts()}
    main = headline(rows).to_dicts()
    known = sorted((row for row in main if row["estimate"] is not None), key=lambda row: row["estimate"])
    if not known and len(means := rows.filter(col("measure") == "mean", col("estimate").is_not_null())):
        return ["the regimes cannot be compared: one has no estimate.", *_sentences(study, means)]
    if not known:
        return ["no estimate can be shown: too few people follow the regimes, or have the outcome."] * bool(main)
    if is_term(known[0]):
        said = [f"{_stated(study, row)} for `{estimand_name(row)}`" for row in main if row in known]
        kind = "hazard ratio" if known[0]["measure"] == "ratio" else "coefficient"
        scale = f", on {linked}," if kind == "coefficient" and (linked := coefficient_scale(study)) else ""
        model = f"the marginal structural model for `{study.outcome.name}`"
        return [f"{model} gives{scale} a {kind} of {listing(said, 4, '')}."]
    if len(main) <= 2:
        return [_sentence(study, row, found) for row in main if row in known]
    low, high, name = known[0], known[-1], measure_name(study, known[0]["measure"])
    ends = [f"{_stated(study, row)} for `{estimand_name(row)}`" for row in (low, high)]
    kind, of = ("comparisons", "in") if low["reference"] else ("regimes", "of")
    return [f"across {len(known)} {kind}, the {name} {of} {_outcome(study, high)} runs from {ends[0]} to {ends[1]}."]


def _outcome(study: Description, row: NamedRow) -> str:
    when = "" if row["time"] is None else f" {study.by} {study.when(row['time'])}"
    return f"`{study.outcome.name}`{when}"


def _stated(study: Description, row: NamedRow, interval: bool = True) -> str:
    estimate, lower, upper = numbers(study, row, "estimate", "lower", "upper")
    unit = {"mean": "%", "difference": " percentage points"}.get(row["measure"], "") * study.is_risk
    limits = f" ({literal(100 * study.level)}% CI {lower} to {upper})"
    return estimate + unit + limits * (interval and row["lower"] is not None)


def _sentence(study: Description, row: NamedRow, found: dict[tuple[str, str, str | None], NamedRow]) -> str:
    what = f"the {measure_name(study, 'mean')} of {_outcome(study, row)}"
    if not row["reference"]:
        return f"had everyone followed `{row['regime']}`, {what} would have been an estimated {_stated(study, row)}."
    ratio = found.get(("ratio", row["regime"], row["reference"]))
    compared = f"a difference of {_stated(study, row)}"
    compared += f" and a risk ratio of {with_interval(study, ratio)}" if ratio and ratio["estimate"] else ""
    means = [found.get(("mean", row[side], None)) for side in ("regime", "reference")]
    if not (means[0] and means[1]):
        return f"following `{row['regime']}` in place of `{row['reference']}` makes {compared} to {what}."
    return (
        f"had everyone followed `{row['regime']}`, {what} would have been an estimated "
        f"{_stated(study, means[0], False)}, against {_stated(study, means[1], False)} "
        f"under `{row['reference']}`: {compared}."
    )

"""Figures of the estimates, and of how they depend on the method and on truncation."""

from collections.abc import Iterator

import polars as pl
from matplotlib.axes import Axes
from polars import col

from ltdsl.report.plots.layout import BLUE, GREEN, GREY, ORANGE, PINK, Chart, Look, looks
from ltdsl.report.plots.marks import curves, floats, forest, series, time_axis, titled
from ltdsl.report.wording import (
    TERMS,
    by_variant,
    headline,
    in_order,
    last_time,
    main_method,
    main_terms,
    measure_name,
    percent_factor,
)
from ltdsl.results.disclosure import count_text
from ltdsl.results.record import EVERYONE, HISTORY, METHODS, Description, Record

MOST_BANDS = 3  # in one panel
_MOST_AT_RISK = 4
NAME = (
    pl.when(TERMS)
    .then(pl.concat_str("term", "regime", separator=" in ", ignore_nulls=True))
    .otherwise(pl.concat_str("regime", "reference", separator=" vs ", ignore_nulls=True))
    .alias("name")
)


def regime_looks(shown: Record) -> dict[str, Look]:
    asked, study = set(shown["followers"]["regime"]), shown.study
    return looks([name for name in study.regimes if name in asked] + [HISTORY] * bool(study.history_weights))


def axis_label(study: Description, measure: str) -> str:
    unit = {"mean": " (%)", "difference": " (percentage points)"}.get(measure, "") * study.is_risk
    return measure_name(study, measure).capitalize() + unit


def _rows(shown: Record, measure: str) -> pl.DataFrame:
    return main_method(in_order(shown)).filter(~TERMS, measure=measure).with_columns(NAME)


def _curves(shown: Record, measure: str, reported: pl.DataFrame) -> pl.DataFrame:
    """An event's run from time zero. Any other's are the reported estimates."""
    table = shown["curves"].filter(measure=measure).with_columns(term=pl.lit(None, pl.String)).with_columns(NAME)
    if not len(table) or "msm" in reported["method"]:
        return reported
    counts = [None if count is None else count_text(count, shown.threshold) for count in table["at_risk"]]
    return table.with_columns(counts=pl.Series(counts, dtype=pl.String))


def _over_time(shown: Record, measure: str, title: str, known: dict[str, Look] | None = None) -> Iterator[Chart]:
    """Curves where there are several times; the last time alone where there is one, or the curves are many."""
    study, table, null = shown.study, _rows(shown, measure), {"difference": 0, "ratio": 1}.get(measure)
    if table["estimate"].count() == 0:
        return
    label, factor, lines = axis_label(study, measure), percent_factor(study, measure), _curves(shown, measure, table)
    names = table["name"].unique(maintain_order=True).to_list()
    is_curve, many = lines["time"].drop_nulls().n_unique() > 1, len(names) > MOST_BANDS
    styles = known if known and set(names) <= set(known) else looks(names)
    has_subgroups = table["subgroup"].n_unique() > 1
    if has_subgroups and (null is not None or table["subgroup"].n_unique() > 6):
        lines = lines.filter(col("subgroup").is_null())
    for subgroup, rows in series(lines, "subgroup") if is_curve else ():
        scale = "log" if null == 1 else "zero" if null is None and factor > 1 else "linear"
        axes = time_axis(study, of_estimates=True), label.replace("percentage ", "")
        own, rows = (
            table.filter(col("subgroup").eq_missing(subgroup)),
            rows.drop(["counts"] * (len(names) > _MOST_AT_RISK), strict=False),
        )
        panel = curves(
            titled(title, subgroup), axes, rows, styles, "estimate", factor, null, not many, scale, None, own
        )
        yield panel._replace(legend={name: look for name, look in styles.items() if name in names})
    if not is_curve or many or lines["subgroup"].n_unique() < table["subgroup"].n_unique():
        final = last_time(table).with_columns(name=pl.concat_str("name", "subgroup", separator=", ", ignore_nulls=True))
        if has_subgroups and len(names) == 1:
            title, final = names[0], final.with_columns(name=col("subgroup").fill_null(EVERYONE))
        end = study.when(final["time"][0]) if final["time"].n_unique() == 1 else None
        when = f" {study.by} {end}" if end else " at the last time" * is_curve
        yield forest(title + when, label, final, factor, null)


def risks(shown: Record) -> Iterator[Chart]:
    study = shown.study
    title = f"{measure_name(study, 'mean').capitalize()} of {study.outcome.name}"
    return _over_time(shown, "mean", title, regime_looks(shown))


def each_regime(shown: Record) -> Iterator[Chart]:
    study, table = shown.study, _rows(shown, "mean")
    known = looks(table["name"].unique(maintain_order=True).to_list()) | regime_looks(shown)
    if table["time"].n_unique() > 1 and table["name"].n_unique() > MOST_BANDS and table["estimate"].count():
        factor, axes = percent_factor(study, "mean"), (time_axis(study, of_estimates=True), axis_label(study, "mean"))
        ends = factor * pl.concat([table[side] for side in ("estimate", "lower", "upper")]).drop_nulls().to_numpy()
        for (name, subgroup), rows in list(table.group_by("name", "subgroup", maintain_order=True))[:24]:
            panel = curves(
                titled(name, subgroup), axes, rows, {name: known[name]}, "estimate", factor,
                bands=True, limits=(ends.min(), ends.max()), reported=rows,
            )  # fmt: skip
            yield panel._replace(plot_height=1.2)


def contrasts(shown: Record) -> Iterator[Chart]:
    study = shown.study
    for measure in ("difference", "ratio"):
        if measure == "difference" or _rows(shown, measure)["name"].n_unique() <= MOST_BANDS:
            yield from _over_time(shown, measure, measure_name(study, measure).capitalize())


def terms(shown: Record) -> Iterator[Chart]:
    table = headline(main_terms(in_order(shown))).with_columns(NAME)
    if table["estimate"].count():
        is_ratio = table["measure"][0] == "ratio"
        yield forest(
            "Marginal structural model", "Hazard ratio" if is_ratio else "Coefficient", table, null=int(is_ratio)
        )


def variants(shown: Record) -> Iterator[Chart]:
    table = by_variant(in_order(shown)).with_columns(NAME)
    for (name, subgroup), rows in list(table.group_by("name", "subgroup", maintain_order=True))[:6]:
        measure, study = rows["measure"][0], shown.study
        label = "Hazard ratio" if measure == "ratio" else axis_label(study, measure)
        null = {"mean": None, "ratio": 1}.get(measure, 0)
        ends = [f", {study.by} {study.at[time].horizon}" if time in study.at else "" for time in rows["time"]]
        names = rows["variant"] + pl.Series(ends) if len(set(ends)) > 1 else rows["variant"]
        yield forest(titled(name, subgroup), label, rows.with_columns(name=names), percent_factor(study, measure), null)


def methods(shown: Record, subgroup: str | None) -> Iterator[Chart]:
    study = shown.study
    table = (
        shown["methods"]
        .filter(col("subgroup").eq_missing(subgroup))
        .with_columns(NAME, series=col("method").replace(METHODS))
    )
    marks = zip(METHODS.values(), (GREY, GREEN, ORANGE, BLUE, PINK), "xs^oD", strict=False)
    by = {
        name: {"color": colour, "marker": marker, "ls": ""} for name, colour, marker in marks if name in table["series"]
    }
    if len(by) < 2:
        return
    for measure, rows in series(table if table["name"].n_unique() <= 8 else headline(table), "measure"):
        title = titled(f"{measure_name(study, measure).capitalize()}, by method", subgroup)
        null = 0 if measure == "difference" else None
        yield forest(title, axis_label(study, measure), rows, percent_factor(study, measure), null, by)


def truncation(shown: Record, subgroup: str | None) -> Iterator[Chart]:
    table = shown["truncation"].filter(col("subgroup").eq_missing(subgroup)).with_columns(NAME)
    for measure, rows in series(table, "measure"):
        yield _truncation(shown, measure, rows, subgroup)


def _truncation(shown: Record, measure: str, table: pl.DataFrame, subgroup: str | None) -> Chart:
    study, names = shown.study, table["name"].unique(maintain_order=True).to_list()
    known = regime_looks(shown) if measure == "mean" else looks(names)
    factor, bounds = percent_factor(study, measure), dict(table.select("bound", "as_run").rows())

    def draw(axes: Axes) -> None:
        for number, (name, rows) in enumerate(series(table, "name")):
            x = [
                place + 0.1 * (number - (len(names) - 1) / 2) * (len(names) <= MOST_BANDS) for place in range(len(rows))
            ]
            axes.plot(x, factor * floats(rows, "estimate"), marker="o", ms=4 if len(names) <= 6 else 2, **known[name])
            if len(names) <= MOST_BANDS:
                axes.vlines(
                    x, factor * floats(rows, "lower"), factor * floats(rows, "upper"), color=known[name]["color"], lw=1
                )
        own = list(bounds.values()).index(True)
        axes.axvspan(own - 0.35, own + 0.35, color=BLUE, alpha=0.08, lw=0)
        axes.set_xticks(
            range(len(bounds)),
            [f"{1 / bound:,.0f}" if bound else "none" if bound == 0 else "own" for bound in bounds],
        )
        axes.set(
            xlabel="Largest weight allowed (shaded: as run)",
            ylabel=axis_label(study, measure).replace("percentage ", ""),
        )

    title = titled(f"{measure_name(study, measure).capitalize()}, by truncation", subgroup)
    return Chart(title, draw, {name: known[name] for name in names})

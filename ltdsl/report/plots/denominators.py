"""Figures of the fitted probabilities, the weights and the balance that they bring."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter
from polars import col

from ltdsl.report.digests import balance_by_covariate, drivers_by_covariate
from ltdsl.report.digests import final as final_rows
from ltdsl.report.plots.estimates import regime_looks
from ltdsl.report.plots.layout import BLUE, GREY, ORANGE, Chart, Look, logarithmic
from ltdsl.report.plots.marks import curves, floats, series, time_axis, titled
from ltdsl.results.record import HISTORY, Record

_SIDES: dict[str, Look] = {"yes": {"color": ORANGE, "ls": "-"}, "no": {"color": BLUE, "ls": "--"}}
_BALANCE: dict[str, Look] = {
    "unweighted": {"color": ORANGE, "marker": "o", "mfc": "white", "ls": ""},
    "weighted": {"color": BLUE, "marker": "o", "ls": ""},
}
_MOST_MODELS = 8
_MOST_COVARIATES = 20


def within(shown: Record, name: str, subgroup: str | None) -> pl.DataFrame:
    return shown[name].filter(col("subgroup").eq_missing(subgroup))


def by_time(table: pl.DataFrame, key: str = "regime") -> pl.DataFrame:
    """The last step of each time, or nothing where there is only one time."""
    timed = table.drop_nulls("time").unique([key, "time"], keep="last", maintain_order=True)
    return timed.with_columns(name=key).clear() if timed["time"].n_unique() < 2 else timed.with_columns(name=key)


def overlap(shown: Record, subgroup: str | None) -> Iterator[Chart]:
    spread = within(shown, "probabilities", subgroup).with_columns(
        side=pl.when("taken").then(pl.lit("yes")).otherwise(pl.lit("no")), lower="p25", upper="p75"
    )
    for model, bins in list(series(within(shown, "overlap", subgroup), "model"))[:_MOST_MODELS]:
        yield _histogram(titled(f"Probability of {model}", subgroup), bins)
        if len(timed := by_time(spread.filter(model=model), "side")):
            labels = time_axis(shown.study, of_grid=True), "Median and quartiles"
            title = titled(f"Probability of {model} at each time", subgroup)
            yield curves(title, labels, timed, _SIDES, "median", bands=True, scale="zero")


def _histogram(title: str, bins: pl.DataFrame) -> Chart:
    def draw(axes: Axes) -> None:
        for taken, rows in series(bins, "taken"):
            people = floats(rows, "people").clip(0)  # a suppressed bar is left out
            shares, edges = 100 * people / max(people.sum(), 1), [*rows["low"], rows["low"][-1] + rows["low"][1]]
            axes.stairs(
                shares if taken else -shares,
                edges,
                fill=True,
                color=_SIDES["yes" if taken else "no"]["color"],
                alpha=0.85,
            )
        axes.axhline(0, color="white", lw=0.6)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{abs(share):g}"))
        axes.set(xlabel="Fitted probability", ylabel="Share of the group (%)")

    legend = {
        f"{side} ({place})": {"color": look["color"], "lw": 5}
        for (side, look), place in zip(_SIDES.items(), ("above", "below"), strict=True)
    }
    return Chart(title, draw, legend)


def calibration_panel(title: str, table: pl.DataFrame, key: str, looks: dict[str, Look]) -> Chart:
    def draw(axes: Axes) -> None:
        for name, rows in series(table, key):
            x, y, reach = floats(rows, "predicted"), floats(rows, "observed"), 1.96 * floats(rows, "se")
            if len(looks) <= 3:
                axes.vlines(x, y - reach, y + reach, color=looks[name]["color"], lw=1)
            axes.plot(x, y, "o", color=looks[name]["color"], ms=3.5 if len(looks) <= 3 else 2)
        ends = [table["predicted"].min(), table["predicted"].max()]
        axes.plot(ends, ends, color=GREY, lw=0.8, zorder=1)  # type: ignore[arg-type]
        axes.set(xlabel="Predicted", ylabel="Observed")

    legend = {name: {"color": look["color"], "marker": "o", "ls": ""} for name, look in looks.items()}
    return Chart(title, draw, legend if len(legend) > 1 else None)


def denominator_calibration(shown: Record, subgroup: str | None) -> Iterator[Chart]:
    for model, rows in list(series(within(shown, "denominator_calibration", subgroup).drop_nulls("observed"), "model"))[
        :_MOST_MODELS
    ]:
        yield calibration_panel(titled(f"Calibration of {model}", subgroup), rows, "model", {model: {"color": BLUE}})


def weights(shown: Record, subgroup: str | None) -> Iterator[Chart]:
    table, looks = within(shown, "weights", subgroup).drop_nulls("median"), regime_looks(shown)
    final = final_rows(table, shown.study.few_followers)

    def draw(axes: Axes) -> None:
        y, colours = np.arange(len(final)), [looks[name]["color"] for name in final["regime"]]
        axes.hlines(y, floats(final, "min" if "min" in final else "p25"), floats(final, "p99"), color=colours, lw=1)
        axes.hlines(y, floats(final, "p25"), floats(final, "p75"), color=colours, lw=6)
        axes.plot(floats(final, "median"), y, "|", color="white", ms=6, mew=1.2)
        if "max" in final:
            axes.scatter(floats(final, "max"), y, 12, colours, marker="x", lw=1)
        logarithmic(axes, "x")
        axes.set_xlabel("Quartiles, 99th percentile" + " and largest" * ("max" in final))

    if len(final):
        yield Chart(
            titled("Final weights", subgroup),
            draw,
            None,
            final["regime"].to_list(),
            0.19 if len(final) > 5 else 0.3,
        )
    if len(timed := by_time(table)):
        clock = time_axis(shown.study)
        yield curves(
            titled("Effective sample size", subgroup), (clock, "People"), timed, looks, "effective", scale="log"
        )
        limits = floats(timed, "mean").min(initial=0.85) - 0.05, floats(timed, "mean").max(initial=1.15) * 1.05
        is_unstabilised = HISTORY in timed["regime"] and shown.study.history_weights == "unstabilised"
        labels = clock, "Unstabilised" if is_unstabilised else "Should stay near 1"
        yield curves(titled("Mean weight", subgroup), labels, timed, looks, "mean", null=1, limits=limits)
        if (floats(timed, "truncated") > 0).any():
            yield curves(
                titled("Weights truncated", subgroup),
                (clock, "Share of followers (%)"),
                timed,
                looks,
                "truncated",
                100,
                scale="zero",
            )


def balance(shown: Record, subgroup: str | None) -> Iterator[Chart]:
    table = within(shown, "balance", subgroup).drop_nulls("after")
    every = balance_by_covariate(table)
    worst = every.head(_MOST_COVARIATES)

    def draw(axes: Axes) -> None:
        y = np.arange(len(worst))
        axes.hlines(y, floats(worst, "before"), floats(worst, "after"), color="#cccccc", lw=0.8, zorder=1)
        for side, look in zip(("before", "after"), _BALANCE.values(), strict=True):
            axes.plot(floats(worst, side), y, clip_on=False, **look)
        axes.axvline(shown.study.imbalance, color=GREY, lw=0.8, ls="--")
        axes.set_xlim(left=0)
        axes.set_xlabel("Standardised difference")

    if len(worst):
        title = "Balance" + f": the worst {len(worst)} of {len(every)}" * (len(every) > len(worst))
        yield Chart(titled(title, subgroup), draw, _BALANCE, worst["covariate"].to_list())
    means = table.group_by("time", maintain_order=True).agg(
        (col(side).abs() * col("followers")).sum().truediv(col("followers").sum()).alias(name)
        for side, name in zip(("before", "after"), _BALANCE, strict=True)
    )
    if len(timed := by_time(means.unpivot(index="time", variable_name="side"), "side")):
        looks = {
            name: {"color": look["color"], "ls": ls}
            for (name, look), ls in zip(_BALANCE.items(), ("--", "-"), strict=True)
        }
        labels = time_axis(shown.study), "Mean standardised difference"
        # On a scale of their own, the most trifling differences would look alarming.
        limits = 0, 1.05 * floats(timed, "value").max(initial=shown.study.imbalance)
        yield curves(titled("Balance at each time", subgroup), labels, timed, looks, "value", limits=limits)


def overlap_drivers(shown: Record, subgroup: str | None) -> Iterator[Chart]:
    table, looks = drivers_by_covariate(within(shown, "overlap_drivers", subgroup)), regime_looks(shown)
    names = table["covariate"].unique(maintain_order=True).head(8).to_list()
    marks = {
        name: {"color": looks[name]["color"], "marker": "osD^vP"[i if len(looks) <= 6 else 0], "ls": ""}
        for i, name in enumerate(looks)
        if name in table["regime"]
    }

    def draw(axes: Axes) -> None:
        for regime, rows in series(table.filter(col("covariate").is_in(names)), "regime"):
            axes.plot(floats(rows, "difference"), [names.index(name) for name in rows["covariate"]], **marks[regime])
        axes.axvline(0, color=GREY, lw=0.8)
        axes.set_xlabel("SDs from the followers' mean")

    if names:
        yield Chart(titled("What sets the largest weights apart", subgroup), draw, marks, names, 0.22)

"""Figures of the outcome regressions and of their targeting."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from polars import col

from ltdsl.report.plots.denominators import by_time, calibration_panel, within
from ltdsl.report.plots.estimates import regime_looks
from ltdsl.report.plots.layout import BLUE, GREY, Chart, Look
from ltdsl.report.plots.marks import curves, floats, series, time_axis, titled
from ltdsl.results.record import Record


def _distinct(shown: Record, table: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, Look]]:
    """Regimes share the regression of the last step, which is drawn once."""
    numbers = [rows.select(pl.selectors.float().round_sig_figs(6)) for _, rows in series(table, "regime")]
    if all(rows.equals(numbers[0]) for rows in numbers):
        return table.head(len(numbers[0])), {table["regime"][0]: {"color": BLUE, "ls": "-"}}
    return table, {name: look for name, look in regime_looks(shown).items() if name in table["regime"]}


def outcome_calibration(shown: Record, subgroup: str | None) -> Iterator[Chart]:
    for steps, rows in series(within(shown, "outcome_calibration", subgroup).drop_nulls("observed"), "steps"):
        title = "Calibration of the outcome model" if steps == "last" else "Calibration of the earlier regressions"
        table, looks = _distinct(shown, rows)
        yield calibration_panel(titled(title, subgroup), table, "regime", looks)


def residuals(shown: Record, subgroup: str | None) -> Iterator[Chart]:
    fitted = within(shown, "outcome_calibration", subgroup).filter(steps="last")
    fitted = fitted.select("regime", "se", value="predicted", residual=col("observed") - col("predicted"))
    # On a scale of their own, the most trifling residuals would look alarming.
    predicted = floats(within(shown, "outcome_calibration", subgroup).drop_nulls("predicted"), "predicted")
    least = shown.study.misfit / 2 * float(np.ptp(predicted)) if len(predicted) else 0
    features = list(series(within(shown, "residuals", subgroup), "feature"))[:5]
    for name, rows in [("the fitted value", fitted), *features]:
        if len(rows := rows.drop_nulls("residual")):
            yield _residuals(titled(f"Residuals against {name}", subgroup), *_distinct(shown, rows), least)


def _residuals(title: str, table: pl.DataFrame, looks: dict[str, Look], least: float) -> Chart:
    def draw(axes: Axes) -> None:
        for name, rows in series(table, "regime"):
            x, y, reach = floats(rows, "value"), floats(rows, "residual"), 1.96 * floats(rows, "se")
            axes.plot(
                x, y, marker="o", ms=3 if len(looks) <= 3 else 0, lw=0.9, c=looks[name]["color"], ls=looks[name]["ls"]
            )
            if len(looks) <= 3:
                axes.vlines(x, y - reach, y + reach, color=looks[name]["color"], lw=1)
        axes.axhline(0, color=GREY, lw=0.8)
        widest = max(least, *map(abs, axes.get_ylim()))
        axes.set_ylim(-widest, widest)
        axes.locator_params(axis="y", nbins=4)
        axes.yaxis.set_major_formatter(lambda value, _: f"{round(value, 12):g}".replace("-", "−"))
        axes.set(xlabel="Mean of each group", ylabel="Residual")

    return Chart(title, draw, looks if len(looks) > 1 else None, plot_height=1.15)


def targeting(shown: Record, subgroup: str | None) -> Iterator[Chart]:
    if len(timed := by_time(within(shown, "final_targeting", subgroup))):
        clock, looks = time_axis(shown.study), regime_looks(shown)
        yield curves(titled("Each step's ε", subgroup), (clock, "ε"), timed, looks, "epsilon", null=0)
        yield curves(
            titled("Influence curve's mean before targeting", subgroup),
            (clock, "Each step's term"),
            timed,
            looks,
            "before",
            null=0,
        )

"""The kinds of panel that several figures share."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from ltdsl.diagnostics import literal
from ltdsl.report.plots.layout import BLUE, GREY, Chart, Look, logarithmic, whole_numbers
from ltdsl.report.wording import capital, spaced
from ltdsl.results.record import Description, time_word
from ltdsl.util.arrays import Floats

_FEW_POINTS = 4


def floats(rows: pl.DataFrame, name: str) -> Floats:
    """NaN where there is no number."""
    return rows[name].cast(pl.Float64).to_numpy()


def series(table: pl.DataFrame, key: str) -> Iterator[tuple[Any, pl.DataFrame]]:
    return ((name, rows) for (name,), rows in table.group_by(key, maintain_order=True))


def titled(title: str, subgroup: str | None) -> str:
    return f"{title}, {subgroup}" if subgroup else title


def forest(
    title: str,
    label: str,
    table: pl.DataFrame,
    factor: float = 1,
    null: float | None = None,
    by: dict[str, Look] | None = None,
) -> Chart:
    """`table` has a `name`, an estimate and its limits; with `by`, a `series` too, drawn side by side."""
    names = table["name"].unique(maintain_order=True).to_list()

    def draw(axes: Axes) -> None:
        for number, (key, look) in enumerate((by or {"": {"color": BLUE, "marker": "o", "ls": ""}}).items()):
            rows = table.filter(series=key) if by else table
            y = np.array([names.index(name) for name in rows["name"]]) + (
                0.7 * (number + 0.5) / len(by) - 0.35 if by else 0
            )
            axes.hlines(y, factor * floats(rows, "lower"), factor * floats(rows, "upper"), color=look["color"], lw=1.1)
            axes.plot(factor * floats(rows, "estimate"), y, **look)
        if null is not None:
            axes.axvline(null, color=GREY, lw=0.8)
        if null == 1:
            logarithmic(axes, "x")
        axes.set_xlabel(label)

    return Chart(
        title, draw, by, names, (0.085 if len(names) > 5 else 0.13) * len(by) if by else 0.19 if len(names) > 5 else 0.3
    )


class TimeAxis(NamedTuple):
    label: str
    places: dict[float | None, float | None]  # of the grid's times, and under None of time zero


def time_axis(study: Description, of_estimates: bool = False, of_grid: bool = False) -> TimeAxis:
    """With a clock, an estimate stands where its period closes, and a decision where it opens."""
    times: dict[float | None, float | None] = {at.time: at.time for at in study.times}
    if study.has_trials and not of_grid:
        places = {float(count): at.closes or count for count, at in enumerate(study.times, 1)}
        return TimeAxis(f"{capital(study.unit or 'period')}s since the trial opened", {**places, None: 0})  # type: ignore[dict-item]
    if not study.unit:
        first, second = [*(at.time for at in study.times), study.times[0].time + 1][:2]
        return TimeAxis(capital(time_word(study.clock, study.labels)), times | {None: 2 * first - second})
    label = f"{study.unit.capitalize()}s from time zero" + " to the period's start" * (not of_estimates)
    return TimeAxis(
        label, {time: study.at[time].closes if of_estimates else study.at[time].opens for time in times} | {None: 0}
    )


def curves(
    title: str,
    labels: tuple[TimeAxis, str],
    table: pl.DataFrame,
    looks: dict[str, Look],
    y: str,
    factor: float = 1,
    null: float | None = None,
    bands: bool = False,
    scale: str = "linear",  # or "log", or "zero" to start there
    limits: tuple[float, float] | None = None,
    reported: pl.DataFrame | None = None,  # estimates, to be marked: a few by points, and many by their band
) -> Chart:
    """One line over `time` for each `name`."""
    shown = {name: look for name, look in looks.items() if name in table["name"]}
    from_zero = table["time"].has_nulls()
    table = table.with_columns(time=pl.Series([labels[0].places.get(time) for time in table["time"]], dtype=pl.Float64))
    times = table["time"].unique().sort().to_list()
    ticks = [*times[:1], *spaced(times[1:])]

    def draw(axes: Axes) -> None:
        for name, rows in series(table.sort("time", maintain_order=True), "name"):
            time, look = floats(rows, "time"), looks[name]
            if bands:
                low, high = (factor * floats(rows, side) for side in ("lower", "upper"))
                axes.fill_between(time, low, high, color=look["color"], alpha=0.18, lw=0)
            axes.plot(time, factor * floats(rows, y), marker="o" * (len(time) <= 6 and reported is None), **look)
        for name, rows in series(reported, "name") if reported is not None else ():
            time, colour = np.array([labels[0].places[time] for time in rows["time"]], float), looks[name]["color"]
            if rows.height > _FEW_POINTS:
                for side in ("band_lower", "band_upper") * bands:
                    axes.plot(time, factor * floats(rows, side), color=colour, lw=0.5, ls=":")
            else:
                axes.plot(time, factor * floats(rows, y), "o", color=colour, ms=4 if bands else 2)
                axes.vlines(time, factor * floats(rows, "lower"), factor * floats(rows, "upper"), colour, lw=bands)
        if null is not None:
            axes.axhline(null, color=GREY, lw=0.8)
        whole_numbers(axes, table["time"].to_list())
        if from_zero:
            axes.set_xticks(ticks, [literal(x) if x != ticks[0] or not x else "start" for x in ticks])
        axes.set(xlabel=labels[0].label, ylabel=labels[1])
        if limits:
            axes.set_ylim(limits)
        elif scale == "zero":
            axes.set_ylim(bottom=0)
        elif scale == "log" and (floats(table, y) > 0).any():
            logarithmic(axes, "y")

    counted = (
        table.filter(pl.col("time").is_in(ticks)).drop_nulls("counts") if "counts" in table.columns else table.clear()
    )
    under = [(name, dict(rows.select("time", "counts").rows())) for name, rows in series(counted, "name")]
    return Chart(title, draw, shown if len(looks) > 1 else None, under=under)

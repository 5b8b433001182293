"""A picture of the order of events."""

from collections.abc import Iterator
from itertools import groupby

from matplotlib.axes import Axes

from ltdsl.diagnostics import literal
from ltdsl.report.plots.layout import AMBER, BLUE, GREEN, GREY, INK, ORANGE, Chart, Look
from ltdsl.results.record import Record, time_word

_MARKS = {
    "covariate": (BLUE, "o"),
    "decision": (ORANGE, "D"),
    "censoring": (GREY, "X"),
    "competing": (AMBER, "v"),
    "outcome": (GREEN, "s"),
}
_KINDS = {
    "baseline": "covariate",
    "measure": "covariate",
    "decide": "decision",
    "censor": "censoring",
    "event": "outcome",
}


def timeline(shown: Record) -> Iterator[Chart]:
    study, table = shown.study, shown["timeline"].unique(["variable", "time"], keep="first", maintain_order=True)
    times = [at.time for at in study.times]

    def alike(variable: tuple[str, str, bool, list[float]]) -> object:
        return variable[1:] if variable[1] in ("baseline", "measure") else variable

    variables = table.group_by("variable", "role", "repeated", maintain_order=True).agg("time").rows()
    rows = [[name for name, *_ in run] for _, run in groupby(variables, alike)]
    row_of = {names[0]: number for number, names in enumerate(rows)}
    drawn = times if len(times) < 5 else [*times[:2], times[-1]]
    nodes = [n for n in table.to_dicts() if n["variable"] in row_of and (n["time"] in drawn or not n["repeated"])]
    # A gap stands for the times that are left out.
    x = [place + 1.5 * (drawn != times and node["time"] == times[-1]) for place, node in enumerate(nodes)]
    kinds = [_KINDS.get(node["role"], node["role"]) for node in nodes]
    looks: dict[str, Look] = {
        kind: {"color": colour, "marker": marker, "ls": "", "ms": 5.5}
        for kind, (colour, marker) in _MARKS.items()
        if kind in kinds
    }

    def draw(axes: Axes) -> None:
        y = [row_of[node["variable"]] for node in nodes]
        for start in range(len(nodes) - 1):
            skips = x[start + 1] - x[start] > 1
            axes.plot(x[start : start + 2], y[start : start + 2], color="#b5b5b5", lw=0.8, ls=":" if skips else "-")
        for place, row, kind in zip(x, y, kinds, strict=True):
            axes.plot(place, row, **looks[kind])
        ticks = {}
        for time in drawn if study.has_block else ():
            if inside := [
                place for place, node in zip(x, nodes, strict=True) if node["repeated"] and node["time"] == time
            ]:
                axes.axvspan(inside[0] - 0.4, inside[-1] + 0.4, color=INK, alpha=0.055, lw=0)
                label = study.period_of(time) or f"{time_word(study.clock, study.labels)} {literal(time)}"
                ticks[(inside[0] + inside[-1]) / 2] = label.rsplit(" ", 1)[0] if study.unit else label
        axes.set_xticks(list(ticks), list(ticks.values()), parse_math=False)
        axes.tick_params(axis="x", length=0)
        axes.grid(False)
        label = (
            f"{study.unit.capitalize()}s from time zero" if study.unit else "In the order in which they become known"
        )
        axes.set(xlim=(-0.7, x[-1] + 0.7), xlabel=label)

    yield Chart("Timeline", draw, looks, list(map(_named, rows)), 0.27)


def _named(names: list[str]) -> str:
    return (
        ", ".join(names) if len(", ".join(names)) <= 20 or len(names) == 1 else f"{names[0]} and {len(names) - 1} more"
    )

"""A picture of the order of events."""

from collections.abc import Iterator
from itertools import groupby

from matplotlib.axes import Axes

from ltdsl.compiler.timeline import Variable
from ltdsl.diagnostics import literal
from ltdsl.report.disclosure import Disclosure
from ltdsl.report.plots.layout import AMBER, BLUE, GREEN, GREY, INK, ORANGE, Look, Panel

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


def timeline(shown: Disclosure) -> Iterator[Panel]:
    line = shown.result._program.timeline

    def alike(variable: Variable) -> object:
        is_covariate = variable.role in ("baseline", "measure")
        return (variable.role, variable.repeated, [node.index for node in variable.nodes]) if is_covariate else variable

    rows = [list(run) for _, run in groupby((v for v in line.variables.values() if not v.implied), alike)]
    row_of = {variables[0]: number for number, variables in enumerate(rows)}
    last = len(line.times) - 1
    indices = list(range(last + 1)) if last < 4 else [0, 1, last]
    nodes = [n for n in line.nodes if n.variable in row_of and (n.index in indices or not n.variable.repeated)]
    # A gap stands for the times that are left out.
    x = [place + 1.5 * (last >= 4 and node.index == last) for place, node in enumerate(nodes)]
    kinds = [_KINDS.get(node.role, node.role) for node in nodes]
    looks: dict[str, Look] = {
        kind: {"color": colour, "marker": marker, "ls": "", "ms": 5.5}
        for kind, (colour, marker) in _MARKS.items()
        if kind in kinds
    }

    def draw(axes: Axes) -> None:
        y = [row_of[node.variable] for node in nodes]
        for start in range(len(nodes) - 1):
            skips = x[start + 1] - x[start] > 1
            axes.plot(x[start : start + 2], y[start : start + 2], color="#b5b5b5", lw=0.8, ls=":" if skips else "-")
        for place, row, kind in zip(x, y, kinds, strict=True):
            axes.plot(place, row, **looks[kind])
        ticks = {}
        for index in indices if line.has_block else ():
            if inside := [
                place for place, node in zip(x, nodes, strict=True) if node.variable.repeated and node.index == index
            ]:
                axes.axvspan(inside[0] - 0.4, inside[-1] + 0.4, color=INK, alpha=0.055, lw=0)
                label = line.period_of(line.times[index]) or f"{line.clock} = {literal(line.times[index])}"
                ticks[(inside[0] + inside[-1]) / 2] = "\n".join(label.rsplit(" ", 1)) if line.period else label
        axes.set_xticks(list(ticks), list(ticks.values()), parse_math=False)
        axes.tick_params(axis="x", length=0)
        axes.grid(False)
        axes.set(xlim=(-0.7, x[-1] + 0.7), xlabel="In the order in which they become known")

    yield Panel("Timeline", draw, looks, list(map(_named, rows)), 0.27)


def _named(variables: list[Variable]) -> str:
    names = [variable.name for variable in variables]
    return (
        ", ".join(names) if len(", ".join(names)) <= 20 or len(names) == 1 else f"{names[0]} and {len(names) - 1} more"
    )

"""A figure is a list of small panels. The report shows each alone, so that a phone can stack them."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from io import StringIO
from textwrap import fill
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

# Okabe and Ito's colours, which every common kind of colour blindness tells apart.
COLOURS = BLUE, ORANGE, GREEN, PINK, AMBER, _ = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"
GREY, INK = "#767676", "#222222"
_DASHES: tuple[Any, ...] = ("-", (0, (5, 1.5)), (0, (1.5, 1.2)), "-.", (0, (7, 1.5, 1, 1.5, 1, 1.5)), (0, (3, 3)))
WIDTH = 4.0  # inches, like every other length here
_CHARACTER = 0.064
_UNDER = 0.32
_ROW_NAME = 30  # characters on a line
_STYLE: dict[Any, Any] = {
    "font.size": 8.5,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],  # Matplotlib's own
    "text.parse_math": False,  # a name may hold a dollar sign
    "text.usetex": False,
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8e8e8",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    **{
        f"{axis}tick.{key}": value
        for axis in "xy"
        for key, value in (("color", GREY), ("labelcolor", INK), ("labelsize", 8))
    },
}

Look = dict[str, Any]  # keywords of a line


class Chart(NamedTuple):
    title: str
    draw: Callable[[Axes], None]
    legend: dict[str, Look] | None = None
    rows: Sequence[str] = ()  # names down the left side, from the top
    row_height: float = 0.19
    plot_height: float = 1.85
    under: Sequence[tuple[str, dict[float, str]]] = ()  # numbers at risk: a line's name, and its counts by their place


def looks(names: Sequence[str]) -> dict[str, Look]:
    """A few lines differ in colour and dashes, for print. A large family runs through one scale, in its order."""
    apart = list(names)
    if len(names) > len(COLOURS):
        families = [re.sub(r"\(.*|[\d.]+", "", name) for name in names]
        apart = [name for name, family in zip(names, families, strict=True) if families.count(family) == 1]
        apart = apart if len(apart) <= 2 else []
    graded = [name for name in names if name not in apart]
    styles = list(zip(COLOURS, _DASHES, strict=True)) if not graded else [(ORANGE, _DASHES[1]), (INK, _DASHES[2])]
    found: dict[str, Look] = {
        name: {"color": colour, "ls": ls} for name, (colour, ls) in zip(apart, styles, strict=False)
    }
    for name, colour in zip(graded, mpl.colormaps["viridis"](np.linspace(0, 0.88, len(graded))), strict=True):
        found[name] = {"color": tuple(colour), "ls": "-", "lw": 1}
    return {name: found[name] for name in names}


def shortened(text: str, most: int) -> str:
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most - most // 2 - 1) :]}"


def whole_numbers(axes: Axes, times: Sequence[float]) -> None:
    if len(distinct := sorted(set(times))) <= 8:
        axes.set_xticks(distinct)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 3, 4, 5, 6, 10]))


def logarithmic(axes: Axes, side: str) -> None:
    """With plain numbers. Call it after drawing."""
    axis = axes.xaxis if side == "x" else axes.yaxis
    axes.set(**{f"{side}scale": "log"})
    low, high = axis.get_view_interval()
    wide = LogLocator(subs=(1, 2, 5) if high / low < 300 else (1,), numticks=8)
    axis.set_major_locator(wide if high / low > 6 else MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))


@contextmanager
def _styled(**more: Any) -> Iterator[None]:
    style: dict[Any, Any] = _STYLE | more
    with mpl.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the reader's own fonts draw an SVG's text
        yield


def _legend(panel: Chart) -> tuple[dict[str, Look], int, int]:
    """Its entries, columns and rows. Of a scale it names the two ends."""
    entries = list((panel.legend or {}).items())
    graded = [name for name, look in entries if isinstance(look["color"], tuple)]
    entries = [(name, look) for name, look in entries if name not in graded[1:-1]]
    named = {shortened(name, 48): look for name, look in entries}
    # A legend is filled down its columns, each as wide as its longest name.
    widths = [0.42 + 0.95 * _CHARACTER * len(name) for name in named]
    fitting = (n for n in range(len(named), 1, -1) if sum(map(max, np.array_split(widths, n))) <= WIDTH)
    columns = next(fitting, 1)
    return named, columns, -(-len(named) // columns)


def _sizes(panel: Chart) -> tuple[float, float]:
    """The height of the plot, and of the whole."""
    is_wrapped = any(len(name) > _ROW_NAME for name in panel.rows)
    plot = max(panel.row_height, 0.29 * is_wrapped) * (len(panel.rows) + 0.6) if panel.rows else panel.plot_height
    return plot, plot + 0.78 + _UNDER * len(panel.under) + 0.17 * max(_legend(panel)[2], not panel.rows)


def _place(figure: Figure, panel: Chart, left: float, top: float) -> None:
    """Fixed margins, since a layout engine takes longer than the drawing."""
    width, height = figure.get_size_inches()
    names = [fill(shortened(name, 2 * _ROW_NAME - 8), _ROW_NAME) for name in panel.rows]
    margin = (
        0.2 + _CHARACTER * max(len(line) for name in names for line in name.splitlines() or [name]) if names else 0.7
    )
    plot, whole = _sizes(panel)
    axes = figure.add_axes(
        (
            (left + margin) / width,
            (top - whole + 0.46 + _UNDER * len(panel.under)) / height,
            (WIDTH - margin - 0.18) / width,
            plot / height,
        )
    )
    axes.grid(axis="x" if names else "y")
    axes.xaxis.set_label_coords(0.5, -0.27 / plot)
    axes.locator_params(nbins=5, steps=[1, 2, 2.5, 5, 10])
    if names:
        axes.set_yticks(range(len(names)), names, parse_math=False, linespacing=0.95)
        axes.set_ylim(len(names) - 0.2, -0.8)
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
    axes.yaxis.set_label_coords((0.17 - margin) / (WIDTH - margin - 0.18), 0.5)
    panel.draw(axes)
    for number, (name, counts) in enumerate(panel.under):
        y, colour = -(0.58 + _UNDER * number) / plot, (panel.legend or {}).get(name, {}).get("color", INK)
        axes.text(-0.06, y, shortened(f"At risk: {name}", 54), size=7.5, color=colour, transform=axes.transAxes)
        for x, text in counts.items():
            axes.text(x, y - 0.14 / plot, text, size=7.5, ha="center", color=INK, transform=axes.get_xaxis_transform())
    figure.text(
        (left + 0.04) / width, (top - 0.17) / height, shortened(panel.title, 54), weight="bold", size=9, color=INK
    )
    entries, columns, _ = _legend(panel)
    if entries:
        figure.legend(
            [Line2D([], [], **look) for look in entries.values()],
            list(entries),
            loc="upper left",
            bbox_to_anchor=((left + 0.04) / width, (top - 0.25) / height),
            ncols=columns,
            fontsize=8,
            frameon=False,
            borderpad=0,
            borderaxespad=0,
            columnspacing=1.0,
            handlelength=1.8,
            handletextpad=0.5,
            labelspacing=0.35,
        )


class _Figure(Figure):
    """Shows itself in a notebook that has not loaded pyplot."""

    def _repr_svg_(self) -> str:
        return as_svg(self)


def compose(panels: Sequence[Chart]) -> Figure:
    """Two abreast."""
    rows = [panels[start : start + 2] for start in range(0, len(panels), 2)]
    heights = [max(_sizes(panel)[1] for panel in row) for row in rows]
    with _styled():
        figure = _Figure((WIDTH * (len(rows[0]) if rows else 1), sum(heights) or 0.4))
        for number, row in enumerate(rows):
            for column, panel in enumerate(row):
                _place(figure, panel, WIDTH * column, sum(heights[number:]))
        if not panels:
            figure.text(0.02, 0.4, "This study has nothing to show here.")
    return figure


def as_svg(figure: Figure, salt: str = "") -> str:
    text = StringIO()
    with _styled(**{"svg.hashsalt": salt}):
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text.getvalue()


def inline_svg(panel: Chart, number: int) -> str:
    """Without the prologue, the style sheet and the ids that several in one page would share."""
    svg = as_svg(compose([panel]), str(number))
    return re.sub(r'(?s)<style.*?</style>|(?<=<g) id="[^"]*"|(?<=>)\s+(?=<)', "", svg[svg.index("<svg") :])

"""The forest plot of several outcomes."""

from collections import defaultdict
from collections.abc import Iterator

import polars as pl
from matplotlib.axes import Axes

from ltdsl.report.outcomes import CONTROLS, headlines, name_of
from ltdsl.report.plots.estimates import axis_label
from ltdsl.report.plots.layout import BLUE, GREY, Chart, Look, logarithmic
from ltdsl.report.plots.marks import floats, titled
from ltdsl.report.table import NamedRow
from ltdsl.report.wording import estimand_name, is_term, percent_factor
from ltdsl.results.record import Record

_MOST_PANELS = 6
_LOOKS: dict[bool, Look] = {
    False: {"color": BLUE, "marker": "o", "ls": ""},
    True: {"color": GREY, "marker": "o", "ls": "", "mfc": "white"},
}


def outcomes(shown: Record) -> Iterator[Chart]:
    """Outcomes share a panel only where they share a scale and a horizon."""
    panels: dict[tuple[str, str, str], list[NamedRow]] = defaultdict(list)
    for record in shown.by_outcome.values() if shown.other_outcomes else ():
        study, found = record.study, list(headlines(record))
        last = max((row["time"] for row, _ in found if row["time"] is not None), default=None)
        for row, beside in (pair for pair in found if pair[0]["time"] in (last, None)):
            when = "" if row["time"] is None else f", {study.by} {study.end_of(last) or study.at[last].horizon}"
            title = titled(estimand_name(row) + when, row["subgroup"])
            ratio = beside.get(("ratio", row["regime"], row["reference"])) if row["reference"] else None
            for own in filter(None, (ratio, row)):
                measure = own["measure"]
                label = {"ratio": "Hazard ratio"}.get(measure, "Coefficient") if is_term(own) else None
                label = label or axis_label(study, measure)
                label += f": {name_of(record)}" * (not study.is_risk and name_of(record) not in label)
                factor = percent_factor(study, measure)
                numbers = {key: own[key] and factor * own[key] for key in ("estimate", "lower", "upper")}
                panels[title, label, measure].append({"name": name_of(record), "control": study.is_control, **numbers})
    for (title, label, measure), rows in list(panels.items())[: max(_MOST_PANELS, len(shown.by_outcome))]:
        yield _forest(title, label, {"mean": None, "ratio": 1}.get(measure, 0), pl.DataFrame(rows).with_row_index())


def _forest(title: str, label: str, null: float | None, table: pl.DataFrame) -> Chart:
    def draw(axes: Axes) -> None:
        for is_control, look in _LOOKS.items():
            rows = table.filter(control=is_control)
            y = floats(rows, "index")
            axes.hlines(y, floats(rows, "lower"), floats(rows, "upper"), color=look["color"], lw=1.1)
            axes.plot(floats(rows, "estimate"), y, **look)
            if is_control and 0 < len(rows) < len(table):
                axes.axhline(y[0] - 0.5, color=GREY, lw=0.6, ls=":")
        if null is not None:
            axes.axvline(null, color=GREY, lw=0.8)
        if null == 1:
            logarithmic(axes, "x")
        axes.set_xlabel(label)

    legend = {"Outcomes": _LOOKS[False], CONTROLS: _LOOKS[True]} if table["control"].any() else None
    return Chart(title, draw, legend, table["name"].to_list(), 0.21 if len(table) > 5 else 0.3)

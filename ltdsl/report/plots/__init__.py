"""`result.plot`: each of the report's figures, as a Matplotlib figure."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from inspect import signature

from matplotlib.figure import Figure

from ltdsl.report.labelling import in_words, labelled
from ltdsl.report.plots import denominators, estimates, outcomes, regressions, timeline
from ltdsl.report.plots.layout import Chart, compose
from ltdsl.results.disclosure import disclosed
from ltdsl.results.record import Description, Record

FIGURES: dict[str, Callable[..., Iterator[Chart]]] = {
    figure.__name__: figure
    for figure in (
        timeline.timeline,
        *(estimates.risks, estimates.each_regime, estimates.contrasts, estimates.terms),
        *(denominators.overlap, denominators.denominator_calibration, denominators.weights),
        *(denominators.balance, denominators.overlap_drivers),
        *(regressions.outcome_calibration, regressions.residuals, regressions.targeting),
        *(estimates.methods, estimates.truncation, estimates.variants, outcomes.outcomes),
    )
}
_MOST_SUBGROUPS = 3


def pictured_subgroups(study: Description) -> list[str | None]:
    """Whose fits are drawn unless another's are asked for: everyone's, or else the first few subgroups'."""
    return [None] if None in study.subgroups else study.subgroups[:_MOST_SUBGROUPS]


def panels(shown: Record, name: str, subgroup: str | None = None) -> list[Chart]:
    figure = FIGURES[name]
    if "subgroup" not in signature(figure).parameters:
        return list(figure(shown))
    subgroups = [subgroup] if subgroup else pictured_subgroups(shown.study)
    return [panel for subgroup in subgroups for panel in figure(shown, subgroup)]


class Plots:
    """Each attribute draws one figure. `suppress` is as in the report; `subgroup` picks whose fits are shown."""

    def __init__(self, result: Record) -> None:
        self._result = result

    def __getattr__(self, name: str) -> Callable[..., Figure]:
        if name not in FIGURES:
            raise AttributeError(f"there is no figure {name!r}; there are {', '.join(FIGURES)}")

        def draw(subgroup: str | None = None, *, suppress: int = 0) -> Figure:
            known = list(filter(None, self._result.study.subgroups))
            if subgroup is not None and subgroup not in known:
                raise ValueError(f"there is no subgroup {subgroup!r}; there are {', '.join(known) or 'none'}")
            shown = labelled(disclosed(self._result, suppress))
            return compose(panels(shown, name, subgroup and in_words(shown.study, subgroup)))

        return draw

    def __dir__(self) -> list[str]:
        return list(FIGURES)

    def __repr__(self) -> str:
        return "Figures: " + ", ".join(f"{name}()" for name in FIGURES)

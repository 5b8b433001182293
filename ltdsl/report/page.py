"""The report: one HTML file that needs nothing else."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import count

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from ltdsl.diagnostics import Diagnostic
from ltdsl.report import digests, imputation, learning, outcomes, trials, wording
from ltdsl.report.cells import PageTables
from ltdsl.report.labelling import labelled
from ltdsl.report.notebook import highlighted
from ltdsl.report.plots import panels, pictured_subgroups
from ltdsl.report.plots.layout import inline_svg
from ltdsl.report.summary import footnotes, suppression
from ltdsl.report.table import compact
from ltdsl.results.record import METHODS, Record

# These mean that a number is absent or cannot be trusted at all, so they come before the assessments' concerns.
_GRAVEST = ("control-effect", "no-followers", "no-interval", "aliased-decision")


def prose(text: str) -> Markup:
    """Text stays text, and what stands between backticks is set as code."""
    coded = re.sub(r"`([^`]*)`", r"<code>\1</code>", str(escape(text)))
    return Markup(re.sub(r"\[\w+-\d+\]", r'<span class="lag">\g<0></span>', coded))  # no line breaks at its hyphen


def sentence(text: str) -> Markup:
    return prose(wording.capital(text) + "." * (not text.endswith((".", "?"))))


def cell(text: str) -> str:
    """Pasted into a spreadsheet, a number is a number, and nothing else is run as a formula."""
    if re.fullmatch(r"[−-][\d.,]+", text):
        return text.replace("−", "-")
    return "\N{WORD JOINER}" * text.lstrip().startswith(("=", "+", "-", "@")) + text


def _by_code(every: list[Diagnostic]) -> list[list[Diagnostic]]:
    """Subgroups and variants may each raise the same concern. Of many alike, the page folds all but the first."""
    groups = [[found for found in every if found.code == code] for code in dict.fromkeys(f.code for f in every)]
    return [part for group in groups for part in ([group] if len(group) > 3 else [[found] for found in group])]


def findings(shown: Record, severity: str) -> list[Diagnostic]:
    every = [found for about in ("assessments", "spec", "data", "fits") for found in shown.found(about)]
    return sorted(
        (found for found in every if found.severity == severity), key=lambda found: found.code not in _GRAVEST
    )


def _several(shown: Record) -> dict[str, object]:
    if not shown.other_outcomes:
        return {}
    events = {name: PageTables(own).outcomes() for name, own in shown.by_outcome.items()}
    return {"estimates": outcomes.estimates(shown), "flows": outcomes.flows(shown), "events": events}


def _others(shown: Record) -> list[str]:
    count = len(shown.other_outcomes)
    return [f"The other {f'{count} outcomes are' if count > 1 else 'outcome is'} under Outcomes."] * bool(count)


def render(shown: Record) -> str:
    shown, numbers = labelled(shown), defaultdict[str, Iterator[int]](lambda: count(1))
    study, tables = shown.study, PageTables(shown)
    pages = Environment(
        loader=PackageLoader("ltdsl.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"prose": prose, "sentence": sentence, "cell": cell, "compact": compact, "when": study.when}
    pages.globals["numbered"] = lambda kind: f"{kind} {next(numbers[kind])}."  # in the text, so that it is copied too
    protocol = dict(shown.texts["protocol"])
    if inference := [*protocol.get("Inference", []), *learning.sentences(study)]:
        protocol["Inference"] = inference
    return pages.get_template("report.html").render(
        study=study,
        shown=shown,
        tables=tables,
        digests=digests,
        imputation=imputation,
        trials=trials,
        methods=METHODS,
        has_regimes=bool(len(shown["followers"])),
        coefficient_scale=wording.coefficient_scale(study),
        main=wording.main_method(tables.estimates),
        answer=wording.answer(study, tables.estimates) + _others(shown),
        concerns=_by_code(findings(shown, "warning")),
        notes=_by_code(findings(shown, "note")),
        several=_several(shown),
        protocol=protocol,
        footnotes=footnotes(shown),
        suppression=suppression(shown.threshold),
        pictured=pictured_subgroups(study),
        pictures=lambda name: [
            (panel.title, Markup(inline_svg(panel, next(numbers["svg"])))) for panel in panels(shown, name)
        ],
        spec=[Markup(highlighted(line)) for line in study.spec.text.rstrip().split("\n")],
    )

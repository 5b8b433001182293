"""Specs and results as HTML, for notebooks. Users' text stays text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

from ltdsl.diagnostics import Diagnostic, Source

if TYPE_CHECKING:
    from ltdsl.report.table import TextTable
    from ltdsl.results.record import Record

_STATEMENTS = (
    "study|data|table|clock|cluster|weight|frequency|each|baseline|measure|decide|censor|event|competing|outcome|include"
    "|trials|group|feature|model|learner|known|assume|regime|estimate|msm|numerator|variant|control|label|set"
)
_PIECES = re.compile(
    rf"""(?P<comment>\#.*)|(?P<text>"[^"\n]*"|`[^`\n]*`)|(?P<keyword>^[ \t]*(?:{_STATEMENTS})(?![\w.]))"""
    r"|(?P<rest>\w+|.)",
    re.MULTILINE,
)
# These colours can be read on light and dark themes.
_STYLES = {
    "comment": "opacity:.65;font-style:italic",
    "text": "color:#1a8a6a",
    "keyword": "color:#2b7bd6;font-weight:600",
}


def highlighted(text: str) -> str:
    def styled(piece: re.Match[str]) -> str:
        style = _STYLES.get(piece.lastgroup or "")
        return f'<span style="{style}">{escape(piece[0])}</span>' if style else escape(piece[0])

    return _PIECES.sub(styled, text)


def spec_html(source: Source, diagnostics: Sequence[Diagnostic]) -> str:
    code = highlighted(source.text.strip("\n"))
    style = "line-height:1.4;padding:.6em 1em;border-left:3px solid #2b7bd6"
    return f'<pre style="{style}">{code}</pre>{_findings(diagnostics)}'


def result_html(result: Record) -> str:
    from ltdsl.report.summary import footnotes, overview, tables
    from ltdsl.report.wording import answer

    title = f"<h4>{escape(result.study.title)}</h4>" if result.study.title else ""
    answered = "".join(
        f"<p><b>{escape(said.replace('`', ''))}</b></p>" for said in answer(result.study, result["estimates"])
    )
    shown = "".join([*map(table_html, tables(result)), *(f"<p>{escape(note)}</p>" for note in footnotes(result))])
    said = "<br>".join(map(escape, overview(result)))
    found = sorted(result.diagnostics, key=lambda finding: finding.severity != "warning")
    more = "<p>More: <code>.assess.concerns</code>, <code>.plot.risks()</code>, <code>.report(path)</code></p>"
    return f"<div>{title}{answered}<p>{said}</p>{shown}{_findings(found)}{more}</div>"


def table_html(cells: TextTable) -> str:
    def row(tag: str, texts: Sequence[str]) -> str:
        sides = ("left" if number < cells.labels else "right" for number in range(len(texts)))
        return (
            "<tr>"
            + "".join(
                f'<{tag} style="text-align:{side};padding:.2em .6em">{escape(text)}</{tag}>'
                for side, text in zip(sides, texts, strict=True)
            )
            + "</tr>"
        )

    body = "".join(row("td", texts) for texts in cells.rows)
    caption = f'<caption style="text-align:left;font-weight:600;padding-top:.6em">{escape(cells.title)}</caption>'
    table = f"<table>{caption}<thead>{row('th', cells.header)}</thead><tbody>{body}</tbody></table>"
    return f'<div style="max-height:26em;overflow:auto">{table}</div>'


def _findings(diagnostics: Sequence[Diagnostic]) -> str:
    return "".join(
        f"<details><summary><b>{found.severity}</b>: {escape(found.message)}</summary>"
        f"<pre>{escape(str(found))}</pre></details>"
        for found in diagnostics
    )

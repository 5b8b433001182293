"""A diagnostic's remedies, as edits."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ltdsl.diagnostics import Diagnostic, Span
from ltdsl.syntax import nodes as n
from ltdsl.syntax.parser import parse


class Fix(NamedTuple):
    title: str
    span: Span
    text: str


def fixes(diagnostic: Diagnostic) -> Iterator[Fix]:
    """The best comes first."""
    span = diagnostic.span
    if span is None:
        return
    if diagnostic.fix is not None:
        yield Fix(f"Write {diagnostic.fix.strip()}", span, diagnostic.fix)
        return
    model = _model_at(span)
    if model is None:
        return
    if term := diagnostic.term:
        yield Fix(f"Add {term} to the model", _end_of(model.formula.span, model), f" + {term}")
    if assumption := diagnostic.assumption:
        text, start = span.source.text, model.span.start
        indent = re.sub(r"\S", " ", text[text.rfind("\n", 0, start) + 1 : start])
        # Above the model's line, so that a comment at its end stays with it.
        yield Fix(f"State: {assumption}", Span(span.source, start, start), f"{assumption}\n{indent}")


def _model_at(span: Span) -> n.ModelLine | None:
    statements = list(parse(span.source).statements)
    statements += [line for block in statements if isinstance(block, n.Variant) for line in block.statements]
    return next((line for line in statements if isinstance(line, n.ModelLine) and line.name.span == span), None)


def _end_of(formula: Span, model: n.ModelLine) -> Span:
    """A formula's span leaves out the brackets around it."""
    closing = re.match(r"(\s*\))*", formula.source.text[formula.end : model.span.end])
    end = formula.end + (closing.end() if closing else 0)
    return Span(formula.source, end, end)

"""Conditions and values within one row of a table, by the one translation into Polars."""

import polars as pl

from ltdsl.compiler.values import Value, leaves
from ltdsl.data.binding import Binding, column
from ltdsl.data.errors import refuse
from ltdsl.data.read import Frame
from ltdsl.diagnostics import Span, listing
from ltdsl.plan.expressions import Translator


class Fields(Binding):
    """A table's columns as text or numbers, with no timeline to bind them to."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame


class RowTranslator(Translator):
    def __init__(self, frame: Frame, spans: dict[str, Span], missing_date: dict[str, pl.Expr]) -> None:
        self.fields, self._spans, self._dates = Fields(frame), spans, missing_date
        self._text: dict[Value, bool | None] = {}

    def is_text(self, value: Value) -> bool | None:
        if value.op != "field":
            return super().is_text(value)
        if value.leaf in self._dates:
            return False
        return None if self.fields.frame.schema[value.leaf] == pl.Null else self.fields.is_text(value.leaf)

    def operand(self, value: Value) -> pl.Expr:
        if value.op != "field":
            return self.expression(value)
        if value.leaf in self._dates:
            return self._dates[value.leaf]
        return self.fields.conformed(value.leaf) if self.is_text(value) is not None else column(value.leaf)

    def holds(self, condition: Value) -> pl.Expr:
        if self.is_text(condition):
            raise self._mismatch(condition, TypeError("text stands where a condition is needed"))
        return self._truth(condition)

    def _mismatch(self, value: Value, error: TypeError) -> Exception:
        fields = leaves(value, "field")
        text = [field.leaf for field in fields if self.is_text(field)]
        names = text or [field.leaf for field in fields]
        holds = f"the column {listing(names)} of {self.fields.frame.name} holds {'text' if text else 'numbers'}"
        hint = 'compare text with text, as in `rx.drug == "statin"`, and numbers with numbers'
        return refuse("wrong-type", f"{error}: {holds}", self._spans[names[0]] if names else None, hint)

"""Conditions and values within one row of a table."""

from collections.abc import Mapping

import polars as pl

from ltdsl.compiler.dated import model as m
from ltdsl.compiler.values import Value, leaves
from ltdsl.data.comparisons import field_tests
from ltdsl.data.errors import examples, refuse
from ltdsl.data.frame import Frame, column
from ltdsl.data.labels import read_labels
from ltdsl.data.markers import markers
from ltdsl.data.uses import Demand, Need, needs_of_fields
from ltdsl.data.words import read_words
from ltdsl.diagnostics import Span, listing
from ltdsl.plan.expressions import Expressions
from ltdsl.records.listed import ListedColumn
from ltdsl.syntax import nodes as n

InputTable = n.TableLine | None  # None is the people's table


def id_of(records: m.Records, source: InputTable) -> n.Name | None:
    return source.id if source else records.id


def demands_on(records: m.Records, source: InputTable) -> list[Demand]:
    """The conditions and values that are computed on a table's rows."""
    if source is None:
        return [(date.condition, Need.CONDITION) for date in records.dates if isinstance(date, m.Provided)]
    readings = [derived.reading for derived in records.derived if isinstance(derived.reading, m.Aggregate)]
    return [(selection.condition, Need.CONDITION) for selection in records.selections if selection.table is source] + [
        (reading.value, Need.NOTHING if reading.function in ("first", "last", "count") else Need.AMOUNT)
        for reading in readings
        if reading.value and reading.selection.table is source
    ]


def conformed(frame: Frame, demands: list[Demand], spans: Mapping[str, Span]) -> Frame:
    """With the labels and words of these columns read as the demands mean them."""
    needs = needs_of_fields(demands)
    for name in filter(needs.__getitem__, spans):
        frame, _ = read_labels(frame, [name], needs[name], None, spans[name])
        if name in frame.words:
            found = examples(frame.words[name].drop_nulls())
            message = f"`{name}` in {frame.name} is used as an amount, but has {found}"
            hint = "make those missing, or leave them out by their code, with `!=` in the condition"
            raise refuse("wrong-type", message, spans[name], hint)
        # A laboratory's column may hold words for some tests. It then stays text, and each reading is judged alone.
        if name not in (numbers := read_words(frame, [name], needs[name], None)).words:
            frame = numbers
        frame = frame.without(name, markers({level for _, level in field_tests(demands)[name]}))
    return frame


class RowTranslator(Expressions):
    def __init__(
        self, frame: Frame, spans: Mapping[str, Span], dates: Mapping[str, pl.Expr], listed: Mapping[str, ListedColumn]
    ) -> None:
        super().__init__()
        self._frame, self._spans, self._dates, self._listed = frame, spans, dates, listed

    def operand(self, value: Value) -> pl.Expr:
        if value.op == "listed":
            return self._listed[value.operands[0].leaf].holds(value.operands[1].leaf)
        if value.op != "field":
            return self.expression(value)
        if value.leaf in self._dates:
            return self._dates[value.leaf]
        return column(value.leaf) if self.is_text(value) is None else self._frame.plain(value.leaf)

    def holds(self, condition: Value) -> pl.Expr:
        if self.is_text(condition):
            raise self._mismatch(condition, TypeError("text stands where a condition is needed"))
        return self.truth(condition)

    def _leaf_is_text(self, value: Value) -> bool | None:
        if value.op != "field":
            return value.text
        if value.leaf in self._dates:
            return False
        return None if self._frame.schema[value.leaf] == pl.Null else self._frame.is_text(value.leaf)

    def _mismatch(self, value: Value, error: TypeError) -> Exception:
        fields = leaves(value, "field")
        text = [field.leaf for field in fields if self.is_text(field)]
        names = text or [field.leaf for field in fields]
        holds = f"the column {listing(names)} of {self._frame.name} holds {'text' if text else 'numbers'}"
        hint = 'compare text with text, as in `rx.drug == "statin"`, and numbers with numbers'
        return refuse("wrong-type", f"{error}: {holds}", self._spans[names[0]] if names else None, hint)

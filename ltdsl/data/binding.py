"""Match the columns that a spec reads to those that the table has. Numbers need only the header."""

from collections import defaultdict
from collections.abc import Hashable

import polars as pl

from ltdsl.compiler.program import Program
from ltdsl.compiler.sources import Column, Reading, early_readers
from ltdsl.data.conform import Conformer, case_twins
from ltdsl.data.errors import examples
from ltdsl.data.read import Frame, column
from ltdsl.diagnostics import DataError, Diagnostic, Label, Span, listing, suggestion

__all__ = ["Binding", "column"]


class Binding:
    def __init__(self, program: Program, frame: Frame) -> None:
        self.program, self.frame = program, frame
        self.names: dict[Column, str] = {}
        self._errors: dict[Span, Diagnostic] = {}
        layout, readings = program.layout, program.sources.readings
        self.id, self.time = (key and self._find((key.name,), key.span, "") for key in (layout.id, layout.time))
        exact = {r.column.candidates[0] for r in readings if len(r.column.candidates) == 1}
        # A column without times stands in only for a name that has no column at any time.
        timed = {r.column.name for r in readings if r.column.fallback and not exact.issuperset(self._held(r.column))}
        for reading in (*readings, *program.sources.dates):
            read = reading.column
            # A column that another line names in full is not a guess at this one's.
            candidates = read.candidates[:1] + tuple(name for name in read.candidates[1:] if name not in exact)
            if read.fallback in frame.schema and read.name not in timed:
                candidates = (read.fallback or "",)
            self.names[read] = self._find(candidates, reading.span, program.timeline.at(reading.node))
        if not self._errors:
            self._check_types()
            self._check_sharing()
        if self._errors:
            raise DataError(*self._errors.values())
        conformer = Conformer(program, frame, self.names)
        self.words = conformer.words  # for a column of numbers, any words that stood in it
        self.notes = case_twins(frame, {self.names[r.column]: r.node.variable for r in readings}) + conformer.notes

    def _held(self, read: Column) -> list[str]:
        return [name for name in read.candidates if name in self.frame.schema]

    def _find(self, candidates: tuple[str, ...], span: Span, when: str) -> str:
        found = [name for name in candidates if name in self.frame.schema]
        if len(found) > 1:  # the spelling that the table has wins over one in another letter case
            found = [name for name in found if name in self.frame.header] or found
        if len(found) > 1:
            message = f"{listing(found)} could each be `{span.text}`{when}"
            self._refuse("ambiguous-column", message, span, f"name the pattern: {span.text} = `{span.text}_{{t}}`")
        elif not found:
            close = suggestion(candidates[0], self.frame.header)
            hint = f"did you mean `{close}`?" if close else f"its columns are {listing(self.frame.header, 12)}"
            if len(candidates) > 1 and span.text in self.frame.header:
                hint = "if it has one row for each person and time, write `data long by id, visit`"
            elif len(candidates) > 1:
                hint += f"; another pattern is written {span.text} = `{span.text} at {{t}}`"
            names = " or ".join(f"`{name}`" for name in candidates)
            self._refuse("missing-column", f"{self.frame.name} has no column {names}", span, hint)
        return found[0] if found else ""

    def _refuse(self, code: str, message: str, span: Span, hint: str, *related: Label) -> None:
        self._errors.setdefault(span, Diagnostic(code, message, span, hint, related=related))

    def _check_types(self) -> None:
        for reading in self.program.sources.readings:
            name = self.names[reading.column]
            dtype = self.frame.schema[name]
            if not (dtype.is_numeric() or dtype in (pl.Boolean, pl.Null) or self.is_text(name)):
                message = f"the column `{name}` holds {dtype.base_type()} values, not numbers or text"
                self._refuse("wrong-type", message, reading.span, "turn it into a number, such as days since entry")
        time = self.program.layout.time
        if (
            time
            and self.time
            and not (self.frame.schema[self.time].is_numeric() or self.frame.schema[self.time] == pl.Null)
        ):
            message = f"the time column `{self.time}` does not hold numbers"
            if self.is_text(self.time):
                text = self.frame.column(self.time).cast(pl.String).drop_nulls()
                words = text.filter(text.cast(pl.Float64, strict=False).is_null())
                message += f": it has {examples(words)}" if len(words) else ", but text"
            self._refuse("wrong-type", message, time.span, "it must hold the times of the `each` line")

    def _check_sharing(self) -> None:
        """Lint has done this by name. In wide data, two names can still lead to one column."""
        if self.program.layout.long:
            return
        readers: dict[Hashable, list[Reading]] = defaultdict(list)
        for reading in self.program.sources.readings:
            readers[self.names[reading.column]].append(reading)
        pairs = list(early_readers(self.program.timeline, readers))
        for readings in readers.values():
            bound = [r for r in readings if self.program.sources.definitions[r.node.position].op == "read"]
            pairs += [(bound[0], other) for other in bound[1:]]
        for early, last in pairs:
            both = listing([self.program.timeline.label(reading.node) for reading in (early, last)])
            message = f"the column `{self.names[early.column]}` is read for both {both}"
            hint = "a column is known only from the last line that reads it, and is bound once"
            self._refuse("ambiguous-column", message, early.span, hint, Label(last.span, "also read here"))

    def is_text(self, name: str) -> bool:
        return self.frame.is_text(name)

    def conformed(self, name: str) -> pl.Expr:
        """A column as text or numbers, with null for missing. Narrow integers stay narrow."""
        dtype = self.frame.schema[name]
        if self.is_text(name):
            return column(name).cast(pl.String).replace("", None)
        if dtype == pl.Boolean:
            return column(name).cast(pl.Int8)
        if dtype.is_integer() or dtype.is_temporal():
            return column(name)
        # Single precision stands for the decimal that it prints as. Widened as it is, 7.1 would be below 7.1.
        written = column(name).cast(pl.String) if dtype == pl.Float32 else column(name)
        return written.cast(pl.Float64).fill_nan(None)

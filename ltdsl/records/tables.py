"""Open the people's table and the dated ones."""

from collections.abc import Mapping
from copy import copy
from typing import Self, TypeVar

import polars as pl

from ltdsl.compiler.dated import model as m
from ltdsl.compiler.findings import spelled
from ltdsl.compiler.program import Program
from ltdsl.compiler.values import Value
from ltdsl.data.codes import CodeCount, CodeFiles
from ltdsl.data.errors import examples, refuse
from ltdsl.data.frame import Frame, Labels
from ltdsl.data.input_files import Inputs, read_by
from ltdsl.data.read import Table, open_frame
from ltdsl.data.text import Use
from ltdsl.data.uses import Need, needs_of_fields, wanted_columns
from ltdsl.diagnostics import DataError, Span
from ltdsl.records.dates import Place, read_date_columns, with_date_from_parts
from ltdsl.records.keys import keyed_by_person
from ltdsl.records.listed import ListedColumn, lists_by_column
from ltdsl.records.rows import InputTable, RowTranslator, conformed, demands_on, id_of
from ltdsl.syntax import nodes as n

T = TypeVar("T")
_SAMPLE = 200


class Tables:
    def __init__(self, program: Program, given: Inputs, *others: Program) -> None:
        """Opened for other outcomes too, it holds what any of them reads."""
        assert program.records
        self.program, self.records = program, program.records.joined(own.records for own in others if own.records)
        given = read_by(self.records, given)
        self.carried = {name: span for own in (*others, program) for name, span in _carried(own).items()}
        """The people's columns that pass into the person-time table as they are."""
        self._wanted = wanted_columns(program)
        for other in others if not program.other_outcomes else ():  # a variant's, which it does not know
            self._wanted = wanted_columns(other) | self._wanted
        self._dated: dict[Place, Span] = {(None, name): span for name, span in self.records.date_columns.items()}
        self._dated |= {(t, date.name): date.span for t in given if t for date in (t.dated, t.until) if date}
        self._texts: dict[m.Aggregate, bool] = {}
        self.listed: dict[Place, ListedColumn] = {}
        self._files = CodeFiles(self.records.code_lists, given.folder)
        self.frames = {source: self._open(source, table) for source, table in given.items()}
        for source in filter(None, given):
            self.frames[source] = keyed_by_person(program, source, self.frames[source], self.frames[None], given[None])
        self.calendar, self.dates = read_date_columns(self.records, self.frames, self._dated)
        self.translators = {
            source: RowTranslator(
                frame, _of(source, self.records.fields), _of(source, self.dates), _of(source, self.listed)
            )
            for source, frame in self.frames.items()
        }
        self._check_values()

    def of(self, outcome: Program) -> Self:
        assert outcome.records
        own = copy(self)
        own.program, own.records, own.carried = outcome, outcome.records, _carried(outcome)
        return own

    def ids(self, source: InputTable) -> pl.Expr:
        key = id_of(self.records, source)
        return self.frames[source].ids(key.name if key else None)

    def code_counts(self) -> list[CodeCount]:
        order = [listed.name for listed in self.records.code_lists]
        counts = (count for own in self.listed.values() for count in own.counts())
        return sorted(counts, key=lambda count: order.index(count.name))

    @property
    def labels(self) -> Labels:
        """For the person-time table: a record's value that passes into it as it is keeps its labels."""
        labels = dict(self.frames[None].labels)
        for derived in self.records.derived:
            match derived.reading:
                case m.Aggregate("first" | "last", selection, Value(op="field", leaf=name), _, ties):
                    if ties not in ("mean", "tied") and (own := self.frames[selection.table].labels.get(name)):
                        labels[derived.name] = own
        return labels

    def _use_of(self, name: str) -> Use:
        """What the study does with a column of the person-time table."""
        return self._wanted.get(name, "any")

    def _open(self, source: InputTable, table: Table) -> Frame:
        records, demands = self.records, demands_on(self.records, source)
        spans = _of(source, records.fields | self._dated)
        spans |= {} if source else self.carried
        uses: dict[str, Use] = {name: "any" if source else self._use_of(name) for name in spans}
        for derived in records.derived:
            match derived.reading:
                case m.Aggregate(selection=selection, value=Value(op="field", leaf=name)) if selection.table is source:
                    uses[name] = self._use_of(derived.name) if uses[name] == "any" else uses[name]
        uses |= {name: "text" for name, need in needs_of_fields(demands).items() if Need.TEXT in need}
        uses |= dict.fromkeys(lists := lists_by_column(demands), "text")
        uses |= dict.fromkeys(_of(source, self._dated), "any" if records.clock.unit else "date")
        if source and isinstance(source.lasting, n.Name):
            spans[source.lasting.name], uses[source.lasting.name] = source.lasting.span, "any"
        made = [date for date in records.dates if isinstance(date, m.ColumnDate) and date.parts and not source]
        for date in made:
            del uses[date.name], spans[date.name]
            for name in (name for name, _ in date.parts if name and name not in spans):
                spans[name], uses[name] = records.dates[date], "any"
        if key := id_of(records, source):
            spans[key.name], uses[key.name] = key.span, "id"

        frame = open_frame(table, uses, self.program.settings.decimal)
        if frame.name == "the table":
            frame.name = f"the table `{source.name.name}`" if source else "the people's table"
        errors = [frame.lacks((name,), span) for name, span in spans.items() if name not in frame.schema]
        if errors := errors + [doubt._replace(span=spans[name]) for name, doubt in frame.doubts.items()]:
            raise DataError(*errors)
        for date in made:
            frame = with_date_from_parts(frame, date, records)
        for name in lists:  # before anything reads its codes as numbers
            written = f"{source.name.name}.{name}" if source else name
            own = ListedColumn(frame, name, frame.ids(key.name if key else None), written, lists[name], self._files)
            self.listed[source, name], frame = own, own.frame
        fields = {name: span for name, span in _of(source, records.fields).items() if (source, name) not in self._dated}
        return conformed(frame, demands, {name: span for name, span in fields.items() if uses[name] != "id"})

    def gives_text(self, reading: m.Aggregate) -> bool:
        """A laboratory's column may hold words for some tests. Where all that are selected are numbers, they count."""
        if reading not in self._texts:
            assert reading.value
            translator = self.translators[reading.selection.table]
            is_text = bool(translator.is_text(reading.value))
            uses = {self._use_of(derived.name) for derived in self.records.derived if derived.reading == reading}
            chooses = reading.function in ("first", "last") and reading.ties != "mean"
            if is_text and not (chooses and uses != {"any"}):
                text = translator.operand(reading.value).filter(translator.holds(reading.selection.condition))
                words = text.filter(text.cast(pl.Float64, strict=False).is_null()).unique(maintain_order=True)
                found = self.frames[reading.selection.table].lazy().select(words).collect().to_series()
                is_text = len(found) > 0
                if is_text and not chooses:
                    function = reading.ties or reading.function
                    message = f"`{function}` needs numbers, but some of these records hold {examples(found)}"
                    span = self.records.selections[reading.selection]
                    raise refuse("wrong-type", message, span, "correct them, or leave them out with `where`")
            self._texts[reading] = is_text
        return self._texts[reading]

    def lasting(self, table: n.TableLine) -> pl.Expr:
        assert isinstance(table.lasting, n.Name)
        name, frame = table.lasting.name, self.frames[table]
        if not (frame.schema[name].is_numeric() or frame.schema[name] == pl.Null):
            hint = f"it is a length, in {self.calendar.unit or 'day'}s; for end dates, write `until {spelled(name)}`"
            raise refuse("wrong-type", f"`{name}` in {frame.name} does not hold numbers", table.lasting.span, hint)
        return frame.plain(name)

    def _check_values(self) -> None:
        """A date that no line declares to be one can still tell of the future."""
        places = self.records.fields | {(None, name): span for name, span in self.carried.items()}
        for (source, name), span in places.items():
            frame = self.frames[source]
            if (source, name) in self.dates:
                continue
            dated = frame.schema[name].is_temporal()
            if frame.schema[name] == pl.String and len(first := frame.head(name, _SAMPLE).drop_nulls()):
                dated = first.str.contains(r"^\d{4}[-/]\d\d[-/]\d\d|^\d\d?[-/.]\d\d?[-/.]\d{4}\b").all()
            if dated:
                hint = f"it may lie in the future, even whether it is missing: use `happened({name})` or "
                hint = f"{hint}`years_since({name})`" if source is None else "give it a `table` line of its own"
                raise refuse("look-ahead", f"`{name}` in {frame.name} holds dates, and is used as a value", span, hint)


def _carried(program: Program) -> dict[str, Span]:
    assert program.records
    made = set(program.records.columns)
    return {read.column.name: read.span for read in program.sources.readings if read.column.name not in made}


def _of(source: InputTable, by_place: Mapping[Place, T]) -> dict[str, T]:
    return {name: item for (owner, name), item in by_place.items() if owner is source}

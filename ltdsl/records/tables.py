"""Open the people's table and the dated ones, and read their dates."""

import datetime
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from ltdsl.compiler.dated import model as m
from ltdsl.compiler.program import Program
from ltdsl.compiler.values import Value, leaves
from ltdsl.data.binding import column
from ltdsl.data.dates import UnreadableDatesError, read_dates
from ltdsl.data.errors import examples, refuse, who
from ltdsl.data.read import Frame, Table, open_frame
from ltdsl.data.text import Use
from ltdsl.data.uses import wanted_columns
from ltdsl.diagnostics import DataError, Diagnostic, Span, counted, listing, suggestion
from ltdsl.records.calendar import LATEST, UNITS, Calendar, from_dates
from ltdsl.records.rows import RowTranslator
from ltdsl.syntax import nodes as n

Source = n.Table | None  # None is the people's table
_SAMPLE = 200


def values_of(records: m.Records, source: Source) -> list[Value]:
    """The conditions and values that are computed on a table's rows."""
    if source is None:
        return [date.condition for date in records.dates if isinstance(date, m.Provided)]
    readings = [one.reading for one in records.derived if isinstance(one.reading, m.Aggregate)]
    values = [one.value for one in readings if one.value and one.selection.table is source]
    return [selection.condition for selection in records.selections if selection.table is source] + values


def text_tests(values: list[Value]) -> Iterator[tuple[str, str, str]]:
    """Each comparison of a column with text: the column, the operator and the text."""
    for test in (part for value in values for part in leaves(value, "==", "!=", "starts with")):
        texts = [part.leaf for part in test.operands if part.is_constant and part.text]
        yield from ((part.leaf, test.op, text) for part in test.operands if part.op == "field" for text in texts)


class Tables:
    def __init__(self, program: Program, given: Mapping[Source, Table]) -> None:
        assert program.records
        self.program, self.records = program, program.records
        made = set(self.records.columns)
        readings = [one for study in (program, *program.variants.values()) for one in study.sources.readings]
        self.carried = {one.column.name: one.span for one in readings if one.column.name not in made}
        """The people's columns that pass into the person-time table as they are."""
        self._wanted: Any = wanted_columns(program)
        self._dated: dict[tuple[Source, str], Span] = {(None, k): at for k, at in self.records.date_columns.items()}
        self._dated |= {(table, table.dated.name): table.dated.span for table in given if table}
        self._texts: dict[m.Aggregate, bool] = {}
        self.frames = {source: self._open(source, table) for source, table in given.items()}

        found = {place: self._dates(*place, span) for place, span in self._dated.items()}
        self.calendar = self._calendar({place: dates for place, (dates, _) in found.items()})
        self.dates = {place: self._ticks(place, *both) for place, both in found.items()}
        self.translators = {
            source: RowTranslator(
                frame,
                {name: span for (table, name), span in self.records.fields.items() if table is source},
                {name: ticks for (table, name), ticks in self.dates.items() if table is source},
            )
            for source, frame in self.frames.items()
        }
        self._check_values()

    def id_of(self, source: Source) -> n.Name | None:
        return source.id if source else self.records.id

    def use_of(self, name: str) -> Use:
        """What the study does with a column of the person-time table."""
        use: Use = self._wanted.get(name, "any") if isinstance(self._wanted, Mapping) else "any"
        return use

    def _open(self, source: Source, table: Table) -> Frame:
        records = self.records
        spans = {name: span for (owner, name), span in (records.fields | self._dated).items() if owner is source}
        spans |= {} if source else self.carried
        uses: dict[str, Use] = {name: "any" if source else self.use_of(name) for name in spans}
        for one in records.derived:
            match one.reading:
                case m.Aggregate(selection=selection, value=Value(op="field", leaf=name)) if selection.table is source:
                    uses[name] = self.use_of(one.name) if uses[name] == "any" else uses[name]
        uses |= {name: "text" for name, _, _ in text_tests(values_of(records, source))}
        if source and isinstance(source.lasting, n.Name):
            spans[source.lasting.name], uses[source.lasting.name] = source.lasting.span, "any"
        if key := self.id_of(source):
            spans[key.name], uses[key.name] = key.span, "id"

        frame = open_frame(table, uses)
        if frame.name == "the table":
            frame.name = f"the table `{source.name.name}`" if source else "the people's table"
        errors = []
        for name, span in spans.items():
            if name not in frame.schema:
                close = suggestion(name, frame.header)
                hint = f"did you mean `{close}`?" if close else f"its columns are {listing(frame.header, 12)}"
                errors.append(Diagnostic("missing-column", f"{frame.name} has no column `{name}`", span, hint))
        if errors:
            raise DataError(*errors)
        return frame

    def gives_text(self, reading: m.Aggregate) -> bool:
        """A laboratory's column may hold words for some tests. Where all that are selected are numbers, they count."""
        if reading not in self._texts:
            assert reading.value
            translator = self.translators[reading.selection.table]
            is_text = bool(translator.is_text(reading.value))
            uses = {self.use_of(one.name) for one in self.records.derived if one.reading == reading}
            chooses = reading.function in ("first", "last")
            if is_text and not (chooses and uses != {"any"}):
                text = translator.operand(reading.value).filter(translator.holds(reading.selection.condition))
                words = text.filter(text.cast(pl.Float64, strict=False).is_null()).unique(maintain_order=True)
                found = self.frames[reading.selection.table].lazy().select(words).collect().to_series()
                is_text = len(found) > 0
                if is_text and not chooses:
                    message = f"`{reading.function}` needs numbers, but some of these records hold {examples(found)}"
                    span = self.records.selections[reading.selection]
                    raise refuse("wrong-type", message, span, "correct them, or leave them out with `where`")
            self._texts[reading] = is_text
        return self._texts[reading]

    def lasting(self, table: n.Table) -> pl.Expr:
        assert isinstance(table.lasting, n.Name)
        name, frame = table.lasting.name, self.frames[table]
        if not (frame.schema[name].is_numeric() or frame.schema[name] == pl.Null):
            hint = f"it is a length, in {self.calendar.unit or 'day'}s"
            raise refuse("wrong-type", f"`{name}` in {frame.name} does not hold numbers", table.lasting.span, hint)
        return column(name)

    # Dates

    def _dates(self, source: Source, name: str, span: Span) -> tuple[pl.Series, pl.Series | None]:
        """Some of the column's dates, which show their kind; all of them, with their spellings, if it needs parsing."""
        rows, dtype = self.frames[source].lazy(), self.frames[source].schema[name]
        if dtype in (pl.Date, pl.Datetime):
            return pl.Series(name, [datetime.date.min]), None
        if dtype.is_numeric():
            numbers = column(name).cast(pl.Float64).fill_nan(None)
            ends = rows.select(pl.concat_list(numbers.min(), numbers.max()).explode()).collect().to_series()
            if (dates := read_dates(ends.alias(name), span)).dtype == pl.Float64:
                return dates, None
        spellings = rows.select(column(name).unique()).collect().to_series().drop_nulls().sort()
        try:
            return read_dates(spellings, span), spellings
        except UnreadableDatesError as error:
            raise self._unreadable(source, name, span, error) from None

    def _unreadable(self, source: Source, name: str, span: Span, error: UnreadableDatesError) -> DataError:
        frame, key = self.frames[source], self.id_of(source)
        ids = column(key.name) if key else pl.int_range(1, pl.len() + 1).alias("row")
        wrong = column(name).cast(pl.String).is_in(error.spellings.implode())
        people = frame.lazy().select(ids.filter(wrong)).collect().to_series()
        message = (
            f"`{name}` in {frame.name} is unreadable in {counted(len(people), 'row', 'rows')}, "
            f"of {who(people.unique())}: {examples(error.spellings)}"
        )
        return refuse("wrong-date", message, span, error.diagnostics[0].hint)

    def _calendar(self, found: dict[tuple[Source, str], pl.Series]) -> Calendar:
        spans, clock = self._dated, self.records.clock
        kinds = {
            dates.dtype == pl.Float64: (f"`{place[1]}` in {self.frames[place[0]].name}", spans[place])
            for place, dates in found.items()
            if dates.count()
        }
        for date, span in self.records.dates.items():
            if isinstance(date, m.FixedDate):
                kinds.setdefault(isinstance(date.value, float), (f"`{span.text}`", span))
        if clock.unit:
            kinds.setdefault(True, (f"`dates in {clock.unit}s`", clock.span))
        if len(kinds) > 1:
            message = f"{kinds[True][0]} is for plain numbers, but {kinds[False][0]} is on the calendar"
            raise refuse("wrong-date", message, kinds[True][1], "all of a study's dates are of one kind")
        calendar = Calendar((clock.unit or "day") if True in kinds else None)
        for place, dates in found.items() if calendar.unit else ():
            if len(wrong := dates.filter(dates.cast(pl.Float64).abs() * UNITS[calendar.unit or "day"] > LATEST)):
                message = (
                    f"`{place[1]}` holds {examples(wrong)}, over 10,000 years from 0 when read as {calendar.unit}s"
                )
                raise refuse("wrong-date", message, spans[place], "give dates as days, weeks, months or years")
        return calendar

    def _ticks(self, place: tuple[Source, str], dates: pl.Series, spellings: pl.Series | None) -> pl.Expr:
        values = column(place[1])
        if not dates.count():
            return pl.repeat(None, pl.len(), dtype=pl.Int64)
        if spellings is not None:
            if spellings.dtype.base_type() in (pl.Categorical, pl.Enum):
                values, spellings = values.cast(pl.String), spellings.cast(pl.String)
            values = values.replace_strict(spellings, dates, default=None)
        return self.calendar.from_numbers(values) if self.calendar.unit else from_dates(values.dt.date())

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

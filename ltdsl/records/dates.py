"""Read the tables' columns of dates as ticks of one calendar. Each distinct spelling is parsed once."""

import datetime
from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from ltdsl.compiler.dated import model as m
from ltdsl.data.dates import UnreadableDatesError, read_dates
from ltdsl.data.errors import examples, refuse, who
from ltdsl.data.frame import Frame, column
from ltdsl.data.text import NO_NUMBER
from ltdsl.diagnostics import Span, counted
from ltdsl.records.calendar import LATEST, UNITS, Calendar, from_dates
from ltdsl.records.rows import InputTable, id_of

Place = tuple[InputTable, str]  # a table, and one of its columns


class _Column(NamedTuple):
    shown: str  # its name in a message
    span: Span
    some: pl.Series  # of its dates, which show their kind and their range
    values: pl.Expr  # all of them, as dates or numbers


def read_date_columns(
    records: m.Records, frames: Mapping[InputTable, Frame], spans: Mapping[Place, Span]
) -> tuple[Calendar, dict[Place, pl.Expr]]:
    columns = {place: _read(records, frames[place[0]], place, span) for place, span in spans.items()}
    calendar = _calendar(records, list(columns.values()))

    def ticks(dates: _Column) -> pl.Expr:
        if not dates.some.count():
            return pl.repeat(None, pl.len(), dtype=pl.Int64)
        return calendar.from_numbers(dates.values) if calendar.unit else from_dates(dates.values.dt.date())

    return calendar, {place: ticks(dates) for place, dates in columns.items()}


def with_date_from_parts(frame: Frame, date: m.ColumnDate, records: m.Records) -> Frame:
    """Without a year there is no date. Any other part is filled only as the spec says."""
    parts = []
    for name, otherwise in date.parts:
        own = frame.plain(name).cast(pl.String) if name else pl.lit(None, pl.String)
        own = pl.when(~own.str.contains(NO_NUMBER)).then(own).fill_null(pl.lit(otherwise).cast(pl.String))
        parts.append(own.str.strip_suffix(".0"))
    text = pl.concat_str((part.fill_null("?") for part in parts), separator="-")
    dates = pl.when(parts[0].str.len_chars() == 4).then(text.str.to_date("%Y-%m-%d", strict=False))
    ids = frame.ids(records.id.name if records.id else None)
    rows = frame.lazy().select(ids, text.alias("#text"), (parts[0].is_not_null() & dates.is_null()).alias("#wrong"))
    if len(wrong := rows.filter("#wrong").collect()):
        message = f"this is no date for {who(wrong.to_series().unique())}: {examples(wrong['#text'])}"
        hint = "correct the parts, and say what stands in for a missing one, as in `coalesce(month_of_birth, 7)`"
        raise refuse("wrong-date", message, records.dates[date], hint)
    return frame.changed({date.name: dates}, {})


def _read(records: m.Records, frame: Frame, place: Place, span: Span) -> _Column:
    source, name = place
    shown, rows, values = f"`{name}` in {frame.name}", frame.lazy(), frame.plain(name)
    if frame.schema[name] in (pl.Date, pl.Datetime):
        return _Column(shown, span, pl.Series([datetime.date.min]), values)
    if frame.schema[name].is_numeric():
        ends = rows.select(pl.concat_list(values.min(), values.max()).explode()).collect().to_series()
        if (some := read_dates(ends, span)).dtype == pl.Float64:
            return _Column(shown, span, some, values)
    values = values if frame.is_text(name) else column(name)
    spellings = rows.select(values.unique()).collect().to_series().drop_nulls().sort()
    try:
        dates = read_dates(spellings, span)
    except UnreadableDatesError as error:
        key, wrong = id_of(records, source), values.cast(pl.String).is_in(error.spellings.implode())
        people = rows.select(frame.ids(key.name if key else None).filter(wrong)).collect().to_series()
        message = f"{shown} is unreadable in {counted(len(people), 'row', 'rows')}, "
        message += f"of {who(people.unique())}: {examples(error.spellings)}"
        raise refuse("wrong-date", message, span, error.diagnostics[0].hint) from None
    return _Column(shown, span, dates, values.replace_strict(spellings, dates, default=None))


def _calendar(records: m.Records, columns: list[_Column]) -> Calendar:
    clock = records.clock
    # By whether they are plain numbers.
    kinds = {dates.some.dtype == pl.Float64: (dates.shown, dates.span) for dates in columns if dates.some.count()}
    for date, span in records.dates.items():
        if isinstance(date, m.FixedDate):
            kinds.setdefault(isinstance(date.value, float), (f"`{span.text}`", span))
    if clock.unit:
        kinds.setdefault(True, (f"`dates in {clock.unit}s`", clock.span))
    if len(kinds) > 1:
        message = f"{kinds[True][0]} is for plain numbers, but {kinds[False][0]} is on the calendar"
        raise refuse("wrong-date", message, kinds[True][1], "all of a study's dates are of one kind")
    if True not in kinds:
        return Calendar(None)
    unit = clock.unit or "day"
    for dates in columns:
        if len(wrong := dates.some.filter(dates.some.cast(pl.Float64).abs() * UNITS[unit] > LATEST)):
            message = f"{dates.shown} holds {examples(wrong)}, over 10,000 years from 0 when read as {unit}s"
            raise refuse("wrong-date", message, dates.span, "give dates as days, weeks, months or years")
    return Calendar(unit)

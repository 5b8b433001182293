"""Number the people, and give each record its person."""

import polars as pl

from ltdsl.compiler.dated import model as m
from ltdsl.compiler.values import Value
from ltdsl.data.frame import column
from ltdsl.records.calendar import origin_of
from ltdsl.records.rows import RowTranslator
from ltdsl.records.tables import Tables
from ltdsl.syntax import nodes as n

ID, PERSON, DATE = pl.col("#id"), pl.col("#person"), pl.col("#date")


def numbered_people(tables: Tables) -> pl.LazyFrame:
    """In the order of their ids. Rows that agree in every column that the study reads are one person."""
    records, translator = tables.records, tables.translators[None]
    conditions = [date for date in records.dates if isinstance(date, m.Provided)]
    people = (
        tables.frames[None]
        .lazy()
        .select(
            tables.ids(None).alias("#id"),
            *(column(name).alias(f"#carried {name}#") for name in tables.carried),
            *(tables.dates[None, name].alias(f"#column {name}#") for name in records.date_columns),
            *(translator.holds(date.condition).alias(condition_name(records, date)) for date in conditions),
        )
    )
    if records.id:
        people = people.unique().sort("#id")
    return people.with_row_index("#person").with_columns(origin_of(PERSON).alias("#origin"))


def condition_name(records: m.Records, date: m.Provided) -> str:
    return f"#provided {records.number(date)}"


def flag_name(records: m.Records, selection: m.Selection) -> str:
    return f"#selected {records.number(selection)}"


def undecided_name(records: m.Records, selection: m.Selection) -> str:
    return f"#undecided {records.number(selection)}"


def _undecided(translator: RowTranslator, condition: Value) -> pl.Expr:
    """A missing value leaves it open. Of several columns that are joined by `or`, the later ones may well be empty."""
    parts = [_undecided(translator, part) for part in condition.operands] if condition.op in ("and", "or") else [True]
    join = pl.all_horizontal if condition.op == "or" else pl.any_horizontal
    return translator.holds(condition).is_null() & join(parts)


def value_name(records: m.Records, reading: m.Aggregate) -> str:
    return f"#value {records.number((reading.selection.table, reading.value))}"


def matched_records(tables: Tables, table: n.TableLine, people: pl.LazyFrame) -> pl.LazyFrame:
    """Every record, in the table's order: its id, date and person's origin, and what the study reads of it."""
    records, translator, frame = tables.records, tables.translators[table], tables.frames[table]
    columns = {"#id": tables.ids(table), "#date": tables.dates[table, table.dated.name]}
    for selection in records.selections:
        if selection.table is table:
            columns[flag_name(records, selection)] = translator.holds(selection.condition).fill_null(False)
    for selection in records.of_outcome:
        if selection.table is table:
            columns[undecided_name(records, selection)] = _undecided(translator, selection.condition)
    for reading in (derived.reading for derived in records.derived):
        if isinstance(reading, m.Aggregate) and reading.value and reading.selection.table is table:
            is_text = tables.gives_text(reading)
            value = translator.operand(reading.value)
            columns[value_name(records, reading) + " text" * is_text] = (
                value if is_text else value.cast(pl.Float64, strict=False)
            )
    if isinstance(table.lasting, n.Name):
        columns["#lasting"] = tables.calendar.from_numbers(tables.lasting(table))
    if table.until:
        columns["#until"] = tables.dates[table, table.until.name]

    rows, known = frame.lazy().select(**columns), people.select("#id", "#origin")
    theirs, ours = rows.collect_schema()["#id"], known.collect_schema()["#id"]
    if theirs != ours:
        both = [theirs, ours]
        rows, known = (
            side.with_columns(_comparable(dtype, both)) for side, dtype in zip((rows, known), both, strict=True)
        )
    return rows.join(known, on="#id", how="left", maintain_order="left")


def _comparable(own: pl.DataType, both: list[pl.DataType]) -> pl.Expr:
    """Ids of two types meet as numbers if both are, and otherwise as text."""
    if all(dtype.is_numeric() for dtype in both):
        return ID.cast(pl.Int128 if all(dtype.is_integer() for dtype in both) else pl.Float64)
    return ID.cast(pl.String).str.strip_suffix(".0") if own.is_float() else ID.cast(pl.String)

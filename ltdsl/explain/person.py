"""`ltdsl explain --person`: one person's records, the cuts, and which records gave each value."""

from textwrap import indent

import polars as pl

from ltdsl.compiler.dated import model as m
from ltdsl.compiler.program import Program
from ltdsl.data.errors import refuse
from ltdsl.data.input_files import Inputs
from ltdsl.diagnostics import listing, literal, printable
from ltdsl.records.calendar import ROOM
from ltdsl.records.checks import people_ids
from ltdsl.records.cutting import Cutting
from ltdsl.records.matching import PERSON, flag_name, matched_records
from ltdsl.records.readings import ORIGIN
from ltdsl.records.tables import Tables
from ltdsl.report.table import NamedRow, TextTable
from ltdsl.report.terminal import table_text
from ltdsl.syntax import nodes as n


def explain_person(program: Program, given: Inputs, person: object) -> str:
    """Everyone is cut, as the cuts of those who kept their treatment are drawn from those who changed it."""
    cutting = Cutting(Tables(program, given), eager=True)
    ids = people_ids(cutting)
    spelled = ids.cast(pl.String).str.strip_suffix(".0") if ids.dtype.is_float() else ids.cast(pl.String)
    number = spelled.index_of(literal(person))
    if number is None:
        hint = f"its first ones are {listing(spelled.head(3).to_list())}"
        raise refuse("unknown-name", f"the people's table has no {ids.name} `{person}`", None, hint)
    return _Story(cutting, number).told(f"{ids.name} {literal(person)}")


class _Story:
    def __init__(self, cutting: Cutting, number: int) -> None:
        self.cutting, self.records, self.show = cutting, cutting.records, cutting.calendar.show
        changes = {
            before: cutting.taken_up(before) for before in {derived.cut.before for derived in self.records.derived}
        }
        self._changed = {before: f"#changed {place}" for place, before in enumerate(changes)}
        rows = cutting.rows.with_columns(day.alias(self._changed[before]) for before, day in changes.items())
        own = rows.with_columns(cutting.columns()).filter(number == PERSON).collect()
        self.periods = own.to_dicts()
        self._parts = {derived: self._found(own.lazy(), derived) for derived in self.records.derived}
        self.tables = {table: self._own(table, number) for table in cutting.tables.frames if table}

    def _found(self, rows: pl.LazyFrame, derived: m.Derived) -> list[NamedRow]:
        """In each period, the cut, and the dates of the first and the last record that gave the value."""
        found = self.cutting.found(rows, derived, cut := self.cutting.cut_of(derived))
        return found.rows.select(cut=cut, earliest=found.earliest, latest=found.latest).collect().to_dicts()

    def _own(self, table: n.TableLine, number: int) -> list[NamedRow]:
        tables = self.cutting.tables
        names = [name for source, name in self.records.fields if source is table and name != table.dated.name]
        names += [table.lasting.name] if isinstance(table.lasting, n.Name) and table.lasting.name not in names else []
        names += [table.until.name] if table.until and table.until.name not in names else []
        matched = matched_records(tables, table, self.cutting.numbered).with_row_index("#row")
        own = matched.filter(number == ORIGIN // ROOM).sort("#date", "#row").collect()
        fields = {name: tables.frames[table].column(name).gather(own["#row"]).to_list() for name in names}
        return [
            row | {"#fields": {name: fields[name][place] for name in names}} for place, row in enumerate(own.to_dicts())
        ]

    def told(self, who: str) -> str:
        first = self.periods[0]
        dates = [[name, self._date(first[f"#column {name}#"])] for name in self.records.date_columns]
        sections = {"Dates": _text(["column", "date"], dates)} if dates else {}
        sections |= {f"Records of {table.name.name}": self._table(table) for table in self.tables}
        if first[m.HAS_ZERO]:
            if isinstance(zero := self.records.zero, m.FirstEligible):
                sections["Days tried as time zero"] = self._tries(zero, first["#person"])
            baseline = [derived for derived in self.records.derived if self.cutting.is_baseline(derived)]
            sections[f"Time zero: {self.show(first['#zero'])}"] = self._values(first, baseline)
            for row in self.periods:
                sections[self._heading(row)] = self._values(row, self._in_period(row["#period"]))
            sections["End of follow-up"] = self._end()
        else:
            sections["Time zero"] = "There is none, so this person is left out."
        parts = (printable(title) + indent(f"\n{body}", "  ").rstrip() for title, body in sections.items())
        return "\n\n".join([printable(who), *parts])

    def _table(self, table: n.TableLine) -> str:
        if not (own := self.tables[table]):
            return "none"
        rows = [[str(row["#row"] + 1), self._date(row["#date"]), *map(_cell, row["#fields"].values())] for row in own]
        return _text(["row", table.dated.name, *own[0]["#fields"]], rows)

    def _tries(self, zero: m.FirstEligible, number: int) -> str:
        tries = self.cutting.tries(zero).filter(number == PERSON).select(self.cutting.date(zero), "#fails").collect()
        last = tries["#fails"].index_of(None)
        tried = tries.rows() if last is None else tries.rows()[: last + 1]
        rows = [[self.show(day), f"fails: {fails}" if fails else "eligible"] for day, fails in tried]
        return _text(["day", "verdict"], rows) + "\nNone is eligible, so the first leaves them out." * (last is None)

    def _date(self, date: int | None) -> str:
        return "missing" if date is None else self.show(date)

    def _heading(self, row: NamedRow) -> str:
        when = self.cutting.tables.program.timeline.when([row["#period"]], "")
        return f"{when}: from {self.show(row['#opens'])} until {self.show(row['#closes'])}"

    def _in_period(self, period: int) -> list[m.Derived]:
        variables = self.cutting.tables.program.timeline.variables
        later = [derived for derived in self.records.derived if not self.cutting.is_baseline(derived)]
        owners = (
            (derived, variables.get(derived.owner) or variables[derived.name]) for derived in later
        )  # a criterion
        return [derived for derived, owner in owners if any(node.index == period for node in owner.nodes)]

    def _values(self, row: NamedRow, readings: list[m.Derived]) -> str:
        rows = []
        for derived in sorted(readings, key=lambda derived: derived.span.start):
            part = self._parts[derived][row["#period"]]
            cut = f"{'through' if self.records.sees_its_day(derived) else 'before'} {self.show(part['cut'])}"
            if isinstance(reading := derived.reading, m.Aggregate) and reading.before:
                end = pl.select(self.cutting.calendar.back(pl.lit(part["cut"], pl.Int64), reading.before)).item()
                cut = f"before {self.show(end)}, counted back from {self.show(part['cut'])}"
            if derived.cut.before and row[self._changed[derived.cut.before]] is not None:
                cut += ", when treatment changed"
            elif derived.cut.before and part["cut"] != row["#opens"]:
                cut += ", drawn"
            variable = self.cutting.tables.program.timeline.variables.get(derived.owner)
            is_whole = variable and isinstance(variable.item.definition, n.Name)
            source = self._source(derived.reading, part["earliest"], part["latest"])
            if isinstance(reading, m.Covered) and reading.stockpile and part["latest"] is not None:
                source += ", stockpiled"
            rows.append([derived.owner if is_whole else derived.name, _cell(row[derived.name]), cut, source])
        return _text(["name", "value", "cut", "from"], rows) if rows else ""

    def _source(self, reading: m.Reading, earliest: int | None, latest: int | None) -> str:
        if earliest is None or latest is None:
            return "no record"
        inner = reading.date if isinstance(reading, m.Since | m.Happened) else reading
        if not isinstance(inner, m.Aggregate | m.Covered | m.FirstRecord):
            return f"the date {self.show(latest)}"
        table, flag = inner.selection.table, flag_name(self.records, inner.selection)
        dated = [row for row in self.tables[table] if row[flag] and row["#date"] is not None]
        used = [row["#row"] + 1 for row in dated if earliest <= row["#date"] <= latest]
        function = "first" if isinstance(inner, m.FirstRecord) else getattr(inner, "function", "")
        if getattr(inner, "ties", None) in (None, "order"):
            used = {"first": used[:1], "last": used[-1:]}.get(function, used)
        return f"{table.name.name} {'row' if len(used) == 1 else 'rows'} {listing(used, 12, quote='')}"

    def _end(self) -> str:
        last = self.periods[-1]
        if last["#cause"] < 0:
            return "Followed through the last period."
        exit = self.records.exits[last["#cause"]]
        said = f"{exit.name} on {self.show(last['#exit'])}"
        if last["#exit"] < last["#zero"]:
            return f"{said}, before time zero."
        if exit.late and last[exit.late]:
            return f"{said}: by the draw, event-free through that period and censored at its close."
        if last[exit.column]:
            return f"{said}: censored before that period's events." if exit.role == "censor" else f"{said}."
        return f"{said}: followed through the last period."


def _cell(value: object) -> str:
    if isinstance(value, float):
        return literal(value) if value.is_integer() else f"{value:.6g}"  # a code keeps all its digits
    return "missing" if value is None else str(value)


def _text(header: list[str], rows: list[list[str]]) -> str:
    return table_text(TextTable(header, rows, len(header)))

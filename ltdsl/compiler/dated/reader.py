"""Read dates, spans and readings of records from their syntax, and refuse those that need the future."""

import datetime
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

from ltdsl.compiler.dated import model as m
from ltdsl.compiler.dated.codes import CodeList
from ltdsl.compiler.findings import Findings, refuse, unknown
from ltdsl.compiler.operators import CONDITIONS, OF_RECORDS, SUMMARIES
from ltdsl.compiler.resolver import Resolver
from ltdsl.compiler.timeline import Timeline
from ltdsl.compiler.values import INVALID, Value, leaves
from ltdsl.compiler.windows import Scope
from ltdsl.diagnostics import Span, SpecError, listing
from ltdsl.syntax import nodes as n
from ltdsl.util import limits

S = TypeVar("S", bound=m.Supply)
_LENGTHS = {"day": m.Length(days=1), "week": m.Length(days=7), "month": m.Length(months=1), "year": m.Length(months=12)}
_TAKE_ZERO = ("decide", "censor", "competing")  # on these lines, `next` can take the day of time zero
_LOOK_BACK = ("include", "baseline")
_OF_COVER = {"covered": ("gap", "stockpile", "throughout"), "lapse": ("gap", "stockpile"), "end_of": ("gap",)}
_BY_WINDOW = "choose records by `within 1 year`, or `within 1 year before 30 days`"
_DATE_FORMS = (
    'a date is a column, a constant such as "2015-01-01", `time_zero`, `date(year, month, day)`, '
    "`first(table.date where …)`, "
    "`next(table.date where …)`, `lapse(…)`, `end_of(…)`, `min` or `max` of dates, or a date plus a span"
)


def length(duration: n.Duration) -> m.Length:
    days, months = (duration.amount * part for part in _LENGTHS[duration.unit])
    if days + months * 365.25 / 12 > 365.25 * limits.YEARS:
        raise refuse("limit", f"a span is at most {limits.YEARS:,} years", duration.span, "check its unit")
    if abs(days + months - round(days + months)) > 1e-9:
        raise refuse("records", "a span is a whole number of days or months", duration.span, "use a smaller unit")
    return m.Length(round(days), round(months))


def _some_days(duration: n.Duration) -> m.Length:
    if (span := length(duration)) == m.NO_TIME:
        raise refuse("records", "this span holds no day", duration.span, "lengthen it")
    return span


def _ties(call: n.Call) -> str | None:
    match call.keywords:
        case []:
            return None
        case [(n.Name(name="ties"), n.Name(name=word))] if word in m.TIES:
            return word
    hint = "write `ties = mean`, or `min`, `max` or `order`"
    raise refuse("type", f"`{call.function.name}` takes a value, and a rule for one day's records", call.span, hint)


def _names(expression: n.Expression) -> Iterator[n.Name]:
    """But for those of code lists, which alone stand without a table among the choices of `in`."""
    tests = (part for part in n.walk(expression) if isinstance(part, n.Operation) and part.operator in ("in", "listed"))
    lists = {choice for test in tests for choice in test.operands[1:] if "." not in getattr(choice, "name", ".")}
    return (n.name_of(reference) for reference in n.references(expression) if reference not in lists)


def _is_end_of(table: n.TableLine, expression: n.Expression) -> bool:
    end = table.until and f"{table.name.name}.{table.until.name}"
    return isinstance(expression, n.Name) and expression.name == end


def row_resolver(lists: dict[str, CodeList], findings: Findings) -> Resolver:
    """Within one record there is no time, no variable and no feature."""
    resolver = Resolver(Timeline((0.0,), False, "t", {}, []), {}, {}, findings)
    resolver.code_lists = lists
    return resolver


class RecordReader:
    def __init__(self, tables: dict[str, n.TableLine], resolver: Resolver) -> None:
        self.tables = tables
        self.role = ""  # of the line that is being read
        self.zero: m.Date = m.FixedDate(0.0)  # until the clock is read
        self.dates: dict[m.Date, Span] = {}
        self.selections: dict[m.Selection, Span] = {}
        self.fields: dict[tuple[n.TableLine | None, str], Span] = {}
        self._resolver, self._values = resolver, resolver.values

    def table_of(self, name: n.Name) -> n.TableLine | None:
        matches = [table for table in self.tables if name.name.startswith(f"{table}.")]
        return self.tables[max(matches, key=len)] if matches else None

    def _is_date_of(self, table: n.TableLine, expression: n.Expression) -> bool:
        return isinstance(expression, n.Name) and expression.name == f"{table.name.name}.{table.dated.name}"

    # Values within one row

    def _table_in(self, call: n.Call) -> n.TableLine:
        names = [name for part in (*call.arguments, call.where) if part for name in _names(part)]
        if not names:
            raise refuse("records", "this reads no table", call.span, "name a column, as in `labs.value`")
        first = self.table_of(names[0])
        for name in names:
            if self.table_of(name) is None:
                stem = n.Name(name.span._replace(end=name.span.start + name.name.find(".")), name.name.split(".")[0])
                if "." in name.name and name.span.text == name.name:
                    raise unknown(stem, "a table", self.tables, "declare it on a `table` line")
                hint = "within a reading of records, every name is written `table.column`"
                hint = _BY_WINDOW if name.name == "time_zero" else hint
                raise refuse("records", f"`{name.name}` is not a column of a table", name.span, hint)
            if self.table_of(name) is not first:
                raise refuse("records", "one reading covers one table", name.span, "read each table apart")
        assert first
        return first

    def _field(self, table: n.TableLine | None, name: n.Name) -> Value:
        if table is None and self.table_of(name):
            hint = "choose among records with `where`, inside `first(…)`"
            raise refuse("records", "this condition is on the person's own columns", name.span, hint)
        if table and not self.table_of(name):
            raise unknown(name, "a code list", self._resolver.code_lists or (), "text stands in quotes")
        column = name.name.removeprefix(f"{table.name.name}.") if table else name.name
        self.fields.setdefault((table, column), name.span)
        return self._values.leaf("field", column)

    def _refuse_date(self, table: n.TableLine, expression: n.Expression) -> None:
        if _is_end_of(table, expression):
            hint = "it may lie in the future; `covered` reads it safely"
            raise refuse("look-ahead", "a record's last day is used as a value", expression.span, hint)
        if self._is_date_of(table, expression):
            hint = f"{_BY_WINDOW}; `days_since(last(table.date …))` gives a record's age"
            raise refuse("records", "a record's date is not a value", expression.span, hint)
        match expression:
            case n.Call(function=n.Name(name="missing"), arguments=[n.Name()]):
                return
        for operand in n.operands(expression):
            self._refuse_date(table, operand)

    def value(self, table: n.TableLine | None, expression: n.Expression) -> Value:
        if table:
            self._refuse_date(table, expression)
        value = self._resolver.resolve(expression, Scope(0, column=partial(self._field, table)))
        if value is INVALID:
            raise SpecError
        return value

    def _select(self, call: n.Call, table: n.TableLine, *conditions: Value) -> m.Selection:
        conditions = (*([self.value(table, call.where)] if call.where else []), *conditions)
        try:
            selection = m.Selection(table, self._values.apply("and", *conditions) if conditions else self._values.one)
        except TypeError as error:
            raise refuse("type", str(error), call.span, 'write a comparison, as in `rx.drug == "statin"`') from None
        self.selections.setdefault(selection, call.span)
        return selection

    def register(self, selection: m.Selection, span: Span) -> None:
        """Have a selection made that no line wrote."""
        self.selections.setdefault(selection, span)
        for field in leaves(selection.condition, "field"):
            self.fields.setdefault((selection.table, field.leaf), span)

    # Readings

    def is_reading(self, expression: n.Expression) -> bool:
        if not isinstance(expression, n.Call):
            return False
        function = expression.function.name
        if function in OF_RECORDS or expression.where or expression.within:
            return True
        if function not in SUMMARIES or len(expression.arguments) != 1:
            return False
        references = list(n.references(expression))
        return not any(isinstance(reference, n.Window) for reference in references) and any(
            self.table_of(name) or "." in name.name for name in _names(expression)
        )

    def reading(self, call: n.Call) -> m.Reading:
        function = call.function.name
        if function not in (*SUMMARIES, *OF_RECORDS):
            raise unknown(call.function, "a summary of records", (*SUMMARIES, *OF_RECORDS))
        if function in ("lapse", "end_of"):
            hint = f"write `censor NAME on {call.span.one_line}`"
            raise refuse("records", f"`{function}` gives a date, not a value", call.span, hint)
        if len(call.arguments) != 1 or (call.keywords and function not in ("covered", "first", "last")):
            raise refuse("type", f"`{function}` takes one argument, without a name", call.span)
        (argument,) = call.arguments
        if function in SUMMARIES:
            return self._aggregate(call, as_date=False)
        if call.within or (call.where and function != "covered"):
            hint = "`where` and `within` belong in a summary, such as `any` or `last`"
            raise refuse("records", f"`{function}` takes no such clause", call.span, hint)
        if function == "covered":
            return self._supply(m.Covered, call)
        if function == "tied":
            return self._tied(call)
        if function == "happened":
            return m.Happened(self.date(argument))
        match argument:
            case n.Call(function=n.Name(name="first" | "last"), arguments=[_], keywords=[]):
                return m.Since(self._aggregate(argument, as_date=True), function)
        return m.Since(self.date(argument), function)

    def _aggregate(self, call: n.Call, as_date: bool) -> m.Aggregate:
        function, (argument,) = call.function.name, call.arguments
        table, values = self._table_in(call), self._values
        window = call.within or n.Within(call.span, None, None)
        within = _some_days(window.length) if window.length else None
        aggregate = partial(m.Aggregate, within=within, before=length(window.before) if window.before else None)
        for name in (name for part in (argument, call.where) if part for name in _names(part)):
            if _is_end_of(table, name):
                hint = "even whether it is missing may lie in the future; `covered` reads it safely"
                raise refuse("look-ahead", "a record's last day is used as a value", name.span, hint)
        if as_date:
            return aggregate(function, self._dated(call), None)
        if function in ("any", "count") and self._is_date_of(table, argument):
            return aggregate(function, self._select(call, table), None)
        value = self.value(table, argument)
        if function == "count" and isinstance(argument, n.Operation) and argument.operator in CONDITIONS:
            hint = f"write `count({table.name.name}.{table.dated.name} where {argument.span.text})`"
            raise refuse("records", "this would count the records that fail the condition too", call.span, hint)
        if function == "any":
            return aggregate("any", self._select(call, table, value), None)
        if function == "all":
            fails = self.value(table, n.Operation(argument.span, "not", (argument,)))
            return aggregate("none", self._select(call, table, fails), None)
        present = self._select(call, table, values.apply("not", values.apply("missing", value)))
        return aggregate(function, present, None if function == "count" else value, ties=_ties(call))

    def _tied(self, call: n.Call) -> m.Aggregate:
        match call.arguments[0]:
            case n.Call(function=n.Name(name="first" | "last"), arguments=[_], keywords=[]) as inner:
                return replace(self._aggregate(inner, as_date=False), ties="tied")
        zero, is_criterion = self.zero, self.role == "include"
        if not (is_criterion and isinstance(zero, m.FirstRecord) and zero.selection.table is self._table_in(call)):
            message = "`tied` takes a `first` or a `last`; in a criterion, a value of time zero's own records too"
            raise refuse("type", message, call.span, "write `tied(first(rx.drug))`")
        table, values = zero.selection.table, self._values
        value = self.value(table, call.arguments[0])
        present = self._select(
            call, table, zero.selection.condition, values.apply("not", values.apply("missing", value))
        )
        return m.Aggregate("last", present, value, None, "tied")

    def _supply(self, kind: type[S], call: n.Call) -> S:
        """`covered`, `lapse` or `end_of`. A table's name stands for all its records."""
        function, (argument,) = call.function.name, call.arguments
        if isinstance(argument, n.Name) and (named := self.tables.get(argument.name)):
            argument = n.Name(argument.span, f"{argument.name}.{named.dated.name}")
        table = self._table_in(replace(call, arguments=(argument,)))
        spans, known = {}, _OF_COVER[function]
        for name, duration in call.keywords:
            if name.name not in known or name.name in spans or not isinstance(duration, n.Duration):
                message = f"`{function}` takes a condition, and a span for {listing(known)}"
                raise refuse("type", message, name.span, "write each once, as in `gap = 30 days`")
            spans[name.name] = (_some_days if name.name == "throughout" else length)(duration)
        if not (table.lasting or table.until or (function == "lapse" and spans.keys() == {"gap"})):
            hint = "add `lasting days_supply`, `lasting 30 days` or `until end_date` to its `table` line"
            raise refuse("records", f"the records of `{table.name.name}` have no length", call.span, hint)
        conditions = [] if self._is_date_of(table, argument) else [self.value(table, argument)]
        return kind(self._select(call, table, *conditions), **spans)

    # Dates

    def _dated(self, call: n.Call) -> m.Selection:
        table = self._table_in(call)
        if not self._is_date_of(table, call.arguments[0]):
            hint = f"write `{table.name.name}.{table.dated.name}`; another date needs a `table` line of its own"
            raise refuse("records", "this is not the date of the table's records", call.arguments[0].span, hint)
        return self._select(call, table)

    def date(self, expression: n.Expression, condition: n.Expression | None = None) -> m.Date:
        date = self._date(expression)
        self.dates.setdefault(date, expression.span)
        if condition:
            date = m.Provided(date, self.value(None, condition))
            self.dates.setdefault(date, condition.span)
        return date

    def _date_in_parts(self, call: n.Call) -> m.ColumnDate:
        parts: list[tuple[str | None, float | None]] = []
        for part in call.arguments:
            match part:
                case n.Constant(value=float(number)):
                    parts.append((None, number))
                case n.Name(name=name):
                    parts.append((name, None))
                case n.Call(
                    function=n.Name(name="coalesce"), arguments=[n.Name(name=name), n.Constant(value=float(x))]
                ):
                    parts.append((name, x))
        is_own = {self.table_of(name) for name in _names(call)} == {None}
        if call.keywords or not (is_own and len(parts) == len(call.arguments) == 3):
            hint = "each is a column of the people's table, a number, or the like of `coalesce(month_of_birth, 7)`"
            raise refuse("records", "`date` takes a year, a month and a day", call.span, hint)
        return m.ColumnDate(call.span.one_line, tuple(parts))

    def _date(self, expression: n.Expression) -> m.Date:
        span = expression.span
        match expression:
            case n.Constant(value=str() as text):
                try:
                    return m.FixedDate(datetime.date.fromisoformat(text))
                except ValueError:
                    raise refuse("records", "this is not a date", span, 'write it as "2015-01-31"') from None
            case n.Constant(value=float() as number):
                return m.FixedDate(number)
            case n.Operation(operator="negate", operands=[n.Constant(value=float() as number)]):
                return m.FixedDate(-number)
            case n.Name(name="time_zero"):
                return m.TimeZero()
            case n.Name(name=name) if not self.table_of(expression):
                return m.ColumnDate(name)
            case n.Call(function=n.Name(name="date"), where=None, within=None):
                return self._date_in_parts(expression)
            case n.Operation(operator="+", operands=[*sooner, n.Duration() as duration]):
                start = sooner[0] if len(sooner) == 1 else n.Operation(span, "+", tuple(sooner))
                return m.Later(self.date(start), length(duration))
            case n.Operation(operator="-", operands=[n.Name(name="time_zero"), n.Duration()]):
                hint = "to look back, write `any(… within SPAN)`, or `years_since(DATE) >= 1`"
                raise refuse("records", "a span can only be added to a date", span, hint)
            case n.Operation(operator="-", operands=[_, n.Duration()]):
                hint = "nobody knows on that day what is to come; a span can only be added"
                raise refuse("look-ahead", "this date is counted back from a later one", span, hint)
            case n.Call(function=n.Name(name="first" | "min" | "next"), arguments=[_], keywords=[], within=None):
                selection, is_next = self._dated(expression), expression.function.name == "next"
                takes_zero = is_next and self.role in _TAKE_ZERO and selection.table.same_day == "after"
                return m.FirstRecord(selection, is_next, takes_zero)
            case n.Call(function=n.Name(name="first eligible"), arguments=[_], keywords=[], within=None):
                return m.FirstEligible(self._dated(expression), after_zero=False)
            case n.Call(function=n.Name(name="lapse"), arguments=[_], within=None):
                return self._supply(m.Lapse, expression)
            case n.Call(function=n.Name(name="end_of"), arguments=[_], within=None):
                if self.role != "censor":
                    hint = "only a `censor` line may use it; `lapse` knows no future"
                    raise refuse("look-ahead", "only the days after it show that a spell has ended", span, hint)
                return self._supply(m.EndOf, expression)
            case n.Call(function=n.Name(name="last" | "max"), arguments=[_]) if self.role in _LOOK_BACK:
                hint = "write `any(… within SPAN)`, or `days_since(last(…))`"
                raise refuse("records", "the last record so far is not a fixed date", span, hint)
            case n.Call(function=n.Name(name="last" | "max"), arguments=[_]):
                hint = "use `first` or `next`; to end follow-up after a silence, write `on lapse(…, gap = SPAN)`"
                raise refuse("look-ahead", "only the future shows that a record is the last", span, hint)
            case n.Call(
                function=n.Name(name="min" | "max"), arguments=[_, _, *_], keywords=[], where=None, within=None
            ):
                return m.Extreme(expression.function.name == "max", tuple(map(self.date, expression.arguments)))
            case n.Call(function=n.Name(name="coalesce")) | n.Operation(operator="if"):
                hint = "`min(a, b)` is the earlier of the dates that are there; `when` adds a condition"
                raise refuse("look-ahead", "the choice between these dates can depend on the future", span, hint)
        raise refuse("records", "this is not a date", span, _DATE_FORMS)

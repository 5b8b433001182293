"""Rewrite a spec on dated records as one on long data, whose columns the cutting makes.

Everything downstream then sees an ordinary study. Each span still points at what the user wrote.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, TypeVar

from ltdsl.compiler.dated import model as m
from ltdsl.compiler.dated.reader import Reader, length
from ltdsl.compiler.findings import refuse
from ltdsl.compiler.grid import grid_of, indices_of
from ltdsl.compiler.spec import Spec
from ltdsl.compiler.timeline import COVARIATES, EXITS
from ltdsl.diagnostics import Label, Source, Span, SpecError
from ltdsl.syntax import nodes as n
from ltdsl.util import limits

S = TypeVar("S", bound=n.Syntax)
_AT_ENTRY = m.Cut("opening", once=True)
_TIES = ("event", "competing", "censor")


def _with(node: S, **changes: Any) -> S:
    return replace(node, **changes)  # type: ignore[type-var]


def _lines(spec: Spec) -> Iterator[n.Line]:
    for statement in spec.statements:
        inner = statement.statements if isinstance(statement, n.Each) else (statement,)
        yield from (line for line in inner if isinstance(line, n.Line))


def lowered(spec: Spec) -> tuple[Spec, m.Records | None]:
    """Raises SpecError where there is no clock to compile the rest against."""
    clock, block = spec.single(n.Clock, "clock"), spec.single(n.Each, "each")
    if clock is None:
        dated = [*spec.all(n.Table), *(item.on for line in _lines(spec) for item in line.items if item.on)]
        if dated:
            hint = "add a line such as `clock every 3 months from entry_date`"
            raise refuse("records", "dated records need a clock", dated[0].span, hint)
        return spec, None
    if block is None:
        raise refuse("records", "a clock needs periods", clock.span, "add a block such as `each t in 1..8 { … }`")
    return _Lowering(spec, clock, block).result()


class _Lowering:
    def __init__(self, spec: Spec, clock: n.Clock, block: n.Each) -> None:
        self.spec, self.block, self.grid = spec, block, grid_of(block.times)
        self.data = spec.single(n.Data, "data") or n.Data(clock.span, None, False, ())
        tables = spec.named(n.Table, lambda table: table.name.name)
        self.reader = reader = Reader(tables, spec.findings)
        zero: m.Date = m.FixedDate(0.0)
        with spec.findings.collect():
            zero = reader.date(clock.zero)
        person = self.data.keys[0] if self.data.keys else None
        self.records = m.Records(clock, length(clock.every), zero, person, tables)
        self.records.dates, self.records.selections = reader.dates, reader.selections
        self.records.fields = reader.fields
        self._criteria: set[str] = set()  # the columns that `include` lines read
        self.added: list[n.Statement] = []
        self.implied = [n.Name(clock.span, m.HAS_ZERO)]
        items = [item for line in _lines(spec) for item in line.items]
        read = [n.name_of(one) for item in items if item.definition for one in n.references(item.definition)]
        named = [*(name for item in items for name in item.names), *(unit.name for unit in spec.all(n.Unit))]
        self._taken = {
            name.name for name in (*named, *read, *(one for g in spec.all(n.GroupLine) for one in g.members))
        }
        self._check_frame()

    def _check_frame(self) -> None:
        records, clock = self.records, self.records.clock
        if self.data.long or len(self.data.keys) > 1:
            hint = 'write `data "people.csv" by id`, and give dated rows a `table` line; both may name one file'
            raise refuse("records", "with a clock, `data` is the table of people", self.data.span, hint)
        if records.tables and not records.id:
            hint = "name the people's id column: `data by id`"
            raise refuse("records", "records are matched to people by an id", self.data.span, hint)
        if not 0 < records.every.in_days * len(self.grid) <= 365.25 * limits.YEARS:
            message = f"follow-up lasts from a day to {limits.YEARS:,} years"
            raise refuse("limit", message, clock.every.span, "check the span's unit")
        steps = {round(later - earlier, 9) for earlier, later in pairwise(self.grid)}
        if steps and steps != {1} and steps != {clock.every.amount}:
            hint = "count the periods, as in `1..8`, or step by the clock's own span, as in `0..21 step 3`"
            raise refuse("grid", "each time is one period of the clock", self.block.times.span, hint)
        if any(part == m.TimeZero() or getattr(part, "after_zero", False) for part in m.parts(records.zero)):
            raise refuse("cycle", "time zero is defined by itself", clock.zero.span, "use `first`, or a column")
        for unit in self.spec.all(n.Unit):
            if unit.role == "frequency":
                raise refuse("records", "dated records describe one person a row", unit.span, "use `weight`")
        for table in records.tables.values():
            if isinstance(table.lasting, n.Duration):
                length(table.lasting)

    def result(self) -> tuple[Spec, m.Records]:
        body: list[n.Statement] = []
        cut = m.Cut("opening", once=True)
        for statement in self.spec.statements:
            if statement is self.block:
                body.append(_with(self.block, statements=tuple(self._block())))
                cut = m.Cut("close")
            elif isinstance(statement, n.Line):
                body.append(self._line(statement, cut, repeated=False))
            elif not isinstance(statement, n.Data | n.Table | n.Clock):
                body.append(statement)
        records, span = self.records, self.records.clock.span
        records.exits.sort(key=lambda one: _TIES.index(one.role))
        self.implied += [n.Name(one.span, m.FOLLOWED) for one in records.exits if one.role != "event"][:1]
        criteria = [n.Include(name.span, name.name, name) for name in self.implied]
        body = [self._include(one) if isinstance(one, n.Include) else one for one in body]
        read = (n.name_of(one) for line in body if isinstance(line, n.Include) for one in n.references(line.condition))
        self.implied += [name for name in read if name.name in self._criteria]
        # One cutting serves the variants too.
        for line in (line for variant in self.spec.all(n.Variant) for line in variant.statements):
            if isinstance(line, n.Include):
                self._include(line)
        keys = (
            records.id or n.Name(span, self._column("row", "the person")),
            n.Name(self.block.name.span, self.block.name.name),
        )
        statements = (_with(self.data, long=True, keys=keys), *criteria, *body, *self.added)
        return Spec(self.spec.source, statements, self.spec.findings, self.implied), records

    def _include(self, line: n.Include) -> n.Include:
        label, made = line.label or line.condition.span.one_line, len(self.records.derived)
        condition = self._rewritten(line.condition, label, _AT_ENTRY)
        self._criteria |= {one.name for one in self.records.derived[made:]}
        return _with(line, condition=condition)

    # The block: what is known when the period opens, then its dated exits, then what is known at its close.

    def _block(self) -> Iterator[n.Statement]:
        statements = self.block.statements
        yield from (one for one in statements if not isinstance(one, n.Line))  # refused later
        lines = [one for one in statements if isinstance(one, n.Line)]
        exits = [line for line in lines if line.role in EXITS and any(item.on for item in line.items)]
        ending = [line for line in lines if line in exits or line.role == "outcome"]
        opening = lines[: lines.index(ending[0])] if ending else lines

        # Backwards, as a covariate's cut depends on the decisions that follow it.
        done: list[n.Line] = []
        earlier = len(self.records.decisions)
        for line in reversed(opening):
            before = tuple(self.records.decisions[earlier:]) if line.role in COVARIATES else ()
            done.append(self._line(line, m.Cut("opening", before=before), repeated=True))
        yield from reversed(done)

        decided_again = len(self.grid) > 1 and any(one.periods != 1 for one in self.records.decisions[earlier:])
        for line in lines[len(opening) :]:
            if exits and line is exits[0]:
                yield from self._exits(exits)
            elif line not in exits:
                with self.spec.findings.collect():
                    self._check_closing(line, ending[0], decided_again)
                yield self._line(line, m.Cut("close"), repeated=True)

    def _check_closing(self, line: n.Line, ending: n.Line, decided_again: bool) -> None:
        sees = Label(ending.span, "this line sees the whole period")
        if line.role == "decide":
            message = "a decision is the state when the period opens, but stands after what happens in it"
            raise refuse("look-ahead", message, line.span, "move the line up", sees)
        if line.role in ("measure", "outcome") and decided_again:
            message = "this is cut when the period closes, by when the next decision may have been taken up"
            hint = "move the line above the decision" if line.role == "measure" else "move it below the block"
            raise refuse("look-ahead", message, line.span, hint)

    def _exits(self, lines: list[n.Line]) -> Iterator[n.Line]:
        """Censoring, the events, and censoring again: whoever is censored within a period leaves at one end of it."""
        twins = []
        for line in sorted(lines, key=lambda line: line.role != "censor"):
            if line.at:
                self.spec.findings.add(refuse("records", "a date can fall in any period", line.at.span, "remove `at`"))
            for item in line.items:
                name, column = item.names[0], self._column(_written(item), item.names[0].name)
                twinned = line.role == "censor" and any(other.role != "censor" for other in lines)
                twin = n.Name(name.span, name.name + m.LATE)
                late = self._column(_written(item), twin.name) if twinned else None
                with self.spec.findings.collect():
                    if not item.on:
                        raise refuse("records", "this line mixes dated and undated exits", item.span, "split it")
                    date = self.reader.date(item.on, item.definition)
                    self.records.exits.append(m.Exit(name.name, line.role, date, item.span, column, late))
                yield _with(line, items=(_with(item, on=None, definition=n.Name(item.span, column)),), at=None)
                if late:
                    twins.append(
                        n.Line(line.span, "censor", (n.Item(item.span, (twin,), None, n.Name(item.span, late)),), None)
                    )
                    self.added += self._twinned(name, twin)
        yield from twins

    def _twinned(self, name: n.Name, twin: n.Name) -> Iterator[n.Statement]:
        """The twin has the line's own model, numerator and assumptions, unless it is given others."""
        kinds: tuple[type[n.ModelLine | n.NumeratorLine | n.Assume], ...] = (n.ModelLine, n.NumeratorLine, n.Assume)
        for kind in kinds:
            given: list[Any] = list(self.spec.all(kind))
            if not any(one.name.name == twin.name for one in given):
                own = [one for one in given if one.name.name == name.name]
                yield from (_with(one, name=n.Name(one.name.span, twin.name)) for one in own)

    # Other lines

    def _line(self, line: n.Line, cut: m.Cut, repeated: bool) -> n.Line:
        if line.role == "outcome":
            cut = m.Cut("close", cut.once)
        elif line.role not in COVARIATES and cut.at == "opening":
            cut = m.Cut("state", cut.once)
        periods = None
        if line.role == "decide" and line.at and repeated:
            with self.spec.findings.collect():
                indices = indices_of(self.grid, line.at)
                periods = len(indices)
                if indices != list(range(periods)):
                    hint = "between two such times, covariates would be measured after the treatment had changed"
                    raise refuse("records", "a dated decision's times follow on from the first", line.at.span, hint)
        return _with(line, items=tuple(self._item(item, line, cut, repeated, periods) for item in line.items))

    def _item(self, item: n.Item, line: n.Line, cut: m.Cut, repeated: bool, periods: int | None) -> n.Item:
        name, records = item.names[0], self.records
        known, definition = len(records.derived), item.definition
        with self.spec.findings.collect():
            if item.dated:
                raise refuse("records", "with a clock, dates are given by `on`", item.dated.span, "remove `dated`")
        if item.on:
            definition = n.Name(item.span, self._column(_written(item), name.name))
            with self.spec.findings.collect():
                if line.role not in (*COVARIATES, "decide"):
                    hint = "a dated `event`, `competing` or `censor` line belongs in the `each` block"
                    raise refuse("records", "this line cannot take a date here", item.on.span, hint)
                happened = m.Happened(self.reader.date(item.on, item.definition))
                records.derived.append(m.Derived(definition.name, happened, cut, name.name, item.span, periods))
            if line.role == "decide" and repeated:
                self.added.append(self._stays(name, item.span))
        elif definition:
            definition = self._rewritten(definition, name.name, cut, periods)
        if line.role == "decide":
            records.decisions += records.derived[known:]
        with self.spec.findings.collect():
            if (
                line.role == "decide"
                and repeated
                and any(isinstance(x.reading, m.Since) for x in records.derived[known:])
            ):
                hint = "write `any(… within SPAN)`, `covered(…)` or `on DATE + SPAN`"
                raise refuse("records", "the day on which this decision changes cannot be found", item.span, hint)
            if line.role in ("event", "competing") and not item.on:
                hint = f"write `{line.role} {name.name} on DATE`, in the `each` block"
                raise refuse("look-ahead", f"nothing says when `{name.name}` happens", item.span, hint)
            if line.role == "decide" and not repeated and not cut.once:
                raise refuse("look-ahead", "this decision stands after the last period", item.span, "move it up")
        return _with(item, on=None, dated=None, definition=definition)

    def _stays(self, name: n.Name, span: Span) -> n.Known:
        """`known a = 1 when a[t-1]`."""
        one = n.Constant(span, 1.0)
        previous = n.Operation(span, "-", (n.Name(span, self.block.name.name), one))
        text = f"{name.span.text}[{self.block.name.name}-1]"
        written = Span(Source(span.source.name, text), 0, len(text))
        return n.Known(span, name, one, n.Subscript(written, name, previous))

    def _column(self, text: str, owner: str) -> str:
        name = text = " ".join(text.split())
        while name in self._taken:
            name = f"{text} for {owner}" if name == text else name + "'"
        self._taken.add(name)
        return name

    def _rewritten(self, expression: n.Expression, owner: str, cut: m.Cut, periods: int | None = None) -> n.Expression:
        """The expression, with a column in place of each reading of records."""
        if isinstance(expression, n.Call) and self.reader.is_reading(expression):
            if cut is not _AT_ENTRY:
                name = self._column(expression.span.text, owner)
            else:
                # Named alike whatever the other `include` lines are, as a variant may replace them.
                name = expression.span.one_line
                name += " at time zero" * (name in self._taken)
                if any(one.name == name for one in self.records.derived):
                    return n.Name(expression.span, name)
            try:
                reading = self.reader.reading(expression)
            except SpecError as error:
                self.spec.findings.add(error)
                reading = m.Happened(m.TimeZero())  # it stands in, so that the rest can be checked
            self.records.derived.append(m.Derived(name, reading, cut, owner, expression.span, periods))
            return n.Name(expression.span, name)
        if isinstance(expression, n.Name) and self.reader.table_of(expression):
            hint = f"summarise them, as in `last({expression.name} within 1 year)`"
            self.spec.findings.add(refuse("records", "a person has many such records", expression.span, hint))
        if not isinstance(expression, n.Call | n.Operation):
            return expression
        operands = tuple(self._rewritten(one, owner, cut, periods) for one in n.operands(expression))
        return _with(expression, **{"arguments" if isinstance(expression, n.Call) else "operands": operands})


def _written(item: n.Item) -> str:
    when = f" when {item.definition.span.text}" if item.definition else ""
    return f"on {item.on.span.text if item.on else ''}{when}"

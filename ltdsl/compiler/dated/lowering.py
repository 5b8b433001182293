"""Rewrite a spec on dated records as one on long data, whose columns the cutting makes.

Everything downstream then sees an ordinary study. Each span still points at what the user wrote.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

from ltdsl.compiler.dated import model as m
from ltdsl.compiler.dated.codes import read_code_lists
from ltdsl.compiler.dated.layout import check_layout, check_undated
from ltdsl.compiler.dated.reader import RecordReader, length, row_resolver
from ltdsl.compiler.findings import refuse
from ltdsl.compiler.grid import grid_of, indices_of
from ltdsl.compiler.operators import COMPARISONS
from ltdsl.compiler.resolver import Resolver
from ltdsl.compiler.spec import Spec
from ltdsl.compiler.timeline import COVARIATES, EXITS
from ltdsl.diagnostics import Label, Source, Span, SpecError
from ltdsl.syntax import nodes as n

S = TypeVar("S", bound=n.Syntax)
_TIES = ("event", "competing", "censor")
_CUTTING = (
    n.Data | n.TableLine | n.Clock | n.Line | n.Each | n.Include | n.GroupLine | n.Unit | n.CodesLine | n.Vocabulary
)


def _with(node: S, **changes: Any) -> S:
    return replace(node, **changes)  # type: ignore[type-var]


def _lines(spec: Spec) -> Iterator[n.Line]:
    for statement in spec.statements:
        inner = statement.statements if isinstance(statement, n.Each) else (statement,)
        yield from (line for line in inner if isinstance(line, n.Line))


class SharedParts:
    """With these, a condition on records is one object in all of a spec's studies, and is computed once."""

    def __init__(self) -> None:
        self.numbers: dict[Hashable, int] = {}
        self._resolvers: dict[tuple[n.Statement, ...], Resolver] = {}

    def resolver(self, spec: Spec) -> Resolver:
        if (lines := (*spec.all(n.CodesLine), *spec.all(n.Vocabulary))) not in self._resolvers:
            self._resolvers[lines] = row_resolver(read_code_lists(spec), spec.findings)
        return self._resolvers[lines]


def lowered(spec: Spec, shared: SharedParts) -> tuple[Spec, m.Records | None]:
    """Raises SpecError where there is no clock to compile the rest against."""
    clock, block = spec.single(n.Clock, "clock"), spec.single(n.Each, "each")
    if clock is None:
        check_undated(spec, list(_lines(spec)))
        return spec, None
    if block is None:
        raise refuse("records", "a clock needs periods", clock.span, "add a block such as `each t in 1..8 { … }`")
    return _Lowering(spec, clock, block, shared).result()


class _Lowering:
    def __init__(self, spec: Spec, clock: n.Clock, block: n.Each, shared: SharedParts) -> None:
        self.spec, self.block, self.grid = spec, block, grid_of(block.times)
        self.data = spec.single(n.Data, "data") or n.Data(clock.span, None, False, ())
        tables = spec.named(n.TableLine, lambda table: table.name.name)
        self.reader = reader = RecordReader(tables, shared.resolver(spec))
        with spec.findings.collect():
            reader.zero = reader.date(clock.zero)
        zero, person = reader.zero, self.data.keys[0] if self.data.keys else None
        stated = [line for line in spec.all(n.Assume) if line.claim != "ignores"]
        cutting = _CUTTING | n.FeatureLine if isinstance(zero, m.FirstEligible) else _CUTTING
        lines = (*(line for line in spec.statements if isinstance(line, cutting)), *stated)
        self.records = m.Records(clock, length(clock.every), zero, person, tables, self.data, lines, stated)
        self.records.dates, self.records.selections = reader.dates, reader.selections
        self.records.fields, self.records.numbers = reader.fields, shared.numbers
        self._trials = next(spec.all(n.TrialsLine), None)
        if self._trials and isinstance(zero, m.FirstEligible):
            hint = "start the clock where a person's records begin: `include` is judged at every opening"
            raise refuse("trials", "nested trials cannot be used with `first eligible`", clock.zero.span, hint)
        self._criteria: set[str] = set()  # the columns that `include` lines read
        self.added: list[n.Statement] = []
        self.implied = [n.Name(clock.span, m.HAS_ZERO)]
        items = [item for line in _lines(spec) for item in line.items]
        read = [n.name_of(used) for item in items if item.definition for used in n.references(item.definition)]
        named = [*(name for item in items for name in item.names), *(unit.name for unit in spec.all(n.Unit))]
        self._taken = {name.name for name in (*named, *read, *(x for g in spec.all(n.GroupLine) for x in g.members))}
        check_layout(spec, self.records, block, list(_lines(spec)))

    def result(self) -> tuple[Spec, m.Records]:
        body: list[n.Statement] = []
        cut = m.Cut("opening", once=True)
        for statement in self.spec.statements:
            if statement is self.block:
                body.append(_with(self.block, statements=tuple(self._block())))
                cut = m.Cut("close")
            elif isinstance(statement, n.Line):
                body.append(self._line(statement, cut, repeated=False))
            elif not isinstance(statement, n.Data | n.TableLine | n.Clock) and statement not in self.records.stated:
                body.append(statement)
        records, span = self.records, self.records.clock.span
        records.exits.sort(key=lambda exit: _TIES.index(exit.role))
        self.implied += [n.Name(exit.span, m.FOLLOWED) for exit in records.exits if exit.role != "event"][:1]
        criteria = [n.Include(name.span, name.name, name) for name in self.implied]
        body = [self._include(line) if isinstance(line, n.Include) else line for line in body]
        read = (n.name_of(ref) for line in body if isinstance(line, n.Include) for ref in n.references(line.condition))
        self.implied += (asked := [name for name in read if name.name in self._criteria])
        if self._trials:  # these are read at every opening, as its first covariates are
            measured = tuple(n.Line(name.span, "measure", (n.Item(name.span, (name,)),), None) for name in asked)
            body = [
                _with(own, statements=measured + own.statements) if isinstance(own, n.Each) else own for own in body
            ]
        # The checks need the records that make time zero or a decision, and the onsets.
        deciding = [m.Happened(records.zero), *(decision.reading for decision in records.decisions)]
        for table in dict.fromkeys(selection.table for selection in records.selections):
            for selection in records.own(table, *deciding):
                self.reader.register(selection, table.name.span)
        for derived, _, onset in records.onsets:
            records.dates.setdefault(onset, derived.span)
        keys = (
            records.id or n.Name(span, self._column("row", "the person")),
            n.Name(self.block.name.span, self.block.name.name),
        )
        statements = (_with(self.data, long=True, keys=keys), *criteria, *body, *self.added)
        return Spec(self.spec.source, statements, self.spec.findings, self.implied), records

    def _include(self, line: n.Include) -> n.Include:
        label, made = line.label or line.condition.span.one_line, len(self.records.derived)
        self.reader.role = "include"
        cut = m.Cut("opening", before=tuple(self.records.decisions)) if self._trials else m.Cut("opening", once=True)
        condition = self._rewritten(line.condition, label, cut)
        self._criteria |= {derived.name for derived in self.records.derived[made:]}
        return _with(line, condition=condition)

    # The block: what is known when the period opens, then its dated exits, then what is known at its close.

    def _block(self) -> Iterator[n.Statement]:
        statements = self.block.statements
        yield from (other for other in statements if not isinstance(other, n.Line))  # refused later
        lines = [line for line in statements if isinstance(line, n.Line)]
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

        decided_again = len(self.grid) > 1 and any(d.periods != 1 for d in self.records.decisions[earlier:])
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
            self.reader.role = line.role
            if line.at:
                self.spec.findings.add(refuse("records", "a date can fall in any period", line.at.span, "remove `at`"))
            for item in line.items:
                name, column = item.names[0], self._column(_written(item), item.names[0].name)
                twinned = line.role == "censor" and any(other.role != "censor" for other in lines)
                twin = n.Name(name.span, name.name + m.LATE)
                late = self._column(_written(item), twin.name) if twinned else None
                date: m.Date = m.TimeZero()  # it stands in for a wrong one, so that the rest can be checked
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
            given: list[Any] = [line for line in self.spec.all(kind) if line not in self.records.stated]
            if not any(line.name.name == twin.name for line in given):
                own = [line for line in given if line.name.name == name.name]
                yield from (_with(line, name=n.Name(line.name.span, twin.name)) for line in own)

    # Other lines

    def _line(self, line: n.Line, cut: m.Cut, repeated: bool) -> n.Line:
        self.reader.role = f"undated {line.role}" if line.role in EXITS else line.role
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
                derived = m.Derived(definition.name, happened, cut, name.name, item.span, periods, item.on)
                records.derived.append(derived)
            if line.role == "decide" and repeated:
                self.added.append(self._stays(name, item.span))
        elif definition:
            definition = self._rewritten(definition, name.name, cut, periods)
        by_role = {"decide": records.decisions, "censor": records.judged, "outcome": records.outcomes}
        by_role.get(line.role, []).extend(records.derived[known:])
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
        unity = n.Constant(span, 1.0)
        previous = n.Operation(span, "-", (n.Name(span, self.block.name.name), unity))
        text = f"{name.span.text}[{self.block.name.name}-1]"
        written = Span(Source(span.source.name, text), 0, len(text))
        return n.Known(span, name, unity, n.Subscript(written, name, previous))

    def _column(self, text: str, owner: str) -> str:
        name = text = " ".join(text.split())
        while name in self._taken:
            name = f"{text} for {owner}" if name == text else name + "'"
        self._taken.add(name)
        return name

    def _rewritten(
        self,
        expression: n.Expression,
        owner: str,
        cut: m.Cut,
        periods: int | None = None,
        comparison: n.Operation | None = None,
    ) -> n.Expression:
        """The expression, with a column in place of each reading of records."""
        if isinstance(expression, n.Call) and self.reader.is_reading(expression):
            name = self._column(expression.span.text, owner)
            if self.reader.role == "include" and expression.function.name == "tied":
                if self._trials:
                    hint = "declare a decision for each drug, and let a regime set both"
                    self.spec.findings.add(refuse("trials", "a nested trial has no index day", expression.span, hint))
                cut = m.Cut("state", once=True)  # it is asked of the index day's own records
            try:
                reading = self.reader.reading(expression)
            except SpecError as error:
                self.spec.findings.add(error)
                reading = m.Happened(m.TimeZero())  # it stands in, so that the rest can be checked
            derived = m.Derived(name, reading, cut, owner, expression.span, periods, expression, comparison)
            self.records.derived.append(derived)
            return n.Name(expression.span, name)
        if isinstance(expression, n.Name) and self.reader.table_of(expression):
            hint = f"summarise them, as in `last({expression.name} within 1 year)`"
            self.spec.findings.add(refuse("records", "a person has many such records", expression.span, hint))
        if not isinstance(expression, n.Call | n.Operation):
            return expression
        comparison = expression if isinstance(expression, n.Operation) and _compares(expression) else None
        operands = tuple(self._rewritten(part, owner, cut, periods, comparison) for part in n.operands(expression))
        return _with(expression, **{"arguments" if isinstance(expression, n.Call) else "operands": operands})


def _compares(operation: n.Operation) -> bool:
    with_constants = all(isinstance(operand, n.Constant) for operand in operation.operands[1:])
    return with_constants and operation.operator in (*COMPARISONS, "in", "starts with")


def _written(item: n.Item) -> str:
    when = f" when {item.definition.span.text}" if item.definition else ""
    return f"on {item.on.span.text if item.on else ''}{when}"

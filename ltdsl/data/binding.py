"""Match the columns that a spec reads to those that the table has. Numbers need only the header."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from ltdsl.compiler.program import Program
from ltdsl.compiler.sources import ColumnRead, SourceColumn, early_readers
from ltdsl.compiler.timeline import COVARIATES, Node, Variable
from ltdsl.compiler.values import Value, leaves
from ltdsl.data.codes import CodeCount
from ltdsl.data.comparisons import column_tests
from ltdsl.data.errors import examples
from ltdsl.data.frame import Frame
from ltdsl.data.labels import read_labels
from ltdsl.data.markers import markers
from ltdsl.data.uses import columns_with_gaps, find_needs
from ltdsl.data.words import read_words
from ltdsl.diagnostics import DataError, Diagnostic, Label, Span, listing


class Placed(NamedTuple):
    """How everyone in the table stands on the timeline, in the order of their ids."""

    program: Program
    eligible: pl.Series
    excluded: dict[str, pl.Series]  # by each criterion in turn
    exit: pl.Series  # the position of the node that ended follow-up, or one past the last
    series: Callable[[Value], pl.Series]
    entered: Sequence[pl.Series] = ()  # each nested trial. The eligible are then those who enter any


class Recorded(NamedTuple):
    """How many outcomes each person has in the data, in the order of their ids."""

    before: pl.Series  # follow-up begins
    later: pl.Series
    counted: pl.Series  # of the later ones, were the person eligible
    unplaced: int = 0  # records without a person or a date
    total: int | None = None  # where it is counted apart
    undecided: int = 0  # records that lack a value which the condition needs


class Binding:
    recorded: Recorded | None = None  # where the table that is bound no longer shows them all
    code_counts: Sequence[CodeCount] = ()

    def __init__(self, program: Program, frame: Frame) -> None:
        self.program, self.frame, self._opened = program, frame, frame
        self.names: dict[SourceColumn, str] = {}
        self._errors: dict[Span, Diagnostic] = {}
        layout, readings = program.layout, program.sources.readings
        self.id, self.time = (
            self._find((key.name,), key.span, "") if key else None for key in (layout.id, layout.time)
        )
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
        self.notes = _case_twins(frame, {self.names[r.column]: r.node.variable for r in readings})
        self._conform()

    def varied(self, variant: Program) -> "Binding":
        return Binding(variant, self.frame)

    def of_outcome(self, program: Program) -> "Binding":
        """As if the table had been opened for that outcome alone."""
        return self if program is self.program else Binding(program, self._opened)

    def screen(self, placed: Placed) -> list[Diagnostic]:
        """The findings that wait until it is known who is followed."""
        return []

    def columns_of(self, nodes: Iterable[Node]) -> list[str]:
        """The table's columns that these nodes are made from."""
        definitions = (self.program.sources.definitions[node.position] for node in nodes)
        return list({self.names[read.leaf]: None for value in definitions for read in leaves(value, "read")})

    def _held(self, read: SourceColumn) -> list[str]:
        return [name for name in read.candidates if name in self.frame.schema]

    def _find(self, candidates: tuple[str, ...], span: Span, when: str) -> str:
        found = [name for name in candidates if name in self.frame.schema]
        if len(found) > 1:  # the spelling that the table has wins over one in another letter case
            found = [name for name in found if name in self.frame.header] or found
        if len(found) > 1:
            message = f"{listing(found)} could each be `{span.text}`{when}"
            self._refuse("ambiguous-column", message, span, f"name the pattern: {span.text} = `{span.text}_{{t}}`")
        elif not found:
            error = self.frame.lacks(candidates, span)
            hint = error.hint
            if len(candidates) > 1 and span.text in self.frame.header:
                hint = "if it has one row for each person and time, write `data long by id, visit`"
            elif len(candidates) > 1:
                hint += f"; another pattern is written {span.text} = `{span.text} at {{t}}`"
            self._refuse(error.code, error.message, span, hint)
        return found[0] if found else ""

    def _refuse(self, code: str, message: str, span: Span, hint: str, *related: Label) -> None:
        self._errors.setdefault(span, Diagnostic(code, message, span, hint, related=related))

    def _check_types(self) -> None:
        for reading in self.program.sources.readings:
            name = self.names[reading.column]
            dtype = self.frame.schema[name]
            if not (dtype.is_numeric() or dtype in (pl.Boolean, pl.Null) or self.frame.is_text(name)):
                message = f"the column `{name}` holds {dtype.base_type()} values, not numbers or text"
                self._refuse("wrong-type", message, reading.span, "turn it into a number, such as days since entry")
        time = self.program.layout.time
        if time and self.time and not ((dtype := self.frame.schema[self.time]).is_numeric() or dtype == pl.Null):
            message = f"the time column `{self.time}` does not hold numbers"
            if self.frame.is_text(self.time):
                text = self.frame.column(self.time).cast(pl.String).drop_nulls()
                words = text.filter(text.cast(pl.Float64, strict=False).is_null())
                message += f": it has {examples(words)}" if len(words) else ", but text"
            self._refuse("wrong-type", message, time.span, "it must hold the times of the `each` line")

    def _check_sharing(self) -> None:
        """Lint has done this by name. In wide data, two names can still lead to one column."""
        if self.program.layout.long:
            return
        readers: dict[Hashable, list[ColumnRead]] = defaultdict(list)
        for reading in self.program.sources.readings:
            readers[self.names[reading.column]].append(reading)
        pairs = list(early_readers(self.program.timeline, readers))
        for readings in readers.values():
            bound = [r for r in readings if self.program.sources.definitions[r.node.position].op == "read"]
            pairs += [(bound[0], other) for other in bound[1:]]
            # A line that reads `x` at each time thereby says when `x_3` is known, to itself too.
            timed = (r for r in readings if r.node.variable.repeated and self.names[r.column] != r.column.fallback)
            if first := next(timed, None):
                pairs += [(r, first) for r in readings if r.node.variable.repeated and r.node.index < first.node.index]
        for early, last in pairs:
            both = listing([self.program.timeline.label(reading.node) for reading in (early, last)])
            message = f"the column `{self.names[early.column]}` is read for both {both}"
            hint = "a column is known only from the last line that reads it, and is bound once"
            self._refuse("ambiguous-column", message, early.span, hint, Label(last.span, "also read here"))

    def _conform(self) -> None:
        """Read labels and words as the spec means them. In wide data, all of a variable's columns are read alike."""
        program, frame = self.program, self.frame
        worded = {*filter(frame.is_text, frame.schema), *frame.labels, *frame.doubts} - {self.id, self.time}
        if not worded:
            return
        groups: dict[str, dict[str, Span]] = defaultdict(dict)
        bound: dict[str, Variable] = {}
        for node, read, span, _ in program.sources.readings:
            groups[read.name].setdefault(self.names[read], span)
            if program.sources.definitions[node.position].op == "read":
                bound[read.name] = node.variable
        needs, cluster = find_needs(program), program.units.get("cluster")
        tests = [column_tests(study) for study in program.with_variants]
        with_gaps = columns_with_gaps(program)
        for written, group in groups.items():
            if not worded & group.keys():
                continue
            variable, span, need = bound.get(written), next(iter(group.values())), needs[written]
            is_cluster = bool(variable and cluster and cluster.name == variable.name)
            is_term = bool(variable and variable.role in COVARIATES and not (need or is_cluster or variable.implied))
            named = {level for own in tests for _, level in own[written]}
            blanks = markers(named, is_term and written not in with_gaps, is_cluster)
            for name in group:
                if name in frame.doubts and (need or not is_term):  # the scale of a model's term changes nothing
                    raise DataError(frame.doubts[name]._replace(span=span))
            self.frame, notes = read_labels(self.frame, list(group), need, variable, span)
            self.notes += notes
            if not is_cluster:
                self.frame = read_words(self.frame, list(group), need, variable)
            for name in group.keys() - {self.id, self.time}:
                self.frame = self.frame.without(name, blanks)


def _case_twins(frame: Frame, used: Mapping[str, Variable]) -> list[Diagnostic]:
    """Where the table has both `age` and `Age` and the spec names one, the other may be the one that is meant."""
    by_letters: dict[str, list[str]] = defaultdict(list)
    for name in frame.header:
        by_letters[name.strip().casefold()].append(name)
    notes: dict[Variable, Diagnostic] = {}
    for name, variable in used.items() if len(by_letters) < len(frame.header) else ():
        alike = by_letters[name.casefold()]
        if len(alike) > 1 and any(twin.strip() not in frame.schema for twin in alike):
            message = f"{frame.name} has the columns {listing(alike)}, which differ only by case; `{name}` is read"
            hint = "if that is the one you mean, rename or remove the other"
            notes.setdefault(variable, Diagnostic("ambiguous-column", message, variable.span, hint, "note"))
    return list(notes.values())

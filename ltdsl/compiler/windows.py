"""Subscripts such as `x[t-1]`, windows such as `x[..t]`, their summaries, and `since`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ltdsl.compiler.findings import Findings, refuse
from ltdsl.compiler.grid import index_of
from ltdsl.compiler.openings import reads_trial
from ltdsl.compiler.operators import SINCE, SUMMARIES
from ltdsl.compiler.running import Blocks, Element, fold_stretch
from ltdsl.compiler.timeline import Node, Timeline
from ltdsl.compiler.values import ABSENT, BLOCK, INVALID, Value, Values
from ltdsl.diagnostics import Span, SpecError
from ltdsl.syntax import nodes as n

_FOLD_OF = {"min": "lowest", "max": "highest"}


class Scope(NamedTuple):
    """Where an expression is read."""

    now: int  # the index of `t`
    untreated_before: bool = False  # a binary decision is 0 before the first time
    limit: int | None = None  # values from this position on fall back to the latest before it
    back: int | None = None  # within a window: how many times before its end
    parameters: tuple[tuple[str, float | str], ...] = ()
    deciding: Node | None = None  # in a regime's rule
    column: Callable[[n.Name], Value | None] | None = None  # in a definition: the table's own columns
    skipping: bool = False  # what lies before the first time is missing, so `and`, `or` and `if` can still decide
    trial: int | None = None  # the index of `trial`


def is_summary(expression: n.Expression) -> bool:
    if not isinstance(expression, n.Call) or len(expression.arguments) != 1:
        return False
    return expression.function.name in (*SUMMARIES, *SINCE)


def open_windows(expression: n.Expression) -> Iterator[n.Window]:
    """The windows in an expression that no summary within it closes."""
    if isinstance(expression, n.Window):
        yield expression
    elif not is_summary(expression):
        for operand in n.operands(expression):
            yield from open_windows(operand)


def _counts_time(expression: n.Expression) -> bool:
    is_since = isinstance(expression, n.Call) and expression.function.name in SINCE
    return is_since or any(map(_counts_time, n.operands(expression)))


class WindowResolver(ABC):
    """All that concerns an expression's times. `Resolver` adds its names, features and functions."""

    def __init__(self, timeline: Timeline, findings: Findings) -> None:
        self.timeline, self.findings, self.values = timeline, findings, Values()
        self.blocks: dict[object, Blocks] = {}  # of windows that read the same at every time
        # Every value holds a bit for each node, so the same work costs more on a long timeline.
        self._cost = 1 + len(timeline.nodes) // 15_000

    @abstractmethod
    def resolve(self, expression: n.Expression, scope: Scope) -> Value: ...

    @abstractmethod
    def first_index(self, expression: n.Expression) -> int: ...

    def skippable(self, expression: n.Expression, scope: Scope) -> Value:
        """The value for a summary, `since` or `coalesce`, which pass over it only for the people who lack it."""
        value = self.resolve(expression, scope)
        return self.resolve(expression, scope._replace(skipping=True)) if value is ABSENT else value

    def index_of(self, reference: n.Reference, scope: Scope) -> int:
        """The time that a reference reads."""
        if isinstance(reference, n.Name):
            return scope.now
        name = reference.name.name
        variable = self.timeline.variables.get(name)
        if (variable and not variable.repeated) or not self.timeline.has_block:
            message = f"`{name}` has one value, so it takes no subscript"
            raise refuse("type", message, reference.span, f"write `{name}`")
        if isinstance(reference, n.Subscript):
            return self.subscript(reference.at, scope)
        if scope.back is None:
            hint = f"summarise it, as in `mean({reference.span.text})`"
            raise refuse("type", "a window holds several values", reference.span, hint)
        return self._ends(reference, scope)[1] - scope.back

    def subscript(self, at: n.Expression, scope: Scope) -> int:
        """`t - 1` counts grid times back; a number is a time on the grid."""
        if self._moves(at):
            if isinstance(at, n.Name):
                return scope.now if self.is_relative(at) else self.opening(at, scope)
            if isinstance(at, n.Operation) and at.operator in "+-" and self._moves(at.operands[0]):
                shift = sum(self._number(operand, scope) for operand in at.operands[1:])
                if shift % 1 == 0:
                    return self.subscript(at.operands[0], scope) + int(shift if at.operator == "+" else -shift)
            raise self._not_a_time(at.span)
        return index_of(self.timeline.times, self._number(at, scope), at.span)

    def is_relative(self, at: n.Expression) -> bool:
        return any(n.name_of(reference).name == self.timeline.clock for reference in n.references(at))

    def from_opening(self, at: n.Expression) -> bool:
        return bool(self.timeline.openings) and any(n.name_of(name).is_word("trial") for name in n.references(at))

    def _moves(self, at: n.Expression) -> bool:
        return self.is_relative(at) or self.from_opening(at)

    def opening(self, word: n.Name, scope: Scope) -> int:
        if scope.trial is None:
            hint = "it serves rules, outcome models, MSMs, `include` and `by`; what people did knows no trial"
            hint += f". For a column of that name, write it in backticks: `{word.name}`"
            raise refuse("trials", f"`{word.name}` has no value here", word.span, hint)
        return scope.trial

    def _number(self, expression: n.Expression, scope: Scope) -> float:
        value = self.resolve(expression, scope._replace(column=None))
        if value is INVALID:
            raise SpecError
        if not isinstance(value.leaf, float) or self._moves(expression):
            raise self._not_a_time(expression.span)
        return value.leaf

    def _not_a_time(self, span: Span) -> SpecError:
        clock = self.timeline.clock
        hint = f"write a time such as `3`, or whole steps from now such as `{clock}-1`"
        return refuse("grid", "this subscript is not a time on the grid", span, hint)

    def fold(self, op: str, element: Element, indices: range, kept: Blocks, limit: int | None) -> Value:
        self.findings.spend(self._cost * min(len(indices), BLOCK) // 2)
        return fold_stretch(self.values, op, element, indices, kept, limit)

    def _ends(self, window: n.Window, scope: Scope) -> tuple[int | None, int]:
        start = self.subscript(window.start, scope) if window.start else None
        end = self.subscript(window.end, scope) if window.end else len(self.timeline.times) - 1
        return start, end

    def offsets(self, expression: n.Expression, scope: Scope) -> range:
        """The `Scope.back` of each of the window's times, the earliest first.

        The window is cut to the times that exist, and one time after the grid, which stands for all later ones.
        """
        windows = list(open_windows(expression))
        spans = [self._ends(window, scope) for window in windows]
        if len({None if start is None else end - start for start, end in spans}) > 1:
            hint = "windows in one expression are paired time by time"
            raise refuse("type", "these windows differ in length", expression.span, hint)
        (start, end), first = spans[0], windows[0]
        if start is not None and start > end and first.start and first.end:  # noqa: SIM102
            if self.is_relative(first.start) == self.is_relative(first.end):
                raise refuse("grid", "this window ends before it starts", first.span, "put the earlier time first")
        earliest = min(last - self.first_index(window) for window, (_, last) in zip(windows, spans, strict=True))
        earliest = earliest if start is None else min(earliest, end - start)
        latest = max(0, min(earliest, end - len(self.timeline.times)))
        return range(earliest, latest - 1, -1)

    def _summarised(self, op: str, expression: n.Expression, scope: Scope, skips: bool = True) -> Value:
        """A summary of the expression at its window's times. `count` counts those with a value.

        Without `skips`, a time at which any part of it lies before the first is left out for everyone.
        """
        values, windows = self.values, list(open_windows(expression))
        last = [self._ends(window, scope)[1] for window in windows]
        kept: Blocks = {}
        others = [reference for reference in n.references(expression) if reference not in windows]
        if all(self._is_timeless(reference, scope) for reference in others) and not _counts_time(expression):
            # It reads the same at every `t`, so what is made of it is kept.
            read_as = (skips or scope.skipping, scope.untreated_before, scope.parameters * bool(others))
            kept = self.blocks.setdefault((op, expression, *read_as, *(end - last[0] for end in last)), {})

        def element(index: int, limit: int | None) -> Value:
            read = self.skippable if skips else self.resolve
            value = read(expression, scope._replace(back=last[0] - index, limit=limit))
            return (
                values.apply("not", values.apply("missing", value)) if op == "count" and value is not ABSENT else value
            )

        backs = self.offsets(expression, scope)
        indices = range(last[0] - backs.start, last[0] - backs.stop)
        return self.fold("sum" if op == "count" else op, element, indices, kept, scope.limit)

    def _is_timeless(self, reference: n.Reference, scope: Scope) -> bool:
        if not isinstance(reference, n.Name) or scope.column:
            return False
        variable = self.timeline.variables.get(reference.name)
        return reference.name in dict(scope.parameters) or bool(variable and not variable.repeated)

    def summary(self, call: n.Call, scope: Scope) -> Value:
        function, (argument,) = call.function.name, call.arguments
        values = self.values
        if not any(open_windows(argument)):
            hint = f"write it as in `{function}(x[..{self.timeline.clock}])`"
            raise refuse("type", f"`{function}` summarises a window, and there is none", call.span, hint)
        # Check the names even where the window is empty.
        if (latest := self.resolve(argument, scope._replace(back=0))) is INVALID:
            return INVALID
        if function not in ("sum", "count", "any", "all"):
            has_none = latest is ABSENT and self._summarised("last", argument, scope, skips=False) is values.missing
            if has_none or not self.offsets(argument, scope):
                return ABSENT  # like a lag, it reaches only before the first time
        if function != "mean":
            return self._summarised(_FOLD_OF.get(function, function), argument, scope)
        count = self._summarised("count", argument, scope)
        # Dividing by a missing count, not by 0, makes the mean of nothing missing.
        divisor = values.apply("if", count, count, values.missing)
        return values.apply("/", self._summarised("sum", argument, scope), divisor)

    def since(self, call: n.Call, scope: Scope) -> Value:
        """Grid times since the condition first, or last, held."""
        values, (condition,) = self.values, call.arguments
        now = min(scope.now, len(self.timeline.times))
        trial = scope.trial if reads_trial(condition) else None
        kept = self.blocks.setdefault((call, scope.untreated_before, scope.parameters, trial), {})

        def time_if_held(index: int, limit: int | None) -> Value:
            then = scope._replace(now=index, limit=limit, back=None, deciding=None, column=None)
            held = self.skippable(condition, then)
            return values.apply("if", held, values.constant(index), values.missing)

        fold = "lowest" if call.function.name == "since" else "highest"
        indices = range(self.first_index(condition), now + 1)
        return values.apply("-", values.constant(now), self.fold(fold, time_if_held, indices, kept, scope.limit))

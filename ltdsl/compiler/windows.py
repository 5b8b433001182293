"""Windows such as `x[..t]`, their summaries, and `since`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ltdsl.compiler.findings import refuse
from ltdsl.compiler.operators import SUMMARIES
from ltdsl.compiler.values import ABSENT, INVALID, Value
from ltdsl.syntax import nodes as n

if TYPE_CHECKING:
    from ltdsl.compiler.resolver import Resolver, Scope

_FOLD_OF = {"min": "lowest", "max": "highest"}


def is_summary(expression: n.Expression) -> bool:
    if not isinstance(expression, n.Call) or len(expression.arguments) != 1:
        return False
    return expression.function.name in (*SUMMARIES, "since", "since_last")


def open_windows(expression: n.Expression) -> Iterator[n.Window]:
    """The windows in an expression that no summary within it closes."""
    if isinstance(expression, n.Window):
        yield expression
    elif not is_summary(expression):
        for operand in n.operands(expression):
            yield from open_windows(operand)


def ends(resolver: Resolver, window: n.Window, scope: Scope) -> tuple[int | None, int]:
    start = resolver.subscript(window.start, scope) if window.start else None
    end = resolver.subscript(window.end, scope) if window.end else len(resolver.timeline.times) - 1
    return start, end


def offsets(resolver: Resolver, expression: n.Expression, scope: Scope) -> range:
    """The `Scope.back` of each of the window's times, the earliest first.

    The window is cut to the times that exist, and one time after the grid, which stands for all later ones.
    """
    windows = list(open_windows(expression))
    spans = [ends(resolver, window, scope) for window in windows]
    if len({None if start is None else end - start for start, end in spans}) > 1:
        hint = "windows in one expression are paired time by time"
        raise refuse("type", "these windows differ in length", expression.span, hint)
    (start, end), first = spans[0], windows[0]
    if start is not None and start > end and first.start and first.end:  # noqa: SIM102
        if resolver.is_relative(first.start) == resolver.is_relative(first.end):
            raise refuse("grid", "this window ends before it starts", first.span, "put the earlier time first")
    earliest = min(last - resolver.first_index(window) for window, (_, last) in zip(windows, spans, strict=True))
    earliest = earliest if start is None else min(earliest, end - start)
    latest = max(0, min(earliest, end - len(resolver.timeline.times)))
    return range(earliest, latest - 1, -1)


def _elements(resolver: Resolver, expression: n.Expression, scope: Scope) -> list[Value]:
    """The expression at each of its window's times that exist."""
    windows = list(open_windows(expression))
    last = [ends(resolver, window, scope)[1] for window in windows]
    # An expression of windows alone reads the same at every `t`, so its elements are kept.
    kept: dict[int, Value] = {}
    if len(windows) == sum(1 for _ in n.references(expression)):
        kept = resolver.elements.setdefault((expression, scope.untreated_before, *(end - last[0] for end in last)), {})

    elements = []
    for back in offsets(resolver, expression, scope):
        index = last[0] - back
        if index not in kept:
            kept[index] = resolver.resolve(expression, scope._replace(back=back, limit=None))
        value = kept[index]
        if scope.limit is not None and value.inputs >> scope.limit:
            value = resolver.resolve(expression, scope._replace(back=back))
        if value is not ABSENT:
            elements.append(value)
    return elements


def summary(resolver: Resolver, call: n.Call, scope: Scope) -> Value:
    function, (argument,) = call.function.name, call.arguments
    values = resolver.values
    if not any(open_windows(argument)):
        hint = f"write it as in `{function}(x[..{resolver.timeline.clock}])`"
        raise refuse("type", f"`{function}` summarises a window, and there is none", call.span, hint)
    # Check the names even where the window is empty.
    if resolver.resolve(argument, scope._replace(back=0)) is INVALID:
        return INVALID
    elements = _elements(resolver, argument, scope)
    if function not in ("count", "mean"):
        return values.fold(_FOLD_OF.get(function, function), elements)
    count = values.fold("sum", [values.apply("not", values.apply("missing", value)) for value in elements])
    if function == "count":
        return count
    # Dividing by a missing count, not by 0, makes the mean of nothing missing.
    divisor = values.apply("if", count, count, values.missing)
    return values.apply("/", values.fold("sum", elements), divisor)


def since(resolver: Resolver, call: n.Call, scope: Scope) -> Value:
    """Grid times since the condition first, or last, held."""
    values, (condition,) = resolver.values, call.arguments
    now = min(scope.now, len(resolver.timeline.times))
    kept = resolver.elements.setdefault((call, scope.untreated_before, scope.parameters), {})

    def time_if_held(index: int, limit: int | None) -> Value:
        held = resolver.resolve(condition, scope._replace(now=index, limit=limit, deciding=None, column=None))
        return values.apply("if", held, values.constant(index), values.missing)

    times = []
    for index in range(resolver.first_index(condition), now + 1):
        if index not in kept:
            kept[index] = time_if_held(index, None)
        gives_way = scope.limit is not None and kept[index].inputs >> scope.limit
        times.append(time_if_held(index, scope.limit) if gives_way else kept[index])
    fold = "lowest" if call.function.name == "since" else "highest"
    return values.apply("-", values.constant(now), values.fold(fold, times))

"""Lists of times, such as `0..24 step 6` and `1, 4`."""

from bisect import bisect_left
from collections.abc import Sequence

from ltdsl.compiler.findings import TooLargeError, refuse
from ltdsl.diagnostics import Span, listing, literal
from ltdsl.syntax import nodes as n
from ltdsl.util import limits


def listed(times: n.Times) -> list[float | str]:
    values: list[float | str] = []
    for part in times.parts:
        values += [part.value] if isinstance(part, n.Constant) else _stretch(part, limits.TIMES - len(values))
    if len(values) > limits.TIMES:
        raise _too_many(times.span)
    return values


def _too_many(span: Span) -> TooLargeError:
    return TooLargeError(f"a list holds at most {limits.TIMES:,} times", span, "use a coarser `step`")


def _stretch(stretch: n.Stretch, room: int) -> list[float]:
    step = 1.0 if stretch.step is None else stretch.step
    if step <= 0 or stretch.end < stretch.start:
        raise refuse("grid", "a range must rise", stretch.span, "write it as in `0..24 step 6`")
    steps = (stretch.end - stretch.start) / step
    if steps >= room:
        raise _too_many(stretch.span)
    if abs(steps - round(steps)) > 1e-9:
        message = f"steps of {literal(step)} do not land on {literal(stretch.end)}"
        raise refuse("grid", message, stretch.span, "change the end or the step, or list the times")
    return [round(stretch.start + i * step, 12) + 0.0 for i in range(round(steps) + 1)]  # -0.0 would name no column


def grid_of(times: n.Times) -> tuple[float, ...]:
    grid = tuple(map(float, listed(times)))
    if list(grid) != sorted(set(grid)):
        raise refuse("grid", "the times must rise", times.span, "list each once, in order")
    return grid


def index_of(grid: Sequence[float], time: float, span: Span) -> int:
    index = bisect_left(grid, time)
    if index == len(grid) or grid[index] != time:
        hint = f"its times are {listing([literal(time) for time in grid], 12, quote='')}"
        raise refuse("grid", f"time {literal(time)} is not on the grid", span, hint)
    return index


def indices_of(grid: Sequence[float], times: n.Times) -> list[int]:
    """Where the times lie on the grid. Without a step, `a..b` is every grid time between."""
    indices: set[int] = set()
    for part in times.parts:
        if isinstance(part, n.Stretch) and part.step is None and part.start <= part.end:
            indices.update(range(index_of(grid, part.start, part.span), index_of(grid, part.end, part.span) + 1))
        else:
            indices.update(index_of(grid, float(time), part.span) for time in listed(n.Times(part.span, (part,))))
    return sorted(indices)

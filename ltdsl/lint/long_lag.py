"""long-lag: on a grid whose step is not 1, a lag reaches back further than the grid has times.

`x[t-6]` is six grid times back. On `0..24 step 6`, whoever writes it means six months.
"""

from collections.abc import Iterator
from itertools import pairwise

from ltdsl.compiler.program import Program
from ltdsl.diagnostics import Diagnostic, literal
from ltdsl.syntax import nodes as n


def check(program: Program) -> Iterator[Diagnostic]:
    times, clock = program.timeline.times, program.timeline.clock
    if all(later - earlier == 1 for earlier, later in pairwise(times)):
        return
    for reference in (part for part in program.syntax if isinstance(part, n.Subscript | n.Window)):
        match reference.at if isinstance(reference, n.Subscript) else reference.start:
            case n.Operation(operator="-", operands=[n.Name(name=name), n.Constant(value=float(lag))]) as at:
                if name == clock and lag >= len(times) - program.resolver.first_index(reference):
                    message = f"`{at.span.one_line}` is {literal(lag)} grid times back, but the grid has {len(times)}"
                    hint = f"whatever the step, the previous time is `{clock}-1`, and all times so far are `..{clock}`"
                    yield Diagnostic("long-lag", message, at.span, hint)

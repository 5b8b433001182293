"""reduced-history: a denominator model drops earlier values, or sees them only through a summary.

That is often right, but it is an assumption: two histories with one count may differ in their
chance of treatment.
"""

from collections.abc import Iterator

from ltdsl.compiler.findings import spelled
from ltdsl.compiler.program import Program
from ltdsl.compiler.timeline import Variable, before, last_of
from ltdsl.diagnostics import Diagnostic, listing
from ltdsl.lint.reach import MOST_LISTED, ModelReach, model_reaches


def check(program: Program) -> Iterator[Diagnostic]:
    for model in model_reaches(program):
        dropped = summarised = 0
        for reach in model.fits:
            # The latest values of stale and omitted variables have warnings of their own.
            warned = sum(variable.bits for variable in model.omitted)
            for variable in model.stale:
                warned |= last_of(variable.bits & before(reach.fit.node.position))
            dropped |= reach.expected & ~reach.reached & ~warned
            summarised |= reach.expected & reach.reached & ~reach.whole
        losses = {
            "drops earlier values of": program.timeline.variables_in(dropped),
            "sees only a summary of": program.timeline.variables_in(summarised),
        }
        if dropped or summarised:
            said = " and ".join(f"{loss} {listing(variables)}" for loss, variables in losses.items() if variables)
            variables = program.timeline.variables_in(dropped | summarised)[:MOST_LISTED]
            ignored = ", ".join(_window(program, model, variable) for variable in variables)
            line = f"assume {spelled(model.name)} ignores {ignored}"
            message, hint = f"the model for `{model.name}` {said}", f"if that is intended, state it, as in `{line}`"
            yield Diagnostic("reduced-history", message, model.span, hint, "note", assumption=line)


def _window(program: Program, model: ModelReach, variable: Variable) -> str:
    """The variable's values that do not enter whole, at the model's last time."""
    last = model.fits[-1]
    lost = next(program.timeline.members(variable.bits & last.expected & ~last.whole), None)
    if lost is None or not variable.repeated:
        return spelled(variable.name)
    lag = last.fit.node.index - lost.index
    return f"{spelled(variable.name)}[..{program.timeline.clock}{f'-{lag}' * bool(lag)}]"

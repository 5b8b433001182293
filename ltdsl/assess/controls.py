"""A negative control is an outcome that the treatment should not affect, so an effect on it is a sign of bias."""

from collections.abc import Iterator

from ltdsl.assess.run import Run
from ltdsl.diagnostics import Diagnostic
from ltdsl.engine.inference.rows import Row


def control_effects(run: Run, controls: list[Run]) -> Iterator[Diagnostic]:
    """Bonferroni's correction is over all of a study's controls, or one of ten would often show an effect by chance."""
    program = run.cohort.program
    tests = sum(len(_tested(control)) for control in controls)
    for (subgroup, regime, reference), row in _tested(run).items() if program.is_control else ():
        if row.p_value is not None and row.p_value * tests < 1 - program.settings.level:
            outcome = program.timeline.outcome
            message = f"the negative control `{outcome.name}` differs between `{regime}` and `{reference}` "
            message += "by more than chance explains" + f" (subgroup {subgroup})" * bool(subgroup)
            hint = "the other estimates may share its bias: look for a missing confounder, or for outcomes "
            hint += "that are recorded more fully in one arm"
            yield Diagnostic("control-effect", message, outcome.span, hint, "warning")


def _tested(run: Run) -> dict[tuple[str | None, str | None, str], Row]:
    """Each comparison's difference, at the last time at which it has a test; in subgroups only if not in everyone."""
    rows = {
        (part.subgroup, row.regime, row.reference): row
        for part in run.parts
        for row in sorted(part.analysis.rows, key=lambda row: row.time or 0)
        if row.reference
        and row.p_value is not None
        and (row.measure, row.method) == ("difference", part.assessed_method)
    }
    return {key: row for key, row in rows.items() if key[0] is None or (None, *key[1:]) not in rows}

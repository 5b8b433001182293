"""All that a study asks of one cohort: its `estimate` lines, their survival measures, and its MSMs."""

from collections.abc import Sequence

from ltdsl.compiler.program import Contrast
from ltdsl.engine.analysis import Analysis, analyse
from ltdsl.engine.context import Context
from ltdsl.engine.nuisance.denominators import Probabilities


def analyse_everything(
    context: Context, contrasts: Sequence[Contrast], with_msms: bool, probabilities: Probabilities | None = None
) -> Analysis:
    """It fits no denominator whose `probabilities` are given."""
    program = context.program
    analysis = (
        analyse(context, contrasts, probabilities)
        if contrasts
        else Analysis(context, [], [], [], probabilities or {}, {}, [], {})
    )
    if contrasts and program.settings.measures:
        from ltdsl.engine.estimands.survival import survival_rows

        analysis.rows += survival_rows(analysis)
    for msm in program.msms if with_msms else ():
        from ltdsl.engine.msm.run import add_msm

        add_msm(analysis, msm)
    return analysis

"""All that a study asks of one cohort: its `estimate` lines, their survival measures, and its MSMs."""

from collections.abc import Sequence

from ltdsl.compiler.program import Contrast
from ltdsl.engine.analysis import Analysis, analyse
from ltdsl.engine.context import Context


def analyse_everything(context: Context, contrasts: Sequence[Contrast], with_msms: bool) -> Analysis:
    program = context.program
    analysis = analyse(context, contrasts) if contrasts else Analysis(context, [], [], [], {}, {}, [], {})
    if contrasts and program.settings.measures:
        from ltdsl.engine.survival import survival_rows

        analysis.rows += survival_rows(analysis)
    for msm in program.msms if with_msms else ():
        from ltdsl.engine.msm.run import add_msm

        add_msm(analysis, msm)
    return analysis

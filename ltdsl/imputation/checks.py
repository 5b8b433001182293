"""Refuse to impute where the recorded values cannot say what the missing ones are like."""

from collections import Counter

import numpy as np

from ltdsl.diagnostics import DataError, Diagnostic
from ltdsl.engine.context import Context
from ltdsl.imputation.predictors import ImputationTerms
from ltdsl.imputation.trajectories import Trajectory
from ltdsl.util import limits

FEWEST_RECORDED = 10  # values at one time, for a model
_FEW_AT_RISK = 50


def check_recorded(context: Context, terms: ImputationTerms, own: Trajectory) -> None:
    name, span = own.variable.name, own.variable.span
    if own.share_missing() and own.coding.is_discrete and len(own.coding.levels) > limits.IMPUTED_LEVELS:
        message = f"`{name}` has {len(own.coding.levels):,} levels, and an imputed category at most"
        raise DataError(Diagnostic("limit", f"{message} {limits.IMPUTED_LEVELS}", span, "merge its rare levels"))
    _check_each_time(context, own)
    _check_each_group(context, terms, own)


def _check_each_time(context: Context, own: Trajectory) -> None:
    for earlier, node in zip([None, *own.nodes], own.nodes, strict=False):
        recorded, gaps = len(own.recorded[node]), own.gaps[node]
        if not len(gaps) or recorded >= FEWEST_RECORDED:
            continue
        has_last = earlier and np.isin(gaps, np.r_[own.recorded[earlier], own.gaps[earlier]]).all()
        if not has_last or recorded + len(gaps) > _FEW_AT_RISK:
            message = f"`{node.name}`{context.program.timeline.at(node)} is recorded for {recorded} of "
            message += f"{recorded + len(gaps):,} people, which is too few to impute it from"
            hint = "leave it out, or declare it `else flagged`"
            if own.variable.repeated:
                hint = "give its line the times at which it is measured, as in `at 1, 12`, or add `carried`"
            raise DataError(Diagnostic("imputed", message, own.variable.span, hint))


def _check_each_group(context: Context, terms: ImputationTerms, own: Trajectory) -> None:
    """Its links to the decision and the outcome make it a confounder, and need values at each of their levels."""
    recorded, gaps = Counter[tuple[str, int]](), Counter[tuple[str, int]]()
    for node, end in zip(own.nodes, [*(node.position for node in own.nodes[1:]), terms.end], strict=True):
        for name, levels in terms.groups(node, context.sample.followed[node.position], end).items():
            for counts, people in ((recorded, own.recorded[node]), (gaps, own.gaps[node])):
                counts.update({(name, k): int(count) for k, count in enumerate(np.bincount(levels[people] + 1)[1:])})
    for (name, level), lacking in gaps.items():
        known = recorded[name, level]
        expected = (known + lacking) * (1 - own.share_missing())
        if expected >= FEWEST_RECORDED and known < min(FEWEST_RECORDED, expected / 10):
            message = f"at one level of `{name}`, only {known} of the {known + lacking:,} values of "
            message += f"`{own.variable.name}` are recorded, so the data cannot say what it is like there"
            hint = f"if `{name}` is why it is missing, use an earlier value or leave it out: a flag would look ahead"
            raise DataError(Diagnostic("imputed", message, own.variable.span, hint))

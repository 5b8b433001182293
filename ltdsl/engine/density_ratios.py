"""A continuous decision's density under a regime over its observed density, by classification.

Each person gives two rows, one with the observed decision and one with the regime's. The odds that a
row is the regime's are the ratio (Díaz, Williams, Hoffman and Schenck, JASA 2023).
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ltdsl.arrays import Floats, count, indices
from ltdsl.compiler.lotteries import left_alone
from ltdsl.compiler.program import Fit, Named, Regime
from ltdsl.compiler.terms import Factor
from ltdsl.compiler.timeline import Node
from ltdsl.compiler.values import Value
from ltdsl.diagnostics import Diagnostic
from ltdsl.engine.context import Context, Response
from ltdsl.engine.denominators import choosing, observed, strata
from ltdsl.engine.fitting import Task, fit_folds, predict_held_out
from ltdsl.engine.interface import Block
from ltdsl.learners.links import CERTAIN, Link

_CHECKED = 4_000  # people, at most, in the check of a ratio
_LARGEST_GAP = 0.03  # between two distribution functions


def density_ratios(context: Context, regime: Regime, pool: Sequence[Fit]) -> dict[Node, Floats]:
    """At each of a model's nodes, for those followed just before it. It is 1 for whoever is left alone."""
    ratios = {one.node: np.ones(context.sample.followed[one.node.position]) for one in pool}
    for stratum, blocks in strata(context, [_moved(context, regime, one) for one in pool]).items():
        as_observed = [_with_decision(block, context.program.values.cell(block.fit.node)) for block in blocks]
        as_shifted = [_with_decision(block, _shifted(context, regime, block.fit.node).value) for block in blocks]
        sizes = [count(block.rows) for block in blocks]
        y = np.repeat(np.array([[0, 1]], np.int8), sum(sizes), axis=1)
        task = Task(as_observed + as_shifted, y, Link.LOGIT, None, [Response(regime=regime.name)], stratum)
        if any(regressions := fit_folds(context, task)):
            log_odds = predict_held_out(context, regressions)[0, : sum(sizes)].clip(-CERTAIN, CERTAIN)
            for block, part in zip(blocks, np.split(np.exp(log_odds), np.cumsum(sizes)[:-1]), strict=True):
                ratios[block.fit.node][block.rows] = part
                _check_balance(context, regime, block, part)
    return ratios


def _shifted(context: Context, regime: Regime, node: Node) -> Named:
    (branch,) = regime.lotteries[node].given(context.program.values, node).branches
    return regime.rules[node]._replace(value=branch.decision)


def _moved(context: Context, regime: Regime, model: Fit) -> Block:
    """Those who have a choice, and whose history lets the regime change it."""
    node, rows, subject = model.node, choosing(context, model), f"the regime `{regime.name}`"
    if (context.cohort.numbers(_shifted(context, regime, node), rows, subject) == observed(context, node)[rows]).all():
        return Block(model, slice(0, 0))
    rule = regime.rules[node]
    if not (alone := left_alone(context.program.values, rule.value)).is_constant:
        rows = indices(rows)[context.cohort.numbers(rule._replace(value=alone), rows, subject) == 0]
    return Block(model, rows)


def _check_balance(context: Context, regime: Regime, block: Block, ratio: Floats) -> None:
    """Weighted by a right ratio, the observed decisions are distributed like the regime's."""
    node, sample = block.fit.node, context.sample
    some = slice(None, None, 1 + len(ratio) // _CHECKED)
    people, ratio = indices(block.rows)[some], ratio[some]
    taken, given = (
        observed(context, node)[people],
        context.cohort.array(_shifted(context, regime, node).value)[0][people],
    )
    cuts = np.quantile(taken[:: 1 + len(taken) // 200], np.linspace(0.1, 0.9, 9))[:, None]
    weights = np.ones(len(people)) if sample.fit_weights is None else sample.fit_weights[people]
    if not weights.any():
        return
    shares = weights / weights.sum()
    gaps = (taken <= cuts) * (ratio / (ratio @ shares)) - (given <= cuts)  # (cuts, people)
    repeats = 1 if sample.frequency is None else np.maximum(sample.frequency[people], 1)
    mean, se = np.abs(gaps @ shares), np.sqrt(gaps**2 @ (shares**2 / repeats))
    if ((mean > _LARGEST_GAP) & (mean > 4.5 * se)).any():
        message = f"the weights for `{regime.name}` do not reproduce its distribution of `{node.name}`<when>"
        hint = (
            f"the estimate rests on the outcome model: give the model for `{node.name}` a flexible learner, "
            "as in `using boosting`; or, if it has few values, declare it a `category`"
        )
        context.notes.add(Diagnostic("poor-ratio", message, regime.rules[node].span, hint, "warning"), [node])


def _with_decision(block: Block, decision: Value) -> Block:
    term = (Factor(block.fit.node.name, None, decision),)
    return block._replace(fit=replace(block.fit, terms=(*block.fit.terms, term)))

"""A continuous decision's density under a regime over its observed density, by classification.

Each person gives two rows, one with the observed decision and one with the regime's. The odds that a
row is the regime's are the ratio (Díaz, Williams, Hoffman and Schenck, JASA 2023).
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ltdsl.compiler.program import Fit, Regime
from ltdsl.compiler.stochastic import left_alone
from ltdsl.compiler.terms import Factor
from ltdsl.compiler.timeline import Node
from ltdsl.compiler.values import Value
from ltdsl.diagnostics import Diagnostic
from ltdsl.engine.context import Context
from ltdsl.engine.findings import Log, Note, Response
from ltdsl.engine.interface import Block
from ltdsl.engine.nuisance.choose import choose, choose_for_shifts
from ltdsl.engine.nuisance.denominators import choosing, strata
from ltdsl.engine.nuisance.draws import Rule
from ltdsl.engine.nuisance.fitting import Task, findings_of, fit_folds, predict_held_out
from ltdsl.learners.glm.regression import Glm
from ltdsl.learners.links import CERTAIN, Link
from ltdsl.util.arrays import Floats, Numbers, Rows, count, indices

_CHECKED = 4_000  # people, at most, in the check of a ratio
_LARGEST_GAP = 0.03  # between two distribution functions
_LARGEST_MISS = 0.25  # of the mean shift


def density_ratios(
    context: Context, regimes: Sequence[Regime], until: int
) -> tuple[dict[Regime, dict[Node, Floats]], Log]:
    """At the continuous decisions that each regime shifts before a position, for those followed just before them."""
    last = context.program.timeline.outcome.nodes[-1]
    ratios: dict[Regime, dict[Node, Floats]] = {regime: {} for regime in regimes}
    findings: Log = []
    for pool in context.program.denominators:
        if pool[0].variable.kind != "continuous" or pool[0].node.position >= until:
            continue
        context.progress("Fitting density ratios", pool[0].node.position, until)
        # Regimes that move the same people share a design, and a GLM fits them together.
        groups: dict[tuple[tuple[tuple[Fit, Value], ...], Regime | None], list[Regime]] = defaultdict(list)
        for regime in regimes:
            ruled = [fit for fit in pool if fit.node in regime.stochastic and fit.node < last]
            ratios[regime] |= {fit.node: np.ones(context.sample.followed[fit.node.position]) for fit in ruled}
            moving = [fit for fit in ruled if _moves_anyone(context, regime, fit)]
            alone = tuple((fit, left_alone(context.program.values, regime.rules[fit.node].value)) for fit in moving)
            groups[alone, None if isinstance(choose(pool[0].learner), Glm) else regime].append(regime)
        for (alone, _), group in groups.items():
            blocks = [_movable(context, group[0], *part) for part in alone]
            for stratum, members in strata(context, blocks).items():
                odds, found = _classify(context, group, members, stratum)
                findings += found
                ends = np.cumsum([count(block.rows) for block in members])
                for regime, stacked in zip(group, odds, strict=False):
                    for block, ratio in zip(members, np.split(stacked, ends[:-1]), strict=True):
                        ratios[regime][block.fit.node][block.rows] = ratio
                        findings += _check_balance(context, regime, block, ratio)
    return ratios, findings


def _classify(
    context: Context, regimes: Sequence[Regime], blocks: Sequence[Block], stratum: str | None
) -> tuple[Floats, Log]:
    """The odds (regimes, rows); none where nobody is left to learn from."""
    model = blocks[0].fit
    shifts = np.array([np.concatenate([_shift(context, regime, block) for block in blocks]) for regime in regimes])
    responses = [Response(regime=regime.name) for regime in regimes]
    learner = choose_for_shifts(model.learner, model.variable.name)
    task = Task([_with_decision(context, b) for b in blocks], shifts, Link.LOGIT, None, responses, stratum, learner)
    if not any(regressions := fit_folds(context, task)):
        return np.empty(0), []
    return np.exp(predict_held_out(context, regressions).clip(-CERTAIN, CERTAIN)), findings_of(regressions)


def _given(context: Context, regime: Regime, node: Node, rows: Rows) -> Numbers:
    return Rule(context, regime, node, {}).draws(rows)[0].decision


def _shift(context: Context, regime: Regime, block: Block) -> Floats:
    node = block.fit.node
    return np.subtract(_given(context, regime, node, block.rows), context.observed(node)[block.rows], dtype=float)


def _moves_anyone(context: Context, regime: Regime, model: Fit) -> bool:
    rows = choosing(context, model)
    return bool((_given(context, regime, model.node, rows) != context.observed(model.node)[rows]).any())


def _movable(context: Context, regime: Regime, model: Fit, alone: Value) -> Block:
    """Those who have a choice, and whose history lets the regime change it. The others' ratio is 1."""
    rows, rule = choosing(context, model), regime.rules[model.node]._replace(value=alone)
    if not alone.is_constant:
        rows = indices(rows)[context.cohort.numbers(rule, rows, f"the regime `{regime.name}`") == 0]
    return Block(model, rows)


def _check_balance(context: Context, regime: Regime, block: Block, ratio: Floats) -> Iterator[Note]:
    """Weighted by a right ratio, the observed decisions are distributed like the regime's."""
    node, sample = block.fit.node, context.sample
    some = slice(None, None, 1 + len(ratio) // _CHECKED)
    people, ratio = indices(block.rows)[some], ratio[some]
    taken, given = context.observed(node)[people], _given(context, regime, node, people)
    few = np.sort(taken[:: 1 + len(taken) // 200])
    cuts = few[len(few) * np.arange(1, 10) // 10, None]  # the deciles
    weights = sample.mass[people]
    if not weights.any():
        return
    shares = weights / weights.sum()
    # Ratios that stay too near 1 move no decile by much, but they miss the mean of a small shift.
    centre = taken @ shares
    before, after = (np.vstack([dose <= cuts, dose - centre]) for dose in (taken, given))  # (cuts + 1, people)
    gaps = before * (ratio / (ratio @ shares)) - after
    allowed = np.append(np.full(len(cuts), _LARGEST_GAP), _LARGEST_MISS * np.abs(after[-1] - before[-1]) @ shares)
    repeats = 1 if sample.frequency is None else np.maximum(sample.frequency[people], 1)
    mean, se = np.abs(gaps @ shares), np.sqrt(gaps**2 @ (shares**2 / repeats))
    if ((mean > allowed) & (mean > 4.5 * se)).any():
        message = f"the weights for `{regime.name}` do not reproduce its distribution of `{node.name}`<when>"
        other = "boosting" if block.fit.learner.kind == "glm" else "ensemble"
        hint = (
            f"the estimate rests on the outcome model: give the model for `{node.name}` a more flexible learner, "
            f"as in `using {other}`; or, if it has few values, declare it a `category`"
        )
        yield Note(Diagnostic("poor-ratio", message, regime.rules[node].span, hint, "warning"), [node])


def _with_decision(context: Context, block: Block) -> Block:
    term = (Factor(block.fit.node.name, None, context.program.values.cell(block.fit.node)),)
    return block._replace(fit=replace(block.fit, terms=(*block.fit.terms, term)))

"""Fit each decision and censoring node's probability, among those still followed just before it."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from ltdsl.arrays import Floats, Integers, Numbers, Rows, count, indices
from ltdsl.compiler.program import Denominator, Fit, Named
from ltdsl.compiler.timeline import Node
from ltdsl.compiler.values import ABSENT, Value
from ltdsl.diagnostics import DataError, Diagnostic, Label
from ltdsl.engine.context import Context
from ltdsl.engine.fitting import Task, fit, predict
from ltdsl.engine.interface import Block
from ltdsl.learners.interface import Model, Start
from ltdsl.learners.links import Link, expit

Probabilities = dict[Node, Floats]  # that the node is 1, for those followed just before it
_MOST_STRATA = 100


def fit_denominators(context: Context, denominators: Sequence[Denominator], nodes: Collection[Node]) -> Probabilities:
    """Fits the models that cover any of `nodes`."""
    last = context.program.timeline.outcome.nodes[-1]
    pools = [
        [one for one in pool if one.node < last] for pool in denominators if any(one.node in nodes for one in pool)
    ]
    probabilities: Probabilities = {}
    neighbours: dict[object, Model] = {}
    for done, pool in enumerate(pools):
        context.progress("Fitting denominators", done, len(pools))
        blocks = []
        for one in pool:
            probabilities[one.node], choosing = certain_decisions(context, one)
            blocks.append(Block(one, choosing))
        for task in tasks(context, blocks):
            for fold in range(len(context.folds)):
                key = pool[0].variable, task.stratum, fold
                start = Start(neighbours[key], [0]) if key in neighbours else None
                if regression := fit(context, task, fold, start):
                    neighbours[key] = regression.model
                    _store(probabilities, task.blocks, expit(predict(context, regression)[0]), context, fold)
    return probabilities


def _store(probabilities: Probabilities, blocks: Sequence[Block], stacked: Floats, context: Context, fold: int) -> None:
    held_out, start = context.folds[fold].held_out, 0
    for block in blocks:
        values, rows = stacked[start : start + count(block.rows)], block.rows
        start += len(values)
        if held_out is not None:
            values, rows = values[held_out[rows]], indices(rows)[held_out[rows]]
        probabilities[block.fit.node][rows] = values


def observed(context: Context, node: Node) -> Numbers:
    """A node's value, for those followed just before it."""
    followed = context.sample.followed
    if node.role != "censor":
        return context.cohort.array(context.program.values.cell(node))[0]
    lost = np.zeros(followed[node.position], np.int8)
    lost[followed[node.position + 1] :] = 1
    return lost


def certain_decisions(context: Context, model: Fit) -> tuple[Floats, Rows]:
    """The probabilities that need no fit, and the rows that do need one."""
    node, cohort = model.node, context.cohort
    everyone = slice(0, context.sample.followed[node.position])
    taken = observed(context, node)
    # Until it is fitted, what happened counts as certain.
    probabilities = taken.astype(float)
    if context.program.sources.definitions[node.position].is_constant:  # such as `last_row`, at the last time
        return probabilities, slice(0, 0)
    if not model.known:
        return probabilities, everyone
    choosing = np.ones(everyone.stop, bool)
    for certainty in model.known:
        people, decision = known_decisions(context, certainty.condition, certainty.decision, everyone)
        if len(contrary := people[taken[people] != decision]):
            when = context.program.timeline.at(node)
            message = f"`{node.name}`{when} contradicts the `known` line for {cohort.who(contrary)}"
            related = (Label(node.variable.span, "decided here"),)
            raise DataError(
                Diagnostic(
                    "known-contradicted",
                    message,
                    certainty.span,
                    "correct the data, or narrow the condition",
                    related=related,
                )
            )
        choosing[people] = False
    return probabilities, np.flatnonzero(choosing)


def known_decisions(context: Context, condition: Named, decision: Named, rows: Rows) -> tuple[Integers, Numbers]:
    """Those of the rows whom a `known` line covers, and their decision."""
    people = indices(rows)[context.cohort.numbers(condition, rows, "the `known` line") != 0]
    return people, context.cohort.numbers(decision, people, "the `known` line")


def tasks(context: Context, blocks: Sequence[Block]) -> Iterator[Task]:
    """One regression, or one for each stratum of `by`."""
    blocks = [block for block in blocks if count(block.rows)]
    for stratum, members in _strata(context, blocks).items() if blocks else ():
        y = np.concatenate([observed(context, block.fit.node)[block.rows] for block in members])
        yield Task(members, y[None], Link.LOGIT, stratum=stratum)


def _strata(context: Context, blocks: Sequence[Block]) -> dict[str | None, list[Block]]:
    strata: dict[str | None, list[Block]] = {}
    for block in blocks:
        by = [named for named in block.fit.by if named.value is not ABSENT]
        for stratum, rows in split(context, by, [named.value for named in by], block).items():
            strata.setdefault(stratum, []).append(Block(block.fit, rows))
    return strata


def split(context: Context, by: Sequence[Named], values: Sequence[Value], block: Block) -> dict[str | None, Rows]:
    """The block's rows at each combination of the values' levels."""
    groups: dict[str | None, Rows] = {None: block.rows}
    for named, value in zip(by, values, strict=True):
        finer: dict[str | None, Rows] = {}
        for name, rows in groups.items():
            numbers = context.cohort.numbers(named._replace(value=value), rows, block.subject)
            levels = np.unique(numbers)
            if len(finer) + len(levels) > _MOST_STRATA:
                message = f"`by` makes more than {_MOST_STRATA} strata"
                raise DataError(Diagnostic("limit", message, named.span, "cut it into levels, as in `by age >= 65`"))
            for level in levels:
                label = f"{named.name}={context.cohort.level(value, level)}"
                finer[f"{name}, {label}" if name else label] = indices(rows)[numbers == level]
        groups = finer
    return groups

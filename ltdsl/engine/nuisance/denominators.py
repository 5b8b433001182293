"""Fit each decision and censoring node's probability, among those still followed just before it."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ltdsl.compiler.program import Denominator, Fit, Named
from ltdsl.compiler.terms import inputs_of
from ltdsl.compiler.timeline import Node
from ltdsl.compiler.values import ABSENT, Value
from ltdsl.diagnostics import DataError, Diagnostic, Label
from ltdsl.engine.context import Context, no_progress
from ltdsl.engine.findings import Log, Response
from ltdsl.engine.interface import Block, DesignLike
from ltdsl.engine.nuisance.choose import choose
from ltdsl.engine.nuisance.fitting import Task, findings_of, fit_folds, predict_held_out
from ltdsl.learners.glm.multinomial import Multinomial
from ltdsl.learners.glm.regression import Glm
from ltdsl.learners.interface import Start
from ltdsl.learners.links import Link, expit
from ltdsl.util.arrays import Floats, Integers, Numbers, Rows, count, indices
from ltdsl.util.threads import parallel_map

# For those followed just before each node: the probability that it is 1; for a category, that of each
# of its `levels`, as (levels, people); for a continuous decision, its mean and standard deviation, as (2, people).
Probabilities = dict[Node, Floats]
_MOST_STRATA = 100


def fit_denominators(
    context: Context, denominators: Sequence[Denominator], nodes: Collection[Node]
) -> tuple[Probabilities, Log]:
    """Fits the models that cover any of `nodes`. It serves numerators too."""
    last = context.program.timeline.outcome.nodes[-1]
    pools = [
        [fit for fit in pool if fit.node < last] for pool in denominators if any(fit.node in nodes for fit in pool)
    ]
    # Odd and even times are fitted side by side, each starting from its own last fit. In a large
    # study one fit keeps every core busy, and two designs at once would only take memory.
    is_plain = all(pool[0].learner.kind == "glm" and not pool[0].pooled for pool in pools if pool)
    ways = 2 if is_plain and len(context.folds) == 1 and 2_000 < context.sample.rows < 300_000 else 1
    chains = [[pool for pool in pools if pool and pool[0].node.index % ways == way] for way in range(ways)]
    # Five folds of a slow learner would leave a core idle at the end of every fit. It starts from no neighbour.
    is_slow = all(pool[0].learner.kind != "glm" for pool in pools if pool)
    if is_slow and not context.workers and context.sample.rows < 300_000:
        ways, chains = 2, [[pool for pool in pools[way::2] if pool] for way in range(2)]
    contexts = [context, replace(context, progress=no_progress)]
    done = parallel_map(lambda way: list(_fit_in_turn(contexts[way], chains[way])), range(ways))
    in_order = sorted((pair for chain in done for pair in chain), key=lambda pair: min(pair[0]))
    probabilities = dict(sorted(item for fitted, _ in in_order for item in fitted.items()))
    return probabilities, [found for _, findings in in_order for found in findings]


def _fit_in_turn(context: Context, pools: Sequence[Sequence[Fit]]) -> Iterator[tuple[Probabilities, Log]]:
    neighbours: dict[object, list[Start | None]] = {}
    designs: dict[Node, DesignLike] = {}
    for done, pool in enumerate(pools):
        if not designs and done + 1 < len(pools):
            designs = _shared_designs(context, pool[0], pools[done + 1][0])
        context.progress("Fitting denominators", done, len(pools))
        probabilities, findings = {fit.node: _as_certain(context, fit.node) for fit in pool}, Log()
        for task in _tasks(context, [Block(fit, choosing(context, fit)) for fit in pool]):
            key, design = (pool[0].variable, task.stratum), designs.pop(pool[0].node, None)
            starts = neighbours.get(key, [None] * len(context.folds))
            if any(regressions := fit_folds(context, [task._replace(design=design, start=start) for start in starts])):
                neighbours[key] = [own and Start(own.model, list(range(len(task.y)))) for own in regressions]
                stacked, first = _probabilities(context, task, predict_held_out(context, regressions)), 0
                for fit, rows in task.blocks:
                    probabilities[fit.node][..., rows] = stacked[..., first : first + count(rows)]
                    first += count(rows)
                findings += findings_of(regressions)
            del regressions, design  # hold one design at a time
        yield probabilities, findings


def _shared_designs(context: Context, first: Fit, second: Fit) -> dict[Node, DesignLike]:
    """A time's censoring model is usually its decision's model and the decision, so one design serves both."""
    sample, shared = context.sample, len(first.terms)
    if len(context.folds) > 1 or not sample.mass.all() or context.program.timeline.openings:
        return {}
    if any(fit.pooled or fit.by or fit.known for fit in (first, second)) or first.node.index != second.node.index:
        return {}
    is_later = (inputs_of((term,)) >> first.node.position for term in second.terms[shared:])
    if second.terms[:shared] != first.terms or not all(is_later):
        return {}
    if count(rows := choosing(context, first)) and count(rows) == count(choosing(context, second)):
        with suppress(DataError):  # which each model then raises in its own name
            design = context.cohort.design([Block(second, rows)])
            return {first.node: design.leading(Block(first, rows)), second.node: design}
    return {}


def _as_certain(context: Context, node: Node) -> Floats:
    """Where there is nothing to fit, what happened counts as certain."""
    if node.variable.kind == "continuous":
        return np.stack([context.observed(node), np.zeros(context.sample.followed[node.position])])
    indicators = _responses(context, node).astype(float)
    return indicators if node.variable.kind == "category" else indicators[0]


def _tasks(context: Context, blocks: Sequence[Block]) -> Iterator[Task]:
    """One regression, or one for each stratum of `by`."""
    for stratum, members in strata(context, blocks).items():
        model = members[0].fit
        y = np.concatenate([_responses(context, fit.node)[:, rows] for fit, rows in members], axis=1)
        task = Task(members, y, Link.IDENTITY if model.variable.kind == "continuous" else Link.LOGIT, stratum=stratum)
        if model.variable.kind == "category":
            cell = context.program.values.cell(model.node)
            names = [Response(level=context.cohort.level(cell, level)) for level in context.levels(model.variable)]
            learner = Multinomial() if isinstance(choose(model.learner), Glm) else None
            task = task._replace(responses=names, learner=learner)
        yield task


def _responses(context: Context, node: Node) -> Numbers:
    """(responses, people): a category has an indicator for each level."""
    if node.variable.kind == "category":
        return np.equal.outer(context.levels(node.variable), context.observed(node)).view(np.int8)
    return context.observed(node)[None]


def _probabilities(context: Context, task: Task, eta: Floats) -> Floats:
    kind = task.blocks[0].fit.variable.kind
    if kind == "category":
        # A learner other than `glm` fits each level against the rest, so its probabilities need not sum to 1.
        each = expit(eta)
        return np.asarray(each / each.sum(axis=0))
    if kind != "continuous":
        return expit(eta[0], out=eta[0])
    squares, weights = (task.y[0] - eta[0]) ** 2, context.sample.fit_weights
    stacked = None if weights is None else np.concatenate([weights[block.rows] for block in task.blocks])
    return np.stack(np.broadcast_arrays(eta[0], np.sqrt(np.average(squares, weights=stacked))))


def of_observed(context: Context, node: Node, probabilities: Probabilities, rows: Rows = slice(None)) -> Floats:
    """The fitted probability of what each of these people did at a node; for a continuous decision, its density."""
    fitted, taken = probabilities[node], context.observed(node)[rows]
    if node.variable.kind == "category":
        people = np.arange(fitted.shape[1])[rows]
        return fitted[np.searchsorted(context.levels(node.variable), taken), people]
    if node.variable.kind != "continuous":
        return np.asarray(np.abs(1 - taken - fitted[rows]))
    mean, sd = fitted[:, rows]
    with np.errstate(all="ignore"):  # what is certain has no spread, and counts as 1
        return np.where(sd > 0, np.exp(-(((taken - mean) / sd) ** 2) / 2) / (sd * np.sqrt(2 * np.pi)), 1)


def of_each_level(fitted: Floats) -> Floats:
    """(levels, people), from a discrete node's probabilities."""
    return fitted if fitted.ndim == 2 else np.stack([1 - fitted, fitted])


def choosing(context: Context, model: Fit) -> Rows:
    """Those for whom a node is a choice, and needs a fit."""
    node, everyone = model.node, context.cohort.at_risk(model.node.position)
    if context.program.sources.definitions[node.position].is_constant:  # such as `last_row`, at the last time
        return slice(0, 0)
    if not model.known:
        return everyone
    free = np.zeros(context.sample.followed[node.position], bool)
    free[everyone] = True
    for certainty in model.known:
        people, decision = known_decisions(context, certainty.condition, certainty.decision, everyone)
        if len(contrary := people[context.observed(node)[people] != decision]):
            when = context.program.timeline.at(node)
            message = f"`{node.name}`{when} contradicts the `known` line for {context.cohort.who(contrary)}"
            hint, related = "correct the data, or narrow the condition", (Label(node.variable.span, "decided here"),)
            raise DataError(Diagnostic("known-contradicted", message, certainty.span, hint, related=related))
        free[people] = False
    return np.flatnonzero(free)


def known_decisions(context: Context, condition: Named, decision: Named, rows: Rows) -> tuple[Integers, Numbers]:
    """Those of the rows whom a `known` line covers, and their decision."""
    people = indices(rows)[context.cohort.numbers(condition, rows, "the `known` line") != 0]
    return people, context.cohort.numbers(decision, people, "the `known` line")


def strata(context: Context, blocks: Sequence[Block]) -> dict[str | None, list[Block]]:
    """The blocks' rows in each stratum of `by`. Without `by`, there is one."""
    found: dict[str | None, list[Block]] = {}
    for block in (block for block in blocks if count(block.rows)):
        by = [named for named in block.fit.by if named.value is not ABSENT]
        for stratum, rows in split(context, by, [named.value for named in by], block).items():
            found.setdefault(stratum, []).append(Block(block.fit, rows))
    return found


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

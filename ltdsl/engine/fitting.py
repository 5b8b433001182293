"""Fit one model on one design, and note what went wrong. Every regression passes through here."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ltdsl.arrays import Flags, Floats, Numbers, Rows, count, indices
from ltdsl.compiler.worlds import World
from ltdsl.diagnostics import Diagnostic
from ltdsl.engine.choose import choose
from ltdsl.engine.context import Context, Fitted, Response
from ltdsl.engine.interface import Block, Design
from ltdsl.learners.interface import Model, Start, Training
from ltdsl.learners.links import Link


class Task(NamedTuple):
    """A regression to fit. Its design covers all the blocks' rows, as each may need a prediction."""

    blocks: Sequence[Block]
    y: Numbers  # (responses, rows); only the fitted rows are read
    link: Link
    fitted: Rows | None = None  # of the design's rows; by default all
    responses: Sequence[Response] = (Response(),)
    stratum: str | None = None


class Regression(NamedTuple):
    task: Task
    design: Design
    model: Model


def fit(context: Context, task: Task, fold: int = 0, start: Start | None = None) -> Regression | None:
    """None where nobody is left to learn from."""
    rows = sum(count(block.rows) for block in task.blocks)
    fitted = slice(0, rows) if task.fitted is None else task.fitted
    weights = _stacked(context.sample.fit_weights, task.blocks)
    if weights is not None and not weights.all():
        fitted = indices(fitted)[weights[fitted] > 0]
    if (unseen := _stacked(context.folds[fold].held_out, task.blocks)) is not None:
        fitted = indices(fitted)[~unseen[fitted]]
    if not count(fitted):
        return None

    design = context.cohort.design(task.blocks, fitted)
    x, y = (
        array[:, fitted] if isinstance(fitted, slice) else array.take(fitted, 1) for array in (design.matrix, task.y)
    )
    training = Training(x, y, None if weights is None else weights[fitted], task.link, design.columns, design.centres)
    first = task.blocks[0].fit
    regression = Regression(task, design, choose(first.learner).fit(training, start))
    context.fitted.append(Fitted(first, task.stratum, fold, count(fitted), task.responses, regression.model.summary))
    _note_troubles(context, regression)
    return regression


def predict(
    context: Context, regression: Regression, responses: slice = slice(None), world: World | None = None
) -> Floats:
    """(responses, rows) on the link's scale, as observed or in a world where decisions are set."""
    design, summary = regression.design, regression.model.summary
    change = design.under(world) if world else None
    blind = [
        design.columns[column]
        for column, values in (zip(*change, strict=True) if change else ())
        if column in summary.aliased and not np.array_equal(values, design.matrix[column])
    ]
    if blind:
        message = "cannot tell the effect of <names> from its other terms<when>, though a regime changes it"
        hint = "its predictions there ignore that change; if the decision is not a choice there, say so with `known`"
        _note(context, regression, Diagnostic("aliased-decision", message, None, hint, "warning"), blind)
    if design.unseen:
        message = "predicts for a level of <names> that is not among its rows<when>, as for the first level"
        _note(
            context,
            regression,
            Diagnostic("unseen-level", message, None, "merge rare levels", "warning"),
            sorted(design.unseen),
        )
    return regression.model.predict(design.matrix, responses, change)


def _stacked(values: Floats | Flags | None, blocks: Sequence[Block]) -> Numbers | None:
    return None if values is None else np.concatenate([values[block.rows] for block in blocks])


def _note_troubles(context: Context, regression: Regression) -> None:
    summary = regression.model.summary
    if summary.constant.any():
        message = "has the same response for everyone<when>, and predicts that constant"
        _note(context, regression, Diagnostic("constant-response", message, severity="note"))
    if summary.aliased:
        message = "leaves out <names><when>: constant there, or a combination of earlier terms"
        names = [summary.columns[column] for column in summary.aliased]
        _note(context, regression, Diagnostic("aliased-term", message, severity="note"), names)
    if summary.separated.any():
        message = "predicts some people's response perfectly<when>; their probabilities are taken as 0 or 1"
        hint = "use fewer terms or a `pooled` model; if the decision is not a choice for them, say so with `known`"
        if regression.task.blocks[0].fit.variable.role != "decide":
            hint = "there are few events for this many terms: use fewer, or merge rare levels"
        _note(context, regression, Diagnostic("separation", message, None, hint, "warning"))


def _note(context: Context, regression: Regression, note: Diagnostic, names: Sequence[str] = ()) -> None:
    blocks = regression.task.blocks
    located = note._replace(message=f"{blocks[0].subject} {note.message}", span=blocks[0].fit.span)
    context.notes.add(located, (block.fit.node for block in blocks), names)

"""Fit one model on one design, and note what went wrong. Every regression passes through here."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ltdsl.compiler.interventions import Intervention
from ltdsl.diagnostics import DataError, Diagnostic, Severity
from ltdsl.engine.context import Context
from ltdsl.engine.findings import Fitted, Log, Note, Response
from ltdsl.engine.interface import Block, DesignLike
from ltdsl.engine.nuisance.aliasing import unidentified_columns
from ltdsl.engine.nuisance.choose import choose
from ltdsl.learners.interface import Change, Learner, LearnerError, Model, Prior, Start, Training
from ltdsl.learners.links import Link
from ltdsl.util.arrays import Floats, Integers, Numbers, Rows, count, indices
from ltdsl.util.threads import parallel_map

_UNBOUNDED = 10  # log odds, over one unit or two standard deviations of a column


class Task(NamedTuple):
    """A regression to fit. Its design covers all the blocks' rows, as each may need a prediction."""

    blocks: Sequence[Block]
    y: Numbers  # (responses, rows); only the fitted rows are read
    link: Link
    fitted: Rows | None = None  # of the design's rows; by default all
    responses: Sequence[Response] = (Response(),)
    stratum: str | None = None
    learner: Learner | None = None  # in place of the model's own
    design: DesignLike | None = None  # where it is built already
    start: Start | None = None


class Regression(NamedTuple):
    task: Task
    design: DesignLike
    model: Model
    findings: Log  # of the fit, and of its predictions so far


class _Job(NamedTuple):
    task: Task
    rows: Rows  # of the design: those to learn from


def fit_folds(context: Context, tasks: Task | Sequence[Task]) -> list[Regression | None]:
    """Every fold's regression, side by side; None where nobody is left to learn from.

    A sequence has a task for each fold, and may go on with those of other regressions.
    """
    folds, by_place, thin = len(context.folds), {}, set()
    tasks = [tasks] * folds if isinstance(tasks, Task) else tasks
    for place, task in enumerate(tasks):
        rows, unseen = _usable_rows(context, task), _stacked(context.folds[place % folds], task.blocks)
        if unseen is not None and unseen[rows].all():
            thin.add(place)
        elif unseen is not None:
            rows = indices(rows)[~unseen[rows]]
        if task.blocks[0].fit.learner.kind != "glm":  # it gains nothing from a neighbour, which is large to send about
            task = task._replace(start=None)
        if count(rows):
            by_place[place] = _Job(task, rows)
    if not (jobs := list(by_place.values())):
        return [None] * len(tasks)

    if context.workers and len(jobs) > 1:
        models = context.workers.map(_model, jobs)
        designs = [context.cohort.design(job.task.blocks, job.rows) for job in jobs]
        regressions = [Regression(job.task, x, model, []) for job, x, model in zip(jobs, designs, models, strict=True)]
    else:
        heavy = jobs[0].task.blocks[0].fit.learner.kind != "glm" or count(jobs[0].rows) > 5_000
        regressions = parallel_map(partial(_regression, context), jobs, worthwhile=heavy)
    found: list[Regression | None] = [None] * len(tasks)
    for (place, (task, rows)), regression in zip(by_place.items(), regressions, strict=True):
        found[place], summary = regression, regression.design.reported(regression.model.summary, rows)
        record = Fitted(task.blocks[0].fit, task.stratum, place % folds, count(rows), task.responses, summary)
        regression.findings.extend([record, *_troubles(context, regression, rows, place in thin)])
    return found


def findings_of(regressions: Sequence[Regression | None]) -> Log:
    return [found for regression in regressions if regression for found in regression.findings]


def _usable_rows(context: Context, task: Task) -> Rows:
    rows = slice(0, sum(count(block.rows) for block in task.blocks)) if task.fitted is None else task.fitted
    weights = _stacked(context.sample.fit_weights, task.blocks)
    return rows if weights is None or weights.all() else indices(rows)[weights[rows] > 0]


def _regression(context: Context, job: _Job) -> Regression:
    (task, rows), first = job, job.task.blocks[0]
    design = task.design or context.cohort.design(task.blocks, rows)
    x, y = design.x.on(rows), task.y[:, rows] if isinstance(rows, slice) else task.y.take(rows, 1)
    stacked = _stacked(context.sample.fit_weights, task.blocks), _stacked(context.unit, task.blocks)
    weights, units = (None if values is None else values[rows] for values in stacked)
    if weights is not None and context.sample.weight is not None:  # the prior weighs itself against a count of people
        frequency = _stacked(context.sample.frequency, task.blocks)
        weights = weights * ((len(weights) if frequency is None else frequency[rows].sum()) / weights.sum())
    seed, prior = context.settings.seed, _prior(context, task, design)
    training = Training(x, y, weights, task.link, design.columns, design.centres, units, seed, prior)
    learner = task.learner or choose(first.fit.learner)
    try:
        if context.cache:
            return Regression(task, design, context.cache.fit(learner, first.fit.learner, training, task.start), [])
        return Regression(task, design, learner.fit(training, task.start), [])
    except LearnerError as error:
        raise _failure(context, task, error) from error


def _prior(context: Context, task: Task, design: DesignLike) -> Callable[[], Prior] | None:
    """For the mean of a probability, which that of `sdr`'s pseudo-outcome is too."""
    method = task.responses[0].method
    if context.settings.prior == "none" or (context.family.link if method else task.link) is not Link.LOGIT:
        return None
    # No targeting undoes the confounding that a stronger prior would leave in g-computation.
    return partial(design.prior, is_weak=method == "gcomp")


def _model(context: Context, job: _Job) -> Model:
    return _regression(context, job).model


def _failure(context: Context, task: Task, error: LearnerError) -> DataError:
    first = task.blocks[0]
    when = context.program.timeline.at(*(block.fit.node for block in task.blocks))
    message = f"`{first.fit.learner.name}` cannot fit {first.subject}{when}: {error}"
    return DataError(Diagnostic("learner-failed", message, first.fit.span, error.hint))


def predict(
    context: Context,
    regression: Regression,
    responses: slice = slice(None),
    intervention: Intervention | Sequence[Intervention] | Change | None = None,
    rows: Integers | None = None,
) -> Floats:
    """(responses, rows) on the link's scale, as observed or under an intervention."""
    task, design, model, findings = regression
    change = intervention if intervention is None or isinstance(intervention, Change) else design.under(intervention)
    aliased = model.summary.aliased
    if change and aliased and (blind := unidentified_columns(design, _usable_rows(context, task), aliased, change)):
        message = "cannot tell the effect of <names> from its other terms<when>, though a regime changes it"
        hint = "its predictions there are arbitrary; if the decision is not a choice there, say so with `known`"
        findings.append(_note(task, "aliased-decision", message, hint, names=blind))
    if design.unseen:
        message = "predicts for a level of <names> that is not among its rows<when>, as for the first level"
        findings.append(_note(task, "unseen-level", message, "merge rare levels", names=sorted(design.unseen)))
    x = design.x
    if rows is not None:
        x, change = x.on(rows), change and change._replace(values=[values[rows] for values in change.values])
    try:
        return model.predict(x, responses, change)
    except LearnerError as error:
        raise _failure(context, task, error) from error


def predict_held_out(
    context: Context, regressions: Sequence[Regression | None], intervention: Intervention | None = None
) -> Floats:
    """As `predict`, with each row's prediction from the fold that did not learn from it."""
    fitted = [regression for regression in regressions if regression]
    if len(context.folds) == 1:
        return predict(context, fitted[0], intervention=intervention)
    merged = np.empty(fitted[0].task.y.shape)
    for held_out, regression in zip(context.folds, fitted, strict=True):
        unseen = _stacked(held_out, regression.task.blocks)
        if unseen is not None and len(rows := np.flatnonzero(unseen)):
            merged[:, rows] = predict(context, regression, intervention=intervention, rows=rows)
    return merged


def _stacked(values: Numbers | None, blocks: Sequence[Block]) -> Numbers | None:
    return None if values is None else np.concatenate([values[block.rows] for block in blocks])


def _troubles(context: Context, regression: Regression, rows: Rows, is_thin: bool) -> Iterator[Note]:
    task, summary = regression.task, regression.model.summary
    if is_thin:
        message = "has all its rows in one fold<when>, so it is not cross-fitted for them"
        hint = "very few people or clusters are left there: use a `pooled` model, or ask for earlier times"
        yield _note(task, "thin-fold", message, hint)
    for remark in summary.remarks:
        yield _note(task, "learner-trouble", remark)
    if summary.constant.any() and len(context.folds) > 1 and _varies_elsewhere(context, regression, rows):
        message = "has a response that varies in one fold alone<when>, and predicts a constant for that fold"
        hint = "there are too few events there to cross-fit: use a `pooled` model, or a coarser grid"
        severity: Severity = "note" if task.blocks[0].fit.variable.role == "censor" else "warning"
        yield _note(task, "thin-fold", message, hint, severity)
    elif summary.constant.any():
        message = "has the same response for everyone<when>, and predicts that constant"
        yield _note(task, "constant-response", message, severity="note")
    if names := [summary.columns[column] for column in summary.aliased]:
        message = "leaves out <names><when>: constant there, or a combination of earlier terms"
        yield _note(task, "aliased-term", message, severity="note", names=names)
    if summary.shrunk and task.blocks[0].fit.variable.role != "censor":  # where few are lost, all weigh about 1
        message = "has under two events for each term<when>, so the prior shrinks its coefficients"
        hint = 'to see what that does to the estimates, add `variant "no prior" { set prior = none }`'
        yield _note(task, "prior-matters", message, hint, "note")
    if summary.separated.any() and _spares_from_censoring(regression):
        message = "gives some people no chance of being lost<when>, since nobody like them was"
        yield _note(task, "separation", message, severity="note")
    elif summary.separated.any() and _is_by_own_past(regression):
        message = "finds past decisions after which everyone took the same one<when>, and takes that as certain"
        yield _note(task, "separation", message, "if it is no choice there, say so with `known`", "note")
    elif summary.separated.any():
        message = "predicts some people's response perfectly<when>; their probabilities are taken as 0 or 1"
        fit = task.blocks[0].fit
        can_pool = fit.variable.role in ("decide", "censor") and fit.variable.repeated and not fit.pooled
        fewer = "use fewer terms" + " or a `pooled` model" * can_pool
        hint = f"{fewer}; if the decision is not a choice for them, say so with `known`"
        if fit.variable.role != "decide":
            hint = f"there are few events for this many terms: merge rare levels, or {fewer}"
        yield _note(task, "separation", message, hint)


def _is_by_own_past(regression: Regression) -> bool:
    """Whether a decision is separated by its own lags alone, as when nobody who has just started stops."""
    decision, summary, x = regression.task.blocks[0].fit.variable, regression.model.summary, regression.design.x
    if decision.role != "decide" or summary.coefficients is None:
        return False
    sizes, shares = np.abs(np.nan_to_num(summary.coefficients)).max(axis=0), np.full(x.shape[1], 1 / x.shape[1])
    sizes *= np.maximum(1, 2 * np.sqrt(np.abs(x.squares(shares) - x.projected(shares[None])[0] ** 2)))
    unbounded = [name for name, size in zip(summary.columns[1:], sizes[1:], strict=True) if size > _UNBOUNDED]
    return bool(unbounded) and all(
        part.startswith(f"{decision.name}[") for name in unbounded for part in name.split(":")
    )


def _spares_from_censoring(regression: Regression) -> bool:
    """Whether a separated fit is of censoring, and dooms nobody to it. Those who surely stay just need no weight."""
    task, design, model, _ = regression
    return task.blocks[0].fit.variable.role == "censor" and task.link.inverse(model.predict(design.x)).max() < 0.99


def _varies_elsewhere(context: Context, regression: Regression, rows: Rows) -> bool:
    """Whether a response that is constant on these rows has another value on the held-out ones."""
    y = regression.task.y[regression.model.summary.constant]
    return not np.allclose(y[:, _usable_rows(context, regression.task)], y[:, indices(rows)[:1]], atol=1e-12)


def _note(
    task: Task, code: str, message: str, hint: str = "", severity: Severity = "warning", names: Sequence[str] = ()
) -> Note:
    first = task.blocks[0]
    subject = first.subject + (f", where `{task.stratum}`," if task.stratum else "")
    said = Diagnostic(code, f"{subject} {message}", first.fit.span, hint, severity)
    return Note(said, [block.fit.node for block in task.blocks], names)

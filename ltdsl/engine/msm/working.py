"""A working model: its design, its fit, and its coefficients as rows of the result."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ltdsl.compiler.interventions import Intervention
from ltdsl.compiler.program import Fit, Msm, Program, Regime
from ltdsl.compiler.timeline import Node, Variable
from ltdsl.diagnostics import DataError, Diagnostic
from ltdsl.engine.context import Context
from ltdsl.engine.inference.rows import Row, with_interval
from ltdsl.engine.inference.variance import covariance
from ltdsl.engine.interface import Block, Design
from ltdsl.engine.nuisance.aliasing import relations_of
from ltdsl.engine.outcomes import scale_of
from ltdsl.learners.glm.basis import independent_basis
from ltdsl.learners.glm.regression import Glm
from ltdsl.learners.interface import LearnerError, Training
from ltdsl.learners.links import Link
from ltdsl.util.arrays import Flags, Floats, Numbers, Rows

AT_LIMIT = 1e-6  # under separation, a probability this near 0 or 1 stands for that limit


def block(
    msm: Msm,
    response: Variable,
    regime: Regime | None,
    horizon: Node,
    rows: Rows,
    intervention: Intervention | None = None,
) -> Block:
    """The model's terms at one horizon, as observed or under an intervention."""
    terms = msm.terms[regime, horizon]
    if intervention:
        terms = tuple(tuple(replace(factor, value=intervention.of(factor.value)) for factor in term) for term in terms)
    return Block(Fit(response, horizon, terms, msm.as_model(response), pooled=True, as_written=True), rows)


class Working(NamedTuple):
    """A fitted working model, on the columns that are not aliased."""

    design: Design
    link: Link
    kept: list[int]
    beta: Floats  # (kept,), on the centred columns
    mean: Floats  # (rows,)
    slope: Floats  # of the mean in the linear predictor, likewise
    bread: Floats  # (kept, kept): the inverse of Σ w slope x x′
    finite: list[int]  # those of `kept` whose coefficient is finite: all, unless it is separated
    relations: Floats  # (aliased, columns): the combinations of columns that are 0 on the fitted rows

    @property
    def is_separated(self) -> bool:
        return self.finite != self.kept

    def can_predict(self, x: Floats) -> bool:
        """Whether these rows (columns, rows) keep the relations. If not, the prediction is arbitrary."""
        sizes = np.abs(self.relations) @ (np.abs(x) + np.abs(self.design.centres)[:, None])
        return bool((np.abs(self.relations @ x) <= 1e-6 * sizes).all())

    @property
    def uncentring(self) -> Floats:
        """(kept, kept): takes coefficients on the centred columns to those that are reported."""
        return _uncentring(self.design, self.kept)

    @property
    def x(self) -> Floats:
        return self.design.matrix[self.kept] if len(self.kept) < len(self.design.matrix) else self.design.matrix


def fit_working(design: Design, y: Numbers, weights: Floats, link: Link) -> Working:
    """Solve Σ w x (y − m) = 0."""
    used = slice(None) if weights.all() else np.flatnonzero(weights)
    x = design.matrix
    try:
        model = Glm().fit(Training(x[:, used], y[None, used], weights[used], link, design.columns, design.centres))
    except LearnerError as error:
        raise DataError(Diagnostic("learner-failed", f"cannot fit the `msm`: {error}", None, error.hint)) from error
    kept = [column for column in range(len(x)) if column not in model.summary.aliased]
    if model.summary.constant[0]:  # which needs no fit, so nothing was found to be aliased
        kept = independent_basis(x[:, used]).kept
    mean = link.inverse(model.predict(x)[0])
    slope = mean * (1 - mean) if link is Link.LOGIT else np.ones(len(mean))
    finite, spanning = kept, list(range(len(kept)))
    separated, at_limit = model.summary.separated[0], slope < AT_LIMIT
    if separated or (model.summary.constant[0] and at_limit.any()):
        # Rows at a limit tell nothing more. The others may still settle some coefficients, on fewer columns.
        slope[at_limit], telling = 0, (weights > 0) & ~at_limit
        finite = settled(design, kept, telling) if (at_limit & (weights > 0)).any() else []
        spanning = independent_basis(x[kept][:, telling]).kept if telling.any() else []
    information = ((x[kept] * (weights * slope)) @ x[kept].T)[np.ix_(spanning, spanning)]
    sizes = np.sqrt(np.outer(information.diagonal(), information.diagonal())).clip(1e-300)
    bread = np.zeros((len(kept), len(kept)))
    bread[np.ix_(spanning, spanning)] = np.linalg.pinv(information / sizes, 1e-15, hermitian=True) / sizes
    relations = relations_of(x[:, used], [column for column in range(len(x)) if column not in kept])
    return Working(design, link, kept, model.beta[0, kept], mean, slope, bread, finite, relations)


def settled(design: Design, columns: list[int], rows: Flags) -> list[int]:
    """In a model of these columns, those whose reported coefficient the predictions for these rows settle."""
    if not rows.any():
        return []
    x, reported = design.matrix[columns][:, rows], _uncentring(design, columns)
    # Adding a relation to the coefficients changes no prediction there.
    relations = relations_of(x, sorted({*range(len(x))} - {*independent_basis(x).kept}))
    is_moved = np.abs(reported @ relations.T) > 1e-6 * np.abs(reported) @ np.abs(relations.T)
    return [column for column, moved in zip(columns, is_moved, strict=True) if not moved.any()]


def untold(design: Design, rows: Flags, some: Flags) -> set[int]:
    """The columns with a coefficient on these rows, which would lack one or mean another on only some of them."""
    if (some == rows).all():
        return set()
    columns = independent_basis(design.matrix[:, rows]).kept
    return set(columns) - set(settled(design, columns, some))


def _uncentring(design: Design, columns: list[int]) -> Floats:
    matrix = np.eye(len(columns))
    matrix[0, 1:] = -design.centres[columns[1:]]
    return matrix


def coefficient_rows(
    context: Context,
    msm: Msm,
    method: str,
    model: Working,
    influence: Floats | None,
    freedom: Floats,
    unfollowed: Collection[int] = (),
) -> dict[Row, Floats | None]:
    """Each term's row, and its influence curve. `influence` is (kept, people), on the centred columns."""
    program, design = context.program, model.design
    beta, curves = model.uncentring @ model.beta, None if influence is None else model.uncentring @ influence
    variance = np.full(len(beta), np.nan) if curves is None else covariance(curves, context.sample).diagonal()
    _note_troubles(context, msm, model, unfollowed)
    rows: dict[Row, Floats | None] = {}
    for column, term in enumerate(design.columns):
        if _is_spare(model, column):
            continue
        row = Row(method, "coefficient", label_of_msm(context, msm), term=term)
        if column in model.finite and column not in unfollowed:
            k = model.kept.index(column)
            row = with_interval(row, beta[k], variance[k], program.settings.level, freedom=freedom[k])
            rows[row] = None if curves is None else curves[k]
        else:
            rows[row] = None
    return rows


def label_of_msm(context: Context, msm: Msm) -> str | None:
    """What tells a later `msm` line's rows from the first's."""
    number = [one.statement for one in context.program.msms].index(msm.statement)
    return f"msm {number + 1}" if number else None


def link_of(context: Context) -> Link:
    return scale_of(context.program.timeline.outcome).link


def _is_spare(model: Working, column: int) -> bool:
    """Whether it marks the times before a lag exists, which the user's own terms, such as `factor(t)`, already do."""
    return column not in model.kept and model.design.columns[column].startswith("absent(")


def _note_troubles(context: Context, msm: Msm, model: Working, unfollowed: Collection[int]) -> None:
    def note(code: str, columns: set[int], message: str, hint: str) -> None:
        if names := [model.design.columns[column] for column in sorted(columns)]:
            context.notes.add(Diagnostic(code, message, msm.statement.span, hint, "warning"), names=names)

    message = "the MSM has no coefficient for <names>: nobody follows the regimes that would tell it"
    note("no-followers", {*unfollowed}, message, "leave out those regimes, or describe the family with fewer terms")
    message = "the MSM has no coefficient for <names>: constant, or a combination of earlier terms"
    written = {column for column in range(len(model.design.columns)) if not _is_spare(model, column)}
    note("aliased-term", written - {*model.kept, *unfollowed}, message, "remove that term")
    message = "the MSM predicts some outcomes perfectly, so it has no finite coefficient for <names>"
    note("separation", {*model.kept} - {*model.finite, *unfollowed}, message, "use fewer terms, or merge levels")


def treatment_labels(program: Program, msm: Msm) -> set[str]:
    """Of the factors that read a decision."""
    decisions = program.timeline.bits_where(lambda variable: variable.role == "decide")
    return {
        factor.label(horizon.index)
        for (_, horizon), terms in msm.terms.items()
        for term in terms
        for factor in term
        if factor.value.inputs & decisions
    }

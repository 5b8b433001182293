"""A working model: its design, its fit, and its coefficients as rows of the result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ltdsl.arrays import Floats, Numbers, Rows
from ltdsl.compiler.program import Fit, Msm, Regime
from ltdsl.compiler.timeline import Node, Variable
from ltdsl.compiler.worlds import World
from ltdsl.diagnostics import Diagnostic
from ltdsl.engine.aliasing import relations_of
from ltdsl.engine.context import Context
from ltdsl.engine.contrasts import Row, with_interval
from ltdsl.engine.interface import Block, Design
from ltdsl.engine.outcomes import scale_of
from ltdsl.engine.variance import covariance
from ltdsl.learners.basis import independent_basis
from ltdsl.learners.glm import Glm
from ltdsl.learners.interface import Training
from ltdsl.learners.links import Link


def block(
    msm: Msm, response: Variable, regime: Regime | None, horizon: Node, rows: Rows, world: World | None = None
) -> Block:
    """The model's terms at one horizon, as observed or in a world where decisions are set."""
    terms = msm.terms[regime, horizon]
    if world:
        terms = tuple(tuple(replace(factor, value=world.of(factor.value)) for factor in term) for term in terms)
    return Block(Fit(response, horizon, terms, msm.as_model(response), pooled=True), rows)


class Working(NamedTuple):
    """A fitted working model, on the columns that are not aliased."""

    design: Design
    link: Link
    kept: list[int]
    beta: Floats  # (kept,), on the centred columns
    mean: Floats  # (rows,)
    slope: Floats  # of the mean in the linear predictor, likewise
    bread: Floats  # (kept, kept): the inverse of Σ w slope x x′
    is_finite: bool  # False under separation
    relations: Floats  # (aliased, columns): the combinations of columns that are 0 on the fitted rows

    def can_predict(self, x: Floats) -> bool:
        """Whether these rows (columns, rows) keep the relations. If not, the prediction is arbitrary."""
        sizes = np.abs(self.relations) @ (np.abs(x) + np.abs(self.design.centres)[:, None])
        return bool((np.abs(self.relations @ x) <= 1e-6 * sizes).all())

    @property
    def uncentring(self) -> Floats:
        """(kept, kept): takes coefficients on the centred columns to those that are reported."""
        matrix = np.eye(len(self.kept))
        matrix[0, 1:] = -self.design.centres[self.kept[1:]]
        return matrix

    @property
    def x(self) -> Floats:
        return self.design.matrix[self.kept] if len(self.kept) < len(self.design.matrix) else self.design.matrix


def fit_working(design: Design, y: Numbers, weights: Floats, link: Link) -> Working:
    """Solve Σ w x (y − m) = 0."""
    used = slice(None) if weights.all() else np.flatnonzero(weights)
    x = design.matrix
    model = Glm().fit(Training(x[:, used], y[None, used], weights[used], link, design.columns, design.centres))
    kept = [column for column in range(len(x)) if column not in model.summary.aliased]
    if model.summary.constant[0]:  # which needs no fit, so nothing was found to be aliased
        kept = independent_basis(x[:, used]).kept
    mean = link.inverse(model.predict(x)[0])
    slope = mean * (1 - mean) if link is Link.LOGIT else np.ones(len(mean))
    is_finite = not (model.summary.separated[0] or (link is Link.LOGIT and model.summary.constant[0]))
    information = (x[kept] * (weights * slope)) @ x[kept].T
    size = np.sqrt(information.diagonal().clip(1e-300))
    bread = np.linalg.pinv(information / np.outer(size, size), 1e-15, hermitian=True) / np.outer(size, size)
    relations = relations_of(x[:, used], [column for column in range(len(x)) if column not in kept])
    return Working(design, link, kept, model.beta[0, kept], mean, slope, bread, is_finite, relations)


def coefficient_rows(
    context: Context, msm: Msm, method: str, model: Working, influence: Floats | None, freedom: Floats
) -> dict[Row, Floats | None]:
    """Each term's row, and its influence curve. `influence` is (kept, people), on the centred columns."""
    program, design = context.program, model.design
    beta, curves = model.uncentring @ model.beta, None if influence is None else model.uncentring @ influence
    variance = np.full(len(beta), np.nan) if curves is None else covariance(curves, context.sample).diagonal()
    _note_troubles(context, msm, model)
    rows: dict[Row, Floats | None] = {}
    for column, term in enumerate(design.columns):
        row = Row(method, "coefficient", label_of_msm(context, msm), term=term)
        if model.is_finite and column in model.kept:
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


def _note_troubles(context: Context, msm: Msm, model: Working) -> None:
    span, columns = msm.statement.span, model.design.columns
    if not model.is_finite:
        message = "the MSM predicts some outcomes perfectly, so its coefficients have no finite value"
        context.notes.add(Diagnostic("separation", message, span, "use fewer terms, or merge levels", "warning"))
    elif aliased := [name for column, name in enumerate(columns) if column not in model.kept]:
        message = "the MSM has no coefficient for <names>: constant, or a combination of earlier terms"
        context.notes.add(Diagnostic("aliased-term", message, span, "remove that term", "warning"), names=aliased)


def by_person(terms: Floats, sizes: Sequence[int], people: int) -> Floats:
    """Sum (curves, rows) over stacked blocks, each of which holds the first so many people."""
    total, start = np.zeros((len(terms), people)), 0
    for size in sizes:
        total[:, :size] += terms[:, start : start + size]
        start += size
    return total

"""A working model: its design, its fit, and its coefficients as rows of the result."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ltdsl.compiler.interventions import Intervention
from ltdsl.compiler.program import Fit, Msm, Program, Regime
from ltdsl.compiler.timeline import Node, Variable
from ltdsl.diagnostics import DataError, Diagnostic
from ltdsl.engine.context import Context
from ltdsl.engine.estimators.orthonormal import Orthonormal, identified, orthonormal
from ltdsl.engine.findings import Note
from ltdsl.engine.inference.estimate import Estimate, Estimates
from ltdsl.engine.inference.rows import FEW_UNITS, Row, row_of
from ltdsl.engine.interface import Block, DesignLike
from ltdsl.engine.sample import Sample
from ltdsl.learners.glm.regression import Glm
from ltdsl.learners.interface import LearnerError, Training
from ltdsl.learners.links import Link
from ltdsl.util.arrays import Flags, Floats, Integers, Numbers, Rows

AT_LIMIT = 1e-6  # under separation, a probability this near 0 or 1 stands for that limit
TOO_FEW = 3.5  # effective people or clusters: three or fewer give no interval
_TROUBLES = {
    "no-followers": (
        "the MSM has no coefficient for <names>: nobody follows the regimes that would tell it",
        "leave out those regimes, or describe the family with fewer terms",
    ),
    "aliased-term": (
        "the MSM has no coefficient for <names>: constant, or a combination of earlier terms",
        "remove that term, or centre its values",
    ),
    "separation": (
        "the MSM predicts some outcomes perfectly, so it has no finite coefficient for <names>",
        "use fewer terms, or merge levels",
    ),
}


def block(
    msm: Msm, response: Variable, regime: Regime | None, horizon: Node, rows: Rows, under: Intervention | None = None
) -> Block:
    """The model's terms at one horizon, as observed or under an intervention."""
    terms = msm.terms[regime, horizon]
    if under:
        terms = tuple(tuple(replace(factor, value=under.of(factor.value)) for factor in term) for term in terms)
    return Block(Fit(response, horizon, terms, msm.as_model(response), pooled=True, as_written=True), rows)


class Working(NamedTuple):
    """A fitted working model, on orthonormal columns."""

    design: DesignLike
    basis: Orthonormal
    z: Floats  # (kept, rows): those columns
    beta: Floats  # (kept,)
    mean: Floats  # (rows,)
    slope: Floats  # of the mean in the linear predictor, likewise
    bread: Floats  # (kept, kept): the inverse of Σ w slope z z′
    finite: list[int]  # the kept columns whose coefficient is finite: all, unless it is separated

    @property
    def kept(self) -> list[int]:
        return self.basis.kept

    @property
    def is_separated(self) -> bool:
        return self.finite != self.kept

    @property
    def to_terms(self) -> Floats:
        return self.basis.to_terms(self.design)


class MsmRow(NamedTuple):
    row: Row
    estimate: Estimate | None = None
    units: float | None = None  # the effective number of people, or clusters, that a coefficient rests on
    note: Note | None = None


def fit_working(design: DesignLike, y: Numbers, weights: Floats, link: Link) -> Working:
    """Solve Σ w x (y − m) = 0."""
    used = slice(None) if weights.all() else np.flatnonzero(weights)
    basis = orthonormal(design.matrix[:, used])
    z, names = basis.mixing @ design.matrix, [design.columns[column] for column in basis.kept]
    try:
        model = Glm().fit(Training(z[:, used], y[None, used], weights[used], link, names, np.zeros(len(z))))
    except LearnerError as error:
        raise DataError(Diagnostic("learner-failed", f"cannot fit the `msm`: {error}", None, error.hint)) from error
    mean = link.inverse(model.predict(z)[0])
    slope = mean * (1 - mean) if link is Link.LOGIT else np.ones(len(mean))
    finite, at_limit = basis.kept, slope < AT_LIMIT
    if model.summary.separated[0] or (model.summary.constant[0] and at_limit.any()):
        # Rows at a limit tell nothing more. The others may still settle some coefficients.
        slope[at_limit] = 0
        finite = identified(design, basis, (weights > 0) & ~at_limit) if (at_limit & (weights > 0)).any() else []
    return Working(design, basis, z, model.beta[0], mean, slope, _bread(z, weights * slope), finite)


def _bread(z: Floats, weights: Floats) -> Floats:
    return np.asarray(np.linalg.pinv((z * weights) @ z.T, 1e-13, hermitian=True))


def effective_units(
    model: Working, gradients: Floats, weights: Sequence[Floats | Flags], sample: Sample, kind: Integers | None = None
) -> Floats:
    """How many people, or clusters, each combination (combinations, kept) of the coefficients rests on.

    It is (Σ v)² / Σ v², where v is what the model expects each to add to the variance (Satterthwaite, Biometrics
    Bulletin 1946). Residuals would not show it, as the fit passes through a person who is alone in a level.
    `weights` has the first so many people's, for each block of the design. Each has a row, or their `kind` has.
    """
    counts = np.ones(sample.rows) if sample.frequency is None else sample.frequency
    loads = [weight * counts[: len(weight)] for weight in weights]
    loads = loads if kind is None else [np.asarray(np.bincount(kind, load), float) for load in loads]
    pull = gradients @ _bread(model.z, np.concatenate(loads) * model.slope)
    shares, start = np.zeros((len(gradients), sample.rows)), 0
    for weight, load in zip(weights, loads, strict=True):
        rows = slice(start, start := start + len(load))
        by_row = (pull @ model.z[:, rows]) ** 2 * model.slope[rows]
        shares[:, : len(weight)] += (by_row if kind is None else by_row.take(kind, axis=1)) * weight**2
    return np.array([sample._replace(weight=None).effective_size(share).effective or np.inf for share in shares])


def coefficient_rows(
    context: Context,
    msm: Msm,
    method: str,
    model: Working,
    influence: Floats | None,
    units: Floats,
    df: Floats,
    unfollowed: Collection[int] = (),
) -> list[MsmRow]:
    """One for each term. `influence` is (kept, people), on the orthonormal columns."""
    curves = None if influence is None else model.to_terms @ influence
    beta = Estimates(model.to_terms @ model.beta, curves, df, context.sample, is_one_model=True)
    found = []
    for column, term in enumerate(model.design.columns):
        row = Row(method, "coefficient", label_of_msm(context, msm), term=term)
        if column in model.finite and column not in unfollowed:
            k = model.kept.index(column)
            own = MsmRow(row_of(context.program, row, beta[k]), beta[k], float(units[k]))
            found.append(own if units[k] > TOO_FEW else without_interval(context, msm, own, term))
        elif not _is_spare(model, column):
            found.append(MsmRow(row))
    return found


def without_interval(context: Context, msm: Msm, found: MsmRow, name: str, horizons: Sequence[Node] = ()) -> MsmRow:
    """The fit follows so few people closely, so their residuals say little of its error."""
    who = "people" if context.sample.cluster is None else "clusters"
    message = f"the MSM's estimate for <names><when> rests on three {who} or fewer, so it has no interval"
    hint = "merge rare levels, or use fewer terms"
    note = Note(Diagnostic("no-interval", message, msm.statement.span, hint, "warning"), horizons, [name])
    row = found.row._replace(se=None, lower=None, upper=None, p_value=None, df=None).cautioned(FEW_UNITS)
    return found._replace(row=row, note=note)


def label_of_msm(context: Context, msm: Msm) -> str | None:
    """What tells a later `msm` line's rows from the first's."""
    number = [other.statement.span.start for other in context.program.msms].index(msm.statement.span.start)
    return f"msm {number + 1}" if number else None


def _is_spare(model: Working, column: int) -> bool:
    """Whether it marks the times before a lag exists, which the user's own terms, such as `factor(t)`, already do."""
    return column not in model.kept and model.design.columns[column].startswith("absent(")


def troubles(context: Context, msm: Msm, model: Working, unfollowed: Collection[int]) -> Iterator[Note]:
    written = {column for column in range(len(model.design.columns)) if not _is_spare(model, column)}
    aliased, infinite = written - {*model.kept, *unfollowed}, {*model.kept} - {*model.finite, *unfollowed}
    for (code, (message, hint)), columns in zip(_TROUBLES.items(), (unfollowed, aliased, infinite), strict=True):
        if names := [model.design.columns[column] for column in sorted(columns)]:
            yield Note(Diagnostic(code, message, msm.statement.span, hint, "warning"), names=names)


def treatment_labels(program: Program, msm: Msm) -> set[str]:
    """Of the factors that read a decision."""
    decisions = program.timeline.decisions
    return {
        factor.label(horizon.index)
        for (_, horizon), terms in msm.terms.items()
        for term in terms
        for factor in term
        if factor.value.inputs & decisions
    }

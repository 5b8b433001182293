"""The latest known covariates and features at a step, as numbers that can be compared between groups."""

from typing import NamedTuple

import numpy as np

from ltdsl.cohort.cohort import Cohort
from ltdsl.compiler.factors import Factors
from ltdsl.compiler.program import Step
from ltdsl.compiler.terms import Factor
from ltdsl.compiler.values import ABSENT
from ltdsl.util.arrays import Floats, Numbers, Rows, count

MOST_LEVELS = 20  # a category with more may be an id


class Covariate(NamedTuple):
    name: str  # such as `cd4`, `region=north` or `missing(cd4)`
    values: Numbers  # for at least everyone followed; NaN where missing
    is_baseline: bool  # known before the first decision, and never again
    is_binary: bool


class Covariates:
    def __init__(self, cohort: Cohort) -> None:
        self._cohort, self._program = cohort, cohort.program
        self.factors = Factors(cohort.program.resolver)
        self.models = {fit.node: fit for pool in cohort.program.denominators for fit in pool}
        self._at: dict[Step, list[Covariate]] = {}
        self._baseline: dict[Factor, list[Covariate]] = {}

    def at(self, step: Step) -> list[Covariate]:
        if step not in self._at:
            now = step.nodes[0].index
            self._at[step] = [one for factor in self._known(step) for one in self._encode(factor, now)]
        return self._at[step]

    def _known(self, step: Step) -> list[Factor]:
        latest = {factor.name: factor for factor in self.factors.history(step.nodes[0].index, step.start, 1)}
        for fit in (step.regression, *(self.models[node] for node in step.nodes)):
            for factor in (factor for term in fit.terms for factor in term):
                is_known = factor.value is not ABSENT and not factor.value.inputs >> step.start
                if is_known and factor.name in self._program.resolver.features:
                    latest.setdefault(factor.name, factor)
        return [factor for factor in latest.values() if not factor.value.is_constant]

    def _encode(self, factor: Factor, now: int) -> list[Covariate]:
        if factor in self._baseline:
            return self._baseline[factor]
        cohort, name = self._cohort, factor.column(now)
        is_baseline = factor.index is None and not factor.value.inputs >> self._program.timeline.entry.position
        values, complete = cohort.array(factor.value)
        present = values if complete else values[np.isfinite(values)]
        found = []
        if cohort.is_text(factor.value) or factor.encoding == "factor":
            levels = np.unique(present)
            for level in levels[len(levels) == 2 :] if len(levels) <= MOST_LEVELS else ():
                found.append(Covariate(f"{name}={cohort.level(factor.value, level)}", values == level, False, True))
        elif len(present):
            found.append(Covariate(name, values, False, bool(((present == 0) | (present == 1)).all())))
        if not complete:
            found.append(Covariate(f"missing({name})", ~np.isfinite(values), False, True))
        if is_baseline:
            found = self._baseline[factor] = [one._replace(is_baseline=True) for one in found]
        return found


def matrix(covariates: list[Covariate], people: Rows, mass: Floats) -> Floats:
    """(covariates, people). A missing value counts as the mean of the others."""
    x = np.empty((len(covariates), count(people)))
    for row, covariate in zip(x, covariates, strict=True):
        row[:] = covariate.values[people]
        if not np.isfinite(row.sum()):
            present = np.isfinite(row)
            row[~present] = np.average(row[present], weights=mass[present]) if mass[present].any() else 0
    return x


def standardised(covariates: list[Covariate], people: Rows, mass: Floats) -> tuple[list[Covariate], Floats]:
    """Those that vary among these people, with mean 0 and standard deviation 1."""
    x, shares = matrix(covariates, people, mass), mass / mass.sum()
    mean = x @ shares
    x -= mean[:, None]
    spread = np.sqrt((x * x) @ shares)
    varies = spread > 1e-9 * np.abs(mean)
    x /= np.where(varies, spread, 1)[:, None]
    return [one for one, kept in zip(covariates, varies, strict=True) if kept], x if varies.all() else x[varies]

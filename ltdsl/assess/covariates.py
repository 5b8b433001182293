"""The latest known covariates and features at a step, as numbers that can be compared between groups."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from ltdsl.cohort.cohort import Cohort
from ltdsl.compiler.factors import Factors
from ltdsl.compiler.program import Step
from ltdsl.compiler.terms import Factor
from ltdsl.compiler.values import ABSENT
from ltdsl.util.arrays import Flags, Floats, Numbers, Rows, count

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
        self.models = cohort.program.denominator_at
        self._at: dict[Step, list[Covariate]] = {}
        self._baseline: dict[Factor, list[Covariate]] = {}

    def at(self, step: Step) -> list[Covariate]:
        if step not in self._at:
            now = step.nodes[0].index
            self._at[step] = [covariate for factor in self._known(step) for covariate in self._encode(factor, now)]
        return self._at[step]

    def rarest(self) -> dict[str, int]:
        """For each covariate, how many people share its rarest value or differ from its usual one, at most."""
        sample, program = self._cohort.sample, self._program
        heads = np.ones(sample.rows) if sample.frequency is None else sample.frequency
        steps = [step for regime in program.asked for step in program.steps[regime]]
        steps += [Step((node,), fit) for node, fit in self.models.items()]
        reach: dict[Factor, int] = {}
        for step in steps:
            for factor in self._known(step):
                reach[factor] = max(reach.get(factor, 0), sample.followed[step.start])
        most: dict[tuple[str, float | None], float] = {}  # over the times
        for factor, followed in reach.items():
            values = self._cohort.array(factor.value)[0][:followed]
            present = np.isfinite(values)
            x, weights = values[present], heads[:followed][present]
            sizes: dict[tuple[str, float | None], float] = {}
            sizes[f"missing({factor.name})", None] = heads[:followed][~present].sum()
            if self._cohort.is_text(factor.value) or factor.encoding == "factor":
                levels, codes = np.unique(x, return_inverse=True)
                sizes |= {(factor.name, level): n for level, n in zip(levels, np.bincount(codes, weights), strict=True)}
            elif len(x):
                sizes[factor.name, None] = weights[x != np.median(x)].sum()
            most |= {key: max(size, most.get(key, 0)) for key, size in sizes.items() if size}
        return {name: round(size) for (name, _), size in sorted(most.items(), key=lambda item: -item[1])}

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
            found = self._baseline[factor] = [covariate._replace(is_baseline=True) for covariate in found]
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
    return list(compress(covariates, varies)), x if varies.all() else x[varies]


class SmallestGroup:
    """How few people a comparison of some with the rest could single out, for each row of (covariates, people)."""

    def __init__(self, x: Floats, heads: Floats) -> None:
        some = np.sort(x[:, :: max(1, len(heads) // 1000)], axis=1)
        usual = some[:, [some.shape[1] // 2]]
        self._has_usual, self._heads = (some == usual).mean(axis=1) > 0.25, heads
        self._unusual = x[self._has_usual] != usual[self._has_usual]

    def __call__(self, chosen: Flags) -> list[int]:
        """The smallest cell that is not empty, of chosen or not by the covariate's usual value or another."""
        sides = np.array([self._heads * chosen, self._heads * ~chosen]).T
        unusual = np.zeros((len(self._has_usual), 2))
        unusual[self._has_usual] = self._unusual @ sides
        cells = np.hstack([unusual, sides.sum(axis=0) - unusual]).round()
        return [int(size) for size in np.where(cells > 0, cells, sides.sum()).min(axis=1)]

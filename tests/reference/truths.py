"""What each row of a crossed study's result must be. Nothing here uses ltdsl."""

from functools import partial

import numpy as np
import polars as pl

from tests.reference import dated
from tests.reference.crossed import OUTCOMES, POPULATIONS
from tests.reference.population import NUDGE, UNSEEN, Population, average, logistic, regression

MOST_NUDGED = 320  # histories; the work grows with their square
CONTRASTS = {
    "difference": lambda a, b: a - b,
    "ratio": lambda a, b: np.log(a / b),
    "odds_ratio": lambda a, b: np.log(a / (1 - a) * (1 - b) / b),
}


class Truths:
    """For everyone, or for those with one value of `w`. A ratio's true value is its logarithm."""

    def __init__(self, study, w=None, among=None):
        self.study, self.among = study, among
        chosen = np.flatnonzero((study.values[:, 0] == w) | (w is None))
        self.people = study.people.filter(pl.col("history").is_in(chosen.tolist()))
        self.history = np.searchsorted(chosen, self.people["history"])
        mass = np.bincount(self.history, self.people["n"] * self.people["sampling"])
        self.has_slopes = len(chosen) <= MOST_NUDGED and study.settings["folds"] == 1
        self.population = Population(study.nodes, study.values[chosen], mass, self.has_slopes)
        self.w = self.population.values[:, :1]
        self.covariates = [self.w] if w is None else []
        self._masses = {}

    def by_cluster(self, truth):
        """Each of the study's clusters' part in the error."""
        slopes = truth.imag[self.history] / NUDGE * (self.people["sampling"] * self.people["n"]).to_numpy()
        return np.bincount(self.people["clinic"], slopes, 25)

    def standard_error(self, truth):
        slopes, n = truth.imag[self.history] / NUDGE * self.people["sampling"].to_numpy(), self.people["n"].to_numpy()
        if "cluster" in self.study.units:
            slopes, n = np.bincount(self.people["clinic"], slopes * n), np.bincount(self.people["clinic"], n) > 0
        return np.sqrt(slopes**2 @ n * n.sum() / (n.sum() - 1))

    def horizon(self, time):
        return self.study.horizons[0 if time is None else self.study.grid.index(time)]

    def rule(self, x, previous, **past):
        draws = self.study.policy(x=x, previous=previous, **past)
        return [(np.where(self.study.absorbing & (previous == 1), 1, decision), p) for decision, p in draws]

    def under(self, x, horizon, method):
        start = self.population.positions("a")[0] if self.among and "{a}" in self.among else 0
        is_member = partial(POPULATIONS.get(self.among, lambda a, sick: 1), sick=self.population.value("sick", 1))

        def chance_of(position):
            if position == start:
                return self.population.by_rule(partial(self.rule, x), position, is_member)
            if self.study.nodes[position].name == "a":
                return self.population.by_rule(partial(self.rule, x), position)
            return (
                self.population.by_rule(lambda a, sick, **_: [(a == sick, 1)], position) if self.study.sets_b else None
            )

        if (key := (x, horizon, method == "ipw")) not in self._masses:
            self._masses[key] = self.population.under(chance_of, *key[1:], start) * (1 if start else is_member(None))
        return self._masses[key]

    def outcome(self, horizon):
        if self.study.ending == "event":
            return self.population.happened("y", horizon).astype(float)
        return np.array([*OUTCOMES[self.study.outcome], 0])[self.population.values[:, horizon]]

    def of_regime(self, measure, x, time, method):
        horizon, population = self.horizon(time), self.population
        if measure == "rate":
            events, at_risk = self.curves(x, horizon, method)
            lengths = [dated.PERIOD / 7] * 3 if self.study.layout == "dated" else self.lengths
            return sum(events) / sum(share * length for share, length in zip(at_risk, lengths, strict=False))
        if measure != "restricted_mean":
            y = population.happened("d", horizon) if measure == "competing_risk" else self.outcome(horizon)
            return average(y, self.under(x, horizon, method))
        return sum(
            length
            * average(~(population.happened("y", end) | population.happened("d", end)), self.under(x, end, method))
            for end, length in zip(self.study.horizons, self.lengths, strict=False)
            if end <= horizon
        )

    @property
    def lengths(self):
        gaps = np.diff(self.study.grid).tolist() or [1]
        return [*gaps, gaps[-1]]

    def curves(self, x, horizon, method):
        """In each period: the chance of the outcome, and that of being free of both events, halfway through."""
        ends = [end for end in self.study.horizons if end <= horizon]
        y, d = (
            np.array([average(self.population.happened(name, end), self.under(x, end, method)) for end in ends])
            for name in "yd"
        )
        events, others = (np.diff(risk, axis=0, prepend=0) for risk in (y, d))
        return events, 1 - y - d + (events + others) / 2

    def of_estimate(self, row):
        measure, method, time = row["measure"], row["method"], row["time"]
        own = "mean" if measure in CONTRASTS else measure.removesuffix("_difference").removesuffix("_ratio")
        regimes = [int(name[2]) for name in (row["regime"], row["reference"]) if name]
        if own == "hazard":
            (events_a, free_a), (events_b, free_b) = (self.curves(x, self.horizon(time), method) for x in regimes)
            means = [sum(events_a * free_b), sum(events_b * free_a)]
        elif method == "msm":
            means = [self.implied_risk(x, self.horizon(time)) for x in regimes]
        else:
            means = [self.of_regime(own, x, time, method) for x in regimes]
        return (
            CONTRASTS.get(measure, CONTRASTS["ratio" if "ratio" in measure else "difference"])(*means)
            if row["reference"]
            else means[0]
        )

    def design(self, first, horizon, with_time):
        time = [self.study.grid[self.study.nodes[horizon].time - 1]] * (with_time and self.study.has_time_term)
        return np.column_stack([np.broadcast_to(x, self.w.shape) for x in (1.0, first, *self.covariates, *time)])

    def modelled(self, horizon):
        return (self.outcome(horizon) + 5) / 20 if ".." in self.study.outcome else self.outcome(horizon)

    def coefficients(self, kind, method):
        study = self.study
        if kind == "hazard":
            return self.hazard("y")
        if kind == "family":
            parts = [
                (self.design(x, end, True), self.modelled(end), self.under(x, end, method))
                for x in range(3)
                for end in study.horizons
            ]
        else:
            parts = [
                (self.design(self.treated(end), end, True), self.modelled(end), self.reweighted(end))
                for end in study.horizons
            ]
        return regression(parts, study.outcome != "continuous")

    def treated(self, position):
        time = self.study.nodes[position].time
        return sum(
            self.population.value("a", t) > 0 for t in range(1 if self.study.layout == "flat" else time, time + 1)
        )

    def reweighted(self, until):
        """The masses once each decision is given its numerator's chance."""
        population = self.population

        def chance_of(position):
            if self.study.nodes[position].name != "a":
                return None
            if not self.study.stabilised:
                return 1
            earlier = [p for p in population.positions("a") if p < position][-1:] * self.study.absorbing
            return population.observed_chance(position, (0, *earlier))

        return population.under(chance_of, until, weights_known=True)

    def hazard(self, name):
        values, last = self.population.values, self.study.horizons[-1]
        parts = [
            (self.design(self.treated(p), p, False), values[:, p] == 1, self.reweighted(p) * (values[:, [p]] != UNSEEN))
            for p in self.population.positions(name)
            if p <= last
        ]
        return regression(parts, True)

    def implied_risk(self, x, horizon):
        """Under a regime that the baseline decides."""
        population, free, risk, a = self.population, 1, 0, np.zeros(self.w.shape, int)
        if not hasattr(self, "_hazards"):
            names = {node.name for node in self.study.nodes[: self.study.horizons[-1] + 1]} & {"y", "d"}
            self._hazards = {name: self.hazard(name) for name in names}
        for position, node in enumerate(self.study.nodes[: horizon + 1]):
            if node.name == "a":
                a = self.rule(x, a, sick=population.value("sick", node.time), natural=0, g=0.5)[0][0]
            elif node.name in self._hazards:
                hazard = logistic(self.design(a > 0, position, False) @ self._hazards[node.name])
                risk, free = risk + free * hazard * (node.name == "y"), free * (1 - hazard)
        return (risk * population.mass).sum(axis=0) / population.mass.sum(axis=0)

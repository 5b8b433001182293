"""docs/estimators.md, read literally, with statsmodels for every fit. Nothing here uses ltdsl.

The data are a dict of arrays, keyed by a baseline's name or by (name, time).
A model's terms are a function of the data and the time; a term that does not exist is None.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
import statsmodels.api as sm
from scipy.special import expit, logit


@dataclass
class Denominator:
    terms: Callable
    pooled: bool = False
    by: Callable = lambda d, t: 0 * d["w"]
    known: Callable = lambda d, t: 0 * d["w"]  # where the decision is 1 for certain


@dataclass
class Literal:
    nodes: list  # of (role, name, time)
    data: dict
    denominators: dict
    regression: Callable  # of the data, the time and the name of the step's last line
    bounds: tuple | None = (0, 1)
    past: str = "observed"
    fit_on: str = "all"
    truncate: float = 0.01
    weight: np.ndarray | None = None
    probability: dict = field(default_factory=dict)

    def __post_init__(self):
        self.n = len(self.data["w"])
        self.weight = np.ones(self.n) if self.weight is None else self.weight / self.weight.mean()
        self.followed = [np.ones(self.n, bool)]  # just before each node
        for role, name, t in self.nodes:
            leaves = self.data[name, t] == 1 if role in ("censor", "competing", "event") else False
            self.followed.append(self.followed[-1] & ~np.asarray(leaves))
        for name, model in self.denominators.items():
            places = [(i, t) for i, (_, other, t) in enumerate(self.nodes) if other == name]
            for pool in [places] if model.pooled else [[place] for place in places]:
                self.fit_denominator(name, model, pool)

    def design(self, terms):
        return np.column_stack([np.ones(self.n), *(np.broadcast_to(x, self.n) for x in terms if x is not None)])

    def glm(self, x, y, weights, binary=True, offset=None):
        family = sm.families.Binomial() if binary else sm.families.Gaussian()
        return (
            sm.GLM(y, x, family, offset=offset, var_weights=weights).fit(np.zeros(x.size // len(y)), tol=1e-12).params
        )

    def fit_denominator(self, name, model, pool):
        def stacked(function):
            return np.concatenate([function(i, t) for i, t in pool])

        x, y = stacked(lambda i, t: self.design(model.terms(self.data, t))), stacked(lambda i, t: self.data[name, t])
        choosing = stacked(lambda i, t: self.followed[i] & (model.known(self.data, t) == 0))
        strata, weights = stacked(lambda i, t: model.by(self.data, t)), stacked(lambda i, t: self.weight)
        p = np.ones(len(y))
        for stratum in np.unique(strata[choosing]):
            rows = choosing & (strata == stratum)
            p[rows] = expit(x[rows] @ self.glm(x[rows], y[rows], weights[rows]))
        self.probability |= {(name, t): part for (_, t), part in zip(pool, np.split(p, len(pool)), strict=True)}

    def steps(self, horizon):
        """Runs of consecutive decision and censoring nodes of one time."""
        runs = groupby(range(horizon), lambda i: (self.nodes[i][0] in ("decide", "censor"), self.nodes[i][2]))
        return [list(run) for (acts, _), run in runs if acts]

    def under(self, rules, positions):
        data = dict(self.data)
        for role, name, t in (self.nodes[i] for i in positions):
            data[name, t] = np.zeros(self.n) + (0 if role == "censor" else rules[name](data, t))
        return data

    def weights(self, rules, steps):
        g, follower, weights = np.ones(self.n), np.ones(self.n, bool), []
        for step in steps:
            for i in step:
                _, name, t = self.nodes[i]
                wanted, p = self.under(rules, [i])[name, t], self.probability[name, t]
                follower = follower & self.followed[i] & (self.data[name, t] == wanted)
                g = g * np.where(wanted == 1, p, 1 - p)
            weights.append(np.where(follower, self.weight / np.maximum(g, max(self.truncate, 1e-300)), 0))
        return weights

    def horizon(self, time):
        """The steps before the outcome at a time, and that outcome, scaled by its bounds."""
        (horizon,) = (i for i, (role, _, t) in enumerate(self.nodes) if role in ("event", "outcome") and t == time)
        role, outcome, _ = self.nodes[horizon]
        low, high = self.bounds or (0, 1)
        y = (self.data[outcome, time] - low) / (high - low)
        if role == "event":
            events = [(i, t) for i, (other, _, t) in enumerate(self.nodes[: horizon + 1]) if other == "event"]
            y = np.any([self.followed[i] & (self.data[outcome, t] == 1) for i, t in events], axis=0).astype(float)
        return self.steps(horizon), y

    def estimate(self, method, rules, time):
        """The mean, and its influence curve."""
        (low, high), (steps, y) = self.bounds or (0, 1), self.horizon(time)
        weights = self.weights(rules, steps)
        if method == "ipw":
            w = self.last_weight(steps, weights)
            mean = w @ y / w.sum()
            curve = w * (y - mean) / w.mean()
        else:
            mean, curve = self.backward(method, rules, steps, weights, y)
        return low + (high - low) * mean, (high - low) * curve

    def last_weight(self, steps, weights):
        w = self.weight
        for step, at_step in zip(steps, weights, strict=True):
            w = np.where(self.followed[step[0]], at_step, w)
        return w

    def predicted(self, rules, steps, w, z):
        """The regression of z at the last of these steps, predicted under the rules, on the link's scale."""
        _, last, t = self.nodes[steps[-1][-1]]
        rows = w > 0 if self.fit_on == "followers" else self.followed[steps[-1][-1] + 1]
        x = self.design(self.regression(self.data, t, last))
        beta = self.glm(x[rows], z[rows], self.weight[rows], bool(self.bounds))
        changed = [i for step in steps for i in step] if self.past == "regime" else steps[-1]
        return self.design(self.regression(self.under(rules, changed), t, last)) @ beta

    def backward(self, method, rules, steps, weights, z):
        binary, curve = bool(self.bounds), np.zeros(self.n)
        inverse = expit if binary else np.asarray
        for number, step in reversed(list(enumerate(steps))):
            w = weights[number]
            eta = self.predicted(rules, steps[: number + 1], w, z)
            if method == "tmle":
                eta += self.glm(np.ones((w > 0).sum()), z[w > 0], w[w > 0], binary, eta[w > 0])
                curve += w * (z - inverse(eta))
            z = np.where(self.followed[step[0]], inverse(eta), z)
        mean = self.weight @ z / self.n
        return mean, curve + self.weight * (z - mean)

    def working_model(self, method, regimes, times, terms):
        """A logistic MSM's coefficients and their influence curves, by Petersen and others (2014)."""
        parts, score = [], 0  # arrays are (regimes, people), and designs (regimes, people, terms)
        for time in times:
            steps, y = self.horizon(time)
            x = np.array([self.design(terms(rules, time)) for rules in regimes])
            z, weights = np.tile(y, (len(regimes), 1)), np.array([self.weights(rules, steps) for rules in regimes])
            if method == "ipw":
                parts.append((x, z, np.array([self.last_weight(steps, own) for own in weights])))
                continue
            for number, step in reversed(list(enumerate(steps))):
                w = weights[:, number]
                eta = np.array(
                    [self.predicted(rules, steps[: number + 1], w[r], z[r]) for r, rules in enumerate(regimes)]
                )
                eta += x @ self.glm(x[w > 0], z[w > 0], w[w > 0], offset=eta[w > 0])
                score += np.einsum("rpj,rp->jp", x, w * (z - expit(eta)))
                z = np.where(self.followed[step[0]], expit(eta), z)
            parts.append((x, z, np.tile(self.weight, (len(regimes), 1))))
        x, z, w = map(np.concatenate, zip(*parts, strict=True))
        beta = self.glm(x[w > 0], z[w > 0], w[w > 0])
        mean = expit(x @ beta)
        score += np.einsum("rpj,rp->jp", x, w * (z - mean))
        return beta, np.linalg.solve(np.einsum("rpi,rpj,rp->ij", x, x, w * mean * (1 - mean)) / self.n, score)

    def clever_covariate(self):
        """The textbook TMLE of a = 1 against a = 0, for one decision `a`, then censoring `c`, then a binary `y`."""
        d, seen = self.data, self.data["c", 1] == 0
        a, y, g = d["a", 1], d["y", 1], self.probability["a", 1]
        x = self.design(self.denominators["c"].terms(d, 1))
        gamma = self.glm(x, d["c", 1], self.weight)
        beta = self.glm(self.design(self.regression(d, 1, "c"))[seen], y[seen], self.weight[seen])
        h, q = [], []
        for value in (0, 1):
            intervened = d | {("a", 1): np.full(self.n, value)}
            stays = 1 - expit(self.design(self.denominators["c"].terms(intervened, 1)) @ gamma)
            h.append((2 * value - 1) / np.maximum((g if value else 1 - g) * stays, self.truncate))
            q.append(expit(self.design(self.regression(intervened, 1, "c")) @ beta))
        own_h, own_q = np.where(a, h[1], h[0]), np.where(a, q[1], q[0])
        (epsilon,) = self.glm(own_h[seen], y[seen], self.weight[seen], offset=logit(own_q[seen]))
        effect = expit(logit(q[1]) + epsilon * h[1]) - expit(logit(q[0]) + epsilon * h[0])
        mean = self.weight @ effect / self.n
        return mean, self.weight * (seen * own_h * (y - expit(logit(own_q) + epsilon * own_h)) + effect - mean)


def standard_error(curve, cluster=None):
    if cluster is not None:
        totals = np.bincount(cluster, curve)
        curve = totals * len(totals) / len(curve)
    return curve.std(ddof=1) / np.sqrt(len(curve))

"""A small population with every possible history in it, and its true values. Nothing here uses ltdsl.

Each history has a mass. A regime multiplies that by its own chance of each decision over the observed chance, which
is the g-formula. Masses have a second axis, along which each history in turn gets a tiny imaginary part. The imaginary
part of any true value is then its derivative, which is its influence curve.
"""

from typing import NamedTuple

import numpy as np

EXITS = ("censor", "competing", "event")
UNSEEN = -1  # after an exit
NUDGE = 1e-30


class Node(NamedTuple):
    role: str
    name: str
    time: int  # from 1; the baseline's is 0
    levels: int = 2


def histories(nodes, absorbing):
    """(histories, nodes), in the order of a tree. With `absorbing`, whoever has started `a` goes on."""
    rows = [[]]
    for position, node in enumerate(nodes):
        longer = []
        for row in rows:
            ones = [other for other, value in zip(nodes[:position], row, strict=True) if value == 1]
            values = range(node.levels)
            if any(other.role in EXITS for other in ones):
                values = [UNSEEN]
            elif absorbing and node.name == "a" and any(other.name == "a" for other in ones):
                values = [1]
            longer += [[*row, value] for value in values]
        rows = longer
    return np.array(rows)


class Population:
    def __init__(self, nodes, values, mass, with_slopes):
        self.nodes, self.values = nodes, values
        self.mass = mass[:, None] + NUDGE * 1j * np.eye(len(mass)) if with_slopes else mass[:, None]
        self._chances = {}

    def value(self, name, time):
        """(histories, 1): the latest one by then; before the first, 0."""
        seen = [p for p, node in enumerate(self.nodes) if node.name == name and node.time <= time]
        return self.values[:, seen[-1:]] if seen else np.zeros((len(self.values), 1), int)

    def positions(self, name):
        return [position for position, node in enumerate(self.nodes) if node.name == name]

    def happened(self, name, until):
        return (self.values[:, [p for p in self.positions(name) if p <= until]] == 1).any(axis=1)

    def chances(self, position, given=None):
        """Of each level of a node, among those followed who are alike in `given`: by default, in their whole past."""
        if (position, given) not in self._chances:
            own = self.values[:, [position]]
            alike = np.column_stack([own == UNSEEN, self.values[:, range(position) if given is None else given]])
            group = np.unique(alike, axis=0, return_inverse=True)[1].ravel()
            members = np.eye(group.max() + 1)[group].T
            total = members @ self.mass
            levels = range(self.nodes[position].levels)
            self._chances[position, given] = [(members @ (self.mass * (own == k)) / total)[group] for k in levels]
        return self._chances[position, given]

    def observed_chance(self, position, given=None):
        own = self.values[:, [position]]
        return (own == UNSEEN) + sum((own == k) * chance for k, chance in enumerate(self.chances(position, given)))

    def by_rule(self, rule, position, counts=lambda natural: 1):
        """A rule's chance of the observed decision, and of a natural one that `counts`.

        A rule gives pairs of a decision and its chance.
        """
        time, own, chances = self.nodes[position].time, self.values[:, [position]], self.chances(position)
        past = {"sick": self.value("sick", time), "previous": self.value("a", time - 1), "a": self.value("a", time)}
        return sum(
            chance * counts(natural) * drawn * (decision == own)
            for natural, chance in enumerate(chances)
            for decision, drawn in rule(natural=natural, g=chances[1], **past)
        )

    def under(self, chance_of, until, weights_known, start=0):
        """The masses, had nobody been censored before a position. `chance_of` a natural decision is None.

        They are of those still followed at `start`. The weights of a decision there are never taken as known.
        """
        weight = (self.values[:, [start]] != UNSEEN) * 1.0
        for position, node in list(enumerate(self.nodes))[start:until]:
            own = self.values[:, [position]]
            chance = own == 0 if node.role == "censor" else chance_of(position) if node.role == "decide" else None
            if chance is not None:
                ratio = np.where(own == UNSEEN, 1, chance / self.observed_chance(position))
                weight = weight * (ratio.real if weights_known and position > start else ratio)
        return self.mass * weight


def average(values, mass):
    return values @ mass / mass.sum(axis=0)


def logistic(eta):
    return 1 / (1 + np.exp(-eta))


def regression(parts, is_logistic):
    """(columns, nudges): the root of Σ mass x (y − m), from parts that each hold x (rows, columns), y and masses."""
    x, y, mass = (np.concatenate(field) for field in zip(*parts, strict=True))
    x, group = np.unique(x, axis=0, return_inverse=True)
    members = np.eye(len(x))[group.ravel()].T
    sums, totals = members @ (y[:, None] * mass), members @ mass
    beta = np.zeros((x.shape[1], mass.shape[1]))
    for _ in range(12):
        mean = logistic(x @ beta) if is_logistic else x @ beta
        information = np.einsum("ri,rj,rn->nij", x, x, totals * (mean * (1 - mean) if is_logistic else 1))
        beta = beta + np.linalg.solve(information, (x.T @ (sums - totals * mean)).T[..., None])[..., 0].T
    return beta

"""An outcome's family: its link, its bounds, and the scale on which it is modelled."""

from typing import NamedTuple

import numpy as np

from ltdsl.compiler.timeline import Variable
from ltdsl.learners.links import Link
from ltdsl.util.arrays import Floats

Bounds = tuple[float, float] | None


class Family(NamedTuple):
    """The outcome is `low + width × modelled`."""

    link: Link
    is_risk: bool = False
    low: float = 0.0
    width: float = 1.0

    @property
    def bounds(self) -> Bounds:
        return (self.low, self.low + self.width) if self.link is Link.LOGIT else None

    def unscaled(self, modelled: Floats) -> Floats:
        if self.is_risk:  # less what is left of a certain prediction
            return np.where(modelled < 1e-12, 0, np.where(modelled > 1 - 1e-12, 1, modelled))
        return self.low + self.width * modelled


def family_of(outcome: Variable) -> Family:
    if outcome.bounds:
        return Family(Link.LOGIT, False, outcome.bounds[0], outcome.bounds[1] - outcome.bounds[0])
    return Family(Link.LOGIT, True) if outcome.kind == "binary" else Family(Link.IDENTITY)


def mean_and_variance(link: Link, eta: Floats) -> tuple[Floats, Floats]:
    """q and the variance function, q (1 − q) or 1, from link(q)."""
    if link is Link.IDENTITY:
        return eta, np.ones(eta.shape)
    q = link.inverse(eta)
    v = 1 - q
    v *= q
    return q, v

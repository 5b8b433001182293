"""The two scales on which regressions are fitted and targeted."""

from enum import Enum

import numpy as np

from ltdsl.util.arrays import Floats, Numbers

# A probability within 3e-16 of 0 or 1. It stands for certainty, and keeps every sum finite.
CERTAIN = 36.0
_CACHED = 2**16


def expit(eta: Floats, out: Floats | None = None) -> Floats:
    with np.errstate(over="ignore"):
        return expit_of_negated(np.negative(eta, out=out))


def expit_of_negated(negated: Numbers) -> Numbers:
    """From −η, in place. These passes are quicker than scipy.special.expit."""
    np.exp(negated, out=negated)
    negated += 1
    return np.divide(1, negated, out=negated)


def softplus(eta: Floats) -> Floats:
    """log(1 + exp η), without overflow."""
    return np.logaddexp(0.0, eta)


def logit(probability: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        eta: Floats = np.log(probability) - np.log1p(-probability)
    return eta.clip(-CERTAIN, CERTAIN)


class Link(Enum):
    LOGIT = "logit"
    IDENTITY = "identity"

    def apply(self, mean: Floats) -> Floats:
        return logit(mean) if self is Link.LOGIT else mean

    def inverse(self, eta: Floats, out: Floats | None = None) -> Floats:
        return expit(eta, out) if self is Link.LOGIT else np.positive(eta, out=out)

    def shifted_inverse(self, eta: Floats, shifts: Floats, out: Floats) -> None:
        """`inverse(eta + shift)` for each row, in pieces that stay in the cache."""
        if self is Link.IDENTITY:
            np.add(eta, shifts[:, None], out=out)
            return
        rows, negated = max(1, _CACHED // eta.shape[1]), -shifts[:, None]
        with np.errstate(over="ignore"):
            for first in range(0, len(eta), rows):
                for start in range(0, eta.shape[1], _CACHED):
                    piece = slice(first, first + rows), slice(start, start + _CACHED)
                    expit_of_negated(np.subtract(negated[piece[0]], eta[piece], out=out[piece]))

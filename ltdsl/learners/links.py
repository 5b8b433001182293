"""The two scales on which regressions are fitted and targeted."""

from enum import Enum

import numpy as np

from ltdsl.arrays import Floats

# A probability within 3e-16 of 0 or 1. It stands for certainty, and keeps every sum finite.
CERTAIN = 36.0
_CACHED = 2**16


def expit(eta: Floats, out: Floats | None = None) -> Floats:
    # Four passes in place are quicker than scipy.special.expit.
    out = np.negative(eta, out=out)
    with np.errstate(over="ignore"):
        np.exp(out, out=out)
    out += 1
    return np.divide(1, out, out=out)


def softplus(eta: Floats) -> Floats:
    """log(1 + exp η), without overflow."""
    return np.asarray(np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta))))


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
        rows = max(1, _CACHED // eta.shape[1])
        for first in range(0, len(eta), rows):
            for start in range(0, eta.shape[1], _CACHED):
                piece = slice(first, first + rows), slice(start, start + _CACHED)
                self.inverse(np.add(eta[piece], shifts[piece[0], None], out=out[piece]), out=out[piece])

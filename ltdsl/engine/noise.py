"""How large a step's residuals are among the people whom the weights count most. docs/inference.md, move 2."""

from typing import NamedTuple

import numpy as np

from ltdsl.util.arrays import Floats

TINY = 1e-300


class Noise(NamedTuple):
    """Of residuals e with variance function v, and weights W. Each is (horizons,)."""

    dispersion: Floats  # φ: Var(e) / v
    squares: Floats  # Σ W² e²
    fourths: Floats  # Σ W⁴ e⁴


def witnesses(counts: Floats, load: Floats, chance: Floats | float = 1.0, leaving: bool = False) -> Floats:
    """(4, people): what each person counts for in `noise_sums`.

    They follow with probability `chance`, and then have the weight `load`. The second row makes followers and leavers
    alike in their histories.
    """
    square = load * load
    heavy = counts * chance * square
    return np.array([counts, counts * (chance if leaving else 1 - chance), heavy, heavy * square])


def noise_sums(residual: Floats, v: Floats, weights: Floats) -> Floats:
    """(7, horizons), from (horizons, people) and their `witnesses`. They add up over blocks of people."""
    squares = residual * residual
    return np.concatenate([weights[:3] @ v.T, weights[:3] @ squares.T, weights[3:] @ (squares * squares).T])


def noise_of(followers: Floats, leavers: Floats | None, is_risk: bool) -> Noise:
    """From the `noise_sums` of each. For a risk, v already says how the treatment changes the spread."""
    plain, alike, _ = followers[3:6] / (followers[:3] + TINY)
    v, squares, fourths = followers[2], followers[5], followers[6]
    if leavers is not None:
        ratio = 1.0 if is_risk else alike * leavers[1] / (leavers[4] + 1e-12 * alike * leavers[1] + TINY)
        v, squares, fourths = v + leavers[2], squares + ratio * leavers[5], fourths + ratio**2 * leavers[6]
    dispersion = squares / (v + TINY)
    if is_risk:  # the heavy may be quiet only because none of them happened to have the event
        dispersion = np.maximum(dispersion, (dispersion + plain) / 2)
    return Noise(dispersion, squares, fourths)

"""How closely one column follows another. Each measure is 0 for a perfect match, and near 1 for none."""

import numpy as np

from ltdsl.util.arrays import Flags, Floats


def paired(*arrays: Floats) -> list[Floats]:
    """The values at the places where all have one."""
    whole = ~np.isnan(sum(arrays))
    return [array[whole] for array in arrays]


def varied(x: Floats) -> int:
    """How many values differ from the median: for a binary column, the size of the smaller group."""
    return int(np.count_nonzero(x != np.partition(x, len(x) // 2)[len(x) // 2])) if len(x) else 0


def is_binary(x: Floats) -> bool:
    return bool(len(x) and ((x == x.min()) | (x == x.max())).all())


def unexplained(x: Floats, y: Floats) -> float:
    """1 - r², which ignores a change of units or coding."""
    if not len(x):
        return 1.0
    x, y = x - x.mean(), y - y.mean()
    spread = (x @ x) * (y @ y)
    return max(0.0, float(1 - (x @ y) ** 2 / spread)) if spread else 1.0


def ranks(x: Floats) -> Floats:
    """Centred, with ties at their mean."""
    _, group, counts = np.unique(x, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - counts / 2 - len(x) / 2)[group])


def discordance(x: Floats, y: Floats) -> float:
    """1 - Spearman's correlation over the most that the ties allow. It is 0 where one is a cut or a log of the other.

    Both are `ranks`.
    """
    if x @ y < 0:
        y = -y
    most = np.sort(x) @ np.sort(y)
    return float(1 - (x @ y) / most) if most else 1.0


def misses(x: Floats, happened: Flags) -> tuple[int, int]:
    """At the cut of `x` that best predicts `happened`: the cases that it misses, and the others that it takes."""
    levels, group = np.unique(x, return_inverse=True)
    cases, others = (np.cumsum(np.bincount(group[side], minlength=len(levels))) for side in (happened, ~happened))
    gap = cases / cases[-1] - others / others[-1]  # of the shares at or below each level
    cut = np.abs(gap).argmax()
    if gap[cut] > 0:
        return int(cases[-1] - cases[cut]), int(others[cut])
    return int(cases[cut]), int(others[-1] - others[cut])

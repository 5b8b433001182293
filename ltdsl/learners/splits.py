"""Deal people, or whole clusters, into folds."""

import numpy as np

from ltdsl.util.arrays import Integers, Numbers


def deal(units: Integers, marks: list[Numbers], folds: int, seed: int) -> Integers:
    """Each row's fold, from its unit's number. There are fewer folds where there are fewer units.

    Units are sorted by their totals of each mark in turn, then by size, then at random, and dealt
    like cards. So the folds get near-equal shares of the first mark, and then of the others.
    """
    unit = np.unique(units, return_inverse=True)[1]
    sizes = np.bincount(unit)
    chance = np.random.default_rng(seed).permutation(len(sizes))
    order = np.lexsort([chance, -sizes, *(-np.bincount(unit, mark) for mark in reversed(marks))])
    folds = min(folds, len(sizes))
    lap, fold = np.divmod(np.argsort(order), folds)
    if sizes.max() > 1:
        # Back and forth, or the first fold would get the largest cluster of every lap.
        fold = np.where(lap % 2, folds - 1 - fold, fold)
    return np.asarray(fold[unit])

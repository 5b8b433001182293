"""The pseudo-outcome of the sequentially doubly robust estimator (Díaz and others, JASA 2023).

At a step it is Z plus every later step's residual, each weighted by the product of the density ratios
from the next step through its own. The residuals are kept apart so that each product can be truncated.
"""

from typing import NamedTuple

import numpy as np

from ltdsl.engine.nuisance.weights import Followers
from ltdsl.util.arrays import Floats, Integers


class Correction(NamedTuple):
    horizons: range
    people: Integers
    residual: Floats  # (folds, horizons, people)
    product: Floats  # (people,)
    cap: float


def pseudo_outcome(z: Floats, horizons: range, corrections: list[Correction]) -> Floats:
    """From one regime's Z (folds, horizons, people), and the corrections of the later steps."""
    pseudo = z.copy()
    for theirs, people, residual, product, cap in corrections:
        weight = np.minimum(product, cap)
        for h in range(max(horizons.start, theirs.start), min(horizons.stop, theirs.stop)):
            for total, terms in zip(pseudo[:, h - horizons.start], residual[:, h - theirs.start], strict=True):
                np.add.at(total, people, terms * weight)
    return pseudo


def carried_back(corrections: list[Correction], step: Followers, rows: int) -> list[Correction]:
    """The corrections as seen from before a step, whose own ratios join their products."""
    ratio = np.zeros(rows)
    ratio[step.people] = step.inverse
    carried = []
    for correction in corrections:
        product = np.minimum(correction.product * ratio[correction.people].clip(max=1e150), 1e150)
        if product.all():
            carried.append(correction._replace(product=product))
        elif len(kept := np.flatnonzero(product)):
            people, residual = correction.people[kept], correction.residual.take(kept, -1)
            carried.append(correction._replace(people=people, residual=residual, product=product[kept]))
    return carried

"""The sequentially doubly robust estimator (Díaz, Williams, Hoffman and Schenck, JASA 2023).

Nothing is targeted. A step regresses a pseudo-outcome: Z plus every later step's residual Z − Q, weighted by the
product of the density ratios from the next step through its own. They are kept apart, to truncate each product.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ltdsl.compiler.program import Regime, Step
from ltdsl.engine.context import Context
from ltdsl.engine.estimators.gcomp import GComputation
from ltdsl.engine.inference.influence import Update
from ltdsl.engine.nuisance.batches import Batch
from ltdsl.engine.nuisance.regressions import Prediction, Regressand
from ltdsl.engine.nuisance.weights import Followers
from ltdsl.learners.links import Link
from ltdsl.util.arrays import Floats, Integers


class _Correction(NamedTuple):
    horizons: slice
    people: Integers
    residual: Floats  # (folds, horizons, people)
    product: Floats  # (people,)
    cap: float


class Sdr(GComputation):
    name = "sdr"
    has_influence = True

    def __init__(self) -> None:
        self._later: dict[Regime, list[_Correction]] = defaultdict(list)
        self._fresh: dict[Regime, list[_Correction]] = defaultdict(list)  # from the step at hand

    def regressands(self, context: Context, batch: Batch, step: Step, z: Floats) -> Iterator[Regressand]:
        """Z, for the horizons that no later step precedes; then the pseudo-outcome, by least squares."""
        ((_, later, link, y),) = super().regressands(context, batch, step, z)
        following = batch.steps[batch.steps.index(step) + 1 :]
        cut = sum(horizon.position < following[0].start for horizon in batch.horizons) if following else later.stop
        if plain := cut - later.start:
            yield Regressand(step, slice(later.start, cut), link, y[:, :plain])
        if cut < later.stop:
            pseudo = y[:, plain:].copy()
            for r, regime in enumerate(batch.regimes):
                for horizons, people, residual, product, cap in self._later[regime]:
                    weight = np.minimum(product, cap)
                    for fold, h in np.ndindex(residual.shape[:2]):
                        np.add.at(pseudo[fold, horizons.start - cut + h, r], people, residual[fold, h] * weight)
            yield Regressand(step, slice(cut, later.stop), Link.IDENTITY, pseudo)
        for regime, weights in batch.weights.items():  # the step is done
            carried = _carried_back(self._later[regime], weights[step].alone or weights[step], context.sample.rows)
            self._later[regime] = [*carried, *self._fresh.pop(regime, ())]

    def target(self, predictions: Sequence[Prediction]) -> list[Update]:
        updates = []
        for q in predictions:
            if alone := q.followers.alone:
                pairs = zip(q.z, q.initial, strict=True)
                residual = np.array([(z - q.link.inverse(eta)).take(alone.people, 1) for z, eta in pairs])
                correction = _Correction(q.horizons, alone.people, residual, alone.ip_weight, q.followers.cap)
                self._fresh[q.regime].append(correction)
            initial, z = q.held_out(q.followers.rows)
            updates.append(Update(q, np.zeros(len(z)), z - q.link.inverse(initial)))
        return updates

    def carry(self, q: Prediction, term: Floats) -> None:
        rows, cap = term.shape[-1], q.batch.arriving(q.regime, q.step).cap
        self._fresh[q.regime].append(_Correction(q.horizons, np.arange(rows), term, np.ones(rows), cap))


def _carried_back(corrections: list[_Correction], step: Followers, rows: int) -> Iterator[_Correction]:
    """The corrections as seen from before a step, whose own ratios join their products."""
    ratio = np.zeros(rows)
    ratio[step.people] = step.ip_weight
    for correction in corrections:
        product = np.minimum(correction.product * ratio[correction.people].clip(max=1e150), 1e150)
        if product.all():
            yield correction._replace(product=product)
        elif len(kept := np.flatnonzero(product)):
            people, residual = correction.people[kept], correction.residual.take(kept, -1)
            yield correction._replace(people=people, residual=residual, product=product[kept])

"""G-computation (Robins 1986; Bang and Robins 2005): the backward pass with ε = 0. The other methods amend it."""

from collections.abc import Iterator, Sequence

import numpy as np

from ltdsl.compiler.program import Step
from ltdsl.engine.context import Context
from ltdsl.engine.inference.influence import Update
from ltdsl.engine.nuisance.batches import Batch
from ltdsl.engine.nuisance.regressions import Prediction, Regressand
from ltdsl.util.arrays import Floats


class GComputation:
    name = "gcomp"
    has_influence = False
    is_targeted = False  # whether ε makes each step's residuals sum to 0. If not, their mean corrects the estimate
    is_joint = False  # whether one ε serves all the regimes

    def regressands(self, context: Context, batch: Batch, step: Step, z: Floats) -> Iterator[Regressand]:
        """Z, for the horizons after the step."""
        later = batch.after(step)
        yield Regressand(step, later, batch.family.link, z[:, later, :, : context.sample.followed[step.start]])

    def target(self, predictions: Sequence[Prediction]) -> list[Update]:
        return [Update(q, np.zeros(len(q.z[0])), np.empty(0)) for q in predictions]

    def carry(self, q: Prediction, term: Floats) -> None:
        """Is told of a term of the influence curve that no ε solves for."""

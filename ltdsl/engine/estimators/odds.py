"""`odds` tilts the propensity g, which is estimated. That adds a term to the influence curve (Kennedy, JASA 2019)."""

import numpy as np

from ltdsl.engine.nuisance.denominators import of_observed
from ltdsl.engine.nuisance.regressions import Prediction
from ltdsl.util.arrays import Floats


def propensity_term(q: Prediction, epsilon: Floats, gradient: Floats) -> Floats:
    """(A − g) ∂Z/∂g: (folds, horizons, people)."""
    context, node, values = q.context, q.step.nodes[0], q.context.program.values
    if q.regime.stochastic[node].reads_natural:
        # The gradient is the mean over both natural decisions. One that went with A would give A − g a mean.
        otherwise = q.update(epsilon, list(np.empty(gradient.shape)), values.apply("not", values.cell(node)))
        assert otherwise is not None
        gradient = otherwise + (gradient - otherwise) * of_observed(context, node, q.batch.probabilities)
    return np.asarray(gradient * (context.observed(node) - q.batch.probabilities[node]))

"""Help a flexible learner to tell shifted doses from observed ones.

Both classes have the same histories, so no column but the dose says anything alone. What tells them apart is the
dose's distance from the one expected of that history, and trees find only part of that: their ratios stay too near 1,
and the effect of the shift shrinks with them. So the learner first predicts the dose, and the residual becomes a
column. A GLM is then right for a constant shift of a normal residual, and is blended with the learner's classifier.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ltdsl.learners.ensemble import ensemble, validate
from ltdsl.learners.interface import Model, Start, Training
from ltdsl.learners.linear import glm
from ltdsl.learners.one_by_one import OneByOne
from ltdsl.learners.problem import Method, Problem, Solution, bounded, solve
from ltdsl.util.arrays import Floats


class ByResidual(NamedTuple):
    """Its rows are the observed ones, and then the same rows shifted."""

    method: Method
    name: str  # the method's
    dose: str  # the column's

    def fit(self, training: Training, start: Start | None = None) -> Model:
        return OneByOne(partial(self._classify, training.columns.index(self.dose) - 1)).fit(training)

    def _classify(self, dose: int, stacked: Problem) -> Solution:
        observed = stacked.part(stacked.y == 0)
        low, span = observed.x[:, dose].min(), np.ptp(observed.x[:, dose]) or 1.0

        def apart(x: Floats) -> tuple[Floats, Floats]:
            """The history, and the dose as a fraction of its range, which a classifier can fit too."""
            return np.delete(x, dose, axis=1), (x[:, dose] - low) / span

        history, fraction = apart(observed.x)
        regression = replace(observed, x=history, y=fraction)
        location, splits = solve(self.method, regression), regression.splits()
        # A fit's own residuals are too small, so the classifier learns from held-out ones.
        expected = validate(self.method, regression, location, splits)
        residuals = apart(stacked.x)[1] - np.tile(expected, 2)
        wider = replace(stacked, x=np.column_stack([stacked.x, residuals])).part(np.tile(np.any(splits, axis=0), 2))
        classifier = ensemble(wider, {"glm": glm, self.name: self.method})
        locate, classify, link = location.predict, classifier.predict, stacked.link

        def predict(x: Floats) -> Floats:
            history, fraction = apart(x)
            return classify(np.column_stack([x, fraction - bounded(locate(history), link)]))

        return Solution(predict, blend=classifier.blend, remarks=(*location.remarks, *classifier.remarks))

"""Remember fitted models, so that a variant repeats only the fits that it changes."""

import numpy as np

from ltdsl.compiler.learners import LearnerChoice
from ltdsl.learners.interface import Learner, Model, Start, Training
from ltdsl.learners.matrix import Matrix
from ltdsl.util.arrays import Numbers


class FitCache:
    """A fit is recognised by what goes into it, so it does not matter which lines led to it."""

    def __init__(self) -> None:
        self._models: dict[object, Model] = {}

    def fit(self, learner: Learner, choice: LearnerChoice, training: Training, start: Start | None) -> Model:
        # Equal random projections, to the last bit, are as good as a hash and far quicker.
        probe = np.random.default_rng(0).random(training.x.shape[1:])
        arrays = (training.y, training.weights, training.units)
        key = (
            type(learner),
            _identity(choice),
            training.link,
            training.seed,
            training.prior and training.prior().sd.tobytes(),
            len(probe),
            tuple(training.columns),
            training.centres.tobytes(),
            Matrix.of(training.x).projected(probe[None]).tobytes(),
            *(_projected(a, probe) for a in arrays),
        )
        if key not in self._models:
            self._models[key] = learner.fit(training, start)
        return self._models[key]


def _projected(array: Numbers | None, probe: Numbers) -> bytes | None:
    return None if array is None else np.asarray(array @ probe).tobytes()


def _identity(choice: LearnerChoice) -> object:
    return choice.kind, choice.options, id(choice.estimator), tuple(map(_identity, choice.members))

"""From a spec's choice of learner to the learner."""

from ltdsl.compiler.learners import LearnerChoice
from ltdsl.learners.glm import Glm
from ltdsl.learners.interface import Learner


def choose(choice: LearnerChoice) -> Learner:
    assert choice.kind == "glm"
    return Glm()

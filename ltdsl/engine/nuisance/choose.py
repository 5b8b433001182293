"""From a spec's choice of learner to the learner. Each library is imported only when a spec asks for it."""

from functools import partial
from importlib import import_module

from ltdsl.compiler.learners import LearnerChoice
from ltdsl.compiler.program import Program
from ltdsl.diagnostics import Diagnostic, SpecError
from ltdsl.learners.glm.regression import Glm
from ltdsl.learners.interface import Learner
from ltdsl.learners.one_by_one import OneByOne
from ltdsl.learners.problem import Method
from ltdsl.learners.shifts import ShiftClassifier
from ltdsl.util.extras import extra

_MODULES = {
    "glm": "linear",
    "mean": "problem",
    "lasso": "penalised",
    "ridge": "penalised",
    "forest": "trees",
    "boosting": "trees",
    "ensemble": "ensemble",
    "estimator": "estimator",
}
LIBRARIES = {"lasso": "sklearn", "ridge": "sklearn", "forest": "lightgbm", "boosting": "lightgbm"}  # of the `ml` extra


def choose(choice: LearnerChoice) -> Learner:
    # `glm(link = logit)` is the default for a probability, and only a probability may be given it.
    is_plain = choice.kind == "glm" and dict(choice.options).get("link", "logit") == "logit"
    return Glm() if is_plain else OneByOne(_method(choice))


def choose_for_shifts(choice: LearnerChoice, dose: str) -> Learner:
    """One that tells rows with a shifted dose from the observed rows."""
    if choice.kind in ("glm", "mean", "lasso", "ridge"):
        return ShiftClassifier(choose(choice), dose)
    from ltdsl.learners.doses import ByResidual

    return ShiftClassifier(ByResidual(_method(choice), choice.name, dose), dose)


def learners_of(program: Program) -> list[LearnerChoice]:
    """Every learner that the study uses, the members of ensembles included."""
    learners = {id(fit.learner): fit.learner for fit in program.fits}
    return [part for learner in learners.values() for part in learner.parts()]


def check_learners(program: Program) -> None:
    """Refuse, before the data are read, what would only fail later."""
    for learner in (learner for own in program.studies for learner in learners_of(own)):
        if learner.kind in LIBRARIES:
            extra(LIBRARIES[learner.kind], "ml", f"the learner `{learner.kind}`")
        elif learner.kind == "estimator" and learner.estimator is None:
            message = f"the learner `{learner.name}` must be given from Python"
            hint = f'ltdsl.load(path, learners={{"{learner.name}": estimator}})'
            raise SpecError(Diagnostic("learner", message, learner.span, hint))


def _method(choice: LearnerChoice) -> Method:
    options: dict[str, object] = dict(choice.options)
    if choice.kind == "ensemble":
        options["members"] = {member.name: _method(member) for member in choice.members}
    elif choice.kind == "estimator":
        options["template"] = choice.estimator
    return partial(getattr(import_module(f"ltdsl.learners.{_MODULES[choice.kind]}"), choice.kind), **options)

import subprocess
import sys

import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.svm import SVC

import ltdsl

STUDY = "baseline w\ndecide a\noutcome y: {kind}\nregime on: a = 1\nestimate on\n"


def compiled(lines, kind="binary", **learners):
    return ltdsl.compile(STUDY.format(kind=kind) + lines, learners=learners)


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("learner x = boosting(tree = 3)", "did you mean `trees`"),
        ("learner x = boosting(trees = 2.5)", "a whole number"),
        ("learner x = boosting(trees = -1)", "a whole number"),
        ("learner x = boosting(rate = fast)", "above 0"),
        ("learner x = boosting(300)", "by name"),
        ("learner x = forest(trees = 3, trees = 4)", "given twice"),
        ("learner x = glm(link = probti)", "did you mean `probit`"),
        ("learner x = mean(trees = 3)", "not an option"),
        ("learner x = ensemble(glm, glm)", "given twice"),
        ("learner x = ensemble(glm, x)", "not defined yet"),
        ("learner glm = boosting", "built-in"),
        ("learner x = lasso\nmodel a ~ w using x(penalty = 1)", "takes no options"),
        ("model a ~ w using xgb", "learner xgb = python"),
    ],
)
def test_wrong_learners_are_refused_without_data(lines, said):
    with pytest.raises(ltdsl.SpecError, match=said):
        compiled(lines)


def test_nested_ensembles_cannot_grow_without_bound():
    lines = ["learner e0 = ensemble"] + [f"learner e{i + 1} = ensemble(e{i}, ensemble(e{i}))" for i in range(60)]
    with pytest.raises(ltdsl.SpecError, match="at most 100"):
        compiled("\n".join(lines))


@pytest.mark.parametrize("learner", ["glm(link = probit)", "ensemble(glm, mine)"])
def test_a_continuous_outcome_needs_a_regressor(learner):
    with pytest.raises(ltdsl.SpecError, match="predicts a probability"):
        compiled(f"model y ~ w + a using {learner}", "continuous", mine=LogisticRegression())
    compiled(f"model y ~ w + a using {learner}", "continuous in 0..9", mine=LogisticRegression())


@pytest.mark.parametrize(
    ("learners", "said"),
    [({"x": LinearRegression}, "an instance"), ({"x": SVC()}, "no probabilities"), ({"glm": SVC()}, "built-in")],
)
def test_wrong_estimators_are_refused(learners, said):
    with pytest.raises(ltdsl.SpecError, match=said):
        compiled("", **learners)


def test_a_declared_estimator_lints_alone_but_runs_only_when_given():
    with pytest.raises(ltdsl.SpecError, match="must be given from Python"):
        compiled("learner x = python\nmodel a ~ w using x").run("never-read.csv")


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.raises(ltdsl.DataError, match=r"ltdsl\[ml\]"):
        compiled("model a ~ w using ensemble(glm, forest)").run("never-read.csv")


def test_checking_learners_loads_no_library():
    spec = STUDY.format(kind="binary") + "model a ~ w using ensemble"
    script = f"import ltdsl, sys; ltdsl.compile({spec!r}); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0

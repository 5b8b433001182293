"""Each learner against an independent fit, or against a known truth."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ltdsl.compiler.learners import LearnerChoice
from ltdsl.engine.nuisance.choose import choose
from ltdsl.learners.interface import Change, LearnerError, Training
from ltdsl.learners.links import Link
from ltdsl.learners.splits import deal

rng = np.random.default_rng(1)
X = rng.normal(size=(600, 3)) * [1, 1000, 0.01] + [0, 5000, 0]  # the engine centres columns, but does not scale them
STANDARD = (X - [0, 5000, 0]) / [1, 1000, 0.01]
FRACTION = expit(STANDARD @ [1, -0.5, 0] + rng.normal(size=600))
WEIGHTS = rng.uniform(0.2, 3, 600)


def learner(kind, *members, estimator=None, **options):
    return LearnerChoice(kind, tuple(options.items()), tuple(map(learner, members)), kind, estimator=estimator)


def design(x):
    return np.vstack([np.ones(len(x)), (x - X[0, : x.shape[1]]).T])


def fit(choice, y, weights=None, link=Link.LOGIT, x=X):
    centres = np.append(0, X[0, : x.shape[1]])
    return choose(choice).fit(Training(design(x), np.atleast_2d(y), weights, link, ["x"] * len(centres), centres))


def means(model, x=X):
    return model.link.inverse(model.predict(design(x)))[0]


def standardised():
    return StandardScaler().fit(X, sample_weight=WEIGHTS).transform(X)


@pytest.mark.parametrize("link", ["Probit", "CLogLog", "LogLog", "Cauchy"])
def test_other_links_match_statsmodels(link):
    family = sm.families.Binomial(getattr(sm.families.links, link)())
    expected = sm.GLM(FRACTION, sm.add_constant(X), family, var_weights=WEIGHTS).fit(tol=1e-12)
    model = fit(learner("glm", link=link.lower().replace("cauchy", "cauchit")), FRACTION, WEIGHTS)
    np.testing.assert_allclose(means(model), expected.mu, atol=1e-6)
    np.testing.assert_allclose(model.summary.coefficients[0], expected.params, rtol=1e-4)


def test_a_link_that_reaches_its_bounds_says_so():
    model = fit(learner("glm", link="identity"), (X[:, 0] > 0).astype(float))
    assert "probability of 0 or 1" in model.summary.remarks[0]


def test_an_impossible_link_is_refused():
    with pytest.raises(LearnerError, match="positive mean"):
        fit(learner("glm", link="log"), -FRACTION, link=Link.IDENTITY)


@pytest.mark.parametrize(("kind", "l1_ratio"), [("lasso", 1), ("ridge", 0)])
def test_penalised_logistic_fits_match_scikit_learn(kind, l1_ratio):
    x, weights = standardised(), np.concatenate([WEIGHTS * FRACTION, WEIGHTS * (1 - FRACTION)])
    other = LogisticRegression(C=1 / (0.02 * WEIGHTS.sum()), l1_ratio=l1_ratio, solver="saga", tol=1e-10, max_iter=9999)
    if other.get_params().get("penalty") == "l2":  # before version 1.8, `l1_ratio` alone is ignored
        other.set_params(penalty="elasticnet")
    other.fit(np.vstack([x, x]), np.repeat([1, 0], 600), sample_weight=weights)
    found = means(fit(learner(kind, penalty=0.02), FRACTION, WEIGHTS))
    np.testing.assert_allclose(found, other.predict_proba(x)[:, 1], atol=1e-6)


def test_the_linear_lasso_matches_scikit_learn():
    expected = Lasso(0.3, tol=1e-12).fit(standardised(), 10 * FRACTION, WEIGHTS).predict(standardised())
    found = means(fit(learner("lasso", penalty=0.3), 10 * FRACTION, WEIGHTS, Link.IDENTITY))
    np.testing.assert_allclose(found, expected, atol=1e-6)


EVERY = [
    *map(learner, ["mean", "lasso", "ridge", "forest", "boosting"]),
    learner("ensemble", "glm", "boosting"),
    learner("estimator", estimator=LinearRegression()),
    learner("estimator", estimator=make_pipeline(StandardScaler(), LogisticRegression())),
    learner("estimator", estimator=KNeighborsClassifier(60)),
]


@pytest.mark.parametrize("choice", EVERY, ids=lambda choice: choice.kind)
def test_weights_and_fractions_count(choice):
    """Half the rows are 0.2 with weight 1, and half 0.8 with weight 9, whatever x is."""
    high = np.arange(600) % 2
    assert means(fit(choice, 0.2 + 0.6 * high, 1 + 8.0 * high)).mean() == pytest.approx(0.74, abs=0.04)


@pytest.mark.parametrize("kind", ["lasso", "ridge", "forest", "boosting"])
def test_defaults_are_calibrated(kind):
    new = rng.normal(size=(4000, 3)) * [1, 1000, 0.01] + [0, 5000, 0]
    y = np.random.default_rng(2).random(600) < expit(1.2 * X[:, 0] - 0.5)
    predicted = means(fit(learner(kind), y.astype(float)), new)
    errors = (predicted - expit(1.2 * new[:, 0] - 0.5))[np.argsort(predicted)]
    assert np.abs(errors.reshape(5, -1).mean(axis=1)).mean() < 0.05
    assert predicted.std() > 0.15


@pytest.mark.parametrize("kind", ["lasso", "ridge", "forest", "boosting"])
def test_a_continuous_response_may_have_any_scale(kind):
    y = X[:, 0] + np.random.default_rng(3).normal(0, 0.3, 600)
    plain, shifted = (means(fit(learner(kind), a + b * y, link=Link.IDENTITY)) for a, b in ((0, 1), (1e9, 1e3)))
    np.testing.assert_allclose((shifted - 1e9) / 1e3, plain, atol=1e-3)
    assert np.corrcoef(plain, X[:, 0])[0, 1] > 0.95


@pytest.mark.parametrize("choice", EVERY[:6], ids=lambda choice: choice.kind)
@pytest.mark.parametrize("rows", [2, 7])
def test_a_handful_of_rows_gives_probabilities(choice, rows):
    predicted = means(fit(choice, np.arange(rows) == 0, x=X[:rows]))
    assert ((predicted > 0) & (predicted < 1)).all()


def test_the_ensemble_finds_the_right_member():
    responses = [expit(2 * X[:, 0]), expit(2 * np.abs(X[:, 0]) - 1.5), np.zeros(600)]
    model = fit(learner("ensemble", "mean", "glm", "boosting"), responses)
    _, weights, risks = model.summary.blend
    assert weights[0, 1] > 0.95 and weights[1, 2] > 0.95 and np.isnan(weights[2]).all()
    np.testing.assert_allclose(weights[:2].sum(axis=1), 1)
    assert (risks[:2, -1] <= risks[:2, :-1].min(axis=1)).all()
    assert model.summary.constant.tolist() == [False, False, True]


def test_a_changed_column_is_seen_by_the_trees():
    model, changed = fit(learner("boosting"), FRACTION), design(X)
    changed[1] = 1.5
    np.testing.assert_array_equal(model.predict(design(X), change=Change([1], changed[[1]])), model.predict(changed))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 30), st.booleans()), min_size=1, max_size=80), st.integers(2, 6))
def test_dealing_keeps_units_whole_and_spreads_events(rows, folds):
    units, events = map(np.array, zip(*rows, strict=True))
    fold = deal(units, [events], folds, 0)
    assert all(len(set(fold[units == unit])) == 1 for unit in units)
    assert set(fold) == set(range(min(folds, len(set(units)))))
    assert np.ptp(np.bincount(fold, events)) <= np.bincount(units, events).max()
    np.testing.assert_array_equal(deal(units[::-1], [events[::-1]], folds, 0), fold[::-1])

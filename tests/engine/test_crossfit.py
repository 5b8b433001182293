import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from polars.testing import assert_frame_equal
from scipy.special import expit
from sklearn.base import BaseEstimator, RegressorMixin

import ltdsl
from ltdsl.engine.estimators.backward import METHODS, backward_pass
from tests.reference.shipped import run_behind

SPEC = """
data wide {key}
baseline w
each t in 1..2 {{
    measure l
    decide a
}}
outcome y: binary
model a ~ history using {learner}
model y ~ history using {learner}
regime on: a = 1
regime off: a = 0
estimate on vs off
set variance = influence
set prior = none
{more}
"""
POINT = "data wide by id\nbaseline w\ndecide a_1\noutcome y: continuous\nregime on: a_1 = 1\nregime off: a_1 = 0\n"


def people(n=240, risk=0.0):
    rng = np.random.default_rng(4)
    w, l1, l2 = rng.normal(size=(3, n))
    a1, a2 = (rng.random((2, n)) < expit([0.5 * l1, 0.5 * l2])).astype(int)
    y = (rng.random(n) < expit(risk + w + l2 - a2)).astype(int)
    columns = {"w": w, "l_1": l1, "a_1": a1, "l_2": l2, "a_2": a2, "y": y}
    return pl.DataFrame({"id": np.arange(n), "site": rng.integers(0, 23, n), **columns})


def run(table, learner="glm", more="set folds = 5", key="by id", **learners):
    return ltdsl.compile(SPEC.format(key=key, learner=learner, more=more), learners=learners).run(table, progress=False)


def fold_of(result):
    """By id."""
    part = run_behind(result).parts[0]
    return np.argmax(part.analysis.context.folds, axis=0)[np.argsort(part.cohort.ids)]


@pytest.mark.parametrize(("learner", "folds"), [("glm", 1), ("glm(link = probit)", 1), ("mean", 5)])
def test_any_learner_but_glm_is_cross_fitted(learner, folds):
    assert len(run_behind(run(people(), learner, "")).parts[0].analysis.context.folds) == folds


def test_it_matches_a_cross_fitted_tmle_written_out():
    table = people()
    result, fold = (found := run(table)), fold_of(found)
    w, l1, a1, l2, a2, y = (table[name].to_numpy() for name in ("w", "l_1", "a_1", "l_2", "a_2", "y"))
    one, everyone = np.ones(240), np.arange(240)

    def by_fold(responses, columns, set_to):
        x = np.column_stack([one, *columns])
        fits = [sm.GLM(responses[v][fold != v], x[fold != v], sm.families.Binomial()).fit(tol=1e-12) for v in range(5)]
        return np.array([np.column_stack([one, *set_to]) @ fit.params for fit in fits])

    g1 = expit(by_fold([a1] * 5, [w, l1], [w, l1])[fold, everyone])
    g2 = expit(by_fold([a2] * 5, [w, l1, a1, l2], [w, l1, a1, l2])[fold, everyone])
    z, curve = np.array([y] * 5), 0
    for past, a, weight in (([w, l1, a1, l2], a2, a1 * a2 / (g1 * g2)), ([w, l1], a1, a1 / g1)):
        eta, own = by_fold(z, [*past, a], [*past, one]), z[fold, everyone]
        keep = weight > 0
        update = sm.GLM(own[keep], one[keep], sm.families.Binomial(), eta[fold, everyone][keep], None, weight[keep])
        z = expit(eta + update.fit(tol=1e-12).params[0])
        curve = curve + weight * (own - z[fold, everyone])
    row = result.estimates.row(0, named=True)
    assert row["estimate"] == pytest.approx(z[fold, everyone].mean(), abs=1e-7)
    assert row["se"] == pytest.approx((curve + z[fold, everyone]).std(ddof=1) / 240**0.5, abs=1e-7)


def initial_predictions(result, method):
    """link(Q) under the first regime, at the last step, or without targeting at the first: (folds, people by id)."""
    analysis, steps = run_behind(result).parts[0].analysis, []

    class Watched(METHODS[method]):
        def target(self, predictions):
            steps.append(np.array(predictions[0].initial))
            return super().target(predictions)

    batch = analysis.batches[0]
    backward_pass(analysis.context, batch.only(batch.regimes[:1], batch.horizons), Watched())
    return steps[0 if method == "tmle" else -1][:, 0]


@pytest.mark.parametrize(
    ("learner", "more"),
    [("glm", "set folds = 5"), ("ensemble(glm, boosting(trees = 8))", "set folds = 2\ncluster site")],
)
def test_a_persons_outcome_never_changes_their_own_initial_predictions(learner, more):
    """At the last step, and through the whole pass when no shared ε carries it back."""
    table = people()
    before = run(table, learner, more)
    after = run(table.with_columns(y=pl.when(id=17).then(1 - pl.col("y")).otherwise("y")), learner, more)
    np.testing.assert_array_equal(fold_of(before), fold_of(after))
    own = fold_of(before)[17]
    for method in ("tmle", "gcomp"):
        old, new = initial_predictions(before, method), initial_predictions(after, method)
        np.testing.assert_array_equal(old[own], new[own])
        assert (old[own - 1] != new[own - 1]).any()


def test_no_fit_sees_the_cluster_that_it_predicts_for():
    """Inside an ensemble too. The estimator reads each row's site from its first column."""
    calls = []

    class Spy(RegressorMixin, BaseEstimator):
        def fit(self, x, y, sample_weight=None):
            self.seen_ = set(x[:, 0].round())
            return self

        def predict(self, x):
            calls.append(self.seen_ & set(x[:, 0].round()))
            return np.full(len(x), 0.5)

    spec = POINT + "cluster site\nmodel a_1 ~ site + w using ensemble(spy, mean)\nestimate on\nset methods = ipw"
    ltdsl.compile(spec, learners={"spy": Spy()}).run(people())
    assert len(calls) >= 25 and not any(calls)


def test_rare_events_are_spread_evenly():
    table = people(risk=-3.5)
    assert 5 <= table["y"].sum() <= 20
    assert np.ptp(np.bincount(fold_of(run(table)), table["y"])) <= 1


@pytest.mark.parametrize("key", ["by id", ""])
def test_the_seed_decides_the_result_and_the_order_of_rows_does_not(key):
    table, learner = people().with_columns(pl.col("w").round()), "forest(trees = 5)"
    first = run(table, learner, "set folds = 2", key).estimates
    shuffled = run(table.sample(fraction=1, shuffle=True, seed=1), learner, "set folds = 2", key).estimates
    assert_frame_equal(first, shuffled, check_exact=True)
    assert first["estimate"][0] != run(table, learner, "set folds = 2\nset seed = 2", key).estimates["estimate"][0]


@pytest.mark.parametrize("more", ["", "cluster site", "weight site"])
def test_frequency_rows_give_what_their_people_would(more):
    table = people(60).with_columns(n=pl.col("id") % 7)
    written_out = (
        table.filter(pl.col("n") > 0).select(pl.all().repeat_by("n").explode()).with_columns(id=pl.row_index())
    )
    counted = run(table, "ridge(penalty = 0.1)", f"frequency n\n{more}")
    assert_frame_equal(counted.estimates, run(written_out, "ridge(penalty = 0.1)", more).estimates, abs_tol=1e-9)


def test_the_clever_covariate_is_cross_fitted_too():
    table = people()
    result = ltdsl.compile(POINT + "estimate on vs off\nset targeting = covariate\nset folds = 3").run(table)
    fold, (w, a, y) = fold_of(result), (table[name].to_numpy() for name in ("w", "a_1", "y"))
    x, g, q, effect = np.column_stack([np.ones(240), w, a]), *np.zeros((3, 240))
    for own in (fold == v for v in range(3)):
        g[own] = sm.Logit(a[~own], x[~own, :2]).fit(disp=0).predict(x[own, :2])
        beta = np.linalg.lstsq(x[~own], y[~own])[0]
        q[own], effect[own] = x[own] @ beta, beta[2]
    h = a / g - (1 - a) / (1 - g)
    expected = (effect + h @ (y - q) / (h @ h) * (1 / g + 1 / (1 - g))).mean()
    assert result.estimates["estimate"][0] == pytest.approx(expected, abs=1e-7)


def test_few_clusters_and_thin_folds_are_reported():
    result = run(people().with_columns(pl.col("site") % 3), more="set folds = 5\ncluster site")
    assert any("3 folds and not 5" in found.message for found in result.diagnostics)
    with pytest.raises(ltdsl.DataError, match="at least two clusters"):
        run(people().with_columns(site=0), more="set folds = 5\ncluster site")
    one_site = people().with_columns(a_2=pl.col("a_2") * (pl.col("site") == 0))
    result = run(one_site, more="set folds = 5\ncluster site\nset fit_on = followers")
    said = " ".join(found.message for found in result.diagnostics if found.code == "thin-fold")
    assert "all its rows in one fold" in said and "varies in one fold alone" in said


def test_an_ensembles_weights_and_risks_are_shown():
    result = run(people(), "ensemble(glm, mean)", "set folds = 2")
    totals = result.ensembles.group_by("model", "time", "regime", "fold").agg(pl.col("weight").sum())
    assert len(totals) == 2 * (2 + 2 * 2) and totals["weight"].to_list() == pytest.approx([1] * 12)
    assert "Cross-fitted in 2 folds" in repr(result) and "cross-validated risk" in repr(result)
    assert '"learner": "mean"' in result.to_json()


@pytest.mark.parametrize("more", ["", "set fit_on = followers"])
def test_predicting_only_where_needed_changes_no_estimate(more):
    """An ensemble of one GLM is that GLM, which predicts for everyone."""
    more = f"set folds = 3\nset methods = tmle, gcomp, sdr\n{more}"
    plain, wrapped = (run(people(), learner, more).estimates for learner in ("glm", "ensemble(glm)"))
    assert_frame_equal(plain.select("estimate", "se"), wrapped.select("estimate", "se"), abs_tol=1e-6)

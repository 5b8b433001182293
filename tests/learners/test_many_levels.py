"""A category of many levels is held sparse, which changes no result."""

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit

import ltdsl
from ltdsl.cohort import design
from ltdsl.learners.matrix import Matrix

SPEC = """
baseline site: category, region: category, age
decide treated
censor lost
outcome y: {kind}
model treated ~ site + age {using}
model lost ~ site + treated
model y ~ {terms} {using}
regime all: treated = 1
regime none: treated = 0
estimate all vs none
"""


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(5)
    site, age = np.sort(rng.integers(40, size=9_000)), rng.normal(60, 10, 9_000)
    effect = rng.normal(0, 0.4, 40)[site] + 0.03 * (age - 60)
    treated = rng.random(9_000) < expit(effect)
    lost = (rng.random(9_000) < 0.1) & (site != 7)  # one site is separated
    y = rng.random(9_000) < expit(effect - 0.5 * treated)
    columns = {"site": site, "region": site // 10, "age": age, "treated": treated, "lost": lost, "y": y}
    return pl.DataFrame(columns).cast({pl.Boolean: pl.Int8})


def run(table, terms="site + age + treated", kind="binary", using="", **settings):
    return ltdsl.compile(SPEC.format(terms=terms, kind=kind, using=using), settings).run(table, progress=False)


def test_the_coefficients_are_statsmodels(table):
    found = run(table).coefficients.filter(model="treated")["coefficient"]
    expected = smf.logit("treated ~ C(site) + age", table.to_pandas()).fit(disp=0, tol=1e-12).params
    np.testing.assert_allclose(found, expected, atol=2e-6)


@pytest.mark.parametrize(
    "choices",
    [
        {"terms": "site * treated + age"},
        {"terms": "site + site:age + treated"},
        {"terms": "region + site + treated"},
        {"kind": "continuous"},
        {"folds": 2},
        {"fit_on": "followers"},
        {"using": "using glm(link = probit)", "folds": 1},
    ],
    ids=str,
)
def test_sparse_and_dense_designs_agree(table, choices, monkeypatch):
    sparse = run(table, **choices)
    monkeypatch.setattr(design, "_MANY_LEVELS", 1_000)
    dense = run(table, **choices)
    np.testing.assert_allclose(*(one.estimates.select("estimate", "se") for one in (sparse, dense)), rtol=1e-6)
    assert [one.message for one in sparse.diagnostics] == [one.message for one in dense.diagnostics]


def test_many_rare_flags_are_held_sparse_to_the_same_effect(table, monkeypatch):
    rng = np.random.default_rng(6)
    flags = {f"x{k}": (rng.random(len(table)) < 0.04 * (k > 1)).astype(np.int8) for k in range(1, 9)}
    table = table.with_columns(**flags, treated=pl.col("treated") * (rng.random(len(table)) < 0.1))
    spec = SPEC.format(terms="baseline + treated", kind="binary", using="").replace("site + age", "baseline")
    study = ltdsl.compile(spec.replace("site: category, region: category", "x{1..8}").replace("site + ", ""))
    held, beside = [], Matrix.beside
    monkeypatch.setattr(Matrix, "beside", lambda *parts: held.append(sum(~parts[1])) or beside(*parts))
    dense = study.run(table)
    monkeypatch.setattr(design, "_MANY_FLAGS", 4)
    sparse = study.run(table)
    assert sorted(held) == [8, 9]
    np.testing.assert_allclose(*(run.estimates.select("estimate", "se") for run in (sparse, dense)), rtol=1e-6)
    assert [found.message for found in sparse.diagnostics] == [found.message for found in dense.diagnostics]

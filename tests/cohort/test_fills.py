"""No fit depends on a flagged covariate's origin, and its coefficients are those of the terms as written."""

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf

import ltdsl

POINT = "baseline g, year else flagged, twin else flagged, bmi else flagged\ndecide a\noutcome y: continuous\n"
POINT += "model a ~ 1\nregime treat: a = 1\nestimate treat\n"


def people(origin):
    rng = np.random.default_rng(0)
    z, twin, bmi, noise = rng.normal(size=(4, 300))
    lost, a = rng.random(300) < 0.2, rng.integers(0, 2, 300)
    columns = {"year": np.where(lost, np.nan, origin + 4 * z), "twin": np.where(lost, np.nan, origin + twin)}
    columns |= {"bmi": np.where(rng.random(300) < 0.3, np.nan, origin / 50 + bmi), "g": rng.choice(list("pqr"), 300)}
    return pl.DataFrame(columns | {"a": a, "y": z * (1 + a) + twin + z * bmi + noise}).fill_nan(None)


@pytest.mark.parametrize("terms", ["year + a", "year * a", "year * bmi * a", "a + g + g:year"])
def test_a_penalised_fit_ignores_a_flagged_covariates_origin(terms):
    study = ltdsl.compile(POINT + f"model y ~ {terms} using ridge(penalty = 0.1)", {"folds": 1})
    near, far = (study.run(people(origin)).estimates["estimate"][0] for origin in (0, 2010))
    assert near == pytest.approx(far, abs=1e-7)


def test_nor_does_a_pooled_fit_depend_on_the_origin_of_a_lag():
    spec = "each t in 1..3 {\nmeasure x else flagged, z\ndecide a\n}\noutcome y: continuous\nregime treat: a = 1\n"
    spec += "model a pooled ~ x[t-1] * a[t-1] + z[t-1] using ridge(penalty = 0.01)\nestimate treat"
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=(2, 3, 300))
    a, x = rng.logistic(size=x.shape) < np.roll(x + z, 1, 0), np.where(rng.random(x.shape) < 0.1, np.nan, x)

    def estimate(origin):
        named = {"x": x + origin, "z": z + origin, "a": a}
        table = pl.DataFrame({f"{name}_{t + 1}": rows[t] for name, rows in named.items() for t in range(3)})
        table = table.fill_nan(None).with_columns(y=z.sum(axis=0))
        return ltdsl.compile(spec, {"methods": "ipw", "folds": 1}).run(table).estimates["estimate"][0]

    assert estimate(0) == pytest.approx(estimate(2010), abs=1e-7)


@pytest.mark.parametrize(
    ("terms", "literal"),
    [
        ("year * a", "(year + F) * a"),
        ("year + year:a", "year + F + year:a + F:a"),
        ("year * bmi + a", "(year + F) * (bmi + B) + a"),
        ("(year + twin) * a", "(year + twin + F) * a"),
        ("a + g * year", "a + g * (year + F)"),
    ],
)
def test_coefficients_are_those_of_a_fill_of_zero(terms, literal):
    table, study = people(50), ltdsl.compile(POINT + f"model y ~ {terms}")
    zeros = table.with_columns(F=pl.col("year").is_null().cast(int), B=pl.col("bmi").is_null().cast(int)).fill_null(0)
    expected = smf.ols(f"y ~ {literal}", zeros.to_pandas()).fit().params

    fits = study.run(table).coefficients.filter(model="y").drop_nulls("coefficient")
    found = dict(fits.select("term", "coefficient").rows())
    names = {"flagged(year)": "F", "flagged(bmi)": "B", "(Intercept)": "Intercept", "g[q]": "g[T.q]", "g[r]": "g[T.r]"}
    found = {frozenset(names.get(part, part) for part in term.split(":")): b for term, b in found.items()}
    assert found == pytest.approx({frozenset(term.split(":")): b for term, b in expected.items()}, rel=1e-6)

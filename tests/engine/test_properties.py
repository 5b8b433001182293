"""What theory promises: double robustness, influence curves with mean zero, and indifference to the table's form."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import expit

import ltdsl
from ltdsl.engine.nuisance import denominators
from tests.reference.shipped import COHORT, REGIMES, TIMELINE, as_wide, run


def chance(name, h):
    """That a node is 1, given the history `h`. Treatment changes the next covariate, which sways the next treatment."""
    return expit(
        {
            "l_1": lambda: 0.0,
            "a_1": lambda: -0.8 + 1.6 * h["l_1"],
            "c_1": lambda: -2 + h["l_1"],
            "l_2": lambda: -0.5 + 1.5 * h["l_1"] - h["a_1"],
            "a_2": lambda: -1.2 + 2 * h["l_2"] + 0.5 * h["a_1"],
            "c_2": lambda: -2 + 1.5 * h["l_2"],
            "y": lambda: -1 + h["l_1"] + 2 * h["l_2"] - 0.5 * h["a_1"] - 0.7 * h["a_2"],
        }[name]()
    )


NODES = ["l_1", "a_1", "c_1", "l_2", "a_2", "c_2", "y"]
HISTORIES = [dict(zip(NODES, values, strict=True)) for values in product((0, 1), repeat=len(NODES))]


def probability(history, names=NODES):
    return np.prod([chance(name, history) if history[name] else 1 - chance(name, history) for name in names])


def bias(denominators_right, regression_right):
    """The table is the whole population, so any error is bias."""
    treated = [h for h in HISTORIES if h["a_1"] == h["a_2"] == h["y"] == 1 and h["c_1"] == h["c_2"] == 0]
    truth = sum(probability(history, ["l_1", "l_2", "y"]) for history in treated)
    study = ltdsl.compile(f"""
        frequency n
        each t in 1..2 {{
            measure l
            decide a
            censor c
        }}
        outcome y: binary
        model a ~ {"l + a[t-1]" if denominators_right else "1"}
        model c ~ {"l" if denominators_right else "1"}
        model y ~ {"l * a + l[t-1] + a[t-1]" if regression_right else "a"}
        regime always: a = 1
        estimate always
        set methods = tmle, ipw, gcomp
    """)
    population = pl.DataFrame([history | {"n": round(1e10 * probability(history))} for history in HISTORIES])
    estimates = study.run(population).estimates
    return dict(zip(estimates["method"], abs(estimates["estimate"] - truth), strict=True))


@pytest.mark.parametrize(("denominators_right", "regression_right"), list(product([True, False], repeat=2)))
def test_tmle_needs_either_model_and_the_others_their_own(denominators_right, regression_right):
    unbiased = {"tmle": denominators_right or regression_right, "ipw": denominators_right, "gcomp": regression_right}
    for method, error in bias(denominators_right, regression_right).items():
        assert error < 1e-7 if unbiased[method] else error > 0.05, method


@pytest.mark.parametrize("lines", ["", "weight clinic", "set truncate = 0.2", "set fit_on = followers"])
def test_influence_curves_have_mean_zero_and_give_the_standard_errors(lines):
    result = run(lines, methods="tmle, ipw", variance="influence")
    influence = pl.col("influence")
    curves = result.influence.group_by("method", "regime", "time").agg(
        mean=influence.mean(), spread=influence.std() / pl.len().sqrt()
    )
    both = curves.join(result.estimates.filter(measure="mean"), on=["method", "regime", "time"])
    assert both.height == 12
    assert both["mean"].abs().max() < 1e-10
    assert both["spread"].to_list() == pytest.approx(both["se"].to_list())


def with_junk_after_exits(table):
    last = table.filter(pl.col("visit") == pl.col("visit").max().over("id"))
    junk = last.with_columns(visit=pl.col("visit") + 1, cd4=-1, art=7, death=1, dropout=1, age=0)
    return pl.concat([table.with_columns(pl.col("death").fill_null(7)), junk, junk], how="vertical_relaxed")


FORMS = {
    "rows shuffled": lambda table: table.sample(fraction=1, shuffle=True, seed=1),
    "columns reversed": lambda table: table.select(table.columns[::-1]),
    "wide": lambda table: as_wide(table).reverse(),
    "ids as text": lambda table: table.with_columns(pl.format("p{}", "id").alias("id")),
    "narrow types": lambda table: table.cast({"art": pl.Boolean, "cd4": pl.UInt16, "sex": pl.Categorical}),
    "other units": lambda table: table.with_columns(cd4=pl.col("cd4") * 1e6 + 1e9),
    "junk after exits": with_junk_after_exits,
    "lazy": lambda table: table.lazy(),
    "pandas": lambda table: table.to_pandas(),
    "arrow": lambda table: table.to_arrow(),
}
FEATURES = "feature low = min(cd4[..t])\nmodel death ~ history(1) + ns(low, 2) + sum(art[..t])\n"


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_the_table_changes_nothing(form):
    timeline = TIMELINE.replace("long by id, visit", "wide by id") if form == "wide" else TIMELINE
    estimates = run(FEATURES, FORMS[form](COHORT), timeline).estimates
    assert_frame_equal(estimates, run(FEATURES).estimates, rel_tol=1e-6, abs_tol=1e-8)


@pytest.mark.parametrize("form", ["rows shuffled", "wide", "junk after exits", "lazy", "pandas"])
def test_the_form_of_the_table_changes_no_feature(form):
    timeline = TIMELINE.replace("long by id, visit", "wide by id") if form == "wide" else TIMELINE
    plan = ltdsl.compile(timeline + REGIMES + FEATURES).plan(FORMS[form](COHORT))
    expected = ltdsl.compile(TIMELINE + REGIMES + FEATURES).features(COHORT)
    assert_frame_equal(plan.collect().rename({"t": "visit"}, strict=False), expected, check_dtypes=form != "pandas")


def test_a_regime_gives_the_same_alone_as_in_a_family():
    def estimates(asked):
        study = ltdsl.compile(f"{TIMELINE}regime below(x in 300, 400): art = art[t-1] or cd4 < x\nestimate {asked}")
        return study.run(COHORT).estimates.filter(regime="below(400)", time=3).select("estimate", "se")

    assert_frame_equal(estimates("below"), estimates("below(400) at 3"), abs_tol=1e-8)


@pytest.mark.parametrize("people", [300, 6_000])
@pytest.mark.parametrize("more", ["treated", "treated * site", "treated + age", "treated + after", "site:treated"])
def test_a_design_shared_by_two_denominators_changes_nothing(people, more, monkeypatch):
    rng = np.random.default_rng(people)
    numbers = {name: rng.normal(size=people) for name in ("age", "after")}
    flags = {name: rng.integers(2, size=people) for name in ("treated", "lost", "y")}
    table = pl.DataFrame({**numbers, **flags, "site": rng.integers(3 if people < 1_000 else 40, size=people)})
    study = ltdsl.compile(f"""
        baseline age, site: category
        decide treated
        measure after
        censor lost
        outcome y
        model treated ~ site + site:age
        model lost ~ site + site:age + {more}
        regime all: treated = 1
        estimate all
    """)
    shared = study.run(table).coefficients
    monkeypatch.setattr(denominators, "_shared_designs", lambda *_: {})
    assert_frame_equal(shared, study.run(table).coefficients, abs_tol=1e-9)

"""Marginal structural models, survival measures and variants, against statsmodels and against each other."""

from itertools import product

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from scipy.stats import ttest_ind

import ltdsl
from ltdsl.learners.glm.regression import Glm
from tests.reference.shipped import TEXTBOOK

TIMES = (1, 2, 3)


def cohort(people=1500, seed=3):
    rng = np.random.default_rng(seed)
    columns = {"v": rng.integers(2, size=people), "w": rng.normal(size=people), "site": rng.integers(40, size=people)}
    columns |= {"sw": rng.uniform(0.5, 2, people), "n": rng.integers(1, 4, people)}
    level, treated = np.zeros(people), np.zeros(people)
    for t in TIMES:
        columns[f"l_{t}"] = level = 0.5 * level - 0.4 * treated + rng.normal(size=people)
        columns[f"a_{t}"] = treated = 1 * (rng.logistic(size=people) < 0.6 * level + 1.5 * treated - 0.5)
        columns[f"dose_{t}"] = 0.3 * level + rng.normal(size=people)
        for name, odds in (
            ("c", 0.3 * level - 2.5),
            ("d", 0.4 * treated - 2.5),
            ("e", 0.6 * level - 0.5 * treated - 1.5),
        ):
            columns[f"{name}_{t}"] = 1 * (rng.logistic(size=people) < odds)
        columns[f"d_{t}"] *= 1 - columns[f"e_{t}"]
        columns[f"y_{t}"] = level - treated + columns["v"] + rng.normal(size=people)
    return pl.DataFrame(columns)


DATA = cohort()
MODELS = "model a ~ v + l + a[t-1]\nset truncate = 0\n"


def run(lines, rest, data=DATA, **settings):
    block = "".join(f"    {line}\n" for line in ["measure l", *lines.split("; ")])
    spec = f"baseline v, w\neach t in 1..3 {{\n{block}}}\n{rest}"
    return ltdsl.compile(spec, TEXTBOOK | {"variance": "influence"} | settings).run(data, progress=False)


def numbers(result, **where):
    return result.estimates.filter(**where).select("estimate", "se").to_numpy().T


def column(name):
    return DATA[name].to_numpy()


def probability_of_observed(name, terms, rows):
    x = np.column_stack([np.ones(len(DATA)), *map(column, terms)])
    fitted = expit(x @ sm.Logit(column(name)[rows], x[rows]).fit(disp=0).params)
    return np.where(column(name) == 1, fitted, 1 - fitted)


def person_times(response, stops):
    """The stacked rows of a literal MSM: person, time, decision, doses so far, response and stabilised weight."""
    followed, weight, rows = np.ones(len(DATA), bool), np.ones(len(DATA)), []
    for t in TIMES:
        past = [f"a_{t - 1}"] * (t > 1)
        weight *= probability_of_observed(f"a_{t}", ["v", *past], followed)
        weight /= probability_of_observed(f"a_{t}", ["v", f"l_{t}", *past], followed)
        weight *= probability_of_observed(f"c_{t}", [f"a_{t}"], followed) / probability_of_observed(
            f"c_{t}", [f"l_{t}"], followed
        )
        followed &= column(f"c_{t}") == 0
        doses = sum(column(f"a_{s}") for s in range(1, t + 1))
        each = [np.arange(len(DATA)), np.full(len(DATA), t), doses, column(f"{response}_{t}"), weight]
        rows.append(np.array(each)[:, followed])
        followed &= (column(f"{response}_{t}") == 0) | (not stops)
    return np.concatenate(rows, axis=1)


@pytest.mark.parametrize("cluster", [False, True])
@pytest.mark.parametrize("hazard", [False, True])
def test_a_model_of_the_history_is_a_weighted_regression_with_clustered_errors(hazard, cluster):
    person, t, doses, y, weight = person_times("e" if hazard else "y", hazard)
    x = np.column_stack([np.ones(len(y)), column("v")[person.astype(int)], t, doses])
    model = sm.GLM(y, x, sm.families.Binomial() if hazard else sm.families.Gaussian(), var_weights=weight)
    groups, units = (column("site")[person.astype(int)], 40) if cluster else (person.astype(int), len(DATA))
    expected = model.fit(tol=1e-12)
    # Written out, since statsmodels does not vouch for its own sandwich with `var_weights`.
    scores = np.array([np.bincount(groups, term * weight * (y - expected.mu)) for term in x.T])
    bread = np.linalg.inv(x.T * (weight * model.family.variance(expected.mu)) @ x)
    sandwich = bread @ scores @ scores.T @ bread * units / (units - 1)

    rest = f"{MODELS}model c ~ l\nnumerator a ~ v + a[t-1]\nnumerator c ~ a\n" + "cluster site\n" * cluster
    rest += f"msm {'hazard(e)' if hazard else 'y'} ~ v + t + sum(a[..t])"
    result = run(f"decide a; censor c; {'event e' if hazard else 'outcome y: continuous'}", rest)
    estimate, se = numbers(result, measure="coefficient")
    assert_allclose(estimate, expected.params, atol=1e-7)
    assert_allclose(se, np.sqrt(sandwich.diagonal()), rtol=1e-6)
    assert result.weights["weight"].max() == pytest.approx(weight.max())
    if hazard:
        assert numbers(result, measure="ratio", term="sum(a[..t])")[0] == pytest.approx(np.exp(expected.params[3]))
        eta = expected.params @ np.array([[1, 0, t, t] for t in TIMES]).T + expected.params[1] * column("v")[:, None]
        risks = (1 - np.cumprod(1 - expit(eta), axis=1)).mean(axis=0)
        assert_allclose(numbers(result, method="msm", measure="mean", regime="always")[0], risks, atol=1e-7)


@pytest.mark.parametrize("lines", ["competing d; event e", "event e; competing d", "event e"])
def test_a_saturated_hazard_model_gives_the_weighted_risks_and_their_errors(lines):
    rest = "model a ~ v + l\nweight sw\nregime on: a = 1\nregime off: a = 0\nestimate on vs off\n"
    rest += "msm hazard(e) ~ factor(t) * a"
    result = run(f"decide a at 1; {lines}", rest, methods="ipw")
    for measure in ("mean", "difference"):
        assert_allclose(
            numbers(result, method="msm", measure=measure), numbers(result, method="ipw", measure=measure), atol=1e-7
        )


def test_each_influence_curve_has_keys_of_its_own():
    assert run("decide a; event e", "msm hazard(e) ~ a").influence.drop("influence").is_unique().all()


def test_a_bound_on_unstabilised_weights_of_many_decisions_is_warned_of():
    rng = np.random.default_rng(0)
    data = pl.DataFrame({f"a_{t}": rng.integers(2, size=400) for t in range(1, 11)} | {"y": rng.normal(size=400)})
    spec = "each t in 1..10 { decide a }\noutcome y: continuous\nmodel a ~ 1\nmsm y ~ sum(a[..t])"
    assert ltdsl.compile(spec).run(data).weights["weight"].min() > 500
    capped = ltdsl.compile(spec, {"truncate": 0.01}).run(data)
    assert "msm-weights" in [found.code for found in capped.diagnostics]


def test_a_continuous_decision_is_weighted_by_normal_densities():
    result = run(
        "decide dose: continuous at 1; outcome y: continuous at 1", "model dose ~ l\nnumerator dose ~ 1\nmsm y ~ dose"
    )
    dose, fit = column("dose_1"), sm.OLS(column("dose_1"), sm.add_constant(column("l_1"))).fit()
    top, bottom = (np.exp(-(e**2) / (2 * e.var())) / e.std() for e in (dose - dose.mean(), fit.resid))
    expected = sm.WLS(column("y_1"), sm.add_constant(dose), top / bottom).fit().params
    assert_allclose(numbers(result, measure="coefficient")[0], expected, atol=1e-8)


@pytest.mark.parametrize(
    ("rule", "extra", "settings"),
    [
        ("t >= s", "", {}),
        ("l > s - 2", "weight sw\ncluster site", {}),
        ("t >= s", "frequency n", {"methods": "sdr"}),
        ("odds(s)", "", {}),
        ("t >= s", "", {"methods": "ipw"}),
        ("t >= s", "", {"methods": "gcomp", "fit_on": "followers"}),
        ("if t >= s then 1 else natural", "", {"folds": 2}),
    ],
)
def test_a_saturated_model_across_regimes_gives_each_regimes_own_estimate(rule, extra, settings):
    rest = f"{MODELS}model e ~ v + l + a\n{extra}\nregime r(s in 1, 3): a = {rule}\nestimate r\n"
    rest += "msm e ~ factor(s) * factor(t) over r"
    result = run("decide a; censor c; competing d; event e", rest, **settings)
    (risk, risk_se), (beta, se) = numbers(result, measure="mean"), numbers(result, measure="coefficient")
    cells = np.array([[1, s, t == 2, t == 3, s * (t == 2), s * (t == 3)] for t in TIMES for s in (0, 1)])
    assert_allclose(cells @ beta, logit(risk), atol=1e-6)
    assert_allclose(se[0], risk_se[0] / (risk[0] * (1 - risk[0])), rtol=1e-5)


@pytest.mark.parametrize("variance", ["influence", "robust"])
@pytest.mark.parametrize("msm", ["y ~ v + ns(w, 2) + t + s over r", "y ~ v * s over r", "y ~ v + sum(a[..t])"])
def test_frequencies_equal_repeated_rows(msm, variance):
    lines, rest = "decide a; censor c; outcome y: continuous", f"{MODELS}regime r(s in 1..3): a = t >= s\nmsm {msm}\n"
    repeated = DATA[np.repeat(np.arange(len(DATA)), column("n"))]
    settings = {"methods": "tmle, ipw", "variance": variance}
    assert_allclose(
        numbers(run(lines, rest + "frequency n", **settings), measure="coefficient"),
        numbers(run(lines, rest, repeated, **settings), measure="coefficient"),
        rtol=1e-5,
        atol=1e-7,
    )


def test_the_bootstrap_agrees_with_the_influence_curve():
    lines, rest = (
        "decide a; outcome y: continuous",
        f"{MODELS}model y ~ v + l + a\nregime r(s in 1, 4): a = t >= s\nmsm y ~ v + s over r",
    )
    drawn = run(lines, rest, variance="bootstrap", bootstrap=60)
    assert_allclose(
        numbers(drawn, measure="coefficient")[1], numbers(run(lines, rest), measure="coefficient")[1], rtol=0.3
    )


@pytest.mark.parametrize(
    ("lines", "rest"),
    [
        ("decide a; event e", "msm e ~ sum(a[..t])"),
        ("decide a; event e", "regime r(s in 0, 1): a = l > s\nmsm e ~ sum(a[..t]) over r"),
        ("decide a; event e", "regime r(s in 0, 1): a = s\nmsm hazard(e) ~ s over r"),
        ("decide dose: continuous; outcome y: continuous", "msm y ~ dose"),
    ],
)
def test_a_model_without_a_meaning_is_refused(lines, rest):
    with pytest.raises(ltdsl.SpecError, match="msm-undefined"):
        run(lines, rest)


def test_an_aliased_term_gets_no_number():
    result = run("decide a; outcome y: continuous", f"{MODELS}msm y ~ a + I(2 * a)")
    assert result.estimates["estimate"].is_null().to_list() == [False, False, True]


def codes(result):
    return {found.code: found for found in result.diagnostics}


@pytest.mark.parametrize("msm", ["hazard(e) ~ a + t + factor(g)", "e ~ s + t + factor(g) over r"])
@pytest.mark.parametrize("spared", [0, 2])
def test_a_group_without_events_takes_only_its_own_coefficients_away(msm, spared):
    data = DATA.with_columns(g=pl.col("site") % 3)
    data = data.with_columns(pl.col(f"e_{t}") * (pl.col("g") != spared) for t in TIMES)
    spec = "baseline g\neach t in 1..3 {\n decide a at 1\n event e\n}\nmodel a ~ 1 by g\nregime r(s in 0, 1): a = s\n"
    study = ltdsl.compile(f"{spec}msm {msm}", TEXTBOOK | {"methods": "tmle, ipw", "variance": "influence"})
    result, rest = study.run(data), study.run(data.filter(pl.col("g") != spared))
    assert "factor(g)[2]" in codes(result)["separation"].message
    found = result.estimates.filter(measure="coefficient").drop_nulls("estimate")
    assert set(found["term"]) - {"a", "s"} == ({"t", "(Intercept)", "factor(g)[1]"} if spared else {"t"})
    both = found.join(rest.estimates, ["method", "measure", "term"])
    assert_allclose(both.select("estimate", "se"), both.select("estimate_right", "se_right"), rtol=1e-3, atol=1e-6)


NEVER_NONE = DATA.with_columns(pl.col("a_1") + 1)
LEVELS = "regime r(s in 0..2): a = s\n"


@pytest.mark.parametrize(
    ("terms", "estimated"), [("factor(s)", [0, 0, 0]), ("I(s == 0) + v", [1, 0, 1]), ("s", [1, 1])]
)
def test_a_coefficient_that_rests_on_a_regime_without_followers_gets_no_number(terms, estimated):
    lines = "decide a: category at 1; outcome y: continuous at 1"
    result = run(lines, f"{LEVELS}msm y ~ {terms} over r", NEVER_NONE, methods="tmle, ipw, gcomp")
    assert result.estimates["estimate"].is_not_null().to_list() == estimated * 3


def test_a_hazard_model_says_which_regimes_get_no_curve():
    result = run("decide a: category at 1; event e", LEVELS + "regime usual: natural\nmsm hazard(e) ~ a", NEVER_NONE)
    assert set(result.estimates.filter(method="msm").drop_nulls("estimate")["regime"]) == {"r(1)", "r(2)"}
    assert "`r(0)`" in codes(result)["aliased-decision"].message
    assert "`usual`" in codes(result)["msm-no-curve"].message


@pytest.mark.parametrize(
    ("lines", "rest"),
    [("decide a at 1; censor c", "numerator c ~ 1\nmsm e ~ a * factor(t)"), ("decide a", "msm e ~ a[1] * factor(t)")],
)
def test_in_a_model_of_the_risk_early_events_weigh_as_survivors_do(lines, rest):
    rest = "regime on: a = if t == 1 then 1 else natural\nregime off: a = if t == 1 then 0 else natural\n" + rest
    result = run(f"{lines}; event e", f"{MODELS}{rest}\nestimate on vs off", methods="ipw")
    cells = np.array([[1, a, t == 2, t == 3, a * (t == 2), a * (t == 3)] for t in TIMES for a in (1, 0)])
    beta, risks = (numbers(result, measure=measure)[0] for measure in ("coefficient", "mean"))
    assert_allclose(expit(cells @ beta), risks, atol=1e-7)


def test_a_decision_that_a_covariate_forces_is_refused_unless_the_model_allows_for_it():
    data = DATA.with_columns(pl.col(f"a_{t}") | pl.col("v") for t in TIMES)
    lines, known = "decide a; outcome y: continuous", "known a = 1 when v == 1\n"
    with pytest.raises(ltdsl.SpecError, match="msm-undefined"):
        run(lines, known + "msm y ~ a", data)
    for allowed in ("msm y ~ a + v", "msm y ~ a\nassume y ignores v"):
        assert run(lines, known + allowed, data).estimates["se"].null_count() == 0


REGIMES = f"{MODELS}regime on: a = 1\nregime off: a = 0\n"


def test_a_competing_events_risk_is_that_of_the_study_with_the_roles_swapped():
    exclusive = DATA.with_columns((pl.col(f"e_{t}") * (1 - pl.col(f"d_{t}"))) for t in TIMES)
    rest = REGIMES + "estimate on vs off"
    both = run(
        "decide a; censor c; competing d; event e", rest, exclusive, measures="competing_risk", variance="robust"
    )
    swapped = run("decide a; censor c; competing e; event d", rest, exclusive, variance="robust")
    assert_allclose(numbers(both, measure="competing_risk"), numbers(swapped, measure="mean"), atol=1e-8)
    assert_allclose(
        numbers(both, measure="competing_risk_difference"), numbers(swapped, measure="difference"), atol=1e-8
    )


@pytest.mark.parametrize("lines", ["event e", "competing d; event e"])
def test_the_restricted_mean_is_the_weighted_mean_of_the_periods_survived(lines):
    result = run(
        f"decide a at 1; {lines}", REGIMES + "estimate on vs off at 3", methods="ipw", measures="restricted_mean"
    )
    struck = np.array([column(f"e_{t}") | column(f"d_{t}") * ("d" in lines) for t in TIMES])
    periods = np.cumprod(1 - struck, axis=0).sum(axis=0)
    weight = column("a_1") / probability_of_observed("a_1", ["v", "l_1"], slice(None))
    mean = np.average(periods, weights=weight)
    se = (weight * (periods - mean) / weight.mean()).std(ddof=1) / np.sqrt(len(DATA))
    assert_allclose(numbers(result, measure="restricted_mean", regime="on").ravel(), [mean, se], atol=1e-8)
    on, off = numbers(result, measure="restricted_mean")[0]
    assert numbers(result, measure="restricted_mean_difference")[0] == pytest.approx(on - off)
    assert "restricted mean survival time" in repr(result)


def test_a_variant_is_its_own_study_and_repeats_only_what_it_changes(monkeypatch):
    fitted, fit = [], Glm.fit
    monkeypatch.setattr(Glm, "fit", lambda self, *arguments: fitted.append(1) or fit(self, *arguments))
    lines, rest = "decide a; censor c; event e", REGIMES + "estimate on vs off\n"
    changes = {"outcome": "model e ~ l + a", "level": "set level = 0.9", "some": "include when v == 1"}
    result = run(lines, rest + "".join(f'variant "{name}" {{ {line} }}\n' for name, line in changes.items()))
    assert len(fitted) == 9 + 3 + 0 + 9  # six denominators and three outcome regressions make a study
    for name, line in changes.items():
        assert (
            result.estimates.filter(variant=name)
            .drop("variant")
            .equals(run(lines, rest + line).estimates.drop("variant"))
        )
    assert result.estimates["variant"].null_count() == len(run(lines, rest).estimates)
    assert "outcome" in repr(result)


def test_a_numerator_by_strata_is_the_interacted_one():
    rest = MODELS + "msm y ~ v + a + a[t-1]\nnumerator a "
    by, crossed = (run("decide a; outcome y: continuous", rest + how) for how in ("~ a[t-1] by v", "~ v * a[t-1]"))
    assert_allclose(by.weights["weight"], crossed.weights["weight"], rtol=1e-6)
    assert by.weights["weight"].std() > 0.1


@pytest.mark.parametrize(("stratum", "code"), [("v", "model"), ("l", "look-ahead")])
def test_a_numerators_strata_obey_the_rules_of_its_terms(stratum, code):
    with pytest.raises(ltdsl.SpecError) as error:
        run("decide a; outcome y: continuous", f"msm y ~ a\nnumerator a ~ 1 by {stratum}\n")
    assert code in {found.code for found in error.value.diagnostics}


def population():
    """Every history of three visits, with its share. Treatment follows sickness, and dropout follows both."""
    rows = []
    for cells in product((0, 1), repeat=12):
        share, before, is_followed = 1.0, 0, True
        for sick, a, c, e in np.reshape(cells, (3, 4)):
            chances = (0.5 - 0.2 * before, 0.2 + 0.3 * sick + 0.4 * before, 0.05 + 0.2 * a + 0.1 * sick)
            chances += (0 if c else 0.2 + 0.2 * sick - 0.1 * a - 0.05 * before,)
            for value, chance in zip((sick, a, c, e), chances if is_followed else [0] * 4, strict=True):
                share *= chance if value else 1 - chance
            before, is_followed = a, is_followed and not (c or e)
        rows += [(*cells, share)] * bool(share)
    return pl.DataFrame(rows, [*(f"{name}_{t}" for t in TIMES for name in "lace"), "share"], orient="row")


def true_hazards(*decisions):
    """In that population, with nobody lost. None is the natural course."""
    alive, hazards = {0: 1.0, 1: 0.0}, []
    for decision in decisions:
        after = {0: 0.0, 1: 0.0}
        for before, sick, a in product((0, 1), repeat=3):
            treated = 0.2 + 0.3 * sick + 0.4 * before if decision is None else decision
            share = alive[before] * abs(1 - sick - (0.5 - 0.2 * before)) * abs(1 - a - treated)
            after[a] += share * (0.8 - 0.2 * sick + 0.1 * a + 0.05 * before)
        hazards.append(1 - sum(after.values()) / sum(alive.values()))
        alive = after
    return np.array(hazards)


POPULATION = population()
EXACT = "each t in 1..3 {\n measure l\n decide a\n censor c\n event e\n}\nweight share\n"
EXACT += "model a ~ l * a[t-1]\nmodel c ~ l * a\n"
NUMERATORS = [
    "",
    "numerator a ~ a[t-1]\nnumerator c ~ a",
    "numerator a pooled ~ a[t-1]\nnumerator c pooled ~ t + a + a[t-1]",
    "numerator c ~ 1 by a",
]


@pytest.mark.parametrize("numerators", NUMERATORS)
@pytest.mark.parametrize(("last", "terms"), [(1, "a[1]"), (2, "a[1] * I(if t == 3 then a[t-1] else a)")])
def test_decisions_after_the_last_that_the_model_holds_take_their_natural_course(numerators, last, terms):
    regimes = f"regime r(s in 0, 1): a = if t <= {last} then s else natural\nregime always: a = 1\n"
    result = ltdsl.compile(f"{EXACT}{regimes}{numerators}\nmsm hazard(e) ~ {terms} * factor(t)", TEXTBOOK).run(
        POPULATION
    )
    for s in (0, 1):
        risks = 1 - np.cumprod(1 - true_hazards(*[s] * last, *[None] * (3 - last)))
        assert_allclose(numbers(result, measure="mean", regime=f"r({s})")[0], risks, atol=1e-7)
    assert "always" not in result.estimates["regime"]
    assert "`always`" in codes(result)["msm-no-curve"].message
    assert ("msm-weights" in codes(result)) == bool(numerators)


@pytest.mark.parametrize("numerators", ["", "numerator c ~ a"])
def test_a_lagged_model_leaves_each_periods_own_decision_alone_and_weights_the_earlier_ones(numerators):
    result = ltdsl.compile(
        f"{EXACT}{numerators}\nmsm hazard(e) ~ factor(t) + a[t-1]:I(t == 2) + a[t-1]:I(t == 3)", TEXTBOOK
    )
    *_, second, third = numbers(result.run(POPULATION), measure="coefficient")[0]
    assert second == pytest.approx(logit(true_hazards(1, None)[1]) - logit(true_hazards(0, None)[1]))
    # The hazard reads only the previous decision, so the first does not matter here.
    assert third == pytest.approx(logit(true_hazards(0, 1, None)[2]) - logit(true_hazards(0, 0, None)[2]))


@pytest.mark.parametrize(
    ("msm", "method"),
    [
        ("hazard(e) ~ v + a + t + I(t^2) + I(t^3)", "ipw"),
        ("hazard(e) ~ v + a * (t + I(t^2) + I(t^3))", "ipw"),
        ("hazard(e) ~ v + a + t + I(t^2) + I(t^3) + factor(t)", "ipw"),
        ("e ~ v + t + s + I(s^2) + I(s^3) + I(t^2) + I(t^3) over r", "tmle, ipw"),
    ],
)
def test_the_origin_of_time_changes_no_estimate_or_error(msm, method):
    rng, found = np.random.default_rng(1), []
    drawn = {name: rng.random((5, 1500)) < chance for name, chance in (("a", 0.5), ("e", 0.15))}
    for first in (1, 2016):
        data = DATA.select("v", **{f"{name}_{first + t}": 1 * drawn[name][t] for name in drawn for t in range(5)})
        grid = f"{first}..{first + 4}"
        spec = f"baseline v\neach t in {grid} {{\n decide a\n event e\n}}\nmodel a ~ 1\nmodel e ~ v + a\nmsm {msm}\n"
        spec += f"regime r(s in {grid}): a = t >= s" * ("over" in msm)
        rows = ltdsl.compile(spec, TEXTBOOK | {"methods": method}).run(data).estimates
        rows = rows.filter((pl.col("method") == "msm") | pl.col("term").str.contains(r"^v$|a:I\(t\^3|^I\(s\^3"))
        found.append(rows.select("estimate", "se", "df").to_numpy())
    assert np.isfinite(found[0]).all()
    assert_allclose(*found, rtol=2e-3, atol=1e-5)


def with_a_rare_job(holders):
    return DATA.with_columns(v=np.where(np.arange(len(DATA)) < holders, "mayor", "clerk"))


@pytest.mark.parametrize("variance", ["robust", "influence", "bootstrap"])
@pytest.mark.parametrize("over", ["", " over r"])
def test_a_coefficient_that_rests_on_three_people_has_no_interval(over, variance):
    rest = f"model a ~ 1\nmodel y ~ v + a\nregime r(s in 0, 1): a = s\nmsm y ~ v + a{over}"
    settings = {"variance": variance, "methods": "tmle, gcomp"} | ({"bootstrap": 20} if variance == "bootstrap" else {})
    result = run("decide a at 1; outcome y: continuous at 1", rest, with_a_rare_job(3), **settings)
    rare = result.estimates.filter(term="v[mayor]")
    assert rare["estimate"].null_count() == rare["se"].count() == rare["p_value"].count() == 0
    assert result.estimates.filter(term="a")["se"][0] < 0.2
    assert "v[mayor]" in codes(result)["no-interval"].message


def test_a_small_level_gets_welchs_interval():
    data = with_a_rare_job(5)
    rest = "model a ~ 1\nmsm y ~ v"
    row = run("decide a at 1; outcome y: continuous at 1", rest, data, variance="robust").estimates.row(1, named=True)
    welch = ttest_ind(data["y_1"][:5], data["y_1"][5:], equal_var=False).confidence_interval()
    assert row["upper"] - row["lower"] == pytest.approx(welch.high - welch.low, rel=0.01)


def test_a_risk_curve_lacks_an_interval_only_where_it_rests_on_few_people():
    person = np.arange(len(DATA))
    data = with_a_rare_job(1).with_columns(a_1=1 * np.isin(person, [1, 2, 3]), e_2=column("e_2") | (person < 3))
    data = data.with_columns(e_1=column("e_1") * (person > 3))
    rest = "model a ~ 1\nnumerator a ~ 1\nmsm hazard(e) ~ v + a"
    result = run("decide a at 1; event e", rest, data, variance="robust")
    assert result.estimates.filter(regime="always")["se"].count() == 0
    assert result.estimates.filter(regime="never", measure="mean")["df"].min() > 100


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("a * v", {"a": "ratio", "a:v": "ratio_of_ratios"}),
        ("a * a[t-1]", {"a": "ratio", "a[t-1]": "ratio", "a:a[t-1]": "ratio_of_ratios"}),
        ("t + a + I(a * t)", {"a": "ratio", "I(a * t)": "ratio_of_ratios"}),
        ("v + a + I(a and v)", {"a": "ratio", "I(a and v)": "ratio_of_ratios"}),
        ("factor(v) + a:factor(v)", {"a:factor(v)[0]": "ratio", "a:factor(v)[1]": "ratio"}),
        ("a + poly(sum(a[..t]), 2)", {"a": "ratio"}),
    ],
)
def test_an_interaction_is_a_ratio_of_ratios(terms, expected):
    result = run("decide a; event e", f"{MODELS}msm hazard(e) ~ {terms}")
    ratios = result.estimates.filter(pl.col("measure") != "coefficient", method="ipw")
    assert dict(ratios.select("term", "measure").rows()) == expected
    is_modified = "ratio_of_ratios" in expected.values()
    assert (ratios["caution"][0] == "at reference values") == ("ratio of ratios" in repr(result)) == is_modified
    assert repr(result).count("hazard ratio") == [*expected.values()].count("ratio")


def test_a_model_of_the_history_is_truncated_only_on_request():
    counts = [(0, 0, 999), (0, 1, 1), (1, 0, 500), (1, 1, 500)]
    data = pl.DataFrame(counts, ["v", "a", "n"], orient="row").with_columns(y=pl.col("v") * 2.0)
    data = pl.concat(data.with_columns(pl.col("y") + noise) for noise in (-1.5, 1.5))
    spec = "baseline v\nfrequency n\ndecide a\noutcome y: continuous\nmodel a ~ v\nnumerator a ~ 1\nmsm y ~ a"
    default, bounded = (ltdsl.compile(spec, settings).run(data) for settings in ({}, {"truncate": 0.01}))
    assert numbers(default, term="a")[0] == pytest.approx(0, abs=1e-6)
    assert numbers(bounded, term="a")[0] > 0.4
    assert "Weights are not truncated" in repr(default)

"""Categorical and continuous decisions, and regimes that are not deterministic, on simulated samples."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import ltdsl
from ltdsl.learners.glm.multinomial import Multinomial
from ltdsl.learners.interface import Training
from ltdsl.learners.links import Link


def sample(kind, n=600, seed=1):
    rng = np.random.default_rng(seed)
    columns, lab, a = {}, np.zeros(n), np.zeros(n)
    for t in (1, 2, 3):
        lab = 0.5 * lab - 0.3 * a + rng.normal(size=n)
        latent = 0.5 * lab + 0.3 * a + rng.normal(size=n)
        a = {"continuous": latent, "binary": (latent > 0.5) * 1, "category": np.digitize(latent, [-0.3, 0.8])}[kind]
        columns |= {f"l_{t}": lab, f"a_{t}": a}
    return pl.DataFrame(columns | {"y": rng.binomial(1, expit(lab - 0.5 * a)), "n": rng.integers(0, 3, n)})


def run(kind, rule, extra="", frame=None, **settings):
    spec = f"""each t in 1..3 {{\nmeasure l\ndecide a: {kind}\n}}\noutcome y: binary
model a ~ l + a[t-1]\nmodel y ~ l + a\nregime r: a = ({rule})\nestimate r\n{extra}"""
    settings = {"variance": "influence", "truncate": 0} | settings
    return ltdsl.compile(spec, settings).run(sample(kind) if frame is None else frame)


def weights(result):
    return result.weights["weight"].to_numpy()


def design(frame, t, *more):
    columns = [frame[f"l_{t}"], *([frame[f"a_{t - 1}"]] if t > 1 else []), *more]
    return sm.add_constant(np.column_stack(columns))


def said(result, code):
    return [found.message for found in result.diagnostics if found.code == code]


def test_a_category_gets_the_probabilities_of_statsmodels_mnlogit():
    frame, expected = sample("category"), 1
    for t in (1, 2, 3):
        a, x = frame[f"a_{t}"].to_numpy(), sm.add_constant(frame[f"l_{t}"].to_numpy())
        x = np.column_stack([x, *(frame[f"a_{t - 1}"] == level for level in (1, 2) if t > 1)])
        g = sm.MNLogit(a, x).fit(disp=0, tol=1e-12).predict()
        expected = expected * np.choose(a, [1 + g[:, 1] / g[:, 0], g[:, 2] / g[:, 1], 0])
    assert weights(run("category", "max(natural - 1, 0)", frame=frame)) == pytest.approx(expected, rel=1e-7)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 10_000), st.integers(2, 5), st.integers(3, 60), st.sampled_from([0.5, 30]))
def test_a_multinomial_fit_solves_its_score_even_when_separated(seed, levels, rows, strength):
    rng = np.random.default_rng(seed)
    x = np.vstack([np.ones(rows), rng.normal(size=(2, rows))])
    x = np.vstack([x, x[1] - x[2]])
    chosen = (strength * rng.normal(size=(levels, 4)) @ x + rng.gumbel(size=(levels, rows))).argmax(axis=0)
    y, w = np.equal.outer(range(levels), chosen) * 1, rng.uniform(0.5, 2, rows)
    p = expit(Multinomial().fit(Training(x, y, w, Link.LOGIT, list("iabc"), np.zeros(4))).predict(x))
    assert p.sum(axis=0) == pytest.approx(1)
    assert ((y - p) * w) @ x.T == pytest.approx(0, abs=1e-5)


def classified(frame, t, shift):
    a, n = frame[f"a_{t}"].to_numpy(), len(frame)
    fit = sm.Logit(np.repeat([0, 1], n), np.vstack([design(frame, t, a), design(frame, t, a + shift)])).fit(disp=0)
    return np.exp(fit.fittedvalues[:n])


@pytest.mark.parametrize("cap", [np.inf, 2])
def test_sdr_is_its_formula_with_every_product_of_ratios_capped(cap):
    frame = sample("continuous")
    ratios = {t: classified(frame, t, 0.4) for t in (1, 2, 3)}
    z = pseudo = frame["y"].to_numpy()
    residuals = {}
    for t in (3, 2, 1):
        x = sm.add_constant(frame.select(f"l_{t}", f"a_{t}").to_numpy())
        fit = sm.Logit(pseudo, x).fit(disp=0) if t == 3 else sm.OLS(pseudo, x).fit()
        residuals[t], z = z - fit.predict(x), fit.predict(x + np.array([0, 0, 0.4]))
        products = np.cumprod([ratios[s] for s in range(t, 4)], axis=0).clip(max=cap)
        pseudo = z + sum(product * residuals[s] for s, product in enumerate(products, t))
    result = run("continuous", "natural + 0.4", frame=frame, methods="sdr", truncate=1 / cap)
    assert weights(result) == pytest.approx(products[-1], rel=1e-6)
    assert result.estimates.select("estimate", "se").row(0) == pytest.approx(
        (pseudo.mean(), pseudo.std(ddof=1) / len(frame) ** 0.5), abs=1e-7
    )


def test_a_density_ratio_is_near_the_normal_one_and_is_1_for_those_left_alone():
    frame = sample("continuous", 20_000)
    result = run("continuous", "if t == 1 and l > 0 then natural + 0.5 else natural", frame=frame)
    lab, a = frame["l_1"].to_numpy(), frame["a_1"].to_numpy()
    assert np.log(weights(result)) == pytest.approx((lab > 0) * (0.5 * (a - 0.5 * lab) - 0.125), abs=0.06)
    assert (weights(result)[lab <= 0] == 1).all()
    assert not said(result, "poor-ratio")


def test_a_grace_period_has_the_weights_of_clone_censor_weight():
    frame = sample("binary").with_columns(a_2=pl.max_horizontal("^a_[12]$"), a_3=pl.max_horizontal("^a_.$"))
    waiting, started = frame["a_2"].to_numpy() == 0, frame["a_3"].to_numpy()
    expected = np.ones(len(frame))
    start = sm.Logit(started[waiting], sm.add_constant(frame["l_3"].to_numpy()[waiting])).fit(disp=0)
    expected[waiting] = started[waiting] / start.predict()
    result = run("binary", "if t < 3 then natural else 1", "known a = 1 when a[t-1]", frame, methods="ipw")
    assert weights(result) == pytest.approx(expected)
    assert result.estimates["estimate"][0] == pytest.approx(np.average(frame["y"], weights=expected))


@pytest.mark.parametrize("rule", ["1", "natural or l > 1"])
def test_a_percentile_caps_the_followers_weights(rule):
    whole = weights(run("binary", rule))
    result = run("binary", rule, truncate="90%")
    cap = np.quantile(whole[whole > 0], 0.9)
    assert weights(result) == pytest.approx(whole.clip(max=cap))
    assert result.followers["truncated"][0] == pytest.approx((whole > cap).sum() / (whole > 0).sum())


RULES = [("binary", "a[t-1] or odds(2)"), ("category", "max(natural - 1, 0)"), ("continuous", "natural - 0.3")]


@pytest.mark.parametrize(("kind", "rule"), RULES)
def test_a_frequency_is_that_many_rows_and_a_cluster_of_copies_is_one_person(kind, rule):
    frame, options = sample(kind).with_row_index(), {"methods": "tmle, sdr, ipw", "truncate": "98%"}
    repeated = frame[np.repeat(np.arange(len(frame)), frame["n"])]

    def numbers(extra, table):
        return run(kind, rule, extra, table, **options).estimates.select("estimate", "se").to_numpy()

    assert numbers("frequency n", frame) == pytest.approx(numbers("", repeated), abs=1e-7)
    options["truncate"] = 0.1
    assert numbers("cluster index", pl.concat([frame, frame])) == pytest.approx(numbers("", frame), abs=1e-7)


@pytest.mark.parametrize(("kind", "rule"), [("binary", "odds(1)"), ("continuous", "natural + 0")])
def test_a_rule_that_changes_nothing_gives_the_sample_mean_and_its_standard_error(kind, rule):
    y = sample(kind)["y"]
    for row in run(kind, rule, methods="tmle, sdr, ipw").estimates.iter_rows(named=True):
        assert (row["estimate"], row["se"]) == pytest.approx((y.mean(), y.std() / len(y) ** 0.5), abs=1e-7)


def test_leaving_the_support_is_counted():
    doses = sample("continuous").select("^a_.$").to_numpy()
    beyond = (doses + 2 > doses.max(axis=0)).any(axis=1).sum()
    (message,) = said(run("continuous", "natural + 2"), "outside-support")
    assert f"beyond the range that was observed, for {beyond} people at t = 1..3" in message
    (message,) = said(run("continuous", "min(natural, 1)"), "outside-support")
    assert f"few or none took, for {(doses > 1).any(axis=1).sum()} people" in message
    top = (sample("category")["a_1"] == 2).sum()
    with pytest.raises(ltdsl.DataError, match=f"a level that nobody ever took, for {top} people at t = 1"):
        run("category", "natural + (t == 1)")
    late = sample("category").with_columns(pl.col("a_1").clip(0, 1))
    (message,) = said(run("category", "min(natural + 1, 2)", frame=late), "outside-support")
    assert f"a level that nobody took, for {late['a_1'].sum()} people at t = 1" in message
    assert not said(run("category", "min(natural + 1, 2)"), "outside-support")


def test_a_decision_that_nobody_with_that_history_takes_is_counted():
    frame = sample("binary").with_columns(a_2=pl.max_horizontal("^a_[12]$"))
    (message,) = said(run("binary", "if t == 2 then 0 else natural", frame=frame), "outside-support")
    assert f"nobody with their history took, for {frame['a_1'].sum()} people at t = 2" in message


@pytest.mark.parametrize(
    ("kind", "rule", "extra", "code"),
    [
        ("continuous", "1", "", "fixed-dose"),
        ("continuous", "2 * l", "", "fixed-dose"),
        ("continuous", "if l > 0 then 0 else natural", "", "fixed-dose"),
        ("continuous", "bernoulli(0.5)", "", "regime"),
        ("continuous", "log(natural)", "", "undefined-value"),
        ("category", '"high"', "", "wrong-type"),
        ("category", "odds(2)", "", "regime"),
        ("binary", "natural + 1", "", "wrong-value"),
        ("binary", "bernoulli(30)", "", "regime"),
        ("binary", "bernoulli(l)", "", "wrong-value"),
        ("binary", "odds(0)", "", "regime"),
        ("binary", "odds(l)", "", "wrong-value"),
        ("binary", "odds(1 + natural)", "", "regime"),
        ("binary", "odds(2) and odds(3)", "", "regime"),
        ("binary", " or ".join(["bernoulli(0.1)"] * 8), "", "limit"),
        ("binary", "1", "set methods = sdr\nset past = regime", "setting"),
        ("binary", "odds(2)", "set targeting = covariate", "setting"),
    ],
)
def test_what_has_no_meaning_is_refused(kind, rule, extra, code):
    with pytest.raises((ltdsl.SpecError, ltdsl.DataError)) as error:
        run(kind, rule, extra)
    assert {found.code for found in error.value.diagnostics if found.severity == "error"} == {code}


def test_a_draw_may_not_contradict_a_known_decision_but_odds_never_does():
    frame = sample("binary").with_columns(a_2=pl.max_horizontal("^a_[12]$"), a_3=pl.max_horizontal("^a_.$"))
    with pytest.raises(ltdsl.DataError, match="contradicts the `known` line"):
        run("binary", "bernoulli(0.9)", "known a = 1 when a[t-1]", frame)
    plain, guarded = (run("binary", r, "known a = 1 when a[t-1]", frame) for r in ("odds(2)", "a[t-1] or odds(2)"))
    assert plain.estimates["estimate"][0] == pytest.approx(guarded.estimates["estimate"][0])


@pytest.mark.parametrize(
    "rule", ['"Low"', 'if natural == "High" then "low" else natural', 'if l > 0 then "low " else natural']
)
def test_a_misspelt_level_is_refused(rule):
    frame = sample("category").with_columns(pl.col("^a_.$").replace_strict({0: "none", 1: "low", 2: "high"}))
    with pytest.raises(ltdsl.DataError, match="unknown-level"):
        run("category", rule, frame=frame)


@pytest.mark.parametrize(("kind", "rule"), RULES)
def test_another_learner_with_folds_and_the_robust_variance_lands_near_the_glm(kind, rule):
    frame, methods = sample(kind, 1_500), "tmle, sdr"
    plain = run(kind, rule, frame=frame, methods=methods).estimates
    override = "model a at 2..3 ~ l + a[t-1] using ridge"
    crossed = run(kind, rule, override, frame, methods=methods, folds=2, variance="robust").estimates
    assert crossed["estimate"].to_numpy() == pytest.approx(plain["estimate"].to_numpy(), abs=plain["se"][0] / 2)
    assert crossed["se"].to_numpy() == pytest.approx(plain["se"].to_numpy(), rel=0.2)

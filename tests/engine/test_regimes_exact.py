"""Every history of a small study, weighted by its probability: each estimator must give the truth exactly."""

from collections import defaultdict

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, softmax

import ltdsl

TIMES = 3
WEIGHTS_RIGHT = (
    "model a at 1 ~ sick\nmodel a ~ sick + a[t-1]\nmodel lost ~ sick + a\nmodel y ~ a\nset methods = tmle, ipw, sdr"
)
OUTCOME_RIGHT = "model a ~ 1\nmodel lost ~ 1\nmodel y ~ sick * a\nset methods = tmle, gcomp, sdr"


def unpenalised(text, settings=None):
    """The weights stand for a whole population, which needs no prior."""
    return ltdsl.compile(text, {"prior": "none", **(settings or {})})


def propensity(levels, sick, previous):
    return softmax([k * (0.8 * sick - 0.4) + 0.9 * (k == previous) for k in range(levels)])


def chances(sick, a):
    """Of being lost, of the competing event, of the event, and of being sick at the next time."""
    return (
        expit(-2 + 0.7 * sick - 0.5 * (a == 1)),
        0.05 + 0.1 * sick,
        0.1 + 0.3 * sick / (1 + a),
        0.6 - 0.2 * a + 0.3 * sick,
    )


def coin(p):
    return [(1, p), (0, 1 - p)]


def histories(levels, t=1, p_sick=0.4, previous=None):
    for sick, p in coin(p_sick):
        for a, g in enumerate(propensity(levels, sick, previous)):
            *exits, p_next = chances(sick, a)
            row, share = {f"sick_{t}": sick, f"a_{t}": a}, p * g
            for name, hazard in zip(("lost", "died", "y"), exits, strict=True):
                yield row | {f"{name}_{t}": 1}, share * hazard
                row, share = row | {f"{name}_{t}": 0}, share * (1 - hazard)
            for rest, further in histories(levels, t + 1, p_next, a) if t < TIMES else [({}, 1)]:
                yield row | rest, share * further


def table(levels):
    return pl.DataFrame([row | {"share": share} for row, share in histories(levels)], infer_schema_length=None)


def risks(levels, policy):
    """Forwards, from the definition: `policy` gives the decision's distribution under the regime."""
    state, risk, curve = {(0.4, None): 1.0}, 0.0, []
    for t in range(1, TIMES + 1):
        following = defaultdict(float)
        for (p_sick, previous), mass in state.items():
            for sick, p in coin(p_sick):
                g = propensity(levels, sick, previous)
                for natural in range(levels):
                    for a, q in policy(t=t, sick=sick, previous=previous, natural=natural, g=g[1]):
                        _, died, event, p_next = chances(sick, a)
                        alive = mass * p * g[natural] * q * (1 - died)
                        risk += alive * event
                        following[p_next, a] += alive * (1 - event)
        state = following
        curve.append(risk)
    return curve


def tilted(delta, g):
    return coin(delta * g / (delta * g + 1 - g))


BINARY = {
    "a[t-1] or natural": lambda previous, natural, **_: [(previous or natural, 1)],
    "if sick then natural else 0": lambda sick, natural, **_: [(natural * sick, 1)],
    "if t == 2 then 1 else natural": lambda t, natural, **_: [(1 if t == 2 else natural, 1)],
    "1 - natural": lambda natural, **_: [(1 - natural, 1)],
    "natural": lambda natural, **_: [(natural, 1)],
    "sick": lambda sick, **_: [(sick, 1)],
    "if sick then bernoulli(0.7) else natural": lambda sick, natural, **_: coin(0.7 if sick else natural),
    "natural or bernoulli(0.25)": lambda natural, **_: coin(natural or 0.25),
    "bernoulli(0.5) and bernoulli(0.5)": lambda **_: coin(0.25),
    "bernoulli(0.2 + 0.6 * natural)": lambda natural, **_: coin(0.2 + 0.6 * natural),
    "if bernoulli(0.3) then a[t-1] else natural": lambda previous, natural, **_: [(previous or 0, 0.3), (natural, 0.7)],
}
ODDS = {
    "odds(0.4)": lambda g, **_: tilted(0.4, g),
    "if sick then odds(3) else odds(0.5)": lambda sick, g, **_: tilted(3 if sick else 0.5, g),
    "natural or odds(0.5)": lambda natural, g, **_: [(1, 1)] if natural else tilted(0.5, g),
    "natural and odds(3)": lambda natural, g, **_: tilted(3, g) if natural else [(0, 1)],
    "a[t-1] or odds(2)": lambda previous, g, **_: [(1, 1)] if previous else tilted(2, g),
    "if sick then odds(t) else natural": lambda t, sick, natural, g, **_: tilted(t, g) if sick else [(natural, 1)],
}
CATEGORY = {
    "if bernoulli(0.4) then 2 else sick": lambda sick, **_: [(2, 0.4), (sick, 0.6)],
    "2": lambda **_: [(2, 1)],
    "if sick then 2 else 1": lambda sick, **_: [(1 + sick, 1)],
    "max(natural - 1, 0)": lambda natural, **_: [(max(natural - 1, 0), 1)],
    "if sick and natural == 0 then 2 else natural": lambda sick, natural, **_: [(natural or 2 * sick, 1)],
    "if t == 1 then natural else max(natural, a[t-1])": lambda natural, previous, **_: [
        (max(natural, previous or 0), 1)
    ],
    "natural": lambda natural, **_: [(natural, 1)],
}


def spec(kind, rules, models):
    regimes = "".join(f"regime r{i}: a = ({rule})\nestimate r{i}\n" for i, rule in enumerate(rules))
    block = f"measure sick\ndecide a: {kind}\ncensor lost\ncompeting died\nevent y"
    return f"weight share\neach t in 1..{TIMES} {{\n{block}\n}}\n{regimes}{models}\nset truncate = 0\n"


def assert_exact(estimates, levels, policies):
    for (method, regime), rows in estimates.group_by("method", "regime"):
        truth = risks(levels, list(policies.values())[int(regime[1:])])
        assert rows.sort("time")["estimate"].to_list() == pytest.approx(truth, abs=1e-8), (method, regime)
    assert set(estimates.group_by("method").agg(pl.col("regime").n_unique())["regime"]) == {len(policies)}


@pytest.mark.parametrize("settings", [{}, {"fit_on": "followers"}, {"past": "regime", "methods": "tmle"}], ids=str)
@pytest.mark.parametrize("models", [WEIGHTS_RIGHT, OUTCOME_RIGHT], ids=["weights-right", "outcome-right"])
@pytest.mark.parametrize(("kind", "levels", "policies"), [("binary", 2, BINARY), ("category", 3, CATEGORY)])
def test_either_model_may_be_wrong(kind, levels, policies, models, settings):
    if kind == "binary" and models is WEIGHTS_RIGHT:
        policies = policies | ODDS  # which is defined by the propensity, and needs it right
    if settings.get("past"):  # which sets the past by the rule, and so is for rules without memory
        policies = {rule: policy for rule, policy in policies.items() if "t-1" not in rule}
    assert_exact(unpenalised(spec(kind, policies, models), settings).run(table(levels)).estimates, levels, policies)


@pytest.mark.parametrize("fit_on", ["all", "followers"])
@pytest.mark.parametrize("models", [WEIGHTS_RIGHT, OUTCOME_RIGHT], ids=["weights-right", "outcome-right"])
@pytest.mark.parametrize("rules", [("1", "natural"), ("natural", "sick"), ("1", "sick"), ("sick", "0")], ids=str)
def test_a_clever_covariate_is_doubly_robust_where_the_regimes_overlap(rules, models, fit_on):
    policies = BINARY | {"0": lambda **_: [(0, 1)], "1": lambda **_: [(1, 1)]}
    text = spec("binary", rules, models).replace("estimate r0\n", "").replace("estimate r1", "estimate r0 vs r1 at 1")
    settings = {"targeting": "covariate", "methods": "tmle", "fit_on": fit_on}
    a, b = (risks(2, policies[rule])[0] for rule in rules)
    assert unpenalised(text, settings).run(table(2)).estimates["estimate"].item() == pytest.approx(a - b, abs=1e-8)


def test_a_clever_covariate_is_truncated_at_a_percentile_as_at_its_bound():
    def run(truncate):
        text = spec("binary", ["sick"], WEIGHTS_RIGHT).replace("estimate r0", "estimate r0 at 1")
        return unpenalised(text, {"targeting": "covariate", "methods": "tmle", "truncate": truncate}).run(table(2))

    capped = run("50%")
    assert capped.estimates["estimate"].item() != pytest.approx(run(0).estimates["estimate"].item())
    bound = run(1 / capped.assess.weights["max"].item())
    assert capped.estimates["estimate"].item() == pytest.approx(bound.estimates["estimate"].item())


def test_gcomp_alone_fits_the_propensity_that_odds_needs():
    models = "model a ~ sick + a[t-1]\nmodel y ~ sick * a\nset methods = gcomp"
    assert_exact(unpenalised(spec("binary", ODDS | BINARY, models)).run(table(2)).estimates, 2, ODDS | BINARY)


def test_levels_may_be_text_and_the_model_pooled_by_strata():
    names = {0: "none", 1: "low", 2: "high"}
    frame = table(3).with_columns(pl.col("^a_.*$").replace_strict(names))
    policies = {
        '"high"': CATEGORY["2"],
        'if natural == "high" then "low" else "none"': CATEGORY["max(natural - 1, 0)"],
    }
    models = WEIGHTS_RIGHT.replace("model a ~ sick + a[t-1]", "model a pooled ~ a[t-1] by sick")
    assert_exact(unpenalised(spec("category", policies, models)).run(frame).estimates, 3, policies)


DOSES = np.arange(-7, 9.0)  # on a lattice, a normal dose's density ratio is still log-linear


def dose_chances(sick):
    density = np.exp(-((DOSES - 0.5 * sick) ** 2) / 2)
    return zip(DOSES, density / density.sum(), strict=True)


def dosed(shift=None, t=1, p_sick=0.4):
    """Histories of two times. Under a shift of the sick, nobody is lost."""
    for sick, p in coin(p_sick):
        for natural, g in dose_chances(sick):
            dose = natural + sick * (shift or 0)
            row, share = {f"sick_{t}": sick, f"a_{t}": dose}, p * g
            lost = expit(sick - 2 + 0.2 * dose) * (shift is None)
            for name, hazard in {"lost": lost, "died": 0.1 + 0.1 * (dose > 0), "y": expit(sick - dose)}.items():
                yield row | {f"{name}_{t}": 1}, share * hazard
                row, share = row | {f"{name}_{t}": 0}, share * (1 - hazard)
            for rest, further in dosed(shift, 2, expit(-dose)) if t == 1 else [({}, 1)]:
                yield row | rest, share * further


@pytest.mark.parametrize("model", ["~ 1", "pooled ~ 1 by sick"])
def test_a_continuous_decision_is_shifted_where_only_the_weights_are_right(model):
    def frame(shift=None):
        return pl.DataFrame([row | {"share": share} for row, share in dosed(shift)], infer_schema_length=None)

    models = f"model a {model}\nmodel lost ~ sick + a\nmodel y ~ a\nset methods = tmle, ipw, sdr\n"
    text = spec("continuous", ["if sick then natural + 1 else natural"], models + "set measures = competing_risk")
    found = unpenalised(text.replace("1..3", "1..2")).run(frame()).estimates.filter(time=2)
    for measure, name in (("mean", "y"), ("competing_risk", "died")):
        truth = frame(1).filter(pl.any_horizontal(pl.col(f"^{name}_.$") == 1))["share"].sum()
        assert found.filter(measure=measure)["estimate"].to_list() == pytest.approx([truth] * 3, abs=1e-6)


def test_a_continuous_decision_is_shifted_where_the_outcome_model_is_right():
    policies = {rule: policy for rule, policy in CATEGORY.items() if "natural" in rule}
    models = OUTCOME_RIGHT.replace("sick * a", "sick * poly(a, 2)")
    assert_exact(unpenalised(spec("continuous", policies, models)).run(table(3)).estimates, 3, policies)


def two_decisions():
    """Every combination of w, a (three levels), b and y, with arbitrary shares."""
    cells = np.indices((2, 3, 2, 2)).reshape(4, -1)
    shares = np.random.default_rng(3).uniform(0.2, 1, (2, 3, 2, 2))
    return pl.DataFrame(dict(zip("waby", cells, strict=True)) | {"share": shares.ravel()}), shares / shares.sum()


TWO = """weight share
baseline w
decide a: category
decide b
outcome y: binary
regime then_fixed: a = max(natural - 1, 0), b = a == 1
regime then_natural: a = max(natural - 1, 0)
regime then_odds: a = max(natural - 1, 0), b = odds(3)
regime fixed_first: a = 2, b = natural and w
estimate then_fixed, then_natural, then_odds, fixed_first
set truncate = 0
set variance = influence
set methods = tmle, sdr
"""
SATURATED = "model a ~ w\nmodel b ~ w * a\n", "model y ~ w * a * b\n"


def two_truths(p):
    mean, g = p[..., 1] / p.sum(axis=3), p[:, :, 1].sum(axis=2) / p.sum(axis=(2, 3))
    lowered = [0, 0, 1]
    treated = {
        "then_fixed": (lowered, np.array([[0, 1, 0]] * 2)),
        "then_natural": (lowered, g),
        "then_odds": (lowered, 3 * g / (3 * g + 1 - g)),
        "fixed_first": ([2, 2, 2], g * [[0], [1]]),
    }
    return {
        name: (p.sum(axis=(2, 3)) * (q * mean[..., 1] + (1 - q) * mean[..., 0])[:, a]).sum()
        for name, (a, q) in treated.items()
    }


@pytest.mark.parametrize("models", [SATURATED[0] + "model y ~ a + b", "model a ~ 1\nmodel b ~ w * a\n" + SATURATED[1]])
def test_a_second_decision_answers_to_the_shifted_first(models):
    frame, shares = two_decisions()
    for row in unpenalised(TWO + models).run(frame).estimates.to_dicts():
        assert row["estimate"] == pytest.approx(two_truths(shares)[row["regime"]], abs=1e-8), row


def test_the_influence_curve_is_the_derivative_of_the_truth():
    frame, shares = two_decisions()
    influence = unpenalised(TWO + "".join(SATURATED)).run(frame).influence
    nudges = 1e-6 * (np.eye(shares.size).reshape(-1, *shares.shape) - shares)
    for (_, regime), rows in influence.group_by("method", "regime"):
        slopes = [(two_truths(shares + h)[regime] - two_truths(shares - h)[regime]) / 2e-6 for h in nudges]
        weights = shares.ravel() * shares.size
        assert rows["influence"].to_numpy() == pytest.approx(slopes * weights, abs=1e-6), regime

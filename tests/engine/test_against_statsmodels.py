"""The engine against a literal statsmodels version of the estimators."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import ltdsl
from tests.reference.estimators import Denominator, Literal, standard_error
from tests.reference.shipped import TEXTBOOK

LINES = {
    **{"x": "measure x", "m": "measure m", "a": "decide a", "b": "decide b", "c": "censor c", "k": "censor k"},
    **{"d": "competing d", "e": "event e", "y": "outcome y: binary", "v": "outcome v: continuous"},
    "s": "outcome s: continuous in 0..50",
}
RULES = {
    "always": ("1", lambda d, t: 1),
    "never": ("0", lambda d, t: 0),
    "start(0)": ("a[t-1] or x > 0", lambda d, t: (d.get(("a", t - 1), 0) == 1) | (d["x", t] > 0)),
    "start(1)": ("a[t-1] or x > 1", lambda d, t: (d.get(("a", t - 1), 0) == 1) | (d["x", t] > 1)),
}


def simulate(block, after="", times=3, absorbing=False, people=1_200):
    rng = np.random.default_rng(len(block))
    order = [(name, t) for t in range(1, times + 1) for name in block] + [(name, times) for name in after]
    data = {"w": rng.normal(size=people), "g": rng.integers(0, 2, people), "clinic": np.arange(people) % 40}
    data["sw"] = rng.uniform(0.5, 2, people)
    x, a = np.zeros((2, people))
    for name, t in order:
        signal = 0.4 * data["w"] + 0.5 * x - 0.5 * a + rng.normal(size=people)
        if name in "xmv":
            data[name, t] = signal
        elif name == "s":
            data[name, t] = 50 * expit(signal)
        else:
            shift = {"a": 1.5 * a - 0.4, "b": 0, "y": 0}.get(name, -2.5)
            data[name, t] = np.maximum(rng.binomial(1, expit(signal + shift)), a * (absorbing and name == "a"))
        if name == "e" and ("d", t) in data:  # both on one row would be refused
            data[name, t] *= data["d", t] == 0
        x, a = (data[name, t] if name == wanted else old for wanted, old in (("x", x), ("a", a)))
    return [(LINES[name].split()[0], name, t) for name, t in order], data


def as_table(data, after=""):
    def column(key):
        return key if isinstance(key, str) else key[0] if key[0] in after else f"{key[0]}_{key[1]}"

    return pl.DataFrame({column(key): values for key, values in data.items()})


def spec(block, after, statements, times=3):
    inside, below = ("\n".join(LINES[name] for name in names) for names in (block, after))
    settings = "set truncate = 0.05\nset variance = influence\nset methods = tmle, ipw, gcomp"
    return f"baseline w, g\neach t in 1..{times} {{\n{inside}\n}}\n{below}\n{statements}\n{settings}"


def lagged(d, name, t):
    return d.get((name, t - 1))


def usual(name):
    return Denominator(lambda d, t: [d["w"], d["x", t], lagged(d, "a", t) if name == "a" else d["a", t]])


USUAL = "model a ~ w + x + a[t-1]\nmodel c ~ w + x + a\n"


def plain(d, t, last):
    return [d["w"], d["x", t], d["a", t], lagged(d, "a", t)]


def previous(d, t):
    return d.get(("a", t - 1), 0 * d["w"])


STUDIES = {
    "survival with competing events": ("xacde", "", USUAL + "model e ~ w + x + a + a[t-1]", {}, plain),
    "repeated and unbounded": ("xacv", "", USUAL + "model v ~ w + x + a + a[t-1]", {}, plain),
    "repeated and binary": ("xacy", "", USUAL + "model y ~ w + x + a + a[t-1]", {}, plain),
    "bounded, after the block": ("xac", "s", USUAL + "model s ~ w + x + a + a[t-1]", {}, plain),
    "pooled": (
        *("xace", "", "model a pooled ~ t + x + a[t-1]\nmodel c pooled ~ factor(t) + a\nmodel e ~ w + x + a + a[t-1]"),
        {
            "a": Denominator(lambda d, t: [t, d["x", t], previous(d, t), t == 1], pooled=True),
            "c": Denominator(lambda d, t: [t == 2, t == 3, d["a", t]], pooled=True),
        },
        plain,
    ),
    "strata": (
        *("xace", "", "model a ~ x by a[t-1], g\nmodel c pooled ~ x by a\nmodel e ~ w + x + a + a[t-1]"),
        {
            "a": Denominator(lambda d, t: [d["x", t]], by=lambda d, t: 2 * previous(d, t) + d["g"]),
            "c": Denominator(lambda d, t: [d["x", t]], pooled=True, by=lambda d, t: d["a", t]),
        },
        plain,
    ),
    "overrides": (
        *("xac", "y", USUAL + "model a at 2 ~ g\nmodel y ~ w + x + a + a[t-1]\nmodel y after a at 1 ~ a * g"),
        {"a": Denominator(lambda d, t: [d["g"]] if t == 2 else usual("a").terms(d, t))},
        lambda d, t, last: [d["a", 1], d["g"], d["a", 1] * d["g"]] if t == 1 else plain(d, t, last),
    ),
    "known": (
        *("xace", "", "known a = 1 when a[t-1]\nmodel a ~ w + x\nmodel c ~ w + x + a\nmodel e ~ w + x + a + a[t-1]"),
        {"a": Denominator(lambda d, t: [d["w"], d["x", t]], known=previous)},
        plain,
    ),
    "censored before the decision": (
        *("xcae", "", "model a ~ w + x + a[t-1]\nmodel c ~ x + a[t-1]\nmodel e ~ w + x + a + a[t-1]"),
        {"c": Denominator(lambda d, t: [d["x", t], lagged(d, "a", t)])},
        plain,
    ),
    "an event before the first decision": ("xeac", "", USUAL + "model e ~ w + x + a + a[t-1]", {}, plain),
    "an outcome before the first decision": ("xvac", "", USUAL + "model v ~ w + x + a + a[t-1]", {}, plain),
    "censored after the event": ("xaec", "", USUAL + "model e ~ w + x + a + a[t-1]", {}, plain),
    "two causes of censoring, and a value that falls back": (
        *("xacmke", "", USUAL + "model k ~ m\nmodel e ~ x + a * m + sum(a[..t])"),
        {"k": Denominator(lambda d, t: [d["m", t]])},
        lambda d, t, last: (
            [d["x", t], d["a", t], sum(d["a", s] for s in range(1, t + 1))]
            + ([m, m * d["a", t]] if (m := d.get(("m", t - (last == "c")))) is not None else [])
        ),
    ),
}
OPTIONS = [{}, {"past": "regime", "weighted": True}, {"fit_on": "followers"}]


def literal(nodes, data, denominators, regression, weighted=False, **options):
    (outcome,) = {name for role, name, _ in nodes if role in ("event", "outcome")}
    models = {"a": usual("a"), "c": usual("c")} | denominators
    bounds = {"v": None, "s": (0, 50)}.get(outcome, (0, 1))
    weight = data["sw"] if weighted else None
    return Literal(nodes, data, models, regression, bounds, truncate=0.05, weight=weight, **options)


def assert_literal(estimates, reference, rules, time, cluster=None):
    """Two regimes' means and their difference, by every method."""
    for method in ("tmle", "ipw", "gcomp"):
        (first, curve), (second, other) = (reference.estimate(method, rule, time) for rule in rules.values())
        rows = estimates.filter(pl.col("time").fill_null(time) == time, method=method)
        names = list(rules)
        for (measure, regime), value, influence in [
            (("mean", names[0]), first, curve),
            (("mean", names[1]), second, other),
            (("difference", names[0]), first - second, curve - other),
        ]:
            (row,) = rows.filter(measure=measure, regime=regime).to_dicts()
            assert row["estimate"] == pytest.approx(value, abs=1e-7), (method, measure)
            if method != "gcomp":
                assert row["se"] == pytest.approx(standard_error(influence, cluster), abs=1e-7), (method, measure)


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ModelWarning")
@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(options) or "default")
@pytest.mark.parametrize("name", STUDIES)
def test_engine_gives_the_literal_estimates(name, options):
    block, after, statements, denominators, regression = STUDIES[name]
    nodes, data = simulate(block, after, absorbing=name == "known")
    statements += "\nregime start(v0 in 0, 1): a = a[t-1] or x > v0\nregime never: a = 0\nestimate start vs never"
    statements += "\nweight sw\ncluster clinic" * options.get("weighted", False)
    settings = {key: value for key, value in options.items() if key != "weighted"}
    estimates = ltdsl.compile(spec(block, after, statements), TEXTBOOK | settings).run(as_table(data, after)).estimates
    reference = literal(nodes, data, denominators, regression, **options)
    cluster = data["clinic"] if options.get("weighted") else None
    for regime, time in [("start(0)", 3)] + [("start(1)", 1 + len(options) % 2)] * (not after):
        assert_literal(estimates, reference, {one: {"a": RULES[one][1]} for one in (regime, "never")}, time, cluster)


def test_two_decisions_in_one_step_with_a_rule_that_reads_the_first():
    nodes, data = simulate("xabc", "y", times=2)
    statements = USUAL + "model b ~ x + a\nmodel y ~ x + a * b\nregime one: a = x > 0, b = not a\n"
    text = spec("xabc", "y", statements + "regime both: a = 1, b = 1\nestimate one vs both", times=2)
    reference = literal(
        *(nodes, data, {"b": Denominator(lambda d, t: [d["x", t], d["a", t]])}),
        lambda d, t, last: [d["x", t], d["a", t], d["b", t], d["a", t] * d["b", t]],
    )
    one = {"a": lambda d, t: d["x", t] > 0, "b": lambda d, t: 1 - d["a", t]}
    both = dict.fromkeys("ab", lambda d, t: 1)
    assert_literal(
        ltdsl.compile(text, TEXTBOOK).run(as_table(data, "y")).estimates, reference, {"one": one, "both": both}, 2
    )


STATIC = USUAL + "regime always: a = 1\nregime never: a = 0\nestimate always vs never"


def test_a_subgroup_is_the_study_of_its_own_people():
    nodes, data = simulate("xac", "y")
    text = spec("xac", "y", f"weight sw\nmodel y ~ w + x + a + a[t-1]\n{STATIC} by g")
    estimates = ltdsl.compile(text, TEXTBOOK).run(as_table(data, "y")).estimates
    for level in (0, 1):
        own = {key: values[data["g"] == level] for key, values in data.items()}
        rules = {name: {"a": RULES[name][1]} for name in ("always", "never")}
        assert_literal(estimates.filter(subgroup=f"g={level}"), literal(nodes, own, {}, plain, weighted=True), rules, 3)


@pytest.mark.parametrize("weighted", [False, True])
def test_clever_covariate_with_censoring(weighted):
    nodes, data = simulate("xac", "y", times=1)
    text = spec("xac", "y", f"{'weight sw' * weighted}\nmodel y ~ w + x + a\n{STATIC}\nset targeting = covariate", 1)
    (row,) = ltdsl.compile(text, {"methods": "tmle"}).run(as_table(data, "y")).estimates.to_dicts()
    estimate, curve = literal(nodes, data, {}, plain, weighted).clever_covariate()
    assert (row["measure"], row["estimate"]) == ("difference", pytest.approx(estimate, abs=1e-7))
    assert row["se"] == pytest.approx(standard_error(curve), abs=1e-7)


@pytest.mark.parametrize("units", ["", "weight sw", "cluster clinic"])
def test_a_frequency_is_that_many_rows(units):
    _, data = simulate("xace", times=2, people=400)
    table = as_table(data).with_columns(n=np.arange(400) % 4)
    text = spec("xace", "", f"{units}\nmodel e ~ ns(w, 3) + poly(x, 2) + factor(g) * a\n{STATIC}", 2)
    counted = ltdsl.compile(text + "\nfrequency n").run(table)
    repeated = ltdsl.compile(text).run(table[np.repeat(np.arange(400), table["n"])])
    for column in ("estimate", "se"):
        assert counted.estimates[column].to_list() == pytest.approx(repeated.estimates[column].to_list(), abs=1e-7)
    assert counted.followers["followers"].to_list() == repeated.followers["followers"].to_list()

"""Each concern fires on a study that deserves it, and stays quiet on its nearest sound neighbour."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import ltdsl
from ltdsl.lint import rules
from tests.reference.shipped import ROOT

SPEC = """
baseline x, z
decide a
outcome y: {kind}
model a ~ {a}
model y ~ {y}
regime treat: a = 1
regime leave: a = 0
estimate treat vs leave
set variance = influence
{more}
"""
LOGITS = {
    "coin": lambda x, z: 0 * x,
    "mild": lambda x, z: 0.5 * x,
    "strong": lambda x, z: 1.2 * x,
    "steep": lambda x, z: 3 * x,
    "wall": lambda x, z: 9 * x,
    "instrument": lambda x, z: 2.2 * z,
    "curved": lambda x, z: 0.5 * x + 1.2 * np.abs(x) - 1,
}
MEANS = {
    "line": lambda x, a: x + a,
    "bowl": lambda x, a: x + x**2 + a,
    "floor": lambda x, a: np.maximum(4 * x + a, 0),
}


@cache
def concerns(logit="mild", mean="line", a="x + z", y="x + z + a", kind="continuous", more="", spoil=None):
    rng, n = np.random.default_rng(7), 2000
    x, z = rng.normal(size=(2, n))
    chance = expit(LOGITS[logit](x, z))
    treated = (rng.random(n) < chance).astype(int)
    if spoil == "miscoded":
        treated[np.argsort(x)[:3]] = 1
    if spoil == "five":
        treated = (np.arange(n) < 5).astype(int)
    outcome = MEANS[mean](x, treated) + rng.normal(size=n) * (mean != "floor")
    outcome[0] += 200 * (spoil == "outlier")
    table = pl.DataFrame({"x": x, "z": z, "a": treated, "y": outcome})
    result = ltdsl.compile(SPEC.format(a=a, y=y, kind=kind, more=more)).run(table)
    return {found.code: found for found in result.assess.warnings}


TIGHT = "set truncate = 0.4"
PAIRS = {
    "poor-overlap": ({"logit": "steep"}, {"logit": "strong"}),
    "history-matters": ({"a": "z"}, {"a": "x"}),
    "assumption-contradicted": ({"a": "z", "more": "assume a ignores x"}, {"a": "x", "more": "assume a ignores z"}),
    "imbalance": ({"a": "z"}, {"logit": "strong"}),
    "mean-weight": ({"logit": "wall"}, {"logit": "strong"}),
    "heavy-truncation": ({"logit": "strong", "more": TIGHT}, {"logit": "strong"}),
    "few-followers": ({"spoil": "five"}, {"logit": "strong"}),
    "uneven-weights": ({"logit": "steep", "more": "set truncate = 0"}, {"logit": "instrument", "a": "x"}),
    "truncation-matters": ({"logit": "strong", "y": "a", "more": TIGHT}, {"logit": "strong", "y": "a"}),
    "methods-disagree": ({"logit": "strong", "y": "a"}, {"logit": "strong"}),
    "influential-person": ({"spoil": "outlier"}, {}),
    "implausible-probability": ({"logit": "steep", "spoil": "miscoded"}, {"logit": "steep"}),
    "denominator-miscalibrated": ({"logit": "curved"}, {"logit": "curved", "a": "x + abs(x) + z"}),
    "outcome-miscalibrated": ({"mean": "bowl"}, {"mean": "bowl", "y": "x + I(x^2) + z + a"}),
    "residual-pattern": ({"mean": "bowl"}, {"mean": "bowl", "y": "x + I(x^2) + z + a"}),
    "extrapolation": ({"logit": "wall"}, {"logit": "strong"}),
    "impossible-prediction": ({"mean": "floor"}, {"mean": "floor", "kind": "continuous in 0..30"}),
    "sparse-cell": ({"spoil": "five"}, {}),
}


@pytest.mark.parametrize("code", PAIRS)
def test_it_fires_with_a_next_step_and_a_page(code):
    found = concerns(**PAIRS[code][0])[code]
    assert found.hint
    assert rules.summary(code)


@pytest.mark.parametrize("code", PAIRS)
def test_it_stays_quiet(code):
    assert code not in concerns(**PAIRS[code][1])


@pytest.mark.parametrize(
    ("code", "harmless", "harmful"),
    [
        ("history-matters", {"a": "z"}, {"a": "z", "y": "z + a"}),
        ("history-matters", {"a": "z"}, {"a": "z", "more": "set methods = tmle, ipw"}),
        ("imbalance", {"a": "z"}, {"a": "z", "y": "z + a"}),
        ("imbalance", {"a": "z"}, {"a": "z", "more": "set methods = ipw"}),
        ("heavy-truncation", {"logit": "strong", "more": TIGHT}, {"logit": "strong", "y": "a", "more": TIGHT}),
        ("denominator-miscalibrated", {"logit": "curved"}, {"logit": "curved", "mean": "bowl"}),
        ("residual-pattern", {"logit": "coin", "mean": "bowl"}, {"logit": "curved", "mean": "bowl"}),
    ],
)
def test_it_warns_only_where_the_estimate_depends_on_it(code, harmless, harmful):
    """The estimate is biased only if both kinds of model are wrong, or the method uses just the wrong one."""
    assert (concerns(**harmless)[code].severity, concerns(**harmful)[code].severity) == ("note", "warning")


def test_the_shipped_trial_raises_no_alarm():
    assess = ltdsl.load(ROOT / "examples/claims/trial.ltm").run().assess
    assert assess.concerns.is_empty()
    assert "history-matters" in [found.code for found in assess.warnings]


def test_a_sound_study_raises_none():
    assert concerns() == {}


def test_poor_overlap_comes_first_and_names_its_cause():
    first = next(iter(concerns(logit="steep").values()))
    assert first.code == "poor-overlap"
    assert "`x`" in first.message
    assert "`z`" not in first.message

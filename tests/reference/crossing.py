"""Run one crossed study, and hold all that it gives against the truth."""

import json
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from multiprocessing import get_context

import numpy as np
from polars.testing import assert_frame_equal
from sklearn.tree import DecisionTreeRegressor

import ltdsl
from tests.reference.crossed import Crossed
from tests.reference.shipped import TEXTBOOK
from tests.reference.truths import Truths

# The refusals that docs/limits.md lists, by some words of their messages, and the studies that may get each.
REFUSALS = {
    "`past = regime` has no meaning": lambda s: "sdr" in s.settings["methods"] and s.settings["past"] == "regime",
    "on a clever covariate": lambda s: s.settings["targeting"] == "covariate",
    "an MSM is targeted with weights": lambda s: s.settings["targeting"] == "covariate" and "family" in s.msms,
    "need each regime's own risk": lambda s: s.settings["targeting"] == "covariate" and s.measures,
    "adds to the `estimate` lines of an `event`": lambda s: s.ending != "event",
    "would lag by one time": lambda s: s.block.index(("competing", "d")) > s.block.index(("event", "y")),
    "no value after a competing event": lambda s: s.outcome != "binary" and ("competing", "d") in s.block,
    "`among` cannot be used": lambda s: "{a}" in s.among and (s.decision == "dose" or "natural or odds" in s.rule),
    "`gcomp` cannot use": lambda s: "gcomp" in s.settings["methods"] and "outcome" not in s.right,
    "a pooled outcome model cannot": lambda s: s.is_pooled,
    "has no later decisions": lambda s: "history" in s.msms and s.periods > 1,
}
NEEDS = {"ipw": {"weights"}, "msm": {"weights"}, "gcomp": {"outcome"}, "tmle": set(), "sdr": set()}
TABLES = ("flow", "followers", "weights", "influence", "coefficients", "ensembles", "replicates")


@contextmanager
def executors():
    with ThreadPoolExecutor(2) as threads, ProcessPoolExecutor(1, get_context("spawn")) as processes:
        yield {None: None, "threads": threads, "processes": processes}


def cross(seed, executors, assess=True):
    """Counts what was checked."""
    study = Crossed(seed)
    spec = study.spec()
    try:
        try:
            # The true standard errors of `ipw` are those of its ratio form.
            settings = TEXTBOOK if study.settings["variance"] == "influence" else {"prior": "none"}
            compiled = ltdsl.compile(spec, settings, learners={"tree": DecisionTreeRegressor()})
            run = partial(compiled.run, **study.tables(), progress=False)
            result = run(executor=executors[study.executor])
        except ltdsl.SpecError as error:
            for found in (found for found in error.diagnostics if found.severity == "error"):
                assert any(words in found.message and allowed(study) for words, allowed in REFUSALS.items()), error
            return Counter(refused=1)
        checked = check_numbers(study, result.estimates.to_dicts())
        check_outputs(result, assess)
        is_shared = bool(study.executor) and (study.settings["folds"] > 1 or study.settings["variance"] == "bootstrap")
        if is_shared:
            assert_frame_equal(result.estimates, run().estimates, rel_tol=1e-9, abs_tol=1e-12)
        return checked + Counter({"run": 1, "on dated records": study.layout == "dated", "on an executor": is_shared})
    except Exception as error:
        error.add_note(f"seed {seed}, right: {sorted(study.right)}\n{spec}")
        raise


def check_numbers(study, rows):
    checked, truths_for = Counter(), cache(partial(Truths, study))
    coefficients = cache(lambda truths, kind, method: truths.coefficients(kind, method))
    assert rows
    for row in rows:
        subgroup = row["subgroup"] or ""
        w = int(subgroup[-1]) if "w=" in subgroup else 1 if row["variant"] == "included" else None
        among = study.among if subgroup.startswith("among") else None
        truths, method = truths_for(w, among), row["method"]
        if row["term"] == "w" and w is not None:
            assert row["estimate"] is None, row
            continue
        assert row["estimate"] is not None, row
        if row["se"] is not None:
            assert row["lower"] - 1e-12 <= row["estimate"] <= row["upper"] + 1e-12, row
        if not NEEDS[method] <= study.right:
            continue
        if row["term"] and method != "msm" and "competing" not in row["measure"]:
            kind = study.msms[int(row["regime"][-1]) - 1 if row["regime"] else 0]
            truth = coefficients(truths, kind, method)[{"(Intercept)": 0, "w": 2, "t": -1}.get(row["term"], 1)]
        elif row["against"]:
            sides, own = (truths, truths_for(0, among)), row | {"measure": row["measure"].removeprefix("subgroup_")}
            effects = [side.of_estimate(own) for side in sides]
            truth = effects[0][:1] - effects[1][:1]
            checked["between subgroups"] += 1
        else:
            truth = truths.of_estimate(row)
        estimate = np.log(row["estimate"]) if "ratio" in row["measure"] else row["estimate"]
        # Learners other than the logistic keep their probabilities 1e-6 from 0 and 1.
        tolerance = 1e-6 if set(study.learners.values()) == {"glm"} else 1e-4
        assert abs(estimate - truth[0].real) < tolerance, (truth[0].real, row)
        checked += Counter(
            {
                "estimates": 1,
                "among": bool(among),
                "rates and hazard ratios": "rate" in row["measure"] or "hazard" in row["measure"],
            }
        )

        is_efficient = len(study.right) == 2 and method != "gcomp"
        # Weighting allows for the estimated population by a regression, which is exact only for a fixed first decision.
        is_rough = method == "ipw" and among and "{a}" in among and any(w in study.rule for w in ("natural", "odds"))
        if truths.has_slopes and (is_efficient or method in ("ipw", "msm")) and not is_rough:
            variance = study.settings["variance"]
            se = se_between(study, sides, effects) if row["against"] else truths.standard_error(truth)
            if se > 1e-9 and variance == "influence":
                assert abs(row["se"] - se) < 100 * tolerance * se, (se, row)
                checked["standard errors"] += 1
            elif se > 1e-9 and variance == "robust":
                assert 0.5 < row["se"] / se < 3, (se, row)
    return checked


def se_between(study, sides, effects):
    a, b = (side.standard_error(effect) for side, effect in zip(sides, effects, strict=True))
    x, y = (side.by_cluster(effect) for side, effect in zip(sides, effects, strict=True))
    correlation = x @ y / np.sqrt((x @ x) * (y @ y)) if "cluster" in study.units and min(a, b) > 1e-9 else 0
    return np.sqrt(a**2 + b**2 - 2 * correlation * a * b)


def check_outputs(result, assess):
    assert "nan" not in str(result).split()
    assert len(json.loads(result.to_json())["estimates"]) == result.estimates.height
    tables = [getattr(study, name) for study in (result, *result.variants.values()) for name in TABLES]
    if assess:
        tables += [getattr(result.assess, name) for name in result.assess.names()]
    for table in tables:
        assert not any(column.is_nan().any() for column in table if column.dtype.is_float()), table

"""Gradient boosting and random forests, by LightGBM.

Each grows one model for each validation fold and averages them. The held-out rows tell boosting
when to stop, and recalibrate the forest, so neither needs tuning to give honest probabilities.
"""

from typing import Any

import lightgbm
import numpy as np
from scipy.optimize import minimize

from ltdsl.arrays import Flags, Floats
from ltdsl.learners.links import Link
from ltdsl.learners.problem import Problem, Solution, bounded
from ltdsl.learners.problem import mean as average

_STRIDE = 10  # trees grown between looks at the held-out rows


def boosting(
    problem: Problem,
    trees: int = 1000,
    rate: float = 0.2,
    leaves: int | None = None,
    leaf_size: int | None = None,
    penalty: float = 2.0,
    patience: int = 40,
    cuts: str = "random",
) -> Solution:
    rows, link = len(problem.y), problem.link
    # LightGBM keeps responses in single precision, so an unbounded one is standardised.
    centre, scale = (0.0, 1.0) if link is Link.LOGIT else (problem.mean, float(problem.y.std()))
    options = _options(problem.seed) | {
        "objective": "cross_entropy" if link is Link.LOGIT else "l2",
        "learning_rate": rate,
        "num_leaves": leaves or int(np.clip(0.3 * rows ** (1 / 3), 4, 63)),
        "min_data_in_leaf": leaf_size or int(np.clip(rows // 20, 2, 20)),
        "lambda_l2": penalty,
        "extra_trees": cuts == "random",  # many random cuts add up to a smoother curve than the best ones do
    }
    data = _dataset(problem, (problem.y - centre) / scale, options)
    validated = None
    if patience:
        splits = problem.splits()
        boosters = [lightgbm.Booster(options, _without(data, split)) for split in splits]
        trees, validated = _grow_while_it_helps(problem, boosters, splits, trees, patience, centre, scale)
    else:
        boosters = [_grown(lightgbm.Booster(options, data), trees)]
    for booster in boosters:
        booster.free_dataset()

    def predict(x: Floats) -> Floats:
        each = [link.inverse(centre + scale * _scores(booster, x, 0, trees)) for booster in boosters]
        return np.asarray(np.mean(each, axis=0))

    return Solution(predict, validated)


def _grow_while_it_helps(
    problem: Problem,
    boosters: list[lightgbm.Booster],
    splits: list[Flags],
    most: int,
    patience: int,
    centre: float,
    scale: float,
) -> tuple[int, Floats]:
    """The number of trees with the least cross-validated risk, and the held-out predictions there."""
    held_out, seen = [problem.x[split] for split in splits], np.any(splits, axis=0)
    scores = np.zeros(len(seen))
    grown, best, lowest = 0, 0, np.inf
    while grown < most and grown - best < patience:
        # The first looks come sooner, since a response of pure noise is best left alone.
        more = min(max(grown, 1), _STRIDE, most - grown)
        for booster, split, x in zip(boosters, splits, held_out, strict=True):
            had = booster.current_iteration()
            # A booster stops growing when no split is left to make.
            if _grown(booster, more).current_iteration() > had:
                scores[split] += _scores(booster, x, had, more)
        grown += more
        predicted = problem.link.inverse(centre + scale * scores)
        if (risk := problem.risk(predicted[seen], seen)) < lowest:
            best, lowest, validated = grown, risk, predicted
    return best, validated


def forest(problem: Problem, trees: int = 200, leaf_size: int | None = None, columns: float = 0.6) -> Solution:
    rows, link, mean, scale = len(problem.y), problem.link, problem.mean, float(problem.y.std())
    leaf_size = leaf_size or max(2, round(rows**0.5 / 2))
    options = _options(problem.seed) | {
        "objective": "l2",
        "boosting": "rf",
        "bagging_fraction": 0.632,
        "bagging_freq": 1,
        "feature_fraction_bynode": columns,
        "min_data_in_leaf": leaf_size,
        "num_leaves": int(np.clip(rows // leaf_size, 2, 4096)),
    }
    data, splits = _dataset(problem, (problem.y - mean) / scale, options), problem.splits()
    if any((~split).sum() < 2 for split in splits):  # no tree can be grown on one row
        return average(problem)
    each = -(-trees // len(splits))
    groves = [_grown(lightgbm.Booster(options, _without(data, split)), each).free_dataset() for split in splits]
    origin = link.apply(np.array([mean]))

    def departure(x: Floats, groves: list[lightgbm.Booster]) -> Floats:
        """From the mean, on the link's scale. A little shrinkage keeps a pure leaf's logit finite."""
        votes = np.mean([np.asarray(grove.predict(x, num_threads=1)) for grove in groves], axis=0)
        return link.apply(bounded(mean + 0.995 * scale * votes, link)) - origin

    held_out = np.zeros(rows)
    for grove, split in zip(groves, splits, strict=True):
        held_out[split] = departure(problem.x[split], [grove])
    intercept, slope = _recalibrate(problem, held_out, np.any(splits, axis=0))
    return Solution(
        lambda x: link.inverse(intercept + slope * departure(x, groves)), link.inverse(intercept + slope * held_out)
    )


def _recalibrate(problem: Problem, score: Floats, rows: Flags) -> tuple[float, float]:
    """Regress the response on held-out scores. The slope may not be negative, nor above 2."""
    unit = 1.0 if problem.link is Link.LOGIT else float(problem.y.std())
    origin = problem.link.apply(np.array([problem.mean])).item()
    base = problem.risk(np.full(rows.sum(), problem.mean), rows) or 1.0

    def risk(line: Floats) -> float:
        return problem.risk(problem.link.inverse(origin + unit * line[0] + line[1] * score[rows]), rows) / base

    shift, slope = minimize(risk, [0.0, 1.0], method="L-BFGS-B", bounds=[(-3, 3), (0, 2)]).x
    return origin + unit * shift, slope


def _options(seed: int) -> dict[str, Any]:
    # One thread for each model: folds and responses share the cores, and the result never depends on their number.
    fixed = {"num_threads": 1, "deterministic": True, "force_col_wise": True, "seed": seed % 2**31}
    return fixed | {"verbosity": -1, "metric": "None", "min_data_in_bin": 1, "feature_pre_filter": False}


def _dataset(problem: Problem, y: Floats, options: dict[str, Any]) -> lightgbm.Dataset:
    weights = problem.weights if np.ptp(problem.weights) else None
    return lightgbm.Dataset(problem.x, y, weight=weights, params=options).construct()


def _without(data: lightgbm.Dataset, split: Flags) -> lightgbm.Dataset:
    return data.subset(np.flatnonzero(~split).tolist())


def _grown(booster: lightgbm.Booster, trees: int) -> lightgbm.Booster:
    for _ in range(trees):
        booster.update()
    return booster


def _scores(booster: lightgbm.Booster, x: Floats, first: int, trees: int) -> Floats:
    return np.asarray(booster.predict(x, start_iteration=first, num_iteration=trees, raw_score=True, num_threads=1))

"""Gradient boosting and random forests, by LightGBM.

Each grows one model for each validation fold and averages them. The held-out rows tell boosting
when to stop, and recalibrate the forest, so neither needs tuning to give honest probabilities.
"""

from typing import Any

import lightgbm
import numpy as np
from scipy.optimize import minimize

from ltdsl.learners.binned import Binned
from ltdsl.learners.links import Link
from ltdsl.learners.problem import Problem, Solution, bounded
from ltdsl.learners.problem import mean as average
from ltdsl.util.arrays import Flags, Floats

_STRIDE = 10  # trees grown between looks at the held-out rows
_MORE_PER_FOLD = 0.1  # the share of trees added for each further model in the average
_USUAL_SLOPE, _SLOPE_SD = 1.2, 0.4  # a prior for the forest's recalibration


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
    options = {
        "objective": "cross_entropy" if link is Link.LOGIT else "l2",
        "learning_rate": rate,
        "num_leaves": leaves or int(np.clip(0.3 * rows ** (1 / 3), 4, 63)),
        "min_data_in_leaf": leaf_size or int(np.clip(rows // 20, 2, 20)),
        "lambda_l2": penalty,
        "extra_trees": cuts == "random",  # many random cuts add up to a smoother curve than the best ones do
    }
    data = Binned(problem, (problem.y - centre) / scale, options)
    if patience:
        sizes, validated = _grow_while_it_helps(problem, data, trees, patience, centre, scale)
    else:
        sizes, validated = {_grown(data.booster(), trees).free_dataset(): trees}, None
    origins = data.origins

    def predict(x: Floats) -> Floats:
        x = x - origins
        each = [np.asarray(booster.predict(x, num_iteration=size, num_threads=1)) for booster, size in sizes.items()]
        return np.asarray(centre + scale * np.mean(each, axis=0))

    return Solution(predict, validated)


def _grow_while_it_helps(
    problem: Problem, data: Binned, most: int, patience: int, centre: float, scale: float
) -> tuple[dict[lightgbm.Booster, int], Floats]:
    """Each fold's booster with the number of its trees to use, and the held-out predictions with the least risk."""
    splits = problem.splits()
    boosters = [data.booster(without=split).add_valid(data.part(split), "held out") for split in splits]
    seen, grown, best, lowest = np.any(splits, axis=0), 0, 0, np.inf
    while grown < most and grown - best < patience:
        # The first looks come sooner, since a response of pure noise is best left alone.
        more = min(max(grown, 1), _STRIDE, most - grown)
        grown, predicted = grown + more, np.zeros(len(seen))
        for booster, split in zip(boosters, splits, strict=True):
            predicted[split] = centre + scale * _held_out(_grown(booster, more))
        if (risk := problem.risk(predicted[seen], seen)) < lowest:
            best, lowest, validated = grown, risk, predicted
            counts = [booster.current_iteration() for booster in boosters]  # a round without a split adds no tree
    # The risk was that of one model. An average has less noise, so at that size it would only be too cautious.
    sizes = [min(round(count * (1 + _MORE_PER_FOLD * (len(splits) - 1))), most) for count in counts]
    for booster, size in zip(boosters, sizes, strict=True):
        _grown(booster, size - booster.current_iteration()).free_dataset()
    return dict(zip(boosters, sizes, strict=True)), validated


def _held_out(booster: lightgbm.Booster) -> Floats:
    """LightGBM keeps these predictions up to date as it grows, and shows them only to a metric."""
    shown = []

    def look(predicted: Floats, _: lightgbm.Dataset) -> list[Any]:
        shown.append(predicted)
        return []

    booster.eval_valid(look)
    return shown[0]


def _grown(booster: lightgbm.Booster, trees: int) -> lightgbm.Booster:
    for _ in range(trees):
        booster.update()
    return booster


def forest(problem: Problem, trees: int = 200, leaf_size: int | None = None, columns: float = 0.6) -> Solution:
    rows, link, mean, scale = len(problem.y), problem.link, problem.mean, float(problem.y.std())
    splits = problem.splits()
    if any((~split).sum() < 2 for split in splits):  # no tree can be grown on one row
        return average(problem)
    # A leaf needs more rows to tell the odds of a rare event. For 0s and 1s this is 1 / √(4 mean (1 − mean)).
    rarity = np.clip(scale / (2 * mean * (1 - mean)), 1, 3) if link is Link.LOGIT else 1
    leaf_size = leaf_size or max(2, round(rarity * rows**0.5 / 2))
    options = {
        "objective": "l2",
        "boosting": "rf",
        "bagging_fraction": 0.632,
        "bagging_freq": 1,
        "feature_fraction_bynode": columns,
        "min_data_in_leaf": leaf_size,
        "num_leaves": int(np.clip(rows // leaf_size, 2, 4096)),
    }
    data = Binned(problem, (problem.y - mean) / scale, options)
    groves = [_grown(data.booster(without=split), -(-trees // len(splits))).free_dataset() for split in splits]
    origins, overall = data.origins, link.apply(np.array([mean]))

    def departure(x: Floats, groves: list[lightgbm.Booster]) -> Floats:
        """From the mean, on the link's scale. A little shrinkage keeps a pure leaf's logit finite."""
        x = x - origins
        votes = np.mean([np.asarray(grove.predict(x, num_threads=1)) for grove in groves], axis=0)
        return link.apply(bounded(mean + 0.995 * scale * votes, link)) - overall

    held_out = np.zeros(rows)
    for grove, split in zip(groves, splits, strict=True):
        held_out[split] = departure(problem.x[split], [grove])
    intercept, slope = _recalibrate(problem, held_out, np.any(splits, axis=0))
    return Solution(
        lambda x: link.inverse(intercept + slope * departure(x, groves)), link.inverse(intercept + slope * held_out)
    )


def _recalibrate(problem: Problem, score: Floats, rows: Flags) -> tuple[float, float]:
    """Regress the response on held-out scores. The slope lies within 0 to 2, and leans on a prior if events are few."""
    mean, sd, is_probability = problem.mean, float(problem.y.std()), problem.link is Link.LOGIT
    origin, unit = problem.link.apply(np.array([mean])).item(), 1.0 if is_probability else sd
    dispersion = sd**2 / (mean * (1 - mean)) if is_probability else 2 * sd**2  # turns a risk into a log likelihood

    def risk(line: Floats) -> float:
        predicted = problem.link.inverse(origin + unit * line[0] + line[1] * score[rows])
        prior = ((line[1] - _USUAL_SLOPE) / _SLOPE_SD) ** 2 / 2
        return float(problem.risk(predicted, rows) / dispersion + prior / rows.sum())

    shift, slope = minimize(risk, [0.0, 1.0], method="L-BFGS-B", bounds=[(-3, 3), (0, 2)]).x
    return origin + unit * shift, slope

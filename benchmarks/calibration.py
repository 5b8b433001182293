"""Are the learners' default probabilities calibrated?

    python benchmarks/calibration.py [PEOPLE RUNS]

Each learner fits a binary response with a known probability, and predicts for 20,000 new people.
The slope is that of a logistic regression of the true probability on the prediction's logit: 1 is
calibrated, and less is overconfident. The gap is the mean distance between prediction and truth,
after averaging each within deciles of the prediction.
"""

import sys
from time import process_time

import numpy as np
from scipy.special import expit

from ltdsl.compiler.learners import LearnerChoice
from ltdsl.engine.nuisance.choose import choose
from ltdsl.learners.interface import Training
from ltdsl.learners.links import Link

COLUMNS = 8
TRUTHS = {
    "curved": lambda x: -0.8 + 0.8 * x[1] + 0.9 * (np.abs(x[2]) - 0.8) + 0.8 * x[3] * (x[4] > 0),
    "rare": lambda x: -3.3 + 0.8 * x[1] + 0.5 * x[2],
    "noise": lambda x: np.full(x.shape[1], -0.5),
}
MEMBERS = tuple(LearnerChoice(kind, name=kind) for kind in ("glm", "lasso", "forest", "boosting"))
LEARNERS = [LearnerChoice(kind, name=kind) for kind in ("glm", "lasso", "ridge", "forest", "boosting")]
LEARNERS.append(LearnerChoice("ensemble", members=MEMBERS, name="ensemble"))


def training(x, y):
    return Training(x, y[None], None, Link.LOGIT, [""] * len(x), np.zeros(len(x)))


def measure(learner, truth, people, seed):
    rng = np.random.default_rng(seed)
    x, new = (np.vstack([np.ones(n), rng.normal(size=(COLUMNS, n))]) for n in (people, 20_000))
    y = (rng.random(people) < expit(truth(x))).astype(float)
    started = process_time()
    model = choose(learner).fit(training(x, y))
    seconds = process_time() - started
    eta, true = model.predict(new)[0], expit(truth(new))
    line = choose(LearnerChoice()).fit(training(np.array([new[0], eta - eta[0]]), true)).summary.coefficients[0]
    error = (expit(eta) - true)[np.argsort(eta)]
    return (
        (line[1] if np.ptp(eta) else np.inf) if np.ptp(true) else np.nan,
        np.abs(error.reshape(10, -1).mean(axis=1)).mean(),
        seconds,
    )


if __name__ == "__main__":
    sizes = [tuple(map(int, sys.argv[1:3]))] if sys.argv[1:] else [(500, 20), (500_000, 1)]
    print("| people | learner |", " | ".join(f"{name}: slope, gap" for name in TRUTHS), "| CPU seconds a fit |")
    for people, runs in sizes:
        for learner in LEARNERS:
            found = np.array([[measure(learner, t, people, seed) for seed in range(runs)] for t in TRUTHS.values()])
            cells = [f"{slope:.2f}, {gap:.4f}".replace("nan", "–") for slope, gap, _ in np.median(found, axis=1)]
            print(
                f"| {people:,} | `{learner.name}` |", " | ".join(cells), f"| {found[..., 2].mean():.2f} |", flush=True
            )

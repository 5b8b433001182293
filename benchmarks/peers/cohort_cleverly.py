"""Time cleverly's longitudinal TMLE on a file written by ../cohort.py.

    python cohort_cleverly.py FILE.csv

cleverly takes no formulas: it conditions on the whole history, so the same work is the `full`
workload. One fold and unpenalised GLMs are its fastest setting. Only the fit is timed.
"""

import sys
import time
import warnings

import polars as pl
from cleverly.longitudinal import LTMLE
from sklearn.linear_model import LinearRegression, LogisticRegression

warnings.simplefilter("ignore")
long = pl.read_csv(sys.argv[1]).to_dummies("region", drop_first=True)
survival = "event" in long.columns
outcome = "event" if survival else "y"
visits = range(1, long["visit"].max() + 1)
labs = [f"lab{i}" for i in range(1, 5)]
baseline = ["age", "sex", "severity", "comorbid", *(c for c in long.columns if "region_" in c)]
wide = long.with_columns(stays=1 - pl.col("dropout")).pivot(
    "visit", index=["id", *baseline], values=[*labs, "treat", "stays", outcome]
)
logistic = LogisticRegression(C=float("inf"), solver="newton-cholesky")
start = time.perf_counter()
result = LTMLE(
    {"always": 1, "never": 0},
    n_folds=1,
    simultaneous=False,
    outcome_learner=logistic,
    pseudo_learner=LinearRegression(),
    treatment_learner=logistic,
    censoring_learner=logistic,
).fit(
    wide,
    outcome=[f"event_{t}" for t in visits] if survival else f"y_{visits[-1]}",
    treatment=[f"treat_{t}" for t in visits],
    censoring=[f"stays_{t}" for t in visits],
    baseline=baseline,
    time_varying=[[f"{lab}_{t}" for lab in labs] for t in visits],
)
seconds = time.perf_counter() - start
# The last horizon's estimates, in the order that cohort.R prints them.
last = [
    [estimate for name, estimate in result.estimates.items() if regime in name and "vs" not in name][-1]
    for regime in ("always", "never")
]
print(visits[-1], *(number for estimate in last for number in (estimate.psi, estimate.std_error)), sep=",")
print("# seconds", round(seconds, 2))

"""Nested trials on a simulated cohort: the intervals' coverage, and the time and memory of a whole curve.

    python benchmarks/nested_trials.py coverage --people 5000 --runs 400 [--rare] [--among]
    python benchmarks/nested_trials.py pooling --people 2000 --runs 150
    python benchmarks/nested_trials.py speed --people 20000

A month runs: covariates, eligibility, treatment, censoring, event. Eligibility comes and goes with `ldl`, which
confounds, and which treatment lowers.
"""

import argparse
import resource
import time

import numpy as np
import polars as pl
from scipy.special import expit

import ltdsl

MONTHS, TRIALS, HORIZON, WASHOUT = 36, 24, 12, 6
COMMON, RARE = -5.3, -7.3  # the event's log odds
SPEC = """
data long by id, month
baseline age, sex
each t in 0..35 {
    measure ldl, sick
    decide  drug
    censor  lost
    event   event
}
trials at 0..23
include "untreated for six months" when not any(drug[t-6..t-1])
include "LDL not low" when ldl > -1
model drug  pooled ~ baseline + t + ldl + sick by drug[t-1]
model lost  pooled ~ baseline + t + ldl + sick + drug
model event pooled ~ baseline + t + ldl + sick + drug
regime always: drug = 1
regime never:  drug = 0
regime start:  drug = if t == trial then 1 else natural
regime wait:   drug = if t == trial then 0 else natural
"""


def treated(rng, age, ldl, sick, before):
    odds = np.where(before, 2.8 + 0.4 * ldl - 0.3 * sick, -3.2 + 0.6 * ldl + 0.5 * sick + 0.2 * age)
    return rng.random(len(age)) < expit(odds)


def hazard(base, age, sex, ldl, sick, drug):
    return expit(base + 0.4 * age + 0.2 * sex + 0.5 * ldl + 0.7 * sick - 0.4 * drug)


def advance(rng, age, ldl, sick, drug):
    sick = sick | (rng.random(len(age)) < expit(-4.5 + 0.3 * ldl + 0.3 * age))
    return 0.85 * ldl + 0.05 * age - 0.15 * drug + 0.5 * rng.standard_normal(len(age)), sick


def simulate(people, seed, base=COMMON, months=MONTHS):
    rng, parts = np.random.default_rng(seed), []
    who, age, sex = np.arange(people, dtype=np.int32), rng.standard_normal(people), rng.random(people) < 0.5
    ldl, sick = 0.3 * age + 0.95 * rng.standard_normal(people), rng.random(people) < 0.15
    before, off = np.zeros(people, bool), np.full(people, WASHOUT)
    for month in range(months):
        drug = treated(rng, age, ldl, sick, before)
        lost = rng.random(len(who)) < expit(-4.6 + 0.3 * ldl + 0.4 * sick - 0.3 * drug)
        event = ~lost & (rng.random(len(who)) < hazard(base, age, sex, ldl, sick, drug))
        eligible = (off >= WASHOUT) & (ldl > -1) & (month < TRIALS)
        columns = {"age": age, "sex": sex, "ldl": ldl, "sick": sick, "drug": drug, "lost": lost, "event": event}
        parts.append(pl.DataFrame(dict(id=who, month=np.full(len(who), month, np.int8), eligible=eligible, **columns)))
        ldl, sick = advance(rng, age, ldl, sick, drug)
        state, stay = (who, age, sex, ldl, sick, drug, np.where(drug, 0, off + 1)), ~(lost | event)
        who, age, sex, ldl, sick, before, off = (values[stay] for values in state)
    return pl.concat(parts).cast({pl.Boolean: pl.Int8}).sort("id", "month")


def truth(base, among, people=200_000, trials=TRIALS):
    """Each regime's risk at the horizon, over the eligible person-trials of a large cohort."""
    starts, risks = simulate(people, 10_000, base, trials).filter(eligible=1), {}
    starts = starts.filter(drug=1) if among else starts
    for regime, first, is_sustained in [
        ("always", 1, True),
        ("never", 0, True),
        ("start", 1, False),
        ("wait", 0, False),
    ]:
        age, sex, ldl, sick = (starts[name].to_numpy() for name in ("age", "sex", "ldl", "sick"))
        rng, drug, free, sick = np.random.default_rng(1), np.full(len(age), bool(first)), 1.0, sick == 1
        for _ in range(HORIZON):
            free = free * (1 - hazard(base, age, sex, ldl, sick, drug))
            ldl, sick = advance(rng, age, ldl, sick, drug)
            drug = drug if is_sustained else treated(rng, age, ldl, sick, drug)
        risks[regime] = 1 - free.mean()
    return risks


def coverage(people, runs, base, among):
    risks, asked = truth(base, among), "after 12" + " among drug[trial] == 1" * among
    study = ltdsl.compile(f"{SPEC}estimate always vs never {asked}\nestimate start vs wait {asked}")
    rows = pl.concat(study.run(simulate(people, seed, base), progress=False).estimates for seed in range(runs))
    own, other = (pl.col(side).replace_strict(risks, default=None) for side in ("regime", "reference"))
    scales = {"mean": own, "difference": own - other, "ratio": own / other}
    rows = pl.concat(rows.filter(measure=measure).with_columns(truth=true) for measure, true in scales.items())
    summary = rows.group_by("measure", "regime", maintain_order=True).agg(
        pl.col("truth").first(),
        bias=(pl.col("estimate") - pl.col("truth")).mean(),
        sd=pl.col("estimate").std(),
        se=pl.col("se").mean(),
        coverage=pl.col("truth").is_between("lower", "upper").fill_null(False).mean(),
    )
    with pl.Config(tbl_rows=-1):
        print(summary)


def pooling(people, runs, base):
    """In an ordinary study of the first trial alone: `model event pooled` against a fit for each time."""
    risks, spec = truth(base, False, 500_000, 1), SPEC.replace("0..35", "0..11").replace("trials at 0..23", "")
    spec = "\n".join(line for line in spec.splitlines() if "trial" not in line and "six months" not in line)
    spec += "\nestimate always vs never at 11\nset methods = tmle, gcomp"
    studies = {"pooled": ltdsl.compile(spec), "apart": ltdsl.compile(spec.replace("event pooled", "event"))}
    rows = pl.concat(
        study.run(simulate(people, seed, base, HORIZON), progress=False).estimates.with_columns(fits=pl.lit(fits))
        for seed in range(runs)
        for fits, study in studies.items()
    )
    true = risks["always"] - risks["never"]
    summary = (
        rows.filter(measure="difference")
        .group_by("method", "fits", maintain_order=True)
        .agg(
            rmse=((pl.col("estimate") - true) ** 2).mean().sqrt(),
            coverage=pl.lit(true).is_between("lower", "upper").mean(),
        )
    )
    print(f"the difference is {true:.4f}", summary)


def speed(people):
    table, study = simulate(people, 1), ltdsl.compile(SPEC + "estimate always vs never after 1..12")
    began = time.process_time()
    estimates = study.run(table, progress=False).estimates
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{len(estimates)} estimates in {time.process_time() - began:.2f} CPU seconds and {megabytes:,.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("what", choices=["coverage", "pooling", "speed"])
    parser.add_argument("--people", type=int, default=5_000)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--rare", action="store_true")
    parser.add_argument("--among", action="store_true", help="the effect in those who start")
    given = parser.parse_args()
    if given.what == "speed":
        speed(given.people)
    elif given.what == "pooling":
        pooling(given.people, given.runs, RARE if given.rare else COMMON)
    else:
        coverage(given.people, given.runs, RARE if given.rare else COMMON, given.among)

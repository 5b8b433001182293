"""Bias from cutting time into periods: python benchmarks/records_bias.py [none] [effect] [censoring] [enrolment]

People are simulated event by event for three years. An illness, once it has come, triples the hazard of the outcome.
Treatment starts at random, after the illness is diagnosed, or after a test shows it, which the drug then masks.
"""

import re
import sys
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.linalg import expm

import ltdsl

PEOPLE, YEARS, DAYS = 300_000, 3, 365.25
ILLNESS, OUTCOME, VISIT = 0.25, 0.06, 4.0  # rates a year

SPEC = """
data by id
table rx by id dated date lasting days
table signs by id dated date
clock every {months} months from 0
each t in 1..{periods} {{
    measure sign = last(signs.value)
    decide  drug = covered(rx.date, gap = {gap} days)
    censor  left on end when not failed
    event   y on end when failed
}}
model drug ~ sign * drug[t-1]
model left ~ sign * drug
model y    ~ sign * drug * drug[t-1]
regime always: drug = 1
regime later:  drug = t >= 2
regime never:  drug = 0
estimate {estimate} at {periods}
set variance = influence
set truncate = 0
"""
ENROLMENT = """
data by id same_day after
table enrol by id dated start until end
clock every 90 days from 0
each t in 1..12 {{
    decide drug on start at 1
    censor left on {form}(enrol, gap = {gap} days)
    event  died on death
}}
regime never: drug = 0
estimate never at 12
set methods = ipw
"""


class Process(NamedTuple):
    prompt: str  # random, diagnosis or lab
    stopping: float = 0.0  # a rate a year, halved while there is a sign
    effect: float = 1.0  # the hazard ratio
    censoring: float = 0.0  # a rate a year
    exact: bool = False  # whether the last supply ends on the day of stopping, or runs on for its 30 days
    forced: int | None = None  # everyone's treatment, for the truth


def simulate(process: Process, n: int, seed: int) -> dict[str, pl.DataFrame]:
    rng = np.random.default_rng(seed)
    now, ill = np.zeros(n), rng.random(n) < 0.2
    treated, failed = np.zeros(n, bool), np.zeros(n, bool)

    def shown(people: np.ndarray) -> np.ndarray:
        if process.prompt != "lab":
            return ill[people]
        return rng.random(len(people)) < np.where(ill[people], np.where(treated[people], 0.3, 0.9), 0.05)

    active = np.arange(n)
    sign = shown(active)
    prompted = process.prompt != "random"
    treated[:] = rng.random(n) < 0.2 + 0.3 * (prompted & sign) if process.forced is None else process.forced
    signs = [(active, np.full(n, -1 / DAYS), sign.copy())]
    since, spells = np.zeros(n), []
    while len(active):
        on, marked = treated[active], prompted & sign[active]
        start = np.where(marked, 1.5, 0.2 if prompted else 0.4)
        rates = np.stack(
            [
                OUTCOME * np.where(ill[active], 3, 1) * np.where(on, process.effect, 1),
                ILLNESS * ~ill[active],
                np.where(on, process.stopping / (1 + marked), start) * (process.forced is None),
                np.full(len(active), VISIT * (process.prompt == "lab")),
            ]
        ).cumsum(axis=0)
        now[active] = np.minimum(now[active] + rng.exponential(1 / rates[-1]), YEARS)
        what = np.where(now[active] < YEARS, (rng.random(len(active)) * rates[-1] > rates).sum(axis=0), -1)
        failed[active[what == 0]] = True
        ill[active[what == 1]] = True
        seen = active[what == (3 if process.prompt == "lab" else 1)]
        sign[seen] = shown(seen)
        signs.append((seen, now[seen], sign[seen]))
        ending = active[on & ((what <= 0) | (what == 2))]
        spells.append((ending, since[ending], now[ending]))
        switching = active[what == 2]
        treated[switching] ^= True
        since[switching] = now[switching]
        active = active[what > 0]

    lost = rng.exponential(1 / process.censoring, n) if process.censoring else np.full(n, np.inf)
    end = np.minimum(now, lost) * DAYS
    people = pl.DataFrame({"id": np.arange(n), "end": end, "failed": failed & (now < lost)})
    who, start, stop = map(np.concatenate, zip(*spells, strict=True))
    fills = np.ceil((stop - start) * DAYS / 30).astype(int)
    nth = np.arange(fills.sum()) - np.repeat(fills.cumsum() - fills, fills)
    rx = pl.DataFrame({"id": who.repeat(fills), "date": start.repeat(fills) * DAYS + 30 * nth})
    left = (stop - start).repeat(fills) * DAYS - 30 * nth
    # A supply that an outcome cuts short is recorded in full all the same.
    stopped = process.exact & (stop < now[who]).repeat(fills)
    rx = rx.with_columns(days=np.where(stopped, np.minimum(left, 30), 30))
    who, when, value = map(np.concatenate, zip(*signs, strict=True))
    tests = pl.DataFrame({"id": who, "date": when * DAYS, "value": value.astype(np.int8)})
    observed = pl.col("date") <= pl.lit(people["end"]).gather("id")
    return {"table": people, "rx": rx.filter(observed), "signs": tests.filter(observed)}


def run(tables: dict[str, pl.DataFrame], months: int, estimate: str, gap: int = 7):
    spec = SPEC.format(months=months, periods=12 * YEARS // months, estimate=estimate, gap=gap)
    return ltdsl.compile(spec).run(**tables, progress=False)


def differences(result) -> list[str]:
    rows = result.estimates.filter(measure="difference")
    return [f"{row['estimate']:+.4f} ({row['se']:.4f})" for row in rows.iter_rows(named=True)]


def ever_against_never(tables: dict[str, pl.DataFrame]) -> float:
    ever = tables["table"]["id"].is_in(tables["rx"]["id"].implode()).to_numpy()
    ill = tables["table"]["failed"].to_numpy()
    return float(ill[ever].mean() - ill[~ever].mean())


def risk(process: Process, n: int, seed: int) -> float:
    return float(simulate(process, n, seed)["table"]["failed"].to_numpy().mean())


def exact_risk(process: Process, arm: int, months: int | None = None) -> float:
    """By the Markov chain of (ill, sign, treated). Treatment is held at `arm` throughout or, with `months`, is set to
    it whenever a period opens and then takes its natural course."""

    def shows(ill: int, treated: int) -> float:
        return ill if process.prompt != "lab" else (0.3 if treated else 0.9) if ill else 0.05

    prompted, rates, alive = process.prompt != "random", np.zeros((2,) * 6), np.zeros((2, 2, 2))
    for state in product((0, 1), repeat=3):
        (ill, sign, on), to = state, rates[state]
        marked = prompted and sign
        to[1, sign if process.prompt == "lab" else 1, on] += ILLNESS * (not ill)
        to[ill, 1 - sign, on] += VISIT * abs(sign - shows(ill, on)) * (process.prompt == "lab")
        if months:
            to[ill, sign, 1 - on] += (
                process.stopping / (1 + marked) if on else 1.5 if marked else 0.2 if prompted else 0.4
            )
        to[state] -= to.sum() + OUTCOME * 3**ill * process.effect**on
        alive[state] = (0.2 if ill else 0.8) * abs(1 - sign - shows(ill, 0)) * (not on)
    months = months or 12 * YEARS
    period = expm(rates.reshape(8, 8) * months / 12)
    for _ in range(12 * YEARS // months):
        alive = alive.reshape(4, 2).sum(axis=1, keepdims=True) * [1 - arm, arm]
        alive = alive.ravel() @ period
    return float(1 - alive.sum())


def whole_periods_dropped(people: pl.DataFrame, months: int) -> float:
    """The life table that leaves out the whole period in which someone is censored."""
    period, ill = (people["end"] // (DAYS * months / 12)).to_numpy(), people["failed"].to_numpy()
    events = [(ill & (period == k)).sum() for k in range(12 * YEARS // months)]
    return float(1 - np.prod([1 - count / (count + (period > k).sum()) for k, count in enumerate(events)]))


PROCESSES = [Process(prompt, stopping) for stopping in (0.0, 0.4) for prompt in ("random", "diagnosis", "lab")]


def no_effect(n: int) -> None:
    print("No effect: risk difference at three years (se), quarterly periods")
    print("start | stopping | always vs never | from the second period vs never | ever vs never treated")
    for seed, process in enumerate(PROCESSES):
        tables = simulate(process, n, seed)
        cells = [*differences(run(tables, 3, "always, later vs never")), f"{ever_against_never(tables):+.4f}"]
        print(process.prompt, bool(process.stopping), *cells, sep=" | ", flush=True)


def effect(n: int) -> None:
    print("A hazard ratio of 0.6, with stopping: always vs never")
    print("start | months a period | true, if held throughout | true, if set at each opening | estimate | long-period")
    for seed, process in enumerate(PROCESSES[3:], 10):
        process = process._replace(effect=0.6, exact=True)
        for months, people in ((3, 4 * n), (1, n)):
            truths = [
                exact_risk(process, 1, set_every) - exact_risk(process, 0, set_every) for set_every in (None, months)
            ]
            result = run(simulate(process, people, seed), months, "always vs never", gap=1)
            found = next(note for note in result.diagnostics if note.code == "long-period")
            said = f"{found.severity}: {re.findall(r'[0-9.]+%', found.message)[0]}"
            cells = [*(f"{truth:+.4f}" for truth in truths), differences(result)[0], said]
            print(process.prompt, months, *cells, sep=" | ", flush=True)


def censoring(n: int) -> None:
    print("10% censored a period: the risk's bias, as a share of that of the same people uncensored")
    print("months a period | ltdsl | whole periods dropped")
    for months in (3, 12):
        process = Process("random", censoring=-np.log(0.9) * 12 / months, forced=0)
        tables = simulate(process, 4 * n, 20)
        tables["rx"] = pl.DataFrame({"id": [0], "date": [1e4], "days": [30]})
        uncensored = risk(process._replace(censoring=0), 4 * n, 20)
        found = run(tables, months, "never").estimates["estimate"][0], whole_periods_dropped(tables["table"], months)
        print(months, *(f"{estimate / uncensored - 1:+.2%}" for estimate in found), sep=" | ", flush=True)


def enrolment(n: int) -> None:
    """Enrolment breaks off every two years on average: for good one time in four, and otherwise for up to 90 days."""
    print("The three-year risk of death: its bias, as a share of that of the same people uncensored")
    print("gap | end_of | lapse | lapse, where deaths between spells go unrecorded")
    rng, n = np.random.default_rng(30), 2 * n
    death, start, spells = np.floor(rng.exponential(DAYS / OUTCOME, n)), np.zeros(n), []
    while (enrols := (start <= death) & (start < DAYS * YEARS + 100)).any():  # only the living come back
        end = start + np.floor(rng.exponential(2 * DAYS, n))
        spells.append(pl.DataFrame({"id": np.arange(n), "start": start, "end": np.minimum(end, death)}).filter(enrols))
        start = end + 1 + np.where(rng.random(n) < 0.25, np.inf, rng.integers(1, 91, n))
    enrol, people = pl.concat(spells), pl.DataFrame({"id": np.arange(n), "death": death, "start": None})
    ends = enrol.group_by("id").agg(pl.col("end").max()).sort("id")["end"]
    seen = people.with_columns(death=pl.when(pl.col("death") == ends).then("death"))
    for gap in (0, 30, 90):
        biases = []
        for form, table in (("end_of", people), ("lapse", people), ("lapse", seen)):
            spec = ENROLMENT.format(form=form, gap=gap)
            found = ltdsl.compile(spec).run(table, enrol=enrol, progress=False).estimates["estimate"][0]
            biases.append(f"{found / np.mean(death < 1080) - 1:+.1%}")
        print(gap, *biases, sep=" | ", flush=True)


if __name__ == "__main__":
    parts = {"none": no_effect, "effect": effect, "censoring": censoring, "enrolment": enrolment}
    for part in sys.argv[1:] or parts:
        parts[part](PEOPLE)

"""How often intervals hold the truth, in simulated studies. It prints the tables of docs/validation.md.

    python benchmarks/coverage.py [NAME ...] [--runs 1000] [--set methods=tmle,sdr,ipw]

A name may hold wildcards. To add scenarios, put a module with a list `SCENARIOS` in benchmarks/scenarios/.
"""

import argparse
import os
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from functools import partial
from multiprocessing import get_context

import numpy as np
from scenarios import Target, all_scenarios

import ltdsl

NUMBERS = ("estimate", "se", "lower", "upper", "band_lower", "band_upper")
COLUMNS = ("mean", "difference", "ratio", "bias", "error")
MEASURES = {"mean": ("mean", "rate"), "ratio": ("ratio", "rate_ratio", "hazard_ratio", "subgroup_ratio")}
RUNS_AT_ONCE = 50


def simulate(name: str, settings: dict[str, str], targets: list[Target], seeds: range) -> dict[str, np.ndarray]:
    """For each method: (runs, targets, NUMBERS), NaN where a run gives no number."""
    scenario = all_scenarios()[name]
    study, runs = ltdsl.compile(scenario.spec, settings), defaultdict(list)
    for seed in seeds:
        drawn = scenario.draw(seed)
        estimates = study.run(**(drawn if isinstance(drawn, dict) else {"table": drawn}), progress=False).estimates
        estimates = estimates if any(target.outcome for target in targets) else estimates.with_columns(outcome=None)
        for (method,), own in estimates.group_by("method", maintain_order=True):
            rows = {row[: len(Target._fields)]: row for row in own.select(*Target._fields, *NUMBERS).rows()}
            runs[method].append([rows[target][-len(NUMBERS) :] for target in targets])
    return {method: np.array(own, float) for method, own in runs.items()}


def summarise(truth: dict[Target, float], runs: np.ndarray) -> list[str]:
    """The cells of a scenario's row. A curve is judged at its last time, and its bands at all."""
    last = max(target.time or 0 for target in truth)
    cells, bands, lacking = defaultdict(list), defaultdict(list), np.zeros(len(runs), bool)
    for (target, true), numbers in zip(truth.items(), runs.transpose(1, 2, 0), strict=True):
        estimate, se, lower, upper, band_lower, band_upper = numbers
        if np.isfinite(band_lower).any():
            family = (target.regime or "").partition("(")[0]
            bands[target.measure, family, target.reference].append((true < band_lower) | (true > band_upper))
        if target.time in (None, last):
            given = np.isfinite(se)
            lacking |= ~given
            column = next((name for name, own in MEASURES.items() if target.measure in own), "difference")
            cells[column].append(f"{100 * np.mean((lower[given] <= true) & (true <= upper[given])):.1f}")
            if column == "difference":
                cells["bias"].append(f"{100 * np.nanmean(estimate - true):.2f}")
                cells["error"].append(f"{100 * np.sqrt(np.nanmean((estimate - true) ** 2)):.2f}")
    held = [100 * np.mean(~np.any(misses, axis=0)) for misses in bands.values()]
    band = f"{min(held):.1f} to {max(held):.1f}" if held else ""
    return [*("; ".join(cells[column]) for column in COLUMNS), band, str(lacking.sum() or "")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=["*"])
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    asked, scenarios = parser.parse_args(), all_scenarios()
    if unknown := [pattern for pattern in asked.names if not any(fnmatch(name, pattern) for name in scenarios)]:
        parser.error(f"no scenario is called {unknown[0]}; there are {', '.join(scenarios)}")
    settings = dict(setting.split("=", 1) for setting in asked.set)
    seeds = range(asked.first_seed, asked.first_seed + asked.runs)
    pieces = [seeds[first : first + RUNS_AT_ONCE] for first in range(0, len(seeds), RUNS_AT_ONCE)]

    # The processes share the cores, so each keeps to one thread.
    os.environ |= dict.fromkeys(("LTDSL_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "1")
    header = ["scenario", "method", "means", "difference", "ratio", "bias", "error", "bands", "no interval"]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    with ProcessPoolExecutor(asked.processes, get_context("spawn")) as pool:
        for name in {name: None for pattern in asked.names for name in scenarios if fnmatch(name, pattern)}:
            truth = scenarios[name].truth()
            parts = list(pool.map(partial(simulate, name, settings, list(truth)), pieces))
            for method in parts[0]:
                cells = summarise(truth, np.concatenate([part[method] for part in parts]))
                print(f"| `{name}` | {method} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

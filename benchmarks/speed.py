"""Time ltdsl beside whichever of ltmle, lmtp and cleverly are installed, and check that the answers agree.

    python benchmarks/speed.py [WORKLOAD...] [--peers ltmle,lmtp,cleverly] [--cleverly PYTHON]

The workloads are end, full, curve, broad and registry; the default is all. ltdsl's time is that of
`study.run(frame)` with the table in memory, checks included: the median of five runs, after a first
that also loads the engine. `registry` is one run, and its time includes reading the Parquet file.
A peer's time is its estimator call alone. Memory is the peak of the whole process.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
SAME = 1e-6  # ltmle fits the same models


class Workload(NamedTuple):
    cohort: str  # the arguments of cohort.py
    spec: str
    history: str | None = None  # the peers' name for the same formulas; None where they do not run
    peers: tuple[str, ...] = ()


WORKLOADS = {
    "end": Workload("100000 10", "end", "lag", ("ltmle", "lmtp", "cleverly")),
    "full": Workload("20000 20", "full", "full", ("ltmle", "cleverly")),
    "curve": Workload("50000 24 --survival", "curve", "lag", ("ltmle", "cleverly")),
    "broad": Workload("50000 17 --broad", "broad", "lag", ("ltmle",)),
    "registry": Workload("2000000 24 --survival", "curve"),
}


class Timing(NamedTuple):
    seconds: float
    megabytes: float
    answers: list[list[float]]  # at each horizon: always, its standard error, never, its standard error


def child(*command):
    """A command's output, and its peak memory in MB."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return output, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def measure(spec, data, from_file):
    """Runs in a process of its own, so that the peak memory is this workload's."""
    import polars as pl

    import ltdsl

    study, table = ltdsl.load(spec), data if from_file else pl.read_parquet(data)
    seconds = []
    for _ in range(1 if from_file else 6):
        start = time.perf_counter()
        estimates = study.run(table, progress=False).estimates
        seconds.append(time.perf_counter() - start)
    answers = estimates.filter(measure="mean").select("estimate", "se").to_numpy().reshape(-1, 4)
    print(json.dumps([seconds[0], statistics.median(seconds[1:] or seconds), answers.tolist()]))


def time_peer(peer, csv, history, cleverly):
    if peer == "cleverly":
        output, megabytes = child(cleverly, HERE / "peers/cohort_cleverly.py", csv)
    else:
        output, megabytes = child("Rscript", HERE / "peers/cohort.R", peer, csv, history)
    rows = re.findall(r"^\d+,(.+)$", output, re.MULTILINE)
    seconds = float(re.search(r"# seconds ([\d.]+)", output)[1])
    return Timing(seconds, megabytes, [list(map(float, row.split(","))) for row in rows])


def is_installed(peer, cleverly):
    command = [cleverly, "-c", "import cleverly"] if peer == "cleverly" else ["Rscript", "-e", f"library({peer})"]
    return bool(shutil.which(command[0])) and not subprocess.run(command, capture_output=True, check=False).returncode


def agreement(peer, ours, theirs):
    """Whether the answers agree, in words too. lmtp and cleverly fit other models, so they agree only statistically."""
    pairs = list(zip(ours.answers[::-1], theirs.answers[::-1], strict=peer != "cleverly"))
    if peer == "ltmle":
        gap = max(abs(a - b) for mine, other in pairs for a, b in zip(mine, other, strict=True))
        return gap < SAME, f"within {gap:.0e}"
    gap = max(abs(mine[i] - other[i]) / mine[i + 1] for mine, other in pairs for i in (0, 2))
    return gap < 1, f"within {gap:.2f} se"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD")
    parser.add_argument("--peers", default="ltmle,lmtp,cleverly")
    parser.add_argument("--cleverly", default=sys.executable, help="a Python that has cleverly")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        return measure(*arguments.measure, from_file=arguments.workloads == ["registry"])
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"unknown workloads: {', '.join(unknown)}")

    peers = [peer for peer in arguments.peers.split(",") if peer and is_installed(peer, arguments.cleverly)]
    print("| workload | tool | seconds | peak MB | ltdsl is faster by | ltdsl's share of its memory | answers |")
    print("|---|---|---|---|---|---|---|", flush=True)
    agreed = True
    for name in arguments.workloads or WORKLOADS:
        workload = WORKLOADS[name]
        with tempfile.TemporaryDirectory() as folder:
            parquet, csv = Path(folder, "cohort.parquet"), Path(folder, "cohort.csv")
            compared = [peer for peer in workload.peers if peer in peers]
            for path in [parquet, csv] if compared else [parquet]:
                child(
                    sys.executable,
                    HERE / "cohort.py",
                    *workload.cohort.split()[:2],
                    path,
                    *workload.cohort.split()[2:],
                    "--seed",
                    arguments.seed,
                )
            spec = HERE / f"workloads/{workload.spec}.ltm"
            output, megabytes = child(sys.executable, __file__, name, "--measure", spec, parquet)
            first, seconds, answers = json.loads(output)
            ours = Timing(seconds, megabytes, answers)
            print(f"| `{name}` | ltdsl | {seconds:.2f} (first run {first:.2f}) | {megabytes:,.0f} | | | |", flush=True)
            for peer in compared:
                theirs = time_peer(peer, csv, workload.history, arguments.cleverly)
                agrees, words = agreement(peer, ours, theirs)
                agreed &= agrees
                ratios = f"{theirs.seconds / seconds:.0f}× | {megabytes / theirs.megabytes:.2f}"
                print(f"| | {peer} | {theirs.seconds:.1f} | {theirs.megabytes:,.0f} | {ratios} | {words} |", flush=True)
    return None if agreed else "The answers disagree."


if __name__ == "__main__":
    sys.exit(main())

"""How much time a report adds to the `curve` workload, and its size: python benchmarks/report.py"""

import tempfile
import time
from pathlib import Path

from cohort import simulate

import ltdsl

table = simulate(50_000, 24, seed=1, survival=True)
study = ltdsl.load(Path(__file__).parent / "workloads/curve.ltm")
study.run(table, progress=False)
start = time.perf_counter()
result = study.run(table, progress=False)
ran = time.perf_counter()
with tempfile.TemporaryDirectory() as folder:
    result.report(path := Path(folder, "report.html"))
    print(f"run {ran - start:.2f} s; report {time.perf_counter() - ran:.2f} s more, {path.stat().st_size / 1e6:.2f} MB")

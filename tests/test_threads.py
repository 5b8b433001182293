import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import ltdsl
from ltdsl.util.threads import blocks, parallel_map

SPEC = """
baseline w
each t in 1..4 {
    measure l
    decide a
    censor c
    event y
}
regime always: a = 1
regime above(x in 0, 1): a = a[t-1] or l > x
estimate above vs always
"""


def cohort(people):
    rng = np.random.default_rng(1)
    columns = {"w": rng.normal(size=people)}
    for t in range(1, 5):
        columns[f"l_{t}"] = level = rng.normal(size=people)
        for name, logit in (("a", level), ("c", -3), ("y", level - 2.5)):
            columns[f"{name}_{t}"] = rng.logistic(size=people) < logit
    return pl.DataFrame(columns)


def test_the_number_of_threads_changes_no_result(monkeypatch):
    results = []
    for threads in (1, 2, 5):
        monkeypatch.setenv("LTDSL_THREADS", str(threads))
        results.append(ltdsl.compile(SPEC).run(cohort(40_000), progress=False))
    for other in results[1:]:
        assert other.estimates.equals(results[0].estimates)
        assert other.coefficients.equals(results[0].coefficients)


def test_spread_keeps_the_order_when_nested_and_raises_the_first_error(monkeypatch):
    monkeypatch.setenv("LTDSL_THREADS", "3")
    assert parallel_map(lambda i: parallel_map(lambda j: (i, j), range(9)), range(9)) == [
        [(i, j) for j in range(9)] for i in range(9)
    ]
    with pytest.raises(IndexError, match="2"):
        parallel_map(lambda i: i < 2 or (_ for _ in ()).throw(IndexError(i)), range(50))


OVERLAPPING = """
from concurrent.futures import ThreadPoolExecutor
import numpy
from threadpoolctl import threadpool_info
from ltdsl.util.threads import single_threaded_blas

first, second = ((ThreadPoolExecutor(1), single_threaded_blas()) for _ in range(2))
for (thread, run), step in zip([first, second, first, second], ["__enter__"] * 2 + ["__exit__"] * 2):
    print(threadpool_info()[0]["num_threads"])
    thread.submit(getattr(run, step), *[None] * 3 * (step == "__exit__")).result()
print(threadpool_info()[0]["num_threads"])
"""


def test_runs_that_overlap_keep_the_blas_limit_until_the_last_ends_and_then_restore_it():
    """In a process of its own, since a limit set here would keep other threads from changing it."""
    two = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    child = subprocess.run([sys.executable, "-c", OVERLAPPING], env=two, capture_output=True, text=True, check=True)
    before, *during, after = child.stdout.split()
    assert (during, after) == (["1"] * 3, before)


@pytest.mark.parametrize("rows", [1, 10, 11, 1000])
def test_blocks_cover_every_row_once(rows):
    pieces = blocks(rows, 10)
    assert [row for piece in pieces for row in range(piece.start, piece.stop)] == list(range(rows))
    assert max(piece.stop - piece.start for piece in pieces) <= 10


@pytest.mark.parametrize("method", ["tmle", "sdr"])
def test_advancing_a_few_horizons_at_a_time_changes_no_result(monkeypatch, method):
    study = ltdsl.compile(SPEC, {"methods": method})
    whole = study.run(cohort(2_000)).estimates
    monkeypatch.setattr("ltdsl.engine.nuisance.regressions._HELD_AT_ONCE", 4_000)
    assert_frame_equal(study.run(cohort(2_000)).estimates, whole, rel_tol=1e-9)

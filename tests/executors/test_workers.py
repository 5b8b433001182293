import os
import signal
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner
from distributed import Client, LocalCluster
from polars.testing import assert_frame_equal
from sklearn.linear_model import Ridge

import ltdsl
from ltdsl.cli import main
from ltdsl.cohort.sent import NotSentError
from ltdsl.executors import worker
from ltdsl.executors.parcel import Parcel

ROOT = Path(__file__).parents[2]
DATA = ROOT / "examples" / "cohort.csv"
SPEC = """
data long by id, visit
cluster clinic
baseline age, region: category
each t in 1..3 {
    measure cd4
    decide art
    censor dropout
    event death
}
model art ~ history(1) using %s
model dropout pooled ~ cd4 + art + art[t-1]
model death ~ baseline + ns(cd4, 2) + sum(art[..t]) using %s
regime low: art = art[t-1] or cd4 < 450
regime coin: art = odds(2)
estimate low vs coin at 3
"""
FOLDS = ltdsl.compile(SPEC % ("glm", "ensemble(glm, boosting(trees = 2))"), {"folds": 2})
BOOTSTRAP = ltdsl.compile(SPEC % ("glm", "glm"), {"variance": "bootstrap", "bootstrap": 12})


@pytest.fixture(scope="module")
def expected():
    return {study: study.run(DATA).estimates for study in (FOLDS, BOOTSTRAP)}


@pytest.fixture(autouse=True)
def nothing_is_done_at_home(monkeypatch):
    monkeypatch.setattr("ltdsl.executors.workers.NotSentError", type("Never", (Exception,), {}))


class Inline(Executor):
    """It counts what it is sent."""

    def __init__(self):
        self.sizes = []

    def submit(self, function, *arguments):
        self.sizes.append(sum(len(one) for one in arguments if isinstance(one, bytes)))
        future = Future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("pool", "workers"), [(ThreadPoolExecutor, 3), (ProcessPoolExecutor, 2)])
def test_any_pool_gives_the_same_numbers(expected, pool, workers):
    with pool(workers) as executor:
        for study, estimates in expected.items():
            assert_frame_equal(study.run(DATA, executor=executor).estimates, estimates, check_exact=True)


def test_the_data_travel_once_and_without_ids(expected, monkeypatch):
    opened, original, executor = [], worker.Opened, Inline()
    monkeypatch.setattr(worker, "Opened", lambda data: opened.append(data) or original(data))
    assert_frame_equal(BOOTSTRAP.run(DATA, executor=executor).estimates, expected[BOOTSTRAP], check_exact=True)
    assert len(opened) == 1 and len(executor.sizes) == 12 and max(executor.sizes) < len(opened[0]) / 20
    with pytest.raises(NotSentError):
        original(opened[0])._context.cohort.who([0])


def test_a_worker_that_cannot_see_the_file_is_sent_the_data(expected, monkeypatch):
    class Distant(Inline):
        def submit(self, function, key, version, source, message):
            source = source.with_name("absent") if isinstance(source, Path) else source
            return super().submit(function, key, version, source, message)

    assert_frame_equal(BOOTSTRAP.run(DATA, executor=Distant()).estimates, expected[BOOTSTRAP], check_exact=True)


def test_errors_are_those_of_a_run_at_home():
    study = ltdsl.compile(SPEC % ("mine", "glm"), learners={"mine": Ridge(alpha=-1)})
    with pytest.raises(ltdsl.DataError, match="`mine` cannot fit the model for `art`"):
        study.run(DATA, executor=Inline())
    with pytest.raises(ltdsl.DataError, match="is not an executor"):
        study.run(DATA, executor=4)
    with ThreadPoolExecutor() as closed:
        pass
    with pytest.raises(ltdsl.DataError, match="could not do the work"):
        FOLDS.run(DATA, executor=closed)


def test_a_dask_cluster_survives_the_loss_of_a_worker(expected, monkeypatch, tmp_path):
    options = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 2, "threads_per_worker": 1}
    options |= {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(**options, local_directory=tmp_path) as cluster, Client(cluster) as client:
        victim, sent = next(iter(client.run(os.getpid).values())), []
        original = Parcel.message

        def with_a_killing(self, work, item):
            """The third piece kills the victim, whichever worker it lands on, while the others are waiting."""
            sent.append(item)
            if len(sent) != 3:
                return original(self, work, item)
            mark = tmp_path / "killed"

            def deadly(context, item):
                if not mark.exists():
                    mark.touch()
                    os.kill(victim, signal.SIGKILL)
                return work(context, item)

            return original(self, deadly, item)

        monkeypatch.setattr(Parcel, "message", with_a_killing)
        found = BOOTSTRAP.run(DATA, executor=client.get_executor())
        assert (tmp_path / "killed").exists() and found.replicates["failure"].is_null().all()
        assert_frame_equal(found.estimates, expected[BOOTSTRAP], check_exact=True)

        (spec := tmp_path / "study.ltm").write_text(SPEC % ("glm", "glm"))
        call = ["run", str(spec), "--data", str(DATA), "--set", "folds=2", "--format", "csv"]
        there = CliRunner().invoke(main, [*call, "--scheduler", cluster.scheduler_address])
        assert there.exit_code == 0 and there.stdout == CliRunner().invoke(main, call).stdout
        assert len(sent) > 12
        assert not any(client.run(lambda: len(worker.stocked)).values())

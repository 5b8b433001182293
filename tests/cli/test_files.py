"""No file of the user's is lost, and no part of a file is left, whatever happens to the command."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

import ltdsl
from ltdsl.cli import main
from ltdsl.util.memory import container_limit
from ltdsl.util.saving import Output
from tests.reference.shipped import ROOT

SPEC = """data "data.csv"
decide a
outcome y: binary
regime treat: a = 1
estimate treat
"""
DATA = "a,y\n" + "0,0\n0,1\n1,0\n1,1\n" * 30
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs its devices and limits")


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    """Drawing is slow, and no part of what is tested."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ltdsl.report.export.panels", lambda shown, name: [name] * (name == "risks"))
    monkeypatch.setattr("ltdsl.report.export.compose", lambda panels: Figure())
    monkeypatch.setattr("ltdsl.report.export.render", lambda shown: f"<html>{os.urandom(4).hex()}</html>")
    Path("study.ltm").write_text(SPEC)
    Path("data.csv").write_text(DATA)


def shell(command):
    return CliRunner().invoke(main, command.split(), catch_exceptions=False)


def process(*words, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run([sys.executable, *words], env=environment, stderr=subprocess.PIPE, text=True, **options)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


WRITERS = {
    "run study.ltm --report out.html": "out.html",
    "run study.ltm --output out": "out/tables/baseline.csv",
    "features study.ltm -o out.csv": "out.csv",
}


@pytest.mark.parametrize("command", WRITERS)
def test_only_its_own_unchanged_output_is_replaced_without_force(command):
    assert shell(command).exit_code == 0
    Path("data.csv").write_text(DATA + "1,1\n")
    assert shell(command).exit_code == 0
    with (path := Path(WRITERS[command])).open("a") as file:
        file.write("my remark")
    before, refused = files(), shell(command)
    assert (refused.exit_code, files()) == (1, before)
    assert "--force" in refused.stderr
    path.chmod(0o444)
    assert "write-protected" in shell(f"{command} --force").stderr
    path.chmod(0o644)
    assert shell(f"{command} --force").exit_code == 0
    assert "my remark" not in path.read_text()


@pytest.mark.parametrize("command", ["run study.ltm --report", "features study.ltm -o"])
@pytest.mark.parametrize("target", ["study.ltm", "data.csv", "other.csv"])
def test_not_even_force_replaces_an_input_or_the_table_that_the_spec_names(command, target):
    Path("other.csv").write_text(DATA)
    before = files()
    assert "is an input" in shell(f"{command} {target} --data other.csv --force").stderr
    assert files() == before


def test_an_outdated_file_goes_only_if_it_is_ltdsls_own(monkeypatch):
    result = ltdsl.load("study.ltm").run()
    result.write("out")
    Path("out/figures/variants.svg").write_text("mine")
    monkeypatch.setattr("ltdsl.report.export.panels", lambda shown, name: [])
    with pytest.raises(ltdsl.DataError, match="people's rows"):
        result.write("out", suppress=11)
    result.write("out", suppress=11, force=True)
    assert [path.name for path in Path("out/figures").iterdir()] == ["variants.svg"]
    assert not Path("out/people").exists()
    assert not Path("out/tables/coefficients.csv").exists()


def test_a_folder_without_a_receipt_is_known_by_its_tables_being_written_together():
    Path("out/tables").mkdir(parents=True)
    for name in [
        "estimates",
        "followers",
        "ensembles",
        "concerns",
        "final_targeting",
        "overlap_drivers",
        "put_back",
        "baseline",
    ]:
        Path(f"out/tables/{name}.csv").write_text("earlier")
        os.utime(f"out/tables/{name}.csv", (1e9, 1e9))
    os.utime("out/tables/baseline.csv", (2e9, 1e9 + 60))
    assert "baseline.csv would be lost" in shell("run study.ltm --output out").stderr
    os.utime("out/tables/baseline.csv", (1e9, 1e9))
    assert shell("run study.ltm --output out").exit_code == 0


@on_linux
def test_a_full_disk_leaves_every_file_as_it_was():
    before, writers = files(), {Path("new/a.csv"): lambda file: file.write(b"a")}
    writers[Path("new/b.csv")] = lambda file: Path("/dev/full").write_bytes(b"b")
    with pytest.raises(ltdsl.DataError, match=r"b\.csv cannot be written: no space left"):
        Output([], False).save(writers, makes_folders=True)
    assert files() == before
    assert not Path("new").exists()


@on_linux
def test_being_told_to_end_leaves_no_part_of_a_file():
    program = """import os, pathlib, signal, time
from ltdsl.util.saving import Output
def write(file):
    file.write(b"id"), file.flush(), os.kill(os.getpid(), signal.SIGTERM), time.sleep(20)
Output([], False).save({pathlib.Path("people.csv"): write})"""
    before = files()
    assert process("-c", program).returncode == -signal.SIGTERM
    assert files() == before


@on_linux
def test_a_closed_pipe_does_not_stop_the_work_and_a_full_disk_is_said():
    program = """import sys
from ltdsl.cli.process import check_stdout, guard_streams
guard_streams(), print("estimates"), print("went on", file=sys.stderr), check_stdout()"""
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as closed, open("/dev/full", "w") as full:
        done, refused = process("-c", program, stdout=closed), process("-m", "ltdsl", "rule", stdout=full)
    assert (done.returncode, done.stderr) == (0, "went on\n")
    assert (refused.returncode, refused.stderr[:17]) == (1, "error[unwritable]")


@on_linux
def test_too_little_memory_gives_a_diagnostic():
    limited = "import resource; resource.setrlimit(resource.RLIMIT_AS, (2**28, 2**28)); import ltdsl.cli as c; c.main()"
    done = process("-c", limited, "run", "study.ltm", timeout=60)
    assert done.returncode == 1
    assert "error[out-of-memory]" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("line", "file"), [("0::", "job/memory.max"), ("4:memory:", "memory/job/memory.limit_in_bytes")]
)
def test_a_limit_on_a_group_above_the_process_counts(line, file, tmp_path):
    for name, text in {"proc/self/cgroup": f"{line}/job/step\n", f"sys/fs/cgroup/{file}": "1000\n"}.items():
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text(text)
    assert container_limit(tmp_path) == 1000

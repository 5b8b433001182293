"""A saved result gives what the live one gave, and a file that is not sound gives no number."""

import copy
import io
import json
import os
import pickle
import re
import shutil
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import ltdsl
from ltdsl.cli import main
from ltdsl.result import Result, record_of
from ltdsl.results.record import Lazy
from ltdsl.results.schema import TABLES
from tests.reference.shipped import ROOT

FORMAT_1 = Path(__file__).with_name("format-1.ltr")  # never made again: every release must open this one
PEOPLE = pl.read_csv(ROOT / "examples/pain.csv").drop_nulls("score").head(300)
POINT = """baseline age
decide drug_1
outcome score: continuous
regime always: drug_1 = 1
regime never: drug_1 = 0
"""
DATED = """clock every 1 month from 0
each t in 1..2 {
    decide treated on time_zero when drug_1 == 1
    event  died on age
}
regime treat: treated = 1
estimate treat
set measures = restricted_mean
"""
KINDS = {
    "variants, subgroups and MSMs": POINT
    + """feature old = age > 50
    estimate always vs never by old
    msm score ~ drug_1
    variant "gcomp" { set methods = gcomp }""",
    "a bootstrap": POINT + "estimate always vs never\nset variance = bootstrap\nset bootstrap = 3\nset methods = ipw",
    "dated": DATED,
}
if os.getenv("LTDSL_EVERY_SPEC"):  # a minute or two more
    KINDS |= {path.stem: path for path in (*ROOT.glob("specs/*.ltm"), ROOT / "examples/claims/trial.ltm")}


def everything(result, folder, monkeypatch, suppress=0):
    """Without drawing, which takes most of a report's time."""
    monkeypatch.setattr("ltdsl.report.page.inline_svg", lambda chart, _: chart.title)
    monkeypatch.setattr("ltdsl.report.export.panels", lambda *_: [])
    folder.mkdir()
    result.write(folder, suppress=suppress)
    result.report(folder / "report.html", suppress=suppress)
    files = {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    return files | {"text": repr(result), "json": result.to_json(suppress=suppress), "html": result._repr_html_()}


def assert_same(live, loaded):
    assert loaded.diagnostics == live.diagnostics
    assert loaded.assess.warnings == live.assess.warnings
    live, loaded = record_of(live), record_of(loaded)
    assert (loaded.study, dict(loaded.texts), set(loaded.tables)) == (live.study, dict(live.texts), set(TABLES))
    for name, table in live.tables.items():
        assert loaded.tables[name].equals(table), name
        assert loaded.tables[name].schema == table.schema, name


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_result_gives_what_the_live_one_gives(kind, tmp_path, monkeypatch):
    spec = KINDS[kind]
    live = ltdsl.load(spec).run() if isinstance(spec, Path) else ltdsl.compile(spec).run(PEOPLE)
    live.save(tmp_path / "result.ltr")
    loaded = Result.load(tmp_path / "result.ltr")
    assert list(loaded.variants) == list(live.variants)
    for pair in zip((live, *live.variants.values()), (loaded, *loaded.variants.values()), strict=True):
        assert_same(*pair)
    for suppress in (0, 11) if isinstance(spec, Path) else (11 * (kind == "dated"),):
        first = everything(live, tmp_path / f"live{suppress}", monkeypatch, suppress)
        assert everything(loaded, tmp_path / f"loaded{suppress}", monkeypatch, suppress) == first


@pytest.fixture(scope="module")
def result():
    return ltdsl.compile(POINT + "estimate always vs never", {"seed": 3}).run(PEOPLE)


@pytest.fixture(scope="module")
def saved(result, tmp_path_factory):
    result.save(path := tmp_path_factory.mktemp("saved") / "result.ltr")
    return path


def ltdsl_(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda result: pickle.loads(pickle.dumps(result))])
def test_a_result_can_be_copied(result, duplicate):
    assert_same(result, duplicate(result))


def test_the_shell_reports_without_the_spec_or_the_data(tmp_path):
    PEOPLE.write_csv(tmp_path / "data.csv")
    (spec := tmp_path / "study.ltm").write_text(f'data "data.csv"\n{POINT}model drug_1 ~ 1\nestimate always')
    path = tmp_path / "result.ltr"
    assert "keep it apart" in ltdsl_("run", spec, "--save", path, "--output", tmp_path, "--suppress", 11).output
    assert "would be lost" in ltdsl_("run", spec, "--save", spec).output
    ran = ltdsl_("run", spec, "--save", path, "--format", "csv")
    spec.unlink()
    (tmp_path / "data.csv").unlink()
    again = ltdsl_("report", path, "--format", "csv")
    said = f"Wrote {path}. It holds person-level values: keep it as you keep the data.\n"
    assert "warning[" in again.stderr
    assert (again.stdout, again.stderr + said) == (ran.stdout, ran.stderr)
    assert "is an input" in ltdsl_("report", path, "--report", path, "--force").output


def test_the_file_is_private_and_replaces_only_a_saved_result(result, tmp_path):
    (path := tmp_path / "result.ltr").write_text("mine")
    with pytest.raises(ltdsl.DataError, match="would be lost"):
        result.save(path)
    result.save(path, force=True)
    result.save(path)
    assert os.name == "nt" or path.stat().st_mode & 0o777 == 0o600
    assert {Path(name).suffix for name in zipfile.ZipFile(path).namelist()} == {".json", ".parquet"}


def test_a_failed_write_leaves_the_earlier_file(result, saved, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(pl.DataFrame, "write_parquet", full)
    with pytest.raises(ltdsl.DataError, match="no space"):
        result.save(saved)
    assert (saved.read_bytes(), list(saved.parent.iterdir())) == (before, [saved])


def test_an_assessment_that_fails_does_not_lose_the_run(result):
    def fail():
        raise ltdsl.DataError(ltdsl.Diagnostic("learner-failed", "it does not converge"))

    record = record_of(result)
    makers = {name: table.clone for name, table in record.tables.items()} | {"methods": fail}
    again = copy.deepcopy(Result(replace(record, tables=Lazy(makers))))
    assert again.estimates.equals(result.estimates)
    with pytest.raises(ltdsl.DataError, match="does not converge"):
        assert again.assess.methods


def rewritten(path, to, change=lambda index: None, **members):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(to, "w", zipfile.ZIP_DEFLATED) as new:
        change(index := json.loads(old.read("result.json")))
        contents = {name: old.read(name) for name in old.namelist()} | {"result.json": json.dumps(index)}
        for name, content in (contents | {f"tables/{name}.parquet": table for name, table in members.items()}).items():
            new.writestr(name, content)
    return to


def parquet(table):
    table.write_parquet(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("change", "members", "said"),
    [
        (lambda index: index.update(format=2), {}, "format 2, from a later ltdsl"),
        (lambda index: index.update(format="one"), {}, "damaged"),
        (lambda index: index.update(kind="other"), {}, "not a saved result"),
        (lambda index: index["result"]["study"].pop("clock"), {}, "damaged"),
        (lambda index: index["result"]["study"].update(level="high"), {}, "has str where it should have float"),
        (lambda index: index["result"]["tables"].pop("balance"), {}, "lacks 'tables/balance'"),
        (lambda index: index["result"]["tables"].update(flow="../../flow"), {}, "damaged"),
        (lambda index: None, {"estimates": pickle.dumps(print)}, "damaged"),
        (lambda index: None, {"estimates": parquet(pl.DataFrame({"method": [1]}))}, "lacks its column method"),
    ],
)
def test_an_unsound_file_is_refused(saved, tmp_path, change, members, said):
    with pytest.raises(ltdsl.DataError, match=said):
        Result.load(rewritten(saved, tmp_path / "changed.ltr", change, **members))


def test_what_is_no_result_or_half_of_one_is_named(saved, tmp_path):
    (tmp_path / "half.ltr").write_bytes(saved.read_bytes()[:20_000])
    assert "half.ltr is damaged: its end is missing" in ltdsl_("report", tmp_path / "half.ltr").output
    assert "is not a saved result" in ltdsl_("report", ROOT / "specs/survival.ltm").output


def test_what_would_not_fit_in_memory_is_refused(result, saved, tmp_path, monkeypatch):
    monkeypatch.setattr("ltdsl.results.archive.usable_memory", lambda: (1e6, "this machine has 1 MB"))
    with pytest.raises(ltdsl.DataError, match="needs 5 MB, and this machine has 1 MB"):
        Result.load(rewritten(saved, tmp_path / "packed.ltr", estimates=bytes(5_000_000)))
    long = parquet(result.estimates.clear(20_000))
    with pytest.raises(ltdsl.DataError, match="too large"):
        assert Result.load(rewritten(saved, tmp_path / "long.ltr", estimates=long)).estimates


@settings(max_examples=25, derandomize=True, deadline=None)
@given(place=st.floats(0, 1, exclude_max=True), flip=st.integers(1, 255))
def test_a_changed_byte_is_refused_or_changes_nothing(result, saved, place, flip):
    content = bytearray(saved.read_bytes())
    content[int(place * len(content))] ^= flip
    (path := saved.parent.parent / "flipped.ltr").write_bytes(content)
    try:
        assert_same(result, Result.load(path))
    except ltdsl.DataError as error:
        assert error.diagnostics[0].code == "unreadable-result"


def test_what_a_later_release_adds_is_passed_over(result, saved, tmp_path):
    def add(index):
        index["result"]["study"]["novelty"] = index["result"]["novelty"] = index["novelty"] = 1
        index["result"]["tables"]["novel"] = "tables/novel.parquet"

    wider = parquet(result.estimates.with_columns(novel=1))
    later = Result.load(rewritten(saved, tmp_path / "later.ltr", add, estimates=wider, novel=wider))
    assert repr(later) == repr(result)


def test_what_an_older_file_lacks_is_empty(saved, monkeypatch):
    monkeypatch.setitem(TABLES, "followers", TABLES["followers"] + " novel+")
    monkeypatch.setitem(TABLES, "novel", "name+ people+")
    record = record_of(Result.load(saved))
    assert (record["followers"]["novel"].to_list(), record["novel"].shape) == ([None, None], (0, 2))


def test_a_file_of_format_1_opens(tmp_path, monkeypatch):
    result = Result.load(FORMAT_1)
    outputs = everything(result, tmp_path / "all", monkeypatch)
    assert re.search(r"tmle +2 +2 months +always +0.4194 +0.0560", outputs["text"])
    assert b"The marginal structural model" in outputs[Path("report.html")]
    assert result.variants["ipw"].followers["followers"].to_list() == [81, 81, 72, 72, 38, 43]
    assert result.weights["weight"].sum() == pytest.approx(1376.8881014116378)
    assert (result.diagnostics[0].code, result.diagnostics[0].span.line) == ("omitted-covariate", 10)
    assert json.loads(result.to_json(suppress=11))["flow"][-1]["excluded"] == "<11"


def test_r_reads_it_as_the_manual_says(saved, result):
    has_them = "library(jsonlite); library(nanoparquet)"
    if not shutil.which("Rscript") or subprocess.run(["Rscript", "-e", has_them], capture_output=True).returncode:
        pytest.skip("R has no jsonlite or nanoparquet")
    (script,) = re.findall(r"(?ms)^```r\n(.*?)^```", (ROOT / "docs/saving.md").read_text(encoding="utf-8"))
    script += "cat(sprintf('%.17g', sum(tables$person_weights$weight)))"
    done = subprocess.run(["Rscript", "-"], input=script, cwd=saved.parent, capture_output=True, text=True, check=True)
    assert float(done.stdout.splitlines()[-1]) == pytest.approx(result.weights["weight"].sum(), rel=1e-12)


def test_force_spares_the_files_of_a_saved_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("out/tables").mkdir(parents=True)
    data, spec = Path("out/tables/flow.csv"), Path("study.ltm")
    PEOPLE.write_csv(data)
    spec.write_text(f'data "{data.as_posix()}"\n{POINT}estimate always\n')
    ltdsl.load(spec).run().save("result.ltr")
    shutil.copy(data, "renamed.csv")
    spec.write_text(spec.read_text() + "# edited since\n")
    before = [path.read_bytes() for path in (data, spec)]
    for where in (f"--report={data}", f"--report={spec}", "--report=renamed.csv", "--output=out"):
        done = CliRunner().invoke(main, ["report", "result.ltr", where, "--force"])
        assert (done.exit_code > 0, "is an input" in done.output) == (True, True)
    with pytest.raises(ltdsl.DataError, match="is an input"):
        Result.load("result.ltr").save(data, force=True)
    assert [path.read_bytes() for path in (data, spec)] == before
    Path("notes.txt").write_text("mine")
    Result.load("result.ltr").save("notes.txt", force=True)
    assert zipfile.is_zipfile("notes.txt")

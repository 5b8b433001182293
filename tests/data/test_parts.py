"""A folder or a pattern of files is read as the one table that they were cut from."""

import datetime
import gzip
import hashlib
import shutil

import polars as pl
import pytest
from click.testing import CliRunner
from polars.testing import assert_frame_equal

import ltdsl
from ltdsl.cli import main
from ltdsl.data.read import open_frame
from ltdsl.result import record_of
from tests.reference.shipped import ROOT


def written(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            pl.DataFrame(content).write_parquet(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def read(path, **uses):
    return open_frame(path, uses or None).lazy().collect().to_dict(as_series=False)


def test_text_parts_are_typed_as_one_file(tmp_path):
    files = {"p10.csv.gz": gzip.compress(b"X,ID\n1.5,007\n"), "p2.csv": "id,x,y\n7,1,a\n", "p3.csv": "id,x\n"}
    written(tmp_path, files | {"p4.csv": "", "_SUCCESS": "", ".p2.csv.crc": "x", "manifest": "{}", "_logs/a": "b"})
    assert read(tmp_path, id="id", x="any") == {"id": ["7", "007"], "x": [1.0, 1.5]}
    assert read(tmp_path / "p?.csv", id="id") == {"id": [7]}


@pytest.mark.parametrize("content", [{"x": [1]}, "x\n1\n"])
def test_partitions_are_columns(tmp_path, content):
    folders = ("year=2020/site=a%20b", "year=2021/site=__HIVE_DEFAULT_PARTITION__")
    written(tmp_path, {f"[rx]/{folder}/000000_0": content for folder in folders})
    for path in ("[rx]", "[rx]/**/0*", "[rx]/year=*", "[rx]/**"):
        assert read(tmp_path / path) == {"x": [1, 1], "year": [2020, 2021], "site": ["a b", None]}


def test_parquet_parts_may_differ_in_order_and_type(tmp_path):
    day, late = datetime.date(2020, 1, 31), datetime.datetime(2020, 1, 31, 23)
    first = {"id": pl.Series([1], dtype=pl.Int8), "x": pl.Series([7.1], dtype=pl.Float32), "day": [day], "n": ["12"]}
    first["code"] = pl.Series([None], dtype=pl.Float64)
    second = {"code": ["007"], "n": [3.0], "day": pl.Series([late]).dt.replace_time_zone("America/Lima"), "X": [2]}
    written(tmp_path, {"a.parquet": first, "b.parquet": second | {"id": [2**60]}})
    days = [datetime.datetime(2020, 1, 31), late]
    expected = {"id": [1, 2**60], "x": [7.1, 2.0], "day": days, "n": [12, 3], "code": [None, "007"]}
    assert read(tmp_path, id="id", x="any", day="date", n="any", code="text") == expected


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"_SUCCESS": ""}, "no table in"),
        ({"a.csv": "x,y\n1,2\n", "b.csv": "3,4\n5,6\n"}, "b.csv has no column `x`"),
        ({"a.csv": "x\n1\n", "a.parquet": {"x": [1]}}, "two formats"),
        ({"a.csv": "x\n1\n", "a (1).csv": "x\n1\n"}, "is a copy"),
        ({"a.parquet": {"x": [1]}, "b.parquet": ""}, "b.parquet cannot be read"),
        ({"a.parquet": {"x": [1]}, "_delta_log/0.json": "{}"}, "versioned"),
        ({"a.parquet": {"x": [1]}, "_temporary/0/b.parquet": {"x": [2]}}, "not finished"),
        ({"a.parquet": {"x": [1]}, "k=1/b.parquet": {"x": [2]}}, "not partitioned alike"),
        ({"a.parquet": {"x": [7]}, "b.parquet": {"x": ["007"]}}, "no leading zeros"),
        ({"a.parquet": {"x": [7]}, "b.parquet": {"x": [datetime.date(2020, 1, 1)]}}, "holds dates"),
        ({"a.csv": "x\n1\n", "a.csv.gz": gzip.compress(b"x\n1\n")}, "is a copy"),
        ({"a.xlsx": "x"}, "parts are Parquet"),
    ],
)
def test_what_is_refused(tmp_path, files, said):
    with pytest.raises(ltdsl.DataError, match=said):
        read(written(tmp_path, files), x="any")


def test_a_study_on_parts(tmp_path):
    shutil.copy(ROOT / "specs" / "survival.ltm", tmp_path)
    study = ltdsl.load(ROOT / "specs" / "survival.ltm")
    pl.read_csv(study._tables()[None]).write_parquet(parts := tmp_path / "parts", partition_by="visit")
    assert_frame_equal(study.features(parts), study.features(), check_dtypes=False)

    files = sorted(parts.rglob("*.parquet"))
    lines = "".join(f"{hashlib.sha256(f.read_bytes()).hexdigest()}  {f.relative_to(parts)}\n" for f in files)
    (said,) = record_of(study.run(parts)).texts["provenance"]["SHA-256 of parts"]
    assert said == f"{hashlib.sha256(lines.encode()).hexdigest()} ({len(files)} files)"
    command = ["features", str(tmp_path / "survival.ltm"), "--data", f"{parts}/*/*.parquet", "--force", "-o"]
    assert "is an input" in CliRunner().invoke(main, [*command, str(files[0])]).output

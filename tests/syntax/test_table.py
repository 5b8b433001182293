"""The parser's table is cached, but only where nobody else can write."""

import lark
import pytest

from ltdsl.syntax.table import parser

fresh_parser = parser.__wrapped__


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """The cache's file, holding the parser of another language so that a test can tell when it is read."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    fresh_parser()
    (path,) = (tmp_path / "ltdsl").iterdir()
    with path.open("wb") as file:
        lark.Lark('start: "other"', parser="lalr").save(file)
    return path


def test_a_private_cache_is_read_and_a_damaged_one_is_replaced(cached):
    assert fresh_parser().parse("other")
    cached.write_bytes(cached.read_bytes()[:100])
    assert fresh_parser().parse("decide art")
    with cached.open("rb") as file:
        assert lark.Lark.load(file).parse("decide art") == parser().parse("decide art")


@pytest.mark.parametrize("shared", ["folder", "file"])
def test_a_cache_that_others_can_write_is_not_read(cached, shared):
    (cached.parent if shared == "folder" else cached).chmod(0o777)
    assert fresh_parser().parse("decide art")


def test_no_cache_is_needed(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert fresh_parser().parse("decide art")

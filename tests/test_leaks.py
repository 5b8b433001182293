"""Pairs of specs, one with a look-ahead on its `# leak` line and one without. The verdicts are model-labelled."""

from pathlib import Path

import pytest

from ltdsl.lint.check import check
from ltdsl.syntax.files import read_source


@pytest.mark.parametrize("path", sorted((Path(__file__).parent / "leaks").glob("*.ltm")), ids=lambda path: path.stem)
def test_only_the_leaking_line_is_refused(path):
    source = read_source(path)
    leaks = {number for number, line in enumerate(source.text.splitlines(), 1) if line.endswith("# leak")}
    errors = {(found.span.line, found.code) for found in check(source).diagnostics if found.severity == "error"}
    assert errors == {(line, "look-ahead") for line in leaks}
    assert bool(leaks) == path.name.endswith(".bad.ltm")

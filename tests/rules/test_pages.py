"""Each page under docs/rules/ has the same parts, and its examples do what it says."""

import re

import pytest

import ltdsl
from ltdsl.diagnostics import Source
from ltdsl.lint import rules
from ltdsl.lint.check import check


def examples(section):
    """A section's whole spec and its table. Other fences, such as `ltm skip`, are only shown."""
    return {kind: text for kind, text in re.findall(r"(?ms)^```(.*?)\n(.*?)^```$", section) if kind in ("ltm", "csv")}


def findings(example, folder):
    if "csv" not in example:
        return check(Source("example.ltm", example["ltm"])).diagnostics
    (folder / "table.csv").write_text(example["csv"], encoding="utf-8")
    try:
        return ltdsl.compile(example["ltm"]).run(folder / "table.csv").diagnostics
    except (ltdsl.SpecError, ltdsl.DataError) as error:
        return error.diagnostics


@pytest.mark.parametrize("code", rules.codes())
def test_the_wrong_example_gives_the_code_and_the_right_one_does_not(code, tmp_path):
    head, wrong, right = re.split(r"\n## (?:Wrong|Right)\n", rules.page(code))
    assert head.startswith(f"# {code}\n\n")
    assert rules.summary(code).endswith(".")
    assert wrong.strip() and right.strip()
    if "ltm" in examples(wrong):
        assert code in {found.code for found in findings(examples(wrong), tmp_path)}
        # The right example shows only what changes: the spec, the table or both.
        corrected = findings(examples(wrong) | examples(right), tmp_path)
        assert [str(found) for found in corrected if found.code == code or found.severity == "error"] == []

"""The manual's references name everything that the product has."""

import json
import re

import pytest

import ltdsl
from ltdsl.cli import COMMANDS, main
from ltdsl.compiler.learners import BUILT_IN
from ltdsl.compiler.operators import ENCODINGS, FUNCTIONS, OF_RECORDS
from ltdsl.compiler.settings import WORDS, Settings
from ltdsl.report.plots import FIGURES
from ltdsl.result import Assessments
from tests.reference.shipped import ROOT

TABLES = ("estimates", "followers", "flow", "weights", "influence", "coefficients", "ensembles", "replicates")


def undocumented(names, *pages):
    text = "".join((ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8") for page in pages)
    quoted = re.findall(r"`([^`\n]+)`", re.sub(r"(?ms)^```.*?^```$", "", text))
    return set(names) - set(re.findall(r"--[\w-]+|\w+", " ".join(quoted)))


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_in_its_commands_row(name):
    options = [one for one in main.get_command(None, name).params if one.opts[-1].startswith("--") and not one.hidden]
    page = (ROOT / "docs" / "command-line.md").read_text(encoding="utf-8")
    (row,) = re.findall(rf"(?m)^\| `ltdsl {name}\b.*", page)
    assert set(re.findall(r"--\w+", row)) == {option.opts[-1] for option in options}


def test_every_setting_function_and_learner():
    assert not undocumented([*Settings._fields, *(word for words in WORDS.values() for word in words)], "estimators")
    assert not undocumented([*FUNCTIONS, *ENCODINGS, *OF_RECORDS], "language", "regimes", "records")
    assert not undocumented(BUILT_IN, "learners")


def test_every_assessment_and_figure():
    assert not undocumented([*Assessments.names(), *FIGURES], "report")


def test_every_public_name_and_column():
    study = ltdsl.load(ROOT / "specs" / "point-treatment.ltm")
    result = study.run()
    attributes = {name for one in (study, result) for name in dir(one) if not name.startswith("_")}
    columns = [column for table in TABLES for column in getattr(result, table).columns]
    assert not undocumented([*ltdsl.__all__, *attributes, *columns], "python")
    assert not undocumented(json.loads(result.to_json()), "command-line")


def test_the_map_has_every_package_and_names_only_files_that_exist():
    packages = [path.parent.name for path in ROOT.glob("ltdsl/*/__init__.py")]
    assert not undocumented(packages, "contributing")
    text = "".join((ROOT / "docs" / page).read_text(encoding="utf-8") for page in ("contributing.md", "validation.md"))
    named = set(re.findall(r"`([\w/]+\.py)`", text)) - {"ltdsl/lint/untitled.py", "ltdsl/learners/neighbours.py"}
    assert [name for name in named if not (ROOT / name).exists() and not any((ROOT / "ltdsl").rglob(name))] == []

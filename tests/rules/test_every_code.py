"""Every code that the source can report has a page, and the manual's index lists them all."""

import ast
from pathlib import Path

from ltdsl.lint import rules

ROOT = Path(__file__).parents[2]


def parameters(node):
    if isinstance(node, ast.FunctionDef):
        return [argument.arg for argument in node.args.args if argument.arg != "self"]
    return [line.target.id for line in node.body if isinstance(line, ast.AnnAssign)]


def codes_in_the_source():
    """Text that is assigned to `code`, or passed for a parameter or a field of that name."""
    modules = [list(ast.walk(ast.parse(path.read_bytes()))) for path in (ROOT / "ltdsl").rglob("*.py")]
    nodes = [node for module in modules for node in module]
    places = {
        (node.name, parameters(node).index("code"))
        for node in nodes
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and "code" in parameters(node)
    }
    given = []
    for node in nodes:
        if isinstance(node, ast.Call):
            name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
            given += [argument for place, argument in enumerate(node.args) if (name, place) in places]
            given += [keyword.value for keyword in node.keywords if keyword.arg == "code"]
        elif isinstance(node, ast.Assign) and getattr(node.targets[0], "id", None) == "code":
            given.append(node.value)
    choices = [part for one in given for part in ((one.body, one.orelse) if isinstance(one, ast.IfExp) else [one])]
    return {part.value for part in choices if isinstance(part, ast.Constant) and isinstance(part.value, str)}


def test_every_code_has_a_page():
    codes = codes_in_the_source()
    assert {"look-ahead", "missing-column", "cycle"} <= codes
    assert sorted(code for code in codes if " " not in code and code not in rules.codes()) == []


def test_the_index_is_up_to_date():
    index = (ROOT / "docs/rules.md").read_text(encoding="utf-8")
    assert index == rules.index(), "run: python -m ltdsl.lint.rules > docs/rules.md"

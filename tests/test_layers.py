"""Each stage knows only what it needs, so that lint starts quickly and the engine can be checked against a paper."""

import ast
import re
import subprocess
import sys
from collections import defaultdict
from functools import cache
from graphlib import TopologicalSorter

import pytest

from tests.reference.shipped import ROOT

# A stage imports only from those before it.
STAGES = [
    *("diagnostics", "util", "learners", "syntax", "compiler", "lint", "editor", "engine"),
    *(
        "data",
        "draft",
        "plan",
        "records",
        "cohort",
        "audit",
        "executors",
        "imputation",
        "results",
        "assess",
        "report",
        "result",
    ),
    *("explain", "pipeline", "study", "cli", "__init__", "__main__"),
]
NUMERIC = {"numpy", "polars", "scipy", "statsmodels", "pandas"}
FITTING = {"learners", "engine"}
# Of the earlier stages and the libraries.
MAY_NOT_KNOW = {
    **dict.fromkeys(("syntax", "editor"), NUMERIC | FITTING),
    **dict.fromkeys(("compiler", "lint"), NUMERIC | FITTING | {"lark"}),
    **dict.fromkeys(("plan", "records"), FITTING | {"numpy"}),
    "data": FITTING,
    "audit": FITTING | {"records"},
    "learners": {"polars"},
    "engine": {"syntax", "polars", "pandas"},
    "assess": {"syntax", "records", "matplotlib", "jinja2"},
    # A saved result is read and reported with neither its spec nor its data.
    "results": set(STAGES) - {"diagnostics", "util", "results"},
    "report": set(STAGES) - {"diagnostics", "util", "data", "results", "report"},
}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "ltdsl").rglob("*.py")
}


@cache
def nodes(module):
    return list(ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))))


def every(kind):
    return ((module, node) for module in MODULES for node in nodes(module) if isinstance(node, kind))


def imports():
    """Each module with each that it imports, be that within a function or for types alone."""
    yield from ((module, alias.name) for module, node in every(ast.Import) for alias in node.names)
    for module, node in every(ast.ImportFrom):
        assert node.level == 0, f"{module} has a relative import"
        for whole in (f"{node.module}.{alias.name}" for alias in node.names):
            yield module, whole if whole in MODULES else node.module


def stage(module):
    """For a library's module, the library."""
    return "__init__" if module == "ltdsl" else module.removeprefix("ltdsl.").partition(".")[0]


def test_imports_run_one_way():
    assert set(STAGES) == set(map(stage, MODULES))
    own = {(module, other) for module, other in imports() if other in MODULES}
    assert {(a, b) for a, b in own if STAGES.index(stage(a)) < STAGES.index(stage(b))} == set()


def test_a_stage_imports_only_what_it_may_know():
    assert set(MAY_NOT_KNOW) <= set(map(stage, MODULES))
    assert {(a, b) for a, b in imports() if stage(b) in MAY_NOT_KNOW.get(stage(a), ())} == set()


def test_no_modules_import_each_other_in_a_circle():
    graph = TopologicalSorter(dict.fromkeys(MODULES, ()))
    for module, other in imports():
        graph.add(module, other)
    assert set(graph.static_order()) >= set(MODULES)  # a CycleError names the circle


def test_at_most_six_modules_lie_loose():
    assert sorted(path.name for path in (ROOT / "ltdsl").glob("*.py"))[6:] == []


def test_nothing_reads_another_stages_private_names():
    own = {(stage(module), node.name) for module, node in every(ast.FunctionDef | ast.ClassDef)}
    own |= {(stage(module), node.id) for module, node in every(ast.Name) if isinstance(node.ctx, ast.Store)}
    read = {(module, alias.name) for module, node in every(ast.ImportFrom) for alias in node.names}
    for module, node in every(ast.Attribute):
        if isinstance(node.ctx, ast.Store) and getattr(node.value, "id", None) == "self":
            own.add((stage(module), node.attr))
        else:
            read.add((module, node.attr))
    private = re.compile(
        r"_(?!_|(replace|asdict|fields|field_defaults|make|exit)$)"
    )  # a named tuple's and `os._exit` are public
    assert {
        (module, name) for module, name in read if private.match(name) and (stage(module), name) not in own
    } == set()


def test_no_variable_is_called_one():
    names = [(module, node.id) for module, node in every(ast.Name)]
    names += [(module, node.arg) for module, node in every(ast.arg)]
    assert {module for module, name in names if name == "one"} == set()


def test_no_type_name_is_defined_twice():
    homes = defaultdict(list)
    for module, node in every(ast.ClassDef):
        homes[node.name].append(module)
    for module, node in every(ast.Name):
        if isinstance(node.ctx, ast.Store) and re.match(r"_?[A-Z]+[a-z]", node.id):  # an alias
            homes[node.id].append(module)
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}


@pytest.mark.parametrize(
    ("command", "unloaded"), [("lint", NUMERIC), ("run", {"statsmodels", "scipy.stats", "pandas"})]
)
def test_a_command_loads_no_heavy_library_that_it_does_not_need(command, unloaded):
    script = f"import sys, ltdsl.cli; ltdsl.cli.main([{command!r}, 'specs/survival.ltm'], standalone_mode=False)"
    done = subprocess.run(
        [sys.executable, "-c", f"{script}; print(*sys.modules)"], cwd=ROOT, capture_output=True, text=True, check=True
    )
    assert unloaded & set(done.stdout.splitlines()[-1].split()) == set()

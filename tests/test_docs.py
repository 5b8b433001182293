"""Every example in the README and the docs runs. Each page runs from top to bottom, in a folder of its own.

| fence              | what is checked                                                                         |
|--------------------|-----------------------------------------------------------------------------------------|
| `ltm`              | a whole spec, without errors                                                            |
| `ltm more`         | the same, after these lines are added to the page's last whole spec                     |
| `ltm finds=A,B`    | it gives these codes, and no other error                                                |
| `python`           | it runs; a page has one namespace                                                       |
| `console`          | each `$` line succeeds, and its output holds the lines below it, in order; `...` skips  |
| `sh`               | each line succeeds                                                                      |
| `r`                | if R has the library, a page's fences run as one script, which prints the `#>` lines    |

Any fence may add `file=NAME` to be saved as that file, `exit=1` for commands that fail, or `skip`.
"""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from ltdsl.cli import main
from ltdsl.diagnostics import Source
from ltdsl.lint.check import check
from ltdsl.util import limits

ROOT = Path(__file__).parent.parent
FENCE = re.compile(r"^```(\w*)([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def assert_finds(text, options):
    found = check(Source("example.ltm", text)).diagnostics
    expected = set(options["finds"].split(",")) if "finds" in options else set()
    codes = {finding.code for finding in found if finding.severity == "error" or finding.code in expected}
    assert codes == expected, "\n\n".join(map(str, found))


def run_command(command):
    words = shlex.split(command, comments=True)
    if words[0] == "ltdsl" and not {"|", ">", "<", "&&"} & set(words):
        done = CliRunner().invoke(main, words[1:], prog_name="ltdsl", catch_exceptions=False)
        return done.exit_code, done.output
    python = shlex.quote(sys.executable)
    script = f'export PYTHONPATH={shlex.quote(str(ROOT))}; python() {{ {python} "$@"; }}\n'
    script += f'ltdsl() {{ python -m ltdsl "$@"; }}; set -o pipefail\n{command}'
    done = subprocess.run(["bash", "-c", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.returncode, done.stdout


def assert_prints(text, options):
    for command, shown in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
        status, output = run_command(command.replace("\\\n", " "))
        assert status == int(options.get("exit", 0)), f"{command}\n{output}"
        rest = " ".join(output.split())
        for piece in (" ".join(piece.split()) for line in shown.splitlines() for piece in line.split("...")):
            assert piece in rest, f"`{command}` does not print `{piece}` there:\n{output}"
            rest = rest[rest.index(piece) + len(piece) :]


@pytest.mark.parametrize("page", [page for page in PAGES if b"```" in page.read_bytes()], ids=lambda page: page.stem)
def test_examples_run(page, tmp_path, monkeypatch):
    for folder in ("examples", "specs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    spec, namespace = "", {"__name__": "__main__"}
    for language, rest, text in FENCE.findall(page.read_text(encoding="utf-8")):
        options = dict(option.partition("=")[::2] for option in rest.split())
        if "skip" in options:
            continue
        if language == "ltm":
            spec, text = (spec, spec + text) if "more" in options else (text, text)
            assert_finds(text, options)
        if "file" in options:
            Path(options["file"]).write_text(text, encoding="utf-8")
        elif language == "python":
            exec(compile(text, page.name, "exec"), namespace)
        elif language == "console":
            assert_prints(text, options)
        elif language == "sh":
            assert_prints(re.sub(r"(?m)(?<!\\\n)^(?=[^#\s])", "$ ", re.sub(r"(?m)^#.*\n", "", text)), options)


@pytest.mark.parametrize("library", ["ltmle", "lmtp"])
def test_r_examples_print_what_is_shown(library):
    fences = FENCE.findall((ROOT / "docs" / f"from-{library}.md").read_text(encoding="utf-8"))
    script = "".join(text for language, _, text in fences if language == "r")
    has_it = f"quit(status = !nzchar(system.file(package = '{library}')))"
    if not shutil.which("Rscript") or subprocess.run(["Rscript", "-e", has_it]).returncode:
        pytest.skip(f"R has no {library}")
    done = subprocess.run(
        ["Rscript", "-"], input=script.replace("#>", 'cat("\\n") #'), cwd=ROOT, capture_output=True, text=True
    )
    assert done.stdout.splitlines() == re.findall(r"(?m)^#> (.*)", script), done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = FENCE.sub("", page.read_text(encoding="utf-8"))
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", re.sub(r"`[^`\n]*`", "", prose))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_readme_shows_the_spec_that_it_runs():
    assert (ROOT / "specs" / "survival.ltm").read_text() in (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_worked_example_shows_the_spec_that_it_runs():
    page = (ROOT / "docs" / "target-trial.md").read_text(encoding="utf-8")
    assert (ROOT / "examples" / "new-users" / "study.ltm").read_text() in page


def test_every_limit_is_listed():
    page = (ROOT / "docs" / "limits.md").read_text(encoding="utf-8")
    sizes = {name: size for name, size in vars(limits).items() if name.isupper() and isinstance(size, int)}
    assert [name for name, size in sizes.items() if f"{size:,}" not in page] == []

"""What a reader needs to tell whether two runs were the same."""

from __future__ import annotations

import hashlib
import os
import platform
import sys
from io import BytesIO
from pathlib import Path

import polars as pl

from ltdsl.assess.description import written_settings
from ltdsl.cohort.cohort import Cohort
from ltdsl.compiler.program import Program
from ltdsl.data.input_files import InputFiles
from ltdsl.diagnostics import counted
from ltdsl.engine.nuisance.choose import LIBRARIES, learners_of
from ltdsl.util.paths import is_parted, parts_of, root_of
from ltdsl.util.version import __version__


def provenance(cohort: Cohort, input_files: InputFiles) -> dict[str, list[str]]:
    program = cohort.program
    unused = (
        "seed",
        "bootstrap" if program.settings.variance != "bootstrap" else "",
        "imputations" * (not program.timeline.imputed),
    )
    settings = [f"{name} = {value}" for name, value in written_settings(program).items() if name not in unused]
    lines = {
        "SHA-256 of the spec's text": hashlib.sha256(program.source.text.encode()).hexdigest(),
        **_data_hashes(cohort, input_files),
        "Settings": "; ".join(settings),
        "Seed": str(program.settings.seed),
        "Versions": ", ".join([f"ltdsl {__version__}", f"Python {platform.python_version()}", *_versions(program)]),
    }
    return {heading: [line] for heading, line in lines.items()}


def _versions(program: Program) -> list[str]:
    """Of the libraries whose numbers reach the estimates."""
    names = ["numpy", "polars", "scipy"]
    for learner in learners_of(program):
        if learner.kind in LIBRARIES:
            names.append(LIBRARIES[learner.kind])
        elif learner.estimator is not None:
            names.append(type(learner.estimator).__module__.partition(".")[0])
        elif dict(learner.options).get("link", "logit") != "logit":
            names.append("statsmodels")
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in names}
    return [f"{name} {version}" for name, version in versions.items() if version]


def _data_hashes(cohort: Cohort, input_files: InputFiles) -> dict[str, str]:
    """A file's own hash, unless it has changed since the run. Otherwise that of the values that were read."""
    tables = input_files.unchanged_files()
    files = dict.fromkeys(tables, True) | input_files.code_files()
    hashes = {}
    if not tables:
        hashes["SHA-256 of the columns read, as CSV"] = _hash_of(cohort.columns.translator.binding.frame.lazy())
    for path, is_unchanged in files.items():
        alike = [root_of(other).parent for other in files if other.name == path.name]
        name = path.relative_to(os.path.commonpath(alike)).as_posix()
        hashes[f"SHA-256 of {name}"] = _file_hash(path) if is_unchanged else "unknown: it has changed since it was read"
    return hashes


def _file_hash(path: Path) -> str:
    """Of many files, that of their own hashes and names, as `sha256sum` lists them."""
    if is_parted(path):
        lines = [f"{_file_hash(part)}  {part.relative_to(root_of(path)).as_posix()}\n" for part in parts_of(path)]
        return f"{hashlib.sha256(os.fsencode(''.join(lines))).hexdigest()} ({counted(len(lines), 'file', 'files')})"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_of(table: pl.LazyFrame) -> str:
    digest = hashlib.sha256()
    for number, rows in enumerate(table.collect().iter_slices(200_000)):
        rows.write_csv(text := BytesIO(), include_header=not number)
        digest.update(text.getbuffer())
    return digest.hexdigest()

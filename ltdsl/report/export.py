"""Write the report, or a folder of every table and figure."""

from __future__ import annotations

import contextlib
import hashlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import median

import polars as pl

from ltdsl.data.write import as_csv
from ltdsl.report.labelling import labelled
from ltdsl.report.page import findings, render
from ltdsl.report.plots import FIGURES, panels
from ltdsl.report.plots.layout import as_svg, compose
from ltdsl.results.disclosure import COUNTS, SMALL, count_text, disclosed
from ltdsl.results.record import Record, concern_table
from ltdsl.results.schema import ASSESSMENTS
from ltdsl.util.saving import FORCE, RECEIPT, Output, Writer, unwritable

_TABLES = ("estimates", "followers", "ensembles", "imputed", "missing_information", *ASSESSMENTS, "concerns")
_TOO_TELLING = ("coefficients", "replicates")  # which suppression leaves out
_PEOPLE = {"weights": "person_weights", "influence": "person_influence", "influential": "influential"}
_UNSUPPRESSED = (*(f"people/{name}.parquet" for name in _PEOPLE), *(f"tables/{name}.csv" for name in _TOO_TELLING))
_SELDOM_DRAWN = ("each_regime", "terms", "variants", "outcomes")
# How a report without a seal begins and ends, as version 0.1.0 wrote it.
_UNSEALED = re.compile(
    rb'(?s)<!doctype html>\s<html lang="en">.{,300}href="data:,">\s+<title>'
    rb".*<dt>Versions</dt><dd>ltdsl 0\.1\.0, .*</html>"
)


def _seal(page: bytes) -> bytes:
    """A report's last line. It needs no receipt, as it is often moved."""
    return f"\n<!-- written by ltdsl, SHA-256 {hashlib.sha256(page).hexdigest()} -->\n".encode()


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        page = file.read(2**26).replace(b"\r\n", b"\n")
    end = -len(_seal(b""))
    return page[end:] == _seal(page[:end]) or bool(_UNSEALED.fullmatch(page))


def check_report(path: Path, inputs: Iterable[Path], force: bool) -> Output:
    output = Output(inputs, force, recognise=_is_report)
    output.check(path)
    return output


def write_report(result: Record, path: Path, inputs: Iterable[Path], force: bool, suppress: int) -> None:
    output = check_report(path, inputs, force)
    page = render(disclosed(result, suppress)).replace("\r\n", "\n").encode()
    output.save({path: lambda file: file.write(page + _seal(page))})


def _written_together(folder: Path, path: Path) -> bool:
    """Version 0.1.0 left no receipt, but wrote all its files at once, and only then gave any of them its name."""
    some = ("estimates", "followers", "ensembles", "concerns", "final_targeting", "overlap_drivers", "put_back")
    tables = [folder / f"tables/{name}.csv" for name in some]
    if not all(map(Path.is_file, tables)):
        return False
    written, named = median(t.stat().st_mtime for t in tables), min(t.stat().st_ctime for t in tables)
    return written - 5 <= path.stat().st_mtime <= min(written + (600 if path.suffix == ".parquet" else 5), named)


def check_folder(folder: Path, inputs: Iterable[Path], force: bool, suppress: int) -> Output:
    """As far as can be told before the run, which may be long."""
    output = Output(inputs, force, folder / RECEIPT, lambda path: _written_together(folder, path))
    for name in _UNSUPPRESSED if suppress > 1 and not force else ():
        if (folder / name).exists():
            held = "people's rows" if name.startswith("people") else "unsuppressed numbers"
            message = f"{folder / name} holds {held} from an earlier run, which would stay beside suppressed tables"
            raise unwritable(message, f"choose another folder, or remove them with {FORCE}")
    figures = (f"figures/{name}.svg" for name in FIGURES if name not in _SELDOM_DRAWN)
    for name in (*(f"tables/{name}.csv" for name in _TABLES), *_UNSUPPRESSED, *figures):
        output.check(folder / name)
    return output


def write_folder(result: Record, folder: Path, inputs: Iterable[Path], force: bool, suppress: int) -> None:
    shown = disclosed(result, suppress)
    output = check_folder(folder, inputs, force, shown.threshold)
    people = (
        {} if shown.threshold else {f"people/{file}.parquet": result.stacked(name) for file, name in _PEOPLE.items()}
    )
    contents = [*_contents(shown), *((name, table) for name, table in people.items() if len(table))]
    writers = {folder / name: _writer(name, content) for name, content in contents}
    # An earlier run's file would pass for one of this study's.
    outdated = [
        path
        for name in (*(f"figures/{name}.svg" for name in FIGURES), *_UNSUPPRESSED)
        if (path := folder / name) not in writers
        if output.is_own(path) or (shown.threshold and name in _UNSUPPRESSED and force)
    ]
    output.save(writers, outdated, makes_folders=True)
    if any(path.parent.name == "people" for path in outdated):
        with contextlib.suppress(OSError):
            (folder / "people").rmdir()  # if it is empty


def _writer(name: str, content: pl.DataFrame | str) -> Writer:
    if isinstance(content, str):
        return lambda file: file.write(content.encode())
    return as_csv(content).write_csv if name.endswith(".csv") else content.write_parquet


def _contents(shown: Record) -> Iterator[tuple[str, pl.DataFrame | str]]:
    for name in (*_TABLES, *_TOO_TELLING * (not shown.threshold)):
        table = concern_table(findings(shown, "warning")) if name == "concerns" else shown.stacked(name)
        spelled_out = COUNTS.cast(pl.String).replace(str(SMALL), count_text(SMALL, shown.threshold))
        yield f"tables/{name}.csv", table.with_columns(spelled_out) if shown.threshold else table
    in_words = labelled(shown)
    for name in FIGURES:
        if drawn := panels(in_words, name):
            yield f"figures/{name}.svg", as_svg(compose(drawn))

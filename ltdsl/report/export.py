"""Write the report, or a folder of every table and figure."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from ltdsl.data.errors import refuse
from ltdsl.data.write import as_csv
from ltdsl.report.disclosure import SMALL, Disclosure
from ltdsl.report.page import findings, render
from ltdsl.report.plots import FIGURES, panels
from ltdsl.report.plots.layout import as_svg, compose
from ltdsl.util.saving import check_output, replacing

if TYPE_CHECKING:
    from ltdsl.result import Result

_OWN_TABLES = ("estimates", "followers", "ensembles")
_TOO_TELLING = ("coefficients", "replicates")  # to be suppressed: a rare level's coefficient gives its outcomes away


def write_report(result: Result, path: Path, suppress: int) -> None:
    check_output(path, result._origin.paths)
    page = render(Disclosure(result, suppress))
    with replacing(path) as partial:
        partial.write_text(page, encoding="utf-8")


def write_folder(result: Result, folder: Path, suppress: int) -> None:
    """No file takes its place until all are complete."""
    shown = Disclosure(result, suppress)
    for name in ("people", *(f"tables/{table}.csv" for table in _TOO_TELLING)) if shown.threshold else ():
        if (folder / name).exists():
            held = "people's rows" if name == "people" else "unsuppressed numbers"
            message = f"{folder / name} holds {held} from an earlier run, which would stay beside suppressed tables"
            raise refuse("unwritable", message, None, "remove it, or choose another folder")
    contents = {folder / name: content for name, content in _contents(shown)}
    for path in contents:
        check_output(path, result._origin.paths)
    with ExitStack() as finishing:
        for path, content in contents.items():
            if content is None:
                continue
            partial = finishing.enter_context(replacing(path))
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                partial.write_text(content, encoding="utf-8")
            elif path.suffix == ".csv":
                as_csv(content).write_csv(partial)
            else:
                content.write_parquet(partial)
    # An earlier run's file would pass for one of this study's.
    for path in (path for path, content in contents.items() if content is None):
        path.unlink(missing_ok=True)


def _contents(shown: Disclosure) -> Iterator[tuple[str, pl.DataFrame | str | None]]:
    """None where this study has nothing for a file."""
    result = shown.result
    for name in (*_OWN_TABLES, *_TOO_TELLING * (not shown.threshold), *result.assess.names()):
        yield f"tables/{name}.csv", _concerns(shown) if name == "concerns" else _spelled_out(shown, shown[name])
    for name in FIGURES:
        yield f"figures/{name}.svg", as_svg(compose(drawn)) if (drawn := panels(shown, name)) else None
    if not shown.threshold:
        people = {"weights": result.weights, "influence": result.influence, "influential": result.assess.influential}
        yield from ((f"people/{name}.parquet", table if table.width else None) for name, table in people.items())


def _concerns(shown: Disclosure) -> pl.DataFrame:
    rows = [(found.code, found.message, found.hint) for found in findings(shown, "warning")]
    return pl.DataFrame(rows, shown.result.assess.concerns.schema, orient="row")


def _spelled_out(shown: Disclosure, table: pl.DataFrame) -> pl.DataFrame:
    counts = pl.selectors.integer() - pl.selectors.by_name("time", "horizon", require_all=False)
    return (
        table.with_columns(counts.cast(pl.String).replace(str(SMALL), shown.shown(SMALL))) if shown.threshold else table
    )

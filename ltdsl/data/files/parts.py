"""One table from the many files of a folder or a pattern, as warehouses export them."""

import hashlib
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from ltdsl.data.errors import examples, refuse
from ltdsl.data.frame import Frame, column
from ltdsl.data.header import match_columns
from ltdsl.data.marks import Marks
from ltdsl.data.text import Use, with_types
from ltdsl.data.types import is_text, plain
from ltdsl.diagnostics import listing
from ltdsl.util.paths import parts_of, root_of

Uses = Mapping[str, Use] | None
# A part, and for a text file, whose columns are not yet given types, what it shows of its decimal mark.
Opener = Callable[[Path], tuple[Frame, Marks | None]]

_LOGS = ("_delta_log", ".hoodie", "metadata/*.metadata.json")  # Delta Lake, Hudi and Iceberg keep deleted rows' files
_NO_VALUE = ("__HIVE_DEFAULT_PARTITION__", "NULL")
_CHOOSE = 'name the parts alone, with a pattern such as "rx/**/*.parquet"'


def read_parts(path: Path, uses: Uses, open_part: Opener) -> Frame:
    """Text is given its types once, as if it were one file. The parts follow in the order of their names."""
    files = _files(path)
    frames, marks = zip(*map(open_part, files), strict=True)
    if len({mark is None for mark in marks}) > 1:
        other = next(file for file, mark in zip(files, marks, strict=True) if (mark is None) != (marks[0] is None))
        raise refuse(
            "unreadable", f"{path} holds files of two formats: {files[0].name} and {other.name}", None, _CHOOSE
        )
    _check_copies(files, frames)
    keys = _partitions(files, root_of(path))
    wanted = pl.DataFrame(
        {name: keys[:, place] for name, place in match_columns(keys.columns, uses, str(path)).items()}
    )
    wanted = wanted if marks[0] else with_types(wanted, uses, Marks())[0]
    parts = [
        frame.lazy().with_columns(
            pl.lit(key[place], key.dtype).alias(key.name) for key in wanted if key.name not in frame.schema
        )
        for place, frame in enumerate(frames)
    ]
    table = _stacked(dict(zip(files, parts, strict=True)), uses)
    header = list(dict.fromkeys([*frames[0].header, *keys.columns]))
    if not marks[0]:
        return Frame(table, header, str(path), True)
    typed, doubts = with_types(table.collect(), uses, marks[0])
    whole = Frame(typed, header, str(path), True)
    whole.doubts = doubts
    return whole


def _files(path: Path) -> list[Path]:
    root = root_of(path)
    if any(any(root.glob(log)) for log in _LOGS):
        hint = "export it as plain Parquet files, or read it with `polars.scan_delta` or `scan_iceberg`"
        raise refuse("unreadable", f"{root} is a versioned table, whose files hold its old rows too", None, hint)
    if (root / "_temporary").is_dir() and any(part.is_file() for part in (root / "_temporary").rglob("*")):
        raise refuse("unreadable", f"the export to {root} has not finished: it holds `_temporary`", None, "repeat it")
    # A text part without rows may have no header either. An empty Parquet file is a damaged one.
    files = [file for file in parts_of(path) if file.suffix in (".parquet", ".pq") or file.stat().st_size]
    if not files:
        message = f"there is no table {'in' if path.is_dir() else 'that matches'} `{path}`"
        raise refuse("unreadable", message, None, "a path in a spec is relative to the spec")
    return files


def _check_copies(files: list[Path], frames: tuple[Frame, ...]) -> None:
    """A part that was downloaded twice, unpacked beside itself or linked to would count its records twice."""
    sizes = Counter((file.parent, file.stat().st_size) for file in files)
    seen: dict[object, Path] = {}
    for file, frame in zip(files, frames, strict=True):
        marks: list[object] = [str(file.resolve()).removesuffix(".gz")]
        if sizes[file.parent, file.stat().st_size] > 1 and len(frame.lazy().head(1).collect()):
            with file.open("rb") as content:
                marks.append((file.parent, hashlib.file_digest(content, "sha256").digest()))
        for twin in (seen.setdefault(mark, file) for mark in marks):
            if twin != file:
                raise refuse("duplicate-row", f"{file} is a copy of {twin}", None, "remove one of them")


def _partitions(files: list[Path], root: Path) -> pl.DataFrame:
    """A row for each file, with a column for each folder such as `year=2020`."""
    rows = []
    for file in files:
        pairs = (folder.split("=", 1) for folder in file.relative_to(root).parent.parts if "=" in folder)
        rows.append({unquote(key): None if value in _NO_VALUE else unquote(value) for key, value in pairs})
        if rows[-1].keys() != rows[0].keys():
            raise refuse("unreadable", f"{files[0]} and {file} are not partitioned alike", None, _CHOOSE)
    return pl.DataFrame({key: pl.Series([row[key] for row in rows], dtype=pl.String) for key in rows[0]})


def _stacked(parts: Mapping[Path, pl.LazyFrame], uses: Uses) -> pl.LazyFrame:
    schemas = {file: part.collect_schema() for file, part in parts.items()}
    names = list(dict.fromkeys(name for schema in schemas.values() for name in schema))
    for file, schema in schemas.items():
        if lacking := [name for name in names if name not in schema]:
            hint = f"each part needs a header, and the columns that are read; if it is no part, {_CHOOSE}"
            raise refuse("missing-column", f"{file} has no column {listing(lacking)}, unlike other parts", None, hint)
    columns = {file: {name: column(name) for name in names} for file in parts}
    mixed = []
    for name in (name for name in names if len({schema[name] for schema in schemas.values()}) > 1):
        # A column without values has whatever type its writer guessed.
        filled = (file for file, part in parts.items() if part.select(column(name).count()).collect().item())
        types = {file: schemas[file][name] for file in filled}
        is_mixed = _is_mixed(name, types, parts)
        mixed += [name] * is_mixed
        for file in parts:
            values = _widened(column(name), types[file], is_mixed) if file in types else pl.lit(None)
            columns[file][name] = values.alias(name)
    alike = [part.with_columns(columns[file].values()).select(map(column, names)) for file, part in parts.items()]
    table = pl.concat(alike, how="vertical_relaxed")
    return (
        table.with_columns(with_types(table.select(map(column, mixed)).collect(), uses, Marks())[0]) if mixed else table
    )


def _is_mixed(name: str, types: Mapping[Path, pl.DataType], parts: Mapping[Path, pl.LazyFrame]) -> bool:
    """Whether only some parts hold it as text."""
    kinds = {"text" if is_text(t) else "dates" if t.is_temporal() else "numbers": file for file, t in types.items()}
    hint = "export every part with one type for it"
    if {"dates", "numbers"} <= kinds.keys():
        message = f"`{name}` holds dates in {kinds['dates']}, but numbers in {kinds['numbers']}"
        raise refuse("wrong-type", message, None, hint)
    for file in (file for file in types if is_text(types[file]) and "numbers" in kinds):
        text = column(name).cast(pl.String)
        if len(padded := parts[file].select(text.filter(text.str.contains(r"^0\d"))).collect().to_series()):
            message = f"`{name}` holds {examples(padded)} in {file}, but numbers, which keep no leading zeros, in "
            raise refuse("wrong-type", message + str(kinds["numbers"]), None, f"{hint}: text")
    return "text" in kinds and len(kinds) > 1


def _widened(values: pl.Expr, dtype: pl.DataType, as_text: bool) -> pl.Expr:
    values = values.dt.replace_time_zone(None) if dtype == pl.Datetime else plain(values, dtype)
    return values.cast(pl.String).str.strip_suffix(".0" * dtype.is_float()) if as_text else values

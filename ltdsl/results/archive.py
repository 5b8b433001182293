"""A record as a file: a ZIP archive of `result.json` and a Parquet file for each table. Reading it runs no code."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, is_dataclass
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO, Literal, TypeVar, get_args, get_origin, get_type_hints
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo, is_zipfile

import polars as pl

from ltdsl.diagnostics import DataError, Diagnostic, Label, Source, Span
from ltdsl.results.record import Description, Lazy, Record
from ltdsl.results.schema import FINDINGS, TABLES, TEXTS, columns_of, required_columns
from ltdsl.util import limits
from ltdsl.util.memory import usable_memory
from ltdsl.util.saving import Output, Writer

T = TypeVar("T")
FORMAT = 1  # it rises only when a reader of the earlier one would misread a file
_KIND = "ltdsl result"
_INDEX = "result.json"
_BYTES_PER_CELL = 16
_DAMAGE = (BadZipFile, zlib.error, EOFError, OSError, RuntimeError, LookupError, TypeError, ValueError, OverflowError)
_POLARS_DAMAGE = (pl.exceptions.PolarsError, pl.exceptions.PanicException)


def check_archive(path: Path, inputs: Iterable[Path], force: bool) -> Output:
    output = Output(inputs, force, recognise=_is_archive, private=True)
    output.check(path)
    return output


def _is_archive(path: Path) -> bool:
    try:
        with ZipFile(path) as archive:
            return archive.comment == _KIND.encode()
    except _DAMAGE:
        return False


def write_archive(record: Record) -> Writer:
    """All that is still lazy is made now, so that the writer only writes."""
    sources, tables = {record.study.spec: 0}, dict[str, pl.DataFrame]()

    def plain(value: object) -> object:
        if isinstance(value, Span):
            return {"source": sources.setdefault(value.source, len(sources)), "start": value.start, "end": value.end}
        if isinstance(value, Diagnostic | Label | Source):
            return plain(value._asdict())
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        return list(map(plain, value)) if isinstance(value, list | tuple) else value

    def index_of(record: Record, folder: str) -> dict[str, object]:
        failed: dict[str, list[Diagnostic]] = {}
        findings = dict(_made(record.findings, "findings", failed))  # first, as it makes its tables side by side
        members = {name: f"{folder}tables/{name}.parquet" for name, _ in _made(record.tables, "tables", failed)}
        tables.update({member: record.tables[name] for name, member in members.items()})
        return {
            "study": asdict(record.study),
            "tables": members,
            "findings": findings,
            "texts": dict(_made(record.texts, "texts", failed)),
            "failed": failed,
            "variants": {
                name: index_of(variant, f"{folder}variants/{number}/")
                for number, (name, variant) in enumerate(record.variants.items(), 1)
            },
            "other_outcomes": {
                name: index_of(outcome, f"{folder}outcomes/{number}/")
                for number, (name, outcome) in enumerate(record.other_outcomes.items(), 2)
            },
        }

    def write(file: BinaryIO) -> None:
        with ZipFile(file, "w") as archive:
            archive.comment = _KIND.encode()
            archive.writestr(_entry(_INDEX), json.dumps(index, indent=1), ZIP_DEFLATED)
            for member, table in tables.items():
                table.write_parquet(parquet := BytesIO())
                archive.writestr(
                    _entry(member), parquet.getbuffer(), ZIP_DEFLATED if parquet.tell() < 1e6 else ZIP_STORED
                )

    index = {"kind": _KIND, "format": FORMAT, "result": plain(index_of(record, "")), "sources": plain([*sources])}
    return write


def _entry(name: str) -> ZipInfo:
    """Without a date, so that one result always gives the same bytes; unpacked, it stays private."""
    entry = ZipInfo(name)
    entry.external_attr = 0o100600 << 16
    return entry


def _made(parts: Mapping[str, T], kind: str, failed: dict[str, list[Diagnostic]]) -> Iterator[tuple[str, T]]:
    """An assessment that cannot be made is no reason to lose the run. Its error is kept in its place."""
    for name in parts:
        try:
            yield name, parts[name]
        except DataError as error:
            failed[f"{kind}/{name}"] = error.diagnostics


def read_archive(file: Path | BinaryIO, name: str) -> Record:
    """Every member's checksum is tested now. A table is decoded when it is asked for."""
    if isinstance(file, Path) and not file.is_file():
        raise _unreadable(f"there is no file {name}", "give the path of a file that `--save` wrote")
    with _diagnosed(name):
        if not is_zipfile(file):
            with file.open("rb") if isinstance(file, Path) else file as opened:
                if opened.read(2) == b"PK":
                    raise BadZipFile("its end is missing")
            raise _no_result(name)
        with ZipFile(file) as archive:
            if _INDEX not in archive.namelist():
                raise _no_result(name)
            _check_size(name, archive.getinfo(_INDEX).file_size, limits.RESULT_INDEX_BYTES)
            _check_size(name, sum(entry.file_size for entry in archive.infolist()))
            index = json.loads(_member(archive, _INDEX))
            if not isinstance(index, dict) or index.get("kind") != _KIND:
                raise _no_result(name)
            if index["format"] > FORMAT:
                message = f"{name} is of format {index['format']}, from a later ltdsl; this one reads up to {FORMAT}"
                raise _unreadable(message, "upgrade ltdsl")
            return _ArchiveReader(archive, name, index["sources"]).record(index["result"])


def _member(archive: ZipFile, name: str) -> bytes:
    """No more is unpacked than its entry declares."""
    entry = archive.getinfo(name)
    if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise BadZipFile(f"{name} is compressed in an unknown way")
    with archive.open(entry) as member:
        return member.read(entry.file_size + 1)


def _unreadable(message: str, hint: str) -> DataError:
    return DataError(Diagnostic("unreadable-result", message, None, hint))


def _no_result(name: str) -> DataError:
    return _unreadable(f"{name} is not a saved result", "make one with `ltdsl run SPEC --save result.ltr`")


def _check_size(name: str, size: float, most: float | None = None) -> None:
    most, limit = (most, f"its index may have {most / 1e6:,.0f} MB") if most else usable_memory()
    if size > most:
        message = f"{name} is too large: unpacked it needs {size / 1e6:,.0f} MB, and {limit}"
        raise _unreadable(message, "open it where there is more memory, unless it is damaged")


@contextmanager
def _diagnosed(name: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except PermissionError:
        raise _unreadable(f"{name} may not be read by this user", "its owner can share it with `chmod`") from None
    except (*_DAMAGE, *_POLARS_DAMAGE) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise _unreadable(f"{name} is damaged: {cause[:200]}", "copy it again, or save the run again") from None


class _ArchiveReader:
    """Whatever it does not know was added by a later release, and is passed over or kept as it is."""

    def __init__(self, archive: ZipFile, name: str, sources: object) -> None:
        self._archive, self._name = archive, name
        self._unread = set(archive.namelist())
        self._sources: list[Source] = self._typed(list[Source], sources)

    def record(self, index: dict[str, Any]) -> Record:
        failed = self._typed(dict[str, list[Diagnostic]], index["failed"])

        def parts(kind: str, needed: Iterable[str], read: Callable[[str, Any], Callable[[], T]]) -> Lazy[T]:
            makers = {name: read(name, value) for name, value in dict(index[kind]).items()}
            for name in (name for name in needed if name not in makers):
                if kind == "tables" and not required_columns(name) and f"{kind}/{name}" not in failed:
                    makers[name] = read(name, None)
                else:
                    makers[name] = partial(_fail, failed[f"{kind}/{name}"])
            return Lazy(makers)

        return Record(
            self._typed(Description, index["study"]),
            parts("tables", TABLES, self._table),
            parts("findings", FINDINGS, lambda _, found: self._typed(list[Diagnostic], found).copy),
            parts("texts", TEXTS, lambda _, lines: self._typed(dict[str, list[str]], lines).copy),
            {name: self.record(variant) for name, variant in dict(index["variants"]).items()},
            other_outcomes={name: self.record(own) for name, own in dict(index.get("other_outcomes", {})).items()},
        )

    def _table(self, name: str, member: str | None) -> Callable[[], pl.DataFrame]:
        columns = columns_of(name) if name in TABLES else {}
        if member is None:
            return pl.DataFrame(schema=columns).clone
        self._unread.remove(member)  # which no second table may name
        parquet, file_name = _member(self._archive, member), self._name
        schema = pl.read_parquet_schema(parquet)
        added = {column: kind for column, kind in columns.items() if column not in (*schema, *required_columns(name))}
        for column, kind in columns.items():
            if (added | schema).get(column) not in (kind, *[pl.Int64] * (column in ("time", "horizon", "trial"))):
                raise TypeError(f"the table {name} lacks its column {column}")

        def decode() -> pl.DataFrame:
            with _diagnosed(file_name):
                rows = pl.scan_parquet(parquet).select(pl.len()).collect().item()
                _check_size(file_name, rows * len(schema) * _BYTES_PER_CELL)
                return pl.read_parquet(parquet).with_columns(**{key: pl.lit(None, kind) for key, kind in added.items()})

        return decode

    def _typed(self, kind: Any, value: Any) -> Any:
        """Plain JSON as a value of one of the record's own types."""
        origin, inner = get_origin(kind), get_args(kind)
        if type(None) in inner:
            return None if value is None else self._typed(inner[0], value)
        if origin in (list, tuple) and isinstance(value, list):
            return origin(self._typed(inner[0], item) for item in value)
        if origin is dict and isinstance(value, dict):
            return {key: self._typed(inner[1], item) for key, item in value.items()}
        if kind is Span:
            return Span(self._sources[value["source"]], int(value["start"]), int(value["end"]))
        if (is_dataclass(kind) or hasattr(kind, "_fields")) and isinstance(value, dict):
            fields = get_type_hints(kind).items()
            return kind(**{name: self._typed(hint, value[name]) for name, hint in fields if name in value})
        if type(value) is kind or (kind is float and type(value) is int) or (origin is Literal and value in inner):
            return value
        raise TypeError(f"{_INDEX} has {type(value).__name__} where it should have {getattr(kind, '__name__', kind)}")


def _fail(diagnostics: list[Diagnostic]) -> Any:
    raise DataError(*diagnostics)

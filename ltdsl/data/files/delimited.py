"""CSV, TSV and their kin."""

import csv
import gzip
import io
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from ltdsl.data.errors import refuse
from ltdsl.data.header import HEAD_ROWS, find_header, match_columns
from ltdsl.data.marks import EITHER, Marks, points_over_commas
from ltdsl.data.text import MISSING, Doubts, Use, with_types
from ltdsl.diagnostics import counted
from ltdsl.util.encoding import as_utf8

if TYPE_CHECKING:
    from _csv import Reader

_SEPARATORS = ",;\t| "
_WHOLE, _DECIMAL = re.compile(r"-?[0-9]+"), re.compile(r"-?([0-9]*\.)?[0-9]+([eE][-+]?[0-9]+)?")


class _Layout(NamedTuple):
    separator: str
    header: list[str]  # with an empty name for a column that has none
    lines: int  # up to the end of the header
    start: int  # of the first row, in bytes
    sample: list[list[str]]


def read_delimited(
    path: Path, uses: Mapping[str, Use] | None, stated: str | None
) -> tuple[pl.DataFrame, list[str], Doubts]:
    """The wanted columns under the spec's names, the whole header, and the columns whose scale is in doubt."""
    layout, places, body = _opened(path, uses)
    return _read(body, layout, places, uses, _marks(layout, stated), path)


def read_as_text(
    path: Path, uses: Mapping[str, Use] | None, stated: str | None
) -> tuple[pl.DataFrame, list[str], Marks]:
    """The same for one part of a table, with what it shows of its decimal mark."""
    layout, places, body = _opened(path, uses)
    marks = _marks(layout, stated)
    return *_read(body, layout, places, dict.fromkeys(places, "text"), marks, path)[:2], marks


def _opened(path: Path, uses: Mapping[str, Use] | None) -> tuple[_Layout, dict[str, int], bytes]:
    raw = as_utf8(gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes())
    if b"\0" in raw[:4096]:
        hint = "save text as UTF-8; any other table's name ends as its format does, such as .parquet, .xlsx or .dta"
        raise refuse("unreadable", f"{path} is not a text table", None, hint)
    if not raw.isascii():  # macOS may store an accent apart from its letter
        raw = unicodedata.normalize("NFC", raw.decode()).encode()
    if b"\n" not in raw[:-1][:1_000_000]:
        raw = raw.replace(b"\r", b"\n")  # Excel for Mac
    layout = _find_layout(raw, uses, path)
    tail = raw[-10_000:]
    body = raw[layout.start : len(raw) - len(tail) + len(tail.rstrip(b"\r\n\x1a"))]
    return layout, match_columns(layout.header, uses, str(path)), body


def _read(
    body: bytes, layout: _Layout, places: Mapping[str, int], uses: Mapping[str, Use] | None, marks: Marks, path: Path
) -> tuple[pl.DataFrame, list[str], Doubts]:
    if not places:
        return pl.DataFrame(), layout.header, {}
    parse = partial(_parse, layout=layout, places=places, uses=uses, marks=marks)
    table, doubts = parse(body) if _is_regular(body, layout) else (None, {})
    if table is None or _has_empty_row(table):
        table, doubts = parse(_made_regular(body, layout, path))
    return table, layout.header, doubts


def _marks(layout: _Layout, stated: str | None) -> Marks:
    """What the separator and the first rows say, in any column."""
    marked = [cell for row in layout.sample[:20] for cell in row if "," in cell or "." in cell]
    points = points_over_commas(pl.Series(marked, dtype=pl.String))
    if layout.separator == ",":  # the mark is a point, unless the columns that are read say otherwise
        return Marks.of(stated, ".", "customary").seeing(max(points, 0))
    usual = Marks.of(stated, ",", "customary") if layout.separator == ";" else Marks.of(stated, ".", "guessed")
    return usual.seeing(points)


def _rows(text: str, separator: str, strict: bool = False) -> "Reader":
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict)


def _find_layout(raw: bytes, uses: Mapping[str, Use] | None, path: Path) -> _Layout:
    lines = list(islice(io.BytesIO(raw), HEAD_ROWS))
    text = b"".join(lines).decode(errors="replace")
    if not text.strip():
        raise refuse("empty", f"{path} is empty", None, "check the file, or the step that made it")
    headers = {}
    present = [mark for mark in _SEPARATORS if mark in text]
    for separator in [",", " "] if present == [" "] else present:  # the space may stand within the one column's name
        with suppress(csv.Error):  # under the wrong separator, a very wide line is mark endless field
            headers[separator] = find_header(list(_rows(text, separator)), uses)
    separator = max(headers, key=lambda mark: (headers[mark].matches, mark != " " and headers[mark].names), default=",")
    if " " in headers and headers[separator][:2] == (0, 0):
        separator = " "

    reader = _rows(text, separator)
    header = next(islice(reader, headers[separator].row if headers else 0, None))
    above = reader.line_num
    sample = [row for row in reader if any(row)]
    if sample and all(len(row) == len(header) + 1 for row in sample):
        if not any(row[-1] for row in sample):
            header = [*header, ""]
        elif len({row[0] for row in sample}) == len(sample) and (
            lines[above].startswith(b'"') or (separator in "\t " and all(row[0].isdigit() for row in sample))
        ):
            header = ["", *header]  # R's write.table gives its row names no heading
    return _Layout(separator, header, above, sum(map(len, lines[:above])), sample)


def _is_regular(body: bytes, layout: _Layout) -> bool:
    """Whether every line has the header's number of fields. Polars would pad or cut a row without a word."""
    separator = layout.separator.encode()
    if separator == b" " or separator + b' "' in body[:100_000]:
        return False
    marks = body.translate(None, bytes(set(range(256)) - set(separator + b'"\n'))).replace(b'""', b"")
    if b'"' in marks:
        marks = re.sub(rb'"[^"\n]*"', b"", marks)
    line = separator * (len(layout.header) - 1) + b"\n"
    return marks + b"\n" == line * ((len(marks) + 1) // len(line))


def _has_empty_row(table: pl.DataFrame) -> bool:
    if not all(column.has_nulls() for column in table):
        return False
    return bool(table.select(pl.all_horizontal(pl.all().is_null()).any()).item())


def _made_regular(body: bytes, layout: _Layout, path: Path) -> bytes:
    """The rows written again, without the empty ones. This is slow, and few files need it."""
    width, regular = len(layout.header), io.StringIO()
    named = max(place for place, name in enumerate(layout.header) if name.strip()) + 1
    reader, writer = _rows(body.decode(), layout.separator, True), csv.writer(regular, delimiter=layout.separator)
    done = 0
    try:
        for row in reader:
            if "".join(row).strip():
                if not (
                    len(row) == width or (len(row) >= named and not "".join(row[named:]).strip() and named < width)
                ):
                    fields = counted(len(row), "field", "fields")
                    message = f"line {layout.lines + done + 1:,} of {path} has {fields}, but its header has {width}"
                    hint = "put quotes round a value that holds the separator, and remove notes below the header"
                    raise refuse("ragged-row", message, None, hint)
                writer.writerow([*row, *[""] * width][:width])
            done = reader.line_num
    except csv.Error:
        message = f"a quotation mark on line {layout.lines + done + 1:,} of {path} is not closed at its field's end"
        raise refuse("ragged-row", message, None, "close it, and double any that stands within a value") from None
    return regular.getvalue().encode()


def _parse(
    body: bytes, layout: _Layout, places: Mapping[str, int], uses: Mapping[str, Use] | None, marks: Marks
) -> tuple[pl.DataFrame, Doubts]:
    """Polars reads the numbers itself if the first rows foretell their types; otherwise all is read as text."""
    if not body:
        return pl.DataFrame(schema=dict.fromkeys(places, pl.Null)), {}

    def read(types: Mapping[int, type[pl.DataType]]) -> tuple[pl.DataFrame, Doubts]:
        schema = {str(place): types.get(place, pl.String) for place in range(len(layout.header))}
        rows = pl.scan_csv(
            body,
            has_header=False,
            separator=layout.separator,
            new_columns=list(schema),
            schema=schema,
            null_values=MISSING,
        )
        table = rows.select(pl.col(str(place)).alias(name) for name, place in places.items()).collect()
        return with_types(table, uses, marks.seeing(pl.Float64 in types.values()))

    columns = list(zip(*(row for row in layout.sample if len(row) == len(layout.header)), strict=True))
    if columns and layout.separator != ";":
        numeric = [place for name, place in places.items() if not uses or uses[name] in ("any", "date")]
        types = {place: _foretold(columns[place]) for place in numeric}
        with suppress(pl.exceptions.ComputeError):
            return read(types)
        if pl.Float64 in types.values():  # a mark may stand further down among whole numbers
            with suppress(pl.exceptions.ComputeError):
                return read({place: kind for place, kind in types.items() if kind == pl.Float64})
    return read({})


def _foretold(values: tuple[str, ...]) -> type[pl.DataType]:
    written = set(values).difference(MISSING)
    if written and all(map(_WHOLE.fullmatch, written)):
        return pl.Int64
    # A column such as 1.234, 2.500 could hold thousands, which the other columns' marks decide.
    is_decimal = any("." in value and not re.match(EITHER, value) for value in written)
    return pl.Float64 if is_decimal and all(map(_DECIMAL.fullmatch, written)) else pl.String

"""The files of Stata, SAS and SPSS."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from ltdsl.data.errors import refuse
from ltdsl.data.files.date_formats import as_dates
from ltdsl.data.frame import Labels
from ltdsl.data.header import match_columns
from ltdsl.data.text import Use
from ltdsl.util.extras import extra

# For each ending, pyreadstat's function and the package whose date formats it holds.
READERS = {
    ".dta": ("read_dta", "Stata"),
    ".sav": ("read_sav", "SPSS"),
    ".zsav": ("read_sav", "SPSS"),
    ".por": ("read_por", "SPSS"),
    ".sas7bdat": ("read_sas7bdat", "SAS"),
    ".xpt": ("read_xport", "SAS"),
}
_TYPES = {"int8": pl.Int8, "int16": pl.Int16, "int32": pl.Int32, "float": pl.Float32, "double": pl.Float64}
_MISREAD = ("WINDOWS-1255", "WINDOWS-1258")  # ReadStat can move a value's last letter into the next value
_UNICODE = {
    "Stata": "in Stata, convert it with `unicode translate`",
    "SPSS": "in SPSS, save it again in Unicode mode",
    "SAS": "in SAS, save it again with `encoding='utf-8'`",
}


def read_statistical(path: Path, uses: Mapping[str, Use] | None) -> tuple[pl.DataFrame, list[str], Labels]:
    """The wanted columns as codes or dates, the whole header, and the value labels."""
    package = READERS[path.suffix.lower()][1]
    header = [name or "" for name in _read(path, metadataonly=True, output_format="dict")[1].column_names]
    places = match_columns(header, uses, str(path))
    if not places:
        return pl.DataFrame(), header, {}
    # For pandas it fills arrays; for anything else, lists that take four times the memory.
    table, about = _read(path, usecols=[header[place] for place in places.values()], output_format="pandas")
    columns, labels = [], {}
    for name, place in places.items():
        stored = header[place]
        values = table.pop(stored)
        if (dtype := _TYPES.get(about.readstat_variable_types[stored])) is None:
            if about.file_encoding in _MISREAD:
                message = f"the text of `{name}` in {path} cannot be read safely from {about.file_encoding}"
                raise refuse("unreadable", message, None, _UNICODE[package])
            columns.append(pl.Series(name, values.fillna("").tolist(), pl.String).str.strip_chars().replace("", None))
            continue
        numbers = pl.Series(name, values.to_numpy(float), nan_to_null=True).cast(dtype)
        is_date = uses is not None and uses[name] == "date"
        columns.append(as_dates(numbers, package, about.original_variable_types[stored] or "", is_date))
        if columns[-1].dtype.is_numeric() and (own := about.variable_value_labels.get(stored)):
            # A letter is the code of a missing value, such as Stata's `.a`.
            labels[name] = {float(code): label.strip() for code, label in own.items() if not isinstance(code, str)}
    return pl.DataFrame(columns), header, {name: own for name, own in labels.items() if own}


def _read(path: Path, **options: object) -> tuple[Any, Any]:
    readstat = extra("pyreadstat", "readstat", f"reading {path}")
    function, package = READERS[path.suffix.lower()]
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            table, about = getattr(readstat, function)(path, disable_datetime_conversion=True, **options)
    except (UnicodeError, readstat.ReadstatError, readstat.PyreadstatError) as error:
        if isinstance(error, UnicodeError) or "character set" in str(error) or "encoding" in str(error):
            message = f"{path} holds text in an encoding that cannot be read, or not in the one that it declares"
            raise refuse("unreadable", message, None, _UNICODE[package]) from None
        raise OSError(error) from None
    return table, about

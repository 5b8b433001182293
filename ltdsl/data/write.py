"""Write a file whole or not at all, and never over an input."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import polars as pl

from ltdsl.data.errors import refuse


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise refuse("unwritable", f"{path} is an input, and would be lost", None, "choose another name")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path, which takes the place of `path` once it is complete."""
    target = Path(os.path.realpath(path))  # a link stays a link
    partial = target.with_name(f".{target.name[-100:]}.{os.getpid()}.part")
    try:
        if path.exists() and not path.is_file():
            yield path  # a device or a pipe is written to, never replaced
            return
        yield partial
        if target.exists():
            shutil.copymode(target, partial)  # a file that was private stays so
        partial.replace(target)
    except OSError as error:
        cause = error.strerror or str(error).partition(" (os error")[0]
        raise refuse("unwritable", f"{path} cannot be written: {cause.lower()}", None, "check its folder") from None
    finally:
        with suppress(OSError):
            partial.unlink()


def as_csv(table: pl.DataFrame) -> pl.DataFrame:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    risky = r"^([=@\t\r]|[+-].*[^0-9.eE+-])"
    table = table.with_columns(pl.col(pl.String).str.replace(risky, "'$1"))
    return table.rename(dict(zip(table.columns, pl.Series(table.columns).str.replace(risky, "'$1"), strict=True)))


def write_table(table: pl.DataFrame, path: Path) -> None:
    kind = path.suffix.lower()
    if kind not in (".csv", ".parquet"):
        raise refuse("unwritable", f"the format of {path} is not known", None, "end its name with .csv or .parquet")
    with replacing(path) as partial:
        as_csv(table).write_csv(partial) if kind == ".csv" else table.write_parquet(partial)

"""A table that has been opened: the columns that a spec may use, under the spec's names."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from typing import Self

import polars as pl
from polars.exceptions import PanicException, PolarsError

from ltdsl.data.errors import refuse
from ltdsl.data.types import is_text, plain
from ltdsl.diagnostics import Diagnostic, Span, listing, suggestion

Labels = Mapping[str, Mapping[float, str]]  # for each labelled column, what its codes stand for


def column(name: str) -> pl.Expr:
    """A column by its very name: `pl.col` would read `^…$` as a pattern and `*` as every column."""
    return pl.selectors.by_name(name).as_expr()


class Frame:
    """A Parquet file's columns are read one at a time, when asked for."""

    def __init__(
        self,
        table: pl.DataFrame | pl.LazyFrame,
        header: list[str],
        name: str,
        stable: bool,
        labels: Labels | None = None,
    ) -> None:
        if isinstance(table, pl.DataFrame) and (empty := [series for series in table if _is_blank(series)]):
            table = table.with_columns(pl.Series(series.name, dtype=pl.Null).clear(len(series)) for series in empty)
        self._table = table
        self._stable = stable  # whether the rows come in the same order each time they are read
        self.schema = table.collect_schema()
        self.header = header  # every column, used or not, as the table spells it
        self.name = name
        self.labels = labels or {}
        self.words: Mapping[str, pl.Series] = {}  # for a column of numbers, any words that stood in it; else null
        self.blanked: Mapping[str, list[str]] = {}  # for a column of text, the words in it that were read as missing
        self.doubts: Mapping[str, Diagnostic] = {}  # the errors that wait until a column's scale is known to matter
        self.keys: tuple[pl.Series, pl.Series] | None = None  # by a cluster: the records' without one, and the people's

    def lazy(self) -> pl.LazyFrame:
        return self._table.lazy()

    def column(self, name: str) -> pl.Series:
        self.compute()
        if isinstance(self._table, pl.DataFrame):
            return self._table.get_column(name)
        return self._computed(self._table.select(column(name))).to_series()

    def head(self, name: str, rows: int) -> pl.Series:
        if isinstance(self._table, pl.DataFrame):
            return self._table.get_column(name).head(rows)
        return self._computed(self._table.select(column(name)).head(rows)).to_series()

    def _computed(self, query: pl.LazyFrame) -> pl.DataFrame:
        with reading(self.name):
            return query.collect()

    def is_text(self, name: str) -> bool:
        return is_text(self.schema[name])

    def plain(self, name: str) -> pl.Expr:
        return plain(column(name), self.schema[name])

    def ids(self, name: str | None) -> pl.Expr:
        """The column of ids, or else the rows' numbers."""
        if name is None:
            return pl.int_range(1, pl.len() + 1).alias("row")
        return self.plain(name) if self.is_text(name) else column(name)

    @property
    def is_deferred(self) -> bool:
        """Whether it is a lazy query of the user's own, which has not been run."""
        return isinstance(self._table, pl.LazyFrame) and not self._stable

    def compute(self) -> None:
        if self.is_deferred:
            self._table = self._computed(self.lazy())

    def changed(self, columns: Mapping[str, pl.Expr], words: Mapping[str, pl.Series]) -> Self:
        """A frame with these columns in place of its own, and without their labels."""
        new = copy(self)
        new._table = self._table.with_columns(values.alias(name) for name, values in columns.items())
        new.schema = new._table.collect_schema()
        new.labels = {name: labels for name, labels in self.labels.items() if name not in columns}
        new.words = {**self.words, **words}
        return new

    def without(self, name: str, markers: list[str]) -> Self:
        """A frame in whose column of text these words are missing values."""
        if not self.is_text(name):
            return self
        text = column(name).cast(pl.String)
        is_marker = text.is_in([*markers, " "])
        found = markers
        if not self.is_deferred:
            found = self._computed(self.lazy().select(text.filter(is_marker).unique().sort())).to_series().to_list()
        if not found:
            return self
        new = self.changed({name: pl.when(~is_marker).then(text)}, {})
        new.blanked = {**self.blanked, name: found}
        return new

    def lacks(self, candidates: tuple[str, ...], span: Span | None) -> Diagnostic:
        close = suggestion(candidates[0], self.header)
        hint = f"did you mean `{close}`?" if close else f"its columns are {listing(self.header, 12)}"
        names = " or ".join(f"`{name}`" for name in candidates)
        return Diagnostic("missing-column", f"{self.name} has no column {names}", span, hint)


def _is_blank(series: pl.Series) -> bool:
    """A column without values has whatever type its reader guessed, and must pass for text or numbers."""
    return series.null_count() == len(series) > 0 and not series.dtype.is_temporal()


@contextmanager
def reading(name: str, *failures: type[Exception]) -> Iterator[None]:
    """A reader's own errors become a diagnostic."""
    broken: tuple[type[BaseException], ...] = (PolarsError, PanicException, OSError, *failures)
    try:
        yield
    except broken as error:
        cause = str(error).strip().partition("\n")[0]
        hint = "check that it is whole, and that its name ends as its format does"
        raise refuse("unreadable", f"{name} cannot be read: {cause}", None, hint) from None

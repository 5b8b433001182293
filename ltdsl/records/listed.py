"""Code lists in one table. Each distinct code is judged once, and a record looks up its own."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import polars as pl

from ltdsl.compiler.dated.codes import CodeList
from ltdsl.compiler.values import Value, leaves
from ltdsl.data.codes import CodeColumn, CodeCount, CodeFiles, as_codes
from ltdsl.data.errors import is_few, refuse
from ltdsl.data.frame import Frame, column
from ltdsl.data.markers import MARKERS
from ltdsl.data.uses import Demand
from ltdsl.diagnostics import Diagnostic, Severity, counted, listing


def lists_by_column(demands: Iterable[Demand]) -> dict[str, list[CodeList]]:
    found: dict[str, dict[CodeList, None]] = defaultdict(dict)
    for test in leaves(Value("all", tuple(value for value, _ in demands)), "listed"):
        found[test.operands[0].leaf][test.operands[1].leaf] = None
    return {name: list(lists) for name, lists in found.items()}


class ListedColumn:
    """`frame` is the table with one more column: the place of each record's code among the distinct ones."""

    def __init__(
        self, frame: Frame, name: str, ids: pl.Expr, written: str, lists: list[CodeList], files: CodeFiles
    ) -> None:
        self.written, self.used, self._ids, self._place = written, lists, ids, f"#place of {name}#"
        self.lists = list(dict.fromkeys(part for listed in lists for part in listed.nested))
        dtype = frame.schema[name]
        if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
            message = f"`{written}` holds {dtype.base_type()} values, which are no codes"
            raise refuse("wrong-type", message, lists[0].line.name.span, "export it as text, with one code a record")
        tally = frame.lazy().group_by(column(name).alias("own")).len().drop_nulls().collect()
        codes = tally.select(as_codes(pl.col("own"), dtype).replace(["", *MARKERS], None)).to_series()
        if codes.str.contains(r"^\d+\.0$").all() and codes.str.contains(r"\d{4}").any():  # from pandas; no ICD-9
            codes = codes.str.strip_suffix(".0")
        self._codes = CodeColumn(f"`{written}`", codes.drop_nulls().unique(), dtype.is_numeric(), files)
        places = codes.cast(pl.Enum(self._codes.values)).to_physical().cast(pl.UInt32)
        self._records = dict(tally.group_by(places.alias("place")).agg(pl.sum("len")).rows())
        own = column(name).cast(pl.String) if frame.is_text(name) else column(name)
        keys = tally["own"].cast(pl.String) if frame.is_text(name) else tally["own"]
        place = own.replace_strict(keys, places, default=None, return_dtype=pl.UInt32)
        self.frame = frame.changed({self._place: place if len(keys) else pl.lit(None, pl.UInt32)}, {})

    def holds(self, listed: CodeList) -> pl.Expr:
        """Missing where the code is."""
        return column(self._place).is_in(self._held(listed))

    def _held(self, listed: CodeList) -> pl.Series:
        return pl.Series([sorted(self._codes.matched(listed).held)], dtype=pl.List(pl.UInt32))

    def records(self, places: Iterable[int]) -> int:
        return sum(self._records[place] for place in places)

    def matches(self, listed: CodeList) -> int:
        return self.records(self._codes.matched(listed).held)

    def counts(self) -> Iterator[CodeCount]:
        rows = self.frame.lazy().select(column(self._place), self._ids.alias("#ids"))
        holders = rows.group_by(column(self._place)).agg("#ids").collect()
        for listed in self.lists:
            people = holders.filter(self.holds(listed))["#ids"].explode().drop_nulls().n_unique()
            yield CodeCount(listed.name, self.written, self.matches(listed), people)

    def misspelt(self) -> Iterator[Diagnostic]:
        for listed in self.used:
            held = self._codes.matched(listed).held
            inner = [self._codes.matched(part, listed.line.ignores_dots) for part in listed.nested]
            kept = {place: code for part in inner for place, code in part.kept.items() if place in held}
            for near, effect in ((inner[-1].missed, "misses"), (kept, "does not except")):
                if near:
                    yield self._misspelt(listed, near, effect)

    def _misspelt(self, listed: CodeList, near: Mapping[int, str], effect: str) -> Diagnostic:
        places, records = sorted(near, key=lambda place: (-self._records[place], place)), self.records(near)
        values, code = [self._codes.values[place] for place in places], near[places[0]]
        message = f"`{listed.name}` {effect} {counted(records, 'record', 'records')} of `{self.written}` "
        message += f"with another spelling, such as {listing(values[:1])} for `{code}`"
        hint = f"if they are the same codes, spell them as the table does: {listing(values, 5, chr(34))}"
        if ("." in values[0]) != ("." in code):
            hint = "if dots do not count, end the `codes` line with `ignoring dots`"
        if values[0].startswith(stem := re.sub(r"(?i)\.?x+$", "", code)):
            hint = f'if all that start so count, write `"{stem}*"`'
        hint += f"; if they are other codes, name them {'after' if effect == 'misses' else 'before'} `except`"
        severity: Severity = "warning" if is_few(records, self.matches(listed)) else "error"
        return Diagnostic("code-list", message, listed.line.name.span, hint, severity)

    def examples(self) -> list[str]:
        commonest = sorted(range(len(self._codes.values)), key=lambda place: -self._records[place])
        return [self._codes.values[place] for place in commonest[:5]]


def list_findings(columns: Iterable[ListedColumn]) -> Iterator[Diagnostic]:
    """A list may serve several columns, or be part of another, and then a part of it may well be idle."""
    served: dict[CodeList, list[ListedColumn]] = defaultdict(list)
    explained = set()
    for own in columns:
        for found in own.misspelt():
            explained.add(found.span)
            yield found
        for listed in own.lists:
            served[listed].append(own)
    for listed, its in served.items():
        if (idle := [own for own in its if not own.matches(listed)]) and listed.line.name.span not in explained:
            message = f"`{listed.name}` matches no record of {listing([own.written for own in idle])}"
            hint = f"its commonest codes are {listing(idle[0].examples()) or 'all missing'}; "
            hint += "correct the list or, if nobody has these codes, remove it"
            is_needed = len(idle) == len(its) and any(listed in own.used for own in its)
            yield Diagnostic("code-list", message, listed.line.name.span, hint, "error" if is_needed else "warning")

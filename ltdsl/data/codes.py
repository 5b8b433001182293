"""Which of a column's distinct values each code list holds. Codes are text, and are compared as they are written."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import polars as pl

from ltdsl.compiler.dated.codes import CODE_FORM, NO_CODE, CodeList, Member
from ltdsl.data.errors import examples, refuse
from ltdsl.data.frame import Frame, column
from ltdsl.data.read import open_frame
from ltdsl.data.spellings import heeds_case
from ltdsl.data.types import plain
from ltdsl.diagnostics import DataError, Span, listing
from ltdsl.syntax import nodes as n

_ANCESTOR, _DESCENDANT = "ancestor_concept_id", "descendant_concept_id"
_MARKS = str.maketrans("", "", ". -")
_HEADING = re.compile(r"(?!\d{5,}$).*\d(\.?\w+)?")  # a long number is a concept, and a closing dot pads a Read code
_LOST_IN_A_NUMBER = re.compile(r"0\d+(\.\d+)?|\d+\.\d*0|[\d.]+\*")


class CodeCount(NamedTuple):
    """What a list matches in one column of a whole table."""

    name: str
    variable: str
    records: int
    people: int


def as_codes(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    text = plain(values, dtype).cast(pl.String)
    return text.str.strip_suffix(".0") if dtype.is_numeric() else text.str.strip_chars()


class CodeFiles:
    """Reads each file once, however many lists it holds."""

    def __init__(self, lists: Iterable[CodeList], folder: Path) -> None:
        self._folder, self._lists = folder, list(lists)
        self._tables: dict[tuple[str, ...], pl.DataFrame] = {}

    def codes(self, member: n.Code | n.CodeFile | n.Descendants) -> list[str]:
        if isinstance(member, n.Code):
            return [member.text]
        return self._of_file(member) if isinstance(member, n.CodeFile) else self._descendants(member)

    def _open(self, path: str, names: dict[str, Span], span: Span, as_text: bool) -> Frame:
        try:
            frame = open_frame(self._folder / path, dict.fromkeys(names, "text" if as_text else "id"))
        except DataError as error:
            raise DataError(*(found._replace(span=span) for found in error.diagnostics)) from None
        if lacking := [frame.lacks((name,), place) for name, place in names.items() if name not in frame.schema]:
            raise DataError(*lacking)
        return frame

    def _of_file(self, file: n.CodeFile) -> list[str]:
        names = {name.name: name.span for name in (file.column, file.key) if name}
        if (file.path, *names) not in self._tables:
            frame = self._open(file.path, names, file.span, as_text=True)
            texts = (as_codes(column(name), frame.schema[name]) for name in names)
            self._tables[file.path, *names] = frame.lazy().select(texts).collect()
        table = self._tables[file.path, *names]
        rows = table.filter(column(file.key.name) == file.value.text) if file.key and file.value else table
        codes = rows[file.column.name].drop_nulls().unique(maintain_order=True)
        if codes.is_empty():
            hint = f"`{file.key.name}` holds {examples(table[file.key.name])}" if file.key else "check the file"
            raise refuse("code-list", f"{file.path} has no codes for this list", file.span, hint)
        if len(odd := codes.filter(codes.str.contains(NO_CODE.pattern + r"|^\d[.,]\d+[eE]\+\d+$"))):
            message = f"`{file.column.name}` in {file.path} holds {examples(odd)}, which is neither a code nor a prefix"
            raise refuse("code-list", message, file.span, f"{CODE_FORM}; a spreadsheet must keep long codes as text")
        return codes.to_list()

    @cached_property
    def _families(self) -> dict[str, list[str]]:
        """For each concept that any list names, and the vocabulary has: itself and its descendants."""
        vocabulary = self._lists[0].vocabulary
        assert vocabulary
        names = dict.fromkeys((_ANCESTOR, _DESCENDANT), vocabulary.span)
        frame = self._open(vocabulary.path, names, vocabulary.span, as_text=False)
        members = (member for listed in self._lists for member in (*listed.included, *listed.excepted))
        named = [code.text for member in members if isinstance(member, n.Descendants) for code in member.concepts]
        concepts = pl.Series(named).cast(pl.Int64, strict=False).drop_nulls().implode()
        pairs = frame.lazy().select(column(name).cast(pl.Int64, strict=False) for name in names)
        pairs = pairs.filter(pl.any_horizontal(pl.all().is_in(concepts))).drop_nulls().cast(pl.String)
        families: dict[str, list[str]] = {}
        for ancestor, descendant in pairs.collect(engine="streaming").rows():
            families.setdefault(ancestor, [ancestor]).append(descendant)
            families.setdefault(descendant, [descendant])
        return families

    def _descendants(self, member: n.Descendants) -> list[str]:
        for concept in (concept for concept in member.concepts if concept.text not in self._families):
            hint = "only standard and classification concepts have descendants; any other is listed by its number alone"
            raise refuse("code-list", f"the vocabulary has no concept {concept.text}", concept.span, hint)
        return [code for concept in member.concepts for code in self._families[concept.text]]


class Matched(NamedTuple):
    """Places among a column's values."""

    held: set[int]
    missed: dict[int, str]  # another spelling of a code that it includes, with that code
    kept: dict[int, str]  # and of one that it excepts


class CodeColumn:
    """A column's distinct values, sorted without dots, case or leading zeros, so that one search finds a code
    and its other spellings."""

    def __init__(self, name: str, values: pl.Series, is_number: bool, files: CodeFiles) -> None:
        self.name, self._is_number, self._files = name, is_number, files
        self._heeds_case, self._has_zeros = heeds_case(values), values.str.starts_with("0").any()
        self.values: list[str] = sorted(values, key=lambda value: (_key(value), value))
        self._keys, self._dotless = list(map(_key, self.values)), [value.replace(".", "") for value in self.values]
        self._matched: dict[tuple[CodeList, bool], Matched] = {}

    def matched(self, listed: CodeList, ignores_dots: bool = False) -> Matched:
        ignores_dots |= listed.line.ignores_dots
        if (listed, ignores_dots) not in self._matched:
            held, named, missed = self._side(listed, listed.included, ignores_dots)
            excepted, _, kept = self._side(listed, listed.excepted, ignores_dots)
            # A value that the list names is meant as it is.
            missed = {place: code for place, code in missed.items() if place not in held and place not in excepted}
            held -= excepted
            kept = {place: code for place, code in kept.items() if place in held and place not in named}
            self._matched[listed, ignores_dots] = Matched(held, missed, kept)
        return self._matched[listed, ignores_dots]

    def _side(
        self, listed: CodeList, members: Iterable[Member], ignores_dots: bool
    ) -> tuple[set[int], set[int], dict[int, str]]:
        """The values that these hold, those among them that they name in full, and their other spellings."""
        held: set[int] = set()
        named: set[int] = set()
        near: dict[int, str] = {}
        codes: list[str] = []
        for member in members:
            if isinstance(member, CodeList):
                inner = self.matched(member, ignores_dots)
                held, near = held | inner.held, near | inner.missed
            else:
                codes += self._files.codes(member)
        if self._is_number and (lost := list(filter(_LOST_IN_A_NUMBER.fullmatch, codes))):
            message = f"{self.name} holds numbers, which keep no zeros, so {listing(lost, 3)} cannot be found safely"
            raise refuse("code-list", message, listed.line.name.span, "export that column as text")
        both_padded = self._has_zeros and any(code[0] == "0" for code in codes)
        values = self._dotless if ignores_dots else self.values
        unseen = []
        for code in codes:
            stem, is_prefix = code.removesuffix("*"), code.endswith("*")
            places = self._alike(stem, is_prefix)
            test = str.startswith if is_prefix else str.__eq__
            written = stem.replace(".", "") if ignores_dots else stem
            found = {place for place in places if test(values[place], written)}
            held |= found
            if not is_prefix:
                named |= found
                unseen += [code] * (not found)
            for place in places if len(found) < len(places) else ():
                spellings = self._spellings(self.values[place], stem, not (is_prefix or found or both_padded))
                if place not in found and any(test(*pair) for pair in spellings):
                    near[place] = code
        for code in () if self._is_number else filter(_HEADING.fullmatch, unseen):
            if held.isdisjoint(below := self._below(code)):
                near |= {place: code for place in below if place not in near}
        return held, named, near

    def _below(self, heading: str) -> list[int]:
        """Published lists write `N18` or `N18.x` for all that lies below it."""
        stem = re.sub(r"(?i)(?<=\d)\.?x+$", "", heading)
        pairs = ((place, next(self._spellings(self.values[place], stem, False))) for place in self._alike(stem, True))
        return [place for place, (value, start) in pairs if value.startswith(start)]

    def _alike(self, stem: str, is_prefix: bool) -> range:
        key = _key(stem)
        start = bisect_left(self._keys, key)
        return range(start, bisect_left(self._keys, key + ("\U0010ffff" if is_prefix else "\0"), start))

    def _spellings(self, value: str, code: str, may_lack_zeros: bool) -> Iterator[tuple[str, str]]:
        """Where both have a dot its place counts: the procedure 25.01 is not the diagnosis 250.1."""
        if not self._heeds_case:
            value, code = value.upper(), code.upper()
        if "." not in value or "." not in code:
            value, code = value.translate(_MARKS), code.translate(_MARKS)
        yield value, code
        if may_lack_zeros:
            yield value.lstrip("0"), code.lstrip("0")


def _key(code: str) -> str:
    return code.translate(_MARKS).upper().lstrip("0")

"""Read words and labelled codes as the spec means them: yes as 1, a label as a level, a stray word as an error."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

import polars as pl

from ltdsl.compiler.program import Program
from ltdsl.compiler.sources import Column
from ltdsl.compiler.timeline import COVARIATES, Variable
from ltdsl.data.read import Frame, column
from ltdsl.data.text import NO_NUMBER
from ltdsl.data.uses import Uses, find_uses
from ltdsl.diagnostics import Diagnostic, listing, literal

_FLAGS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_INITIALS = ({"y": 1.0, "n": 0.0}, {"t": 1.0, "f": 0.0})  # one pair a column: N and F may be never and former
_CENSORING = {"censored": 1.0, "uncensored": 0.0}
# Such as 1,234 or <5 or 12 kg, but not 18-29.
_NEARLY_A_NUMBER = r"^[<>≤≥(]?=?\s*[-+]?[$€£]?\s?\d[\d.,'’\s]*[-)]?\s*([%€$\p{L}/]*|\(.*\))$"
_NO_ANSWER = re.compile(r"(?i)missing|unknown|refused|n.t know|no answer|not (applicable|recorded|asked)|^n/?a$")
_FEW_LEVELS = 10
_HEAD = 1_000


class Conformer:
    """Changes the frame's columns. A word among numbers becomes missing, and is kept in `words`."""

    def __init__(self, program: Program, frame: Frame, names: Mapping[Column, str]) -> None:
        self.program, self.frame = program, frame
        self.words: dict[str, pl.Series] = {}  # null wherever the column has a number, or nothing
        self.notes: list[Diagnostic] = []
        keys = [key.name for key in (program.layout.id, program.layout.time) if key]
        worded = {name for name in frame.schema if frame.is_text(name) or name in frame.labels}.difference(keys)
        if not worded:
            return
        # In wide data, all of a variable's columns are read alike.
        groups: dict[str, dict[str, None]] = defaultdict(dict)
        bound: dict[str, Variable] = {}
        for node, read, *_ in program.sources.readings:
            groups[read.name][names[read]] = None
            if program.sources.definitions[node.position].op == "read":
                bound[read.name] = node.variable
        for written, group in groups.items():
            if worded & group.keys():
                self._labels(written, [name for name in group if name in frame.labels], bound.get(written))
                self._words(written, list(group), bound.get(written))

    @cached_property
    def _uses(self) -> Uses:
        return find_uses(self.program)

    def _labels(self, written: str, names: list[str], variable: Variable | None) -> None:
        frame = self.frame
        if not names:
            return
        labels = {name: frame.labels.pop(name) for name in names}
        codes = {name: frame.column(name).cast(pl.Float64).unique().drop_nulls().drop_nans() for name in names}
        said = {label.lower() for name in names for label in labels[name].values()}
        kind = variable.kind if variable else None
        as_text = written in self._uses.text
        if kind == "binary":
            as_text = {0, 1} <= {flag for word, flag in _flags(variable).items() if word in said}
        elif variable and not as_text and self._are_levels(written, variable, labels, codes):
            as_text = kind == "category" or len({code for name in names for code in codes[name]}) > 2
            if as_text and kind is None:
                message = f"`{variable.name}` is read as a category, since each of its codes has a label"
                hint = f"declare `{variable.name}: category` or `{variable.name}: continuous` to say which it is"
                self.notes.append(Diagnostic("labelled", message, variable.span, hint, "note"))
        for name in names:
            numbers = column(name).cast(pl.Float64)
            if as_text:
                levels = {code: labels[name].get(code, literal(code)) for code in codes[name]}
                frame.replace([numbers.replace_strict(levels, default=None, return_dtype=pl.String)])
            elif variable and kind != "category":
                # A code such as 999 for "unknown" must not pass for an amount.
                held = {code: labels[name][code] for code in codes[name] if code in labels[name]}
                if absent := {code: f"{literal(code)} ({s})" for code, s in held.items() if _NO_ANSWER.search(s)}:
                    self.words[name] = frame.column(name).cast(pl.Float64).replace_strict(absent, default=None)
                    frame.replace([pl.when(~numbers.is_in(list(absent))).then(numbers)])

    def _are_levels(
        self, written: str, variable: Variable, labels: Mapping[str, dict[float, str]], codes: Mapping[str, pl.Series]
    ) -> bool:
        if variable.role not in COVARIATES or variable.implied or variable.kind == "continuous":
            return False
        own = (len({labels[name].get(code) for code in held} - {None}) == len(held) for name, held in codes.items())
        return all(own) and written not in self._uses.number

    def _words(self, written: str, group: list[str], variable: Variable | None) -> None:
        frame, kind = self.frame, variable.kind if variable else None
        names = [name for name in group if frame.is_text(name)]
        cluster = self.program.units.get("cluster")
        if not names or kind == "category" or (variable and cluster and cluster.name == variable.name):
            return
        if frame.is_deferred:
            # Nothing may be computed yet, so only the declared type can speak.
            spellings = [spell(word) for word in _flags(variable) for spell in (str.lower, str.upper, str.title)]
            if kind == "binary":
                self._convert(names, _meanings(pl.Series([*spellings, "0", "1"]), variable))
            return
        partly = any(frame.schema[name].is_numeric() or frame.schema[name] == pl.Boolean for name in group)
        if not (kind or partly or any(_may_hold_numbers(frame.head(name, _HEAD)) for name in names)):
            return
        if written in self._uses.text:
            return
        columns = {name: frame.column(name).cast(pl.String) for name in names}
        meanings = _meanings(pl.concat(columns.values()), variable)
        numbers, words = meanings.drop_nulls("number"), meanings.filter("is_word")
        needed = bool(kind) or written in self._uses.number
        if partly or (needed and len(numbers)) or (not needed and _are_amounts(meanings)):
            self._convert(names, meanings)
            for name, text in columns.items():
                if (is_word := text.is_in(words["text"].implode())).any():
                    self.words[name] = text.set(~is_word.fill_null(False), None)

    def _convert(self, names: list[str], meanings: pl.DataFrame) -> None:
        numbers = meanings["number"].cast(pl.Int8 if meanings["number"].is_in([0.0, 1.0]).all() else pl.Float64)
        self.frame.replace(
            [column(name).cast(pl.String).replace_strict(meanings["text"], numbers, default=None) for name in names]
        )


def _flags(variable: Variable | None) -> dict[str, float]:
    # Elsewhere these two have no number: R's ltmle codes "censored" as 0, and a `censor` line as 1.
    return _FLAGS | _CENSORING if variable and variable.role == "censor" else _FLAGS


def _may_hold_numbers(head: pl.Series) -> bool:
    words = "|".join([*_FLAGS, *_INITIALS[0], *_INITIALS[1]])
    return bool(head.cast(pl.String).str.contains(rf"(?i)\d|^\s*({words})\s*$|{NO_NUMBER}").any() or not head.count())


def _meanings(text: pl.Series, variable: Variable | None) -> pl.DataFrame:
    """Each distinct value with its count, its number, and whether it is a flag or some other word."""
    table = text.rename("text").drop_nulls().value_counts()
    tidy = table["text"].str.strip_chars().str.to_lowercase()
    plain = tidy.cast(pl.Float64, strict=False).fill_nan(None)
    flags = _flags(variable) | max(_INITIALS, key=lambda pair: tidy.is_in(list(pair)).sum())
    kind = variable.kind if variable else None
    if kind == "continuous" or not (kind == "binary" or plain.is_in([0.0, 1.0]).all()):
        flags = {}
    flag = tidy.replace_strict(flags, default=None, return_dtype=pl.Float64) if flags else plain.clear(len(plain))
    number = plain.fill_null(flag)
    return table.with_columns(
        number=number,
        is_flag=flag.is_not_null(),
        is_word=number.is_null() & ~tidy.str.contains(NO_NUMBER),
        nearly=tidy.str.contains(_NEARLY_A_NUMBER),
    )


def _are_amounts(meanings: pl.DataFrame) -> bool:
    """Whether an undeclared column is one of numbers or flags, whatever else has strayed into it."""
    numbers, words = meanings.drop_nulls("number"), meanings.filter("is_word")
    if numbers["is_flag"].any():
        return words.is_empty()  # with "unknown" beside them, yes and no are levels
    if words.is_empty():
        # Digits that were stored as text may be codes, so the spec must say. A marker of missing explains the text.
        return 0 < len(numbers) < len(meanings)
    if words["nearly"].sum() > max(_FEW_LEVELS, len(words) / 2):
        return True
    return len(numbers) > len(words) or numbers["count"].sum() > words["count"].sum()


def case_twins(frame: Frame, used: Mapping[str, Variable]) -> list[Diagnostic]:
    """Where the table has both `age` and `Age` and the spec names one, the other may be the one that is meant."""
    by_letters: dict[str, list[str]] = defaultdict(list)
    for name in frame.header:
        by_letters[name.strip().casefold()].append(name)
    notes: dict[Variable, Diagnostic] = {}
    for name, variable in used.items() if len(by_letters) < len(frame.header) else ():
        alike = by_letters[name.casefold()]
        if len(alike) > 1 and any(twin.strip() not in frame.schema for twin in alike):
            message = f"{frame.name} has the columns {listing(alike)}, which differ only by case; `{name}` is read"
            hint = "if that is the one you mean, rename or remove the other"
            notes.setdefault(variable, Diagnostic("ambiguous-column", message, variable.span, hint, "warning"))
    return list(notes.values())

"""Named lists of codes. Their files are read only when the study runs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from ltdsl.compiler.findings import refuse, unknown
from ltdsl.compiler.spec import Spec
from ltdsl.diagnostics import listing
from ltdsl.syntax import nodes as n
from ltdsl.util import limits

_RANGE = r"^([A-Z]\d[\w.]*\s*[-–]\s*[A-Z]\d|\d{3}(\.\w+)?\s*[-–]\s*\d{3}(\.|\*|$))"  # I60-I64, but no NDC
NO_CODE = re.compile(rf"^\s*\*?\s*$|\*.|[%?,;|]|{_RANGE}")  # other languages' wildcards, and several codes in one
CODE_FORM = 'write each code by itself, and end a prefix with `*`, as in `"E10*", "E11*"`'


@dataclass(frozen=True, eq=False)
class CodeList:
    line: n.CodesLine
    included: tuple[Member, ...]
    excepted: tuple[Member, ...]
    vocabulary: n.Vocabulary | None

    @property
    def name(self) -> str:
        return self.line.name.name

    @property
    def meaning(self) -> str:
        included, excepted = (listing([*map(_in_words, side)], quote="") for side in (self.included, self.excepted))
        rest = f", except {excepted}" * bool(excepted) + "; dots are ignored" * self.line.ignores_dots
        return f"`{self.name}` holds {included}{rest}."

    @cached_property
    def nested(self) -> list[CodeList]:
        """The lists that it is made from, and then itself."""
        inner = (member for member in (*self.included, *self.excepted) if isinstance(member, CodeList))
        return [*dict.fromkeys(part for member in inner for part in member.nested), self]

    @property
    def files(self) -> Iterator[str]:
        for member in (*self.included, *self.excepted):
            if isinstance(member, n.CodeFile):
                yield member.path
            elif isinstance(member, n.Descendants) and self.vocabulary:
                yield self.vocabulary.path

    @cached_property
    def written(self) -> list[str] | None:
        """Every code that it names, if the spec alone says what it holds."""
        if any(any(part.files) or part.line.ignores_dots for part in self.nested):
            return None
        members = (member for part in self.nested for member in (*part.included, *part.excepted))
        return [member.text for member in members if isinstance(member, n.Code)]

    def holds(self, code: str) -> bool:
        """For a list that is `written`."""
        forms = {code, *(f"{code[:end]}*" for end in range(len(code) + 1))}
        found: dict[CodeList, bool] = {}
        for part in self.nested:
            included, excepted = (bool(forms & codes) or any(map(found.get, lists)) for codes, lists in part._sides)
            found[part] = included and not excepted
        return found[self]

    @cached_property
    def _sides(self) -> list[tuple[set[str], list[CodeList]]]:
        return [
            ({m.text for m in side if isinstance(m, n.Code)}, [m for m in side if isinstance(m, CodeList)])
            for side in (self.included, self.excepted)
        ]


Member = n.Code | n.CodeFile | n.Descendants | CodeList


def _in_words(member: Member) -> str:
    if isinstance(member, n.Code):
        return f"the codes that start with `{member.text[:-1]}`" if member.text.endswith("*") else f"`{member.text}`"
    if isinstance(member, n.CodeFile):
        rows = f" where `{member.key.name}` is `{member.value.text}`" if member.key and member.value else ""
        return f"the column `{member.column.name}` of `{member.path}`{rows}"
    if isinstance(member, n.Descendants):
        return f"{listing([concept.text for concept in member.concepts])} with all descendants"
    return f"the list `{member.name}`"


def read_code_lists(spec: Spec) -> dict[str, CodeList]:
    lines = spec.named(n.CodesLine, lambda line: line.name.name)
    vocabulary = spec.single(n.Vocabulary, "vocabulary")
    lists: dict[str, CodeList] = {}

    def listed(name: n.Name, within: tuple[str, ...]) -> CodeList:
        if name.name not in lines:
            raise unknown(name, "a code list", lines, f'a code stands in quotes: "{name.name}"')
        if name.name in within:
            cycle = " -> ".join([*within[within.index(name.name) :], name.name])
            raise refuse("cycle", f"a code list is defined by itself: {cycle}", name.span, "give one another name")
        if len(within) > limits.NESTING:
            raise refuse("limit", f"code lists nest more than {limits.NESTING} deep", name.span, "simplify them")
        if name.name not in lists:
            line, inner = lines[name.name], (*within, name.name)
            included, excepted = (tuple(members(side, inner)) for side in (line.included, line.excepted))
            lists[name.name] = CodeList(line, included, excepted, vocabulary)
        return lists[name.name]

    def members(side: Iterable[n.CodeSource], within: tuple[str, ...]) -> Iterator[Member]:
        for member in side:
            with spec.findings.collect():
                _check(member, vocabulary)
                yield listed(member, within) if isinstance(member, n.Name) else member

    for line in (line for name, line in lines.items() if "." in name):
        raise refuse("code-list", "a name with a dot stands for a table's column", line.name.span, "write `_` for it")
    return {name: listed(line.name, ()) for name, line in lines.items()}


def _check(member: n.CodeSource, vocabulary: n.Vocabulary | None) -> None:
    if isinstance(member, n.Descendants) and not vocabulary:
        hint = 'add `vocabulary "concept_ancestor.parquet"`'
        raise refuse("code-list", "`descendants` needs a vocabulary", member.span, hint)
    if isinstance(member, n.Code) and re.search(r"(?i)\.(csv|tsv|txt|parquet|xlsx?)$", member.text):
        raise refuse("code-list", "a file of codes needs a column", member.span, "add `column NAME`")
    if isinstance(member, n.Code) and NO_CODE.search(member.text):
        raise refuse("code-list", "this is neither a code nor a prefix", member.span, CODE_FORM)

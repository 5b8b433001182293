"""The terms of a fit."""

from __future__ import annotations

from dataclasses import dataclass

from ltdsl.compiler.timeline import union
from ltdsl.compiler.values import Value


@dataclass(frozen=True, eq=False, slots=True)
class Factor:
    """One value of a term, and how it becomes columns."""

    name: str  # a variable, a feature, or an expression's text
    index: int | None  # the time that `name` is read at, where it is not simply the fit's own
    value: Value
    encoding: str = ""  # factor, poly or ns; otherwise text is a category and a number stays itself
    degree: int = 0
    gap: Value | None = None  # where an `else flagged` value is missing, and the columns are 0
    wrapper: str = "{}"  # how the formula shows it, such as "ns({}, 3)"

    def column(self, now: int) -> str:
        """The value's name in the plan's row for the time `now`."""
        return self.name if self.index in (None, now) else f"{self.name}[t{self.index - now:+}]"

    def label(self, now: int) -> str:
        return self.wrapper.format(self.column(now))

    @property
    def meaning(self) -> tuple[Value, str, int]:
        return self.value, self.encoding, self.degree


Term = tuple[Factor, ...]  # a product; the intercept is implied


def term_label(term: Term, now: int) -> str:
    return ":".join(factor.label(now) for factor in term)


def inputs_of(terms: tuple[Term, ...]) -> int:
    return union(factor.value.inputs for term in terms for factor in term)

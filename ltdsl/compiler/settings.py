"""The `set` statements."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ltdsl.compiler.findings import Findings, refuse, unknown
from ltdsl.diagnostics import Span, listing, suggestion
from ltdsl.syntax import nodes as n


class Percentile(NamedTuple):
    percent: float


class Settings(NamedTuple):
    methods: tuple[str, ...] = ("tmle",)
    measures: tuple[str, ...] = ()  # of an event, beside its risk
    truncate: float | Percentile | None = None  # None fades as the study grows
    variance: str = "robust"
    bootstrap: int = 500
    past: str = "observed"
    targeting: str = "weighted"
    fit_on: str = "all"
    folds: int | None = None  # None depends on the learners
    level: float = 0.95
    seed: int = 20240101


WORDS = {
    "methods": ("tmle", "ipw", "gcomp", "sdr"),
    "measures": ("restricted_mean", "competing_risk"),
    "variance": ("robust", "influence", "bootstrap"),
    "past": ("observed", "regime"),
    "targeting": ("weighted", "covariate"),
    "fit_on": ("all", "followers"),
}
_LISTS = ("methods", "measures")
_NUMBERS: dict[str, tuple[Callable[[float], bool], type, str]] = {
    "truncate": (lambda x: 0 <= x < 1, float, "a bound from 0 to below 1, or a percentile such as `99%`"),
    "level": (lambda x: 0 < x < 1, float, "a number between 0 and 1, such as 0.95"),
    "bootstrap": (lambda x: x.is_integer() and 2 <= x <= 100_000, int, "a whole number from 2 to 100,000"),
    "folds": (lambda x: x.is_integer() and 1 <= x <= 100, int, "a whole number from 1 to 100"),
    "seed": (lambda x: x.is_integer() and 0 <= x < 2**32, int, "a whole number from 0 to 4,294,967,295"),
}


def read_settings(statements: Iterable[n.Setting], findings: Findings) -> tuple[Settings, dict[str, Span]]:
    """The settings, and where each was given."""
    given: dict[str, Any] = {}
    spans = {}
    for statement in statements:
        with findings.collect():
            given[statement.name.name] = _value(statement)
            spans[statement.name.name] = statement.span
    if "tmle" not in given.get("methods", ("tmle",)):  # nothing else is targeted
        given.pop("targeting", None)
    return Settings(**given), spans


def _value(statement: n.Setting) -> object:
    name = statement.name.name
    if name not in Settings._fields:
        raise unknown(statement.name, "a setting", Settings._fields)
    values = [value.name if isinstance(value, n.Name) else value.value for value in statement.values]
    if len(values) > 1 and name not in _LISTS:
        raise refuse("setting", f"`{name}` takes one value", statement.span)
    if name in WORDS:
        for value, written in zip(values, statement.values, strict=True):
            if value not in WORDS[name]:
                close = suggestion(str(value), WORDS[name])
                hint = f"did you mean `{close}`?" if close else f"the choices are {listing(WORDS[name])}"
                raise refuse("setting", f"`{written.span.text}` is not a value of `{name}`", written.span, hint)
        return tuple(dict.fromkeys(values)) if name in _LISTS else values[0]
    holds, convert, wanted = _NUMBERS[name]
    written = statement.values[0]
    if isinstance(values[0], float) and holds(values[0]):
        return convert(values[0])
    if name == "truncate" and written.span.text.endswith("%") and 50 <= float(str(values[0])[:-1]) <= 100:
        return Percentile(float(str(values[0])[:-1]))
    raise refuse("setting", f"`{written.span.text}` is not a value of `{name}`", written.span, f"give {wanted}")

"""The `set` statements."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ltdsl.compiler.choices import Allowed, Number, chosen, whole
from ltdsl.compiler.findings import Findings, refuse, unknown
from ltdsl.diagnostics import Source, Span
from ltdsl.syntax import nodes as n
from ltdsl.syntax.parser import parse

_OF_CURVES = ("restricted_mean", "rate", "hazard_ratio")


class Percentile(NamedTuple):
    percent: float


class Settings(NamedTuple):
    methods: tuple[str, ...] = ("tmle",)
    measures: tuple[str, ...] = ()  # of an event, beside its risk
    truncate: float | Percentile | None = None  # None fades as the study grows
    variance: str = "robust"
    bootstrap: int = 500
    imputations: int = 20
    past: str = "observed"
    targeting: str = "weighted"
    fit_on: str = "all"
    prior: str = "gaussian"
    ipw: str = "product_limit"
    curve: str = "unconstrained"
    folds: int | None = None  # None depends on the learners
    level: float = 0.95
    seed: int = 20240101
    decimal: str | None = None  # None is what a file shows

    @property
    def needs_whole_curve(self) -> bool:
        """Whether a measure rests on the risk at every earlier time."""
        return any(measure in self.measures for measure in _OF_CURVES)


WORDS = {
    "methods": ("tmle", "ipw", "gcomp", "sdr"),
    "measures": (*_OF_CURVES, "competing_risk"),
    "variance": ("robust", "influence", "bootstrap"),
    "past": ("observed", "regime"),
    "targeting": ("weighted", "covariate"),
    "fit_on": ("all", "followers"),
    "prior": ("gaussian", "none"),
    "ipw": ("product_limit", "ratio"),
    "curve": ("unconstrained", "monotone"),
    "decimal": ("point", "comma"),
}
_LISTS = ("methods", "measures")
_ALLOWED: dict[str, Allowed] = {
    **WORDS,
    "truncate": Number(lambda x: 0 <= x < 1, "a bound from 0 to below 1, or a percentile such as `99%`"),
    "level": Number(lambda x: 0 < x < 1, "a number between 0 and 1, such as 0.95"),
    "bootstrap": whole(2, 100_000),
    "imputations": whole(2, 1_000),
    "folds": whole(1, 100),
    "seed": whole(0, 2**32 - 1),
}


def as_statements(settings: Mapping[str, object]) -> tuple[n.Setting, ...]:
    """Settings from Python or the shell, as `set` lines."""
    lines = []
    for name, value in settings.items():
        written = ", ".join(map(str, value)) if isinstance(value, list | tuple) else value
        source = Source("the call", f"set {name} = {written}")
        match parse(source):
            case [n.Setting() as line], [], _:
                lines.append(line)
            case _:
                span = Span(source, len("set "), len(source.text))
                raise refuse("setting", "this is not a setting", span, "write it as `truncate=0.01`")
    return tuple(lines)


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
    if name in _LISTS:
        return tuple({chosen("setting", name, written, _ALLOWED[name]): None for written in statement.values})
    written, *others = statement.values
    if others:
        raise refuse("setting", f"`{name}` takes one value", statement.span, "to compare two, write a `variant`")
    if name == "truncate" and written.span.text.endswith("%") and 50 <= float(written.span.text[:-1]) <= 100:
        return Percentile(float(written.span.text[:-1]))
    return chosen("setting", name, written, _ALLOWED[name])

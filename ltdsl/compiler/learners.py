"""The `learner` statements and `using` clauses."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ltdsl.compiler.choices import Allowed, Number, chosen, whole
from ltdsl.compiler.findings import duplicate, refuse, unknown
from ltdsl.compiler.spec import Spec
from ltdsl.diagnostics import Span, listing
from ltdsl.syntax import nodes as n
from ltdsl.util import limits

_SHARE = Number(lambda x: 0 < x <= 1, "a number above 0, and at most 1")
_PENALTY = Number(lambda x: 0 < x <= 1e12, "a number above 0")
_TREES, _LEAF_SIZE = whole(1, 100_000), whole(1, 10_000_000)
_UNBOUNDED_LINKS = ("identity", "log")
_OPTIONS: dict[str, dict[str, Allowed]] = {
    "glm": {"link": ("logit", "probit", "cloglog", "loglog", "cauchit", *_UNBOUNDED_LINKS)},
    "mean": {},
    "lasso": {"penalty": _PENALTY},
    "ridge": {"penalty": _PENALTY},
    "forest": {"trees": _TREES, "leaf_size": _LEAF_SIZE, "columns": _SHARE},
    "boosting": {
        "trees": _TREES,
        "rate": _SHARE,
        "leaves": whole(2, 4_096),
        "leaf_size": _LEAF_SIZE,
        "penalty": Number(lambda x: 0 <= x <= 1e12, "a number, 0 or more"),
        "patience": whole(0, 100_000),
        "cuts": ("random", "best"),
    },
    "ensemble": {},
}
BUILT_IN = tuple(_OPTIONS)
_USUAL_MEMBERS = ("glm", "lasso", "forest", "boosting")
_FROM_PYTHON = "python"  # `learner mine = python` lets a spec lint without its estimator


class LearnerChoice(NamedTuple):
    kind: str = "glm"  # a built-in learner, or `estimator`
    options: tuple[tuple[str, float | str], ...] = ()
    members: tuple[LearnerChoice, ...] = ()  # of an ensemble
    name: str = "glm"
    span: Span | None = None
    estimator: Any = None  # scikit-learn's, from Python

    def parts(self) -> Iterator[LearnerChoice]:
        """Itself, and every member at any depth."""
        yield self
        for member in self.members:
            yield from member.parts()


class Learners:
    def __init__(self, spec: Spec, estimators: Mapping[str, object]) -> None:
        self.named: dict[str, LearnerChoice] = {}
        for name, estimator in estimators.items():
            with spec.findings.collect():
                self.named[name] = LearnerChoice("estimator", name=name, estimator=estimator)
                _check_estimator(name, estimator)
        statements = spec.named(n.LearnerLine, lambda learner: learner.name.name)
        self._later = set(statements)
        for name, statement in statements.items():
            with spec.findings.collect():
                self.named[name] = self._define(name, statement)._replace(name=name)
            self.named.setdefault(name, LearnerChoice(name=name))

    def _define(self, name: str, statement: n.LearnerLine) -> LearnerChoice:
        written, span = statement.definition, statement.name.span
        if name in BUILT_IN:
            raise refuse("learner", f"`{name}` is a built-in learner", span, f"give yours another name, as `my_{name}`")
        if isinstance(written, n.Name) and written.name == _FROM_PYTHON:
            return self.named.get(name, LearnerChoice("estimator"))._replace(span=span)
        if name in self.named:
            hint = f"rename one, or write `learner {name} = {_FROM_PYTHON}`"
            raise refuse("learner", f"`{name}` is defined here, and also given from Python", span, hint)
        return self.choose(written)

    def choose(self, written: n.Expression | None) -> LearnerChoice:
        if written is None:
            return LearnerChoice()
        if not isinstance(written, n.Name | n.Call):
            raise refuse("learner", "this is not a learner", written.span, "name one, such as `glm`")
        name = written if isinstance(written, n.Name) else written.function
        kind = name.name
        if kind in self.named and kind not in BUILT_IN:
            if isinstance(written, n.Call):
                raise refuse("learner", f"`{kind}` takes no options", written.span, "give them where it is defined")
            return self.named[kind]._replace(span=self.named[kind].span or name.span)
        if kind not in BUILT_IN:
            if kind in self._later:
                raise refuse("learner", f"`{kind}` is not defined yet", name.span, "define it on an earlier line")
            hint = f"the choices are {listing([*BUILT_IN, *self.named], 12)}; "
            hint += f"declare an estimator that Python will give as `learner {kind} = {_FROM_PYTHON}`"
            raise unknown(name, "a learner", [*BUILT_IN, *self.named], hint)
        arguments, keywords = (written.arguments, written.keywords) if isinstance(written, n.Call) else ((), ())
        if arguments and kind != "ensemble":
            raise refuse("learner", "options are given by name", written.span, "write `boosting(trees = 300)`")
        _check_distinct([(option.name, option.span) for option, _ in keywords])
        options = tuple((option.name, _option(kind, option, value)) for option, value in keywords)
        members = self._members(arguments, written.span) if kind == "ensemble" else ()
        choice = LearnerChoice(kind, options, members, written.span.one_line, written.span)
        if sum(1 for _ in choice.parts()) - 1 > limits.ENSEMBLE_MEMBERS:
            message = f"an ensemble may hold at most {limits.ENSEMBLE_MEMBERS} learners"
            raise refuse("limit", message, written.span, "leave some out")
        return choice

    def _members(self, arguments: tuple[n.Expression, ...], span: Span) -> tuple[LearnerChoice, ...]:
        if not arguments:
            return tuple(LearnerChoice(kind, name=kind, span=span) for kind in _USUAL_MEMBERS)
        members = tuple(map(self.choose, arguments))
        _check_distinct([(member.name, written.span) for member, written in zip(members, arguments, strict=True)])
        return members


def check_unbounded(choice: LearnerChoice, response: str) -> None:
    """A learner of probabilities cannot fit a `continuous` outcome."""
    for part in choice.parts():
        link = dict(part.options).get("link", "identity")
        if link not in _UNBOUNDED_LINKS or hasattr(part.estimator, "predict_proba"):
            other = "a regressor" if part.kind == "estimator" else "the `identity` or `log` link"
            message = f"`{part.name}` predicts a probability, but `{response}` is continuous"
            raise refuse("learner", message, part.span, f"use {other}, or bound the outcome: `continuous in LO..HI`")


def _check_distinct(named: list[tuple[str, Span]]) -> None:
    seen: dict[str, Span] = {}
    for name, span in named:
        if seen.setdefault(name, span) != span:
            raise duplicate(f"`{name}`", span, seen[name], "remove one")


def _option(kind: str, option: n.Name, written: n.Expression) -> float | str:
    if option.name not in _OPTIONS[kind]:
        raise unknown(option, f"an option of `{kind}`", _OPTIONS[kind])
    return chosen("learner", option.name, written, _OPTIONS[kind][option.name])


def _check_estimator(name: str, estimator: Any) -> None:
    what = f"the learner `{name}` given from Python"
    if name in BUILT_IN:
        raise refuse("learner", f"{what} has the name of a built-in one", None, "give it another name")
    if isinstance(estimator, type) or not all(hasattr(estimator, need) for need in ("get_params", "fit", "predict")):
        hint = "give an instance of a classifier or a regressor, such as `RandomForestRegressor()`"
        raise refuse("learner", f"{what} is not a scikit-learn estimator", None, hint)
    from sklearn.base import is_classifier

    if hasattr(estimator, "__sklearn_tags__") and is_classifier(estimator) and not hasattr(estimator, "predict_proba"):
        raise refuse("learner", f"{what} gives no probabilities", None, "wrap it in `CalibratedClassifierCV`")

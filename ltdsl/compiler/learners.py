"""The `learner` statements and `using` clauses."""

from __future__ import annotations

from typing import NamedTuple

from ltdsl.compiler.findings import refuse, unknown
from ltdsl.compiler.spec import Spec
from ltdsl.diagnostics import Span
from ltdsl.syntax import nodes as n

BUILT_IN = ("glm", "mean", "lasso", "ridge", "forest", "boosting", "ensemble")


class LearnerChoice(NamedTuple):
    kind: str = "glm"
    options: tuple[tuple[str, float | str], ...] = ()
    members: tuple[LearnerChoice, ...] = ()  # of an ensemble
    name: str = "glm"
    span: Span | None = None


class Learners:
    def __init__(self, spec: Spec) -> None:
        self.named: dict[str, LearnerChoice] = {}
        for name, statement in spec.named(n.Learner, lambda learner: learner.name.name).items():
            self.named[name] = LearnerChoice(name=name)
            with spec.findings.collect():
                self.named[name] = self.choose(statement.definition)._replace(name=name)

    def choose(self, written: n.Expression | None) -> LearnerChoice:
        if written is None:
            return LearnerChoice()
        if not isinstance(written, n.Name | n.Call):
            raise refuse("learner", "this is not a learner", written.span, "name one, such as `glm`")
        name = written if isinstance(written, n.Name) else written.function
        if isinstance(written, n.Name) and name.name in self.named:
            return self.named[name.name]
        if name.name not in BUILT_IN:
            raise unknown(name, "a learner", [*BUILT_IN, *self.named])
        if isinstance(written, n.Name):
            return LearnerChoice(name.name, name=name.name, span=name.span)
        if written.arguments and name.name != "ensemble":
            raise refuse("learner", "options are given by name", written.span, "write `boosting(trees = 300)`")
        options = tuple((option.name, _option(value)) for option, value in written.keywords)
        members = tuple(map(self.choose, written.arguments))
        return LearnerChoice(name.name, options, members, written.span.text, written.span)


def _option(value: n.Expression) -> float | str:
    if isinstance(value, n.Name):
        return value.name
    if isinstance(value, n.Constant):
        return value.value
    raise refuse("learner", "an option is a number or a word", value.span)

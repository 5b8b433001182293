"""Make factors: from a formula's atoms, from `history`, and for `else flagged` indicators."""

from functools import cache
from math import inf

from ltdsl.compiler.findings import refuse
from ltdsl.compiler.operators import ENCODINGS, FOLDS, TOLERANT
from ltdsl.compiler.resolver import Resolver
from ltdsl.compiler.terms import Factor
from ltdsl.compiler.timeline import COVARIATES, Node, Variable
from ltdsl.compiler.values import ABSENT, INVALID, Value
from ltdsl.compiler.windows import Scope, open_windows
from ltdsl.diagnostics import literal
from ltdsl.syntax import nodes as n
from ltdsl.util import limits


class Factors:
    def __init__(self, resolver: Resolver) -> None:
        self.resolver, self.timeline = resolver, resolver.timeline
        self._flagged = self.timeline.bits_where(lambda variable: variable.item.flagged)
        # Equal factors are one object, so terms merge by identity.
        self._make = cache(self._new)
        self._at = cache(self._variable_at)
        self._gap = cache(self._gap_in)

    def _new(self, name: str, index: int | None, value: Value, encoding: str, degree: int, wrapper: str) -> Factor:
        gap = self._gap(value)
        return Factor(name, index, value, encoding, degree, None if gap.is_constant else gap, wrapper)

    def _gap_in(self, value: Value) -> Value:
        """Where a value is missing because a flagged variable is."""
        values = self.resolver.values
        if not value.inputs & self._flagged or value.op == "missing":
            return values.zero
        if value.op == "cell" or value.op in FOLDS or values.missing in value.operands:
            return values.apply("missing", value)
        gaps = [gap for gap in dict.fromkeys(map(self._gap, value.operands)) if not gap.is_constant]
        gap = gaps[0] if len(gaps) == 1 else values.apply("or", *gaps)
        return values.apply("and", values.apply("missing", value), gap) if value.op in TOLERANT else gap

    def indicator(self, factor: Factor) -> Factor:
        # Not named `missing(x)`, which is another value where `x` is carried.
        assert factor.gap
        return self._make(f"flagged({factor.name})", factor.index, factor.gap, "", 0, "{}")

    def _variable_at(self, variable: Variable, index: int | None) -> Factor:
        value = self.resolver.named(n.Name(variable.span, variable.name), index or 0, Scope(0))
        return self._make(variable.name, index, value, "factor" * (variable.kind == "category"), 0, "{}")

    def baseline(self) -> list[Variable]:
        return [v for v in self.timeline.variables.values() if v.role == "baseline" and not v.implied]

    def history(self, now: int, position: int, lags: float) -> list[Factor]:
        """Every covariate, decision and repeated outcome known before a position, within some lags."""
        once, repeated = [], []
        for variable in self.timeline.variables.values():
            if variable.implied or variable.role not in (*COVARIATES, "decide", "outcome"):
                continue
            if not variable.repeated:
                once += [self._at(variable, None)] * (variable.nodes[0].position < position)
                continue
            if lags == inf:
                indices = [-1, *(node.index for node in variable.nodes if node.position < position)]
            else:
                indices = list(range(max(-1, now - int(lags)), now + 1))
            for index in indices:
                factor = self._at(variable, index)
                # A carried value stays though its `initially` is not known, so that this is reported.
                is_known = not factor.value.inputs >> position or (
                    (node := variable.latest(index)) and node.position < position
                )
                if is_known and factor.value is not ABSENT:
                    repeated.append(factor)
        return once + repeated

    def of(self, atom: n.Expression, scope: Scope) -> list[tuple[Factor, n.Expression, Scope]]:
        """An atom's factor, or one for each time of its window, with what it was resolved from."""
        expression, encoding, degree, wrapper = atom, "", 0, "{}"
        if isinstance(atom, n.Call) and atom.function.name in ENCODINGS:
            encoding, degree = atom.function.name, _degree(atom)
            expression, wrapper = atom.arguments[0], f"{encoding}({{}}{f', {degree}' * bool(degree)})"
        elif isinstance(atom, n.Call) and atom.function.name == "I" and len(atom.arguments) == 1:
            expression, wrapper = atom.arguments[0], "I({})"
        scopes = [scope]
        if any(open_windows(expression)):
            self.resolver.resolve(expression, scope._replace(back=0))  # checks the names of an empty window
            scopes = [scope._replace(back=back) for back in self.resolver.offsets(expression, scope)]

        made = []
        for within in scopes:
            value = self.resolver.resolve(expression, within)
            name, index = self._name(expression, within, value)
            coding = encoding or "factor" * (value is not INVALID and self._is_category(expression))
            made.append((self._make(name, index, value, coding, degree, wrapper), expression, within))
        return made

    def _is_category(self, expression: n.Expression) -> bool:
        """What only picks among a category's values is a category too, though its levels be numbers."""
        waiting, seen = [expression], set()
        while waiting:
            part = waiting.pop()
            if isinstance(part, n.Operation) and part.operator == "if":
                waiting += part.operands[1:]
            elif isinstance(part, n.Call) and part.function.name in ("first", "last", "coalesce"):
                waiting += part.arguments
            elif isinstance(part, n.Reference) and (name := n.name_of(part).name) not in seen:
                seen.add(name)
                if (variable := self._variable(part)) and variable.kind == "category":
                    return True
                if name in self.resolver.features:
                    waiting.append(self.resolver.features[name].expression)
        return False

    def _variable(self, expression: n.Expression) -> Variable | None:
        if not isinstance(expression, n.Reference):
            return None
        return self.timeline.variables.get(n.name_of(expression).name)

    def _name(self, expression: n.Expression, scope: Scope, value: Value) -> tuple[str, int | None]:
        is_fixed = isinstance(expression, n.Subscript) and not self.resolver.is_relative(expression.at)
        if isinstance(expression, n.Window) and expression.end and not self.resolver.is_relative(expression.end):
            if self.resolver.from_opening(expression.end):
                return f"{expression.name.name}[{expression.end.span.text}{f'-{scope.back}' * bool(scope.back)}]", None
            # A pooled fit matches terms by name, and these stay at their own times.
            index = self.resolver.index_of(expression, scope)
            time = literal(self.timeline.times[index]) if index >= 0 else "initially"
            return f"{expression.name.name}[{time}]", None
        if isinstance(expression, n.Reference) and not is_fixed and value.op != "invalid":
            name = n.name_of(expression).name
            variable = self.timeline.variables.get(name)
            return name, None if variable and not variable.repeated else self.resolver.index_of(expression, scope)
        if isinstance(expression, n.Subscript):  # perhaps a group's member, under the group's span
            return f"{expression.name.name}[{expression.at.span.text}]", None
        return expression.span.one_line, None if scope.back is None else scope.now - scope.back

    def fallback(self, factor: Factor, expression: n.Expression, scope: Scope, step_end: Node) -> Factor:
        """The factor as it is known at the end of an earlier step."""
        limit = step_end.position + 1
        value = self.resolver.resolve(expression, scope._replace(limit=limit))
        name, index = f"{factor.name} as of {step_end.name}", factor.index
        if variable := self._variable(expression):
            latest = variable.latest_before(limit)
            name, index = variable.name, latest.index if latest else -1
        return self._make(name, index, value, factor.encoding, factor.degree, factor.wrapper)


def _degree(call: n.Call) -> int:
    function = call.function.name
    extra = [*call.arguments[1:], *(value for name, value in call.keywords if name.name in ("df", "degree"))]
    well_formed = call.arguments and len(call.arguments) + len(call.keywords) == 1 + len(extra)
    if well_formed and function == "factor" and not extra:
        return 0
    if well_formed and function != "factor" and len(extra) == 1 and isinstance(extra[0], n.Constant):  # noqa: SIM102
        if extra[0].value in range(1, limits.SPLINE_DEGREE + 1):
            return int(extra[0].value)
    hint = f"write `{function}(x, 3)`, with a whole number from 1 to {limits.SPLINE_DEGREE}"
    hint = "write `factor(x)`" if function == "factor" else hint
    raise refuse("formula", f"`{function}` has other arguments", call.span, hint)

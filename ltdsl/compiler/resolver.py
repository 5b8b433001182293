"""Turn an expression, read at one time, into a value."""

from bisect import bisect_right
from collections.abc import Hashable, Mapping

from ltdsl.compiler.declarations import Groups
from ltdsl.compiler.findings import Findings, TooLargeError, refuse, unknown
from ltdsl.compiler.operators import CHANCE, ENCODINGS, FUNCTIONS, OF_RECORDS, PARTIAL, SINCE, SUMMARIES
from ltdsl.compiler.timeline import Node, Timeline, Variable
from ltdsl.compiler.values import ABSENT, INVALID, Value, leaves
from ltdsl.compiler.windows import Scope, WindowResolver
from ltdsl.diagnostics import Span, SpecError
from ltdsl.syntax import nodes as n
from ltdsl.util import limits


def _too_deep(span: Span) -> TooLargeError:
    return TooLargeError(f"expressions and features nest more than {limits.NESTING} deep", span, "simplify them")


def _may_be_undefined(value: Value) -> bool:
    """A large value is not searched, as it would be at every time."""
    return value.op in PARTIAL or value.is_materialised or any(map(_may_be_undefined, value.operands))


class Resolver(WindowResolver):
    def __init__(
        self, timeline: Timeline, features: dict[str, n.FeatureLine], groups: Groups, findings: Findings
    ) -> None:
        super().__init__(timeline, findings)
        self.features, self.groups = features, groups
        self.code_lists: Mapping[str, Hashable] | None = None  # only within one record
        self._features: dict[tuple[str, Scope], Value] = {}
        self._initial: dict[str, bool] = {}
        self._within: list[str] = []  # the features being written out
        self._depth = 0
        self._unknown: set[Span] = set()

    def resolve(self, expression: n.Expression, scope: Scope) -> Value:
        """The value; INVALID, with the error noted, where there is none."""
        if self._depth > limits.NESTING:
            raise _too_deep(expression.span)
        self.findings.spend(self._cost, expression.span)
        self._depth += 1
        try:
            return self._resolve(expression, scope)
        except SpecError as error:
            self.findings.add(error)
        except TypeError as error:
            hint = "text can be compared with other text, by `==`, `!=` or `in`"
            self.findings.add(refuse("type", str(error), expression.span, hint))
        except ArithmeticError:
            # Undefined at this time only, as in the unused branch of `if t > 0 then log(t) else 0`.
            return self.values.missing
        finally:
            self._depth -= 1
        return INVALID

    def _resolve(self, expression: n.Expression, scope: Scope) -> Value:
        if isinstance(expression, n.Constant):
            return self.values.constant(expression.value)
        if isinstance(expression, n.Duration):
            hint = "a span follows `within` or `gap =`, or is added to a date after `on` or `from`"
            raise refuse("type", "a span of time is not a value", expression.span, hint)
        if isinstance(expression, n.Call):
            return self._call(expression, scope)
        if isinstance(expression, n.Operation) and (listed := self._listed(expression, scope)):
            return listed
        if isinstance(expression, n.Operation):
            return self._operation(expression.operator, [self.resolve(x, scope) for x in expression.operands], scope)
        if isinstance(expression, n.Name) and (special := self._special(expression, scope)):
            return special
        return self.named(n.name_of(expression), self.index_of(expression, scope), scope)

    def _listed(self, test: n.Operation, scope: Scope) -> Value | None:
        """`x in NAME`, or `x in (…)` where some of the choices are code lists."""
        if test.operator not in ("in", "listed"):
            return None
        (subject, *choices), lists, values = test.operands, self.code_lists or {}, self.values
        named = {
            choice: lists[choice.name] for choice in choices if isinstance(choice, n.Name) and choice.name in lists
        }
        if test.operator == "in" and not named:
            return None
        if self.code_lists is None or not isinstance(subject, n.Name):
            hint = "write it as in `any(dx.code in ckd)`, or after `on DATE when`; other choices stand in brackets"
            raise refuse("code-list", "a code list tests a column of dated records", test.span, hint)
        if not named:
            assert isinstance(choices[0], n.Name)
            raise unknown(choices[0], "a code list", lists, "declare it on a `codes` line")
        code = self.resolve(subject, scope)
        tests = [values.apply("listed", code, values.leaf("codes", listed)) for listed in named.values()]
        tests += [values.apply("==", code, self.resolve(choice, scope)) for choice in choices if choice not in named]
        return values.apply("or", *tests)

    def _operation(self, operator: str, operands: list[Value], scope: Scope) -> Value:
        values = self.values
        if operator == "starts with":
            if len(operands) > 2 and leaves(operands[0], *CHANCE):
                raise TypeError("a draw would be made again for each prefix")
            return values.apply("or", *(values.apply(operator, operands[0], prefix) for prefix in operands[1:]))
        value = values.apply(operator, *operands)
        if value is ABSENT and scope.skipping and scope.now >= 0 and operator in ("and", "or", "if"):
            partial = values.apply(operator, *(values.missing if part is ABSENT else part for part in operands))
            return ABSENT if partial is values.missing else partial
        return value

    def _special(self, name: n.Name, scope: Scope) -> Value | None:
        for parameter, value in scope.parameters:
            if parameter == name.name:
                return self.values.constant(value)
        if name.name == self.timeline.clock and self.timeline.has_block:
            return self.time(scope.now)
        if self.timeline.openings and name.is_word("trial", "elapsed"):
            opening = self.opening(name, scope)
            return self.time(opening) if name.name == "trial" else self.values.constant(scope.now - opening)
        if name.name == "natural" and scope.deciding:
            return self.values.natural(scope.deciding)
        return scope.column(name) if scope.column else None

    def time(self, index: int) -> Value:
        if index >= len(self.timeline.times):
            return self._future()
        return ABSENT if index < 0 else self.values.constant(self.timeline.times[index])

    def _future(self) -> Value:
        return self.values.leaf("future", None, inputs=self.timeline.future)

    def named(self, name: n.Name, index: int, scope: Scope) -> Value:
        """A variable or a feature at a time."""
        if variable := self.timeline.variables.get(name.name):
            return self._variable(variable, index, scope)
        if name.name in self.features:
            within = Scope(index, untreated_before=True, skipping=scope.skipping)
            value = self._feature(name, within)
            if scope.limit is not None and value.inputs >> scope.limit:
                value = self._feature(name, within._replace(limit=scope.limit))
            # Before the first time a feature has no history to read, so a formula leaves it out.
            return ABSENT if index < self.first_index(name) and not scope.untreated_before else value
        if name.name in (*self.groups, "baseline", "history"):
            message = f"`{name.name}` stands for several variables"
            raise refuse("type", message, name.span, "it can be a term of a formula, but not part of a value")
        if name.span in self._unknown:  # finding a near name again at every time would be slow
            raise SpecError
        self._unknown.add(name.span)
        self.findings.spend(len(self.timeline.variables) + len(self.features), name.span)
        hint = "declare it on a timeline line, or as a feature"
        if name.name == "natural":
            hint = "`natural` belongs in a regime's rule"
        known = [*self.timeline.variables, *self.features, *self.groups, *dict(scope.parameters)]
        raise unknown(name, "declared", [*known, "baseline", "history"], hint)

    def value_at(self, node: Node) -> Value:
        """As a formula reads it."""
        return self._variable(node.variable, node.index, Scope(node.index))

    def _variable(self, variable: Variable, index: int, scope: Scope, filled: bool = True) -> Value:
        node = variable.latest(index) if variable.repeated else variable.nodes[0]
        if scope.limit is not None and node and node.position >= scope.limit:
            node = variable.latest_before(scope.limit)
        elif scope.limit is None and variable.repeated and index >= len(self.timeline.times):
            return self._future()
        if node is None:
            initial = self.initial_value(variable, scope.limit) if index >= -1 else ABSENT
            untreated = scope.untreated_before and variable.role == "decide" and variable.kind == "binary"
            return self.values.zero if initial is ABSENT and untreated else initial
        if not filled:
            return self.values.cell(node)
        if not variable.item.carried:
            return self.values.completed(node, self.values.cell(node))

        def element(number: int, limit: int | None) -> Value:
            return self.initial_value(variable, limit) if number < 0 else self.values.cell(variable.nodes[number])

        numbers = range(-1, bisect_right(variable.nodes, node))
        carried = self.fold("carry", element, numbers, self.blocks.setdefault(variable, {}), scope.limit)
        return self.values.completed(node, carried)

    def initial_value(self, variable: Variable, limit: int | None) -> Value:
        """The value before the first time. Nothing earlier can stand in for it, where it must fall back."""
        initially = variable.item.initially
        if initially is None:
            return ABSENT
        if isinstance(initially, n.Name) and (other := self.timeline.variables.get(initially.name)):
            value = self.values.completed(other.nodes[0], self.values.cell(other.nodes[0]))
        else:
            value = self.resolve(initially, Scope(0))
        return ABSENT if limit is not None and value.inputs >> limit else value

    def first_index(self, expression: n.Expression) -> int:
        """The first time that exists for an expression: -1 where it reads an `initially` value, and otherwise 0."""
        return -any(self._reads_initial(n.name_of(reference).name) for reference in n.references(expression))

    def _reads_initial(self, name: str) -> bool:
        if variable := self.timeline.variables.get(name):
            return variable.item.initially is not None
        if name not in self._initial:
            self._initial[name] = False  # ends a cycle, which is reported when the feature is written out
            if feature := self.features.get(name):
                if self._depth > limits.NESTING:
                    raise _too_deep(feature.name.span)
                self._depth += 1
                self._initial[name] = self.first_index(feature.expression) < 0
                self._depth -= 1
        return self._initial[name]

    def _feature(self, name: n.Name, scope: Scope) -> Value:
        key = (name.name, scope)
        if key not in self._features:
            if name.name in self._within:
                cycle = " -> ".join([*self._within[self._within.index(name.name) :], name.name])
                hint = "a running value is a summary of a window, such as `sum(x[..t])`"
                raise refuse("cycle", f"a feature is defined by itself: {cycle}", name.span, hint)
            self._within.append(name.name)
            self._features[key] = self.resolve(self.features[name.name].expression, scope)
            self._within.pop()
            # Features that were written out earlier add no depth to `resolve`, but they do to the value.
            if self._features[key].depth > 2 * limits.NESTING:
                raise _too_deep(name.span)
        return self._features[key]

    def _call(self, call: n.Call, scope: Scope) -> Value:
        function, arguments = call.function.name, call.arguments
        if call.where or call.within or function in OF_RECORDS:
            hint = "it needs a `clock`, and belongs on a timeline or `include` line: name it there, and use the name"
            raise refuse("records", "dated records cannot be read here", call.span, hint)
        if function in ENCODINGS:
            message = f"`{function}` makes a model's columns, so it cannot be part of a value"
            raise refuse("type", message, call.span, "use it as a term of a formula")
        if function not in FUNCTIONS:
            for argument in arguments:
                self.resolve(argument, scope._replace(back=0))  # its own mistakes are independent of this one
            raise unknown(call.function, "a function", [*FUNCTIONS, *ENCODINGS])
        fewest, most = FUNCTIONS[function]
        if call.keywords or not fewest <= len(arguments) <= most:
            wanted = "one argument" if most == 1 else "one or more arguments"
            raise refuse("type", f"`{function}` takes {wanted}, without names", call.span)
        kinds = ("binary", "category") if function == "bernoulli" else ("binary",)
        if function in CHANCE and not (scope.deciding and scope.deciding.variable.kind in kinds):
            raise refuse("regime", f"`{function}` belongs in the rule for a {' or '.join(kinds)} decision", call.span)
        if function in SINCE:
            return self.since(call, scope)
        if function in SUMMARIES and len(arguments) == 1:
            return self.summary(call, scope)
        if function == "missing":
            gap = self._uncarried(arguments[0], scope) or self.resolve(arguments[0], scope._replace(skipping=False))
            return self.values.apply("missing", gap)
        if function == "coalesce":
            return self.values.apply("first", *(self._if_defined(self.skippable(part, scope)) for part in arguments))
        operands = [self.resolve(argument, scope) for argument in arguments]
        return operands[0] if function == "I" else self.values.apply(function, *operands)

    def _if_defined(self, value: Value) -> Value:
        """Missing in place of the likes of 0 / 0, as `missing` sees them."""
        if value.is_stochastic or not _may_be_undefined(value):
            return value
        return self.values.apply("if", self.values.apply("missing", value), self.values.missing, value)

    def _uncarried(self, argument: n.Expression, scope: Scope) -> Value | None:
        """`missing(x)` sees the gap that `carried` or `else imputed` fills."""
        if not isinstance(argument, n.Reference) or (scope.column and isinstance(argument, n.Name)):
            return None
        variable = self.timeline.variables.get(n.name_of(argument).name)
        if not (variable and (variable.item.carried or variable.item.imputed)):
            return None
        return self._variable(variable, self.index_of(argument, scope), scope, filled=False)

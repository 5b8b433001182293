"""Expand a formula, with R's operators, into the terms of one fit."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from math import inf
from operator import itemgetter

from ltdsl.compiler.availability import Availability, Site
from ltdsl.compiler.factors import Factors
from ltdsl.compiler.findings import Findings, TooLargeError, refuse
from ltdsl.compiler.terms import Factor, Term
from ltdsl.compiler.values import ABSENT, INVALID
from ltdsl.compiler.windows import Scope
from ltdsl.diagnostics import Span
from ltdsl.syntax import nodes as n
from ltdsl.util import limits

Origins = dict[Factor, list[tuple[n.Expression, Scope]]]


class Formulas:
    def __init__(self, availability: Availability) -> None:
        self.availability, self.resolver = availability, availability.resolver
        self.factors = Factors(self.resolver)
        self.removals: dict[Span, bool] = {}  # for what follows each `-`: whether it ever takes a term away
        self._all_terms = 0

    def terms(
        self, formula: n.Formula, scope: Scope, site: Site, pooled: bool = False, fall_back: bool = False
    ) -> tuple[Term, ...]:
        """The terms at one time, each checked against what `site` knows or falling back to it.

        A pooled fit keeps the terms that are constant or absent here, as they vary over its times.
        """
        origins: Origins = {}
        terms = [term for term in self._expand(formula, scope, site, origins, 0) if term]
        self._all_terms += len(terms)
        self.resolver.findings.spend(len(terms) // 4, formula.span)
        if self._all_terms > limits.ALL_TERMS:
            message = f"with {_shown(formula)}, the study's fits hold over {limits.ALL_TERMS:,} terms"
            raise TooLargeError(message, formula.span, "use `history(2)` or summaries such as `mean(x[..t])`")

        known: dict[Factor, Factor] = {}
        misspelt = [factor for factor in origins if factor.value is INVALID and not fall_back]
        for factor in [*{factor: None for term in terms for factor in term if factor in origins}, *misspelt]:
            if fall_back and factor.value.inputs & ~site.known:
                expression, within = origins[factor][0]
                known[factor] = self.factors.fallback(factor, expression, within, site.node)
                within = within._replace(limit=site.node.position + 1)
                self.availability.check(expression, within, known[factor].value, site)
            else:
                for expression, within in origins[factor]:
                    self.availability.check(expression, within, factor.value, site)
        if known:
            terms = [tuple(known.get(factor, factor) for factor in term) for term in terms]
        terms += [extra for term in terms for extra in self._indicators(term, formula)]
        return tuple(_distinct(terms) if pooled else _informative(terms))

    def _indicators(self, term: Term, formula: n.Formula) -> list[Term]:
        """A flagged value brings its indicator, in its interactions too, so the fill has no effect."""
        if not any(factor.gap for factor in term):
            return []
        crossed: list[Term] = [()]
        for factor in term:
            choices = [factor, self.factors.indicator(factor)] if factor.gap else [factor]
            crossed = [(*partial, choice) for partial in crossed for choice in choices]
            _check_width(len(crossed), formula)
            self.resolver.findings.spend(len(crossed), formula.span)
        return [(self.factors.indicator(factor),) for factor in term if factor.gap] + crossed[1:]

    def _expand(self, formula: n.Formula, scope: Scope, site: Site, origins: Origins, depth: int) -> list[Term]:
        if depth > limits.NESTING:
            raise TooLargeError(f"a formula nests more than {limits.NESTING} deep", formula.span)
        terms: list[Term] = []
        with self.resolver.findings.collect():
            if isinstance(formula, n.Terms):
                terms = self._expand(formula.operands[0], scope, site, origins, depth + 1)
                for operator, operands in _runs(formula):
                    if operator == "^":
                        is_sum = self._is_sum(formula.operands[0], scope)
                        terms = _power(terms, is_sum, operands[0], formula, self.resolver.findings)
                        continue
                    right, held = [], set(map(_identity, terms if operator == "-" else ()))
                    for operand in operands:
                        right += (own := self._expand(operand, scope, site, origins, depth + 1))
                        if operator == "-" and not self.removals.get(operand.span):
                            self.removals[operand.span] = not held.isdisjoint(map(_identity, own))
                    terms = _combine(terms, operator, right, formula, self.resolver.findings)
                terms = _distinct(terms)
            else:
                terms = self._atom(formula, scope, site, origins)
        _check_width(len(terms), formula)
        return terms

    def _is_sum(self, formula: n.Formula, scope: Scope) -> bool:
        """Whether it stands for several terms, though at some times there may be only one."""
        if isinstance(formula, n.Terms | n.NameRange | n.Window) or self._history_lags(formula, scope) is not None:
            return True
        return self._members(formula, scope) != [formula]

    def _atom(self, atom: n.Expression | n.NameRange, scope: Scope, site: Site, origins: Origins) -> list[Term]:
        if isinstance(atom, n.Constant):
            if atom.value != 1:
                raise _no_intercept(atom.span)
            return [()]
        lags = self._history_lags(atom, scope)
        if lags is not None:
            history = self.factors.history(scope.now, site.known.bit_length(), lags)
            self.resolver.findings.spend(len(history) // 4, atom.span)
            # An MSM or a numerator may not use all that stands before its last decision.
            unknown = ~site.known
            for factor in history:
                if factor.value.inputs & unknown:
                    origins.setdefault(factor, []).append((self._written_out(factor, scope, atom.span), scope))
            return [(factor,) for factor in history]
        terms: list[Term] = []
        for member in self._members(atom, scope):
            for factor, expression, within in self.factors.of(member, scope):
                self.resolver.findings.spend(1, atom.span)
                origins.setdefault(factor, []).append((expression, within))
                if factor.value is not INVALID:
                    terms.append((factor,))
        return terms

    def _written_out(self, factor: Factor, scope: Scope, span: Span) -> n.Reference:
        """One of `history`'s factors, as a reference under its span."""
        name, clock = n.Name(span, factor.name), n.Name(span, self.resolver.timeline.clock)
        if factor.index is None:
            return name
        return n.Subscript(span, name, n.Operation(span, "-", (clock, n.Constant(span, scope.now - factor.index))))

    def _history_lags(self, atom: n.Formula, scope: Scope) -> float | None:
        """The lags of `history` or `history(…)`, and None for any other atom."""
        if isinstance(atom, n.Name) and atom.name == "history" and not self._declared("history", scope):
            return inf
        if not (isinstance(atom, n.Call) and atom.function.name == "history"):
            return None
        match atom.arguments:
            case [n.Constant(value=float(lags))] if (lags.is_integer() or lags == inf) and not atom.keywords:
                return lags
        raise refuse("formula", "`history` takes a number of earlier times", atom.span, "write `history(1)`")

    def _declared(self, name: str, scope: Scope) -> bool:
        resolver = self.resolver
        return name in resolver.timeline.variables or name in resolver.features or name in dict(scope.parameters)

    def _members(self, atom: n.Expression | n.NameRange, scope: Scope) -> list[n.Expression]:
        """What a range, a group or `baseline` stands for, each under the atom's own span."""
        if isinstance(atom, n.NameRange):
            return list(atom.names)
        if not isinstance(atom, n.Reference) or self._declared(name := n.name_of(atom).name, scope):
            return [atom]
        if name in self.resolver.groups:
            return [renamed(atom, member.name) for member in self.resolver.groups[name]]
        return [renamed(atom, v.name) for v in self.factors.baseline()] if name == "baseline" else [atom]


def renamed(reference: n.Reference, name: str) -> n.Reference:
    """The same reference, to another name."""
    other = n.Name(n.name_of(reference).span, name)
    if isinstance(reference, n.Subscript):
        return n.Subscript(reference.span, other, reference.at)
    return n.Window(reference.span, other, reference.start, reference.end) if isinstance(reference, n.Window) else other


def _runs(formula: n.Terms) -> Iterator[tuple[str, list[n.Formula]]]:
    """Each operator with its operand. Terms that are removed in a row go in one pass."""
    for operator, run in groupby(zip(formula.operators, formula.operands[1:], strict=True), key=itemgetter(0)):
        operands = [operand for _, operand in run]
        yield from [(operator, operands)] if operator == "-" else ((operator, [operand]) for operand in operands)


def _combine(left: list[Term], operator: str, right: list[Term], formula: n.Formula, findings: Findings) -> list[Term]:
    factors = 0 if operator == "+" else sum(map(len, left))
    findings.spend(1 + (len(right) + factors * (1 if operator == "-" else len(right))) // 4, formula.span)
    if operator == "+":
        left += right
        return left
    if operator == "-":
        if () in right:
            raise _no_intercept(formula.span)
        removed = set(map(_identity, right))
        return [term for term in left if _identity(term) not in removed]
    _check_width(len(left) * len(right), formula)
    crossed = [tuple(dict.fromkeys(a + b)) for a in left for b in right]
    return _distinct(crossed if operator == ":" else left + right + crossed)


def _identity(term: Term) -> frozenset[object]:
    return frozenset(factor.meaning if factor.value.inputs else factor for factor in term)


def _power(terms: list[Term], is_sum: bool, degree: n.Formula, formula: n.Terms, findings: Findings) -> list[Term]:
    is_one_value = len(terms) == 1 and not is_sum  # a sum may be short at first
    if is_one_value or not (isinstance(degree, n.Constant) and degree.value in range(1, 10)):
        raise refuse("formula", "in a formula, `^` crosses a sum of terms", formula.span, "a power is written `I(x^2)`")
    crossed = terms
    for _ in range(int(degree.value) - 1):
        crossed = _combine(crossed, "*", terms, formula, findings)
    return crossed


def _distinct(terms: Iterable[Term]) -> list[Term]:
    distinct: dict[frozenset[Factor], Term] = {}
    for term in terms:
        distinct.setdefault(frozenset(term), term)
    return list(distinct.values())


def _informative(terms: list[Term]) -> list[Term]:
    """Leave out what reaches before the first time or is the same for everyone, and merge equal terms."""
    merged: dict[object, Term] = {}
    for term in terms:
        if len(term) == 1 and term[0].value.inputs:
            merged.setdefault(term[0].meaning, term)
            continue
        fixed = [factor for factor in term if not factor.value.inputs]
        if any(f.value is ABSENT or f.value.leaf is None or (f.value.leaf == 0 and not f.encoding) for f in fixed):
            continue
        if varying := tuple(factor for factor in term if factor.value.inputs):
            meanings = [factor.meaning for factor in varying]
            merged.setdefault(meanings[0] if len(varying) == 1 else frozenset(meanings), varying)
    return list(merged.values())


def _check_width(terms: int, formula: n.Formula) -> None:
    if terms > limits.FIT_COLUMNS:
        message = f"{_shown(formula)} stands for more than {limits.FIT_COLUMNS:,} terms in one fit"
        raise TooLargeError(message, formula.span, "use `history(2)`, summaries or fewer interactions")


def _shown(formula: n.Formula) -> str:
    text = formula.span.text
    if isinstance(formula, n.Call) and formula.function.name not in text:
        return f"`history`, the default model for `{text}`,"
    return f"`{text}`" if len(text) < 60 else f"`{text[:59]}…`"


def _no_intercept(span: Span) -> Exception:
    hint = "`1` alone is a model without covariates; arithmetic goes in `I(…)`"
    return refuse("formula", "every model has an intercept, and no other number is a term", span, hint)

"""What a regime can decide for each person at a node, and with what probability."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ltdsl.compiler.program import Regime
from ltdsl.compiler.stochastic import StochasticRule
from ltdsl.compiler.timeline import Node
from ltdsl.compiler.values import Value
from ltdsl.diagnostics import DataError, Diagnostic
from ltdsl.engine.context import Context
from ltdsl.engine.nuisance.denominators import Probabilities, of_observed
from ltdsl.util.arrays import Flags, Floats, Numbers, Rows, indices

LEAST_FITTED = 1e-16  # a fitted probability can round to 0


class Draw(NamedTuple):
    """One branch of a rule, for some people."""

    decision: Numbers
    probability: Floats | float = 1.0
    gradient: Floats | None = None  # of the probability, in the propensity: only `odds` has one


class Rule(NamedTuple):
    """A regime's rule at one node."""

    context: Context
    regime: Regime
    node: Node
    probabilities: Probabilities

    def draws(self, rows: Rows, stochastic: StochasticRule | None = None) -> list[Draw]:
        """By default, on each person's observed history and natural decision."""
        if stochastic is None:
            if self.regime.is_fixed(self.node):
                return [Draw(self._numbers(self.regime.rules[self.node].value, rows))]
            stochastic = self.regime.stochastic[self.node].given(self.context.program.values, self.node)
        treated, gradient = self._tilted(stochastic.odds, rows) if stochastic.odds else (None, None)
        draws = []
        for chance, decision, tilt in stochastic.branches:
            p = self._amount(chance, rows)
            if np.any(wrong := (p < 0) | (p > 1)):
                raise self._wrong("`bernoulli` a probability outside 0..1", rows, wrong, "bound it by `min` and `max`")
            draw = Draw(self._numbers(decision, rows), p)
            if treated is not None and gradient is not None:
                draw = Draw(
                    draw.decision, *((p * treated, p * gradient) if tilt else (p * (1 - treated), -p * gradient))
                )
            draws.append(draw)
        return draws

    def ratio(self, rows: Rows, members: Flags | None = None) -> Floats:
        """For a discrete decision: the probability of the observed one under the regime, over its fitted one.

        With `members` (levels, people), only the natural decisions that put a person in the target population count.
        """
        context, node, values = self.context, self.node, self.context.program.values
        stochastic, taken = self.regime.stochastic[node], context.observed(node)[rows]

        def chance_of_taken(given: StochasticRule) -> Floats:
            chances = (draw.probability * (draw.decision == taken) for draw in self.draws(rows, given))
            return sum(chances, np.zeros(len(taken)))

        def counts(natural: Value) -> Flags | bool:
            if members is None:
                return True
            level = np.searchsorted(context.levels(node.variable), context.cohort.array(natural)[0][rows])
            return np.asarray(members[level, indices(rows)])

        ratio = chance_of_taken(stochastic.given(values, node)) * counts(values.cell(node))
        fitted = node in self.probabilities  # without a fit, only who can be a follower is asked
        own = np.maximum(of_observed(context, node, self.probabilities, rows), LEAST_FITTED) if fitted else 0.5
        if not stochastic.reads_natural:
            ratio /= own
        else:  # to those who keep their decision come those who are moved to it from another
            for other, share in self._other_naturals(rows, own):
                ratio += share / own * chance_of_taken(stochastic.given(values, node, other)) * counts(other)
        return ratio if fitted else np.sign(ratio)

    def chances(self, rows: Rows) -> Floats:
        """(levels, people): the probability that the regime gives each level of a discrete decision."""
        context, node, stochastic = self.context, self.node, self.regime.stochastic.get(self.node)

        def of_each(given: StochasticRule | None) -> Floats:
            choices = context.levels(node.variable)[:, None]
            return np.asarray(sum(draw.probability * (choices == draw.decision) for draw in self.draws(rows, given)))

        if not (stochastic and stochastic.reads_natural):
            return of_each(None)
        own, values = of_observed(context, node, self.probabilities, rows), context.program.values
        others = (
            share * of_each(stochastic.given(values, node, other)) for other, share in self._other_naturals(rows, own)
        )
        return sum(others, own * of_each(None))

    def _other_naturals(self, rows: Rows, own: Floats | float) -> Iterator[tuple[Value, Floats | float]]:
        """The decisions that these people did not take, each with its probability."""
        context, node, values = self.context, self.node, self.context.program.values
        cell, fitted = values.cell(node), self.probabilities.get(node)
        if node.variable.kind == "binary":
            yield values.apply("not", cell), 1 - own
            return
        for k, level in enumerate(context.levels(node.variable)):
            other = values.constant(context.cohort.level(cell, level) if context.cohort.is_text(cell) else level)
            yield other, (context.observed(node)[rows] != level) * (own if fitted is None else fitted[k][rows])

    def check(self) -> None:
        """For everyone followed, the rule gives a value that the decision can have."""
        context, node, rule = self.context, self.node, self.regime.rules[self.node]
        values, everyone = context.program.values, slice(0, context.sample.followed[node.position])
        decisions = [rule.value]
        if rule.value.is_stochastic:
            decisions = [branch.decision for branch in self.regime.stochastic[node].given(values, node).branches]
        is_text = context.cohort.is_text(values.cell(node))
        for decision in decisions:
            if decision is not values.missing and context.cohort.is_text(decision) != is_text:
                held, wanted = ("text", "numbers") if is_text else ("numbers", "text")
                message = f"`{node.name}` holds {held}, but the regime `{self.regime.name}` gives it {wanted}"
                raise DataError(Diagnostic("wrong-type", message, rule.span, "write its levels as the table does"))
            if node.variable.kind == "binary" and not (decision.is_constant and decision.leaf in (0, 1)):
                given = context.cohort.array(decision)[0][everyone]
                if (wrong := (given != 0) & (given != 1) & np.isfinite(given)).any():
                    what = f"`{node.name}` a value other than 0 or 1"
                    raise self._wrong(what, everyone, wrong, "compare it with something, as in `x > 0`")

    def _tilted(self, odds: Value, rows: Rows) -> tuple[Floats, Floats]:
        """The probability of treatment with its odds multiplied by δ, and its gradient in the propensity g."""
        delta, g = self._amount(odds, rows), self.probabilities[self.node][rows]
        if np.any(wrong := delta <= 0):
            raise self._wrong("`odds` a number that is not positive", rows, wrong, "for no treatment, write 0")
        scale = delta * g + (1 - g)
        return delta * g / scale, delta / scale**2

    def _amount(self, value: Value, rows: Rows) -> Numbers:
        """A constant stays one number."""
        return np.array(value.leaf) if isinstance(value.leaf, float) else self._numbers(value, rows)

    def _numbers(self, value: Value, rows: Rows) -> Numbers:
        named = self.regime.rules[self.node]._replace(value=value)
        return self.context.cohort.numbers(named, rows, f"the regime `{self.regime.name}`")

    def _wrong(self, what: str, rows: Rows, wrong: Numbers, hint: str) -> DataError:
        when, who = self.context.program.timeline.at(self.node), self.context.cohort.who(indices(rows)[wrong])
        message = f"the regime `{self.regime.name}` gives {what}{when}, for {who}"
        return DataError(Diagnostic("wrong-value", message, self.regime.rules[self.node].span, hint))

"""Regimes made ready for an estimator: their weights, their outcomes, and the followers who support each estimate."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ltdsl.compiler.program import Regime, Step
from ltdsl.compiler.timeline import Node, Variable
from ltdsl.diagnostics import DataError, Diagnostic
from ltdsl.engine.context import Context
from ltdsl.engine.family import Family, family_of
from ltdsl.engine.findings import Log, Note
from ltdsl.engine.nuisance.denominators import Probabilities
from ltdsl.engine.nuisance.population import chance_of_membership
from ltdsl.engine.nuisance.weights import Followers, RegimeWeights, at_horizons, follow_all
from ltdsl.engine.sample import EffectiveSize
from ltdsl.util.arrays import Numbers

FEW = 20  # effective followers
FEW_EVENTS = 5
MUCH_TRUNCATED = 0.1  # of the weight


class Support(NamedTuple):
    """One regime at one horizon."""

    followers: int  # kept to it, uncensored, until the horizon or an event
    events: int | None  # among them, for a risk
    truncated: float  # the share of their weights
    truncated_weight: float  # the share of all their weight that the truncated ones hold
    people: EffectiveSize
    units: EffectiveSize  # without clusters, the same
    fewest: float  # effective followers: in all, or among those still at risk at the last step
    has_estimate: bool
    varies: bool  # their outcome
    has_interval: bool
    mean_weight: tuple[float, float] = (1.0, 0.0)  # in nested trials: over the person-trials, and its standard error

    @property
    def has_few_events(self) -> bool:
        return self.events is not None and self.events < FEW_EVENTS


class Batch(NamedTuple):
    """Regimes that cut the timeline into the same steps."""

    regimes: Sequence[Regime]
    steps: Sequence[Step]  # those at which anyone is still followed
    horizons: Sequence[Node]
    family: Family
    outcomes: Numbers  # (horizons, people)
    weights: Mapping[Regime, RegimeWeights]
    support: Mapping[Regime, Mapping[Node, Support]]
    probabilities: Probabilities  # what `odds` tilts
    entering: Mapping[Regime, Followers]  # those who stand for a target population before any step, if there is one
    outcome: Variable  # the study's, or a competing event

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.horizons), len(self.regimes), self.outcomes.shape[1]

    def after(self, step: Step) -> slice:
        """Of the horizons."""
        return slice(sum(horizon.position < step.start for horizon in self.horizons), len(self.horizons))

    def untruncated(self, context: Context) -> "Batch":
        weights = {r: {step: own.untruncated() for step, own in self.weights[r].items()} for r in self.regimes}
        support = {r: dict(_support(context, weights[r], self.horizons, self.outcomes, self.family)) for r in weights}
        return self._replace(weights=weights, support=support)

    def arriving(self, regime: Regime, step: Step) -> Followers:
        """Those who followed the regime up to a step. Some may have had an event since."""
        if place := self.steps.index(step):
            return self.weights[regime][self.steps[place - 1]]
        return self.entering.get(regime) or Followers(np.arange(rows := self.outcomes.shape[1]), np.ones(rows))

    def only(self, regimes: Sequence[Regime], horizons: Sequence[Node]) -> "Batch":
        """The horizons must include its last."""
        y = self.outcomes if horizons == self.horizons else self.outcomes[list(map(self.horizons.index, horizons))]
        support = {regime: {node: self.support[regime][node] for node in horizons} for regime in regimes}
        weights = {regime: self.weights[regime] for regime in regimes}
        return self._replace(regimes=regimes, horizons=horizons, outcomes=y, weights=weights, support=support)


def prepare(
    context: Context, regimes: Iterable[Regime], horizons: Sequence[Node], probabilities: Probabilities
) -> tuple[list[Batch], Log]:
    """Follow each regime as far as the last horizon."""
    if not context.sample.population_share:  # as in a bootstrap replicate
        raise DataError(Diagnostic("target-population", "nobody is in the target population"))
    weights, findings = follow_all(context, regimes, horizons[-1], probabilities)
    return batches_of(context, weights, context.program.timeline.outcome, horizons, probabilities), findings


def batches_of(
    context: Context,
    weights: Mapping[Regime, RegimeWeights],
    outcome: Variable,
    horizons: Sequence[Node],
    probabilities: Probabilities,
) -> list[Batch]:
    y, family, batches = context.outcomes(outcome, horizons), family_of(outcome), []
    for cut in dict.fromkeys(map(tuple, weights.values())):
        own = {regime: by_step for regime, by_step in weights.items() if tuple(by_step) == cut}
        steps = [step for step in cut if context.sample.followed[step.start]]
        support = {regime: dict(_support(context, own[regime], horizons, y, family)) for regime in own}
        entering = {regime: _entering(context, regime, probabilities) for regime in own if context.sample.population}
        batches.append(Batch(list(own), steps, horizons, family, y, own, support, probabilities, entering, outcome))
    return batches


def _entering(context: Context, regime: Regime, probabilities: Probabilities) -> Followers:
    """Weighted by π, so as to add up to the target population."""
    sample = context.sample
    assert sample.population
    chance = chance_of_membership(sample.population, regime, probabilities)
    people = np.flatnonzero(chance)
    return Followers(people, chance[people] * (sample.population_share / sample.mean(chance)))


def support_of(batches: Iterable[Batch]) -> dict[Regime, Mapping[Node, Support]]:
    return {regime: own for batch in batches for regime, own in batch.support.items()}


def weights_of(batches: Iterable[Batch]) -> dict[Regime, RegimeWeights]:
    return {regime: own for batch in batches for regime, own in batch.weights.items()}


def _support(
    context: Context, weights: RegimeWeights, horizons: Sequence[Node], outcomes: Numbers, family: Family
) -> Iterator[tuple[Node, Support]]:
    sample = context.sample
    deserted = [step.start for step, kept in weights.items() if sample.followed[step.start] and not len(kept.people)]
    plain, marked = (at_horizons(context, weights, horizons, marked) for marked in (False, True))
    for horizon, y, weight, marks in zip(horizons, outcomes, plain, marked, strict=True):
        people = np.flatnonzero(weight > 0)
        followers, seen = sample.head_count(people), y[people]
        has_estimate = bool(followers) and not (deserted and deserted[0] < horizon.position)
        varies = has_estimate and bool(seen.min() < seen.max())
        theirs, weight, capped = sample.among(people), weight[people], np.isinf(marks[people])
        size = theirs.effective_size(weight, clustered=False)
        units = size if sample.cluster is None else theirs.effective_size(weight)
        # Those who had an early event count as followers, but cannot stand for the rest.
        last = max((step.start for step in weights if step.start < horizon.position), default=0)
        late, fewest = np.searchsorted(people, sample.followed[last]), size.effective
        if 0 < late < len(people):
            fewest = min(fewest, sample.among(people[:late]).effective_size(weight[:late], clustered=False).effective)
        # The textbook variance takes no notice of one unit that holds all the weight.
        has_interval = varies and (units.effective >= 1 + 1e-9 or context.settings.variance == "influence")
        truncated = sample.head_count(people[capped]) / max(followers, 1)
        held = float(theirs.mean(weight * capped) / theirs.mean(weight)) if truncated else 0.0
        events = sample.head_count(people[seen == 1]) if family.is_risk else None
        found = Support(followers, events, truncated, held, size, units, fewest, has_estimate, varies, has_interval)
        yield horizon, found


def support_notes(context: Context, batches: Iterable[Batch]) -> Iterator[Note]:
    for regime, by_horizon in support_of(batches).items():
        for horizon, support in by_horizon.items():
            if not support.has_estimate:
                message = f"nobody still at risk follows `{regime.name}` to the outcome<when>"
                message += ", so it has no estimate there"
                hint = "the data say nothing about this regime: loosen it"
                hint += ", or ask for earlier times" * context.program.timeline.outcome.repeated
                yield Note(Diagnostic("no-followers", message, regime.span, hint, "warning"), [horizon])
            elif not support.has_interval:
                why = "no follower has the outcome" if support.events == 0 else "all followers have the same outcome"
                if support.varies:
                    why = f"one {'person' if context.sample.cluster is None else 'cluster'} holds all the weight"
                message = f"under `{regime.name}`, {why}<when>, so it has no interval there"
                hint = "a standard error would be 0, which is no measure of the uncertainty"
                yield Note(Diagnostic("no-interval", message, regime.span, hint, "warning"), [horizon])


def caution(supports: Iterable[Support]) -> str | None:
    """What carries an estimate that rests on these regimes, if it is not their followers at large."""
    estimated = [support for support in supports if support.has_estimate]
    said = ["few followers"] * any(support.fewest < FEW for support in estimated)
    said += ["few events"] * any(support.has_few_events for support in estimated)
    said += ["truncation"] * any(support.truncated_weight >= MUCH_TRUNCATED for support in estimated)
    return ", ".join(said) or None

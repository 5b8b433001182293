"""How many people stand behind each estimate, and whether that is enough to give one."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ltdsl.compiler.program import Regime
from ltdsl.compiler.timeline import Node
from ltdsl.diagnostics import Diagnostic
from ltdsl.engine.context import Context
from ltdsl.engine.inference.robust import Leaning, leaning, units_of
from ltdsl.engine.interface import Sample
from ltdsl.engine.nuisance.weights import Weights, at_horizons
from ltdsl.util.arrays import Integers, Numbers

FEW = 20  # effective followers
FEW_EVENTS = 5
MUCH_TRUNCATED = 0.1  # of the weight
_MOST_CORRELATION = 0.5  # of two risks that rest on few events


class Support(NamedTuple):
    """One regime at one horizon."""

    followers: int  # kept to it, uncensored, until the horizon or an event
    events: int | None  # among them, for a risk
    truncated: float  # the share of their weights
    has_estimate: bool
    has_interval: bool
    truncated_weight: float  # the share of all their weight that the truncated ones hold
    leaning: Leaning
    fewest: float  # effective followers: in all, or among those still at risk at the last step

    @property
    def has_few_events(self) -> bool:
        return self.events is not None and self.events < FEW_EVENTS


def caution(behind: Iterable[Support]) -> str | None:
    """What carries an estimate that rests on these regimes, if it is not their followers at large."""
    estimated = [one for one in behind if one.has_estimate]
    said = ["few followers"] * any(one.fewest < FEW for one in estimated)
    said += ["few events"] * any(one.has_few_events for one in estimated)
    said += ["truncation"] * any(one.truncated_weight >= MUCH_TRUNCATED for one in estimated)
    return ", ".join(said) or None


def cautious_contrast(
    estimate: float, variance: float, parts: Sequence[float], behind: Sequence[Support], is_robust: bool
) -> tuple[float, float]:
    """Two regimes' contrast and its variance, given the `parts` of that variance that each would have alone."""
    if cancels := max(variance, estimate**2) < 1e-10 * sum(parts):
        estimate = variance = 0.0  # rounding must not pass for an effect
    have_parted = len({(one.followers, one.leaning) for one in behind}) > 1
    if is_robust and have_parted and (cancels or any(one.has_few_events for one in behind)):
        # A few events that both regimes share would cancel, and hide how little is known of the rest.
        variance = max(variance, sum(parts) - 2 * _MOST_CORRELATION * (parts[0] * parts[1]) ** 0.5)
    return estimate, variance


def support(
    context: Context, regime: Regime, weights: Weights, horizons: Sequence[Node], outcomes: Numbers
) -> list[Support]:
    sample = context.sample
    is_risk = context.program.timeline.outcome.kind == "binary"
    deserted = [step.start for step, kept in weights.items() if sample.followed[step.start] and not len(kept.people)]
    found = []
    plain, marked = (at_horizons(context, weights, horizons, marked) for marked in (False, True))
    for horizon, y, weight, marks in zip(horizons, outcomes, plain, marked, strict=True):
        people = np.flatnonzero(weight > 0)
        followers, seen = sample.head_count(people), y[people]
        has_estimate = bool(followers) and not (deserted and deserted[0] < horizon.position)
        varies = has_estimate and bool(seen.min() < seen.max())
        theirs, weight, capped = _among(sample, people), weight[people], np.isinf(marks[people])
        leans = leaning(weight, theirs)
        # Those who had an early event count as followers, but cannot stand for the rest.
        last = max((step.start for step in weights if step.start < horizon.position), default=0)
        late, fewest = np.searchsorted(people, sample.followed[last]), leans.people.effective
        if 0 < late < len(people):
            fewest = min(fewest, units_of(weight[:late], _among(sample, people[:late]), clustered=False).effective)
        # The textbook variance takes no notice of this.
        is_alone = leans.units.effective < 1 + 1e-9 and context.program.settings.variance != "influence"
        truncated = sample.head_count(people[capped]) / max(followers, 1)
        held = float(theirs.mean(weight * capped) / theirs.mean(weight)) if truncated else 0.0
        events = sample.head_count(people[seen == 1]) if is_risk else None
        found.append(Support(followers, events, truncated, has_estimate, varies and not is_alone, held, leans, fewest))
        if not has_estimate:
            message = f"nobody still at risk follows `{regime.name}` to the outcome<when>, so it has no estimate there"
            hint = "the data say nothing about this regime: loosen it"
            hint += ", or ask for earlier times" * context.program.timeline.outcome.repeated
            context.notes.add(Diagnostic("no-followers", message, regime.span, hint, "warning"), [horizon])
        elif is_alone or not varies:
            why = "no follower has the outcome" if events == 0 else "all followers have the same outcome"
            if varies:
                why = f"one {'person' if sample.cluster is None else 'cluster'} holds all the weight"
            message = f"under `{regime.name}`, {why}<when>, so it has no interval there"
            hint = "a standard error would be 0, which is no measure of the uncertainty"
            context.notes.add(Diagnostic("no-interval", message, regime.span, hint, "warning"), [horizon])
    return found


def _among(sample: Sample, people: Integers) -> Sample:
    def theirs(values: Any) -> Any:
        return None if values is None else values[people]

    return Sample([len(people)], theirs(sample.frequency), theirs(sample.weight), theirs(sample.cluster))

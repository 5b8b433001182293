"""How many people stand behind each estimate, and whether that is enough to give one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ltdsl.arrays import Numbers
from ltdsl.compiler.program import Regime
from ltdsl.compiler.timeline import Node
from ltdsl.diagnostics import Diagnostic
from ltdsl.engine.context import Context
from ltdsl.engine.weights import Weights, at_horizons


class Support(NamedTuple):
    """One regime at one horizon."""

    followers: int  # kept to it, uncensored, until the horizon or an event
    events: int | None  # among them, for a risk
    truncated: float  # the share of their weights
    has_estimate: bool
    has_interval: bool


def support(
    context: Context, regime: Regime, weights: Weights, horizons: Sequence[Node], outcomes: Numbers
) -> list[Support]:
    sample = context.sample
    is_risk = context.program.timeline.outcome.kind == "binary"
    deserted = [step.start for step, kept in weights.items() if sample.followed[step.start] and not len(kept.people)]
    found = []
    for horizon, y, weight in zip(horizons, outcomes, at_horizons(context, weights, horizons, True), strict=True):
        people = np.flatnonzero(weight > 0)
        followers, seen = sample.head_count(people), y[people]
        has_estimate = bool(followers) and not (deserted and deserted[0] < horizon.position)
        has_interval = has_estimate and bool(seen.min() < seen.max())
        truncated = sample.head_count(people[np.isinf(weight[people])]) / max(followers, 1)
        events = sample.head_count(people[seen == 1]) if is_risk else None
        found.append(Support(followers, events, truncated, has_estimate, has_interval))
        if not has_estimate:
            message = f"nobody follows `{regime.name}` to the outcome<when>, so it has no estimate there"
            hint = "the data say nothing about this regime: loosen it, or ask for earlier times"
            context.notes.add(Diagnostic("no-followers", message, regime.span, hint, "warning"), [horizon])
        elif not has_interval:
            why = "no follower has the outcome" if events == 0 else "all followers have the same outcome"
            message = f"under `{regime.name}`, {why}<when>, so it has no interval there"
            hint = "a standard error would be 0, which is no measure of the uncertainty"
            context.notes.add(Diagnostic("no-interval", message, regime.span, hint, "warning"), [horizon])
    return found

"""The outcome at each horizon, on the scale on which it is modelled."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ltdsl.compiler.timeline import Node, Variable
from ltdsl.engine.context import Context
from ltdsl.engine.nuisance.denominators import observed
from ltdsl.learners.links import Link
from ltdsl.util.arrays import Floats, Numbers


class Scale(NamedTuple):
    """The outcome is `low + width × modelled`."""

    link: Link
    low: float = 0.0
    width: float = 1.0


def scale_of(outcome: Variable) -> Scale:
    if outcome.bounds:
        return Scale(Link.LOGIT, outcome.bounds[0], outcome.bounds[1] - outcome.bounds[0])
    return Scale(Link.LOGIT if outcome.kind == "binary" else Link.IDENTITY)


def outcomes(context: Context, horizons: Sequence[Node]) -> Numbers:
    """(horizons, people): 1 from an event on, and 0 after a competing event.

    A censored person's entry is never read: they are in no fit, and their weight is 0.
    """
    outcome, followed = context.program.timeline.outcome, context.sample.followed
    scale = scale_of(outcome)
    if outcome.role == "event":
        return cumulative(context, outcome, horizons)
    y = np.zeros((len(horizons), context.sample.rows), np.int8 if outcome.kind == "binary" else float)
    for row, horizon in zip(y, horizons, strict=True):
        values: Floats = observed(context, horizon).astype(float)
        row[: followed[horizon.position]] = (values - scale.low) / scale.width
    return y


def cumulative(context: Context, event: Variable, horizons: Sequence[Node]) -> Numbers:
    """(horizons, people): whether the outcome, or a competing event, has happened by each."""
    y, followed = np.zeros((len(horizons), context.sample.rows), np.int8), context.sample.followed
    for node in event.nodes:
        first = sum(horizon < node for horizon in horizons)
        y[first:, followed[node.position + 1] : followed[node.position]] = 1
    return y

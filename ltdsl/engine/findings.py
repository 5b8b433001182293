"""What a function returns beside its numbers: the fits that it made, and what it has to say."""

from collections.abc import Sequence
from typing import NamedTuple

from ltdsl.compiler.program import Fit
from ltdsl.compiler.timeline import Node
from ltdsl.diagnostics import Diagnostic
from ltdsl.learners.interface import Summary


class Note(NamedTuple):
    """In the message, `<when>` and `<names>` stand for the nodes' times and the names."""

    diagnostic: Diagnostic
    nodes: Sequence[Node] = ()
    names: Sequence[str] = ()


class Response(NamedTuple):
    """Which of a batch's regressions this is. A denominator has no method or horizon."""

    method: str | None = None
    regime: str | None = None
    horizon: float | None = None
    level: str | None = None  # of a categorical decision


class Fitted(NamedTuple):
    """The record of one fit."""

    fit: Fit
    stratum: str | None
    fold: int
    rows: int
    responses: Sequence[Response]
    summary: Summary


Log = list[Note | Fitted]

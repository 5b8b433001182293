"""What a function returns beside its numbers: the fits that it made, and what it has to say."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ltdsl.compiler.program import Fit
from ltdsl.compiler.timeline import Node, Timeline
from ltdsl.diagnostics import Diagnostic, listing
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


def said_once(findings: Log, timeline: Timeline, constant: Collection[str]) -> Iterator[Diagnostic]:
    """Names share a message only if it holds of them at the same times. A subgroup holds some `constant`."""
    times: dict[Diagnostic, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for note, nodes, names in (found for found in findings if isinstance(found, Note)):
        for name in names or [""]:
            if note.code != "aliased-term" or name.partition("[")[0] not in constant:
                times[note][name] |= {
                    node.index for node in nodes if node.variable.repeated and "<when>" in note.message
                }
    for note, by_name in times.items():
        for when in dict.fromkeys(map(frozenset, by_name.values())):
            named = listing([name for name, own in by_name.items() if name and own == when])
            yield note._replace(message=note.message.replace("<when>", timeline.when(when)).replace("<names>", named))

"""What a run has to say about its fits, gathered so that each thing is said once."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from ltdsl.compiler.timeline import Node, Timeline
from ltdsl.diagnostics import Diagnostic, listing


class Notes:
    def __init__(self, timeline: Timeline, constant: Collection[str] = ()) -> None:
        self._timeline = timeline
        self._constant = constant  # variables that a subgroup holds fixed, which goes without saying
        # For each note, the nodes at which it holds of each name; under None, if it has no names.
        self._nodes: dict[Diagnostic, dict[str | None, set[Node]]] = defaultdict(dict)

    def add(self, note: Diagnostic, nodes: Iterable[Node] = (), names: Iterable[str] = ()) -> None:
        """In the message, `<when>` and `<names>` stand for the nodes' times and the names."""
        nodes, named = list(nodes), list[str | None](names)
        for name in named or [None]:
            self._nodes[note].setdefault(name, set()).update(nodes)

    def extend(self, other: "Notes", remark: str = "") -> None:
        for note, by_name in other._nodes.items():
            for name, nodes in by_name.items():
                self.add(note._replace(message=note.message + remark), nodes, [name] if name else [])

    def confine(self, code: str, nodes: Collection[Node]) -> None:
        """Say what has this code only of these nodes."""
        for note, by_name in self._nodes.items():
            if note.code == code:
                self._nodes[note] = {name: kept for name, own in by_name.items() if (kept := own.intersection(nodes))}

    def diagnostics(self) -> list[Diagnostic]:
        """Names share a message only if it holds of them at the same times."""
        said = []
        for note, by_name in self._nodes.items():
            by_times: dict[frozenset[int], list[str]] = defaultdict(list)
            for name, nodes in by_name.items():
                if note.code != "aliased-term" or (name or "").partition("[")[0] not in self._constant:
                    times = (node.index for node in nodes if node.variable.repeated and "<when>" in note.message)
                    by_times[frozenset(times)] += [name] if name else []
            for indices, names in by_times.items():
                message = note.message.replace("<when>", self._timeline.when(indices))
                said.append(note._replace(message=message.replace("<names>", listing(names))))
        return said


def merged(by_subgroup: Iterable[tuple[str | None, Notes]]) -> list[Diagnostic]:
    """What holds alike in several subgroups is said once, with their names."""
    subgroups: dict[tuple[Diagnostic, bool], list[str]] = defaultdict(list)
    for subgroup, notes in by_subgroup:
        for note in notes.diagnostics():
            subgroups[note, subgroup is None] += [subgroup] if subgroup else []
    said = []
    for (note, _), names in subgroups.items():
        where = f" (subgroups {listing(names)})" if len(names) > 1 else f" (subgroup {names[0]})" if names else ""
        said.append(note._replace(message=note.message + where))
    return said

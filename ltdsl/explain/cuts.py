"""For `ltdsl explain`: where the dated records are cut for each line."""

from collections.abc import Iterator

from ltdsl.compiler.dated import model as m
from ltdsl.diagnostics import listing


def cuts(records: m.Records) -> Iterator[str]:
    clock = records.clock
    yield f"A period opens every {clock.every.span.text} from {' '.join(clock.zero.span.text.split())}."
    alike: dict[str, dict[str, None]] = {}
    for derived in sorted(records.derived, key=lambda derived: derived.span.start):
        alike.setdefault(_place(records, derived), {})[derived.owner] = None
    for place, owners in alike.items():
        yield f"{', '.join(owners)}: {place}"
    if records.exits:
        names = ", ".join(exit.name for exit in records.exits)
        yield f"{names}: within the period; the earliest date wins, and a tie goes to the first named here"
    for name in (exit.name for exit in records.exits if exit.late):
        yield f"{name}{m.LATE}: {name} again, for those drawn to count as event-free through that period"
    yield from (f"{written}: {meaning}" for written, meaning in records.meanings)
    yield "The plan below starts from the table that these cuts make. `--person ID` shows them for one person."


def _place(records: m.Records, derived: m.Derived) -> str:
    cut, limit = derived.cut, "through" if records.sees_its_day(derived) else "before"
    if cut.at == "close":
        return "before the period closes"
    if cut.once:
        return f"{limit} time zero"
    if not cut.before:
        return f"{limit} the day on which the period opens"
    owners = list(dict.fromkeys(decision.owner for decision in reversed(cut.before)))
    decisions = listing(owners, quote="").replace(" and ", " or ")
    return f"{limit} the day on which {decisions} changed in the period before, or else a day drawn from those changes"

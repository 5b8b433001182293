"""Refuse a column of the people's table wherever it could tell of the future.

Such a column has no date of its own. Only a baseline line, or a line after the last period, can vouch for one.
"""

from collections.abc import Iterator

from ltdsl.compiler.dated import model as m
from ltdsl.compiler.dated.own_records import own_record_leaks
from ltdsl.compiler.findings import spelled
from ltdsl.compiler.operators import COMPARISONS
from ltdsl.compiler.sources import Sources
from ltdsl.compiler.timeline import Timeline
from ltdsl.compiler.values import leaves
from ltdsl.diagnostics import Diagnostic, Label, Span

_DATED_FORMS = {
    "decide": "whoever is treated later would count as treated all along, which is immortal time: "
    "write `decide {name} on DATE`, or `on time_zero when …` for an arm that is assigned at the start",
    "censor": "write `censor {name} on DATE when …`",
    "measure": "read it from a `table`, or write `measure {name} on DATE`; a constant is `baseline`, "
    "and a `feature` can compute with it",
}


def undated_uses(records: m.Records, timeline: Timeline, sources: Sources) -> Iterator[Diagnostic]:
    made, dates = set(records.columns), records.date_columns
    # The year of a birth may serve as a value too, but not that of a treatment or an exit.
    for reading in (*(d.reading for d in records.decisions), *(m.Happened(exit.date) for exit in records.exits)):
        for part in m.parts(reading.date) if isinstance(reading, m.Happened) else ():
            dates |= {name: records.dates[part] for name, _ in getattr(part, "parts", ()) if name}
    # What a `when` reads is known only on its line's date, and an exit's is the latest.
    conditions = {date: span for date, span in records.dates.items() if isinstance(date, m.Provided)}
    exits, zero = {exit.date for exit in records.exits}, (m.TimeZero(), records.zero)
    later = {
        field.leaf: (date, span)
        for date, span in sorted(conditions.items(), key=lambda entry: (entry[0] in exits, entry[0].date not in zero))
        for field in leaves(date.condition, "field")
    }
    others = {d.reading.date for d in records.derived if isinstance(d.reading, m.Happened)}
    decided = {d.reading.date for d in records.decisions if isinstance(d.reading, m.Happened)}
    for date, span in conditions.items():
        is_baseline = date.date in zero and date not in decided
        for name in (field.leaf for field in leaves(date.condition, "field")):
            if name in dates:
                yield _date_as_value(name, span, dates[name])
            elif date in others and (later[name][0] in exits or (is_baseline and later[name][0].date not in zero)):
                yield _known_later(name, span, later[name][1])
        if date in decided:
            yield from _ever_treated(date, span)

    yield from own_record_leaks(records)

    first = next((node.position for node in timeline.nodes if node.variable.repeated), len(timeline.nodes))
    refused = set()
    for node, column, span, _ in sources.readings:
        name, after = column.name, node.position > first and not node.variable.repeated
        if name in made or node.role in ("event", "competing"):
            continue
        if node.role == "decide" or (not after and (node.variable.repeated or node.role == "censor")):
            hint = _DATED_FORMS.get(node.role, "read it from a `table`").format(name=node.name)
            refused.add(node.variable)
            yield Diagnostic("look-ahead", f"`{node.name}` comes from `{name}`, which has no date", span, hint)
        elif name in dates:
            yield _date_as_value(name, span, dates[name])
        elif name in later and not after:
            yield _known_later(name, span, later[name][1])

    for variable in {node.variable: None for node in timeline.where("decide")}:
        if variable not in refused and not any(decision.owner == variable.name for decision in records.decisions):
            hint = _DATED_FORMS["decide"].format(name=variable.name)
            yield Diagnostic("look-ahead", f"`{variable.name}` comes from no dated record", variable.span, hint)


def _ever_treated(date: m.Provided, span: Span) -> Iterator[Diagnostic]:
    """A column of which a decision asks only whether it is filled in is, as a rule, the day of a later start."""
    compared = {
        field for test in leaves(date.condition, *COMPARISONS, "starts with", "listed") for field in test.operands
    }
    for test in leaves(date.condition, "missing"):
        if fields := [field.leaf for field in leaves(test, "field") if field not in compared]:
            name = spelled(fields[0])
            message = f"whether `{fields[0]}` is ever filled in is not known on the day of this decision"
            hint = f"that is immortal time: if it is the day of starting, write `on {name}`; "
            hint += "if it is no date, and was known by then, test its value"
            yield Diagnostic("look-ahead", message, span, hint)


def _date_as_value(name: str, span: Span, dated: Span) -> Diagnostic:
    hint = f"it may lie in the future, even whether it is missing: use `happened({name})` or `years_since({name})`"
    related = (Label(dated, "a date, by this line"),)
    return Diagnostic("look-ahead", f"the date column `{name}` is used as a value", span, hint, related=related)


def _known_later(name: str, span: Span, condition: Span) -> Diagnostic:
    hint = "a column that says what happened on a date is known only from that date"
    related = (Label(condition, "read here, on a later date"),)
    return Diagnostic("look-ahead", f"`{name}` is used before it is known", span, hint, related=related)

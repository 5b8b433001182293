"""Refuse a spec whose tables, clock, grid and assumptions do not fit together."""

from itertools import pairwise

from ltdsl.compiler.dated import model as m
from ltdsl.compiler.dated.reader import length
from ltdsl.compiler.findings import refuse, unknown
from ltdsl.compiler.grid import grid_of
from ltdsl.compiler.spec import Spec
from ltdsl.syntax import nodes as n
from ltdsl.util import limits

_SUBJECTS = {
    "prevalent": (("decide",), "a decision"),
    "assigned": (("decide",), "a decision"),
    "independent": (("censor",), "a censoring line"),
    "complete": (("event", "outcome", "competing", "decide"), "the outcome, a competing event or a decision"),
}


def check_undated(spec: Spec, lines: list[n.Line]) -> None:
    dated: list[n.Located] = [*spec.all(n.TableLine), *(item.on for line in lines for item in line.items if item.on)]
    dated += [line for line in spec.all(n.Data) if line.same_day]
    dated += [line for line in spec.all(n.Assume) if line.claim not in ("ignores", "complete")]
    dated += [*spec.all(n.CodesLine), *spec.all(n.Vocabulary)]
    if dated:
        hint = "add a line such as `clock every 3 months from entry_date`"
        raise refuse("records", "dated records need a clock", dated[0].span, hint)


def check_layout(spec: Spec, records: m.Records, block: n.Each, lines: list[n.Line]) -> None:
    clock, data, grid = records.clock, records.data, grid_of(block.times)
    if data.long or len(data.keys) > 1:
        hint = 'write `data "people.csv" by id`, and give dated rows a `table` line; both may name one file'
        raise refuse("records", "with a clock, `data` is the table of people", data.span, hint)
    if records.tables and not records.id:
        hint = "name the people's id column: `data by id`"
        raise refuse("records", "records are matched to people by an id", data.span, hint)
    if not 0 < records.every.in_days * len(grid) <= 365.25 * limits.YEARS:
        message = f"follow-up lasts from a day to {limits.YEARS:,} years"
        raise refuse("limit", message, clock.every.span, "check the span's unit")
    steps = {round(later - earlier, 9) for earlier, later in pairwise(grid)}
    if steps and steps != {1} and steps != {clock.every.amount}:
        hint = "count the periods, as in `1..8`, or step by the clock's own span, as in `0..21 step 3`"
        raise refuse("grid", "each time is one period of the clock", block.times.span, hint)
    for part in m.parts(records.zero):
        if isinstance(part, m.TimeZero | m.Lapse) or (isinstance(part, m.FirstRecord) and part.after_zero):
            raise refuse("cycle", "time zero is defined by itself", clock.zero.span, "use `first`, or a column")
    for unit in spec.all(n.Unit):
        if unit.role == "frequency":
            raise refuse("records", "dated records describe one person a row", unit.span, "use `weight`")
    for table in records.tables.values():
        for span in (table.lasting, table.otherwise):
            if isinstance(span, n.Duration):
                length(span)
    for stated in records.stated:
        roles, wanted = _SUBJECTS[stated.claim]
        names = [name.name for line in lines if line.role in roles for item in line.items for name in item.names]
        if stated.name.name not in names:
            spec.findings.add(unknown(stated.name, wanted, names))

"""Write the draft. Its timeline is empty, so it does not compile until the user has stated the order of events."""

from itertools import pairwise

import polars as pl

from ltdsl.compiler.findings import spelled
from ltdsl.data.errors import refuse
from ltdsl.data.header import tidy
from ltdsl.diagnostics import Source, counted, did_you_mean, listing, literal, printable
from ltdsl.draft.columns import Entry, entry, series_declaration
from ltdsl.draft.shape import Keys, find_keys, find_series, grid_of
from ltdsl.syntax.layout import formatted

_INSTRUCTIONS = """\
# TO DO: state the order of events. No table shows it, and every check and estimate rests on it.
# Write a line for each variable that you need, in the order in which they become known:
#
#   baseline NAME    known before follow-up starts
#   measure NAME     a covariate, known from this line on
#   decide NAME      a treatment decision
#   censor NAME      1 means lost from here on
#   competing NAME   an event that rules the outcome out
#   event NAME       the outcome, if it is an event that ends follow-up
#   outcome NAME     any other outcome; add `: continuous` unless it is 0 or 1
"""
_DATES = """\
# Where follow-up is given by dates, a `clock` cuts it into periods:
#
#   clock every 1 month from ENTRY_DATE
#   each t in 1..12 {
#       decide NAME on DATE
#       censor NAME on DATE
#       event  NAME on DATE when CONDITION
#   }
"""
_QUESTION = """\
# TO DO: ask the question, with your decision's name for DECISION. A variable without a `model` line is modelled
# on all that is known before it. Then check the spec with `ltdsl lint`, and the data with `ltdsl audit`.
#
#   regime always: DECISION = 1
#   regime never:  DECISION = 0
#   estimate always vs never
"""


def draft(table: pl.DataFrame, path: str, id: str | None = None, time: str | None = None) -> str:
    """`path` is the table's, as the spec should name it."""
    # A spec matches a header whatever its spaces, but has no way to write a backtick.
    unusable = [printable(name) for name in table.columns if "`" in name]
    table = pl.DataFrame({tidy(column.name): column for column in table if "`" not in column.name})
    _check_keys(table, id, time)
    keys = find_keys(table, id, time)
    names = sorted((name for name in table.columns if name not in keys), key=str.casefold)
    parts = [_head(table, path, keys), _INSTRUCTIONS]
    parts += _long(table, keys.id, keys.time, names) if keys.id and keys.time else _wide(table, names)
    if not keys.time and any(entry(name, table[name]).description.startswith("dates") for name in names):
        parts.append(_DATES)
    parts += [f"# To use the column {name}, take the backtick from its name.\n" for name in unusable]
    return formatted(Source("the draft", "\n".join([*parts, _QUESTION])))


def _check_keys(table: pl.DataFrame, id: str | None, time: str | None) -> None:
    if table.is_empty():
        raise refuse("empty", "the table has no rows", None, "check the file, or the filter that made it")
    for name in (id, time):
        if name is not None and name not in table.columns:
            hint = did_you_mean(name, table.columns, f"its columns are {listing(table.columns, 12)}")
            raise refuse("missing-column", f"the table has no column `{name}`", None, hint)
    if time and not table[time].dtype.is_numeric():
        hint = "number the visits, or read dated rows with a `table` line"
        raise refuse("wrong-type", f"the time column `{time}` does not hold numbers", None, hint)


def _head(table: pl.DataFrame, path: str, keys: Keys) -> str:
    people = table[keys.id].n_unique() if keys.id else table.height
    advice = ""
    if keys.time:
        note = f"{counted(people)} in {table.height:,} rows: one for each person and time, it seems."
    elif people < table.height:
        note = f"TO DO: `{keys.id}` repeats, but no column of times tells a person's rows apart."
        advice = "# If these are dated records, read them with a `table` line and a `clock`.\n"
    else:
        note = f"{counted(table.height, 'row', 'rows')}: one for each person, it seems."
    quote = "'" if '"' in path else '"'
    by = ", ".join(spelled(key) for key in keys if key)
    return (
        f"# {printable(note)}\n{advice}# If the keys are wrong, name them: ltdsl init DATA --id COLUMN --time COLUMN\n"
        f"data {quote}{path}{quote} {'long' if keys.time else 'wide'}{f' by {by}' * bool(by)}\n"
    )


def _long(table: pl.DataFrame, id: str, time: str, names: list[str]) -> list[str]:
    order = table[id].arg_sort()
    same_person = table[id].gather(order).eq_missing(table[id].gather(order).shift())

    def varies(name: str) -> bool:
        column = table[name].gather(order)
        return bool((column.ne_missing(column.shift()) & same_person).any())

    varying = set(filter(varies, names))
    fixed = [entry(spelled(name), table[name]) for name in names if name not in varying]
    title = "Constant within each person. That does not make one `baseline`: it may sum up what happened later."
    changing = _listed("These change within a person.", [entry(spelled(n), table[n]) for n in names if n in varying])
    if grid := grid_of(table[time]):
        return [_listed(title, fixed), _block(grid, changing)]
    note = (
        f"# TO DO: `{printable(time)}` is on no common grid. Put the rows on one, and write an `each` block;\n"
        "# or read them as dated records, with a `table` line and a `clock`.\n"
    )
    return [_listed(title, fixed), note, changing]


def _wide(table: pl.DataFrame, names: list[str]) -> list[str]:
    series = find_series(names)
    repeated = {name for family in series for name in family.columns.values()}
    singles = [name for name in names if name not in repeated]
    once = _listed("One value a person.", [entry(spelled(name), table[name]) for name in singles])
    if not series:
        return [once]
    grid = sorted({number for family in series for number in family.columns})
    entries, taken = [], {*singles, "t"}
    for prefix, suffix, columns in series:
        values = pl.concat([table[name].rename("x").to_frame() for name in columns.values()], how="vertical_relaxed")
        only = f"only at {_times(list(columns))}" * (list(columns) != grid)
        entries.append(entry(series_declaration(prefix, suffix, taken), values.to_series(), only))
        taken.add(entries[-1].declaration.partition(" ")[0].rstrip(":"))
    title = "Numbered columns. Check that each number is a time, and means the same time in all of them."
    return [once, _block(grid, _listed(title, entries))]


def _listed(title: str, entries: list[Entry]) -> str:
    if not entries:
        return ""
    width = min(40, max(len(entry.declaration) for entry in entries))
    lines = [title, "In alphabetical order, which says nothing of their order in time:"]
    lines += [f"  {entry.declaration:{width}}  # {entry.description}" for entry in entries]
    return "".join(f"# {printable(line)}\n" for line in lines)


def _block(grid: list[float] | list[int], comments: str) -> str:
    return f"each t in {_times(grid)} {{\n# TO DO: what happens at each time, in its order.\n#\n{comments}}}\n"


def _times(grid: list[float] | list[int]) -> str:
    steps = {round(later - earlier, 9) for earlier, later in pairwise(grid)}
    if len(steps) != 1 or len(grid) < 3:
        return ", ".join(map(literal, grid))
    (step,) = steps
    return f"{literal(grid[0])}..{literal(grid[-1])}" + f" step {literal(step)}" * (step != 1)

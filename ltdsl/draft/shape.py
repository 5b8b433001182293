"""Whether a table is long or wide, and which of its columns form a series."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

import polars as pl

from ltdsl.util import limits

_ID = re.compile(
    r"(?i)(^|[._ ]|sim|sub|subj|pat|p)id$|(?-i:[a-z](Id|ID)$)|^(id[._ ]|nr$|seqn$|subject|person|patient|participant)"
)
_TIME = re.compile(r"(?i)^t\d?$|time|visit|wave|period|day|week|month|year|quarter|cycle|round")
_NUMBERED = re.compile(r"(.*?)([0-9]{1,6})([^0-9]*)")
_MOST_CANDIDATES = 5


class Keys(NamedTuple):
    id: str | None
    time: str | None  # None is wide


class Series(NamedTuple):
    """Columns of wide data that differ only by a number."""

    prefix: str
    suffix: str
    columns: dict[int, str]


def find_keys(table: pl.DataFrame, id: str | None, time: str | None) -> Keys:
    """An id that repeats and a time that tells its rows apart make long data. The user's choices are kept."""
    whole = [column for column in table if not column.has_nulls()]
    ids = [id] if id else [column.name for column in whole if _ID.search(column.name)]
    clocks = [column.name for column in whole if column.dtype.is_numeric() and column.n_unique() > 1]
    named = [name for name in clocks if _TIME.search(name)]
    times = [time] if time else sorted(named, key=lambda name: table[name].n_unique())
    # Without a telling name, an id usually comes first, and then only its times can confirm it.
    for person in (ids or [column.name for column in whole[:3] if column.name not in times])[:_MOST_CANDIDATES]:
        people = table[person].n_unique()
        if people == table.height and ids and not time:
            return Keys(person, None)
        for clock in times[:_MOST_CANDIDATES] if people < table.height or time else ():
            is_plausible = ids or time or table[clock].n_unique() <= min(people, table.height // 2)
            if (id and time) or (clock != person and is_plausible and _are_keys(table, person, clock)):
                return Keys(person, clock)
    return Keys(ids[0] if ids else None, None)


def _are_keys(table: pl.DataFrame, *names: str) -> bool:
    return not pl.DataFrame([table[name] for name in names]).is_duplicated().any()


def grid_of(times: pl.Series) -> list[float] | None:
    """None where the times are each person's own, or too many."""
    counts = times.drop_nulls().rename("time").value_counts().sort("time")
    shared = 2 * (counts["count"] > 1).sum() > counts.height or counts.height <= 12
    return counts["time"].cast(pl.Float64).to_list() if shared and 0 < counts.height <= limits.TIMES else None


def find_series(names: list[str]) -> list[Series]:
    """Series count only if two share their numbers and together they make up much of the table: `W1`, `W2` may
    as well be two baseline variables."""
    found: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for name in names:
        if (parts := _NUMBERED.fullmatch(name)) and parts[2] == str(int(parts[2])):
            found[parts[1], parts[3]][int(parts[2])] = name
    series = [Series(*ends, dict(sorted(columns.items()))) for ends, columns in found.items() if len(columns) > 1]
    uses = Counter(number for family in series for number in family.columns)
    shared = {number for number, count in uses.items() if count > 1}
    series = [family for family in series if len(shared & family.columns.keys()) > 1]
    return series if 4 * sum(len(family.columns) for family in series) >= len(names) else []

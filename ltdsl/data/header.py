"""Find a file's header, and in it the columns that a spec names."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ltdsl.data.errors import refuse
from ltdsl.diagnostics import listing

HEAD_ROWS = 200  # the header is looked for among these


class Header(NamedTuple):
    """The most likely header among some rows. Of two, the greater is the more likely."""

    matches: int  # with the spec's names
    names: int
    row: int


def tidy(name: object) -> str:
    return "" if name is None else " ".join(unicodedata.normalize("NFC", str(name)).split())


def folded(name: object) -> str:
    return tidy(name).casefold()


def find_header(rows: Sequence[Sequence[str | None]], wanted: Collection[str] | None) -> Header:
    """The row with most of the spec's names; failing that, the first that is as wide as the table and mostly words."""
    keys = set(map(folded, wanted or ()))
    width = Counter(len(row) for row in rows if any(row)).most_common(1)
    best = Header(0, 0, next((number for number, row in enumerate(rows) if any(row)), 0))
    for number, row in enumerate(rows):
        words = {folded(cell) for cell in row if cell and not cell.lstrip(" -.")[:1].isdigit()} - {""}
        matches = len(keys & words)
        plausible = len(words) > 1 and abs(len(row) - width[0][0]) <= 1 and 2 * len(words) > len(row)
        if matches > best.matches or (plausible and best[:2] == (0, 0)):
            best = Header(matches, len(words), number)
            if 2 * matches > len(words) > 1 and number + 1 < len(rows) and plausible:
                break
    return best


def match_columns(header: Sequence[str], wanted: Collection[str] | None, table: str) -> dict[str, int]:
    """Each wanted name that the table has, with its column's place. Letter case counts only where it must."""
    places: dict[str, list[int]] = defaultdict(list)
    for place, name in enumerate(header):
        places[folded(name)].append(place)
    names = list(dict.fromkeys(filter(None, map(tidy, header))) if wanted is None else wanted)
    spelled = set(map(tidy, names))
    matched: dict[int, str] = {}
    for name in names:
        alike = places.get(folded(name), [])
        exact = [place for place in alike if tidy(header[place]) == tidy(name)]
        found = exact or [place for place in alike if tidy(header[place]) not in spelled]
        if len(found) > 1:
            numbers = listing([place + 1 for place in found], quote="")
            message = f"{table} has duplicate columns named `{name}`: numbers {numbers}"
            if not exact:
                twins = listing([header[place] for place in found])
                message = f"{table} has the columns {twins}, which differ only by case; either could be `{name}`"
            hint = "rename or remove one" + ", or spell it in the spec as the table does" * (not exact)
            raise refuse("ambiguous-column", message, None, hint)
        if found and matched.setdefault(found[0], name) != name:
            both = listing(sorted([name, matched[found[0]]]))
            message = f"{both} differ only by case, and {table} has the one column `{header[found[0]]}`"
            raise refuse("ambiguous-column", message, None, "spell it in the spec as the table does")
    return {name: place for place, name in sorted(matched.items())}

"""A level that a column never holds, or also spells another way, would silently change who is treated or falls ill."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence

import polars as pl

from ltdsl.compiler.findings import spelled
from ltdsl.data.comparisons import Comparison, Test, comparisons
from ltdsl.data.errors import is_few, who
from ltdsl.data.spellings import heeds_case, slips, tidied, unabridged
from ltdsl.data.types import is_text, plain_series
from ltdsl.diagnostics import Diagnostic, Severity, Span, listing, literal

Holders = Callable[[pl.Series], pl.Series]  # the ids of the people who have any of these values, where that counts

_FEW_LEVELS = 20  # a column with more is a list of codes, or an amount
_UNKNOWN = ("unknown", "unk", "notknown", "notrecorded", "dontknow", "refused", "(blank)")
_TELLING = ("decide", "event", "outcome")  # lines that must say yes or no


def unmatched(
    name: str, held: pl.Series, tests: Collection[Test], span: Span, holders: Holders, aliases: Collection[str] = ()
) -> Iterator[Diagnostic]:
    """`held` has the column's values. `span` is where the spec reads it, and `aliases` are its other names there."""
    if held.dtype == pl.Null or held.dtype.is_temporal():
        return
    is_words = is_text(held.dtype)
    held = plain_series(held.unique()).drop_nulls().sort()
    tests = [(op, level) for op, level in tests if isinstance(level, str) == is_words and level != ""]
    found = {test: _matching(held, *test) for test in tests}
    if not found or held.is_empty():
        return
    unnamed = held.filter(~pl.int_range(len(held), eager=True).is_in(pl.concat(found.values()).implode()))
    near = _near_misses(unnamed, tests, heeds_case(held)) if is_words else {}
    unknown = unnamed.filter(tidied(unnamed).is_in(_UNKNOWN)) if is_words else unnamed.clear()
    if not (near or len(unknown)) and all(len(places) for places in found.values()):
        return
    absent: dict[Severity, dict[Test, Span]] = defaultdict(dict)
    misspelt: list[Diagnostic] = []
    is_of_records = span.text.strip("`").endswith(f".{name}")
    for line in _lines(tests, span, {name, span.text.strip("`"), *aliases}):
        close = [test for test in line.levels if test in near]
        others = pl.concat([held.clear(), *(near[test] for test in close)]).unique().sort()
        counted = held[pl.concat(found[test] for test in line.levels)]
        if close and len(people := holders(others)):
            severity: Severity = "warning" if is_few(len(people), len(holders(counted))) else "error"
            misspelt.append(
                _misspelt(name, line, close, others, people, bool(len(counted)))._replace(severity=severity)
            )
        elif (
            len(unknown)
            and len(counted)
            and line.role in _TELLING
            and not is_of_records
            and len(people := holders(unknown))
        ):
            severity = "warning" if is_few(len(people), len(holders(held))) else "error"
            misspelt.append(_not_known(name, line, unknown, people)._replace(severity=severity))
        elif lacking := {test: place for test, place in line.levels.items() if not len(found[test])}:
            has_levels = len(held) <= _FEW_LEVELS and not is_of_records
            absent[_severity(line, not len(counted), has_levels, len(unnamed), len(held))] |= lacking
    yield from sorted(misspelt, key=lambda found: found.severity)[:5]
    yield from (_absent(name, held, levels, severity) for severity, levels in absent.items())


def _matching(among: pl.Series, op: str, level: str | float) -> pl.Series:
    """The places of the values that pass the test."""
    return (among.str.starts_with(str(level)) if op == "starts with" else among == level).arg_true()


def _near_misses(unnamed: pl.Series, tests: Sequence[Test], keep_case: bool) -> dict[Test, pl.Series]:
    """A value that the spec names anywhere is meant as it is."""
    tidy, lower = tidied(unnamed, keep_case), unnamed.str.strip_chars().str.to_lowercase()
    whole = unabridged(tidy)
    texts = pl.Series([level for _, level in tests], dtype=pl.String)
    near = {}
    for (op, _), text, tidy_text in zip(tests, texts, tidied(texts, keep_case), strict=True):
        # The stop that ends a prefix of digits counts: "250." leaves out "2501".
        stop = "." * (op == "starts with" and text.endswith(".") and text[0].isdigit())
        places = _matching(tidy, op, tidy_text + stop or text)
        if op == "==" and tidy_text:
            places = _matching(whole, op, unabridged(pl.Series([tidy_text])).item())
        if op == "starts with" and not text[-1].isalnum() and not any(map(str.isdigit, text)):
            places = _matching(lower, op, text.lower())  # so does whatever ends a word: "statin " leaves out "statins"
        elif op == "==" and (pattern := slips(text)):
            places = places.append(lower.str.contains(pattern).arg_true())
        if len(places):
            near[op, text] = unnamed[places]
    return dict(near)


def _lines(tests: Collection[Test], span: Span, names: Collection[str]) -> Iterator[Comparison]:
    """The spec's lines that make these tests of this column."""
    written, unplaced = comparisons(span.source), dict.fromkeys(tests)
    for line in written:
        if line.subject in names and (own := {test: at for test, at in line.levels.items() if test in tests}):
            unplaced = {test: None for test in unplaced if test not in own}
            yield line._replace(levels=own)
    # Text may be compared through a feature, or be given by a rule. A number that is not written there is a time.
    for test in (test for test in unplaced if isinstance(test[1], str)):
        places = (line.levels[test] for line in written if test in line.levels)
        yield Comparison("", {test: next(places, span)}, is_alone=False)


def _severity(line: Comparison, never_holds: bool, has_levels: bool, unnamed: int, held: int) -> Severity:
    """Of the values that the spec does not name, one stands for "none of these". A second may be what was meant."""
    is_open = unnamed > 1
    if line.guards or not never_holds:
        return "warning" if has_levels and unnamed > 1 + line.guards else "note"
    if is_open and line.subject and (has_levels or (line.is_alone and line.role in ("decide", "event", "outcome"))):
        return "error"
    return "warning" if is_open or not has_levels or (line.role == "censor" and held > 1) else "note"


def _quoted(levels: Collection[str | float], most: int = 8) -> list[str]:
    return [f'"{level}"' if isinstance(level, str) else literal(level) for level in levels][:most]


def _absent(name: str, held: pl.Series, levels: dict[Test, Span], severity: Severity) -> Diagnostic:
    ops = " or ".join(dict.fromkeys("holds" if op == "==" else op for op, _ in levels))
    named = listing(_quoted([level for _, level in levels], len(levels)), 5, quote="")
    message = f"the column `{name}` never {ops} {named.replace(' and ', ' or ', len(levels) <= 5)}"
    hint = f"it holds {listing([literal(value) for value in held.head(1_000)])}"
    if severity == "error":
        hint += "; correct the code on this line or, if nobody has it, remove the comparison"
    return Diagnostic("unknown-level", message, next(iter(levels.values())), hint, severity)


def _misspelt(
    name: str, line: Comparison, close: list[Test], others: pl.Series, people: pl.Series, is_held: bool
) -> Diagnostic:
    (op, level), subject = close[0], line.subject or name
    named = listing(_quoted([level for _, level in close], len(close)), 3, quote="")
    message = f"the column `{name}` {'also holds' if is_held else 'holds'} {listing(others.to_list())}, "
    message += f"unlike {named}, for {who(people)}"
    listed, test = ", ".join(_quoted(others.to_list())), "in" if op == "==" else op
    both = f"({_quoted([level])[0]}, {listed})"
    if len(line.levels) > 1:
        hint = f"if they count too, add {listed} to the list"
    elif line.is_negated:
        negated = f"{subject} not in {both}" if op == "==" else f"not {subject} {op} {both}"
        hint = f"if they are the same, write `{negated}`"
    else:
        hint = f"if they count too, write `{subject} {test} {both}`"
    apart = f"or {subject} in" if line.is_negated else f"and {subject} not in"
    hint += f"; if they are something else, add `{apart} ({listed})`"
    return Diagnostic("unknown-level", message, line.levels[close[0]], hint)


def _not_known(name: str, line: Comparison, unknown: pl.Series, people: pl.Series) -> Diagnostic:
    message = f"the column `{name}` holds {listing(unknown.to_list())} for {who(people)}, "
    message += "which this line would read as an answer"
    subject, listed = line.subject or name, ", ".join(_quoted(unknown.to_list()))
    hint = f"fill it in, or censor them before this line; if it means no, add `and {subject} not in ({listed})`"
    return Diagnostic("unknown-level", message, next(iter(line.levels.values())), hint)


def two_spellings(name: str, held: pl.Series, span: Span, holders: Holders) -> Iterator[Diagnostic]:
    """Of levels that the spec does not name, the commonest first. Only words count: `aB3` and `Ab3` may be two ids."""
    words = held.filter(held.str.contains(r"^\s*(\p{L}\p{Ll}{2,}|\p{Lu}{3,})(\P{L}|$)|^\s*\p{L}\s*$"))
    keys = unabridged(tidied(words))
    rarer = ~keys.is_first_distinct()
    if rarer.any() and len(people := holders(words.filter(rarer))):
        twins = words.filter(keys == keys.filter(rarer)[0]).to_list()
        message = f"the column `{name}` holds {listing(twins)}, which count as different levels; "
        message += f"such a second spelling stands for {who(people)}"
        column, quoted = spelled(name), _quoted(twins)
        hint = f"if they are one, read it as `if {column} in ({', '.join(quoted)}) then {quoted[0]} else {column}`; "
        hint += "if not, give them names that differ by more"
        severity: Severity = "warning" if is_few(len(people), len(holders(held))) else "error"
        yield Diagnostic("unknown-level", message, span, hint, severity)

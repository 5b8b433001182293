"""Which values of a column are other spellings of a level."""

import re

import polars as pl

_WORD = re.compile(r"[^\W\d_]{5,}")
_CASED_CODES = 20  # with so many like `7A1b.`, letter case is part of a code, as in Read codes
_SYNONYMS = {
    "yes": ("y", "true"),
    "no": ("n", "false", "none", "nil"),
    "male": ("m",),
    "female": ("f",),
    "dead": ("died", "deceased"),
}


def heeds_case(held: pl.Series) -> bool:
    return bool((held.str.contains(r"^[\w.]*[A-Z][\d.]*[a-z][\w.]*$") & held.str.contains(r"\d")).sum() >= _CASED_CODES)


def tidied(text: pl.Series, keep_case: bool = False) -> pl.Series:
    """Without what the eye passes over: letter case, accents, quotes, a closing stop, and what joins two words.

    Signs, and whatever stands between digits, do count: `HER2-` is not `HER2`, nor `1-2` `12`.
    """
    text = text.str.normalize("NFKD").str.replace_all(r"[\p{Mn}\p{Cf}'’\"]", "").str.strip_chars()
    text = text.str.replace(r"^([A-Za-z]\d\d)\.", "${1}")  # ICD-10 is written with its stop, and without
    for pattern in (r"(\p{L})[-–\s_./,]+([\p{L}\d])", r"([\p{L}\d])[-–\s_./,]+(\p{L})"):
        text = text.str.replace_all(pattern, "${1}${2}")
    text = text.str.replace_all(r"\s+", "").str.strip_chars_end(".")
    return text if keep_case else text.str.to_lowercase()


def unabridged(tidy: pl.Series) -> pl.Series:
    return tidy.replace({short: word for word, shorts in _SYNONYMS.items() for short in shorts})


def slips(level: str) -> str | None:
    """A pattern for the level with one letter of a long word left out, added, or swapped with the next.

    A word's first letter must stay: `afebrile` is no slip for `febrile`.
    """
    level, forms = level.strip().lower(), []
    for word in _WORD.finditer(level):
        for place in range(word.start() + 1, word.end() + 1):
            before, after = pl.escape_regex(level[:place]), level[place:]
            forms.append(rf"{before}\p{{L}}{pl.escape_regex(after)}")
            forms += [before + pl.escape_regex(after[1:])] * (place < word.end())
            forms += [before + pl.escape_regex(after[1::-1] + after[2:])] * (place + 1 < word.end())
    return f"^({'|'.join(forms)})$" if forms and len(level) <= 60 else None

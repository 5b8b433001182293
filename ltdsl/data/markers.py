"""The words that databases, spreadsheets and programs write in place of a missing value."""

from collections.abc import Collection

_EXCEL = ("#N/A", "#NULL!", "#VALUE!", "#DIV/0!", "#REF!", "#NAME?", "#NUM!")
_EXCEL_ABROAD = ("#NV", "#N/D", "#N/B", "#N/V", "#I/T", "#SAKNAS!", "#PUUTTUU!", "#WERT!", "#VALEUR!", "#¡VALOR!")
MARKERS = (
    *(".", "NULL", "(null)", "(NULL)", "[NULL]", "[null]", "<null>", "<NULL>", "\\N"),
    *("<NA>", "NaN", "nan", "NAN", "NaT", "#n/a", "#NA", *_EXCEL, *_EXCEL_ABROAD),
)
# A person may have meant these: North America, a question that does not apply, or a gene that is absent.
ALSO_LEVELS = ("NA", "N/A", "n/a", "N/a", "n.a.", "N.A.", "null", "Null", "missing", "Missing", "MISSING", "?")
# These are honest levels of most things, but name no person and no cluster.
NOBODY = ("None", "none", "NONE", "unknown", "Unknown", "UNKNOWN", "-", "--")


def markers(named: Collection[object] = (), is_level: bool = False, is_name: bool = False) -> list[str]:
    """Those of one column. `named` is what the spec compares it with, which is a level whatever it looks like."""
    words = (*MARKERS, *(() if is_level else ALSO_LEVELS), *(NOBODY if is_name else ()))
    return [word for word in words if word not in named]

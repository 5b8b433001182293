"""Stata, SAS and SPSS store a date as a count. Only its display format says of what, and from when."""

import re
from datetime import datetime, timedelta

import polars as pl

from ltdsl.data.errors import examples, refuse
from ltdsl.data.types import plain_series

# What each format counts; the first that matches. A `time` is a time of day, or a length of time, in seconds.
_UNITS = {
    "Stata": {
        "day": r"%-?t?d.*",
        "millisecond": r"%-?t[cC].*",
        "week": r"%-?t?w.*",
        "month": r"%-?t?m.*",
        "quarter": r"%-?t?q.*",
        "half-year": r"%-?t?h.*",
        "year": r"%-?t?y.*",
        "business day": r"%-?tb.*",
    },
    "SAS": {
        "time": r"TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|(B|E|IS|ND)8601(T[MXZ]|LZ)|NLTIM[A-Z]*|NLDATMT[MZ]",
        "second": r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC|WEEKV)|(B|E|IS|ND)8601(D[NTXZ]|LX)"
        r"|NLDATM[A-Z]*|[A-Z]{3}DFDT",
        "day": r"DATE|DAY|DOWNAME|JULDAY|JULIAN|PDJUL[GI]|MONNAME|MONTH|MONYY|QTRR?|YEAR|YYMON|WEEKDAY"
        r"|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPSZ]?|(YY)?WEEK[UVW]|(WEEK|WORD)DAT[EX]|(B|E|IS|ND)8601DA"
        r"|NLDATE[A-Z]*|[A-Z]{3}DF(DD|DE|DN|DWN|MN|MY|WDX|WKX)|MINGUO|NENGO|HDATE|HEBDATE|J(DATE|NENGO)[A-Z]*",
    },
    "SPSS": {"time": r"[DM]?TIME", "second": r"[AEJS]?DATE|QYR|MOYR|WKYR|DATETIME|YMDHMS"},
}
_ORIGINS = {"Stata": datetime(1960, 1, 1), "SAS": datetime(1960, 1, 1), "SPSS": datetime(1582, 10, 14)}
_EPOCH = datetime(1970, 1, 1)
_SECONDS = {"day": 86_400, "second": 1, "time": 1, "millisecond": 0.001}
_IN_A_YEAR = {"week": 52, "month": 12, "quarter": 4, "half-year": 2, "year": 1}
# Stata's %tC counts the leap seconds, each of which came just before one of these days.
_AFTER_LEAPS = sorted(
    [datetime(year, 1, 1) for year in (*range(1973, 1981), 1988, 1990, 1991, 1996, 1999, 2006, 2009, 2017)]
    + [datetime(year, 7, 1) for year in (1972, 1981, 1982, 1983, 1985, 1992, 1993, 1994, 1997, 2012, 2015)]
)


def as_dates(counts: pl.Series, package: str, shown_as: str, is_date: bool) -> pl.Series:
    """The column as its format means it. Unless `is_date`, weeks and longer stay counts, such as a panel's waves."""
    bare = shown_as if package == "Stata" else shown_as.upper().rstrip("0123456789.")
    unit = next((unit for unit, pattern in _UNITS[package].items() if re.fullmatch(pattern, bare)), None)
    if unit is None or not (is_date or unit in _SECONDS):
        return counts
    where, counts = f"the column `{counts.name}` has {package}'s format {shown_as}", plain_series(counts).cast(float)
    if unit == "business day":
        message = f"{where}, whose calendar is not in the file"
        raise refuse("wrong-date", message, None, "in Stata, turn it into a daily date with `dofb()`")
    origin = _ORIGINS[package]
    if unit in _IN_A_YEAR:
        dates = _first_days(counts - (origin.year if unit == "year" else 0), _IN_A_YEAR[unit])
    else:
        seconds = counts * _SECONDS[unit]
        if "tC" in shown_as[:4]:
            leaps = [(day - origin).total_seconds() + earlier for earlier, day in enumerate(_AFTER_LEAPS)]
            seconds -= pl.Series(leaps).search_sorted(seconds, "right")
        if unit == "time" or (unit != "day" and counts.count() and seconds.is_between(0, 86_400).all()):
            return (seconds * 1e6).round().cast(pl.Int64, strict=False).cast(pl.Duration("us"))
        dates = _moments(seconds, origin).cast(pl.Date if unit == "day" else pl.Datetime("us"))
    if (wrong := dates.is_null() & counts.is_not_null()).any():
        message = f"{where}, which counts {unit}s, but so {examples(counts.filter(wrong))} is no date"
        raise refuse("wrong-date", message, None, f"in {package}, give it the format that suits its values")
    return dates.alias(counts.name)


def _moments(seconds: pl.Series, origin: datetime) -> pl.Series:
    """Null outside the years 1 to 9999."""
    first, last, epoch = ((day - origin) / timedelta(seconds=1) for day in (datetime.min, datetime.max, _EPOCH))
    milliseconds = ((seconds.set(~seconds.is_between(first, last).fill_null(False), None) - epoch) * 1e3).round()
    return milliseconds.cast(pl.Int64).cast(pl.Datetime("ms"))


def _first_days(periods: pl.Series, in_a_year: int) -> pl.Series:
    """The day on which each period since 1960 opens, as Stata's `dofm` and its kin give it."""
    years, part = pl.lit(1960 + periods // in_a_year), pl.lit(periods.floor() % in_a_year)
    years = pl.when(years.is_between(100, 9999)).then(years)
    if in_a_year == _IN_A_YEAR["week"]:
        return pl.select(pl.date(years, 1, 1) + pl.duration(days=7 * part)).to_series()
    return pl.select(pl.date(years, 1 + part * 12 // in_a_year, 1)).to_series()

"""A slow reading of docs/records.md, one person and one day at a time, and registers that stress it."""

import calendar
import datetime as dt
import math
import random
from operator import itemgetter
from statistics import fmean

import polars as pl

DAY = dt.timedelta(days=1)
PERIODS = 5

SPEC = """
data by id
table labs by id dated date same_day {same_day}
table rx   by id dated date {length} same_day after
table dx   by id dated date same_day after
clock every {every} from {zero}
baseline age = days_since(born), before = count(rx.date where rx.drug == "a" within {within})
include when not happened(first(dx.date where dx.code starts with "I63"))
each t in 1..5 {{
    measure newest = last(labs.value where labs.test == "ldl" within {within}, ties = {ties})
    measure oldest = first(labs.value within {within}, ties = {ties}), ever = last(labs.test, ties = order)
    measure mixed = tied(last(labs.test within {within}))
    measure total = sum(labs.value within {within}), average = mean(labs.value where labs.test == "ldl" within {within})
    measure lowest = min(labs.value within {within}), highest = max(labs.value)
    measure tests = count(labs.value within {within}), normal = all(labs.value < 8 within {within})
    measure coded = any(dx.code starts with ("E1", "N") within {within}), stale = days_since(last(labs.date))
    measure other = covered(rx.drug == "b", gap = 3 days)
    measure steady = covered(rx.drug == "b", gap = {gap} days, throughout = {within}{stockpile})
    measure lagged = sum(labs.value within {within} before {before}), old = any(dx.code == "N18" before {before})
    decide  drug = {drug}
    decide  stent on stent_date
    measure after = max(labs.value within {within})
    censor  left on {leaving}
    competing died on end_date when status == "dead"
    event   stroke on first(dx.date where dx.code starts with "I63")
}}
model drug ~ 1
model stent ~ 1
model left ~ 1
model stroke ~ drug
assume drug prevalent
assume stent prevalent
assume stroke complete
"""
LEAVING = {
    "column": "left_date",
    "lapse": 'lapse(rx.drug == "b", gap = {gap} days{stockpile})',
    "silence": "lapse(labs.date, gap = {gap} days)",
    "spell": "end_of(rx, gap = {gap} days)",
    "next": 'next(dx.date where dx.code != "I639")',
}
DRUG = {
    "covered": 'covered(rx.drug == "a", gap = {gap} days{stockpile})',
    "throughout": 'covered(rx.drug == "a", gap = {gap} days, throughout = 1 month{stockpile})',
    "lagged": 'any(rx.drug == "a" within {within} before {before})',
}
ELIGIBLE = 'first eligible(dx.date where dx.code starts with "E1")'
CRITERIA = """
include when before == 0 and days_since(born) > 21800
include when coalesce(newest, 0) < 5 or covered(rx.drug == "b", throughout = 2 days)
"""
OF_ONE_DAY = {"mean": fmean, "min": min, "max": max}
CUT_EARLY = [
    "newest",
    "oldest",
    "ever",
    "mixed",
    "total",
    "average",
    "lowest",
    "highest",
    "tests",
    "normal",
    "coded",
    "stale",
    "other",
    "steady",
    "lagged",
    "old",
]


def spec(options):
    options = options | {"stockpile": f", stockpile = {options['stockpile']}" * bool(options["stockpile"])}
    forms = {"leaving": LEAVING[options["leaving"]].format(**options), "drug": DRUG[options["drug"]].format(**options)}
    return SPEC.format(**options | forms) + CRITERIA * (options["zero"] == ELIGIBLE)


def shift(date, span, times=1):
    amount, unit = span.split()
    if unit == "days":
        return date + int(amount) * times * DAY
    year, month = divmod(date.year * 12 + date.month - 1 + int(amount) * times * (12 if unit == "year" else 1), 12)
    return dt.date(year, month + 1, min(date.day, calendar.monthrange(year, month + 1)[1]))


def register(seed, people=25):
    """Dates crowd around month ends and a leap day, so that ties are common. Ids from `people` on have no person."""
    rng = random.Random(seed)

    def date(first=-4, last=8):
        return (
            shift(dt.date(2020, 2, 1), "1 month", rng.randint(first, last))
            + rng.choice([-4, -3, -2, -1, -1, 0, 0, 1, 14]) * DAY
        )

    def sometimes(chance, value):
        return value if rng.random() < chance else None

    def rows(most, make):
        made = [
            {"id": id, "date": date(), **make()}
            for id in range(people + 2)
            for _ in range(rng.randint(0, most) * (id != 3))
        ]
        return rng.sample(made, len(made))

    made = {
        "table": [
            {
                "id": id,
                "born": dt.date(1960, 2, 29),
                "entry": sometimes(0.95, date(-1, 1)),
                "stent_date": sometimes(0.4, date()),
                "left_date": sometimes(0.4, date(0, 10)),
                "end_date": date(2, 10),
                "status": rng.choice(["dead", "alive", "alive"]),
            }
            for id in rng.sample(range(people), people)
        ],
        "labs": rows(14, lambda: {"test": rng.choice(["ldl", "hdl"]), "value": sometimes(0.9, rng.randint(0, 80) / 8)}),
        "rx": rows(9, lambda: {"drug": rng.choice("aab"), "days": rng.choice([0, 1, 14, 28, 29, 30, 31, 90])}),
        "dx": rows(4, lambda: {"code": rng.choice(["E10", "E11", "E11", "E11", "N18", "N18", "J45", "I639"])}),
    }
    for fill in made["rx"]:
        fill["stop"] = sometimes(0.7, fill["date"] + rng.choice([0, 13, 27, 28, 29, 30, 120]) * DAY)
    return made


def frames(tables):
    return {name: pl.DataFrame(rows, infer_schema_length=None) for name, rows in tables.items()}


class Person:
    def __init__(self, tables, row, options):
        self.row, self.options = row, options
        self.labs, self.rx, self.dx = (
            sorted((r for r in tables[name] if r["id"] == row["id"]), key=lambda r: r["date"])
            for name in ("labs", "rx", "dx")
        )
        self.zero = row["entry"] if options["zero"] == "entry" else self.first("E1")
        self.supplied = {drug: self.days_supplied(drug) for drug in "ab"}
        if options["zero"] == ELIGIBLE:
            tries = [r["date"] for r in self.dx if r["code"].startswith("E1")]
            self.zero = next(filter(self.is_eligible, tries), self.first("E1"))
        self.exits = self.exits_from_zero()

    def is_eligible(self, day):
        self.zero = day
        washed_out = not any(r["drug"] == "a" for r in self.window(self.rx, day))
        is_well = (self.covariates(day)["newest"] or 0) < 5 or all(
            any(r["drug"] == "b" and r["date"] <= day - k * DAY <= self.last_day(r) for r in self.rx) for k in (1, 2)
        )
        is_gone = any(date < day for date, _, _ in self.exits_from_zero())
        return washed_out and (day - self.row["born"]).days > 21800 and is_well and not is_gone

    def exits_from_zero(self):
        died = self.row["end_date"] if self.row["status"] == "dead" else None
        return [
            (date, tie, name)
            for tie, (name, date) in enumerate(
                [("stroke", self.first("I63")), ("died", died), ("left", self.zero and self.leaving())]
            )
            if date
        ]

    def first(self, code):
        return next((r["date"] for r in self.dx if r["code"].startswith(code)), None)

    def last_day(self, fill):
        stated = "until" in self.options["length"] and fill["stop"]
        return stated or fill["date"] + (fill["days"] - 1) * DAY

    def days_supplied(self, drug):
        """Tablets are counted day by day. Of a day's fills, the smallest is put away first."""
        days, most, left = set(), self.options["stockpile"], 0
        fills = [r for r in self.rx if r["drug"] == drug]
        span = (fills[-1]["date"] - fills[0]["date"]).days + 1 if fills else 0
        for day in (fills[0]["date"] + k * DAY for k in range(span)):
            for tablets in sorted((self.last_day(r) - day).days + 1 for r in fills if r["date"] == day):
                left = tablets + (min(left, (shift(day, most) - day).days) if most else 0)
                days |= {day + k * DAY for k in range(left + self.options["gap"])}
            left = max(left - 1, 0)
        return days

    def covered(self, day, drug):
        return day in self.supplied[drug]

    def throughout(self, drug, start, stop):
        return all(self.covered(start + k * DAY, drug) for k in range((stop - start).days))

    def earlier(self, records, cut, within=True):
        end = shift(cut, self.options["before"], -1)
        return [r for r in self.window(records, end, within) if r["date"] < end]

    def leaving(self):
        form, gap = self.options["leaving"], self.options["gap"]
        days = [self.zero + k * DAY for k in range(1, 700)]
        if form == "lapse":
            return next((d for d in days if self.covered(d - DAY, "b") and not self.covered(d, "b")), None)
        if form == "silence":
            seen = [self.zero, *(r["date"] for r in self.labs)]
            return next(d for d in days if not any(d - gap * DAY <= visit <= d for visit in seen))
        if form == "spell":
            enrolled = {r["date"] + k * DAY for r in self.rx for k in range((self.last_day(r) - r["date"]).days + 1)}
            last = max((day for day in enrolled if day <= self.zero), default=None)
            while last and (again := [last + k * DAY for k in range(1, gap + 2) if last + k * DAY in enrolled]):
                last = again[0]
            return last or self.zero - DAY
        if form == "next":
            own = "E1" if self.options["zero"] != "entry" else "none"
            dates = [
                r["date"]
                for r in self.dx
                if r["code"] != "I639" and r["date"] >= self.zero + r["code"].startswith(own) * DAY
            ]
            return min(dates, default=None)
        return self.row["left_date"]

    def opens(self, period):
        return shift(self.zero, self.options["every"], period)

    def periods(self):
        end = min(self.exits)[0] if self.exits else dt.date.max
        return [k for k in range(PERIODS) if self.opens(k) <= end] if self.zero else []

    def window(self, records, cut, within=True):
        same_day = records is self.labs and self.options["same_day"] == "before"
        start = shift(cut, self.options["within"], -1) if within else dt.date.min
        return [r for r in records if start <= r["date"] < cut or (same_day and r["date"] == cut)]

    def state(self, day):
        drug = {
            "covered": self.covered(day, "a"),
            "throughout": self.throughout("a", shift(day, "1 month", -1), day + DAY),
            "lagged": any(r["drug"] == "a" for r in self.earlier(self.rx, day)),
        }[self.options["drug"]]
        return drug, bool(self.row["stent_date"] and self.row["stent_date"] <= day)

    def change(self, period):
        """The first day since the last opening on which a decision that now differs did so."""
        if period == 0:
            return None
        day, was, now = self.opens(period - 1), self.state(self.opens(period - 1)), self.state(self.opens(period))
        while was != now:
            day += DAY
            if any(
                before != after and before != then
                for before, after, then in zip(was, now, self.state(day), strict=True)
            ):
                return day
        return None

    def covariates(self, cut):
        def numbers(test=None, within=True):
            rows = self.window(self.labs, cut, within)
            return [r["value"] for r in rows if r["value"] is not None and test in (None, r["test"])]

        def on_one_day(end, test=None):
            rows = [r for r in self.window(self.labs, cut) if r["value"] is not None and test in (None, r["test"])]
            values = [r["value"] for r in rows if r["date"] == rows[end]["date"]]
            return OF_ONE_DAY.get(self.options["ties"], itemgetter(end))(values) if rows else None

        known, recent = self.window(self.labs, cut, within=False), self.window(self.labs, cut)
        return {
            "newest": on_one_day(-1, "ldl"),
            "oldest": on_one_day(0),
            "mixed": len({r["test"] for r in recent if r["date"] == recent[-1]["date"]}) > 1,
            "ever": known[-1]["test"] if known else None,
            "total": math.fsum(numbers()),
            "average": fmean(numbers("ldl")) if numbers("ldl") else None,
            "lowest": min(numbers(), default=None),
            "highest": max(numbers(within=False), default=None),
            "tests": len(numbers()),
            "normal": all(value < 8 for value in numbers()),
            "coded": any(r["code"].startswith(("E1", "N")) for r in self.window(self.dx, cut)),
            "stale": (cut - known[-1]["date"]).days if known else None,
            "other": any(r["drug"] == "b" and r["date"] < cut <= self.last_day(r) + 3 * DAY for r in self.rx),
            "steady": self.throughout("b", shift(cut, self.options["within"], -1), cut),
            "lagged": math.fsum(r["value"] or 0 for r in self.earlier(self.labs, cut)),
            "old": any(r["code"] == "N18" for r in self.earlier(self.dx, cut, within=False)),
        }

    def period(self, period, cut):
        opens = self.opens(period)
        date, _, cause = min(self.exits, default=(dt.date.max, 0, None))
        cause = cause if date < self.opens(period + 1) else None
        if cause == "left" and date + DAY == self.opens(PERIODS):
            cause = None
        return {
            "age": (self.zero - self.row["born"]).days,
            "before": sum(r["drug"] == "a" for r in self.window(self.rx, self.zero)),
            **self.covariates(cut),
            **dict(zip(("drug", "stent"), self.state(opens), strict=True)),
            "after": max((r["value"] for r in self.window(self.labs, opens) if r["value"] is not None), default=None),
            **{name: cause == name for name in ("left", "died", "stroke")},
        }

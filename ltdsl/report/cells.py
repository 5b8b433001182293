"""The report's tables, as text."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import polars as pl
from polars import col

from ltdsl.diagnostics import literal
from ltdsl.report import wording
from ltdsl.report.digests import largest
from ltdsl.report.learning import ensemble_table
from ltdsl.report.table import NO_NUMBER, NamedRow, TextTable, joined, percent
from ltdsl.report.wording import capital, estimand_name, in_order, measure_name, number
from ltdsl.results.disclosure import SMALL, count_text
from ltdsl.results.record import EVERYONE, IN_A_YEAR, METHODS, Record, time_word

_FEW_TIMES = 4
_STAGES = {
    "departed": "left the regime",
    "censor": "censored: {}",
    "competing": "competing event: {}",
    "event": "event: {}",
    "completed": "followed{}",
}
_PERCENT = ("truncated", "truncated_weight", "variance_share")
_FATES = {
    "recorded": "Recorded in the data",
    "unplaced": "Without a person or a date",
    "undecided": "Without the code that would tell",
    "excluded": "Of people who did not meet “{}”",
    "before": "Before follow-up began",
    "counted": "Counted",
    "repeat": "After the one that counted",
    "censor": "After censoring by {}",
    "competing": "After the competing event {}",
    "after": "After the last time",
}
_HEADINGS = {
    **{f"p{percent:02}": f"{percent}%" for percent in (5, 25, 75, 95, 99)},
    "se": "SE",
    "epsilon": "ε",
    "p_value": "p",
    "df": "df",
    "p_adjusted": "Adjusted p",
    "mean_se": "Its SE",
    "effective": "Effective size",
    "truncated_weight": "Their share of the weight",
    "person_times": "Person-times",
    "near_zero": "Below 0.01",
    "near_one": "Above 0.99",
    "expected_surprises": "Expected",
    "unlikely": "Chance under 2.5%",
    "lowest": "Lowest chance",
    "assumed": "Assumed away",
    "times": "Times tested",
    "mean_change": "Probabilities move, on average",
    "p99_change": "99th percentile",
    "largest_epsilon": "Largest ε",
}


def _joined(rows: Iterable[tuple[NamedRow, NamedRow]]) -> TextTable:
    return joined(rows, last=("p", "Caution"))


class PageTables:
    def __init__(self, shown: Record) -> None:
        self.shown, self.study = shown, shown.study
        self.count, self.estimates = partial(count_text, threshold=shown.threshold), in_order(shown)
        self.clock = capital(time_word(self.study.clock, self.study.labels))
        self.interval = f"{literal(100 * self.study.level)}% CI"

    def plain(self, table: pl.DataFrame, most: int = 200, without: Iterable[str] = ()) -> TextTable:
        """With its words first."""
        useless = [column.name for column in table if column.count() == 0 or column.name.startswith("_")]
        useless += ["step"] * ("step" in table.columns and table["step"].n_unique() == 1)
        table = table.drop(*useless, *without, strict=False)
        is_elapsed = self.study.has_trials and "regime" in table.columns
        if (self.study.unit or is_elapsed) and "time" in table.columns:
            name, say = "period", self.study.period_of
            if is_elapsed or "reference" in table.columns:  # estimates
                name, say = self.study.by, self.study.end_of
            table = table.with_columns(time=pl.Series(map(say, table["time"]), dtype=pl.String)).rename({"time": name})
        words = [n for n, kind in table.schema.items() if kind in (pl.String, pl.Boolean) or n in ("time", "horizon")]
        columns = [table[name].head(most) for name in dict.fromkeys([*words, *table.columns])]
        header = [
            self.clock if c.name == "time" else _HEADINGS.get(c.name, c.name.replace("_", " ").capitalize())
            for c in columns
        ]
        texts = [[NO_NUMBER if value is None else self._format(c)(value) for value in c] for c in columns]
        if "subgroup" in words:
            texts[words.index("subgroup")] = [name or EVERYONE for name in table["subgroup"].head(most)]
        return TextTable(header, list(map(list, zip(*texts, strict=True))), len(words), more=max(0, len(table) - most))

    def _format(self, column: pl.Series) -> Callable[[Any], str]:
        if column.dtype == pl.Boolean:
            return lambda holds: "yes" if holds else "no"
        if column.dtype == pl.String or column.name in ("time", "horizon"):
            return literal
        if column.name in _PERCENT:
            return partial(percent, threshold=self.shown.threshold)
        if self.shown.threshold and column.dtype.is_float() and column.name not in ("before", "after"):
            # With the digits that suppression has left.
            return lambda value: f"{value + 0.0:,.12g}".replace("-", "−")
        if column.name.startswith(("expected", "effective")):
            return "{:,.1f}".format
        if column.name.startswith("p_"):
            return wording.p_value
        return self.count if column.dtype.is_integer() else number

    def heading(self, measure: str, interval: bool = True) -> str:
        unit = {"mean": ", %", "difference": ", points"}.get(measure, "") * self.study.is_risk
        return measure_name(self.study, measure).capitalize() + unit + f" ({self.interval})" * interval

    def _labels(self, row: NamedRow, name: str) -> NamedRow:
        subgroup = row["subgroup"] or (EVERYONE if any(self.study.subgroups) else None)
        return {"Subgroup": subgroup, name: estimand_name(row), capital(self.study.by): self.study.when(row["time"])}

    def _final(self) -> pl.DataFrame:
        """A few times are all shown, and of many the last."""
        own = self.estimates.filter(col("variant").is_null())
        own = own if own["time"].drop_nulls().n_unique() <= _FEW_TIMES else wording.last_time(own)
        return own.with_columns(col("method").replace(METHODS))

    def means(self) -> TextTable:
        support = {(row["regime"], row["time"], row["subgroup"]): row for row in self.shown["followers"].to_dicts()}

        def numbers(row: NamedRow) -> NamedRow:
            counts = {} if row["method"] == METHODS["msm"] else support[row["regime"], row["time"], row["subgroup"]]
            sizes = {capital(n): self.count(counts[n]) for n in ("followers", "events") if counts.get(n) is not None}
            return {self.heading("mean"): wording.with_interval(self.study, row)} | sizes

        return self._by_method(self._final().filter(measure="mean"), "Regime", numbers)

    def contrasts(self) -> TextTable:
        def numbers(row: NamedRow) -> NamedRow:
            return {self.heading(row["measure"]): wording.with_interval(self.study, row)}

        return self._by_method(
            self._final().filter(col("measure").is_in(["difference", "ratio"]), ~wording.TERMS), "Comparison", numbers
        )

    def _by_method(self, table: pl.DataFrame, name: str, numbers: Callable[[NamedRow], NamedRow]) -> TextTable:
        several, rows = table["method"].n_unique() > 1, table.to_dicts()
        labels = [
            self._labels(row, name)
            | {"Method": row["method"] if several else None, "Model": row["term"] if row["method"] == "MSM" else None}
            for row in rows
        ]
        last = [
            {"p": None if row["p_value"] is None else wording.p_value(row["p_value"])}
            | ({"Caution": row["caution"]} if row["caution"] else {})
            for row in rows
        ]
        # A comparison's p-value is that of its difference, which comes first.
        return _joined([*zip(labels, map(numbers, rows), strict=True), *zip(labels[::-1], last[::-1], strict=True)])

    def terms(self) -> TextTable:
        table = self._final().filter(wording.TERMS)
        headings = {key: f"{name.capitalize()} ({self.interval})" for key, name in wording.TERM_MEASURES.items()}
        headings["coefficient"] = self.heading("coefficient")
        return self._by_method(
            table, "Term", lambda row: {headings[row["measure"]]: wording.with_interval(self.study, row)}
        )

    def _measure(self, row: NamedRow) -> tuple[str, str]:
        """Its name with its unit, and its numbers. With a clock, a rate has the unit of the crude one."""
        study, name = self.study, wording.measure_in_full(self.study, row)
        if study.unit and (unit := f"per person-{study.unit}") in name:
            name, factor = name.replace(unit, "per 1,000 person-years"), 1000 * IN_A_YEAR[study.unit]
            row = row | {key: row[key] and factor * row[key] for key in ("estimate", "se", "lower", "upper")}
            row.pop("_decimals", None)
        return name + ", points" * (wording.percent_factor(study, row["measure"]) > 1), wording.with_interval(
            study, row
        )

    def survival(self, compared: bool) -> TextTable:
        """Restricted means, rates, hazard ratios and the competing events' risks."""
        table = self._final().filter(col("measure").str.contains("^(restricted|competing|rate|hazard)"))
        rows = [row for row in table.to_dicts() if bool(row["reference"]) == compared]
        return _joined(
            (
                self._labels(row, "Comparison" if compared else "Regime") | {"Method": row["method"]},
                {f"{capital(name)} ({self.interval})": estimate},
            )
            for row, (name, estimate) in zip(rows, map(self._measure, rows), strict=True)
        )

    def between_subgroups(self) -> TextTable:
        table, rows = (
            self._final().filter(col("against").is_not_null(), ~col("measure").str.ends_with("odds_ratio")),
            [],
        )
        for row in sorted(table.to_dicts(), key=lambda row: (row["measure"], row["against"], row["method"])):
            name, estimate = self._measure(row)
            labels = {"Measure": name} | self._labels(row, "Comparison") | {"Method": row["method"]}
            labels["Subgroup"] = f"{row['subgroup']} vs {row['against']}"
            tests = {"p": wording.p_value(row["p_value"]), "p, all": wording.p_value(row["p_interaction"])}
            rows.append((labels, {self.heading("estimate"): estimate} | tests))
        return joined(rows)

    def variants(self) -> TextTable:
        rows = []
        for row in wording.by_variant(self.estimates).to_dicts():
            labels = self._labels(row, "Estimate") | {"Variant": row["variant"], "Method": METHODS[row["method"]]}
            heading = self.heading(row["measure"]).replace("Risk ratio", "Hazard ratio")
            rows.append((labels, {heading: wording.with_interval(self.study, row)}))
        return _joined(rows)

    def ensembles(self) -> TextTable:
        cells = ensemble_table(self.shown)
        return cells._replace(header=[name.capitalize() for name in cells.header])

    def methods(self) -> TextTable:
        if self.shown.tables["methods"]["method"].n_unique() < 2:
            return TextTable([], [], 0)
        return _joined(
            (
                self._labels(row, self.heading(row["measure"])),
                {METHODS[row["method"]]: wording.with_interval(self.study, row)},
            )
            for row in wording.headline(self.shown.tables["methods"]).to_dicts()
        )

    def put_back(self) -> TextTable:
        """For each model, the estimate that moves most."""
        table = wording.headline(self.shown.tables["put_back"])
        move = ((col("restored") - col("estimate")) / col("se").fill_null(1)).abs()
        worst = largest(table, move, "subgroup", "model", "assumed")
        rows = []
        for row in worst.to_dicts():
            what = f"{row['model']}{', assumed away' * row['assumed']}"
            was, now = wording.numbers(self.study, row, "estimate", "restored")
            moved = {
                _HEADINGS[name]: number(row[name]) for name in ("mean_change", "p99_change") if row[name] is not None
            }
            labels = {"Subgroup": row["subgroup"], "Model": what, "Estimate": estimand_name(row)}
            rows.append((labels, {self.heading(row["measure"], False): was, "Put back": now} | moved))
        return _joined(rows)

    def influential(self) -> TextTable:
        table = wording.headline(self.shown["influential"])
        rows = []
        for row in (table if len(table) <= 10 else table.filter(rank=1)).to_dicts():
            shift = number(wording.percent_factor(self.study, row["measure"]) * row["shift"])
            numbers = {
                f"Shift in {self.heading(row['measure'], False).lower()}": shift,
                "In SEs": number(row["shift_in_se"], 2),
            }
            labels = self._labels(row, "Estimate") | {"Rank": row["rank"] if len(table) <= 10 else None}
            rows.append((labels, numbers | {"Share of the variance": f"{row['variance_share']:.1%}"}))
        return _joined(rows)

    def e_values(self) -> TextTable:
        table = self.shown["e_values"].filter(
            col("method").is_in(wording.main_method(self.estimates)["method"].implode())
        )
        names = {"ratio": "Risk ratio", "e_value": "E-value", "e_value_limit": "E-value of the limit"}
        if table["approximate"].any():
            names["ratio"] = "Equivalent risk ratio"
        return _joined(
            (self._labels(row, "Comparison"), {heading: number(row[name], 2) for name, heading in names.items()})
            for row in wording.last_time(table).to_dicts()
        )

    def outcomes(self) -> TextTable:
        rows = [
            [_FATES[stage].format(name), self.count(count)]
            for stage, name, count in self.shown["outcomes"].select("stage", "name", "outcomes").rows()
            if count or stage in ("recorded", "counted")
        ]
        return TextTable(["Outcomes", "Number"], rows, 1)

    def code_lists(self) -> TextTable:
        """Those of every outcome."""
        tables = (own["code_lists"] for own in self.shown.by_outcome.values())
        rows = dict.fromkeys(
            row for own in tables for row in own.select("name", "variable", "records", "people").rows()
        )
        cells = [
            [name, variable, NO_NUMBER if records is None else self.count(records), self.count(people)]
            for name, variable, records, people in rows
        ]
        return TextTable(["Code list", "Column", "Records", "People"], cells, 2)

    def flow(self) -> dict[str | None, list[tuple[str, str]]]:
        """For everyone, under None, and for each arm: each count with its words."""
        found, ends = defaultdict(list), dict(self.shown["arms"].select("arm", "time").rows())
        for arm, stage, name, people in (self.shown["arm_flow"] if len(self.shown["arm_flow"]) else self._ends).rows():
            if people != 0 or stage in ("entered", "event", "completed"):
                found[arm].append((self.count(people), self._stage(stage, name, ends.get(arm))))
        return dict(found)

    @property
    def _ends(self) -> pl.DataFrame:
        """Everyone as one arm."""
        rows = self.shown["flow"].filter(~col("stage").is_in(["table", "excluded"]))
        return rows.select(pl.lit("").alias("arm"), col("stage").replace("eligible", "entered"), "name", "people")

    def _stage(self, stage: str, name: str | None, time: float | None = None) -> str:
        end = f" to {self.study.when(time) or 'the end'}"
        end += " with no event" * (self.study.outcome.role == "event")
        return _STAGES.get(stage, stage).format(name or end)

    def arms(self) -> TextTable:
        study, rows = self.study, self.shown["arms"].to_dicts()
        time, unit = ("person-years", f"{study.unit}s") if study.unit else ("person-periods", "periods")

        def numbers(row: NamedRow) -> NamedRow:
            mean = row["mean"] and row["mean"] * wording.percent_factor(study, "mean")
            counts = {"Person-trials" if study.has_trials else "People": row["people"], "Events": row["events"]}
            amounts = {
                f"Crude {self.heading('mean', False).lower()}": mean,
                time.capitalize(): row["person_time"],
                f"Crude rate per 1,000 {time}": row["rate"] and 1000 * row["rate"],
                f"Median follow-up, {unit}": row["median_follow_up"],
            }
            known = {name: self.count(count) for name, count in counts.items() if count is not None}
            shown = "{:,.6g}".format if self.shown.threshold else number  # with the digits that suppression has left
            return known | {name: shown(amount) for name, amount in amounts.items() if amount is not None}

        return _joined(({"Arm": row["arm"], "Until": study.when(row["time"])}, numbers(row)) for row in rows)

    def arm_flow(self) -> TextTable:
        rows = self.shown["arm_flow"].drop_nulls("arm").rows()
        return _joined(({"Arm": arm}, {capital(self._stage(*end)): self.count(people)}) for arm, *end, people in rows)

    def at_risk(self) -> TextTable:
        """Times run across, as under a survival curve."""
        rows = self.shown["curves"].drop_nulls("at_risk")
        times = wording.spaced(rows["time"].drop_nulls().unique().sort().to_list())
        return _joined(
            (
                {"Subgroup": row["subgroup"], "Regime": row["regime"]},
                {capital(self.study.when(row["time"]) or "time zero"): self.count(row["at_risk"])},
            )
            for row in rows.to_dicts()
            if row["time"] in (None, *times)
        )

    def baseline(self) -> TextTable:
        table = self.shown.tables["baseline"]
        arms = dict(table.select("arm", "people").unique(maintain_order=True).rows())
        sides = {side: f"Std. diff. {side}" for side in ("before", "after") if table[side].count()}
        rows, indented = [], set[int]()
        for (variable,), described in table.group_by("variable", maintain_order=True):
            levels = list(described.group_by("level", maintain_order=True))
            is_listed = len(levels) > 1 or levels[0][0][0] not in (None, "1")
            rows += [[variable, *[""] * (len(arms) + len(sides))]] * is_listed
            for (level,), by_arm in levels:
                cells = [self._characteristic(row) for row in by_arm.to_dicts()]
                cells += [number(max(by_arm[side].drop_nulls(), key=abs, default=None), 2) for side in sides]
                indented |= {len(rows)} if is_listed else set()
                rows.append([level if is_listed else variable, *cells])
            if described["missing"][0]:
                indented.add(len(rows))
                missing = (self._share(*counts) for counts in levels[0][1].select("missing", "people").rows())
                rows.append(["missing", *missing, *[""] * len(sides)])
        sizes = (f"{capital(arm) if arm == EVERYONE else arm} (n\xa0=\xa0{self.count(n)})" for arm, n in arms.items())
        return TextTable(["Variable", *sizes, *sides.values()], rows, 1, indented=frozenset(indented))

    def _characteristic(self, row: NamedRow) -> str:
        if row["count"] is not None:
            return self._share(row["count"], row["people"] - max(row["missing"], 0))
        if row["mean"] is None:
            return NO_NUMBER
        mean, sd = wording.numbers(
            self.study, row | {"measure": "", "estimate": row["mean"], "se": row["sd"] / 10}, "mean", "sd"
        )
        return f"{mean} ({sd})"

    def _share(self, count: int, whole: int) -> str:
        return self.count(count) + (f" ({min(count / whole, 1):.1%})" if count != SMALL and whole > 0 else "")

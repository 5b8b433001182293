"""How often the audit warns of honest data, and how often it finds a leak that is planted in them.

    python benchmarks/audit_rates.py                 simulated studies, long and wide
    python benchmarks/audit_rates.py FOLDER          every spec in the folder, each naming its own data

Each leak is one more column and its declaration. It counts as found if a finding points at that line.
"""

import argparse
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

import ltdsl
from ltdsl.audit.panel import Panel, Signal
from ltdsl.cohort.assemble import assemble
from ltdsl.compiler.timeline import EXITS
from ltdsl.data.read import open_frame
from ltdsl.diagnostics import literal

FACTS = ("gap", "same-day", "long-period")  # warnings that count something, and suspect nothing


def simulate(seed: int) -> tuple[str, pl.DataFrame]:
    """An honest study of random size and strength, with the near misses that real ones have."""
    rng = np.random.default_rng(seed)
    people, times = int(rng.choice([100, 200, 500, 2_000, 10_000])), int(rng.choice([3, 5, 10, 20]))
    confounding, memory, habit = rng.uniform(0.2, 1.5), rng.uniform(0.3, 0.97), rng.choice([0, 2, 4, 30])

    def coin(logit: np.ndarray) -> np.ndarray:
        return (rng.random(people) < 1 / (1 + np.exp(-logit))).astype(float)

    age, frailty, region = rng.normal(60, 10, people).round(), rng.normal(size=people), rng.choice(list("ABCD"), people)
    lab, treat = frailty + rng.normal(size=people), coin(frailty - 2)
    fixed = {"id": np.arange(people), "age": age, "frailty": frailty, "region": region, "used_before": treat}
    fixed["bmi"] = np.where(rng.random(people) < 0.1, np.nan, rng.normal(27 + frailty, 4))
    rows, followed, months_on = [], np.ones(people, bool), np.zeros(people)
    for time in range(1, times + 1):
        row = {"visit": time, "lab_lag": lab, "treat_lag": treat, "months_on": months_on, "age_now": age + time}
        lab = memory * lab + (1 - memory) * (frailty - treat) + rng.normal(0, np.sqrt(1 - memory**2), people)
        fixed.setdefault("lab_at_entry", lab)
        row |= {"lab": lab, "high": (lab > 1).astype(float)}
        row["score"] = np.where(rng.random(people) < 0.2, np.nan, rng.poisson(np.exp(0.3 * lab)))
        treat = coin(-2 + confounding * lab + habit * treat)
        months_on = months_on + treat
        lost, died = coin(-3 + 0.3 * lab), coin(-3.2 + confounding * lab - 0.4 * treat)
        row |= {"treat": treat, "side_effect": treat * coin(lab), "lost": lost, "died": died * (1 - lost)}
        rows.append(pl.DataFrame(fixed).with_columns(**row).filter(followed))
        followed = followed & (lost + died == 0)
    table, layout = pl.concat(rows), "long by id, visit"
    if seed % 2:
        layout = "wide by id"
        table = table.pivot("visit", index=list(fixed))
    spec = f"""data {layout}
baseline age, frailty, region, used_before, lab_at_entry, bmi else flagged
each t in 1..{table.select(pl.selectors.starts_with("died")).width if seed % 2 else times} {{
    measure lab, high, lab_lag, treat_lag, months_on, age_now, score carried else flagged
    decide treat
    measure side_effect
    censor lost
    event died
}}
regime always: treat = 1
estimate always
"""
    return spec, table


class Planter:
    """Adds a column to a study's own table, from the values of the people whom it follows."""

    def __init__(self, spec: str, table: pl.DataFrame, seed: int) -> None:
        self.spec, self.table, self.rng = spec, table, np.random.default_rng(seed)
        self.cohort = assemble(ltdsl.compile(spec)._bind(table))
        self.panel, self.timeline = Panel(self.cohort), self.cohort.program.timeline
        decisions = self.timeline.where("decide")
        self.decisions = decisions[0].variable.nodes if self.timeline.has_block else decisions
        # Without a grid, a planted covariate stands before the first decision.
        self.slots = self.decisions if self.timeline.has_block else decisions[:1]

    def values(self, nodes: list) -> np.ndarray:
        return self.panel.values(Signal(nodes[0].variable), nodes)

    def column(self, name: str, values: np.ndarray, table: pl.DataFrame) -> pl.DataFrame:
        people, order = self.cohort.columns.cells.people, self.cohort.order

        def spread(rows: np.ndarray, numbers: np.ndarray) -> np.ndarray:
            column = np.full(table.height, np.nan)
            column[rows[rows >= 0]] = numbers[rows >= 0]
            return column

        if values.ndim == 1 or not self.timeline.has_block:
            return table.with_columns(**{name: spread(people.first_row[order], values.ravel())})
        if self.cohort.program.layout.long:
            return table.with_columns(**{name: spread(people.rows[order].T, values)})
        times = map(literal, self.timeline.times)
        first = people.first_row[order]
        return table.with_columns(**{f"{name}_{t}": spread(first, row) for t, row in zip(times, values, strict=True)})

    def declared(self, line: str, is_baseline: bool) -> tuple[str, int]:
        """The spec with one more line, and that line's number."""
        lines = self.spec.split("\n")
        at = self.slots[0].variable.span.line - 1
        if is_baseline:
            at = self.cohort.program.layout.span.line
        return "\n".join([*lines[:at], line, *lines[at:]]), at + 1

    def leaks(self) -> Iterator[tuple[str, str, np.ndarray]]:
        """Each kind that this study has the makings of: the column's name and values."""
        timeline, rng, size = self.timeline, self.rng, self.panel.size
        slots, history = len(self.slots), self.values(self.decisions)
        decision, binary = history[:slots], self.decisions[0].variable.kind == "binary"
        outcome, exits = self.values(timeline.outcome.nodes), timeline.where(*EXITS)
        first = timeline.where("decide")[0]
        later = [node for node in timeline.where("measure") if node > first]
        levels = {v: len(np.unique(self.values(v.nodes))) for v in {node.variable: None for node in later}}
        lab = max((v for v in levels if not re.search(r"lag|\.l1", v.name)), key=levels.get, default=None)

        def shifted(rows: np.ndarray, by: int) -> np.ndarray:
            padded = np.pad(rows, ((2, 2), (0, 0)), constant_values=np.nan)
            return padded[2 + by : 2 + by + len(rows)]

        if lab:
            labs = self.values(lab.nodes)
            yield "a covariate's next value", "planted", shifted(labs, 1) if lab.repeated else labs
            last = labs[0]
            for row in labs:
                last = np.where(np.isnan(row), last, row)
            yield "baseline: a covariate's last value", "planted", last
            if lab.repeated:
                yield "baseline: a covariate's lowest value", "planted", np.fmin.reduce(labs)
                yield "a lag that is two back", "planted_lag", shifted(labs, -2)
        yield "a lag that is the decision itself", "planted_lag", decision
        if len(history) > 1:
            yield "the next decision", "planted", shifted(history, 1)[:slots]
            yield "baseline: total treatment", "planted", np.nansum(history, axis=0)
        if binary:
            ever = np.fmax.reduce(history)
            yield "baseline: ever treated", "planted", ever
            yield "baseline: missing if never treated", "planted", np.where(ever, rng.normal(size=size), np.nan)
            yield "the decision, 2% misrecorded", "planted", np.abs(decision - (rng.random(decision.shape) < 0.02))
            yield "missing when treated", "planted", np.where(decision == 0, rng.normal(size=decision.shape), np.nan)
        final = np.fmax.reduce(outcome) if timeline.outcome.role == "event" else outcome[-1]
        yield "baseline: the outcome", "planted", final
        if exits:
            stayed = self.panel.at_risk(self.decisions + timeline.outcome.nodes * (not timeline.has_block)).sum(axis=0)
            yield "baseline: days of follow-up", "planted", 30 * (stayed - rng.random(size))
            for variable in {node.variable: None for node in (exits if timeline.has_block else exits[:1])}:
                leaving = np.nan_to_num(self.values(variable.nodes))
                noise = rng.normal(size=leaving.shape)
                if not leaving.any():
                    continue
                yield "an exit, with noise", "planted", leaving + 0.15 * noise
                yield "missing at an exit", "planted", np.where(leaving, np.nan, noise)

    def studies(self) -> Iterator[tuple[str, str, int, pl.DataFrame]]:
        for kind, name, values in self.leaks():
            is_baseline = values.ndim == 1
            if np.nanmin(values) == np.nanmax(values):
                continue  # it would leak nothing
            spec, line = self.declared(f"{'baseline' if is_baseline else 'measure'} {name} else flagged", is_baseline)
            yield kind, spec, line, self.column(name, values, self.table)
        # One value is dated a day after its decision.
        decided = np.arange(len(self.slots))[:, None] * 30.0 + np.zeros(self.panel.size)
        measured = decided - 1
        measured[-1, 0] += 2
        table = self.column("planted", self.rng.normal(size=decided.shape), self.table)
        table = self.column("measured_on", measured, self.column("decided_on", decided, table))
        spec, line = self.declared("measure planted dated measured_on", False)
        lines = spec.split("\n")
        lines[line] += " dated decided_on"
        yield "one value dated after its decision", "\n".join(lines), line, table


def alarms(findings: Iterable[ltdsl.Diagnostic]) -> list[ltdsl.Diagnostic]:
    """A leak that no model reads is a note, but is found all the same."""
    return [found for found in findings if (found.severity != "note" or found.related) and found.code not in FACTS]


def honest_studies(folder: Path | None, count: int) -> Iterator[tuple[str, str, pl.DataFrame | None, list]]:
    """Each one's name, spec, table and alarms. Nothing is planted in a study of dated records."""
    for seed in range(0 if folder else count):
        spec, table = simulate(seed)
        yield f"seed {seed}", spec, table, alarms(ltdsl.compile(spec).audit(table))
    for path in sorted(folder.glob("*.ltm")) if folder else ():
        study = ltdsl.load(path)
        table = None if study._program.records else open_frame(study._tables()[None]).lazy().collect()
        yield path.stem, path.read_text(), table, alarms(study.audit())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--studies", type=int, default=200, help="how many to simulate")
    parser.add_argument("--plant-every", type=int, default=1, help="plant leaks in every so many of them")
    arguments = parser.parse_args()
    studies, alarmed, planted, found = 0, 0, Counter(), Counter()
    for name, spec, table, false in honest_studies(arguments.folder, arguments.studies):
        studies, alarmed = studies + 1, alarmed + bool(false)
        for alarm in false:
            print(f"{name}: FALSE ALARM {alarm.code}: {alarm.message}")
        if table is None or studies % arguments.plant_every:
            continue
        for kind, leaky, line, changed in Planter(spec, table, studies).studies():
            hit = any(alarm.span and alarm.span.line == line for alarm in alarms(ltdsl.compile(leaky).audit(changed)))
            planted[kind] += 1
            found[kind] += hit
            if not hit:
                print(f"{name} ({table.height:,} rows): MISSED {kind}")
    print(f"\n{alarmed} of {studies} honest studies had a warning or an error")
    for kind in sorted(planted):
        print(f"{found[kind]:>5} of {planted[kind]:<5}{kind}")
    print(f"{found.total():>5} of {planted.total():<5}in all")


if __name__ == "__main__":
    main()

"""Who is in the study: their baseline, and how their follow-up ends."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ltdsl.assess.covariates import MOST_LEVELS
from ltdsl.assess.groups import head_count, quantiles
from ltdsl.cohort.cohort import Cohort
from ltdsl.compiler.timeline import COVARIATES, EXITS, Node
from ltdsl.results.record import EVERYONE
from ltdsl.util.arrays import Flags, Floats

_MOST_ARMS = 4


def _heads(cohort: Cohort) -> Floats:
    return np.ones(cohort.sample.rows) if cohort.sample.frequency is None else cohort.sample.frequency


class Flow(NamedTuple):
    stage: str  # table, excluded, eligible, censor, competing, event or completed
    name: str | None
    people: int


def flow(cohort: Cohort) -> Iterator[Flow]:
    timeline, follow_up = cohort.program.timeline, cohort.follow_up
    everyone = np.ones(len(follow_up.eligible))
    if cohort.sample.frequency is not None:
        everyone = _frequencies(cohort)
    yield Flow("table", None, round(everyone.sum()))
    for criterion, excluded in follow_up.excluded:
        yield Flow("excluded", criterion, head_count(everyone, excluded))
    yield Flow("eligible", None, round(cohort.sample.people))
    heads, followed, last = _heads(cohort), cohort.followed, timeline.outcome.nodes[-1]
    for variable in (variable for variable in timeline.variables.values() if variable.role in EXITS):
        leaving = (heads[followed[node.position + 1] : followed[node.position]].sum() for node in variable.nodes)
        yield Flow(variable.role, variable.name, round(sum(leaving)))
    yield Flow("completed", None, round(heads[: followed[last.position + 1]].sum()))


def _frequencies(cohort: Cohort) -> Floats:
    """For the whole table. Nothing has checked those of the excluded, where a bad one counts as 0."""
    columns, everyone = cohort.columns, np.arange(len(cohort.follow_up.eligible))
    whole = Cohort(columns.translator, columns.cells.people, cohort.follow_up, everyone)
    return np.asarray(np.nan_to_num(whole.array(cohort.program.units["frequency"].value)[0].astype(float)).clip(0))


class AtRisk(NamedTuple):
    time: float | None
    at_risk: int  # when the time begins
    events: int | None  # during it
    competing: int | None
    censored: int | None


def at_risk(cohort: Cohort) -> Iterator[AtRisk]:
    timeline, heads, followed = cohort.program.timeline, _heads(cohort), cohort.followed
    for index, run in groupby(timeline.nodes[: timeline.outcome.nodes[-1].position + 1], lambda node: node.index):
        nodes = list(run)
        events, competing, censored = (
            round(sum(heads[followed[n.position + 1] : followed[n.position]].sum() for n in nodes if n.role == role))
            if timeline.where(role)
            else None
            for role in ("event", "competing", "censor")
        )
        time = timeline.times[index] if timeline.has_block else None
        yield AtRisk(time, round(heads[: followed[nodes[0].position]].sum()), events, competing, censored)


class Characteristic(NamedTuple):
    arm: str  # everyone, or a level of the first decision
    variable: str
    level: str | None
    people: int  # in the arm
    missing: int
    count: int | None  # type: ignore[assignment]
    mean: float | None = None
    sd: float | None = None
    p25: float | None = None
    median: float | None = None
    p75: float | None = None
    fewest: int | None = None  # who differ from the others


def baseline(cohort: Cohort) -> Iterator[Characteristic]:
    """What is known when eligibility is judged, as recorded, without sampling weights."""
    program, heads, arms = cohort.program, _heads(cohort), dict(_arms(cohort))
    for node in program.timeline.nodes[: program.timeline.entry.position]:
        if node.role not in COVARIATES or node.variable.implied or node.name == cohort.ids.name:
            continue
        value = program.values.cell(node)
        values = np.pad(cohort.array(value)[0].astype(float), (0, len(heads)), constant_values=np.nan)[: len(heads)]
        present = np.isfinite(values)
        levels, name = np.unique(values[present]), program.timeline.label(node)
        is_category = cohort.is_text(value) or node.variable.kind == "category"
        for arm, members in arms.items():
            known = heads * (members & present)
            counts = head_count(heads, members), head_count(heads, (members & ~present))
            if is_category and len(levels) > MOST_LEVELS:
                yield Characteristic(arm, name, f"{len(levels):,} levels", *counts, None)
            elif is_category or set(levels[:3]) <= {0, 1}:
                for level, label in _labelled(cohort, node, levels if is_category else np.ones(1)):
                    count = head_count(known, values == level)
                    yield Characteristic(
                        arm, name, label, *counts, count, fewest=min(count, counts[0] - counts[1] - count)
                    )
            elif known.any():
                x, weights = values[known > 0], known[known > 0]
                mean = float(np.average(x, weights=weights))
                sd = float(np.sqrt(weights @ (x - mean) ** 2 / max(weights.sum() - 1, 1)))
                p25, median, p75 = quantiles(x, [0.25, 0.5, 0.75], weights)
                fewest = head_count(weights, x != median)
                yield Characteristic(arm, name, None, *counts, None, mean, sd, p25, median, p75, fewest)
            else:
                yield Characteristic(arm, name, None, *counts, None)


def _labelled(cohort: Cohort, node: Node, levels: Floats) -> list[tuple[float, str]]:
    value = cohort.program.values.cell(node)
    labelled = [(level, cohort.level(value, level)) for level in levels.tolist()]
    return sorted(labelled, key=lambda pair: pair[1]) if cohort.is_text(value) else labelled


def _arms(cohort: Cohort) -> Iterator[tuple[str, Flags]]:
    node, rows = cohort.program.timeline.first_decision, cohort.sample.rows
    yield EVERYONE, np.ones(rows, bool)
    taken = cohort.array(cohort.program.values.cell(node))[0][: cohort.followed[node.position]]
    if len(levels := np.unique(taken)) <= _MOST_ARMS:
        for level, label in _labelled(cohort, node, levels):
            yield f"{cohort.program.timeline.label(node)} = {label}", np.pad(taken == level, (0, rows - len(taken)))

"""Who is in the study: their baseline, and how their follow-up ends."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, product
from typing import NamedTuple

import numpy as np

from ltdsl.assess.arms import Arm
from ltdsl.assess.covariates import MOST_LEVELS
from ltdsl.assess.description import cause_of
from ltdsl.assess.groups import head_count, quantiles
from ltdsl.cohort.cohort import Cohort
from ltdsl.compiler.timeline import COVARIATES, EXITS
from ltdsl.results.record import EVERYONE
from ltdsl.util.arrays import Flags, Floats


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
    leaving: Counter[tuple[str, str]] = Counter()
    for node in timeline.where(*EXITS):
        leaving[node.role, cause_of(cohort.program, node.name)] += round(heads[cohort.sample.leaving(node)].sum())
    yield from (Flow(*end, people) for end, people in leaving.items())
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
    arm: str  # everyone, a regime, or a level of the first decision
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
    before: float | None = None  # the standardised difference from the last arm
    after: float | None = None  # the same, weighted
    fewest: int | None = None  # who differ from the others


def baseline(cohort: Cohort, arms: Sequence[Arm]) -> Iterator[Characteristic]:
    """What is known when eligibility is judged, as recorded, without sampling weights."""
    program, heads = cohort.program, _heads(cohort)
    groups = {EVERYONE: np.ones(len(heads), bool)} | {arm.name: arm.members for arm in arms}
    for node in program.timeline.nodes[: program.timeline.entry.position]:
        if node.role not in COVARIATES or node.variable.implied or node.name == cohort.ids.name:
            continue
        value = program.values.cell(node)
        values = np.pad(cohort.array(value)[0].astype(float), (0, len(heads)), constant_values=np.nan)[: len(heads)]
        present = np.isfinite(values)
        levels, name = np.unique(values[present]), program.timeline.label(node)
        is_category = cohort.is_text(value) or node.variable.kind == "category"
        columns: list[tuple[str | None, Floats | None]] = [(None, values)]
        if is_category and len(levels) > MOST_LEVELS:
            columns = [(f"{len(levels):,} levels", None)]
        elif is_category or set(levels[:3]) <= {0, 1}:
            columns = [(cohort.level(value, x), 1.0 * (values == x)) for x in (levels.tolist() if is_category else [1])]
            columns.sort(key=lambda column: str(column[0]) * cohort.is_text(value))
        differences = {level: _differences(cohort, arms, x, present) for level, x in columns if x is not None}
        for (arm, members), (level, x) in product(groups.items(), columns):
            row = Characteristic(
                arm, name, level, head_count(heads, members), head_count(heads, members & ~present), None
            )
            known = heads * (members & present)
            if x is not None and level is not None:
                count = head_count(known, x)
                row = row._replace(count=count, fewest=min(count, row.people - row.missing - count))
            elif x is not None and known.any():
                row = _summarised(row, x[known > 0], known[known > 0])
            before, after = differences.get(level, {}).get(arm, (None, None))
            yield row._replace(before=before, after=after)


def _summarised(row: Characteristic, x: Floats, heads: Floats) -> Characteristic:
    mean = float(np.average(x, weights=heads))
    sd = float(np.sqrt(heads @ (x - mean) ** 2 / max(heads.sum() - 1, 1)))
    p25, median, p75 = quantiles(x, [0.25, 0.5, 0.75], heads)
    return row._replace(mean=mean, sd=sd, p25=p25, median=median, p75=p75, fewest=head_count(heads, x != median))


def _differences(cohort: Cohort, arms: Sequence[Arm], x: Floats, present: Flags) -> dict[str, tuple[float, float]]:
    """Each arm's mean less the last arm's, over their pooled unweighted SD: before weighting, and after."""
    moments = []
    for arm in arms:
        people = np.flatnonzero(arm.members & present)
        own, heads, mass = x[people], _heads(cohort)[people], cohort.sample.mass[people] * arm.weight[people]
        with np.errstate(invalid="ignore"):
            mean = heads @ own / heads.sum()
            moments.append((mean, mass @ own / mass.sum(), heads @ (own - mean) ** 2 / heads.sum()))
    found = {}
    for arm, (mean, weighted, variance) in zip(arms, moments[:-1], strict=False):
        if (sd := np.sqrt((variance + moments[-1][2]) / 2)) > 1e-9 * abs(mean):
            found[arm.name] = (mean - moments[-1][0]) / sd, (weighted - moments[-1][1]) / sd
    return found

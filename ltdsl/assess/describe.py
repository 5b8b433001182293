"""Who is in the study: their baseline, and how their follow-up ends."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ltdsl.assess.arms import Arms
from ltdsl.assess.covariates import MOST_LEVELS
from ltdsl.assess.description import cause_of
from ltdsl.assess.groups import head_count, quantiles
from ltdsl.cohort.cohort import Cohort
from ltdsl.compiler.timeline import COVARIATES, EXITS
from ltdsl.results.record import EVERYONE
from ltdsl.util.arrays import Flags, Floats

_MOST_OUTLIERS = 500  # more than any threshold of suppression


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


def at_entry(cohort: Cohort) -> Iterator[tuple[str, str | None, Floats]]:
    """What is known when eligibility is judged, NaN where missing. A category gives each level."""
    program, rows = cohort.program, cohort.sample.rows
    for node in program.timeline.nodes[: program.timeline.entry.position]:
        if node.role not in COVARIATES or node.variable.implied or node.name == cohort.ids.name:
            continue
        value, name = program.values.cell(node), program.timeline.label(node)
        x = np.pad(cohort.array(value)[0].astype(float), (0, rows), constant_values=np.nan)[:rows]
        levels = np.unique(x[np.isfinite(x)])
        if not (cohort.is_text(value) or node.variable.kind == "category"):
            yield name, "1" if set(levels[:3]) <= {0, 1} else None, x
        elif len(levels) > MOST_LEVELS:
            yield name, f"{len(levels):,} levels", np.where(np.isnan(x), x, 1)
        else:
            named = [(cohort.level(value, level), level) for level in levels.tolist()]
            for label, level in sorted(named) if cohort.is_text(value) else named:
                yield name, label, np.where(np.isnan(x), x, x == level)


def baseline(arms: Arms, covariates: Iterable[tuple[str, str | None, Floats]]) -> Iterator[Characteristic]:
    """As recorded, without sampling weights. In nested trials it counts person-trials, but `fewest` counts people."""
    entries, heads = arms.entries, arms.entries.heads
    groups = {EVERYONE: np.ones(len(heads), bool)} | {arm.name: arm.members for arm in arms.compared}
    for name, level, x in covariates:
        differences = _differences(arms, x)
        # Any arm's outliers count for every row, or the one that is withheld would show their arm.
        outliers = [] if level else [_outliers(x, heads * members) for members in groups.values()]
        for arm, members in groups.items():
            known = members & np.isfinite(x) & (heads > 0)
            row = Characteristic(
                arm, name, level, head_count(heads, members), head_count(heads, members & ~known), None
            )
            if level is not None:
                row = row._replace(count=head_count(heads[known], x[known]))
            elif known.any():
                row = _summarised(row, x[known], heads[known])
            unusual = known & (x != (1 if level else row.median))
            parts = [unusual, known & ~unusual if level else known, *outliers]
            parts += [members & ~known] * bool(entries.cohort.program.timeline.openings)
            before, after = differences.get(arm, (None, None))
            yield row._replace(before=before, after=after, fewest=entries.fewest(*parts))


def _outliers(x: Floats, heads: Floats) -> Flags:
    """The fewest values that make half of the variance, if all lie five SDs of the others away: the SD gives them."""
    found, rows = np.zeros(len(x), bool), np.flatnonzero(np.isfinite(x) & (heads > 0))
    if len(rows) < 2:
        return found
    squares, heads = (x[rows] - np.median(x[rows])) ** 2, heads[rows]
    far = np.argpartition(squares, max(len(rows) - _MOST_OUTLIERS, 0))[-_MOST_OUTLIERS:]
    far = far[np.argsort(-squares[far])]
    total, theirs = heads @ squares, np.cumsum(heads[far] * squares[far])
    others = heads.sum() - np.cumsum(heads[far])
    stand_out = (2 * theirs > total) & (squares[far] * others > 25 * (total - theirs)) & (others > 0)
    if stand_out.any():
        found[rows[far[: stand_out.argmax() + 1]]] = True
    return found


def _summarised(row: Characteristic, x: Floats, heads: Floats) -> Characteristic:
    mean = float(np.average(x, weights=heads))
    sd = float(np.sqrt(heads @ (x - mean) ** 2 / max(heads.sum() - 1, 1)))
    p25, median, p75 = quantiles(x, [0.25, 0.5, 0.75], heads)
    return row._replace(mean=mean, sd=sd, p25=p25, median=median, p75=p75)


def _differences(arms: Arms, x: Floats) -> dict[str, tuple[float, float]]:
    """Each arm's mean less the last arm's, over their pooled unweighted SD: before weighting, and after."""
    moments, entries = [], arms.entries
    for arm in arms.compared:
        rows = np.flatnonzero(arm.members & np.isfinite(x))
        own, heads = x[rows], entries.heads[rows]
        mass = entries.cohort.sample.weighted(heads * arm.weight[rows], entries.person[rows])
        with np.errstate(invalid="ignore"):
            mean = heads @ own / heads.sum()
            moments.append((mean, mass @ own / mass.sum(), heads @ (own - mean) ** 2 / heads.sum()))
    found = {}
    for arm, (mean, weighted, variance) in zip(arms.compared, moments[:-1], strict=False):
        if (sd := np.sqrt((variance + moments[-1][2]) / 2)) > 1e-9 * abs(mean):
            found[arm.name] = (mean - moments[-1][0]) / sd, (weighted - moments[-1][1]) / sd
    return found

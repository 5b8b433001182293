"""A baseline that was worked out from what happened later."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ltdsl.audit.measures import discordance, is_binary, paired, ranks, unexplained, varied
from ltdsl.audit.panel import Panel, Signal
from ltdsl.audit.screen import Screen, scores, shared_variance
from ltdsl.compiler.timeline import COVARIATES, EXITS, Node, Variable
from ltdsl.diagnostics import Diagnostic, Label, Severity, counted, listing
from ltdsl.util.arrays import Flags, Floats

_SUMMARIES = (
    "the highest value of {}",
    "the lowest value of {}",
    "the last value of {}",
    "the total of {}",
    "the mean of {}",
    "the change in {}",
    "the time at which {} is first 1",
)
_HIGHEST, _LOWEST, _LAST = 0, 1, 2
_LENGTHS = ("the length of follow-up", "the length of follow-up of those who leave")

_SCREEN, _SCREEN_CUT, _SCREEN_LENGTH = 0.6, 0.3, 0.15  # r²; a binary baseline can only cut a summary in two
_TRIED = 4  # of a baseline's closest summaries
_DISCORDANCE_COARSE = 0.06  # with the length of follow-up, or between two binary values
_DISCORDANCE_SINGLE = 0.03  # with one of the values
_DISCORDANCE = 0.01  # a mean may honestly come close to the trait that it measures
_FEWEST, _CHI_SQUARE = 8, 30


class FalseBaseline(NamedTuple):
    """Does `signal` reproduce a summary of these nodes or, without any, the length of follow-up?"""

    signal: Signal
    nodes: tuple[Node, ...]
    which: int

    @property
    def variable(self) -> Variable:
        return self.signal.variable

    def judge(self, panel: Panel) -> Diagnostic | None:
        baseline = panel.values(self.signal, self.variable.nodes[:1])[0]
        if self.nodes:
            history = panel.values(Signal(self.nodes[0].variable), self.nodes)
            summary = _summarise(history)[self.which]
        else:
            summary = _lengths(panel)[self.which]
        x, y = paired(baseline, summary)
        if min(varied(x), varied(y)) * panel.slack < _FEWEST:
            return None
        x_ranks, y_ranks = ranks(x), ranks(y)
        shared, misfit = 1 - unexplained(x_ranks, y_ranks), discordance(x_ranks, y_ranks) / panel.slack
        both_binary = is_binary(x) and is_binary(y)
        limit = _DISCORDANCE_SINGLE if self.which <= _LAST else _DISCORDANCE
        limit = _DISCORDANCE_COARSE if both_binary or not self.nodes else limit
        if misfit > limit or len(x) * shared * panel.slack < _CHI_SQUARE:
            return None
        if both_binary and not self._is_ever(x, y, shared, panel.slack):
            return None
        if self.nodes:
            if is_binary(x) and not both_binary and not _is_cut(x, y, misfit):
                return None
            # What follows the first value just as well is an honest baseline of something that changes little.
            first = [ranks(side) for side in paired(baseline, history[0])]
            closer = (1 - shared) / panel.slack + 1e-9 < unexplained(*first) * (0.6 if both_binary else 0.2)
            if not (
                self.nodes[0].role in EXITS or closer or (5 * misfit + 1e-9 < discordance(*first) and not both_binary)
            ):
                return None
            return self._finding(panel, x, y, is_binary(paired(history)[0]))
        return self._finding(panel, x, y, False)

    def _is_ever(self, x: Floats, y: Floats, shared: float, slack: float) -> bool:
        """Nearly the same; or the same for all to whom it happened, as when "ever" runs on past the grid.

        The reverse is honest: in the long run, everyone of some kind may be treated.
        """
        happened = x[y == (y.min() if self.nodes and self.which == _LOWEST else y.max())]
        one_way = self.nodes and self.which in (_HIGHEST, _LOWEST) and not varied(happened)
        return bool(1 - shared <= slack * (0.6 if one_way else 0.15))

    def _finding(self, panel: Panel, x: Floats, y: Floats, of_flags: bool) -> Diagnostic:
        variable, sources = self.signal.variable, list({node.variable: None for node in self.nodes})
        if not sources:
            what = _LENGTHS[self.which]
            sources = list({node.variable: None for node in panel.timeline.where(*EXITS)})
        elif of_flags and self.which in (_HIGHEST, _LOWEST) and y.min() == 0 and y.max() == 1:
            what = f"whether {listing([v.name for v in sources])} is {'ever' if self.which == _HIGHEST else 'always'} 1"
        else:
            what = _SUMMARIES[self.which].format(listing([source.name for source in sources]))
        equal = int(np.count_nonzero(x == y))
        evidence = f"equal for {equal:,} of {counted(len(x))}"
        if equal < 0.9 * len(x):
            agreement = 1 - discordance(ranks(x), ranks(y))
            evidence = f"their orders agree to {agreement:.1%}, over {counted(len(x))}"
        message = f"{panel.describe(self.signal, variable.nodes)} reproduces {what} ({evidence})"
        message += ", though it is declared to be known at the start"
        hint = "a baseline must be what was known at entry: remove it, or use a feature such as `max(x[..t-1])`"
        if self.signal.form == "missing":
            hint = "it was recorded according to what happened later: remove it, or recover the values known at entry"
        related = tuple(Label(source.span, "known only later") for source in sources[:3])
        # A planned length of follow-up is known at entry.
        severity: Severity = "error" if self.nodes and 100 * equal >= 99 * len(x) else "warning"
        return Diagnostic("false-baseline", message, variable.span, hint, severity, related=related)


def suspects(screen: Screen) -> Iterator[FalseBaseline]:
    # A measure that never changes is a baseline by another name.
    first, last = screen.matrix[screen.rows[[0, -1]]]
    lasting = ((first == last) | np.isnan(last)).all(axis=1) & (screen.stage[0] == 0) & (screen.stage[-1] >= 0)
    fixed = [row for row in np.flatnonzero(lasting).tolist() if row < screen.baselines or _is_fixed(screen, row)]
    if not fixed:
        return
    panel, series = screen.panel, _series(screen)
    later = [_lengths(panel)]
    if series:
        longest = max(map(len, series))
        rows = [[node.position for node in nodes] + [-1] * (longest - len(nodes)) for nodes in series]
        later.append(_summarise(panel.matrix()[np.array(rows).T]).reshape(-1, panel.size))
    baselines = screen.scores.part((0, fixed))
    summaries = np.concatenate(later)
    scored = scores(summaries)
    close = shared_variance(baselines, scored)  # (baselines, lengths + summaries × series)
    close *= scored.seen.sum(axis=1) >= _FEWEST
    fired = close > np.where(np.arange(len(summaries)) < len(_LENGTHS), _SCREEN_LENGTH, _SCREEN_CUT)
    for row in np.flatnonzero(fired.any(axis=1)).tolist():
        signal = screen.signals[fixed[row]]
        columns = np.flatnonzero(fired[row])
        cuts = _are_apart(screen.matrix[screen.rows[0, fixed[row]]], summaries[columns])
        columns = columns[cuts | (close[row, columns] > _SCREEN) | (columns < len(_LENGTHS))]
        closest = columns[np.argsort(-close[row, columns].round(5), kind="stable")].tolist()
        for column in [column for place, column in enumerate(closest) if place < _TRIED or column < len(_LENGTHS)]:
            if column < len(_LENGTHS):
                yield FalseBaseline(signal, (), column)
            else:
                which, number = divmod(column - len(_LENGTHS), len(series))
                yield FalseBaseline(signal, series[number], which)


def _is_fixed(screen: Screen, row: int) -> bool:
    history = screen.matrix[screen.rows[:, row]]
    return bool(((history == history[0]) | np.isnan(history)).all())


def _are_apart(baseline: Floats, summaries: Floats) -> Flags:
    """For each summary, whether a binary baseline's two groups lie on either side of a cut."""
    low, high = baseline == np.fmin.reduce(baseline), baseline == np.fmax.reduce(baseline)
    if not (low | high | np.isnan(baseline)).all():
        return np.zeros(len(summaries), bool)
    (least, most), (least_other, most_other) = (
        (np.fmin.reduce(side, axis=1), np.fmax.reduce(side, axis=1)) for side in (summaries[:, low], summaries[:, high])
    )
    return np.asarray((most <= least_other) | (most_other <= least))


def _series(screen: Screen) -> list[tuple[Node, ...]]:
    """Each variable over time. Without a grid, the decisions are one series, as are `L1`, `L2`, and so on."""
    series: dict[object, list[Node]] = defaultdict(list)
    for node in screen.panel.timeline.nodes:
        if node.variable.repeated:
            series[node.variable].append(node)
        elif not node.variable.implied:
            series[re.sub(r"\d+$", "", node.name) if node.role in COVARIATES else (node.role,)].append(node)
    stage = screen.panel.stage
    return [tuple(nodes) for nodes in series.values() if len(nodes) > 1 and stage[nodes[-1].position]]


def _summarise(history: Floats) -> Floats:
    """(times, ..., people) to (summaries, ..., people). Missing values are skipped."""
    seen = history == history
    count, total = seen.sum(axis=0), np.where(seen, history, 0).sum(axis=0)
    total[count == 0] = np.nan
    last, start = history[0].copy(), np.full_like(total, np.nan)
    for time, (values, there) in enumerate(zip(history, seen, strict=True)):
        np.copyto(last, values, where=there)
        np.copyto(start, len(history) - 1 - time, where=history[-1 - time] == 1)
    extremes = np.fmax.reduce(history), np.fmin.reduce(history)
    # Rounded, so that totals which differ only by their order of addition are ties.
    return np.stack([*extremes, last, total.round(9), (total / count).round(9), (last - history[0]).round(9), start])


def _lengths(panel: Panel) -> Floats:
    """(2, people): the number of times at which each is followed; the same, but NaN for those who never leave."""
    timeline = panel.timeline
    lengths = np.full((2, panel.size), np.nan)
    exits = timeline.where(*EXITS)
    lengths[0] = len(timeline.times) if timeline.has_block else len(exits) + 1
    for number, node in enumerate(exits):
        leaving = slice(panel.followed[node.position + 1], panel.followed[node.position])
        lengths[:, leaving] = 1 + (node.index if timeline.has_block else number)
    return lengths


def _is_cut(x: Floats, y: Floats, misfit: float) -> bool:
    """Whether binary `x` cuts `y` cleanly through a crowd. Two kinds of people who drift apart leave a valley."""
    low, high = sorted((y[x == x.min()], y[x == x.max()]), key=np.mean)
    return bool(misfit < 1e-3 and np.quantile(high, 0.1) - np.quantile(low, 0.9) < max(0.7 * y.std(), _step(y)))


def _step(y: Floats) -> float:
    """A little more than the smallest difference between two of a count's values."""
    levels = np.unique(y)
    return 1.01 * float(np.diff(levels).min())

"""A column that holds another's later value."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ltdsl.audit.lags import WrongLag, is_a_lag
from ltdsl.audit.measures import is_binary, paired, unexplained, varied
from ltdsl.audit.panel import Pairs, Panel, Signal
from ltdsl.audit.screen import Screen, shared_variance
from ltdsl.compiler.timeline import COVARIATES, EXITS, OUTCOMES, Node, Variable
from ltdsl.diagnostics import Diagnostic, Label, counted, literal
from ltdsl.util.arrays import Floats

_SCREEN = 0.85  # r² at any one time
_EXACT = 1e-9
_NEAR = 0.02  # unexplained, and also a tenth of what the value known by then leaves
_NEAR_ALONE = 0.01  # with a decision or an outcome that has no other time to compare
_POOLED_ROWS, _SINGLE_ROWS = 8, 16  # that tell the two readings apart


class Copy(NamedTuple):
    """Does `early` hold what `late` will hold, `ahead` times on?"""

    early: Variable
    late: Variable
    ahead: int
    times: tuple[int, ...]  # of `late`, at which the screen fired

    @property
    def variable(self) -> Variable:
        return self.early

    def judge(self, panel: Panel) -> Diagnostic | None:
        early, late = self.early, self.late
        pairs = [(x, y) for x, y in self._pairs() if panel.stage[y.position] > panel.stage[x.position]]
        if not pairs or any(panel.is_built_on(y, x) or _is_known_from(panel, y, x) for x, y in pairs):
            return None
        if early.role not in COVARIATES and not (early.role == "decide" and late.role in OUTCOMES):
            return None
        if late.role in COVARIATES and is_a_lag(panel, early, late, self.ahead):
            return None
        singles = [[pair] for pair in pairs if pair[1].index in self.times]
        if early.repeated and len(pairs) > 1 and (rows := _match(panel, pairs, _POOLED_ROWS)):
            return self._finding(panel, pairs, rows)
        if found := [(single[0], rows) for single in singles if (rows := _match(panel, single, _SINGLE_ROWS))]:
            found = found if early.repeated else found[:1]
            return self._finding(panel, [pair for pair, _ in found], np.hstack([rows for _, rows in found]))
        return None

    def _pairs(self) -> Pairs:
        if not self.early.repeated:
            return [(self.early.nodes[0], node) for node in self.late.nodes]
        later = {node.index - self.ahead: node for node in self.late.nodes}
        return [(node, later[node.index]) for node in self.early.nodes if node.index in later]

    def _finding(self, panel: Panel, pairs: Pairs, rows: list[Floats] | Floats) -> Diagnostic:
        timeline, (x, y) = panel.timeline, rows
        earlier, later = ([pair[side] for pair in pairs] for side in (0, 1))
        value = timeline.label(later[0])
        if self.early.repeated and self.late.repeated:
            value = f"{self.late.name}[{timeline.clock}{f'+{self.ahead}' * bool(self.ahead)}]"
        equal = int(np.count_nonzero(x == y))
        how, evidence = "equals", f"in {equal:,} of {counted(len(x), 'row', 'rows')}"
        if 2 * equal < len(x):
            how, evidence = "reproduces", f"r² = {1 - unexplained(x, y):.3f} over {counted(len(x), 'row', 'rows')}"
        name = panel.describe(Signal(self.early), earlier)
        message = f"{name} {how} `{value}`, which is not known yet ({evidence}{timeline.at(*earlier)})"
        hint = "rebuild the column from what was known by then, or declare it where it becomes known"
        is_proven = 100 * equal >= 99 * len(x) or unexplained(x, y) < _EXACT
        if self.late.role == "decide":
            hint += "; if the decision follows from it by rule, say so with a `known` line"
        if self.late.role in COVARIATES and self.ahead and self.early.repeated:
            # Only a lead has nothing at the last time.
            is_proven &= not varied(*paired(*panel.values(Signal(self.early), self.early.nodes[-1:])))
            hint += f"; if `{self.late.name}` is a lag, write `{self.early.name}[{timeline.clock}-{self.ahead}]` for it"
        between = [node for node in timeline.where("decide") if earlier[0] < node < later[0]]
        if self.late.role in COVARIATES and len(between) == 1 and not between[0].variable.repeated:
            is_proven = False
            hint += f"; if `{value}` was known before `{between[0].name}`, move that decision below it"
            hint += f", with `at {literal(timeline.times[later[0].index])}`" if self.late.repeated else ""
        code = "future-copy" if self.early.repeated or panel.stage[earlier[0].position] else "false-baseline"
        related = (Label(self.late.span, "known from here"),)
        return Diagnostic(code, message, self.early.span, hint, "error" if is_proven else "warning", related=related)


class Overwritten(NamedTuple):
    """Does a measure that changes at every other time repeat itself at this one?"""

    variable: Variable
    time: int

    def judge(self, panel: Panel) -> Diagnostic | None:
        nodes = [node for node in self.variable.nodes if node.index in (self.time, self.time + 1)]
        x, y = paired(*panel.values(Signal(self.variable), nodes))
        if not (x == y).all() or varied(x) < _SINGLE_ROWS:
            return None
        first, second = map(panel.timeline.label, nodes)
        message = f"`{first}` equals `{second}` for all {counted(len(x))}, though "
        message += f"{panel.describe(Signal(self.variable), nodes)} changes at every other time"
        hint = "if one was filled from the other, restore it; if it is not measured then, list its times with `at`"
        return Diagnostic("future-copy", message, self.variable.span, hint, "warning")


def suspects(screen: Screen) -> Iterator[Copy | Overwritten | WrongLag]:
    times, baselines = len(screen.rows), screen.baselines
    fired: dict[tuple[int, int, int], list[int]] = {}
    honest: set[int] = set()  # baselines that repeat a value from before the first decision
    lesser: list[Overwritten | WrongLag] = []  # these speak only where no copy is found
    for ahead in range(min(3, times)):
        skipped = baselines * bool(ahead)  # they meet every time already when `ahead` is 0
        close = shared_variance(
            screen.scores.part(np.s_[: times - ahead, skipped:]), screen.scores.part(np.s_[ahead:, baselines:])
        )
        own = np.arange(close.shape[2])
        itself = close[:, own + baselines - skipped, own]  # (times, signals)
        close[:, own + baselines - skipped, own] = 0
        if ahead == 1:
            lesser += _overwritten(screen, itself)
        for time, early, late in np.argwhere(close > _SCREEN).tolist():
            if early + skipped < baselines and screen.stage[time, late + baselines] == 0:
                honest.update([early] * bool(close[time, early, late] > 0.9999))
            else:
                fired.setdefault((early + skipped, late + baselines, ahead), []).append(time + ahead)
    # The pair that matches at most times comes first.
    for (early, late, ahead), hits in sorted(fired.items(), key=lambda item: -len(item[1])):
        x, y = screen.signals[early], screen.signals[late]
        if x.form == y.form == "value" and early not in honest:
            yield Copy(x.variable, y.variable, ahead, tuple(hits))
            lesser += [WrongLag(y.variable, x.variable, ahead)] * (ahead != 1)
    yield from lesser


def _overwritten(screen: Screen, itself: np.ndarray) -> Iterator[Overwritten]:
    same = itself > 0.95
    changing = np.count_nonzero((itself > 0) & (itself < 0.9), axis=0)
    # Where several repeat at once, that visit was skipped and its values were carried forward.
    alone = np.count_nonzero(same & ~same.all(axis=0), axis=1)[:, None] == 1
    for time, column in np.argwhere(same & alone & (changing == len(itself) - 1) & (changing > 0)).tolist():
        signal = screen.signals[screen.baselines + column]
        if signal.form == "value" and signal.variable.role == "measure":
            yield Overwritten(signal.variable, time)


def _match(panel: Panel, pairs: Pairs, fewest: int) -> list[Floats] | None:
    """The two columns' values, if the earlier follows the later, and far better than it follows an alternative.

    The alternative is the later variable's value at another time: one that was already known, if there is any.
    """
    (early, late), last = (node.variable for node in pairs[0]), pairs[-1][1]
    x, y = panel.values(Signal(early), [x for x, _ in pairs]), panel.values(Signal(late), [y for _, y in pairs])
    both = paired(x, y)
    misfit = unexplained(*both) / panel.slack
    if late.role == "decide" and late.kind != "binary" and len(both[0]):  # a few wrong codes cost r² much
        misfit = min(misfit, float(np.mean(both[0] != both[1])) / 5 / panel.slack)
    if misfit > _NEAR or varied(both[1]) * panel.slack < fewest:
        return None
    if len(late.nodes) == 1 or late.role in EXITS:
        if late.role in COVARIATES:
            return both if (both[0] == both[1]).all() else None
        return both if misfit <= (_EXACT if is_binary(both[1]) else _NEAR_ALONE) else None
    other = late.nodes[last == late.nodes[0]]
    alternatives = [late.latest_before(x.position) or (other if len(pairs) == 1 else None) for x, _ in pairs]
    x, y, alternative = paired(x, y, panel.values(Signal(late), alternatives))
    if np.count_nonzero(y != alternative) * panel.slack < fewest:
        return None
    return both if misfit + _EXACT <= unexplained(x, alternative) / 10 else None


def _is_known_from(panel: Panel, decision: Node, earlier: Node) -> bool:
    return any(line.inputs >> earlier.position & 1 for line in panel.known.get(decision, ()))

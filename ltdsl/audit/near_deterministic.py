"""A covariate, or its missingness, that all but determines a decision, a loss or an event."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ltdsl.audit.measures import is_binary, misses, paired
from ltdsl.audit.panel import Pairs, Panel, Signal
from ltdsl.audit.screen import Screen
from ltdsl.compiler.timeline import COVARIATES, EXITS, Node, Variable
from ltdsl.diagnostics import Diagnostic, Label
from ltdsl.util.arrays import Flags, Floats

_SCREEN_DISTANCE, _SCREEN_Z = 1.2, 3.5  # between the two groups' means, in standard deviations and standard errors
_ERROR = 0.12  # 1 - sensitivity, plus 1 - specificity, at the best cut
_ERROR_OF_OUTCOME = 0.03  # an outcome that ends nothing may well be predicted by its own earlier measures
_FEWEST_POOLED, _FEWEST_SINGLE, _FEWEST_MISSING = 5, 8, 15


class NearDeterministic(NamedTuple):
    """Does `signal` predict `target`, among those whose previous value of it was `before`?"""

    signal: Signal
    target: Signal
    before: int
    pairs: Pairs  # of their nodes

    @property
    def variable(self) -> Variable:
        return self.signal.variable

    def judge(self, panel: Panel) -> Diagnostic | None:
        if self.target.form == "level" and self.signal.form != "missing" and self._has_many_levels(panel):
            return None  # one choice among several may well be ruled out
        censoring = self.target.variable.role == "censor" and self.target.variable.repeated
        if censoring and not self.variable.repeated and self.signal.form != "missing":
            return None  # the date of entry rightly tells when the study's end will come
        pairs = [(x, y) for x, y in self.pairs if not panel.is_built_on(y, x)]
        is_first = len(pairs) == 1 and _previous(panel, pairs[0][1]) is None
        if len(pairs) > 1 and self.target.variable.role not in EXITS:
            pairs = [(x, y) for x, y in pairs if _previous(panel, y)]
        if not pairs:
            return None
        earlier, later = [x for x, _ in pairs], [y for _, y in pairs]
        x, y = panel.values(self.signal, earlier), panel.values(self.target, later)
        previous = panel.values(self.target, [_previous(panel, node) for node in later])
        x[((previous == 1) != self.before) | np.isnan(y) | _settled(panel, later)] = np.nan
        y[np.isnan(x)] = np.nan
        # A time at which either is the same for everyone says nothing, and pooling it would predict by the clock.
        telling = _varies(x) & _varies(y)
        x, y = paired(x[telling], y[telling])
        if not len(x):
            return None
        cases, others = int(y.sum()), int(len(y) - y.sum())
        missed, mistaken = misses(x, y == 1)
        doubt = (2 if len(pairs) == 1 else 1) / panel.slack  # as if this many more of each were wrong
        error = (missed + doubt) / (cases + 2 * doubt) + (mistaken + doubt) / (others + 2 * doubt)
        limit = _ERROR_OF_OUTCOME if self.target.variable.role == "outcome" else _ERROR
        if error > limit * panel.slack and not (self.signal.form == "missing" and _follows_gap(x, y, panel.slack)):
            return None
        if is_first and self.signal.form != "missing" and self._is_habit(panel, missed / cases + mistaken / others):
            return None
        shown = [pair for pair, keep in zip(pairs, telling, strict=True) if keep]
        evidence = f"it picks out {cases - missed:,} of the {cases:,} cases, and {mistaken:,} of the {others:,} others"
        return self._finding(panel, shown, evidence)

    def _has_many_levels(self, panel: Panel) -> bool:
        return not is_binary(*paired(panel.values(Signal(self.target.variable), self.target.variable.nodes)))

    def _is_habit(self, panel: Panel, error: float) -> bool:
        """At the first time, a record of earlier treatment predicts as well as the previous decision does later."""
        nodes = self.target.variable.nodes
        if len(nodes) < 2 or self.target.variable.role in EXITS:
            return False
        history = panel.values(self.target, nodes)
        before, now = paired(history[:-1], history[1:])
        if not 0 < now.sum() < len(now):
            return False
        missed, mistaken = misses(before, now == 1)
        return bool(4 * error / panel.slack > missed / now.sum() + mistaken / (len(now) - now.sum()))

    def _finding(self, panel: Panel, pairs: Pairs, evidence: str) -> Diagnostic:
        timeline, variable, target = panel.timeline, self.signal.variable, self.target.variable
        earlier, later = [x for x, _ in pairs], [y for _, y in pairs]
        what = f"`{target.name}`" if self.target.form == "value" else panel.describe(self.target, later)
        if variable.repeated and later[0].index > earlier[0].index:
            what = f"the next time's {what}" if self.target.form == "value" else f"{what} at the next time"
        what += timeline.at(*later)
        if (previous := _previous(panel, later[0])) is not None:
            was = "was" if self.target.form == "value" else "had that level" if self.before else "had another level"
            what += f", where the previous `{previous.name}` {was}{f' {self.before}' * (was == 'was')}"
        message = f"{panel.describe(self.signal, earlier)} all but determines {what}: {evidence}"
        hint = f"if it is recorded afterwards, declare it below `{target.name}`"
        if self.signal.form == "missing":
            hint += f"; if it is missing because of `{target.name}`, use `carried` without `else flagged`, or its lag"
        elif target.role == "decide":
            hint += "; if the decision follows from it by rule, say so with a `known` line"
        related = (Label(target.span, "declared to come later"),)
        return Diagnostic("too-predictive", message, variable.span, hint, "warning", related=related)


def suspects(screen: Screen) -> Iterator[NearDeterministic]:
    panel, times = screen.panel, len(screen.rows)
    targets = [number for number, signal in enumerate(screen.signals) if _is_target(signal)]
    groups, members = _groups(screen, targets)
    stage = screen.stage[:, [targets[target] for target, _ in groups]]
    if ahead := int(times > 1):  # each time's covariates meet its own targets, and the next time's
        members = np.concatenate([members, np.roll(members, -1, axis=0)], axis=2)
        stage = np.concatenate([stage, np.roll(stage, -1, axis=0)], axis=1)
        stage[-1, len(groups) :] = -1
    members = members.reshape(times, -1, panel.size).mT  # (times, people, 2 × groups): cases, then the others

    z = screen.scores.z.clip(-3, 3)  # so that a long tail does not hide a clean cut
    sums = np.stack([screen.scores.seen @ members, z @ members, (z * z) @ members])  # (3, times, signals, 2 × groups)
    sums = sums.reshape(*sums.shape[:3], 2, -1)
    is_covariate = np.array([signal.variable.role in COVARIATES for signal in screen.signals])
    valid = (screen.stage[:, :, None] < stage[:, None, :]) & (is_covariate & (screen.stage >= 0))[:, :, None]
    valid[:, : screen.baselines, len(groups) :] = False
    sums *= (valid & (sums[2].sum(axis=2) > 0) & (sums[0].min(axis=2) > 0))[:, :, None, :]
    sums = np.concatenate([sums.sum(axis=1, keepdims=True), sums], axis=1)  # all times together come first
    count = np.maximum(sums[0], 1e-3)
    mean = sums[1] / count
    variance = np.maximum(sums[2] / count - mean * mean, 0).mean(axis=2) + 1e-6
    distance = (mean[:, :, 0] - mean[:, :, 1]) ** 2 / variance  # squared; (1 + times, signals, groups)
    fewest = np.array([_FEWEST_POOLED, *[_FEWEST_SINGLE] * times])[:, None, None]
    fired = (distance > _SCREEN_DISTANCE**2) & (count.min(axis=2) >= fewest)
    fired &= distance > _SCREEN_Z**2 * (1 / count).sum(axis=2)

    # Of all times together, and then of single times, the plainest comes first.
    for time, signal, group in sorted(np.argwhere(fired).tolist(), key=lambda at: (at[0] > 0, -distance[*at])):
        step, (target, before) = ahead * (group >= len(groups)), groups[group % len(groups)]
        at = np.flatnonzero(valid[:, signal, group]).tolist() if time == 0 else [time - 1]
        nodes = [(screen.nodes[signal][now], screen.nodes[targets[target]][now + step]) for now in at]
        pairs = [(x, y) for x, y in nodes if x and y]
        yield NearDeterministic(screen.signals[signal], screen.signals[targets[target]], before, pairs)


def _is_target(signal: Signal) -> bool:
    variable = signal.variable
    return variable.role not in COVARIATES and (signal.form == "level" or variable.kind == "binary")


def _groups(screen: Screen, targets: list[int]) -> tuple[list[tuple[int, int]], np.ndarray]:
    """Each target, split by its previous value; and who is in each: (times, cases or others, groups, people)."""
    groups, rows = [], []
    for number, target in enumerate(targets):
        signal, now = screen.signals[target], screen.matrix[screen.rows[:, target]]
        nodes = [node and _previous(screen.panel, node) for node in screen.nodes[target]]
        if not any(nodes):
            groups.append((number, 0))
            rows.append(now)
            continue
        was = screen.panel.values(signal, nodes) == 1
        groups += [(number, 0), (number, 1)]
        rows += [np.where(was, np.nan, now), np.where(was, now, np.nan)]
    stacked = np.stack(rows, axis=1) if rows else np.empty((len(screen.rows), 0, screen.panel.size))
    return groups, np.stack([stacked == 1, stacked == 0], axis=1).astype(np.float32)


def _previous(panel: Panel, node: Node) -> Node | None:
    """Treatment persists, so whatever records the last decision predicts the next. It must be held fixed."""
    if node.role in EXITS:
        return None
    if node.variable.repeated or node.role != "decide":
        return node.variable.latest_before(node.position)
    alike = [other for other in panel.timeline.where("decide") if other.variable.kind == node.variable.kind]
    return max((other for other in alike if other < node), default=None)


def _settled(panel: Panel, nodes: list[Node]) -> Flags:
    """(nodes, people): where a `known` line says that there is no choice."""
    settled = np.zeros((len(nodes), panel.size), bool)
    for row, node in zip(settled, nodes, strict=True):
        count = panel.followed[node.position]
        for line in panel.known.get(node, ()):
            row[:count] |= panel.take(panel.cohort.array(line.condition.value)[0], count) > 0
    return settled


def _varies(rows: Floats) -> Flags:
    return np.asarray(np.fmin.reduce(rows, axis=1) < np.fmax.reduce(rows, axis=1))


def _follows_gap(missing: Floats, happened: Floats, slack: float) -> bool:
    """Whether it happens to nearly all who lack the value, these being at least half of its cases, and it is rare."""
    lacking, cases, both = missing.sum(), happened.sum(), missing @ happened
    enough = both * slack >= max(_FEWEST_MISSING, cases / 2)
    return bool(enough and lacking - both <= 0.05 * slack * lacking and 2 * cases <= len(happened) * slack)

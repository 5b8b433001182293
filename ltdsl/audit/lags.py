"""Lag columns that came with the data: whether a column is one, and whether it is off by one.

x[t] = y[t+1] says that x looks ahead or that y lags. The numbers cannot tell which, but names and ends can.
"""

import re
from typing import NamedTuple

import numpy as np

from ltdsl.audit.measures import paired, varied
from ltdsl.audit.panel import Panel, Signal
from ltdsl.compiler.timeline import COVARIATES, Node, Variable
from ltdsl.diagnostics import Diagnostic, Label, counted

_LAG = re.compile(r"(?i)(?<!f)lag(?!e(?!d))|prev(?!al|ent)|[._](l|t?m)\d$|minus\d")
_EARLIER = re.compile(rf"{_LAG.pattern}|(?<![a-z])(last|prior|past|old|pre|before)(?-i:(?![a-z]))|[._]t\d$")
_FURTHER_BACK = re.compile(r"(?i)(lag|prev|[._]l|[._]t?m|minus)[a-z]*[._]?([2-9]|\d\d)|(lag|prev).*(lag|prev|[._]2$)")
_FEWEST = 8  # rows that tell a wrong lag from the right one


def is_a_lag(panel: Panel, early: Variable, late: Variable, ahead: int) -> bool:
    """Whether `late` repeats `early` by design. A lag has nothing of its own at the first time; a lead, at the last."""
    repeated = early.repeated and late.repeated
    if _EARLIER.search(late.name) and (ahead or not repeated):
        return True

    def is_filler(end: Node, other: Node) -> bool:
        x, y = paired(*panel.values(Signal(end.variable), [end, other]))
        return not varied(x) or bool((x == y).all())

    if not (ahead and repeated):
        return False
    return is_filler(late.nodes[0], early.nodes[0]) and not is_filler(early.nodes[-1], late.nodes[-1])


class WrongLag(NamedTuple):
    """Does `variable` hold `source` as it was `back` times ago, where one time ago is meant?"""

    variable: Variable
    source: Variable
    back: int

    def judge(self, panel: Panel) -> Diagnostic | None:
        lag, source, clock = self.variable, self.source, panel.timeline.clock
        named = bool(_LAG.search(lag.name))
        if not (lag.repeated and source.repeated and lag.role in COVARIATES) or _FURTHER_BACK.search(lag.name):
            return None
        # Without a name to go by, only a covariate that repeats one declared above it is suspect.
        repeats = not self.back and source.role in COVARIATES and source.nodes[0] < lag.nodes[0]
        repeats &= panel.stage[source.nodes[0].position] == panel.stage[lag.nodes[0].position]
        is_suspect = named or (repeats and not _LAG.search(source.name))
        if not is_suspect or panel.is_built_on(lag.nodes[0], source.nodes[0]):
            return None
        x = panel.values(Signal(lag), lag.nodes)
        y, right = (
            panel.values(Signal(source), [source.latest(node.index - back) for node in lag.nodes])
            for back in (self.back, 1)
        )
        if not (named or np.array_equal(x, y, equal_nan=True)):
            return None
        x, y, right = paired(x, y, right)
        if not (x == y).all() or np.count_nonzero(y != right) * panel.slack < _FEWEST:
            return None
        held = f"{source.name}[{clock}{f'-{self.back}' * bool(self.back)}]"
        message = f"{panel.describe(Signal(lag), lag.nodes)} equals `{held}` in all {counted(len(x), 'row', 'rows')}"
        message += f", not `{source.name}[{clock}-1]`" if named else ": if one is meant as a lag, it is off by one"
        hint = f"leave the column out, and write `{source.name}[{clock}-1]` where it is used"
        return Diagnostic("wrong-lag", message, lag.span, hint, "warning", related=(Label(source.span, "its source"),))

"""How large each term's coefficient is expected to be, before the data are seen.

As in the Minnesota prior (Litterman, J. Bus. Econ. Stat. 1986), the j-th most recent value of a variable has 1 / j of
the latest's standard deviation. And the more covariates there are of one kind, the less each is expected to do.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import inf, sqrt

import numpy as np

from ltdsl.cohort.fills import Column
from ltdsl.cohort.inputs import Input
from ltdsl.compiler.timeline import Timeline
from ltdsl.learners.interface import Prior

ONE_TERM = 2.5  # log odds, over two standard deviations of its column (Gelman and others, Ann. Appl. Stat. 2008)
ALL_TERMS = 7.0  # of one role and lag together


def prior_of(timeline: Timeline, plan: Sequence[Column], absences: int, is_weak: bool) -> Prior:
    """For the intercept, these columns, and a pooled fit's indicators of absence. A weak one has all terms alike."""
    terms = [tuple([factor for factor, _ in column]) for column in plan]
    # The nodes that each factor reads; in a pooled fit, at its last time. The time itself counts as a node.
    reads = {
        factor: factor.factors[max(factor.factors)].value.inputs or timeline.future for term in terms for factor in term
    }
    alone, widths = dict.fromkeys(reads, ONE_TERM) if is_weak else _main_effects(timeline, reads), Counter(terms)
    sd, nodes = [], []
    for term in terms:
        smallest, read = inf, 0
        for factor in term:
            smallest, read = min(smallest, alone[factor]), read | reads[factor]
        # An interaction is expected to do less than its factors, and a category or a spline no more than a number.
        sd.append(smallest / len(term) / sqrt(widths[term]))
        nodes.append(read)
    groups = [len(nodes) + absences, *_connected(nodes), *range(len(nodes), len(nodes) + absences)]
    return Prior(np.array([inf, *sd, *[ONE_TERM] * absences]), np.array(groups))


def _main_effects(timeline: Timeline, reads: dict[Input, int]) -> dict[Input, float]:
    latest = {factor: nodes.bit_length() - 1 for factor, nodes in reads.items()}
    kinds: dict[int, tuple[str, int]] = defaultdict(lambda: ("time", 1))
    ranks: Counter[object] = Counter()
    for position in sorted(set(latest.values()), reverse=True):
        if position < len(timeline.nodes):
            variable = timeline.nodes[position].variable
            ranks[variable] += 1
            kinds[position] = variable.role, ranks[variable]
    alike = Counter([kinds[position] for position in latest.values()])
    return {
        factor: min(ONE_TERM, ALL_TERMS / sqrt(alike[kinds[position]])) / kinds[position][1]
        for factor, position in latest.items()
    }


def _connected(sets: list[int]) -> list[int]:
    """One number for all the sets of bits that overlap, directly or through others."""
    unions: list[int] = []
    seen = 0
    for bits in sets:
        if bits & seen:
            bits |= sum(union for union in unions if union & bits)
            unions = [union for union in unions if not union & bits]
        unions.append(bits)
        seen |= bits
    number = {union: n for n, union in enumerate(unions)}
    return [number[bits] if bits in number else next(n for u, n in number.items() if u & bits) for bits in sets]

"""exp(β) for the terms of a hazard model that hold a decision."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ltdsl.compiler.program import Msm, Program
from ltdsl.compiler.terms import Factor, inputs_of
from ltdsl.engine.estimands.msm.working import MsmRow
from ltdsl.engine.inference.rows import label_of, row_of


def hazard_ratios(program: Program, msm: Msm, coefficients: Sequence[MsmRow]) -> Iterator[MsmRow]:
    """An interaction gives a ratio of ratios, and its main effect holds only where the other factors are 0."""
    decisions = program.timeline.decisions
    inputs: dict[tuple[str, ...], dict[int, int]] = defaultdict(dict)  # by the labels of a term's factors, and the time
    treated, products, curved = set(), set(), set()
    for (_, horizon), terms in msm.terms.items():
        for term in terms:
            labels = tuple(factor.label(horizon.index) for factor in term)
            inputs[labels][horizon.index] = inputs_of((term,))
            if inputs[labels][horizon.index] & decisions:
                treated.add(labels)
            if len(term) > 1 or _is_product(program, term[0], decisions):
                products.add(labels)
            if any(factor.encoding in ("poly", "ns") or factor.value.op == "^" for factor in term):
                curved.add(labels)

    def modifies(term: tuple[str, ...], main: tuple[str, ...]) -> bool:
        if term not in products or main not in treated:
            return False
        is_within = any(
            read & decisions and not read & ~inputs[term].get(time, 0) for time, read in inputs[main].items()
        )
        return {*main} < {*term} or (is_within and main not in products)

    # A column is named by its factors' labels, each with its level.
    patterns = {term: re.compile(r"(\[.*\])?:".join(map(re.escape, term)) + r"(\[.*\])?") for term in inputs}
    for row, estimate, units, _ in coefficients:
        matches = [term for term, pattern in patterns.items() if pattern.fullmatch(row.term or "")]
        own = max(matches, key=lambda term: (len(term), len("".join(term))), default=())
        # One column of a curve is no comparison of two treatments.
        if estimate is None or row.estimate is None or own not in treated - curved:
            continue
        ratio = row._replace(measure="ratio_of_ratios" if any(modifies(own, main) for main in inputs) else "ratio")
        if any(modifies(term, own) for term in inputs):
            ratio = ratio.cautioned("at reference values")
        found = row_of(program, ratio, estimate)
        if row.se is None:
            found = label_of(found)._replace(estimate=found.estimate, caution=found.caution)
        yield MsmRow(found, None, units)


def _is_product(program: Program, factor: Factor, decisions: int) -> bool:
    """An interaction that is written as one value, such as `I(drug * sex)` or `I(drug * t)`."""
    value = factor.value
    reads_time = program.timeline.clock in re.findall(r"[\w.]+", re.sub(r"\[.*?\]", "", factor.name))
    multiplies = value.op in ("*", "and") and sum(bool(operand.inputs) for operand in value.operands) > 1
    return bool(value.inputs & ~decisions) or reads_time or multiplies

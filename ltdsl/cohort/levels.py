"""Hold each column's levels against the spec. Only what stands within a person's follow-up counts."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from ltdsl.cohort.follow_up import FollowUp
from ltdsl.compiler.sources import ColumnRead
from ltdsl.data.cells import Cells
from ltdsl.data.comparisons import column_tests
from ltdsl.data.levels import two_spellings, unmatched
from ltdsl.data.types import plain_series
from ltdsl.diagnostics import Diagnostic


def check_levels(cells: Cells, follow_up: FollowUp | None) -> Iterator[Diagnostic]:
    """`cells` covers everyone in the table. Without `follow_up`, all their values count."""
    binding = cells.binding
    program, frame = binding.program, binding.frame
    tests = column_tests(program)
    by_name: dict[str, list[ColumnRead]] = defaultdict(list)  # in wide data, a name stands for a column at each time
    for reading in program.sources.readings:
        by_name[reading.column.name].append(reading)
    for name, readings in by_name.items():
        stored = list({binding.names[reading.column]: None for reading in readings})
        is_text = any(map(frame.is_text, stored))
        bound = {r.node.variable for r in readings if program.sources.definitions[r.node.position].op == "read"}
        is_flag = any(variable.kind == "binary" for variable in bound)
        if is_flag or not (name in tests or (is_text and bound)):
            continue
        columns = [frame.column(own) for own in stored if frame.is_text(own) == is_text]
        columns = columns if is_text else list(map(plain_series, columns))
        numbers = [level for _, level in tests[name] if not isinstance(level, str)]
        if not is_text and all(any(_holds(column, x) for column in columns) for x in numbers):
            continue
        dtype = pl.String if is_text else pl.Float64
        counts = pl.concat(
            own.to_frame("level").lazy().group_by("level").len().cast({"level": dtype}) for own in columns
        )
        ranked = counts.group_by("level").sum().sort("len", "level", descending=[True, False])
        held = ranked.collect(engine="streaming")["level"]
        holders, span = partial(_holders, cells, follow_up, readings), readings[0].span
        yield from unmatched(name, held, tests[name], span, holders, [variable.name for variable in bound])
        if is_text and bound:
            unnamed = held.filter(~held.is_in([level for _, level in tests[name] if isinstance(level, str)]))
            yield from two_spellings(name, unnamed, span, holders)


def _holds(column: pl.Series, number: float) -> bool:
    return number == column.max() or number == column.min() or bool((column == number).any())  # the ends copy nothing


def _holders(cells: Cells, follow_up: FollowUp | None, readings: list[ColumnRead], values: pl.Series) -> pl.Series:
    decides_entry = 0
    for criterion in cells.binding.program.eligibility:
        decides_entry |= criterion.value.inputs
    holds = np.zeros(len(cells.ids), bool)
    for node, column, *_ in readings:
        here = cells.read(column).cast(values.dtype, strict=False).is_in(values.implode()).fill_null(False).to_numpy()
        if follow_up and not decides_entry >> node.position & 1:
            here = here & follow_up.eligible & (follow_up.exit >= node.position)
        holds |= here
    return cells.ids.filter(holds)

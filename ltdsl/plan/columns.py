"""Compute values as they are asked for, each once."""

from collections.abc import Sequence

import polars as pl

from ltdsl.compiler.timeline import EXITS, Node
from ltdsl.compiler.values import ABSENT, Value
from ltdsl.data.cells import Cells
from ltdsl.plan.expressions import Translator


class Columns:
    """A value's series covers the people still followed when it becomes known: always the first ones."""

    def __init__(self, translator: Translator, cells: Cells, followed: Sequence[int]) -> None:
        self.translator, self.cells = translator, cells
        self.followed = followed  # just before each position
        self._computed: dict[Value, pl.Series] = {}

    def series(self, value: Value) -> pl.Series:
        if value not in self._computed:
            for part in self.translator.in_order([value], self._computed.__contains__):
                series = self._compute(part)
                is_early = part.op == "cell" and part.leaf.index < self.cells.latest_start
                self._computed[part] = self._before_entry(part.leaf, series) if is_early else series
        return self._computed[value]

    def _before_entry(self, node: Node, series: pl.Series) -> pl.Series:
        """For whoever enters late, the times before their data are like those before the grid."""
        variable, cell = node.variable, pl.lit(series)
        is_before, is_just_before = self.cells.before_first(node.index, len(series))
        if variable.repeated:
            is_zero = node.role in EXITS or (node.role == "decide" and variable.kind == "binary")
            cell = pl.when(is_before).then(pl.lit(0, pl.Int8) if is_zero else None).otherwise(cell)
        if (initial := self.translator.program.resolver.initial_value(variable, None)) is not ABSENT:
            cell = pl.when(is_just_before).then(self.series(initial).head(len(series))).otherwise(cell)
        return pl.select(cell).to_series()

    def _compute(self, value: Value) -> pl.Series:
        if value.op == "read":
            return self.cells.read(value.leaf)
        if value.op == "present":
            return self.cells.present(value.leaf)
        translator = self.translator
        if value.op == "imputed" and (imputed := translator.completion.get(value.leaf)):
            drawn, everyone = pl.Series(imputed.values), len(self.cells.people.ids)
            whole = drawn.clear(everyone).scatter(imputed.people, drawn)
            return whole if self.cells.order is None else whole[self.cells.order[: self.followed[value.leaf.position]]]
        people = self.followed[value.leaf.position if value.op == "cell" else 0]
        if translator.body(value).op == "read":
            return self._computed[translator.body(value)].slice(0, people)
        inputs = {translator.name(needed): self._computed[needed] for needed in translator.needs(value)}
        people = min([people, *map(len, inputs.values())])
        if not inputs:
            return pl.select(translator.expression(value)).to_series().new_from_index(0, people)
        table = pl.DataFrame({name: series.slice(0, people) for name, series in inputs.items()})
        return table.select(translator.expression(value)).to_series().rechunk()

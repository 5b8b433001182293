"""The lazy plan of history features: one row for each eligible person and time at risk."""

from collections import defaultdict

import polars as pl

from ltdsl.compiler.timeline import EXITS
from ltdsl.compiler.values import Value
from ltdsl.data.binding import Binding, column
from ltdsl.plan.expressions import STORED, Translator
from ltdsl.plan.features import Feature, features_by_time

_PERSON, _INDEX, _PRESENT = "#person", "#index", "#present"


def lazy_plan(binding: Binding) -> pl.LazyFrame:
    program, translator = binding.program, Translator(binding)
    timeline, values = program.timeline, program.values
    rows = features_by_time(program)
    followed = _followed(binding)
    eligible = values.fold("all", [criterion.value for criterion in program.eligibility])
    starts = {node.index: node.position for node in reversed(timeline.nodes)}

    wanted = [eligible, *followed, *(feature.value for row in rows for feature in row.values())]
    stored = [part for value in dict.fromkeys(wanted) for part in _stored_parts(translator, value)]
    people = _with_values(translator, stored).filter(translator.operand(eligible).cast(pl.Boolean)).cache()

    person = binding.id or _unused("row", rows[0])
    time = binding.time or _unused(timeline.clock, rows[0])
    at_each_time, start = [], 0
    for now, row in enumerate(rows):
        start = starts.get(now, start)
        at_risk = followed[start if now else 0]
        features = {
            name: _shown(translator, feature, followed[max(0, feature.value.inputs.bit_length() - 1)], at_risk)
            for name, feature in row.items()
            if name not in (person, time)
        }
        keys = {person: column(_PERSON), time: pl.lit(timeline.times[now], time_type(timeline.times))}
        at_time = people.filter(translator.operand(at_risk).cast(pl.Boolean))
        at_each_time.append(at_time.select(expression.alias(name) for name, expression in (keys | features).items()))
    plan = pl.concat(at_each_time, how="diagonal_relaxed").sort(column(person), column(time))
    return plan if timeline.has_block else plan.drop(pl.selectors.by_name(time))


def time_type(times: tuple[float, ...]) -> pl.DataType:
    return pl.Int64() if all(time.is_integer() and abs(time) < 2**53 for time in times) else pl.Float64()


def _unused(name: str, taken: dict[str, Feature]) -> str:
    return _unused(name + "_", taken) if name in taken else name


def _followed(binding: Binding) -> list[Value]:
    """Whether a person is still followed, just before each position."""
    values = binding.program.values
    followed, exits = [values.one], []
    for node in binding.program.timeline.nodes:
        if node.role in EXITS:
            exits.append(values.cell(node))
        followed.append(values.apply("not", values.fold("any", exits)) if node.role in EXITS else followed[-1])
    return followed


def _stored_parts(translator: Translator, value: Value) -> list[Value]:
    return [value] if value.op in STORED or value.is_stage else translator.needs(value)


def _shown(translator: Translator, feature: Feature, followed: Value, at_risk: Value) -> pl.Expr:
    expression = translator.operand(feature.value)
    if translator.is_boolean(feature.value):
        expression = expression.cast(pl.Int8)
    if feature.flagged and feature.value.inputs:
        expression = expression.fill_null("(missing)" if translator.is_text(feature.value) else 0)
    if followed.inputs & ~at_risk.inputs:  # what stands in the table after an exit is ignored
        expression = pl.when(translator.operand(followed)).then(expression)
    return expression


def _with_values(translator: Translator, stored: list[Value]) -> pl.LazyFrame:
    """One row a person, with a column for each of these values."""
    depth: dict[Value, int] = {}
    layers: dict[int, list[Value]] = defaultdict(list)
    for value in translator.in_order(stored, lambda _: False):
        needs = [depth[needed] for needed in translator.needs(value)]
        depth[value] = 0 if value.op in ("read", "present") else 1 + max(needs, default=0)
        layers[depth[value]].append(value)
    people = (_from_long if translator.program.layout.long else _from_wide)(translator, layers.pop(0, []))
    for _, layer in sorted(layers.items()):
        people = people.with_columns(translator.expression(value).alias(translator.name(value)) for value in layer)
    return people


def _from_wide(translator: Translator, reads: list[Value]) -> pl.LazyFrame:
    binding = translator.binding
    person = _person(binding) if binding.id else pl.int_range(1, pl.len() + 1)
    columns = (binding.conformed(binding.names[read.leaf]).alias(translator.name(read)) for read in reads)
    return binding.frame.lazy().select(person.alias(_PERSON), *columns)


def _person(binding: Binding) -> pl.Expr:
    assert binding.id
    return binding.conformed(binding.id) if binding.is_text(binding.id) else column(binding.id)


def _from_long(translator: Translator, reads: list[Value]) -> pl.LazyFrame:
    """Give everyone a row at every grid time, so that lags follow the grid and never the row order."""
    binding, times = translator.binding, translator.program.timeline.times
    assert binding.time
    names = {binding.names[read.leaf]: None for read in reads if read.op == "read"}
    # Single precision matches a time such as 0.1 however it was stored.
    dtype = pl.Float64 if time_type(times) == pl.Int64 else pl.Float32
    grid = pl.Series(times).cast(dtype)
    index = (
        column(binding.time).cast(dtype).replace_strict(grid, range(len(times)), default=None, return_dtype=pl.Int32)
    )
    rows = binding.frame.lazy().select(
        _person(binding).alias(_PERSON),
        index.alias(_INDEX),
        pl.lit(True).alias(_PRESENT),
        *map(binding.conformed, names),
    )
    every_time = pl.LazyFrame({_INDEX: range(len(times))}, {_INDEX: pl.Int32})
    complete = (
        rows.select(_PERSON)
        .unique()
        .join(every_time, how="cross")
        .join(rows.drop_nulls(_INDEX), on=[_PERSON, _INDEX], how="left", validate="1:1")
        .sort(_PERSON, _INDEX)
    )

    def cut(read: Value) -> pl.Expr:
        if read.op == "present":
            return pl.col(_PRESENT).gather_every(len(times), read.leaf).fill_null(False)
        return column(binding.names[read.leaf]).gather_every(len(times), read.leaf.row or 0)

    return complete.select(
        pl.col(_PERSON).gather_every(len(times)), *(cut(read).alias(translator.name(read)) for read in reads)
    )
